"""From a recording to the right answers. What only some verdicts need is worked out when it is first asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from npuverify.bounds.declared import rounding
from npuverify.bounds.device import REARRANGED_MARGIN, Model, model_for, passes_values_on, with_roundings
from npuverify.bounds.estimate import Trials, errors_as_written, estimated_errors
from npuverify.bounds.memo import Memo
from npuverify.bounds.own_run import OwnErrors, OwnRun, is_the_reference
from npuverify.bounds.pattern import LEAST_ELEMENTS
from npuverify.bounds.propagation import Propagated, is_estimated, propagate
from npuverify.bounds.replicas import Judged, pattern_limits, widest
from npuverify.bounds.store import stored_as
from npuverify.bounds.variance import real
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.core.joining import InMemory, Joined, Reserve
from npuverify.core.precision import Precision
from npuverify.core.target import Answer, PatternLimits
from npuverify.core.threads import thread_map
from npuverify.recording.blocks import Block, blocks_of
from npuverify.recording.record import Inputs, Recording, in_float64, own_results
from npuverify.recording.steps import MOVING_KINDS, CannotRecord, Graph, Step, reachable
from npuverify.tiling.platforms import Platform

LEAST_EMULATED_STEP = 2.0**-10  # The response to less noise would drown in the rounding of the results.
SAMPLED_BLOCKS = 3  # So many show what errors a correct kernel's elements may share.


def answers_of(
    recording: Recording,
    dtypes: Mapping[str, str],
    precision: Precision,
    platform: Platform,
    reserve: Reserve = InMemory,
) -> dict[str, Answer]:
    """An answer for each of the results that `dtypes` names, which is stored as that dtype.

    The answers of a large case are worked out in blocks, and joined in the room that `reserve` gives.
    """
    input_dtypes = [dtype_of(values.dtype).name for values in recording.inputs.values()]
    strict = model_for(replace(precision, compute="float32"), platform, input_dtypes)
    by_model: dict[Model, dict[str, str]] = {}
    for name, dtype in dtypes.items():
        by_model.setdefault(model_for(precision, platform, input_dtypes, dtype), {})[name] = dtype
    answers: dict[str, Answer] = {}
    with np.errstate(all="ignore"):
        for model, group in by_model.items():
            try:
                answers |= _Replays(recording, group, model, strict, reserve).answers()
            except CannotRecord as refusal:
                answers |= _estimated(recording.refused(str(refusal)), group, model, strict)
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(f"npuverify has a fault, and cannot replay this reference: {error!r}") from error
    return {name: answers[name] for name in dtypes}


def emulated_answers(
    emulate: Callable[[Inputs], Inputs],
    inputs: Inputs,
    dtypes: Mapping[str, str],
    precision: Precision,
    platform: Platform,
) -> dict[str, Expected]:
    """Estimate bounds for an emulation, which takes only the kernel's dtypes, and rounds its own results."""

    def box(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = emulate({name: round_to(x, inputs[name].dtype.name) for name, x in zip(inputs, operands)})
        return [widened(results[name]) for name in dtypes]

    operands = [widened(values) for values in inputs.values()]
    units = [kind.unit for values in inputs.values() if (kind := dtype_of(values.dtype).format)]
    trials = Trials(box, operands, box(operands))
    least_step = max(LEAST_EMULATED_STEP, 8 * max(units, default=0))
    errors = estimated_errors(trials, model_for(precision, platform, []), in_float32=None, least_step=least_step)
    answers = {}
    for (name, dtype), value, error in zip(dtypes.items(), trials.exact, errors):
        own_rounding = rounding(np.nan_to_num(np.abs(value), posinf=0), dtype)
        answers[name] = replace(stored_as(dtype, value, error + own_rounding), estimated=True)
    return answers


class _Replays:
    """The replays for the outputs that share one error model. `strict` is that of `compute: float32`."""

    def __init__(
        self, recording: Recording, dtypes: Mapping[str, str], model: Model, strict: Model, reserve: Reserve
    ) -> None:
        if recording.refusal:
            raise CannotRecord(recording.refusal)
        self.recording = recording
        self.dtypes = dtypes
        self.model = model
        self.strict = strict
        self.plain = Graph([recording.results[name] for name in dtypes])
        self.graph = with_roundings(self.plain, model, list(dtypes.values()))
        self.strict_graph = with_roundings(self.plain, strict, list(dtypes.values()))
        self.blocks = blocks_of(self.plain, recording.inputs)
        self.graded = [
            name
            for name, step, strict_step in zip(dtypes, self.graph.outputs, self.strict_graph.outputs)
            if model.base.unit >= strict.base.unit
            and not _has_same_errors(Graph([step]), model, Graph([strict_step]), strict)
        ]
        self.expected: dict[tuple[Model, str], Expected] = {}
        # What the blocks show, under the model.
        self.after_ties: set[str] = set()  # the outputs that come after a tie which a kernel may break the other way
        self.independent: set[int] = set()  # the blocks whose errors need no trials
        self.own_errors = {name: [OwnErrors()] * len(self.blocks) for name in dtypes}
        self.unrounded: dict[int, list[Propagated]] = {}  # the strict errors of sampled blocks that round nowhere
        # A stored bundle needs the strict bound too, and a block's two replays can share much of their work.
        is_stored = reserve is not InMemory and len(self.blocks) > 1
        self._work_out([model, strict] if is_stored and self.graded else [model], reserve)

    def answers(self) -> dict[str, Answer]:
        answers = {}
        for (name, dtype), step in zip(self.dtypes.items(), self.graph.outputs):
            opaque = sorted({one.name for one in Graph([step]).steps if is_estimated(one)})
            expected = self.expected[self.model, name]
            answer = Answer(
                expected=expected,
                method="estimated" if opaque else "propagated",
                fallback_reason=f"there is no rule for {', '.join(opaque)}" if opaque else "",
                strict=partial(self._strict_expected, name) if name in self.graded else None,
                pattern=partial(self._pattern, name) if name in self._patterned else None,
            )
            own = OwnRun.of(self.recording.own[name], expected.value, OwnErrors.total(self.own_errors[name]), dtype)
            answers[name] = own.allowed_in(answer, self.model, follows_tie=name in self.after_ties)
            is_suspect = answers[name].fault or not own.is_within
            if is_suspect and not is_the_reference(self.recording, name, expected.value):
                raise CannotRecord("it changes its arrays in a way that cannot be seen")
        return answers

    def _work_out(self, models: Sequence[Model], reserve: Reserve) -> None:
        memo = Memo()
        if len(self.blocks) == 1:
            for model in models:
                self.expected |= {(model, name): one for name, one in self._expected_in(0, model, memo).items()}
            return
        if not all(block.is_contiguous for block in self.blocks):
            reserve = InMemory
        # An integer keeps its type, so that one which its dtype cannot hold is refused later.
        is_narrowed = {name: not dtype_of(dtype).is_whole for name, dtype in self.dtypes.items()}
        joined = {
            (model, name): Joined(name, step.shape, reserve if is_narrowed[name] else InMemory)
            for model in models
            for name, step in zip(self.dtypes, self.plain.outputs)
        }

        def add(number: int) -> None:
            block = self.blocks[number]
            memo.turn_to(block.graph)
            for model in models:
                for (name, expected), corner in zip(self._expected_in(number, model, memo).items(), block.corners):
                    stored = expected.stored(self.dtypes[name]) if is_narrowed[name] else expected
                    if model is self.model:
                        joined[model, name].add(corner, {"value": stored.value, "bound": stored.bound})
                    elif name in self.graded:
                        joined[model, name].add(corner, {"strict_bound": stored.bound})
                    joined[model, name].add_alternatives(corner, stored.value.shape, stored.alternatives)

        thread_map(add, range(len(self.blocks)), "computing the reference")
        for (model, name), whole in joined.items():
            parts = whole.parts
            value = parts["value"] if model is self.model else self.expected[self.model, name].value
            bound = parts.get("bound" if model is self.model else "strict_bound")
            self.expected[model, name] = Expected(value, bound, whole.alternatives)

    def _rounded(self, block: Block, model: Model) -> Graph:
        if block.graph is self.plain:
            return self.graph if model is self.model else self.strict_graph
        return with_roundings(block.graph, model, list(self.dtypes.values()))

    def _expected_in(self, number: int, model: Model, memo: Memo) -> dict[str, Expected]:
        block = self.blocks[number]
        graph = self._rounded(block, model)
        is_independent = len(self.blocks) > 1 and number in self.independent
        found = propagate(
            graph, self.recording.inputs, model, blocks=len(self.blocks), memo=memo, is_independent=is_independent
        )
        expected = {
            name: self._stored(step, one, dtype)
            for (name, dtype), step, one in zip(self.dtypes.items(), block.graph.outputs, found)
        }
        if model is self.model:
            self.after_ties.update(name for name, one in zip(self.dtypes, found) if one.follows_tie)
            if not found[0].is_measured:
                self.independent.add(number)
            for (name, dtype), box in zip(self.dtypes.items(), block.boxes):
                self.own_errors[name][number] = OwnErrors.of(
                    np.asarray(self.recording.own[name][box]), expected[name], dtype
                )
        elif number in self._sample and all(step.kind != "round" for step in graph.steps):
            self.unrounded[number] = found
        return expected

    def _stored(self, output: Step, found: Propagated, dtype: str) -> Expected:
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
            is_zero &= _is_computed(output, self.recording.inputs)
            error = np.where(is_zero, np.median(error[error > 0]), error)
        return stored_as(dtype, found.value, _rearranged(error) if self.model.is_rearranged else error)

    def _strict_expected(self, name: str) -> Expected:
        if (self.strict, name) not in self.expected:
            with np.errstate(all="ignore"):
                self._work_out([self.strict], InMemory)
        return self.expected[self.strict, name]

    @cached_property
    def _patterned(self) -> set[str]:
        """The outputs whose bounds allow for narrow roundings, and that are large enough to be judged as a whole."""
        names = set()
        for name, output in zip(self.dtypes, self.graph.outputs):
            is_large = self.expected[self.model, name].bound is not None and output.size >= LEAST_ELEMENTS
            is_narrow = any(
                step.kind == "round" or self.model.adds_in_own_dtype(step) for step in Graph([output]).steps
            )
            if is_large and is_narrow and not output.type.is_complex and not self.model.is_rearranged:
                names.add(name)
        return names

    @cached_property
    def _sample(self) -> list[int]:
        """A few blocks, from the first to the last."""
        return sorted(set(np.linspace(0, len(self.blocks) - 1, SAMPLED_BLOCKS).astype(int).tolist()))

    @cached_property
    def _patterns(self) -> list[dict[str, PatternLimits]]:
        return thread_map(self._patterns_in, self._sample)

    def _patterns_in(self, number: int) -> dict[str, PatternLimits]:
        block, inputs = self.blocks[number], self.recording.inputs
        in_own_arithmetic = replace(self.model, as_written=False)
        one_sided = self.unrounded.pop(number, None)
        if one_sided is None or replace(in_own_arithmetic, cube=self.strict.cube) != self.strict:
            is_independent = len(self.blocks) > 1 and number in self.independent
            one_sided = propagate(block.graph, inputs, in_own_arithmetic, is_independent=is_independent)
        steps = self._rounded(block, self.model).outputs
        outputs = {}
        for (name, dtype), step, box, found in zip(self.dtypes.items(), steps, block.boxes, one_sided):
            bound = self.expected[self.model, name].bound
            if name in self._patterned and bound is not None and step.size >= LEAST_ELEMENTS:
                outputs[name] = Judged(
                    step=step,
                    dtype=dtype,
                    golden=real(found.value).reshape(-1),
                    bound=real(bound[box]).reshape(-1),
                    one_sided=found.error,
                    own=None if self.own_errors[name][number].outside else self.recording.own[name][box].reshape(-1),
                )
        return dict(zip(outputs, pattern_limits(list(outputs.values()), inputs, self.model, blocks=len(self.blocks))))

    def _pattern(self, name: str) -> PatternLimits:
        return widest([limits[name] for limits in self._patterns if name in limits])


def _estimated(recording: Recording, dtypes: Mapping[str, str], model: Model, strict: Model) -> dict[str, Answer]:
    function, arrays, inputs = recording.function, recording.arrays, recording.inputs

    def wide(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = in_float64(function, dict(zip(inputs, operands)), arrays)
        return [widened(results[name]) for name in dtypes]

    def in_own_dtypes(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = own_results(function, dict(zip(inputs, operands)), arrays, recording.ran_as)
        return [results[name] for name in dtypes]

    operands = [widened(values) for values in inputs.values()]
    trials = Trials(wide, operands, wide(operands))
    own = [recording.own[name] for name in dtypes]
    errors = estimated_errors(trials, model, in_float32=in_own_dtypes)
    strict_errors = errors
    if model.compute != strict.compute or model.cube != strict.cube:
        strict_errors = list(map(np.minimum, errors, estimated_errors(trials, strict, in_float32=in_own_dtypes)))
    if model.as_written:
        input_dtypes = [dtype_of(values.dtype).name for values in inputs.values()]
        errors = list(map(np.add, errors, errors_as_written(trials, in_own_dtypes, input_dtypes, own)))
    answers = {}
    for (name, dtype), value, error, strict_error, result in zip(
        dtypes.items(), trials.exact, errors, strict_errors, own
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
        own_run = OwnRun.of(result, value, OwnErrors.of(result, answer.expected, dtype), dtype)
        answers[name] = own_run.allowed_in(answer, model, follows_tie=False)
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


def _has_same_errors(graph: Graph, model: Model, other_graph: Graph, other: Model) -> bool:
    """Whether two graphs of one recording get the same bounds. The roundings of one are among those of the other."""
    counts = [sum(step.kind == "round" for step in one.steps) for one in (graph, other_graph)]
    in_own_dtype = [step for step in graph.steps if step.kind == "scatter_sum" or step.name in ("remainder", "fmod")]
    return (
        counts[0] == counts[1]
        and (model.base, model.compute) == (other.base, other.compute)
        and all(model.format_of(step, model.base) == other.format_of(step, other.base) for step in in_own_dtype)
    )
