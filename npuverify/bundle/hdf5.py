"""golden.h5: a whole bundle in one file. docs/internals.md lists what it holds."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from npuverify.bundle.manifest import (
    Manifest,
    StoredSpec,
    restore_hazard,
    restore_header,
    restore_spec,
    restore_warning,
)
from npuverify.bundle.model import Bundle
from npuverify.bundle.seal import SEAL_BYTES, make_seal
from npuverify.bundle.skeleton import Skeleton, Slot
from npuverify.bundle.stored_plan import StoredPlan, restore_plan, store_plan
from npuverify.cases.model import Case
from npuverify.core.dtypes import dtype_of
from npuverify.core.files import write_chunks
from npuverify.core.source import ArraySource, FileSource, Source, Stamp
from npuverify.core.target import PatternLimits, Selection, Target
from npuverify.core.tensor import Spec
from npuverify.tiling.plan import Region


def as_json(record: object) -> Any:
    """Plain data for Python's own encoder, which keeps NaN and the infinities."""
    return msgspec.to_builtins(record, enc_hook=lambda number: number.tolist())


class Writer:
    def __init__(self, path: Path, bundle_folder: Path) -> None:
        self.path = path
        self._bundle_folder = bundle_folder
        self._skeleton = Skeleton(user_block=SEAL_BYTES)
        self._reserved: dict[str, Slot] = {}
        path.touch()

    def reserve(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Slot:
        """A dataset that the caller fills before `finish`. If the disk is full, another thread may ask again."""
        if name in self._reserved:
            return self._reserved[name]
        dataset = self._skeleton.reserve(name, _stored_as(dtype), shape)
        dataset.attrs["dtype"] = dtype_of(dtype).name
        offset = dataset.id.get_offset()
        slot = Slot(path=self.path, offset=offset, dtype=dtype, shape=shape, bundle_folder=self._bundle_folder)
        self._reserved[name] = slot
        slot.write(dataset.size - 1, np.zeros(1, dtype))  # The file must reach so far, whichever blocks are written.
        return slot

    def finish(self, bundle: Bundle, manifest: Manifest) -> None:
        """Write all of the bundle that has no room reserved, and seal the file."""
        layout = self._skeleton.file
        layout.attrs["format"] = manifest.format
        for name, record in {"manifest": manifest, "plan": bundle.plan and store_plan(bundle.plan)}.items():
            layout.create_dataset(name, data=json.dumps(as_json(record)), track_times=False)
        for name, source in bundle.inputs.items():
            self._add_tensor(f"input/{name}", source)
        for name, target in bundle.outputs.items():
            self._add_target(f"expected/{name}", target)
        for name, target in bundle.regions.items():
            self._add_target(f"workspace/{name}", target)
        for name in list(self._reserved):
            self._give_up(name)
        with self.path.open("r+b") as file:
            file.seek(SEAL_BYTES)
            digest = write_chunks(file, self._skeleton.pieces())
            file.seek(0)
            file.write(make_seal(manifest.format, digest))

    def _add_tensor(self, name: str, source: Source) -> None:
        if name in self._reserved and self._reserved[name].holds(source):
            del self._reserved[name]
            return
        if name in self._reserved:
            self._give_up(name)
        dataset = self._skeleton.add(name, source, _stored_as(source.dtype))
        dataset.attrs["dtype"] = dtype_of(source.dtype).name

    def _give_up(self, name: str) -> None:
        """What the blocks have written is not wanted after all, as when the reference turns out to lose its digits."""
        del self._reserved[name]
        self._skeleton.file.move(name, f"unused/{name}")

    def _add_target(self, name: str, target: Target) -> None:
        parts = {"value": target.value, "bound": target.bound, "mask": target.mask, "defined": target.defined}
        parts |= {"strict_bound": target.strict_bound, "own": target.own, "copies": target.copies}
        if target.runs is not None:
            parts["runs"] = ArraySource(target.runs)
        if target.alternatives is not None:
            parts["alternative_index"] = ArraySource(target.alternatives[0])
            parts["alternative_value"] = ArraySource(target.alternatives[1])
        for part, source in parts.items():
            if source is not None:
                self._add_tensor(f"{name}/{part}", source)
        attributes = self._skeleton.file[name].attrs
        attributes["any_nonfinite"] = target.any_nonfinite
        attributes["estimated"] = target.estimated
        attributes["method"] = target.method
        attributes["fallback_reason"] = target.fallback_reason
        attributes["rms"] = target.rms or 0.0
        if target.fault:
            attributes["reference_fault"] = target.fault
        if target.pattern:
            attributes["pattern"] = json.dumps(as_json(target.pattern()))


def _stored_as(dtype: np.dtype) -> np.dtype:
    record = dtype_of(dtype)
    return np.dtype(record.bits_stored_as or record.name)


class Reader:
    """It makes the bundle of an open golden.h5. Its tensors stay on disk."""

    def __init__(self, file: Any, path: Path, stamp: Stamp) -> None:
        self._file = file
        self._path = path
        self._stamp = stamp
        self.manifest_json = json.loads(file["manifest"][()])

    def bundle(self) -> Bundle:
        manifest = msgspec.convert(self.manifest_json, Manifest, strict=False)
        stored_plan = msgspec.convert(json.loads(self._file["plan"][()]), StoredPlan | None, strict=False)
        plan = restore_plan(stored_plan) if stored_plan else None
        stored_inputs = self._file.get("input", {})  # all but the dense maps
        inputs = {name: self._tensor(stored_inputs[name]) for name in manifest.inputs if name in stored_inputs}
        stored_regions = self._file.get("workspace", {})
        regions = [region for region in (plan.regions if plan else ()) if region.name in stored_regions]
        return Bundle(
            case=Case.from_dict(manifest.case),
            operator=manifest.operator,
            input_specs={name: restore_spec(spec) for name, spec in manifest.inputs.items()},
            inputs=inputs,
            outputs={name: self._output(name, spec, inputs) for name, spec in manifest.outputs.items()},
            regions={region.name: self._region(region) for region in regions},
            plan=plan,
            hazards=[restore_hazard(hazard) for hazard in manifest.hazards],
            path=self._path,
            warnings=[restore_warning(warning) for warning in manifest.warnings],
            header=restore_header(manifest.tiling_struct) if manifest.tiling_struct else None,
            scratch=tuple(manifest.scratch),
        )

    def _output(self, name: str, stored: StoredSpec, inputs: Mapping[str, Source]) -> Target:
        target = self._target(self._file[f"expected/{name}"], name, restore_spec(stored))
        target = replace(target, unordered=stored.unordered)
        if stored.in_place:
            target = replace(target, before=inputs[name])
        if stored.indices:
            into = stored.indices.into
            target = replace(target, selects_from=Selection(input=into, values=inputs[into], axis=stored.indices.axis))
        return target

    def _region(self, region: Region) -> Target:
        group = self._file[f"workspace/{region.name}"]
        return self._target(group, region.name, Spec(region.dtype, group["value"].shape))

    def _target(self, group: Any, name: str, spec: Spec) -> Target:
        parts = {part: self._tensor(dataset) for part, dataset in group.items()}
        alternatives = None
        if "alternative_index" in parts:
            alternatives = parts["alternative_index"].load(), parts["alternative_value"].load()
        format_1_method = "estimated" if group.attrs["estimated"] else "declared"
        return Target(
            name=name,
            spec=spec,
            value=parts["value"],
            bound=parts.get("bound"),
            alternatives=alternatives,
            rms=float(group.attrs["rms"]) or None,
            any_nonfinite=bool(group.attrs["any_nonfinite"]),
            method=group.attrs.get("method", format_1_method),
            fallback_reason=group.attrs.get("fallback_reason", ""),
            runs=parts["runs"].load() if "runs" in parts else None,
            mask=parts.get("mask"),
            defined=parts.get("defined"),
            strict_bound=parts.get("strict_bound"),
            own=parts.get("own"),
            copies=parts.get("copies"),
            fault=group.attrs.get("reference_fault"),
            pattern=partial(PatternLimits, **json.loads(group.attrs["pattern"])) if "pattern" in group.attrs else None,
        )

    def _tensor(self, dataset: Any) -> Source:
        dtype = dtype_of(dataset.attrs["dtype"]).numpy
        return FileSource(self._path, dtype, dataset.shape, dataset.id.get_offset() or 0, self._stamp)
