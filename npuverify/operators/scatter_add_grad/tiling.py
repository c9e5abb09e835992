"""Key 1 holds whole heads of grad_out in UB, key 2 copies rows, key 3 cuts a head into parts and adds atomically."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from npuverify.core.errors import InputError
from npuverify.tiling.facts import Access, Fact, TileSize, Width
from npuverify.tiling.loops import align, ceil_div, even, tiles
from npuverify.tiling.plan import Buffer, Plan, Stage, Write
from npuverify.tiling.platforms import BLOCK_BYTES, LANES, Device
from npuverify.tiling.struct import Field, Struct

HEADS_KEY = 1
ROWS_KEY = 2
PARTS_KEY = 3

WORD = 4  # bytes: every tensor is float32 or int32
PICK_BYTES = 2 * WORD  # an index and its result
BLOCK = BLOCK_BYTES // WORD
RESERVED_UB = 4096
MASK_BYTES = 4096
WIDE_ROW = 2048  # elements; also the index chunk of key 3
MAX_GATHERED = 255 * LANES  # what one Gather can take
MAX_ROWS = 4095  # what one copy can take
MAX_SLOTS = 8  # the chunks of wide rows that are in UB at a time

FIELDS = (
    *("dimRange", "dimRangeOut", "paramsPro", "gradInUbSize", "indexUbSize", "gradOutUbSize", "indexSumUbSize"),
    *("gradInNum", "indexNum", "gradOutNum", "tail", "taskNum", "taskEachLine", "taskLastLine", "bigCoreNum"),
    *("ubTailNum", "bacthSmallCore", "tilingMode", "headTaskSmall", "taskNumSmall", "headLastTaskSmall"),
    *("headTaskBig", "taskNumBig", "headLastTaskBig", "taskEachHead", "dbTimes"),
)
UINT32 = {"taskNum", "bigCoreNum", "tilingMode", "taskNumSmall", "taskNumBig", "taskEachHead", "dbTimes"}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """With `axis` swapped to the end of index: grad_in[head, pick, tail] = grad_out[head, index[head, pick], tail]."""

    grad_out: tuple[int, ...]
    index: tuple[int, ...]
    axis: int

    @cached_property
    def heads(self) -> int:
        return prod(extent for axis, extent in enumerate(self.index) if axis != self.axis)

    @property
    def picks(self) -> int:
        """One head has this many indices."""
        return self.index[self.axis]

    @property
    def choices(self) -> int:
        """An index may point to this many rows."""
        return self.grad_out[self.axis]

    @cached_property
    def tail(self) -> int:
        """One row has this many elements."""
        return prod(self.grad_out[len(self.index) :])


class Tasks(NamedTuple):
    """A core's share, cut into tasks."""

    size: int
    number: int
    last: int  # the size of the last one

    @classmethod
    def of(cls, share: int, largest: int) -> "Tasks":
        size = min(largest, share)
        number = ceil_div(share, size)
        return cls(size, number, last=share - (number - 1) * size)


def plan(problem: Problem, device: Device) -> Plan:
    if problem.tail == 0 or (problem.tail == 1 and problem.picks == 0):
        raise InputError("the tiler divides by zero for an empty tensor. Accepted: extents from 1")
    chosen = _plan_for_key(problem, device)
    swaps = {}
    branches = list(chosen.branches)
    last_axis = len(problem.index) - 1
    if problem.axis != last_axis:
        swaps = dict.fromkeys(("grad_out", "index", "grad_in"), (problem.axis, last_axis))
        branches.append("swapped axes")
    return replace(
        chosen,
        workspace_bytes=0,
        zeroed=["grad_in"],
        derived={"body": 1, **chosen.derived},
        swaps=swaps,
        branches=branches,
    )


