"""How a tile's samples lie in the lanes of the vector unit, and the parts of a plan that both directions share."""

from typing import NamedTuple

from npuverify.core.dtypes import dtype_of
from npuverify.operators.msda.problem import Problem
from npuverify.tiling.facts import Access, Agreement, Fact, Limit, Width
from npuverify.tiling.loops import align, ceil_div
from npuverify.tiling.plan import Buffer, Plan
from npuverify.tiling.platforms import BLOCK_BYTES, LANES, Device
from npuverify.tiling.struct import Struct, fields

FLOAT = dtype_of("float32")
INDEX = dtype_of("int32")
BLOCK = FLOAT.count_in(BLOCK_BYTES)
CORNERS = 4
STEP_ELEMENTS = 2048  # of one corner, in one step
MAX_TILE_LANES = 1024
TILE_BUDGET = 178176  # bytes; the kernel assumes a UB of 192 KiB and never asks
CORNER_BUFFERS = 3  # two copies of the corner values, and the broadcast weights
FLAG_PLANES = 8
FLAG_BYTES = 2048  # of all planes
ALIGNED_KEY = 10  # the tiling key where a head's channels fill whole blocks; fast mode adds 1
MAX_WRAPPER_CHANNELS = 256


class Layout(NamedTuple):
    """What the kernel derives for itself, under its own names."""

    oneHeadNum: int
    oneQueryNum: int
    alignedEmbedDims: int
    innerLoops: int  # samples in a step
    innerLoopsAligned: int
    innerTotal: int
    innerTotalGroup: int
    alignedOneHeadNum: int  # lanes per head
    alignedOneQueryNum: int  # lanes per task
    alignedCornerEmbedDims: int
    cornerRpt: int
    compTaskNum: int  # tasks in a tile
    outerLoops: int  # steps in a tile
    alignedOneTaskNum: int  # lanes in a tile
    taskRpt: int

    @classmethod
    def of(cls, plan: Plan) -> "Layout":
        return cls(*(plan.derived[name] for name in cls._fields))

    @property
    def first_cube_step(self) -> int:
        return self.outerLoops // 5 * 4

    @property
    def slot_size(self) -> int:
        """The corner values of one step take this many floats."""
        return LANES * self.cornerRpt


def fits_one_step(problem: Problem, channels: int) -> bool:
    """This decides on fast mode, in which one step takes all heads of a task."""
    samples = problem.heads * problem.samples
    return samples <= LANES and samples * channels <= STEP_ELEMENTS


def tiling_key(problem: Problem, *, fast: bool) -> int:
    key = ALIGNED_KEY if problem.embed_dims % BLOCK == 0 else 0
    return key + 1 if fast else key


