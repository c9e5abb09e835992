"""One pass over a comparison: the verdict and the statistics."""

from functools import partial
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from npuverify.comparison.elements import Comparison, Examined
from npuverify.comparison.outcome import ChangedInPlace, Element, Failure, Statistics
from npuverify.comparison.rules import Tally, Totals
from npuverify.core.dtypes import DType
from npuverify.core.threads import thread_map

NO_LIMIT = 1e15  # error over limit beyond which the limit must have been zero
FAR_BEYOND = 10  # times its limit: such a mismatch is no matter of where exactly the limit lies
SAFE_IN_FLOAT32 = (1e-20, 1e30)  # a sum of squares in this range has neither overflowed nor underflowed


class Sums(Struct):
    judged: int = 0
    wrong: int = 0
    touched: int = 0
    nonzero: int = 0  # expected values that the dtype can tell from zero
    beyond_limit_of_zero: int = 0  # expected values for which a zero would be wrong
    actual_squares: float = 0
    expected_squares: float = 0
    error_squares: float = 0
    used_squares: float = 0
    nonfinite: int = 0
    nonfinite_wrong: int = 0
    unbounded: int = 0
    nan_like_fill: int = 0  # right NaNs with every bit set
    nan: int = 0
    inf: int = 0
    expected_nan: int = 0
    expected_inf: int = 0


class Maxima(Struct):
    used: float = 0  # error over limit
    relative: float = 0
    ulps: float = 0
    far_mismatch: float = 0  # the error of a mismatch that is FAR_BEYOND its limit


class Scan(Struct, frozen=True, kw_only=True):
    failure: Failure | None
    sums: Sums
    maxima: Maxima
    statistics: Statistics
    worst: Element
    wrong_by_chunk: list[int]


class _Worst(NamedTuple):
    """The greater is the worse."""

    is_wrong: bool
    used: float
    error: float


class _ChunkSummary(Struct, frozen=True, kw_only=True):
    sums: Sums
    maxima: Maxima
    largest_error: float
    expected_at_largest_error: float
    worst: _Worst
    worst_index: int
    worst_limit: float
    tally: Tally = field(default_factory=Tally)


def scan(comparison: Comparison) -> Scan:
    """The tensor must have elements."""
    summarise = partial(_summarise, comparison)
    chunks = thread_map(summarise, comparison.chunks(), f"comparing {comparison.target.name}")
    sums = Sums(**{key: sum(getattr(chunk.sums, key) for chunk in chunks) for key in Sums.__struct_fields__})
    maxima = Maxima(**{key: max(getattr(chunk.maxima, key) for chunk in chunks) for key in Maxima.__struct_fields__})
    with_largest_error = max(chunks, key=lambda chunk: chunk.largest_error)
    finite = sums.judged - sums.nonfinite
    totals = Totals(
        size=max(1, sums.judged),
        finite=finite,
        mismatches=sums.wrong,
        nonfinite_mismatches=sums.nonfinite_wrong,
        largest_error=with_largest_error.largest_error,
        expected_at_largest_error=with_largest_error.expected_at_largest_error,
        limit_used_rms=sqrt(sums.used_squares / max(1, finite)),
        tally=Tally.joined([chunk.tally for chunk in chunks]),
    )
    with_worst = max(chunks, key=lambda chunk: chunk.worst)
    return Scan(
        failure=comparison.rule.failure(totals) or (ChangedInPlace(count=sums.touched) if sums.touched else None),
        sums=sums,
        maxima=maxima,
        statistics=_statistics(totals, sums, maxima),
        worst=comparison.element(with_worst.worst_index, with_worst.worst_limit),
        wrong_by_chunk=[chunk.sums.wrong for chunk in chunks],
    )


def _statistics(totals: Totals, sums: Sums, maxima: Maxima) -> Statistics:
    norms = sqrt(sums.actual_squares) * sqrt(sums.expected_squares)
    product = (sums.actual_squares + sums.expected_squares - sums.error_squares) / 2
    has_limit = maxima.used < NO_LIMIT
    return Statistics(
        max_abs_error=totals.largest_error,
        max_rel_error=maxima.relative,
        max_ulps=maxima.ulps,
        rmse=sqrt(sums.error_squares / max(1, totals.finite)),
        cosine=max(-1, min(1, product / norms)) if norms else None,
        limit_used=maxima.used if has_limit else inf,
        limit_used_rms=totals.limit_used_rms if has_limit else inf,
        nan=sums.nan,
        inf=sums.inf,
        expected_nan=sums.expected_nan,
        expected_inf=sums.expected_inf,
    )


