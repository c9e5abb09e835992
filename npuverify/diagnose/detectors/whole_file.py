"""A whole file that is right, but in another dtype or layout, or with ties that are broken another way."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from math import prod

import numpy as np

from npuverify.comparison.ties import with_ties_as_in
from npuverify.core.dtypes import BFLOAT16, FLOAT16
from npuverify.core.target import Selection
from npuverify.diagnose.evidence import MOSTLY_WRONG, Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.samples import Sample

FileOrder = tuple[str, tuple[int, ...], tuple[int, ...]]  # It has a sentence, extents, and their order in the file.

PROBES = 16
LAYOUT_PROBES = 64  # A mask fits fewer by chance.
MIN_WRONG = 4  # Fewer elements are right under some other reading by chance.
MIN_ALTERNATING = 32  # The even positions of fewer wrong elements mean nothing.
BIG_ENDIAN = "big-endian"
MAX_AXES = 5  # More have too many orders to try.
CUBE_BLOCK = 16
MAX_CHANCE = 0.05  # Any other indices may tie as these do with at most this chance.


def every_second_wrong(evidence: Evidence) -> Cause | None:
    """If two float32 files are read as 16 bits, the low half of each value is noise, and at times a NaN."""
    wrong = evidence.wrong
    if evidence.target.bound is not None or evidence.stored_dtype.bits != 16 or len(wrong) < MIN_ALTERNATING:
        return None
    low_halves = evidence.background[evidence.background.index % 2 == 0]
    if np.mean(wrong.index % 2 == 0) > NEARLY_ALL and np.isnan(low_halves.expected).any():
        return Cause(Kind.WRONG_DTYPE, "only every second element is wrong, as when float32 is read as 16 bits")
    return None


def other_dtype(evidence: Evidence) -> Cause | None:
    if not _is_mostly_wrong(evidence) or evidence.dtype.is_encoded:
        return None
    probes = evidence.wrong.thinned(PROBES)
    for reading, values in _readings(evidence, probes):
        limit = probes.limit + (reading != BIG_ENDIAN) * BFLOAT16.unit * np.abs(probes.expected)
        reread = replace(probes, actual=values.astype(np.float64), limit=limit, wrong=~probes.wrong)
        if reread.fits(probes.expected).mean() >= NEARLY_ALL and len(np.unique(values)) > 1:
            return Cause(Kind.WRONG_DTYPE, f"the whole file is right if read as {reading}")
    return None


def other_layout(evidence: Evidence) -> Cause | None:
    probes = evidence.wrong.thinned(LAYOUT_PROBES)
    layouts = (*_axis_orders(evidence.shape), *_blocked_layouts(evidence.shape, {CUBE_BLOCK, evidence.block}))
    for says, extents, order in layouts if _is_mostly_wrong(evidence) else ():
        stored = np.unravel_index(probes.index, [extents[axis] for axis in order])
        source = np.asarray(np.ravel_multi_index([stored[order.index(axis)] for axis in range(len(order))], extents))
        # One probe in the middle refutes most layouts, and reads little of a large golden.
        middle = slice(len(probes) // 2, len(probes) // 2 + 1)
        if probes[middle].fits(evidence.expected_at(source[middle])).all():
            predicted = evidence.expected_at(source)
            if probes.fits(predicted).all() and probes.is_explained_by(predicted):
                return Cause(Kind.WRONG_LAYOUT, f"the whole file is right, but {says}")
    return None


def _is_mostly_wrong(evidence: Evidence) -> bool:
    is_plain = not evidence.is_region and not evidence.dtype.is_complex
    return is_plain and evidence.share >= MOSTLY_WRONG and evidence.total >= MIN_WRONG


def _readings(evidence: Evidence, probes: Sample) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the probes' values under each other way to read the file."""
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
    if raw.itemsize == 4:  # 16-bit elements fill the first half of a buffer that was sized for 32.
        pairs = evidence.comparison.actual.take(probes.index // 2).view(np.uint16).reshape(-1, 2)
        packed = pairs[np.arange(len(pairs)), probes.index % 2]
        yield "float16, from its first half", packed.view(np.float16)
        yield "bfloat16, from its first half", _as_bfloat16(packed)


def _as_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _axis_orders(shape: tuple[int, ...]) -> Iterator[FileOrder]:
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    if len(long_axes) > MAX_AXES:
        return
    extents = tuple(shape[axis] for axis in long_axes)
    _own_order, *other_orders = permutations(range(len(long_axes)))
    for order in other_orders:
        yield f"its axes are stored in the order {[long_axes[at] for at in order]}", extents, order


def _blocked_layouts(shape: tuple[int, ...], blocks: set[int]) -> Iterator[FileOrder]:
    for block in blocks:
        if len(shape) >= 2 and shape[-1] % block == 0:
            matrices = (prod(shape[:-2]), shape[-2], shape[-1] // block, block)
            yield "stored as FRACTAL_NZ", matrices, (0, 2, 1, 3)
        if len(shape) >= 4 and shape[1] % block == 0:
            has_depth = len(shape) == 5
            depth = shape[2] if has_depth else 1
            images = (shape[0], shape[1] // block, block, depth, prod(shape[2:]) // depth)
            yield "stored as NDC1HWC0" if has_depth else "stored as NC1HWC0", images, (0, 3, 1, 4, 2)


def other_ties(evidence: Evidence) -> Cause | None:
    """Every wrong index selects the same value as the golden's, so the dump passes once the case says so."""
    if evidence.dtype.kind not in ("int", "uint") or evidence.is_region:
        return None
    for selection in _selections(evidence):
        if not _select_equal_values(evidence.wrong[:PROBES], selection, evidence.size):
            continue
        declared = with_ties_as_in(evidence.comparison.actual, replace(evidence.target, selects_from=selection))
        if np.array_equal(declared.value.take(evidence.wrong.index), evidence.wrong.actual):
            into, axis = selection.input, selection.axis
            says = f"other indices than the golden's, which select the same values along axis {axis} of {into}"
            line = f"indices: {{into: {into}, axis: {axis}}}"
            advice = f"If ties may be broken either way, add `{line}` to output {evidence.target.name} in the case."
            return Cause(Kind.TIE, says, advice)
    return None


def _selections(evidence: Evidence) -> Iterator[Selection]:
    """Yields each axis of an input along which the output's shape and values would allow it to point."""
    shape = evidence.shape
    values = np.concatenate([evidence.background.expected, evidence.wrong.expected, evidence.wrong.actual])
    for name, source in evidence.context.inputs.items():
        for axis in reversed(range(len(source.shape))):
            others = source.shape[:axis] + source.shape[axis + 1 :]
            keeps_axis = len(shape) == len(source.shape) and shape[:axis] + shape[axis + 1 :] == others
            if (keeps_axis or shape == others) and values.min() >= 0 and values.max() < source.shape[axis]:
                yield Selection(input=name, values=source, axis=axis)


def _select_equal_values(wrong: Sample, selection: Selection, output_size: int) -> bool:
    """Whether they all do, and not just because most values along the axis are equal."""
    shape = selection.values.shape
    extent = shape[selection.axis]
    stride = prod(shape[selection.axis + 1 :])
    chosen = output_size * extent // selection.values.size  # The output has so many indices along the axis.
    chance = 1.0
    for flat, actual, expected in zip(wrong.index.tolist(), wrong.actual, wrong.expected):
        first = flat // (chosen * stride) * extent * stride + flat % stride
        along_axis = selection.values.take(first + stride * np.arange(extent))
        is_equal = along_axis == along_axis[int(expected)]
        if not is_equal[int(actual)]:
            return False
        chance *= (np.count_nonzero(is_equal) - 1) / max(1, extent - 1)
    return chance <= MAX_CHANCE
