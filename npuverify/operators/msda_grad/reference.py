"""With d = value[pixel] . grad_output and b = hat(y - row) * hat(x - column), summed over a sample's pixels:

    grad_value[pixel] += weight * b * grad_output       grad_weight = sum of b * d
    grad_x = width * weight * sum of hat'(x - column) * hat(y - row) * d, and likewise grad_y

hat' jumps at a pixel centre. Within the coordinate's error of one, the gradient in the other cell is right too.
"""

from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from npuverify.bounds.declared import UNDERFLOW
from npuverify.core.expected import Expected
from npuverify.core.threads import thread_map
from npuverify.operators.msda.pixels import (
    Head,
    LevelInputs,
    bilinear_error,
    compact,
    compiled,
    coordinate,
    each_head,
    hat,
    inlined,
    is_corner,
    reassociated,
    size_if_finite,
    split_levels,
    sum_error,
    swapped,
)
from npuverify.operators.msda.problem import Problem


class PixelSums(NamedTuple):
    """grad_value of one level, as [pixel, channel], and what its bound is made of."""

    total: np.ndarray
    coordinate_error: np.ndarray
    absolute: np.ndarray  # the sum of the terms' sizes
    terms: np.ndarray  # their number, for each pixel

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "PixelSums":
        return cls(
            total=np.zeros(shape),
            coordinate_error=np.full(shape, UNDERFLOW, np.float32),
            absolute=np.zeros(shape, np.float32),
            terms=np.zeros(shape[0], np.float32),
        )


class SampleGradients(NamedTuple):
    """Each is [level, query, point], or one level of that. Those of the location end in (x, y)."""

    weight: np.ndarray
    weight_bound: np.ndarray
    location: np.ndarray
    location_bound: np.ndarray
    location_in_other_cell: np.ndarray

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "SampleGradients":
        return cls(
            weight=np.zeros(shape, np.float32),
            weight_bound=np.zeros(shape, np.float32),
            location=np.zeros((*shape, 2), np.float32),
            location_bound=np.zeros((*shape, 2), np.float32),
            location_in_other_cell=np.zeros((*shape, 2), np.float32),
        )

    def of_level(self, number: int) -> "SampleGradients":
        return SampleGradients(*(array[number] for array in self))

    def by_query(self) -> "SampleGradients":
        """The outputs have the order [query, level, point]."""
        return SampleGradients(*(swapped(array) for array in self))


def gradients(
    problem: Problem, value: np.ndarray, locations: np.ndarray, weights: np.ndarray, grad_output: np.ndarray
) -> dict[str, Expected]:
    grad_value = np.empty(value.shape, np.float32)
    value_bound = np.empty(value.shape, np.float32)
    grad_locations = np.empty(locations.shape, np.float32)
    locations_bound = np.empty(locations.shape, np.float32)
    grad_weights = np.empty(weights.shape, np.float32)
    weights_bound = np.empty(weights.shape, np.float32)

    def one_head(head: Head) -> tuple[np.ndarray, np.ndarray]:
        upstream = compact(grad_output[head])
        samples = SampleGradients.zeros((problem.stored_levels, problem.queries, problem.points))
        for number, level in enumerate(split_levels(problem, value[head], locations[head], weights[head])):
            keys = problem.levels[number].keys
            sums = PixelSums.zeros(level.value.shape)
            add_level(level, upstream, sum_error(problem.embed_dims), sums, samples.of_level(number))
            grad_value[head][keys] = sums.total
            value_bound[head][keys] = sums.coordinate_error + sum_error(sums.terms)[:, None] * sums.absolute
        samples = samples.by_query()
        grad_locations[head] = samples.location
        locations_bound[head] = samples.location_bound
        grad_weights[head] = samples.weight
        weights_bound[head] = samples.weight_bound
        return _alternatives(samples, head, locations.shape)

    by_head = thread_map(one_head, each_head(value), "computing the reference")
    positions = np.concatenate([positions for positions, _ in by_head])
    other_values = np.concatenate([other_values for _, other_values in by_head])
    order = np.argsort(positions)
    alternatives = (positions[order], other_values[order])
    return {
        "grad_value": Expected(grad_value, value_bound, any_nonfinite=True),
        "grad_sampling_locations": Expected(grad_locations, locations_bound, alternatives, any_nonfinite=True),
        "grad_attention_weights": Expected(grad_weights, weights_bound, any_nonfinite=True),
    }


