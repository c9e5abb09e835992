"""Wrong elements by core and tile, and where in their tiles they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from npuverify.diagnose.blame.records import TilePart, TilePattern, TileSet
from npuverify.tiling.loops import count_tiles, nested
from npuverify.tiling.owners import Owners
from npuverify.tiling.plan import Stage


@dataclass(frozen=True)
class Placed:
    """For each wrong element that could be placed, the core and the tile of `stage` that it is put down to."""

    stage: Stage
    core: np.ndarray
    tile: np.ndarray | None = None

    @classmethod
    def of(cls, owners: Owners, chosen: np.ndarray) -> "Placed":
        return cls(owners.stage, owners.core[chosen], owners.tile[chosen])

    def on(self, cores: Sequence[int]) -> "Placed":
        chosen = np.isin(self.core, cores)
        return Placed(self.stage, self.core[chosen], None if self.tile is None else self.tile[chosen])


def tile_counts(stage: Stage) -> np.ndarray:
    """Of each core."""
    return np.array([stage.count(core) for core in range(len(stage.split))])


def tile_set(placed: Placed) -> TileSet | None:
    """The plainest description of these tiles, if there is one."""
    if placed.tile is None:
        return None
    counts = tile_counts(placed.stage)
    cores = np.unique(placed.core)
    numbers = tuple(np.unique(placed.tile).tolist())
    of_one_core = int(counts[cores[0]]) if len(cores) == 1 else 0

    if len(numbers) == of_one_core:
        return TileSet(pattern=TilePattern.EVERY if len(numbers) > 1 else TilePattern.ONLY)
    later_tiles = (counts[cores] - 1).sum()
    if numbers[0] == 1 and len(numbers) > 1 and _tiles_hit(placed.core, placed.tile) == later_tiles:
        return TileSet(pattern=TilePattern.ALL_BUT_FIRST)
    if same_piece := _same_piece(placed.stage, placed.core, placed.tile):
        return same_piece
    if (placed.tile == counts[placed.core] - 1).all() and counts[cores].max() > 1:
        return TileSet(pattern=TilePattern.LAST, numbers=numbers, among=of_one_core)
    if of_one_core or (len(numbers) == 1 and counts.max() > 1):
        return TileSet(pattern=TilePattern.LISTED, numbers=numbers, among=of_one_core)
    return None


def _same_piece(stage: Stage, cores: np.ndarray, tiles: np.ndarray) -> TileSet | None:
    per_unit = count_tiles(stage.inner)
    if per_unit <= 1:
        return None
    pieces = np.unique(tiles % per_unit)
    if len(pieces) > 1:
        return None
    units_hit = _tiles_hit(cores, tiles)
    units = tile_counts(stage)[np.unique(cores)].sum() // per_unit
    return TileSet(
        pattern=TilePattern.SAME_PIECE,
        numbers=(int(pieces[0]),),
        among=per_unit,
        unit=stage.unit,
        units=None if units_hit == units else units_hit,
    )


def _tiles_hit(cores: np.ndarray, tiles: np.ndarray) -> int:
    return len(np.unique(cores * (tiles.max() + 1) + tiles))


def tile_ids(owners: Owners) -> np.ndarray:
    """A number for each element that is the same within one tile of one core."""
    return owners.core * (owners.tile.max() + 1) + owners.tile


def tile_sizes(owners: Owners) -> np.ndarray:
    """The elements in each element's tile."""
    uncut = prod(extent for axis, extent in enumerate(owners.write.shape) if axis not in owners.write.axes)
    return owners.extent.prod(axis=0) * uncut


def within_tiles(owners: Owners) -> tuple[np.ndarray, np.ndarray]:
    """Each element's offset in its tile, and the tile's length, along the innermost loop."""
    trailing = prod(owners.write.shape[owners.write.axes[-1] + 1 :])
    return owners.offset[-1] * trailing + owners.position % trailing, owners.extent[-1] * trailing


def in_tails(owners: Owners, chosen: np.ndarray) -> bool:
    """Whether all these elements lie in tiles that are shorter than their loop's size."""
    stage = owners.stage
    outer_sizes = [loop.size for share in stage.split for loop in share if loop.length >= loop.size]
    full_extents = [max(outer_sizes, default=0)]
    outer_loops = [loop for core in range(len(stage.split)) for loop in stage.loops(core)]
    loops = tuple(inner for loop in outer_loops for inner in loop.body)
    while loops and len(full_extents) < len(owners.extent):
        full_extents.append(min((min(loop.size, loop.length) for loop in loops if loop.steps), default=0))
        loops = tuple(inner for loop in loops for inner in loop.body)
    is_short = owners.extent[: len(full_extents), chosen] < np.array(full_extents)[:, None]
    return bool(is_short.any(axis=0).all())


def part_of_tile(owners: Owners, chosen: np.ndarray) -> tuple[TilePart, int]:
    """The end of their tiles at which all these elements lie, if any, and how far from it they reach."""
    if owners.write.origin:
        return TilePart.ANYWHERE, 0
    offset, length = within_tiles(owners)
    from_start = int(offset[chosen].max()) + 1
    from_end = int((length - offset)[chosen].max())
    if min(from_start, from_end) > length[chosen].min() / 2:
        return TilePart.ANYWHERE, 0
    if from_end < from_start:
        return TilePart.END, from_end
    inner = owners.stage.inner
    units_are_cut = any(loop.steps > 1 for loop in nested(inner))
    if units_are_cut and (owners.tile[chosen] % count_tiles(inner)).all():
        return TilePart.AFTER_SEAM, from_start
    return TilePart.START, from_start


def runs_of(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of positions. One element within it may be right by chance."""
    ordered = np.sort(positions)
    firsts = np.flatnonzero(np.diff(ordered, prepend=-3) > 2)
    return ordered[firsts], ordered[np.append(firsts[1:], len(ordered)) - 1] + 1 - ordered[firsts]
