"""With d = value[pixel] . grad_output and b = hat(y - row) * hat(x - column), summed over a sample's pixels:

    grad_value[pixel] += weight * b * grad_output       grad_weight = sum of b * d
    grad_x = width * weight * sum of hat'(x - column) * hat(y - row) * d, and likewise grad_y

hat' jumps at a pixel centre. Within slack of one, the gradient in the other cell is right too.
"""

from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
from numba import njit

from npuverify.base.threads import thread_map
from npuverify.operators.msda.problem import MsdaProblem
from npuverify.operators.msda.reference import axis, compiled, each_head, hat, hat_doubt, in_cell, inlined, sum_doubt
from npuverify.verify.bounds import Expected


@inlined
def hat_slope(cell: int, pixel: int) -> int:
    return int(pixel == cell + 1) - int(pixel == cell)


@njit(cache=True, fastmath={"reassoc"})  # only so that the float64 sum may use vector lanes; NaN and Inf still hold
def dot(value: Any, key: int, grad_output: Any, query: int) -> tuple[float, float]:
    """The dot product, and the absolute sum of its terms."""
    total = absolute = 0.0
    for channel in range(value.shape[1]):
        term = np.float64(value[key, channel]) * np.float64(grad_output[query, channel])
        total += term
        absolute += abs(term)
    return total, absolute


@compiled
def differentiate(
    value: Any,
    height: int,
    width: int,
    locations: Any,
    weights: Any,
    grad_output: Any,
    doubt: float,
    pixels: Any,
    samples: Any,
) -> None:
    """One level of one head.

    `pixels` gets grad_value, the doubt from the coordinates, and the absolute sum, for each key; then its term count.
    `samples` gets grad_x, grad_y, grad_weight, their three bounds, and grad_x and grad_y in the other cell.
    """
    grad_value, unsure, absolute, terms = pixels
    for query in range(len(locations)):
        for point in range(locations.shape[1]):
            x, y = axis(locations[query, point, 0], width), axis(locations[query, point, 1], height)
            weight = np.float64(weights[query, point])
            grad_x = grad_y = grad_weight = bound_x = bound_y = bound_weight = other_x = other_y = 0.0
            for row in range(y.first, y.stop):
                for column in range(x.first, x.stop):
                    key, across, down = row * width + column, hat(x, column), hat(y, row)
                    read = in_cell(x.cell, column) and in_cell(y.cell, row)
                    if not (read or isfinite(weight)):
                        continue
                    d, d_terms = dot(value, key, grad_output, query)
                    share = weight * across * down
                    if read:
                        grad_x += hat_slope(x.cell, column) * down * weight * d
                        grad_y += hat_slope(y.cell, row) * across * weight * d
                        grad_weight += across * down * d
                        for channel in range(value.shape[1]):
                            grad_value[key, channel] += share * grad_output[query, channel]
                    other_x += hat_slope(x.other_cell, column) * down * weight * d
                    other_y += hat_slope(y.other_cell, row) * across * weight * d

                    hats_off, d_off = hat_doubt(x, y, across, down), doubt * d_terms
                    bound_x += abs(weight) * (y.slack * (abs(d) + d_off) + down * d_off)
                    bound_y += abs(weight) * (x.slack * (abs(d) + d_off) + across * d_off)
                    bound_weight += hats_off * (abs(d) + d_off) + across * down * d_off
                    share_off, share_size = np.float32(abs(weight) * hats_off), np.float32(abs(share))
                    for channel in range(value.shape[1]):
                        unsure[key, channel] += share_off * abs(grad_output[query, channel])
                        absolute[key, channel] += share_size * abs(grad_output[query, channel])
                    terms[key] += 1
            result = samples[query, point]
            result[0], result[1], result[2] = grad_x * width, grad_y * height, grad_weight
            result[3], result[4], result[5] = bound_x * width, bound_y * height, bound_weight
            result[6] = other_x * width if x.other_cell != x.cell else result[0]
            result[7] = other_y * height if y.other_cell != y.cell else result[1]


def reference(
    op: MsdaProblem, value: Any, sampling_locations: Any, attention_weights: Any, grad_output: Any
) -> dict[str, Expected]:
    op.check_levels()
    grad_value, grad_locations, grad_weights = (
        np.zeros((2, *like.shape), np.float32) for like in (value, sampling_locations, attention_weights)
    )  # each a value and its bound

    def one_head(where: tuple[int, slice, int]) -> list[tuple[np.ndarray, np.ndarray]]:
        batch, _, head = where
        upstream, ties = grad_output[where].copy(), []
        for level, (height, width) in enumerate(op.levels):
            keys, points = (batch, slice(*op.starts[level : level + 2]), head), (*where, level)
            values, locations, weights = (
                value[keys].copy(),
                sampling_locations[points].copy(),
                attention_weights[points].copy(),
            )
            total, (unsure, absolute), terms = (
                np.zeros(values.shape),
                np.zeros((2, *values.shape), np.float32),
                np.zeros(len(values)),
            )
            found = np.empty((*weights.shape, 8), np.float32)
            doubt = sum_doubt(op.embed_dims)
            differentiate(
                values, height, width, locations, weights, upstream, doubt, (total, unsure, absolute, terms), found
            )

            grad_value[0][keys], grad_value[1][keys] = total, unsure + sum_doubt(terms)[:, None] * absolute
            grad_locations[0][points], grad_locations[1][points] = found[..., 0:2], found[..., 3:5]
            grad_weights[0][points], grad_weights[1][points] = found[..., 2], found[..., 5]
            query, point, xy = np.nonzero(found[..., 6:] != found[..., :2])
            flat = np.ravel_multi_index((batch, query, head, level, point, xy), sampling_locations.shape)
            ties.append((flat, found[query, point, 6 + xy]))
        return ties

    ties = [tie for head in thread_map(one_head, each_head(op), "computing the reference") for tie in head]
    flat, others = map(np.concatenate, zip(*ties))
    order = np.argsort(flat)
    expected = partial(Expected, any_nonfinite=True)
    return {
        "grad_value": expected(*grad_value),
        "grad_sampling_locations": replace(expected(*grad_locations), alternatives=(flat[order], others[order])),
        "grad_attention_weights": expected(*grad_weights),
    }
