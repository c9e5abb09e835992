"""The layouts that CANN names, and the way back from one to the logical tensor."""

from math import prod

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.layouts import BLOCKED, axis_groups, from_stored
from npuverify.core.source import ByteSource, Source
from npuverify.core.tensor import Spec
from npuverify.dumps.entry import LazySource

# fmt: off
BY_NUMBER = {
    0: "NCHW", 1: "NHWC", 2: "ND", 3: "NC1HWC0", 4: "FRACTAL_Z", 12: "NC1HWC0_C04", 13: "FRACTAL_Z_C04", 14: "CHWN",
    16: "HWCN", 25: "C1HWNCoC0", 27: "NDHWC", 28: "FRACTAL_ZZ", 29: "FRACTAL_NZ", 30: "NCDHW", 31: "DHWCN",
    32: "NDC1HWC0", 33: "FRACTAL_Z_3D", 34: "CN", 35: "NC", 36: "DHWNC", 40: "RESERVED", 47: "NCL",
    # These differ only in the size of a block, which the stored shape gives.
    50: "FRACTAL_NZ", 51: "FRACTAL_NZ", 52: "FRACTAL_NZ", 53: "FRACTAL_NZ", 54: "FRACTAL_NZ",
}
# fmt: on
# Each letter of these names an axis.
AXIS_ORDERS = ("NCHW", "NHWC", "CHWN", "HWCN", "NDHWC", "NCDHW", "DHWCN", "DHWNC", "NC", "CN", "NCL")
PLAIN = ("ND", *AXIS_ORDERS, "RESERVED")
CHANNELS_FIRST = {"NC1HWC0": "NCHW", "NDC1HWC0": "NCDHW"}  # the order in which `from_stored` gives the axes
CHANNELS_LAST = {"NC1HWC0": "NHWC", "NDC1HWC0": "NDHWC"}
NZ_BLOCK_AXES = 4  # Those in front of them are batch axes.


def check_supported(label: str, layout: str) -> None:
    if layout not in (*BLOCKED, *PLAIN):
        raise InputError(f"{label}: layout {layout} is not supported. Accepted: {', '.join([*BLOCKED, *PLAIN])}")


def unblocked(label: str, stored: Source, layout: str, shape: tuple[int, ...], order: str | None) -> ByteSource:
    """Turn `stored`, which is in a blocked layout, into the tensor of `shape` that it was made from.

    `order` names the axes of `shape`, as NHWC does. Without it, the channels come first if that fits, and else last.
    """
    if layout == "FRACTAL_NZ":
        matrices = _as_matrices(shape, stored.shape[:-NZ_BLOCK_AXES])
        if prod(matrices) == prod(shape) and is_blocking(stored.shape, layout, matrices):
            return LazySource(stored.dtype, shape, lambda: _cropped(stored, layout, matrices).reshape(shape))
    else:
        for candidate in _possible_orders(layout, order):
            if tensor := _with_channels(stored, layout, shape, candidate):
                return tensor
    raise InputError(
        f"{label}: stored shape {list(stored.shape)} is not the {layout} form of original shape {list(shape)}"
    )


def reordered(stored: ByteSource, layout: str, shape: tuple[int, ...], order: str | None) -> ByteSource:
    """Put the axes of `stored`, which is in a plain layout, in the original `order`, if that gives this `shape`."""
    if order is None or order == layout or not _same_axes(layout, order) or len(stored.shape) != len(layout):
        return stored
    axes = _transposition(layout, order)
    if tuple(stored.shape[axis] for axis in axes) != shape:
        return stored
    return LazySource(stored.dtype, shape, lambda: stored.load().transpose(axes))


def is_blocking(stored: tuple[int, ...], layout: str, shape: tuple[int, ...]) -> bool:
    """Whether `stored` is the fewest blocks, of any size, that hold a tensor of `shape`."""
    groups = axis_groups(layout, len(shape))
    if len(groups) != len(shape) or sum(map(len, groups)) != len(stored):
        return False
    for group, extent in zip(groups, shape):
        block = stored[group[1]] if len(group) == 2 else 1
        if block == 0 or stored[group[0]] != -(-extent // block):
            return False
    return True


def _as_matrices(shape: tuple[int, ...], batch: tuple[int, ...]) -> tuple[int, ...]:
    """The last two extents, behind the batch axes as they are stored. A vector is one row."""
    rows, columns = (1, 1, *shape)[-2:]
    return (*batch, rows, columns)


def _possible_orders(layout: str, order: str | None) -> list[str]:
    first = CHANNELS_FIRST[layout]
    # A header that leaves the format out says NCHW too, so NCHW is no firmer than nothing.
    if order is not None and order != first and _same_axes(order, first):
        return [order]
    return [first, CHANNELS_LAST[layout]]


def _with_channels(stored: Source, layout: str, shape: tuple[int, ...], order: str) -> ByteSource | None:
    """The result is None if the blocks do not fit a tensor whose axes are in this order."""
    if len(shape) != len(order):
        return None
    channels_first = tuple(shape[axis] for axis in _transposition(order, CHANNELS_FIRST[layout]))
    if not is_blocking(stored.shape, layout, channels_first):
        return None
    axes = _transposition(CHANNELS_FIRST[layout], order)
    return LazySource(stored.dtype, shape, lambda: _cropped(stored, layout, channels_first).transpose(axes))


def _cropped(stored: Source, layout: str, shape: tuple[int, ...]) -> np.ndarray:
    return from_stored(stored.load(), Spec(stored.dtype.name, shape, layout=layout))


def _same_axes(order: str, other: str) -> bool:
    return order in AXIS_ORDERS and sorted(order) == sorted(other)


def _transposition(order: str, wanted: str) -> list[int]:
    return [order.index(letter) for letter in wanted]
