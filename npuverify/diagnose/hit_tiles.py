"""The tiles that hold wrong elements, and how the errors lie in and among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from npuverify.diagnose.blame.places import in_tails, tile_counts, tile_ids
from npuverify.tiling.loops import Box, count_tiles
from npuverify.tiling.owners import Owners
from npuverify.tiling.plan import Stage, Write

FEW = 0.75  # of the tiles that are like the wrong ones. A bug that strikes every time hits more
MIN_FOR_A_RULE = 4  # tiles. Fewer have the same place in their loops by chance


@dataclass(frozen=True, kw_only=True)
class HitTiles:
    """One entry for each tile. Offsets count a tile's elements in order, as they lie in UB."""

    stage: Stage
    core: np.ndarray
    number: np.ndarray
    size: np.ndarray
    wrong: np.ndarray  # how many, scaled up if they were sampled
    scale: float  # the wrong elements that each sampled one stands for
    first: np.ndarray  # the offset of the first wrong element
    last: np.ndarray
    of_element: np.ndarray  # for each sampled wrong element, its entry; -1 if no tile owns it
    offset: np.ndarray  # for each sampled wrong element
    in_short_tiles: bool

    def __len__(self) -> int:
        return len(self.core)

    @property
    def are_sporadic(self) -> bool:
        """Whether most tiles are right, and no rule says which are not: neither the core, nor the place in its loop."""
        counts = tile_counts(self.stage)
        cores = np.unique(self.core)
        on_those_cores = counts[cores].sum()
        if len(self) > FEW * on_those_cores or len(self) == on_those_cores - len(cores) > 1:
            return False
        if self.in_short_tiles and self._are_all_short_tiles(cores):
            return False
        if len(self) < MIN_FOR_A_RULE and len(cores) < np.count_nonzero(counts):
            return True
        per_unit = max(1, count_tiles(self.stage.inner))
        pieces = np.unique(self.number % per_unit)
        is_by_piece = len(pieces) < per_unit and len(self) > FEW * on_those_cores * len(pieces) / per_unit
        is_by_turn = np.ptp(self.number) == 0 or np.ptp(counts[self.core] - self.number) == 0
        on_most_cores = len(cores) > max(1, FEW * np.count_nonzero(counts))
        return not (is_by_piece or (is_by_turn and on_most_cores))

    @property
    def has_wrong_successor(self) -> np.ndarray:
        """Whether the next entry is the next tile: on the same core, or else the first of the next core."""
        tiles_before = np.cumsum([0, *tile_counts(self.stage)])
        overall = tiles_before[self.core] + self.number
        return np.append(np.diff(overall) == 1, False)

    def _are_all_short_tiles(self, cores: np.ndarray) -> bool:
        """Whether nearly every tail is wrong: of each unit on these cores, or else of each core with such a tail."""
        per_unit = count_tiles(self.stage.inner)
        if per_unit > 1:
            tails = tile_counts(self.stage)[cores].sum() / per_unit
        else:
            tail_lengths = np.array([loops[-1].last if loops else 0 for loops in self.stage.split])
            tails = np.isin(tail_lengths, tail_lengths[cores]).sum()
        return bool(len(self) > FEW * tails)


def hit_tiles(owners: Owners, scale: float) -> HitTiles:
    owned = np.flatnonzero(owners.core >= 0)
    offset, size = offsets_in_tiles(owners)
    _, firsts, entry, counts = np.unique(
        tile_ids(owners)[owned], return_index=True, return_inverse=True, return_counts=True
    )
    member = owned[firsts]
    first = size[member].copy()
    last = np.zeros_like(first)
    np.minimum.at(first, entry, offset[owned])
    np.maximum.at(last, entry, offset[owned])
    of_element = np.full(len(owners.core), -1)
    of_element[owned] = entry
    return HitTiles(
        stage=owners.stage,
        core=owners.core[member],
        number=owners.tile[member],
        size=size[member],
        wrong=counts * scale,
        scale=scale,
        first=first,
        last=last,
        of_element=of_element,
        offset=offset,
        in_short_tiles=in_tails(owners, owners.core >= 0),
    )


def offsets_in_tiles(owners: Owners) -> tuple[np.ndarray, np.ndarray]:
    """For each element, how many of its tile come before it, and how many the tile has."""
    write = owners.write
    offset = np.zeros_like(owners.position)
    size = np.ones_like(owners.position)
    for axis, coordinate in enumerate(np.unravel_index(owners.position, write.shape)):
        extent = np.full_like(size, write.shape[axis])
        if axis in write.axes:
            level = write.axes.index(axis)
            start = coordinate - owners.offset[level]  # below 0 where the loops run over a padded space
            stop = np.minimum(start + owners.extent[level], extent)
            start = np.maximum(start, 0)
            coordinate = coordinate - start
            extent = stop - start
        offset = offset * extent + coordinate
        size *= extent
    return offset, size


class TileMap:
    """The tiles of the stage that writes the output."""

    def __init__(self, hit: HitTiles, write: Write, shape: tuple[int, ...], swap: Sequence[int] | None) -> None:
        self.hit = hit
        self.write = write
        self.per_unit = max(1, count_tiles(hit.stage.inner))
        self._shape = shape
        self._swap = swap
        self._boxes = cache(self._boxes_of)

    def _boxes_of(self, core: int) -> list[Box]:
        return [tile.box for tile in self.hit.stage.tiles(core)]

    def box(self, core: int, number: int) -> Box | None:
        boxes = self._boxes(core)
        return boxes[number] if 0 <= number < len(boxes) else None

    def positions(self, box: Box) -> np.ndarray:
        """Of the box's elements in the output, in the order in which the kernel has them."""
        write = self.write
        ranges = [np.arange(extent) for extent in write.shape]
        origins = write.origin or (0,) * len(write.axes)
        for axis, span, origin in zip(write.axes, box, origins):
            ranges[axis] = ranges[axis][max(0, span.start - origin) : max(0, span.stop - origin)]
        flat = np.ravel_multi_index(np.ix_(*ranges), write.shape).reshape(-1)
        if self._swap is None:
            return flat
        order = list(range(len(self._shape)))
        for axis, other in zip(self._swap, reversed(self._swap)):
            order[axis] = other % len(order)
        coordinates = np.unravel_index(flat, [self._shape[axis] for axis in order])
        return np.asarray(np.ravel_multi_index([coordinates[axis] for axis in order], self._shape))
