"""The results of a Python kernel as a dump, and the dtypes in which they may arrive."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.core import words
from npuverify.core.arrays import have_same_values, is_tensor, to_numpy, widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.dumps import Dump, DumpedTensor, FileEntry, as_tensor
from npuverify.operators.function.results import declared_as, flattened
from npuverify.run.emulation import Emulation

ACCEPTED = "Accepted: a NumPy array or torch tensor of numbers or booleans"
DTYPES = "dtypes.json"
ORDINARY_FLOATS = ("float16", "bfloat16", "float32", "float64")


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


def may_store_as(dtype: str, name: str, bundle: Bundle) -> bool:
    """Unless the case states a dtype, a Python kernel's result may have a wider one, or that of the case's inputs."""
    case, target = bundle.case, bundle.outputs[name]
    declared = declared_as(name, case.outputs)
    is_stated = not case.arguments or target.before is not None or bool(declared and case.outputs[declared].dtype)
    if is_stated or dtype not in ORDINARY_FLOATS or target.spec.dtype not in ORDINARY_FLOATS:
        return False
    is_wider = dtype_of(dtype).bits > target.spec.type.bits
    return is_wider or any(spec.dtype == dtype for spec in bundle.input_specs.values())


def note_dtypes(bundle: Bundle, outputs: Mapping[str, DumpedTensor], folder: Path) -> None:
    """A raw file does not say that it has another dtype than its golden, so a note beside it does."""
    others = {name: one.dtype for name, one in outputs.items() if one.dtype != bundle.outputs[name].spec.dtype}
    if others:
        (folder / DTYPES).write_text(json.dumps(others))


def specs_in(place: Path, bundle: Bundle) -> dict[str, Spec]:
    """The outputs as the dump at this place holds them."""
    note = place / DTYPES
    try:
        dtypes = msgspec.json.decode(note.read_bytes(), type=dict[str, str]) if note.is_file() else {}
    except msgspec.DecodeError as error:
        raise InputError(f"{note}: {error}. Accepted: a dtype for each output that it names") from None
    return {
        name: replace(spec, dtype=dtypes[name]) if may_store_as(dtypes.get(name, ""), name, bundle) else spec
        for name, spec in bundle.output_specs.items()
    }


def stored_as_in(dumped: DumpedTensor, target: Target) -> Target:
    """The target for a kernel that stores what the dump holds. The reference's own last rounding stays allowed."""
    dtype = dumped.dtype
    if dtype not in ORDINARY_FLOATS or dtype == target.spec.dtype or dtype_of(dtype).bits > target.spec.type.bits:
        return target
    from npuverify.bounds.store import stored_as

    value = widened(target.value.load())

    def with_store(bound: Source | None) -> Target:
        expected = stored_as(dtype, value, None if bound is None else bound.load())
        return Target.of(target.name, replace(target.spec, dtype=dtype), expected)

    stored = with_store(target.bound)
    return replace(
        target,
        spec=stored.spec,
        value=stored.value,
        bound=stored.bound,
        strict_bound=target.strict_bound and with_store(target.strict_bound).bound,
        own=target.own and ArraySource(round_to(target.own.load(), dtype)),
    )
