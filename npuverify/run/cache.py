"""Bundles kept between runs.

A run works on its own checked copy, which no launcher or other job can damage. Only goldens that npuverify's own code
makes are kept. A user's code may read anything, so no key could vouch for it.
"""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from npuverify.bundle.model import MANIFEST, Bundle
from npuverify.bundle.read import open_bundle
from npuverify.bundle.write import write_bundle
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.files import check_disk
from npuverify.operators.registry import BUILT_IN
from npuverify.run.digests import bundle_key
from npuverify.run.generate.budget import check_memory, disk_needed
from npuverify.run.generate.build import build_into


def load_or_generate(case: Case, folder: Path, cache: Path | None, dense_maps: bool = False) -> tuple[Bundle, bool]:
    """Put the case's bundle in the new folder `folder`. Return it, and whether it came from the cache."""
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


def write_and_reopen(bundle: Bundle, folder: Path, dense_maps: bool) -> Bundle:
    """The bundle that is returned reads from disk, so the memory is free for the launch."""
    write_bundle(bundle, folder, dense_maps=dense_maps)
    return _open_whole(folder, bundle.case)


def _copy_out(entry: Path, folder: Path, case: Case) -> Bundle | None:
    """A damaged entry is removed, and counts as absent."""
    if not entry.exists():
        return None
    with suppress(InputError, OSError, ValueError):
        shutil.copytree(entry, folder)
        return _open_whole(folder, case)
    shutil.rmtree(folder, ignore_errors=True)
    with TemporaryDirectory(prefix=".draft-", dir=entry.parent) as draft, suppress(FileNotFoundError):
        entry.rename(Path(draft, "damaged"))  # In one step, so that no other job copies half of it.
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
