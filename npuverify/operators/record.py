"""An operator as the rest of npuverify sees it: a record of functions, made from a subclass or from a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.core.dtypes import DTYPES
from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.emulator.machine import Step
from npuverify.emulator.memory import Sparse
from npuverify.operators.call import Arrays, Call
from npuverify.operators.function.libraries import file_of
from npuverify.operators.interface import Inputs, Operator, Tensor, Written
from npuverify.operators.keys import Key
from npuverify.operators.user_code import imports_of, running_user_code
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import DEVICE_RANGES, Device

PLAN_STEP = "step 2, the tiling: define plan(self, device)"
EMULATION_STEP = "step 3: define step(self, core, tile)"

Tiler = Callable[[Call, Device], Plan]
Emulator = Callable[[Call], Step]
Workspace = Callable[[Call, Plan, Inputs], Mapping[str, Sequence[Written]]]

REQUIRED_METHODS = ("inputs", "outputs", "reference")


@dataclass(frozen=True, kw_only=True, eq=False)
class OperatorRecord:
    name: str
    summary: str
    made_from: Any  # the Operator subclass, or the function
    file: Path  # in which that is written
    upstream: str

    dtypes: Sequence[str]
    keys: Mapping[str, Key]  # of a case's `shape`
    inputs: Callable[[Call], Mapping[str, Tensor]]
    outputs: Callable[[Call], Mapping[str, Tensor]]  # none for a function: they are learnt by running it

    reference: Callable[[Call, dict[str, Any]], Any]
    derived: Callable[[Call, Inputs], Mapping[str, np.ndarray | Sparse]]
    widen_inputs: bool
    is_function: bool = False
    arrays: Arrays = "numpy"  # what the reference takes
    independent_axes: Callable[[Call], Sequence[str]] | None = None  # along which the reference takes blocks

    tiling_keys: Sequence[str] = ()  # what a case's `tiling` may set
    tiler: Tiler | None = None
    emulator: Emulator | None = None
    workspace: Workspace | None = None

    @property
    def example_shape(self) -> dict[str, Any]:
        return {name: key.example for name, key in self.keys.items()}

    def running(self) -> AbstractContextManager[None]:
        """This goes around any call of the operator's own code."""
        return running_user_code(self.file)

    def input_specs(self, call: Call) -> dict[str, Spec]:
        with imports_of(self.file):
            return {name: tensor.spec(call.dtype) for name, tensor in self.inputs(call).items()}

    def output_specs(self, call: Call) -> dict[str, Spec]:
        with imports_of(self.file):
            return {name: tensor.spec(call.dtype) for name, tensor in self.outputs(call).items()}

    def require_tiler(self, purpose: str) -> Tiler:
        if self.is_function:
            raise InputError(f"{purpose} needs a tiling, and {self.name} is a function. `split:` in the case gives one")
        if self.tiler is None:
            raise InputError(f"{purpose} needs more of operator {self.name}. It lacks {PLAN_STEP}")
        return self.tiler

    def require_emulator(self, purpose: str) -> Emulator:
        if self.is_function:
            raise InputError(f"{purpose} needs an emulator, and {self.name} is a function, which has none")
        self.require_tiler(purpose)
        if self.emulator is None:
            raise InputError(f"{purpose} needs more of operator {self.name}. It lacks {EMULATION_STEP}")
        return self.emulator


def record_of_subclass(found: object, reference: str) -> OperatorRecord:
    """`reference` is how the user named it."""
    subclass = _checked(found, reference)

    def instance(call: Call) -> Operator:
        return subclass(call.shape, call.dtype)

    def method(name: str) -> Callable[..., Any] | None:
        def bound(call: Call, *arguments: Any) -> Any:
            return getattr(instance(call), name)(*arguments)

        return bound if subclass.defines(name) else None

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
        independent_axes=method("independent_axes") if _reference_takes_blocks(subclass) else None,
        tiling_keys=(*DEVICE_RANGES, *subclass.tile_sizes),
        tiler=method("plan"),
        emulator=(lambda call: instance(call).step) if subclass.defines("plan") and subclass.defines("step") else None,
        workspace=method("workspace"),
    )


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
