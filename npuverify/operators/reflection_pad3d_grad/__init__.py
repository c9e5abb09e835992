from functools import cached_property

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core
from npuverify.operators.interface import Inputs, Operator, Tensor, Written, refuse_empty_outputs
from npuverify.operators.keys import Ints
from npuverify.operators.reflection_pad3d_grad import emulator, reference, tiling, workspace
from npuverify.operators.reflection_pad3d_grad.problem import PaddedAxis, Problem
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class Volumes(Ints):
    """A shape whose first axis, the batch, may be left out."""

    def __init__(self, example: list[int], doc: str) -> None:
        super().__init__(example, doc, least=0)
        self.lengths = range(4, 6)

    @property
    def accepted(self) -> str:
        return "a list of 4 or 5 whole numbers from 0 to 2^40"


class ReflectionPad3dGrad(Operator):
    """The gradient of 3-D reflection padding: each border folds back onto its mirror image."""

    name = "reflection_pad3d_grad"
    upstream = "hicann/ops-math 873dbb9bb87f"
    dtypes = ("float32", "float16", "bfloat16")
    tile_sizes = ("ubFactorElement",)
    widen_inputs = False

    input = Volumes([2, 5, 4, 13, 21], "the unpadded [N, C, D, H, W] or [C, D, H, W]")
    padding = Ints([2, 1, 3, 1, 1, 2], "[left, right, top, bottom, front, back]", least=-(2**31))

    @cached_property
    def problem(self) -> Problem:
        channels, depth, height, width = self.input[-4:]
        left, right, top, bottom, front, back = self.padding
        return Problem(
            batch=self.input[0] if self._has_batch else 1,  # aclnn adds the axis before the tiler sees the shape
            channels=channels,
            depth=PaddedAxis(depth, front, back),
            height=PaddedAxis(height, top, bottom),
            width=PaddedAxis(width, left, right),
            dtype=dtype_of(self.dtype),
        )

    def inputs(self) -> dict[str, Tensor]:
        padded = [axis.padded for axis in self.problem.axes]
        if min(padded) < 1:
            raise InputError(
                f"input {self.input} with padding {self.padding} is empty. Accepted: padded extents from 1"
            )
        return {"grad_output": self._tensor(*padded)}

    def outputs(self) -> dict[str, Tensor]:
        return {"grad_input": self._tensor(*self.input[-3:])}

    def derived(self, inputs: Inputs) -> dict[str, np.ndarray]:
        paddings = [0, 0, 0, 0]  # of the batch and the channels
        for axis in self.problem.axes:
            paddings += [axis.before, axis.after]
        return {"paddings": np.array(paddings, np.int64)}

    def reference(self, grad_output: np.ndarray) -> Expected:
        refuse_empty_outputs(self)
        if any(max(axis.before, axis.after) >= axis.extent for axis in self.problem.axes):
            raise InputError(
                f"padding {self.padding} has no mirror image in {self.input}. Accepted: each pad below its axis"
            )
        return reference.reflection_pad3d_grad(self.problem, grad_output)

    def independent_axes(self) -> tuple[str, ...]:
        return ("batch", "channel") if self._has_batch else ("channel",)

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)

    def workspace(self, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
        return workspace.contents(self.problem, plan, tensors["grad_output"])

    @property
    def _has_batch(self) -> bool:
        return len(self.input) == 5

    def _tensor(self, depth: int, height: int, width: int) -> Tensor:
        if not self._has_batch:
            return Tensor(channel=self.problem.channels, depth=depth, row=height, column=width)
        return Tensor(batch=self.problem.batch, channel=self.problem.channels, depth=depth, row=height, column=width)
