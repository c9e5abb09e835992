"""Where each field of a user's tiling struct lies, and its value in a dumped tiling.bin."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from msgspec import Struct

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError, choices
from npuverify.core.source import Source
from npuverify.tiling.loops import align


class HeaderField(Struct, frozen=True, kw_only=True):
    name: str  # such as `blockLength`, or `parts[1].rows` inside nested structs
    dtype: str
    offset: int
    shape: tuple[int, ...] = ()  # of an array

    @property
    def end(self) -> int:
        return self.offset + dtype_of(self.dtype).nbytes(prod(self.shape))


class HeaderStruct(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    nbytes: int
    fields: tuple[HeaderField, ...]
    in_other_releases: "HeaderStruct | None" = None  # if the size of a member depends on the release of CANN

    def check_has(self, names: Iterable[str]) -> None:
        known = list(numbers_by_name(self.unpack(bytes(self.nbytes), self.name)))
        for name in names:
            if name not in known:
                raise InputError(
                    f"split: {name!r} is no key of `shape` and no field of {self.name}. {choices(name, known[:50])}"
                )

    def read(self, dumped: Source, label: str) -> dict[str, Any]:
        """Only the size of the dump tells which release of CANN wrote it."""
        other = self.in_other_releases
        struct = other if other and other.nbytes <= dumped.size <= align(other.nbytes, 8) else self
        return struct.unpack(dumped.read(0, struct.nbytes).tobytes(), label)

    def unpack(self, raw: bytes, label: str) -> dict[str, Any]:
        """Read each field's number, or its list of them. `label` names the file. Padding at the end may be missing."""
        if len(raw) < max((field.end for field in self.fields), default=0):
            raise InputError(f"{label}: has {len(raw):,} bytes, and struct {self.name} has {self.nbytes:,}")
        values = {}
        for field in self.fields:
            array = np.frombuffer(raw, dtype_of(field.dtype).numpy, prod(field.shape), field.offset)
            values[field.name] = array.reshape(field.shape).tolist()
        return values


def numbers_by_name(values: dict[str, Any]) -> dict[str, Any]:
    """Give each element of an array a name of its own, such as `dims[1]`."""
    numbers: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list):
            numbers |= numbers_by_name({f"{name}[{index}]": item for index, item in enumerate(value)})
        else:
            numbers[name] = value
    return numbers
