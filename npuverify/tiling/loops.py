"""Tile loops as data. A loop of any length is a few integers, which is what keeps plans lazy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

Box = tuple[slice, ...]


def ceil_div(count: int, size: int) -> int:
    """The result is 0 when `size` is 0, as in the CANN helper."""
    return -(-count // size) if size else 0


def align(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


class Loop(NamedTuple):
    """Cuts [start, stop) of one axis into tiles of `size`, the last one shorter. `body` cuts the next axis."""

    start: int
    stop: int
    size: int
    body: tuple["Loop", ...] = ()
    gap: int = 0  # what is left to other cores between one tile and the next
    scratch: bool = False  # these tiles write the workspace and no output

    @property
    def pitch(self) -> int:
        return self.size + self.gap

    @property
    def steps(self) -> int:
        return ceil_div(max(0, self.stop - self.start), self.pitch) if self.size > 0 else 0

    @property
    def last(self) -> int:
        """This is the extent of the last tile."""
        return min(self.size, self.stop - self.start - (self.steps - 1) * self.pitch) if self.steps else 0

    @property
    def length(self) -> int:
        return max(0, self.steps - 1) * self.size + self.last


Loops = tuple[Loop, ...]
Split = tuple[Loops, ...]  # for each core, its loops over the first axis


def tiles(length: int, size: int, body: Loops = ()) -> Loops:
    """Cut an axis of `length` into tiles of `size`, with a shorter tail."""
    return (Loop(0, length, size, body),)


def even(units: int, cores: int, tile: int = 1, start: int = 0) -> Split:
    """Shares are consecutive, and the first `units % cores` cores get one unit more. `tile` units make a tile."""
    share, extra = divmod(units, cores) if cores else (0, 0)
    edges = [start + core * share + min(core, extra) for core in range(cores + 1)]
    return tuple((Loop(edges[core], edges[core + 1], tile),) for core in range(cores))


def ceiling(units: int, cores: int, tile: int = 1) -> Split:
    """Shares are consecutive, and have ceil(units / cores) units. The last cores get less, or nothing."""
    share = ceil_div(units, cores)
    return tuple((Loop(min(core * share, units), min(core * share + share, units), tile),) for core in range(cores))


def round_robin(units: int, cores: int, tile: int = 1) -> Split:
    """Tiles of `tile` units are dealt to the cores in turn."""
    return tuple((Loop(min(core * tile, units), units, tile, gap=(cores - 1) * tile),) for core in range(cores))


def count_tiles(loops: Sequence[Loop]) -> int:
    return sum(loop.steps * (count_tiles(loop.body) if loop.body else 1) for loop in loops)


def walk(loops: Sequence[Loop]) -> Iterator[tuple[Box, bool]]:
    """Yield each tile in execution order, and whether it is a scratch tile."""
    for loop in loops:
        inner = list(walk(loop.body)) if loop.body and loop.steps else [((), False)]
        for step in range(loop.steps):
            first = loop.start + step * loop.pitch
            span = slice(first, min(first + loop.size, loop.stop))
            for box, scratch in inner:
                yield (span, *box), scratch or loop.scratch


def nested(loops: Sequence[Loop]) -> Iterator[Loop]:
    """Yield these loops and all inside them."""
    for loop in loops:
        yield loop
        yield from nested(loop.body)
