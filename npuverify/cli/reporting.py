"""How a command ends: the summary, the report files, the exit status."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.core.files import write_text
from npuverify.report import text
from npuverify.report.files import is_replaceable
from npuverify.report.terminal import complain, show
from npuverify.report.verdict import CaseVerdict, SuiteVerdict

STATUS = {"pass": 0, "fail": 1, "error": 2}
RENDERERS = {"json": "as_json", "junit": "junit", "markdown": "markdown", "html": "html"}


def finish(suite: SuiteVerdict, reports: Mapping[str, Path]) -> NoReturn:
    """A report that cannot be written does not keep the others from being written."""
    show(text.suite_lines(suite))
    status = STATUS[suite.verdict]
    for kind, path in reports.items():
        try:
            write_report(suite, kind, path)
        except EXPECTED as error:
            complain(f"error: {describe(error)}")
            status = STATUS["error"]
    raise click.exceptions.Exit(status)


def of_dumps(verdicts: Sequence[CaseVerdict]) -> SuiteVerdict:
    """The verdicts on files as one suite, which says so if the emulator wrote any of those files."""
    from npuverify.dumps.entry import listing
    from npuverify.dumps.staleness import is_emulated

    emulated = [
        verdict.name for verdict in verdicts if any(is_emulated(Path(tensor.file)) for tensor in verdict.tensors)
    ]
    notes = [f"No device was tested for {listing(emulated)}: the dump is as the built-in CPU emulator wrote it."]
    return SuiteVerdict(tuple(verdicts), tuple(notes) if emulated else (), {"emulated": bool(emulated)})


def write_report(suite: SuiteVerdict, kind: str, path: Path) -> None:
    write_rendered(path, kind, import_module(f"npuverify.report.{RENDERERS[kind]}").render(suite))


def write_json(path: Path | None, report: Mapping[str, Any]) -> None:
    """For a command that has no other kind of report."""
    from npuverify.report import as_json

    if path:
        write_rendered(path, "json", as_json.dumps(report))


def write_error_reports(reports: Mapping[str, Path], reason: str) -> None:
    """A run that ends early still writes its reports, with the reason."""
    suite = SuiteVerdict((CaseVerdict("npuverify", "error", summary=(reason,)),))
    for kind, path in reports.items():
        with suppress(*EXPECTED):  # which may be the very reason
            write_report(suite, kind, path)


def write_rendered(path: Path, kind: str, report: str) -> None:
    if not is_replaceable(path, kind):
        raise InputError(f"{path}: was written during the run and is not a report, so it is left alone")
    write_text(path, report)