def _alternatives(samples: SampleGradients, head: Head, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Find the flat positions in the tensor at which the other cell gives another gradient, and that gradient."""
    batch, _, head_number = head
    differs = np.flatnonzero(samples.location_in_other_cell != samples.location)
    query, *sample = np.unravel_index(differs, samples.location.shape)
    positions = np.ravel_multi_index((batch, query, head_number, *sample), shape)
    return positions, samples.location_in_other_cell.flat[differs]


@compiled
def add_level(
    level: LevelInputs, grad_output: np.ndarray, dot_error: float, sums: PixelSums, into: SampleGradients
) -> None:
    """`dot_error` is that of a kernel's dot product, relative to its absolute sum."""
    height, width, value, locations, weights = level
    total, coordinate_error, absolute, terms = sums
    queries, points = weights.shape
    channels = grad_output.shape[1]
    for query in range(queries):
        for point in range(points):
            x = coordinate(locations[query, point, 0], width)
            y = coordinate(locations[query, point, 1], height)
            weight = np.float64(weights[query, point])
            grad_x = grad_y = grad_weight = other_x = other_y = 0.0
            bound_x = bound_y = bound_weight = UNDERFLOW
            for row in range(y.first, y.stop):
                for column in range(x.first, x.stop):
                    key = np.uint64(row * width + column)
                    across = hat(x, column)
                    down = hat(y, row)

                    # The gradient of the pixel.
                    share = weight * across * down
                    share_error = np.float32(abs(weight) * bilinear_error(x, y, across, down))
                    if is_corner(x, y, column, row):
                        terms[key] += 1
                        for channel in range(channels):
                            upstream = grad_output[query, channel]
                            total[key, channel] += share * upstream
                            coordinate_error[key, channel] += share_error * abs(upstream)
                            absolute[key, channel] += np.float32(abs(share)) * abs(upstream)
                    elif isfinite(weight):
                        for channel in range(channels):
                            coordinate_error[key, channel] += share_error * size_if_finite(grad_output[query, channel])

                    # Its part in the gradients of the sample.
                    d, d_absolute = dot(value, key, grad_output, query)
                    if is_corner(x, y, column, row):
                        grad_x += _hat_slope(x.cell, column) * down * weight * d
                        grad_y += _hat_slope(y.cell, row) * across * weight * d
                        grad_weight += across * down * d
                    elif not isfinite(weight * d):
                        continue
                    other_x += _hat_slope(x.other_cell, column) * down * weight * d
                    other_y += _hat_slope(y.other_cell, row) * across * weight * d

                    d_error = dot_error * d_absolute
                    d_largest = abs(d) + d_error
                    bound_x += abs(weight) * (y.error * d_largest + down * d_error)
                    bound_y += abs(weight) * (x.error * d_largest + across * d_error)
                    bound_weight += bilinear_error(x, y, across, down) * d_largest + across * down * d_error

            if x.other_cell == x.cell:
                other_x = grad_x
            if y.other_cell == y.cell:
                other_y = grad_y
            into.weight[query, point] = grad_weight
            into.weight_bound[query, point] = bound_weight
            into.location[query, point, 0] = grad_x * width
            into.location[query, point, 1] = grad_y * height
            into.location_bound[query, point, 0] = bound_x * width
            into.location_bound[query, point, 1] = bound_y * height
            into.location_in_other_cell[query, point, 0] = other_x * width
            into.location_in_other_cell[query, point, 1] = other_y * height


@inlined
def _hat_slope(cell: int, pixel: int) -> int:
    return int(pixel == cell + 1) - int(pixel == cell)


@reassociated
def dot(value: np.ndarray, key: Any, grad_output: np.ndarray, query: int) -> tuple[float, float]:
    """Return the dot product, and the absolute sum of its terms."""
    total = absolute = 0.0
    for channel in range(value.shape[1]):
        term = np.float64(value[key, channel]) * np.float64(grad_output[query, channel])
        total += term
        absolute += abs(term)
    return total, absolute
