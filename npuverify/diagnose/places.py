"""Where the wrong elements lie: in which tiles, where in a tile, and at which positions of the tensor's own axes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from math import comb, prod

import numpy as np

from npuverify.core import words
from npuverify.core.dtypes import dtype_of
from npuverify.core.source import Source
from npuverify.core.tensor import Spec
from npuverify.tiling.loops import Box, count_tiles, nested
from npuverify.tiling.owners import Owners
from npuverify.tiling.plan import Stage

MOST_TILES = 0.75  # A bug that strikes every time hits more of the tiles that are like the wrong ones.
MIN_FOR_A_RULE = 4  # Fewer tiles have the same place in their loops by chance.
MAX_TILE_SPANS = 4
ALL_BUT_FIRST = "every tile but the first"
CHECK_TAIL = "Run a shape that fills every tile. If that passes, check the tail's length and its 32-byte rounding."
CHECK_SEAM = "Run a shape that fits one tile. If that passes, look at what a tile takes over from the one before."

MAX_SPANS = 3  # More on one axis are no pattern, unless they are evenly spaced.
SHORT_AXIS = 64  # A sample reaches every wrong position of an axis up to this long.
MAX_SAMPLED_SHARE = 0.25  # If a sample hits more of a longer axis, its gaps may be those of the sample.

MAX_INDEX_SIZE = 1 << 20  # The values of a larger input are not compared with the place of the errors.
MAX_INDEX_VALUES = 64
MIN_WAYS = 1000  # For each value that is tried, there must be so many ways to choose as many rows.


def tile_counts(stage: Stage) -> np.ndarray:
    return np.array([stage.count(core) for core in range(len(stage.split))])


@dataclass(frozen=True)
class Placed:
    """The core and the tile of `stage` to which each wrong element is put down."""

    stage: Stage
    core: np.ndarray
    tile: np.ndarray | None = None

    @classmethod
    def of(cls, owners: Owners, chosen: np.ndarray) -> "Placed":
        return cls(owners.stage, owners.core[chosen], owners.tile[chosen])

    def tiles_on(self, named: list[int]) -> str:
        """Gives the plainest description of the tiles on these cores, or an empty one."""
        is_named = np.isin(self.core, named)
        if self.tile is None or not is_named.any():
            return ""
        core, tile = np.unique([self.core[is_named], self.tile[is_named]], axis=1)
        counts = tile_counts(self.stage)
        numbers = np.unique(tile).tolist()
        on_those_cores = counts[np.unique(core)]
        is_one_core = len(on_those_cores) == 1
        if is_one_core and len(numbers) == on_those_cores[0]:
            return "every tile" if len(numbers) > 1 else "its only tile"
        if numbers[0] == 1 and len(numbers) > 1 and len(tile) == (on_those_cores - 1).sum():
            return ALL_BUT_FIRST
        per_unit = count_tiles(self.stage.inner)
        if per_unit > 1 and np.ptp(tile % per_unit) == 0:
            piece = numbers[0] % per_unit
            which = {0: "first tile", per_unit - 1: "last tile"}.get(piece, f"tile {piece}")
            is_each = len(tile) == on_those_cores.sum() // per_unit
            return f"{which} of {f'each {self.stage.unit}' if is_each else words.count(len(tile), self.stage.unit)}"
        if (tile == counts[core] - 1).all() and on_those_cores.max() > 1:
            return f"tile {numbers[0]}, its last" if is_one_core else "last tile"
        listed = f"tile{'s' * (len(numbers) > 1)} {words.spans(numbers, most=MAX_TILE_SPANS)}"
        if is_one_core:
            return f"{listed} of {on_those_cores[0]}"
        return listed if len(numbers) == 1 and counts.max() > 1 else ""


class WrongTiles:
    """The tiles that own the chosen elements, with one entry for each tile.

    An offset counts a tile's elements as they lie in UB. Each sampled element stands for `scale` wrong ones.
    """

    def __init__(self, owners: Owners, chosen: np.ndarray, scale: float = 1) -> None:
        self.owners = owners
        self.chosen = chosen
        self.stage = stage = owners.stage
        self.scale = scale
        self.per_core = tile_counts(stage)
        self.per_unit = max(1, count_tiles(stage.inner))
        self._boxes = cache(lambda core: [tile.box for tile in stage.tiles(core)])

        overall = (np.cumsum(self.per_core) - self.per_core)[owners.core] + owners.tile
        self.overall, firsts, entries, counts = np.unique(overall[chosen], True, True, True)
        self.entry_of = np.full(len(chosen), -1)  # This and the next have an entry for each element instead.
        self.offset, sizes = _offsets_in_tiles(owners)
        self.entry_of[chosen] = entries
        self.core, self.number, self.size = (column[chosen][firsts] for column in (owners.core, owners.tile, sizes))
        self.wrong = counts * scale
        self.first, self.last = self.size.copy(), np.zeros_like(self.size)
        np.minimum.at(self.first, entries, self.offset[chosen])
        np.maximum.at(self.last, entries, self.offset[chosen])

    def __len__(self) -> int:
        return len(self.core)

    def box(self, core: int, number: int) -> Box | None:
        boxes = self._boxes(core)
        return boxes[number] if 0 <= number < len(boxes) else None

    @property
    def are_sporadic(self) -> bool:
        """Whether most tiles are right, and no rule says which are not: neither the core, nor the place in its loop."""
        cores = np.unique(self.core)
        busy = int(np.count_nonzero(self.per_core))
        on_those_cores = self.per_core[cores].sum()
        if len(self) > MOST_TILES * on_those_cores or len(self) == on_those_cores - len(cores) > 1:
            return False
        if self.are_tails and len(self) > MOST_TILES * self._tails_like_those_on(cores):
            return False
        if len(self) < MIN_FOR_A_RULE and len(cores) < busy:
            return True
        pieces = len(np.unique(self.number % self.per_unit)) / self.per_unit
        is_by_piece = pieces < 1 and len(self) > MOST_TILES * on_those_cores * pieces
        is_by_turn = np.ptp(self.number) == 0 or np.ptp(self.per_core[self.core] - self.number) == 0
        return not (is_by_piece or (is_by_turn and len(cores) > max(1, MOST_TILES * busy)))

    def _tails_like_those_on(self, cores: np.ndarray) -> float:
        if self.per_unit > 1:
            return float(self.per_core[cores].sum() / self.per_unit)
        lengths = np.array([loops[-1].last if loops else 0 for loops in self.stage.split])
        return float(np.isin(lengths, lengths[cores]).sum())

    @property
    def are_tails(self) -> bool:
        """Whether all these tiles are shorter than the size of one of their loops."""
        stage, extent = self.stage, self.owners.extent
        full = [max((loop.size for share in stage.split for loop in share if loop.length >= loop.size), default=0)]
        loops = [inner for core in range(len(stage.split)) for loop in stage.loops(core) for inner in loop.body]
        while loops and len(full) < len(extent):
            full.append(min((min(loop.size, loop.length) for loop in loops if loop.steps), default=0))
            loops = [inner for loop in loops for inner in loop.body]
        return bool((extent[: len(full), self.chosen] < np.array(full)[:, None]).any(axis=0).all())

    def part(self) -> tuple[str, str]:
        """Names the end of their tiles at which all the elements lie, if any, and gives the advice for that place."""
        owners, write = self.owners, self.owners.write
        trailing = prod(write.shape[write.axes[-1] + 1 :])
        offset = (owners.offset[-1] * trailing + owners.position % trailing)[self.chosen]
        length = owners.extent[-1][self.chosen] * trailing
        from_start, from_end = int(offset.max()) + 1, int((length - offset).max())
        if write.origin or min(from_start, from_end) > length.min() / 2:
            return "", CHECK_TAIL if self.are_tails else ""
        if from_end < from_start:
            return f"{words.first(from_end, 'element', 'last')} of their tile", CHECK_TAIL
        if any(loop.steps > 1 for loop in nested(self.stage.inner)) and (self.number % self.per_unit).all():
            return f"{words.first(from_start, 'element')} after each tile seam", CHECK_SEAM
        return f"{words.first(from_start, 'element')} of their tile", ""


def _offsets_in_tiles(owners: Owners) -> tuple[np.ndarray, np.ndarray]:
    """Counts for each element how many of its tile come before it, and how many the tile has."""
    write = owners.write
    offset = np.zeros_like(owners.position)
    size = np.ones_like(owners.position)
    for axis, coordinate in enumerate(np.unravel_index(owners.position, write.shape)):
        extent = np.full_like(size, write.shape[axis])
        if axis in write.axes:
            level = write.axes.index(axis)
            start = coordinate - owners.offset[level]  # It is below 0 where the loops run over a padded space.
            extent = np.minimum(start + owners.extent[level], extent) - start.clip(0)
            coordinate = coordinate - start.clip(0)
        offset = offset * extent + coordinate
        size *= extent
    return offset, size


def runs_of(positions: np.ndarray, *, gap: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the last position of each run. A run goes on over gaps of up to `gap` positions."""
    ordered = np.sort(positions)
    ends_run = np.diff(ordered) > 1 + gap
    return ordered[np.append(True, ends_run)], ordered[np.append(ends_run, True)]


