"""What a dump holds beside its tensors: the kernel's tiling and its workspace. Both are judged by the plan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from npuverify.bundle.model import Bundle
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError, choices
from npuverify.core.source import ByteSource
from npuverify.core.target import Runs
from npuverify.dumps import Dump, DumpedTensor
from npuverify.dumps.convert import allocations
from npuverify.dumps.names import is_cann_dump
from npuverify.run.judge.judgement import JudgeOptions, NotCompared, TilingJudgement, WhyNotCompared
from npuverify.tiling.headers.layout import numbers_by_name
from npuverify.tiling.plan import Plan, Region
from npuverify.tiling.split import names_used, plan_of_splits


class KernelTiling(Struct, kw_only=True):
    plan: Plan | None
    is_own_split: bool
    own_fields: Mapping[str, Any] = field(default_factory=dict)
    split_lacks_tiling: bool = False
    split_refusal: str = ""
    judgement: TilingJudgement | None = None
    not_compared: list[NotCompared] = field(default_factory=list)


def kernel_tiling(bundle: Bundle, dumped: DumpedTensor | None, options: JudgeOptions) -> KernelTiling:
    """`dumped` is the dump's tiling.bin."""
    split = bundle.case.split if options.split is None else options.split
    header = options.header or bundle.header
    tiling = KernelTiling(plan=bundle.plan, is_own_split=split is not None)

    if dumped and header:
        tiling.own_fields = header.read(dumped.data, dumped.label)
    elif dumped and split is None and bundle.plan and bundle.plan.struct.fields:
        tiling.judgement = _against_plan(dumped, bundle.plan)
    elif dumped:
        why = WhyNotCompared.NO_STRUCT if split is None else WhyNotCompared.OWN_SPLIT
        tiling.not_compared.append(NotCompared(file=dumped.label, nbytes=dumped.data.size, why=why))

    if split is None:
        return tiling
    fields = [name for name in names_used(split) if name not in bundle.case.shape]
    if fields and header and not dumped:
        header.check_has(fields)
        tiling.plan = None
        tiling.split_lacks_tiling = True
        return tiling
    if fields and header:
        header.check_has(fields)
    numbers = numbers_by_name(dict(tiling.own_fields)) | dict(bundle.case.shape)
    try:
        tiling.plan = plan_of_splits(split, bundle.output_specs, numbers)
    except InputError as error:
        if not (fields and header):
            raise
        tiling.plan = None  # a wrong field is a bug of the tiler, and no reason to withhold the verdict
        tiling.split_refusal = str(error)
    return tiling


def _against_plan(dumped: DumpedTensor, plan: Plan) -> TilingJudgement:
    """Field by field; padding and the members that only CANN fills are not compared."""
    struct = plan.struct
    needed = max(offset + field.dtype.itemsize for offset, field in struct.placed())
    if dumped.data.size < needed:
        raise InputError(
            f"{dumped.label}: has {dumped.data.size} bytes, and the tiling struct has {struct.nbytes}. "
            "For a kernel with a tiling of its own, give --split or --tiling-header"
        )
    return TilingJudgement(
        file=dumped.label,
        nbytes=struct.nbytes,
        dumped=struct.unpack(dumped.data.read(0, needed).tobytes()),
        planned=struct.values(),
    )


class DumpedWorkspace(Struct):
    regions: dict[str, DumpedTensor] = field(default_factory=dict)  # the defined runs of each, end to end
    not_compared: list[NotCompared] = field(default_factory=list)

    def leave_out(self, dumped: DumpedTensor, why: WhyNotCompared) -> None:
        self.not_compared.append(NotCompared(file=dumped.label, nbytes=dumped.data.size, why=why))


def dumped_workspace(bundle: Bundle, dump: Dump, *, has_own_split: bool) -> DumpedWorkspace:
    workspace = DumpedWorkspace()
    if has_own_split:
        for dumped in filter(None, [*dump.regions.values(), dump.workspace]):
            workspace.leave_out(dumped, WhyNotCompared.OWN_SPLIT)
        return workspace

    planned = {region.name: region for region in bundle.plan.regions} if bundle.plan else {}
    for name, dumped in dump.regions.items():
        if name not in planned:
            raise InputError(f"{dumped.label}: this plan has no region {name!r}. {choices(name, planned)}")
        if name in bundle.regions:
            _check_size(dumped, planned[name])
            workspace.regions[name] = _defined_runs(bundle, planned[name], dumped, start=0)
        else:
            workspace.leave_out(dumped, WhyNotCompared.NO_DEFINED_BYTE)
    if dump.workspace:
        _add_whole_workspace(workspace, bundle, dump.workspace)
    workspace.regions = {name: workspace.regions[name] for name in bundle.regions if name in workspace.regions}
    return workspace


def _add_whole_workspace(workspace: DumpedWorkspace, bundle: Bundle, whole: DumpedTensor) -> None:
    if not bundle.regions or bundle.plan is None:
        workspace.leave_out(whole, WhyNotCompared.NO_DEFINED_BYTE)
        return
    user_pointer = _user_pointer(bundle.plan, whole)
    if user_pointer is None:
        workspace.leave_out(whole, WhyNotCompared.OTHER_SIZE)
        return
    for region in bundle.plan.regions:
        if region.name in workspace.regions:
            rival = workspace.regions[region.name].label
            raise InputError(f"two candidates for region {region.name}: {whole.label} and {rival}")
        if region.name in bundle.regions:
            workspace.regions[region.name] = _defined_runs(bundle, region, whole, start=user_pointer + region.offset)


def _check_size(dumped: DumpedTensor, region: Region) -> None:
    if not region.nbytes <= dumped.data.size <= allocations(region.reserved)[-1]:
        accepted = f"{region.nbytes:,} to {region.reserved:,}"
        raise InputError(f"{dumped.label}: has {dumped.data.size:,} bytes. Accepted: {accepted}")


def _defined_runs(bundle: Bundle, region: Region, dumped: DumpedTensor, *, start: int) -> DumpedTensor:
    assert isinstance(dumped.data, ByteSource)
    dtype = dtype_of(region.dtype)
    whole = dumped.data.view(dtype.numpy, (dtype.count_in(region.nbytes),), start)
    return replace(dumped, data=Runs(whole, np.asarray(bundle.regions[region.name].runs)))


def _user_pointer(plan: Plan, dumped: DumpedTensor) -> int | None:
    """The byte at which the user's part starts. None for a CANN dump's payload of another size, which may be a log."""
    for start in (0, plan.system_workspace):
        if dumped.data.size in allocations(start + plan.user_workspace):
            return start
    if is_cann_dump(dumped.file):
        return None
    raise InputError(
        f"{dumped.label}: has {dumped.data.size:,} bytes. Accepted: {plan.user_workspace:,} (the user part) or "
        f"{plan.workspace_bytes:,} (the whole allocation). For a kernel with a tiling of its own, give --split"
    )
