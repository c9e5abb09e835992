"""Alterations of the terms that go into a sum, a maximum or a product of matrices."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npuverify.core import words
from npuverify.diagnose.findings import CLEAR_ACCUMULATOR, Kind
from npuverify.diagnose.formula.operations import REDUCTIONS
from npuverify.diagnose.formula.replay import FIRST_LABEL, Rewrite
from npuverify.diagnose.formula.sites import (
    Alteration,
    Formula,
    Site,
    along,
    each,
    holding,
    is_reduction,
    name_of,
    on_operand,
    operation_of,
)
from npuverify.recording.steps import Step
from npuverify.tiling.loops import align

TermRange = Callable[[int], range]  # It gives positions on an axis of some length, which may differ from pass to pass.

TILE_LENGTHS = tuple(1 << power for power in range(3, 15))
MAX_BLOCKS = 9  # If an axis has more blocks of some length, only those at its ends are tried.
MAX_ODD_COUNT = 32  # Up to so many terms are missing at the end, where no length of a tile explains it.
CORE_COUNTS = (1, 2, 4, 8, 16, 20, 24, 32, 40, 48)  # So far apart are the rows of one core, if they are dealt in turn.

CHECK_BOUNDS = "Check the bounds of the loop along that axis, and the length and mask of its last step."


def tile_lengths(extent: int) -> list[int]:
    """Returns those into which a kernel is likely to cut an axis, the longest first."""
    shares = [extent // parts for parts in (2, 3, 4, 8) if extent % parts == 0]
    singles = [1] if extent <= MAX_BLOCKS else []
    return sorted({length for length in (*TILE_LENGTHS, *shares, *singles) if length < extent}, reverse=True)


def ends_missing(formula: Formula) -> Iterator[Alteration]:
    def spans(extent: int) -> Iterator[TermRange]:
        yield from (partial(_last, 1), partial(_block, 1, 0))
        for length in tile_lengths(extent):
            yield partial(_tail, length)
            yield partial(_after_first, length)
            yield partial(_before_tail, length)

    return _with_spans(formula, spans, (0,))


def blocks_miscounted(formula: Formula) -> Iterator[Alteration]:
    def spans(extent: int) -> Iterator[TermRange]:
        for length in dict.fromkeys([*tile_lengths(extent), 1]):
            count = -(-extent // length)
            for number in range(count) if count <= MAX_BLOCKS else (0, count - 1):
                yield partial(_block, length, number)

    return _with_spans(formula, spans, (0, 2))


def odd_ends_missing(formula: Formula) -> Iterator[Alteration]:
    def spans(extent: int) -> Iterator[TermRange]:
        yield from (partial(_last, count) for count in range(2, min(extent, MAX_ODD_COUNT)))
        yield from (partial(_block, count, 0) for count in range(2, min(extent, MAX_BLOCKS)))

    return _with_spans(formula, spans, (0,))


def _last(count: int, extent: int) -> range:
    return range(max(0, extent - count), extent)


def _block(length: int, number: int, extent: int) -> range:
    return range(extent)[number * length : (number + 1) * length]


def _tail(length: int, extent: int) -> range:
    return range((extent - 1) // length * length, extent)


def _before_tail(length: int, extent: int) -> range:
    return range(_tail(length, extent).start)


def _after_first(length: int, extent: int) -> range:
    return range(length, extent)


def _with_spans(
    formula: Formula, spans: Callable[[int], Iterator[TermRange]], factors: tuple[int, ...]
) -> Iterator[Alteration]:
    for site, place, axis in _summed_axes(formula):
        step = site.step
        terms = [one.operands[place] for one in site.steps]
        extent = terms[0].shape[axis]
        of = name_of(terms[0]) if step.name == "reference" else operation_of(step)
        nothing = 0.0 if step.kind not in ("extreme", "pick") else np.inf if "min" in step.name else -np.inf
        for span in {tuple(span(one.shape[axis]) for one in terms): span for span in spans(extent)}.values():
            for factor in factors if not nothing else (0,):
                kind, how = (Kind.TERM_DOUBLED, "counted twice") if factor else (Kind.TERM_MISSING, "left out")
                at = span(extent)
                positions = f"positions {at.start}-{at.stop - 1}" if len(at) > 1 else f"position {at.start}"
                says = f"{positions} of {extent:,} {how} along axis {axis} of {of}"
                change = partial(_weighted, axis, span, factor, nothing)
                yield site.altered(kind, says, on_operand(place, change), CHECK_BOUNDS)
                # The weights of a softmax go into their own sum, and into a product with the values.
                if step.kind == "sum" and len(formula.replayer.users[terms[0]]) > 1:
                    says += ", and wherever else those terms are read"
                    yield formula.site(*terms).altered(kind, says, change, CHECK_BOUNDS)


def _summed_axes(formula: Formula) -> Iterator[tuple[Site, int, int]]:
    """Yields each sum with the place of an operand and an axis of it. Where the axis is not known, it yields all."""
    for site in formula.sites:
        step = site.step
        if is_reduction(step) or step.kind in ("scan", "pick"):
            found = [(0, axis) for axis in step.axes]
        elif step.name in ("matmul", "mm", "bmm", "_int_mm"):
            found = [(0, len(step.operands[0].shape) - 1)]
        elif step.kind in ("product", "scatter_sum", "window_mean") or step.name == "reference":
            places = [at for at, one in enumerate(step.operands) if at not in step.positions and _is_value(one, step)]
            places.sort(key=lambda at: step.operands[at].size)
            found = [(at, axis) for at in places for axis in reversed(range(len(step.operands[at].shape)))]
        else:
            continue
        yield from ((site, at, axis) for at, axis in found if step.operands[at].shape[axis] > 1)


def _is_value(operand: Step, step: Step) -> bool:
    """An integer that goes into a reference which is not recorded may be an index."""
    return operand.kind != "constant" and (operand.type.is_float or step.name != "reference")


def _weighted(axis: int, span: TermRange, factor: int, nothing: float, terms: Step) -> Step:
    positions = span(terms.shape[axis])

    def run(values: np.ndarray) -> np.ndarray:
        values = values.copy()
        chosen = values.swapaxes(0, axis)[positions.start : positions.stop]
        chosen[...] = chosen * factor if factor else nothing
        return values

    return along(run, terms, axis)


def not_carried(formula: Formula) -> Iterator[Alteration]:
    """Each block of a row is reduced or scanned on its own. A row's statistics are also altered all together."""
    sites = [site for site in formula.sites if _keeps_its_axis(site.step)]
    are_of_one_row = len({site.step.operands[0].shape for site in sites}) == 1 < len(sites)
    for group in [[site] for site in sites] + [sites] * are_of_one_row:
        step = group[0].step
        site = formula.site(*(one for member in group for one in member.steps))
        what = " and ".join(dict.fromkeys(operation_of(member.step) for member in group))
        for length in [length for length in tile_lengths(step.operands[0].shape[step.axes[0]]) if length > 1]:
            says = f"{what} starting afresh for each block of {length} along axis {step.axes[0]}"
            advice = "Run a row that fits one tile. If that passes, carry the total from each tile to the next."
            yield site.altered(Kind.TERM_MISSING, says, partial(_by_blocks, length), advice)
        for axis, extent in enumerate(step.operands[0].shape):
            if extent > 1 and axis not in step.axes:
                yield site.altered(Kind.WRONG_STEP, f"{what} along axis {axis}", partial(_along_other_axis, axis))


