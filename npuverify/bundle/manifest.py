"""manifest.json. The records here are the format, so they change only with the format's number."""

from typing import Any

import msgspec

from npuverify.bundle.model import FORMAT, Bundle, CaseWarning, UndeclaredUpdate, UntakenBranch, UnusedInput
from npuverify.core.layouts import stored_shape
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.core.version import VERSION
from npuverify.tiling.facts import Hazard
from npuverify.tiling.headers.layout import HeaderField, HeaderStruct


class StoredIndices(msgspec.Struct, kw_only=True):
    into: str
    axis: int


class StoredSpec(msgspec.Struct, kw_only=True, omit_defaults=True):
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    # From format 2 on:
    layout: str = "ND"
    stored_shape: tuple[int, ...] | None = None  # of the .bin file, in a blocked layout
    capacity: int | None = None
    indices: StoredIndices | None = None
    in_place: bool = False
    unordered: int | None = None  # from format 3 on


class StoredWarning(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Either the first two, or one of the others."""

    unused_input: str = ""
    cause: str = ""
    undeclared_update: str = ""
    untaken_branch: str = ""


class StoredHazard(msgspec.Struct, kw_only=True):
    id: str
    severity: Any
    where: str
    message: str


class StoredHeaderField(msgspec.Struct, kw_only=True):
    name: str
    dtype: str
    offset: int
    shape: tuple[int, ...]


class StoredHeader(msgspec.Struct, kw_only=True):
    name: str
    bytes: int
    fields: list[StoredHeaderField]


class Manifest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All of manifest.json but the checksums."""

    format: int
    npuverify: str
    operator: str
    case: dict[str, Any]  # as in a case file
    inputs: dict[str, StoredSpec]
    outputs: dict[str, StoredSpec]
    zeroed: list[str]
    tiling: dict[str, Any] | None  # for a harness. npuverify itself reads the whole plan, from golden.h5
    hazards: list[StoredHazard]
    warnings: list[StoredWarning] = []
    tiling_struct: StoredHeader | None = None
    scratch: list[str] = []


def manifest_of(bundle: Bundle) -> Manifest:
    plan = bundle.plan
    return Manifest(
        format=FORMAT,
        npuverify=VERSION,
        operator=bundle.operator,
        case=bundle.case.as_dict(),
        inputs={name: _store_spec(spec) for name, spec in bundle.input_specs.items()},
        outputs={name: _store_output(target) for name, target in bundle.outputs.items()},
        zeroed=list(plan.zeroed) if plan else [],
        tiling=plan.summary() if plan else None,
        hazards=[
            StoredHazard(id=hazard.id, severity=hazard.severity, where=hazard.where, message=hazard.message)
            for hazard in bundle.hazards
        ],
        warnings=[_store_warning(warning) for warning in bundle.warnings],
        tiling_struct=_store_header(bundle.header) if bundle.header else None,
        scratch=list(bundle.scratch),
    )


def _store_warning(warning: CaseWarning) -> StoredWarning:
    if isinstance(warning, UnusedInput):
        return StoredWarning(unused_input=warning.name, cause=warning.cause)
    if isinstance(warning, UntakenBranch):
        return StoredWarning(untaken_branch=warning.place)
    return StoredWarning(undeclared_update=warning.name)


def restore_warning(stored: StoredWarning) -> CaseWarning:
    if stored.unused_input:
        return UnusedInput(name=stored.unused_input, cause=stored.cause)
    if stored.untaken_branch:
        return UntakenBranch(place=stored.untaken_branch)
    return UndeclaredUpdate(name=stored.undeclared_update)


def _store_header(header: HeaderStruct) -> StoredHeader:
    fields = [
        StoredHeaderField(name=field.name, dtype=field.dtype, offset=field.offset, shape=field.shape)
        for field in header.fields
    ]
    return StoredHeader(name=header.name, bytes=header.nbytes, fields=fields)


def restore_header(stored: StoredHeader) -> HeaderStruct:
    fields = tuple(
        HeaderField(name=field.name, dtype=field.dtype, offset=field.offset, shape=field.shape)
        for field in stored.fields
    )
    return HeaderStruct(name=stored.name, nbytes=stored.bytes, fields=fields)


def restore_spec(stored: StoredSpec) -> Spec:
    return Spec(
        dtype=stored.dtype, shape=stored.shape, axes=stored.axes, layout=stored.layout, capacity=stored.capacity
    )


def restore_hazard(stored: StoredHazard) -> Hazard:
    return Hazard(id=stored.id, severity=stored.severity, where=stored.where, message=stored.message)


def _store_spec(spec: Spec) -> StoredSpec:
    return StoredSpec(
        dtype=spec.dtype,
        shape=spec.shape,
        axes=spec.axes,
        layout=spec.layout,
        stored_shape=None if spec.layout == "ND" else stored_shape(spec),
        capacity=spec.capacity,
    )


def _store_output(target: Target) -> StoredSpec:
    stored = _store_spec(target.spec)
    stored.in_place = target.before is not None
    stored.unordered = target.unordered
    if target.selects_from:
        stored.indices = StoredIndices(into=target.selects_from.input, axis=target.selects_from.axis)
    return stored
