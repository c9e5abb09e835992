"""The workspace in a dump: whole, or region by region."""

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
from npuverify.run.judge.judgement import NotCompared, WhyNotCompared
from npuverify.tiling.plan import Plan, Region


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
