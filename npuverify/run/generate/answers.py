"""The right answer for each output. A reference states it, or else it comes from the reference's recording."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.core import words
from npuverify.core.arrays import to_numpy, widened
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected, value_of
from npuverify.core.joining import Reserve
from npuverify.core.precision import Precision
from npuverify.core.target import Answer
from npuverify.core.tensor import Spec, same_order
from npuverify.operators.call import Indices
from npuverify.operators.interface import Inputs
from npuverify.run.generate.blocks import Ranges, independent_axes
from npuverify.tiling.platforms import PLATFORMS

if TYPE_CHECKING:
    from npuverify.recording.record import Recording


@dataclass(frozen=True, kw_only=True)
class Output:
    spec: Spec
    stated: Expected | None = None  # what the reference itself says of it
    indices: Indices | None = None
    unordered: int | None = None

    @property
    def needs_bound(self) -> bool:
        """Whether it is left to npuverify to say how far a kernel may be from it."""
        return self.stated is None or (self.stated.bound is None and self.stated.defined is not None)


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What a call of the reference has shown. It is recorded if any output needs a bound."""

    by_name: Mapping[str, Output]
    recording: "Recording | None" = None
    scratch: tuple[str, ...] = ()

    def values(self) -> dict[str, np.ndarray]:
        golden = self.recording.golden() if self.recording else {}
        return {
            name: widened(np.asarray(golden[name] if output.needs_bound else value_of(output.stated))).reshape(
                output.spec.shape
            )
            for name, output in self.by_name.items()
        }

    def answers(self, precision: Precision, platform: str, reserve: Reserve) -> dict[str, Answer]:
        found = {}
        dtypes = {name: output.spec.dtype for name, output in self.by_name.items() if output.needs_bound}
        if self.recording is not None and dtypes:
            # A reference that states its bounds starts faster without this.
            from npuverify.bounds.answers import answers_of

            found = answers_of(self.recording, dtypes, precision, PLATFORMS[platform], reserve)
        return {name: _joined(output.stated, found.get(name)) for name, output in self.by_name.items()}


def outputs_of(case: Case, inputs: Inputs, *, is_checked: bool = True) -> Outputs:
    """Without `is_checked` the reference runs only once, which is enough if it has been recorded before."""
    return (_of_function if case.operator.is_function else _of_subclass)(case, inputs, is_checked)


def outputs_in(block: Ranges, case: Case, inputs: Inputs) -> Outputs:
    """`inputs` are cut to the block."""
    outputs = _as_stated(case, inputs, {name: block.spec_of(spec) for name, spec in case.output_specs.items()})
    _check_needs_no_bound(outputs)
    return Outputs(by_name=outputs)


def _joined(stated: Expected | None, found: Answer | None) -> Answer:
    if found is None:
        assert stated is not None
        return Answer(expected=stated, method="estimated" if stated.estimated else "declared")
    if stated is None:
        return found
    worked_out = found.expected
    alternatives = stated.alternatives or worked_out.alternatives
    value = worked_out.value.reshape(np.shape(stated.value))
    bound = None if worked_out.bound is None else worked_out.bound.reshape(value.shape)
    return replace(found, expected=replace(stated, value=value, bound=bound, alternatives=alternatives))


def _of_function(case: Case, inputs: Inputs, is_checked: bool) -> Outputs:
    from npuverify.operators.function.outputs import form_of, recorded_function
    from npuverify.recording.record import in_float64

    recorded = recorded_function(case.operator, case.call, inputs, scratch=case.scratch, is_checked=is_checked)
    recording = recorded.recording
    if recorded.function.stated:  # What it states has to be worked out in float64.
        in_float64(recorded.function, inputs, recording.arrays)
    outputs = {}
    for name, spec in recorded.specs.items():
        form = form_of(name, case.call)
        stated = recorded.function.stated.get(name)
        outputs[name] = Output(
            spec=spec,
            stated=stated and _in_numpy(stated),
            indices=form.indices,
            unordered=recording.unordered_axis(name) if form.unordered is None else form.unordered,
        )
    return Outputs(by_name=outputs, recording=recording, scratch=recorded.scratch)


