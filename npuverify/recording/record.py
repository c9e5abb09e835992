"""Running a reference to record it, and making sure that the recording is the reference."""

import dis
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from npuverify.core.arrays import have_same_values, in_stored_dtype, is_tensor, to_numpy, to_torch, widened
from npuverify.core.dtypes import FLOAT32, dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch, torch_is_usable
from npuverify.core.source import CHUNK
from npuverify.core.threads import slices
from npuverify.recording.in_numpy import Recorded, recording_numpy
from npuverify.recording.steps import CannotRecord, Graph, Step, reachable
from npuverify.recording.tape import Array, Tape, active_tape, makes_golden

Arrays = Literal["torch", "numpy"]
Inputs = Mapping[str, np.ndarray]
Function = Callable[[dict[str, Array]], Mapping[str, Any]]  # It may change the arrays, and replace them in the dict.

WIDER_DTYPES = ("float32", "float64")  # for a reference that its library cannot run in the case's own
ATTRIBUTE_STEP = 2 * FLOAT32.unit  # An attribute that is held as a float32 moves by less than this, relatively.
MAX_SLACK = 0.01  # A constant that moves more with its attributes has jumped.
SMALL_STEPS = 1000
SMALL_ELEMENTS = 1 << 16
MAX_SETTINGS = 4  # A reference that takes more floats out of its inputs may add them up in Python.
REPEATABLE = 8  # roundings of the largest result. Threads may add in another order.


@dataclass(frozen=True, kw_only=True)
class Recording:
    """If there is a `refusal`, there are no steps, and the reference can only be called."""

    function: Function
    arrays: Arrays
    inputs: Inputs
    own: Mapping[str, np.ndarray]  # the results of the reference's own run
    own_updates: Mapping[str, np.ndarray]  # the inputs that this run has changed
    ran_as: str | None = None  # the dtype of its floats, if the case's own could not be used
    results: Mapping[str, Step] = field(default_factory=dict)
    updates: Mapping[str, Step] = field(default_factory=dict)  # the inputs that it writes to
    exits: Sequence[Step] = ()  # values that it took as Python numbers, such as the conditions of its branches
    refusal: str = ""
    is_own_replayed: bool = False  # whether the own run was too large to be made in one piece

    @property
    def graph(self) -> Graph:
        return Graph(list(self.results.values()))

    def refused(self, reason: str) -> "Recording":
        return replace(self, results={}, updates={}, exits=(), refusal=reason)

    def unordered_axis(self, name: str) -> int | None:
        """The axis along which a result has the order of a `topk` that promises none."""
        result = self.results.get(name)

        def in_the_same_order(step: Step) -> list[Step]:
            keeps_order = step.kind in ("elementwise", "cast") or step.name == "gather"
            operands = step.operands[1:] if step.name == "gather" else step.operands
            return [one for one in operands if one.shape == step.shape] if keeps_order else []

        steps = reachable([result] if result else [], in_the_same_order)
        return next((step.axes[0] for step in steps if step.is_unordered and step.axes), None)

    def golden(self) -> dict[str, np.ndarray]:
        if not self.refusal:
            try:
                return dict(zip(self.results, self.graph.replay(self.inputs)))
            except CannotRecord:
                pass
        return in_float64(self.function, self.inputs, self.arrays)


