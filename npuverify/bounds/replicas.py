"""Replays with real roundings. Each is a correct kernel, so together they show what errors such kernels share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np

from npuverify.bounds.device import Model, nearest
from npuverify.bounds.pattern import LEAST_LINES, SCATTER_MARGIN, SHAPES, GroupSums, excess
from npuverify.bounds.sums import scatter_sum
from npuverify.bounds.variance import Operation, or_zeros
from npuverify.core.arrays import finite_or_zero, widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.target import PatternLimits
from npuverify.recording.steps import CannotRecord, Graph, Hook, Step

REPLICAS = 12
FEWER_REPLICAS = 4  # So many serve if the steps have more than COSTLY elements, and every output more than MANY.
COSTLY = 1 << 24
MANY = 1 << 14
SHARED_REPLICAS = 4
SPREAD_MARGIN = 7  # on the standard deviation of a mean, which so few replicas can underrate
SHARED_MARGIN = 2  # on the largest effect of the roundings that all elements share
QUIET = 0.25  # A kernel with less than this share of the replicas' noise leaves out most roundings.
BIASED = 4  # The roundings of a step are alike if their mean is this many standard errors from zero.
BIAS_SAMPLE = 4096

Biases = dict[Step, np.ndarray]  # the mean relative error of a step's roundings, for each of SHAPES


@dataclass(frozen=True, kw_only=True)
class Judged:
    """One output, with flat arrays."""

    step: Step
    dtype: str
    golden: np.ndarray
    bound: np.ndarray
    one_sided: np.ndarray | None  # the part of the bound that is no rounding to nearest, and so may go one way
    own: np.ndarray | None  # the reference's own result, if that is within the bound

    def tally(self, result: np.ndarray) -> GroupSums:
        stored = np.asarray(widened(round_to(result, self.dtype)), np.float64).reshape(-1)
        return GroupSums(self.step.shape).add(0, excess(stored, self.golden, self.bound, self.dtype), self.golden)

    def tally_of_errors(self, errors: np.ndarray) -> GroupSums:
        shares = finite_or_zero(errors.reshape(-1) / self.bound).clip(-1, 1)
        return GroupSums(self.step.shape).add(0, shares, self.golden)


def pattern_limits(
    outputs: Sequence[Judged], inputs: Mapping[str, np.ndarray], model: Model, *, blocks: int
) -> list[PatternLimits]:
    """Each output must be large enough to have a pattern. Its graph is one of so many `blocks`."""
    if not outputs:
        return []
    biases: Biases = {}
    graph = Graph([output.step for output in outputs])
    is_costly = (
        blocks * sum(step.size for step in graph.steps) > COSTLY and min(step.size for step in graph.outputs) > MANY
    )
    hooks = [_rounding(number, biases, model) for number in range(FEWER_REPLICAS if is_costly else REPLICAS)]
    tallies: list[list[GroupSums]] = [[] for _ in outputs]
    for results in _replays(graph, inputs, hooks):
        for found, output, result in zip(tallies, outputs, results):
            found.append(output.tally(result))
    return [_limits(output, found, _shared_error(output, inputs, biases)) for output, found in zip(outputs, tallies)]


def widest(of_blocks: Sequence[PatternLimits]) -> PatternLimits:
    """The limits for a tensor, from those of some of its blocks. A mean over more elements strays no further."""
    if not of_blocks:
        return PatternLimits(means={}, shared=[inf], shared_peak=inf, float32_peak=inf, scatter=[1], quiet=0)
    groups = [group for group in of_blocks[0].means if all(group in limits.means for limits in of_blocks)]
    return PatternLimits(
        means={group: np.max([limits.means[group] for limits in of_blocks], 0).tolist() for group in groups},
        shared=np.max([limits.shared for limits in of_blocks], 0).tolist(),
        shared_peak=max(limits.shared_peak for limits in of_blocks),
        float32_peak=max(limits.float32_peak for limits in of_blocks),
        scatter=np.max([limits.scatter for limits in of_blocks], 0).tolist(),
        quiet=min(limits.quiet for limits in of_blocks),
    )


def _limits(output: Judged, tallies: list[GroupSums], of_few: list[GroupSums]) -> PatternLimits:
    own = [] if output.own is None else [output.tally(output.own)]
    one_sided = output.tally_of_errors(np.zeros(1) if output.one_sided is None else output.one_sided)
    tallies = tallies or [output.tally(output.golden)]
    noise = float(_rms([tally.noise for tally in tallies]))
    standard_error = _rms([np.max([error for error, _ in tally.standard_errors()], 0) for tally in tallies])
    largest = np.max([np.zeros(len(SHAPES)), *(np.abs(tally.means("tensor")[:, 0]) for tally in of_few)], 0)
    shared = SHARED_MARGIN * largest + one_sided.means("tensor").max()
    means = {}
    for group, length in one_sided.lengths().items():
        spread = np.maximum(_rms([tally.means(group) for tally in tallies]).max(1), noise / length**0.5)
        limit = SPREAD_MARGIN * spread + one_sided.means(group).max()
        if group == "tensor":
            limit = SPREAD_MARGIN * np.maximum(spread, standard_error) + shared
        means[group] = np.max([limit, *(SCATTER_MARGIN * np.abs(tally.means(group)).max(1) for tally in own)], 0)

    def beyond_shared(tally: GroupSums) -> np.ndarray:
        return np.maximum(np.abs(tally.means("tensor")[:, 0]) - shared, 0)

    ratios = [_rms([beyond_shared(tally) for tally in tallies]) / standard_error]
    ratios += [beyond_shared(tally) / tally.own_scatter(is_quiet=False) for tally in own]
    return PatternLimits(
        means={group: limit.tolist() for group, limit in means.items()},
        shared=shared.tolist(),
        shared_peak=SHARED_MARGIN * max((tally.peak for tally in of_few), default=0),
        float32_peak=one_sided.peak,
        scatter=np.nan_to_num(ratios, posinf=0).max(0).tolist(),
        quiet=QUIET * noise,
    )


def _shared_error(output: Judged, inputs: Mapping[str, np.ndarray], biases: Biases) -> list[GroupSums]:
    """The effect of the roundings that the scatter among rows and columns cannot show: the biased, and the few."""
    shape = GroupSums(output.step.shape)
    lines = shape.height if shape.height >= LEAST_LINES else shape.width
    graph = Graph([output.step])
    errors = []
    if any(step in biases or (step.kind == "round" and step.size < lines) for step in graph.steps):
        hooks = [_sharing(number, biases, lines) for number in range(SHARED_REPLICAS)]
        errors = [result.reshape(-1) - output.golden for (result,) in _replays(graph, inputs, hooks)]
    if dtype_of(output.dtype).is_float:  # What a store explains is one-sided too, if the values avoid some places.
        of_store = widened(round_to(output.golden, output.dtype)) - output.golden
        errors += [of_store] if _bias(output.golden, of_store).any() else []
    return [output.tally_of_errors(error) for error in errors]


def _replays(graph: Graph, inputs: Mapping[str, np.ndarray], hooks: Sequence[Hook]) -> Iterator[list[np.ndarray]]:
    for hook in hooks:
        with suppress(CannotRecord, IndexError):  # A tie that goes the other way may give another shape.
            yield graph.replay(inputs, hook)


def _rounding(number: int, biases: Biases, model: Model) -> Hook:
    """It rounds at every step, and notes the steps that round one way."""

    def error_of(step: Step, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
        error = _rounding_error(step, values, random, is_scaled=number % 2 == 1)
        if number in (0, 2) and (bias := _bias(values, error)).any():
            biases[step] = np.maximum(np.abs(bias), biases.get(step, 0))
        return error

    rounding = _hook(number, error_of)
    random = np.random.default_rng(number)

    def hook(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
        values = rounding(step, run, operands)
        if not model.adds_in_own_dtype(step):
            return values
        exact = Operation(
            step=step,
            run=run,
            operands=operands,
            variances=[None] * len(operands),
            result=values,
            model=model,
            follows_tie=False,
        )
        return values + np.sqrt(np.nan_to_num(or_zeros(values, scatter_sum(exact).own), posinf=0)) * random.normal(
            size=step.shape
        )

    return hook


def _sharing(number: int, biases: Biases, lines: int) -> Hook:
    """It rounds only at the steps that have few elements, and gives the others their bias."""

    def error_of(step: Step, values: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
        if step.size < lines:
            return _rounding_error(step, values, random, is_scaled=number % 2 == 1)
        return biases[step][0] * values + biases[step][1] * np.abs(values) if step in biases else None

    return _hook(number, error_of)


def _hook(number: int, error_of: Callable[[Step, np.ndarray, np.random.Generator], np.ndarray | None]) -> Hook:
    """In all replicas but the first, the errors of each step get a sign at random, since a kernel may leave any out."""
    random = np.random.default_rng(number)

    def hook(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
        values = run(*operands)
        if step.kind != "round" or step.type.is_complex or not step.size:
            return values
        error = error_of(step, values, random)
        if error is None:
            return values
        error = finite_or_zero(error)
        return values + error if not number or random.random() < 0.5 else values - error

    return hook


def _rounding_error(step: Step, values: np.ndarray, random: np.random.Generator, *, is_scaled: bool) -> np.ndarray:
    """A kernel may round scaled values, as one does that divides by a sum only later. A table is rounded already."""
    assert step.format is not None
    rounded = nearest(values, step.format)
    if step.name != "table" and (step.name == "number" or not is_scaled):
        return rounded - values
    scale = random.uniform(1, 2)
    is_inexact = values % 1 != 0 if step.name == "table" else rounded != values
    return (nearest(values * scale, step.format) / scale - values) * is_inexact


def _bias(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean relative error for each of SHAPES, or zero where chance explains it."""
    sample = slice(None, None, 1 + values.size // BIAS_SAMPLE | 1)
    values, errors = values.reshape(-1)[sample], errors.reshape(-1)[sample]
    relative = finite_or_zero(errors / values)
    means = np.array([relative.sum(), relative @ np.copysign(1, values)]) / len(values)
    variances = relative @ relative / len(values) - means**2
    return np.where(means**2 * len(values) > BIASED**2 * variances, means, 0)


def _rms(samples: Sequence[np.ndarray] | Sequence[float]) -> np.ndarray:
    return np.sqrt(np.mean(np.square(samples), 0))
