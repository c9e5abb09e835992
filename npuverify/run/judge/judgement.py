"""What a user may say about how a case is judged, and what judging finds. `report/wording` puts that into words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from npuverify.bundle.model import Bundle, CaseWarning
from npuverify.comparison.tensor import TensorResult
from npuverify.core.tolerance import Tolerance
from npuverify.diagnose.findings import Diagnosis
from npuverify.tiling.facts import Hazard
from npuverify.tiling.headers.layout import HeaderStruct
from npuverify.tiling.plan import Plan
from npuverify.tiling.split import UserSplit

TensorRole = Literal["output", "workspace", "input"]


class JudgeOptions(Struct, frozen=True, kw_only=True):
    settings: Mapping[str, Any] = {}  # override the case's tolerances
    mapping: Mapping[str, Path] = {}  # the file of a tensor, where its name does not tell
    split: tuple[UserSplit, ...] | None = None
    header: HeaderStruct | None = None
    deterministic: bool = False  # repeats must be bit-identical
    may_run_reference: bool = False  # although it is the user's code, and the bundle came from a file
    explain: bool = True
    grades: bool = True  # A grade takes a second replay of the reference.
    needs_work: bool = True  # Without it, a case that an idle kernel would pass is judged like any other.


def tolerances_of(bundle: Bundle, settings: Mapping[str, Any]) -> dict[str, Tolerance]:
    """An `rtol` that an integer output shares with a float output is meant for the float: it would excuse an index."""
    tolerances = {name: bundle.tolerance_of(name).overridden(**settings) for name in bundle.outputs}
    whole = [name for name, spec in bundle.output_specs.items() if spec.type.is_whole]
    float_rtols = {tolerance.rtol for name, tolerance in tolerances.items() if name not in whole}
    for name in whole:
        if tolerances[name].rtol in float_rtols:
            tolerances[name] = replace(tolerances[name], rtol=None)
    return tolerances


class TensorJudgement(Struct, frozen=True, kw_only=True):
    name: str  # of the output, the workspace region or the input
    role: TensorRole
    file: str
    result: TensorResult
    diagnosis: Diagnosis | None = None
    reading_doubt: str = ""  # about how its file was read

    @property
    def passed(self) -> bool:
        return self.result.failure is None

    @property
    def label(self) -> str:
        return self.name if self.role == "output" else f"{self.role}.{self.name}"


class TilingJudgement(Struct, frozen=True, kw_only=True):
    """A dumped tiling.bin against the struct of the operator's plan."""

    file: str
    nbytes: int
    dumped: Mapping[str, int | float]
    planned: Mapping[str, int | float]

    @property
    def differing(self) -> list[str]:
        return [name for name, value in self.planned.items() if self.dumped[name] != value]


class WhyNotCompared(Enum):
    NO_STRUCT = auto()
    NO_DEFINED_BYTE = auto()
    OTHER_SIZE = auto()  # in a CANN dump, where that payload may be a log
    OWN_SPLIT = auto()  # the kernel does not follow the operator's plan


class NotCompared(Struct, frozen=True, kw_only=True):
    file: str
    nbytes: int
    why: WhyNotCompared


class Repeats(Struct, frozen=True, kw_only=True):
    """Repeats are counted from 1."""

    count: int
    failing: tuple[int, ...]
    races: Mapping[str, Diagnosis]  # by output
    identical: bool
    must_be_identical: bool


class Judgement(Struct, frozen=True, kw_only=True):
    """Of several repeats, the tensors are those of the first that fails."""

    name: str
    operator: str = ""
    tensors: Sequence[TensorJudgement]  # the outputs, then whatever else was dumped
    tiling: TilingJudgement | None = None
    own_tiling: Mapping[str, Any] = field(default_factory=dict)  # a tiling.bin, read with the user's header
    not_compared: Sequence[NotCompared] = ()
    plan: Plan | None = None  # by which cores are named
    split_lacks_tiling: bool = False  # it names fields of a tiling.bin, and none was dumped
    split_refusal: str = ""  # why the fields of the dumped tiling.bin make no split
    hazards: Sequence[Hazard] = ()
    warnings: Sequence[CaseWarning] = ()
    repeats: Repeats | None = None
    lost_repeats: Mapping[int, str] = field(default_factory=dict)  # those that could not be judged, and why

    @property
    def passed(self) -> bool:
        repeats = self.repeats
        if repeats and (repeats.races or (repeats.must_be_identical and not repeats.identical)):
            return False
        return all(tensor.passed for tensor in self.tensors) and not (self.tiling and self.tiling.differing)

    @property
    def outputs(self) -> list[TensorJudgement]:
        return [tensor for tensor in self.tensors if tensor.role == "output"]

    @property
    def failed(self) -> list[TensorJudgement]:
        """In the order in which data flows through them."""
        return sorted((tensor for tensor in self.tensors if not tensor.passed), key=self._flow_order)

    def _flow_order(self, tensor: TensorJudgement) -> tuple[int, int]:
        """Within a stage, the workspace comes first. An output with owners says more than one that all cores add to."""
        if tensor.role == "input":
            return -1, 0
        if self.plan is None:
            return 0, 0
        stages = [stage.name for stage in self.plan.stages]
        if tensor.role == "workspace":
            return next(stages.index(region.stage) for region in self.plan.regions if region.name == tensor.name), 0
        writes = self.plan.writes(tensor.name)
        places = [(stages.index(stage.name), 2 if write.kind == "scatter" else 1) for stage, write in writes]
        return max(places, default=(len(stages), 0))
