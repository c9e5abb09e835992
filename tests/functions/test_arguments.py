"""What a function is called with."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Copy, cli, need, write

import npuverify as nv


def seen_by(**case):
    """The arguments of a function's last call in float64."""
    calls = []

    def function(*args, **kwargs):
        calls.append((args, kwargs))
        return 0.0

    nv.generate({"op": function, "arrays": "numpy", **case})
    return calls[0]


def input_of(**tensor):
    return nv.generate({"op": lambda x: 0.0, "inputs": {"x": tensor}}).input_arrays()["x"]


def test_tensors_lists_absent_inputs_and_attributes():
    inputs = {"arg0": ["rows", 3], "bias": None, "parts": [{"shape": []}, {"shape": [2], "dtype": "int4"}]}
    attrs = {"arg1": "sum", "dims": [0, 1], "kind": "torch.float16", "scale": None}
    (x, mode), keywords = seen_by(shape={"rows": 2}, dtype="float16", inputs=inputs, attrs=attrs)
    assert (x.shape, x.dtype, mode) == ((2, 3), np.float16, "sum")
    assert [(part.shape, part.dtype) for part in keywords.pop("parts")] == [((), np.float16), ((2,), np.int8)]
    assert keywords == {"bias": None, "dims": [0, 1], "kind": np.float16, "scale": None}


def test_a_sweep_varies_axes_attributes_and_inputs():
    text = """
op: numpy.clip
inputs: {arg0: [n]}
attrs: {arg2: 9}
sweep: {n: [3, 4], arg2: [1.5], inputs.arg1: [null, {shape: [n]}]}"""
    cases = nv.load_cases(write("case.yaml", text))
    assert [case.name.removeprefix("clip_float32_") for case in cases] == [
        f"{n}_arg21.5_{bound}" for n in (3, 4) for bound in ("no_arg1", "arg11")
    ]
    assert [case.output_specs["out"].shape for case in cases] == [(3,), (3,), (4,), (4,)]


def test_an_entry_keeps_the_shape_that_the_file_gives():
    case = {"op": "numpy.abs", "inputs": {"arg0": {"shape": [4], "dtype": "int8"}}}
    golden = nv.generate(case | {"cases": [{"inputs": {"arg0": {"value": -3}}}]})
    assert golden.expected_arrays()["out"].tolist() == [3] * 4


def test_a_case_is_the_same_after_it_is_stored():
    case = nv.load_case(
        {
            "op": "numpy.concatenate",
            "shape": {"n": 2},
            "inputs": {"arg0": [{"shape": ["n"], "std": 3}, {"values": [1, 2]}], "out": None},
            "attrs": {"axis": 0},
            "outputs": {"y": {"capacity": 9}},
            "tolerance": {"rtol": 0.1, "y": {"atol": 1}},
            "precision": {"compute": "fp16"},
            "split": {"cores": 2},
            "note": "text",
        }
    )
    assert nv.load_case(json.loads(json.dumps(case.as_dict()))) == case
    nv.generate(case, folder="golden")
    assert nv.open_bundle("golden").case == case


@pytest.mark.parametrize(("dtype", "least_spread"), [("int4", 15), ("int8", 250), ("uint8", 250), ("int32", 60_000)])
def test_default_integers_spread_widely(dtype, least_spread):
    assert np.ptp(input_of(shape=[4000], dtype=dtype).astype(np.int64)) >= least_spread


def test_permutations_are_valid_along_the_last_axis():
    rows = input_of(shape=[3, 50], dtype="int32", dist="permutation")
    assert (np.sort(rows) == np.arange(50)).all() and (rows[0] != rows[1]).any()
    slots = input_of(shape=[5], dtype="int64", dist="permutation", low=10, high=1000)
    assert len(set(slots)) == 5 and slots.min() >= 10 and slots.max() > 14


def test_single_points_and_infinite_ranges():
    assert input_of(shape=[3], low=2.5, high=2.5).tolist() == [2.5] * 3
    assert input_of(shape=[3], dtype="int32", low=7, high=7).tolist() == [7] * 3
    assert np.isnan(input_of(shape=[3], low="nan", high="nan")).all()
    both = input_of(shape=[1000], low="-inf", high="inf")
    assert (both == np.inf).sum() == (both == -np.inf).sum() == 10 and np.isfinite(both).sum() == 980
    assert input_of(shape=[1000], low=3, high=float("inf")).min() >= 3


def test_prepare_rewrites_inputs_and_may_draw_numbers():
    write("f.py", "import numpy as np\ndef f(x, at, k): return x[at]\n"
          "def valid(at, k): return {'at': np.sort(np.random.randint(0, k, at.shape))}")  # fmt: skip
    case = {"op": "f.py:f", "prepare": "f.py:valid", "attrs": {"k": 5}}
    case["inputs"] = {"x": [5], "at": {"shape": [40], "dtype": "int32"}}
    first, second = (nv.generate(case).input_arrays()["at"].tolist() for _ in range(2))
    assert first == second == sorted(first) and set(first) == set(range(5))


def test_expect_takes_what_the_kernel_takes():
    torch = need("torch")
    x = torch.from_numpy(nv.Stream(0, "x").normal(600).reshape(6, 100)).bfloat16()
    golden = nv.expect(torch.nn.functional.softmax, x, dim=-1)
    assert golden.output_specs["out"].dtype == "bfloat16"
    nv.assert_matches(golden, x.float().softmax(-1).bfloat16())
    assert not nv.compare(golden, x.float().softmax(0).bfloat16()).passed
    parts = [np.ones(2, np.float16), np.zeros(3, np.float16)]
    nv.assert_matches(nv.expect(np.concatenate, parts), np.concatenate(parts))


