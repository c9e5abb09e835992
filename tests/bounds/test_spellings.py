"""One formula has one verdict, whether it is a torch function, a NumPy function or an `Operator` subclass."""

import numpy as np
import pytest
from bounds.judging import normal, torch, truncated
from support import undiagnosed

import npuverify as nv


def rms_norm(xp, x, y, eps=1e-5):
    x = x * 0.125
    return x / xp.sqrt((x * x).mean(-1)[:, None] + eps) * y


def softmax(xp, x, y, temperature=1.0):
    powers = xp.exp((x + y) / temperature)
    return powers / powers.sum(-1)[:, None]


def swiglu(xp, x, y, slope=1.0):
    return x / (1 + xp.exp(-slope * x)) * y


def product(xp, x, y, first=0):
    return x[:, first:] @ y[:, first:].T


def running_sum(xp, x, y, decay=1.0):
    return (x * y * decay).cumsum(-1)


# Each formula, with a setting that makes it a little wrong.
FORMULAS = {rms_norm: 1e-3, softmax: 1.02, swiglu: 1.02, product: 1, running_sum: 0.98}


def goldens(formula, x, y, precision):
    shape = formula(torch, x, y).shape

    class AsClass(nv.Operator):
        name = "as_class"
        dtypes = ("float32", "float16")

        def inputs(self):
            return {name: nv.Tensor(rows=len(x), columns=x.shape[1]) for name in "xy"}

        def outputs(self):
            return {"out": nv.Tensor(rows=shape[0], columns=shape[1])}

        def reference(self, x, y):
            return formula(np, x, y)

    case = {"dtype": str(x.dtype).removeprefix("torch."), "precision": precision}
    spellings = [
        {"op": lambda x, y: formula(torch, x, y), "arrays": "torch"},
        {"op": lambda x, y: formula(np, x, y), "arrays": "numpy"},
        {"op": AsClass},
    ]
    return [nv.generate(case | spelling, inputs={"x": x, "y": y}) for spelling in spellings]


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.__name__)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("precision", [{}, {"compute": "float32"}], ids=["as written", "float32"])
def test_a_formula_has_one_verdict(formula, dtype, precision):
    x, y = (normal(24, 96, dtype=dtype, seed=seed) for seed in range(2))
    in_float32 = formula(torch, x.float(), y.float())
    kernels = {
        "right": in_float32.to(dtype),
        "wrong": formula(torch, x.float(), y.float(), FORMULAS[formula]).to(dtype),
    }
    if dtype == torch.float16 and precision:
        kernels["truncated"] = truncated(in_float32, dtype)
    for golden in goldens(formula, x, y, precision):
        assert golden.outputs["out"].method == "propagated"
        assert [name for name, result in kernels.items() if undiagnosed(golden, result).passed] == ["right"]


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.__name__)
def test_a_formula_has_one_golden_and_nearly_one_bound(formula):
    first, *others = (golden.outputs["out"] for golden in goldens(formula, normal(24, 96), normal(24, 96, seed=1), {}))
    for other in others:
        np.testing.assert_allclose(other.value.load(), first.value.load(), rtol=1e-6)
        np.testing.assert_allclose(other.bound.load(), first.bound.load(), rtol=0.3)


def steps_of(xp):
    return [
        lambda a, b: a + b,
        lambda a, b: a - 0.3 * b,
        lambda a, b: a * b,
        lambda a, b: a / (1 + b * b),
        lambda a, b: xp.exp(-xp.abs(a)),
        lambda a, b: xp.sqrt(a * a + 0.01),
        lambda a, b: xp.log(2 + xp.abs(a)),
        lambda a, b: xp.tanh(a) * b,
        lambda a, b: xp.maximum(a, b),
        lambda a, b: xp.where(b > 0, a, -0.5 * a),
        lambda a, b: a - a.mean(-1)[:, None],
        lambda a, b: a * b.sum(0) * 0.2,
        lambda a, b: a @ b.T * 0.2,
        lambda a, b: a.T + b[:1],
        lambda a, b: xp.roll(a, 1, 1) + b,
    ]


def random_reference(xp, seed):
    def reference(x, y):
        random = np.random.default_rng(seed)
        values = [x, y]
        for step in random.choice(steps_of(xp), random.integers(2, 8)):
            values.append(step(values[-1], values[random.integers(len(values))]))
        return values[-1]

    return reference


@pytest.mark.parametrize("seed", range(40))
def test_a_random_reference_passes_as_written_and_in_float32(seed):
    dtype = [torch.float16, torch.bfloat16, torch.float32][seed % 3]
    x, y = (normal(32, 32, dtype=dtype, seed=2 * seed + number) for number in range(2))
    reference = random_reference(torch, seed)
    golden = nv.expect(reference, x, y)
    assert undiagnosed(golden, reference(x, y)).passed
    assert undiagnosed(golden, reference(x.float(), y.float()).to(dtype)).passed
    assert not undiagnosed(golden, reference(x, y) * 1.1).passed
    if dtype != torch.bfloat16:
        in_numpy = random_reference(np, seed)
        assert undiagnosed(nv.expect(in_numpy, x.numpy(), y.numpy()), in_numpy(x.numpy(), y.numpy())).passed
        assert undiagnosed(nv.expect(in_numpy, x.numpy(), y.numpy()), reference(x, y)).passed
