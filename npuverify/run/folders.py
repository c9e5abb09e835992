"""The work folder, in which each case has a folder for its golden, its dumps and its logs, and the locks on those.

The system drops a lock when its holder dies, so none is ever left stale. The package filelock is no help on a file
system without locks: it either raises, or deletes the lock file, which here also marks a case's folder.
"""

import errno
import fcntl
import re
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import xxhash

from npuverify.core.errors import InputError

HOME = Path(".npuverify")
MARK = ".npuverify-gate"
TENSORS = r"golden|dump\d+|\.npuverify-draft-\w+"
LOGS = r"dump\d+\.log"

RETRY_SECONDS = 0.02
NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def make_folder(folder: Path) -> Path:
    """The path that is returned is absolute, since a worker may run elsewhere."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder.parent / ".gitignore"
    if folder.parent.name == HOME.name and not ignore.exists():
        ignore.write_text("*\n")
    return folder.absolute()


@contextmanager
def case_folder(folder: Path) -> Iterator[None]:
    """Lock the folder and clear it of the last run, so that two jobs never judge each other's dumps."""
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


@contextmanager
def any_lock(files: Sequence[Path]) -> Iterator[int]:
    """Wait for a lock on one of these files, which are made if need be, and give its position."""
    while True:
        for position, file in enumerate(files):
            with ExitStack() as held:
                if _try_to_lock(file, held):
                    yield position
                    return
        time.sleep(RETRY_SECONDS)


def _try_to_lock(file: Path, held: ExitStack) -> bool:
    opened = held.enter_context(file.open("a"))
    try:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in NO_LOCKS_HERE:
            raise
        return _try_to_lock_on_this_machine(file, held)
    return True


def _try_to_lock_on_this_machine(file: Path, held: ExitStack) -> bool:
    """This serves NFS without lockd. Only one process can bind a name in Linux's abstract namespace."""
    name = b"\0npuverify-" + xxhash.xxh3_128_hexdigest(bytes(file.resolve())).encode()
    try:
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
