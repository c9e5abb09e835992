"""One tile of the backward. Only grad_value is added atomically, so only it depends on the order of the cores."""

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.msda.layout import next_power_of_two
from npuverify.operators.msda.problem import Problem
from npuverify.operators.msda.sampling import ONE, Samples, load_corners, load_samples
from npuverify.tiling.plan import Tile
from npuverify.tiling.platforms import LANES


def step(problem: Problem, core: Core, tile: Tile) -> None:
    tasks = tile.box[0]
    samples, attention = load_samples(problem, core, tasks)
    grad_output = core.gm("grad_output", -1, problem.heads, problem.embed_dims, cast="float32")
    for_each_sample = core.put("grad_output", grad_output[tasks])[:, :, None]

    # The adds go out sample by sample, and corner by corner within a sample.
    terms = np.moveaxis((samples.bilinear * attention)[..., None] * for_each_sample, 0, 3)
    rows = np.moveaxis(samples.rows, 0, 3)
    inside = np.moveaxis(samples.inside, 0, 3)
    core.gm("grad_value", -1, problem.embed_dims, cast="float32").add(rows[inside], terms[inside])

    corners = load_corners(problem, core, samples.rows, samples.inside)
    grad_weight, grad_x, grad_y = _sample_gradients(samples, attention, _sum_channels(corners * for_each_sample))
    # These are stored once, so rounding them here gives what the host's cast after the launch would.
    used = (tasks, slice(None), slice(problem.samples))
    grad_location = core.put("location gradient", np.stack([grad_x, grad_y], axis=-1))
    core.gm("grad_sampling_locations", *problem.sample_shape, 2)[used] = grad_location
    core.gm("grad_attention_weights", *problem.sample_shape)[used] = core.put("weight gradient", grad_weight)


def _sample_gradients(samples: Samples, attention: np.ndarray, dots: np.ndarray) -> np.ndarray:
    """Return the gradients of the weight, of x and of y. `dots` holds value . grad_output for each corner."""
    d0, d1, d2, d3 = dots
    b0, b1, b2, b3 = samples.bilinear
    width, height = samples.size.astype(np.float32)
    right, lower = samples.fraction
    left, upper = ONE - samples.fraction
    grad_weight = (d0 * b0 + d2 * b2) + (d1 * b1 + d3 * b3)
    grad_x = lower * width * attention * (d3 - d2) + upper * width * attention * (d1 - d0)
    grad_y = right * height * attention * (d3 - d1) + left * height * attention * (d2 - d0)
    return np.where(samples.accepted, [grad_weight, grad_x, grad_y], np.float32(0))


def _sum_channels(products: np.ndarray) -> np.ndarray:
    """Chunks of 64 lanes are added onto the first, in order; one instruction then sums it as a tree of pairs."""
    channels = products.shape[-1]
    lanes = np.zeros((*products.shape[:-1], min(LANES, next_power_of_two(channels))), np.float32)
    for first in range(0, channels, LANES):
        chunk = products[..., first : first + LANES]
        lanes[..., : chunk.shape[-1]] += chunk
    while lanes.shape[-1] > 1:
        lanes = lanes[..., 0::2] + lanes[..., 1::2]
    return lanes[..., 0]
