"""One tile of each stage. Products accumulate in float32; they are stored and added in the feature dtype."""

import numpy as np

from npuverify.core.threads import slices
from npuverify.emulator.memory import Core
from npuverify.operators.subm_sparse_conv3d.grid import NO_POINT
from npuverify.operators.subm_sparse_conv3d.problem import Problem
from npuverify.tiling.plan import Tile


def step(problem: Problem, core: Core, tile: Tile) -> None:
    rows = tile.box[0]
    if tile.stage == "centre":
        product = _matmul(problem, core, core.gm("feature")[rows], problem.centre_tap)
        core.gm("feature_out").add(rows, product)
    elif tile.stage == "neighbours":
        indices = core.put("indices", core.gm("indices")[rows])
        windows = core.put("windows", _look_up(problem, core, indices))
        core.gm("out_indices_offset")[:, rows] = core.put("table", windows.reshape(-1, problem.taps).T)
    else:
        _add_pairs(problem, core, tile)


def _look_up(problem: Problem, core: Core, indices: np.ndarray) -> np.ndarray:
    """The result is [point, k0, k1, k2]. A window's low corner in the padded map is its point's unpadded coordinate."""
    batch, x, y, z = indices.astype(np.int64).T.reshape(4, -1, 1, 1, 1)
    dx, dy, dz = np.indices(problem.kernel, sparse=True)
    size_x, size_y, size_z = problem.padded
    line = (batch * size_x + x + dx) * size_y + y + dy
    if not problem.two_level:
        return core.gm("map1")[line * size_z + z + dz]
    column = core.gm("map1")[line].astype(np.int64)
    rows = core.gm("map2")[column.clip(0) * size_z + z + dz]
    return np.where(column >= 0, rows, np.int32(NO_POINT))


def _add_pairs(problem: Problem, core: Core, tile: Tile) -> None:
    """Each pair (own, neighbour) of a tap above the centre also serves the mirror tap, in the neighbour's row."""
    tap = problem.centre_tap + 1 + tile.lap
    rows = tile.box[0]
    entries = core.put("gather table", core.gm(problem.table_name)[tap, rows])
    found = np.flatnonzero(entries != NO_POINT)
    own = rows.start + found
    neighbours = entries[found]

    # In the workspace, a tap's pairs follow each other from the core's first row on.
    first = core.registers.get(f"tap {tap}", core.plan.stages[0].split[tile.core][0].start)
    core.registers[f"tap {tap}"] = first + len(own)
    pairs = slice(first, first + len(own))
    fields = core.plan.struct.values()

    def gather_and_multiply(points: np.ndarray, weight_tap: int, *, buffer: str, via: str, into: str) -> None:
        gathered = core.gm(via, -1, problem.in_channels)
        for chunk in slices(len(points), int(fields["gatherBufLen"])):
            gathered[_moved(chunk, first)] = core.put(buffer, core.gm("feature")[points[chunk]])
        core.gm(into, -1, problem.out_channels)[pairs] = _matmul(problem, core, gathered[pairs], weight_tap)

    gather_and_multiply(neighbours, tap, buffer="gather neighbour rows", via="A1", into="R1")
    gather_and_multiply(own, problem.mirror(tap), buffer="gather own rows", via="A2", into="R2")

    for chunk in slices(len(own), int(fields["scatterBufLen"])):
        placed = _moved(chunk, first)
        for_own = core.put("scatter neighbour rows", core.gm("R1", -1, problem.out_channels)[placed])
        for_neighbours = core.put("scatter own rows", core.gm("R2", -1, problem.out_channels)[placed])
        targets = np.stack([own[chunk], neighbours[chunk]], axis=1)
        core.gm("feature_out").add(targets, np.stack([for_own, for_neighbours], axis=1))


def _moved(span: slice, offset: int) -> slice:
    return slice(offset + span.start, offset + span.stop)


def _matmul(problem: Problem, core: Core, features: np.ndarray, tap: int) -> np.ndarray:
    weight = core.gm("weight", problem.taps, problem.in_channels, problem.out_channels)[tap]
    return features.astype(np.float32) @ weight.astype(np.float32)
