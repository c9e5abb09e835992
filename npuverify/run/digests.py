"""Digests that say whether a case is still the same: for a baseline, for the cache and for a worker."""

import json
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from npuverify.cases.model import Case, read_tiling_header
from npuverify.core.files import checksum
from npuverify.core.tolerance import Tolerance
from npuverify.dumps.loose import locate
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import PACKAGE, file_and_name, loaded_file

DEFINITION_DIGITS = 16


def definition(case: Case, settings: Mapping[str, Any]) -> str:
    """This covers all that a case's error level depends on. Baselines store it, so it must never change."""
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


def bundle_key(case: Case, dense_maps: bool) -> str:
    """This covers all that the bundle of a built-in operator depends on."""
    described = case.as_dict() | {"inputs": _inputs(case)}
    if case.tiling_header:
        described["tiling_header"] = repr(read_tiling_header(case))
    return _digest([described, _own_code(), sys.version, np.__version__, _installed_packages(), dense_maps])


def code_digest(case: Case) -> str:
    """This covers npuverify's own files, and what the user's files ran as they were loaded."""
    files = [case.operator.file]
    if case.prepare:
        function_in_file(case.prepare)  # a worker has not loaded it yet
        files.append(file_and_name(case.prepare)[0])
    own = [loaded.digest_when_loaded for loaded in map(loaded_file, files) if loaded]
    return _digest([_own_code(), own])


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
