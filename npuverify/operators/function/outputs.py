"""Recording a function, and learning its outputs from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from npuverify.core import words
from npuverify.core.arrays import have_same_values
from npuverify.core.dtypes import FLOAT32, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected, value_of
from npuverify.core.machine import physical_memory
from npuverify.core.tensor import Spec
from npuverify.operators.call import Call, OutputForm
from npuverify.operators.function.record import DEFAULT_DTYPE, axis_names
from npuverify.operators.function.results import check_results_agree, declared_as, is_scratch_arithmetic
from npuverify.operators.interface import Inputs
from npuverify.operators.record import OperatorRecord
from npuverify.recording.record import ATTRIBUTE_STEP, Recording, record, record_once
from npuverify.recording.tape import mapped

BYTES_PER_RESULT_ELEMENT = 24  # at the least: its value and its error in float64, and both as they are stored


@dataclass
class _Function:
    """A function in the form that is recorded: tensors by name in, and results by name out."""

    operator: OperatorRecord
    call: Call
    updated: list[str] = field(default_factory=list)  # inputs that are outputs, although it does not return them
    stated: dict[str, Expected] = field(default_factory=dict)  # each `Expected` of its latest call

    def __call__(self, tensors: dict[str, Any]) -> dict[str, Any]:
        results = self.operator.reference(self.call, tensors)
        self.stated = {name: result for name, result in results.items() if isinstance(result, Expected)}
        values = {name: value_of(result) for name, result in results.items()}
        for name, value in values.items():
            _check_size(name, tuple(getattr(value, "shape", ())))
        return values | {name: tensors[name] for name in self.updated}


@dataclass(frozen=True, kw_only=True)
class RecordedFunction:
    recording: Recording  # It has a result for each output.
    function: _Function
    specs: Mapping[str, Spec]
    scratch: tuple[str, ...]  # inputs that the reference changes on its way, and that a kernel may change too


def recorded_function(
    operator: OperatorRecord, call: Call, inputs: Inputs, *, scratch: tuple[str, ...] = (), is_checked: bool = True
) -> RecordedFunction:
    """An input that the function updates is an output too, unless it is `scratch`.

    Without `is_checked` it runs only once, which is enough for a function that has been recorded before.
    """
    function = _Function(operator, call)
    arrays = call.arrays or operator.arrays
    if is_checked:
        nudged = mapped(dict(call.attrs), _float32_rounds, lambda value: value * (1 - ATTRIBUTE_STEP))
        twin = _Function(operator, replace(call, attrs=nudged)) if nudged != call.attrs else None
        recording = record(function, inputs, arrays, nudged=twin)
    else:
        recording = record_once(function, inputs, arrays)
    check_results_agree(recording.own, recording.own_updates)
    changed = [name for name in recording.own_updates if name not in recording.own and not declared_as(name, scratch)]
    function.updated = [name for name in changed if _is_an_output(name, recording)]
    recording = replace(
        recording,
        own={**recording.own, **{name: recording.own_updates[name] for name in function.updated}},
        results={
            **recording.results,
            **{name: recording.updates[name] for name in function.updated if name in recording.updates},
        },
    )
    if recording.results.keys() != recording.own.keys() and not recording.refusal:
        recording = recording.refused("it changes its arrays in a way that cannot be seen")
    if not recording.own:
        raise InputError("the function returns nothing, and changes none of its arguments")
    input_specs = operator.input_specs(call)
    specs = {name: _output_spec(name, result, recording, input_specs, call) for name, result in recording.own.items()}
    left_out = tuple(name for name in changed if name not in function.updated)
    return RecordedFunction(recording=recording, function=function, specs=specs, scratch=left_out)


def form_of(name: str, call: Call) -> OutputForm:
    declared = declared_as(name, call.outputs)
    return call.outputs[declared] if declared else OutputForm()


def _float32_rounds(value: Any) -> bool:
    return isinstance(value, float) and abs(value) < FLOAT32.largest and float(np.float32(value)) != value


def _is_an_output(name: str, recording: Recording) -> bool:
    """An argument that the function also returns is judged as that result."""
    if any(have_same_values(recording.own_updates[name], result) for result in recording.own.values()):
        return False
    return name not in recording.updates or not is_scratch_arithmetic(recording.updates[name], name, recording.graph)


def _output_spec(name: str, result: np.ndarray, recording: Recording, inputs: Mapping[str, Spec], call: Call) -> Spec:
    form = form_of(name, call)
    in_place = inputs.get(name)
    return Spec(
        dtype=form.dtype or (in_place.dtype if in_place else _natural_dtype(result, recording, inputs, call)),
        shape=result.shape,
        axes=_axes(result.shape, inputs, call),
        layout=in_place.layout if in_place and form.layout == "ND" else form.layout,
        capacity=form.capacity,
    )


def _natural_dtype(result: np.ndarray, recording: Recording, inputs: Mapping[str, Spec], call: Call) -> str:
    """Return the dtype that the function gives, unless that says nothing of the kernel. A float then has the case's.

    It says nothing if the function did not get the case's dtypes, or if one constant has made everything float64.
    """
    own = dtype_of(result.dtype)
    case = dtype_of(call.dtype)
    is_wide = own.format is not None and own.format.unit < FLOAT32.unit
    kinds = [dtype_of(dtype) for dtype in {spec.dtype for spec in inputs.values()}]
    has_wide_input = any(kind.format is own.format for kind in (case, *kinds))
    lacking = [kind for kind in kinds if kind.is_float and kind.is_encoded]
    is_stand_in = any(kind.numpy == own.numpy or (not kind.is_native and own.name == "float32") for kind in lacking)
    if own.is_whole or (own.bits <= 8 and not is_stand_in):
        return own.name
    if not (recording.ran_as or is_stand_in or (is_wide and not has_wide_input)):
        return own.name
    is_double = case.name in ("float64", "complex128")
    if own.is_complex:
        return "complex128" if is_double else "complex64"
    if case.is_float:
        return case.name
    return "float64" if is_double else DEFAULT_DTYPE


def _axes(shape: tuple[int, ...], inputs: Mapping[str, Spec], call: Call) -> tuple[str, ...]:
    """Name the axes after an input of the same shape, or else by their extents, where only one name has each."""
    alike = {spec.axes for spec in inputs.values() if spec.shape == shape and spec.axes}
    if len(alike) == 1:
        return alike.pop()
    candidates = [[name for name, value in call.shape.items() if value == extent] for extent in shape]
    return axis_names([names[0] if len(names) == 1 else None for names in candidates])


def _check_size(name: str, shape: tuple[int, ...]) -> None:
    """A view costs the function nothing, however large it is."""
    needed = BYTES_PER_RESULT_ELEMENT * prod(shape)
    if needed > physical_memory():
        raise InputError(
            f"output {name} has shape {list(shape)}, and needs {words.size(needed)} of memory; "
            f"this machine has {words.size(physical_memory())}"
        )
