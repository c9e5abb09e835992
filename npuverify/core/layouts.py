"""The device's blocked layouts. Blocks have the sizes that torch_npu gives them."""

from collections.abc import Sequence
from math import prod

import numpy as np

from npuverify.core.errors import InputError, choices
from npuverify.core.tensor import Spec

# For each logical axis, the stored axes that make it up, outermost first. NZ may have batch axes in front.
BLOCKED: dict[str, tuple[tuple[int, ...], ...]] = {
    "FRACTAL_NZ": ((1, 2), (0, 3)),  # [N1, M1, M0, N0] is [M, N]
    "NC1HWC0": ((0,), (1, 4), (2,), (3,)),  # is [N, C, H, W]
    "NDC1HWC0": ((0,), (2, 5), (1,), (3,), (4,)),  # is [N, C, D, H, W]
}
BLOCK_ELEMENTS = 16
BLOCK_BYTES = 32  # the innermost block of a type below 16 bits has more elements, so as to fill these


def check_layout(spec: Spec) -> None:
    if spec.layout == "ND":
        return
    if spec.layout not in BLOCKED:
        raise InputError(f"unknown layout {spec.layout!r}. {choices(spec.layout, ['ND', *BLOCKED])}")
    if len(axis_groups(spec.layout, len(spec.shape))) != len(spec.shape):
        more = " or more" if spec.layout == "FRACTAL_NZ" else ""
        raise InputError(f"{spec} cannot have layout {spec.layout}. Accepted: {len(BLOCKED[spec.layout])} axes{more}")
    if spec.capacity is not None:
        raise InputError(f"a tensor with a capacity cannot have layout {spec.layout}. Accepted: ND")


def axis_groups(layout: str, rank: int) -> list[list[int]]:
    """For each axis of a logical tensor of this rank, the stored axes that make it up."""
    batch = max(0, rank - 2) if layout == "FRACTAL_NZ" else 0
    return [[axis] for axis in range(batch)] + [[batch + axis for axis in group] for group in BLOCKED[layout]]


def stored_shape(spec: Spec) -> tuple[int, ...]:
    if spec.layout == "ND":
        return spec.shape
    groups = axis_groups(spec.layout, len(spec.shape))
    innermost = sum(map(len, groups)) - 1
    extents = {}
    for group, extent in zip(groups, spec.shape):
        block = 1
        if len(group) == 2:
            block = max(BLOCK_ELEMENTS, spec.type.count_in(BLOCK_BYTES)) if group[1] == innermost else BLOCK_ELEMENTS
            extents[group[1]] = block
        extents[group[0]] = -(-extent // block)
    return tuple(extents[axis] for axis in sorted(extents))


def to_stored(logical: np.ndarray, spec: Spec) -> np.ndarray:
    """The blocks are padded with zero bits."""
    if spec.layout == "ND":
        return logical
    groups = axis_groups(spec.layout, len(spec.shape))
    extents = stored_shape(spec)
    order = [axis for group in groups for axis in group]
    padded = np.zeros(_padded_shape(groups, extents), logical.dtype)
    padded[tuple(map(slice, spec.shape))] = logical
    return padded.reshape([extents[axis] for axis in order]).transpose(np.argsort(order))


def from_stored(stored: np.ndarray, spec: Spec) -> np.ndarray:
    """`stored` has the blocks as its axes. They may be of any size."""
    if spec.layout == "ND":
        return stored
    groups = axis_groups(spec.layout, len(spec.shape))
    order = [axis for group in groups for axis in group]
    padded = stored.transpose(order).reshape(_padded_shape(groups, stored.shape))
    return padded[tuple(map(slice, spec.shape))]


def _padded_shape(groups: list[list[int]], stored: Sequence[int]) -> list[int]:
    return [prod(stored[axis] for axis in group) for group in groups]
