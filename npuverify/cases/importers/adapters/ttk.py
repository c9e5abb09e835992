"""The goldens of TTK, run without TTK."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.cases.importers.adapters.absent import standing_in
from npuverify.cases.importers.adapters.code import keywords_for, members_of, run_file
from npuverify.core.arrays import to_numpy, to_torch
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.operators.user_code import UserFile

DTYPE_PACKAGES = {
    "ml_dtypes": ("bfloat16", "int4", "float8_e4m3fn", "float8_e5m2"),
    "en_dtypes": ("hifloat8", "float8_e8m0", "float4_e2m1", "float4_e1m2"),
}


class KernelGolden:
    """The golden of a kernel takes NumPy arrays by position, and attributes by keyword."""

    def __init__(
        self,
        file: Path,
        *,
        function: str,
        inputs: list[str],
        results: Sequence[int] = (),
        spec: str | None = None,
        spec_file: Path | None = None,
        input_maker: str | None = None,
        input_maker_file: Path | None = None,
    ) -> None:
        """`results` are the positions of the results that the case has an output for, if it states its outputs."""
        self.inputs = inputs
        self.results = results
        self.golden = _function_in(file, function)
        self.spec = _defined_in(_loaded(spec_file), spec) if spec and spec_file else None
        if input_maker and input_maker_file:
            self.input_maker = _function_in(input_maker_file, input_maker)

    def __call__(self, /, **arguments: Any) -> Any:
        return members_of(self.for_each_output(**arguments)) if self.results else self._call(self.golden, arguments)

    def for_each_output(self, /, **arguments: Any) -> list[Any]:
        """An output for which the golden gives no result gets None."""
        returned = [_in_a_known_dtype(result) for result in _flattened(self._call(self.golden, arguments))]
        return [returned[position] if position < len(returned) else None for position in self.results]

    def prepare(self, /, **arguments: Any) -> dict[str, Any]:
        """The input maker returns all the inputs in order. The members of a list may stand in line."""
        returned = self._call(self.input_maker, arguments)
        if returned is None:
            return {name: arguments[name] for name in self.inputs}
        made = [np.asarray(each) if np.isscalar(each) else _in_a_known_dtype(each) for each in _flattened(returned)]
        inputs: dict[str, Any] = {}
        for name in self.inputs:
            if made and isinstance(arguments[name], list):
                inputs[name] = [made.pop(0) for _ in arguments[name]]
            elif made:
                inputs[name] = made.pop(0)
        return inputs

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        arrays = [arguments[name] for name in self.inputs]
        keywords = {name: value for name, value in arguments.items() if name not in self.inputs}
        with _in_place_of_ttk():
            return function(*arrays, **keywords_for(function, keywords))


class ApiGolden(KernelGolden):
    """The golden of an API takes the API's arguments in order, with the tensors that the API is to write."""

    def prepare(self, /, **arguments: Any) -> dict[str, Any]:
        """Its input maker changes the tensors in place."""
        self._call(self.input_maker, arguments)
        return {}

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        keywords = dict(arguments)
        in_numpy = any(isinstance(each, np.ndarray) for value in arguments.values() for each in members_of(value))
        keywords |= {name: _blank(form, in_numpy) for name, form in keywords.pop("output_tensors").items()}
        parameters = inspect.signature(function).parameters.values()
        positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        defaults = [None if each.default is each.empty else each.default for each in positional]
        ordered = [keywords.pop(name, default) for name, default in zip(self.inputs, defaults)]
        with _in_place_of_ttk():
            return function(*ordered, **keywords_for(function, keywords))


@contextmanager
def _in_place_of_ttk() -> Iterator[None]:
    """Goldens import a few helpers from `ttk.utilities`."""
    known: dict[str, Any] = {
        f"numpy_{name}": lambda package=package, name=name: getattr(import_module(package), name)
        for package, names in DTYPE_PACKAGES.items()
        for name in names
    }
    known["numpy_to_torch_tensor"] = lambda array: None if array is None else to_torch(array)
    known["torch_to_numpy_tensor"] = lambda tensor: None if tensor is None else to_numpy(tensor)
    with standing_in(["ttk"], known):
        yield


def _loaded(file: Path) -> UserFile:
    with _in_place_of_ttk():
        return run_file(file.resolve())


def _defined_in(code: UserFile, dotted: str) -> Any:
    found: Any = code.module
    for name in dotted.split("."):
        if not hasattr(found, name):
            raise InputError(f"{code.path} registers {dotted}, and does not define it")
        found = getattr(found, name)
    return found


def _function_in(file: Path, dotted: str) -> Callable[..., Any]:
    code = _loaded(file)
    found = _defined_in(code, dotted)
    if isinstance(found, str | type):
        raise InputError(f"{dotted} is a class or the name of an API. Accepted: a function")
    return code.running()(found)


def _flattened(returned: Any) -> list[Any]:
    if isinstance(returned, list | tuple):
        return [each for part in returned for each in _flattened(part)]
    return [returned]


def _in_a_known_dtype(array: Any) -> Any:
    """float32 holds every value of the types of en_dtypes."""
    is_foreign = isinstance(array, np.ndarray) and array.dtype.type.__module__.startswith("en_dtypes")
    return array.astype(np.float32) if is_foreign else array


def _blank(form: Any, in_numpy: bool) -> Any:
    if isinstance(form, list):
        return [_blank(member, in_numpy) for member in form]
    if form is None:
        return None
    zeros = np.zeros(form["shape"], dtype_of(form["dtype"]).numpy)
    return zeros if in_numpy else to_torch(zeros)