def lay_out(problem: Problem, device: Device, *, fast: bool, bytes_per_lane: int) -> Layout:
    row = align(problem.embed_dims, BLOCK)
    total = problem.heads * problem.samples if fast else problem.samples
    step = total
    if not fast and total * row > STEP_ELEMENTS:
        step = LANES
        while step > BLOCK and step * row > STEP_ELEMENTS:
            step //= 2
    step_lanes = max(BLOCK, next_power_of_two(step))
    groups = ceil_div(total, step_lanes)
    head_lanes = problem.samples if fast else groups * step_lanes
    task_lanes = step_lanes if fast else problem.heads * head_lanes
    repeats = ceil_div(CORNERS * step * row, LANES)

    free_bytes = (TILE_BUDGET - CORNER_BUFFERS * FLOAT.nbytes(LANES * repeats)) % 2**32
    task_bytes = bytes_per_lane * task_lanes + FLOAT.nbytes(problem.heads * row)
    tasks_that_fit = min(MAX_TILE_LANES // task_lanes, free_bytes // task_bytes)
    tasks = device.tile("compTaskNum", max(1, tasks_that_fit))
    lanes = align(tasks * task_lanes, LANES)
    return Layout(
        oneHeadNum=problem.samples,
        oneQueryNum=problem.heads * problem.stored_samples,
        alignedEmbedDims=row,
        innerLoops=step,
        innerLoopsAligned=step_lanes,
        innerTotal=total,
        innerTotalGroup=groups,
        alignedOneHeadNum=head_lanes,
        alignedOneQueryNum=task_lanes,
        alignedCornerEmbedDims=step * row,
        cornerRpt=repeats,
        compTaskNum=tasks,
        outerLoops=tasks if fast else tasks * problem.heads * groups,
        alignedOneTaskNum=lanes,
        taskRpt=lanes // LANES,
    )


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def sampling_buffers(problem: Problem, layout: Layout, per_query: str) -> list[Buffer]:
    """They come in UB order. `per_query` names the one that holds a row of channels for each head of each task."""
    lanes = layout.alignedOneTaskNum
    levels = len(problem.levels)
    return [
        Buffer("shapes", INDEX.nbytes(2 * levels)),
        Buffer("starts", INDEX.nbytes(levels)),
        Buffer("integer sizes", INDEX.nbytes(2 * lanes)),
        Buffer("float sizes", FLOAT.nbytes(2 * lanes)),
        Buffer("level offsets", INDEX.nbytes(lanes)),
        Buffer("cells", INDEX.nbytes(2 * lanes)),
        Buffer("coordinates", FLOAT.nbytes(6 * lanes)),
        Buffer("flags", FLAG_BYTES),
        Buffer("bilinear factors", FLOAT.nbytes(4 * lanes)),
        Buffer("corner weights", FLOAT.nbytes(4 * lanes)),
        Buffer("locations", FLOAT.nbytes(4 * lanes)),
        Buffer("attention", FLOAT.nbytes(lanes)),
        Buffer("corner values", FLOAT.nbytes(layout.slot_size), copies=2),
        Buffer(per_query, FLOAT.nbytes(layout.compTaskNum * problem.heads * layout.alignedEmbedDims)),
        Buffer("broadcast weights", FLOAT.nbytes(layout.slot_size)),
    ]


def sampling_facts(problem: Problem, layout: Layout, device: Device, *, fast: bool) -> list[Fact]:
    values = problem.batch * problem.keys * problem.heads * problem.embed_dims
    used = problem.samples
    stored = problem.stored_samples
    flag_plane_bytes = layout.alignedOneTaskNum // 8  # one bit for each lane
    facts: list[Fact] = [
        Width("the offset of the last element of value", values - 1, "int32"),
        Width("the offset of the last task's samples", (problem.tasks - 1) * layout.oneQueryNum, "uint32"),
        Limit("the number of samples in a step", layout.innerLoops, LANES, "the kernel divides by zero"),
        Access("a plane of flags", "its room in the flag buffer", end=flag_plane_bytes, size=FLAG_BYTES // FLAG_PLANES),
        Access("the load of a head's weights", "that head", end=FLOAT.nbytes(used), size=FLOAT.nbytes(stored)),
    ]
    tasks_in_a_tile = min(layout.compTaskNum, ceil_div(problem.tasks, device.cores))
    if problem.heads > 1 or (not fast and tasks_in_a_tile > 1):
        facts.append(Agreement("the distance between two heads' weights", host=stored, kernel=used))
    return [
        *facts,
        Limit("embed_dims", problem.embed_dims, MAX_WRAPPER_CHANNELS, "the PyTorch wrapper refuses it", harmless=True),
        Limit("levels * points", stored, LANES, "the PyTorch wrapper refuses it", harmless=True),
        _over_read("spatial_shapes", INDEX.nbytes(2 * len(problem.levels))),
        _over_read("level_start_index", INDEX.nbytes(len(problem.levels))),
    ]


def _over_read(tensor: str, nbytes: int) -> Access:
    return Access(f"the load of {tensor}", "its data", end=align(nbytes, BLOCK_BYTES), size=nbytes, harmless=True)


def broadcast_facts(layout: Layout, device: Device, buffers: list[Buffer], *, rows: int) -> list[Fact]:
    """The broadcast writes one block at the start of each of `rows` rows of the last buffer."""
    *earlier, last = buffers
    start = sum(buffer.copies * buffer.pitch for buffer in earlier)
    reach = FLOAT.nbytes((rows - 1) * layout.alignedEmbedDims) + BLOCK_BYTES
    return [
        Access("the weight broadcast", "the last UB buffer", end=reach, size=last.nbytes, harmless=True),
        Access("the weight broadcast", "the UB", end=start + reach, size=device.physical_ub_bytes),
    ]


def sampling_branches(problem: Problem, layout: Layout) -> list[str]:
    branches = []
    if layout.innerTotalGroup > 1:
        branches.append("several steps per head")
    if problem.batch > 1:
        branches.append("several batches")
    return branches


def struct(problem: Problem, *, cores: int, cube_cores: int, offsets: dict[str, int]) -> Struct:
    """`offsets` are those of the workspace regions, by name."""
    return Struct(
        fields(
            "uint64",
            batchSize=problem.batch,
            numKeys=problem.keys,
            numHeads=problem.heads,
            embedDims=problem.embed_dims,
            numLevels=len(problem.levels),
            numQueries=problem.queries,
            numPoints=problem.points,
        )
        + fields("uint32", coreNum=cores)
        + fields("uint64", realLevels=problem.stored_levels)
        + fields(
            "int64",
            assembleWorkSpaceOffset=offsets.get("assemble", 0),
            locationWorkSpaceOffset=offsets.get("location", 0),
            validFlagWorkSpaceOffset=offsets.get("valid_flag", 0),
            checkWorkSpaceOffset=0,
            zeroWorkSpaceOffset=offsets.get("zero", 0),
        )
        + fields("uint64", aicNum=cube_cores)
    )
