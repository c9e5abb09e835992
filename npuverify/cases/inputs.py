"""A case's input tensors: from distributions or files, and made valid by the user's `prepare`."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from npuverify.cases.staging import EARLIER_KEYS, STAGING_KEYS
from npuverify.core.arrays import to_numpy, to_torch, widened
from npuverify.core.dtypes import canonical, check_holds, is_float, round_to
from npuverify.core.errors import InputError, choices
from npuverify.core.layouts import check_layout
from npuverify.core.pytorch import import_torch
from npuverify.core.random import BLOCK, Stream
from npuverify.core.tensor import Spec
from npuverify.core.threads import slices, thread_map
from npuverify.operators.call import Arrays, TensorForm
from npuverify.operators.distributions import DISTRIBUTIONS, Constant, Default, Fill, NonFinite, Normal, Uniform, Values
from npuverify.operators.function.calling import (
    arguments_of,
    call_function,
    call_with,
    grouped,
    member_names,
    members_now,
    signature_of,
)
from npuverify.operators.function.libraries import default_arrays
from npuverify.operators.function.wrappers import UPSTREAM, differentiable, forward_of
from npuverify.operators.interface import Tensor
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import running_user_code

if TYPE_CHECKING:  # A `Case` calls into this module to learn the outputs of a function.
    from npuverify.cases.model import Case


def make_inputs(case: "Case", given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`given` holds arrays to use in place of the case's own. They stay as they are, whatever `prepare` does."""
    inputs = {name: make_input(case, name, given.get(name)) for name in case.input_specs}
    if case.prepare is None:
        return inputs
    with case.with_error_location():
        inputs = prepared(case, case.prepare, inputs) | {name: inputs[name] for name in given}
    return {name: _as_viewed(case, name, values) for name, values in inputs.items()}


def make_input(case: "Case", name: str, given: np.ndarray | None = None) -> np.ndarray:
    """The case's `prepare` is not applied here."""
    spec = case.input_specs[name]
    with _making(case, name):
        check_layout(spec)
        values = _stored(np.asarray(_generate(case, name, spec) if given is None else given), spec)
    return _as_viewed(case, name, values)


