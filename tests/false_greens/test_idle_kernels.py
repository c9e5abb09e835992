"""A pass means that the kernel did the work, on every route."""

import sys
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from support import cli, write

import npuverify as nv
from npuverify.pytest_plugin.case_test import CaseTest

CODE = """
import numpy as np

def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)

def softmax_in_float32(x): return softmax(x.astype(np.float32)).astype(x.dtype)
def zeros(x): return np.zeros_like(x)
def one_row_of_zeros(x): return softmax_in_float32(x) * np.float16([[1], [0]])
def logarithm(x): return np.log(x).sum(-1)
def unwritten(x): return np.full(len(x), -1, np.int32).view(np.float32)

def step(cache, x):
    cache[0] = x
    return x * 2

def forgets(cache, x): return x * 2

def destroys(cache, x):
    cache[0] = x
    x *= 2
    x += 1
    return x - 1
"""
VOCABULARY = "op: 'kernels.py:softmax', dtype: float16, inputs: {x: {shape: [2, 50257], low: 0, high: 1}}"
OUTSIDE = "op: 'kernels.py:logarithm', inputs: {x: [8, 64]}"
CACHE = "op: 'kernels.py:step', inputs: {cache: [2, 4], x: {values: [1, 2, 3, 4]}}"

# The case, the kernel, the exit status, and what must be said.
KINDS = {
    "subnormal results": (VOCABULARY, "softmax_in_float32", 0, ""),
    "zeros": (VOCABULARY, "zeros", 2, "an output of zeros would pass"),
    "some zeros": (VOCABULARY, "one_row_of_zeros", 1, "50,257"),
    "NaN, unwritten": (OUTSIDE, "unwritten", 2, "NaN throughout"),
    "NaN, right": (OUTSIDE, "logarithm", 2, "other values for x"),
    "an update": (CACHE, "step", 0, ""),
    "a skipped update": (CACHE, "forgets", 1, "cache"),
    "a destroyed input": (CACHE, "destroys", 1, "scratch"),
    "scratch": (CACHE.replace("values:", "scratch: true, values:"), "destroys", 0, ""),
}
HARNESS = """
import runpy, sys
import npuverify as nv

kernel, golden, out = sys.argv[1:]
inputs = nv.open_bundle(golden).input_arrays()
runpy.run_path("kernels.py")[kernel](**inputs).tofile(f"{out}/out.bin")
for name, values in inputs.items():
    values.tofile(f"{out}/{name}.bin")
"""


def by_call(kernel):
    ran = cli("gate", "case.yaml", "--call", f"kernels.py:{kernel}")
    return ran.status, ran.text


def by_command(kernel):
    write("harness.py", HARNESS)
    ran = cli("gate", "case.yaml", "--run", f"{sys.executable} harness.py {kernel} {{golden}} {{out}}")
    return ran.status, ran.text


def by_compare(kernel):
    inputs = nv.generate("case.yaml", folder="golden").input_arrays()
    Path("dump").mkdir()
    for name, values in {"out": run_path("kernels.py")[kernel](**inputs), **inputs}.items():
        values.tofile(f"dump/{name}.bin")
    ran = cli("compare", "golden", "dump")
    return ran.status, ran.text


def outcome(check):
    try:
        check()
    except nv.InputError as error:
        return 2, str(error)
    except (AssertionError, pytest.fail.Exception) as error:
        return 2 if "ERROR" in str(error) else 1, str(error)
    return 0, ""


def by_api(kernel):
    inputs = nv.generate("case.yaml").input_arrays()
    golden = nv.generate("case.yaml", inputs=inputs)
    out = run_path("kernels.py")[kernel](**inputs)
    return outcome(
        lambda: nv.assert_matches(
            golden, {"out": out} | {name: inputs[name] for name in inputs.keys() & golden.outputs}
        )
    )