def _of_subclass(case: Case, inputs: Inputs, is_checked: bool) -> Outputs:
    outputs = _as_stated(case, inputs, case.output_specs)
    if independent_axes(case):  # so that a small case shows what a large one would
        _check_needs_no_bound(outputs)
    if not any(output.needs_bound for output in outputs.values()):
        return Outputs(by_name=outputs)
    from npuverify.recording.record import record, record_once

    def function(tensors: dict[str, Any]) -> dict[str, Any]:
        results = by_output(_reference(case, tensors), case.output_specs)
        return {name: value_of(results[name]) for name, output in outputs.items() if output.needs_bound}

    return Outputs(by_name=outputs, recording=(record if is_checked else record_once)(function, inputs, "numpy"))


def _as_stated(case: Case, inputs: Inputs, specs: Mapping[str, Spec]) -> dict[str, Output]:
    """Call a subclass's reference, with nothing recorded."""
    taken = {name: widened(values) for name, values in inputs.items()} if case.operator.widen_inputs else inputs
    results = by_output(_reference(case, taken), specs)
    tensors = case.operator.outputs(case.call)
    outputs = {}
    for name, spec in specs.items():
        result = results[name]
        if spec.type.is_whole and not case.operator.widen_inputs and not isinstance(result, Expected):
            result = Expected(np.asarray(result))  # It need not take float64, so its integers stay exact.
        outputs[name] = Output(
            spec=_with_its_rows(spec, np.shape(value_of(result))),
            stated=result if isinstance(result, Expected) else None,
            indices=tensors[name].indices,
        )
    return outputs


def _check_needs_no_bound(outputs: Mapping[str, Output]) -> None:
    for name, output in outputs.items():
        if output.needs_bound:
            raise InputError(
                f"reference() leaves the bound of {name} to npuverify, which needs whole tensors for that. "
                "Accepted with independent_axes(): an Expected that is exact or has a bound"
            )


def by_output(returned: Any, specs: Mapping[str, Spec]) -> dict[str, Any]:
    """What a subclass's reference has returned, by name and checked against what the class declares."""
    if isinstance(returned, Mapping):
        results = dict(returned)
    else:
        ordered = returned if isinstance(returned, tuple) else (returned,)
        if len(ordered) > len(specs):
            count = words.count(len(ordered), "result")
            raise InputError(f"reference() returned {count}. Accepted: one for each output: {', '.join(specs)}")
        results = dict(zip(specs, ordered))
    if results.keys() != specs.keys():
        names = ", ".join(map(str, results))
        raise InputError(f"reference() returned {names}. Accepted: a dict with {', '.join(specs)}")
    for name, result in results.items():
        shape = tuple(np.shape(value_of(result)))
        if result is None or not same_order(shape, _with_its_rows(specs[name], shape).shape):
            found = "None" if result is None else f"shape {list(shape)}"
            raise InputError(
                f"reference() returned {found} for {name}. Accepted: {list(specs[name].shape)}, as declared"
            )
    return results


def _reference(case: Case, inputs: Inputs) -> Any:
    read_only = {name: values.view() for name, values in inputs.items()}
    for values in read_only.values():
        values.flags.writeable = False
    return case.operator.reference(case.call, read_only)


def _with_its_rows(spec: Spec, returned: tuple[int, ...]) -> Spec:
    if spec.capacity is None or not returned:
        return spec
    return replace(spec, shape=(returned[0], *spec.shape[1:]))


def _in_numpy(expected: Expected) -> Expected:
    alternatives = expected.alternatives
    return replace(
        expected,
        value=to_numpy(expected.value),
        bound=None if expected.bound is None else to_numpy(expected.bound),
        defined=None if expected.defined is None else to_numpy(expected.defined),
        alternatives=None if alternatives is None else (to_numpy(alternatives[0]), to_numpy(alternatives[1])),
    )