def input_in_pieces(case: "Case", name: str, take: Callable[[int, np.ndarray], None]) -> None:
    """Call `take` with each piece of `make_input`'s elements and its flat index, from several threads."""
    spec = case.input_specs[name]
    if not is_made_in_pieces(case, name):
        take(0, make_input(case, name))
        return

    def make_piece(span: slice) -> np.ndarray:
        piece = Spec(spec.dtype, (span.stop - span.start,))
        return _stored(fill(Stream(case.seed, name, first_block=span.start // BLOCK), piece), piece)

    with _making(case, name):
        fill = _fill_of(case, name)
        make_piece(slice(0, 1))  # a fill that does not suit the dtype is refused here, under the input's name
    thread_map(lambda span: take(span.start, make_piece(span)), slices(spec.size, BLOCK), "generating inputs")


def is_made_in_pieces(case: "Case", name: str) -> bool:
    """Each element must follow from its own random number, and not from the size of the tensor or from a file."""
    if "file" in case.inputs.get(name, {}) or name in case.staging.views or case.input_specs[name].type.is_complex:
        return False
    with _making(case, name):
        fill = _fill_of(case, name)
    if type(fill) is Uniform:
        return isfinite(fill.low) and isfinite(fill.high) and not fill.include
    return type(fill) in (Default, Normal, Constant)


def with_upstream(case: "Case", given: Mapping[str, np.ndarray] | None = None) -> "Case":
    """For a function from `nv.gradients`, this runs the forward function once. `given` replaces generated inputs."""
    forward = forward_of(case.operator.made_from)
    if forward is None or not case.arguments or UPSTREAM in case.arguments:
        return case
    from npuverify.recording.record import own_results

    def results(tensors: dict) -> dict:
        returned = call_function(forward, case.call, tensors, arrays="torch")
        return {str(number): result for number, result in enumerate(differentiable(returned))}

    inputs = make_inputs(replace(case, prepare=None), given or {})
    with case.wrap_user_errors():
        found = own_results(results, inputs, "torch", None).values()
    forms = tuple(TensorForm(shape=result.shape, dtype=canonical(result.dtype)) for result in found)
    return replace(case, arguments={**case.arguments, UPSTREAM: forms[0] if len(forms) == 1 else forms})


def record_output_specs(case: "Case") -> dict[str, Spec]:
    """A function declares no outputs, so this makes its inputs and runs it."""
    from npuverify.operators.function.outputs import recorded_function

    inputs = make_inputs(case, {})
    with case.wrap_user_errors():
        return dict(recorded_function(case.operator, case.call, inputs, scratch=case.scratch).specs)


def earlier_case(case: "Case") -> "Case":
    """Return the launch that the case's `after` describes."""
    shared = {key: value for key, value in case.as_dict().items() if key not in (*STAGING_KEYS, *EARLIER_KEYS)}
    return case.from_dict(shared | dict(case.staging.after or {}))


@contextmanager
def _making(case: "Case", name: str) -> Iterator[None]:
    with case.wrap_user_errors(), np.errstate(all="ignore"):
        try:
            yield
        except InputError as error:
            raise InputError(f"inputs.{name}: {error}") from None


def _as_viewed(case: "Case", name: str, values: np.ndarray) -> np.ndarray:
    return case.staging.views[name].fitted(values) if name in case.staging.views else values


def _stored(values: np.ndarray, spec: Spec) -> np.ndarray:
    if spec.type.is_whole:
        check_holds(np.trunc(values) if is_float(values.dtype) else values, spec.dtype, source="its fill")
    return np.ascontiguousarray(round_to(values, spec.dtype)).reshape(spec.shape)


def _generate(case: "Case", name: str, spec: Spec) -> np.ndarray:
    """Each tensor has a stream of its own, so that changing one input leaves the others as they were."""
    setting = case.inputs.get(name, {})
    if "file" in setting:
        from npuverify.dumps import tensor_in_file

        return tensor_in_file(setting["file"], spec).load()
    return _fill_of(case, name)(Stream(case.seed, name), spec)


def _fill_of(case: "Case", name: str) -> Fill:
    setting = case.inputs.get(name, {"dist": "default"})
    if "values" in setting:
        return Values(setting["values"])
    return _named_fill(case.operator.inputs(case.call)[name], case.input_specs[name], **setting)


def _named_fill(tensor: Tensor, spec: Spec, dist: str, **parameters: Any) -> Fill:
    if dist in tensor.modes and not parameters:
        return tensor.modes[dist]
    if dist == "nonfinite":
        return NonFinite(default=tensor.fill, **parameters)
    if dist == "uniform" and spec.type.is_whole and not parameters:  # [0, 1) would hold nothing but 0
        return Default()
    return DISTRIBUTIONS[dist](**parameters) if dist in DISTRIBUTIONS else tensor.fill


def prepared(case: "Case", reference: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The function is called as a reference is, but with only those arguments that it takes.

    It returns some inputs by name, or all of them in order, or nothing if it has changed them in place.
    """
    function, file = function_in_file(reference)
    arrays = case.arrays or default_arrays(function, file)
    with running_user_code(file), seeded(case.seed, arrays):
        convert = to_torch if arrays == "torch" else np.array
        tensors = {name: convert(widened(values)) for name, values in inputs.items()}
        arguments = arguments_of(case.call, tensors, arrays=arrays)
        returned = call_with(function, _taken_by(function, arguments))
    changed = members_now(case.call, arguments) | _by_tensor(returned, list(grouped(case.call, tensors)), tensors)
    specs = case.input_specs
    for name in changed:
        if name not in specs:
            raise InputError(f"prepare returned {name!r}, which is no input. {choices(name, specs)}")
    return {name: _checked(name, to_numpy(tensor), specs[name]) for name, tensor in (tensors | changed).items()}


def _taken_by(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    signature = signature_of(function)
    if signature is None or any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in signature.parameters or name.startswith("arg")}


def _by_tensor(returned: Any, names: list[str], inputs: Mapping[str, Any]) -> dict[str, Any]:
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        ordered = returned if isinstance(returned, list | tuple) else [returned]
        if len(ordered) != len(names):
            accepted = f"a dict by name, or one value for each of {', '.join(names)}"
            raise InputError(f"prepare returned {len(ordered)} values. Accepted: {accepted}")
        returned = dict(zip(names, ordered))
    tensors: dict[str, Any] = {}
    for name, value in returned.items():
        if isinstance(value, list | tuple) and name not in inputs:
            tensors |= dict(zip(member_names(name, len(value)), value))
        elif value is not None:
            tensors[name] = value
    return tensors


def _checked(name: str, values: np.ndarray, spec: Spec) -> np.ndarray:
    if values.shape != spec.shape:
        raise InputError(f"prepare gave {name} shape {list(values.shape)}. Accepted: {list(spec.shape)}, as declared")
    check_holds(values, spec.dtype, source="prepare", name=name)
    return np.array(round_to(values, spec.dtype), order="C")


@contextmanager
def seeded(seed: int, arrays: Arrays) -> Iterator[None]:
    """The user's code may draw random numbers from the global generators. They are left as they were."""
    with generators_restored(arrays):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if arrays == "torch":
            import_torch("prepare").default_generator.manual_seed(seed)
        yield


@contextmanager
def generators_restored(arrays: Arrays) -> Iterator[None]:
    """Whatever is drawn or seeded in here leaves no trace."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if arrays == "torch":
            stack.enter_context(import_torch("prepare").random.fork_rng(devices=[]))
        yield
