"""`prepare`: a function of the user's that makes generated inputs valid, by sorting or normalising them, say."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.arrays import to_numpy, to_torch, widened
from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError, choices
from npuverify.core.holding import check_holds
from npuverify.core.pytorch import import_torch
from npuverify.core.tensor import Spec
from npuverify.operators.call import Arrays
from npuverify.operators.function.calling import arguments_of, call_with, grouped, member_names, members_now
from npuverify.operators.function.libraries import default_arrays
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code.errors import wrap_user_errors
from npuverify.operators.user_code.modules import imports_of


def prepared(case: Case, reference: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The function is called as a reference is, but with only those arguments that it takes.

    It returns some inputs by name, or all of them in order, or nothing if it has changed them in place.
    """
    function, file = function_in_file(reference)
    arrays = case.arrays or default_arrays(function, file)
    with wrap_user_errors(file), imports_of(file), seeded(case.seed, arrays):
        convert = to_torch if arrays == "torch" else np.array
        tensors = {name: convert(widened(values)) for name, values in inputs.items()}
        arguments = arguments_of(case.call, tensors, arrays=arrays)
        returned = call_with(function, _taken_by(function, arguments))
    changed = members_now(case.call, arguments) | _by_tensor(returned, list(grouped(case.call, tensors)), tensors)
    specs = case.input_specs
    for name in changed:
        if name not in specs:
            raise InputError(f"prepare returned {name!r}, which is no input. {choices(name, specs)}")
    return {name: _stored(name, to_numpy(tensor), specs[name]) for name, tensor in (tensors | changed).items()}


def _taken_by(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters or name.startswith("arg")}


def _by_tensor(returned: Any, names: list[str], inputs: Mapping[str, Any]) -> dict[str, Any]:
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        ordered = returned if isinstance(returned, list | tuple) else [returned]
        if len(ordered) != len(names):
            accepted = f"a dict by name, or one value for each of {', '.join(names)}"
            raise InputError(f"prepare returned {len(ordered)} values. Accepted: {accepted}")
        returned = dict(zip(names, ordered))
    tensors: dict[str, Any] = {}
    for name, value in returned.items():
        if isinstance(value, list | tuple) and name not in inputs:
            tensors |= dict(zip(member_names(name, len(value)), value))
        elif value is not None:
            tensors[name] = value
    return tensors


def _stored(name: str, values: np.ndarray, spec: Spec) -> np.ndarray:
    if values.shape != spec.shape:
        raise InputError(f"prepare gave {name} shape {list(values.shape)}. Accepted: {list(spec.shape)}, as declared")
    check_holds(values, spec.dtype, source="prepare", name=name)
    return np.array(round_to(values, spec.dtype), order="C")


@contextmanager
def seeded(seed: int, arrays: Arrays) -> Iterator[None]:
    """It may draw random numbers. The generators are left as they were."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if arrays == "torch":
            torch = import_torch("prepare")
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(seed)
        yield
