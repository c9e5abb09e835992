import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import write

from npuverify import pytest_plugin

CASES = """
op: numpy.abs
inputs: {arg0: [n]}
split: {cores: 2}
cases:
  - {name: right, shape: {n: 4}}
  - {name: wrong, shape: {n: 5}}
  - {name: known, shape: {n: 5}, known_failure: the tail}
  - {name: mended, shape: {n: 4}, known_failure: the tail}
  - {name: crashes, shape: {n: 6}, known_failure: the tail}
"""
TESTS = """
import pytest

def kernel(x):
    assert len(x) != 6
    y = abs(x)
    y[4:] = 0
    return y

@pytest.mark.npuverify("cases.yaml")
def test_abs(npu_case):
    npu_case.check(kernel)

@pytest.mark.npuverify("cases.yaml", names="right")
def test_forgetful(npu_case):
    pass
"""
OUTCOMES = {
    "test_abs[right]": "PASSED",
    "test_abs[wrong]": "FAILED",
    "test_abs[known]": "XFAIL",
    "test_abs[mended]": "FAILED",
    "test_abs[crashes]": "FAILED",
    "test_forgetful[right]": "FAILED",
}


def run_pytest(*arguments):
    done = subprocess.run([sys.executable, "-m", "pytest", "-rA", *arguments], capture_output=True, text=True)
    lines = [line.split() for line in done.stdout.splitlines() if line.startswith(tuple(OUTCOMES.values()))]
    return {words[1].partition("::")[2]: words[0] for words in lines}, done.stdout


@pytest.fixture
def project():
    write("tests/cases.yaml", CASES)
    write("tests/test_kernel.py", TESTS)


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_cases_are_tests_and_one_option_writes_the_report(project, options):
    outcomes, printed = run_pytest("--npuverify-html", "report.html", *options)
    assert outcomes == OUTCOMES and "core 1" in printed and "never written" in printed
    assert "6 cases: 1 passed, 2 failed, 2 could not be judged, 1 known to fail" in Path("report.html").read_text()


TWO_KERNELS = """
import pytest

@pytest.mark.npuverify("cases.yaml", names="right")
@pytest.mark.parametrize("factor", [2, 1, 3])
def test_abs(npu_case, factor):
    npu_case.check(lambda x: factor * abs(x))
"""


def test_each_failing_test_keeps_its_own_dump(project):
    write("tests/test_kernel.py", TWO_KERNELS)
    dumps = set(re.findall(r"from (\S+out\.bin)", run_pytest()[1]))
    assert len({Path(dump).read_bytes() for dump in dumps}) == 2


def test_the_plugin_loads_without_the_names_that_pytest_6_lacks(monkeypatch):
    for name in ("Parser", "Config", "Metafunc", "CallInfo", "Mark", "MarkDecorator", "TestReport", "CollectReport"):
        monkeypatch.delattr(pytest, name)
    for file in Path(pytest_plugin.__file__).parent.glob("*.py"):
        assert runpy.run_path(str(file))["pytest"] is pytest


def test_k_and_last_failed(project):
    assert run_pytest("-k", "abs and (wrong or right)")[0].keys() == {"test_abs[right]", "test_abs[wrong]"}
    assert run_pytest("--lf")[0].keys() == {"test_abs[wrong]"}


def test_a_bad_case_file_fails_the_collection_with_its_message(project):
    write("tests/cases.yaml", "op: numpy.nothing")
    _, printed = run_pytest()
    assert "cases.yaml:1: op: numpy has no numpy.nothing" in printed and "Traceback" not in printed


def test_a_run_that_does_not_use_it_loads_nothing():
    loaded = "sorted(name for name in sys.modules if name.startswith(('npuverify', 'numpy')))"
    wanted = ["npuverify", "npuverify.core", "npuverify.core.version", "npuverify.pytest_plugin"]
    write("test_plain.py", f"import sys\ndef test_it(): assert {loaded} == {wanted}")
    assert run_pytest("-p", "no:hypothesispytest")[0] == {"test_it": "PASSED"}


MORE_TESTS = """
import unittest
import pytest

@pytest.mark.npuverify("cases.yaml", names="wrong")
@pytest.mark.npuverify("cases.yaml", names="right")
def test_stacked(npu_case):
    npu_case.check(abs)

@pytest.mark.npuverify("cases.yaml", names="right")
@pytest.mark.parametrize("keys", [dict(run="true", layout="Sample"), dict(run="true", timeout="3"), dict(kernel="k")])
def test_misuse(npu_case, keys):
    import npuverify
    with pytest.raises(npuverify.InputError):
        npu_case.check(**keys)
    npu_case.check(abs)

class Old(unittest.TestCase):
    @pytest.mark.npuverify("cases.yaml")
    def test_ignored(self):
        pass
"""


def test_no_marker_is_ignored_and_no_failure_is_left_out_of_the_report(project):
    write("tests/test_kernel.py", MORE_TESTS)
    outcomes, printed = run_pytest("--npuverify-html", "report.html")
    assert outcomes["test_stacked[right]"] == outcomes["test_stacked[wrong]"] == "PASSED"
    assert "5 passed, 1 error" in printed and "test_ignored has the npuverify marker" in printed
    assert "6 cases: 5 passed, 0 failed, 1 could not be judged" in Path("report.html").read_text()
    run_pytest("--npuverify-html", "report.html", "--no-such-option")
    assert not Path("report.html").exists()
