"""output = sum over samples of weight * bilinear(value, location), with zeros outside each level."""

from math import isfinite

import numpy as np

from npuverify.bounds.declared import UNDERFLOW
from npuverify.core.expected import Expected
from npuverify.core.threads import thread_map
from npuverify.operators.msda.layout import CORNERS
from npuverify.operators.msda.pixels import (
    Head,
    LevelInputs,
    bilinear_error,
    compiled,
    coordinate,
    each_head,
    hat,
    is_corner,
    size_if_finite,
    split_levels,
    sum_error,
)
from npuverify.operators.msda.problem import Problem


def attention(problem: Problem, value: np.ndarray, locations: np.ndarray, weights: np.ndarray) -> Expected:
    shape = (len(value), problem.queries, problem.heads, problem.embed_dims)
    output = np.empty(shape, np.float32)
    bound = np.empty(shape, np.float32)
    relative_error = sum_error(CORNERS * problem.samples)

    def one_head(head: Head) -> None:
        total = np.zeros(output[head].shape)
        error = np.full(output[head].shape, UNDERFLOW, np.float32)
        for level in split_levels(problem, value[head], locations[head], weights[head]):
            add_level(level, relative_error, total, error)
        output[head] = total
        bound[head] = error

    thread_map(one_head, each_head(value), "computing the reference")
    return Expected(output, bound, any_nonfinite=True)


@compiled
def add_level(level: LevelInputs, relative_error: float, output: np.ndarray, bound: np.ndarray) -> None:
    """Add one level of one head to `output` and `bound`, which are [query, channel]."""
    height, width, value, locations, weights = level
    queries, points = weights.shape
    channels = value.shape[1]
    for query in range(queries):
        for point in range(points):
            x = coordinate(locations[query, point, 0], width)
            y = coordinate(locations[query, point, 1], height)
            weight = weights[query, point]
            for row in range(y.first, y.stop):
                for column in range(x.first, x.stop):
                    key = np.uint64(row * width + column)  # unsigned, so that numba does not test it for wrapping
                    across = hat(x, column)
                    down = hat(y, row)
                    share = weight * across * down
                    hats_error = bilinear_error(x, y, across, down) + relative_error * across * down
                    share_error = np.float32(abs(weight) * hats_error)
                    if is_corner(x, y, column, row):
                        for channel in range(channels):
                            pixel = value[key, channel]
                            output[query, channel] += share * pixel
                            bound[query, channel] += share_error * abs(pixel)
                    elif isfinite(weight):
                        for channel in range(channels):
                            bound[query, channel] += share_error * size_if_finite(value[key, channel])
