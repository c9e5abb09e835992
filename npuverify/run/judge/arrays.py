"""Arrays in memory as a dump."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.core import words
from npuverify.core.arrays import to_numpy
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource
from npuverify.core.tensor import Spec
from npuverify.dumps import Dump, DumpedTensor, FileEntry, as_tensor
from npuverify.operators.function.results import flattened
from npuverify.run.emulation import Emulation
from npuverify.run.judge.stores import may_store_as

ACCEPTED = "Accepted: a NumPy array or torch tensor of numbers or booleans"


def dump_of(golden: Bundle, actual: Any) -> Dump:
    """From one array, a sequence in output order, a dict by output name, or an `Emulation`."""
    regions = {}
    if isinstance(actual, Emulation):
        for name in golden.regions.keys() & actual.regions.keys():
            regions[name] = DumpedTensor(f"workspace.{name}", Path(), ArraySource(actual.regions[name].view(np.uint8)))
        actual = actual.outputs
    specs = golden.output_specs
    results = _by_output(actual, list(specs))
    outputs = {}
    for name, spec in specs.items():
        array = as_array(results[name])
        dtype = dtype_of(array.dtype).name
        outputs[name] = dumped_array(
            name, array, replace(spec, dtype=dtype) if may_store_as(dtype, name, golden) else spec
        )
    return Dump(outputs=outputs, inputs={}, workspace=None, regions=regions, tiling=None)


def dumped_array(name: str, array: np.ndarray, spec: Spec) -> DumpedTensor:
    entry = FileEntry(name, "tensor", Path(name), ArraySource(array), typed=True)
    return DumpedTensor("", Path(), as_tensor(entry, spec), dtype=spec.dtype)


def as_array(tensor: Any) -> np.ndarray:
    try:
        array = to_numpy(tensor)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"got a {type(tensor).__name__} that is no array: {error}. {ACCEPTED}") from None
    try:
        dtype_of(array.dtype)
    except InputError:
        raise InputError(f"got {type(tensor).__name__ if array.dtype == object else array.dtype}. {ACCEPTED}") from None
    return array


def _by_output(actual: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(actual, Mapping):
        results = actual if actual.keys() == set(names) else flattened(actual)
        if results.keys() != set(names):
            raise InputError(f"got results {', '.join(map(str, actual))}. Accepted: exactly {', '.join(names)}")
        return results
    ordered = _tensors_in(actual)
    if len(ordered) != len(names):
        raise InputError(f"got {words.count(len(ordered), 'result')}. Accepted, in order: {', '.join(names)}")
    return dict(zip(names, ordered))


def _tensors_in(actual: Any) -> list[Any]:
    """A list of numbers is one tensor. None in a tuple is an optional result that is absent."""
    if isinstance(actual, tuple) or (isinstance(actual, list) and _holds_tensors(actual)):
        return [tensor for part in actual if part is not None for tensor in _tensors_in(part)]
    return [actual]


def _holds_tensors(items: list[Any]) -> bool:
    return all(_holds_tensors(item) if isinstance(item, list) else hasattr(item, "shape") for item in items)
