"""The sample layout, placeholders, and the options for every day."""

import json
from pathlib import Path

import pytest
from run.gating import COPY, ZEROS, gate, sh, started, suite
from run.test_baseline import CHECK, UPDATE, off_by
from support import cli, small, write

LIST_AND_COPY = 'ls input output > "$1"; cp "$NPUVERIFY_GOLDEN/output/out.bin" output/output_out.bin'


def test_the_sample_layout():
    suite("a")
    write("main.sh", LIST_AND_COPY)
    assert gate("--run", f"sh main.sh {Path('listing').absolute()}", "--layout", "sample").status == 0
    inputs = [f"{prefix}{name}.bin" for name in ("bias", "tiling", "weight", "x") for prefix in ("", "input_")]
    assert set(Path("listing").read_text().split()) == {"input:", *inputs, "output:"}
    assert gate("--run", "true", "--layout", "sample").status == 2


def test_a_sample_reads_its_input_by_either_name_and_its_complaint_is_shown():
    write("suite.yaml", "{op: numpy.copy, inputs: {arg0: [4]}}")
    for name in ("arg0", "input_arg0"):
        assert gate("--run", f"cp input/{name}.bin output/output.bin", "--layout", "sample").status == 0
    ran = gate("--run", sh("cat input/x1.bin; head -c 16 /dev/zero > output/output.bin"), "--layout", "sample")
    assert ran.status == 1 and "the launch printed: cat: input/x1.bin" in ran.text


def test_placeholders_and_variables_give_the_dtype_the_shape_and_the_attributes():
    case = {"op": "numpy.sum", "dtype": "fp16", "shape": {"n": 4, "N": 5}, "inputs": {"arg0": ["n"]}}
    write("suite.yaml", json.dumps(case | {"attrs": {"keepdims": True, "axis": None}}))
    variables = "$NPUVERIFY_DTYPE $NPUVERIFY_SHAPE_n $NPUVERIFY_SHAPE_N $NPUVERIFY_ATTRS_KEEPDIMS"
    command = sh(f'echo "$@" {variables} > seen; {COPY}') + " - {dtype} --n={shape.n} {attrs.keepdims} [{attrs.axis}]"
    assert gate("--run", command).status == 0
    assert Path("seen").read_text() == "float16 --n=4 true [] float16 4 5 true\n"
    ran = gate("--run", "echo {shape.rows}")
    assert ran.status == 2 and "{shape.rows} is not in this case" in ran.text


def test_last_failed_runs_what_has_not_passed_since():
    suite("a", "b", "c")
    assert "none of these cases failed" in gate("--last-failed").text
    gate("--run", sh(f"case $NPUVERIFY_NAME in a) {ZEROS};; b) exit 3;; *) {COPY};; esac"))
    assert gate("--last-failed", "-k", "a").verdicts == {"a": "pass"}
    assert gate("--last-failed").verdicts == {"b": "pass"}
    assert gate("--last-failed").status == 2


@pytest.mark.parametrize(("op", "is_identical"), [("causal_conv1d", True), ("msda_grad", False)])
def test_repeats_say_whether_they_were_bit_identical(op, is_identical):
    write("suite.yaml", json.dumps(small(op, tiling={"cores": 8})))
    plain = gate("--repeat", 2)
    assert plain.status == 0 and plain.report["cases"][0]["bit_identical"] == is_identical
    assert ("not bit-identical" in plain.text) != is_identical
    assert gate("--deterministic").status == (0 if is_identical else 1)


def test_a_race_has_the_failing_repeats_log():
    suite("a")
    ran = gate("--repeat", 3, "--run", sh(f'case "$NPUVERIFY_OUT" in *2) {ZEROS};; *) {COPY};; esac'))
    (case,) = ran.report["cases"]
    assert case["diagnosis"]["kind"] == "race" and "PipeBarrier" in case["diagnosis"]["experiment"]
    assert case["log"].endswith("dump2.log")


def test_a_drift_is_shown_although_it_passes():
    suite("a", tolerance={"rtol": 1e-3})
    gate(*UPDATE, *off_by(1e-5))
    ran = gate(*CHECK, *off_by(1.5e-5))
    (drift,) = ran.report["drifts"]
    assert ran.status == 0 and "largest drifts of RMSE: a out" in ran.text
    assert drift["rmse"] / drift["rmse_before"] == pytest.approx(1.5, rel=0.02)


def test_branch_coverage_is_left_out_for_a_kernel_with_its_own_split():
    suite("a")
    assert [bool(gate("--run", sh(COPY), *more).report["coverage"]) for more in ([], ["--split", "none"])] == [
        True,
        False,
    ]


def test_shrink_takes_the_gates_map_and_rule_and_guards_the_golden():
    suite("a")
    renamed = sh(f'{ZEROS}; mv "$NPUVERIFY_OUT/out.bin" "$NPUVERIFY_OUT/y.dat"')
    shrink = ("shrink", "suite.yaml", "--budget", 1, "--run")
    assert cli(*shrink, renamed, "--map", "out=y.dat").status == 0
    assert "atol 1000" in cli(*shrink, renamed, "--map", "out=y.dat", "--atol", 1000).text
    assert "the launcher changed" in cli(*shrink, sh(f'{ZEROS}; rm "$NPUVERIFY_GOLDEN/input/x.bin"')).text


def test_the_sample_layout_finds_a_script_and_a_program_wherever_they_are():
    suite("a")
    write("launch", LIST_AND_COPY)
    write("output/main", f"#!/bin/sh\n{LIST_AND_COPY}").chmod(0o755)
    assert gate("--run", "sh launch listing", "--layout", "sample").status == 0
    assert gate("--run", "./output/main listing", "--layout", "sample").status == 0


def test_last_failed_remembers_a_case_that_never_ended():
    suite("a", "b")
    with started("--run", sh(f"[ $NPUVERIFY_NAME = b ] && kill -9 $PPID; {COPY}")) as process:
        assert process.wait() == -9
    assert gate("--last-failed").verdicts == {"b": "pass"}


def test_a_stray_module_in_the_current_folder_does_not_reach_the_worker():
    write("suite.yaml", "{op: numpy.abs, inputs: {arg0: [4]}}")
    write("kernel/k.py", "def k(x): return abs(x)")
    write("random.py", "raise SystemExit(3)")
    assert gate("--call", "kernel/k.py:k").status == 0


def test_an_update_says_when_it_replaces_another_definition():
    suite("a")
    gate(*UPDATE)
    suite("a", seed=1)
    assert "replaced the levels of another definition of a" in gate(*UPDATE).text
