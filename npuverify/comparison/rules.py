"""The pass rules. Each gives every element a limit, then decides the tensor from totals."""

from collections import Counter
from math import sqrt
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct, field

from npuverify.comparison import outcome
from npuverify.comparison.outcome import Failure
from npuverify.core.dtypes import FLOAT32, round_to, ulp
from npuverify.core.errors import InputError
from npuverify.core.target import Target
from npuverify.core.tolerance import Tolerance

Limits = TypeVar("Limits")

RMS_RUN = 1024  # elements; shorter than a tile, so that one bad tile cannot hide among good ones
CANN_EPSILON = 1e-7  # what CANN adds to an expected value before it divides by it


class Chunk(NamedTuple):
    """Consecutive elements in float32 or float64. Where a side is not finite, all sides have been set to zero."""

    actual: np.ndarray
    expected: np.ndarray
    magnitude: np.ndarray  # of the expected value
    error: np.ndarray
    bound: np.ndarray | None
    third: np.ndarray | None


class Tally(Struct, frozen=True):
    """What a rule adds up for itself."""

    sums: dict[str, float] = field(default_factory=dict)
    maxima: dict[str, float] = field(default_factory=dict)

    @classmethod
    def joined(cls, tallies: list["Tally"]) -> "Tally":
        sums: Counter[str] = Counter()
        for tally in tallies:
            sums.update(tally.sums)
        maxima = {name: max(tally.maxima[name] for tally in tallies) for name in tallies[0].maxima}
        return cls(dict(sums), maxima)


class Totals(Struct, frozen=True, kw_only=True):
    """What a pass over the whole tensor adds up to."""

    size: int  # the elements that are judged
    finite: int
    mismatches: int
    nonfinite_mismatches: int
    largest_error: float
    expected_at_largest_error: float
    limit_used_rms: float
    tally: Tally


class Rule:
    """Every element within its limit. NaN meets NaN, and an infinity meets the same infinity."""

    rounds_expected = False  # to the output dtype, first
    nan_equals_nan = True
    overflow_is_right = False  # an Inf meets an expected value that is too large for the dtype
    forgives = 0.0  # the largest share of mismatches that can pass

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        self.tolerance = tolerance
        self.target = target
        self.dtype = target.spec.dtype

    def limit(self, chunk: Chunk) -> np.ndarray:
        return np.zeros_like(chunk.error)

    def wrong(self, chunk: Chunk, limit: np.ndarray) -> np.ndarray:
        return chunk.error > limit

    def tally(self, chunk: Chunk) -> Tally:
        return Tally()

    def failure(self, totals: Totals) -> Failure | None:
        return outcome.Mismatches(count=totals.mismatches, size=totals.size) if totals.mismatches else None

    def for_dtype(self, table: dict[str, Limits]) -> Limits:
        if self.dtype not in table:
            raise InputError(f"rule {self.tolerance.rule} has no limits for {self.dtype}. Accepted: {', '.join(table)}")
        return table[self.dtype]


class Exact(Rule):
    """Values are compared, so -0 equals +0."""

    rounds_expected = True


class Bound(Rule):
    """The reference's own bound, and where it declares one, a limit on the RMS of error over bound."""

    overflow_is_right = True

    def limit(self, chunk: Chunk) -> np.ndarray:
        if chunk.bound is None:
            return super().limit(chunk)
        if not self.target.rms:
            return chunk.bound
        starts = np.arange(0, len(chunk.error), RMS_RUN)
        lengths = np.diff(starts, append=len(chunk.error))
        used = np.fmin(chunk.error / np.maximum(chunk.bound, FLOAT32.smallest_normal), 1)
        used[used == 1] = 0  # already wrong on their own, and they must not drag their neighbours along
        rms_of_runs = np.sqrt(np.add.reduceat(used**2, starts) / lengths)
        is_noisy = rms_of_runs > self.target.rms * _allowance_for_chance(lengths)
        return np.where(is_noisy.repeat(lengths), chunk.bound * self.target.rms, chunk.bound)

    def failure(self, totals: Totals) -> Failure | None:
        allowed = self.target.rms
        if totals.mismatches or not allowed:
            return super().failure(totals)
        if totals.limit_used_rms > allowed * _allowance_for_chance(np.array(max(1, totals.finite))):
            return outcome.NoisySums(rms=totals.limit_used_rms, allowed=allowed)
        return None


