"""What a reference returns, and the helpers that say how far a correct kernel may stray from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from npuverify.base.dtypes import FLOATS, round_to, round_to_odd, ulp
from npuverify.base.threads import slices, thread_map

U32 = FLOATS["float32"].unit
UNDERFLOW = 1e-30  # a floor for sums of products, whose factors may have been rounded as subnormals, or flushed
SIGMAS = 4  # the factor of the probabilistic bound; docs/bound.md derives its false-alarm rate
RMS_OF_RANDOM_SUM = 0.25  # correct sums reach 0.04 (signed) to 0.07 (same sign) of that bound, as an RMS
BLOCK_ELEMENTS = 1 << 18  # temporaries stay in cache, yet threads seldom meet at the interpreter lock


@dataclass(frozen=True)
class Expected:
    """A right answer. With no `bound` it must be met exactly."""

    value: np.ndarray
    bound: np.ndarray | None = None
    alternatives: tuple[np.ndarray, np.ndarray] | None = None  # ascending flat indices, and a second right value
    rms: float | None = None  # the largest RMS of error over bound that a correct kernel gives
    any_nonfinite: bool = False  # NaN and Inf stand for each other, where a kernel's algebra decides between them
    estimated: bool = False

    def stored(self, dtype: str) -> "Expected":
        """As a bundle keeps it: floats with a bound in float32, and the bound widened by that rounding."""
        if self.bound is None:
            return replace(self, value=round_to(self.value, dtype))
        if self.value.dtype == np.float32:
            return replace(self, bound=round_to(np.broadcast_to(self.bound, self.value.shape), "float32"))
        value, bound = (np.empty(self.value.shape, np.float32) for _ in range(2))
        _narrow(self, dtype, value, bound)
        return replace(self, value=value, bound=bound)


def _narrow(expected: Expected, dtype: str, value: np.ndarray, bound: np.ndarray) -> None:
    exact = expected.value.astype(np.float64, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        value[...] = exact if dtype == "float32" else round_to_odd(exact)
        np.abs(np.subtract(exact, value, out=bound, casting="same_kind"), out=bound)
        bound += 0 if expected.bound is None else expected.bound


def blockwise(shape: tuple[int, ...], dtype: str, formula: Callable[[slice], Expected], least: int = 1) -> Expected:
    """Evaluate `formula` on cache-sized ranges of the first axis, `least` long or more, and join the results."""
    value, bound = np.empty(shape, np.float32), np.empty(shape, np.float32)

    def fill(rows: slice) -> None:
        _narrow(formula(rows), dtype, value[rows], bound[rows])

    thread_map(fill, slices(shape[0], max(least, BLOCK_ELEMENTS // prod(shape[1:]))), "computing the reference")
    return Expected(value, bound)


def rounding(magnitude: np.ndarray, dtype: str) -> np.ndarray:
    """The error of storing a result of up to `magnitude` as `dtype`: half an ulp, or all of a subnormal."""
    return np.where(magnitude < FLOATS[dtype].smallest_normal, magnitude, 0) + ulp(magnitude, dtype) / 2


def worst_case_sum(roundings: Any, absolute_sum: np.ndarray, dtype: str = "float32") -> np.ndarray:
    """Holds for any order in which no term passes through more than `roundings` operations in `dtype`."""
    return absolute_sum * (roundings * FLOATS[dtype].unit)


def random_sum(terms: Any, root_sum_square: np.ndarray, result: np.ndarray, dtype: str = "float32") -> np.ndarray:
    """For a sum of `terms` products whose roundings are independent, so that its error grows as sqrt(terms).

    It is never above the worst case, in which the absolute sum is at most sqrt(terms) * root_sum_square.
    """
    spread = np.minimum(terms * root_sum_square, SIGMAS * (root_sum_square + np.abs(result)))
    return spread * (np.sqrt(terms) * FLOATS[dtype].unit)


def looks_random(values: np.ndarray, axis: int) -> bool:
    """Whether neighbours along `axis` are unrelated. Constants, ramps and a few levels round alike again and again."""
    lines = np.moveaxis(values, axis, -1)
    count = prod(lines.shape[:-1])
    picked = np.unravel_index(np.arange(0, count, max(1, count // 256)), lines.shape[:-1])
    sample = np.nan_to_num(lines[picked].astype(np.float64), posinf=0, neginf=0)
    if sample.shape[-1] < 2 or len(set(sample.flat[:4096].tolist())) <= min(16, sample.size // 2):
        return False
    return bool(np.mean(np.diff(sample) ** 2) > np.mean(np.var(sample, axis=-1)))