def _summarise(comparison: Comparison, span: slice) -> _ChunkSummary:
    examined = comparison.examine(span)
    chunk = examined.finite
    dtype = comparison.target.spec.type
    defined = comparison.target.defined
    used = chunk.error / examined.limit
    if not examined.limit.min() > 0:
        used = np.fmax(used, 0)  # An exact element with no error uses none of its limit.
    sums = Sums(
        judged=len(used) if defined is None else _count(defined.read(span.start, span.stop)),
        wrong=_count(examined.wrong),
        touched=examined.touched,
        nonzero=_count(chunk.magnitude > _largest_that_rounds_to_zero(dtype)),
        beyond_limit_of_zero=_count(chunk.magnitude > examined.limit),
        actual_squares=_sum_of_squares(chunk.actual),
        expected_squares=_sum_of_squares(chunk.expected),
        error_squares=_sum_of_squares(chunk.error),
        used_squares=_sum_of_squares(used),
    )
    if examined.nonfinite is not None:
        _count_nonfinite(examined, examined.nonfinite, sums)

    largest = int(chunk.error.argmax())
    most_used = int(used.argmax())
    maxima = Maxima(used=float(used[most_used]))
    if chunk.error[largest]:
        maxima.relative = _largest_relative_error(chunk.error, chunk.magnitude)
        maxima.ulps = _largest_error_in_ulps(chunk.error, chunk.magnitude, dtype)
    if sums.wrong:
        maxima.far_mismatch = float(chunk.error.max(where=examined.wrong & (used > FAR_BEYOND), initial=0))

    worst_index, worst_used = _worst_element(examined, sums, most_used, maxima.used)
    return _ChunkSummary(
        sums=sums,
        maxima=maxima,
        largest_error=float(chunk.error[largest]),
        expected_at_largest_error=float(chunk.expected[largest]),
        worst=_Worst(is_wrong=sums.wrong > 0, used=worst_used, error=float(chunk.error[worst_index])),
        worst_index=span.start + worst_index,
        worst_limit=float(examined.limit[worst_index]),
        tally=comparison.rule.tally(chunk),
    )


def _worst_element(examined: Examined, sums: Sums, most_used: int, used: float) -> tuple[int, float]:
    """A wrong NaN or Inf comes first. Among elements that have no limit, the largest error does."""
    if sums.nonfinite_wrong:
        return int((examined.wrong & examined.nonfinite).argmax()), inf
    if sums.wrong and (used > NO_LIMIT or not examined.wrong[most_used]):
        return int(np.where(examined.wrong, examined.finite.error, -1).argmax()), min(used, NO_LIMIT)
    return most_used, used


def _largest_that_rounds_to_zero(dtype: DType) -> float:
    return 0 if dtype.format is None else dtype.format.smallest_normal * dtype.format.unit


def _largest_relative_error(error: np.ndarray, magnitude: np.ndarray) -> float:
    """Where the expected value is not zero."""
    ratio = error / magnitude
    largest = float(ratio.max())
    return largest if np.isfinite(largest) else float(ratio.max(where=magnitude > 0, initial=0))


def _largest_error_in_ulps(error: np.ndarray, magnitude: np.ndarray, dtype: DType) -> float:
    if dtype.format is None:
        return float(error.max())
    word = f"u{magnitude.itemsize}"
    exponent_bits = np.array(inf, magnitude.dtype).view(word)
    binade = (magnitude.view(word) & exponent_bits).view(magnitude.dtype)
    np.maximum(binade, dtype.format.smallest_normal, out=binade)
    return float(np.divide(error, binade, out=binade).max()) * 2.0**dtype.format.fraction_bits


def _count_nonfinite(examined: Examined, nonfinite: np.ndarray, sums: Sums) -> None:
    has_every_bit_set = examined.raw.view(f"i{examined.raw.itemsize}") == -1
    sums.nonfinite = _count(nonfinite)
    sums.nonfinite_wrong = _count(examined.wrong & nonfinite)
    sums.unbounded = examined.unbounded
    sums.nan_like_fill = _count(np.isnan(examined.expected) & ~examined.wrong & has_every_bit_set)
    sums.nan = _count(np.isnan(examined.actual))
    sums.inf = _count(np.isinf(examined.actual))
    sums.expected_nan = _count(np.isnan(examined.expected))
    sums.expected_inf = _count(np.isinf(examined.expected))


def _count(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def _sum_of_squares(values: np.ndarray) -> float:
    total = float(np.dot(values, values))
    if SAFE_IN_FLOAT32[0] < total < SAFE_IN_FLOAT32[1] or values.min() == values.max() == 0:
        return total
    return float(np.sum(values.astype(np.float64) ** 2))
