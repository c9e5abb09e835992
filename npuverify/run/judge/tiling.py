"""Whose tiling a dump is judged by: the operator's plan, or the user's own split and struct."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from npuverify.bundle.model import Bundle
from npuverify.core.errors import InputError
from npuverify.dumps import DumpedTensor
from npuverify.run.judge.judgement import NotCompared, TilingJudgement, WhyNotCompared
from npuverify.run.judge.options import JudgeOptions
from npuverify.tiling.headers.layout import numbers_by_name
from npuverify.tiling.plan import Plan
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
