"""Replays a formula with some steps altered, for all of its output or for a few elements.

Only the steps after an alteration are run again, and of each only the box that those elements need.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from heapq import heappop, heappush
from math import prod
from typing import Any, NamedTuple

import numpy as np

from npuverify.core.errors import InputError
from npuverify.recording.steps import MOVING_KINDS, CannotRecord, Graph, Step, checked, leaf_value, reachable

Ranges = tuple[range, ...]  # They select a box of a step's result.
Rewrite = Callable[[Step], Step]  # It gets a step whose operands are already altered, and returns what stands for it.

# Work is counted in elements that are computed, so that a diagnosis is the same on every machine.
STEP_WORK = 12_000  # What Python spends on one step would compute so many elements.
CALL_WORK = 250 * STEP_WORK  # A call of a reference that is not recorded costs this,
CALL_STEPS = 20  # and is taken to pass over its inputs and its output so many times.
TERMS_FOR_AN_ELEMENT = 32  # A matrix product adds so many terms in the time of one element of another step.
FIRST_LABEL = 2.0**40  # No constant that a step pads with is taken for the label of an element.
CACHED = 1024  # A search asks for the same few boxes again and again.
ELEMENTWISE = ("elementwise", "cast", "shift")
REFUSALS = (InputError, CannotRecord, ArithmeticError, IndexError, RuntimeError, TypeError, ValueError)


class _BoxRule(NamedTuple):
    """How to compute a box of a step from boxes of its operands. An operand that it does not need has None."""

    box: Ranges
    needs: Sequence[Ranges | None]
    run: Callable[..., np.ndarray]


class Replayer:
    def __init__(self, output: Step, inputs: Mapping[str, np.ndarray]) -> None:
        self.output = output
        self.steps = Graph([output]).steps
        self.values: dict[Step, np.ndarray] = {}
        self.users: dict[Step, list[Step]] = defaultdict(list)
        self.work = 0
        self._moves: dict[Any, _BoxRule] = {}
        for step in self.steps:
            operands = [self.values[operand] for operand in step.operands] or [leaf_value(step, inputs)]
            self.values[step] = checked(step, step.run(*operands))
            self.work += work_of(step, step.size)
            for operand in dict.fromkeys(step.operands):
                self.users[operand].append(step)

    def altered(self, changes: Mapping[Step, Rewrite], box: Ranges | None = None) -> np.ndarray | None:
        """Returns a box of the output, or all of it. It gives None if a step refuses what it gets, such as an index."""
        now: dict[Step, Step] = {}
        try:
            for step in sorted(reachable(changes, self.users.__getitem__), key=lambda step: step.number):
                operands = tuple(now.get(operand, operand) for operand in step.operands)
                current = step if operands == step.operands else step.with_operands(operands)
                if any(new.shape != old.shape for new, old in zip(operands, step.operands)):
                    if step.kind not in ELEMENTWISE:
                        return None
                    # A row's statistic has been replaced by one for each element.
                    current.shape = np.broadcast_shapes(*(operand.shape for operand in operands))
                now[step] = changes[step](current) if step in changes else current
            self.work += len(now) * STEP_WORK // 4
            output = now.get(self.output, self.output)
            return self._evaluate(output, box or _whole(output.shape)) if output.shape == self.output.shape else None
        except REFUSALS:
            return None

    def _evaluate(self, output: Step, box: Ranges) -> np.ndarray:
        wanted = {output: box}
        waiting = [(-output.number, output)]
        cuts: dict[Step, _BoxRule] = {}
        while waiting:
            _, step = heappop(waiting)
            if step in self.values:
                continue
            cuts[step] = self._cut(step, wanted[step])
            for operand, need in zip(step.operands, cuts[step].needs):
                if need is not None:
                    if operand not in wanted:
                        heappush(waiting, (-operand.number, operand))
                    wanted[operand] = _union(wanted.get(operand, need), need)

        found: dict[Step, np.ndarray] = {}

        def read(step: Step, box: Ranges) -> np.ndarray:
            is_kept = step in self.values
            values, held = (self.values[step], _whole(step.shape)) if is_kept else (found[step], cuts[step].box)
            return values if box == held else np.asarray(values[_slices(box, held)])

        for step, cut in reversed(cuts.items()):
            shape = tuple(map(len, cut.box))
            operands = [read(operand, need) for operand, need in zip(step.operands, cut.needs) if need is not None]
            self.work += work_of(step, max([prod(shape), *(operand.size for operand in operands if step.axes)]))
            result = np.asarray(cut.run(*operands))
            if result.shape != shape:
                result = result.reshape(shape) if result.size == prod(shape) else np.broadcast_to(result, shape)
            found[step] = result
        return read(output, box)

    def _cut(self, step: Step, box: Ranges) -> _BoxRule:
        operands = step.operands
        if step.kind in ELEMENTWISE:
            return _BoxRule(box, [_broadcast(operand.shape, box) for operand in operands], step.run)
        if step.axes and len(operands) == 1:
            return _cut_across(step, box)
        if step.name == "matmul" and min(len(operand.shape) for operand in operands) >= 2:
            left, right = (operand.shape for operand in operands)
            terms = range(left[-1])
            needs = [_broadcast(left, (*box[:-1], terms)), _broadcast(right, (*box[:-2], terms, box[-1]))]
            return _BoxRule(box, needs, step.run)
        everything = _whole(step.shape)
        has_fixed_places = all(operands[place] in self.values for place in step.positions)
        if step.kind in MOVING_KINDS and box != everything and has_fixed_places:
            key = step.run, box, *(operands[place] for place in step.positions)
            if key not in self._moves:
                self._moves[key] = self._cut_move(step, box)
            return self._moves[key]
        return _BoxRule(everything, [_whole(operand.shape) for operand in operands], step.run)

    def _cut_move(self, step: Step, box: Ranges) -> _BoxRule:
        labels = self.labels(step)[np.ix_(*box)]
        needs: list[Ranges | None] = []
        copies = []
        first = FIRST_LABEL
        for place, operand in enumerate(step.operands):
            size = 0 if place in step.positions else operand.size
            is_copied = (labels >= first) & (labels < first + size)
            needs.append(None)
            if is_copied.any():
                source = np.unravel_index((labels[is_copied] - first).astype(int), operand.shape or (1,))
                source = source[: len(operand.shape)]
                needs[-1] = tuple(range(at.min(), at.max() + 1) for at in source)
                copies.append((is_copied, tuple(at - at.min() for at in source)))
            first += size

        def run(*operands: np.ndarray) -> np.ndarray:
            result = labels.astype(np.result_type(*operands) if operands else step.type.numpy)
            for operand, (is_copied, source) in zip(operands, copies):
                result[is_copied] = operand[source]
            return result

        return _BoxRule(box, needs, run)

    def labels(self, step: Step) -> np.ndarray:
        """Runs a step that moves elements on their labels. Anything below `FIRST_LABEL` is its own padding."""
        operands = []
        first = FIRST_LABEL
        for place, operand in enumerate(step.operands):
            if place in step.positions:
                operands.append(self.values[operand])
            else:
                operands.append(first + np.arange(operand.size).reshape(operand.shape))
                first += operand.size
        self.work += work_of(step, step.size)
        return np.asarray(step.run(*operands))


def work_of(step: Step, elements: int) -> int:
    if step.name == "reference":
        return CALL_WORK + CALL_STEPS * (elements + sum(operand.size for operand in step.operands))
    return STEP_WORK + elements * (1 + step.terms // TERMS_FOR_AN_ELEMENT)


@lru_cache(maxsize=CACHED)
def _whole(shape: tuple[int, ...]) -> Ranges:
    return tuple(map(range, shape))


@lru_cache(maxsize=CACHED)
def _slices(box: Ranges, held: Ranges) -> tuple[slice, ...]:
    return tuple(slice(at.start - of.start, at.stop - of.start) for at, of in zip(box, held))


def _union(one: Ranges, other: Ranges) -> Ranges:
    if one == other:
        return one
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other))


@lru_cache(maxsize=CACHED)
def _broadcast(shape: tuple[int, ...], box: Ranges) -> Ranges:
    """Returns the part of an operand of this shape that the box reads."""
    return tuple(range(1) if extent == 1 else at for extent, at in zip(shape, box[len(box) - len(shape) :]))


def _cut_across(step: Step, box: Ranges) -> _BoxRule:
    """The step works along some axes, and treats all positions on the others alike."""
    shape = step.operands[0].shape
    keeps_axes = len(step.shape) == len(shape)
    if keeps_axes:
        box = tuple(range(step.shape[axis]) if axis in step.axes else at for axis, at in enumerate(box))
    others = (at for axis, at in enumerate(box) if not (keeps_axes and axis in step.axes))
    need = tuple(range(extent) if axis in step.axes else next(others) for axis, extent in enumerate(shape))
    # The `run` of a recorded sum insists on its whole shape.
    run: Any = partial(np.mean if step.name == "mean" else np.sum, axis=step.axes) if step.kind == "sum" else step.run
    return _BoxRule(box, [need], run)