def _allowance_for_chance(count: np.ndarray) -> np.ndarray:
    """The RMS of few elements strays further."""
    return 1 + 3 / np.sqrt(count)


class Closeness(NamedTuple):
    rtol: float
    atol: float


class Allclose(Rule):
    """The sample scripts' rule. Limits that are not given are those of torch.testing, which are 0 for other types."""

    DEFAULTS = {
        "float16": Closeness(rtol=1e-3, atol=1e-5),
        "bfloat16": Closeness(rtol=1.6e-2, atol=1e-5),
        "float32": Closeness(rtol=1.3e-6, atol=1e-5),
        "float64": Closeness(rtol=1e-7, atol=1e-7),
        "complex64": Closeness(rtol=1.3e-6, atol=1e-5),
        "complex128": Closeness(rtol=1e-7, atol=1e-7),
    }

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        super().__init__(tolerance, target)
        default = self.DEFAULTS.get(self.dtype, Closeness(rtol=0, atol=0))
        self.rtol = default.rtol if tolerance.rtol is None else tolerance.rtol
        self.atol = default.atol if tolerance.atol is None else tolerance.atol
        self.forgives = tolerance.max_bad or 0
        self.rounds_expected = target.bound is not None  # as a script would see it in output/<tensor>.bin

    def limit(self, chunk: Chunk) -> np.ndarray:
        return chunk.magnitude * self.rtol + self.atol

    def failure(self, totals: Totals) -> Failure | None:
        return super().failure(totals) if totals.mismatches / totals.size > self.forgives else None


class Torch(Allclose):
    """torch.testing.assert_close, which does its arithmetic in the tensors' own dtype."""

    nan_equals_nan = False

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        super().__init__(tolerance, target)
        self.rounds_expected = True

    def limit(self, chunk: Chunk) -> np.ndarray:
        atol = self._rounded(np.array([self.atol], chunk.error.dtype))
        return self._rounded(self._rounded(chunk.magnitude * self.rtol) + atol)

    def wrong(self, chunk: Chunk, limit: np.ndarray) -> np.ndarray:
        return self._rounded(chunk.error) > limit

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        if not self.rtol or not self.target.spec.type.is_float:
            return values
        return round_to(values, self.dtype).astype(values.dtype, copy=False)


class MixedLimits(NamedTuple):
    rtol: float
    atol: float
    least_cap: float


class Mixed(Rule):
    """CANN's mixed tolerance: 99% of elements close, and the largest error under a cap."""

    LIMITS = {
        "cann-mixed-v1": {
            "float16": MixedLimits(rtol=2**-9, atol=2**-9, least_cap=0.1),
            "bfloat16": MixedLimits(rtol=2**-6, atol=2**-6, least_cap=1),
            "float32": MixedLimits(rtol=2**-10, atol=2**-16, least_cap=0.01),
        },
        "cann-mixed-v2": {
            "float16": MixedLimits(rtol=2**-10, atol=2**-10, least_cap=0.1),
            "bfloat16": MixedLimits(rtol=2**-7, atol=2**-7, least_cap=0.1),
            "float32": MixedLimits(rtol=2**-13, atol=2**-13, least_cap=0.01),
        },
    }
    MIN_CLOSE_SHARE = 0.99
    CAP_ULPS = 32
    overflow_is_right = True
    forgives = 0.01

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        super().__init__(tolerance, target)
        self.limits = self.for_dtype(self.LIMITS[tolerance.rule])

    def limit(self, chunk: Chunk) -> np.ndarray:
        return chunk.magnitude * self.limits.rtol + self.limits.atol

    def failure(self, totals: Totals) -> Failure | None:
        close_share = (totals.size - totals.mismatches) / totals.size
        if totals.nonfinite_mismatches or close_share < self.MIN_CLOSE_SHARE:
            return super().failure(totals)
        cap = self.limits.least_cap
        expected = round_to(np.array([totals.expected_at_largest_error]), self.dtype).astype(np.float64)
        if np.isfinite(expected[0]):
            cap = max(cap, self.CAP_ULPS * ulp(expected, self.dtype)[0])
        return outcome.ErrorAboveCap(error=totals.largest_error, cap=cap) if totals.largest_error > cap else None