def along_axes(spec: Spec, index: np.ndarray, *, is_sampled: bool) -> Iterator[str]:
    """Yields a phrase for each axis on which the elements lie at only some positions."""
    for axis, coordinates in enumerate(np.unravel_index(index, spec.shape) if spec.shape else ()):
        hit, extent = np.unique(coordinates), spec.shape[axis]
        if len(hit) == extent or (is_sampled and extent > SHORT_AXIS and len(hit) > MAX_SAMPLED_SHARE * extent):
            continue
        if len(runs_of(hit)[0]) > MAX_SPANS:
            if (step := np.gcd.reduce(np.diff(hit))) > 1:
                yield f"{_on_axis(spec, axis, f'{hit[0]} to {hit[-1]}')}, in steps of {step}"
        elif len(hit) > extent / 2:
            spared = np.setdiff1d(np.arange(extent), hit)
            yield f"{_on_axis(spec, axis, _spans(hit))}, never {_on_axis(spec, axis, _spans(spared))}"
        else:
            yield f"only {_on_axis(spec, axis, _spans(hit))}"


def _on_axis(spec: Spec, axis: int, positions: str) -> str:
    if spec.axes and spec.axes[axis]:
        return f"{spec.axes[axis]} {positions}"
    return f"{positions} on axis {axis}" if len(spec.shape) > 1 else f"element {positions}"


