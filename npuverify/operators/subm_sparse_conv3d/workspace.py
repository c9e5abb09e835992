"""Every tap writes its pairs from the core's first row on, so row m ends up with the last tap that had an m-th pair."""

from collections.abc import Iterator

import numpy as np

from npuverify.core.expected import Expected
from npuverify.core.threads import thread_map
from npuverify.operators.interface import Inputs, Written
from npuverify.operators.subm_sparse_conv3d.problem import Problem
from npuverify.operators.subm_sparse_conv3d.reference import Convolution
from npuverify.tiling.loops import Loop
from npuverify.tiling.plan import Plan


def contents(problem: Problem, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
    feature = tensors["feature"]
    table = tensors[problem.table_name]
    convolution = Convolution(problem, feature, tensors["weight"])

    def left_by(core: int) -> list[tuple[str, Written]]:
        (share,) = plan.stages[0].split[core]
        pieces = []
        for tap, row, own in _surviving_pairs(problem, table, share):
            for side, points, weight_tap in ((1, table[tap, own], tap), (2, own, problem.mirror(tap))):
                product = convolution.one_tap(points, weight_tap).stored(problem.dtype.name)
                pieces.append((f"A{side}", Written(core, row * problem.in_channels, Expected(feature[points]))))
                pieces.append((f"R{side}", Written(core, row * problem.out_channels, product)))
        return pieces

    regions: dict[str, list[Written]] = {region.name: [] for region in plan.regions}
    for pieces in thread_map(left_by, range(plan.cores)):
        for name, written in pieces:
            regions[name].append(written)
    return regions


def _surviving_pairs(problem: Problem, table: np.ndarray, share: Loop) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each tap that later ones do not overwrite wholly, its first surviving row, and the points from there."""
    overwritten = 0
    for tap in range(problem.taps - 1, problem.centre_tap, -1):
        own = share.start + np.flatnonzero(table[tap, share.start : share.stop] >= 0)
        if len(own) > overwritten:
            yield tap, share.start + overwritten, own[overwritten:]
            overwritten = len(own)
