"""One tile of the forward: four weighted corners per sample, and the samples added one at a time.

With key 10, in each full round a cube core fetches corner values for the last fifth of its vector cores' steps.
The vector core publishes addresses and flags, and the cube answers in the `assemble` region.
"""

from functools import lru_cache

import numpy as np

from npuverify.emulator.memory import Core
from npuverify.operators.msda.layout import CORNERS, FLAG_BYTES, FLAG_PLANES, Layout
from npuverify.operators.msda.problem import Problem
from npuverify.operators.msda.sampling import Samples, load_corners, load_samples
from npuverify.operators.msda.tiling import COOPERATIVE_KEY, LOCATION_PLANES
from npuverify.tiling.plan import Plan, Tile


def step(problem: Problem, core: Core, tile: Tile) -> None:
    tasks = tile.box[0]
    samples, attention = load_samples(problem, core, tasks)
    cooperative = core.plan.tiling_key == COOPERATIVE_KEY
    if cooperative and tile.core == 0 and tile.number == 0:
        core.gm("zero")[:] = 0
    if cooperative and tile.number < full_rounds(core.plan):
        corners = _load_with_the_cube(problem, core, samples)
    else:
        corners = load_corners(problem, core, samples.rows, samples.inside)

    corners *= (samples.bilinear * attention)[..., None]
    interpolated = (corners[0] + corners[2]) + (corners[1] + corners[3])
    output = core.put("output", np.zeros((len(attention), problem.heads, problem.embed_dims), np.float32))
    for sample in range(problem.samples):
        output += interpolated[:, :, sample]
    # Each element is stored once, so rounding it here gives what the host's cast after the launch would.
    core.gm("output", -1, problem.heads, problem.embed_dims)[tasks] = output


class Exchange:
    """Where a tile's samples lie in the three regions through which a vector core and its cube talk."""

    def __init__(self, problem: Problem, layout: Layout) -> None:
        self.problem = problem
        self.layout = layout
        heads = np.arange(layout.compTaskNum * problem.heads).reshape(-1, problem.heads, 1)
        self.lanes = heads * layout.alignedOneHeadNum + np.arange(problem.samples)  # [task, head, sample]
        step, row = np.divmod(self.lanes, layout.innerLoopsAligned)
        self.by_cube = step >= layout.first_cube_step

        # [corner, sample of the cube, channel]. There is one slot for each of the cube's steps.
        starts = (step - layout.first_cube_step) * layout.slot_size + row * problem.embed_dims
        corners = np.arange(CORNERS)[:, None] * layout.alignedCornerEmbedDims
        self.slot_positions = (corners + starts[self.by_cube])[..., None] + np.arange(problem.embed_dims)

    def published_locations(self, samples: Samples) -> np.ndarray:
        """These are the element offsets of the upper left and lower left corners, then the bits of the locations."""
        addresses = samples.rows[::2] * self.problem.embed_dims
        return self.location_words(addresses, samples.locations.view(np.int32), padding=-1)

    def published_flags(self, samples: Samples) -> np.ndarray:
        x, y = samples.cell
        width, height = samples.size
        whole = samples.inside.all(axis=0)
        done = whole | (x >= width) | (x < -1)
        upper_done = done | (y < 0) | (y >= height)
        lower_done = done | (y + 1 < 0) | (y + 1 >= height)
        x_below_size, y_below_size = samples.at < samples.size
        flags = np.stack([whole, done, upper_done, lower_done, y < -1, samples.accepted, x_below_size, y_below_size])
        return self.flag_planes(flags, padding=1)

    def location_words(self, addresses: np.ndarray, raw: np.ndarray, *, padding: int) -> np.ndarray:
        words = np.full((LOCATION_PLANES, self.layout.alignedOneTaskNum), padding, np.int32)
        words[:2, self.lanes] = addresses
        words[2:].reshape(-1, 2)[self.lanes] = raw
        return words.reshape(-1)

    def flag_planes(self, flags: np.ndarray, *, padding: int) -> np.ndarray:
        bits_per_plane = 8 * FLAG_BYTES // FLAG_PLANES
        planes = np.full((FLAG_PLANES, bits_per_plane), padding, np.uint8)
        planes[:, self.lanes] = flags
        return np.packbits(planes, bitorder="little")

    def slots(self, corners: np.ndarray) -> np.ndarray:
        cube_steps = self.layout.outerLoops - self.layout.first_cube_step
        slots = np.zeros((cube_steps, self.layout.slot_size), corners.dtype)
        slots.reshape(-1)[self.slot_positions] = corners
        return slots


@lru_cache(maxsize=1)  # every tile of a launch asks for the same one
def exchange_of(problem: Problem, layout: Layout) -> Exchange:
    return Exchange(problem, layout)


def full_rounds(plan: Plan) -> int:
    return plan.derived["coopRound"]


def _load_with_the_cube(problem: Problem, core: Core, samples: Samples) -> np.ndarray:
    layout = Layout.of(core.plan)
    exchange = exchange_of(problem, layout)
    number = core.tile.core
    location = core.gm("location", core.plan.cores, -1)
    flags = core.gm("valid_flag", core.plan.cores, -1)
    assemble = core.gm("assemble", core.plan.cores, layout.outerLoops, -1)
    location[number] = exchange.published_locations(samples)
    flags[number] = exchange.published_flags(samples)

    # The cube's side. It knows only what was published, and copies only samples with all four corners inside.
    whole = np.unpackbits(flags[number], bitorder="little")[exchange.lanes].astype(bool)
    upper, lower = location[number].reshape(LOCATION_PLANES, -1)[:2, exchange.lanes] // problem.embed_dims
    rows = np.stack([upper, upper + problem.heads, lower, lower + problem.heads])[:, exchange.by_cube]
    copied = whole[exchange.by_cube]
    fetched = load_corners(problem, core, rows, np.broadcast_to(copied, rows.shape))
    assemble[number, layout.first_cube_step :] = exchange.slots(fetched)

    # The vector core loads the rest itself.
    from_cube = whole & exchange.by_cube
    corners = load_corners(problem, core, samples.rows, samples.inside & ~from_cube)
    answer = assemble[number, layout.first_cube_step :].reshape(-1)
    corners[:, from_cube] = answer[exchange.slot_positions[:, copied]]
    return corners
