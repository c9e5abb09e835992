"""The plan, inverted: from elements of an output to the core and tile that own them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuverify.tiling.loops import Loop, count_tiles
from npuverify.tiling.plan import Plan, Stage, Write


@dataclass(frozen=True)
class Owners:
    """One entry per element. `core` is -1 where no tile owns the element."""

    stage: Stage
    write: Write
    position: np.ndarray  # flat, in the layout that the kernel sees
    core: np.ndarray
    tile: np.ndarray
    offset: np.ndarray  # [level, element]: from the start of the tile
    extent: np.ndarray  # [level, element]: of the tile


def owning_write(plan: Plan, tensor: str, kinds: Sequence[str] = ("store", "add")) -> tuple[Stage, Write] | None:
    """Return the last stage whose tiles own the elements of `tensor`."""
    return next((pair for pair in reversed(plan.writes(tensor)) if pair[1].kind in kinds), None)


def kernel_positions(plan: Plan, tensor: str, shape: tuple[int, ...], flat: np.ndarray) -> np.ndarray:
    """Turn flat indices into the caller's tensor into indices into the one that the kernel sees."""
    if tensor not in plan.swaps:
        return flat
    order = np.arange(len(shape))
    order[list(plan.swaps[tensor])] = plan.swaps[tensor][::-1]
    coordinates = np.unravel_index(flat, shape)
    return np.asarray(np.ravel_multi_index([coordinates[axis] for axis in order], [shape[axis] for axis in order]))


def find_owners(stage: Stage, write: Write, flat: np.ndarray) -> Owners:
    """`flat` holds positions in the tensor that the kernel sees."""
    view = np.unravel_index(flat, write.shape)
    points = np.array([view[axis] for axis in write.axes]) + np.array(write.origin or 0).reshape(-1, 1)
    nobody = np.full(len(flat), -1)
    owners = Owners(
        stage=stage,
        write=write,
        position=flat,
        core=nobody,
        tile=np.zeros_like(nobody),
        offset=np.zeros_like(points),
        extent=np.ones_like(points),
    )
    for core in range(len(stage.split)):
        _descend(stage.loops(core), owners, core=core, points=points, level=0, among=np.flatnonzero(owners.core < 0))
    return owners


def _descend(
    loops: Sequence[Loop], out: Owners, *, core: int, points: np.ndarray, level: int, among: np.ndarray
) -> None:
    """Give `core` those of the elements `among` that these loops cover, on axis `level` of `points` and below."""
    before = 0  # tiles of the earlier loops
    for loop in loops:
        per_step = count_tiles(loop.body) if loop.body else 1
        if loop.steps and not loop.scratch:
            here = among[(points[level, among] >= loop.start) & (points[level, among] < loop.stop)]
            step, offset = np.divmod(points[level, here] - loop.start, loop.pitch)
            in_tile = offset < loop.size  # and not in the gap that is left to other cores
            here = here[in_tile]
            step = step[in_tile]
            offset = offset[in_tile]
            out.offset[level, here] = offset
            out.extent[level, here] = np.minimum(loop.size, loop.stop - loop.start - step * loop.pitch)
            if loop.body and level + 1 < len(points):
                _descend(loop.body, out, core=core, points=points, level=level + 1, among=here)
            else:
                out.core[here] = core
            out.tile[here] += np.where(out.core[here] >= 0, before + step * per_step, 0)
            among = among[out.core[among] < 0]
        before += loop.steps * per_step
