"""The pixels that a sample reads, and their weights, as compiled functions for both references.

The references work on one level of one head at a time, so that its pixels stay in cache.

Bilinear interpolation gives pixel (row, column) the weight hat(y - row) * hat(x - column). A kernel knows x and y
only to within a few roundings, and a hat moves no faster than its argument: that is most of the bound.
"""

from collections.abc import Callable
from math import floor, isfinite
from typing import Any, NamedTuple

import numpy as np

from npuverify.bounds.declared import U32
from npuverify.core.errors import InputError
from npuverify.operators.msda.problem import Problem

try:
    from numba import njit
except ImportError as error:  # This also happens where numba is too old for the installed NumPy.
    raise InputError(f"a golden of msda or msda_grad needs numba ({error}): pip install --upgrade numba") from None

inlined = njit(inline="always")
# Reassociation only lets a sum use vector lanes. NaN and Inf keep their meaning.
reassociated = njit(nogil=True, error_model="numpy", fastmath={"reassoc"})

Head = tuple[int, slice, int]  # picks one head of one batch entry from any tensor


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    """The machine code is kept on disk. On a read-only install, each process compiles it again."""
    try:
        return njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # numba finds no folder that it may write to
        return njit(function, nogil=True, error_model="numpy")


class LevelInputs(NamedTuple):
    height: int
    width: int
    value: np.ndarray  # [pixel, channel]
    locations: np.ndarray  # [query, point, x or y]
    weights: np.ndarray  # [query, point]


def each_head(value: np.ndarray) -> list[Head]:
    batches, _, heads, _ = value.shape
    return [(batch, slice(None), head) for batch, head in np.ndindex(batches, heads)]


def split_levels(problem: Problem, value: np.ndarray, locations: np.ndarray, weights: np.ndarray) -> list[LevelInputs]:
    """Cut the inputs of one head into compact copies, one for each level."""
    value = compact(value)
    locations = compact(swapped(locations))
    weights = compact(swapped(weights))
    return [
        LevelInputs(level.height, level.width, value[level.keys], locations[number], weights[number])
        for number, level in enumerate(problem.levels)
    ]


def swapped(array: np.ndarray) -> np.ndarray:
    """Swap the first two axes in a copy. NumPy is slow to copy short rows, so each row goes as one element."""
    first, second, *row_shape = array.shape
    rows = array.reshape(first, second, -1)
    if rows.strides[-1] != rows.itemsize:
        rows = rows.copy()
    whole_rows = rows.view(np.dtype((np.void, rows.shape[-1] * rows.itemsize)))
    return whole_rows.swapaxes(0, 1).copy().view(array.dtype).reshape(second, first, *row_shape)


def compact(array: np.ndarray) -> np.ndarray:
    """Copy to float32 in C order, since numba compiles a function again for each other type or layout."""
    return array.astype(np.float32, order="C")


class Coordinate(NamedTuple):
    """The x or the y of a sample."""

    at: float  # in pixels
    error: float  # how far off a correct kernel may have it
    cell: int  # the lower of the two pixels that float32 arithmetic reads
    other_cell: int  # what a correct kernel may choose instead; the same, unless `at` is within `error` of a centre
    first: int  # the pixels that either choice reads, inside the level
    stop: int


@inlined
def coordinate(location: Any, size: int) -> Coordinate:
    at = np.float64(location) * size - 0.5
    if not -2 < at < size + 1:  # NaN and Inf too: such a sample reads nothing
        return Coordinate(at=0.0, error=0.0, cell=0, other_cell=0, first=0, stop=0)
    error = U32 * (size + 3 * abs(at) + 4)
    in_float32 = location * np.float32(size) - np.float32(0.5)
    lifted = np.float64(in_float32 + np.float32(1))  # numba floors a float64 in one instruction, a float32 by a call
    cell = -2 if in_float32 <= -1 else floor(lifted) - 1
    low = floor(at - error)
    high = floor(at + error)
    return Coordinate(
        at=at, error=error, cell=cell, other_cell=low + high - cell, first=max(low, 0), stop=min(high + 2, size)
    )


@inlined
def hat(coordinate: Coordinate, pixel: int) -> float:
    return max(0.0, 1 - abs(coordinate.at - pixel))


@inlined
def is_corner(x: Coordinate, y: Coordinate, column: int, row: int) -> bool:
    """Float32 arithmetic reads the corners. Other pixels are read only by a kernel that chooses the other cell."""
    return x.cell <= column <= x.cell + 1 and y.cell <= row <= y.cell + 1


@inlined
def bilinear_error(x: Coordinate, y: Coordinate, across: float, down: float) -> float:
    """This is how far the product of the two hats may be off."""
    return x.error * (down + y.error) + y.error * across


@inlined
def size_if_finite(number: Any) -> Any:
    """If a pixel that only the other cell reads is NaN or Inf, float32's own choice of cell decides."""
    return abs(number) if isfinite(number) else np.float32(0)


def sum_error(terms: Any) -> Any:
    """This is a share of the absolute sum: a running sum averages half of it, and a term takes a few roundings."""
    return (terms / 2 + 8) * U32
