"""How a command ends: the summary, the report files, the exit status. Importing this loads no NumPy."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.core.files import write_text
from npuverify.report.files import is_replaceable
from npuverify.report.terminal import complain, show

if TYPE_CHECKING:
    from npuverify.report.verdict import SuiteVerdict

STATUS = {"pass": 0, "fail": 1, "error": 2}
RENDERERS = {"json": "as_json", "junit": "junit", "markdown": "markdown", "html": "html"}


def finish(suite: "SuiteVerdict", reports: Mapping[str, Path]) -> NoReturn:
    from npuverify.report.text import suite_lines

    show(suite_lines(suite))
    write_and_exit(suite.verdict, reports, partial(_render, suite))


def write_and_exit(verdict: str, reports: Mapping[str, Path], render: Callable[[str], str]) -> NoReturn:
    """A report that cannot be written does not keep the others from being written."""
    for kind, path in reports.items():
        try:
            _write(path, kind, render(kind))
        except EXPECTED as error:
            complain(f"error: {describe(error)}")
            verdict = "error"
    raise click.exceptions.Exit(STATUS[verdict])


def write_json(path: Path | None, report: Mapping[str, Any]) -> None:
    """This serves the commands that have no other kind of report."""
    if path:
        from npuverify.report import as_json

        _write(path, "json", as_json.dumps(report))


def write_error_reports(reports: Mapping[str, Path], reason: str) -> None:
    """A run that ends early still writes its reports, with the reason."""
    from npuverify.report.verdict import CaseVerdict, SuiteVerdict

    suite = SuiteVerdict((CaseVerdict("npuverify", "error", summary=(reason,)),))
    for kind, path in reports.items():
        with suppress(*EXPECTED):  # This may be the very reason.
            _write(path, kind, _render(suite, kind))


def _render(suite: "SuiteVerdict", kind: str) -> str:
    return import_module(f"npuverify.report.{RENDERERS[kind]}").render(suite)


def _write(path: Path, kind: str, report: str) -> None:
    if not is_replaceable(path, kind):
        raise InputError(f"{path}: was written during the run and is not a report, so it is left alone")
    write_text(path, report)
