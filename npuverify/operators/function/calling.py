"""Calling a function with a case's tensors and attributes."""

import inspect
import re
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError, choices
from npuverify.core.pytorch import import_torch
from npuverify.operators.call import Arrays, Call

POSITIONAL = re.compile(r"arg(0|[1-9][0-9]*)")
DTYPE_TEXT = re.compile(r"(torch|numpy)\.(\w+)")
RESULT = re.compile(r"out(_[0-9]+)?")
BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def call_function(function: Callable[..., Any], call: Call, tensors: dict[str, Any], *, arrays: Arrays) -> Any:
    """`tensors` has a list's members under their own names: parts_0, parts_1. It is left as the call leaves it."""
    arguments = arguments_of(call, tensors, arrays=arrays)
    returned = call_with(function, arguments)
    tensors.update(members_now(call, arguments))
    return returned


def arguments_of(call: Call, tensors: Mapping[str, Any], *, arrays: Arrays) -> dict[str, Any]:
    return grouped(call, tensors) | {name: _attribute(value, arrays) for name, value in call.attrs.items()}


def call_with(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Those called arg0, arg1 and so on go by position, and the rest by name."""
    by_keyword = dict(arguments)
    by_position = _take_positional(by_keyword)
    signature = signature_of(function)
    if signature is not None:  # One that is written in C checks for itself.
        by_position += [by_keyword.pop(name) for name in _leading_names(signature, len(by_position), by_keyword)]
        _check_arguments(signature, len(by_position), list(by_keyword))
    return function(*by_position, **by_keyword)


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """A module of torch has the signature of its `forward`."""
    is_module = any(base.__module__ == "torch.nn.modules.module" for base in type(function).__mro__)
    try:
        return inspect.signature(function.forward if is_module else function)  # type: ignore[attr-defined]
    except (ValueError, TypeError):
        return None


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """Name the first parameters. If any has no name that a case could use, all are arg0, arg1 and so on."""
    signature = signature_of(function)
    parameters = list(signature.parameters.values())[:count] if signature else []
    names = [one.name for one in parameters if one.kind in BY_POSITION and one.name.isascii()]
    is_usable = len(names) == count and not any(POSITIONAL.fullmatch(name) or RESULT.fullmatch(name) for name in names)
    return names if is_usable else [f"arg{position}" for position in range(count)]


def member_names(name: str, count: int) -> list[str]:
    """Name the tensors in a list."""
    return [f"{name}_{index}" for index in range(count)]


def members_now(call: Call, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A function may have replaced a member of a list, as in `parts[0] = parts[0] * 2`."""
    members: dict[str, Any] = {}
    for name, form in call.arguments.items():
        if isinstance(form, tuple) and len(arguments[name]) == len(form):
            members |= zip(member_names(name, len(form)), arguments[name])
    return members


def grouped(call: Call, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Arrange the tensors by argument: lists are put together, and an absent one is None."""
    if not call.arguments:
        return dict(tensors)
    arguments: dict[str, Any] = {}
    for name, form in call.arguments.items():
        if isinstance(form, tuple):
            arguments[name] = [tensors[member] for member in member_names(name, len(form))]
        else:
            arguments[name] = None if form is None else tensors[name]
    return arguments


def attribute_as_data(value: Any) -> Any:
    """A case holds numbers, text, bools, None, and lists or tuples of them. A dtype becomes text."""
    if isinstance(value, list):
        return [attribute_as_data(item) for item in value]
    if isinstance(value, tuple):
        return tuple(attribute_as_data(item) for item in value)
    if isinstance(value, np.generic):
        return attribute_as_data(value.item())
    if isinstance(value, np.dtype) or (inspect.isclass(value) and issubclass(value, np.generic)):
        return f"numpy.{np.dtype(value).name}"
    if type(value).__module__ == "torch" and DTYPE_TEXT.fullmatch(str(value)):
        return str(value)
    if value is not None and not isinstance(value, bool | int | float | str):
        raise InputError(
            f"cannot use a {type(value).__name__}. Accepted: numbers, text, booleans, lists, null, a dtype"
        )
    return value


def _attribute(value: Any, arrays: Arrays) -> Any:
    """The function gets a fresh copy, which it may change. Text such as `torch.float16` becomes the dtype."""
    if isinstance(value, list):
        return [_attribute(item, arrays) for item in value]
    if isinstance(value, tuple):
        return tuple(_attribute(item, arrays) for item in value)
    if isinstance(value, Mapping):
        return {key: _attribute(item, arrays) for key, item in value.items()}
    named = DTYPE_TEXT.fullmatch(value) if isinstance(value, str) else None
    return _named_dtype(named[1], named[2], arrays) if named else value


def _named_dtype(library: str, name: str, arrays: Arrays) -> Any:
    if arrays == "numpy":
        return dtype_of(name).numpy
    torch = import_torch(f"the attribute {library}.{name}")
    found = getattr(torch, name, None)
    if not isinstance(found, torch.dtype | torch.memory_format | torch.layout):
        dtypes = [other for other, value in vars(torch).items() if isinstance(value, torch.dtype)]
        raise InputError(f"attrs: {library}.{name} is no dtype of torch. {choices(name, dtypes)}")
    return found


def _take_positional(arguments: dict[str, Any]) -> list[Any]:
    """Remove arg0, arg1 and so on, and return them in order."""
    count = sum(1 for name in arguments if POSITIONAL.fullmatch(name))
    names = [f"arg{index}" for index in range(count)]
    for name in names:
        if name not in arguments:
            raise InputError(f"{name} is missing, and a later argument goes by position. Give it under inputs or attrs")
    return [arguments.pop(name) for name in names]


def _leading_names(signature: inspect.Signature, start: int, given: Mapping[str, Any]) -> list[str]:
    """A decorator or a parameter before `/` may take these only by position."""
    parameters = list(signature.parameters.values())[start:]
    return [one.name for one in takewhile(lambda one: one.kind in BY_POSITION and one.name in given, parameters)]


def _check_arguments(signature: inspect.Signature, positional: int, keywords: list[str]) -> None:
    parameters = signature.parameters.values()
    accepted = [parameter.name for parameter in parameters if parameter.kind in BY_KEYWORD]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for name in keywords:
            if name not in accepted:
                raise InputError(
                    f"the function has no argument {name!r}. {choices(name, accepted)}; or arg0, arg1, ... by position"
                )
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError as error:
        raise InputError(
            f"the function cannot be called: {error}. It takes ({', '.join(signature.parameters)}). "
            "Give tensors under `inputs`, and other values under `attrs`"
        ) from None
