"""Rows in equal shares, each row in tiles of up to 2048 samples with a halo. There is no struct and no key."""

from typing import NamedTuple

from npuverify.core.dtypes import dtype_of
from npuverify.tiling.facts import Access, Agreement, Fact, Width
from npuverify.tiling.loops import align, ceil_div, ceiling, tiles
from npuverify.tiling.plan import Buffer, Plan, Stage, Write
from npuverify.tiling.platforms import CORES_PER_BLOCK, LANES, Device

FLOAT = dtype_of("float32")
MAX_BLOCKS = 20  # the launcher's constant, whatever the chip
LONGEST_TILE = 2048
UNUSED_WORKSPACE = 1024


class Problem(NamedTuple):
    batch: int
    dim: int
    seq_len: int
    width: int

    @property
    def rows(self) -> int:
        """A row is one channel of one batch entry."""
        return self.batch * self.dim


def plan(problem: Problem, device: Device) -> Plan:
    cores_per_block = min(CORES_PER_BLOCK, device.cores)
    block_dim = min(MAX_BLOCKS, device.cores // cores_per_block)
    cores = cores_per_block * block_dim
    tile = align(min(problem.seq_len, device.tile("baseS", LONGEST_TILE)), LANES)
    halo = align(problem.width, LANES)
    write = Write("out", shape=(problem.rows, problem.seq_len))
    return Plan(
        stages=[Stage("convolve", ceiling(problem.rows, cores), tiles(problem.seq_len, tile), [write])],
        block_dim=block_dim,
        workspace_bytes=device.system_workspace + UNUSED_WORKSPACE,
        derived={"BD_PER_CORE": ceil_div(problem.rows, cores), "baseS": tile},
        buffers=[
            Buffer("xbuf", FLOAT.nbytes(halo + tile), copies=2),
            Buffer("wbuf", FLOAT.nbytes(halo), copies=2),
            Buffer("tmpbuf", FLOAT.nbytes(tile), copies=2),
            Buffer("sumbuf", FLOAT.nbytes(tile), copies=2),
            Buffer("offsetbuf", FLOAT.nbytes(tile)),
            Buffer("outbuf", FLOAT.nbytes(tile), copies=2),
        ],
        facts=_facts(problem, tile, halo),
        branches=_branches(ceil_div(problem.seq_len, tile)),
    )


def _facts(problem: Problem, tile: int, halo: int) -> list[Fact]:
    tiles_per_row = ceil_div(problem.seq_len, tile)
    last_offset = (problem.rows - 1) * problem.seq_len + (tiles_per_row - 1) * tile
    clear_repeats = ceil_div(problem.seq_len, LANES)
    cleared = clear_repeats % 256 * LANES  # the count is a uint8
    return [
        Agreement("the halo length", host=halo, kernel=LANES),
        Width("the element offset of the last tile", last_offset, "int32"),
        Width("the repeat count of a tile's vector instructions", tile // LANES, "uint8"),
        # Harmless: every offset is assigned straight afterwards, and outbuf is not in use yet.
        Width("the repeat count of the offset clear", clear_repeats, "uint8", harmless=True),
        Access("the offset clear", "offsetbuf", end=FLOAT.nbytes(cleared), size=FLOAT.nbytes(tile), harmless=True),
    ]


def _branches(tiles_per_row: int) -> list[str]:
    if tiles_per_row == 1:
        return ["only tile"]
    if tiles_per_row > 2:
        return ["first and last tile", "middle tile"]
    return ["first and last tile"]
