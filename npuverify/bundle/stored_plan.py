"""A plan as golden.h5 keeps it. The records here are the format, so they change only with the format's number."""

from __future__ import annotations  # Python 3.10 does not resolve a quoted name inside list[...]

from typing import Any

import msgspec

from npuverify.tiling.loops import Loop, Loops
from npuverify.tiling.plan import Buffer, Plan, Region, Stage, Write
from npuverify.tiling.struct import Field, Struct

Whole = int | bool  # a tiler may well give a condition as a number


class StoredLoop(msgspec.Struct, array_like=True, kw_only=True):
    start: Whole
    stop: Whole
    size: Whole
    body: list[StoredLoop]
    gap: Whole
    scratch: Whole


class StoredWrite(msgspec.Struct, kw_only=True):
    tensor: str
    kind: Any
    shape: tuple[Whole, ...]
    axes: tuple[Whole, ...]
    origin: tuple[Whole, ...]


class StoredStage(msgspec.Struct, kw_only=True):
    name: str
    split: list[list[StoredLoop]]
    inner: list[StoredLoop]
    writes: list[StoredWrite]
    unit: str
    laps: Whole
    barrier: Whole


class StoredField(msgspec.Struct, array_like=True, kw_only=True):
    name: str
    type: str
    value: Whole | float


class StoredStruct(msgspec.Struct, kw_only=True):
    fields: list[StoredField]
    unknown: tuple[tuple[str, int], ...]


class StoredBuffer(msgspec.Struct, array_like=True, kw_only=True):
    name: str
    nbytes: Whole
    copies: Whole
    phase: str


class StoredRegion(msgspec.Struct, array_like=True, kw_only=True):
    name: str
    dtype: str
    nbytes: Whole
    stage: str
    offset: Whole
    reserved: Whole


class StoredPlan(msgspec.Struct, kw_only=True, omit_defaults=True):
    stages: list[StoredStage]
    struct: StoredStruct
    buffers: list[StoredBuffer]
    regions: list[StoredRegion]
    tiling_key: Any
    block_dim: Whole
    workspace_bytes: Whole
    derived: dict[str, Any]
    zeroed: list[str]
    swaps: dict[str, tuple[int, int]]
    branches: list[Any]
    ub_bytes: int
    system_workspace: int
    is_from_split: bool = False  # from format 2 on


def store_plan(plan: Plan) -> StoredPlan:
    """Its facts are left out, since the hazards that follow from them are in the manifest."""
    return StoredPlan(
        stages=[_store_stage(stage) for stage in plan.stages],
        struct=StoredStruct(
            fields=[StoredField(name=field.name, type=field.type, value=field.value) for field in plan.struct.fields],
            unknown=plan.struct.unknown,
        ),
        buffers=[
            StoredBuffer(name=buffer.name, nbytes=buffer.nbytes, copies=buffer.copies, phase=buffer.phase)
            for buffer in plan.buffers
        ],
        regions=[_store_region(region) for region in plan.regions],
        tiling_key=plan.tiling_key,
        block_dim=plan.block_dim,
        workspace_bytes=plan.workspace_bytes,
        derived=dict(plan.derived),
        zeroed=list(plan.zeroed),
        swaps=dict(plan.swaps),
        branches=list(plan.branches),
        ub_bytes=plan.ub_bytes,
        system_workspace=plan.system_workspace,
        is_from_split=plan.is_from_split,
    )


def restore_plan(stored: StoredPlan) -> Plan:
    return Plan(
        stages=[_restore_stage(stage) for stage in stored.stages],
        struct=Struct(
            fields=tuple(Field(name=field.name, type=field.type, value=field.value) for field in stored.struct.fields),
            unknown=stored.struct.unknown,
        ),
        buffers=[
            Buffer(name=buffer.name, nbytes=buffer.nbytes, copies=buffer.copies, phase=buffer.phase)
            for buffer in stored.buffers
        ],
        regions=[_restore_region(region) for region in stored.regions],
        tiling_key=stored.tiling_key,
        block_dim=stored.block_dim,
        workspace_bytes=stored.workspace_bytes,
        derived=stored.derived,
        zeroed=stored.zeroed,
        swaps=stored.swaps,
        branches=stored.branches,
        ub_bytes=stored.ub_bytes,
        system_workspace=stored.system_workspace,
        is_from_split=stored.is_from_split,
    )


def _store_region(region: Region) -> StoredRegion:
    return StoredRegion(
        name=region.name,
        dtype=region.dtype,
        nbytes=region.nbytes,
        stage=region.stage,
        offset=region.offset,
        reserved=region.reserved,
    )


def _restore_region(stored: StoredRegion) -> Region:
    return Region(
        name=stored.name,
        dtype=stored.dtype,
        nbytes=stored.nbytes,
        stage=stored.stage,
        offset=stored.offset,
        reserved=stored.reserved,
    )


def _store_stage(stage: Stage) -> StoredStage:
    return StoredStage(
        name=stage.name,
        split=[_store_loops(share) for share in stage.split],
        inner=_store_loops(stage.inner),
        writes=[
            StoredWrite(tensor=write.tensor, kind=write.kind, shape=write.shape, axes=write.axes, origin=write.origin)
            for write in stage.writes
        ],
        unit=stage.unit,
        laps=stage.laps,
        barrier=stage.barrier,
    )


def _restore_stage(stored: StoredStage) -> Stage:
    return Stage(
        name=stored.name,
        split=tuple(_restore_loops(share) for share in stored.split),
        inner=_restore_loops(stored.inner),
        writes=[
            Write(tensor=write.tensor, kind=write.kind, shape=write.shape, axes=write.axes, origin=write.origin)
            for write in stored.writes
        ],
        unit=stored.unit,
        laps=stored.laps,
        barrier=bool(stored.barrier),
    )


def _store_loops(loops: Loops) -> list[StoredLoop]:
    return [
        StoredLoop(
            start=loop.start,
            stop=loop.stop,
            size=loop.size,
            body=_store_loops(loop.body),
            gap=loop.gap,
            scratch=loop.scratch,
        )
        for loop in loops
    ]


def _restore_loops(stored: list[StoredLoop]) -> Loops:
    return tuple(
        Loop(
            start=loop.start,
            stop=loop.stop,
            size=loop.size,
            body=_restore_loops(loop.body),
            gap=loop.gap,
            scratch=bool(loop.scratch),
        )
        for loop in stored
    )
