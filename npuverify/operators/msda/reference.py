"""output = sum over samples of weight * bilinear(value, location), with zeros outside each level.

Bilinear interpolation gives pixel (row, column) the weight hat(y - row) * hat(x - column). A kernel knows x and y
only to within `slack`, and a hat moves no faster than its argument: that is most of the bound.
"""

from math import floor, isfinite
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from npuverify.base.threads import thread_map
from npuverify.operators.msda.problem import MsdaProblem
from npuverify.verify.bounds import U32, Expected

compiled = njit(cache=True, nogil=True)
inlined = njit(cache=True, inline="always")


class Axis(NamedTuple):
    """One coordinate of a sample."""

    at: float  # in pixels
    slack: float
    cell: int  # the lower of the two pixels that float32 arithmetic reads
    other_cell: int  # what a correct kernel may choose instead; the same, unless `at` is within slack of a centre
    first: int  # the pixels that either choice reads, inside the level
    stop: int


@inlined
def axis(location: Any, size: int) -> Axis:
    at = np.float64(location) * size - 0.5
    if not -2 < at < size + 1:  # NaN and Inf too: such a sample reads nothing
        return Axis(0.0, 0.0, 0, 0, 0, 0)
    slack = U32 * (size + 3 * abs(at) + 4)
    narrow = location * np.float32(size) - np.float32(0.5)
    cell = -2 if narrow <= -1 else floor(narrow + np.float32(1)) - 1
    low, high = floor(at - slack), floor(at + slack)
    return Axis(at, slack, cell, low + high - cell, max(low, 0), min(high + 2, size))


@inlined
def hat(axis: Axis, pixel: int) -> float:
    return max(0.0, 1 - abs(axis.at - pixel))


@inlined
def in_cell(cell: int, pixel: int) -> bool:
    return cell <= pixel <= cell + 1


@inlined
def hat_doubt(x: Axis, y: Axis, across: float, down: float) -> float:
    """How far the product of the two hats may be off."""
    return x.slack * (down + y.slack) + y.slack * across


def sum_doubt(terms: Any) -> Any:
    """Relative to the absolute sum: a running sum averages half of it, and forming a term takes a few roundings."""
    return (terms / 2 + 8) * U32


@compiled
def attend(value: Any, levels: Any, locations: Any, weights: Any, doubt: float, output: Any, bound: Any) -> None:
    """One head of one batch entry."""
    channels = value.shape[1]
    total = np.empty(channels)
    for query in range(len(locations)):
        total[:] = 0
        start = 0
        for level in range(len(levels)):
            height, width = levels[level, 0], levels[level, 1]
            for point in range(locations.shape[2]):
                x, y = axis(locations[query, level, point, 0], width), axis(locations[query, level, point, 1], height)
                weight = weights[query, level, point]
                for row in range(y.first, y.stop):
                    for column in range(x.first, x.stop):
                        key, across, down = start + row * width + column, hat(x, column), hat(y, row)
                        if in_cell(x.cell, column) and in_cell(y.cell, row):
                            share = weight * across * down
                            for channel in range(channels):
                                total[channel] += share * value[key, channel]
                        elif not isfinite(weight):
                            continue
                        unsure = np.float32(abs(weight) * (hat_doubt(x, y, across, down) + doubt * across * down))
                        for channel in range(channels):
                            bound[query, channel] += unsure * abs(value[key, channel])
            start += height * width
        for channel in range(channels):
            output[query, channel] = total[channel]


def reference(op: MsdaProblem, value: Any, sampling_locations: Any, attention_weights: Any) -> Expected:
    op.check_levels()
    output, bound = (np.empty(op.per_query().spec(op.dtype).shape, np.float32) for _ in range(2))

    def one_head(where: tuple[int, slice, int]) -> None:
        values, locations, weights = (tensor[where].copy() for tensor in (value, sampling_locations, attention_weights))
        results = np.zeros((2, op.queries, op.embed_dims), np.float32)
        attend(values, np.array(op.levels), locations, weights, sum_doubt(4 * op.samples), *results)
        output[where], bound[where] = results

    thread_map(one_head, each_head(op), "computing the reference")
    return Expected(output, bound, any_nonfinite=True)


def each_head(op: MsdaProblem) -> list[tuple[int, slice, int]]:
    """Heads are independent, and a copy of one fits the cache far better than a strided view."""
    return [(batch, slice(None), head) for batch, head in np.ndindex(op.batch, op.heads)]
