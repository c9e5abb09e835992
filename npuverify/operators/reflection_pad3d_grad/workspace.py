"""What each core leaves in its slice of the workspace: the last sum that went through it."""

from collections.abc import Iterator

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.core.expected import Expected
from npuverify.operators.interface import Written
from npuverify.operators.reflection_pad3d_grad.problem import STRIP, PaddedAxis, Problem
from npuverify.operators.reflection_pad3d_grad.reference import count_adds, sum_of_mirrors
from npuverify.tiling.plan import Plan


def contents(problem: Problem, plan: Plan, grad_output: np.ndarray) -> dict[str, list[Written]]:
    (region,) = plan.regions
    units = grad_output.reshape(-1, *problem.padded_unit)
    slice_size = dtype_of(region.dtype).count_in(region.nbytes) // plan.cores
    left_by = _edges if region.name == "edges" else _plane
    written = []
    for core, (share,) in enumerate(plan.stages[-1].split):
        last_unit = units[share.stop - 1]
        for offset, expected in left_by(problem, last_unit, slice_size):
            written.append(Written(core, core * slice_size + offset, expected))
    return {region.name: written}


def _edges(problem: Problem, unit: np.ndarray, slice_size: int) -> Iterator[tuple[int, Expected]]:
    """The slice holds the top and bottom 16 rows of the last plane, after the row fold, pad rows included."""
    plane = unit[-1]
    height = problem.height
    axes = (height, PaddedAxis(problem.width.padded, 0, 0))
    interior = slice(height.before, height.before + height.extent)
    value = plane.astype(np.float64)
    bound = np.zeros(plane.shape)
    value[interior], bound[interior] = sum_of_mirrors(plane, axes, count_adds(plane.shape, axes))
    yield 0, Expected(value[:STRIP], bound[:STRIP])
    yield slice_size // 2, Expected(value[-STRIP:], bound[-STRIP:])


def _plane(problem: Problem, unit: np.ndarray, slice_size: int) -> Iterator[tuple[int, Expected]]:
    """The slice holds the unrounded sum for the highest plane that has a mirror, then the zeros of the first clear."""
    depth = problem.unit_depth
    mirrored = [plane for plane in range(depth.extent) if depth.mirrors(plane)]
    used = 0
    if mirrored:
        terms = _only_planes(unit, [depth.before + mirrored[-1], *depth.mirrors(mirrored[-1])])
        value, bound = sum_of_mirrors(terms, problem.axes, count_adds(unit.shape, problem.axes))
        yield 0, Expected(value[mirrored[-1]].copy(), bound[mirrored[-1]].copy())
        used = problem.height.extent * problem.width.extent
    yield used, Expected(np.zeros(slice_size - used))


def _only_planes(unit: np.ndarray, planes: list[int]) -> np.ndarray:
    """The other planes become zeros without being read, since a large input is still on disk."""
    inside = [plane for plane in planes if 0 <= plane < len(unit)]
    kept = np.zeros(unit.shape, unit.dtype)
    kept[inside] = unit[inside]
    return kept
