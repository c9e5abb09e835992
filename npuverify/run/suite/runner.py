"""A whole suite through the gate."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from npuverify.cases.model import Case
from npuverify.core import progress
from npuverify.core.errors import InputError
from npuverify.core.machine import physical_memory
from npuverify.run.cache import code_digest
from npuverify.run.case import RunOptions
from npuverify.run.launchers.interface import Launcher
from npuverify.run.result import CaseRun
from npuverify.run.suite.baseline import Differences, Ledger
from npuverify.run.suite.selection import note_outcome
from npuverify.run.suite.tasks import Result, Task, Work, run_in_pool, run_on_cluster


@dataclass(frozen=True, kw_only=True)
class Workers:
    jobs: int = 1
    memory: int | None = None  # bytes; half of this machine's by default
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and (self.jobs > 1 or self.memory):
            raise InputError("-j and --memory do not apply to --scheduler. Accepted: the options of `dask worker`")

    def run(self, tasks: Sequence[Work[Result]]) -> Generator[Result, None, None]:
        if self.scheduler is not None:
            return run_on_cluster(tasks, self.scheduler)
        if self.jobs > 1:
            return run_in_pool(tasks, self.jobs, self.memory or physical_memory() // 2)
        return (task.run() for task in tasks)


@dataclass(frozen=True, kw_only=True)
class SuiteRun:
    runs: Sequence[CaseRun]  # in the order of the cases
    launcher: Launcher
    ledger: Ledger | None = None
    differences: Differences | None = None
    recorded: int = 0  # how many cases an update has recorded


def run_suite(
    cases: Sequence[Case],
    launcher: Launcher,
    options: RunOptions,
    *,
    workers: Workers,
    ledger: Ledger | None,
    on_result: Callable[[CaseRun], None],
) -> SuiteRun:
    """`on_result` sees each case as it finishes."""
    for case in cases:  # a mistyped option is reported once, before any launch
        for tolerance in case.tolerances_in_use:
            tolerance.overridden(**options.judge.settings)
    if ledger:
        ledger.check_update(cases, emulated=launcher.is_emulator)
    entries = ledger.entries if ledger and not ledger.is_update else {}
    tasks = [
        Task(
            case=case,
            launcher=launcher,
            options=options,
            operator=case.operator.name,
            code=code_digest(case),
            recorded=entries.get(case.name),
        )
        for case in cases
    ]
    finished = {}
    with closing(workers.run(tasks)) as coming:
        for run in progress.track(coming, len(tasks), "cases", at_once=True):
            finished[run.name] = run
            note_outcome(run, options.work)
            on_result(run)
    runs = [finished[case.name] for case in cases]
    if ledger is None:
        return SuiteRun(runs=runs, launcher=launcher)
    recorded = ledger.update(runs, emulated=launcher.is_emulator) if ledger.is_update else 0
    return SuiteRun(
        runs=runs, launcher=launcher, ledger=ledger, differences=ledger.differences(runs), recorded=recorded
    )
