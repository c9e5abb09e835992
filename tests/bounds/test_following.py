"""Errors that are not independent, the ways in which a reference may be written, and where it cannot be followed."""

import pickle

import numpy as np
import pytest
from bounds.judging import normal, serial_sum, share, torch, uniform
from bounds.recorded import answers_of, propagated

F = torch.nn.functional

X = normal(16, 256)
Y = normal(16, 256, seed=1)


def sinkhorn(x, rounds=12):
    p = x.softmax(-1)
    for _ in range(rounds):
        p = p / p.sum(-2, keepdim=True)
        p = p / p.sum(-1, keepdim=True)
    return p


def test_an_iteration_that_contracts_keeps_a_tight_bound():
    x = normal(32, 4, 4, std=2)
    expected = propagated(sinkhorn, [x])
    assert 0.02 < share(expected, sinkhorn(x)) < 1
    assert share(expected, sinkhorn(x, rounds=11)) > 1


def test_a_long_iteration_leaves_no_element_with_a_loose_bound():
    expected = propagated(lambda x: sinkhorn(x, rounds=40), [normal(256, 4, 4)])
    assert expected.bound.max() < 1e-5


def test_an_error_that_feeds_itself_is_followed():
    def growth(x):
        for _ in range(30):
            x = x + x * 0.5
        return x * x * x

    assert 0.02 < share(propagated(growth, [X]), growth(X)) < 1


@pytest.mark.parametrize("seed", range(8))
def test_one_error_that_every_term_shares_is_seen(seed):
    def reference(x, scale):
        return (x * (scale / 3).half().float()).sum(-1)

    inputs = [uniform(1, 2048, seed=seed), uniform(1, low=1, high=2, seed=seed)]
    expected = propagated(reference, inputs)
    assert share(expected, reference(*inputs)) < 1
    assert share(expected, reference(*inputs) * 1.01) > 1


def test_equal_values_round_alike():
    def reference(x):
        return x.half().float().sum(-1)

    x = uniform(8, 1).expand(8, 2048)
    assert share(propagated(reference, [x]), reference(x)) < 1


def test_a_shared_error_loosens_only_the_elements_that_have_it():
    def reference(x, w):
        return F.layer_norm(x, (256,)) @ w

    weights = uniform(256, 8)
    weights[:, 4:] -= weights[:, 4:].mean(0)  # these columns cancel an error of the mean
    bound = propagated(reference, [X + 30, weights]).bound
    assert bound[:, :4].min() > 5 * bound[:, 4:].max()


def test_a_shared_error_widens_the_ties_after_it():
    def reference(x, scale):
        return (x * (scale / 3).half().float()).sum(-1).round().to(torch.int32)

    inputs = [uniform(256, 512), uniform(256, 1, low=1, high=2)]
    assert share(propagated(reference, inputs, "int32"), reference(*inputs)) <= 1


def in_place(x, y):
    x = x.clone()
    x[:, 10:].mul_(y[:, 10:]).exp_()
    x[:, :10] = (x[:, :10] * y[:, :10]).exp()
    return x


def with_out(x, y):
    result = torch.empty(0)
    torch.mul(x, y, out=result)
    return torch.exp(result, out=result)


def row_by_row(x, y):
    result = torch.zeros_like(x)
    for row in range(len(x)):
        result[row] = (x[row] * y[row]).exp()
    return result


def through_copies(x, y):
    return (x * y).T.contiguous().T.reshape(4, -1).exp().view_as(x)


@torch.inference_mode()
def in_inference_mode(x, y):
    return (x * y).exp()


@pytest.mark.parametrize("reference", [in_inference_mode, in_place, with_out, row_by_row, through_copies])
def test_the_way_of_writing_does_not_change_the_bound(reference):
    plain = propagated(lambda x, y: (x * y).exp(), [X, Y])
    np.testing.assert_allclose(propagated(reference, [X, Y]).bound, plain.bound, rtol=1e-9)


