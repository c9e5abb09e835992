"""The replay with variances. It gives the golden, and how far each of its elements may be off before the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from random import Random

import numpy as np

from npuverify.bounds import elementwise, estimate, sums
from npuverify.bounds.device import SIGMAS, SUMMING_KINDS, Model, is_jump, passes_values_on, rounding_weight
from npuverify.bounds.memo import Memo
from npuverify.bounds.ties import Ties
from npuverify.bounds.variance import (
    ROOT_SLACK,
    Errors,
    Operation,
    Variance,
    reach,
    real,
    square,
    total,
)
from npuverify.core.arrays import finite_or_zero
from npuverify.recording.steps import Graph, Step, Turn, checked, leaf_value, reachable

RULES: dict[str, Callable[[Operation], Errors]] = {
    "input": lambda operation: Errors(),
    "constant": elementwise.constant,
    "view": elementwise.move,
    "write": elementwise.move,
    "move": elementwise.move,
    "cast": elementwise.cast,
    "round": elementwise.may_round,
    "elementwise": elementwise.elementwise,
    "extreme": elementwise.extreme,
    "sum": sums.reduction,
    "scan": sums.scan,
    "product": sums.product,
    "scatter_sum": sums.scatter_sum,
    "window_mean": sums.window_mean,
    "resample": sums.resample,
    "running_product": sums.running_product,
    "shift": lambda operation: Errors(),
    "pick": lambda operation: Errors(),  # `Ties` follows these two.
    "bits": lambda operation: Errors(),
    "opaque": estimate.opaque,
}
RULES_FOR_COMPLEX = ("input", "constant", "view", "write", "move", "cast", "round", "add", "sub", "mul", "neg", "abs")

LARGEST_VARIANCE = 1e150  # It stands for an infinite one: it is far beyond float32, and its square is still finite.

# The rules take errors to be independent. Where they may not be, noisy replays check that, and measure what is so.
CHECKING_TRIALS = ((1 << 16, 1), (1 << 12, 2), (1 << 6, 4), (0, 8))  # Many elements are many samples.
MEASURING_TRIALS = 16
MEASURING_ELEMENTS = 1 << 26  # The trials of one step hold no more than this together, but there are at least four.
MARGIN = 1.3**2  # Sixteen trials can underrate a variance.
HIGHEST_RATIO = 2  # The mean of measured over propagated variance must lie between these two.
LOWEST_RATIO = 1 / 9
TYPICAL_QUANTILE = 0.25  # No element is scaled by less than this quantile of the ratio, since it may lie before a kink.
LOST_MARGIN = 100  # on the measured variance of an element whose propagated bound is larger than every value
NEGLIGIBLE = 1e-4  # A trial that only checks leaves out an error with so small a share of the variance.
MIXER = np.uint64(0x2545F4914F6CDD1D)  # This is an odd number with no pattern in its bits.


@dataclass(frozen=True, kw_only=True)
class Propagated:
    value: np.ndarray
    error: np.ndarray | None  # None if the value is exact
    rivals: tuple[np.ndarray, np.ndarray] | None = None  # For indices: flat positions, each with another right index.
    follows_tie: bool = False  # whether it comes after a tie that a kernel may break the other way
    is_measured: bool = False  # whether the trials have shown that the errors are not independent


@dataclass(slots=True)
class _State:
    value: np.ndarray
    variance: Variance
    follows_tie: bool
    noisy: list[np.ndarray]  # its value in each trial


class _NeedsMoreTrials(Exception):
    pass


def propagate(
    graph: Graph,
    inputs: Mapping[str, np.ndarray],
    model: Model,
    *,
    blocks: int = 1,
    memo: Memo | None = None,
    is_independent: bool = False,
) -> list[Propagated]:
    """The graph is one of so many `blocks`. With `is_independent`, its errors are known to need no trials."""
    checked_steps = set() if is_independent else _checkpoints(graph)
    replay = partial(_Replay, graph, inputs, model, memo or Memo(), checked_steps)
    fewest = blocks * min((step.size for step in checked_steps), default=0)
    trials = next(count for elements, count in CHECKING_TRIALS if fewest >= elements) if checked_steps else 0
    with np.errstate(all="ignore"):
        try:
            return replay(trials, measures=False).results()
        except _NeedsMoreTrials:
            trials = min(MEASURING_TRIALS, max(4, MEASURING_ELEMENTS // max(step.size for step in graph.steps)))
            return replay(trials, measures=True).results()


def is_estimated(step: Step) -> bool:
    """Whether the step's error comes from the black-box estimate."""
    return not step.type.is_whole and _rule_for(step) is estimate.opaque and step.name != "complex numbers"


