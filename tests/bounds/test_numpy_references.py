"""References that take NumPy arrays. These tests need no torch."""

import math

import numpy as np
import pytest
from bounds.recorded import answers_of, propagated, recording_of

from npuverify import rounded
from npuverify.core.dtypes import round_to_hf32
from npuverify.core.errors import InputError

X = np.random.default_rng(0).standard_normal((32, 256), np.float32)
Y = np.random.default_rng(1).standard_normal((32, 256), np.float32)
HALF = X.astype(np.float16)


def passes(expected, actual):
    return bool(np.all(np.abs(actual - expected.value) <= (0 if expected.bound is None else expected.bound)))


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def nine_bits(x):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.rint(mantissa * 512) / 512, exponent)


# The reference, its inputs, the kernel's result, and the declaration that explains it.
DECLARED = {
    "compute": (
        lambda x: x * 0.3 + 0.7,
        [X],
        HALF * np.float16(0.3) + np.float16(0.7),
        {"compute": "float16"},
    ),
    "accumulate": (
        lambda x: x.sum(-1),
        [HALF[:, :64].astype(np.float32)],
        HALF[:, :64].cumsum(-1)[:, -1],
        {"accumulate": "float16"},
    ),
    "matmul": (lambda a, b: a @ b.T, [X, Y], round_to_hf32(X) @ round_to_hf32(Y).T, {"matmul": "hf32"}),
    "approximate": (
        rms_norm,
        [X],
        X * nine_bits(1 / np.sqrt((X * X).mean(-1, keepdims=True))),
        {"approximate": ["rsqrt"]},
    ),
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_declaration_admits_its_kernel_and_no_worse_one(name):
    reference, inputs, actual, declared = DECLARED[name]
    assert not passes(propagated(reference, inputs), actual)
    expected = propagated(reference, inputs, **declared)
    assert passes(expected, actual)
    assert not passes(expected, actual * 1.03)


@pytest.mark.parametrize("cast", [lambda x: x.astype(np.float16), lambda x: rounded(x, "float16")])
def test_a_cast_is_a_place_where_a_kernel_may_round(cast):
    def reference(x, y):
        return cast(x * y) @ y.T

    expected = propagated(reference, [X, Y])
    wide = Y.astype(np.float64)
    np.testing.assert_allclose(expected.value, (X * wide) @ wide.T, rtol=1e-9)
    assert passes(expected, (X * Y).astype(np.float16) @ Y.T)
    assert passes(expected, (X * Y) @ Y.T)
    assert not passes(expected, (X * Y)[:, 1:] @ Y.T[1:])


def test_rounded_rounds_only_outside_a_golden():
    np.testing.assert_array_equal(rounded(X, "half"), HALF.astype(np.float32), strict=True)
    np.testing.assert_array_equal(recording_of(lambda x: rounded(x, "half"), [X]).golden()["y0"], X)
    out_of_sight = recording_of(lambda x: rounded(np.array(x.tolist(), x.dtype), "half"), [X])
    assert out_of_sight.refusal
    np.testing.assert_array_equal(out_of_sight.golden()["y0"], X)
    with pytest.raises(InputError, match="int8 is not a float type"):
        rounded(X, "int8")


def test_a_quantised_integer_may_take_a_neighbour_only_near_a_tie():
    x = np.float32([[0.25, 0.36, 0.75, -1.25, 0.31]])
    expected = propagated(lambda x: np.rint(x * 10).astype(np.int8), [x], "int8")
    assert expected.bound.tolist() == [[1, 0, 1, 1, 0]]


def test_a_tie_of_inputs_has_one_answer_even_if_the_result_is_made_a_plain_array():
    x = np.rint(X) / 4
    expected = propagated(lambda x, y: np.asarray((x == x.max(-1, keepdims=True)) * y), [x, Y])
    assert expected.bound.max() < 1e-4


def test_tanh_may_be_built_from_exp():
    power = np.exp(2 * X.astype(np.float64)).astype(np.float32)
    expected = propagated(np.tanh, [X])
    assert passes(expected, (power - 1) / (power + 1))
    assert not passes(expected, np.tanh(X) * np.float32(1 + 2e-5))


def test_a_subnormal_may_be_flushed_only_where_the_platform_does():
    def silu(x):
        return x * (1 / (1 + np.exp(-x)))

    x = np.linspace(-88.5, -87.5, 100, dtype=np.float32)
    assert passes(propagated(silu, [x], platform="ascend950pr_9579"), np.zeros(100))
    assert not passes(propagated(silu, [x]), np.zeros(100))


def test_a_copy_is_exact():
    expected = propagated(lambda x: np.pad(x[::-1], 1), [X])
    assert not expected.bound.any()


def test_what_compiled_code_computes_is_no_constant():
    (answer,) = answers_of(lambda x: np.array([math.fsum(row) for row in x.tolist()], np.float32) * 3, [X])
    assert answer.method == "estimated"
    assert passes(answer.expected, X.sum(-1) * 3)
    with pytest.raises(InputError, match="draws no random numbers"):
        recording_of(lambda x: x + np.random.rand(256), [X])


def test_a_declaration_about_other_operations_leaves_a_float64_bound_as_it_is():
    x = X.astype(np.float64)
    assert not passes(propagated(np.exp, [x], "float64", matmul="hf32"), np.exp(X))
    assert passes(propagated(np.exp, [x], "float64", compute="float32"), np.exp(X))
