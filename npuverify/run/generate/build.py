"""From a case to a bundle, in memory or in a folder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npuverify.bundle.model import Bundle, CaseWarning
from npuverify.bundle.write import check_replaceable, writing
from npuverify.cases.hazards import hazards_of
from npuverify.cases.inputs import make_inputs
from npuverify.cases.model import Case, read_tiling_header
from npuverify.core.dtypes import canonical
from npuverify.core.errors import InputError, choices
from npuverify.core.files import check_disk
from npuverify.core.joining import InMemory, Reserve
from npuverify.core.source import ArraySource
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.emulator.memory import Sparse
from npuverify.operators.function.results import declared_as
from npuverify.operators.interface import Inputs
from npuverify.run.generate.blind_spots import untaken_branches, unused_inputs
from npuverify.run.generate.blocks import blocks_of
from npuverify.run.generate.budget import check_memory, disk_needed
from npuverify.run.generate.reference import Reference
from npuverify.run.generate.regions import expected_regions
from npuverify.run.generate.streaming import stream
from npuverify.tiling.facts import Hazard
from npuverify.tiling.hazards import hazards_of_split
from npuverify.tiling.headers.layout import HeaderStruct
from npuverify.tiling.split import UserSplit, names_used, plan_of_splits


class _Tensors(NamedTuple):
    inputs: dict[str, np.ndarray]
    outputs: dict[str, Target]
    scratch: tuple[str, ...] = ()  # the inputs that the reference uses as scratch
    warnings: Sequence[CaseWarning] = ()


def build(case: Case, given: Inputs | None = None) -> Bundle:
    """`given` holds arrays to use in place of the case's own."""
    return _build(case, lambda: _from_whole_inputs(case, given or {}, InMemory))


def build_into(case: Case, folder: Path, *, dense_maps: bool) -> Bundle:
    """Build the bundle and write it. The answers of a large case go to its files block by block."""
    blocks = blocks_of(case)
    check_memory(case)
    with writing(folder) as writer:
        if blocks is None:
            bundle = _build(case, lambda: _from_whole_inputs(case, {}, writer.reserve_expected))
        else:
            bundle = _build(case, lambda: _Tensors(*stream(case, blocks, writer)))
        writer.finish(bundle, dense_maps=dense_maps)
    return bundle


def _from_whole_inputs(case: Case, given: Inputs, reserve: Reserve) -> _Tensors:
    check_memory(case, in_blocks=False)
    inputs = make_inputs(case, given)
    reference = Reference(case)
    outputs = reference.outputs(inputs)
    warnings = untaken_branches(outputs.recording) if outputs.recording else ()
    return _Tensors(inputs, reference.targets(outputs, inputs, case.precision, reserve), outputs.scratch, warnings)


def _build(case: Case, make_tensors: Callable[[], _Tensors]) -> Bundle:
    """What cannot be generated is refused first."""
    plan = case.plan() if case.follows_tiler else None
    hazards = hazards_of(case) if plan else []
    header = read_tiling_header(case)

    inputs, outputs, scratch, of_recording = make_tensors()
    with case.with_error_location():
        _check_settings_are_used(case, outputs)
        if case.split and not _waits_for_a_dump(case.split, case, header):
            plan = plan_of_splits(case.split, {name: target.spec for name, target in outputs.items()}, case.shape)
            hazards = hazards_of_split(plan) if plan else []
    warnings: list[CaseWarning] = [*unused_inputs(Reference(case), inputs), *of_recording]

    with case.wrap_user_errors(), np.errstate(all="ignore"):
        derived = _derived(case, inputs)
        inputs |= {name: tensor for name, tensor in derived.items() if not isinstance(tensor, Sparse)}
        regions = {}
        # The fix for a plan that cannot run as it stands may lay the workspace out differently.
        if plan and not any(hazard.is_error for hazard in hazards):
            regions = expected_regions(case, plan, inputs, outputs)
        derived_specs = {name: Spec(canonical(tensor.dtype.name), tensor.shape) for name, tensor in derived.items()}
    return Bundle(
        case=case,
        operator=case.operator.name,
        input_specs=case.input_specs | derived_specs,
        inputs={name: ArraySource(tensor) for name, tensor in inputs.items()},
        outputs=outputs,
        regions=regions,
        plan=plan,
        hazards=hazards,
        maps={name: tensor for name, tensor in derived.items() if isinstance(tensor, Sparse)},
        warnings=warnings,
        header=header,
        scratch=[name for name in inputs if name in scratch or declared_as(name, case.scratch)],
    )


def _waits_for_a_dump(split: Sequence[UserSplit], case: Case, header: HeaderStruct | None) -> bool:
    """A split that names fields of the tiling struct has its numbers only once a tiling.bin is dumped."""
    fields = [name for name in names_used(split) if name not in case.shape]
    if header:
        header.check_has(fields)
    return bool(fields)


def _check_settings_are_used(case: Case, outputs: Mapping[str, Target]) -> None:
    for name in [*case.outputs, *case.tolerance]:
        if not any(declared_as(output, [name]) for output in outputs):
            raise InputError(f"the case names an output {name!r}, and there is none. {choices(name, outputs)}")
    for name in case.scratch:
        if not any(declared_as(tensor, [name]) for tensor in case.input_specs):
            raise InputError(f"`scratch` names an input {name!r}, and there is none. {choices(name, case.input_specs)}")
        if any(declared_as(output, [name]) for output in outputs):
            raise InputError(f"{name} is an output, so it is compared. Accepted: `scratch` for other inputs")
    if case.precision.declared() and all(target.method == "declared" for target in outputs.values()):
        raise InputError(
            f"`precision` would have no effect: {case.operator.name} declares its own bound. "
            "Remove `precision`, or choose another rule under `tolerance`"
        )


def _derived(case: Case, inputs: Inputs) -> Mapping[str, np.ndarray | Sparse]:
    derived = case.operator.derived(case.call, inputs)
    for name in derived:
        if not str(name).isidentifier() or name in inputs:
            raise InputError(f"derived() returned a tensor called {name!r}. Accepted: a plain name that no input has")
    return derived


class Generated(NamedTuple):
    """What is worth telling of a bundle that was written. It holds no tensor."""

    name: str
    folder: Path
    nbytes: int
    hazards: Sequence[Hazard]
    warnings: Sequence[CaseWarning]
    unwritten_maps: Mapping[str, int]  # the bytes that each would take


def check_room(cases: Sequence[Case], parent: Path) -> None:
    """Refuse at once what would stop a long run half way."""
    for case in cases:
        check_replaceable(parent / case.name)
        check_memory(case)
    new = [case for case in cases if not (parent / case.name).exists()]
    check_disk(sum(map(disk_needed, new)), parent)


def generate_into(case: Case, folder: Path, *, dense_maps: bool) -> Generated:
    check_disk(disk_needed(case), folder.parent)
    bundle = build_into(case, folder, dense_maps=dense_maps)
    unwritten = [name for name in bundle.maps if not (folder / "input" / f"{name}.bin").exists()]
    return Generated(
        name=case.name,
        folder=folder,
        nbytes=sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        hazards=bundle.hazards,
        warnings=bundle.warnings,
        unwritten_maps={name: bundle.input_specs[name].nbytes for name in unwritten},
    )
