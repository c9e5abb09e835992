"""Sharing tasks out: among shards, among processes within a memory budget, or over a Dask cluster."""

import re
import signal
import sys
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import Protocol, TypeVar
from uuid import UUID, uuid4

import xxhash

from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.core.machine import physical_memory
from npuverify.operators.user_code import expire_files
from npuverify.run.launchers.interface import LaunchError
from npuverify.run.worker import Worker, wait_for_any

CLUSTER_SECONDS = 30  # the wait for the scheduler, and then for its first worker

Result = TypeVar("Result", covariant=True)
Named = TypeVar("Named", bound="_HasName")


class Task(Protocol[Result]):
    def footprint(self) -> int:
        """Return the bytes of memory that it needs."""

    def reload(self) -> None:
        """Load the user's files again if they have changed."""

    def run(self) -> Result:
        """Whatever goes wrong becomes the result, so that the others go on."""

    def error_result(self, message: str) -> Result: ...


@dataclass(frozen=True, kw_only=True)
class Workers:
    jobs: int = 1
    memory: int | None = None  # bytes; half of this machine's by default
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and (self.jobs > 1 or self.memory):
            raise InputError("-j and --memory do not apply to --scheduler. Accepted: the options of `dask worker`")

    def run(self, tasks: Sequence[Task[Result]]) -> Generator[Result, None, None]:
        """Yield the results as they come."""
        if self.scheduler is not None:
            return _run_on_cluster(tasks, self.scheduler)
        if self.jobs > 1:
            return _run_in_pool(tasks, self.jobs, self.memory or physical_memory() // 2)
        return (task.run() for task in tasks)


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


def shard_of(cases: Sequence[Named], shard: str, noun: str = "case") -> list[Named]:
    """A case's shard follows from its name alone, so it stays put when others come and go."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard is {shard!r}. Accepted: I/N with I from 1 to N, such as 2/4")
    index = int(found[1]) - 1
    count = int(found[2])
    chosen = [case for case in cases if xxhash.xxh3_64_intdigest(case.name.encode()) % count == index]
    if not chosen:
        suite = words.count(len(cases), noun)
        raise InputError(f"--shard {shard} gets none of the {suite}, so nothing is judged. Use fewer shards")
    return chosen


def _run_in_pool(tasks: Sequence[Task[Result]], jobs: int, budget: int) -> Generator[Result, None, None]:
    """A worker has one task at a time, so a death names its task.

    A task over the budget runs alone. So does the one retry after a death, whose memory counts as infinite.
    """
    waiting: deque[tuple[Task[Result], float]] = deque((task, task.footprint()) for task in tasks)
    busy: dict[Worker, tuple[Task[Result], float]] = {}
    idle: list[Worker] = []

    def has_room_for(memory: float) -> bool:
        return not busy or (len(busy) < jobs and memory + sum(taken for _, taken in busy.values()) <= budget)

    try:
        while waiting or busy:
            while waiting and has_room_for(waiting[0][1]):
                worker = idle.pop() if idle else Worker("its worker")
                task, _ = busy[worker] = waiting.popleft()
                worker.submit(_run_in_worker, task)
            for worker in wait_for_any(busy):
                task, memory = busy.pop(worker)
                idle.append(worker)
                try:
                    run = worker.result()
                except LaunchError as death:
                    if memory < inf:
                        waiting.append((task, inf))
                        continue
                    run = task.error_result(f"{death}. It has died twice on this case. Out of memory?")
                yield run
    finally:
        for worker in idle:
            worker.dismiss()
        for worker in busy:
            worker.kill()
        for worker in idle:
            worker.close()


def _run_in_worker(task: Task[Result]) -> Result:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # On its way out, the worker then ends its launch.
    return task.run()


def _run_on_cluster(tasks: Sequence[Task[Result]], address: str) -> Generator[Result, None, None]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=CLUSTER_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect: {error}. `dask scheduler` starts one") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_SECONDS)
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


def _run_there(task: Task[Result], run: UUID) -> Result:
    """A worker of Dask outlives a run, so it loads the user's files again for each."""
    _expire_files_once(run)
    task.reload()
    return task.run()


@cache
def _expire_files_once(run: UUID) -> None:
    expire_files()
