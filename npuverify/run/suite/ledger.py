"""A run set against its baseline as a whole: which cases are new, changed or gone, and the update."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npuverify.cases.model import Case
from npuverify.cases.suite import Suite
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.run.folders import HOME, make_folder
from npuverify.run.levels import Recorded, levels
from npuverify.run.locks import any_lock
from npuverify.run.result import CaseRun
from npuverify.run.suite.baseline import read_baseline, write_baseline


@dataclass(frozen=True, kw_only=True)
class Differences:
    """Names of cases."""

    new: list[str]
    changed: list[str]
    vanished: list[str]
    elsewhere: list[str]  # in case files that were not given


@dataclass(frozen=True, kw_only=True)
class Ledger:
    path: Path
    entries: dict[str, Recorded]
    suite: Suite
    is_update: bool

    def check_update(self, cases: Sequence[Case], *, emulated: bool) -> None:
        """Levels from a device cost a run on that device, so the emulator's never replace them."""
        if not (self.is_update and emulated):
            return
        names = [case.name for case in cases if case.name in self.entries and not self.entries[case.name].emulated]
        if names:
            raise InputError(
                f"{self.path}: has levels from a device for {words.count(len(names), 'case')}, such as {names[0]}, and "
                "this update would replace them with the emulator's. Give --run or --call, or another --baseline"
            )

    def differences(self, runs: Sequence[CaseRun]) -> Differences:
        known = [run for run in runs if run.name in self.entries]
        absent = sorted(self.entries.keys() - {case.name for case in self.suite.cases})
        absent = [name for name in absent if not any(name.startswith(bad.name) for bad in self.suite.bad)]
        given = {self._file_of(case) for case in self.suite.cases}
        folder = self.path.resolve().parent
        files = {self.entries[name].file for name in absent}
        still_elsewhere = {file for file in files - given if (folder / file).exists()}
        return Differences(
            new=[run.name for run in runs if run.name not in self.entries],
            changed=[run.name for run in known if run.definition not in ("", self.entries[run.name].definition)],
            vanished=[name for name in absent if self.entries[name].file not in still_elsewhere],
            elsewhere=[name for name in absent if self.entries[name].file in still_elsewhere],
        )

    def update(self, runs: Sequence[CaseRun], *, emulated: bool) -> int:
        """Only passing cases are recorded, and only a run of the whole suite drops any. Returns how many passed."""
        files = {case.name: self._file_of(case) for case in self.suite.cases}
        passed = {
            run.name: Recorded(run.definition, files[run.name], emulated, levels(run.judgement))
            for run in runs
            if run.outcome == "pass" and run.judgement
        }
        is_whole_suite = len(runs) == len(self.suite.cases) and not self.suite.bad
        dropped = self.differences(runs).vanished if is_whole_suite else []
        locks = make_folder(self.path.resolve().parent / HOME / "locks")
        with any_lock([locks / self.path.name]):  # Another shard may be writing too, from any work folder.
            current = read_baseline(self.path, missing_ok=True)
            write_baseline(self.path, {name: current[name] for name in current.keys() - dropped} | passed)
        return len(passed)

    def _file_of(self, case: Case) -> str:
        file, _, _ = case.origin.rpartition(":")
        return os.path.relpath(Path(file).resolve(), self.path.resolve().parent)
