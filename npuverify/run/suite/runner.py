"""A whole suite through the gate."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from npuverify.cases.model import Case
from npuverify.core import progress
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.operators.registry import find_current_operator
from npuverify.run.case import RunOptions, run_case
from npuverify.run.digests import code_digest
from npuverify.run.generate.budget import memory_needed
from npuverify.run.launchers.interface import Launcher
from npuverify.run.levels import BaselineEntry
from npuverify.run.result import CaseRun, RunError
from npuverify.run.suite.baseline import Baseline
from npuverify.run.suite.workers import Workers

FAILED = ".failed"  # It holds an empty file for each failed case, so that jobs which share a work folder lose nothing.


def run_suite(
    cases: Sequence[Case],
    launcher: Launcher,
    options: RunOptions,
    *,
    workers: Workers,
    baseline: Baseline | None,
    on_result: Callable[[CaseRun], None],
) -> list[CaseRun]:
    """The results are in the order of the cases. `on_result` sees each as it finishes."""
    for case in cases:  # A mistyped option is reported once, before any launch.
        for tolerance in case.tolerances_in_use:
            tolerance.overridden(**options.judge.settings)
    if baseline:
        baseline.check_update(cases, emulated=launcher.is_emulator)
    entries = baseline.entries if baseline and not baseline.is_update else {}
    tasks = [
        _CaseTask(case, launcher, options, case.operator.name, code_digest(case), entries.get(case.name))
        for case in cases
    ]
    finished = {}
    with closing(workers.run(tasks)) as coming:
        for run in progress.track(coming, len(tasks), "cases", at_once=True):
            finished[run.name] = run
            _note(run.name, options.work, has_failed=run.outcome != "pass" and not run.is_excused)
            on_result(run)
    runs = [finished[case.name] for case in cases]
    if baseline and baseline.is_update:
        baseline.update(runs, emulated=launcher.is_emulator)
    return runs


def failed_last_time(cases: Sequence[Case], work: Path) -> list[Case]:
    failed = [case for case in cases if (work / FAILED / case.name).exists()]
    if not failed:
        raise InputError(f"--last-failed: none of these cases failed when it last ran in {work}, so nothing is judged")
    return failed


def _note(name: str, work: Path, *, has_failed: bool) -> None:
    mark = work / FAILED / name
    if has_failed:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    else:
        mark.unlink(missing_ok=True)


@dataclass(frozen=True)
class _CaseTask:
    case: Case
    launcher: Launcher
    options: RunOptions
    operator: str  # its name, for a result from a worker that cannot load it
    code: str  # the digest of the code that the case was read with
    recorded: BaselineEntry | None

    def error_result(self, message: str) -> CaseRun:
        error = RunError(message=message)
        return CaseRun(name=self.case.name, operator=self.operator, known_failure=self.case.known_failure, error=error)

    def footprint(self) -> int:
        """The emulator has its own copy of the tensors."""
        return memory_needed(self.case) + self.case.tensor_bytes

    def reload(self) -> None:
        find_current_operator(self.case.op)

    def run(self) -> CaseRun:
        try:
            if code_digest(self.case) != self.code:
                return self.error_result(
                    "the worker's npuverify or operator code differs from this command's. Restart the worker"
                )
            _note(self.case.name, self.options.work, has_failed=True)  # It may hang until the run is killed.
            return run_case(self.case, self.launcher, self.options, recorded=self.recorded)
        except EXPECTED as error:
            return self.error_result(describe(error))
        except Exception:
            return self.error_result(f"This is a fault in npuverify itself.\n{traceback.format_exc().rstrip()}")