def record(function: Function, inputs: Inputs, arrays: Arrays, *, nudged: Function | None = None) -> Recording:
    """`nudged` is the same function with its float attributes made smaller by `ATTRIBUTE_STEP`.

    What a reference computes out of sight comes back as a constant. So it is also run on other values, and its
    constants must stay what they are.
    """
    first = record_once(function, inputs, arrays)
    if not first.refusal and not first.exits and not _has_doubtful_constants(first.graph, nudged is not None):
        return first
    other_inputs = {name: _shrunk(values) for name, values in inputs.items()}
    if not first.refusal and _has_same_constants(first, _attempt(first, nudged or function, other_inputs)):
        return first
    # The first run may have filled a cache. The verdict must not depend on whether an earlier one had.
    if first.refusal:
        recording = _unrecorded(function, inputs, arrays, first.ran_as, first.refusal)
    else:
        recording = _run(function, inputs, arrays, first.ran_as)
    _check_repeats(first.own, recording.own)
    if recording.refusal:
        return recording
    if _computes_out_of_sight(recording, _attempt(recording, function, other_inputs)):
        return recording.refused("it computes with values that have left its arrays")
    if nudged is not None:
        _note_slack(recording, _attempt(recording, nudged, inputs))
    return recording


def record_once(function: Function, inputs: Inputs, arrays: Arrays) -> Recording:
    """If the library cannot compute in the case's dtypes on a CPU, the floats are made wider."""
    if arrays == "torch":
        import_torch("this reference")
    first_error = None
    for ran_as in (None, *WIDER_DTYPES):
        try:
            return _run(function, inputs, arrays, ran_as)
        except (RuntimeError, TypeError) as error:
            first_error = first_error or error
            if _is_raised_by_the_user(error):
                break
    assert first_error is not None
    raise first_error


def own_results(function: Function, inputs: Inputs, arrays: Arrays, ran_as: str | None) -> dict[str, np.ndarray]:
    """The reference's own run, with nothing recorded."""
    with _surroundings(None):
        returned = function(_given(inputs, arrays, ran_as))
    return _as_arrays(returned)


def in_float64(function: Function, inputs: Inputs, arrays: Arrays) -> dict[str, np.ndarray]:
    """A call with every float as a float64. Casts to 16 and 32 bits are left out, as far as they can be seen."""
    given = _given(inputs, arrays, "float64")
    mode: AbstractContextManager[Any] = nullcontext()
    if arrays == "numpy":
        given = {name: values.view(_Wide) for name, values in given.items()}
    if torch_is_usable():
        from npuverify.recording.in_torch import InFloat64

        mode = InFloat64()
    with _surroundings(None) as stack, mode:
        stack.callback(makes_golden.reset, makes_golden.set(True))
        results = function(given)
    return _as_arrays(results)


class _Wide(np.ndarray):
    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        is_left_out = self.dtype == np.float64 and np.dtype(dtype).name in ("float16", "bfloat16", "float32")
        return super().astype(np.float64 if is_left_out else dtype, *args, **kwargs)

    def __array_wrap__(self, array: Any, *args: Any) -> Any:
        return array.view(_Wide) if array.shape else array[()]


def _has_doubtful_constants(graph: Graph, has_attributes: bool) -> bool:
    """A plain number may come from an attribute. Only a small case looks for one that is drawn at random."""
    is_small = len(graph.steps) < SMALL_STEPS and all(step.size < SMALL_ELEMENTS for step in graph.steps)
    return any(is_small or has_attributes or step.name == "table" for step in graph.constants())


def _run(function: Function, inputs: Inputs, arrays: Arrays, ran_as: str | None) -> Recording:
    given = _given(inputs, arrays, ran_as)
    tape = Tape(inputs)
    try:
        originals = {name: tape.add("input", name, [], array) for name, array in given.items()}
        for name, array in given.items():
            tape.define(array, originals[name])
            given[name] = array.view(Recorded) if arrays == "numpy" else array
        try:
            own, results = _on_tape(function, given, tape)
        finally:
            _fill_hollow_tensors(tape)
    except (MemoryError, InputError):
        raise
    except Exception as error:
        # If it also fails without the recorder, that is the error to show.
        unrecorded = _unrecorded(function, inputs, arrays, ran_as, tape.refusal or f"recording it raised {error!r}")
        if not tape.refusal and _has_passed_the_recorder(error):
            raise InputError(f"npuverify has a fault, and cannot record this reference: {error!r}") from error
        return unrecorded
    if tape.refusal:
        return _unrecorded(function, inputs, arrays, ran_as, tape.refusal)
    finals = {name: _step_of(tape, given[name]) for name in inputs if tuple(given[name].shape) == inputs[name].shape}
    updates = {name: step for name, step in finals.items() if step is not originals[name] and step.size}
    return Recording(
        function=function,
        arrays=arrays,
        inputs=inputs,
        own=own,
        own_updates=_changed(inputs, given),
        ran_as=ran_as,
        results=results,
        updates=updates,
        exits=tape.exits,
        is_own_replayed=tape.has_filled_memory,
    )


