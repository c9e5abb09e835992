"""The second test of rule `bound`: where every element passes, the errors as a whole must look like rounding."""

from dataclasses import replace

import numpy as np

from npuverify.bounds.pattern import Tally, excess
from npuverify.comparison.elements import Comparison
from npuverify.comparison.failures import SharedError
from npuverify.core.dtypes import ulp
from npuverify.core.source import ArraySource, chunks_of

STORE_MARGIN = 1.02  # for the error that a value has before it is stored


def shared_error(comparison: Comparison) -> tuple[SharedError, Comparison] | None:
    """The error, and a comparison in which the elements that share it are allowed nothing but their store."""
    target = comparison.target
    if target.pattern is None or target.bound is None or comparison.tolerance.rule != "bound":
        return None
    if target.own is not None and all(map(np.array_equal, chunks_of(comparison.actual), chunks_of(target.own))):
        return None
    tally = Tally(target.spec.shape)
    with np.errstate(all="ignore"):
        for span in comparison.chunks():
            seen = comparison.examine(span)
            chunk = seen.finite
            shares = excess(chunk.actual, chunk.expected, seen.limit, target.spec.dtype)
            tally.add(span.start, shares, chunk.expected)
            strict = (target.strict_bound or target.bound).read(span.start, span.stop)
            beyond_float32 = np.nan_to_num((chunk.error - strict) / seen.limit).clip(0, 1)
            tally.of_float32 += float(np.maximum(np.abs(shares) - beyond_float32, 0).sum())
        found = tally.beyond(target.pattern)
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
