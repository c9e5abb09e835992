"""The baseline file, and a run set against it. The records here are the format, which docs/gate.md describes."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, get_args

from npuverify.cases.model import Case
from npuverify.cases.suite import Suite
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.core.target import Grade
from npuverify.run.folders import HOME, any_lock, make_folder
from npuverify.run.levels import Level, Recorded, levels
from npuverify.run.result import CaseRun

FORMAT = 1
ACCEPTED = {int: "a whole number", float: "a number from 0", str: "text", bool: "true or false", dict: "an object"}
LONGEST_VALUE_SHOWN = 80


def read_baseline(path: Path, missing_ok: bool = False) -> dict[str, Recorded]:
    if not path.exists():
        if missing_ok:
            return {}
        raise InputError(f"{path}: no such baseline. --update-baseline writes one")
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        version = _field(data, "format", int)
        if version > FORMAT:
            raise InputError(f"{path}: has format {version}, and this npuverify reads up to {FORMAT}. Upgrade it")
        if version < 1:
            raise ValueError(f"format is {version}. Accepted: {FORMAT}")
        return {name: _restore(name, entry) for name, entry in _field(data, "cases", dict).items()}
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: damaged, or not a baseline: {error}. Restore it, or delete it and use --update-baseline"
        ) from None


def write_baseline(path: Path, entries: Mapping[str, Recorded]) -> None:
    """One line for each case."""
    lines = [f"  {json.dumps(name)}: {json.dumps(_store(entries[name]), sort_keys=True)}" for name in sorted(entries)]
    write_text(path, f'{{"format": {FORMAT}, "cases": {{\n' + ",\n".join(lines) + "\n}}\n")


def _store(entry: Recorded) -> dict[str, Any]:
    outputs = {
        name: {"limit_used_rms": level.limit_used_rms, "rmse": level.rmse}
        | ({"grade": level.grade} if level.grade else {})
        for name, level in entry.outputs.items()
    }
    return {"definition": entry.definition, "file": entry.file, "emulated": entry.emulated, "outputs": outputs}


def _restore(name: str, data: object) -> Recorded:
    try:
        outputs = {output: _level(level) for output, level in _field(data, "outputs", dict).items()}
        if not outputs:
            raise ValueError("outputs is empty. Accepted: a level for each output")
        return Recorded(
            definition=_field(data, "definition", str),
            file=_field(data, "file", str),
            emulated=_field(data, "emulated", bool),
            outputs=outputs,
        )
    except ValueError as error:
        raise ValueError(f"case {name}: {error}") from None


def _level(data: Any) -> Level:
    limit_used_rms, rmse = _field(data, "limit_used_rms", float), _field(data, "rmse", float)
    if data.get("grade") not in (None, *get_args(Grade)):
        raise ValueError(f"grade is {json.dumps(data['grade'])[:LONGEST_VALUE_SHOWN]}. Accepted: float32 or as_written")
    return Level(limit_used_rms=limit_used_rms, rmse=rmse, grade=data.get("grade"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A merge of two branches can leave a case twice, and one of the two would be ignored."""
    data = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"{key} stands twice. Accepted: each name once")
        data[key] = value
    return data


def _field(data: object, key: str, kind: type) -> Any:
    value: Any = data.get(key) if isinstance(data, dict) else None
    if kind is float and type(value) in (int, float) and 0 <= value < inf:
        return value
    if kind is not float and type(value) is kind:
        return value
    shown = "missing" if value is None else json.dumps(value)[:LONGEST_VALUE_SHOWN]
    raise ValueError(f"{key} is {shown}. Accepted: {ACCEPTED[kind]}")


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