def _on_tape(function: Function, given: dict[str, Array], tape: Tape) -> tuple[dict[str, np.ndarray], dict[str, Step]]:
    """The results, as arrays that share their memory and as steps. What autograd has saved for them is let go."""
    with _surroundings(tape):
        returned = function(given)
    return _as_arrays(returned), {name: _step_of(tape, result) for name, result in returned.items()}


def _fill_hollow_tensors(tape: Tape) -> None:
    """Hollow tensors that are still alive are results, or lie in a cache of the reference's."""
    if tape.has_hollow_memory:
        from npuverify.recording.hollow import fill

        fill(tape)


def _unrecorded(function: Function, inputs: Inputs, arrays: Arrays, ran_as: str | None, refusal: str) -> Recording:
    given = _given(inputs, arrays, ran_as)
    with _surroundings(None):
        returned = function(given)
    return Recording(
        function=function,
        arrays=arrays,
        inputs=inputs,
        own=_as_arrays(returned),
        own_updates=_changed(inputs, given),
        ran_as=ran_as,
        refusal=refusal,
    )


def _changed(inputs: Inputs, given: Mapping[str, Array]) -> dict[str, np.ndarray]:
    return {name: to_numpy(given[name]) for name in inputs if not have_same_values(inputs[name], given[name])}


def _step_of(tape: Tape, result: Any) -> Step:
    if is_tensor(result) and (result.is_conj() or result.is_neg()):
        with _surroundings(tape):
            result = result.resolve_conj().resolve_neg()
    return tape.read(result if is_tensor(result) else np.asarray(result))


def _surroundings(tape: Tape | None) -> ExitStack:
    stack = ExitStack()
    stack.enter_context(np.errstate(all="ignore"))
    stack.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")
    stack.callback(active_tape.reset, active_tape.set(tape))
    if torch_is_usable():
        from npuverify.recording.in_torch import on_the_cpu, recording_torch

        stack.enter_context(recording_torch(tape) if tape else on_the_cpu())
    if tape:
        stack.enter_context(recording_numpy())
    return stack


def _given(inputs: Inputs, arrays: Arrays, ran_as: str | None) -> dict[str, Array]:
    """The reference gets copies, which it may change."""
    given = {}
    for name, values in inputs.items():
        if ran_as and dtype_of(values.dtype).is_float:
            values = values.astype(ran_as)
        elif ran_as == "float64":
            values = widened(values)
        given[name] = to_torch(values) if arrays == "torch" else in_stored_dtype(values)
    return given


def _as_arrays(results: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: to_numpy(result) for name, result in results.items()}


def _shrunk(values: np.ndarray) -> np.ndarray:
    """Other values in the same range. Whole numbers may be masks or indices, and stay."""
    if dtype_of(values.dtype).is_whole:
        return values
    shrunk = np.empty_like(values, order="C")
    for span in slices(values.size, CHUNK):
        wide = widened(values.reshape(-1)[span])
        factors = np.resize(np.linspace(0.9, 0.97, 11), wide.shape)
        shrunk.reshape(-1)[span] = round_to(np.where(wide == np.rint(wide), wide, wide * factors), values.dtype.name)
    return shrunk


