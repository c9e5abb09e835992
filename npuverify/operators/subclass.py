"""The record of an operator that is written as a subclass of `Operator`."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from npuverify.core.dtypes import DTYPES
from npuverify.core.errors import InputError
from npuverify.emulator.machine import Step
from npuverify.operators.call import Call
from npuverify.operators.interface import Inputs, Operator, Tensor, Written
from npuverify.operators.record import OperatorRecord
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import Device

REQUIRED_METHODS = ("inputs", "outputs", "reference")


def record_of_subclass(found: object, reference: str) -> OperatorRecord:
    """`reference` is how the user named it."""
    subclass = _checked(found, reference)

    def instance(call: Call) -> Operator:
        return subclass(call.shape, call.dtype)

    def tiler(call: Call, device: Device) -> Plan:
        return instance(call).plan(device)

    def emulator(call: Call) -> Step:
        return instance(call).step

    def workspace(call: Call, plan: Plan, tensors: Inputs) -> Mapping[str, Sequence[Written]]:
        return instance(call).workspace(plan, tensors)

    def independent_axes(call: Call) -> Sequence[str]:
        return instance(call).independent_axes()

    return OperatorRecord(
        name=subclass.name,
        summary=inspect.cleandoc(subclass.__doc__ or "").partition("\n")[0],
        made_from=subclass,
        file=file_of(subclass),
        upstream=subclass.upstream,
        dtypes=subclass.dtypes,
        keys=subclass.keys(),
        inputs=lambda call: _tensors(instance(call).inputs(), "inputs"),
        outputs=lambda call: _tensors(instance(call).outputs(), "outputs"),
        reference=lambda call, inputs: instance(call).reference(**inputs),
        derived=lambda call, inputs: instance(call).derived(inputs),
        widen_inputs=subclass.widen_inputs,
        independent_axes=independent_axes if _reference_takes_blocks(subclass) else None,
        tile_sizes=subclass.tile_sizes,
        tiler=tiler if subclass.defines("plan") else None,
        emulator=emulator if subclass.defines("plan") and subclass.defines("step") else None,
        workspace=workspace if subclass.defines("workspace") else None,
    )


def file_of(code: type) -> Path:
    """Where a class is written. One typed at a prompt or in a notebook gets a name that no file has."""
    module = sys.modules.get(code.__module__)
    return Path(getattr(module, "__file__", None) or "<interactive>.py")


def _tensors(declared: Mapping[str, Tensor], method: str) -> Mapping[str, Tensor]:
    for name, tensor in declared.items():
        if not isinstance(tensor, Tensor):
            raise InputError(
                f"{method}() gives {name} as {type(tensor).__name__}. Accepted: a Tensor. Give each member of a list a "
                "name of its own, and leave out a tensor that is absent"
            )
    return declared


def _reference_takes_blocks(subclass: type[Operator]) -> bool:
    """A class that replaces its parent's `reference` does not inherit what the parent said of its own."""
    for base in subclass.__mro__:
        if "independent_axes" in vars(base):
            return base is not Operator
        if "reference" in vars(base):
            break
    return False


def _checked(found: object, reference: str) -> type[Operator]:
    if not (inspect.isclass(found) and issubclass(found, Operator) and isinstance(getattr(found, "name", None), str)):
        raise InputError(f"{reference} is {found!r}. Accepted: a subclass of npuverify.Operator that has a `name`")
    missing = [f"{method}()" for method in REQUIRED_METHODS if not found.defines(method)]
    if missing:
        raise InputError(f"operator {found.name} lacks part of step 1: define {', '.join(missing)}")
    if isinstance(accumulator := getattr(found, "accumulator", None), str):
        line = f"precision: {{compute: {accumulator}, accumulate: {accumulator}}}"
        raise InputError(
            f"operator {found.name} sets `accumulator`, which is not used. Remove it, and give its cases `{line}`"
        )
    if not found.dtypes or any(dtype not in DTYPES for dtype in found.dtypes):
        accepted = ", ".join(DTYPES)
        raise InputError(f"operator {found.name} has dtypes = {found.dtypes!r}. Accepted: a tuple of {accepted}")
    return found
