"""A subclass's bound must admit any sensible kernel and refuse the usual bugs. Run with -s for the shares used."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from custom.samples import EXAMPLES, golden_of
from support import need, undiagnosed

import npuverify as nv
from npuverify.operators.registry import find_operator

SHAPES = {
    "matmul": {"m": 20, "k": 300, "n": 37},
    "row_softmax": {"rows": 6, "cols": 777},
    "layer_norm": {"rows": 4, "cols": 500},
}


def share(golden, actual):
    return undiagnosed(golden, actual).tensors[0].statistics.limit_used


@cache
def without_emulation(name):
    """Only outputs are judged here, and workspace goldens would take most of the time."""
    return type(name, (find_operator(str(EXAMPLES[name])).made_from,), {"step": nv.Operator.step})


def example(name, dtype, seed, **keys):
    return nv.generate({"op": without_emulation(name), "dtype": dtype, "shape": SHAPES[name], "seed": seed, **keys})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_pytorch_passes_on_20_seeds(name, dtype):
    torch = need("torch")
    kernel = {
        "matmul": lambda a, b: a @ b,
        "row_softmax": lambda x: x.softmax(1),
        "layer_norm": lambda x, gamma, beta: torch.nn.functional.layer_norm(x, x.shape[1:], gamma, beta),
    }[name]
    worst = 0
    for seed in range(20):
        golden = example(name, dtype, seed)
        verdict = undiagnosed(golden, kernel(*map(torch.from_numpy, golden.input_arrays().values())))
        assert verdict.passed, (seed, verdict.summary)
        worst = max(worst, verdict.tensors[0].statistics.limit_used)
    assert verdict.tensors[0].rule == "bound, propagated"
    print(f"\n{name} {dtype}: PyTorch uses {worst:.3f} of the bound")


def matmul(a, b, terms, held):
    return held(a[:, terms]) @ b[terms]


def row_softmax(x, terms, held):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / held(weights[:, terms].sum(1, keepdims=True))


def layer_norm(x, gamma, beta, terms, held):
    centred = x - x[:, terms].sum(1, keepdims=True) / x.shape[1]
    return centred * held(1 / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)) * gamma + beta


def half(values):
    return values.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kernel", [matmul, row_softmax, layer_norm])
def test_the_usual_bugs_fail(kernel, dtype):
    least = {}
    for seed in range(10):
        golden = example(kernel.__name__, dtype, seed, precision={"compute": "float32"})
        inputs = [x.astype(np.float32) for x in golden.input_arrays().values()]
        right = kernel(*inputs, slice(None), np.asarray)
        nv.assert_matches(golden, right.astype(dtype))
        bugs = {
            "tail of the output": np.pad(right[:, :-3], [(0, 0), (0, 3)]),
            "tail of the sum": kernel(*inputs, slice(inputs[0].shape[1] // 32 * 32), np.asarray),
            "one term": kernel(*inputs, slice(-1), np.asarray),
        }
        if dtype == "float32":
            bugs["float16 intermediate"] = kernel(*inputs, slice(None), half)
        for bug, wrong in bugs.items():
            verdict = undiagnosed(golden, wrong.astype(dtype))
            assert verdict.verdict == "fail", (bug, seed)
            least[bug] = min(least.get(bug, np.inf), round(verdict.tensors[0].statistics.limit_used, 3))
    print(f"\n{kernel.__name__} {dtype}: bugs reach at least {least}")


def normal(*shape, seed=0):
    return nv.Stream(seed, "test").normal(int(np.prod(shape))).reshape(shape).astype(float)


def serial(x):
    """Each row added up one term at a time, which is the least accurate sensible order."""
    return np.cumsum(x, axis=-1, dtype=x.dtype)[..., -1]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def gelu_by_exp(x):
    return 0.5 * x * (2 - 2 / (1 + np.exp(2 * 0.7978845608028654 * (x + 0.044715 * x**3))))


def softmax(x, total=lambda weights: weights.sum(-1)):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / total(weights)[..., None]


def serial_softmax(x):
    return softmax(x, serial)


def standardized(x, total=lambda x: x.sum(-1)):
    centred = x - total(x)[..., None] / x.shape[-1]
    return centred / np.sqrt(total(centred**2)[..., None] / x.shape[-1] + 1e-5)


def row_sum(x):
    return x.sum(-1)


def scattered(x, at):
    total = np.zeros(50, x.dtype)
    np.add.at(total, at, x)
    return total


class Probe(NamedTuple):
    reference: Callable
    inputs: dict
    kernel: Callable | None = None  # given float32; by default the reference's own formula
    caught: float = 2e-4  # a relative error that is beyond the bound of most elements


CAUSAL = np.tri(200, dtype=bool)
INDEX = nv.Stream(0, "index").integers(3000, 0, 50)
PROBES = {
    "add": Probe(lambda x, z: x + z, {"x": normal(50000), "z": normal(50000, seed=1)}),
    "gelu": Probe(gelu, {"x": 3 * normal(30000)}, gelu_by_exp),
    "gelu cast to float64": Probe(lambda x: gelu(x.astype(np.float64)), {"x": 3 * normal(30000)}, gelu_by_exp),
    "exp over 30 decades": Probe(lambda x: np.exp(x), {"x": 10 * normal(20000)}),
    "same-sign sum": Probe(row_sum, {"x": np.abs(normal(16, 16384))}, serial),
    "signed sum": Probe(row_sum, {"x": normal(300, 1000)}, serial),
    "sum to a scalar": Probe(row_sum, {"x": np.abs(normal(5000))}, serial),
    "constant sum": Probe(row_sum, {"x": np.full((2, 5000), 0.1)}, serial, caught=4e-4),
    "ramp sum": Probe(row_sum, {"x": np.linspace(0, 1, 40000).reshape(20, -1)}, serial),
    "cumsum": Probe(lambda x: x.cumsum(-1), {"x": normal(16, 4096)}),
    "same-sign cumsum": Probe(lambda x: x.cumsum(-1), {"x": np.abs(normal(16, 4096))}),
    "gather": Probe(lambda x, at: x[at], {"x": normal(50, 16), "at": INDEX}),
    "gather by a float index": Probe(lambda x, at: x[at.astype(int)], {"x": normal(50, 16), "at": INDEX / 1}),
    "skewed scatter": Probe(scattered, {"x": np.abs(normal(3000)), "at": np.where(INDEX > 5, 0, INDEX)}),
    "serial matmul": Probe(
        lambda a, b: a @ b.T, {"a": normal(64, 512), "b": normal(64, 512, seed=1)}, lambda a, b: serial(a[:, None] * b)
    ),
    "constant matmul": Probe(
        lambda a, b: a @ b.T,
        {"a": np.full((4, 2000), 0.3), "b": np.full((4, 2000), 0.7)},
        lambda a, b: serial(a[:, None] * b),
    ),
    "peaked softmax": Probe(softmax, {"x": 10 * normal(32, 2048)}, serial_softmax, caught=1e-3),
    "constant softmax": Probe(softmax, {"x": np.ones((2, 1001))}, serial_softmax),
    "softmax with -inf": Probe(softmax, {"x": np.where(CAUSAL, normal(200, 200), -np.inf)}, serial_softmax),
    "softmax with a float mask": Probe(
        lambda x, keep: softmax(np.where(keep == 1, x, -np.inf)), {"x": normal(200, 200), "keep": CAUSAL / 1}
    ),
    "serial layer norm": Probe(standardized, {"x": normal(32, 1024) + 3}, lambda x: standardized(x, serial)),
    "ties for the maximum": Probe(
        lambda x, z: (x == x.max(-1, keepdims=True)) * z,
        {"x": np.round(normal(50, 40)) / 4, "z": normal(50, 40, seed=1)},
    ),
    "reference rounded to float32": Probe(lambda x: row_sum(x).astype(np.float32), {"x": normal(300, 1000)}, serial),
}


def result_of(probe, golden):
    inputs = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in golden.input_arrays().items()}
    with np.errstate(over="ignore"):
        return np.asarray((probe.kernel or probe.reference)(**inputs)).astype(golden.case.dtype)


@pytest.mark.parametrize("name", PROBES)
def test_a_float32_kernel_passes_and_a_small_relative_error_fails(name):
    golden = golden_of(PROBES[name].reference, **PROBES[name].inputs)
    actual, expected = result_of(PROBES[name], golden), golden.expected_arrays()["y"]
    relative = golden.outputs["y"].bound.load()[expected != 0] / np.abs(expected[expected != 0])
    print(f"\n{name}: uses {share(golden, actual):.3f}; median bound {np.median(relative):.1e} of the value")
    nv.assert_matches(golden, actual)
    assert not undiagnosed(golden, expected * np.float32(1 + PROBES[name].caught)).passed
    assert np.median(relative) < PROBES[name].caught


@pytest.mark.parametrize("name", PROBES)
def test_a_float16_kernel_passes_and_an_error_of_two_ulps_fails(name):
    golden = golden_of(PROBES[name].reference, "float16", **PROBES[name].inputs)
    nv.assert_matches(golden, result_of(PROBES[name], golden))
    assert not undiagnosed(
        golden, (golden.expected_arrays()["y"].reshape(-1).view(np.uint16) ^ 2).view(np.float16)
    ).passed


def test_a_constant_row_may_be_standardized_with_a_rounded_mean():
    golden = golden_of(standardized, x=np.full((2, 1000), 0.1))
    actual = standardized(golden.input_arrays()["x"], serial)
    assert actual.any()
    nv.assert_matches(golden, actual)
    assert not undiagnosed(golden, actual + np.float32(0.01)).passed


def test_tiny_results_are_still_judged():
    golden = golden_of(softmax, x=10 * normal(8, 512))
    expected = golden.expected_arrays()["y"]
    tiny = (expected > 1e-30) & (expected < 1e-12)
    assert undiagnosed(golden, np.where(tiny, 0, expected)).tensors[0].mismatches == tiny.sum() > 0


def test_a_jump_loosens_no_other_element():
    golden = golden_of(lambda x: np.floor(x * 3) + x, "float16", x=20 * normal(20000))
    expected = golden.expected_arrays()["y"]
    off_the_jump = golden.input_arrays()["x"].astype(float) * 3 % 1 != 0
    assert undiagnosed(golden, expected + off_the_jump.astype(np.float16)).tensors[0].mismatches == off_the_jump.sum()


def test_an_integer_result_is_exact():
    golden = golden_of(lambda x: x.argmax(-1), out="int32", x=normal(40, 100))
    actual = golden.input_arrays()["x"].argmax(-1)
    nv.assert_matches(golden, actual)
    actual[7] += 1
    assert undiagnosed(golden, actual).tensors[0].mismatches == 1


def test_a_reference_that_rounds_to_float16_admits_the_neighbouring_value():
    golden = golden_of(lambda x: row_sum(x).astype(np.float16), "float16", x=normal(4000, 64))
    nv.assert_matches(golden, serial(golden.input_arrays()["x"].astype(np.float32)).astype(np.float16))
    assert not undiagnosed(golden, serial(golden.input_arrays()["x"])).passed


def test_a_reference_may_refuse_values_just_outside_its_domain():
    def entropy(p):
        if p.max() > 1:
            raise nv.InputError("p is above 1")
        return -p * np.log(p)

    golden = golden_of(entropy, p=np.linspace(0.01, 1, 100).clip(max=0.9) / 0.9)
    nv.assert_matches(golden, entropy(golden.input_arrays()["p"]))


def test_a_reference_may_be_written_with_torch():
    torch = need("torch")
    gelu, weights = torch.nn.functional.gelu, torch.tensor(normal(64, 64, seed=1)).float().double()

    golden = golden_of(lambda x: gelu(torch.tensor(x)), x=3 * normal(30000))
    actual = gelu(torch.from_numpy(golden.input_arrays()["x"]))
    print(f"\ntorch gelu: uses {share(golden, actual):.3f}")
    nv.assert_matches(golden, actual)
    assert not undiagnosed(golden, gelu(torch.from_numpy(golden.input_arrays()["x"]), approximate="tanh")).passed

    golden = golden_of(lambda x: torch.tensor(x) @ weights, x=normal(8, 64))  # this one refuses float32
    nv.assert_matches(golden, torch.from_numpy(golden.input_arrays()["x"]) @ weights.float())
