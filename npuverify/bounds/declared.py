"""Helpers for a reference that declares its own bound."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from npuverify.core.arrays import finite_or_zero
from npuverify.core.dtypes import FLOAT32, float_format, ulp
from npuverify.core.expected import Expected, narrow_into
from npuverify.core.threads import slices, thread_map

U32 = FLOAT32.unit
UNDERFLOW = 1e-30  # a floor for sums of products, whose factors may have been rounded as subnormals, or flushed
SIGMAS = 4  # the factor of the probabilistic bound; docs/internals.md gives its false-alarm rate
RMS_OF_RANDOM_SUM = 0.25  # correct sums reach 0.04 (signed) to 0.07 (same sign) of that bound, as an RMS
BLOCK_ELEMENTS = 1 << 18  # temporaries stay in cache, yet threads seldom meet at the interpreter lock

SAMPLED_LINES = 256  # enough to tell noise from a ramp, at a cost that does not grow with the tensor
SAMPLED_LEVELS = 4096  # the values among which distinct ones are counted
FEW_LEVELS = 16  # values with no more levels than a 4-bit type repeat their roundings


def blockwise(shape: tuple[int, ...], dtype: str, formula: Callable[[slice], Expected], least: int = 1) -> Expected:
    """Evaluate `formula` on cache-sized ranges of the first axis, `least` long or more, and join the results."""
    value = np.empty(shape, np.float32)
    bound = np.empty(shape, np.float32)

    def fill(rows: slice) -> None:
        narrow_into(formula(rows), dtype, value[rows], bound[rows])

    rows_per_block = max(least, BLOCK_ELEMENTS // prod(shape[1:]))
    thread_map(fill, slices(shape[0], rows_per_block), "computing the reference")
    return Expected(value, bound)


def rounding(magnitude: np.ndarray, dtype: str) -> np.ndarray:
    """The error of storing a result of up to `magnitude` as `dtype`: half an ulp, or all of a subnormal."""
    flushed = np.where(magnitude < float_format(dtype).smallest_normal, magnitude, 0)
    return flushed + ulp(magnitude, dtype) / 2


def worst_case_sum(roundings: Any, absolute_sum: np.ndarray, dtype: str = "float32") -> np.ndarray:
    """Holds for any order in which no term passes through more than `roundings` operations in `dtype`."""
    return absolute_sum * (roundings * float_format(dtype).unit)


def random_sum(terms: Any, root_sum_square: np.ndarray, result: np.ndarray, dtype: str = "float32") -> np.ndarray:
    """The error of a sum of `terms` products whose roundings are independent. It grows as sqrt(terms).

    It is never above the worst case, in which the absolute sum is at most sqrt(terms) * root_sum_square.
    """
    worst_case = terms * root_sum_square
    probable = SIGMAS * (root_sum_square + np.abs(result))
    return np.minimum(worst_case, probable) * (np.sqrt(terms) * float_format(dtype).unit)


def looks_random(values: np.ndarray, axis: int) -> bool:
    """Whether neighbours along `axis` are unrelated. Constants, ramps and a few levels round alike again and again."""
    sample = _sample_lines(values, axis)
    if sample.shape[-1] < 2:
        return False
    levels = set(sample.flat[:SAMPLED_LEVELS].tolist())
    if len(levels) <= min(FEW_LEVELS, sample.size // 2):
        return False
    # For unrelated neighbours the mean square step is twice the variance. For a smooth line it is far less.
    mean_square_step = np.mean(np.diff(sample) ** 2)
    return bool(mean_square_step > np.mean(np.var(sample, axis=-1)))


def _sample_lines(values: np.ndarray, axis: int) -> np.ndarray:
    """Evenly spaced lines along `axis`, as finite float64."""
    lines = np.moveaxis(values, axis, -1)
    count = prod(lines.shape[:-1])
    stride = max(1, count // SAMPLED_LINES)
    picked = np.unravel_index(np.arange(0, count, stride), lines.shape[:-1])
    return finite_or_zero(lines[picked].astype(np.float64))
