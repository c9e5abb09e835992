"""The second test of rule `bound`: where every element passes, the errors as a whole must look like rounding."""

from dataclasses import replace
from functools import partial

import numpy as np

from npuverify.bounds.pattern import Tally, excess
from npuverify.comparison.elements import Comparison
from npuverify.comparison.failures import SharedError
from npuverify.core.arrays import have_same_values
from npuverify.core.dtypes import ulp
from npuverify.core.source import ArraySource, Source, chunks_of

STORE_MARGIN = 1.02  # for the error that a value has before it is stored


def shared_error(comparison: Comparison) -> tuple[SharedError, Comparison] | None:
    """The error, and a comparison in which the elements that share it are allowed nothing but their store."""
    target = comparison.target
    if target.pattern is None or target.bound is None or comparison.tolerance.rule != "bound":
        return None
    if target.own is not None and all(map(have_same_values, chunks_of(comparison.actual), chunks_of(target.own))):
        return None
    tally = Tally(target.spec.shape)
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
