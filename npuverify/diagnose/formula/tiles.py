"""A tile that works on another tile's operand, on its own without a halo, or on its own at the wrong pitch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np

from npuverify.core import words
from npuverify.diagnose.findings import BARRIERS, Kind
from npuverify.diagnose.formula.operations import is_reduction
from npuverify.diagnose.formula.reads import HALO
from npuverify.diagnose.formula.replay import Change
from npuverify.diagnose.formula.sites import Alteration, Formula, Site, holding
from npuverify.diagnose.formula.terms import CLEAR_ACCUMULATOR, padded_rows
from npuverify.diagnose.hit_tiles import TileMap
from npuverify.diagnose.sample import spread
from npuverify.tiling.loops import Box, align
from npuverify.tiling.platforms import BLOCK_BYTES


class TileSource(Enum):
    """Where a tile's operand comes from, instead of from its own place."""

    EARLIER = "from {} earlier on the same core"
    LATER = "from {} later on the same core"
    FIRST_OF_CORE = "from where the core starts, for every tile"
    FIRST_OF_UNIT = "from where the row starts, for every tile"
    NO_CORE_OFFSET = "without the core's offset"


WRONG_BUFFER = f"{BARRIERS} If not, check which buffer each tile uses."
MAX_ROW_COUNTS = 2  # a coarser match moves whole batches, which no tile does
TILES_TRIED = 24
MAX_TILES_SUMMED = 64
# With two buffers that are used in turn, a slot holds the tile from two turns ago.
SOURCES = (
    (TileSource.EARLIER, 2),
    (TileSource.EARLIER, 1),
    (TileSource.NO_CORE_OFFSET, 0),
    (TileSource.FIRST_OF_CORE, 0),
    (TileSource.LATER, 2),
    (TileSource.LATER, 1),
    (TileSource.FIRST_OF_UNIT, 0),
)


@dataclass(frozen=True, kw_only=True)
class _Alignment:
    """A guess that an axis of an operand runs along with an axis of the output, since they are equally long."""

    view: tuple[int, int, int]  # of the operand: what comes before that axis, the axis, and what comes after
    stride: int  # of that axis in the output

    def slices_of(self, positions: np.ndarray) -> np.ndarray:
        """The positions along that axis that these elements of the output have, each once, in their order."""
        along = positions // self.stride % self.view[1]
        _, firsts = np.unique(along, return_index=True)
        return along[np.sort(firsts)]


