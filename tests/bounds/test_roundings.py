"""Casts, ties and declared precision: each allows what it explains, and no more."""

import numpy as np
import pytest
from bounds.judging import (
    keep_bits,
    normal,
    serial_sum,
    share,
    shares,
    torch,
    truncated,
    uniform,
)
from bounds.recorded import answers_of, propagated

from npuverify import rounded

X = normal(32, 512)
Y = normal(32, 512, seed=1)
HALF = X.half()


def attention(q, k, v, scale=1.0):
    p = (q @ k.mT * (scale * 32**-0.5)).softmax(-1)
    return p.to(torch.float16).to(v.dtype) @ v


def flash_attention(q, k, v):
    scores = q @ k.mT * 32**-0.5
    p = (scores - scores.amax(-1, keepdim=True)).exp()
    return p.half().float() @ v / p.sum(-1, keepdim=True)


def rms_norm(x):
    return x * (x * x).mean(-1, keepdim=True).rsqrt()


def test_attention_may_round_its_weights_but_not_miss_its_scale():
    inputs = [normal(2, 48, 32, seed=seed) for seed in range(3)]
    expected = propagated(attention, inputs)
    assert share(expected, flash_attention(*inputs)) < 1
    assert share(expected, torch.nn.functional.scaled_dot_product_attention(*inputs)) < 0.01
    assert share(expected, attention(*inputs, scale=1.005)) > 1


@pytest.mark.parametrize("cast", [lambda x: x.half().float(), lambda x: rounded(x, "float16")])
def test_one_cast_allows_one_rounding(cast):
    expected = propagated(lambda x, y: cast(x * y) * y, [X, Y])
    np.testing.assert_array_equal(expected.value, X.double() * Y * Y)
    assert 0.9 < share(expected, (X * Y).half() * Y) < 1
    assert share(expected, truncated(X * Y, torch.float16) * Y) > 1.5


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y,
        lambda y: y.T.contiguous(),
        lambda y: torch.cat([y, y]),
        lambda y: torch.zeros(40, 512, dtype=y.dtype).index_copy_(0, torch.arange(32), y),
    ],
)
def test_a_last_cast_is_the_store(after):
    expected = propagated(lambda x, y: after((x * y).half()), [X, Y], "float16")
    assert share(expected, after((X * Y).half())) <= 1
    assert share(expected, after(truncated(X * Y, torch.float16))) > 1.9


def test_a_cast_that_is_stored_and_computed_with_counts_once_for_each():
    def reference(x, y):
        residual = (x + y).half().float()
        return residual, rms_norm(residual)

    stored, normed = (answer.expected for answer in answers_of(reference, [X, Y], ["float16", "float32"]))
    assert share(stored, (X + Y).half()) <= 1
    assert share(stored, truncated(X + Y, torch.float16)) > 1.9
    assert share(normed, reference(X, Y)[1]) < 1


def test_writing_into_a_narrow_tensor_is_a_cast():
    def reference(x, y):
        buffer = torch.zeros(32, 512, dtype=torch.float16)
        buffer[:16] = x[:16] * y[:16]
        buffer[16:].copy_(x[16:] * y[16:])
        return buffer.float() * y

    expected = propagated(reference, [X, Y])
    assert 0.9 < share(expected, reference(X, Y)) < 1


def test_a_gradient_may_be_rounded_where_its_tensor_is():
    def reference(x, dy):
        x = x.clone().requires_grad_()
        return torch.autograd.grad((x * 0.3).half().float(), x, dy)[0]

    assert 0.9 < share(propagated(reference, [X, Y]), reference(X, Y)) < 1


def test_a_cast_that_loses_nothing_is_a_copy():
    assert not propagated(lambda x: x.float().half().T, [HALF], "float16").bound.any()


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8)


def test_a_quantised_integer_may_take_a_neighbour_only_near_a_tie():
    x = X.bfloat16().float()
    expected = propagated(quantise, [x], "int8")
    scaled = x.double() * 127 / x.abs().amax(-1, keepdim=True)
    from_tie = (scaled.frac().abs() - 0.5).abs().numpy()
    assert expected.bound.max() == 1
    assert expected.bound[from_tie < 1e-9].all()
    assert not expected.bound[from_tie > 1e-3].any()
    assert share(expected, (x * (127 / x.abs().amax(-1, keepdim=True))).round()) <= 1
    assert (shares(expected, scaled.trunc()) > 1).mean() > 0.4


def test_a_tie_of_exact_values_has_one_answer():
    assert propagated(lambda x: (x * 4).round().to(torch.int8), [HALF], "int8").bound is None


def test_ties_that_are_summed_may_all_go_the_other_way():
    x = torch.tensor([[0.25, 0.35, 0.45, 0.5]])
    expected = propagated(lambda x: (x * 10).round().sum(-1), [x])
    assert 3 <= expected.bound[0] < 3.1


