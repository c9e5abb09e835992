"""The HTML report of a pytest run. Verdicts travel on pytest's reports, and so arrive from xdist's workers too."""

from __future__ import annotations  # pytest 6 lacks most of the names in them.

import pickle
from base64 import b64decode, b64encode
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.report import html
from npuverify.report.files import is_replaceable
from npuverify.report.verdict import CaseVerdict, SuiteVerdict

if TYPE_CHECKING:
    from npuverify.pytest_plugin.case_test import CaseTest

ATTRIBUTE = "npuverify_verdicts"


def attach_verdicts(report: pytest.TestReport, case_test: CaseTest) -> None:
    verdicts = [replace(verdict, notes=(*verdict.notes, f"test: {report.nodeid}")) for verdict in case_test.verdicts]
    if report.failed and all(verdict.passed for verdict in verdicts):
        verdicts.append(_error(case_test.case.name, report))
    setattr(report, ATTRIBUTE, b64encode(pickle.dumps(verdicts)).decode())


def _error(name: str, report: pytest.TestReport | pytest.CollectReport) -> CaseVerdict:
    crash = getattr(report.longrepr, "reprcrash", None)
    return CaseVerdict(name, "error", summary=(crash.message if crash else report.longreprtext,))


class HtmlReport:
    def __init__(self, path: Path) -> None:
        if path.is_dir() or not is_replaceable(path, "html"):
            raise pytest.UsageError(f"--npuverify-html: {path} exists and is not such a report, so it is left alone")
        self._path = path
        self._verdicts: list[CaseVerdict] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._verdicts.append(_error(report.nodeid, report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, ATTRIBUTE):
            self._verdicts += pickle.loads(b64decode(getattr(report, ATTRIBUTE)))
        elif report.failed:  # another test, a fixture, or a worker that died: the page must not say that all passed
            self._verdicts.append(_error(report.nodeid, report))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._verdicts.append(CaseVerdict("pytest", "error", summary=("interrupted",)))
        try:
            write_text(self._path, html.render(SuiteVerdict(tuple(self._verdicts))))
        except InputError as error:
            pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"npuverify report: {self._path}")
