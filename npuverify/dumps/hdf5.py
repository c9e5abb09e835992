"""HDF5. Only data inside the file is read: no link, external storage or virtual dataset is followed."""

from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.core.dtypes import DTYPES
from npuverify.core.errors import InputError
from npuverify.core.source import ByteSource, FileSource
from npuverify.dumps import names, npy
from npuverify.dumps.entry import FileEntry, check_shape, decoded_later, library_errors, unsupported

MAGIC = b"\x89HDF\r\n\x1a\n"


def read(path: Path) -> list[FileEntry]:
    import h5py

    entries = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            entries.append(names.contained_entry(path, name, partial(_source, path, name, item)))

    with library_errors(path, "HDF5"), _open(path) as file:
        file.visititems(visit)  # It walks hard links only.
    return entries


def _open(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)  # A network file system may have no locks.


def _source(path: Path, name: str, dataset: Any, label: str) -> ByteSource:
    dtype = dataset.dtype
    shape = dataset.shape
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{label}: its data is kept in other files, which are not followed. Save it in this one")
    if dtype.name not in DTYPES and dtype not in npy.OPAQUE:
        raise unsupported(label, dtype)
    if shape is None or not _is_written(dataset):  # HDF5 would make up zeros, which might pass.
        raise InputError(f"{label}: the dataset was created, but some or all of it was never written")
    check_shape(label, shape)
    if _is_plain_bytes(dataset):
        return FileSource(path, dtype, shape, dataset.id.get_offset())

    def decode() -> np.ndarray:
        with _open(path) as file:
            return file[name][...]

    return decoded_later(path, label, "HDF5", dtype, shape, decode)


def _is_written(dataset: Any) -> bool:
    if dataset.chunks:
        chunks_by_axis = [-(-extent // chunk) for extent, chunk in zip(dataset.shape, dataset.chunks)]
        return dataset.id.get_num_chunks() >= prod(chunks_by_axis)
    return dataset.id.get_storage_size() > 0 or 0 in dataset.shape


def _is_plain_bytes(dataset: Any) -> bool:
    """Whether the file holds the elements in one run, just as NumPy holds them in memory."""
    import h5py

    if dataset.size == 0 or dataset.id.get_offset() is None or not dataset.dtype.isnative:
        return False
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
