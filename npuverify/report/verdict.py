"""Verdicts, with their findings in words. Every report is a rendering of these, and the API returns them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from npuverify.comparison.outcome import Element, Statistics
from npuverify.core.target import Grade
from npuverify.core.tensor import Spec
from npuverify.diagnose.findings import Diagnosis, Suspect
from npuverify.tiling.plan import Plan

Outcome = Literal["pass", "fail", "error"]


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Nothing compared is not a pass."""
    seen = set(outcomes)
    if "error" in seen or not seen:
        return "error"
    return "fail" if "fail" in seen else "pass"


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
    grade: Grade | None = None  # of a tensor that passes: float32 if it also would under `compute: float32`
    is_estimated: bool = False  # whether its bound is
    reason_is_count: bool = False  # `reason` says no more than `mismatches` does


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
    tiling: Mapping[str, Any] = field(default_factory=dict)  # a dumped tiling.bin, read with the user's header
    bit_identical: bool | None = None  # whether the repeats were; None for a single launch

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """`assert compare(...)` must not pass on a failure."""
        return self.passed


@dataclass(frozen=True)
class SuiteVerdict:
    cases: tuple[CaseVerdict, ...]
    notes: tuple[str, ...] = ()  # about the run as a whole; every report shows them
    extra: dict[str, object] = field(default_factory=dict)  # more keys for the JSON report

    @property
    def verdict(self) -> Outcome:
        return worst("pass" if case.known_failure else case.verdict for case in self.cases)
