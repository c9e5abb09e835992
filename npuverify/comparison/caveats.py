"""What the reader of a verdict should know about it: above all, when a pass proves little."""

from collections.abc import Iterator
from math import sqrt

import numpy as np
from msgspec import Struct

from npuverify.comparison.elements import Comparison
from npuverify.comparison.outcome import Failure
from npuverify.comparison.scan import Scan, scan
from npuverify.core.source import Source
from npuverify.core.target import ReferenceFault
from npuverify.core.tolerance import Tolerance

MAX_HIDDEN_SHARE = 0.2  # of the values that are not zero. Cancellation puts a few of any tensor under their limit
HUGE_ERROR = 0.01  # of the RMS of the expected values: far more than any rounding
MAX_NAN_SHARE = 0.5


class NothingCompared(Struct, frozen=True):
    """The tensor is empty, or none of its elements is defined."""


class NanMayBeFill(Struct, frozen=True, kw_only=True):
    count: int


class ZerosWouldPass(Struct, frozen=True):
    pass


class InputWouldPass(Struct, frozen=True):
    """The output is written in place, and what it held before would pass."""


class MostlyNan(Struct, frozen=True, kw_only=True):
    share: float


class FarAtATie(Struct, frozen=True, kw_only=True):
    """An integer passed although it is no neighbour of the golden's. Its bound is that of a jump."""

    error: float


class ManyUnderLimit(Struct, frozen=True, kw_only=True):
    """A kernel could write zero for this share of the values."""

    share: float


class HugeErrorForgiven(Struct, frozen=True, kw_only=True):
    mismatches: int
    error: float | None  # None if it is a NaN or an Inf


class ReferenceAtFault(Struct, frozen=True, kw_only=True):
    fault: ReferenceFault


class BoundDisagrees(Struct, frozen=True, kw_only=True):
    failure: Failure | None  # under rule `bound`


Caveat = (
    NothingCompared
    | NanMayBeFill
    | ZerosWouldPass
    | InputWouldPass
    | MostlyNan
    | FarAtATie
    | ManyUnderLimit
    | HugeErrorForgiven
    | ReferenceAtFault
    | BoundDisagrees
)


def caveats_of(comparison: Comparison, found: Scan, *, has_bound: bool) -> Iterator[Caveat]:
    """`has_bound` is false for two loose files, where the `bound` rule has no opinion to add."""
    sums = found.sums
    if not sums.judged:
        yield NothingCompared()
        return
    if comparison.target.fault:
        yield ReferenceAtFault(fault=comparison.target.fault)
    if sums.nan_like_fill:
        yield NanMayBeFill(count=sums.nan_like_fill)
    hidden = sums.nonzero - sums.beyond_limit_of_zero
    if _zeros_would_pass(comparison, found):
        yield ZerosWouldPass()
    elif not found.failure and hidden > MAX_HIDDEN_SHARE * sums.nonzero:
        yield ManyUnderLimit(share=hidden / sums.nonzero)
    if not found.failure:
        yield from _of_a_pass(comparison, found)
    if has_bound and _differs_from_bound(comparison):
        under_bound = Comparison(
            comparison.actual, comparison.target, Tolerance(saturate=comparison.tolerance.saturate)
        )
        failure = scan(under_bound).failure
        if (failure is None) != (found.failure is None):
            yield BoundDisagrees(failure=failure)


def _of_a_pass(comparison: Comparison, found: Scan) -> Iterator[Caveat]:
    sums = found.sums
    target = comparison.target
    if target.before is not None and _would_pass(target.before, comparison):
        yield InputWouldPass()
    nan_share = sums.expected_nan / sums.judged  # An infinity is a value like any other, as in a masked logit.
    is_worked_out = target.method != "declared"
    if is_worked_out and nan_share > MAX_NAN_SHARE:
        yield MostlyNan(share=nan_share)
    is_off_by_more_than_one = comparison.has_integers and found.statistics.max_abs_error > 1
    if is_worked_out and is_off_by_more_than_one and comparison.tolerance.rule == "bound":
        yield FarAtATie(error=found.statistics.max_abs_error)
    if sums.nonfinite_wrong:
        yield HugeErrorForgiven(mismatches=sums.wrong, error=None)
    elif _is_huge(found.maxima.far_mismatch, comparison, found):
        yield HugeErrorForgiven(mismatches=sums.wrong, error=found.maxima.far_mismatch)


def _would_pass(actual: Source, comparison: Comparison) -> bool:
    return scan(Comparison(actual, comparison.target, comparison.tolerance, comparison.third)).failure is None


def _zeros_would_pass(comparison: Comparison, found: Scan) -> bool:
    if found.sums.beyond_limit_of_zero > comparison.rule.forgives * found.sums.judged:
        return False
    return _would_pass(_Zeros(comparison.actual), comparison)


def _is_huge(error: float, comparison: Comparison, found: Scan) -> bool:
    if comparison.has_integers and error <= 1:
        return False
    return error > HUGE_ERROR * sqrt(found.sums.expected_squares / found.sums.judged)


def _differs_from_bound(comparison: Comparison) -> bool:
    if comparison.has_integers and comparison.target.bound is None:
        return comparison.tolerance.rule != "exact"
    return comparison.tolerance.rule != "bound"


class _Zeros(Source):
    def __init__(self, like: Source) -> None:
        self.dtype = like.dtype
        self.shape = like.shape

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.zeros(min(stop, self.size) - start, self.dtype)
