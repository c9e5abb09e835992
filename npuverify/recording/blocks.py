"""Cutting a graph into blocks that can be replayed one at a time, such as heads, batch entries or query rows.

The cut starts at an axis of each output, and is followed back to the inputs. A step that cannot be cut is taken
whole in every block, so a graph is cut only as finely as that is worth it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice, product
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from npuverify.core.joining import box_at
from npuverify.core.threads import slices
from npuverify.recording.steps import MOVING_KINDS, Graph, Step, Window, c_strides, stored_value

BLOCK_ELEMENTS = 1 << 18  # of the largest step. The temporaries of a rule then stay in a processor's cache.
LEAST_BLOCKS = 2  # A smaller graph is as quick in one piece.
UNEVEN_STEPS = 16  # The usual step of a block has at least one in so many of BLOCK_ELEMENTS.
FINE_ENOUGH = 1 / 4  # of the blocks that a graph is worth
MAX_TRIES = 16
SHARED_COST = 1 / 8  # Blocks share the inputs that they need whole, so those only have to be read again.
ALONG_AXES = ("sum", "scan", "running_product", "extreme", "move")

Axis = int | None  # the axis along which a step is cut, or None if it is needed whole
Need = tuple[Step, Axis]


class Block(NamedTuple):
    """A graph for one box of each output's elements."""

    graph: Graph
    corners: Sequence[tuple[int, ...]]  # where each box starts
    is_contiguous: bool = True  # whether each box is one stretch of its output, in C order

    @property
    def boxes(self) -> list[tuple[slice, ...]]:
        return [box_at(corner, output.shape) for corner, output in zip(self.corners, self.graph.outputs)]


def blocks_of(graph: Graph, inputs: Mapping[str, np.ndarray]) -> list[Block]:
    """A graph that is small, or that has no independent axis, is its own only block."""
    whole = Block(graph, [(0,) * len(output.shape) for output in graph.outputs])
    if not all(output.size for output in graph.outputs):
        return [whole]
    return list(_divided(whole, cache(partial(_exact_value, inputs=inputs))))