def test_changing_a_copy_leaves_the_original_s_bound_alone():
    def reference(x, y):
        product = x * y
        copy = product.clone()
        twin = product.clone()
        copy[0] = 0
        return product, copy, twin

    product, copy, twin = (answer.expected for answer in answers_of(reference, [X, Y], ["float32"] * 3))
    plain = propagated(torch.mul, [X, Y]).bound
    np.testing.assert_array_equal(product.bound, plain)
    np.testing.assert_array_equal(twin.bound, plain)
    np.testing.assert_array_equal(copy.bound[1:], plain[1:])
    assert not copy.bound[0].any()


def test_a_module_keeps_its_weights():
    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0)
    x = normal(8, 2, 32)
    assert 0.01 < share(propagated(block, [x]), block(x)) < 1
    assert block.linear1.weight.dtype == torch.float32


def test_the_golden_is_the_formula_in_float64():
    def reference(x):
        return F.softplus(F.group_norm(x.view(4, 4, 256), 2)).half()

    golden = F.softplus(F.group_norm(X.double().view(4, 4, 256), 2))
    np.testing.assert_allclose(propagated(reference, [X], "float16").value, golden, rtol=1e-12)


def swallowing(x):
    y = x.sum(-1)
    try:
        return torch.tensor(y.tolist())
    except Exception:
        return y * 0


LEFT = "it computes with values that have left its arrays"

# The reference, and why its bound is estimated, if it is.
ESCAPES = {
    "numpy": (lambda x: torch.from_numpy((x * 0.3).numpy().sum(-1)), ""),
    "numpy of an input": (lambda x: torch.from_numpy(x.numpy().sum(-1)), ""),
    "item": (lambda x: x * x.sum().item(), LEFT),
    "tolist, and the error caught": (swallowing, LEFT),
    "a list of tensors": (lambda x: torch.tensor([row.sum() for row in x]), LEFT),
    "pickle": (lambda x: pickle.loads(pickle.dumps(x.sum(-1))), LEFT),
    "complex numbers": (lambda x: torch.fft.rfft(x).abs(), "there is no rule for _fft_r2c"),
    "an unknown operation": (lambda x: x.logcumsumexp(-1), "there is no rule for logcumsumexp"),
    "a special function": (lambda x: torch.igamma(x.abs() + 1, x * x), "there is no rule for igamma"),
    "bits": (lambda x: ((x * 0.3).view(torch.int32) >> 23) * 1.0, ""),
}


@pytest.mark.parametrize("name", ESCAPES)
def test_what_leaves_torch_is_followed_or_else_estimated(name):
    reference, reason = ESCAPES[name]
    (answer,) = answers_of(reference, [X])
    assert (answer.method, answer.fallback_reason) == ("estimated" if reason else "propagated", reason)
    assert share(answer.expected, reference(X)) <= 1
    assert share(answer.expected, reference(X) * 1.001) > 1


def test_the_estimate_covers_a_sum_that_is_out_of_sight():
    (answer,) = answers_of(lambda x: torch.tensor([sum(row) for row in (x * 0.3).tolist()]), [X])
    assert answer.method == "estimated"
    assert share(answer.expected, serial_sum(X * 0.3)) < 1


def test_lengths_and_settings_may_leave_torch():
    def reference(x, lengths, scale):
        return torch.stack([row[:length].sum() * scale.item() for row, length in zip(x, lengths.tolist())])

    inputs = [X, torch.arange(16) + 100, torch.tensor(0.3)]
    assert share(propagated(reference, inputs), reference(*inputs)) < 1


def test_float64_has_a_bound_of_its_own():
    assert 0 < propagated(torch.exp, [X.double()], "float64").bound.max() < 1e-12


def test_the_reference_s_own_error_is_raised():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        answers_of(torch.matmul, [X, Y])
