"""Which reader a file gets. Its name decides, and its contents count only where the name says nothing."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import FileSource
from npuverify.dumps import atb, cann, dumptensor, hdf5, names, npy, pt
from npuverify.dumps.entry import FileEntry

TEXT_SUFFIXES = (".txt", ".csv", ".log", ".json", ".yaml", ".yml")
HEAD_BYTES = 1024  # These hold all that tells one kind of file from another.
# How other kinds of file start. Each pattern is too long for the elements of a tensor to match it by chance.
NOT_RAW = {
    rb"\x93NUMPY[\x01-\x03]\0.{2,4}\{": "It starts like a .npy file: name it so",
    rb"\x89HDF\r\n\x1a\n": "It starts like an HDF5 file: name it .h5",
    rb"PK\x03\x04.{26}[^\0]{1,255}\.(pkl|npy)": "It starts like a .pt or .npz file: name it so",
    rb"\x80.{1,10}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": "It starts like a file of torch.save: name it .pt",
    rb'.{4}\0{4}\{".*"data_offsets"': "It starts like a safetensors file, which is not read. Save it as .pt",
    rb"version https://git-lfs": "It is a pointer of Git LFS. Run `git lfs pull`",
    rb"[\s\[]*([-+]?\d+\.\d+([eE][-+]\d+)?[\s,\[\]]+){4}": "It is text, which loses digits. Dump binary data",
}


class Format(NamedTuple):
    name: str
    read: Callable[[Path], list[FileEntry]]


def _read_raw(path: Path) -> list[FileEntry]:
    head = first_bytes(path)
    doubt = next((doubt for pattern, doubt in NOT_RAW.items() if re.match(pattern, head, re.DOTALL)), "")
    data = FileSource(path, BYTE, (path.stat().st_size,))
    return [replace(names.lone_entry(path, data, is_raw=True), not_raw=doubt)]


RAW = Format("raw bytes", _read_raw)
NPY = Format("NumPy .npy", npy.read)
NPZ = Format("NumPy .npz", npy.read_archive)
HDF5 = Format("HDF5", hdf5.read)
TORCH = Format("PyTorch", pt.read)
CANN = Format("CANN dump", cann.read)
DUMPTENSOR = Format("DumpTensor", dumptensor.read)
ATB = Format("ATB tensor", atb.read)
BY_SUFFIX = {".bin": RAW, ".npy": NPY, ".npz": NPZ, ".h5": HDF5, ".hdf5": HDF5, ".pt": TORCH, ".pth": TORCH}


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
        return file.read(HEAD_BYTES)


@contextmanager
def system_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error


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
