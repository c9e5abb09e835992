"""A plan for people and for scripts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from textwrap import wrap
from typing import Any

from npuverify.cases.model import Case
from npuverify.core import words
from npuverify.report.terminal import STYLES, Line, columns
from npuverify.tiling.facts import Hazard
from npuverify.tiling.loops import Loop, count_tiles
from npuverify.tiling.plan import Buffer, Plan, Stage

WIDTH = 110
LONGEST_LIST = 8


def plan_json(case: Case, plan: Plan, hazards: Sequence[Hazard]) -> dict[str, Any]:
    return {
        "name": case.name,
        "op": case.operator.name,
        **plan.summary(),
        "hazards": [hazard_json(hazard) for hazard in hazards],
        "split": "user" if plan.is_from_split else "operator",
        "ub_bytes": plan.ub_bytes,
        "ub_used": plan.ub_used,
        "buffers": [_buffer_json(offset, buffer) for offset, buffer in plan.ub_map()],
        "stages": [_stage_json(stage) for stage in plan.stages],
    }


def plan_lines(case: Case, plan: Plan, hazards: Sequence[Hazard], brief: bool) -> Iterator[Line]:
    errors = [hazard for hazard in hazards if hazard.is_error]
    warnings = [hazard for hazard in hazards if not hazard.is_error]
    whose = "the case's own split" if plan.is_from_split else f"key {plan.tiling_key}"
    facts = f"  {case.operator.name} {case.dtype}, {whose}, block_dim {plan.block_dim}"
    yield [("HAZARD " if errors else "OK     ", STYLES["fail" if errors else "pass"]), (case.name, "bold"), (facts, "")]
    yield from ([(f"  error {hazard.id}: {hazard.message}.", "red")] for hazard in errors)
    if brief:
        if warnings:
            yield [(f"  {words.count(len(warnings), 'warning')}", "dim")]
        return
    unknown = "".join(f"; {name} is unknown" for name, _ in plan.struct.unknown)
    yield from _values(f"Tiling struct, {plan.struct.nbytes} bytes{unknown}", plan.struct.values())
    yield from _values("Derived in the kernel", plan.derived)
    for stage in plan.stages:
        yield from _stage(stage)
    if not plan.is_from_split:
        yield from _ub(plan)
        yield from _workspace(plan)
    yield from ([(f"  warning {hazard.id}, results unchanged: {hazard.message}.", "dim")] for hazard in warnings)


def hazard_json(hazard: Hazard) -> dict[str, Any]:
    return {"id": hazard.id, "severity": hazard.severity, "where": hazard.where, "message": hazard.message}


def _buffer_json(offset: int, buffer: Buffer) -> dict[str, Any]:
    return {
        "offset": offset,
        "name": buffer.name,
        "nbytes": buffer.nbytes,
        "copies": buffer.copies,
        "phase": buffer.phase,
    }


def _stage_json(stage: Stage) -> dict[str, Any]:
    cores = [{"core": core, "units": stage.units(core), "tiles": stage.count(core)} for core in range(len(stage.split))]
    return {"name": stage.name, "unit": stage.unit, "balance": _balance(stage), "cores": cores}


def _values(title: str, values: Mapping[str, Any]) -> Iterator[Line]:
    if values:
        yield [(f"  {title}", "bold")]
        shown = {
            name: value for name, value in values.items() if not isinstance(value, list) or len(value) <= LONGEST_LIST
        }
        pairs = " ".join(f"{name}={value}".replace(" ", "") for name, value in shown.items())
        yield from ([(f"    {line}", "")] for line in wrap(pairs, WIDTH, break_long_words=False))


def _stage(stage: Stage) -> Iterator[Line]:
    cores = range(len(stage.split))
    writes = ", ".join(f"{write.tensor} ({write.kind})" for write in stage.writes) or "the workspace"
    inner = f", {words.count(count_tiles(stage.inner), 'tile')} in each step" if stage.inner else ""
    laps = f", {stage.laps} laps" if stage.laps > 1 else ""
    yield [
        (f"  Stage {stage.name}", "bold"),
        (f": writes {writes}{inner}{laps}; load balance {_balance(stage):.0%}", ""),
    ]
    rows = [["cores", f"{stage.unit}s each", "tiles each", f"{stage.unit}s per tile", "share of the first"]]

    def work_of(core: int) -> tuple[int, int, str]:
        return stage.units(core), stage.count(core), _sizes(stage.split[core])

    for (units, tiles, sizes), group in groupby(cores, work_of):
        members = list(group)
        share = " + ".join(_span(loop) for loop in stage.split[members[0]] if loop.length) or "idle"
        rows.append([words.spans(members), f"{units:,}", f"{tiles:,}", sizes, share])
    yield from columns(rows)
    if len(stage.inner) == 1 and not stage.inner[0].body:
        yield [(f"    each step is cut into tiles of {_sizes(stage.inner)}", "")]


def _sizes(loops: Sequence[Loop]) -> str:
    busy = [loop for loop in loops if loop.steps]
    if not busy:
        return ""
    first = min(busy[0].size, busy[0].length)
    last = busy[-1].last
    return f"{first:,}" if last == first else f"{first:,}, last {last:,}"


def _span(loop: Loop) -> str:
    if loop.gap and loop.steps > 1:
        return f"{loop.size} in every {loop.pitch} of [{loop.start}, {loop.stop})"
    return f"[{loop.start}, {loop.start + loop.length})"


def _balance(stage: Stage) -> float:
    """This is the mean share over the largest, so it is 1 when no core waits for another."""
    shares = [stage.units(core) for core in range(len(stage.split))]
    return sum(shares) / (len(shares) * max(shares)) if any(shares) else 0.0


def _ub(plan: Plan) -> Iterator[Line]:
    if not plan.buffers:
        return
    yield [("  UB", "bold"), (f": {plan.ub_used:,} of {plan.ub_bytes:,} bytes", "")]
    rows = [["offset", "bytes", "buffer", "overlay" if any(buffer.phase for buffer in plan.buffers) else ""]]
    for offset, buffer in plan.ub_map():
        size = f"{buffer.copies} x {buffer.pitch:,}" if buffer.copies > 1 else f"{buffer.pitch:,}"
        rows.append([f"{offset:,}", size, buffer.name, buffer.phase])
    yield from columns(rows)


def _workspace(plan: Plan) -> Iterator[Line]:
    sizes = f"{plan.workspace_bytes:,} bytes, {plan.user_workspace:,} of them the user's"
    yield [("  Workspace", "bold"), (f": {sizes}", "")]
    if not plan.regions:
        return
    rows = [["offset", "used", "reserved", "region", "dtype"]]
    for region in sorted(plan.regions, key=lambda region: region.offset):
        rows.append([f"{region.offset:,}", f"{region.nbytes:,}", f"{region.reserved:,}", region.name, region.dtype])
    yield from columns(rows)
