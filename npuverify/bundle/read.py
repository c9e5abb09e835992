"""Finding and opening bundles. Every byte is checked first: a damaged bundle gives an error, never a verdict."""

import json
import re
from contextlib import suppress
from os import PathLike
from pathlib import Path

import h5py

from npuverify.bundle import hdf5
from npuverify.bundle.model import GOLDEN, MANIFEST, Bundle
from npuverify.bundle.seal import check_seal
from npuverify.core.errors import InputError
from npuverify.core.files import checksum, naming_os_errors
from npuverify.core.source import Stamp
from npuverify.core.threads import thread_map


def is_bundle(path: Path) -> bool:
    """Whole or not."""
    marked = (path / GOLDEN).exists() or (path / MANIFEST).exists()
    return marked or ((path / "input").is_dir() and (path / "output").is_dir())


def find_bundles(golden: Path) -> list[Path]:
    """`golden` itself, if it is a bundle or a golden.h5, or else the bundles in it."""
    if not golden.exists():
        raise InputError(f"{golden}: no such file or folder. `npuverify gen` writes bundles")
    if golden.is_file() or is_bundle(golden):
        return [golden]
    found = [path for path in sorted(golden.iterdir()) if not path.name.startswith(".") and is_bundle(path)]
    if not found:
        raise InputError(f"{golden}: holds no bundle. `npuverify gen` writes them")
    return found


def open_bundle(path: str | PathLike[str]) -> Bundle:
    """The path is a bundle's folder, or its golden.h5 alone."""
    if not isinstance(path, str | PathLike):
        raise InputError(
            f"path is a {type(path).__name__}. Accepted: the path of a bundle's folder, or of its {GOLDEN}"
        )
    path = Path(path)
    with naming_os_errors(path):
        return _open(path)


def _open(path: Path) -> Bundle:
    golden = path / GOLDEN if path.is_dir() else path
    if not golden.is_file():
        raise InputError(f"{golden}: no such file, so this is not a whole bundle. `npuverify gen` writes one")
    stamp = Stamp.of(golden)
    listed = _manifest(path / MANIFEST) if (path / MANIFEST).exists() else {}
    checksums = listed.pop("xxh3", {})

    def check(file: Path) -> None:
        if file is golden:
            check_seal(golden)
        elif file.is_file() and checksum(file) != checksums[file.relative_to(path).as_posix()]:
            raise InputError(
                f"{file}: damaged or overwritten: its checksum does not match the manifest. Generate it again"
            )

    files = [golden, *(path / name for name in checksums)]
    thread_map(check, files, "checking the bundle", nbytes=stamp.size)
    with h5py.File(golden, "r", locking=False) as file:
        if Stamp.of(golden) != stamp:
            raise InputError(f"{golden}: was replaced while it was being checked. Open it again")
        reader = hdf5.Reader(file, golden, stamp)
        bundle = reader.bundle()
    if listed and json.dumps(listed, sort_keys=True) != json.dumps(reader.manifest_json, sort_keys=True):
        raise InputError(f"{path / MANIFEST}: edited, or not of this {GOLDEN}. Change the case and generate it again")
    return bundle


def _manifest(file: Path) -> dict:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        listed = json.loads(file.read_bytes())
        if listed["format"] and all(re.fullmatch(r"(\w+/)?\w+\.bin", name) for name, _ in listed["xxh3"].items()):
            return listed
    raise InputError(f"{file}: damaged, or not a manifest of npuverify. Generate the bundle again")
