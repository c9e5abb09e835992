"""An entry as the tensor that is expected of it: in its dtype and its logical shape. No value is ever changed."""

import dataclasses
from math import prod

import numpy as np
from msgspec.structs import replace

from npuverify.core.dtypes import DTYPES, DType, dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.layouts import BLOCKED, check_layout, stored_shape
from npuverify.core.packing import BYTE, LOW_HALF, decoded
from npuverify.core.source import CHUNK, ByteSource, Source
from npuverify.core.tensor import Spec, same_order
from npuverify.dumps import layouts
from npuverify.dumps.entry import Cast, DumpedTensor, FileEntry, Refused
from npuverify.tiling.loops import align

MALLOC_ALIGNMENT = 32  # aclrtMalloc aligns to this. Except on Ascend 950, it also adds this much.
ALLOCATOR_ALIGNMENT = 512  # The tensor allocators align to this.
MIN_COMMON_BITS = 16  # The narrower types are too many, and too rare, to be suggested.


def as_tensor(entry: FileEntry, spec: Spec) -> Source:
    """The result has `spec.shape`, whatever the layout and the capacity. Padding and spare rows are left out."""
    check_readable(entry)
    if not entry.typed and entry.stated_dtype not in (None, spec.dtype):
        raise InputError(f"{entry.label}: is marked as {entry.stated_dtype}, but {spec.dtype} is expected")
    if is_packed(entry, spec):
        entry = _as_raw(entry, spec)
    if layout := _blocked_layout(entry, spec):
        return _from_blocks(entry, spec, layout)
    _check_plain(entry, spec)
    if entry.is_raw:
        return decoded(entry.data, spec.type, spec.shape)
    return _as_dtype(entry, entry.data.view(entry.data.dtype, spec.shape), spec.type)


def found_tensor(entry: FileEntry, spec: Spec) -> DumpedTensor:
    data = as_tensor(entry, spec)
    note = _padding_doubt(entry, spec) or _layout_doubt(entry, spec)
    return DumpedTensor(entry.label, entry.file, data, note=note, dtype=spec.dtype)


def found_bytes(entry: FileEntry) -> DumpedTensor:
    return DumpedTensor(entry.label, entry.file, entry.data.view(BYTE, (entry.data.nbytes,)))


def check_readable(entry: FileEntry) -> None:
    if isinstance(entry.data, Refused):
        raise InputError(entry.data.message)


def is_packed(entry: FileEntry, spec: Spec) -> bool:
    """Whether it is an array of integers that each hold several 4-bit elements, as the device packs them."""
    is_container = entry.data.dtype.kind in "iu" if entry.typed else not entry.is_raw
    if spec.type.bits != 4 or not is_container:
        return False
    sizes = _possible_sizes(spec)
    if entry.data.size == spec.size:
        return False
    if entry.data.nbytes == spec.type.nbytes(spec.size):
        return True
    return entry.data.size not in sizes and entry.data.nbytes in map(spec.type.nbytes, sizes)


def holds_bits(entry: FileEntry, wanted: DType) -> bool:
    """Whether each element is the bits of a type that NumPy lacks, kept as void or as an integer of that width."""
    stored = entry.data.dtype
    if is_in_numpy(wanted) or stored.itemsize != wanted.nbytes(1):
        return False
    if wanted.is_whole and stored.kind == "i":  # int4 in int8 is the value itself.
        return False
    return stored.kind in "iu" or not entry.typed


def is_in_numpy(dtype: DType) -> bool:
    """Whether a .npy file can name it."""
    return dtype.is_native and not dtype.is_encoded


