"""Alterations of where a step reads: along an axis, by an index, or with other strides."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from npuverify.diagnose.findings import Kind
from npuverify.diagnose.formula.replay import STEP_WORK, Rewrite
from npuverify.diagnose.formula.sites import Alteration, Formula, Site, along, each, holding, is_reduction, on_operand
from npuverify.diagnose.formula.terms import MAX_BLOCKS, tile_lengths
from npuverify.recording.steps import Graph, Step, Window, c_strides

Order = Callable[[np.ndarray], np.ndarray]  # It takes the positions on an axis, and gives those that are read.

HALO_REACH = 32  # elements
MAX_GROUP = 8  # So many heads may share one, or so many lanes be interleaved.
HALO = "Print the elements that a tile loads on either side of its own, and compare them with the input."

PLAIN_ORDERS: dict[str, Order] = {
    "in reverse": lambda at: at[::-1],
    "always at position 0": lambda at: 0 * at,
    "one position too far": lambda at: np.roll(at, -1),
    "one position too early": lambda at: np.roll(at, 1),
}


def misread(formula: Formula) -> Iterator[Alteration]:
    for site in _readable(formula):
        step = site.step
        for axis in _long_axes(step):
            for how, order in PLAIN_ORDERS.items():
                yield _in_order(site, axis, how, order)
        for axis, following in zip(_long_axes(step), _long_axes(step)[1:]):
            says = f"{site.name} read as if axes {axis} and {following} were stored the other way round"
            for is_undone in (False, True):
                yield site.altered(Kind.WRONG_INPUT, says, partial(_transposed, axis, following, is_undone))
        if step.window is not None and step.size < step.operands[0].size and site.step.kind == "view":
            for lost in ("offset", "strides"):
                says = f"a slice of {site.name} read without its {lost}"
                yield site.altered(Kind.WRONG_INPUT, says, partial(_slice_without, lost))


def misread_by_blocks(formula: Formula) -> Iterator[Alteration]:
    for site in _readable(formula):
        for axis in _long_axes(site.step):
            orders = dict(_block_orders(site.step.shape[axis]))
            for how, order in orders.items():
                yield _in_order(site, axis, how, order)
            for shift, how in ((-1, "far"), (1, "early")):
                says = f"{site.name} read one position too {how} along axis {axis}"
                yield site.altered(Kind.WRONG_INPUT, f"{says}, and zero at the end", partial(_shifted, axis, shift))
                yield site.altered(Kind.WRONG_INPUT, f"{says}, on into the next row", partial(_moved, axis, shift))


def _block_orders(extent: int) -> Iterator[tuple[str, Order]]:
    if extent % 2 == 0:
        yield "with even and odd positions exchanged", lambda at: at ^ 1
        yield "with its halves exchanged", lambda at: np.roll(at, len(at) // 2)
    for group in [n for n in range(2, extent) if extent % n == 0 and min(n, extent // n) <= MAX_GROUP]:
        yield f"in steps of {group}", partial(_interleaved, group)
        yield f"with each position divided by {group}", partial(_divided, group, 1)
        yield f"at the first position of each group of {group}", partial(_divided, group, group)
    yield "one position too far, and the last one twice", lambda at: np.minimum(at + 1, at[-1])
    yield "one position too early, and the first one twice", lambda at: np.maximum(at - 1, 0)
    for length in tile_lengths(extent):
        blocks = f"in blocks of {length}"
        yield f"{blocks}, with an offset that does not advance", partial(_from_block, length, lambda start, _: 0)
        yield f"{blocks}, at half their offset", partial(_from_block, length, lambda start, _: start // 2)
        yield f"{blocks}, each from the block before", partial(_from_block, length, lambda start, n: start - n)
        for number in range(1, -(-extent // length)) if extent <= MAX_BLOCKS * length else ():
            yield f"{blocks}, with block {number} from the one before", partial(_stale_block, length, number)


def _interleaved(group: int, at: np.ndarray) -> np.ndarray:
    return at.reshape(-1, group).T.reshape(-1)


def _divided(group: int, step: int, at: np.ndarray) -> np.ndarray:
    return at // group * step


def _from_block(length: int, start_of: Callable[[np.ndarray, int], Any], at: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(start_of(at - at % length, length), 0) + at % length)


def _stale_block(length: int, number: int, at: np.ndarray) -> np.ndarray:
    return np.where(at // length == number, at - length, at)


def _readable(formula: Formula) -> list[Site]:
    """Returns what a kernel loads or keeps in a buffer. Keys and values are read alike, so neighbours are sites too."""
    sites = [site for site in formula.sites if _is_read_anew(site.step)]
    pairs = []
    for place, one in enumerate(sites):
        other = next((later for later in sites[place + 1 :] if _is_twin(one.step, later.step)), None)
        if other and len(one.steps) == len(other.steps) and sum(_is_twin(one.step, site.step) for site in sites) <= 3:
            pairs.append(Site([*one.steps, *other.steps], one.line, f"{one.name} and {other.name}"))
    return sites + pairs


def _is_read_anew(step: Step) -> bool:
    if step.kind == "view":
        return sorted(n for n in step.shape if n > 1) != sorted(n for n in step.operands[0].shape if n > 1)
    return (
        step.kind in ("input", "move", "pick", "scan")
        or step.name in ("range", "weight", "table")
        or is_reduction(step)
    )


def _is_twin(one: Step, other: Step) -> bool:
    return (one.kind, one.shape, one.dtype) == (other.kind, other.shape, other.dtype) and not is_reduction(one)


def _long_axes(step: Step) -> list[int]:
    return [axis for axis, extent in enumerate(step.shape) if extent > 1]


def _in_order(site: Site, axis: int, how: str, order: Order) -> Alteration:
    return site.altered(Kind.WRONG_INPUT, f"{site.name} read along axis {axis} {how}", partial(_taken, axis, order))


def _taken(axis: int, order: Order, step: Step) -> Step:
    return along(lambda values: values.take(order(np.arange(step.shape[axis])), axis), step, axis)


def _shifted(axis: int, shift: int, step: Step) -> Step:
    def run(values: np.ndarray) -> np.ndarray:
        values = np.roll(values, shift, axis)
        values.swapaxes(0, axis)[min(shift, 0)] = 0
        return values

    return along(run, step, axis)


def _moved(axis: int, shift: int, step: Step) -> Step:
    """All of the tensor is moved in memory."""
    elements = shift * int(np.prod(step.shape[axis + 1 :]))
    return along(partial(np.roll, shift=elements), step, *range(len(step.shape)))


def _transposed(axis: int, other: int, is_undone: bool, step: Step) -> Step:
    def run(values: np.ndarray) -> np.ndarray:
        swapped = values.swapaxes(axis, other)
        return swapped.reshape(values.shape) if is_undone else values.reshape(swapped.shape).swapaxes(axis, other)

    return along(run, step, axis, other)


def _slice_without(lost: str, step: Step) -> Step:
    assert step.window is not None
    shape, strides, offset = step.window
    window = Window(shape, strides, 0) if lost == "offset" else Window(shape, tuple(c_strides(shape)), offset)
    return step.with_operands(step.operands, run=window.of)


def other_index(formula: Formula) -> Iterator[Alteration]:
    for site in formula.sites:
        step = site.step
        is_index = step.type.is_whole and step.dtype != "bool" and step.type.bits > 8 and step.kind != "cast"
        if (is_index and step.kind != "constant") or step.name == "range":
            for shift, how in ((1, "high"), (-1, "low")):
                says = f"{site.name} one too {how}"
                yield site.altered(Kind.WRONG_INPUT, says, partial(each, partial(np.add, shift)))
                extent = step.shape[-1] if step.shape and step.kind in ("input", "view") else 0
                for at in range(extent) if extent <= MAX_BLOCKS else ():
                    change = partial(_added_along_last, shift * (np.arange(extent) == at))
                    yield site.altered(Kind.WRONG_INPUT, f"{says} at position {at} of its last axis", change)
        for place in step.positions if step.kind in ("move", "scatter_sum") else ():
            index = step.operands[place]
            for axis in _long_axes(index) if index.dtype != "bool" else ():
                says = f"each position on axis {axis} in place of the index that it holds"
                yield site.altered(Kind.WRONG_INPUT, says, on_operand(place, partial(_own_positions, axis)))
        if step.name in ("tril", "triu") and len(step.shape) > 1:
            for shift, how in ((1, "left"), (-1, "right")):
                yield site.altered(Kind.WRONG_STEP, f"the edge of `{step.name}` one further {how}", _edge_moved(shift))


def _added_along_last(addend: np.ndarray, step: Step) -> Step:
    return along(partial(np.add, addend), step, len(step.shape) - 1)


def _own_positions(axis: int, index: Step) -> Step:
    return holding(np.indices(index.shape)[axis], index)


def _edge_moved(shift: int) -> Rewrite:
    def change(step: Step) -> Step:
        def run(values: np.ndarray) -> np.ndarray:
            diagonals = np.subtract(*np.indices(step.shape[-2:]))
            kept = diagonals[step.run(np.ones(step.shape))[(0,) * (len(step.shape) - 2)] != 0]
            is_kept = diagonals >= kept.min() + shift if step.name == "tril" else diagonals <= kept.max() + shift
            return np.where(is_kept, values, np.zeros((), values.dtype))

        return along(run, step.operands[0], len(step.shape) - 2, len(step.shape) - 1)

    return change


def other_neighbours(formula: Formula) -> Iterator[Alteration]:
    """An input is rearranged and the output put back, so each element meets other neighbours than it should."""
    output = formula.output.step
    if len(output.shape) < 2:
        return
    last = len(output.shape) - 1
    width = output.shape[last]
    for site in [site for site in formula.inputs if site.step.shape == output.shape and site.step.type.is_float]:
        for shift, neighbour in ((1, "the end of the row before"), (-1, "the start of the next row")):
            reach = shift * min(HALO_REACH, width // 2)
            changes = {site.step: partial(_moved, last, reach), output: partial(_moved, last, -reach)}
            says = f"{neighbour} in the padding of {site.name}"
            yield Alteration(kind=Kind.TERM_EXTRA, says=says, changes=changes, line=site.line, advice=HALO)
        for group, pairs in ((2, "neighbours"), (width // 2, "its two halves")) if width % 2 == 0 else ():
            changes = {
                site.step: partial(_taken, last, partial(_interleaved, group)),
                output: partial(_taken, last, partial(_interleaved, width // group)),
            }
            says = f"{pairs} paired along the last axis of {site.name}"
            yield Alteration(kind=Kind.WRONG_INPUT, says=says, changes=changes, line=site.line)


def strides_ignored(formula: Formula) -> Iterator[Alteration]:
    """What lies between the elements of a view is not known, so only the results that do not read it are tested."""
    for site in formula.inputs:
        step = site.step
        strides = formula.evidence.context.strides.get(step.name) if formula.evidence else None
        if strides is not None and step.type.is_float and min(strides) >= 0:
            memory = np.full(max(step.size, 1 + int(np.dot(strides, np.subtract(step.shape, 1)))), np.nan)
            Window(step.shape, strides, 0).of(memory)[...] = formula.values[step]
            says = f"{site.name} read as if it were contiguous, although its strides are {list(strides)}"
            advice = f"Pass {site.name}.contiguous() to the kernel, or give the kernel its strides."
            change = partial(holding, memory[: step.size].reshape(step.shape))
            yield site.altered(Kind.WRONG_INPUT, says, change, advice, has_unknowns=True)


def updated_early(formula: Formula) -> Iterator[Alteration]:
    """A state is read after the kernel has written another output over it."""
    for name, step in formula.recorder.record().items():
        alike = [site for site in formula.inputs if (site.step.shape, site.step.dtype) == (step.shape, step.dtype)]
        if alike and name != formula.output_name:
            graph = Graph([step])
            formula.replayer.work += STEP_WORK * len(graph.steps)
            (values,) = graph.replay(formula.recorder.inputs)
            for site in alike:
                says = f"output {name} for {site.name}, as if it were updated before it is read"
                yield site.altered(Kind.WRONG_INPUT, says, partial(holding, values))
