"""Every tap writes its pairs from the core's first row on, so row m ends up with the last tap that had an m-th pair."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from npuverify.device.plan import Plan
from npuverify.operators.interface import Inputs, Written
from npuverify.operators.subm_sparse_conv3d.reference import Convolution
from npuverify.verify.bounds import Expected

if TYPE_CHECKING:
    from npuverify.operators.subm_sparse_conv3d import SubmSparseConv3d


def workspace(op: SubmSparseConv3d, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
    feature, table = tensors["feature"], tensors["indices_offset" if op.with_key else "out_indices_offset"]
    convolve = Convolution(op, feature, tensors["weight"])
    found: dict[str, list[Written]] = {"A1": [], "A2": [], "R1": [], "R2": []}
    for core, (share,) in enumerate(plan.stages[0].split):
        filled = 0
        for tap in range(op.taps - 1, op.taps // 2, -1):
            own = share.start + np.flatnonzero(table[tap, share.start : share.stop] >= 0)[filled:]
            for side, points, weight in (
                (("1", table[tap, own], tap), ("2", own, op.taps - 1 - tap)) if len(own) else ()
            ):
                only_this_tap = np.where(np.arange(op.taps)[:, None] == weight, points, -1)
                row = share.start + filled
                found["A" + side].append(Written(core, row * op.in_channels, Expected(feature[points])))
                found["R" + side].append(Written(core, row * op.out_channels, convolve(only_this_tap)))
            filled += len(own)
    return found
