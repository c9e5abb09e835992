"""From a recording to the right answers. What only some verdicts need is worked out when it is first asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from npuverify.bounds.declared import rounding
from npuverify.bounds.device import REARRANGED_MARGIN, Model, model_for, passes_values_on, with_roundings
from npuverify.bounds.estimate import Probe, errors_as_written, estimated_errors
from npuverify.bounds.pattern import LEAST_ELEMENTS
from npuverify.bounds.propagation import Propagated, is_estimated, propagate
from npuverify.bounds.replicas import Judged, pattern_limits
from npuverify.bounds.store import stored_as
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.expected import Expected
from npuverify.core.precision import Precision
from npuverify.core.target import Answer, PatternLimits
from npuverify.recording.record import Inputs, Recording, in_float64, own_results
from npuverify.recording.steps import MOVING_KINDS, CannotRecord, Graph, Step, reachable
from npuverify.tiling.platforms import Platform

LEAST_EMULATED_STEP = 2.0**-10  # The response to less noise would drown in the rounding of the results.
LOST_DIGITS = 0.1  # A run whose errors are this share of its values, as an RMS, says little of the formula.
LEAST_ELEMENTS_TO_BLAME = 32  # A few elements may be far off because their terms cancel.


def answers_of(
    recording: Recording, dtypes: Mapping[str, str], precision: Precision, platform: Platform
) -> dict[str, Answer]:
    """An answer for each of the results that `dtypes` names, which is stored as that dtype."""
    input_dtypes = [dtype_of(values.dtype).name for values in recording.inputs.values()]
    strict = model_for(replace(precision, compute="float32"), platform, input_dtypes)
    by_model: dict[Model, dict[str, str]] = {}
    for name, dtype in dtypes.items():
        by_model.setdefault(model_for(precision, platform, input_dtypes, dtype), {})[name] = dtype
    answers: dict[str, Answer] = {}
    with np.errstate(all="ignore"):
        for model, group in by_model.items():
            try:
                answers |= _Replays(recording, group, model, strict).answers()
            except CannotRecord as refusal:
                answers |= _estimated(recording.refused(str(refusal)), group, model, strict)
    return {name: answers[name] for name in dtypes}


def emulated_answers(
    emulate: Callable[[Inputs], Inputs],
    inputs: Inputs,
    dtypes: Mapping[str, str],
    precision: Precision,
    platform: Platform,
) -> dict[str, Expected]:
    """For an emulation, which takes its inputs in the kernel's dtypes only, and whose own results are rounded."""

    def box(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = emulate({name: round_to(x, inputs[name].dtype.name) for name, x in zip(inputs, operands)})
        return [widened(results[name]) for name in dtypes]

    operands = [widened(values) for values in inputs.values()]
    units = [kind.unit for values in inputs.values() if (kind := dtype_of(values.dtype).format)]
    probe = Probe(box, operands, box(operands))
    least_step = max(LEAST_EMULATED_STEP, 8 * max(units, default=0))
    errors = estimated_errors(probe, model_for(precision, platform, []), in_float32=None, least_step=least_step)
    answers = {}
    for (name, dtype), value, error in zip(dtypes.items(), probe.exact, errors):
        own_rounding = rounding(np.nan_to_num(np.abs(value), posinf=0), dtype)
        answers[name] = replace(stored_as(dtype, value, error + own_rounding), estimated=True)
    return answers


class _Replays:
    """The replays for the outputs that share one error model. `strict` is that of `compute: float32`."""

    def __init__(self, recording: Recording, dtypes: Mapping[str, str], model: Model, strict: Model) -> None:
        if recording.refusal:
            raise CannotRecord(recording.refusal)
        self.recording = recording
        self.dtypes = dtypes
        self.model = model
        self.strict = strict
        self.plain = Graph([recording.results[name] for name in dtypes])
        self.graph = with_roundings(self.plain, model, list(dtypes.values()))
        self.strict_graph = with_roundings(self.plain, strict, list(dtypes.values()))
        self.found = self._propagated(self.graph, model)
        self.expected = {name: self._expected(name, found) for name, found in self.found.items()}

    def answers(self) -> dict[str, Answer]:
        answers = {}
        for name, step, strict_step in zip(self.dtypes, self.graph.outputs, self.strict_graph.outputs):
            graph = Graph([step])
            opaque = sorted({one.name for one in graph.steps if is_estimated(one)})
            is_wider = self.model.base.unit >= self.strict.base.unit and not _has_same_errors(
                graph, self.model, Graph([strict_step]), self.strict
            )
            answer = Answer(
                expected=self.expected[name],
                method="estimated" if opaque else "propagated",
                fallback_reason=f"there is no rule for {', '.join(opaque)}" if opaque else "",
                strict=partial(self._strict_expected, name) if is_wider else None,
                pattern=partial(self._pattern, name) if name in self._patterned else None,
            )
            own = self.recording.own[name]
            answers[name] = _with_own_run(answer, own, self.dtypes[name], self.model, self.found[name].has_doubt)
            is_suspect = answers[name].fault or (own.shape == step.shape and not _is_within(own, answer.expected))
            if is_suspect and not _is_the_reference(self.recording, name, self.found[name].value):
                raise CannotRecord("it changes its arrays in a way that cannot be seen")
        return answers

    def _propagated(self, graph: Graph, model: Model) -> dict[str, Propagated]:
        return dict(zip(self.dtypes, propagate(graph, self.recording.inputs, model)))

    def _expected(self, name: str, found: Propagated) -> Expected:
        dtype = self.dtypes[name]
        if dtype_of(dtype).is_whole:
            if found.rivals:
                return Expected(found.value, alternatives=found.rivals)
            return stored_as(dtype, found.value, None if found.error is None else np.floor(found.error + 1e-6))
        error = found.error
        if error is None or not error.any():
            return stored_as(dtype, found.value, None)
        # A kernel may reach a computed zero by a formula that cancels, so it gets the error of a usual element.
        is_zero = False if error.all() else (error == 0) & (found.value == 0)
        if np.any(is_zero):
            is_zero &= _is_computed(self.recording.results[name], self.recording.inputs)
            error = np.where(is_zero, np.median(error[error > 0]), error)
        return stored_as(dtype, found.value, _rearranged(error) if self.model.is_rearranged else error)

    @cached_property
    def _strict_found(self) -> dict[str, Propagated]:
        return self._propagated(self.strict_graph, self.strict)

    def _strict_expected(self, name: str) -> Expected:
        with np.errstate(all="ignore"):
            return self._expected(name, self._strict_found[name])

    @cached_property
    def _patterned(self) -> dict[str, Step]:
        """The outputs whose bounds allow for narrow roundings, and that are large enough to be judged as a whole."""
        outputs = {}
        for name, output in zip(self.dtypes, self.graph.outputs):
            is_large = self.expected[name].bound is not None and output.size >= LEAST_ELEMENTS
            is_narrow = any(
                step.kind == "round" or self.model.adds_in_own_dtype(step) for step in Graph([output]).steps
            )
            if is_large and is_narrow and not output.type.is_complex and not self.model.is_rearranged:
                outputs[name] = output
        return outputs

    @cached_property
    def _patterns(self) -> dict[str, PatternLimits]:
        unrounded = replace(self.model, as_written=False)
        is_strict = _has_same_errors(self.plain, unrounded, self.strict_graph, self.strict)
        one_sided = self._strict_found if is_strict else self._propagated(self.plain, unrounded)
        outputs = []
        for name, step in self._patterned.items():
            expected, own = self.expected[name], self.recording.own[name]
            assert expected.bound is not None
            judged = Judged(
                step=step,
                dtype=self.dtypes[name],
                golden=np.asarray(expected.value, np.float64).reshape(-1),
                bound=expected.bound.reshape(-1),
                one_sided=one_sided[name].error,
                own=own if own.shape == step.shape and _is_within(own, expected) else None,
            )
            outputs.append(judged)
        return dict(zip(self._patterned, pattern_limits(outputs, self.recording.inputs, self.model)))

    def _pattern(self, name: str) -> PatternLimits:
        with np.errstate(all="ignore"):
            return self._patterns[name]


def _estimated(recording: Recording, dtypes: Mapping[str, str], model: Model, strict: Model) -> dict[str, Answer]:
    function, arrays, inputs = recording.function, recording.arrays, recording.inputs

    def wide(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = in_float64(function, dict(zip(inputs, operands)), arrays)
        return [widened(results[name]) for name in dtypes]

    def own_run(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = own_results(function, dict(zip(inputs, operands)), arrays, recording.ran_as)
        return [results[name] for name in dtypes]

    operands = [widened(values) for values in inputs.values()]
    probe = Probe(wide, operands, wide(operands))
    own = [recording.own[name] for name in dtypes]
    errors = estimated_errors(probe, model, in_float32=own_run)
    strict_errors = errors
    if model.compute != strict.compute or model.cube != strict.cube:
        strict_errors = list(map(np.minimum, errors, estimated_errors(probe, strict, in_float32=own_run)))
    if model.as_written:
        input_dtypes = [dtype_of(values.dtype).name for values in inputs.values()]
        errors = list(map(np.add, errors, errors_as_written(probe, own_run, input_dtypes, own)))
    answers = {}
    for (name, dtype), value, error, strict_error, result in zip(
        dtypes.items(), probe.exact, errors, strict_errors, own
    ):
        is_wider = not np.array_equal(error, strict_error)
        if model.is_rearranged and not dtype_of(dtype).is_whole:
            error, strict_error = _rearranged(error), _rearranged(strict_error)
        answer = Answer(
            expected=stored_as(dtype, value, error),
            method="estimated",
            fallback_reason=recording.refusal,
            strict=partial(stored_as, dtype, value, strict_error) if is_wider else None,
        )
        answers[name] = _with_own_run(answer, result, dtype, model, False)
    return answers


def _rearranged(error: np.ndarray) -> np.ndarray:
    """Another formula has other terms, so an element's error follows from the tensor's and not from its own."""
    typical = np.sqrt(np.mean(np.square(error[error > 0]))) if error.any() else 0
    return np.where(error > 0, REARRANGED_MARGIN * np.maximum(error, typical), 0)


def _is_computed(output: Step, inputs: Inputs) -> np.ndarray:
    """Which elements of the output come from arithmetic, and are no copies of inputs or constants."""

    def moves(step: Step) -> bool:
        return step.kind in MOVING_KINDS or (step.kind == "cast" and step.type.is_float)

    marks: dict[Step, Step] = {}
    for step in sorted(
        reachable([output], lambda step: step.data if moves(step) else ()), key=lambda step: step.number
    ):
        if moves(step):
            operands = [one if place in step.positions else marks[one] for place, one in enumerate(step.operands)]
            marks[step] = step.with_operands(operands, dtype="float64")
        else:
            mark = np.array(float(bool(step.operands) and not passes_values_on(step)))
            marks[step] = Step(kind="constant", name="number", shape=step.shape, dtype="float64", value=mark)
    return Graph([marks[output]]).replay(inputs)[0] == 1


def _with_own_run(answer: Answer, own: np.ndarray, dtype: str, model: Model, has_doubt: bool) -> Answer:
    """The reference's own result is right too, except where it has overflowed.

    If it has lost its digits, a bound that allows all its roundings would allow anything. The kernel is then held to
    float32.
    """
    value = answer.expected.value
    if own.shape != value.shape or dtype_of(own.dtype).is_complex != dtype_of(dtype).is_complex:
        return answer
    own, golden = round_to(own, dtype), round_to(value, dtype)
    if own.tobytes() == golden.tobytes():
        return answer
    wide_own, wide_golden = widened(own) * 1.0, widened(golden) * 1.0
    is_finite = np.isfinite(wide_own) & np.isfinite(wide_golden)
    error, size = (np.linalg.norm(values[is_finite]) for values in (wide_own - wide_golden, wide_golden))
    may_blame = own.size >= LEAST_ELEMENTS_TO_BLAME and not dtype_of(dtype).is_whole and not has_doubt
    if (np.isfinite(wide_golden) & ~is_finite).any():
        answer = replace(answer, fault="overflows")
    elif may_blame and error > LOST_DIGITS * size and (answer.strict or not _is_within(own, answer.expected)):
        answer = replace(answer, fault="loses its digits")
        if answer.strict and model.compute == model.base:
            answer = replace(answer, expected=answer.strict(), strict=None, pattern=None)
    if (
        not model.as_written
        or not error
        or (answer.strict is None and answer.pattern is None and _is_within(own, answer.expected))
    ):
        return answer
    return replace(answer, own=np.where(is_finite, own, golden))


def _is_within(result: np.ndarray, expected: Expected) -> bool:
    errors = np.abs(widened(result) * 1.0 - expected.value * 1.0)
    return not (errors > (0 if expected.bound is None else expected.bound)).any()


def _is_the_reference(recording: Recording, name: str, golden: np.ndarray) -> bool:
    """Whether a plain call in float64 is not much nearer to the own run than to the golden."""
    try:
        called = widened(in_float64(recording.function, recording.inputs, recording.arrays)[name])
    except Exception:  # A reference need not take float64, and then nothing speaks against the recording.
        return True
    if called.shape != golden.shape:
        return True
    from_golden, from_own = (
        np.linalg.norm(np.nan_to_num(called - other, nan=0, posinf=1e30, neginf=1e30))
        for other in (golden, widened(recording.own[name]))
    )
    return bool(from_golden <= 10 * from_own)


def _has_same_errors(graph: Graph, model: Model, other_graph: Graph, other: Model) -> bool:
    """Whether two graphs of one recording get the same bounds. The roundings of one are among those of the other."""
    counts = [sum(step.kind == "round" for step in one.steps) for one in (graph, other_graph)]
    in_own_dtype = [step for step in graph.steps if step.kind == "scatter_sum" or step.name in ("remainder", "fmod")]
    return (
        counts[0] == counts[1]
        and (model.base, model.compute) == (other.base, other.compute)
        and all(model.format_of(step, model.base) == other.format_of(step, other.base) for step in in_own_dtype)
    )