class MereMare(Rule):
    """CANN's earlier rule: the mean relative error below a threshold, and the largest below ten times that."""

    THRESHOLDS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-13}

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        super().__init__(tolerance, target)
        self.threshold = self.for_dtype(self.THRESHOLDS)

    def limit(self, chunk: Chunk) -> np.ndarray:
        return _divisor(chunk) * (10 * self.threshold)

    def wrong(self, chunk: Chunk, limit: np.ndarray) -> np.ndarray:
        return chunk.error / _divisor(chunk) >= 10 * self.threshold

    def tally(self, chunk: Chunk) -> Tally:
        return Tally({"relative": float(np.sum(chunk.error / _divisor(chunk), dtype=np.float64))})

    def failure(self, totals: Totals) -> Failure | None:
        mere = totals.tally.sums["relative"] / max(1, totals.finite)
        if not totals.mismatches and mere >= self.threshold:
            return outcome.MeanErrorTooLarge(mere=mere, threshold=self.threshold)
        return super().failure(totals)


class SmallValues(NamedTuple):
    below: float
    largest_error: float


class Dual(Rule):
    """CANN's dual benchmark: errors as ratios to those of a third implementation, at the device's precision."""

    RATIOS: dict[str, dict[str, float]] = {
        "L0": {"MARE": 10, "MERE": 2, "RMSE": 2},
        "L1": {"MARE": 5, "MERE": 1.5, "RMSE": 1.5},
        "L2": {"MARE": 2, "MERE": 1.2, "RMSE": 1.2},
    }
    SMALL_VALUES = {
        "float16": SmallValues(below=2**-11, largest_error=2**-16),
        "bfloat16": SmallValues(below=2**-8, largest_error=2**-16),
        "float32": SmallValues(below=2**-14, largest_error=2**-30),
    }
    forgives = 1.0

    def __init__(self, tolerance: Tolerance, target: Target) -> None:
        super().__init__(tolerance, target)
        self.small = self.for_dtype(self.SMALL_VALUES)
        self.ratios = self.RATIOS[tolerance.level or "L1"]

    def limit(self, chunk: Chunk) -> np.ndarray:
        """This only marks the elements that are far worse than the third's. The verdict comes from the totals."""
        third_error = np.maximum(np.abs(chunk.third - chunk.expected), _divisor(chunk) * self.small.below)
        is_small = chunk.magnitude < self.small.below
        return np.where(is_small, np.float32(self.small.largest_error), third_error * self.ratios["MARE"])

    def tally(self, chunk: Chunk) -> Tally:
        is_large = chunk.magnitude >= self.small.below
        tally = Tally({"large": float(is_large.sum())})
        for side, error in (("actual", chunk.error), ("third", np.abs(chunk.third - chunk.expected))):
            relative = (error / _divisor(chunk))[is_large]
            tally.sums[f"{side} relative"] = float(np.sum(relative, dtype=np.float64))
            tally.sums[f"{side} squares"] = float(np.sum(error[is_large].astype(np.float64) ** 2))
            tally.sums[f"{side} small"] = float(np.sum(error[~is_large] > self.small.largest_error))
            tally.maxima[f"{side} relative"] = float(relative.max(initial=0))
        return tally

    def failure(self, totals: Totals) -> Failure | None:
        ours = self._measures(totals.tally, "actual")
        theirs = self._measures(totals.tally, "third")
        for measure, allowed in self.ratios.items():
            ratio = ours[measure] / max(theirs[measure], self.small.below)
            if ratio > allowed:
                return outcome.WorseThanThird(measure=measure, ratio=ratio, allowed=allowed)
        small_off = int(totals.tally.sums["actual small"])
        small_off_in_third = int(totals.tally.sums["third small"])
        if small_off > 2 * max(small_off_in_third, 1):
            return outcome.SmallValuesOff(count=small_off, in_third=small_off_in_third)
        if totals.nonfinite_mismatches:
            return outcome.NonfiniteMismatches(count=totals.nonfinite_mismatches)
        return None

    @staticmethod
    def _measures(tally: Tally, side: str) -> dict[str, float]:
        count = max(1, tally.sums["large"])
        return {
            "MARE": tally.maxima[f"{side} relative"],
            "MERE": tally.sums[f"{side} relative"] / count,
            "RMSE": sqrt(tally.sums[f"{side} squares"] / count),
        }


RULES: dict[str, type[Rule]] = {
    "bound": Bound,
    "exact": Exact,
    "allclose": Allclose,
    "torch": Torch,
    "cann-mixed-v1": Mixed,
    "cann-mixed-v2": Mixed,
    "cann-mere-mare": MereMare,
    "cann-dual": Dual,
}


def _divisor(chunk: Chunk) -> np.ndarray:
    return chunk.magnitude + CANN_EPSILON