def by_pytest(kernel):
    return outcome(
        lambda: CaseTest(nv.load_case("case.yaml"), Path.cwd(), "test").check(run_path("kernels.py")[kernel])
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", [by_call, by_command, by_compare, by_api, by_pytest])
@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_same_status(kind, route):
    case, kernel, status, words = KINDS[kind]
    write("kernels.py", CODE)
    write("case.yaml", f"{{{case}}}")
    found, text = route(kernel)
    assert (found, words in text) == (status, True), text


X = np.random.default_rng(0).standard_normal((4, 64), np.float32)


def test_diff_passes_no_zeros_for_small_values():
    small = X * np.float32(1e-6)
    assert nv.diff(small * np.float32(1.001), small).passed
    assert not nv.diff(np.where(small > 1e-6, small, 0), small).passed
    with pytest.raises(nv.InputError, match="zeros would pass"):
        nv.diff(np.zeros_like(X), small, rule="torch")
    np.save("a.npy", np.zeros_like(X))
    np.save("b.npy", small)
    assert [cli("diff", "a.npy", "b.npy", *options).status for options in ([], ["--atol", 1e-5])] == [1, 2]


def test_a_golden_of_zeros_is_judged():
    assert nv.compare(nv.expect(lambda x: np.maximum(-abs(x), 0), X), np.zeros_like(X)).passed
    assert nv.compare(nv.expect(lambda x: (x - x.mean(0)).sum(0), X), np.zeros(64, np.float32)).passed


def test_an_idle_output_does_not_pass_beside_one_that_shows_work():
    golden = nv.expect(lambda x: (x * 2, x * np.float32(1e-9)), X)
    assert nv.compare(golden, (X * 2, X * np.float32(1e-9)), atol=1e-6).passed
    with pytest.raises(nv.InputError, match="out_1 cannot be judged"):
        nv.compare(golden, (X * 2, np.zeros_like(X)), atol=1e-6)


def test_a_device_may_flush_all_its_subnormals():
    x = np.geomspace(1e-6, 1, 300).astype(np.float16)
    right = x * np.float16(0.75)
    golden = nv.expect(lambda x: x * 0.75, x)
    assert nv.compare(golden, np.where(right < 2.0**-14, 0, right).astype(np.float16)).passed
    assert not nv.compare(golden, np.where(right < 2.0**-16, 0, right).astype(np.float16)).passed


def test_assert_matches_passes_warnings_on():
    x = np.float32([-1, -2, 3])
    with pytest.warns(UserWarning, match="67% of the expected values are NaN"):
        nv.assert_matches(nv.expect(np.sqrt, x), np.float32([np.nan, np.nan, 3**0.5]))


def test_a_result_that_is_mostly_minus_infinity_gets_no_warning():
    def keep_best(x):
        return np.where(x < x.max(), -np.inf, x)

    assert nv.compare(nv.expect(keep_best, X), keep_best(X)).tensors[0].warnings == ()


def step(cache, x):
    cache[0] = x
    return x * 2


def test_an_update_is_read_from_the_callers_own_tensor():
    cache = X.copy()
    golden = nv.expect(step, cache, X[1])
    with pytest.raises(nv.InputError, match="updates cache in place"):
        nv.compare(golden, X[1] * 2)
    assert nv.compare(golden, step(cache, X[1])).passed
    cache[3] = 0
    assert not nv.compare(golden, X[1] * 2).passed


def test_a_kernel_may_write_its_result_over_an_input_but_not_destroy_one():
    x = X.copy()
    assert nv.compare(nv.expect(np.negative, x), np.negative(x, out=x)).passed
    goldens = [nv.expect(nv.reference(lambda x: abs(x), scratch=scratch), x) for scratch in ([], ["x"])]
    result = np.abs(x)
    x[0] = 0
    assert [nv.compare(golden, result).passed for golden in goldens] == [False, True]


def test_scratch_is_honoured_or_refused():
    with pytest.raises(nv.InputError, match="names an input 'y'"):
        nv.expect(nv.reference(step, scratch=["y"]), X.copy(), X[1])
    assert list(nv.expect(nv.reference(step, scratch=["cache"]), X.copy(), X[1]).outputs) == ["out"]


def test_repeats_in_one_buffer_are_refused():
    out = -X
    with pytest.raises(nv.InputError, match="same memory"):
        nv.compare(nv.expect(np.negative, X), out, repeats=[out])


@pytest.mark.parametrize(
    ("parameter", "value", "status"),
    [
        ("flag", "no", 2),
        ("flag", "[off]", 2),
        ("flag", "None", 2),
        ("flag: bool", "'false'", 2),
        ("flag=False", "n", 2),
        ("flag=1.0", "'0'", 2),
        ("flag=1.0", "inf", 0),
        ("flag", "'no'", 0),
        ("flag: str", "no", 0),
        ("flag", "none", 0),
        ("flag: bool", "False", 0),
    ],
)
def test_text_never_stands_for_false(parameter, value, status):
    write("kernels.py", f"def f(x, {parameter}): return -x")
    write("case.yaml", f"{{op: 'kernels.py:f', inputs: {{x: [4]}}, attrs: {{flag: {value}}}}}")
    assert cli("gen", "case.yaml", "-o", "golden").status == status
