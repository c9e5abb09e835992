"""Goldens for arrays in memory."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.bundle.write import write_bundle
from npuverify.cases.inputs import with_upstream
from npuverify.cases.model import Case
from npuverify.cases.names import default_name
from npuverify.cases.suite import load_case
from npuverify.core.arrays import is_tensor
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError, choices
from npuverify.operators.call import Argument, TensorForm
from npuverify.operators.function.calling import attribute_as_data, member_names, positional_names
from npuverify.operators.function.libraries import library_of
from npuverify.run.generate.build import build
from npuverify.run.judge.arrays import as_array, as_input


def generate(
    case: Case | Mapping[str, Any] | str | PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    folder: str | PathLike[str] | None = None,
) -> Bundle:
    """Make the golden for a case, which is a `Case`, a case file or a dict of the same form.

    `inputs` holds NumPy arrays or torch tensors to use in place of generated ones. Floats are rounded to the dtype that
    the case declares. For a function they need no entry in the case, and may be lists of tensors, or None: each then
    keeps its own dtype, except that float64 takes the case's `dtype` if it states one.

    With `folder`, the bundle is also written there. Raises InputError for whatever cannot be generated.
    """
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"inputs is a {type(inputs).__name__}. Accepted: a dict of arrays by name")
    if not isinstance(folder, str | PathLike | None):
        raise InputError(f"folder is a {type(folder).__name__}. Accepted: a path")
    states_dtype = not isinstance(case, Mapping) or "dtype" in case
    loaded = case if isinstance(case, Case) else load_case(case)
    tensors = dict(inputs or {})
    if loaded.operator.is_function and tensors:
        loaded = _with_arguments(loaded, tensors, states_dtype=states_dtype)
        tensors = _by_tensor(tensors)
    specs = loaded.input_specs
    for name in tensors:
        if name not in specs:
            raise InputError(f"{loaded.operator.name} has no input {name!r}. {choices(name, specs)}")
    given = {name: as_input(name, tensor, specs[name]).copy() for name, tensor in tensors.items()}
    bundle = build(with_upstream(loaded, given), given)
    if folder is not None:
        write_bundle(bundle, Path(folder))
    return replace(bundle, given=tensors)


def expect(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Bundle:
    """Make the golden for `function(*args, **kwargs)`, where the arguments are those of the kernel, in its dtypes.

    Tensors and lists of them are the inputs, and are left as they are. The function gets copies on the CPU. Any
    other argument is a number, text, a bool, None, a dtype, or a list or tuple of those.
    """
    if not callable(function) or isinstance(function, type):
        raise InputError(f"cannot expect {function!r}. Accepted: a function, and then its arguments")
    arguments = dict(zip(positional_names(function, len(args)), args))
    if twice := arguments.keys() & kwargs.keys():
        raise InputError(f"{min(twice)} is given by position and by name. Accepted: each argument once")
    arguments |= kwargs
    inputs = {name: value for name, value in arguments.items() if _is_array(value) or _is_list_of_arrays(value)}
    attrs = {name: attribute_as_data(value) for name, value in arguments.items() if name not in inputs}
    tensors = _by_tensor(inputs).values()
    arrays = "torch" if any(map(is_tensor, tensors)) else library_of(function) or ("numpy" if tensors else None)
    case = replace(load_case({"op": function}), attrs=attrs, arrays=arrays)
    case = _with_arguments(case, inputs, states_dtype=False)
    return generate(replace(case, name=default_name(case)), inputs=inputs)


def _with_arguments(case: Case, inputs: Mapping[str, Any], *, states_dtype: bool) -> Case:
    """Give the case an entry for each array that has none."""
    dtypes = [dtype_of(as_array(tensor).dtype) for tensor in _by_tensor(inputs).values()]
    dtype = case.dtype
    if not states_dtype and not case.arguments:
        dtype = next((found.name for found in dtypes if not found.is_whole), case.dtype)

    def form_of(tensor: Any) -> TensorForm:
        array = as_array(tensor)
        takes_cases = states_dtype and array.dtype == np.float64 and dtype_of(dtype).is_float
        return TensorForm(shape=array.shape, dtype=None if takes_cases else dtype_of(array.dtype).name)

    arguments: dict[str, Argument] = dict(case.arguments)
    specs = case.input_specs
    for name, value in inputs.items():
        if not isinstance(name, str) or not name.isidentifier() or name in case.attrs:
            raise InputError(f"cannot call an input {name!r}. Accepted: a plain name that is not under `attrs`")
        if value is None:
            arguments[name] = None
        elif name not in specs and not arguments.get(name):
            arguments[name] = tuple(map(form_of, value)) if _is_list_of_arrays(value) else form_of(value)
    return replace(case, dtype=dtype, arguments=arguments)


def _by_tensor(inputs: Mapping[str, Any]) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for name, value in inputs.items():
        if _is_list_of_arrays(value):
            tensors |= dict(zip(member_names(name, len(value)), value))
        elif value is not None:
            tensors[name] = value
    return tensors


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _is_list_of_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_array, value))