def _alignments(operand: np.ndarray, output: tuple[int, ...], view: tuple[int, ...]) -> list[_Alignment]:
    """First where the two begin with as many rows, the most rows first. Then any axes that are equally long."""
    size = prod(output)
    row_counts = set(accumulate(operand.shape, mul)) & {*accumulate(output, mul), *accumulate(view, mul)}
    found = [
        _Alignment(view=(1, rows, operand.size // rows), stride=size // rows)
        for rows in sorted(row_counts - {0, 1}, reverse=True)[:MAX_ROW_COUNTS]
    ]
    if operand.dtype.kind == "f":  # whole rows of indices stay valid wherever they go; their columns may not
        for axis, extent in enumerate(operand.shape):
            operand_view = prod(operand.shape[:axis]), extent, prod(operand.shape[axis + 1 :])
            for output_axis, output_extent in enumerate(output):
                if extent == output_extent > 1:
                    found.append(_Alignment(view=operand_view, stride=prod(output[output_axis + 1 :])))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _Probe:
    """A wrong tile that is put to the test."""

    entry: int  # among the hit tiles
    core: int
    number: int
    box: Box


@dataclass(frozen=True)
class _Operand:
    site: Site
    values: np.ndarray
    alignment: _Alignment
    tiles: TileMap

    def slices(self, box: Box) -> np.ndarray:
        return self.alignment.slices_of(self.tiles.positions(box))

    def read(self, box: Box) -> np.ndarray:
        """What a tile with this box loads, with the aligned axis in the middle."""
        return self.values.reshape(self.alignment.view)[:, self.slices(box)]


Loader = Callable[[_Operand, _Probe], np.ndarray | None]  # what a faulty tile has loaded. None if that is not known


def from_other_tile(formula: Formula) -> Iterator[Alteration]:
    operands = _operands(formula)
    for source, distance in SOURCES:
        load = partial(_load_other_tile, source, distance)
        for operand in operands:
            says = f"{operand.site.name} read {source.value.format(words.count(distance, 'tile'))}"
            yield from _loaded_by(load, operand, Kind.WRONG_INPUT, says, WRONG_BUFFER if distance else "")


def _load_other_tile(source: TileSource, distance: int, operand: _Operand, probe: _Probe) -> np.ndarray | None:
    box = _source_box(operand.tiles, probe, source, distance)
    return None if box is None else operand.read(box)


def _source_box(tiles: TileMap, probe: _Probe, source: TileSource, distance: int) -> Box | None:
    piece = probe.number % tiles.per_unit
    match source:
        case TileSource.EARLIER:
            return tiles.box(probe.core, probe.number - distance)
        case TileSource.LATER:
            return tiles.box(probe.core, probe.number + distance)
        case TileSource.FIRST_OF_CORE:
            return tiles.box(probe.core, piece)
        case TileSource.FIRST_OF_UNIT:
            return tiles.box(probe.core, probe.number - piece)
        case TileSource.NO_CORE_OFFSET:
            first = tiles.box(probe.core, 0) or probe.box
            return tuple(slice(own.start - at.start, own.stop - at.start) for own, at in zip(probe.box, first))


def earlier_tiles_summed(formula: Formula) -> Iterator[Alteration]:
    """Where the result is linear in an operand, an accumulator that is never cleared acts like that operand summed."""
    for step in (1, 2):
        for operand in _operands(formula):
            if operand.site.step.type.is_float:
                says = f"the earlier tiles of {operand.site.name} added in, as if an accumulator were not cleared"
                load = partial(_load_running_sum, step)
                yield from _loaded_by(load, operand, Kind.ACCUMULATED, says, CLEAR_ACCUMULATOR)


def _load_running_sum(step: int, operand: _Operand, probe: _Probe) -> np.ndarray | None:
    if not step <= probe.number <= MAX_TILES_SUMMED:
        return None
    total = operand.read(probe.box).astype(np.float64)
    for number in range(probe.number - step, -1, -step):
        if box := operand.tiles.box(probe.core, number):
            if np.array_equal(operand.slices(box), operand.slices(probe.box)):
                return None  # both tiles read the same data, so the sum would only be a multiple of the operand
            earlier = operand.read(box)[:, : total.shape[1]]
            total[:, : earlier.shape[1]] += earlier.astype(np.float64)
    return total


def no_halo(formula: Formula) -> Iterator[Alteration]:
    """Each tile sees only its own part of an operand, and zeros around it."""
    for operand in _operands(formula):
        if not operand.site.step.type.is_float or operand.site.step.kind != "input" or operand.alignment.stride > 1:
            continue
        tiles = operand.tiles
        changed = np.zeros(operand.alignment.view, operand.values.dtype)
        is_taken = np.zeros(operand.alignment.view[1] + 2, bool)  # with a spare slice at each end
        tested = []
        for probe in _probes(tiles):
            own = operand.slices(probe.box)
            if is_taken[own].any() or is_taken[own + 2].any():
                continue  # its neighbour's data would be its halo
            is_taken[own + 1] = True
            changed[:, own] = operand.read(probe.box)
            tested.append(probe.entry)
        says = f"zeros for the part of {operand.site.name} outside each tile, as if its halo were not loaded"
        alteration = operand.site.altered(Kind.TERM_MISSING, says, _holding(changed, operand), HALO)
        yield replace(alteration, tested=np.isin(tiles.hit.of_element, tested))


def operand_pitch(formula: Formula) -> Iterator[Alteration]:
    """Rows lie in UB on 32-byte boundaries and are read end to end, or the other way round."""
    for site in formula.inputs:
        values = formula.replayer.values[site.step]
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


def _load_reread(reread: Callable[[np.ndarray], np.ndarray], operand: _Operand, probe: _Probe) -> np.ndarray | None:
    own = operand.read(probe.box)
    return reread(own) if own.size % operand.values.shape[-1] == 0 else None


def _reread(width: int, values: np.ndarray, *, stored: int, read: int, from_next_row: bool) -> np.ndarray:
    rows = values.reshape(-1, width)
    buffer = np.zeros(len(rows) * max(stored, read), values.dtype)
    buffer[: len(rows) * stored] = padded_rows(rows, stored, from_next_row).reshape(-1)
    return buffer[: len(rows) * read].reshape(-1, read)[:, :width].reshape(values.shape)


def _operands(formula: Formula) -> list[_Operand]:
    """Each input and each row's statistic, once for each way in which it may line up with the output."""
    tiles = formula.tiles
    if tiles is None:
        return []
    values = formula.replayer.values
    sums = [site for site in formula.sites if len(site.steps) == 1 and is_reduction(site.step)]
    return [
        _Operand(site, values[site.step], alignment, tiles)
        for site in (*formula.inputs, *sums)
        for alignment in _alignments(values[site.step], formula.output.step.shape, tiles.write.shape)
    ]


def _holding(changed: np.ndarray, operand: _Operand) -> Change:
    return partial(holding, changed.reshape(operand.values.shape))


def _probes(tiles: TileMap) -> Iterator[_Probe]:
    hit = tiles.hit
    for entry in spread(len(hit), TILES_TRIED).tolist():
        core = int(hit.core[entry])
        number = int(hit.number[entry])
        if box := tiles.box(core, number):
            yield _Probe(entry, core, number, box)


def _loaded_by(load: Loader, operand: _Operand, kind: Kind, says: str, advice: str = "") -> Iterator[Alteration]:
    """One alteration for as many tiles as do not want different values in the same slice. None if no tile changes."""
    hit = operand.tiles.hit
    changed = operand.values.reshape(operand.alignment.view).copy()
    is_taken = np.zeros(operand.alignment.view[1], bool)
    tested = []
    known = []
    probes = list(_probes(operand.tiles))
    for probe in probes:
        loaded = load(operand, probe)
        if loaded is None:
            continue
        known.append(probe.entry)
        own = operand.slices(probe.box)[: loaded.shape[1]]
        if not is_taken[own].any():
            is_taken[own] = True
            changed[:, own] = loaded[:, : len(own)]
            tested.append(probe.entry)
    if tested and not np.array_equal(changed.reshape(-1), operand.values.reshape(-1)):
        reach = float(hit.wrong[known].sum() / hit.wrong[[probe.entry for probe in probes]].sum())
        alteration = operand.site.altered(kind, says, _holding(changed, operand), advice)
        yield replace(alteration, tested=np.isin(hit.of_element, tested), reach=reach)
