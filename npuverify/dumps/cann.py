"""CANN operator and exception dumps: a length, a protobuf header, then the payloads back to back."""

from __future__ import annotations

from math import prod
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npuverify.core.dtypes import DType, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import FileSource
from npuverify.dumps import layouts
from npuverify.dumps.entry import FileEntry, Refused, Role, check_shape, from_device_bytes, unsupported


class _Section(Struct, frozen=True, kw_only=True):
    """One repeated field of the header, and the numbers of the fields in its messages."""

    prefix: str
    role: Role
    field: int
    size: int
    original_shape: int | None = None  # Only tensors have one.
    original_op: int | None = None


SECTIONS = (  # in the order of the payloads
    _Section(prefix="input", role="input", field=4, size=5, original_shape=6),
    _Section(prefix="output", role="output", field=3, size=6, original_shape=7, original_op=4),
    _Section(prefix="buffer", role="buffer", field=5, size=3),
    _Section(prefix="space", role="workspace", field=8, size=3),
)
DATA_TYPE_FIELD = 1
FORMAT_FIELD = 2
SHAPE_FIELD = 3
INPUT_TYPE_FIELD = 11
EXTENTS_FIELD = 1  # of a shape
ORIGINAL_FORMAT_FIELD = 4  # of an original op

TILING_INPUT_TYPE = 7
UNDEFINED_DATA_TYPE = 0
PRIMARY_FORMAT_MASK = 0xFF  # The higher bits hold a sub-format and the size of a block.
LENGTH_BYTES = 8
# These limits are far above any real header. They keep a damaged file from taking all memory.
MAX_HEADER_BYTES = 1 << 20
MAX_PAYLOADS = 10_000

# These are protobuf's wire types.
VARINT = 0
DELIMITED = 2
FIXED_BYTES = {1: 8, 5: 4}  # by wire type
MAX_VARINT_BYTES = 10  # 64 bits, at 7 to a byte

# fmt: off
DTYPES = {
    1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int16", 6: "uint16", 7: "int32", 8: "int64", 9: "uint32",
    10: "uint64", 11: "bool", 12: "float64", 16: "complex64", 17: "complex128", 27: "bfloat16", 28: "int4",
    33: "hifloat8", 34: "float8_e5m2", 35: "float8_e4m3fn", 36: "float8_e8m0", 39: "float4_e2m1",
}
# fmt: on


def read(path: Path) -> list[FileEntry]:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        if not 0 < length <= min(file_bytes - LENGTH_BYTES, MAX_HEADER_BYTES):
            raise InputError(
                f"{path}: not a CANN dump: it claims a header of {length:,} bytes, of {file_bytes:,} in all"
            )
        header = file.read(length)
    try:
        entries, end = _payloads(path, _Message(header), LENGTH_BYTES + length)
    except _WireError as error:
        raise InputError(f"{path}: the CANN dump's header is damaged: {error}") from error
    if end != file_bytes:
        raise InputError(f"{path}: has {file_bytes:,} bytes, but its header describes {end:,}; was it copied whole?")
    return entries


def _payloads(path: Path, header: _Message, offset: int) -> tuple[list[FileEntry], int]:
    """The entries from byte `offset` on, and where the last one ends."""
    if sum(header.count(section.field) for section in SECTIONS) > MAX_PAYLOADS:
        raise _WireError(f"it lists more than {MAX_PAYLOADS:,} tensors")
    entries = []
    for section in SECTIONS:
        for index, message in enumerate(header.messages(section.field)):
            data = FileSource(path, BYTE, (message.integer(section.size),), offset)
            payload = FileEntry(f"{section.prefix}.{index}", section.role, path, data, typed=False, contained=True)
            entries.append(_described(payload, message, section))
            offset += data.size
    return entries, offset


def _described(payload: FileEntry, message: _Message, section: _Section) -> FileEntry:
    """The payload, as its message in the header describes it."""
    if section.role == "input" and message.integer(INPUT_TYPE_FIELD) == TILING_INPUT_TYPE:
        return replace(payload, role="tiling")
    if section.original_shape is None:
        return payload
    entry = replace(payload, layout=_layout(message, FORMAT_FIELD), original_layout=_original_layout(message, section))
    shape = _shape(message, SHAPE_FIELD)
    original_shape = _shape(message, section.original_shape)
    try:
        check_shape(entry.label, shape)
        check_shape(entry.label, original_shape)
        layouts.check_supported(entry.label, entry.layout)
        stored = _stored(entry, _dtype(entry.label, message), shape)
        return _logical(stored, original_shape)
    except InputError as error:
        return replace(entry, data=Refused(str(error), BYTE, entry.data.shape))


