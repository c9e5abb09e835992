"""References as people write them: the default rule, its grade, and the options of a reference."""

from contextlib import nullcontext

import numpy as np
import pytest
from bounds.judging import normal, torch, truncated, uniform
from support import cli, undiagnosed, write

import npuverify as nv
from npuverify.core import pytorch

X = normal(32, 1024, dtype=torch.bfloat16)
WEIGHT = normal(1024, dtype=torch.bfloat16, mean=1, std=0.1)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def gated(x, weight):
    return x * x.sigmoid() * weight


IN_FLOAT32 = rms_norm(X.float(), WEIGHT.float())


def test_the_grade_says_whether_a_kernel_rounds_as_its_reference_does():
    golden = nv.expect(gated, X, WEIGHT)
    assert nv.compare(golden, gated(X, WEIGHT)).tensors[0].grade == "as_written"
    assert nv.compare(golden, gated(X.float(), WEIGHT).bfloat16()).tensors[0].grade == "float32"


def test_float32_can_be_demanded():
    golden = nv.expect(nv.reference(rms_norm, precision={"compute": "float32"}), X, WEIGHT)
    assert undiagnosed(golden, IN_FLOAT32.bfloat16()).passed
    assert not undiagnosed(golden, (X * (X.square().mean(-1, keepdim=True) + 1e-6).rsqrt()) * WEIGHT).passed


def one_row_scaled(result):
    result[7] *= 1.004
    return result.bfloat16()


