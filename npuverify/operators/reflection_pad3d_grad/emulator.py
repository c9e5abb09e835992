"""One tile of a padded plane: fold rows, then columns, in float32. The ways of summing planes differ by dtype."""

from functools import cached_property, lru_cache

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.reflection_pad3d_grad.problem import STRIP, PaddedAxis, Problem
from npuverify.operators.reflection_pad3d_grad.tiling import EDGES_KEY
from npuverify.tiling.plan import Tile


class Area:
    """The rows and columns of a padded plane that a tile covers, and where they go."""

    def __init__(self, height: PaddedAxis, width: PaddedAxis, rows: slice, columns: slice) -> None:
        self.rows = rows
        self.columns = columns
        self.in_output = (height.unpadded(rows), width.unpadded(columns))
        self.without_borders = (_without_borders(rows, height), _without_borders(columns, width))
        self._output_pitch = width.extent

    @cached_property
    def in_workspace(self) -> slice | np.ndarray:
        """The core's float32 plane keeps the output's row pitch, though it is sized for the padded one."""
        rows, columns = self.in_output
        if columns.stop - columns.start == self._output_pitch:
            return slice(rows.start * self._output_pitch, rows.stop * self._output_pitch)
        row_starts = np.arange(rows.start, rows.stop) * self._output_pitch
        return np.add.outer(row_starts, np.arange(columns.start, columns.stop)).reshape(-1)


def _without_borders(span: slice, axis: PaddedAxis) -> slice:
    """Return the lines of a tile that are not borders, counted from the tile's first."""
    kept = axis.unpadded(span)
    shift = axis.before - span.start
    return slice(kept.start + shift, kept.stop + shift)


@lru_cache(maxsize=64)  # every plane is cut in the same way
def _area(height: PaddedAxis, width: PaddedAxis, rows: tuple[int, int], columns: tuple[int, int]) -> Area:
    return Area(height, width, slice(*rows), slice(*columns))


def step(problem: Problem, core: Core, tile: Tile) -> None:
    if tile.stage == "clear":
        _clear(problem, core, tile)
        return
    _, planes, rows, columns = tile.box
    area = _area(problem.height, problem.width, (rows.start, rows.stop), (columns.start, columns.stop))
    if problem.is_float32:
        _add_padded_plane(problem, core, planes.start, area)
    elif tile.scratch:
        _sum_in_workspace(problem, core, planes.start, area)
    else:
        _store_rounded(problem, core, planes.start, area)


def _clear(problem: Problem, core: Core, tile: Tile) -> None:
    core.gm("grad_input", -1)[tile.box[0]] = 0
    if not problem.is_float32:
        core.gm("plane", core.plan.cores, -1)[tile.core] = 0


def _add_padded_plane(problem: Problem, core: Core, padded_plane: int, area: Area) -> None:
    values = core.put("output", _folded(problem, core, padded_plane, area))
    target = (_unit(core), problem.unit_depth.landing(padded_plane), *area.in_output)
    core.gm("grad_input", -1, *problem.unpadded_unit).add(target, values)


def _sum_in_workspace(problem: Problem, core: Core, plane: int, area: Area) -> None:
    first, *others = [*problem.depth.mirrors(plane), problem.depth.before + plane]
    sums = core.gm("plane", -1, problem.aligned_plane)
    where = (core.tile.core, area.in_workspace)
    sums[where] = _folded(problem, core, first, area).reshape(-1)
    for padded_plane in others:
        sums.add(where, _folded(problem, core, padded_plane, area).reshape(-1))


def _store_rounded(problem: Problem, core: Core, plane: int, area: Area) -> None:
    rows, columns = area.in_output
    if problem.depth.mirrors(plane):
        sums = core.gm("plane", -1, problem.aligned_plane)
        values = sums[core.tile.core, area.in_workspace].reshape(rows.stop - rows.start, -1)
    else:
        values = _folded(problem, core, problem.depth.before + plane, area)
    rounded = core.put("output", values.astype(problem.dtype.numpy))
    core.gm("grad_input", -1, *problem.unpadded_unit)[_unit(core), plane, rows, columns] = rounded


def _unit(core: Core) -> int:
    return core.tile.box[0].start


def _folded(problem: Problem, core: Core, padded_plane: int, area: Area) -> np.ndarray:
    """Return the part of the output that an area of a padded plane holds, with the borders added."""
    if core.plan.tiling_key == EDGES_KEY:
        values = _rows_folded_through_edges(problem, core, padded_plane, area)
    else:
        grad_output = core.gm("grad_output", -1, *problem.padded_unit)
        values = core.put("input", grad_output[_unit(core), padded_plane, area.rows, area.columns])
        if not problem.is_float32:
            values = core.put("float32", values.astype(np.float32))
        _fold(values, area.rows, problem.height)
    transposed = core.put("transpose", values.T)
    _fold(transposed, area.columns, problem.width)
    return transposed.T[area.without_borders]


def _rows_folded_through_edges(problem: Problem, core: Core, padded_plane: int, area: Area) -> np.ndarray:
    """The top and bottom strips are folded whole, and hand their corners to the sides through the workspace."""
    rows = area.rows
    columns = area.columns
    grad_output = core.gm("grad_output", -1, *problem.padded_unit)
    edges = core.gm("edges", core.plan.cores, 2, -1)
    edge_size = STRIP * problem.width.padded
    at_top = rows.start == 0
    at_bottom = rows.stop == problem.height.padded

    if at_top != at_bottom:
        strip = core.put("input", grad_output[_unit(core), padded_plane, rows])
        _fold(strip, rows, problem.height)
        edges[core.tile.core, 0 if at_top else 1, :edge_size] = strip.reshape(-1)
        return strip[:, columns]

    values = core.put("input", grad_output[_unit(core), padded_plane, rows, columns])
    if at_top and at_bottom:  # a side
        values[:STRIP] = edges[core.tile.core, 0, :edge_size].reshape(STRIP, -1)[:, columns]
        values[-STRIP:] = edges[core.tile.core, 1, :edge_size].reshape(STRIP, -1)[:, columns]
    return values


def _fold(lines: np.ndarray, span: slice, axis: PaddedAxis) -> None:
    """Add (own + leading mirror) + trailing mirror in place, for the borders in `span` of the first axis."""
    _, before, after = axis
    if before and span.start == 0:
        mirror = lines[2 * before : before : -1]
        mirror += lines[:before]
    if after and span.stop == axis.padded:
        mirror = lines[-after - 2 : -2 * after - 2 : -1]
        mirror += lines[-after:]
