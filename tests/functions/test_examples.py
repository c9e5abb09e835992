"""Each shipped function passes with its correct kernel, and fails with its buggy one."""

from pathlib import Path

import pytest
from support import need

import npuverify as nv
from npuverify.operators.registry import function_in_file
from npuverify.run.case import RunOptions, run_case
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.function import InProcessLauncher

FOLDERS = sorted(file.parent for file in (Path(__file__).parents[2] / "examples/functions").glob("*/cases.yaml"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(("kernel", "outcome"), [("correct", "pass"), ("buggy", "fail")])
def test_every_case_tells_the_kernels_apart(folder, kernel, outcome, tmp_path):
    need("torch")
    function, _ = function_in_file(f"{folder}/kernels.py:{kernel}")
    for number, case in enumerate(nv.load_cases(folder)):
        judge = JudgeOptions(explain=number == 0)  # A diagnosis takes most of a failure's time.
        run = run_case(case, InProcessLauncher(function), RunOptions(work=tmp_path, judge=judge))
        assert run.outcome == outcome, case.name
