"""Each round of key 10 overwrites the one before, so the workspace ends up describing the last full round."""

import numpy as np

from npuverify.bounds.declared import U32
from npuverify.core.expected import Expected
from npuverify.operators.interface import Inputs, Written
from npuverify.operators.msda.emulator import Exchange, exchange_of, full_rounds
from npuverify.operators.msda.layout import FLAG_BYTES, FLAG_PLANES, Layout
from npuverify.operators.msda.problem import Problem
from npuverify.operators.msda.sampling import Samples, locate_samples
from npuverify.operators.msda.tiling import LOCATION_PLANES
from npuverify.tiling.plan import Plan

ALL_BITS = np.int32(-1)
COORDINATE_ROUNDINGS = 8  # of the level's size: more than any order of the float32 arithmetic can move a coordinate


def contents(problem: Problem, plan: Plan, tensors: Inputs) -> dict[str, list[Written]]:
    layout = Layout.of(plan)
    regions = {"zero": [Written(0, 0, Expected(np.zeros(layout.slot_size)))]}
    if not full_rounds(plan):
        return regions
    exchange = exchange_of(problem, layout)
    locations = tensors["sampling_locations"].reshape(*problem.sample_shape, 2)[:, :, : problem.samples]
    value = tensors["value"].reshape(-1, problem.embed_dims)
    regions |= {"location": [], "valid_flag": [], "assemble": []}
    for core in range(plan.cores):
        first = ((full_rounds(plan) - 1) * plan.cores + core) * layout.compTaskNum
        tasks = slice(first, first + layout.compTaskNum)
        samples = locate_samples(problem, tasks, locations[tasks].astype(np.float32))
        regions["location"].append(_location(exchange, core, samples))
        regions["valid_flag"].append(_valid_flag(exchange, core, samples))
        regions["assemble"].append(_assemble(exchange, core, samples, value))
    return regions


def _cell_is_certain(samples: Samples) -> np.ndarray:
    """Near a pixel centre a correct kernel may choose the next cell. What follows from the cell is then undefined."""
    near_level = (samples.at > -2) & (samples.at < samples.size + 1)
    near_centre = np.abs(samples.at - np.rint(samples.at)) <= COORDINATE_ROUNDINGS * U32 * (samples.size + 2)
    return ~(near_level & near_centre).any(axis=0)


def _certain_bits(samples: Samples) -> np.ndarray:
    return np.where(_cell_is_certain(samples), ALL_BITS, np.int32(0))


def _location(exchange: Exchange, core: int, samples: Samples) -> Written:
    offset = core * LOCATION_PLANES * exchange.layout.alignedOneTaskNum
    mask = exchange.location_words(_certain_bits(samples), np.full(samples.locations.shape, ALL_BITS), padding=0)
    return Written(core, offset, Expected(exchange.published_locations(samples)), mask)


def _valid_flag(exchange: Exchange, core: int, samples: Samples) -> Written:
    mask = exchange.flag_planes(np.stack([_cell_is_certain(samples)] * FLAG_PLANES), padding=0)
    return Written(core, core * FLAG_BYTES, Expected(exchange.published_flags(samples)), mask)


def _assemble(exchange: Exchange, core: int, samples: Samples, value: np.ndarray) -> Written:
    layout = exchange.layout
    offset = (core * layout.outerLoops + layout.first_cube_step) * layout.slot_size
    whole = samples.inside[:, exchange.by_cube].all(axis=0)
    corners = value[np.where(whole, samples.rows[:, exchange.by_cube], 0)].astype(np.float32, copy=False)
    corners[:, ~whole] = 0
    mask = np.broadcast_to(_certain_bits(samples)[exchange.by_cube][:, None], corners.shape)
    return Written(core, offset, Expected(exchange.slots(corners)), exchange.slots(mask))
