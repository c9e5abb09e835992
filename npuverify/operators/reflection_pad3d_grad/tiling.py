"""Units in even shares; each padded plane in tiles, by one of four paths; a clear with a split of its own first."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from math import prod

from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.operators.reflection_pad3d_grad.problem import STRIP, PaddedAxis, Problem, align16
from npuverify.tiling.facts import Access, Fact, Limit, Width
from npuverify.tiling.loops import Loop, Loops, ceil_div, even, tiles
from npuverify.tiling.plan import Buffer, Plan, Region, Stage, Write
from npuverify.tiling.platforms import BLOCK_BYTES, Device
from npuverify.tiling.struct import Struct, fields


class PlanePath(IntEnum):
    """A padded plane is cut into tiles in one of these ways. The value is the last digit of the tiling key."""

    SMALL = 0
    MID = 1
    FLAT = 2
    BIG = 3


FLOAT = dtype_of("float32")
RESERVED_UB = 16384
HOST_OBJECT_BYTES = 160  # sizeof the tiler's C++ object is not known; anything up to 768 gives the same tiles on a 910B
REPEAT_BYTES = 256  # a buffer is a whole number of these
FIRST_KEY = {"float32": 100, "float16": 200, "bfloat16": 300}
EDGES_KEY = FIRST_KEY["float32"] + PlanePath.MID  # the one float32 path that uses the workspace


def plan(problem: Problem, device: Device) -> Plan:
    room = _buffer_elements(problem, device)
    path = _choose_path(problem, room)
    plane = _plane_tiles(problem, path, room)
    key = FIRST_KEY[problem.dtype.name] + path

    cores = min(problem.units, device.cores)
    outputs = problem.units * prod(problem.unpadded_unit)
    clear = Stage(
        "clear",
        split=even(outputs, cores, ceil_div(outputs, cores)),
        writes=[Write("grad_input", "clear", (outputs,))],
        unit="element",
        barrier=True,
    )
    fold = _fold_stage(problem, cores, plane, _write_back_tiles(problem, path, room))

    user_workspace = cores * FLOAT.nbytes(_workspace_per_core(problem))
    regions = []
    if not problem.is_float32:
        regions.append(Region("plane", "float32", user_workspace, "fold"))
    facts = [
        Width("the length of the output clear", outputs, "uint32"),
        Width("the size of the user workspace", user_workspace, "uint32"),
        *_pad_facts(problem, plane),
        *_tile_facts(problem, plane, room),
    ]
    if path == PlanePath.MID:
        regions.append(Region("edges", "float32", user_workspace, "fold"))
        facts.append(_corner_load(problem))

    branches = ["depth mirrors" if problem.depth.has_pads else "planes as units"]
    if path == PlanePath.FLAT:
        branches.append(f"{problem.dtype.name} flat, {'tall' if len(plane) > 1 else 'wide'}")

    return Plan(
        tiling_key=key,
        stages=[clear, fold],
        workspace_bytes=device.system_workspace + user_workspace % 2**32,
        regions=regions,
        struct=_struct(problem, device.cores, room, key),
        derived={
            "curDepth": problem.unit_depth.padded,
            "curOutDepth": problem.unit_depth.extent,
            "perBlockCount": problem.dtype.count_in(BLOCK_BYTES),
            "loopNC": [share[0].length for share in fold.split],
            "ncOffset": [share[0].start for share in fold.split],
            "gmWorkSpaceOffset_2": _edge_size(problem),
        },
        buffers=_buffers(problem, room),
        facts=facts,
        branches=branches,
    )


def _choose_path(problem: Problem, room: int) -> PlanePath:
    """`room` is the number of elements in one UB buffer."""
    height = problem.height.padded
    width = problem.width.padded
    if problem.aligned_plane <= room:
        return PlanePath.SMALL
    if min(height, width) <= 2 * STRIP:
        return PlanePath.FLAT
    if problem.is_float32 and STRIP * align16(max(height, width)) <= room:
        return PlanePath.MID
    return PlanePath.BIG


def _plane_tiles(problem: Problem, path: PlanePath, room: int) -> Loops:
    """The loops cut rows, then columns, and come in execution order."""
    height = problem.height.padded
    width = problem.width.padded
    if path == PlanePath.SMALL:
        return tiles(height, height, tiles(width, width))
    if path == PlanePath.FLAT:
        is_tall = width < 2 * STRIP if problem.is_float32 else height > 2 * STRIP
        if is_tall:
            return _strips(height, room // align16(width), tiles(width, width))
        return tiles(height, height, _strips(width, _whole_strips(room // align16(height))))
    if path == PlanePath.MID:
        interior = (_middle(width, width - 2 * STRIP),)
        return (
            _head(interior),
            _foot(height, interior),
            Loop(0, height, height, (_head(), _foot(width))),
            _middle(height, room // align16(width - 2 * STRIP), interior),
        )
    columns = _whole_strips(room // STRIP)
    return (
        _head(_strips(width, columns)),
        _foot(height, _strips(width, columns)),
        _middle(height, room // STRIP, (_head(),)),
        _middle(height, room // STRIP, (_foot(width),)),
        _middle(height, STRIP, (_middle(width, columns),)),
    )


def _write_back_tiles(problem: Problem, path: PlanePath, room: int) -> Loops:
    """A 16-bit plane leaves the workspace in these tiles, which are in padded coordinates."""
    height = problem.height
    width = problem.width
    rows = height.extent
    columns = width.extent
    if path == PlanePath.BIG:
        rows = 2 * STRIP
        columns = _whole_strips(room // rows)
    elif path == PlanePath.FLAT and width.padded <= 2 * STRIP:
        rows = _whole_strips(room // max(1, align16(width.extent)))
    elif path == PlanePath.FLAT:
        columns = _whole_strips(room // max(1, align16(height.extent)))
    across = Loop(width.before, width.before + width.extent, columns)
    return (Loop(height.before, height.before + height.extent, rows, (across,)),)


def _whole_strips(count: int) -> int:
    return count // STRIP * STRIP


def _head(body: Loops = ()) -> Loop:
    return Loop(0, STRIP, STRIP, body)


def _middle(extent: int, size: int, body: Loops = ()) -> Loop:
    return Loop(STRIP, extent - STRIP, size, body)


def _foot(extent: int, body: Loops = ()) -> Loop:
    return Loop(extent - STRIP, extent, STRIP, body)


def _strips(extent: int, size: int, body: Loops = ()) -> Loops:
    return _head(body), _middle(extent, size, body), _foot(extent, body)


def _buffer_elements(problem: Problem, device: Device) -> int:
    """The tiler calls this `ubFactorElement`."""
    usable = (device.ub_bytes - RESERVED_UB - HOST_OBJECT_BYTES) % 2**32
    shares = 5 if problem.is_float32 else 8  # all of `_buffers`, counted in input buffers
    buffer_bytes = usable // shares // REPEAT_BYTES * REPEAT_BYTES
    room = device.tile("ubFactorElement", problem.dtype.count_in(buffer_bytes))
    if not room:
        raise InputError(
            f"ub_bytes is {device.ub_bytes}: the tiler finds no room for one buffer. Accepted: 18592 or more"
        )
    return room


def _buffers(problem: Problem, room: int) -> list[Buffer]:
    buffers = [
        Buffer("input", problem.dtype.nbytes(room), copies=2),
        Buffer("output", problem.dtype.nbytes(room), copies=2),
    ]
    if not problem.is_float32:
        buffers.append(Buffer("float32", FLOAT.nbytes(room)))
    buffers.append(Buffer("transpose", FLOAT.nbytes(room)))
    return buffers


def _edge_size(problem: Problem) -> int:
    return STRIP * align16(max(problem.height.padded, problem.width.padded))


def _workspace_per_core(problem: Problem) -> int:
    """Count the floats of two edges, or for a 16-bit type of a whole plane."""
    if problem.is_float32:
        return 2 * _edge_size(problem)
    return problem.aligned_plane


def _fold_stage(problem: Problem, cores: int, plane: Loops, write_back: Loops) -> Stage:
    """float32 walks the padded planes and adds each to the output. A 16-bit type walks the output's planes."""
    shape = (problem.units, *problem.unpadded_unit)
    top = problem.height.before
    left = problem.width.before
    if problem.is_float32:
        inner = tiles(problem.unit_depth.padded, 1, plane)
        write = Write("grad_input", "add", shape, origin=(0, problem.depth.before, top, left))
    else:
        inner = tuple(_output_planes(problem.unit_depth, plane, write_back))
        write = Write("grad_input", "store", shape, origin=(0, 0, top, left))
    unit = "channel" if problem.depth.has_pads else "plane"
    return Stage("fold", even(problem.units, cores), inner, [write], unit=unit)


