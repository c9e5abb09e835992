"""What comparing one tensor finds: element by element, as a whole, and its grade."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import Struct, field

from npuverify.bounds.pattern import GroupSums, excess
from npuverify.comparison.caveats import Caveat, NothingCompared, caveats_of
from npuverify.comparison.elements import Comparison
from npuverify.comparison.outcome import Element, Failure, SharedError, Statistics
from npuverify.comparison.scan import scan
from npuverify.core.arrays import have_same_values
from npuverify.core.dtypes import ulp
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource, Source, chunks_of
from npuverify.core.target import BoundMethod, Grade
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance

STORE_MARGIN = 1.02  # for the error that a value has before it is stored


class TensorResult(Struct, frozen=True, kw_only=True):
    spec: Spec
    tolerance: Tolerance  # as it was applied
    method: BoundMethod
    failure: Failure | None = None
    compared: int = 0
    mismatches: int = 0
    worst: Element | None = None
    statistics: Statistics = field(default_factory=Statistics)
    caveats: tuple[Caveat, ...] = ()
    wrong_by_chunk: Sequence[int] = ()
    grade: Grade | None = None  # of a tensor that passes under rule bound


def compare_tensor(comparison: Comparison, *, with_caveats: bool = True, has_bound: bool = True) -> TensorResult:
    """`has_bound` is false for two loose files."""
    target = comparison.target
    if not target.spec.size:
        return TensorResult(
            spec=target.spec, tolerance=comparison.tolerance, method=target.method, caveats=(NothingCompared(),)
        )
    found = scan(comparison)
    if found.sums.unbounded and not found.failure:
        raise InputError(
            f"{target.name} cannot be judged: {found.sums.unbounded:,} of its elements have no finite bound, as when "
            "their terms overflow. Accepted: smaller inputs, or another rule"
        )
    return TensorResult(
        spec=target.spec,
        tolerance=comparison.tolerance,
        method=target.method,
        failure=found.failure,
        compared=found.sums.judged - found.sums.unbounded,
        mismatches=found.sums.wrong,
        worst=found.worst,
        statistics=found.statistics,
        caveats=tuple(caveats_of(comparison, found, has_bound=has_bound)) if with_caveats else (),
        wrong_by_chunk=found.wrong_by_chunk,
    )


def grade_of(comparison: Comparison) -> Grade | None:
    """The tensor must have passed."""
    target = comparison.target
    if comparison.tolerance.rule != "bound" and not comparison.has_integers:
        return None
    if target.strict_bound is None and target.own is None:
        return "float32"
    strict = replace(target, bound=target.strict_bound or target.bound, own=None)
    under_float32 = Comparison(comparison.actual, strict, comparison.tolerance)
    with np.errstate(all="ignore"):
        is_off = any(under_float32.examine(span).wrong.any() for span in under_float32.chunks())
    return "as_written" if is_off else "float32"


def shared_error(comparison: Comparison) -> tuple[SharedError, Comparison] | None:
    """The error, and a comparison in which the elements that share it are allowed nothing but their store."""
    target = comparison.target
    if target.pattern is None or target.bound is None or comparison.tolerance.rule != "bound":
        return None
    if target.own is not None and all(map(have_same_values, chunks_of(comparison.actual), chunks_of(target.own))):
        return None
    tally = GroupSums(target.spec.shape)
    with np.errstate(all="ignore"):
        for span in comparison.chunks():
            seen = comparison.examine(span)
            chunk = seen.finite
            tally.add(span.start, excess(chunk.actual, chunk.expected, seen.limit, target.spec.dtype), chunk.expected)
        found = tally.beyond(target.pattern, partial(_of_float32, comparison, target.strict_bound or target.bound))
    if found is None:
        return None
    group, shape, numbers = found
    bound = target.bound.load().reshape(-1)
    of_store = 0
    if target.spec.type.is_float:
        of_store = ulp(target.value.load().reshape(-1), target.spec.dtype) * (STORE_MARGIN / 2)
    tight = np.where(tally.members(group, numbers), np.fmin(bound, of_store), bound).astype(bound.dtype)
    tightened = replace(target, bound=ArraySource(tight.reshape(target.spec.shape)), own=None, pattern=None)
    failure = SharedError(group=group, shape=shape, count=len(numbers), first=int(numbers[0]))
    return failure, Comparison(comparison.actual, tightened, comparison.tolerance)


def _of_float32(comparison: Comparison, strict_bound: Source) -> float:
    """The sum of the errors' shares of their bounds, as far as float32 arithmetic explains them."""
    total = 0.0
    for span in comparison.chunks():
        seen = comparison.examine(span)
        shares = np.abs(excess(seen.finite.actual, seen.finite.expected, seen.limit, comparison.dtype))
        beyond = np.nan_to_num((seen.finite.error - strict_bound.read(span.start, span.stop)) / seen.limit).clip(0, 1)
        total += float(np.maximum(shares - beyond, 0).sum())
    return total
