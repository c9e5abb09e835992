"""Bundles kept between runs, and the digests that say whether a case is still the same.

A run works on its own checked copy, which no launcher or other job can damage. Only goldens that npuverify's own code
makes are kept. A user's code may read anything, so no key could vouch for it.
"""

import json
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xxhash

from npuverify.bundle.model import MANIFEST, Bundle
from npuverify.bundle.read import open_bundle
from npuverify.bundle.write import write_bundle
from npuverify.cases.model import Case, read_tiling_header
from npuverify.core.errors import InputError
from npuverify.core.files import check_disk, checksum
from npuverify.core.tolerance import Tolerance
from npuverify.dumps.loose import locate
from npuverify.operators.registry import BUILT_IN, function_in_file
from npuverify.operators.user_code import PACKAGE, file_and_name, loaded_file
from npuverify.run.generate.budget import check_memory, disk_needed
from npuverify.run.generate.build import build_into

DEFINITION_DIGITS = 16


def load_or_generate(case: Case, folder: Path, cache: Path | None, dense_maps: bool = False) -> tuple[Bundle, bool]:
    """The case's bundle in the new folder `folder`, and whether it came from the cache."""
    check_memory(case)
    check_disk(disk_needed(case), folder)
    is_own_code = case.op in BUILT_IN and case.prepare is None
    entry = cache / bundle_key(case, dense_maps) if cache and is_own_code else None
    cached = _copy_out(entry, folder, case) if entry else None
    if cached:
        return cached, True
    build_into(case, folder, dense_maps=dense_maps)
    bundle = _open_whole(folder, case)
    if entry and entry.name == bundle_key(case, dense_maps):  # unless an input file changed meanwhile
        _publish(folder, entry)
    return bundle, False


def written(bundle: Bundle, folder: Path, dense_maps: bool) -> Bundle:
    """The same bundle, on disk, so that its memory is free for the launch."""
    write_bundle(bundle, folder, dense_maps=dense_maps)
    return _open_whole(folder, bundle.case)


def _copy_out(entry: Path, folder: Path, case: Case) -> Bundle | None:
    """None if there is no such entry. One that is damaged is removed."""
    if not entry.exists():
        return None
    with suppress(InputError, OSError, ValueError):
        shutil.copytree(entry, folder)
        return _open_whole(folder, case)
    shutil.rmtree(folder, ignore_errors=True)
    _withdraw(entry)
    return None


def _open_whole(folder: Path, case: Case) -> Bundle:
    """A verdict needs only golden.h5, but a harness needs every file."""
    bundle = open_bundle(folder)
    listed = json.loads((folder / MANIFEST).read_bytes())["xxh3"]
    if bundle.name != case.name or not all((folder / name).is_file() for name in listed):
        raise InputError(f"{folder}: is not the whole bundle of case {case.name}")
    return replace(bundle, case=case)


def _publish(folder: Path, entry: Path) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=entry.parent) as draft:
        copy = shutil.copytree(folder, Path(draft, "new"))
        with suppress(OSError):  # another job was first, and a rename never replaces a folder that holds files
            copy.rename(entry)


def _withdraw(entry: Path) -> None:
    with TemporaryDirectory(prefix=".draft-", dir=entry.parent) as draft, suppress(FileNotFoundError):
        entry.rename(Path(draft, "damaged"))


def code_digest(case: Case) -> str:
    """Of npuverify's own files, and of what the user's files ran as they were loaded."""
    if case.prepare:
        function_in_file(case.prepare)  # a worker has not loaded it yet
    own = [loaded.digest_when_loaded for loaded in map(loaded_file, _user_files(case)) if loaded]
    return _digest([_own_code(), own])


def bundle_key(case: Case, dense_maps: bool) -> str:
    """All that the bundle of a built-in operator depends on."""
    described = case.as_dict() | {"inputs": _inputs(case)}
    if case.tiling_header:
        described["tiling_header"] = repr(read_tiling_header(case))
    return _digest([described, _own_code(), sys.version, np.__version__, _installed_packages(), dense_maps])


def definition(case: Case, settings: Mapping[str, Any]) -> str:
    """All that a case's error level depends on. Baselines store this, so for a stored case it must never change."""
    limits = {name: _limits(case.tolerance_of(name), settings) for name in case.declared_output_specs}
    parts = [case.operator.name, case.dtype, case.shape, case.platform, case.seed, case.tiling, _inputs(case), limits]
    data = case.as_dict()
    if case.operator.is_function:
        tolerances = {"": case.default_tolerance, **case.tolerance}
        parts.append({name: _limits(tolerance, settings) for name, tolerance in tolerances.items()})
        parts.append({name: [spec.dtype, spec.shape, spec.layout] for name, spec in case.input_specs.items()})
        parts += [data.get(key) for key in ("attrs", "outputs", "arrays")]
    if "precision" in data:
        parts.append(data["precision"])
    if case.prepare:
        parts.append(Path(case.prepare).name)
    return _digest(parts)[:DEFINITION_DIGITS]


def _user_files(case: Case) -> list[Path]:
    return [case.operator.file, *([file_and_name(case.prepare)[0]] if case.prepare else [])]


@cache
def _own_code() -> str:
    return _digest(sorted((file.name, checksum(file)) for file in PACKAGE.rglob("*.py")))


@cache
def _installed_packages() -> str:
    """An installer lists a package's files with their hashes, so this also sees a rebuild of the same version."""
    records = [record for folder in sys.path for record in Path(folder).glob("*.dist-info/RECORD")]
    others = [found.name for folder in sys.path for found in Path(folder).glob("*.*-info")]
    return _digest([sorted(others), sorted(checksum(record) for record in records)])


def _limits(tolerance: Tolerance, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Where another implementation's dump lies is no part of the rule."""
    return {name: value for name, value in tolerance.overridden(**settings).settings().items() if name != "third"}


def _inputs(case: Case) -> dict[str, Any]:
    """A file counts by its bytes, wherever it lies."""
    inputs: dict[str, Any] = dict(case.inputs)
    for name, given in case.inputs.items():
        if "file" in given:
            with case.with_error_location():
                path, entry = locate(given["file"], [Path()])
            inputs[name] = [path.suffix, entry, checksum(path)]
    return inputs


def _digest(data: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(data, sort_keys=True).encode())
