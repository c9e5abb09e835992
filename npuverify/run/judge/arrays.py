"""Arrays in memory as a dump."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.core import words
from npuverify.core.arrays import have_same_values, is_tensor, to_numpy
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource
from npuverify.core.tensor import Spec
from npuverify.dumps import Dump, DumpedTensor, FileEntry, as_tensor
from npuverify.operators.function.results import flattened
from npuverify.run.emulation import Emulation
from npuverify.run.judge.stores import may_store_as

ACCEPTED = "Accepted: a NumPy array or torch tensor of numbers or booleans"


def dump_of(golden: Bundle, actual: Any, given: Mapping[str, Any] | None = None) -> Dump:
    """From one array, a sequence in output order, a dict by output name, or an `Emulation`.

    `given` holds the caller's own inputs. One that the kernel has changed since is part of the dump.
    """
    regions = {}
    if isinstance(actual, Emulation):
        for name in golden.regions.keys() & actual.regions.keys():
            regions[name] = DumpedTensor(f"workspace.{name}", Path(), ArraySource(actual.regions[name].view(np.uint8)))
        actual = actual.outputs
    specs = golden.output_specs
    changed = {}
    for name, tensor in (given or {}).items():
        values = as_input(name, tensor, golden.input_specs[name])
        if not have_same_values(values, golden.inputs[name].load()):
            changed[name] = values
    results = _by_output(actual, golden, changed)
    outputs = {}
    for name, spec in specs.items():
        array = as_array(results[name])
        dtype = dtype_of(array.dtype).name
        outputs[name] = dumped_array(
            name, array, replace(spec, dtype=dtype) if may_store_as(dtype, name, golden) else spec
        )
    inputs = {
        name: dumped_array(name, values, replace(golden.input_specs[name], layout="ND"))
        for name, values in changed.items()
        if name not in outputs and not any(have_same_values(values, one.data.load()) for one in outputs.values())
    }
    return Dump(outputs=outputs, inputs=inputs, workspace=None, regions=regions, tiling=None)


def as_input(name: str, tensor: Any, spec: Spec) -> np.ndarray:
    array = as_array(tensor)
    given = dtype_of(array.dtype)
    if given.kind == spec.type.kind and not given.is_whole:  # as a launcher casts it
        array = round_to(array, spec.dtype)
    return dumped_array(name, array, replace(spec, layout="ND")).data.load()


def check_are_apart(launches: Sequence[Any]) -> None:
    """Repeats that were written to one buffer always agree."""
    tensors = [_tensors_in(tuple(one.values()) if isinstance(one, Mapping) else one) for one in launches]
    for (_, earlier), (number, later) in combinations(enumerate(tensors), 2):
        if any(_address(one) and _address(one) == _address(other) for one, other in zip(earlier, later)):
            raise InputError(
                f"entry {number} of repeats lies in the same memory as an earlier result, so it has overwritten that. "
                "Accepted: a copy of each launch's results"
            )


def _address(tensor: Any) -> int | None:
    if is_tensor(tensor):
        return tensor.data_ptr() if tensor.numel() else None
    return tensor.ctypes.data if isinstance(tensor, np.ndarray) and tensor.size else None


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


def _by_output(actual: Any, golden: Bundle, changed: Mapping[str, np.ndarray]) -> Mapping[str, Any]:
    """An input that the reference updates may be left out, if the kernel has updated the caller's own tensor."""
    names = list(golden.outputs)
    in_place = [name for name, target in golden.outputs.items() if target.before is not None]
    returned = [name for name in names if name not in in_place]
    if isinstance(actual, Mapping):
        results = dict(actual if actual.keys() <= set(names) else flattened(actual))
        if not set(returned) <= results.keys() <= set(names):
            raise InputError(f"got results {', '.join(map(str, actual))}. Accepted: exactly {', '.join(names)}")
    else:
        ordered = _tensors_in((actual,))
        if len(ordered) not in (len(names), len(returned)):
            raise InputError(f"got {words.count(len(ordered), 'result')}. Accepted, in order: {', '.join(names)}")
        results = dict(zip(names if len(ordered) == len(names) else returned, ordered))
    for name in in_place:
        if name not in results and name not in changed:
            raise InputError(
                f"the reference updates {name} in place, and no such update can be seen. Either the kernel has left it "
                f"out, or it was given a copy. Accepted, in order: {', '.join(names)}"
            )
    return {**changed, **results}


def _tensors_in(actual: Any) -> list[Any]:
    """A list of numbers is one tensor. None in a tuple is an optional result that is absent."""
    if isinstance(actual, tuple) or (isinstance(actual, list) and _holds_tensors(actual)):
        return [tensor for part in actual if part is not None for tensor in _tensors_in(part)]
    return [actual]


def _holds_tensors(items: list[Any]) -> bool:
    return all(_holds_tensors(item) if isinstance(item, list) else hasattr(item, "shape") for item in items)