def _output_planes(depth: PaddedAxis, plane: Loops, write_back: Loops) -> Iterator[Loop]:
    """A 16-bit plane with mirrors is summed in the float32 workspace first, so that it is rounded once."""
    into_workspace = tuple(loop._replace(scratch=True) for loop in plane)
    last = depth.extent - 1
    mirrors_change_at = (0, 1, depth.before + 1, last - depth.after, last, depth.extent)
    edges = sorted({min(max(edge, 0), depth.extent) for edge in mirrors_change_at})
    for start, stop in pairwise(edges):
        yield Loop(start, stop, 1, into_workspace + write_back if depth.mirrors(start) else plane)


def _struct(problem: Problem, cores: int, room: int, key: int) -> Struct:
    depth, height, width = problem.axes
    share, extra = divmod(problem.units, cores) if problem.units > cores else (1, 0)
    return Struct(
        fields("uint32", batch=problem.batch, channel=problem.channels)
        + fields("uint32", depth=depth.padded, height=height.padded, width=width.padded)
        + fields("uint32", alignDepth=0, alignHeight=align16(height.padded), alignWidth=align16(width.padded))
        + fields("uint32", outDepth=depth.extent, outHeight=height.extent, outWidth=width.extent)
        + fields("uint32", alignOutDepth=0, alignOutHeight=0, alignOutWidth=0)
        + fields("int32", dPad1=depth.before, dPad2=depth.after)
        + fields("int32", hPad1=height.before, hPad2=height.after)
        + fields("int32", wPad1=width.before, wPad2=width.after)
        + fields("uint32", blockNum=min(problem.units, cores), ubFactorElement=room, ncPerCore=share, tailNC=extra)
        + fields("uint64", tilingKey=key)
    )


