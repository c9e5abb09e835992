import numpy as np

from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core
from npuverify.operators.interface import Inputs, Tensor, Written
from npuverify.operators.msda import emulator, tiling, workspace
from npuverify.operators.msda.base import MsdaBase, after_cast
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class Msda(MsdaBase):
    """Multi-scale deformable attention: a weighted sum of bilinear samples."""

    name = "msda"

    def outputs(self) -> dict[str, Tensor]:
        return {"output": self.per_query()}

    def reference(self, value: np.ndarray, sampling_locations: np.ndarray, attention_weights: np.ndarray) -> Expected:
        from npuverify.operators.msda.reference import attention  # It needs numba, which is slow to load.

        self.check_levels()
        return after_cast(attention(self.problem, value, sampling_locations, attention_weights), self.dtype)

    def independent_axes(self) -> tuple[str, ...]:
        return ("batch",)

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)

    def workspace(self, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
        return workspace.contents(self.problem, plan, tensors)
