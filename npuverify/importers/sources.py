"""Finding the files of other tools under the paths that a user gives."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.importers import atk, cann_bench, kernelbench, ttk
from npuverify.importers.model import SourceCase, SourceFile
from npuverify.importers.reading import decoded

HEAD_BYTES = 1 << 16
ATK_START = re.compile(r'\s*\[\s*\{.*"(api_type|range_values)"', re.DOTALL)
TTK_COLUMN = re.compile("input_shapes|stc_inputs|tensor_view_shapes", re.IGNORECASE)
TABLES = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xls")
ACCEPTED = "ATK's JSON, TTK's CSV, a cann-bench folder with proto.yaml and cases.yaml, or a problem of KernelBench"


def find_sources(paths: Iterable[Path]) -> list[SourceFile]:
    """A file that is named is always read, and one under a folder only if it looks like a suite. None comes twice."""
    sources: dict[Path, SourceFile] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        files = list(filter(_looks_like_a_suite, _files_under(path))) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: holds nothing to import. Accepted: {ACCEPTED}")
        for source in map(_source, files):
            sources.setdefault(source.path.resolve(), source)
    return list(sources.values())


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be searched for cases: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names))


def _looks_like_a_suite(file: Path) -> bool:
    """In doubt it does, so that a file which cannot be read is listed with the reason."""
    suffix = file.suffix.lower()
    if suffix == ".py" and file.is_file() and os.access(file, os.R_OK):
        return kernelbench.is_problem(file)
    if suffix not in (".json", *TABLES) or not file.is_file():
        return suffix in WORKBOOKS or (file.name == cann_bench.CASES and file.with_name(cann_bench.PROTO).is_file())
    if file.name.startswith("atk_" if suffix == ".json" else "ttk_") or not os.access(file, os.R_OK):
        return True
    with file.open("rb") as opened:
        head = decoded(opened.read(HEAD_BYTES))
    return bool(ATK_START.match(head) if suffix == ".json" else TTK_COLUMN.search(head))


def _source(file: Path) -> SourceFile:
    if file.name in (cann_bench.CASES, cann_bench.PROTO):
        cases = file.with_name(cann_bench.CASES)
        return SourceFile(path=cases, stem=file.resolve().parent.name, cases=partial(cann_bench.read_cases, cases))
    readers = {".json": atk.read_cases, ".py": kernelbench.read_cases, **dict.fromkeys(TABLES, ttk.read_cases)}
    read = readers.get(file.suffix.lower(), _refuse)
    return SourceFile(path=file, stem=file.stem, cases=partial(read, file))


def _refuse(file: Path) -> Iterator[SourceCase]:
    raise InputError(f"is in no format that can be imported. Accepted: {ACCEPTED}")