def check_same_order(label: str, stored: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    """Accept `stored` if merging adjacent axes turns one shape into the other."""
    shapes = f"{label}: has shape {list(stored)}, but {list(wanted)} is expected"
    if prod(stored) != prod(wanted):
        raise InputError(f"{shapes}: {prod(stored):,} elements instead of {prod(wanted):,}")
    if not same_order(stored, wanted):
        is_permuted = [one for one in sorted(stored) if one != 1] == [one for one in sorted(wanted) if one != 1]
        cause = "the axes are permuted" if is_permuted else "that is no merge or split of adjacent axes"
        raise InputError(f"{shapes}: {cause}. Save it in the expected layout")


def allocations(nbytes: int) -> list[int]:
    """The exact size, then what aclrtMalloc and the tensor allocators reserve for it."""
    sizes = {
        nbytes,
        align(nbytes, MALLOC_ALIGNMENT),
        align(nbytes, MALLOC_ALIGNMENT) + MALLOC_ALIGNMENT,
        align(nbytes, ALLOCATOR_ALIGNMENT),
        align(nbytes + MALLOC_ALIGNMENT, ALLOCATOR_ALIGNMENT),
    }
    return sorted(sizes)


def _blocked_layout(entry: FileEntry, spec: Spec) -> str | None:
    """The layout that must be undone, if any. What the file says comes before what the case says."""
    if entry.shape == spec.shape:
        return None
    if entry.is_blocked:
        layouts.check_supported(entry.label, entry.layout)
        return entry.layout
    if spec.layout == "ND" or entry.layout in BLOCKED:  # The reader has undone it.
        return None
    if entry.shape is None or len(entry.shape) <= 1:
        return spec.layout
    if layouts.is_blocking(entry.shape, spec.layout, spec.shape):
        return spec.layout
    if same_order(entry.shape, spec.shape):
        return None
    raise InputError(
        f"{entry.label}: has shape {list(entry.shape)}. Accepted: {list(spec.shape)}, "
        f"or {list(stored_shape(spec))} in layout {spec.layout}"
    )


def _from_blocks(entry: FileEntry, spec: Spec, layout: str) -> Source:
    shape = _block_shape(entry, spec, layout)
    blocks = decoded(entry.data, spec.type, shape) if entry.is_raw else entry.data.view(entry.data.dtype, shape)
    values = layouts.unblocked(entry.label, blocks, layout, spec.shape, entry.original_layout)
    return values if entry.is_raw else _as_dtype(entry, values, spec.type)


def _block_shape(entry: FileEntry, spec: Spec, layout: str) -> tuple[int, ...]:
    """The shape of an entry that is in `layout`, with its blocks as axes. A flat one has blocks of the usual size."""
    if entry.shape is not None and len(entry.shape) > 1:
        shape = entry.shape
    else:
        blocked = dataclasses.replace(spec, layout=layout, capacity=None)
        try:
            check_layout(blocked)
        except InputError as error:
            raise InputError(f"{entry.label}: needs its logical shape, as {error}. In diff, pass --shape") from None
        shape = stored_shape(blocked)
    description = f"{spec} in layout {layout}"
    if entry.is_raw:
        _check_bytes(entry, Spec(spec.dtype, shape), description)
    elif entry.data.size != prod(shape):
        raise InputError(
            f"{entry.label}: is flat with {entry.data.size:,} elements, but {description} has {prod(shape):,}"
        )
    return shape


def _check_plain(entry: FileEntry, spec: Spec) -> None:
    """The entry must start with the tensor's elements in C order. Only padding or spare rows may follow."""
    held = spec if spec.capacity is None else _rows_held(entry, spec)
    if entry.shape is not None:
        check_same_order(entry.label, entry.shape, held.shape)
    if entry.is_raw:
        _check_bytes(entry, held, str(held))


def _rows_held(entry: FileEntry, spec: Spec) -> Spec:
    """The rows that were written, or all that there is room for.

    Only the whole allocation may be padded. Behind the written rows alone, extra bytes are rows too many.
    """
    full = _at_capacity(spec)
    if entry.shape is not None:
        if prod(entry.shape) == spec.size:
            return spec
        if prod(entry.shape) == full.size:
            return full
        raise InputError(
            f"{entry.label}: has shape {list(entry.shape)}. Accepted: {list(spec.shape)}, which is the rows expected, "
            f"or {list(full.shape)}, which is the capacity. Did the kernel return another number of rows?"
        )
    if entry.data.size == spec.nbytes:
        return spec
    if entry.data.size in allocations(full.nbytes):
        return full
    raise InputError(
        f"{entry.label}: has {entry.data.size:,} bytes. Accepted: {spec.nbytes:,} for {spec}, which is the rows "
        f"expected, or {full.nbytes:,} for the capacity of {spec.capacity:,}. "
        "Did the kernel return another number of rows?"
    )


def _check_bytes(entry: FileEntry, held: Spec, description: str) -> None:
    nbytes = entry.data.size
    is_file_in_a_tensor = nbytes == held.nbytes and held.dtype in ("uint8", "int8")
    if entry.not_raw and not is_file_in_a_tensor:
        raise InputError(f"{entry.label}: is not raw data. {entry.not_raw}")
    if nbytes == held.nbytes:
        return
    sizes = f"{entry.label}: has {nbytes:,} bytes, but {description} takes {held.nbytes:,}"
    if held.size == 0 or nbytes not in allocations(held.nbytes):
        raise InputError(f"{sizes}. That is {_size_hint(nbytes, held)}")


def _as_raw(packed: FileEntry, spec: Spec) -> FileEntry:
    shape = None
    if len(packed.data.shape) > 1:
        *outer, last = packed.data.shape
        shape = (*outer, spec.type.count_in(last * packed.data.dtype.itemsize))
    return replace(packed, data=packed.data.view(BYTE, (packed.data.nbytes,)), typed=False, stated_shape=shape)


def _possible_sizes(spec: Spec) -> set[int]:
    """The numbers of elements that a dump of this tensor may have."""
    return {spec.size, prod(stored_shape(spec)), _at_capacity(spec).size}


def _at_capacity(spec: Spec) -> Spec:
    if spec.capacity is None:
        return spec
    return Spec(spec.dtype, (spec.capacity, *spec.shape[1:]))


def _as_dtype(entry: FileEntry, values: ByteSource, wanted: DType) -> Source:
    """`values` are those elements of the entry that will be judged."""
    if entry.typed and entry.dtype == wanted.name:
        return values
    # A byte that is neither 0 nor 1 is the kernel's error, so it goes on to the comparison as it is.
    holds_bool_bytes = wanted.kind == "bool" and entry.typed and entry.dtype in ("uint8", "int8")
    if holds_bits(entry, wanted) or holds_bool_bytes:
        return _from_bits(entry.label, values, wanted)
    if not entry.typed:
        width = values.dtype.itemsize
        saved_so = "bfloat16 gets" if width == 2 else "the 8-bit and 4-bit types get"
        raise InputError(
            f"{entry.label}: holds {width}-byte void, which is how {saved_so} saved, but {wanted.name} is expected"
        )
    stored = dtype_of(entry.dtype or values.dtype)
    if not _may_stand_for(stored, wanted):
        raise InputError(f"{entry.label}: holds {stored.name}, but {wanted.name} is expected")
    if stored.kind == "bool":  # A cast would turn every byte but 0 into 1.
        values = values.view(BYTE, values.shape)
    elif not stored.is_native:  # ml_dtypes lacks some casts between its own types.
        values = Cast(values, np.dtype(np.int8 if stored.is_whole else np.float32), values.shape)
    _check_exact(f"{entry.label}: holds {stored.name}, but {wanted.name} is expected", values, wanted)
    return Cast(values, wanted.numpy, values.shape)


def _from_bits(label: str, values: ByteSource, wanted: DType) -> Source:
    if wanted.bits >= 8:
        return decoded(values, wanted, values.shape)
    codes = values.view(BYTE, values.shape)
    for start in range(0, codes.size, CHUNK):
        too_wide = codes.read(start, start + CHUNK) > LOW_HALF
        if too_wide.any():
            raise InputError(
                f"{label}: has a byte for each element of {wanted.name}, but element "
                f"{start + int(too_wide.argmax()):,} has more than 4 bits. If it is packed, give the tensor's shape"
            )
    return values.view(wanted.numpy, values.shape)


def _may_stand_for(stored: DType, wanted: DType) -> bool:
    """Tools widen a float to float32 to save it, and a float of 8 bits or fewer also to 16."""
    if stored.is_float and wanted.is_float:
        return wanted.bits < stored.bits <= 32 and stored.bits > 8
    return stored.is_whole and wanted.is_whole


def _check_exact(problem: str, values: Source, wanted: DType) -> None:
    for start in range(0, values.size, CHUNK):
        chunk = values.read(start, start + CHUNK)
        changed = _changed_by_cast(chunk, wanted)
        if changed.any():
            first = int(changed.argmax())
            raise InputError(
                f"{problem}, and element {start + first:,} is {chunk[first]!s}, which {wanted.name} cannot hold"
            )


def _changed_by_cast(values: np.ndarray, wanted: DType) -> np.ndarray:
    if wanted.is_whole:
        least, greatest = wanted.whole_range
        own = np.iinfo(values.dtype)
        return (values < max(least, own.min)) | (values > min(greatest, own.max))
    with np.errstate(all="ignore"):
        returned = round_to(values, wanted.name).astype(values.dtype)
        return (returned != values) & ~(np.isnan(returned) & np.isnan(values))


def _padding_doubt(entry: FileEntry, spec: Spec) -> str:
    """A small tensor in a dtype twice as wide can be exactly as long as a padded one."""
    is_plain = spec.layout == "ND" and spec.capacity is None and not entry.is_blocked
    if not is_plain or not entry.is_raw or entry.stated_dtype or entry.data.size != 2 * spec.nbytes:
        return ""
    hint = _dtype_hint(entry.data.size, spec)
    return f"its last {spec.nbytes} bytes were taken as padding, but it is {hint}" if hint else ""


def _layout_doubt(entry: FileEntry, spec: Spec) -> str:
    if entry.is_blocked and entry.shape == spec.shape:
        return f"it was compared in layout {entry.layout}, padding and all. Give the logical shape to undo that"
    order_is_open = entry.layout in layouts.CHANNELS_FIRST and entry.original_layout is None and spec.layout == "ND"
    if order_is_open and len(set(spec.shape[1:])) == 1:
        first = layouts.CHANNELS_FIRST[entry.layout]
        last = layouts.CHANNELS_LAST[entry.layout]
        return f"it was read as {first}, but the file does not say so, and {last} has the same shape"
    return ""


def _dtype_hint(nbytes: int, spec: Spec) -> str:
    """The dtype that would explain a file of `nbytes`, as a question. It is empty if there is none."""
    if nbytes in (0, spec.nbytes):
        return ""
    padded = ""
    for ratio, bits in (("twice", spec.type.bits * 2), ("half", spec.type.bits // 2)):
        suspects = [other for other in DTYPES.values() if (other.kind, other.bits) == (spec.type.kind, bits)]
        if not suspects or bits < MIN_COMMON_BITS:
            continue
        question = f"{' or '.join(other.name for other in suspects)} instead of {spec.dtype}?"
        if nbytes == suspects[0].nbytes(spec.size):
            return f"exactly {ratio} the size: {question}"
        if nbytes in allocations(suspects[0].nbytes(spec.size)):
            padded = padded or f"{ratio} the size, with padding: {question}"
    return padded


def _size_hint(nbytes: int, spec: Spec) -> str:
    """What a file of `nbytes` is, beside the tensor that it should hold."""
    if nbytes == 0:
        return "empty: did the run finish?"
    if spec.size == 0:
        return "not the empty file that an empty tensor needs"
    if spec.type.bits == 4 and nbytes == spec.size:
        return f"one byte for each element: pack {spec.dtype} two to a byte, or save it as .npy"
    if hint := _dtype_hint(nbytes, spec):
        return hint
    if nbytes % spec.nbytes == 0:
        return f"exactly {nbytes // spec.nbytes:,} times the size: a wider dtype, or several runs appended?"
    if nbytes < spec.nbytes:
        return f"{spec.nbytes - nbytes:,} short: cut off, or from another case?"
    accepted = ", ".join(map(str, allocations(spec.nbytes)))
    return f"not a size that padding explains (accepted: {accepted}): from another case?"
