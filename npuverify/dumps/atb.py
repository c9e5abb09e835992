"""A tensor as ATB (Ascend Transformer Boost) saves it: lines of `key=value` up to `$End=1`, and then the data."""

import re
from math import prod
from pathlib import Path

from msgspec.structs import replace

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import FileSource
from npuverify.dumps import dumptensor, layouts, names
from npuverify.dumps.entry import FileEntry, check_shape, from_device_bytes, unsupported

MAGIC = re.compile(rb"\$Version=[\d.]+\n\$Object\.")
END = b"\n$End=1\n"
MAX_HEADER_BYTES = 1 << 16
NUMBER = re.compile(r"-?\d{1,20}", re.ASCII)
UNDEFINED_FORMAT = -1


def read(path: Path) -> list[FileEntry]:
    with path.open("rb") as file:
        text, end, _ = file.read(MAX_HEADER_BYTES).partition(END)
    if not end:
        raise InputError(f"{path}: the ATB header has no line $End=1; was the file copied whole?")
    header = dict(line.partition("=")[::2] for line in text.decode("latin-1").split("\n"))
    start = len(text) + len(end)
    (length,) = _numbers(path, header, "$Object.Length", count=1)
    if start + length != path.stat().st_size:
        raise InputError(
            f"{path}: has {path.stat().st_size:,} bytes, but its ATB header describes {start + length:,}. "
            "It is cut short, or a later run has appended to it. Dump into an empty folder"
        )
    if "$Object.data" not in header:
        raise InputError(f"{path}: has an ATB header and no data. Dump the tensors, and not only their descriptions")
    offset, nbytes = _numbers(path, header, "$Object.data", count=2)
    if min(offset, nbytes) < 0 or offset + nbytes > length:
        raise InputError(f"{path}: the ATB header puts the data outside the file")
    return [_described(path, header, FileSource(path, BYTE, (nbytes,), start + offset))]


def _described(path: Path, header: dict[str, str], data: FileSource) -> FileEntry:
    (dtype_number,) = _numbers(path, header, "dtype", count=1)
    if dtype_number not in dumptensor.DTYPES:  # Both formats use the numbers of aclDataType.
        raise unsupported(str(path), f"number {dtype_number}")
    dtype = dtype_of(dumptensor.DTYPES[dtype_number])
    (number,) = _numbers(path, header, "format", count=1)
    layout = "ND" if number == UNDEFINED_FORMAT else layouts.BY_NUMBER.get(number, f"number {number}")
    layouts.check_supported(str(path), layout)
    entry = replace(names.lone_entry(path, data, is_raw=True), stated_dtype=dtype.name, layout=layout)
    if layout not in layouts.PLAIN:  # `dims` may then be the logical shape, or the blocks with some axes merged.
        return replace(entry, stated_shape=None, is_blocked=True)
    shape = _numbers(path, header, "dims")
    check_shape(str(path), shape)
    if dtype.nbytes(prod(shape)) > data.size:
        raise InputError(f"{path}: has {data.size:,} bytes of data, which do not hold {dtype.name} {list(shape)}")
    return replace(entry, data=from_device_bytes(data, dtype, shape), typed=True, is_blocked=False)


def _numbers(path: Path, header: dict[str, str], key: str, count: int | None = None) -> tuple[int, ...]:
    words = [word.strip() for word in header.get(key, "").split(",") if word]
    if key not in header or not all(map(NUMBER.fullmatch, words)) or count not in (None, len(words)):
        raise InputError(f"{path}: the ATB header is damaged: {key} is {header.get(key, 'missing')[:80]}")
    return tuple(map(int, words))
