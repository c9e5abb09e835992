"""Room in the files of an unfinished bundle, for tensors that arrive in pieces and in any order."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from npuverify.core.files import naming_os_errors, write_array
from npuverify.core.source import ArraySource, Source


@dataclass(frozen=True, kw_only=True)
class Slot:
    """The bytes of one tensor in one file. Several threads may use it at once."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    bundle_folder: Path  # for messages, since the user never sees `path`

    def write(self, start: int, values: np.ndarray) -> None:
        """From flat index `start` on. Never through a mapping, where a full disk would kill the process."""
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
