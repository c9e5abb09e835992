import numpy as np

from npuverify.core.expected import Expected
from npuverify.emulator.memory import Core
from npuverify.operators.interface import Tensor
from npuverify.operators.msda.base import MsdaBase, after_cast
from npuverify.operators.msda_grad import emulator, tiling
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device


class MsdaGrad(MsdaBase):
    """The gradients of multi-scale deformable attention."""

    name = "msda_grad"

    def inputs(self) -> dict[str, Tensor]:
        return super().inputs() | {"grad_output": self.per_query()}

    def outputs(self) -> dict[str, Tensor]:
        return {f"grad_{name}": tensor for name, tensor in super().inputs().items()}

    def reference(
        self, value: np.ndarray, sampling_locations: np.ndarray, attention_weights: np.ndarray, grad_output: np.ndarray
    ) -> dict[str, Expected]:
        from npuverify.operators.msda_grad.reference import gradients  # It needs numba, which is slow to load.

        self.check_levels()
        in_float32 = gradients(self.problem, value, sampling_locations, attention_weights, grad_output)
        return {name: after_cast(expected, self.dtype) for name, expected in in_float32.items()}

    def independent_axes(self) -> tuple[str, ...]:
        return ("batch",)

    def plan(self, device: Device) -> Plan:
        return tiling.plan(self.problem, device)

    def step(self, core: Core, tile: Tile) -> None:
        emulator.step(self.problem, core, tile)