def _divided(block: Block, value_of: Callable[[Step], np.ndarray]) -> Iterator[Block]:
    """A further axis is cut only within one position of this one, so that a box stays one stretch where it can."""
    cut = _best_cut(block.graph, value_of)
    if cut is None:
        yield block
        return
    for span in slices(cut.units, cut.units_in_a_block):
        corners = [
            (*corner[:axis], corner[axis] + output.shape[axis] // cut.units * span.start, *corner[axis + 1 :])
            for corner, (output, axis) in zip(block.corners, cut.outputs)
        ]
        part = Block(cut.graph_of(span), corners, block.is_contiguous and cut.is_along_first_axes)
        yield from _divided(part, value_of) if cut.units_in_a_block == 1 else [part]


def _best_cut(graph: Graph, value_of: Callable[[Step], np.ndarray]) -> "_Cut | None":
    """The first that is fine enough, or else the finest."""
    wanted = _most_blocks([step.size for step in graph.steps])
    if wanted < LEAST_BLOCKS:
        return None
    finest, most = None, 1.0
    for axes in _axes_to_try([output.shape for output in graph.outputs]):
        cut = _Cut.of(list(zip(graph.outputs, axes)), value_of)
        count = cut.units / cut.units_in_a_block
        if cut.units_in_a_block == 1 or count > max(1, wanted * FINE_ENOUGH):
            return cut
        if count > most:
            finest, most = cut, count
    return finest


def _axes_to_try(shapes: Sequence[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """One axis of each output, the first ones first. Each extent must be a multiple of the shortest."""
    long_axes = [[axis for axis, extent in enumerate(shape) if extent > 1] for shape in shapes]
    for axes in islice(product(*long_axes), MAX_TRIES):
        extents = [shape[axis] for shape, axis in zip(shapes, axes)]
        if not any(extent % min(extents) for extent in extents):
            yield axes


def _most_blocks(sizes: Sequence[int]) -> float:
    """Each step of each block costs some time in Python, so a long loop of small steps is not worth cutting."""
    return min(max(sizes), UNEVEN_STEPS * sum(sizes) / len(sizes)) / BLOCK_ELEMENTS


@dataclass(frozen=True, kw_only=True)
class _Cut:
    """Each axis that is cut has the same number of equal `units`."""

    outputs: Sequence[tuple[Step, int]]
    units: int
    needs: Mapping[Need, Sequence[Need]]  # what each step needs of its operands, in the order of the steps
    known: Mapping[Need, np.ndarray]  # the steps that have no error, and so are worked out once for all blocks

    @classmethod
    def of(cls, outputs: Sequence[tuple[Step, int]], value_of: Callable[[Step], np.ndarray]) -> "_Cut":
        units = min(step.shape[axis] for step, axis in outputs)
        needs: dict[Need, Sequence[Need]] = {}
        known = {}
        waiting: list[Need] = list(outputs)
        while waiting:
            need = step, axis = waiting.pop()
            if need in needs:
                continue
            axes = [None] * len(step.operands) if axis is None else _operand_axes(step, axis, units)
            if axis is not None and (axes is None or step.kind == "view") and _is_exact(step):
                known[need], needs[need] = value_of(step), []
            else:
                needs[need] = [(step, None)] if axes is None else list(zip(step.operands, axes))
            waiting += needs[need]
        in_order = sorted(needs, key=lambda need: (need[0].number, need[1] is not None))
        return cls(outputs=outputs, units=units, needs={need: needs[need] for need in in_order}, known=known)

    @property
    def is_along_first_axes(self) -> bool:
        return all(prod(step.shape[:axis]) == 1 for step, axis in self.outputs)

    @cached_property
    def units_in_a_block(self) -> int:
        """What every block must repeat may take as long as its own part, and no longer."""
        sizes = [step.size for step, axis in self.needs if axis is not None]
        whole = [step for step, axis in self.needs if axis is None]
        repeated = sum(step.size * (SHARED_COST if step.kind in ("input", "view") else 1) for step in whole)
        return max(1, int(self.units / _most_blocks(sizes)), ceil(self.units * repeated / sum(sizes)))

    def graph_of(self, span: slice) -> Graph:
        steps: dict[Need, Step] = {}
        for need, of_operands in self.needs.items():
            step, axis = need
            operands = [steps[operand] for operand in of_operands]
            if axis is None:
                steps[need] = step
                continue
            factor = step.shape[axis] // self.units
            index = (slice(None),) * axis + (slice(span.start * factor, span.stop * factor),)
            shape = (*step.shape[:axis], (span.stop - span.start) * factor, *step.shape[axis + 1 :])
            if need in self.known:
                steps[need] = Step(kind="input", name="", shape=shape, dtype=step.dtype, value=self.known[need][index])
            elif step.kind == "constant" and not operands:
                value = np.broadcast_to(step.value, step.shape)[index] if step.value.size > 1 else step.value
                steps[need] = step.with_operands([], shape=shape, value=value.reshape(shape if value.size > 1 else ()))
            elif operands[0] is step:
                run = partial(_part_of, index=index)
                steps[need] = Step(kind="view", name="part", operands=(step,), shape=shape, dtype=step.dtype, run=run)
            elif step.window is not None:
                window = _narrowed(step.window, axis, shape, self.units, span.stop - span.start)
                steps[need] = step.with_operands(operands, shape=shape, window=window, run=window.of)
            else:
                steps[need] = step.with_operands(operands, shape=shape)
        return Graph([steps[output] for output in self.outputs])


def _operand_axes(step: Step, axis: int, units: int) -> list[Axis] | None:
    """Where each operand is cut if the step is cut along this axis. None if the step cannot be."""
    rank = len(step.shape)
    shapes = [operand.shape for operand in step.operands]

    def as_broadcast(shape: tuple[int, ...]) -> Axis:
        own = axis - rank + len(shape)
        return own if own >= 0 and shape[own] > 1 else None

    if step.kind == "constant":
        return None if step.name == "range" else []  # The error of a range follows from its largest element.
    if step.kind in ("elementwise", "cast", "shift", "round"):
        axes = [as_broadcast(shape) for shape in shapes]
        return axes if any(one is not None for one in axes) else None
    if step.kind == "view" and step.window is not None and step.operands[0].kind != "write":
        return _base_axis(step.window, axis, shapes[0], units)
    if step.kind in ALONG_AXES and step.axes and not step.positions and len(set(map(len, shapes))) == 1:
        kept = [own for own in range(len(shapes[0])) if own not in step.axes or len(shapes[0]) == rank]
        return None if kept[axis] in step.axes else [kept[axis]] * len(shapes)
    if step.name == "matmul" and min(map(len, shapes)) >= 2:
        if axis < rank - 2:
            return [as_broadcast(shape) for shape in shapes]
        return [len(shapes[0]) - 2, None] if axis == rank - 2 else [None, len(shapes[1]) - 1]
    return [0, None] if step.name == "convolution" and axis == 0 else None


def _base_axis(window: Window, axis: int, base: tuple[int, ...], units: int) -> list[Axis] | None:
    """A unit of the view must lie within one unit of an axis of its base."""
    period = window.strides[axis] * window.shape[axis]
    if period == 0:
        return [None]
    if min(window.strides) < 0:
        return None
    extents = (*window.shape[:axis], window.shape[axis] // units, *window.shape[axis + 1 :])
    inner = sum((extent - 1) * stride for extent, stride in zip(extents, window.strides) if stride % period)
    if window.offset % period + inner >= period // units:
        return None
    for own, (extent, stride) in enumerate(zip(base, c_strides(base))):
        if extent * stride == period and extent % units == 0:
            return [own]
    return None


def _narrowed(window: Window, axis: int, shape: tuple[int, ...], units: int, kept: int) -> Window:
    """The window on a base of which only `kept` units are there."""
    period = window.strides[axis] * window.shape[axis]

    def shortened(distance: int) -> int:
        return distance // period * (period // units * kept) + distance % period if period else distance

    return Window(shape, tuple(map(shortened, window.strides)), shortened(window.offset))


def _is_exact(step: Step) -> bool:
    """Whether it only copies inputs, or computes with integers alone, as a mask does."""
    steps = Graph([step]).steps
    return all(one.kind in ("input", *MOVING_KINDS) for one in steps) or all(one.type.is_whole for one in steps)


def _exact_value(step: Step, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """An input and its views stay in their own dtype, and take no memory."""
    if step.kind == "input":
        return stored_value(step, inputs)
    if step.kind == "view":
        return step.run(_exact_value(step.operands[0], inputs))
    return Graph([step]).replay(inputs)[0]


def _part_of(values: np.ndarray, index: tuple[slice, ...]) -> np.ndarray:
    return values[index]
