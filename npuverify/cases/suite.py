"""Case files and folders of them, as a list of the cases that a user has chosen.

A case that cannot be read matters only if it might have been chosen.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from npuverify.cases.document import Value, read_documents
from npuverify.cases.model import Case
from npuverify.cases.parse.case import parse_case
from npuverify.cases.parse.keys import Entry, entries_of, parse_tags
from npuverify.cases.parse.sweep import check_sweep_has_effect, count_cases, swept_entries
from npuverify.core.errors import InputError, choices
from npuverify.core.files import naming_os_errors

MAX_NAMES_OFFERED = 50  # in a message about a name that no case has
WILDCARD = re.compile(r"[*?\[]")

MAX_CASES = 10_000  # from one file, with its sweeps multiplied out

SUFFIXES = (".yaml", ".yml")


class BadCase(NamedTuple):
    """An entry, or a whole file, that cannot be read."""

    error: InputError
    name: str = ""  # as much of its start as is known
    is_whole_name: bool = False
    tags: tuple[str, ...] | None = None  # None if they are not known


class Suite(NamedTuple):
    chosen: list[Case]
    cases: list[Case]  # all that could be read
    bad: list[BadCase]  # none of which was chosen


def load_cases(*paths: str | PathLike[str]) -> list[Case]:
    """Load every case in these files, and in the .yaml and .yml files under these folders."""
    return load_suite(paths).chosen


def load_suite(paths: Iterable[str | PathLike[str]], names: Sequence[str] = (), tags: Sequence[str] = ()) -> Suite:
    """Choose the cases that match any of `names`, which may hold wildcards, and carry any of `tags`."""
    chooser = _Filter(patterns=names, tags=tags)
    cases = []
    bad = []
    for file in _files_at(paths):
        for found in _cases_in_file(file):
            if isinstance(found, Case):
                cases.append(found)
            elif chooser.takes_everything:
                raise found.error
            else:
                bad.append(found)
    _check_unique_names(cases)
    return Suite(chosen=chooser.choose(cases, bad), cases=cases, bad=bad)


def load_case(source: str | PathLike[str] | Mapping[str, Any], name: str | None = None) -> Case:
    """Load one case, from a file or from a dict of the same form. `name` picks it where there are several."""
    if isinstance(source, Mapping):
        place = "case"
        cases = []
        for found in _cases_in([Value(data=dict(source))], place=place):
            if isinstance(found, BadCase):
                raise found.error
            cases.append(found)
    else:
        place = str(source)
        cases = load_suite([source], [] if name is None else [name]).chosen
    chosen = [case for case in cases if name in (None, case.name)]
    if len(chosen) != 1:
        raise InputError(f"{place}: name one of its cases. {_offer_names(name or '', cases)}")
    return chosen[0]


class _Filter(NamedTuple):
    patterns: Sequence[str]
    tags: Sequence[str]

    @property
    def takes_everything(self) -> bool:
        return not self.patterns and not self.tags

    def choose(self, cases: Sequence[Case], bad: Sequence[BadCase]) -> list[Case]:
        names = {case.name for case in cases}
        for found in bad:
            if self._might_take(found, names):
                raise found.error
        self._check_each_is_used(cases)
        chosen = [case for case in cases if self._takes_name(case.name) and self._takes_tags(case.tags)]
        if not chosen and not self.takes_everything:
            raise InputError("no case has both one of the names and one of the tags")
        return chosen

    def _takes_name(self, name: str) -> bool:
        return not self.patterns or any(_matches(name, pattern) for pattern in self.patterns)

    def _takes_tags(self, tags: Sequence[str]) -> bool:
        return not self.tags or any(tag in tags for tag in self.tags)

    def _might_take(self, bad: BadCase, good_names: set[str]) -> bool:
        if bad.tags is not None and not self._takes_tags(bad.tags):
            return False
        if bad.is_whole_name or not self.patterns:
            return self._takes_name(bad.name)
        open_patterns = [pattern for pattern in self.patterns if pattern not in good_names]
        starts = [WILDCARD.split(pattern)[0] for pattern in open_patterns]
        return any(start.startswith(bad.name) or bad.name.startswith(start) for start in starts)

    def _check_each_is_used(self, cases: Sequence[Case]) -> None:
        for pattern in self.patterns:
            if not any(_matches(case.name, pattern) for case in cases):
                raise InputError(f"no case is named {pattern!r}. {_offer_names(pattern, cases)}")
        known_tags = sorted({tag for case in cases for tag in case.tags})
        for tag in self.tags:
            if tag not in known_tags:
                raise InputError(f"no case has the tag {tag!r}. {choices(tag, known_tags)}")


def _offer_names(wanted: str, cases: Sequence[Case]) -> str:
    return choices(wanted, [case.name for case in cases[:MAX_NAMES_OFFERED]])


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _cases_in_file(file: Path) -> Iterator[Case | BadCase]:
    try:
        with naming_os_errors(file):
            documents = read_documents(file)
        yield from _cases_in(documents, place=str(file))
    except InputError as error:
        yield BadCase(error=error)


def _cases_in(documents: list[Value], *, place: str) -> Iterator[Case | BadCase]:
    entries = [entry for document in documents for entry in entries_of(document)]
    if not entries:
        raise InputError(f"{place}: holds no case. `npuverify init OP` writes one to start from")
    total = 0
    for entry in entries:
        total += count_cases(entry)
        if total > MAX_CASES:
            entry.value.fail(f"this brings the file to {total:,} cases. Accepted: up to {MAX_CASES:,} from one file")
    for entry in entries:
        try:
            entry.check_keys()
            found = list(map(_parsed, swept_entries(entry)))
            cases = [case for case in found if isinstance(case, Case)]
            if len(cases) == len(found):
                check_sweep_has_effect(entry, cases)
        except InputError as error:
            yield _bad_case(entry, error, is_swept=False)
        else:
            yield from found


def _parsed(entry: Entry) -> Case | BadCase:
    try:
        return parse_case(entry)
    except InputError as error:
        return _bad_case(entry, error, is_swept=True)


def _bad_case(entry: Entry, error: InputError, *, is_swept: bool) -> BadCase:
    """Keep as much of the name and the tags as can be read, to tell whether the user chose this case."""
    name = entry.get("name")
    with suppress(InputError):
        return BadCase(
            error=error,
            name=name.text() + entry.name_suffix if name else "",
            is_whole_name=name is not None and (is_swept or not entry.get("sweep")),
            tags=parse_tags(entry),
        )
    return BadCase(error=error)


def _check_unique_names(cases: Sequence[Case]) -> None:
    """Names that differ only in case would share a folder on some file systems."""
    named: dict[str, Case] = {}
    for case in cases:
        first = named.setdefault(case.name.casefold(), case)
        if first is not case:
            raise InputError(
                f"{case.origin}: name: {case.name!r} is taken by {first.origin}. Give each case its own `name`"
            )


def _files_at(paths: Iterable[str | PathLike[str]]) -> list[Path]:
    """A file is listed once, however many of the paths lead to it."""
    try:
        files = {file.resolve(): file for path in paths for file in _files_named_by(path)}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be searched for cases: {error.strerror}") from None
    return list(files.values())


def _files_named_by(path: str | PathLike[str]) -> list[Path]:
    if not isinstance(path, str | PathLike):
        raise InputError(f"cannot load cases from a {type(path).__name__}. Accepted: a file or a folder")
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = sorted(_files_under(path, walked=set()))
    if not files:
        raise InputError(f"{path}: holds no .yaml or .yml file")
    return files


def _files_under(folder: Path, walked: set[Path]) -> Iterator[Path]:
    """Links are followed. A folder that cannot be listed is an error, since its cases would silently be left out."""
    if folder.resolve() in walked:
        return
    walked.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_under(path, walked)
        elif path.suffix.lower() in SUFFIXES:
            yield path
        elif path.is_symlink() and not path.exists() and not path.suffix:
            raise InputError(f"{path}: is a link to {path.readlink()}, which does not exist. Mend it, or remove it")
