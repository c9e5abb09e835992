from functools import cached_property

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core, Sparse
from npuverify.operators.interface import Inputs, Operator, Tensor, Written, refuse_empty_outputs
from npuverify.operators.keys import Flag, Int, Ints
from npuverify.operators.subm_sparse_conv3d import emulator, grid, reference, tiling, workspace
from npuverify.operators.subm_sparse_conv3d.problem import Problem
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class SubmSparseConv3d(Operator):
    """Submanifold sparse 3-D convolution: a dense one, sampled at the points that hold features."""

    name = "subm_sparse_conv3d"
    upstream = "Ascend/DrivingSDK e667017eb751"
    dtypes = ("float32", "float16")
    tile_sizes = ("singleLoopTask", "stage2SingleLoopTask", "gatherBufLen", "scatterBufLen")
    widen_inputs = False

    points = Int(603, least=0)
    batch = Int(2)
    spatial = Ints([24, 20, 12], "the grid, unpadded")
    kernel = Ints([3, 3, 3])
    in_channels = Int(8)
    out_channels = Int(16)
    with_key = Flag("reuse the neighbour table of an earlier layer")

    @cached_property
    def problem(self) -> Problem:
        return Problem(
            points=self.points,
            batch=self.batch,
            spatial=tuple(self.spatial),
            kernel=tuple(self.kernel),
            in_channels=self.in_channels,
            out_channels=self.out_channels,
            with_key=self.with_key,
            dtype=dtype_of(self.dtype),
        )

    def inputs(self) -> dict[str, Tensor]:
        k0, k1, k2 = self.kernel
        return {
            "feature": Tensor(point=self.points, channel=self.in_channels),
            "weight": Tensor(k0=k0, k1=k1, k2=k2, in_channel=self.in_channels, out_channel=self.out_channels),
            "indices": Tensor(
                "int32",
                fill=lambda stream, _: grid.clustered(self.problem, stream),
                modes={"scattered": lambda stream, _: grid.scattered(self.problem, stream)},
                point=self.points,
                coordinate=4,
            ),
        }

    def outputs(self) -> dict[str, Tensor]:
        outputs = {"feature_out": Tensor(point=self.points, channel=self.out_channels)}
        if not self.with_key:
            outputs["out_indices_offset"] = Tensor("int32", tap=self.problem.taps, point=self.points)
        return outputs

    def derived(self, inputs: Inputs) -> dict[str, np.ndarray | Sparse]:
        if self.with_key:
            return {"indices_offset": grid.neighbour_table(self.problem, inputs["indices"])}
        return {**grid.maps(self.problem, inputs["indices"])}

    def reference(self, feature: np.ndarray, weight: np.ndarray, indices: np.ndarray) -> dict[str, Expected]:
        refuse_empty_outputs(self)
        table = grid.neighbour_table(self.problem, indices)
        outputs = {"feature_out": reference.convolve(self.problem, feature, weight, table)}
        if not self.with_key:
            outputs["out_indices_offset"] = Expected(table)
        return outputs

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)

    def workspace(self, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
        return workspace.contents(self.problem, plan, tensors)
