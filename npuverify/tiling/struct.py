"""The tiling struct, byte for byte."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npuverify.tiling.loops import align


class Field(NamedTuple):
    name: str
    type: str
    value: int | float  # as the tiler computed it; `stored` is what survives the type

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type).newbyteorder("<")

    @property
    def raw(self) -> bytes:
        if self.dtype.kind == "f":
            return np.array(self.value, self.dtype).tobytes()
        return (int(self.value) % 256**self.dtype.itemsize).to_bytes(self.dtype.itemsize, "little")

    @property
    def stored(self) -> int | float:
        return np.frombuffer(self.raw, self.dtype).item()


def fields(type: str, /, **values: int | float) -> tuple[Field, ...]:
    """Declare consecutive fields of one C type, as in `fields("uint32", rows=8, cols=100)`. Join groups with `+`."""
    return tuple(Field(name, type, value) for name, value in values.items())


@dataclass(frozen=True)
class Struct:
    """Fields in order, each aligned to its own size; the whole is padded to 8 bytes."""

    fields: tuple[Field, ...] = ()
    unknown: tuple[tuple[str, int], ...] = ()  # trailing members, with sizes, that only CANN can fill

    def placed(self) -> list[tuple[int, Field]]:
        """Return each field with its byte offset."""
        placed = []
        end = 0
        for field in self.fields:
            offset = align(end, field.dtype.itemsize)
            placed.append((offset, field))
            end = offset + field.dtype.itemsize
        return placed

    @property
    def known_bytes(self) -> int:
        return align(max((offset + field.dtype.itemsize for offset, field in self.placed()), default=0), 8)

    @property
    def nbytes(self) -> int:
        return self.known_bytes + sum(size for _, size in self.unknown)

    def pack(self) -> bytes:
        """Padding and unknown members are zero."""
        raw = bytearray(self.nbytes)
        for offset, field in self.placed():
            raw[offset : offset + field.dtype.itemsize] = field.raw
        return bytes(raw)

    def values(self) -> dict[str, int | float]:
        return {field.name: field.stored for field in self.fields}

    def unpack(self, raw: bytes) -> dict[str, int | float]:
        return {field.name: np.frombuffer(raw, field.dtype, 1, offset).item() for offset, field in self.placed()}
