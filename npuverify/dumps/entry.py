"""A tensor as a file holds it, and the checks that every reader makes of what a file claims.

Listing a file decodes none of its tensors.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import Struct

from npuverify.core.dtypes import DTYPES, DType, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE, decoded
from npuverify.core.source import ArraySource, ByteSource, Source, Stamp

Role = Literal["input", "output", "tiling", "workspace", "buffer", "tensor"]

MAX_LISTED = 20  # names in one message
MAX_CAUSE = 200  # characters of a library's message, which may quote the file
MAX_AXES = 32  # NumPy 1's limit
MAX_ELEMENTS = 1 << 56  # so that a byte count fits in 64 bits
MAX_EXPANSION = 2048  # Deflate reaches about 1,030 on zeros.
ALWAYS_ALLOWED_BYTES = 1 << 26  # too little to exhaust memory


class FileEntry(Struct, frozen=True):
    """One tensor in a file. Untyped `data` is flat bytes, or shaped void elements. What the file omits is None."""

    name: str
    role: Role
    file: Path
    data: ByteSource
    typed: bool
    layout: str = "ND"  # as stored
    contained: bool = False  # the name comes from inside the file
    stated_dtype: str | None = None  # what a file name or a header says, where `data` cannot show it
    stated_shape: tuple[int, ...] | None = None  # likewise, of flat bytes
    is_blocked: bool = False  # `data` is still in `layout`, because the file does not give the logical shape
    original_layout: str | None = None  # the order of the logical axes, such as NHWC, if the file gives it
    not_raw: str = ""  # why bytes that are named as raw data seem to be another kind of file

    @property
    def label(self) -> str:
        return f"{self.file}:{self.name}" if self.contained else str(self.file)

    @property
    def is_raw(self) -> bool:
        return not self.typed and self.data.dtype == BYTE

    @property
    def dtype(self) -> str | None:
        if self.stated_dtype is None and self.typed:
            return dtype_of(self.data.dtype).name
        return self.stated_dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self.stated_shape if self.is_raw else self.data.shape


class DumpedTensor(Struct, frozen=True):
    """A tensor ready to compare, and where it came from."""

    label: str
    file: Path
    data: Source
    note: str = ""  # a doubt about how it was read, worth showing beside a mismatch
    dtype: str | None = None  # as it was read. `data` alone cannot tell HiFloat8 from float16

    @property
    def type(self) -> DType:
        return dtype_of(self.dtype or self.data.dtype)


@dataclass(repr=False, eq=False)
class LazySource(ByteSource):
    """A tensor that is decoded whole when it is first used."""

    dtype: np.dtype
    shape: tuple[int, ...]
    decode: Callable[[], np.ndarray]

    @cached_property
    def decoded(self) -> ByteSource:
        return ArraySource(self.decode())

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.decoded.read(start, stop)

    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> ByteSource:
        return self.decoded.view(dtype, shape, skip)


@dataclass(repr=False, eq=False)
class Cast(ByteSource):
    """Another source's values in a dtype that holds them all, converted as they are read."""

    stored: Source
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.stored.read(start, min(stop, self.size)).astype(self.dtype)

    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> ByteSource:
        if dtype == self.dtype and not skip:
            return Cast(self.stored, dtype, shape)
        return ArraySource(self.load()).view(dtype, shape, skip)


@dataclass(repr=False, eq=False)
class Refused(ByteSource):
    """A tensor that cannot be read. It fails only when used, so that its neighbours stay readable."""

    message: str
    dtype: np.dtype = BYTE
    shape: tuple[int, ...] = (0,)

    def read(self, start: int, stop: int) -> np.ndarray:
        raise InputError(self.message)

    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> ByteSource:
        raise InputError(self.message)


def listing(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > MAX_LISTED:
        return f"{', '.join(names[:MAX_LISTED])} and {len(names) - MAX_LISTED:,} more"
    return ", ".join(names) or "nothing"


def from_device_bytes(raw: ByteSource, dtype: DType, shape: tuple[int, ...]) -> ByteSource:
    """The tensor at the start of `raw`, in a form that an entry can hold."""
    values = decoded(raw, dtype, shape)
    if isinstance(values, ByteSource):
        return values
    return LazySource(values.dtype, shape, values.load)


def decoded_later(
    path: Path, label: str, kind: str, dtype: np.dtype, shape: tuple[int, ...], decode: Callable[[], np.ndarray]
) -> ByteSource:
    """A tensor that a library decodes when it is first used. By then another run may have written the file."""
    stamp = Stamp.of(path)
    check_expansion(label, prod(shape) * dtype.itemsize, stamp.size)

    def checked() -> np.ndarray:
        with library_errors(label, kind):
            if Stamp.of(path) != stamp:
                raise InputError(f"{path}: was changed or replaced after it was opened. Open it again")
            return decode()

    return LazySource(dtype.newbyteorder("="), shape, checked)


def check_shape(label: str, shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_AXES:
        raise InputError(f"{label}: {len(shape):,} axes. Accepted: up to {MAX_AXES}")
    if min(shape, default=0) < 0:
        raise InputError(f"{label}: shape {list(shape)} has a negative extent; the file is damaged")
    if prod(extent or 1 for extent in shape) > MAX_ELEMENTS:
        raise InputError(f"{label}: shape {list(shape)} is larger than any tensor; the file is damaged")


def check_expansion(label: str, nbytes: int, file_bytes: int) -> None:
    if nbytes > max(MAX_EXPANSION * file_bytes, ALWAYS_ALLOWED_BYTES):
        raise InputError(
            f"{label}: claims {nbytes:,} bytes in a file of {file_bytes:,}. "
            f"Accepted: up to {MAX_EXPANSION:,} times the file's size"
        )


def unsupported(label: str, dtype: object) -> InputError:
    return InputError(f"{label}: dtype {dtype} is not supported. Accepted: {', '.join(DTYPES)}")


@contextmanager
def library_errors(label: object, kind: str) -> Iterator[None]:
    """NumPy, zipfile, h5py and torch meet a damaged file with almost any exception."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:MAX_CAUSE] or type(error).__name__
        raise InputError(f"{label}: cannot be read as {kind}: {cause}") from error
