"""Case files as pytest tests. pytest always loads this, so the rest of npuverify is imported only when it is used."""

from __future__ import annotations  # pytest 6 lacks most of the names in them.

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from npuverify.pytest_plugin.case_test import CaseTest

MARKER = "npuverify"
FIXTURE = "npu_case"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npuverify")
    group.addoption("--npuverify-html", type=Path, metavar="FILE", help="Write npuverify's HTML report for this run.")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This runs before anything can go wrong, so that no earlier pass outlives this run."""
    html = early_config.known_args_namespace.npuverify_html
    if html:
        from npuverify.report.files import remove_earlier_report

        remove_earlier_report(html, "html")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{MARKER}(*paths, names=(), tags=()): run the test for each case in these files, as `{FIXTURE}`"
    )
    html = config.getoption("npuverify_html")
    if html and not hasattr(config, "workerinput"):  # under xdist, only the controller writes
        from npuverify.pytest_plugin.html_report import HtmlReport

        config.pluginmanager.register(HtmlReport(config.invocation_params.dir / html))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test's own markers replace those of its class or its module."""
    own = [marker for marker in metafunc.definition.own_markers if marker.name == MARKER]
    markers = own or list(metafunc.definition.iter_markers(MARKER))
    if markers and FIXTURE in metafunc.fixturenames:
        from npuverify.pytest_plugin.case_test import parameters_for

        folder = Path(metafunc.module.__file__).parent
        parameters = [parameter for marker in markers for parameter in parameters_for(marker, folder)]
        metafunc.parametrize(FIXTURE, parameters, indirect=True)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if any(marker.name == MARKER for marker in item.own_markers) and FIXTURE not in getattr(item, "fixturenames", ()):
        pytest.fail(f"{item.name} has the {MARKER} marker, so it must take `{FIXTURE}`", pytrace=False)


@pytest.fixture
def npu_case(request: pytest.FixtureRequest) -> CaseTest:
    """One case of the files that the test's `npuverify` marker names. The test calls its `check` or `hunt`."""
    from npuverify.pytest_plugin.case_test import CaseTest

    if not hasattr(request, "param"):
        pytest.fail(f'`{FIXTURE}` needs a marker that names the cases: @pytest.mark.{MARKER}("cases.yaml")', False)
    return CaseTest(request.param, request.config.rootpath, request.node.nodeid)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    case_test = getattr(item, "funcargs", {}).get(FIXTURE)
    if case_test is None or call.when != "call":
        return
    report = outcome.get_result()
    if report.passed and not case_test.verdicts:
        report.outcome = "failed"
        report.longrepr = f"The test did not call {FIXTURE}.check(), so nothing was compared."
    if item.config.getoption("npuverify_html"):
        from npuverify.pytest_plugin.html_report import attach_verdicts

        attach_verdicts(report, case_test)
