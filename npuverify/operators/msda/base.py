"""What the forward and the backward operator share: shape keys, inputs, and the host's cast of float16 results.

The kernels compute in float32. For a float16 case the host rounds each result once, after the launch.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from npuverify.bounds.declared import rounding
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.core.random import Stream
from npuverify.core.tensor import Spec
from npuverify.operators.distributions import Uniform
from npuverify.operators.interface import Inputs, Operator, Tensor
from npuverify.operators.keys import Int, Pairs
from npuverify.operators.msda.problem import FeatureLevel, Problem


class MsdaBase(Operator):
    upstream = "Ascend/DrivingSDK e667017eb751"
    dtypes = ("float32", "float16")  # the kernel is float32 either way: the PyTorch wrapper casts around it
    tile_sizes = ("compTaskNum",)
    widen_inputs = False

    batch = Int(2)
    queries = Int(75)
    heads = Int(4)
    embed_dims = Int(16, "channels per head")
    points = Int(4, "samples per level")
    levels = Pairs([[7, 9], [4, 5]], "[height, width] of each")
    real_levels = Int(
        0, "levels that locations and weights have room for; 0: as many as are used", least=0, optional=True
    )

    @cached_property
    def problem(self) -> Problem:
        levels = []
        start = 0
        for height, width in self.levels:
            levels.append(FeatureLevel(height, width, start))
            start += height * width
        return Problem(
            batch=self.batch,
            queries=self.queries,
            heads=self.heads,
            embed_dims=self.embed_dims,
            points=self.points,
            levels=tuple(levels),
            stored_levels=self.real_levels or len(levels),
        )

    def inputs(self) -> dict[str, Tensor]:
        sample_axes: dict[str, Any] = {
            "batch": self.batch,
            "query": self.queries,
            "head": self.heads,
            "level": self.problem.stored_levels,
            "point": self.points,
        }
        return {
            "value": Tensor(batch=self.batch, key=self.problem.keys, head=self.heads, channel=self.embed_dims),
            "sampling_locations": Tensor(
                fill=Uniform(-0.1, 1.1), modes={"pixel_centres": self._pixel_centres}, **sample_axes, xy=2
            ),
            "attention_weights": Tensor(**sample_axes),
        }

    def derived(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {
            "spatial_shapes": np.array(self.levels, np.int32),
            "level_start_index": np.array([level.start for level in self.problem.levels], np.int32),
        }

    def per_query(self) -> Tensor:
        """Upstream calls the last two axes one, of heads * embed_dims; the bytes are the same."""
        return Tensor(batch=self.batch, query=self.queries, head=self.heads, channel=self.embed_dims)

    def check_levels(self) -> None:
        if self.problem.stored_levels < len(self.levels):
            raise InputError(
                f"real_levels is {self.real_levels}, too few for the levels. Accepted: {len(self.levels)} or more"
            )

    def _pixel_centres(self, stream: Stream, spec: Spec) -> np.ndarray:
        """Draw centres and edges of pixels, from one pixel outside on either side. The cell changes at these places."""
        widths_and_heights = np.array(self.levels)[:, ::-1]
        sizes = np.resize(widths_and_heights, (self.problem.stored_levels, 2))[:, None, :]
        half_pixels = stream.integers(spec.size, 0, 2**40).reshape(spec.shape) % (2 * sizes + 5) - 2
        return (half_pixels / (2 * sizes)).astype(np.float32)


def after_cast(expected: Expected, dtype: str) -> Expected:
    """Widen the bound of a float32 result by one rounding to `dtype`."""
    if dtype_of(dtype).numpy == expected.value.dtype or expected.bound is None:
        return expected
    size = np.abs(expected.value)
    if expected.alternatives is not None:  # one bound serves both right values
        positions, other_values = expected.alternatives
        size.flat[positions] = np.maximum(size.flat[positions], np.abs(other_values))
    return replace(expected, bound=expected.bound + rounding(size + expected.bound, dtype))
