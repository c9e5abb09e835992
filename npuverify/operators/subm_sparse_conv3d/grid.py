"""Points on the grid: making them, finding their neighbours, and the maps that the kernel looks them up in."""

from math import prod

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.random import Stream
from npuverify.core.threads import thread_map
from npuverify.emulator.memory import Sparse
from npuverify.operators.subm_sparse_conv3d.problem import Problem
from npuverify.tiling.loops import ceil_div

NO_POINT = -1  # in the neighbour table and in the maps
LARGEST_BRICK = 6  # cells along each side
CELLS_PER_POINT = 3  # inside a brick; a 3x3x3 kernel then finds about six neighbours


def clustered(problem: Problem, stream: Stream) -> np.ndarray:
    """Draw random cells of random bricks. The first and last brick are always used, so that borders are met."""
    extents = _extents(problem)
    wanted_cells = CELLS_PER_POINT * problem.points
    side = 2
    while side < LARGEST_BRICK and 2 * side**3 < wanted_cells:
        side += 1
    brick = np.minimum([1, side, side, side], extents)
    bricks = ceil_div(wanted_cells, prod(brick.tolist()))
    while True:  # bricks at the far edges hold fewer cells, so it may take more of them
        cells = _cells_of_random_bricks(extents, brick, bricks, stream)
        inside = np.flatnonzero((cells < extents[:, None]).all(axis=0))
        if len(inside) >= problem.points:
            chosen = inside[stream.permutation(len(inside))[: problem.points]]
            return cells.T.astype(np.int32, order="C").take(chosen, axis=0)
        bricks *= 2


def _cells_of_random_bricks(extents: np.ndarray, brick: np.ndarray, count: int, stream: Stream) -> np.ndarray:
    """The result is [coordinate, cell]. Some cells may lie past the far edges of the grid."""
    layout = [ceil_div(extent, side) for extent, side in zip(extents.tolist(), brick.tolist())]
    total = prod(layout)
    drawn = stream.fork("bricks").distinct(min(count, total), total)
    if count < total:
        drawn = np.array(sorted({0, total - 1, *drawn[2:].tolist()}))
    corners = np.array(np.unravel_index(drawn, layout)) * brick[:, None]
    within_brick = np.indices(brick.tolist()).reshape(4, 1, -1)
    return (corners[:, :, None] + within_brick).reshape(4, -1)


def scattered(problem: Problem, stream: Stream) -> np.ndarray:
    """Draw uniformly, as upstream's tests do. On a large grid, most points then have no neighbour."""
    extents = _extents(problem).tolist()
    cells = stream.distinct(problem.points, prod(extents))
    return np.stack(np.unravel_index(cells, extents), axis=1).astype(np.int32)


def neighbour_table(problem: Problem, indices: np.ndarray) -> np.ndarray:
    """Entry [tap, point] is the row of the point at that offset, or -1. It searches sorted cells and needs no map."""
    cells, rows = _sorted_cells(problem, indices)
    cells_then_none = np.append(cells, NO_POINT)  # a search may end past the last cell
    table = np.full((problem.taps, problem.points), NO_POINT, np.int32)
    pad_x, pad_y, pad_z = problem.pads
    _, size_y, size_z = problem.padded
    is_symmetric = all(size % 2 for size in problem.kernel)  # then a point is its neighbour's at the opposite tap

    def fill_along_z(tap: tuple[int, ...]) -> None:
        """The cells of these taps follow each other, so one search serves them all."""
        tap_x, tap_y = tap
        wanted = cells + ((tap_x - pad_x) * size_y + tap_y - pad_y) * size_z - pad_z
        found = np.searchsorted(cells, wanted)
        first_tap = int(np.ravel_multi_index((*tap, 0), problem.kernel))
        for number in range(first_tap, first_tap + problem.kernel[2]):
            hit = np.flatnonzero(cells_then_none.take(found) == wanted)
            points = rows.take(hit)
            neighbours = rows.take(found.take(hit))
            table[number][points] = neighbours
            if is_symmetric:
                table[problem.mirror(number)][neighbours] = points
            found[hit] += 1
            wanted += 1

    columns = list(np.ndindex(*problem.kernel[:2]))
    thread_map(fill_along_z, columns[: len(columns) // 2 + 1] if is_symmetric else columns)
    return table


def maps(problem: Problem, indices: np.ndarray) -> dict[str, Sparse]:
    """A map leads from cell to row. A large grid has two: from (b, x, y) to a column, and from (column, z) to row."""
    cells, rows = _sorted_cells(problem, indices)
    size_x, size_y, size_z = problem.padded
    lines = problem.batch * size_x * size_y
    if not problem.two_level:
        return {"map1": _map(lines * size_z, at=cells, values=rows)}
    line = cells // size_z
    is_first_of_line = np.diff(line, prepend=-1) != 0
    used_lines = line[is_first_of_line]
    column = np.cumsum(is_first_of_line) - 1
    return {
        "map1": _map(lines, at=used_lines, values=np.arange(len(used_lines))),
        "map2": _map(len(used_lines) * size_z, at=cells + (column - line) * size_z, values=rows),
    }


def _map(size: int, *, at: np.ndarray, values: np.ndarray) -> Sparse:
    return Sparse(size=size, fill=NO_POINT, at=at, values=values.astype(np.int32))


def _sorted_cells(problem: Problem, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points' cells in the padded grid, ascending, and the row of each."""
    extents = _extents(problem)
    outside = (indices < 0) | (indices >= extents)
    if outside.any():
        row = int(outside.any(axis=1).argmax())
        raise InputError(
            f"indices row {row} is {indices[row].tolist()}, out of range. Accepted: from 0 and below {extents.tolist()}"
        )
    padded_indices = indices + np.array([0, *problem.pads])
    unsorted = np.asarray(np.ravel_multi_index(tuple(padded_indices.T), (problem.batch, *problem.padded)))
    rows = np.argsort(unsorted)
    cells = unsorted[rows]
    repeats = np.flatnonzero(np.diff(cells) == 0)
    if len(repeats):
        first, second = sorted(rows[repeats[0] : repeats[0] + 2].tolist())
        raise InputError(
            f"indices rows {first} and {second} are duplicate points, {indices[first].tolist()}, which no convolution "
            "defines. Accepted: each cell once"
        )
    return cells, rows


def _extents(problem: Problem) -> np.ndarray:
    extents = [problem.batch, *problem.spatial]
    if problem.points > prod(extents):
        raise InputError(f"points is {problem.points}, more than the grid holds. Accepted: up to {prod(extents)}")
    if problem.batch * prod(problem.padded) >= 2**62 or max(extents) >= 2**31:
        raise InputError(f"the grid {extents} is too large. Accepted: extents below 2^31, and fewer than 2^62 cells")
    return np.array(extents)
