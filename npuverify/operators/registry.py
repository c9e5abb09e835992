"""Finding an operator: built in, installed under the `npuverify.operators` entry point, in a file, or in a library."""

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from npuverify.core.errors import InputError, choices
from npuverify.operators.function.libraries import is_library_name, torch_or_numpy
from npuverify.operators.function.record import record_of_function
from npuverify.operators.interface import Operator
from npuverify.operators.record import OperatorRecord, record_of_subclass
from npuverify.operators.user_code import UserFile, file_and_name, is_path, load_file, loaded_file, wrap_user_errors

ENTRY_POINT = "npuverify.operators"
BUILT_IN = {
    "msda": "Msda",
    "msda_grad": "MsdaGrad",
    "scatter_add_grad": "ScatterAddGrad",
    "reflection_pad3d_grad": "ReflectionPad3dGrad",
    "subm_sparse_conv3d": "SubmSparseConv3d",
    "causal_conv1d": "CausalConv1d",
}

_records: dict[str, OperatorRecord] = {}
_files: dict[str, UserFile] = {}  # from which those in files were taken
_namesakes = count(1)
_registered: dict[int, str] = {}  # the `op` of each class or function that was given as an object


def operator_names() -> list[str]:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT).names - BUILT_IN.keys()
    return [*BUILT_IN, *sorted(installed)]


def find_operator(op: str) -> OperatorRecord:
    """`op` is a name, or `FILE.py` or `FILE.py:name`, which runs that file."""
    was_run_again = op in _files and loaded_file(_files[op].path) is not _files[op]
    if op not in _records or was_run_again:
        _records[op] = _load(op)
    return _records[op]


def find_current_operator(op: str) -> OperatorRecord:
    """Unlike `find_operator`, this runs a file again if it has been edited."""
    if op in _files:
        load_file(_files[op].path)
    return find_operator(op)


def is_operator_class(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, Operator)


def register(code: Callable[..., Any]) -> str:
    """Return the `op` by which a case names a class or a function that is already loaded."""
    if id(code) in _registered:
        return _registered[id(code)]
    name = getattr(code, "__name__", type(code).__name__)
    record = record_of_subclass(code, name) if inspect.isclass(code) else record_of_function(code)
    if record.name in BUILT_IN and find_operator(record.name).made_from is code:
        return record.name
    op = f"{record.file.resolve()}:{name}"
    if op in _records:  # a namesake from the same file must not take over the cases of the first
        op += f"#{next(_namesakes)}"
    _records[op] = record
    _registered[id(code)] = op
    return op


def forget(code: Callable[..., Any]) -> None:
    """Release a function that was made for one golden, since it holds on to tensors."""
    _records.pop(_registered.pop(id(code), ""), None)


def function_in_file(reference: str) -> tuple[Callable[..., Any], Path]:
    """Load `FILE.py:function`, and return it with its file."""
    if not is_path(reference):
        raise InputError(f"cannot use {reference!r}. Accepted: FILE.py:function")
    file, wanted = file_and_name(reference)
    return _named_in(load_file(file).module, file, wanted), file


def _load(op: str) -> OperatorRecord:
    if op in BUILT_IN:
        return record_of_subclass(getattr(importlib.import_module(f"npuverify.operators.{op}"), BUILT_IN[op]), op)
    if is_path(op):
        return _from_file(op)
    if is_library_name(op):
        return record_of_function(torch_or_numpy(op), name=op.rpartition(".")[2])
    return record_of_subclass(_from_entry_point(op), op)


def _from_entry_point(name: str) -> object:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT, name=name):
        package = importlib.util.find_spec(entry.module.partition(".")[0])
        file = package.origin if package and package.origin else entry.module
        with wrap_user_errors(file):
            return entry.load()
    raise InputError(
        f"unknown operator {name!r}. {choices(name, operator_names())}, or the path of a .py file "
        "(FILE.py:function), or a name under torch or numpy (torch.softmax)"
    )


def _from_file(op: str) -> OperatorRecord:
    file, wanted = file_and_name(op)
    loaded = load_file(file)
    found = _named_in(loaded.module, file, wanted)
    _files[op] = loaded
    if inspect.isclass(found):
        return replace(record_of_subclass(found, op), file=file)
    return record_of_function(found, name=wanted or None, file=file)


def _named_in(module: ModuleType, file: Path, wanted: str) -> Callable[..., Any]:
    """With no name, take the file's only Operator subclass, or else its only public function."""
    own = {name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__}
    classes = [name for name, value in own.items() if is_operator_class(value)]
    functions = [name for name, value in own.items() if inspect.isfunction(value) and not name.startswith("_")]
    candidates = classes or functions
    name = candidates[0] if not wanted and len(candidates) == 1 else wanted
    if not callable(vars(module).get(name)):
        lacking = f" (it has no {wanted!r})" if wanted else ""
        raise InputError(
            f"{file}: name one Operator subclass or function, as {file.name}:NAME{lacking}. "
            f"{choices(wanted, [*classes, *functions])}"
        )
    return vars(module)[name]
