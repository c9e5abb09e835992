"""The work folder, in which each case has a folder for its golden, its dumps and its logs."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.run.locks import any_lock

HOME = Path(".npuverify")
MARK = ".npuverify-gate"
TENSORS = r"golden|dump\d+|\.npuverify-draft-\w+"
LOGS = r"dump\d+\.log"


def make_folder(folder: Path) -> Path:
    """Absolute, since a worker may run elsewhere."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder.parent / ".gitignore"
    if folder.parent.name == HOME.name and not ignore.exists():
        ignore.write_text("*\n")
    return folder.absolute()


@contextmanager
def case_folder(folder: Path) -> Iterator[None]:
    """Cleared of the last run and locked, so that two jobs never judge each other's dumps."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / MARK).exists():
        raise InputError(f"{folder}: was not made by `npuverify gate`, so it is left alone. Choose another -o")
    with any_lock([folder / MARK]):
        remove(folder, f"{TENSORS}|{LOGS}")
        yield


def remove(folder: Path, names: str) -> None:
    for path in [path for path in folder.iterdir() if re.fullmatch(names, path.name)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def device_slot(work: Path, slots: int) -> AbstractContextManager[int]:
    """Wait for one of `slots` locks, which every process that uses this work folder competes for."""
    return any_lock([work / f".device{slot}" for slot in range(slots)])