def test_a_function_may_use_autograd_and_change_its_arguments():
    torch = need("torch")

    def gradient(x):
        x.mul_(2).requires_grad_()
        return torch.autograd.grad((x * x).sum(), x)[0]

    x = torch.arange(4.0)
    nv.assert_matches(nv.expect(gradient, x), torch.tensor([0.0, 4, 8, 12]))
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        ("return x[9]", {}, "f.py:3, in f: IndexError"),
        ("return x", {"attrs": {"eps": 1}}, "no argument 'eps'"),
        ("return x", {"inputs": {}}, "missing a required argument: 'x'"),
        ("return x + np.random.rand(4)", {}, "another out on a second run"),
        ("return np.broadcast_to(x[0], (10**7, 10**7))", {}, "of memory"),
        ("return 'text'", {}, "returned a str"),
        ("pass", {}, "returns nothing"),
        ("return x", {"tolerance": {"y": "exact"}}, "names an output 'y'"),
        ("return x", {"tiling": {"cores": 2}}, "no tiler"),
        ("return x", {"inputs": {"x": ["n"]}}, "'n' is no key"),
        ("return x", {"inputs": {"x": 3}}, "goes under `attrs`"),
    ],
)
def test_what_is_wrong_gets_a_message(body, keys, message):
    write("f.py", f"import numpy as np\ndef f(x):\n    {body}")
    ran = cli("gen", write("case.yaml", json.dumps({"op": "f.py:f", "inputs": {"x": [4]}} | keys)), "-o", "golden")
    assert ran.status == 2 and "case.yaml:1" in ran.text and message in ran.text, ran.text


def test_compare_needs_neither_torch_nor_the_function():
    need("torch")
    write("f.py", "import torch\ndef f(x): return x.exp()")
    nv.generate({"op": "f.py:f", "inputs": {"x": [4]}}, folder="golden")
    Path("f.py").write_text("raise SystemExit('this was run')")
    np.ones(4, np.float32).tofile("out.bin")
    script = "import sys; sys.modules['torch'] = None; from npuverify.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", script, "compare", "golden", "out.bin"]).returncode == 1
    assert "this was run" in cli("compare", "golden", "out.bin", "--run-reference").text


def test_init_writes_a_case_that_generates():
    signature = "x: np.ndarray, parts: list[np.ndarray], k: int, bias=None, eps: float = 1e-6, low=-np.inf, f=len"
    write("my dir/f.py", f"import numpy as np\ndef f({signature}):\n    return np.maximum(x * k + parts[1] + eps, low)")
    assert cli("init", "--function", "my dir/f.py:f", "-o", "cases").status == 0
    case = nv.load_case("cases/f.yaml")
    assert (list(case.input_specs), case.attrs) == (["x", "parts_0", "parts_1"], {"k": 1, "eps": 1e-6, "low": -np.inf})
    assert cli("gen", "cases", "-o", "golden").status == cli("conform", "cases").status == 0


@pytest.mark.parametrize(
    ("keys", "idle"),
    [
        ("shape: {n: 8}, inputs: {arg0: [8]}, sweep: {n: [8, 1001]}", "n"),
        ("inputs: {arg0: [m]}, sweep: {m: [1, 2], shape.n: [8, 9]}", "shape.n"),
        ("inputs: {arg0: {shape: [8], dtype: float32}}, sweep: {dtype: [float16, bfloat16]}", "dtype"),
        ("inputs: {arg0: [8]}, sweep: {dtype: [float16, fp16]}, name: a", "dtype"),
    ],
)
def test_a_sweep_that_changes_nothing_is_refused(keys, idle):
    write("case.yaml", f"{{op: numpy.sum, {keys}}}")
    with pytest.raises(nv.InputError, match=f"case.yaml:1: sweep.{idle}: changes no tensor"):
        nv.load_cases("case.yaml")


@pytest.mark.parametrize(
    "keys",
    [
        "inputs: {arg0: [8]}, split: {cores: n}, sweep: {shape.n: [2, 4]}",
        "inputs: {arg0: [8]}, outputs: {y: {capacity: n}}, sweep: {shape.n: [8, 9]}",
        "inputs: {arg0: [8, 8]}, sweep: {axis: [0, 1]}",
        "inputs: {arg0: [8]}, sweep: {inputs.out: [null, {shape: [n]}], shape.n: [8, 9]}, name: a",
    ],
)
def test_a_sweep_may_reach_something_else_or_only_some_cases(keys):
    write("case.yaml", f"{{op: numpy.cumsum, {keys}}}")
    assert len(nv.load_cases("case.yaml")) > 1


def test_a_sweep_with_full_width_commas_is_refused():
    write("case.yaml", "op: numpy.sum\ninputs: {arg0: [2, 3]}\nsweep: {axis: [0\uff0c1]}")
    with pytest.raises(nv.InputError, match="full-width comma"):
        nv.load_cases("case.yaml")


def test_the_starter_for_a_ufunc_generates():
    assert cli("init", "--function", "numpy.negative", "-o", "case.yaml").status == 0
    assert cli("gen", "case.yaml", "-o", "golden").status == 0


def test_a_class_that_declares_a_list_is_told_what_to_do():
    class Listed(Copy):
        def inputs(self):
            return {"xs": [nv.Tensor(n=4)]}

    with pytest.raises(nv.InputError, match=r"gives xs as list\. Accepted: a Tensor"):
        nv.generate({"op": Listed})