@pytest.mark.parametrize("store", [lambda x: truncated(x, torch.bfloat16), one_row_scaled], ids=["truncated", "row"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_errors_that_share_a_direction_fail_although_each_is_within_its_bound(store, on_disk):
    x = normal(32, 1024, dtype=torch.bfloat16, std=0.1) + WEIGHT
    golden = nv.generate({"op": gated}, inputs={"x": x, "weight": WEIGHT}, folder="bundle" if on_disk else None)
    golden = nv.open_bundle("bundle") if on_disk else golden
    assert "rounding does not do that" in undiagnosed(golden, store(gated(x.float(), WEIGHT))).tensors[0].reason
    assert undiagnosed(golden, gated(x, WEIGHT)).tensors[0].grade == "as_written"


def test_a_reference_that_overflows_is_named_and_its_formula_decides():
    def norm(x):
        return (x * x).sum(-1).sqrt()

    x = normal(64, 256, std=100, dtype=torch.float16)
    golden = nv.expect(norm, x)
    assert "the reference is at fault" in nv.compare(golden, norm(x.float()).half()).tensors[0].warnings[0]
    assert not undiagnosed(golden, norm(x)).passed


def test_a_lost_core_of_a_long_sum_fails():
    x = uniform(1 << 22)
    golden = nv.expect(torch.sum, x)
    assert undiagnosed(golden, x.view(16, -1).sum(1).sum()).passed
    assert not undiagnosed(golden, x[len(x) // 48 :].sum()).passed


def test_a_constant_of_the_dtype_is_that_of_the_case():
    def masked(x):
        return x.masked_fill(x < 0, torch.finfo(x.dtype).min)

    assert nv.expect(masked, X.half()).outputs["out"].value.load().min() == -65504


@pytest.mark.parametrize(
    "around",
    [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")],
    ids=["a filled cache", "no_grad", "inference_mode", "autocast", "default device"],
)
def test_the_surroundings_do_not_matter(around):
    tables = {}

    def reference(x):
        if "angles" not in tables:
            tables["angles"] = torch.arange(1024.0).cos()
        return (x * tables["angles"]) @ x.T

    x = X.float()
    plain = nv.expect(reference, x).outputs["out"]
    with around():
        other = nv.expect(reference, x).outputs["out"]
    assert other.spec == plain.spec
    assert np.array_equal(other.value.load(), plain.value.load())
    assert np.array_equal(other.bound.load(), plain.bound.load())


def test_a_numpy_constant_does_not_make_the_output_float64():
    golden = nv.expect(lambda x: x * np.linspace(1, 2, 1024), X.half().numpy())
    assert golden.output_specs["out"].dtype == "float16"


def test_gradients_are_named_after_their_arguments():
    upstream = normal(32, 1024, seed=1, dtype=torch.bfloat16)
    golden = nv.expect(nv.gradients(rms_norm, of=["x", "weight"]), X, WEIGHT, upstream=upstream)
    assert list(golden.outputs) == ["d_x", "d_weight"]
    leaves = [tensor.float().requires_grad_() for tensor in (X, WEIGHT)]
    d_x, d_weight = (one.bfloat16() for one in torch.autograd.grad(rms_norm(*leaves), leaves, upstream.float()))
    assert undiagnosed(golden, (d_x, d_weight)).passed
    assert not undiagnosed(golden, (upstream * WEIGHT, d_weight)).passed
    with pytest.raises(nv.InputError, match=r"no argument 'w'.*Accepted: x, weight"):
        nv.gradients(rms_norm, of=["w"])


def test_a_topk_that_promises_no_order_may_come_in_any():
    x = normal(8, 100)
    golden = nv.expect(lambda x: x.topk(5, sorted=False), x)
    values, indices = x.topk(5)
    assert undiagnosed(golden, (values.flip(1), indices.flip(1))).passed
    assert not undiagnosed(golden, (values.flip(1), indices)).passed
    assert not undiagnosed(nv.expect(lambda x: x.topk(5), x), (values.flip(1), indices.flip(1))).passed


def test_unordered_can_be_declared():
    x = normal(8, 100)
    golden = nv.expect(nv.reference(lambda x: x.sort().values[:, :5], outputs={"low": {"unordered": -1}}), x)
    assert undiagnosed(golden, x.sort().values[:, :5].flip(1)).passed
    assert not undiagnosed(golden, x.sort().values[:, 1:6]).passed


def test_an_extent_may_follow_from_others():
    case = {"op": torch.add, "shape": {"n": 6, "twice": "2 * n"}, "inputs": {"arg0": ["twice"], "arg1": ["n + n"]}}
    assert nv.generate(case).output_specs["out"].shape == (12,)


def test_inputs_have_the_names_of_the_parameters():
    assert list(nv.expect(rms_norm, X, WEIGHT).inputs) == ["x", "weight"]


def test_a_kernel_may_store_a_wider_dtype_than_its_reference():
    assert undiagnosed(nv.expect(rms_norm, X, WEIGHT), IN_FLOAT32).passed
    write(
        "code.py",
        "def norm(x): return (x * x).sum(-1) ** 0.5\n"
        "def wide(x): return norm(x.astype('float32'))\n"
        "def wrong(x): return wide(x) * 1.01\n",
    )
    write("case.yaml", "{op: 'code.py:norm', dtype: float16, inputs: {x: [8, 64]}}")
    assert cli("gate", "case.yaml", "--call", "code.py:wide").status == 0
    assert cli("gate", "case.yaml", "--call", "code.py:wrong").status == 1


def test_the_platform_decides_how_a_cube_takes_float32():
    a, b = normal(32, 64), normal(64, 32)

    def golden(platform, **precision):
        return nv.expect(nv.reference(torch.matmul, platform=platform, precision=precision), a, b)

    in_float16 = a.half().float() @ b.half().float()
    assert undiagnosed(golden("ascend310p3"), in_float16).passed
    assert not undiagnosed(golden("ascend910b1"), in_float16).passed
    ten, eleven = (
        golden(name, matmul="hf32").outputs["out"].bound.load() for name in ("ascend950pr_9579", "ascend910b1")
    )
    assert np.median(ten / eleven) == pytest.approx(2, rel=0.01)


def test_a_torch_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    with pytest.raises(nv.InputError, match=r"2\.1\.0") as refusal:
        pytorch.import_torch("this reference")
    assert "pip install" not in str(refusal.value)


def test_every_result_of_a_fused_call_that_rounds_inside_is_recorded():
    def statistics(x, weight):
        return torch.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)

    inputs = [normal(8, 3, 50, dtype=torch.float16), normal(3, dtype=torch.float16)]
    golden = nv.expect(statistics, *inputs)
    for target, right in zip(golden.outputs.values(), statistics(*(tensor.double() for tensor in inputs))):
        np.testing.assert_allclose(target.value.load(), right, rtol=1e-6)


def test_a_result_in_complex32_is_taken_as_complex64():
    assert nv.expect(torch.complex, X.half(), X.half()).output_specs["out"].type.is_complex
