"""Pairing the tensors of two folders, or of two files of named tensors, by their names."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from npuverify.core.errors import InputError
from npuverify.dumps import msprobe, names
from npuverify.dumps.entry import FileEntry, listing
from npuverify.dumps.formats import RAW, by_name, read_entries, system_errors
from npuverify.dumps.loose import locate

Side = str | FileEntry | None  # a file, an entry in one, or nothing of that name
Item = TypeVar("Item")


class Pair(NamedTuple):
    name: str
    actual: Side
    expected: Side


def pairs_of(actual: str, expected: str) -> Iterator[Pair] | None:
    """In the order of the expected side. It is None if a side means one tensor, as a dump with one output does."""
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
    """By their paths without the extension. A dump of msprobe has the order of its calls."""
    if msprobe.is_dump(folder):
        return _each_once(list(_files_of_calls(folder)), folder)
    with system_errors(folder):
        paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and by_name(path)]
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    if not visible:
        raise InputError(f"{folder}: holds no dump. Accepted: a folder of files such as .npy, .pt or .bin")
    named = [(path.with_name(names.describe(path.stem).name).as_posix(), folder / path) for path in visible]
    return _each_once(sorted(named, key=lambda item: names.natural_order(item[0])), folder)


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
