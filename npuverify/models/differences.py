"""Comparing what two runs of a model have saved, pair by pair. Errors pile up here, so the first difference counts."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.dumps import FileEntry, loose_tensor, msprobe, names, read_entries
from npuverify.dumps.entry import Refused, listing
from npuverify.dumps.formats import RAW, by_name, system_errors
from npuverify.dumps.loose import locate
from npuverify.report.verdict import CaseVerdict

Side = str | FileEntry | None  # a file, an entry in one, or nothing of that name
Item = TypeVar("Item")


class Pair(NamedTuple):
    name: str
    actual: Side
    expected: Side


def pairs_of(actual: str, expected: str) -> Iterator[Pair] | None:
    """The pairs, in the order of the expected side. It is None if a side stands for just one tensor."""
    (ours, our_entry), (theirs, their_entry) = (locate(argument, [Path()]) for argument in (actual, expected))
    if ours.is_dir() and theirs.is_dir():
        return _of_folders(ours, theirs)
    if ours.is_dir() or theirs.is_dir():
        raise InputError(f"{actual} and {expected}: only one is a folder. Accepted: two folders, or two files")
    if our_entry or their_entry:
        return None
    sides = [_entries(file) for file in (ours, theirs)]
    if any(len(side) < 2 or sum(entry.role == "output" for entry in side.values()) == 1 for side in sides):
        return None
    return (Pair(*found) for found in _joined(*sides))


def judge_pairs(
    pairs: Iterable[Pair], judge: Callable[[Side, Side], CaseVerdict], on_result: Callable[[CaseVerdict], None]
) -> tuple[list[CaseVerdict], list[str]]:
    """The verdicts, and notes on them as a whole. A pair that cannot be compared does not stop the others."""
    verdicts = []
    unexpected = []
    for name, actual, expected in pairs:
        if expected is None:
            unexpected.append(name)
            continue
        verdict = CaseVerdict(name, "error", summary=("only the expected side has it",))
        try:
            if actual is not None:
                verdict = replace(judge(actual, expected), name=name)
        except EXPECTED as error:
            if _is_empty(actual) and _is_empty(expected):
                continue
            verdict = CaseVerdict(name, "error", summary=(describe(error),))
        verdicts.append(verdict)
        on_result(verdict)
    if not verdicts:
        raise InputError("no tensor has elements, so nothing can be compared")
    notes = [f"Only the actual side has {listing(unexpected)}."] if unexpected else []
    differing = [verdict.name for verdict in verdicts if verdict.verdict == "fail"]
    return verdicts, notes + [f"The first to differ is {name}." for name in differing[:1]]


def _is_empty(side: Side) -> bool:
    """A tensor that cannot be read has no elements either, but it must not be passed over."""
    if isinstance(side, FileEntry):
        return not side.data.size and not isinstance(side.data, Refused)
    try:
        return side is not None and not loose_tensor(side, None, None).data.size
    except EXPECTED:
        return False


def _of_folders(actual: Path, expected: Path) -> Iterator[Pair]:
    """One file is open at a time."""
    for name, ours, theirs in _joined(_files(actual), _files(expected)):
        try:
            sides = [_entries(file) if file else {} for file in (ours, theirs)]
        except InputError:  # It is raised again when this pair is compared, and the others go on.
            sides = []
        if sides and all(sides) and max(map(len, sides)) > 1:
            yield from (Pair(f"{name}:{entry}", *found) for entry, *found in _joined(*sides))
        else:
            yield Pair(name, *(str(file) if file else None for file in (ours, theirs)))


def _joined(actual: Mapping[str, Item], expected: Mapping[str, Item]) -> list[tuple[str, Item | None, Item | None]]:
    if not actual.keys() & expected.keys():
        raise InputError(f"no name is on both sides. One has {listing(actual)}, and the other {listing(expected)}")
    return [(name, actual.get(name), expected.get(name)) for name in {**expected, **actual}]


def _entries(file: Path) -> dict[str, FileEntry]:
    entries = [] if by_name(file) is RAW else read_entries(file)
    return _each_once([(entry.name, entry) for entry in entries if entry.contained], file)


def _files(folder: Path) -> dict[str, Path]:
    """A file's name is its path without the extension. A dump of msprobe keeps the order of its calls."""
    if msprobe.is_dump(folder):
        return _each_once(list(_files_of_calls(folder)), folder)
    with system_errors(folder):
        paths = [path.relative_to(folder) for path in _dumps_under(folder, above=())]
    if not paths:
        raise InputError(f"{folder}: holds no dump. Accepted: a folder of files such as .npy, .pt or .bin")
    named = [(path.with_name(names.describe(path.stem).name).as_posix(), folder / path) for path in paths]
    return _each_once(sorted(named, key=lambda item: names.natural_order(item[0])), folder)


def _dumps_under(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """`rglob` would silently leave out a linked folder and one that cannot be read. A broken link counts too."""
    if folder.resolve() in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _dumps_under(path, (*above, folder.resolve()))
        elif by_name(path):
            yield path


def _files_of_calls(folder: Path) -> Iterator[tuple[str, Path]]:
    for process in msprobe.processes_in(folder):
        process.check_has_tensors()
        prefix = re.sub(r"proc\d+/$", "", process.prefix)  # The id of a process differs from run to run.
        for _, span in process.index():
            tensors = process.record(span).tensors()
            yield from ((prefix + tensor.file.stem, tensor.file) for tensor in tensors if tensor.file)


def _each_once(items: list[tuple[str, Item]], place: Path) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for name, item in items:
        if found.setdefault(name, item) != item:
            raise InputError(f"{place}: holds two tensors called {name}. Remove one, or name a file or an entry")
    return found