def _spans(positions: np.ndarray) -> str:
    return ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in zip(*runs_of(positions)))


def shared_index_value(shape: tuple[int, ...], index: np.ndarray, inputs: Mapping[str, Source]) -> str:
    """Gives a sentence if just those rows are wrong for which an integer input holds one value, such as a page."""
    for name, source in inputs.items():
        is_index = dtype_of(source.dtype).is_whole and 0 < source.size <= MAX_INDEX_SIZE
        for axes in range(1, min(len(shape), len(source.shape)) + 1) if is_index else ():
            wrong_rows = np.unique(index // prod(shape[axes:]))
            if shape[:axes] != source.shape[:axes] or len(wrong_rows) < 2:
                continue
            held = source.load().reshape(prod(shape[:axes]), -1)
            values = np.unique(held[wrong_rows[0]])[:MAX_INDEX_VALUES]
            ways = comb(len(held), min(len(wrong_rows), len(held) - len(wrong_rows), MAX_INDEX_VALUES))
            for value in values if ways >= MIN_WAYS * len(values) else ():
                if np.array_equal(np.flatnonzero((held == value).any(axis=1)), wrong_rows):
                    rows = words.count(len(wrong_rows), "row" if axes < len(shape) else "element")
                    return f"The errors are in just the {rows} for which input {name} holds {value}."
    return ""
