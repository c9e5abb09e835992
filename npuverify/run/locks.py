"""Locks between processes. The system drops one when its holder dies, so none is ever left stale."""

import errno
import fcntl
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xxhash

RETRY_SECONDS = 0.02
NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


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
    """For NFS without lockd, and its like. Only one process can bind a name in Linux's abstract namespace."""
    name = b"\0npuverify-" + xxhash.xxh3_128_hexdigest(bytes(file.resolve())).encode()
    try:
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
