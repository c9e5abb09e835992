"""Each rule alone, against the error that float32 really makes. A bound must hold, and must not be slack."""

import numpy as np
import pytest
from bounds.judging import (
    integers,
    normal,
    serial_cumsum,
    serial_matmul,
    serial_sum,
    share,
    shares,
    torch,
    uniform,
)
from bounds.recorded import propagated

F = torch.nn.functional

X = normal(64, 128)
Y = normal(64, 128, seed=1)
POSITIVE = uniform(64, 128, low=0.05, high=4)
IMAGE = normal(2, 6, 20, 24)
INDEX = integers(64, 128, high=16)


def gradient(forward):
    def backward(x, dy):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(forward(x), x, dy)[0]

    return backward


def weight_gradient(x, dy):
    weight = torch.zeros(6, 6, 3, 3, requires_grad=True)
    return torch.autograd.grad(F.conv2d(x, weight, padding=1), weight, dy)[0]


# The reference, its inputs, the kernel if it is other code, and the least share that its worst element must use.
ROUNDING_RULES = {
    "addition": (torch.add, [X, Y], None, 0.15),
    "addition with alpha": (lambda x, y: torch.sub(x, y, alpha=0.3), [X, Y], None, 0.15),
    "addition in another order": (lambda x, y, z: x + y + z, [X, Y, POSITIVE], lambda x, y, z: x + (y + z), 0.15),
    "subtraction from a constant": (lambda x: 0.7 - x, [X], None, 0.1),
    "multiplication": (torch.mul, [X, Y], None, 0.15),
    "multiplication by a constant": (lambda x: x * 0.3, [X], None, 0.15),
    "division": (torch.div, [X, POSITIVE], lambda x, y: x * (1 / y), 0.15),
    "exponential": (torch.exp, [X * 10], lambda x: torch.exp2(x * 1.4426950408889634), 0.1),
    "logistic": (torch.sigmoid, [X * 5], lambda x: 1 / (1 + (-x).exp()), 0.1),
    "power": (torch.pow, [POSITIVE, X], lambda x, y: (y * x.log()).exp(), 0.1),
    "cube of either sign": (lambda x: x**3, [X], None, 0.05),
    "logarithm": (torch.log, [POSITIVE], None, 0.04),
    "rsqrt": (torch.rsqrt, [POSITIVE], None, 0.05),
    "sine": (torch.sin, [X], None, 0.04),
    "tanh from Exp": (torch.tanh, [X], lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1), 0.1),
    "expm1 from Exp": (torch.expm1, [X / 100], lambda x: x.exp() - 1, 0.1),
    "log1p from Ln": (torch.log1p, [POSITIVE / 100], lambda x: (1 + x).log(), 0.1),
    "remainder": (lambda x: x % 0.3, [X], None, 0.03),
    "round to decimals": (lambda x: x.round(decimals=2), [X], None, 0.05),
    "sum": (lambda x: x.sum(-1), [X], serial_sum, 0.08),
    "sum of one sign": (lambda x: x.sum(-1), [uniform(64, 4096)], serial_sum, 0.15),
    "sum over two axes": (
        lambda x: x.sum((0, 2)),
        [IMAGE],
        lambda x: serial_sum(x.permute(1, 3, 0, 2).flatten(2)),
        0.08,
    ),
    "sum of sorted terms": (lambda x: x.sum(-1), [normal(32, 4096).sort().values], serial_sum, 0.15),
    "sum of equal terms": (lambda x: x.sum(-1), [uniform(64, 1).expand(64, 4096)], serial_sum, 0.2),
    "sum of a few levels": (lambda x: x.sum(-1), [(integers(64, 4096, high=4) + 1) * uniform(64, 1)], serial_sum, 0.1),
    "sum of vanishing terms": (lambda x: x.sum(-1), [F.pad(uniform(8, 8191) * 5e-8, (1, 0), value=1)], serial_sum, 0.2),
    "sum of nearly equal terms": (lambda x: x.sum(-1), [uniform(64, 1) + normal(64, 4096, std=5e-6)], serial_sum, 0.2),
    "sum of squares": (lambda x: (x * x).sum(-1), [normal(16, 32768)], lambda x: serial_sum(x * x), 0.15),
    "sum of alternating signs": (
        lambda x: x.sum(-1),
        [normal(64, 4096, std=0.1) + torch.tensor([1, -1]).repeat(2048)],
        lambda x: serial_sum(x[:, ::2]) + serial_sum(x[:, 1::2]),
        0.1,
    ),
    "scattered sum of repeated rows": (
        lambda x, i: torch.zeros(2, 128).index_add(0, i, x.repeat(200, 1)),
        [POSITIVE[:16], integers(3200, high=2)],
        None,
        0.1,
    ),
    "matrix product of sorted rows": (
        torch.matmul,
        [normal(8, 4096).sort().values, uniform(4096, 8)],
        serial_matmul,
        0.1,
    ),
    "mean": (lambda x: x.mean(-1), [POSITIVE], lambda x: serial_sum(x * (1 / 128)), 0.1),
    "scan": (lambda x: x.cumsum(-1), [X], serial_cumsum, 0.15),
    "scan of equal terms": (lambda x: x.cumsum(-1), [uniform(16, 1).expand(16, 2048)], serial_cumsum, 0.2),
    "product": (lambda x: x.prod(-1), [uniform(64, 32, low=0.5, high=2)], None, 0.1),
    "running product": (lambda x: x.cumprod(0), [uniform(32, 64, low=0.5, high=2)], None, 0.04),
    "scattered sum": (lambda x, i, y: x.scatter_add(1, i, y), [X, INDEX, Y], None, 0.1),
    "window mean": (lambda x: F.avg_pool2d(x, 3, 2, 1), [IMAGE], None, 0.05),
    "adaptive window mean": (lambda x: F.adaptive_avg_pool2d(x, (3, 7)), [IMAGE], None, 0.05),
    "gradient of a window mean": (gradient(lambda x: F.avg_pool2d(x, 3, 1, 1)), [IMAGE, IMAGE], None, 0.05),
    "matrix product": (torch.matmul, [X, Y.T], serial_matmul, 0.15),
    "matrix product of one sign": (torch.matmul, [uniform(16, 2048), uniform(2048, 16)], serial_matmul, 0.15),
    "matrix product of constants": (
        torch.matmul,
        [uniform(16, 1).expand(16, 2048), uniform(1, 16).expand(2048, 16)],
        serial_matmul,
        0.2,
    ),
    "linear layer": (F.linear, [X, Y, normal(64)], None, 0.05),
    "convolution": (F.conv2d, [IMAGE, normal(8, 6, 3, 3), normal(8)], None, 0.1),
    "transposed convolution": (F.conv_transpose2d, [IMAGE, normal(6, 4, 3, 3)], None, 0.05),
    "gradient of a convolution's weights": (weight_gradient, [IMAGE, IMAGE.flip(0)], None, 0.02),
    "gradient of padding": (gradient(lambda x: F.pad(x, (2, 2), "reflect")), [X[:, 4:], Y], None, 0.1),
    "resize": (lambda x: F.interpolate(x, (31, 37), mode="bilinear"), [IMAGE], None, 0.05),
    "cubic resize": (lambda x: F.interpolate(x, (31, 37), mode="bicubic"), [IMAGE], None, 0.05),
    "grid sample": (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        [IMAGE, uniform(2, 16, 16, 2, low=-1.1, high=1.1)],
        None,
        0.04,
    ),
    "constants": (lambda x: x * torch.tensor([0.1, 0.7] * 64), [X], None, 0.04),
    "progression": (lambda x: torch.linspace(-1, 1, 128) + 0 * x, [X], None, 0.02),
    "softmax": (lambda x: x.softmax(-1), [X * 3], None, 0.04),
    "log_softmax": (lambda x: x.log_softmax(-1), [X * 3], None, 0.1),
    "silu": (F.silu, [X * 3], None, 0.05),
    "gelu": (F.gelu, [X * 3], None, 0.1),
    "gelu by tanh": (lambda x: F.gelu(x, approximate="tanh"), [X * 3], None, 0.05),
    "variance": (lambda x: x.var(-1), [X + 3], lambda x: serial_sum((x - x.mean(-1, True)) ** 2) / 127, 0.1),
    "layer norm": (lambda x, w: F.layer_norm(x, (128,), w, w), [X, Y[0]], None, 0.05),
}