def test_a_condition_in_doubt_allows_either_branch():
    x = torch.tensor([0.1, 0.2])
    expected = propagated(lambda x: torch.where(x * 3 > 0.3, 5.0, 1.0), [x])
    assert expected.bound[0] == pytest.approx(4)
    assert expected.bound[1] == 0


@pytest.mark.parametrize("pick", [lambda y: y.argmax(-1), lambda y: y.topk(1).indices[:, 0], lambda y: y.max(1)[1]])
def test_an_index_is_in_doubt_only_beside_a_rival(pick):
    x = torch.tensor([[3.0, 0.3, 0.1], [3.0, 0.2, 0.1]])
    y = torch.tensor([0.1, 1.0, 0.5])
    assert propagated(lambda x, y: pick(x * y) + 1, [x, y], "int64").bound.tolist() == [1, 0]
    returned = propagated(lambda x, y: pick(x * y), [x, y], "int64")
    assert returned.bound is None and [part.tolist() for part in returned.alternatives] == [[0, 0], [0, 1]]


def test_half_arithmetic_passes_once_declared():
    def affine(x):
        return x * 0.3 + 0.7

    stepwise = (HALF * torch.tensor(0.3).half()) + torch.tensor(0.7).half()
    assert share(propagated(affine, [HALF], "float16"), stepwise) > 1
    expected = propagated(affine, [HALF], "float16", compute="float16")
    assert share(expected, stepwise) < 1
    assert share(expected, stepwise * 1.01) > 1


def test_half_arithmetic_rounds_wider_inputs_and_leaves_copies_alone():
    assert share(propagated(torch.sub, [X, Y], compute="float16"), X.half() - Y.half()) < 1
    assert not propagated(lambda x: x.flip(0), [X], compute="float16").bound.any()


def test_a_half_accumulator_passes_once_declared():
    def total(x):
        return x.sum(-1)

    x = HALF[:, :128]
    assert share(propagated(total, [x], compute="float16"), serial_sum(x)) > 1
    expected = propagated(total, [x], accumulate="float16")
    assert share(expected, serial_sum(x)) < 1
    assert share(expected, serial_sum(x[:, 1:])) > 1


def test_hf32_passes_once_declared_and_hides_no_term():
    a = keep_bits(X, 12)
    b = keep_bits(Y.T, 12)
    assert share(propagated(torch.matmul, [X, Y.T]), a @ b) > 1
    expected = propagated(torch.matmul, [X, Y.T], matmul="hf32")
    assert share(expected, a @ b) < 1
    assert share(expected, a[:, 1:] @ b[1:]) > 1
    assert share(expected, X.bfloat16().float() @ b) > 1


def test_hf32_rounds_constant_operands_all_one_way():
    a = uniform(8, 1).expand(8, 1024)
    b = uniform(1, 8).expand(1024, 8)
    assert share(propagated(torch.matmul, [a, b], matmul="hf32"), keep_bits(a, 12) @ keep_bits(b, 12)) < 1


def test_an_approximate_rsqrt_passes_once_declared():
    rough = X * keep_bits((X * X).mean(-1, keepdim=True).rsqrt(), 9)
    assert share(propagated(rms_norm, [X], approximate="reciprocal"), rough) > 1
    expected = propagated(rms_norm, [X], approximate="rsqrt")
    assert share(expected, rough) < 1
    assert share(expected, rough * 1.01) > 1


@pytest.mark.parametrize(
    ("reference", "declared"),
    [
        (torch.mul, {"accumulate": "float16"}),
        (torch.mul, {"matmul": "hf32"}),
        (torch.mul, {"approximate": ["rsqrt", "reciprocal"]}),
        (lambda x, y: x @ y.T, {"matmul": "hf32"}),  # float16 operands lose nothing in the cube
    ],
)
def test_a_declaration_that_explains_nothing_widens_nothing(reference, declared):
    inputs = [HALF, Y.half()]
    np.testing.assert_allclose(propagated(reference, inputs, **declared).bound, propagated(reference, inputs).bound)


def test_half_arithmetic_may_overflow_in_a_divisor():
    x = uniform(1024, low=-14, high=-9).half()
    expected = propagated(torch.nn.functional.silu, [x], "float16", compute="float16")
    assert share(expected, x / (1 + (-x).exp())) <= 1


@pytest.mark.parametrize(
    "function", [torch.exp, lambda x: (-x).sigmoid(), lambda x: 1 / (x - 30), lambda x: x / (x - 30)]
)
def test_a_coarse_rounding_is_carried_along_a_curve(function):
    def reference(x):
        return function(x.bfloat16().float())

    x = uniform(8192, low=32, high=34)
    assert 0.1 < share(propagated(reference, [x]), reference(x)) < 1
