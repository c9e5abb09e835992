"""A case that is generated block by block gives the bundle that it would give whole."""

import errno
import json
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support import bundle_contents, cli, small, write

import npuverify as nv
from npuverify.bundle import hdf5, skeleton
from npuverify.core.joining import Joined
from npuverify.run.generate import blocks, budget

ROWS = """
import numpy as np
import npuverify as nv

class Rows(nv.Operator):
    name = "rows"
    dtypes = ("float32", "int8")
    rows = nv.Int(50)

    def inputs(self):
        return {"x": nv.Tensor(row=self.rows, column=40), "y": nv.Tensor(column=40, row=self.rows), "k": nv.Tensor()}

    def outputs(self):
        return {"out": nv.Tensor(row=self.rows, column=40)}

    def independent_axes(self):
        return AXES

    def reference(self, x, y, k):
        value = x.astype(float) * y.T * k
        return RESULT
"""
BOUNDED = "nv.Expected(value, abs(value) * 1e-6, defined=x > 0)"
LARGE = {"op": "causal_conv1d", "name": "large", "shape": {"batch": 2, "dim": 600, "seq_len": 4099, "width": 4}}


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MIN_ELEMENTS", 0)
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 1000)


def rows_case(folder, axes='("row",)', result=BOUNDED, more="", **keys):
    file = write(folder / "rows.py", ROWS.replace("AXES", axes).replace("RESULT", result) + more)
    return {"op": f"{file}:{'Child' if more else 'Rows'}", "name": "rows", "shape": {"rows": 50}, **keys}


def gen(case, folder):
    return cli("gen", write(folder / "case.yaml", json.dumps(case)), "-o", folder / "golden")


def assert_same_as_whole(case, folder):
    assert blocks.blocks_of(nv.load_case(case)).count > 1
    ran = gen(case, folder)
    assert ran.status == 0, ran.text
    nv.generate(case, folder=folder / "whole")
    assert bundle_contents(folder / "golden" / case["name"]) == bundle_contents(folder / "whole")


@pytest.mark.parametrize(
    "case",
    [
        small("causal_conv1d"),
        small("causal_conv1d", {"batch": 40, "seq_len": 17}),
        small("causal_conv1d", {"dim": 7, "seq_len": 300}, inputs={"x": {"dist": "nonfinite"}}),
        small("causal_conv1d", inputs={"x": {"dist": "ramp"}}),
        small("reflection_pad3d_grad"),
        small("reflection_pad3d_grad", {"input": [5, 4, 13, 21]}, dtype="bfloat16"),
        small("reflection_pad3d_grad", dtype="float16", tolerance={"saturate": True}),
        small("msda", dtype="float16"),
        small("msda_grad", {"batch": 3}, inputs={"sampling_locations": {"dist": "pixel_centres"}}),
    ],
)
def test_a_built_in_in_blocks(tmp_path, tiny_blocks, case):
    assert_same_as_whole(case, tmp_path)


@pytest.mark.parametrize(
    "fill",
    [{"dist": "normal", "std": 3}, {"dist": "uniform"}, {"dist": "uniform", "include": [5, 7]}, {"dist": "constant"}],
)
def test_an_input_of_several_bit_streams(tmp_path, tiny_blocks, fill):
    assert_same_as_whole(small("causal_conv1d", {"seq_len": 70_001}, inputs={"x": fill}), tmp_path)


@pytest.mark.parametrize("axes", ['("row",)', '("row", "column")'])
def test_a_users_operator_in_blocks(tmp_path, tiny_blocks, axes):
    assert_same_as_whole(rows_case(tmp_path, axes), tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"axes": '("column",)'}, "Accepted: the first axes of every output"),
        ({"result": "value"}, "leaves the bound of out to npuverify"),
        ({"result": "nv.Expected(value, 1e-6, rms=float(abs(x).max()))"}, "different kinds of Expected"),
        ({"result": "nv.Expected(value * 1000)", "dtype": "int8"}, "in the block [row 0:25]: "),
        ({"result": "1 / 0"}, "rows.py:21, in reference: ZeroDivisionError"),
        ({"dtype": "int8", "inputs": {"x": {"dist": "normal"}}}, "inputs.x: normal cannot fill int8"),
    ],
)
def test_what_cannot_go_in_blocks_is_refused(tmp_path, tiny_blocks, keys, message):
    ran = gen(rows_case(tmp_path, **keys), tmp_path)
    assert ran.status == 2 and message in ran.text, ran.text
    assert not list(tmp_path.glob("golden/*"))


def test_a_small_case_shows_that_a_bound_is_missing(tmp_path):
    assert "leaves the bound of out to npuverify" in gen(rows_case(tmp_path, result="value"), tmp_path).text


def test_a_new_reference_does_not_inherit_the_axes(tmp_path, tiny_blocks):
    child = "class Child(Rows):\n    def reference(self, x, y, k):\n        return nv.Expected(x[::-1])\n"
    assert blocks.blocks_of(nv.load_case(rows_case(tmp_path, more=child))) is None


def test_memory_follows_the_block_and_not_the_case(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUVERIFY_THREADS", "1")
    case = nv.load_case(LARGE)
    tracemalloc.start()
    try:
        assert gen(LARGE, tmp_path).status == 0
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < budget.memory_needed(case) < budget.stored_bytes(case)
    larger = nv.load_case(LARGE | {"shape": LARGE["shape"] | {"batch": 200}})
    assert budget.memory_needed(larger) == budget.memory_needed(case)

    monkeypatch.setattr(budget, "physical_memory", lambda: budget.memory_needed(case))
    budget.check_memory(larger)
    with pytest.raises(nv.InputError, match="of memory; this machine has"):
        nv.generate(larger)
    with pytest.raises(nv.InputError, match="of memory; this machine has"):
        nv.emulate(nv.open_bundle(tmp_path / "golden/large"))


@pytest.mark.parametrize("megabytes", [1, 30])  # while the inputs are written, and while the answers are
def test_a_failed_write_is_one_message_and_leaves_the_old_bundle(tmp_path, megabytes):
    assert gen(small("causal_conv1d", name="large"), tmp_path).status == 0
    old = bundle_contents(tmp_path / "golden/large")
    write(tmp_path / "case.yaml", json.dumps(LARGE))
    ran = subprocess.run(
        [sys.executable, "-m", "npuverify", "gen", "case.yaml", "-o", "golden"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (megabytes << 20, megabytes << 20)),
    )
    assert ran.returncode == 2
    assert ran.stderr.count("\n") == 1 and "golden/large: cannot be written: File too large" in ran.stderr
    assert [path.name for path in (tmp_path / "golden").iterdir()] == ["large"]
    assert bundle_contents(tmp_path / "golden/large") == old


def test_a_second_thread_meets_the_full_disk_and_no_other_error(tmp_path, monkeypatch):
    def full(file, values):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(skeleton, "write_array", full)
    joined = Joined("out", (4,), hdf5.Writer(tmp_path / "golden.h5", tmp_path).reserve)
    for corner in ((0,), (2,)):
        with pytest.raises(nv.InputError, match="No space left"):
            joined.add(corner, {"value": np.zeros(2, np.float32)})
