"""Where a tile's samples fall, in the kernel's own float32 order. Arrays end in [task, head, sample]."""

from dataclasses import dataclass

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.msda.problem import Problem

ONE = np.float32(1)
REJECTED_AT = np.float32(-2)  # a coordinate at which every corner is outside
CORNER_STEPS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]).reshape(4, 2, 1, 1, 1)  # (x, y) from the cell


@dataclass(frozen=True, kw_only=True)
class Samples:
    locations: np.ndarray  # as loaded, with (x, y) last
    accepted: np.ndarray

    # [x or y, ...]
    size: np.ndarray  # of the sample's level
    at: np.ndarray  # in pixels, before rejected samples are replaced
    cell: np.ndarray
    fraction: np.ndarray

    # [corner, ...]
    rows: np.ndarray  # of value, seen as [batch * key * head, channel]
    inside: np.ndarray
    bilinear: np.ndarray


def locate_samples(problem: Problem, tasks: slice, locations: np.ndarray) -> Samples:
    height, width, level_start = np.repeat(problem.levels, problem.points, axis=0).T
    size = np.stack([width, height])[:, None, None, :]
    at = np.moveaxis(locations, -1, 0) * size.astype(np.float32) - np.float32(0.5)
    accepted = ((at > -1) & (at < size)).all(axis=0)
    lifted = np.where(accepted, at, REJECTED_AT) + ONE
    cell = np.floor(lifted).astype(np.int64) - 1
    fraction = lifted - np.floor(lifted)
    right, lower = fraction
    left, upper = ONE - fraction

    pixel = cell + CORNER_STEPS
    batch = np.arange(tasks.start, tasks.stop)[:, None, None] // problem.queries
    key = batch * problem.keys + level_start + pixel[:, 1] * width + pixel[:, 0]
    return Samples(
        locations=locations,
        accepted=accepted,
        size=size,
        at=at,
        cell=cell,
        fraction=fraction,
        rows=key * problem.heads + np.arange(problem.heads)[:, None],
        inside=((pixel >= 0) & (pixel < size)).all(axis=1),
        bilinear=np.stack([left * upper, right * upper, left * lower, right * lower]),
    )


def load_samples(problem: Problem, core: Core, tasks: slice) -> tuple[Samples, np.ndarray]:
    """The samples come with their attention weights, which are forced to zero where a sample is rejected."""
    used = (tasks, slice(None), slice(problem.samples))
    locations = core.put("locations", core.gm("sampling_locations", *problem.sample_shape, 2, cast="float32")[used])
    attention = core.put("attention", core.gm("attention_weights", *problem.sample_shape, cast="float32")[used])
    samples = locate_samples(problem, tasks, locations)
    return samples, np.where(samples.accepted, attention, np.float32(0))


def load_corners(problem: Problem, core: Core, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The result is [corner, task, head, sample, channel], with zeros where a corner is not `wanted`."""
    corners = core.gm("value", -1, problem.embed_dims, cast="float32")[np.where(wanted, rows, 0)]
    corners[~wanted] = 0
    return corners
