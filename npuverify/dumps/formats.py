"""Which reader a file gets. Its name decides; its contents only where the name says nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from npuverify.core.errors import InputError
from npuverify.dumps import atb, cann, dumptensor, hdf5, names, npy, npz, pt, raw
from npuverify.dumps.entry import FileEntry


class Format(NamedTuple):
    name: str
    read: Callable[[Path], list[FileEntry]]


RAW = Format("raw bytes", raw.read)
NPY = Format("NumPy .npy", npy.read)
NPZ = Format("NumPy .npz", npz.read)
HDF5 = Format("HDF5", hdf5.read)
TORCH = Format("PyTorch", pt.read)
CANN = Format("CANN dump", cann.read)
DUMPTENSOR = Format("DumpTensor", dumptensor.read)
ATB = Format("ATB tensor", atb.read)
BY_SUFFIX = {".bin": RAW, ".npy": NPY, ".npz": NPZ, ".h5": HDF5, ".hdf5": HDF5, ".pt": TORCH, ".pth": TORCH}
TEXT_SUFFIXES = (".txt", ".csv", ".log", ".json", ".yaml", ".yml")
MAGIC_BYTES = 32  # every magic number lies within these


def read_entries(path: Path, *, bin_is_raw: bool = False) -> list[FileEntry]:
    """Every tensor in the file. With `bin_is_raw`, a .bin is raw bytes unless it has the header of ATB."""
    with system_errors(path):
        return _detect(path, bin_is_raw=bin_is_raw).read(path)


def format_of(path: Path) -> str:
    with system_errors(path):
        return _detect(path, bin_is_raw=False).name


def by_name(path: Path) -> Format | None:
    # A name with `_index_` in it is that of one tensor, which CANN's parser has taken out as raw bytes.
    if path.suffix == ".bin" and path.name.startswith("asc_kernel_data_") and "_index_" not in path.name:
        return DUMPTENSOR
    if names.is_cann_dump(path):
        return CANN
    return BY_SUFFIX.get(path.suffix.lower())


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAGIC_BYTES)


def _detect(path: Path, *, bin_is_raw: bool) -> Format:
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    if path.suffix.lower() in TEXT_SUFFIXES:
        raise InputError(f"{path}: text is not read, as it loses digits. Accepted: {', '.join(BY_SUFFIX)}, CANN dumps")
    start = first_bytes(path)
    named = by_name(path)
    if named in (RAW, None) and atb.MAGIC.match(start):
        return ATB
    if named and (named is not RAW or bin_is_raw):
        return named
    if dumptensor.has_magic(start) and _parses_as(DUMPTENSOR, path):
        return DUMPTENSOR
    if named:
        return named
    if start.startswith(npy.MAGIC):
        return NPY
    if start.startswith(hdf5.MAGIC):
        return HDF5
    return CANN if _parses_as(CANN, path) else RAW


def _parses_as(candidate: Format, path: Path) -> bool:
    """A short magic number, or none, proves nothing: the whole file must parse, and yield data."""
    try:
        return any(entry.data.size for entry in candidate.read(path))
    except InputError:
        return False


@contextmanager
def system_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
