"""Full rounds of tiles are dealt round robin. What remains is split evenly, one tile for each core."""

from npuverify.operators.msda.layout import (
    ALIGNED_KEY,
    BLOCK,
    CORNERS,
    FLAG_BYTES,
    FLOAT,
    INDEX,
    Layout,
    broadcast_facts,
    fits_one_step,
    lay_out,
    sampling_branches,
    sampling_buffers,
    sampling_facts,
    struct,
    tiling_key,
)
from npuverify.operators.msda.problem import Problem
from npuverify.tiling.facts import Agreement, TileSize
from npuverify.tiling.loops import align, even, round_robin
from npuverify.tiling.plan import Plan, Region, Stage, Write
from npuverify.tiling.platforms import CORES_PER_BLOCK, MIB, Device

COOPERATIVE_KEY = ALIGNED_KEY  # general mode with aligned channels: the cube cores help
BYTES_PER_LANE = 104  # of the buffers that grow with the tile
LOCATION_PLANES = 4  # two addresses and the two coordinates of each sample
FIRST_REGION = 16 * MIB
REGION_GAP = 512


def plan(problem: Problem, device: Device) -> Plan:
    fast = fits_one_step(problem, align(problem.embed_dims, BLOCK))
    key = tiling_key(problem, fast=fast)
    layout = lay_out(problem, device, fast=fast, bytes_per_lane=BYTES_PER_LANE)
    cores = device.cores
    block_dim = cores // CORES_PER_BLOCK

    rounds, rest = divmod(problem.tasks, cores * layout.compTaskNum)
    tail_start = problem.tasks - rest
    in_rounds = round_robin(tail_start, cores, layout.compTaskNum)
    in_tail = even(rest, cores, layout.compTaskNum, start=tail_start)
    split = tuple(first + last for first, last in zip(in_rounds, in_tail))
    write = Write("output", shape=(problem.tasks, problem.heads * problem.embed_dims))

    cooperative = key == COOPERATIVE_KEY
    cube_helps = cooperative and rounds > 0
    regions = _regions(layout, cores, cooperative=cooperative, cube_helps=cube_helps)
    buffers = sampling_buffers(problem, layout, per_query="output")
    facts = [
        *sampling_facts(problem, layout, device, fast=fast),
        *broadcast_facts(layout, device, buffers, rows=align(CORNERS * layout.innerLoops, BLOCK)),
        Agreement("the number of vector cores launched", host=block_dim * CORES_PER_BLOCK, kernel=cores),
    ]
    branches = sampling_branches(problem, layout)
    if cube_helps:
        facts.append(TileSize("divPoint, the steps before the wait for the cube,", layout.first_cube_step))
        branches.append("cube cooperation")
    if rest:
        branches.append("tail round")

    return Plan(
        tiling_key=key,
        stages=[Stage("sample", split, writes=[write], unit="task")],
        block_dim=block_dim,
        workspace_bytes=device.system_workspace + regions["zero"].offset + regions["zero"].reserved,
        regions=[regions[name] for name in ("zero", "location", "valid_flag", "assemble")],
        struct=struct(
            problem,
            cores=cores,
            cube_cores=block_dim,
            offsets={name: region.offset for name, region in regions.items()},
        ),
        derived={
            **layout._asdict(),
            "coopRound": rounds,
            "tailStart": tail_start,
            "taskLoops": rounds + 1 if rest else rounds,
        },
        buffers=buffers,
        facts=facts,
        branches=branches,
    )


def _regions(layout: Layout, cores: int, *, cooperative: bool, cube_helps: bool) -> dict[str, Region]:
    """They come in address order. The tiler reserves fixed sizes, whatever the kernel uses."""
    helped = cores if cube_helps else 0
    slot_bytes = FLOAT.nbytes(layout.slot_size)
    location_bytes = INDEX.nbytes(LOCATION_PLANES * layout.alignedOneTaskNum)
    assemble_room = 32768 * layout.alignedEmbedDims
    unplaced = [
        Region("assemble", "float32", helped * layout.outerLoops * slot_bytes, reserved=cores * assemble_room),
        Region("location", "int32", helped * location_bytes, reserved=cores * 65536),
        Region("valid_flag", "uint8", helped * FLAG_BYTES, reserved=cores * 4096),
        Region("zero", "float32", slot_bytes if cooperative else 0, reserved=32768),
    ]
    regions = {}
    offset = FIRST_REGION
    for region in unplaced:
        reserved = region.reserved + REGION_GAP
        regions[region.name] = region._replace(stage="sample", offset=offset, reserved=reserved)
        offset += reserved
    return regions
