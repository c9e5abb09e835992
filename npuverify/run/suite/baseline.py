"""The baseline file, and the cases of a run set against it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from npuverify.cases.model import Case
from npuverify.cases.suite import Suite
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.run.folders import HOME, any_lock, make_folder
from npuverify.run.levels import BaselineEntry, levels
from npuverify.run.result import CaseRun

FORMAT = 1
LONGEST_ENTRY_SHOWN = 400


@dataclass(frozen=True, kw_only=True)
class Baseline:
    path: Path
    entries: dict[str, BaselineEntry]  # as they were before the run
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

    def differences(self, runs: Sequence[CaseRun]) -> dict[str, list[str]]:
        """Name the cases that cannot be checked against the baseline, by the reason why."""
        known = [run for run in runs if run.name in self.entries]
        absent = sorted(self.entries.keys() - {case.name for case in self.suite.cases})
        absent = [name for name in absent if not any(name.startswith(bad.name) for bad in self.suite.bad)]
        given = {self._file_of(case) for case in self.suite.cases}
        folder = self.path.resolve().parent
        files = {self.entries[name].file for name in absent}
        still_elsewhere = {file for file in files - given if (folder / file).exists()}
        return {
            "new": [run.name for run in runs if run.name not in self.entries],
            "changed": [run.name for run in known if run.definition not in ("", self.entries[run.name].definition)],
            "vanished": [name for name in absent if self.entries[name].file not in still_elsewhere],
            "elsewhere": [name for name in absent if self.entries[name].file in still_elsewhere],
        }

    def update(self, runs: Sequence[CaseRun], *, emulated: bool) -> None:
        """Only passing cases are recorded, and only a run of the whole suite drops any."""
        files = {case.name: self._file_of(case) for case in self.suite.cases}
        passed = {
            run.name: BaselineEntry(run.definition, files[run.name], emulated, levels(run.judgement))
            for run in runs
            if run.outcome == "pass" and run.judgement
        }
        is_whole_suite = len(runs) == len(self.suite.cases) and not self.suite.bad
        dropped = self.differences(runs)["vanished"] if is_whole_suite else []
        locks = make_folder(self.path.resolve().parent / HOME / "locks")
        with any_lock([locks / self.path.name]):  # Another shard may be writing too, from any work folder.
            current = read_baseline(self.path, missing_ok=True)
            _write_baseline(self.path, {name: current[name] for name in current.keys() - dropped} | passed)

    def _file_of(self, case: Case) -> str:
        file, _, _ = case.origin.rpartition(":")
        return os.path.relpath(Path(file).resolve(), self.path.resolve().parent)


class _File(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    cases: dict[str, Any]  # They are checked one by one, since msgspec's messages do not name the key of a dict.


def read_baseline(path: Path, missing_ok: bool = False) -> dict[str, BaselineEntry]:
    if not path.exists():
        if missing_ok:
            return {}
        raise InputError(f"{path}: no such baseline. --update-baseline writes one")
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        match data:
            case {"format": int(version)} if version > FORMAT:
                raise InputError(f"{path}: has format {version}, and this npuverify reads up to {FORMAT}. Upgrade it")
        return {name: _entry(name, entry) for name, entry in msgspec.convert(data, _File).cases.items()}
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(
            f"{path}: damaged, or not a baseline: {error}. Restore it, or delete it and use --update-baseline"
        ) from None


def _entry(name: str, data: object) -> BaselineEntry:
    try:
        return msgspec.convert(data, BaselineEntry)
    except msgspec.ValidationError as error:
        raise ValueError(f"case {name}: {error}, in {json.dumps(data)[:LONGEST_ENTRY_SHOWN]}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A merge of two branches can leave a case twice, and one of the two would be ignored."""
    data = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"{key} stands twice. Accepted: each name once")
        data[key] = value
    return data


def _write_baseline(path: Path, entries: Mapping[str, BaselineEntry]) -> None:
    """Each case has one line, so that a change makes a small diff."""
    cases = sorted(msgspec.to_builtins(entries).items())
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry, sort_keys=True)}" for name, entry in cases)
    write_text(path, f'{{"format": {FORMAT}, "cases": {{\n{lines}\n}}}}\n')
