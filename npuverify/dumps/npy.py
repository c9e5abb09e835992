"""NumPy's .npy. The header is matched as text, so nothing in it is evaluated."""

import re
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from msgspec import Struct

from npuverify.core.dtypes import DTYPES, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import ByteSource, FileSource
from npuverify.dumps import names
from npuverify.dumps.entry import Deferred, FileEntry, check_shape, unsupported

MAGIC = b"\x93NUMPY"
VERSION_BYTES = 2
LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}  # by format version
MAX_HEADER_BYTES = 10_000  # NumPy's own limit
DESCR = re.compile(r"""["']descr["']: *["']([^"']*)["']""")
ORDER = re.compile(r"""["']fortran_order["']: *(True|False)""")
SHAPE = re.compile(r"""["']shape["']: *\(((?:\d{1,20}L?(?:, *|(?=\))))*)\)""", re.ASCII)
NUMPY_DESCR = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16)")
# np.save forgets the types of ml_dtypes. It writes void, except for one type, which NumPy cannot load again.
VOID_DESCR = re.compile(r"[<|]V[12]")
E5M2_DESCR = re.compile(r"[<|]f1")


class Header(Struct, frozen=True):
    stored: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    length: int  # from the start of the file

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.stored.itemsize

    @property
    def native(self) -> np.dtype:
        return self.stored.newbyteorder("=")

    def decode(self, payload: bytes | memoryview) -> np.ndarray:
        return np.frombuffer(payload, self.stored).reshape(self.shape, order="F" if self.fortran_order else "C")


def read(path: Path) -> list[FileEntry]:
    stated_dtype = names.describe(names.stem_of(path)).dtype
    with path.open("rb") as file:
        header = read_header(file, path.stat().st_size, str(path), stated_dtype)
    data: ByteSource = FileSource(path, header.stored, header.shape, header.length)
    if header.fortran_order or not header.stored.isnative:
        payload = data.view(BYTE, (header.nbytes,))
        data = Deferred(header.native, header.shape, lambda: header.decode(payload.load().data))
    return [names.lone_entry(path, data, typed=is_typed(data.dtype))]


def read_header(file: IO[bytes], file_bytes: int, label: str, stated_dtype: str | None) -> Header:
    """`stated_dtype` is what the name of the file says. It counts only if the header says void."""
    text = _header_text(file, label)
    descr = DESCR.search(text)
    order = ORDER.search(text)
    extents = SHAPE.search(text)
    if not (descr and order and extents):
        raise InputError(f"{label}: the .npy header does not describe a plain array: {text.strip()[:100]!r}")
    stored = _stored_dtype(descr[1], label, stated_dtype)
    shape = tuple(map(int, re.findall(r"\d+", extents[1])))
    check_shape(label, shape)
    header = Header(stored, shape, fortran_order=order[1] == "True", length=file.tell())
    if header.length + header.nbytes != file_bytes:
        raise InputError(
            f"{label}: has {file_bytes:,} bytes, but with its header {stored.name} {list(shape)} takes "
            f"{header.length + header.nbytes:,}; the file is cut short or was appended to"
        )
    return header


def is_typed(dtype: np.dtype) -> bool:
    return dtype.type is not np.void


def _header_text(file: IO[bytes], label: str) -> str:
    start = file.read(len(MAGIC) + VERSION_BYTES)
    version = start[len(MAGIC) :]
    if not start.startswith(MAGIC) or version not in LENGTH_BYTES:
        raise InputError(f"{label}: not a .npy file: it starts with {start!r}. Name raw bytes .bin")
    length = int.from_bytes(file.read(LENGTH_BYTES[version]), "little")
    if length > MAX_HEADER_BYTES:
        raise InputError(f"{label}: a .npy header of {length:,} bytes. Accepted: up to {MAX_HEADER_BYTES:,}")
    text = file.read(length)
    if len(text) < length:
        raise InputError(f"{label}: is cut short within its .npy header")
    return text.decode("latin-1")


def _stored_dtype(descr: str, label: str, stated_dtype: str | None) -> np.dtype:
    if NUMPY_DESCR.fullmatch(descr):
        return np.dtype(descr)
    if E5M2_DESCR.fullmatch(descr):
        return DTYPES["float8_e5m2"].numpy
    if not VOID_DESCR.fullmatch(descr):
        raise unsupported(label, repr(descr))
    void = np.dtype(descr)
    if stated_dtype is not None:
        stated = dtype_of(stated_dtype)
        if not stated.is_native and stated.bits == 8 * void.itemsize:
            return stated.numpy
    return void
