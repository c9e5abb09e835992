"""Each core takes an even share of the points through three stages: centre tap, neighbour table, pairs of taps."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.operators.subm_sparse_conv3d.problem import TWO_LEVEL_CELLS, Problem
from npuverify.tiling.facts import Access, Agreement, Fact, TileSize, Width
from npuverify.tiling.loops import align, even
from npuverify.tiling.plan import Buffer, Plan, Region, Stage, Write
from npuverify.tiling.platforms import BLOCK_BYTES, CORES_PER_BLOCK, LANES, Device
from npuverify.tiling.struct import Struct, fields

INDEX = dtype_of("int32")
INDEX_BLOCK = INDEX.count_in(BLOCK_BYTES)
COORDINATES = 4  # batch, x, y, z
USABLE_UB = np.float32(0.8)  # a share, which the tiler applies in float32
PAIR_TILES = 4  # the tiler aims at this many tiles for each tap
ROW_BUFFERS = 4  # own rows and neighbour rows, two copies of each
CUBE_TILING_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """What the tiler works out. Tiles and chunks count points; rows count elements, padded to a block."""

    ub: int
    window: int  # the map entries around one point
    in_row: int
    out_row: int
    table_tile: int
    pair_tile: int
    gather_chunk: int
    scatter_chunk: int


def plan(problem: Problem, device: Device) -> Plan:
    sizes = _sizes(problem, device)
    share = problem.points // device.cores
    block_dim = device.cores // CORES_PER_BLOCK
    taps_above_centre = problem.taps - 1 - problem.centre_tap

    def stage(name: str, tile: int, write: Write, laps: int = 1) -> Stage:
        return Stage(name, even(problem.points, device.cores, tile), writes=[write], unit="point", laps=laps)

    stages = [stage("centre", share + 1, Write("feature_out", "add"))]
    buffers: list[Buffer] = []
    facts = list(_shape_facts(problem))
    facts.append(Agreement("the number of vector cores launched", block_dim * CORES_PER_BLOCK, device.cores))
    if not problem.with_key:
        stages.append(stage("neighbours", sizes.table_tile, Write("out_indices_offset", axes=(1,))))
        buffers += _table_buffers(problem, sizes)
        facts += _map_facts(problem)
    if taps_above_centre:
        stages.append(stage("pairs", sizes.pair_tile, Write("feature_out", "scatter"), laps=taps_above_centre))
        buffers += _pair_buffers("gather", problem.dtype.nbytes(sizes.gather_chunk * sizes.in_row), sizes.pair_tile)
        buffers += _pair_buffers("scatter", problem.dtype.nbytes(sizes.scatter_chunk * sizes.out_row), sizes.pair_tile)
        facts += _pair_facts(problem, sizes, share)
    facts.append(
        Access(
            "the mask or the column ids",
            "the kernel's one UB buffer",
            end=Plan([], buffers=buffers).ub_used,
            size=align(sizes.ub, BLOCK_BYTES),
            harmless=True,
        )
    )

    branches = [_map_branch(problem), "mirror taps" if taps_above_centre else "centre tap only"]
    if sizes.in_row != problem.in_channels:
        branches.append("unaligned input channels")

    return Plan(
        stages=stages,
        block_dim=block_dim,
        regions=_regions(problem, stages[-1].name),
        struct=_struct(problem, sizes, device.cores),
        derived=_derived(problem, sizes),
        buffers=buffers,
        zeroed=["feature_out"],
        facts=facts,
        branches=branches,
    )


def _sizes(problem: Problem, device: Device) -> Sizes:
    k0, k1, k2 = problem.kernel
    block = problem.dtype.count_in(BLOCK_BYTES)
    ub = int(np.float32(device.ub_bytes) * USABLE_UB)
    window = k0 * k1 * align(k2, INDEX_BLOCK)
    in_row = align(problem.in_channels, block)
    out_row = align(problem.out_channels, block)

    bytes_per_point = INDEX.nbytes(2 * align(problem.taps, block) + 2 * COORDINATES + window)
    table_tile = device.tile("singleLoopTask", ub // bytes_per_point // INDEX_BLOCK * INDEX_BLOCK)
    share = problem.points // device.cores
    pair_tile = device.tile("stage2SingleLoopTask", align(max(1, share // PAIR_TILES), LANES))

    def rows_that_fit(row: int) -> int:
        free = (ub - INDEX.nbytes(pair_tile)) % 2**64  # the tiler's integers are unsigned
        return free // problem.dtype.nbytes(ROW_BUFFERS * row) % 2**32

    return Sizes(
        ub=ub,
        window=window,
        in_row=in_row,
        out_row=out_row,
        table_tile=table_tile,
        pair_tile=pair_tile,
        gather_chunk=device.tile("gatherBufLen", rows_that_fit(in_row)),
        scatter_chunk=device.tile("scatterBufLen", rows_that_fit(out_row)),
    )


def _struct(problem: Problem, sizes: Sizes, cores: int) -> Struct:
    k0, k1, k2 = problem.kernel
    size_x, size_y, size_z = problem.padded
    share, big_cores = divmod(problem.points, cores)
    known = fields(
        "uint32",
        k0=k0,
        k1=k1,
        k2=k2,
        batchSize=problem.batch,
        withKey=int(problem.with_key),
        inChannels=problem.in_channels,
        outChannels=problem.out_channels,
        spatialShape0=size_x,
        spatialShape1=size_y,
        spatialShape2=size_z,
        coreTaskCount=share,
        bigCoreCount=big_cores,
        singleLoopTask=sizes.table_tile,
        totalTaskCount=problem.points,
        availableUBSize=sizes.ub,
        gatherBufLen=sizes.gather_chunk,
        scatterBufLen=sizes.scatter_chunk,
        stage2SingleLoopTask=sizes.pair_tile,
    )
    return Struct(known, unknown=(("mm0TilingData", CUBE_TILING_BYTES), ("mm1TilingData", CUBE_TILING_BYTES)))


def _derived(problem: Problem, sizes: Sizes) -> dict[str, int]:
    return {
        "kernelSize": problem.taps,
        "totalSpatialShape": prod(problem.padded),
        "useTwolevelMap": int(problem.two_level),
        "kernelSizeAligned": align(problem.taps, INDEX_BLOCK),
        "inChannelsAligned": sizes.in_row,
        "outChannelsAligned": sizes.out_row,
        "singleLoopTaskAligned": align(sizes.table_tile, INDEX_BLOCK),
        "k1Aligned": align(problem.kernel[1], INDEX_BLOCK),
        "k2Aligned": align(problem.kernel[2], INDEX_BLOCK),
        "mapValBufSize": sizes.window,
        "stage2SingleLoopTaskAligned": align(sizes.pair_tile, INDEX_BLOCK),
    }


def _regions(problem: Problem, stage: str) -> list[Region]:
    gathered = problem.dtype.nbytes(problem.points * problem.in_channels)
    products = problem.dtype.nbytes(problem.points * problem.out_channels)
    sizes = {"A1": gathered, "A2": gathered, "R1": products, "R2": products}
    return [Region(name, problem.dtype.name, nbytes, stage) for name, nbytes in sizes.items()]


def _map_branch(problem: Problem) -> str:
    if problem.with_key:
        return "with_key"
    return "two-level map" if problem.two_level else "one-level map"


def _table_buffers(problem: Problem, sizes: Sizes) -> list[Buffer]:
    points = align(sizes.table_tile, INDEX_BLOCK)
    counts = {
        "indices": COORDINATES * points,
        "coordinates": COORDINATES * points,
        "table": align(problem.taps, INDEX_BLOCK) * points,
        "column ids": problem.kernel[0] * align(problem.kernel[1], INDEX_BLOCK),
        "windows": sizes.window * points,
        "gather offsets": problem.taps * points,
    }
    return [Buffer(name, INDEX.nbytes(count), phase="neighbours") for name, count in counts.items()]


def _pair_buffers(phase: str, chunk_bytes: int, points: int) -> list[Buffer]:
    return [
        Buffer(f"{phase} neighbour rows", chunk_bytes, copies=2, phase=phase),
        Buffer(f"{phase} own rows", chunk_bytes, copies=2, phase=phase),
        Buffer(f"{phase} table", INDEX.nbytes(points), phase=phase),
        Buffer(f"{phase} mask", points // 8, phase=phase),  # one bit for each point
    ]


def _shape_facts(problem: Problem) -> Iterator[Fact]:
    for axis, (size, pad) in enumerate(zip(problem.kernel, problem.pads)):
        yield Agreement(f"the number of taps after the centre on axis {axis}", host=size - 1 - pad, kernel=pad)
    yield Width("the offset of the last table entry", problem.taps * problem.points - 1, "int32")
    yield Width("the element offset of R1", 2 * problem.points * problem.in_channels, "int32")
    yield Width("the offset of the last output", problem.points * problem.out_channels, "int32")


def _map_facts(problem: Problem) -> Iterator[Fact]:
    for axis, pad in enumerate(problem.pads):
        yield Agreement(f"the shift of the map on axis {axis}", host=problem.pads[0], kernel=pad)
    host_levels = 2 if prod(problem.padded) > TWO_LEVEL_CELLS else 1
    yield Agreement("the number of map levels", host=host_levels, kernel=2 if problem.two_level else 1)

    last_axis = 1 if problem.two_level else 2  # of map1
    map1_cells = problem.batch * prod(problem.padded[: last_axis + 1])
    yield Width("the index of the last cell of map1", map1_cells - 1, "int32")
    if problem.kernel[last_axis - 1] > 1:
        gap = problem.padded[last_axis] - problem.kernel[last_axis]
        yield Width("the byte gap between two lines of map1", INDEX.nbytes(gap), "uint16")
    if problem.two_level:
        columns = min(problem.points, problem.batch * prod(problem.spatial[:2]))
        yield Width("the index of the last cell of map2", columns * problem.padded[2] - 1, "int32")


def _pair_facts(problem: Problem, sizes: Sizes, share: int) -> Iterator[Fact]:
    yield TileSize("gatherBufLen", sizes.gather_chunk)
    yield TileSize("scatterBufLen", sizes.scatter_chunk)
    # Each tile reads as many rows as the whole tap has pairs, so with dense points the last core runs over.
    before_last_tile = max(0, share - 1) // sizes.pair_tile * sizes.pair_tile
    rows_read = problem.points + min(sizes.scatter_chunk, before_last_tile)
    row_bytes = problem.dtype.nbytes(problem.out_channels)
    yield Access(
        "a later tile's load, at worst,", "R2", rows_read * row_bytes, problem.points * row_bytes, harmless=True
    )
