"""Files from torch.save: a tensor, or a list or dict of tensors. Neither torch_npu nor CANN is needed."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from npuverify.core.arrays import FLOAT4_PAIRS, shape_of, to_numpy
from npuverify.core.dtypes import DTYPES, DType, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch, without_device_plugins
from npuverify.core.source import ByteSource, Stamp
from npuverify.dumps import names
from npuverify.dumps.entry import (
    Deferred,
    FileEntry,
    Refused,
    check_expansion,
    check_unchanged,
    library_errors,
    unsupported,
)

ELSEWHERE = "Save the tensor as .npy"


def torch_for(path: Path) -> Any:
    with without_device_plugins():
        return import_torch(f"{path}: reading it", ELSEWHERE)


def load(path: Path) -> Any:
    """What the file holds, as torch's own tensors."""
    torch = torch_for(path)
    with library_errors(path, "a torch file"):
        return _load(torch, path)


def read(path: Path) -> list[FileEntry]:
    torch = torch_for(path)
    with library_errors(path, "a torch file"):
        saved = _load(torch, path)
        if isinstance(saved, torch.Tensor):
            return [names.lone_entry(path, _source(path, str(path), saved), typed=True)]
        if not isinstance(saved, dict | list | tuple):
            raise InputError(f"{path}: holds a {type(saved).__name__}. Accepted: a tensor, or a list or dict of them")
        entries = []
        for name, item in _members(saved):
            if isinstance(item, torch.Tensor):
                entries.append(names.contained_entry(path, name, _source(path, f"{path}:{name}", item), typed=True))
        return entries


def _load(torch: Any, path: Path) -> Any:
    try:
        with torch.serialization.safe_globals([_rebuild_npu_tensor, _npu_format]):
            # torch_npu replaces torch.load with one that maps only a file that is named by a str.
            return torch.load(str(path), map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except pickle.UnpicklingError as error:  # torch's own message advises turning the protection off
        raise InputError(
            f"{path}: is damaged, or holds objects other than tensors, which are not loaded. "
            "Save it with torch.save(tensor.cpu(), file)"
        ) from error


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


def _members(saved: dict | list | tuple) -> Iterator[tuple[str, Any]]:
    """A list in a dict is a tensor list, so its members are named as a case names them: parts_0, parts_1."""
    if not isinstance(saved, dict):
        for index, item in enumerate(saved):
            yield str(index), item
        return
    for key, value in saved.items():
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                yield f"{key}_{index}", item
        else:
            yield str(key), value


def _source(path: Path, label: str, tensor: Any) -> ByteSource:
    stamp = Stamp.of(path)
    try:
        dtype = _dtype(label, tensor)
        check_expansion(label, tensor.numel() * tensor.element_size(), stamp.size)  # strides may be 0
    except InputError as error:
        return Refused(str(error))

    def decode() -> np.ndarray:
        with library_errors(label, "a dense tensor"):
            check_unchanged(path, stamp)
            return to_numpy(tensor)

    return Deferred(dtype.numpy, shape_of(tensor), decode)


def _dtype(label: str, tensor: Any) -> DType:
    name = str(tensor.dtype).removeprefix("torch.")
    if str(tensor.dtype) == FLOAT4_PAIRS:
        return DTYPES["float4_e2m1"]
    try:
        dtype = dtype_of(name)
    except InputError:
        raise unsupported(label, name) from None
    if dtype.bits == 4:  # torch has the name int4, but does not define how it is stored
        raise InputError(f"{label}: torch.{name} is not read. Save the values as int8, or the packed bytes as uint8")
    return dtype
