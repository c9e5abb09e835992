"""Files that appear whole or not at all, and their checksums."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from npuverify.core import words
from npuverify.core.errors import InputError

READ_BYTES = 1 << 19  # they are still in cache when they are hashed
MAX_WRITE_BYTES = 1 << 20  # a larger write takes huge pages, which a virtual machine is slow to get


def is_stream(path: Path) -> bool:
    """Such as a pipe, or /dev/stdout even while that leads to a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")) or (path.exists() and not path.is_file())


def write_text(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a failure leaves the old file."""
    with naming_os_errors(path, "cannot be written"):
        if is_stream(path):
            with path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(text)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".npuverify-{os.getpid()}.partial")
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def checksum(path: Path, skip: int = 0) -> str:
    """XXH3-64 of the file from byte `skip` on, as `xxhsum -H3` prints it."""
    digest = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as file:
        file.seek(skip)
        _read_into_digest(file, digest, sys.maxsize)
    return digest.hexdigest()


def _read_into_digest(file: Any, digest: xxhash.xxh3_64, nbytes: int) -> None:
    """The next `nbytes` bytes, or as many as there are."""
    buffer = memoryview(bytearray(READ_BYTES))
    while count := file.readinto(buffer[:nbytes]):
        digest.update(buffer[:count])
        nbytes -= count


def check_disk(nbytes: int, folder: Path) -> None:
    import shutil  # it loads three compressors, which `plan` does not wait for

    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if nbytes > free:
        raise InputError(f"{folder}: the disk has {words.size(free)} free, and {words.size(nbytes)} are needed")


@contextmanager
def naming_os_errors(path: Path, problem: str = "cannot be read") -> Iterator[None]:
    """Turn an OSError into an InputError about `path`, since a failed read or write does not name its file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {problem}: {error.strerror or error}") from None


def write_chunks(file: BinaryIO, chunks: Iterable[Any]) -> str:
    """Write flat arrays one after another, and return the checksum of all bytes.

    A number in place of an array stands for that many bytes which the file holds already.
    """
    digest = xxhash.xxh3_64()
    for chunk in chunks:
        if isinstance(chunk, int):
            _read_into_digest(file, digest, chunk)
        else:
            digest.update(chunk.view("uint8").data)
            write_array(file, chunk)
    return digest.hexdigest()


def write_array(file: BinaryIO, array: Any) -> None:
    raw = array.ravel().view("uint8").data
    for start in range(0, len(raw), MAX_WRITE_BYTES):
        file.write(raw[start : start + MAX_WRITE_BYTES])
