"""`--call`: a Python function in a lasting worker."""

import json
from pathlib import Path

import pytest
from run.gating import alive, gate, pids
from support import cli, need, write

import npuverify as nv

KERNEL = """
import ctypes, os, sys, time
import numpy as np

def kernel(x, how):
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    print("launching", how)
    assert x.dtype == np.float16
    y = x * 2
    if how == "crash": ctypes.string_at(0)
    if how == "exit": os._exit(0)
    if how == "sys_exit": sys.exit(0)
    if how == "hang": time.sleep(100)
    if how == "raise": raise RuntimeError("aicore exception")
    if how == "nothing": return None
    if how == "short": return y[1:]
    if how == "wrong": y[-1] = 0
    return y
"""
CALL = ("--call", "kernel.py:kernel")


def suite(*hows, size=8):
    write("golden.py", "def double(x, how): return 2 * x")
    write("kernel.py", KERNEL)
    cases = [{"name": f"{how}{number}", "attrs": {"how": how}} for number, how in enumerate(hows)]
    write("suite.yaml", json.dumps({"op": "golden.py", "dtype": "float16", "inputs": {"x": [size]}, "cases": cases}))


def test_one_worker_serves_every_case_and_ends_with_the_run():
    suite("right", "wrong", "right")
    ran = gate(*CALL, "--repeat", 2)
    assert list(ran.verdicts.values()) == ["pass", "fail", "pass"] and not ran.report["emulated"]
    assert len(pids()) == 6 and len(set(pids())) == 1 and not alive(pids()[0])
    assert Path(ran.report["cases"][1]["log"]).read_text() == "launching wrong\n"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("crash", "killed by signal 11"),
        ("exit", "exited with status 0"),
        ("sys_exit", "SystemExit"),
        ("hang", "timed out after 1 s"),
        ("raise", "RuntimeError: aicore exception"),
        ("nothing", "returned 0 results"),
    ],
)
def test_a_failed_launch_is_that_cases_error_and_the_next_gets_a_new_worker(how, message):
    suite(how, "right")
    ran = gate(*CALL, "--timeout", 1 if how == "hang" else 60)
    broken, _ = ran.report["cases"]
    assert list(ran.verdicts.values()) == ["error", "pass"] and message in broken["summary"][0], ran.text
    assert f"launching {how}" in Path(broken["log"]).read_text()
    assert len(set(pids())) == 2 and not any(map(alive, pids()))


def test_a_crash_report_shows_the_kernels_last_words_and_its_own_frame():
    suite("crash")
    last_words, fatal, frame = gate(*CALL).report["cases"][0]["summary"][1:]
    assert last_words == "| launching crash" and "Segmentation fault" in fatal and frame.endswith("in kernel")


FINALISES = """
import atexit, pathlib, time

@atexit.register
def finalise():
    time.sleep(0.1)
    pathlib.Path("finalised").touch()
"""


@pytest.mark.parametrize(("how", "jobs"), [("right", 1), ("right", 2), ("raise", 1)])
def test_the_worker_runs_its_exit_handlers(how, jobs):
    suite(how)
    write("kernel.py", KERNEL + FINALISES)
    gate(*CALL, "-j", jobs)
    assert Path("finalised").exists()


def test_each_slot_has_a_worker_that_knows_it_from_the_start():
    suite("right", "right")
    write(
        "kernel.py",
        "import os, pathlib, time\n"
        "SLOT = os.environ['NPUVERIFY_SLOT']\n"
        "def kernel(x, how):\n"
        "    pathlib.Path(SLOT).touch()\n"
        "    while not (os.path.exists('0') and os.path.exists('1')): time.sleep(0.02)\n"
        "    return 2 * x",
    )
    assert gate(*CALL, "-j", 2, "--device-runs", 2, "--timeout", 60).status == 0


def test_a_result_of_the_wrong_shape_is_an_error():
    suite("short")
    assert "has shape [7], but [8] is expected" in gate(*CALL).text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--call", "kernel.py:other"], "name one"),
        (["--call", "absent.py:kernel"], "no such file"),
        (["--call", "kernel"], "Accepted: FILE.py:function"),
        ([*CALL, "--run", "true"], "exclude each other"),
        ([*CALL, "--layout", "sample"], "needs --run"),
        ([], "without --run or --call"),
    ],
)
def test_misuse(arguments, message):
    suite("right")
    ran = gate(*arguments)
    assert ran.status == 2 and message in ran.text, ran.text


def test_torch_tensors_in_their_stored_dtypes_and_in_place():
    need("torch")
    write("golden.py", "import torch\ndef step(state, x):\n    state[0] = x\n    return x.sum()")
    write(
        "kernel.py",
        "def kernel(state, x):\n    assert 'bfloat16' in str(x.dtype)\n    state[0] = x\n    return x.sum()",
    )
    case = {
        "op": "golden.py",
        "dtype": "bfloat16",
        "inputs": {"state": [2, 4], "x": [4]},
        "outputs": ["total", "state"],
    }
    write("suite.yaml", json.dumps(case))
    assert gate(*CALL).status == 0


def test_jobs_and_a_baseline_work_with_functions():
    suite("right", "wrong", "right")
    first = gate(*CALL, "-j", 2, "--baseline", "base.json", "--update-baseline")
    second = gate(*CALL, "--baseline", "base.json")
    assert first.verdicts == second.verdicts
    assert second.report["baseline"]["new"] == ["wrong1"] and "no drift" in second.text


def test_shrink_reduces_a_functions_literal_shapes():
    suite("wrong", size=5000)
    assert cli("shrink", "suite.yaml", *CALL, "-o", "small.yaml").status == 0
    assert nv.load_case("small.yaml").input_specs["x"].size < 4
    assert gate(*CALL, cases="small.yaml").status == 1