def _pad_facts(problem: Problem, plane: Loops) -> Iterator[Fact]:
    yield from _axis_facts(problem.depth, ("front", "back"), in_strips=False)
    yield from _axis_facts(problem.height, ("top", "bottom"), in_strips=len(plane) > 1)
    yield from _axis_facts(problem.width, ("left", "right"), in_strips=plane[0].body[0].size < problem.width.padded)


def _axis_facts(axis: PaddedAxis, sides: tuple[str, str], *, in_strips: bool) -> Iterator[Fact]:
    for side, pad in zip(sides, (axis.before, axis.after)):
        yield Width(f"the {side} pad, as the kernel reads it,", pad, "uint32")
        yield Limit(f"the {side} pad", pad, max(0, axis.extent - 1), "its mirror image lies outside the tensor")
        if in_strips:
            yield Limit(f"the {side} pad", pad, STRIP // 2 - 1, "its mirror image lies outside the 16-wide strip")


def _tile_facts(problem: Problem, plane: Loops, room: int) -> Iterator[Fact]:
    largest = 0
    largest_transposed = 0
    for rows in plane:
        for columns in rows.body:
            if not (rows.steps and columns.steps):
                continue
            height = min(rows.size, rows.length)
            pitch = align16(min(columns.size, columns.length))
            largest = max(largest, height * pitch)
            if columns.start == 0 or columns.stop == problem.width.padded:  # it has columns to fold
                largest_transposed = max(largest_transposed, align16(height) * pitch)
    buffer_bytes = FLOAT.nbytes(room)
    yield Access("a tile, as float32,", "its UB buffer", end=FLOAT.nbytes(largest), size=buffer_bytes)
    if largest <= room:
        what = "a tile, padded to 16 rows for the transpose,"
        yield Access(what, "its UB buffer", end=FLOAT.nbytes(largest_transposed), size=buffer_bytes, harmless=True)


def _corner_load(problem: Problem) -> Access:
    rows = align16(problem.height.padded) - problem.height.padded + STRIP
    return Access(
        "the load of the bottom corners",
        "the core's workspace",
        end=FLOAT.nbytes(rows * problem.width.padded),
        size=FLOAT.nbytes(_edge_size(problem)),
        harmless=True,
    )
