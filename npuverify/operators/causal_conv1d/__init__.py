from functools import cached_property

import numpy as np

from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core
from npuverify.operators.causal_conv1d import emulator, reference, tiling
from npuverify.operators.causal_conv1d.tiling import Problem
from npuverify.operators.interface import Operator, Tensor, refuse_empty_outputs
from npuverify.operators.keys import Int
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class CausalConv1d(Operator):
    """Mamba-2 depthwise causal convolution, with bias and SiLU."""

    name = "causal_conv1d"
    upstream = "CANN ops-transformer 99fbe9b1fd16"
    tile_sizes = ("baseS",)
    widen_inputs = False

    batch = Int(2, least=0)
    dim = Int(48, "channels", least=0)
    seq_len = Int(2100, least=0)
    width = Int(4, "filter taps")

    @cached_property
    def problem(self) -> Problem:
        return Problem(batch=self.batch, dim=self.dim, seq_len=self.seq_len, width=self.width)

    def inputs(self) -> dict[str, Tensor]:
        return {
            "x": Tensor(batch=self.batch, dim=self.dim, time=self.seq_len),
            "weight": Tensor(dim=self.dim, tap=self.width),
            "bias": Tensor("float16", dim=self.dim),
        }

    def outputs(self) -> dict[str, Tensor]:
        return {"out": Tensor(batch=self.batch, dim=self.dim, time=self.seq_len)}

    def reference(self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Expected:
        refuse_empty_outputs(self)
        return reference.causal_conv1d(x, weight, bias, self.dtype)

    def independent_axes(self) -> tuple[str, ...]:
        return ("batch", "dim")

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)
