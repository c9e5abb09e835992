"""General rules that find, from the plan alone, what would go wrong on the device."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from npuverify.tiling.facts import Access, Fact, Hazard, TileSize, Width
from npuverify.tiling.loops import Loop, nested
from npuverify.tiling.plan import Plan, Stage, Write


def find_hazards(plan: Plan, outputs: Iterable[str], *, in_place: Collection[str] = ()) -> list[Hazard]:
    """Errors come first. An output that is `in_place` starts as an input, so a kernel may leave parts of it alone."""
    found = stated_hazards(plan)
    if not any(hazard.id == "zero-tile" for hazard in found):  # a stuck loop writes nothing; once is enough to say
        for tensor in outputs:
            found += _writer_hazards(plan, tensor, is_in_place=tensor in in_place)
    return sorted(dict.fromkeys(found), key=lambda hazard: not hazard.is_error)


def hazards_of_split(plan: Plan) -> list[Hazard]:
    """A user's split need not describe every output."""
    return find_hazards(plan, [write.tensor for stage in plan.stages for write in stage.writes])


def stated_hazards(plan: Plan) -> list[Hazard]:
    """These follow from the plan's numbers, with no walk over its loops."""
    found = [hazard for fact in (*plan.facts, *_implied_facts(plan)) if (hazard := fact.hazard())]
    if plan.ub_used > plan.ub_bytes:
        found.append(
            Hazard("ub-overflow", "error", "UB", f"the UB buffers take {plan.ub_used} bytes of {plan.ub_bytes}")
        )
    return found


def _implied_facts(plan: Plan) -> Iterator[Fact]:
    for field in plan.struct.fields:
        if field.dtype.kind != "f":
            yield Width(f"tiling field {field.name}", int(field.value), field.type)
    for stage in plan.stages:
        loops = [*(loop for share in stage.split for loop in share), *nested(stage.inner)]
        smallest = min((loop.size for loop in loops if loop.stop > loop.start), default=1)
        yield TileSize(f"the tile size of stage {stage.name}", smallest if stage.laps else 1)
    for region in plan.regions:
        yield Access(f"region {region.name}", "the room left for it", region.nbytes, region.reserved)
        yield Access(f"region {region.name}", "the workspace", region.offset + region.nbytes, plan.user_workspace)


def _writer_hazards(plan: Plan, tensor: str, *, is_in_place: bool) -> Iterator[Hazard]:
    writes = plan.writes(tensor)
    kinds = [write.kind for _, write in writes]
    if not set(kinds) - {"clear"}:
        yield Hazard("no-writer", "error", tensor, f"no stage writes {tensor}")
    elif kinds[0] in ("add", "scatter") and tensor not in plan.zeroed and not is_in_place:
        message = f"{tensor} is added to, but neither host nor kernel clears it"
        yield Hazard("uncleared-output", "error", tensor, message)
    for stage, write in writes:
        if write.kind != "scatter" and 0 not in write.shape:
            hazards = _coverage_hazards(stage, write)
            yield from (hazard for hazard in hazards if not (is_in_place and hazard.id == "no-writer"))


def _coverage_hazards(stage: Stage, write: Write) -> Iterator[Hazard]:
    where = f"{write.tensor} in stage {stage.name}"
    loops = [loop for core in range(len(stage.split)) for loop in stage.loops(core)]
    origin = write.origin or (0,) * len(write.axes)
    ranges = [(first, first + write.shape[axis]) for first, axis in zip(origin, write.axes)]
    first_points = dict(reversed(list(_miscovered(loops, ranges))))  # one for each number of writers
    for writers, point in first_points.items():
        place = f"position {[coordinate - first for coordinate, first in zip(point, origin)]} of {where}"
        if writers:
            yield Hazard("two-writers", "error", where, f"two tiles write {place}")
        else:
            yield Hazard("no-writer", "error", where, f"no tile writes {place}")
    if write.origin:  # the loops run over a padded space, so they are meant to reach outside
        return
    for _, extent in ranges:
        beyond = [loop for loop in loops if loop.steps and (loop.start < 0 or loop.stop > extent)]
        if beyond:
            span = f"[{beyond[0].start}, {beyond[0].stop})"
            yield Hazard("out-of-bounds", "error", where, f"tiles cover {span} of an axis of {extent}: {where}")
        loops = list({inner for loop in loops for inner in loop.body})


def _miscovered(loops: Sequence[Loop], ranges: Sequence[tuple[int, int]]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the positions that have 0 or 2 writers, each after its number of writers."""
    inner_ranges = ranges[1:]
    tried = set()
    for point, covering in _covering_loops([loop for loop in loops if loop.steps and not loop.scratch], *ranges[0]):
        bodies = tuple(loop.body for loop in covering)
        if bodies in tried:
            continue
        tried.add(bodies)
        if inner_ranges and bodies and all(bodies):
            for writers, rest in _miscovered([loop for body in bodies for loop in body], inner_ranges):
                yield writers, (point, *rest)
        elif len(bodies) != 1:
            yield min(len(bodies), 2), (point,)


def _covering_loops(loops: Sequence[Loop], low: int, high: int) -> Iterator[tuple[int, list[Loop]]]:
    """Yield points of [low, high) with the loops that cover each. That changes only where a tile starts or ends."""
    numbers = np.array([(loop.start, loop.stop, loop.size, loop.pitch) for loop in loops], np.int64)
    start, stop, size, pitch = numbers.reshape(-1, 4).T
    last = start + (stop - start - 1) // pitch * pitch
    edges = np.concatenate([[low], start, start + size, start + pitch, last, last + size, last + pitch, stop])
    points = np.array(sorted(set(edges[(edges >= low) & (edges < high)].tolist())), np.int64)[:, None]
    covers = (points >= start) & (points < stop) & ((points - start) % pitch < size)
    for point, row in zip(points[:, 0].tolist(), covers):
        yield point, [loops[index] for index in row.nonzero()[0]]