def _rule_for(step: Step) -> Callable[[Operation], Errors]:
    is_complex = step.type.is_complex or any(operand.type.is_complex for operand in step.operands)
    if is_complex and step.kind not in RULES_FOR_COMPLEX and step.name not in RULES_FOR_COMPLEX:
        return estimate.opaque
    return RULES[step.kind]


def _checkpoints(graph: Graph) -> set[Step]:
    """The outputs and the operands of jumps, as far as errors that may not be independent were added up in them."""
    inexact: set[Step] = set()
    correlated: set[Step] = set()
    found = set()
    for step in graph.steps:
        sources = inexact.intersection(step.operands)
        if is_jump(step):
            found |= correlated.intersection(step.operands)
            continue
        computes = not passes_values_on(step)
        if sources or (computes and step.operands and not step.type.is_whole):
            inexact.add(step)
        adds_errors = len(sources) > 1 or (sources and step.kind in SUMMING_KINDS)
        if (computes and adds_errors) or not correlated.isdisjoint(step.operands):
            correlated.add(step)
    return {step for step in found | correlated.intersection(graph.outputs) if step.size and step.type.is_float}


def _hidden_by_rounding(graph: Graph, model: Model) -> set[Step]:
    """The steps whose results are only used after a rounding that is far coarser than their own arithmetic."""
    own_unit = max(model.compute.unit, model.accumulator.unit)
    hidden = {step for step in graph.steps if step.kind == "elementwise" or step.name == "matmul"}
    for step in graph.steps:
        if step.format is None or own_unit > NEGLIGIBLE**0.5 * step.format.unit:
            hidden.difference_update(step.operands)
    return hidden.difference(graph.outputs) if not model.approximate else set()