# These round nothing, so they are tested on the error of a product.
CARRYING_RULES = {
    "view": lambda x: x.T[3:, ::2],
    "copy": lambda x: torch.cat([x.flip(0), x.roll(3, 1)]).gather(1, INDEX),
    "padding": lambda x: F.pad(x, (1, 2), value=5),
    "choice": lambda x: torch.where(X > 0, x, -x.flip(1)),
    "sign change": torch.abs,
    "piecewise linear": lambda x: x.clamp(-0.5, 1).relu(),
    "maximum of two": lambda x: torch.maximum(x, x.flip(0)),
    "extreme": lambda x: x.amax(-1),
    "sort": lambda x: x.sort(-1).values,
    "window maximum": lambda x: F.max_pool2d(x[None], 2),
    "power of two": lambda x: x * 4 / 0.5,
    "assignment": lambda x: torch.zeros(70, 128).index_copy_(0, torch.arange(64), x).T.contiguous(),
}


@pytest.mark.parametrize("name", ROUNDING_RULES)
def test_a_rule_holds_and_is_not_slack(name):
    reference, inputs, kernel, least = ROUNDING_RULES[name]
    expected = propagated(reference, inputs)
    assert least < share(expected, (kernel or reference)(*inputs)) < 0.7
    assert share(expected, reference(*inputs)) < 0.7


