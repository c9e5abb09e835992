"""What judging finds. Plain data; every report is a rendering of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from npuverify.base.tensor import Spec
from npuverify.device.plan import Plan

Outcome = Literal["pass", "fail", "error"]


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Nothing compared is not a pass."""
    seen = set(outcomes)
    return "error" if "error" in seen or not seen else "fail" if "fail" in seen else "pass"


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    actual: float
    expected: float
    limit: float


@dataclass(frozen=True)
class Statistics:
    """Errors are over the positions where both sides are finite; the others are counted."""

    max_abs_error: float = 0
    max_rel_error: float = 0
    max_ulps: float = 0
    rmse: float = 0
    cosine: float | None = None
    limit_used: float = 0  # the largest error over limit
    limit_used_rms: float = 0
    nan: int = 0
    inf: int = 0
    expected_nan: int = 0
    expected_inf: int = 0


@dataclass(frozen=True)
class Suspect:
    core: int
    reason: str


@dataclass(frozen=True)
class Pictures:
    """Counts of wrong elements, binned so that their size does not grow with the tensor."""

    by_core: list[int] = field(default_factory=list)  # -1 for an idle core; empty where no core can be named
    by_tile: list[list[int]] = field(default_factory=list)  # [core][bin]; -1 past a core's last tile
    tiles_per_bin: int = 1
    error_map: list[list[int]] = field(default_factory=list)  # the tensor as [all leading axes][last axis], binned
    map_cell: tuple[int, int] = (1, 1)  # the rows and columns in one bin of that
    histogram: list[tuple[str, int]] = field(default_factory=list)  # error over limit, by decade, of all elements


@dataclass(frozen=True)
class Diagnosis:
    kind: str  # a key of verify.diagnosis.kinds.KINDS
    nature: Literal["logic", "rounding"]
    headline: str  # who, where and how, in a sentence or two
    details: tuple[str, ...]
    experiment: str  # the one thing to try next
    suspects: tuple[Suspect, ...] = ()  # most likely first; none if every core is affected alike
    stage: str | None = None
    tiles: tuple[int, ...] = ()  # of the first suspect
    byte_offset: int = 0  # of the first wrong element, in the tensor
    worst: tuple[Element, ...] = ()
    pictures: Pictures = field(default_factory=Pictures)


@dataclass(frozen=True)
class TensorVerdict:
    name: str
    verdict: Outcome
    spec: Spec
    rule: str
    role: Literal["output", "workspace", "input", "tiling"] = "output"
    file: str = ""
    compared: int = 0
    mismatches: int = 0
    reason: str = ""  # why the rule fails it
    worst: Element | None = None
    statistics: Statistics = field(default_factory=Statistics)
    warnings: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None


@dataclass(frozen=True)
class CaseVerdict:
    name: str
    verdict: Outcome
    operator: str = ""
    summary: tuple[str, ...] = ()  # what went wrong, or why it could not be judged; the first line matters most
    tensors: tuple[TensorVerdict, ...] = ()  # the outputs, then whatever else was dumped
    suspects: tuple[Suspect, ...] = ()
    diagnosis: Diagnosis | None = None  # of the tensor that went wrong first
    notes: tuple[str, ...] = ()
    plan: Plan | None = None  # kept for failures only
    known_failure: str | None = None  # it fails, as its case declares; the suite does not count that
    seconds: float = 0
    log: str | None = None  # the file that holds the launcher's output

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """So that `assert compare(...)` cannot pass on a failure."""
        return self.passed


@dataclass(frozen=True)
class SuiteVerdict:
    cases: tuple[CaseVerdict, ...]
    notes: tuple[str, ...] = ()  # about the run as a whole; every report shows them
    extra: dict[str, object] = field(default_factory=dict)  # more keys for the JSON report

    @property
    def verdict(self) -> Outcome:
        return worst("pass" if case.known_failure else case.verdict for case in self.cases)