def _plan_for_key(problem: Problem, device: Device) -> Plan:
    ub = device.ub_bytes - RESERVED_UB
    if problem.tail > 1:
        return _rows(problem, device, ub)
    index_chunk = min(align(problem.picks, BLOCK), WIDE_ROW)
    part_size = align((ub - 2 * MASK_BYTES - PICK_BYTES * index_chunk) // WORD, BLOCK)
    if _head_bytes(problem) < ub or problem.choices < part_size:
        return _heads(problem, device, ub, part_size)
    return _parts(problem, device, device.tile("indexUbSize", index_chunk), part_size)


def _head_bytes(problem: Problem) -> int:
    """One head takes this much UB, with all its indices and results."""
    return WORD * problem.choices + PICK_BYTES * align(problem.picks, BLOCK)


def _heads(problem: Problem, device: Device, ub: int, part_size: int) -> Plan:
    pitch = align(problem.picks, BLOCK)
    whole_index = _head_bytes(problem) < ub
    if whole_index:
        heads_that_fit = min(ub // _head_bytes(problem), MAX_GATHERED // pitch)
    else:
        heads_that_fit = part_size // max(1, problem.choices)
    heads_that_fit = device.tile("headTask", heads_that_fit)

    # A "big" core gets one head more than a "small" one.
    share = ceil_div(problem.heads, device.cores)
    big_cores = problem.heads - (share - 1) * device.cores
    big = Tasks.of(share, heads_that_fit)
    small = Tasks.of(max(0, share - 1), heads_that_fit)
    block_dim = device.cores if small.number else big_cores
    last_core = big if big_cores == block_dim else small

    source_size = big.size * problem.choices
    derived = {"headOutSize": problem.choices, "headIndexSize": problem.picks, "headIndexSizeAlign": pitch}
    if whole_index:
        chunk = big.size * pitch
    else:
        picks_that_fit = (ub - WORD * source_size) // PICK_BYTES
        chunk = min(align(min(picks_that_fit, problem.picks), BLOCK), MAX_GATHERED)
        chunk = device.tile("indexUbSize", chunk)
        derived |= _index_loop(problem, chunk)

    stage = Stage(
        "gather",
        split=even(problem.heads, block_dim, big.size),
        inner=() if whole_index else tiles(problem.picks, chunk),
        writes=[Write("grad_in", shape=(problem.heads, problem.picks))],
        unit="head",
    )
    return Plan(
        tiling_key=HEADS_KEY,
        stages=[stage],
        struct=_struct(
            problem,
            tilingMode=0 if whole_index else 1,
            bigCoreNum=big_cores,
            taskEachHead=1,
            gradOutUbSize=source_size,
            indexUbSize=chunk,
            headTaskBig=big.size,
            taskNumBig=big.number,
            headLastTaskBig=big.last,
            headTaskSmall=small.size,
            taskNumSmall=small.number,
            headLastTaskSmall=small.last,
        ),
        derived=derived,
        buffers=[Buffer("grad_out", WORD * source_size), Buffer("index", WORD * chunk), Buffer("result", WORD * chunk)],
        facts=[
            Width("the repeat count of a Gather", ceil_div(pitch if whole_index else chunk, LANES), "uint8"),
            _over_read("grad_out", last_core.last * problem.choices),
            _over_read("index", 0 if whole_index else problem.picks),
        ],
        branches=["whole heads" if whole_index else "index in chunks"],
    )


def _rows(problem: Problem, device: Device, ub: int) -> Plan:
    lines = problem.heads * problem.picks
    pitch = align(problem.tail, BLOCK)
    narrow = problem.tail < WIDE_ROW
    share = ceil_div(lines, device.cores)
    block_dim = ceil_div(lines, share)

    if narrow:
        slots = 1
        lines_that_fit = min(ub // WORD // (pitch + 1), MAX_ROWS)
    else:
        slots = max(0, min(ub // (WORD * WIDE_ROW), MAX_SLOTS))
        lines_that_fit = ub // WORD - WIDE_ROW * slots
    tasks = Tasks.of(share, device.tile("taskEachLine", max(0, lines_that_fit)))

    if narrow:
        chunk = pitch
        index_size = align(tasks.size, BLOCK)
        rows_size = pitch * tasks.size
    else:
        slot_bytes = (ub - WORD * tasks.size) // max(1, slots)
        chunk = min(slot_bytes // BLOCK_BYTES * BLOCK, pitch)
        index_size = tasks.size
        rows_size = chunk * slots
    tail_loop, tail_last = divmod(problem.tail, max(1, chunk))

    split = even(lines, block_dim, tasks.size)
    stage = Stage(
        "copy",
        split=split,
        inner=() if narrow else tiles(problem.tail, chunk),
        writes=[Write("grad_in", shape=(lines, problem.tail))],
        unit="line",
    )
    facts: list[Fact] = [
        _over_read("grad_out", problem.tail),
        _over_read("index", split[-1][0].last if split else 0),
        TileSize("dbTimes", slots),
    ]
    if narrow:
        last_row = max(0, problem.choices - 1) * problem.tail
        facts.append(Width("the offset of the last row within a head", last_row, "uint32"))
    return Plan(
        tiling_key=ROWS_KEY,
        stages=[stage],
        struct=_struct(
            problem,
            tilingMode=1 if narrow else 0,
            bigCoreNum=lines - (share - 1) * block_dim,
            bacthSmallCore=share - 1,
            taskNum=tasks.number,
            taskEachLine=tasks.size,
            taskLastLine=tasks.last,
            ubTailNum=chunk,
            indexUbSize=index_size,
            gradOutUbSize=rows_size,
            dbTimes=slots,
        ),
        derived={
            "gradInEachHead": problem.picks,
            "outEachHead": problem.choices,
            "tailAlign": pitch,
            "tailLoop": tail_loop,
            "tailLast": tail_last,
        },
        buffers=[Buffer("index", WORD * index_size), Buffer("rows", WORD * rows_size // max(1, slots), copies=slots)],
        facts=facts,
        branches=["narrow rows" if narrow else "wide rows"],
    )


def _parts(problem: Problem, device: Device, chunk: int, part_size: int) -> Plan:
    if part_size <= 0:
        raise InputError(f"ub_bytes is {device.ub_bytes}, which leaves key 3 no room for grad_out. Accepted: more")
    parts_per_head = ceil_div(problem.choices, part_size)
    parts = problem.heads * parts_per_head
    share, big_cores = divmod(parts, device.cores)
    stage = Stage(
        "add",
        split=even(parts, device.cores if share else big_cores),
        inner=tiles(problem.picks, chunk),
        writes=[Write("grad_in", "scatter")],
        unit="part",
    )
    touched = WORD * align(chunk, LANES)  # the index arithmetic runs in place on whole repeats
    return Plan(
        tiling_key=PARTS_KEY,
        stages=[stage],
        struct=_struct(
            problem,
            tilingMode=3,
            indexUbSize=chunk,
            gradOutUbSize=part_size,
            taskEachHead=parts_per_head,
            bigCoreNum=big_cores,
            headTaskBig=1,
            taskNumBig=share + 1,
            headLastTaskBig=1,
            headTaskSmall=1,
            taskNumSmall=share,
            headLastTaskSmall=1,
        ),
        derived={"headOutSize": problem.choices, "headIndexSize": problem.picks} | _index_loop(problem, chunk),
        buffers=[
            Buffer("grad_out", WORD * part_size),
            Buffer("index", WORD * chunk),
            Buffer("result", WORD * chunk),
            Buffer("masks", MASK_BYTES, copies=2),
        ],
        facts=[
            Access("the index arithmetic", "the index and result buffers, into the mask", touched, PICK_BYTES * chunk),
            Access("the index arithmetic", "the index buffer", touched, WORD * chunk, harmless=True),
            _over_read("grad_out", problem.choices),
            _over_read("index", problem.picks, multiple=LANES),
        ],
    )


def _index_loop(problem: Problem, chunk: int) -> dict[str, int]:
    whole_chunks, rest = divmod(problem.picks, max(1, chunk))
    return {"indexLoop": whole_chunks, "indexLast": rest}


def _over_read(tensor: str, count: int, multiple: int = BLOCK) -> Access:
    """The last load is rounded up; what it fetches past the tensor is never used."""
    loaded = align(count, multiple)
    return Access(f"the last load of {tensor}", "its data", end=WORD * loaded, size=WORD * count, harmless=True)


def _struct(problem: Problem, **values: int) -> Struct:
    """A field that the tiling key does not set is 0."""
    values |= {
        "dimRange": problem.picks,
        "dimRangeOut": problem.choices,
        "paramsPro": problem.tail,
        "tail": problem.tail,
        "gradInNum": problem.heads * problem.picks * problem.tail,
        "indexNum": problem.heads * problem.picks,
        "gradOutNum": problem.heads * problem.choices * problem.tail,
        "indexSumUbSize": 1,
    }
    fields = [Field(name, "uint32" if name in UINT32 else "uint64", values.get(name, 0)) for name in FIELDS]
    return Struct(tuple(fields))
