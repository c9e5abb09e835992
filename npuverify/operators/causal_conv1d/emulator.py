"""One tile: load it with its halo, add the taps oldest first, then bias and SiLU. Every step rounds to float32."""

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.causal_conv1d.tiling import Problem
from npuverify.tiling.plan import Tile
from npuverify.tiling.platforms import LANES


def step(problem: Problem, core: Core, tile: Tile) -> None:
    row = tile.box[0].start
    span = tile.box[1]
    length = span.stop - span.start
    channel = row % problem.dim
    x = core.gm("x", -1, problem.seq_len)

    window = core.ub("xbuf", LANES + length)
    window[:LANES] = x[row, span.start - LANES : span.start] if span.start else 0
    window[LANES:] = x[row, span]

    z = core.put("sumbuf", np.zeros(length, np.float32))
    for first, weight in enumerate(core.gm("weight")[channel], start=LANES + 1 - problem.width):
        z += window[first : first + length] * weight
    z += core.gm("bias")[channel].astype(np.float32)

    decay = np.exp(-z.astype(np.float64)).astype(np.float32)
    core.gm("out", -1, problem.seq_len)[row, span] = core.put("outbuf", z / (decay + np.float32(1)))
