"""A tensor as a file holds it, and as it is handed on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from npuverify.core.dtypes import DType, dtype_of
from npuverify.core.packing import BYTE
from npuverify.core.source import ByteSource, Source

Role = Literal["input", "output", "tiling", "workspace", "buffer", "tensor"]

MAX_LISTED = 20  # names in one message


class FileEntry(Struct, frozen=True):
    """One tensor in a file. Untyped `data` is flat bytes, or shaped void elements."""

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
        """The name of its dtype, if the file gives one."""
        if self.stated_dtype is None and self.typed:
            return dtype_of(self.data.dtype).name
        return self.stated_dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Its shape, if the file gives one."""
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


def listing(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > MAX_LISTED:
        return f"{', '.join(names[:MAX_LISTED])} and {len(names) - MAX_LISTED:,} more"
    return ", ".join(names) or "nothing"
