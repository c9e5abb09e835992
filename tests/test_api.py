import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import need

import npuverify as nv
from npuverify.report.text import case_text

CONV = {"op": "causal_conv1d", "shape": {"batch": 2, "dim": 4, "seq_len": 100, "width": 4}, "tiling": {"cores": 4}}
PAD = {"op": "reflection_pad3d_grad", "shape": {"input": [1, 2, 3, 4, 5], "padding": [1, 1, 1, 1, 1, 1]}}
REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", REFERENCE, re.DOTALL)


class SumAndLargest(nv.Operator):
    name = "sum_and_largest"
    dtypes = ("float32", "bfloat16")

    def inputs(self):
        return {"x": nv.Tensor(row=5, col=40)}

    def outputs(self):
        return {"total": nv.Tensor(row=5), "at": nv.Tensor("int32", row=5)}

    def reference(self, x):
        return x.sum(1), x.argmax(1)


@pytest.fixture(scope="module")
def golden():
    return nv.generate(CONV)


def test_every_public_name_is_documented():
    assert [name for name in nv.__all__ if not re.search(rf"`{name}[`(]", REFERENCE)] == []
    assert all(getattr(nv, name) for name in nv.__all__)


def test_a_failed_assertion_holds_the_diagnosis(golden):
    out = nv.emulate(golden).outputs["out"]
    nv.assert_matches(golden, out)
    out[1, :2] = 0
    with pytest.raises(AssertionError) as raised:
        nv.assert_matches(golden, out)
    verdict = nv.compare(golden, out)
    assert str(raised.value) == case_text(verdict)
    assert "core 2" in verdict.diagnosis.headline and verdict.diagnosis.headline in str(raised.value)
    assert verdict.suspects[0].core == 2


def test_an_injected_fault_is_blamed_on_its_core(golden):
    assert nv.compare(golden, nv.emulate(golden, fault="dropped_tile:core=1")).suspects[0].core == 1


def test_keywords_override_the_tolerance(golden):
    out = golden.expected_arrays()["out"] * np.float32(1.001)
    assert not nv.compare(golden, out).passed
    assert nv.compare(golden, out, rule="allclose", rtol=0.01, atol=0).passed


def test_a_written_bundle_gives_the_same_verdict(golden, tmp_path):
    nv.generate(CONV, folder=tmp_path / "bundle")
    wrong = nv.emulate(golden, fault="short_tile")
    opened, held = (nv.compare(bundle, wrong) for bundle in (nv.open_bundle(tmp_path / "bundle"), golden))
    assert opened.tensors[0].mismatches == held.tensors[0].mismatches > 0


def test_several_results_come_in_order_or_by_name():
    golden = nv.generate({"op": SumAndLargest, "shape": {}})
    x = golden.input_arrays()["x"]
    total, at = x.sum(1), x.argmax(1)
    for results in ((total, at), [total, at], {"at": at, "total": total}):
        assert nv.compare(golden, results).passed
    assert not nv.compare(golden, (total, at + 1)).passed
    for results in (total, (total,), {"total": total}, {"total": total, "at": at, "more": at}):
        with pytest.raises(nv.InputError, match="total, at"):
            nv.assert_matches(golden, results)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda out: out[:1], "has shape"),
        (lambda out: out.swapaxes(1, 2), "permuted"),
        (lambda out: out.astype(np.float16), "holds float16"),
        (lambda out: None, "got 0 results"),
    ],
)
def test_what_cannot_be_judged_is_an_error(golden, spoil, message):
    with pytest.raises(nv.InputError, match=message):
        nv.assert_matches(golden, spoil(golden.expected_arrays()["out"]))


def test_misplaced_arguments_are_explained(golden):
    with pytest.raises(nv.InputError, match="golden is a ndarray"):
        nv.assert_matches(golden.expected_arrays()["out"], golden)
    with pytest.raises(nv.InputError, match="Did you mean 'weight'"):
        nv.generate(CONV, inputs={"weights": np.zeros((4, 4))})
    with pytest.raises(nv.InputError, match="has shape"):
        nv.generate(CONV, inputs={"weight": np.zeros((4, 5))})


def test_given_inputs_are_copied(golden):
    x = golden.input_arrays()["x"] + 1
    own, before = nv.generate(CONV, inputs={"x": x}), x.copy()
    x[...] = 0  # as a kernel that works in place would
    assert np.array_equal(own.input_arrays()["x"], before)


def test_diff_needs_no_case():
    expected = np.linspace(1, 2, 50, dtype=np.float32)
    assert nv.diff(expected + np.float32(1e-6), expected).passed
    assert nv.diff(expected + np.float32(1e-6), expected, rule="exact").tensors[0].mismatches == 50


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_tensors_go_in_and_come_back(dtype):
    torch = need("torch")
    kind, x = getattr(torch, dtype), torch.zeros(1, 2, 3, 4, 5, requires_grad=True)
    grad = torch.randn(7, 6, 5, 2, 1, generator=torch.Generator().manual_seed(0)).to(kind).permute(4, 3, 2, 1, 0)
    torch.nn.functional.pad(x, [1] * 6, mode="reflect").backward(grad.float())
    golden = nv.generate({**PAD, "dtype": dtype}, inputs={"grad_output": grad})
    assert np.array_equal(golden.input_arrays()["grad_output"].astype(np.float32), grad.float().numpy())
    nv.assert_matches(golden, x.grad.to(kind).requires_grad_())
    assert not nv.compare(golden, (x.grad * 1.1).to(kind)).passed


def test_an_estimated_bound_in_bfloat16():
    torch = need("torch")
    x = torch.randn(5, 40, generator=torch.Generator().manual_seed(0)).bfloat16()
    golden = nv.generate({"op": SumAndLargest, "dtype": "bf16", "shape": {}}, inputs={"x": x})
    nv.assert_matches(golden, (x.sum(1), x.argmax(1)))
    assert not nv.compare(golden, (x[:, 1:].sum(1), x.argmax(1))).passed


def test_the_documented_three_lines_adopt_an_existing_test():
    torch = need("torch")
    functional = torch.nn.functional

    def kernel(x, weight, bias):
        return functional.silu(functional.conv1d(x, weight[:, None], bias.float(), padding=3, groups=8)[..., :-3])

    source = EXAMPLES[1]
    assert source.count("# new") == 3
    names = {"torch": torch, "my_kernel": kernel}
    exec(source.replace(".npu()", ""), names)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        names["test_causal_conv1d"]()
        names["my_kernel"] = lambda x, weight, bias: kernel(x, weight.half().float(), bias)
        with pytest.raises(AssertionError, match="FAIL"):
            names["test_causal_conv1d"]()


def test_the_documented_line_adopts_an_existing_test():
    torch = need("torch")
    names = {"torch": torch, "my_kernel": lambda x: x.float().softmax(-1).half()}
    exec(EXAMPLES[0], names)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        names["test_softmax"]()
        names["my_kernel"] = lambda x: x.bfloat16().softmax(-1).half()
        with pytest.raises(AssertionError, match="FAIL"):
            names["test_softmax"]()


def test_the_documented_class_conforms():
    declaration, plan, step = EXAMPLES[3:]
    names = {"nv": nv, "np": np, "__name__": __name__}
    exec(declaration + textwrap.indent(plan + step, "    "), names)
    assert names["Scale"].defines("step")
    nv.check_operator(names["Scale"])
