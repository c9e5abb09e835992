"""A Python function of the user's as a launcher: in a worker process that lasts from case to case, or in this one."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.operators.call import Arrays
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import file_and_name, imports_of, is_path, wrap_user_errors
from npuverify.run.launchers.interface import Launch, LaunchError, check_timeout
from npuverify.run.launchers.kernel_call import Request, Results, call_kernel, write_results
from npuverify.run.launchers.placeholders import variable_name
from npuverify.run.worker import Worker

if TYPE_CHECKING:
    from npuverify.bundle.model import Bundle

MIN_SECONDS_TO_START = 120  # Importing torch and torch_npu is no part of a launch, and can be slow.

_workers: dict[tuple[int, int], tuple[UUID, Worker]] = {}  # by slot and thread, each with the run that it serves
_loaded_once = cache(function_in_file)


class KernelRaised(LaunchError):
    """The function raised a Python exception. Its worker is still alive."""


@dataclass(frozen=True)
class InProcessLauncher:
    """The function's exceptions are let through, for a test's traceback."""

    function: Callable[..., Any]
    passes_inputs = True
    is_emulator = False
    description = None

    def check(self, case: Case) -> None:
        """Any case will do: only a call shows whether the function takes its arguments."""

    def launch(self, bundle: "Bundle", launch: Launch) -> Path:
        write_results(bundle, call_kernel(self.function, Request.of(bundle)), launch.folder)
        return launch.folder


@dataclass(frozen=True, kw_only=True)
class FunctionLauncher:
    reference: str  # FILE.py:function, with an absolute path
    timeout: float | None = None  # seconds
    cwd: Path = field(default_factory=Path.cwd)  # a worker's own may differ
    run: UUID = field(default_factory=uuid4)
    passes_inputs = True
    is_emulator = False

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        if not is_path(self.reference):
            raise InputError(f"--call is {self.reference!r}. Accepted: FILE.py:function")
        file, _ = file_and_name(self.reference)
        if not file.is_file():
            raise InputError(f"--call: no such file: {file}")

    @property
    def description(self) -> str:
        return self.reference.removeprefix(f"{self.cwd}/")

    def check(self, case: Case) -> None:
        """Any case will do: only a call shows whether the function takes its arguments."""

    def launch(self, bundle: "Bundle", launch: Launch) -> Path:
        worker = self.worker(launch.slot)
        try:
            results = self.call(worker, Request.of(bundle), launch.log)
        except InputError:  # Whatever went wrong may have left the device in a bad state.
            worker.close()
            raise
        write_results(bundle, results, launch.folder)
        return launch.folder

    def worker(self, slot: int) -> Worker:
        """Each slot has a process of its own, since a process chooses its card once."""
        key = (slot, threading.get_ident())
        if key in _workers and _workers[key][0] != self.run:  # On Dask it outlives its run, and has the old kernel.
            _workers.pop(key)[1].close()
        if key not in _workers:
            _workers[key] = self.run, Worker("the function", cwd=self.cwd, variables={variable_name("slot"): str(slot)})
        return _workers[key][1]

    def call(self, worker: Worker, request: Request, log: Path) -> Results:
        """Launch once, and keep the results in memory. After a LaunchError the same worker can be used again."""
        worker.log = log
        time_to_load = self.timeout and max(self.timeout, MIN_SECONDS_TO_START)
        worker.call(_load, self.reference, request.arrays, log, timeout=time_to_load)
        return worker.call(_call, self.reference, request, timeout=self.timeout)


@atexit.register
def close_workers() -> None:
    """At the end of a run, so that the next one loads the function afresh."""
    for _, worker in _workers.values():
        worker.dismiss()
    while _workers:
        _, (_, worker) = _workers.popitem()
        worker.close()


def _load(reference: str, arrays: Arrays, log: Path) -> None:
    """Make the worker ready for a launch. From now on, Python and libraries in C both print to `log`."""
    with log.open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    try:
        _loaded_once(reference)
    except InputError as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        raise
    if arrays == "torch":
        import_torch("--call")


def _call(reference: str, request: Request) -> Results:
    function, file = _loaded_once(reference)
    try:
        with wrap_user_errors(file), imports_of(file):
            return call_kernel(function, request)
    except InputError as error:
        if error.__cause__ is None:  # The function cannot be called, or its results cannot be used.
            raise
        traceback.print_exception(error.__cause__)
        raise KernelRaised(str(error)) from None
