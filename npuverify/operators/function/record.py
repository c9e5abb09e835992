"""The record of an operator that is a function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npuverify.core.dtypes import DTYPES
from npuverify.core.tensor import Spec
from npuverify.operators.call import Call, TensorForm
from npuverify.operators.extents import extent_of
from npuverify.operators.function.calling import call_function, member_names
from npuverify.operators.function.libraries import default_arrays, file_of, innermost
from npuverify.operators.function.results import declared_names, named_results
from npuverify.operators.interface import Tensor
from npuverify.operators.record import OperatorRecord

DEFAULT_DTYPE = "float32"


def record_of_function(
    function: Callable[..., Any], *, name: str | None = None, file: Path | None = None
) -> OperatorRecord:
    """What is not given is taken from the function."""
    default = default_arrays(function, file)

    def reference(call: Call, tensors: dict[str, Any]) -> dict[str, Any]:
        # A function that makes its own weights must know the case's dtypes, also when it is given wider ones.
        called = function.for_case(call) if hasattr(type(function), "for_case") else function  # type: ignore
        returned = call_function(called, call, tensors, arrays=call.arrays or default)
        return named_results(returned, declared_names(call), tensors)

    return OperatorRecord(
        name=name or _name_of(function),
        summary=(inspect.getdoc(innermost(function)) or "").partition("\n")[0],
        made_from=function,
        file=file or file_of(function),
        upstream="",
        dtypes=(DEFAULT_DTYPE, *(dtype for dtype in DTYPES if dtype != DEFAULT_DTYPE)),
        keys={},
        inputs=_inputs,
        outputs=lambda call: {},
        reference=reference,
        derived=lambda call, inputs: {},
        widen_inputs=True,
        is_function=True,
        arrays=default,
    )


def _name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__name__") else innermost(function)
    return getattr(named, "__name__", type(named).__name__).replace("<", "").replace(">", "")


def _inputs(call: Call) -> dict[str, Tensor]:
    forms: dict[str, TensorForm] = {}
    for name, form in call.arguments.items():
        if isinstance(form, tuple):
            forms |= dict(zip(member_names(name, len(form)), form))
        elif form is not None:
            forms[name] = form
    return {name: Tensor.of(_spec(form, call)) for name, form in forms.items()}


def _spec(form: TensorForm, call: Call) -> Spec:
    shape = tuple(extent_of(extent, call.shape) for extent in form.shape)
    names = [extent if isinstance(extent, str) and extent.isidentifier() else None for extent in form.shape]
    return Spec(dtype=form.dtype or call.dtype, shape=shape, axes=axis_names(names), layout=form.layout)


def axis_names(names: list[str | None]) -> tuple[str, ...]:
    """An axis with no name, or with an earlier axis's, is called by its number. With no name at all there are none."""
    if not any(names):
        return ()
    return tuple(name if name and name not in names[:axis] else f"axis{axis}" for axis, name in enumerate(names))
