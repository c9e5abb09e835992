"""What one tensor is judged against, wherever that is stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from npuverify.core.expected import Expected
from npuverify.core.source import ArraySource, Source
from npuverify.core.tensor import Spec

RUN_OFFSET, RUN_LENGTH, RUN_CORE = range(3)  # the columns of `Target.runs`

BoundMethod = Literal["declared", "estimated", "propagated"]
ReferenceFault = Literal["overflows", "loses its digits"]  # in its own dtypes
Grade = Literal["float32", "as_written"]


@dataclass(frozen=True, kw_only=True)
class PatternLimits:
    """How much error a correct kernel's elements may share. Each has a number for a factor, and one for an offset."""

    means: Mapping[str, Sequence[float]]  # for each kind of group: the largest mean of error over bound
    shared: Sequence[float]  # that of the whole tensor, from roundings that all its rows and columns have in common
    shared_peak: float  # the largest share of one element's bound that such roundings may take
    float32_peak: float  # the same for the errors of float32 arithmetic, which may go one way too
    scatter: Sequence[float]  # how many times further than its own scatter says that mean strays in the replicas
    quiet: float  # A kernel whose RMS of error over bound is below this leaves out most of the roundings.


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The right answer for one output, as it is worked out."""

    expected: Expected  # Its bound includes the store. None or zero means exact.
    method: BoundMethod = "declared"
    fallback_reason: str = ""
    strict: Callable[[], Expected] | None = None  # the answer under `compute: float32`, if its bound is another
    pattern: Callable[[], PatternLimits] | None = None
    own: np.ndarray | None = None
    fault: ReferenceFault | None = None


class Selection(NamedTuple):
    """An output holds indices into `values`, along `axis`. It has that axis too, or else one axis less."""

    input: str
    values: Source
    axis: int  # from 0


@dataclass(frozen=True)
class Target:
    """An `Expected` that can be read in pieces. For a workspace region it holds the defined runs, end to end."""

    name: str
    spec: Spec
    value: Source
    bound: Source | None = None
    alternatives: tuple[np.ndarray, np.ndarray] | None = None
    rms: float | None = None
    any_nonfinite: bool = False
    method: BoundMethod = "declared"
    fallback_reason: str = ""  # why its bound is estimated
    strict_bound: Source | None = None  # that under `compute: float32`, if it is another
    pattern: Callable[[], PatternLimits] | None = None  # It is there if the bound allows for narrow roundings.
    own: Source | None = None  # the result of the reference's own run, which passes too
    copies: Source | None = None  # each Inf and NaN that the reference only moves, and zero elsewhere
    fault: ReferenceFault | None = None
    unordered: int | None = None  # the axis along which any order is right, from 0
    runs: np.ndarray | None = None  # rows of (element offset in the region, length, core)
    mask: Source | None = None  # the defined bits of each element
    defined: Source | None = None  # whether each element is judged
    before: Source | None = None  # for an output in place, the input that it overwrites
    selects_from: Selection | None = None

    @property
    def estimated(self) -> bool:
        return self.method == "estimated"

    @classmethod
    def of(cls, name: str, spec: Spec, expected: Expected) -> "Target":
        stored = expected.stored(spec.dtype)
        return cls(
            name=name,
            spec=spec,
            value=ArraySource(stored.value.reshape(spec.shape)),
            bound=None if stored.bound is None else ArraySource(stored.bound.reshape(spec.shape)),
            alternatives=stored.alternatives,
            rms=stored.rms,
            any_nonfinite=stored.any_nonfinite,
            method="estimated" if stored.estimated else "declared",
            defined=None if stored.defined is None else ArraySource(stored.defined.reshape(spec.shape)),
        )

    def positions(self, flat: np.ndarray) -> np.ndarray:
        """Where elements of this target lie in the dumped file."""
        if self.runs is None:
            return flat
        return flat + _shifts(self.runs)[self.run_of(flat)]

    def coordinates(self, flat: int) -> tuple[int, ...]:
        if self.runs is not None:
            return (int(self.positions(np.array([flat]))[0]),)
        return tuple(map(int, np.unravel_index(flat, self.spec.shape)))

    def run_of(self, flat: np.ndarray) -> np.ndarray:
        assert self.runs is not None
        return np.searchsorted(np.cumsum(self.runs[:, RUN_LENGTH]), flat, side="right")


class Runs(Source):
    """The defined runs of a dumped region, end to end."""

    def __init__(self, region: Source, runs: np.ndarray) -> None:
        self.region = region
        self.shifts = _shifts(runs).tolist()
        self.ends = np.cumsum(runs[:, RUN_LENGTH])
        self.dtype = region.dtype
        self.shape = (int(self.ends[-1]),)

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [np.empty(0, self.dtype)]
        stop = min(stop, self.size)
        while start < stop:
            run = int(np.searchsorted(self.ends, start, side="right"))
            end = min(stop, int(self.ends[run]))
            parts.append(self.region.read(start + self.shifts[run], end + self.shifts[run]))
            start = end
        return np.concatenate(parts)


def _shifts(runs: np.ndarray) -> np.ndarray:
    """How much later each run starts in the region than it does with the runs end to end."""
    lengths = runs[:, RUN_LENGTH]
    return runs[:, RUN_OFFSET] - (np.cumsum(lengths) - lengths)
