"""Files from torch.save: a tensor, or lists and dicts of tensors. Neither torch_npu nor CANN is needed."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from npuverify.core.arrays import FLOAT4_PAIRS, is_tensor, shape_of, to_numpy
from npuverify.core.dtypes import DTYPES, DType, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch, without_device_plugins
from npuverify.core.source import ByteSource
from npuverify.dumps import names
from npuverify.dumps.entry import (
    FileEntry,
    decoded_later,
    library_errors,
    unsupported,
)

MAX_MEMBERS = 1_000_000  # A small file can repeat one list in another any number of times.


def read(path: Path) -> list[FileEntry]:
    saved = load(path)
    with library_errors(path, "a torch file"):
        if is_tensor(saved):
            return [names.lone_entry(path, _source(path, saved, str(path)))]
        if not isinstance(saved, dict | list | tuple):
            raise InputError(f"{path}: holds a {type(saved).__name__}. Accepted: a tensor, or a list or dict of them")
        members = list(islice(_members(saved), MAX_MEMBERS + 1))
        if len(members) > MAX_MEMBERS:
            raise InputError(f"{path}: its lists and dicts have too many members. Accepted: up to {MAX_MEMBERS:,}")
        return [
            names.contained_entry(path, name, partial(_source, path, one)) for name, one in members if is_tensor(one)
        ]


def load(path: Path) -> Any:
    """What the file holds, as torch's own tensors."""
    torch = torch_for(path)
    with library_errors(path, "a torch file"), torch.serialization.safe_globals([_rebuild_npu_tensor, _npu_format]):
        try:
            # torch_npu replaces torch.load with one that maps only a file that is named by a str.
            return torch.load(str(path), map_location="cpu", weights_only=True, mmap=is_zipfile(path))
        except pickle.UnpicklingError as error:  # torch's own message advises turning the protection off.
            raise InputError(
                f"{path}: is damaged, or holds objects other than tensors, which are not loaded. "
                "Save it with torch.save(tensor.cpu(), file)"
            ) from error


def torch_for(path: Path) -> Any:
    with without_device_plugins():
        return import_torch(f"{path}: reading it", "Save the tensor as .npy")


def _members(saved: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A list's members are named as in a case: parts_0, parts_1. A dict in a dict is like a group of HDF5: cache/k."""
    yield name, saved
    if isinstance(saved, dict | list | tuple):
        separator, members = ("/", saved.items()) if isinstance(saved, dict) else ("_", enumerate(saved))
        for key, member in members:
            yield from _members(member, f"{name}{separator}{key}" if name else str(key))


def _source(path: Path, tensor: Any, label: str) -> ByteSource:
    dtype = _dtype(label, tensor).numpy
    return decoded_later(path, label, "a dense tensor", dtype, shape_of(tensor), partial(to_numpy, tensor))


def _dtype(label: str, tensor: Any) -> DType:
    name = str(tensor.dtype).removeprefix("torch.")
    if str(tensor.dtype) == FLOAT4_PAIRS:
        return DTYPES["float4_e2m1"]
    try:
        dtype = dtype_of(name)
    except InputError:
        raise unsupported(label, name) from None
    if dtype.bits == 4:  # torch has the name int4, but does not define how it is stored.
        raise InputError(f"{label}: torch.{name} is not read. Save the values as int8, or the packed bytes as uint8")
    return dtype


def _stands_in_for(module: str, name: str) -> Callable[[Callable], Callable]:
    """torch looks up what a file calls by the module and the name of each function that it was told is safe."""

    def rename(function: Callable) -> Callable:
        function.__module__ = module
        function.__name__ = name
        function.__qualname__ = name
        return function

    return rename


@_stands_in_for("torch_npu.utils.storage", "_rebuild_npu_tensor")
def _rebuild_npu_tensor(storage: Any, offset: int, shape: Any, strides: Any, *device_details: Any) -> Any:
    """torch_npu saves a plain CPU copy. The details are only for putting it back on an NPU."""
    import torch

    return torch._utils._rebuild_tensor(storage, offset, shape, strides)  # stable: old .pt files call it by this name


@_stands_in_for("torch_npu.npu._format", "Format")
def _npu_format(number: int) -> int:
    return number
