"""Tasks in worker processes, within a memory budget. Each worker has one task at a time, so a death names its case."""

import re
import signal
import sys
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from math import inf
from multiprocessing.connection import wait
from typing import Any

from npuverify.core.errors import InputError
from npuverify.run.launchers.interface import LaunchError
from npuverify.run.suite.task import Result, Work
from npuverify.run.worker import Worker

UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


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
