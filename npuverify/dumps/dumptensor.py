"""The two binary files of AscendC's DumpTensor: one per core, or the older workspace with a block per core."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import IO

from msgspec import Struct, field
from msgspec.structs import replace

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import FileSource
from npuverify.dumps.entry import FileEntry, check_shape, from_device_bytes

MAGIC_AT = 16
CORE_MAGIC = struct.pack("<H", 0xAE86)
BLOCK_MAGIC = struct.pack("<I", 0x5AA5BCCD)
CORE_HEADER_BYTES = 56
BLOCK_HEADER = struct.Struct("<II4xI4s12x")  # block size, core, bytes remaining, magic
RECORD = struct.Struct("<II")  # tag, length
SHAPE = struct.Struct("<9I4x")  # rank, extents
CORE_TENSOR = struct.Struct("<4xII8x9I4xI")  # dtype, desc, rank, extents, data bytes
BLOCK_TENSOR = struct.Struct("<4xII12x")  # dtype, desc
UNUSED_TAG = 0
TENSOR_TAG = 2
SHAPE_TAG = 3
# fmt: off
DTYPES = {  # not the numbers of an operator dump
    0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16", 8: "uint32", 9: "int64",
    10: "uint64", 11: "float64", 12: "bool", 16: "complex64", 17: "complex128", 27: "bfloat16", 29: "int4",
    34: "hifloat8", 35: "float8_e5m2", 36: "float8_e4m3fn", 37: "float8_e8m0", 40: "float4_e2m1",
}
# fmt: on


def has_magic(start: bytes) -> bool:
    return start[MAGIC_AT:].startswith((CORE_MAGIC, BLOCK_MAGIC))


def read(path: Path) -> list[FileEntry]:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(CORE_HEADER_BYTES)
        if not has_magic(start):
            raise InputError(f"{path}: not a DumpTensor file: no magic number at byte {MAGIC_AT}")
        reader = _RecordReader(path, file)
        if start[MAGIC_AT:].startswith(BLOCK_MAGIC):
            return list(reader.workspace_entries(file_bytes))
        return list(reader.core_entries(file_bytes))


class _TensorRecord(Struct, frozen=True):
    dtype_number: int
    desc: int  # the number that the kernel passed to DumpTensor
    offset: int
    nbytes: int
    shape: tuple[int, ...] = ()


class _RecordReader(Struct):
    path: Path
    file: IO[bytes]
    repeats: Counter[str] = field(default_factory=Counter)

    def core_entries(self, end: int) -> Iterator[FileEntry]:
        if end < CORE_HEADER_BYTES:
            raise self._damaged(0)
        for tensor in self._tensors(CORE_HEADER_BYTES, end, self._core_tensor):
            yield self._entry(f"index_{tensor.desc}", tensor)

    def workspace_entries(self, end: int) -> Iterator[FileEntry]:
        stride = self._unpack(BLOCK_HEADER, 0, end)[0]
        if stride < BLOCK_HEADER.size:
            raise self._damaged(0)
        for at in range(0, end - BLOCK_HEADER.size + 1, stride):
            size, core, remaining, magic = self._unpack(BLOCK_HEADER, at, end)
            if magic != BLOCK_MAGIC:  # a core that did not run, or the rest of the workspace
                continue
            used = size - remaining
            if size != stride or not BLOCK_HEADER.size <= used <= end - at:
                raise self._damaged(at)
            for tensor in self._tensors(at + BLOCK_HEADER.size, at + used, self._block_tensor):
                yield self._entry(f"core_{core}_index_{tensor.desc}", tensor)

    def _tensors(self, at: int, end: int, parse: Callable[[int, int], _TensorRecord]) -> Iterator[_TensorRecord]:
        """A shape record is for the next tensor, unless that has a shape of its own."""
        announced: tuple[int, ...] = ()
        while at < end:
            tag, length = self._unpack(RECORD, at, end)
            if tag == UNUSED_TAG and length == 0:
                return
            start, stop = at + RECORD.size, at + RECORD.size + length
            if stop > end:
                raise self._damaged(at)
            if tag == SHAPE_TAG:
                rank, *extents = self._unpack(SHAPE, start, stop)
                announced = _shape(rank, extents)
            elif tag == TENSOR_TAG:
                tensor = parse(start, stop)
                yield replace(tensor, shape=tensor.shape or announced)
                announced = ()
            at = stop

    def _core_tensor(self, start: int, stop: int) -> _TensorRecord:
        dtype_number, desc, rank, *extents, stated_bytes = self._unpack(CORE_TENSOR, start, stop)
        offset = start + CORE_TENSOR.size
        if offset + stated_bytes > stop:
            raise self._damaged(start)
        nbytes = stated_bytes or stop - offset  # 0 stands for the rest of the record.
        return _TensorRecord(dtype_number, desc, offset, nbytes, _shape(rank, extents))

    def _block_tensor(self, start: int, stop: int) -> _TensorRecord:
        dtype_number, desc = self._unpack(BLOCK_TENSOR, start, stop)
        offset = start + BLOCK_TENSOR.size
        return _TensorRecord(dtype_number, desc, offset, stop - offset)

    def _entry(self, site: str, tensor: _TensorRecord) -> FileEntry:
        name = f"{site}_loop_{self.repeats[site]}"
        self.repeats[site] += 1
        raw = FileSource(self.path, BYTE, (tensor.nbytes,), tensor.offset)
        entry = FileEntry(name, "tensor", self.path, raw, typed=False, contained=True)
        check_shape(entry.label, tensor.shape)
        if tensor.dtype_number not in DTYPES:
            return entry
        dtype = dtype_of(DTYPES[tensor.dtype_number])
        dumped = dtype.count_in(tensor.nbytes)
        shape = tensor.shape
        if not shape or not 0 < prod(shape) <= dumped:  # A kernel may dump only the start of the shape that it gives.
            shape = (dumped,)
        return replace(entry, data=from_device_bytes(raw, dtype, shape), typed=True, stated_dtype=dtype.name)

    def _unpack(self, form: struct.Struct, at: int, end: int) -> tuple:
        if at + form.size > end:
            raise self._damaged(at)
        self.file.seek(at)
        return form.unpack(self.file.read(form.size))

    def _damaged(self, at: int) -> InputError:
        return InputError(f"{self.path}: the DumpTensor data at byte {at:,} is damaged or cut short")


def _shape(rank: int, extents: Sequence[int]) -> tuple[int, ...]:
    """The runtime discards a shape that has more axes than a record has room for."""
    return tuple(extents[:rank]) if rank <= len(extents) else ()