def _keeps_its_axis(step: Step) -> bool:
    is_known = is_reduction(step) or step.kind == "scan"
    return is_known and len(step.axes) == 1 and len(step.shape) == len(step.operands[0].shape)


def _over(step: Step, axis: int, terms: np.ndarray) -> np.ndarray:
    """Returns what a reduction or a scan makes of these terms, for each of them."""
    if step.kind == "scan":
        return terms.cumsum(axis)
    reduce = next(function for name, function in REDUCTIONS.items() if name in step.name)
    return np.broadcast_to(reduce(terms, axis, keepdims=True), terms.shape)


def _by_blocks(length: int, step: Step) -> Step:
    (axis,) = step.axes

    def run(terms: np.ndarray) -> np.ndarray:
        whole, tail = np.split(terms, [terms.shape[axis] // length * length], axis)
        blocks = whole.reshape(*terms.shape[:axis], -1, length, *terms.shape[axis + 1 :])
        parts = [_over(step, axis + 1, blocks).reshape(whole.shape), _over(step, axis, tail) if tail.size else tail]
        return np.concatenate(parts, axis)

    return along(run, step.operands[0], axis)


def _along_other_axis(axis: int, step: Step) -> Step:
    return along(partial(_over, step, axis), step.operands[0], axis)


def not_atomic(formula: Formula) -> Iterator[Alteration]:
    """Of the terms that a scatter adds to one element, only the last or the first is kept."""
    for site in formula.of_kind("scatter_sum"):
        step = site.step
        if len(step.positions) != 1 or step.positions[0] == len(step.operands) - 1:
            continue
        index, terms = step.operands[step.positions[0]], step.operands[-1]
        for axis, extent in enumerate(terms.shape):
            for which in ("last", "first") if index.shape in ((extent,), terms.shape) else ():
                says = f"{operation_of(step)} keeping only the {which} of the terms that have the same index"
                yield site.altered(Kind.OVERWRITTEN, says, partial(_one_term_each, axis, which == "last"))


def _one_term_each(axis: int, keeps_last: bool, step: Step) -> Step:
    *others, terms = step.operands

    def run(index: np.ndarray, values: np.ndarray) -> np.ndarray:
        places: list[np.ndarray] = list(np.indices(values.shape))
        places[axis] = index if index.shape == values.shape else index[places[axis]]
        targets = np.ravel_multi_index(places, [at.max() + 1 for at in places]).reshape(-1)
        order = np.arange(values.size)[:: -1 if keeps_last else 1]
        kept = order[np.unique(targets[order], return_index=True)[1]]
        return np.where(np.isin(np.arange(values.size), kept).reshape(values.shape), values, 0)

    operands = step.operands[step.positions[0]], terms
    return step.with_operands([*others, terms.with_operands(operands, kind="opaque", name="altered", run=run, axes=())])


def padding_included(formula: Formula) -> Iterator[Alteration]:
    """Lanes past the end of a row hold zeros or the next row, and go through the steps before the reduction."""
    for site in formula.sites:
        step = site.step
        if is_reduction(step) and len(step.axes) == 1:
            extent = step.operands[0].shape[step.axes[0]]
            paddings = {align(extent, length): length for length in TILE_LENGTHS if length < 2 * max(extent, 128)}
            fills = [(depth, False) for depth in reversed(range(len(_chain(step.operands[0]))))]
            for padded, length in paddings.items():
                for depth, from_next_row in [*fills, (fills[0][0], True)] if padded > extent else ():
                    held = "the start of the next row" if from_next_row else "zeros"
                    source = name_of(_chain(step.operands[0])[depth])
                    lengths = f"from {extent:,} to {padded:,} elements"
                    says = f"{source} padded {lengths} for {operation_of(step)}, with {held}"
                    yield site.altered(Kind.TERM_EXTRA, says, partial(_with_padding, length, depth, from_next_row))
        if step.kind == "move" and "pad" in step.name and len(step.operands) == 1:
            is_padding = formula.replayer.labels(step) < FIRST_LABEL
            if is_padding.any():
                yield site.altered(Kind.TERM_EXTRA, "zeros as the padding", partial(_zero_padded, is_padding))


def _chain(terms: Step) -> list[Step]:
    """Returns the terms, and the steps of their shape from which they are computed element by element."""
    earlier = [one for one in terms.data if one.shape == terms.shape and one.kind != "constant"]
    return [terms, *_chain(earlier[0])] if earlier and terms.kind in ("elementwise", "cast") else [terms]


def _with_padding(length: int, depth: int, from_next_row: bool, step: Step) -> Step:
    (axis,) = step.axes
    terms = step.operands[0]
    extent = terms.shape[axis]
    lanes = align(extent, length) - extent
    if not lanes:
        return step
    shape = (*terms.shape[:axis], lanes, *terms.shape[axis + 1 :])
    filled = _chain(terms)[depth]

    def in_padding(one: Step) -> Step:
        own_axis = axis - len(terms.shape)
        if len(one.shape) < -own_axis or one.shape[own_axis] == 1:
            return one
        if one is not filled and one.kind in ("elementwise", "cast") and one.shape == terms.shape:
            return one.with_operands(map(in_padding, one.operands), shape=shape)
        like = one.with_operands((), shape=shape)
        if from_next_row and one.shape == terms.shape:
            return along(partial(_next_rows, axis, lanes), one, *range(len(shape)), shape=shape)
        return each(np.zeros_like, holding(0.0, like.with_operands((), shape=())), like=like)

    padding = in_padding(terms)
    if step.kind == "extreme":
        return each(np.maximum if "max" in step.name else np.minimum, step, step.with_operands([padding]))
    share = lanes / extent if step.name == "mean" else 1
    return each(lambda own, more: own + share * more, step, step.with_operands([padding]))


def _next_rows(axis: int, lanes: int, values: np.ndarray) -> np.ndarray:
    rows = np.moveaxis(values, axis, -1)
    return np.moveaxis(padded_rows(rows, rows.shape[-1] + lanes, from_next_row=True)[..., -lanes:], -1, axis)


def padded_rows(rows: np.ndarray, pitch: int, from_next_row: bool) -> np.ndarray:
    width = rows.shape[-1]
    flat = np.concatenate([rows.reshape(-1), np.zeros(pitch, rows.dtype)])
    padded = np.lib.stride_tricks.sliding_window_view(flat, pitch)[: rows.size : width].copy()
    if not from_next_row:
        padded[:, width:] = 0
    return padded.reshape(*rows.shape[:-1], pitch)


def _zero_padded(is_padding: np.ndarray, step: Step) -> Step:
    return each(lambda values, mask: np.where(mask, 0, values), step, holding(is_padding, step))


def not_cleared(formula: Formula) -> Iterator[Alteration]:
    """An accumulator goes on from the row before. With a plan, `tiles` also starts it afresh on each core."""
    for site in formula.sites:
        step = site.step
        if not (is_reduction(step) or step.kind == "product") or step.size == 1:
            continue
        combine = np.add if step.kind != "extreme" else np.maximum if "max" in step.name else np.minimum
        for axis in [axis for axis, extent in enumerate(step.shape) if extent > 1][:2]:
            for apart in [apart for apart in CORE_COUNTS if apart < step.shape[axis]]:
                earlier = f"{words.count(apart, 'position')} earlier on axis {axis}"
                says = f"{operation_of(step)} going on from its result {earlier}, as if an accumulator were not cleared"
                yield site.altered(Kind.ACCUMULATED, says, _running(combine, axis, apart), CLEAR_ACCUMULATOR)


def _running(combine: np.ufunc, axis: int, apart: int) -> Rewrite:
    def run(values: np.ndarray) -> np.ndarray:
        values = values.copy()
        rows = values.swapaxes(0, axis)
        for start in range(apart):
            rows[start::apart] = combine.accumulate(rows[start::apart])
        return values

    return lambda step: along(run, step, axis)
