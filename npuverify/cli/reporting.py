"""How a command that judges ends: the summary, the report files, the exit status."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from npuverify.base.errors import EXPECTED, describe
from npuverify.base.files import write_text
from npuverify.report import text
from npuverify.report.terminal import show
from npuverify.verify.verdict import CaseVerdict, SuiteVerdict

STATUS = {"pass": 0, "fail": 1, "error": 2}
RENDERERS = {"json": "as_json", "junit": "junit", "markdown": "markdown", "html": "html"}


def finish(suite: SuiteVerdict, reports: Mapping[str, Path]) -> NoReturn:
    show(text.suite_lines(suite))
    write_reports(suite, reports)
    raise click.exceptions.Exit(STATUS[suite.verdict])


def write_reports(suite: SuiteVerdict, reports: Mapping[str, Path]) -> None:
    for name, path in reports.items():
        write_text(path, import_module(f"npuverify.report.{RENDERERS[name]}").render(suite))


@contextmanager
def reporting_errors(reports: Mapping[str, Path]) -> Iterator[None]:
    """A run that cannot start still replaces its reports, so that no one reads an earlier run's pass."""
    try:
        yield
    except EXPECTED as error:
        write_reports(SuiteVerdict((CaseVerdict("npuverify", "error", summary=(describe(error),)),)), reports)
        raise
