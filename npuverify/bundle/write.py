"""Writing a bundle: the raw files for a harness, golden.h5 for a verdict, and the manifest.

Its folder is made under a hidden name, so that it appears whole or not at all.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from npuverify.bundle import hdf5
from npuverify.bundle.manifest import manifest_of
from npuverify.bundle.model import GOLDEN, MANIFEST, TILING, Bundle
from npuverify.bundle.skeleton import Slot
from npuverify.core.errors import InputError
from npuverify.core.files import check_disk, checksum, naming_os_errors, write_chunks
from npuverify.core.layouts import to_stored
from npuverify.core.packing import to_device
from npuverify.core.source import CHUNK, chunks_of
from npuverify.core.tensor import Spec
from npuverify.core.threads import slices, thread_map

LARGEST_MAP_UNASKED = 16_000_000  # bytes

DRAFT = ".npuverify-draft-"
ABANDONED_AFTER = 24 * 3600  # seconds; a younger draft may belong to a job that is still running


def write_bundle(bundle: Bundle, folder: Path, *, dense_maps: bool = False) -> None:
    """`dense_maps` also writes those derived maps that are over 16 MB."""
    with writing(folder) as writer:
        writer.finish(bundle, dense_maps=dense_maps)


@contextmanager
def writing(folder: Path) -> Iterator["BundleWriter"]:
    """The bundle takes the place of `folder` at the end, if all goes well."""
    with naming_os_errors(folder, "cannot be written"), draft_of(folder) as draft:
        yield BundleWriter(folder, draft.absolute())


class BundleWriter:
    """Large tensors may be written first, into room that is reserved for them. `finish` writes all the rest."""

    def __init__(self, folder: Path, draft: Path) -> None:
        self._folder = folder
        self._draft = draft
        self._golden = hdf5.Writer(draft / GOLDEN, folder)
        self._reserved: set[str] = set()

    def reserve_raw(self, name: str, spec: Spec) -> Slot:
        """A .bin file that is the tensor's elements, as they lie in memory."""
        path = self._draft / name
        with naming_os_errors(self._folder, "cannot be written"):
            path.touch()
        self._reserved.add(name)
        return Slot(path=path, offset=0, dtype=spec.type.numpy, shape=spec.shape, bundle_folder=self._folder)

    def reserve_input(self, name: str, spec: Spec) -> Slot:
        return self._golden.reserve(f"input/{name}", spec.type.numpy, spec.shape)

    def reserve_expected(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Slot:
        """`name` is a part of an output's answer, such as "out/bound"."""
        return self._golden.reserve(f"expected/{name}", dtype, shape)

    def finish(self, bundle: Bundle, *, dense_maps: bool) -> None:
        manifest = manifest_of(bundle)
        for target in bundle.outputs.values():  # What is still to be worked out needs all the threads.
            if target.strict_bound:
                target.strict_bound.read(0, 0)
            if target.pattern:
                target.pattern()
        files = _raw_files(bundle) | _map_files(bundle, self._folder, dense_maps)
        jobs: list[Callable[[], object]] = [partial(self._golden.finish, bundle, manifest)]
        jobs += [partial(self._finish_raw, name, chunks) for name, chunks in files.items()]
        nbytes = sum(spec.nbytes for spec in [*bundle.input_specs.values(), *bundle.output_specs.values()])
        _, *checksums = thread_map(lambda job: job(), jobs, "writing", nbytes=nbytes)
        listed = hdf5.as_json(manifest) | {"xxh3": dict(zip(files, checksums))}
        (self._draft / MANIFEST).write_text(json.dumps(listed, indent=1) + "\n", encoding="utf-8")

    def _finish_raw(self, name: str, chunks: Iterator[np.ndarray]) -> str:
        """Write the file unless the blocks have, and return its checksum."""
        if name in self._reserved:
            return checksum(self._draft / name)
        with (self._draft / name).open("wb") as file:
            return write_chunks(file, chunks)


def _raw_files(bundle: Bundle) -> dict[str, Iterator[np.ndarray]]:
    files = {}
    for name, source in bundle.inputs.items():
        files[f"input/{name}.bin"] = _as_on_device(chunks_of(source), bundle.input_specs[name])
    for name, target in bundle.outputs.items():
        written = map(partial(bundle.as_written, name), chunks_of(target.value))
        files[f"output/{name}.bin"] = _as_on_device(written, target.spec)
    if bundle.plan and not bundle.plan.is_from_split:
        files[TILING] = iter([np.frombuffer(bundle.plan.struct.pack(), np.uint8)])
    return files


def _map_files(bundle: Bundle, folder: Path, dense_maps: bool) -> dict[str, Iterator[np.ndarray]]:
    files: dict[str, Iterator[np.ndarray]] = {}
    for name, sparse in bundle.maps.items():
        nbytes = bundle.input_specs[name].nbytes
        if dense_maps or nbytes <= LARGEST_MAP_UNASKED:
            check_disk(nbytes, folder)
            files[f"input/{name}.bin"] = map(sparse.dense, slices(sparse.size, CHUNK))
    return files


def _as_on_device(chunks: Iterator[np.ndarray], spec: Spec) -> Iterator[np.ndarray]:
    if spec.layout != "ND" and spec.size:
        logical = np.concatenate(list(chunks)).reshape(spec.shape)
        chunks = iter([to_stored(logical, spec)])
    for chunk in chunks:
        yield to_device(chunk, spec.type)


@contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A hidden folder that takes the place of `folder` if all goes well."""
    check_replaceable(folder)
    new_parents = [parent for parent in folder.parents if not parent.exists()]
    folder.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder.parent)
    hidden = folder.with_name(DRAFT + os.urandom(8).hex())
    try:
        for part in ("input", "output"):
            (hidden / "new" / part).mkdir(parents=True)
        yield hidden / "new"
        check_replaceable(folder)  # again, since it has been a while
        if folder.exists():
            folder.rename(hidden / "old")
        (hidden / "new").rename(folder)
    finally:
        shutil.rmtree(hidden, ignore_errors=True)
        with suppress(OSError):  # They are empty only if the bundle could not be made.
            for parent in new_parents:
                parent.rmdir()


def check_replaceable(folder: Path) -> None:
    """Only an empty folder, or a bundle with nothing of the user's in it, may be replaced."""
    if not os.path.lexists(folder):
        return
    if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        return
    ours = _own_files(folder)
    if not ours or folder.is_symlink():
        raise InputError(
            f"{folder}: exists and is not a bundle, so it is left alone. Remove it, or choose another -o or name"
        )
    for path in folder.rglob("*"):
        if path.relative_to(folder).as_posix() not in ours:
            raise InputError(
                f"{path}: is not part of the bundle around it, and replacing that would delete it. Move it out"
            )


def _own_files(folder: Path) -> set[str]:
    """What npuverify wrote there, by the manifest. Nothing, if there is no manifest of ours."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["npuverify"]:
            return {MANIFEST, GOLDEN, "input", "output", *manifest["xxh3"]}
    return set()


def _remove_abandoned(parent: Path) -> None:
    for draft in parent.glob(DRAFT + "*"):
        with suppress(FileNotFoundError):  # its owner has just finished
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                shutil.rmtree(draft, ignore_errors=True)
