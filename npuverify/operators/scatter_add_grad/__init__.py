from functools import cached_property
from typing import Any

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core
from npuverify.operators.distributions import Uniform
from npuverify.operators.interface import Operator, Tensor, refuse_empty_outputs
from npuverify.operators.keys import Int, Ints
from npuverify.operators.scatter_add_grad import emulator, reference, tiling
from npuverify.operators.scatter_add_grad.tiling import Problem
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class ScatterAddGrad(Operator):
    """The gradient of scatter-add: a gather along `dim`."""

    name = "scatter_add_grad"
    upstream = "Ascend/DrivingSDK e667017eb751"
    tile_sizes = ("headTask", "indexUbSize", "taskEachLine")
    widen_inputs = False

    grad_out = Ints([100, 17], "its shape", least=0, any_length=True)
    index = Ints([1003], "its shape: the leading axes of grad_out, with any extent at dim", least=0, any_length=True)
    dim = Int(0, "counted on index", least=-(2**31))

    @cached_property
    def problem(self) -> Problem:
        return Problem(grad_out=tuple(self.grad_out), index=tuple(self.index), axis=self.dim % len(self.index))

    def inputs(self) -> dict[str, Tensor]:
        self._check_shapes()
        return {
            "grad_out": Tensor(**_axes(self.grad_out)),
            "index": Tensor("int32", fill=Uniform(0, self.problem.choices), **_axes(self.index)),
        }

    def outputs(self) -> dict[str, Tensor]:
        return {"grad_in": Tensor(**_axes(self.index + self.grad_out[len(self.index) :]))}

    def reference(self, grad_out: np.ndarray, index: np.ndarray) -> Expected:
        refuse_empty_outputs(self)
        return reference.gather(grad_out, index, self.problem.axis)

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)

    def _check_shapes(self) -> None:
        rank = len(self.index)
        if self.dim < -rank and self.dim % rank:
            raise InputError(f"dim is {self.dim}. Accepted for an index of rank {rank}: {-rank} or more")
        others = [axis for axis in range(rank) if axis != self.problem.axis]
        if rank > len(self.grad_out) or any(self.index[axis] != self.grad_out[axis] for axis in others):
            raise InputError(
                f"index {self.index} does not line up with grad_out {self.grad_out}. "
                f"Accepted: the leading extents of grad_out, with any extent on axis {self.problem.axis}"
            )


def _axes(shape: list[int]) -> dict[str, Any]:
    return {f"axis{axis}": extent for axis, extent in enumerate(shape)}
