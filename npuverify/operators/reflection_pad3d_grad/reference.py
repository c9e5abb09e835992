"""On each axis, padded index i lands on |i - pad|, reflected again at the far end. An output sums what lands on it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from npuverify.bounds.declared import blockwise, rounding, worst_case_sum
from npuverify.core.expected import Expected
from npuverify.operators.reflection_pad3d_grad.problem import PaddedAxis, Problem


def reflection_pad3d_grad(problem: Problem, grad_output: np.ndarray) -> Expected:
    units = grad_output.reshape(-1, *problem.padded_unit)
    adds = count_adds(problem.padded_unit, problem.axes)

    def formula(rows: slice) -> Expected:
        value, bound = sum_of_mirrors(units[rows], problem.axes, adds)
        if not problem.is_float32:  # a sum is rounded once more, but a single term is copied
            bound += np.where(adds > 0, rounding(np.abs(value) + bound, problem.dtype.name), 0)
        return Expected(value, bound)

    return blockwise((len(units), *problem.unpadded_unit), problem.dtype.name, formula)


@lru_cache(maxsize=1)  # every block of a case asks the same
def count_adds(padded_shape: tuple[int, ...], axes: tuple[PaddedAxis, ...]) -> np.ndarray:
    """Count the additions behind each output."""
    terms = fold(np.ones(padded_shape, np.float32), axes)
    return (terms - 1).clip(0)


def sum_of_mirrors(padded: np.ndarray, axes: Sequence[PaddedAxis], adds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums, and their bound in a float32 accumulator."""
    absolute_sum = fold(np.abs(padded.astype(np.float32, copy=False)), axes)
    return fold(padded.astype(np.float64), axes), worst_case_sum(adds, absolute_sum)


def fold(padded: np.ndarray, axes: Sequence[PaddedAxis]) -> np.ndarray:
    """Add the borders of the last axes onto their mirror images, in place, and return the interior."""
    for position, axis in enumerate(axes, start=-len(axes)):
        lines = np.moveaxis(padded, position, 0)
        if axis.before < 0 or axis.after < 0:  # a negative pad cropped the input, so nothing lands there
            cropped = (max(0, -axis.before), max(0, -axis.after))
            lines = np.pad(lines, [cropped] + [(0, 0)] * (lines.ndim - 1))
        before = max(0, axis.before)
        after = max(0, axis.after)
        end = len(lines) - after
        lines[before + 1 : 2 * before + 1] += lines[:before][::-1]
        lines[end - 1 - after : end - 1] += lines[end:][::-1]
        padded = np.moveaxis(lines[before:end], 0, position)
    return padded