@pytest.mark.parametrize("name", CARRYING_RULES)
def test_an_error_is_carried_unchanged(name):
    def reference(x, y):
        return CARRYING_RULES[name](x * y)

    assert 0.15 < share(propagated(reference, [X, Y]), reference(X, Y)) < 0.3


@pytest.mark.parametrize("name", CARRYING_RULES)
def test_a_copy_is_exact(name):
    assert not propagated(CARRYING_RULES[name], [X]).bound.any()


def test_an_element_that_nothing_is_added_to_is_exact():
    expected = propagated(lambda x, i, y: x.scatter_add(1, i, y), [X, INDEX, Y])
    assert expected.bound[:, :16].any()
    assert not expected.bound[:, 16:].any()


def test_arithmetic_on_small_whole_numbers_is_exact():
    a = (integers(8, 256, high=255) - 127).to(torch.int8)
    assert propagated(lambda a: (a.float() @ a.float().T + 3).to(torch.int32), [a], "int32").bound is None
    assert propagated(lambda a: (a * 100.0) @ (a * 100.0).T, [a]).bound.all()


def test_a_large_tensor_gets_the_bounds_of_its_parts():
    def reference(x, row, column):
        return (x * row).exp() / column + x.sum(-1, keepdim=True)

    inputs = [normal(3, 300, 500), normal(500), uniform(3, 300, 1, low=1, high=2)]
    threads = torch.get_num_threads()
    whole = propagated(reference, inputs)
    assert torch.get_num_threads() == threads
    part = propagated(reference, [inputs[0][2, 200:], inputs[1], inputs[2][2, 200:]])
    np.testing.assert_allclose(whole.bound[2, 200:], part.bound, rtol=1e-9)


def test_values_that_are_not_finite_spoil_no_other_bound():
    def reference(x):
        return (x * 0.3).masked_fill(Y > 0, -torch.inf).softmax(-1)

    expected = propagated(reference, [X])
    assert share(expected, reference(X)) < 1
    assert expected.bound[Y > 0].max() < 1e-7


def test_an_exponential_that_overflows_in_a_divisor_gives_zero():
    x = uniform(4096, low=-100, high=-80)
    assert share(propagated(lambda x: x / (1 + (-x).exp()), [x]), x / (1 + (-x).exp())) <= 1
    assert share(propagated(F.silu, [x]), x / (1 + (-x).exp())) <= 1


def test_a_subnormal_may_be_flushed_only_where_the_platform_does():
    x = uniform(4096, low=-88.5, high=-87.5)
    flushed = torch.zeros(4096)
    assert share(propagated(F.silu, [x], platform="ascend950pr_9579"), flushed) <= 1
    assert shares(propagated(F.silu, [x]), flushed).min() > 1
    assert share(propagated(F.silu, [x]), x * x.sigmoid()) < 1


def test_a_large_matrix_product_gets_the_bounds_of_its_parts():
    left = normal(256, 256) * torch.logspace(-15, 15, 256).unsqueeze(1)
    right = normal(256, 256, seed=1) * torch.logspace(-15, 15, 256)
    whole = propagated(torch.matmul, [left, right])
    np.testing.assert_allclose(whole.bound[:64], propagated(torch.matmul, [left[:64], right]).bound, rtol=1e-5)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("uses_grid", [False, True])
def test_interpolation_keeps_its_bound_beside_a_value_that_is_not_finite(special, mode, uses_grid):
    def reference(x, grid):
        if uses_grid:
            return F.grid_sample(x * 3, grid, mode=mode, align_corners=False)
        return F.interpolate(x * 3, (16, 16), mode=mode)

    image = uniform(2, 3, 17, 67, low=-1)
    image[uniform(*image.shape, seed=1) < 0.05] = special
    grid = uniform(2, 9, 9, 2, low=-1)
    expected = propagated(reference, [image, grid])
    is_finite = np.isfinite(expected.value)
    assert shares(expected, reference(image, grid))[is_finite].max() < 1
    assert expected.bound[is_finite].max() < 1e-3
