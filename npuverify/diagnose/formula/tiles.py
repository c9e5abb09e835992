"""Alterations of what a tile loads: another tile's operand, its own without a halo, or its own at the wrong pitch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from npuverify.diagnose.findings import BARRIERS, CLEAR_ACCUMULATOR, Kind
from npuverify.diagnose.formula.reads import HALO
from npuverify.diagnose.formula.sites import Alteration, Formula, Site, holding, is_reduction
from npuverify.diagnose.formula.terms import padded_rows
from npuverify.diagnose.places import WrongTiles
from npuverify.diagnose.samples import spread
from npuverify.tiling.loops import Box, align
from npuverify.tiling.platforms import BLOCK_BYTES

WRONG_BUFFER = f"{BARRIERS} If not, check which buffer each tile uses."
MAX_ROW_COUNTS = 2  # A coarser match moves whole batches, which no tile does.
TILES_TRIED = 24
MAX_TILES_SUMMED = 64


class _TestedTile(NamedTuple):
    entry: int  # This is its place among the wrong tiles.
    number: int
    piece: int  # This is its number within its unit.
    box: Box
    box_of: Callable[[int], Box | None]  # It gives another tile of the same core, by its number.


def _without_core_offset(tile: _TestedTile) -> Box:
    first = tile.box_of(0) or tile.box
    return tuple(slice(own.start - at.start, own.stop - at.start) for own, at in zip(tile.box, first))


# With two buffers that are used in turn, a slot holds the tile from two turns ago.
SOURCES: tuple[tuple[str, Callable[[_TestedTile], Box | None], str], ...] = (
    ("from 2 tiles earlier on the same core", lambda tile: tile.box_of(tile.number - 2), WRONG_BUFFER),
    ("from 1 tile earlier on the same core", lambda tile: tile.box_of(tile.number - 1), WRONG_BUFFER),
    ("without the core's offset", _without_core_offset, ""),
    ("from where the core starts, for every tile", lambda tile: tile.box_of(tile.piece), ""),
    ("from 2 tiles later on the same core", lambda tile: tile.box_of(tile.number + 2), WRONG_BUFFER),
    ("from 1 tile later on the same core", lambda tile: tile.box_of(tile.number + 1), WRONG_BUFFER),
    ("from where the row starts, for every tile", lambda tile: tile.box_of(tile.number - tile.piece), ""),
)


@dataclass(frozen=True)
class _TiledOperand:
    """An operand, with the guess that one of its axes runs along with an equally long axis of the output."""

    site: Site
    values: np.ndarray  # It is seen as what comes before that axis, the axis, and what comes after it.
    stride: int  # That axis has this one in the output.
    tiles: WrongTiles
    positions_in: Callable[[Box], np.ndarray]

    def slices(self, box: Box) -> np.ndarray:
        """Returns the positions on that axis that a tile needs, each once, in their order."""
        along = self.positions_in(box) // self.stride % self.values.shape[1]
        return along[np.sort(np.unique(along, return_index=True)[1])]

    def read(self, box: Box) -> np.ndarray:
        return self.values[:, self.slices(box)]

    def tested_tiles(self) -> Iterator[_TestedTile]:
        tiles = self.tiles
        for entry in spread(len(tiles), TILES_TRIED).tolist():
            number, box_of = int(tiles.number[entry]), partial(tiles.box, int(tiles.core[entry]))
            if box := box_of(number):
                yield _TestedTile(entry, number, number % tiles.per_unit, box, box_of)


Loader = Callable[[_TiledOperand, _TestedTile], np.ndarray | None]  # It gives what a faulty tile loads, if known.


def _operands(formula: Formula) -> Iterator[_TiledOperand]:
    """Yields each input and each row's statistic, once for each way in which it may line up with the output."""
    evidence = formula.evidence
    if evidence is None or evidence.tiles is None:
        return
    positions_in = evidence.positions_in
    sums = [site for site in formula.sites if len(site.steps) == 1 and is_reduction(site.step)]
    for site in (*formula.inputs, *sums):
        values = formula.values[site.step]
        for view, stride in dict.fromkeys(_alignments(values, evidence.shape, evidence.tiles.owners.write.shape)):
            yield _TiledOperand(site, values.reshape(view), stride, evidence.tiles, positions_in)