def _stored(entry: FileEntry, dtype: DType | None, shape: tuple[int, ...]) -> FileEntry:
    """Give the entry as much of its dtype and its shape as the header has."""
    if dtype is None:
        return replace(entry, stated_shape=shape if len(shape) > 1 else None)
    needed = dtype.nbytes(prod(shape))
    if not shape and (entry.data.size != needed or dtype.bits == 4):  # a padded scalar, or no shape was recorded
        return replace(entry, stated_dtype=dtype.name)
    if needed > entry.data.size:
        raise InputError(
            f"{entry.label}: has {entry.data.size:,} bytes, but {dtype.name} {list(shape)} takes {needed:,}"
        )
    return replace(entry, data=from_device_bytes(entry.data, dtype, shape), typed=True, stated_dtype=dtype.name)


def _logical(entry: FileEntry, original_shape: tuple[int, ...]) -> FileEntry:
    """Restore the original layout. An exception dump has no original shape, so it waits for the expected one."""
    is_plain = entry.layout in layouts.PLAIN
    if not entry.typed or not original_shape:
        return replace(entry, is_blocked=not is_plain)
    if is_plain:
        data = layouts.reordered(entry.data, entry.layout, original_shape, entry.original_layout)
    else:
        data = layouts.unblocked(entry.label, entry.data, entry.layout, original_shape, entry.original_layout)
    return replace(entry, data=data)


def _dtype(label: str, message: _Message) -> DType | None:
    number = message.integer(DATA_TYPE_FIELD)
    if number == UNDEFINED_DATA_TYPE:
        return None
    if number not in DTYPES:
        raise unsupported(label, f"number {number}")
    return dtype_of(DTYPES[number])


def _shape(message: _Message, field: int) -> tuple[int, ...]:
    extents = []
    for shape in message.messages(field):
        extents += shape.integers(EXTENTS_FIELD)
    return tuple(extents)


def _layout(message: _Message, field: int) -> str:
    number = message.integer(field) & PRIMARY_FORMAT_MASK
    return layouts.BY_NUMBER.get(number, f"number {number}")


def _original_layout(message: _Message, section: _Section) -> str | None:
    if section.original_op is None or not message.count(section.original_op):
        return None
    return _layout(message.messages(section.original_op)[-1], ORIGINAL_FORMAT_FIELD)


class _WireError(Exception):
    """The bytes are not a protobuf message."""


class _Message:
    """A protobuf message. A field that nobody asks for is never interpreted, so newer schemas still read."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        at = 0
        while at < len(data):
            key, at = _varint(data, at)
            number, wire_type = divmod(key, 8)
            if number == 0 or wire_type not in (VARINT, DELIMITED, *FIXED_BYTES):
                raise _WireError(f"field {number} has wire type {wire_type}")
            value, at = _value(data, at, wire_type)
            if at > len(data):
                raise _WireError(f"field {number} runs past the end")
            self._fields.setdefault(number, []).append(value)

    def count(self, number: int) -> int:
        return len(self._fields.get(number, []))

    def integers(self, number: int) -> list[int]:
        """The values of a repeated field, whether it is packed or not."""
        found = []
        for value in self._fields.get(number, []):
            found += [value] if isinstance(value, int) else _packed_varints(value)
        return found

    def integer(self, number: int) -> int:
        """A field that is left out is 0. Of several, the last counts."""
        values = self.integers(number)
        return values[-1] if values else 0

    def messages(self, number: int) -> list[_Message]:
        found = []
        for value in self._fields.get(number, []):
            if isinstance(value, int):
                raise _WireError(f"field {number} is a number, not a message")
            found.append(_Message(value))
        return found


def _value(data: bytes, start: int, wire_type: int) -> tuple[int | bytes, int]:
    """The value at `start`, and where it ends."""
    if wire_type == VARINT:
        return _varint(data, start)
    if wire_type == DELIMITED:
        length, start = _varint(data, start)
    else:
        length = FIXED_BYTES[wire_type]
    return data[start : start + length], start + length


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise _WireError("a number does not end")


def _packed_varints(data: bytes) -> list[int]:
    numbers = []
    at = 0
    while at < len(data):
        number, at = _varint(data, at)
        numbers.append(number)
    return numbers
