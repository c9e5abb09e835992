"""The time and the peak memory of whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    megabytes: float  # never below this process's own peak, which a child starts from. So this one loads no tensor


class Runs(NamedTuple):
    seconds: float  # the median
    best: float
    megabytes: float  # the most

    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f} s", f"{self.megabytes:.0f} MB"]


def once(*command: object, status: int = 0) -> Run:
    os.sync()  # or the run would pay for writing back the files of the one before
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"{command} ended with status {os.waitstatus_to_exitcode(ended)}, and not {status}")
    return Run(seconds, usage.ru_maxrss * RSS_UNIT / 1e6)


def in_turns(*contestants: Callable[[], Run], repeats: int) -> list[Runs]:
    """They take turns, so that a busy moment hits all alike."""
    rounds = [[contestant() for contestant in contestants] for _ in range(repeats)]
    return [_summary(runs) for runs in zip(*rounds)]


def _summary(runs: Sequence[Run]) -> Runs:
    times = [run.seconds for run in runs]
    return Runs(seconds=median(times), best=min(times), megabytes=max(run.megabytes for run in runs))