def _attempt(like: Recording, function: Function, inputs: Inputs) -> Recording | None:
    """The result is None if the reference refuses, since other values may lie outside its domain."""
    try:
        recording = _run(function, inputs, like.arrays, like.ran_as)
    except MemoryError:
        raise
    except Exception:
        return None
    return None if recording.refusal else recording


def _has_same_constants(recording: Recording, other: Recording | None) -> bool:
    """An attribute that is used as it stands has moved by its own step, which every constant is allowed."""
    if other is None:
        return False
    ours, theirs = list(recording.graph.constants()), list(other.graph.constants())
    return len(ours) == len(theirs) and all(
        _is_same(one, two) or _moved_by(one, two) <= 1.01 * ATTRIBUTE_STEP for one, two in zip(ours, theirs)
    )


def _computes_out_of_sight(recording: Recording, other: Recording | None) -> bool:
    """A single whole number may be a count or a position, which has no error."""

    def suspects(one: Recording) -> list[Step]:
        outputs = set(one.results.values())
        return [
            step
            for step in one.graph.constants()
            if step in outputs or step.name == "table" or step.value.size > 1 or widened(step.value).real.item() % 1
        ]

    ours = suspects(recording)
    if other is None:
        return any(step.name == "table" for step in ours) or any(not step.type.is_whole for step in recording.exits)
    theirs = {step.value.tobytes() for step in suspects(other)}
    has_left = not _are_settings(recording.exits)
    return any(
        step.value.tobytes() not in theirs and (step.name == "table" or (has_left and step.name != "range"))
        for step in ours
    )


def _are_settings(exits: Sequence[Step]) -> bool:
    """Whether the reference has only taken lengths, and a few numbers such as a scale, straight from its inputs."""
    floats = {step for step in exits if not step.type.is_whole}
    is_copied = all(step.kind in ("input", "view") for step in Graph(exits).steps)
    return is_copied and sum(step.size for step in floats) <= MAX_SETTINGS


def _note_slack(recording: Recording, other: Recording | None) -> None:
    """A number such as 1 - beta loses digits if the kernel works it out from a float32 attribute."""
    if other is None or len(other.graph.steps) != len(recording.graph.steps):
        return
    for one, two in zip(recording.graph.constants(), other.graph.constants()):
        if 1.01 * ATTRIBUTE_STEP < _moved_by(one, two) < MAX_SLACK:
            one.slack = abs(one.value.item() - two.value.item())


def _is_same(one: Step, other: Step) -> bool:
    return one.shape == other.shape and one.value.tobytes() == other.value.tobytes()


def _moved_by(one: Step, other: Step) -> float:
    """The relative distance of two single floats. For other constants it is infinite."""
    if one.value.size != 1 or other.value.size != 1 or one.value.dtype != np.float64 or one.name != "number":
        return np.inf
    return abs(other.value.item() / one.value.item() - 1) if one.value.item() else np.inf


def _check_repeats(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> None:
    for name in first:
        if list(first) != list(second) or not results_agree(first[name], second[name]):
            raise InputError(
                f"the function gave another {name} on a second run with the same inputs, so there is no one right "
                "answer. Accepted: a function that draws no random numbers and keeps no state. "
                "Pass a random mask or noise in as an input"
            )


def results_agree(first: np.ndarray, second: np.ndarray) -> bool:
    kind = dtype_of(first.dtype).format
    if first.shape != second.shape or kind is None:
        return np.array_equal(first, second)
    first, second = widened(first), widened(second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=max(REPEATABLE * kind.unit, 1e-12) * largest, equal_nan=True))


def _is_raised_by_the_user(error: BaseException) -> bool:
    """A check of the reference's own must hold as it does in the user's run, and no other dtype is tried."""
    trace: Any = error.__traceback__
    while trace.tb_next is not None:
        trace = trace.tb_next
    is_raise = trace.tb_frame.f_code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return is_raise and trace.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "numpy")


def _has_passed_the_recorder(error: BaseException) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(module.startswith(__package__) and module != __name__ for module in modules)
