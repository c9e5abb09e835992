"""The layout of the pictures in the HTML report: two heat maps, and the maps of UB and workspace."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple

import numpy as np

from npuverify.core import words
from npuverify.core.tensor import Spec
from npuverify.diagnose.findings import Diagnosis, Pictures
from npuverify.tiling.loops import ceil_div
from npuverify.tiling.plan import Plan

SHADES = 4
TOOLTIPS = 48  # one on every cell would make up most of the page


@dataclass(frozen=True)
class GridAxis:
    title: str
    labels: Sequence[str]  # one for each cell
    marked: int | None = None

    def ticks(self, most: int) -> list[int]:
        """Choose evenly spaced cells, with room left for the marked one."""
        step = 1 << (ceil_div(len(self.labels), most) - 1).bit_length()
        even = range(0, len(self.labels), step)
        if self.marked is None:
            return list(even)
        return sorted({self.marked, *(at for at in even if abs(at - self.marked) * most >= len(self.labels))})


@dataclass(frozen=True)
class Grid:
    counts: Sequence[Sequence[int]]  # [row][column]; negative where there is nothing to count
    rows: GridAxis
    columns: GridAxis
    caption: str

    def shades(self) -> list[tuple[str, str, str]]:
        """Give each shade's class, its entry in the legend, and its cells as one SVG path."""
        peak = max(map(max, self.counts))

        def shade(count: int) -> str:
            return "idle" if count < 0 else "clean" if count == 0 else f"heat{ceil_div(count * SHADES, peak) - 1}"

        paths: dict[str, str] = defaultdict(str)
        for y, row in enumerate(self.counts):
            x = 0
            for name, run in groupby(row, shade):
                length = len(list(run))
                paths[name] += f"M{x} {y}h{length}v1H{x}"
                x += length
        distinct = sorted({count for row in self.counts for count in row})
        return [(name, _range(list(counts)), paths[name]) for name, counts in groupby(distinct, shade)]

    def hottest(self) -> list[tuple[int, int, int]]:
        """Each cell is (count, row, column)."""
        cells = ((count, y, x) for y, row in enumerate(self.counts) for x, count in enumerate(row) if count > 0)
        return nlargest(TOOLTIPS, cells, key=lambda cell: cell[0])


class Allocation(NamedTuple):
    name: str
    offset: int
    used: int
    reserved: int
    copies: int = 1
    wrong: bool = False


class MemoryMap(NamedTuple):
    title: str
    caption: str
    capacity: int
    lanes: dict[str, list[Allocation]]  # blocks in different lanes overlay each other

    @property
    def span(self) -> int:
        """More bytes than `capacity` are drawn if a block overruns it."""
        ends = [block.offset + max(block.used, block.reserved) for lane in self.lanes.values() for block in lane]
        return max(1, self.capacity, *ends)


def core_grid(diagnosis: Diagnosis) -> Grid | None:
    pictures = diagnosis.pictures
    if not pictures.by_core:
        return None
    suspect = diagnosis.suspects[0].core if diagnosis.suspects else None
    numbers = range(len(pictures.by_core))
    cores = GridAxis("core", list(map(str, numbers)), suspect if suspect in numbers else None)
    stage = f"Stage {diagnosis.stage}. " if diagnosis.stage else ""
    if not any(pictures.by_tile):
        counts = [[count] for count in pictures.by_core]
        caption = f"{stage}The wrong elements cannot be put down to tiles."
        return Grid(counts, cores, GridAxis("tile", ["any"]), caption + _sampling_note(pictures))
    step = pictures.tiles_per_bin
    tiles = GridAxis("tile", [f"{column * step:,}" for column in range(len(pictures.by_tile[0]))])
    caption = f"{stage}A cell is {words.count(step, 'tile')} of one core."
    return Grid(pictures.by_tile, cores, tiles, caption + _sampling_note(pictures))


def tensor_grid(pictures: Pictures, spec: Spec) -> Grid | None:
    if not pictures.error_map:
        return None
    cell_height, cell_width = pictures.map_cell
    first_rows = [row * cell_height for row in range(len(pictures.error_map))]
    first_columns = [column * cell_width for column in range(len(pictures.error_map[0]))]
    caption = f"A cell is {words.count(cell_height, 'row')} by {words.count(cell_width, 'column')}."

    if len(spec.shape) < 2 or not pictures.column_axes:
        folded = "The one axis is" if len(spec.shape) < 2 else "All axes together are"
        rows = GridAxis("row", [str(row) for row in first_rows])
        columns = GridAxis("column", [f"{column:,}" for column in first_columns])
        caption = f"{folded} folded into rows. {caption}"
    else:
        names = spec.axes or [f"axis {number}" for number in range(len(spec.shape))]
        cut = -pictures.column_axes
        rows = GridAxis(", ".join(names[:cut]), [_position(row, spec.shape[:cut]) for row in first_rows])
        columns = GridAxis(", ".join(names[cut:]), [_position(column, spec.shape[cut:]) for column in first_columns])
    return Grid(pictures.error_map, rows, columns, caption + _sampling_note(pictures))


def ub_map(plan: Plan) -> MemoryMap:
    lanes: dict[str, list[Allocation]] = {}
    for offset, buffer in plan.ub_map():
        nbytes = buffer.copies * buffer.pitch
        lanes.setdefault(buffer.phase, []).append(Allocation(buffer.name, offset, nbytes, nbytes, buffer.copies))
    caption = f"{plan.ub_used:,} of {plan.ub_bytes:,} bytes on each core."
    return MemoryMap("UB", caption if lanes else "The plan declares no buffer.", plan.ub_bytes, lanes)


def workspace_map(plan: Plan, failed: Collection[str]) -> MemoryMap:
    """`failed` holds the names of the tensors that fail."""
    blocks = [
        Allocation(
            region.name, region.offset, region.nbytes, region.reserved, wrong=f"workspace.{region.name}" in failed
        )
        for region in sorted(plan.regions, key=lambda region: region.offset)
    ]
    caption = f"{plan.workspace_bytes:,} bytes, {plan.user_workspace:,} of them the user's. "
    caption += "Offsets are from the user pointer." if blocks else "The plan declares no region."
    return MemoryMap("Workspace", caption, plan.user_workspace, {"": blocks} if blocks else {})


def _range(counts: Sequence[int]) -> str:
    low = counts[0]
    high = counts[-1]
    if high < 0:
        return "no tile"
    if high == 0:
        return "none"
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def _position(flat: int, shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return f"{flat:,}"
    return ", ".join(map(str, np.unravel_index(flat, shape)))


def _sampling_note(pictures: Pictures) -> str:
    return " The counts are scaled up from a sample of the wrong elements." if pictures.sampled else ""
