"""Tensors with no case, each named as FILE or FILE:ENTRY."""

from collections.abc import Sequence
from pathlib import Path

from npuverify.core.dtypes import canonical, dtype_of
from npuverify.core.errors import InputError, choices
from npuverify.core.source import Source
from npuverify.core.tensor import Spec
from npuverify.dumps.convert import as_tensor, check_readable, found_tensor, holds_bits, is_packed
from npuverify.dumps.entry import MAX_LISTED, DumpedTensor, FileEntry, listing
from npuverify.dumps.formats import read_entries, system_errors


def loose_tensor(argument: str, dtype: str | None, shape: tuple[int, ...] | None) -> DumpedTensor:
    """`dtype` describes a file that does not say its own. Without `shape`, raw bytes are flat."""
    dtype = canonical(dtype) if dtype else None
    return _read(_entry(argument, bin_is_raw=dtype is not None), dtype, shape)


def loose_pair(
    actual: str | FileEntry,
    expected: str | FileEntry,
    dtype: str | None,
    expected_dtype: str | None,
    shape: tuple[int, ...] | None,
) -> tuple[DumpedTensor, DumpedTensor]:
    """A dump and its golden. What the dump does not say of itself comes from the golden.

    Only the dump may be padded, and only a known shape tells its padding from data.
    """
    dtype = canonical(dtype) if dtype else None
    expected_dtype = canonical(expected_dtype) if expected_dtype else dtype
    golden_entry = _entry(expected, bin_is_raw=expected_dtype is not None)
    entry = _entry(actual, bin_is_raw=dtype is not None or not golden_entry.is_raw)
    is_stored_alike = entry.is_blocked or entry.shape == golden_entry.shape
    if shape is None and golden_entry.is_blocked and not is_stored_alike:  # A dump that lacks rows would fit too.
        raise InputError(
            f"{golden_entry.label}: is in layout {golden_entry.layout} and does not say its logical shape. Pass --shape"
        )
    golden = _read(golden_entry, expected_dtype, shape)
    _check_read_whole(golden_entry, golden)

    if dtype is None and entry.dtype is None and golden_entry.dtype is not None:
        dtype = golden.type.name
    is_shape_known = golden_entry.shape is not None or entry.is_blocked
    if is_shape_known and _needs_shape(entry, dtype, golden.data.shape):
        shape = golden.data.shape
    return _read(entry, dtype, shape), golden


def tensor_in_file(argument: str, spec: Spec) -> Source:
    """The tensor that `spec` describes, from FILE or FILE:ENTRY."""
    return as_tensor(_entry(argument, bin_is_raw=True), spec)


def locate(argument: str, folders: Sequence[Path]) -> tuple[Path, str]:
    """The file, in the first folder that has it, and the entry if one is named. Both may contain colons."""
    colons = [index for index, character in enumerate(argument) if character == ":"]
    for folder in folders:
        for cut in (len(argument), *reversed(colons)):
            path = folder / argument[:cut]
            with system_errors(path):
                if cut > 0 and path.exists():
                    return path, argument[cut + 1 :]
    if len(folders) == 1 or Path(argument).is_absolute():
        raise InputError(f"{argument}: no such file")
    raise InputError(f"{argument}: no such file in {folders[0]} or the current folder")


def named_entry(path: Path, name: str) -> FileEntry:
    entries = [entry for entry in read_entries(path) if entry.contained]
    if matches := [entry for entry in entries if entry.name == name]:
        return sole_entry(path, matches)
    known = [entry.name for entry in entries]
    accepted = choices(name, known) if len(known) <= MAX_LISTED else f"Accepted: {listing(known)}"
    raise InputError(f"{path}: has no entry {name!r}. {accepted}")


def sole_entry(path: Path, entries: list[FileEntry]) -> FileEntry:
    """The only entry, or else the only output."""
    if not entries:
        raise InputError(f"{path}: holds no tensor")
    picked = entries if len(entries) == 1 else [entry for entry in entries if entry.role == "output"]
    if len(picked) != 1:
        raise InputError(f"{path}: holds {listing(entry.name for entry in entries)}. Name one, as {path}:ENTRY")
    return picked[0]


def _entry(argument: str | FileEntry, *, bin_is_raw: bool) -> FileEntry:
    if isinstance(argument, FileEntry):
        entry = argument
    else:
        path, name = locate(argument, [Path()])
        entry = named_entry(path, name) if name else sole_entry(path, read_entries(path, bin_is_raw=bin_is_raw))
    check_readable(entry)
    return entry


def _read(entry: FileEntry, dtype: str | None, shape: tuple[int, ...] | None) -> DumpedTensor:
    if dtype is None or not _takes_dtype(entry, dtype, shape):
        dtype = entry.dtype
    if dtype is None:
        raise InputError(f"{entry.label}: does not say its dtype. Pass --dtype")
    if shape is None:
        shape = _own_shape(entry, dtype)
    return found_tensor(entry, Spec(dtype, shape))


def _takes_dtype(entry: FileEntry, dtype: str, shape: tuple[int, ...] | None) -> bool:
    """A typed entry keeps its own dtype, unless its integers only carry the bits of this one."""
    if not entry.typed or holds_bits(entry, dtype_of(dtype)):
        return True
    return shape is not None and is_packed(entry, Spec(dtype, shape))


def _needs_shape(entry: FileEntry, dtype: str | None, shape: tuple[int, ...]) -> bool:
    """Whether only the tensor's shape tells which of the entry's bytes are its elements."""
    if entry.is_raw or entry.is_blocked:
        return True
    return dtype is not None and is_packed(entry, Spec(dtype, shape))


def _own_shape(entry: FileEntry, dtype: str) -> tuple[int, ...]:
    if entry.shape is not None:
        return entry.shape
    count = dtype_of(dtype).count_in(entry.data.size)
    if dtype_of(dtype).nbytes(count) != entry.data.size:
        raise InputError(f"{entry.label}: has {entry.data.size:,} bytes, not a whole number of {dtype} elements")
    return (count,)


def _check_read_whole(entry: FileEntry, golden: DumpedTensor) -> None:
    """Bytes of a raw golden beyond the shape would never be compared. Only a header may call them padding."""
    has_header_shape = entry.contained and entry.shape is not None
    if not entry.is_raw or entry.is_blocked or has_header_shape:
        return
    covered = golden.type.nbytes(golden.data.size)
    if entry.data.size > covered:
        origin = "--shape" if entry.shape is None else "the shape in its name"
        raise InputError(
            f"{entry.label}: has {entry.data.size:,} bytes, and {origin} covers {covered:,}. Check the shape"
        )
