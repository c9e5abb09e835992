"""Which cases of a suite run: those of one machine's shard, or those that did not pass last time."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import xxhash

from npuverify.cases.model import Case
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.run.result import CaseRun

FOLDER = ".failed"  # with an empty file for each such case, so that jobs which share a work folder lose nothing


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_HasName)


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


def note_as_failed(name: str, work: Path) -> None:
    """Also as a case starts, so that one which hangs until the run is killed counts."""
    (work / FOLDER).mkdir(parents=True, exist_ok=True)
    (work / FOLDER / name).touch()


def note_outcome(run: CaseRun, work: Path) -> None:
    if run.outcome == "pass" or run.is_excused:
        (work / FOLDER / run.name).unlink(missing_ok=True)
    else:
        note_as_failed(run.name, work)


def failed_last_time(cases: Sequence[Case], work: Path) -> list[Case]:
    failed = [case for case in cases if (work / FOLDER / case.name).exists()]
    if not failed:
        raise InputError(f"--last-failed: none of these cases failed when it last ran in {work}, so nothing is judged")
    return failed
