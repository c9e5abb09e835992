"""A launch of a bundle on the emulator, and its dump."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from npuverify.bundle.model import GOLDEN, MANIFEST, Bundle
from npuverify.cases.hazards import tiler_hazards
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.files import naming_os_errors
from npuverify.core.layouts import to_stored
from npuverify.core.packing import to_device
from npuverify.core.tensor import Spec
from npuverify.dumps.staleness import is_emulated, mark_as_emulated
from npuverify.emulator.faults import Fault, Injector
from npuverify.emulator.machine import blank_outputs, launch
from npuverify.emulator.memory import Core, Hook
from npuverify.run.generate.budget import check_memory_to_emulate
from npuverify.tiling.facts import Hazard
from npuverify.tiling.plan import Plan, Tile


class HazardError(InputError):
    """The plan would give wrong results or hang."""

    status = 1

    def __init__(self, case: str, hazards: Sequence[Hazard]) -> None:
        listed = "; ".join(f"{hazard.id}: {hazard.message}" for hazard in hazards)
        super().__init__(f"case {case}: not emulated, because of hazard {listed}")
        self.hazards = hazards


class FaultMissed(InputError):
    """The fault met no store that it could change."""


@dataclass(frozen=True)
class Emulation:
    plan: Plan
    outputs: dict[str, np.ndarray]
    regions: dict[str, np.ndarray]
    specs: Mapping[str, Spec] = field(default_factory=dict)  # of the outputs

    def write(self, folder: str | PathLike[str]) -> None:
        """Write <tensor>.bin as a device would, and workspace.bin from the user pointer on if the launch uses it.

        Only files that an earlier emulation wrote are replaced.
        """
        if not isinstance(folder, str | PathLike):
            raise InputError(f"folder is a {type(folder).__name__}. Accepted: a path")
        folder = Path(folder)
        with naming_os_errors(folder, "cannot be written"):
            self._write(folder)

    def _write(self, folder: Path) -> None:
        has_workspace = any(region.size for region in self.regions.values())
        names = [*self.outputs, "workspace"] if has_workspace else list(self.outputs)
        clear_for_emulation(folder, names)
        folder.mkdir(parents=True, exist_ok=True)
        for name, output in self.outputs.items():
            write_tensor(folder / f"{name}.bin", output, self.specs.get(name))
        if has_workspace:
            with (folder / "workspace.bin").open("wb") as file:
                file.truncate(self.plan.user_workspace)
                for region in self.plan.regions:
                    file.seek(region.offset)
                    file.write(self.regions[region.name].view(np.uint8).data)
        mark_as_emulated(folder, [folder / f"{name}.bin" for name in names])


def emulate(bundle: Bundle, *, order: int | None = None, fault: Fault | None = None) -> Emulation:
    """Run the operator's `step` over its own plan. `order` seeds a shuffle of the cores; `fault` injects a bug."""
    plan = runnable_plan(bundle.case)
    check_memory_to_emulate(bundle.case)
    outputs = _outputs_at_launch(bundle, plan)
    if fault is None:
        return _run(bundle, plan, outputs, order=order)
    with bundle.case.with_error_location():
        injector = Injector(fault, plan)
        injector.prepare(outputs)
    emulation = _run(bundle, plan, outputs, order=order, hook=injector, cores=injector.running)
    if not injector.fired:
        raise FaultMissed(f"case {bundle.name}: fault {fault} changes no store. `npuverify plan` shows cores and tiles")
    return emulation


def replay(bundle: Bundle, hook: Hook, cores: Collection[int] | None = None) -> None:
    """Show `hook` the stores of a correct launch, on `cores` alone if given."""
    plan = runnable_plan(bundle.case)
    _run(bundle, plan, _outputs_at_launch(bundle, plan), hook=hook, cores=cores)


def runnable_plan(case: Case) -> Plan:
    with case.with_error_location():
        case.operator.require_emulator("emulation")
    errors = [hazard for hazard in tiler_hazards(case) if hazard.is_error]
    if errors:
        raise HazardError(case.name, errors)
    return case.tiler_plan()


def write_tensor(file: Path, values: np.ndarray, spec: Spec | None) -> None:
    """Write it as the device holds it: in its layout, and with small types packed."""
    spec = spec or Spec(values.dtype.name, values.shape)
    file.write_bytes(to_device(to_stored(values, spec), spec.type).data)


def clear_for_emulation(folder: Path, tensors: Iterable[str]) -> None:
    """Remove what an earlier emulation wrote. Refuse the folder if another dump of these tensors is in the way."""
    place = folder.resolve()
    if (place.name in ("input", "output") and (place.parent / GOLDEN).exists()) or (place / MANIFEST).exists():
        raise InputError(f"{folder}: is part of a bundle, whose goldens a dump could overwrite. Choose another folder")
    for file in (folder / f"{name}.bin" for name in tensors):
        if (file.exists() or file.is_symlink()) and not is_emulated(file):
            raise InputError(
                f"{file}: exists and is not as the emulator wrote it. It may be a device's dump, so it is left alone. "
                "Remove it, or choose another folder"
            )
    for file in filter(is_emulated, list(folder.glob("*.bin"))):
        file.unlink()


def _outputs_at_launch(bundle: Bundle, plan: Plan) -> dict[str, np.ndarray]:
    """Each has its full capacity. One that is written in place holds its input."""
    outputs = blank_outputs(plan, bundle.case.output_specs)
    return outputs | {name: target.before.load().copy() for name, target in bundle.outputs.items() if target.before}


def _run(
    bundle: Bundle,
    plan: Plan,
    outputs: dict[str, np.ndarray],
    *,
    order: int | None = None,
    hook: Hook | None = None,
    cores: Collection[int] | None = None,
) -> Emulation:
    case = bundle.case
    run_tile = case.operator.require_emulator("emulation")(case.call)

    def step(core: Core, tile: Tile) -> None:
        if cores is None or tile.core in cores:
            run_tile(core, tile)

    inputs = {name: source.load() for name, source in bundle.inputs.items()}
    has_maps = bool(bundle.input_specs.keys() - inputs.keys())
    with case.wrap_user_errors():
        maps = case.operator.derived(case.call, inputs) if has_maps else {}
        written, regions = launch(plan, step, {**inputs, **maps}, outputs, order=order, hook=hook)
    return Emulation(plan, written, regions, case.output_specs)
