"""Ties that no variance can follow: an index that a kernel may pick otherwise, and whatever is read with it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuverify.bounds.device import is_jump
from npuverify.bounds.variance import Operation, Variance, reach, real
from npuverify.recording.steps import CannotRecord, Graph, Step

TRIALS = 32
MARGIN = 1.5  # on the largest change in the trials, which need not meet every rival
MAX_PAIRS = 1 << 26  # of an index in doubt and a position on its axis


@dataclass(frozen=True, kw_only=True)
class Pick:
    """One call of argmax, topk, sort or the like, with its axis last. Each value may lie from `low` to `high`."""

    indices: np.ndarray
    low: np.ndarray
    high: np.ndarray
    labels: np.ndarray  # In the shape of the step's result: the flat position of each element among `indices`.

    @classmethod
    def of(cls, operation: Operation, variance: np.ndarray) -> "Pick":
        axes = operation.step.axes
        last = range(-len(axes), 0)
        extent = int(np.prod([operation.operands[0].shape[axis] for axis in axes]))
        values, step = (
            np.moveaxis(x, axes, last).reshape(-1, extent) for x in (real(operation.operands[0]), reach(variance))
        )
        result = operation.result
        keeps_axis = len(axes) == 1 and result.ndim == operation.operands[0].ndim
        indices = np.moveaxis(result, axes[0], -1) if keeps_axis else result
        labels = np.arange(indices.size).reshape(indices.shape)
        labels = np.moveaxis(labels, -1, axes[0]) if keeps_axis else labels
        return cls(indices=indices.reshape(len(values), -1), low=values - step, high=values + step, labels=labels)

    @cached_property
    def has_rival(self) -> np.ndarray:
        """Whether the reach of each picked element overlaps that of another."""
        order = np.argsort(self.low + self.high, -1)
        low, high = (np.take_along_axis(ends, order, -1) for ends in (self.low, self.high))
        overlaps = np.zeros(low.shape, bool)
        overlaps[:, 1:] = low[:, 1:] < np.fmax.accumulate(high, -1)[:, :-1]
        overlaps[:, :-1] |= high[:, :-1] > np.fmin.accumulate(low[:, ::-1], -1)[:, -2::-1]
        by_position = np.empty_like(overlaps)
        np.put_along_axis(by_position, order, overlaps, -1)
        return np.take_along_axis(by_position, self.indices.astype(np.intp), -1)

    def rivals(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Flat positions in the tensor that holds the indices with these labels, each with another right index."""
        positions = np.flatnonzero(self.has_rival.reshape(-1)[labels])
        if len(positions) * self.low.shape[1] > MAX_PAIRS:
            return None
        rows, places = np.divmod(labels.reshape(-1)[positions], self.indices.shape[1])
        picked = self.indices[rows, places]
        overlaps = (self.low[rows] < self.high[rows, picked, None]) & (self.high[rows] > self.low[rows, picked, None])
        which, rival = np.nonzero(overlaps)
        return positions[which], rival


class Ties:
    """It notes the jumps of a replay with variances, and then replays with the ties broken other ways."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reaches: dict[Step, list[np.ndarray | None]] = {}  # of the operands of each jump that is in doubt
        self.picks: dict[Step, Pick] = {}
        self.unfollowed: set[Step] = set()  # steps whose doubt is in no variance

    def note(self, operation: Operation, variance: Variance) -> None:
        step = operation.step
        if operation.is_exact:
            return
        has_no_rule = step.kind in ("pick", "bits") or (step.kind == "opaque" and step.type.is_whole)
        if step.kind == "pick" and step.axes and operation.variances[0] is not None:
            self.picks[step] = Pick.of(operation, operation.variances[0])
            has_no_rule = bool(self.picks[step].has_rival.any())
        inexact = [place for place, one in enumerate(operation.variances) if one is not None]
        takes_positions = step.kind != "elementwise" and any(
            step.operands[place].type.is_whole and (place in step.positions or step.kind == "opaque")
            for place in inexact
        )
        if (
            has_no_rule
            or takes_positions
            or (step.name == "where" and 0 in inexact and _has_infinite_branch(operation))
        ):
            self.unfollowed.add(step)
        if is_jump(step) and (has_no_rule or variance is not None):
            pairs = zip(step.operands, operation.variances)
            self.reaches[step] = [
                None if one is None or not operand.type.is_float else reach(one) for operand, one in pairs
            ]

    def rivals_of(self, output: Step) -> tuple[np.ndarray, np.ndarray] | None:
        """The result is None unless the output holds the indices of a pick that has rivals."""
        views = []
        while output.kind == "view" or (output.kind == "cast" and output.operands[0].type.is_whole):
            views += [output] if output.kind == "view" else []
            output = output.operands[0]
        if output not in self.picks or output not in self.unfollowed:
            return None
        labels = self.picks[output].labels
        for view in reversed(views):
            labels = view.run(labels)
        return self.picks[output].rivals(labels)

    def largest_changes(
        self, inputs: Mapping[str, np.ndarray], goldens: Sequence[np.ndarray]
    ) -> list[np.ndarray | None]:
        """How far each element of each output moves when those ties go other ways."""
        outputs = self.graph.outputs
        affected = [
            bool(self.unfollowed and self.unfollowed & set(Graph([output]).steps)) and self.rivals_of(output) is None
            for output in outputs
        ]
        changes = [np.zeros(output.shape) if is_affected else None for output, is_affected in zip(outputs, affected)]
        for trial in range(TRIALS if any(affected) else 0):
            with suppress(CannotRecord, IndexError):  # The other way may give another shape, or no valid index.
                for change, result, golden in zip(changes, self.graph.replay(inputs, self._pushing(trial)), goldens):
                    if change is not None:
                        np.fmax(change, np.nan_to_num(np.abs(result * 1.0 - golden * 1.0), posinf=0), out=change)
        return [
            None if change is None or not change.any() else change * (1 if output.type.is_whole else MARGIN)
            for output, change in zip(outputs, changes)
        ]

    def _pushing(self, trial: int) -> Callable[..., np.ndarray]:
        """First every value goes to one end of its reach, then each to either end, and then anywhere between."""
        random = np.random.default_rng(trial)

        def shares(shape: tuple[int, ...]) -> np.ndarray | int:
            if trial < 2:
                return 1 - 2 * trial
            drawn = random.uniform(-1, 1, shape)
            return np.sign(drawn) if trial < TRIALS // 2 else drawn

        def hook(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
            if step not in self.reaches:
                return run(*operands)
            pairs = enumerate(zip(operands, self.reaches[step]))
            return run(
                *(x if far is None else np.asarray(x + (-1) ** n * far * shares(x.shape)) for n, (x, far) in pairs)
            )

        return hook


def _has_infinite_branch(operation: Operation) -> bool:
    return not all(np.isfinite(branch).all() for branch in operation.operands[1:])
