"""References that are made from other functions: `nv.reference` and `nv.gradients`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from typing import Any

from npuverify.core.arrays import is_tensor
from npuverify.core.errors import InputError, choices
from npuverify.core.pytorch import import_torch
from npuverify.operators.function.calling import signature_of
from npuverify.operators.function.results import leaves_of

UPSTREAM = "upstream"


def reference(
    function: Callable[..., Any],
    *,
    precision: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | Sequence[str] | None = None,
    platform: str | None = None,
    scratch: Sequence[str] | None = None,
) -> Callable[..., Any]:
    """Give the function these keys of a case. The result can stand wherever the function can.

    `scratch` names the inputs that a kernel may overwrite.
    """
    wrapper = _Wrapper(function)
    given: dict[str, Any] = {"precision": precision, "outputs": outputs, "platform": platform}
    if scratch is not None:
        given["scratch"] = [scratch] if isinstance(scratch, str) else list(scratch)
    wrapper.case_keys |= {key: value for key, value in given.items() if value is not None}
    return wrapper


def gradients(function: Callable[..., Any], of: Sequence[str]) -> Callable[..., Any]:
    """Make the reference for the backward kernel of a torch function. It returns `d_x` for each `x` in `of`.

    It takes the function's arguments and `upstream`, which is the gradient of each float result: a tensor, or a list.
    """
    return _Gradients(function, of)


def case_keys_of(function: Any) -> dict[str, Any]:
    return dict(function.case_keys) if isinstance(function, _Wrapper) else {}


def forward_of(function: Any) -> Callable[..., Any] | None:
    """Return the function whose gradients this one gives, if it comes from `gradients`."""
    while isinstance(function, _Wrapper) and not isinstance(function, _Gradients):
        function = function.function
    return function.function if isinstance(function, _Gradients) else None


def differentiable(returned: Any) -> list[Any]:
    results = leaves_of(list(returned.values()) if isinstance(returned, Mapping) else [returned])
    return [result for result in results if is_tensor(result) and result.is_floating_point()]


class _Wrapper:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(f"cannot use {function!r}. Accepted: a function, or a module of torch")
        update_wrapper(self, function, updated=())
        self.function = function
        self.case_keys: dict[str, Any] = case_keys_of(function)
        self.__signature__ = signature_of(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class _Gradients(_Wrapper):
    def __init__(self, function: Callable[..., Any], of: Sequence[str]) -> None:
        super().__init__(function)
        self.case_keys = {key: value for key, value in self.case_keys.items() if key != "outputs"} | {"arrays": "torch"}
        self.of = [of] if isinstance(of, str) else list(of)
        parameters = list(self.__signature__.parameters.values()) if self.__signature__ else []
        names = [parameter.name for parameter in parameters]
        for name in self.of or [""]:
            if name not in names:
                raise InputError(f"of: the function has no argument {name!r}. {choices(name, names)}")
        if UPSTREAM in names:
            raise InputError(f"the function has an argument called {UPSTREAM}, which is the gradient's own. Rename it")
        parameters.append(inspect.Parameter(UPSTREAM, inspect.Parameter.KEYWORD_ONLY))
        self.__signature__ = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))
        self.__name__ = f"{getattr(self, '__name__', type(function).__name__)}_backward"

    def __call__(self, *args: Any, upstream: Any, **kwargs: Any) -> Any:
        torch = import_torch("nv.gradients")
        assert self.__signature__ is not None
        bound = self.__signature__.bind(*args, upstream=upstream, **kwargs)
        del bound.arguments[UPSTREAM]
        for name in self.of:
            if not (is_tensor(bound.arguments.get(name)) and bound.arguments[name].is_floating_point()):
                raise InputError(f"of: {name} is no tensor of floats, so it has no gradient")
        with torch.enable_grad():
            leaves = {name: bound.arguments[name].detach().requires_grad_() for name in self.of}
            bound.arguments.update({name: leaf.clone() for name, leaf in leaves.items()})  # It may change them.
            results = differentiable(self.function(*bound.args, **bound.kwargs))
            given = leaves_of([upstream])
            shapes = [[list(tensor.shape) for tensor in tensors] for tensors in (given, results)]
            if shapes[0] != shapes[1]:
                raise InputError(f"{UPSTREAM} has the shapes {shapes[0]}. Accepted: those of the results, {shapes[1]}")
            pairs = [(result, one.to(result.dtype)) for result, one in zip(results, given) if result.requires_grad]
            if not pairs:
                raise InputError(f"of: no result depends on {', '.join(self.of)}")
            found = torch.autograd.grad(
                [result for result, _ in pairs],
                list(leaves.values()),
                [one for _, one in pairs],
                materialize_grads=True,
            )
        return {f"d_{name}": gradient for name, gradient in zip(self.of, found)}
