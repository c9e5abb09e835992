"""A whole file that is right, but in another dtype or layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from math import prod

import numpy as np

from npuverify.core.dtypes import BFLOAT16, FLOAT16
from npuverify.diagnose.evidence import MOSTLY_WRONG, Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.sample import Sample, sample_span
from npuverify.tiling.loops import ceil_div

PROBES = 16
MIN_WRONG = 4  # fewer elements are right under some other reading by chance
MIN_ALTERNATING = 32  # wrong elements, before their even positions mean anything
MIN_EVEN = 0.95
BIG_ENDIAN = "big-endian"
MAX_AXES = 5  # more have too many orders to try
CUBE_BLOCK = 16  # elements


@dataclass(frozen=True)
class _Layout:
    """The tensor seen with these extents, and stored with its axes in this order."""

    says: str
    extents: tuple[int, ...]
    order: tuple[int, ...]

    def held_at(self, flat: np.ndarray) -> np.ndarray:
        """The logical position that each position of the file holds."""
        stored = np.unravel_index(flat, [self.extents[axis] for axis in self.order])
        logical = [stored[self.order.index(axis)] for axis in range(len(self.order))]
        return np.asarray(np.ravel_multi_index(logical, self.extents))


def every_second_wrong(evidence: Evidence) -> Cause | None:
    """Two float32 files, both read as 16 bits: the low half of each value is noise, and at times a NaN."""
    wrong = evidence.wrong
    if evidence.target.bound is not None or evidence.stored_dtype.bits != 16 or len(wrong) < MIN_ALTERNATING:
        return None
    low_halves = evidence.background[evidence.background.index % 2 == 0]
    if np.mean(wrong.index % 2 == 0) > MIN_EVEN and np.isnan(low_halves.expected).any():
        return Cause(Kind.WRONG_DTYPE, "only every second element is wrong, as when float32 is read as 16 bits")
    return None


def other_dtype(evidence: Evidence) -> Cause | None:
    if not _is_mostly_wrong(evidence) or evidence.dtype.is_complex or evidence.dtype.is_encoded:
        return None
    probes = evidence.wrong.thinned(PROBES)
    for reading, values in _readings(evidence, probes):
        slack = probes.limit + (0 if reading == BIG_ENDIAN else np.abs(probes.expected) * 2 * BFLOAT16.unit)
        is_right = np.abs(values.astype(np.float64) - probes.expected) <= slack
        if is_right.mean() >= NEARLY_ALL and len(np.unique(values)) > 1:
            return Cause(Kind.WRONG_DTYPE, f"the whole file is right if read as {reading}")
    return None


def other_layout(evidence: Evidence) -> Cause | None:
    if not _is_mostly_wrong(evidence):
        return None
    probes = evidence.wrong.thinned(PROBES)
    shape = evidence.target.spec.shape
    blocks = {CUBE_BLOCK, evidence.block}
    for layout in (*_axis_orders(shape), *_blocked_layouts(shape, blocks)):
        sources = layout.held_at(probes.index).tolist()
        if all(_is_expected_at(evidence, value, source) for value, source in zip(probes.actual, sources)):
            return Cause(Kind.WRONG_LAYOUT, f"the whole file is right, but {layout.says}")
    return None


def _is_mostly_wrong(evidence: Evidence) -> bool:
    return evidence.share >= MOSTLY_WRONG and evidence.total >= MIN_WRONG and not evidence.is_region


def _readings(evidence: Evidence, probes: Sample) -> Iterator[tuple[str, np.ndarray]]:
    """The probes' values under each other way to read the file."""
    raw = probes.raw
    bits = raw.view(f"u{raw.itemsize}")
    if raw.itemsize > 1:
        yield BIG_ENDIAN, bits.byteswap().view(raw.dtype)
    if raw.itemsize == 2 and evidence.dtype.format is not FLOAT16:
        yield "float16", bits.view(np.float16)
    if raw.itemsize == 2 and evidence.dtype.format is not BFLOAT16:
        yield "bfloat16", _as_bfloat16(bits)
    if raw.itemsize == 4 and evidence.dtype.is_whole:
        yield "float32", bits.view(np.float32)
    if raw.itemsize == 4:  # 16-bit elements fill the first half of a buffer that was sized for 32
        pairs = evidence.comparison.actual.take(probes.index // 2).view(np.uint16).reshape(-1, 2)
        packed = pairs[np.arange(len(pairs)), probes.index % 2]
        yield "float16, from its first half", packed.view(np.float16)
        yield "bfloat16, from its first half", _as_bfloat16(packed)


def _as_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _axis_orders(shape: tuple[int, ...]) -> Iterator[_Layout]:
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    if len(long_axes) > MAX_AXES:
        return
    extents = tuple(shape[axis] for axis in long_axes)
    _own_order, *other_orders = permutations(range(len(long_axes)))
    for order in other_orders:
        yield _Layout(f"its axes are stored in the order {[long_axes[at] for at in order]}", extents, order)


def _blocked_layouts(shape: tuple[int, ...], blocks: set[int]) -> Iterator[_Layout]:
    for block in blocks:
        if len(shape) >= 2 and shape[-1] % block == 0:
            matrices = (prod(shape[:-2]), shape[-2], shape[-1] // block, block)
            yield _Layout("stored as FRACTAL_NZ", matrices, (0, 2, 1, 3))
        if len(shape) >= 4 and shape[1] % block == 0:
            has_depth = len(shape) == 5
            depth = shape[2] if has_depth else 1
            images = (shape[0], ceil_div(shape[1], block), block, depth, prod(shape[2:]) // depth)
            yield _Layout("stored as NDC1HWC0" if has_depth else "stored as NC1HWC0", images, (0, 3, 1, 4, 2))


def _is_expected_at(evidence: Evidence, value: float, position: int) -> bool:
    there = sample_span(evidence.comparison, slice(position, position + 1))
    return bool((np.abs(value - there.expected) <= there.limit + evidence.spacing(there.expected)).all())
