"""A bundle: everything that a launch needs and a verdict rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct

from npuverify.cases.model import Case
from npuverify.core.dtypes import FLOAT16, round_to, saturated, with_float16_subnormals
from npuverify.core.source import Source
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.tiling.facts import Hazard
from npuverify.tiling.headers.layout import HeaderStruct
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import PLATFORMS

if TYPE_CHECKING:
    from npuverify.emulator.memory import Sparse

FORMAT = 3  # This release writes it, and reads all before it.
MANIFEST = "manifest.json"
GOLDEN = "golden.h5"
TILING = "tiling.bin"


class UnusedInput(NamedTuple):
    """No output depends on `name`, because of the values of `cause`. A kernel that ignores it would pass."""

    name: str
    cause: str


class UndeclaredUpdate(Struct, frozen=True, kw_only=True):
    """A bundle of format 2 says that the function changes this argument, and has no golden for it."""

    name: str


class UntakenBranch(Struct, frozen=True, kw_only=True):
    """A choice in the reference goes one way for every element. A kernel that lacks the other would pass."""

    place: str  # file:line


CaseWarning = UnusedInput | UndeclaredUpdate | UntakenBranch


@dataclass(frozen=True)
class Bundle:
    """It is in memory after `generate`, and on disk after `open_bundle`. Judging runs none of its operator's code."""

    case: Case
    operator: str  # its name, also where `case.op` is a path
    input_specs: Mapping[str, Spec]  # those of the case, then the derived ones
    inputs: Mapping[str, Source]  # all but the dense maps
    outputs: Mapping[str, Target]
    regions: Mapping[str, Target] = field(default_factory=dict)  # those with defined bytes
    plan: Plan | None = None
    hazards: Sequence[Hazard] = ()
    maps: Mapping[str, "Sparse"] = field(default_factory=dict)  # only in memory
    path: Path | None = None  # of golden.h5
    warnings: Sequence[CaseWarning] = ()
    header: HeaderStruct | None = None  # the user's tiling struct, from the case's `tiling_header`
    scratch: Sequence[str] = ()  # the inputs that a kernel may change, although they are no outputs
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the caller's own tensors, only in memory

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def output_specs(self) -> dict[str, Spec]:
        return {name: target.spec for name, target in self.outputs.items()}

    def tolerance_of(self, output: str) -> Tolerance:
        return tolerance_on_platform(self.case, output)

    def input_arrays(self) -> dict[str, np.ndarray]:
        """Copies of the kernel's arguments, derived ones included."""
        return {name: source.load().copy() for name, source in self.inputs.items()}

    def expected_arrays(self) -> dict[str, np.ndarray]:
        """The right outputs, rounded to the kernel's dtypes."""
        return {name: self.as_written(name, target.value.load()).copy() for name, target in self.outputs.items()}

    def as_written(self, output: str, values: np.ndarray) -> np.ndarray:
        """Expected values as a correct kernel stores them."""
        return as_written(self.case, self.outputs[output], values)


def as_written(case: Case, target: Target, values: np.ndarray) -> np.ndarray:
    dtype = target.spec.dtype
    if tolerance_on_platform(case, target.name).saturate:
        values = saturated(values, dtype)
    if target.spec.type.format is FLOAT16 and values.dtype == np.float32 and values.ndim:
        values = with_float16_subnormals(values)
    return round_to(values, dtype)


def tolerance_on_platform(case: Case, output: str) -> Tolerance:
    """The case's tolerance. Unless it says otherwise, a launch saturates on a chip that has no other mode."""
    tolerance = case.tolerance_of(output)
    if tolerance.saturate is None and PLATFORMS[case.platform].always_saturates:
        return replace(tolerance, saturate=True)
    return tolerance
