"""One tile of each tiling key, in the kernel's layout: grad_out [head, choice, tail] and index [head, pick]."""

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.scatter_add_grad.tiling import HEADS_KEY, ROWS_KEY, Problem
from npuverify.tiling.plan import Tile


def step(problem: Problem, core: Core, tile: Tile) -> None:
    if core.plan.tiling_key == HEADS_KEY:
        _gather_heads(problem, core, tile)
    elif core.plan.tiling_key == ROWS_KEY:
        _copy_rows(problem, core, tile)
    else:
        _add_part(problem, core, tile)


def _gather_heads(problem: Problem, core: Core, tile: Tile) -> None:
    heads = tile.box[0]
    source = core.put("grad_out", core.gm("grad_out", -1, problem.choices)[heads])
    index = core.gm("index", -1, problem.picks)
    grad_in = core.gm("grad_in", -1, problem.picks)
    if len(tile.box) == 1:
        chosen = core.put("index", index[heads])
        grad_in[heads] = core.put("result", np.take_along_axis(source, chosen, axis=1))
        return
    picks = tile.box[1]
    for head, values in enumerate(source, heads.start):
        chosen = core.put("index", index[head, picks])
        grad_in[head, picks] = core.put("result", values[chosen])


def _copy_rows(problem: Problem, core: Core, tile: Tile) -> None:
    lines = tile.box[0]
    heads = np.arange(lines.start, lines.stop) // problem.picks
    rows = heads * problem.choices + core.put("index", core.gm("index", -1)[lines])
    grad_out = core.gm("grad_out", -1, problem.tail)
    grad_in = core.gm("grad_in", -1, problem.tail)
    if len(tile.box) == 1:
        grad_in[lines] = core.put("rows", grad_out[rows])
        return
    columns = tile.box[1]
    for line, row in enumerate(rows, lines.start):
        grad_in[line, columns] = core.put("rows", grad_out[row, columns], turn=line)


def _add_part(problem: Problem, core: Core, tile: Tile) -> None:
    fields = core.plan.struct.values()
    part_size = int(fields["gradOutUbSize"])
    head, part = divmod(tile.box[0].start, int(fields["taskEachHead"]))
    picks = tile.box[1]
    first = part * part_size
    stop = min(first + part_size, problem.choices)

    source = core.put("grad_out", core.gm("grad_out", -1, problem.choices)[head, first:stop])
    index = core.put("index", core.gm("index", -1, problem.picks)[head, picks])
    inside = (index >= first) & (index < stop)
    gathered = np.where(inside, source[np.where(inside, index - first, 0)], np.float32(0))
    core.gm("grad_in", -1, problem.picks).add((head, picks), core.put("result", gathered))
