"""Tensors that are read a piece at a time, so that memory does not grow with their size."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npuverify.core.errors import InputError

CHUNK = 1 << 18  # elements that are read at once


class Source(ABC):
    """Elements in C order and native byte order, addressed by flat index."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that it takes in memory, which may differ from those on the device."""
        return self.size * self.dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Elements [start, stop), cut to the size. Callers must not write to the result."""

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The elements at these flat indices."""
        taken = np.empty(len(indices), self.dtype)
        if not len(indices):
            return taken
        order = np.argsort(indices, kind="stable")
        chunk_starts = np.flatnonzero(np.diff(indices[order] // CHUNK)) + 1
        for group in np.split(order, chunk_starts):
            wanted = indices[group]
            first = int(wanted[0])
            taken[group] = self.read(first, int(wanted[-1]) + 1)[wanted - first]
        return taken

    def load(self) -> np.ndarray:
        return self.read(0, self.size).reshape(self.shape)


class ByteSource(Source):
    """A source with bytes behind it, which can be read as another tensor."""

    @abstractmethod
    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> "ByteSource":
        """The same bytes, from byte `skip` on, as another tensor."""


class ArraySource(ByteSource):
    def __init__(self, array: np.ndarray) -> None:
        self.flat = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)
        self.dtype = self.flat.dtype
        self.shape = array.shape

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.flat[start:stop]

    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> ByteSource:
        raw = self.flat.view(np.uint8)[skip : skip + prod(shape) * dtype.itemsize]
        return ArraySource(raw.view(dtype).reshape(shape))


class Deferred(Source):
    """A tensor like `like`, which is worked out when it is first read."""

    def __init__(self, work_out: Callable[[], Source], like: Source) -> None:
        self.work_out = cache(work_out)
        self.dtype = like.dtype
        self.shape = like.shape

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.work_out().read(start, stop)


class Stamp(NamedTuple):
    """Tells a file from one that has taken its place, or from itself after a write."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, file: Path | int) -> "Stamp":
        status = os.stat(file)  # noqa: PTH116 (a descriptor too)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass(repr=False, eq=False)
class FileSource(ByteSource):
    """Reads only the file that was there when `stamp` was taken: by default, when this source was made."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    stamp: Stamp | None = None

    def __post_init__(self) -> None:
        self.stamp = self.stamp or Stamp.of(self.path)
        self._absolute = self.path.absolute()  # the current folder may change

    def read(self, start: int, stop: int) -> np.ndarray:
        elements = np.empty(max(0, min(stop, self.size) - start), self.dtype)
        try:
            with self._absolute.open("rb") as file:
                file.seek(self.offset + start * self.dtype.itemsize)
                count = file.readinto(elements.view(np.uint8).data)
                stamp = Stamp.of(file.fileno())
        except OSError as error:
            raise InputError(f"{self.path}: can no longer be read: {error.strerror}") from None
        if stamp != self.stamp or count != elements.nbytes:
            raise InputError(f"{self.path}: was changed or replaced after it was opened. Open it again")
        return elements

    def view(self, dtype: np.dtype, shape: tuple[int, ...], skip: int = 0) -> ByteSource:
        return FileSource(self.path, dtype, shape, self.offset + skip, self.stamp)


def chunks_of(source: Source) -> Iterator[np.ndarray]:
    for start in range(0, source.size, CHUNK):
        yield source.read(start, start + CHUNK)