def _alignments(
    operand: np.ndarray, output: tuple[int, ...], view: tuple[int, ...]
) -> Iterator[tuple[tuple[int, int, int], int]]:
    """First the two may begin with as many rows, the most rows first. Then any axes may be equally long."""
    row_counts = set(accumulate(operand.shape, mul)) & {*accumulate(output, mul), *accumulate(view, mul)}
    for rows in sorted(row_counts - {0, 1}, reverse=True)[:MAX_ROW_COUNTS]:
        yield (1, rows, operand.size // rows), prod(output) // rows
    # Whole rows of indices stay valid wherever they go, but their columns may not.
    for axis, extent in enumerate(operand.shape if operand.dtype.kind == "f" else ()):
        for own_axis in [at for at, own in enumerate(output) if extent == own > 1]:
            yield (prod(operand.shape[:axis]), extent, prod(operand.shape[axis + 1 :])), prod(output[own_axis + 1 :])


def _loaded_by(
    load: Loader, operand: _TiledOperand, kind: Kind, says: str, advice: str = "", *, is_alone: bool = False
) -> Iterator[Alteration]:
    """Yields one alteration for as many tiles as do not want different values in the same slice.

    With `is_alone` each of those tiles has zeros on either side.
    """
    changed = np.zeros_like(operand.values) if is_alone else operand.values.copy()
    is_taken = np.zeros(changed.shape[1], bool)
    tried, known, tested = [], [], []
    for tile in operand.tested_tiles():
        tried.append(tile.entry)
        if (loaded := load(operand, tile)) is not None:
            known.append(tile.entry)
            own = operand.slices(tile.box)[: loaded.shape[1]]
            if not is_taken.take(np.concatenate([own - is_alone, own + is_alone]), mode="clip").any():
                is_taken[own] = True
                changed[:, own] = loaded[:, : len(own)]
                tested.append(tile.entry)
    if tested and not np.array_equal(changed, operand.values):
        tiles = operand.tiles
        reach = float(tiles.wrong[known].sum() / tiles.wrong[tried].sum())
        change = partial(holding, changed.reshape(operand.site.step.shape))
        yield operand.site.altered(kind, says, change, advice, tested=np.isin(tiles.entry_of, tested), reach=reach)


def from_other_tile(formula: Formula) -> Iterator[Alteration]:
    for where, source, advice in SOURCES:
        for operand in _operands(formula):
            says = f"{operand.site.name} read {where}"
            yield from _loaded_by(partial(_load_from, source), operand, Kind.WRONG_INPUT, says, advice)


def _load_from(
    source: Callable[[_TestedTile], Box | None], operand: _TiledOperand, tile: _TestedTile
) -> np.ndarray | None:
    box = source(tile)
    return None if box is None else operand.read(box)


def earlier_tiles_summed(formula: Formula) -> Iterator[Alteration]:
    """Where the result is linear in an operand, an accumulator that is never cleared acts like that operand summed."""
    for step in (1, 2):
        load = partial(_load_running_sum, step)
        for operand in _operands(formula):
            if operand.site.step.type.is_float:
                says = f"the earlier tiles of {operand.site.name} added in, as if an accumulator were not cleared"
                yield from _loaded_by(load, operand, Kind.ACCUMULATED, says, CLEAR_ACCUMULATOR)


def _load_running_sum(step: int, operand: _TiledOperand, tile: _TestedTile) -> np.ndarray | None:
    if not step <= tile.number <= MAX_TILES_SUMMED:
        return None
    own = operand.slices(tile.box)
    total = operand.values[:, own]
    for box in filter(None, map(tile.box_of, range(tile.number - step, -1, -step))):
        earlier = operand.slices(box)[: len(own)]
        if np.array_equal(earlier, own):
            return None  # Both tiles read the same data, so the sum would only be a multiple of the operand.
        total[:, : len(earlier)] += operand.values[:, earlier]
    return total


def no_halo(formula: Formula) -> Iterator[Alteration]:
    """Each tile sees only its own part of an operand, and zeros around it."""
    load = partial(_load_from, lambda tile: tile.box)
    for operand in _operands(formula):
        if operand.site.step.type.is_float and operand.site.step.kind == "input" and operand.stride == 1:
            says = f"zeros for the part of {operand.site.name} outside each tile, as if its halo were not loaded"
            yield from _loaded_by(load, operand, Kind.TERM_MISSING, says, HALO, is_alone=True)


def operand_pitch(formula: Formula) -> Iterator[Alteration]:
    """Rows lie in UB on 32-byte boundaries and are read end to end, or the other way round."""
    for site in formula.inputs:
        values = formula.values[site.step]
        width = values.shape[-1] if values.ndim > 1 else 1
        pitch = align(width, site.step.type.count_in(BLOCK_BYTES))
        if width in (1, pitch) or not site.step.type.is_float:
            continue
        by_tile = [operand for operand in _operands(formula) if operand.site is site]
        for stored, read, from_next_row in ((pitch, width, False), (pitch, width, True), (width, pitch, False)):
            says = f"rows of {site.name} that lie {stored:,} elements apart read {read:,} apart"
            reread = partial(_reread, width, stored=stored, read=read, from_next_row=from_next_row)
            for operand in by_tile:
                yield from _loaded_by(partial(_load_reread, reread), operand, Kind.WRONG_INPUT, says)
            yield site.altered(Kind.WRONG_INPUT, says, partial(holding, reread(values)))


def _load_reread(reread: Callable[..., np.ndarray], operand: _TiledOperand, tile: _TestedTile) -> np.ndarray | None:
    own = operand.read(tile.box)
    return reread(own) if own.size % operand.site.step.shape[-1] == 0 else None


def _reread(width: int, values: np.ndarray, *, stored: int, read: int, from_next_row: bool) -> np.ndarray:
    rows = values.reshape(-1, width)
    buffer = np.zeros(len(rows) * max(stored, read), values.dtype)
    buffer[: len(rows) * stored] = padded_rows(rows, stored, from_next_row).reshape(-1)
    return buffer[: len(rows) * read].reshape(-1, read)[:, :width].reshape(values.shape)