class _Replay:
    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, np.ndarray],
        model: Model,
        memo: Memo,
        checkpoints: set[Step],
        trials: int,
        *,
        measures: bool,
    ) -> None:
        self.graph = graph
        self.inputs = inputs
        self.model = model
        self.memo = memo
        self.checkpoints = checkpoints
        self.trials = trials
        self.measures = measures
        self.weight = rounding_weight(graph)
        self.matters = reachable(graph.outputs, lambda step: () if step.kind == "shift" else step.operands)
        self.hidden = set() if measures or not trials else _hidden_by_rounding(graph, model)
        self.ties = Ties(graph)
        self.random = Random(0)

    def results(self) -> list[Propagated]:
        states: dict[Step, _State] = {}
        for turn in self.graph.turns:
            states[turn.step] = self._take(turn, [states[operand] for operand in turn.step.operands])
            for operand in turn.last_uses:
                del states[operand]
        finals = [states[output] for output in self.graph.outputs]
        variances = [self._calibrated(output, state) for output, state in zip(self.graph.outputs, finals)]
        jumps = self.ties.largest_changes(self.inputs, [state.value for state in finals])
        results = []
        for output, state, variance, jump in zip(self.graph.outputs, finals, variances, jumps):
            rivals = self.ties.rivals_of(output)
            error = None if rivals else total(None if variance is None else reach(variance), jump)
            if error is not None and output.type.is_whole:
                error = np.floor(error * (1 + ROOT_SLACK))
            follows_tie = state.follows_tie or jump is not None
            results.append(
                Propagated(
                    value=state.value, error=error, rivals=rivals, follows_tie=follows_tie, is_measured=self.measures
                )
            )
        return results

    def _take(self, turn: Turn, states: Sequence[_State]) -> _State:
        step, run, _ = turn
        jumps = is_jump(step)
        operands = [state.value for state in states]
        if not states:
            operands = [self.memo.once(step, "value", partial(leaf_value, step, self.inputs))]
        is_costly = step.kind in ("product", "elementwise", "extreme", "sum")
        result = checked(step, self.memo.once(step, "value", partial(run, *operands)) if is_costly else run(*operands))
        variances = [
            self._calibrated(one, state) if jumps else state.variance for one, state in zip(step.operands, states)
        ]
        operation = Operation(
            step=step,
            run=run,
            operands=operands,
            variances=variances,
            result=result,
            model=self.model,
            follows_tie=any(state.follows_tie for state in states),
            memo=self.memo,
        )
        own, carried = _rule_for(step)(operation) if step.size and step in self.matters else Errors()
        if own is not None and step.kind == "round" and self.weight != 1:
            own = own * self.weight
        variance = total(own, carried)
        if not (variances and variance is variances[0] and result.shape == operands[0].shape):
            variance = _made_finite(variance, result)
        self.ties.note(operation, variance)
        noisy = self._in_trials(turn, states, result, is_golden=jumps or step.type.is_whole)
        if own is not None and noisy and not jumps and not self._is_negligible(step, carried, variance):
            noisy = self._disturbed(noisy, result, own)
        return _State(result, variance, variance is not None and (jumps or operation.follows_tie), noisy)

    def _in_trials(
        self, turn: Turn, states: Sequence[_State], result: np.ndarray, *, is_golden: bool
    ) -> list[np.ndarray]:
        """The trials take the golden's way at every jump. Each has an array of its own where that is written to."""
        if not self.trials:
            return []
        if turn.step.kind == "write" and is_golden:
            return [result.copy() for _ in range(self.trials)]
        if is_golden or (turn.step.kind != "write" and all(state.noisy[0] is state.value for state in states)):
            return [result] * self.trials
        return [np.asarray(turn.run(*(state.noisy[trial] for state in states))) for trial in range(self.trials)]

    def _is_negligible(self, step: Step, carried: Variance, variance: Variance) -> bool:
        """Whether the step's own error adds next to nothing to the variance of any row."""
        if step in self.hidden:
            return True
        if self.measures or step.kind == "round" or carried is None or variance is None or not variance.ndim:
            return False
        return carried.shape == variance.shape and bool((variance.sum(-1) <= carried.sum(-1) * (1 + NEGLIGIBLE)).all())

    def _disturbed(self, noisy: list[np.ndarray], values: np.ndarray, variance: np.ndarray) -> list[np.ndarray]:
        """Move each value by one standard deviation, so that an error which many terms share shows in every trial.

        The direction follows from the value, because equal values round alike.
        """
        deviation = finite_or_zero(np.sqrt(variance))
        key = np.uint64(self.random.getrandbits(64) | 1)
        mixed = np.asarray(real(values.real).view(np.uint64) * key)
        mixed ^= mixed >> np.uint64(32)
        mixed *= MIXER
        disturbed: list[np.ndarray] = []
        for one in noisy:  # Each trial takes the next bit as its sign.
            if disturbed:
                mixed <<= np.uint64(1)
            disturbed.append(np.asarray(one + np.copysign(deviation, mixed.view(np.float64))))
        return disturbed

    def _calibrated(self, step: Step, state: _State) -> Variance:
        propagated = state.variance
        if propagated is None or step not in self.checkpoints:
            return propagated
        squares = (finite_or_zero(square(np.asarray(one - state.value))) for one in state.noisy)
        sampled = np.asarray(reduce(np.add, squares) / self.trials)
        ratios = finite_or_zero(sampled / propagated)
        mean = ratios.sum() / np.count_nonzero(propagated > 0)
        # One element is enough if it is so far out that chance cannot explain it.
        is_too_low = mean > HIGHEST_RATIO or ratios.max() > HIGHEST_RATIO + SIGMAS**2 / self.trials
        # No trial breaks a tie the other way, so after one the trials say too little.
        is_too_high = 0 < mean < LOWEST_RATIO and not state.follows_tie
        largest = finite_or_zero(np.abs(state.value)).max()
        is_lost = (propagated > largest**2) & (not state.follows_tie and largest > 0)
        if not (is_too_low or is_too_high or is_lost.any()):
            return propagated
        if not self.measures:
            raise _NeedsMoreTrials
        variance = propagated
        has_moved = ratios > 0
        if is_too_low or is_too_high:
            # In a long iteration the rules' excess grows at another rate for each element, so no one ratio fits all.
            least = np.minimum(propagated * np.quantile(ratios[has_moved], TYPICAL_QUANTILE), sampled.max())
            measured = np.where(has_moved, np.maximum(sampled, least) * MARGIN, propagated)
            variance = np.maximum(measured, propagated) if is_too_low else measured
        # A row that is masked with a huge number loses all its digits in the rules, but all its elements round alike.
        usual = variance.max(where=~is_lost, initial=(largest * self.model.base.unit) ** 2)
        return np.where(is_lost, np.minimum(variance, np.maximum(LOST_MARGIN * sampled, usual)), variance)


def _made_finite(variance: Variance, values: np.ndarray) -> Variance:
    """A value that is not finite has no error. Nor has one that zero times Inf made NaN of: it is saturated."""
    if variance is None:
        return None
    variance = np.asarray(variance)
    summed = variance.sum()
    if not summed < LARGEST_VARIANCE:
        variance = np.asarray(np.minimum(np.fmax(variance, 0), LARGEST_VARIANCE) * np.isfinite(values))
        summed = variance.sum()
    if summed == 0:
        return None
    return variance if variance.shape == values.shape else np.broadcast_to(variance, values.shape)
