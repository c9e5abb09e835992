"""NumPy's .npy, and .npz, which is a zip archive of .npy files. NumPy parses the headers, and nothing is unpickled."""

import re
import warnings
from functools import partial
from io import BytesIO
from math import prod
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy_format

from npuverify.core.dtypes import DTYPES, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import ByteSource, FileSource
from npuverify.dumps import names
from npuverify.dumps.entry import (
    FileEntry,
    LazySource,
    check_expansion,
    check_shape,
    decoded_later,
    library_errors,
    unsupported,
)

MAGIC = npy_format.MAGIC_PREFIX
ZIP_MAGIC = b"PK\3\4"
HEADER_READERS = {
    MAGIC + b"\1\0": npy_format.read_array_header_1_0,
    MAGIC + b"\2\0": npy_format.read_array_header_2_0,
    MAGIC + b"\3\0": npy_format.read_array_header_2_0,  # Version 3 differs only in how it encodes the names of fields.
}
MAX_HEADER_BYTES = 10_000  # NumPy has this limit too, but checks it only after it has read the header.
# np.save forgets the types of ml_dtypes. It writes void, except `f1` for float8_e5m2, which NumPy cannot load again.
OPAQUE = (np.dtype("V1"), np.dtype("V2"))
E5M2 = re.compile(rb"""(?<=["'][<|])f1(?=["'])""")


class _NpyHeader(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    length: int  # from the start of the file

    def decode(self, payload: bytes | memoryview) -> np.ndarray:
        return np.frombuffer(payload, self.dtype).reshape(self.shape, order="F" if self.fortran_order else "C")


def read(path: Path) -> list[FileEntry]:
    with path.open("rb") as file:
        header = _read_header(file, path.stat().st_size, str(path), names.stem_of(path))
    data: ByteSource = FileSource(path, header.dtype, header.shape, header.length)
    if header.fortran_order or not header.dtype.isnative:
        payload = data.view(BYTE, (data.nbytes,))
        data = LazySource(header.dtype.newbyteorder("="), header.shape, lambda: header.decode(payload.load().data))
    return [names.lone_entry(path, data)]


def read_archive(path: Path) -> list[FileEntry]:
    with library_errors(path, ".npz"), ZipFile(path) as archive:
        return [
            names.contained_entry(path, member.filename.removesuffix(".npy"), partial(_member, path, archive, member))
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        ]


def _member(path: Path, archive: ZipFile, member: ZipInfo, label: str) -> ByteSource:
    check_expansion(label, member.file_size, path.stat().st_size)
    with library_errors(label, ".npz"), archive.open(member) as file:
        header = _read_header(file, member.file_size, label, member.filename.removesuffix(".npy"))

    def decode() -> np.ndarray:
        with ZipFile(path) as reopened, reopened.open(member) as file:
            file.read(header.length)  # Seeking would turn off the CRC check.
            return header.decode(file.read(member.file_size - header.length))

    return decoded_later(path, label, ".npz", header.dtype, header.shape, decode)


def _read_header(file: IO[bytes], file_bytes: int, label: str, name: str) -> _NpyHeader:
    magic = file.read(npy_format.MAGIC_LEN)
    if magic not in HEADER_READERS:
        raise InputError(f"{label}: not a .npy file: it starts with {magic!r}. Name raw bytes .bin")
    start = file.read(MAX_HEADER_BYTES)
    text = BytesIO(E5M2.sub(b"V1", start))
    with library_errors(label, f".npy with a header of up to {MAX_HEADER_BYTES:,} bytes"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns of a header that Python 2 wrote.
        shape, fortran_order, dtype = HEADER_READERS[magic](text)
    check_shape(label, shape)
    dtype = DTYPES["float8_e5m2"].numpy if E5M2.search(start, 0, text.tell()) else _dtype(dtype, label, name)
    length = len(magic) + text.tell()
    needed = length + prod(shape) * dtype.itemsize
    if needed != file_bytes:
        raise InputError(
            f"{label}: has {file_bytes:,} bytes, but with its header {dtype.name} {list(shape)} takes {needed:,}; "
            "the file is cut short or was appended to"
        )
    return _NpyHeader(dtype, tuple(map(int, shape)), fortran_order, length)


def _dtype(stored: np.dtype, label: str, name: str) -> np.dtype:
    """A dtype in the tensor's `name` counts only if the header says void."""
    if stored.name in DTYPES:
        return stored
    if stored not in OPAQUE:
        raise unsupported(label, repr(stored.descr if stored.names else stored.str))
    if stated_name := names.describe(name).dtype:
        stated = dtype_of(stated_name)
        if not stated.is_native and stated.bits == 8 * stored.itemsize:
            return stated.numpy
    return stored
