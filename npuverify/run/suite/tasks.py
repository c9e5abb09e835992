"""The cases of a suite as tasks: in this process, in workers within a memory budget, or on a Dask cluster.

Each worker has one task at a time, so a death names its case.
"""

import re
import signal
import sys
import traceback
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from multiprocessing.connection import wait
from typing import Any, Protocol, TypeVar
from uuid import UUID, uuid4

from npuverify.cases.model import Case
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.operators.registry import find_current_operator
from npuverify.operators.user_code import expire_files
from npuverify.run.cache import code_digest
from npuverify.run.case import RunOptions, run_case
from npuverify.run.generate.budget import memory_needed
from npuverify.run.launchers.interface import Launcher, LaunchError
from npuverify.run.levels import Recorded
from npuverify.run.result import CaseRun, RunError
from npuverify.run.suite.selection import note_as_failed
from npuverify.run.worker import Worker

Result = TypeVar("Result", covariant=True)

UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}

PATIENCE = 30  # seconds, for the scheduler and then for its first worker


class Work(Protocol[Result]):
    def footprint(self) -> int:
        """The bytes of memory that it needs."""

    def reload(self) -> None:
        """Load the user's files again if they have changed."""

    def run(self) -> Result:
        """Whatever goes wrong becomes the result, so that the others go on."""

    def error_result(self, message: str) -> Result: ...


@dataclass(frozen=True, kw_only=True)
class Task:
    """One case of a suite."""

    case: Case
    launcher: Launcher
    options: RunOptions
    operator: str  # its name, for a result from a worker that cannot load it
    code: str  # the digest of the code that the case was read with
    recorded: Recorded | None = None

    def error_result(self, message: str) -> CaseRun:
        error = RunError(message=message)
        return CaseRun(name=self.case.name, operator=self.operator, known_failure=self.case.known_failure, error=error)

    def footprint(self) -> int:
        """Generating, and the emulator's own copy of the tensors."""
        return memory_needed(self.case) + self.case.tensor_bytes

    def reload(self) -> None:
        find_current_operator(self.case.op)

    def run(self) -> CaseRun:
        try:
            if code_digest(self.case) != self.code:
                return self.error_result(
                    "the worker's npuverify or operator code differs from this command's. Restart the worker"
                )
            note_as_failed(self.case.name, self.options.work)
            return run_case(self.case, self.launcher, self.options, recorded=self.recorded)
        except EXPECTED as error:
            return self.error_result(describe(error))
        except Exception:
            return self.error_result(f"This is a fault in npuverify itself.\n{traceback.format_exc().rstrip()}")


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:i?B)?", text, re.IGNORECASE)
    if not found or not float(found[1]):
        raise InputError(f"--memory is {text!r}. Accepted: a size such as 512M or 16G")
    return int(float(found[1]) * UNITS[found[2].upper()])


@dataclass(frozen=True)
class _Job:
    task: Work[Any]
    memory: float  # infinite for a second try, which so runs alone


def run_in_pool(tasks: Sequence[Work[Result]], jobs: int, budget: int) -> Generator[Result, None, None]:
    """Results as they come. A case over the budget runs alone, as does the one retry of a case whose worker died."""
    waiting = deque(_Job(task, task.footprint()) for task in tasks)
    busy: dict[Worker, _Job] = {}
    idle: list[Worker] = []

    def has_room_for(job: _Job) -> bool:
        return not busy or (len(busy) < jobs and job.memory + sum(other.memory for other in busy.values()) <= budget)

    try:
        while waiting or busy:
            while waiting and has_room_for(waiting[0]):
                worker = idle.pop() if idle else Worker("its worker")
                busy[worker] = waiting.popleft()
                worker.submit(_run_in_worker, busy[worker].task)
            ready = wait([worker.fileno() for worker in busy])
            for worker in [worker for worker in busy if worker.fileno() in ready]:
                job = busy.pop(worker)
                idle.append(worker)
                try:
                    run = worker.result()
                except LaunchError as death:
                    if job.memory < inf:
                        waiting.append(_Job(job.task, inf))
                        continue
                    run = job.task.error_result(f"{death}. It has died twice on this case. Out of memory?")
                yield run
    finally:
        for worker in idle:
            worker.dismiss()
        for worker in busy:
            worker.kill()
        for worker in idle:
            worker.close()


def _run_in_worker(task: Work[Result]) -> Result:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # On its way out, the worker then ends its launch.
    return task.run()


def run_on_cluster(tasks: Sequence[Work[Result]], address: str) -> Generator[Result, None, None]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect: {error}. `dask scheduler` starts one") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except Exception:  # its class differs between versions of Dask and of Python
            raise InputError(f"--scheduler {address}: has no worker. `dask worker {address}` starts one") from None
        # Inside a partial, Dask does not search the task for keys; under a new key, it reuses no earlier result.
        run = uuid4()
        futures = {
            client.submit(partial(_run_there, task, run), key=f"npuverify-{uuid4().hex}"): task for task in tasks
        }
        for future in as_completed(futures, loop=client.loop):
            task = futures.pop(future)
            try:
                yield future.result()
            except Exception as error:
                yield task.error_result(f"the cluster could not run it: {type(error).__name__}: {error}")


def _run_there(task: Work[Result], run: UUID) -> Result:
    """A worker of Dask outlives a run, so it loads the user's files again for each."""
    _begin(run)
    task.reload()
    return task.run()


@cache
def _begin(run: UUID) -> None:
    expire_files()
