"""A process of the user's, which leaves nothing running behind it."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from npuverify.core.errors import InputError
from npuverify.run.launchers.interface import LaunchError

BARE_PYTHON = [sys.executable, "-I", "-S"]
GUARD = [*BARE_PYTHON, str(Path(__file__).with_name("guard.py"))]
STARTER = [*BARE_PYTHON, str(Path(__file__).with_name("starter.py"))]


@contextmanager
def guarded_process(
    arguments: Sequence[str], *, cwd: Path, log: Path | None, variables: Mapping[str, str], pass_fds: Sequence[int] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """On the way out, it and all that it started are ended: nothing may write to a dump while that is judged."""
    process = None
    with (
        log.open("ab") if log else nullcontext() as output,
        subprocess.Popen(GUARD, stdin=subprocess.PIPE, start_new_session=True) as guard,
    ):
        assert guard.stdin is not None
        try:
            process = _start(
                arguments, cwd=cwd, output=output, variables=variables, pass_fds=pass_fds, to_guard=guard.stdin.fileno()
            )
            yield process
        finally:
            guard.communicate()
            if process:
                process.poll()


def _start(
    arguments: Sequence[str],
    *,
    cwd: Path,
    output: BinaryIO | None,
    variables: Mapping[str, str],
    pass_fds: Sequence[int],
    to_guard: int,
) -> subprocess.Popen[bytes]:
    """The starter holds the guard's input from its first moment, so the guard cannot end before it knows of it."""
    if not arguments[0]:  # a placeholder can be empty
        raise _cannot_start("", "the name is empty. Accepted: a program on PATH, or a path such as ./harness")
    from_starter, to_parent = os.pipe()
    with os.fdopen(from_starter, "rb") as errors:
        try:
            process = subprocess.Popen(
                [*STARTER, str(to_guard), str(to_parent), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env={**os.environ, **variables},
                pass_fds=[to_guard, to_parent, *pass_fds],
                start_new_session=True,
            )
        except OSError as error:
            raise _cannot_start(arguments[0], error.strerror) from None
        finally:
            os.close(to_parent)
        error_number = errors.read()
    if error_number:
        process.wait()
        raise _cannot_start(arguments[0], os.strerror(int(error_number)))
    return process


def _cannot_start(program: str, reason: str | None) -> InputError:
    return InputError(f"--run: cannot start {program!r}: {reason}")


def wait_for_success(process: subprocess.Popen[bytes], timeout: float | None, who: str) -> None:
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise timed_out(who, timeout) from None
    if status != 0:
        raise ended_with(who, status)


def timed_out(who: str, timeout: float | None) -> LaunchError:
    return LaunchError(f"{who} timed out after {timeout:g} s", "timeout")


def ended_with(who: str, status: int) -> LaunchError:
    if status < 0:
        return LaunchError(f"{who} was killed by signal {-status} ({signal.strsignal(-status)})")
    return LaunchError(f"{who} exited with status {status}")
