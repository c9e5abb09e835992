"""Room in the files of an unfinished bundle, for tensors that arrive in pieces and in any order.

The HDF5 library can crash when a write to disk fails. So it writes only its own few bytes, and those into memory.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from npuverify.core.files import naming_os_errors, write_array
from npuverify.core.source import ArraySource, Source, chunks_of


class Skeleton:
    def __init__(self, *, user_block: int) -> None:
        self._user_block = user_block
        self._bytes = _SparseFile()
        self._tensors: dict[int, Source | int] = {}  # by offset. For one that is written already, only its bytes
        self.file = h5py.File(self._bytes, "w", userblock_size=user_block)

    def add(self, name: str, source: Source, stored_as: np.dtype) -> Any:
        """A dataset whose elements `pieces` will give."""
        dataset = self._create(name, stored_as, source.shape)
        if source.size:
            self._tensors[dataset.id.get_offset()] = source
        return dataset

    def reserve(self, name: str, stored_as: np.dtype, shape: tuple[int, ...]) -> Any:
        """A dataset whose elements the caller writes itself, at the dataset's offset."""
        dataset = self._create(name, stored_as, shape)
        self._tensors[dataset.id.get_offset()] = dataset.nbytes
        return dataset

    def pieces(self) -> Iterator[np.ndarray | int]:
        """Close the file, and give all that follows the user block: arrays, or how many bytes are reserved."""
        self.file.close()
        position = self._user_block
        for offset, tensor in sorted(self._tensors.items()):
            yield self._bytes.between(position, offset)
            if isinstance(tensor, int):
                yield tensor
                position = offset + tensor
            else:
                yield from chunks_of(tensor)
                position = offset + tensor.nbytes
        yield self._bytes.between(position, self._bytes.size)

    def _create(self, name: str, stored_as: np.dtype, shape: tuple[int, ...]) -> Any:
        """Contiguous and uncompressed, so that it can be read and written by offset."""
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        properties.set_obj_track_times(False)
        parent, _, leaf = name.rpartition("/")
        dataset = h5py.h5d.create(
            self.file.require_group(parent).id,
            leaf.encode(),
            h5py.h5t.py_create(stored_as, logical=True),
            h5py.h5s.create_simple(shape),
            dcpl=properties,
        )
        return h5py.Dataset(dataset)


class _SparseFile(io.RawIOBase):
    """A file in memory that takes no room for what was never written."""

    def __init__(self) -> None:
        self.size = 0
        self._position = 0
        self._writes: list[tuple[int, np.ndarray]] = []

    def between(self, start: int, stop: int) -> np.ndarray:
        found = np.zeros(max(0, stop - start), np.uint8)
        for offset, data in self._writes:
            low = max(start, offset)
            high = min(stop, offset + len(data))
            if low < high:
                found[low - start : high - start] = data[low - offset : high - offset]
        return found

    def write(self, buffer: Any) -> int:
        data = np.frombuffer(bytes(buffer), np.uint8)
        self._writes.append((self._position, data))
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        target = np.frombuffer(buffer, np.uint8)
        target[:] = self.between(self._position, self._position + len(target))
        self._position += len(target)
        return len(target)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = origins[whence] + offset
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size


@dataclass(frozen=True, kw_only=True)
class Slot:
    """The bytes of one tensor in one file. Several threads may use it at once."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    bundle_folder: Path  # for messages, since the user never sees `path`

    def write(self, start: int, values: np.ndarray) -> None:
        """Write from flat index `start` on. Through a mapping, a full disk would kill the process."""
        with naming_os_errors(self.bundle_folder, "cannot be written"), self.path.open("r+b") as file:
            file.seek(self.offset + start * self.dtype.itemsize)
            write_array(file, values)

    def write_box(self, corner: tuple[int, ...], values: np.ndarray) -> None:
        """The box must be one stretch of the tensor."""
        self.write(int(np.ravel_multi_index(corner, self.shape)), values)

    def read_box(self, corner: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
        """The box must be one stretch of the tensor."""
        start = int(np.ravel_multi_index(corner, self.shape))
        values = np.empty(shape, self.dtype)
        with naming_os_errors(self.bundle_folder), self.path.open("rb") as file:
            file.seek(self.offset + start * self.dtype.itemsize)
            if file.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
                raise OSError(f"{self.path.name} was cut short by another program")
        return values

    @cached_property
    def array(self) -> np.ndarray:
        """The finished tensor, read-only. Only the parts that are looked at take memory."""
        with naming_os_errors(self.bundle_folder):
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))

    def holds(self, source: Source) -> bool:
        is_alike = (source.dtype, source.shape) == (self.dtype, self.shape)
        return is_alike and isinstance(source, ArraySource) and np.may_share_memory(source.flat, self.array)
