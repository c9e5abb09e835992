"""A Python kernel's result may have another float type than the reference's own, unless the case states one."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from npuverify.bundle.model import Bundle
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.dumps import DumpedTensor
from npuverify.operators.function.results import declared_as

DTYPES = "dtypes.json"
ORDINARY_FLOATS = ("float16", "bfloat16", "float32", "float64")


def may_store_as(dtype: str, name: str, bundle: Bundle) -> bool:
    """Whether output `name` may arrive in this dtype: a wider one, or that of the case's inputs."""
    case, target = bundle.case, bundle.outputs[name]
    declared = declared_as(name, case.outputs)
    is_stated = not case.arguments or target.before is not None or bool(declared and case.outputs[declared].dtype)
    if is_stated or dtype not in ORDINARY_FLOATS or target.spec.dtype not in ORDINARY_FLOATS:
        return False
    is_wider = dtype_of(dtype).bits > target.spec.type.bits
    return is_wider or any(spec.dtype == dtype for spec in bundle.input_specs.values())


def note_dtypes(bundle: Bundle, outputs: Mapping[str, DumpedTensor], folder: Path) -> None:
    """A raw file does not say that it has another dtype than its golden, so a note beside it does."""
    others = {name: one.dtype for name, one in outputs.items() if one.dtype != bundle.outputs[name].spec.dtype}
    if others:
        (folder / DTYPES).write_text(json.dumps(others))


def specs_in(place: Path, bundle: Bundle) -> dict[str, Spec]:
    """The outputs as the dump at this place holds them."""
    note = place / DTYPES
    try:
        dtypes = msgspec.json.decode(note.read_bytes(), type=dict[str, str]) if note.is_file() else {}
    except msgspec.DecodeError as error:
        raise InputError(f"{note}: {error}. Accepted: a dtype for each output that it names") from None
    return {
        name: replace(spec, dtype=dtypes[name]) if may_store_as(dtypes.get(name, ""), name, bundle) else spec
        for name, spec in bundle.output_specs.items()
    }


def stored_as_in(dumped: DumpedTensor, target: Target) -> Target:
    """The target for a kernel that stores what the dump holds. The reference's own last rounding stays allowed."""
    dtype = dumped.dtype
    if dtype not in ORDINARY_FLOATS or dtype == target.spec.dtype or dtype_of(dtype).bits > target.spec.type.bits:
        return target
    from npuverify.bounds.store import stored_as

    value = widened(target.value.load())

    def with_store(bound: Source | None) -> Target:
        expected = stored_as(dtype, value, None if bound is None else bound.load())
        return Target.of(target.name, replace(target.spec, dtype=dtype), expected)

    stored = with_store(target.bound)
    return replace(
        target,
        spec=stored.spec,
        value=stored.value,
        bound=stored.bound,
        strict_bound=target.strict_bound and with_store(target.strict_bound).bound,
        own=target.own and ArraySource(round_to(target.own.load(), dtype)),
    )
