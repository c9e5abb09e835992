"""Another Python process that calls functions for this one, so that a crash or a hang costs only one call."""

import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from math import inf
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from npuverify.core.errors import InputError
from npuverify.core.machine import python_running
from npuverify.run.launchers.process import ended_with, guarded_process, timed_out

Result = TypeVar("Result")

LIFE_CHECK_SECONDS = 0.2
SECONDS_TO_EXIT = 20


class Worker:
    """The process starts with the first call, and again with the first call after it has ended.

    Functions, arguments and results are pickled. An InputError of the function is raised here, and the process lives
    on. If the process dies or runs out of time, all that it started is ended too, and the call raises LaunchError.
    """

    def __init__(
        self, who: str, *, cwd: Path | None = None, log: Path | None = None, variables: Mapping[str, str] | None = None
    ) -> None:
        """`who` names it in messages. Without a `log`, it prints where this process does."""
        self.who = who
        self.cwd = cwd or Path.cwd()
        self.log = log
        self.variables = variables or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    def call(self, function: Callable[..., Result], *arguments: object, timeout: float | None = None) -> Result:
        self.submit(function, *arguments)
        return self.result(timeout)

    def submit(self, function: Callable[..., object], *arguments: object) -> None:
        """Begin a call, whose `result` must be taken before the next."""
        if self._has_ended():
            self._start()
        with suppress(ConnectionError):  # It has died, which `result` reports.
            self._pipe.send((function, arguments))

    def result(self, timeout: float | None = None) -> Any:
        try:
            answer = self._receive(timeout)
        except BaseException:  # After Ctrl-C too, the call must not go on.
            self.kill()
            raise
        if isinstance(answer, InputError):
            raise answer
        return answer

    def dismiss(self) -> None:
        """Tell an idle worker to exit, without waiting for that."""
        if self._process:
            self._pipe.close()

    def close(self) -> None:
        """Let it run its exit handlers first. That is where torch_npu shuts the device down."""
        self.dismiss()
        try:
            if self._process:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(SECONDS_TO_EXIT)
        finally:
            self.kill()

    def kill(self) -> None:
        self._process = None
        self._cleanup.close()

    def _has_ended(self) -> bool:
        """A child of the worker may hold the pipe open after the worker has died, so the pipe cannot tell."""
        return self._process is None or self._process.poll() is not None

    def _start(self) -> None:
        self.kill()
        self._pipe, theirs = Pipe()
        self._cleanup.enter_context(self._pipe)
        with theirs:
            arguments = [*python_running(__name__), str(theirs.fileno())]
            self._process = self._cleanup.enter_context(
                guarded_process(
                    arguments, cwd=self.cwd, log=self.log, variables=self.variables, pass_fds=[theirs.fileno()]
                )
            )

    def _receive(self, timeout: float | None) -> Any:
        assert self._process is not None
        deadline = time.monotonic() + (timeout or inf)
        while True:
            has_ended = self._has_ended()
            if self._pipe.poll(min(LIFE_CHECK_SECONDS, max(0, deadline - time.monotonic()))):
                with suppress(EOFError, OSError):
                    return self._pipe.recv()
                with suppress(subprocess.TimeoutExpired):  # It has closed the pipe on its way out.
                    self._process.wait(LIFE_CHECK_SECONDS)
            if has_ended:
                raise ended_with(self.who, self._process.wait())
            if time.monotonic() >= deadline:
                raise timed_out(self.who, timeout)


def wait_for_any(workers: Collection[Worker]) -> list[Worker]:
    """Wait until a call has ended, and return the workers whose `result` can be taken."""
    while True:
        ready = wait([worker._pipe for worker in workers], LIFE_CHECK_SECONDS)
        if done := [worker for worker in workers if worker._pipe in ready or worker._has_ended()]:
            return done


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, arguments = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            pipe.send(function(*arguments))
        except InputError as error:
            pipe.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
