"""Every name in the tables of the two recorders is reached, gives the right golden, and gets a bound that fits."""

import numpy as np
import pytest
from bounds.judging import integers, normal, torch, uniform
from bounds.recorded import answers_of
from torch.utils._python_dispatch import TorchDispatchMode

from npuverify.core.arrays import to_numpy
from npuverify.recording import in_numpy, in_torch

aten = torch.ops.aten
F = torch.nn.functional

X = uniform(12, 16, low=0.1, high=0.9)
Y = normal(12, 16)
ROWS = integers(12, high=12)
DISTINCT = torch.arange(12).flip(0)
INDEX = integers(12, 16, high=16)
MASK = normal(12, 16, seed=2) > 0
AXES = (1, 2, 3)


def volume(x, axes):
    """With a batch, channels, and so many further axes."""
    return x.reshape(*{1: (2, 6, 16), 2: (1, 4, 6, 8), 3: (1, 2, 4, 4, 6)}[axes])


def gradient_of(forward):
    def backward(x, y):
        x = x.clone().requires_grad_()
        result = forward(x)
        return torch.autograd.grad(result, x, y.flatten().repeat(27)[: result.numel()].view_as(result))[0]

    return backward


def on_images(name, function, all_axes=AXES):
    return {name.format(n): lambda x, y, n=n: function(volume(x * y, n), n) for n in all_axes}


def of_images(name, function, all_axes=AXES):
    return {name.format(n): gradient_of(lambda x, n=n: function(volume(x, n), n)) for n in all_axes}


def each(names, call):
    return {name: lambda x, y, name=name: call(getattr(aten, name), x, y) for name in names.split()}


def pool(kind):
    return lambda x, n: getattr(F, f"{kind}_pool{n}d")(x, 3)


def pad(mode):
    return lambda x, n: F.pad(x, (1, 2) * n, mode)


def resize(mode):
    return lambda x, n: F.interpolate(x, (7,) * n, mode=mode)


def sample(x, n):
    grid = (x.flatten()[: n * 3**n] / 3).view(1, *(3,) * n, n)
    return F.grid_sample(x, grid, align_corners=False)


TORCH = {
    **each(
        "neg abs exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan asin acos atan sinh "
        "cosh tanh asinh atanh erf erfc erfinv clone lift_fresh_copy _to_copy",
        lambda op, x, y: op(x * 0.7),
    ),
    **each(
        "relu hardtanh round floor ceil trunc sign sgn signbit isnan isinf isposinf isneginf logical_not tril triu "
        "diag_embed sum mean max min median nanmedian any all argmax argmin",
        lambda op, x, y: op(x * y * 5),
    ),
    **each(
        "add sub rsub mul div pow atan2 hypot clamp clamp_min clamp_max maximum minimum fmax fmin floor_divide "
        "remainder fmod eq ne lt le gt ge logical_and logical_or logical_xor",
        lambda op, x, y: op(x * 0.7, y),
    ),
    **each("bitwise_and bitwise_or bitwise_xor", lambda op, x, y: op(x > 0.5, y > 0)),
    **each("cumsum prod cumprod amax amin sort cummax cummin", lambda op, x, y: op(x * 2.1, 1)),
    **each("topk kthvalue", lambda op, x, y: op(x * y, 3)),
    **each("cat stack", lambda op, x, y: op([x * y, y])),
    **each("index _unsafe_index", lambda op, x, y: op(x * y, [ROWS])),
    **each("index_put _unsafe_index_put", lambda op, x, y: op(x, [DISTINCT], x * y)),
    **each("flip roll", lambda op, x, y: op(x * y, [1])),
    **each("index_copy index_add", lambda op, x, y: op(x, 0, DISTINCT, x * y)),
    **each("pixel_shuffle pixel_unshuffle channel_shuffle", lambda op, x, y: op(volume(x * y, 2), 2)),
    **each("empty zeros ones", lambda op, x, y: op([16]).fill_(0.3) * x),
    **each("empty_like zeros_like ones_like zero", lambda op, x, y: op(x).fill_(0.3) * x),
    **each("new_empty new_zeros new_ones", lambda op, x, y: op(x, [16]).fill_(0.3) * x),
    **each("linspace logspace", lambda op, x, y: op(0.1, 2, 16, dtype=x.dtype) * x),
    **each("arange scalar_tensor", lambda op, x, y: op(16, dtype=x.dtype) * x),
    **on_images("reflection_pad{}d", pad("reflect")),
    **on_images("replication_pad{}d", pad("replicate")),
    **on_images("upsample_nearest{}d", resize("nearest")),
    **on_images("_upsample_nearest_exact{}d", resize("nearest-exact")),
    **on_images("upsample_linear{}d", resize("linear"), [1]),
    **on_images("upsample_bilinear{}d", resize("bilinear"), [2]),
    **on_images("upsample_bicubic{}d", resize("bicubic"), [2]),
    **on_images("upsample_trilinear{}d", resize("trilinear"), [3]),
    **on_images("grid_sampler_{}d", sample, [2, 3]),
    **on_images("avg_pool{}d", pool("avg"), [2, 3]),
    **on_images("_adaptive_avg_pool{}d", pool("adaptive_avg"), [2, 3]),
    **on_images("max_pool{}d_with_indices", pool("max"), [2, 3]),
    **on_images("adaptive_max_pool{}d", pool("adaptive_max"), [2, 3]),
    **of_images("reflection_pad{}d_backward", pad("reflect")),
    **of_images("replication_pad{}d_backward", pad("replicate")),
    **of_images("upsample_nearest{}d_backward", resize("nearest")),
    **of_images("avg_pool{}d_backward", pool("avg"), [2, 3]),
    **of_images("_adaptive_avg_pool{}d_backward", pool("adaptive_avg"), [2, 3]),
    **of_images("max_pool{}d_with_indices_backward", pool("max"), [2, 3]),
    **of_images("adaptive_max_pool{}d_backward", pool("adaptive_max"), [2, 3]),
    "acosh": lambda x, y: (x + 1.5).acosh(),
    "where": lambda x, y: torch.where(MASK, x * y, y),
    "masked_fill": lambda x, y: (x * y).masked_fill(MASK, 0.3),
    "bitwise_not": lambda x, y: ~(x > 0.5),
    "index_select": lambda x, y: (x * y).index_select(0, ROWS),
    "gather": lambda x, y: (x * y).gather(1, INDEX),
    "take": lambda x, y: (x * y).take(INDEX),
    "embedding": lambda x, y: F.embedding(ROWS, x * y),
    "masked_select": lambda x, y: (x * y).masked_select(MASK),
    "repeat": lambda x, y: (x * y).repeat(2, 1),
    "index_fill": lambda x, y: (x * y).index_fill(0, ROWS[:3], 2),
    "_index_put_impl": lambda x, y: aten._index_put_impl(x, [DISTINCT], x * y),
    "scatter": lambda x, y: x.scatter(0, DISTINCT[:, None], x * y),
    "masked_scatter": lambda x, y: x.masked_scatter(MASK, x * y),
    "slice_scatter": lambda x, y: x.slice_scatter((x * y)[:3], 0, 2, 5),
    "select_scatter": lambda x, y: x.select_scatter((x * y)[0], 0, 2),
    "diagonal_scatter": lambda x, y: x.diagonal_scatter((x * y)[:, 0]),
    "slice_backward": gradient_of(lambda x: x[2:5] * 0.3),
    "select_backward": gradient_of(lambda x: x[2] * 0.3),
    "diagonal_backward": gradient_of(lambda x: x.diagonal() * 0.3),
    "constant_pad_nd": lambda x, y: F.pad(x * y, (1, 2), value=3),
    "im2col": lambda x, y: F.unfold(volume(x * y, 2), 2),
    "fill": lambda x, y: aten.fill(x, (x * y)[0, 0]),
    "empty_strided": lambda x, y: aten.empty_strided([16], [1]).fill_(0.3) * x,
    "new_empty_strided": lambda x, y: x.new_empty_strided([16], [1]).fill_(0.3) * x,
    "empty_permuted": lambda x, y: aten.empty_permuted([12, 16], [1, 0]).fill_(0.3) * x,
    "full": lambda x, y: torch.full([16], 0.3, dtype=x.dtype) * x,
    "full_like": lambda x, y: torch.full_like(x, 0.3) * x,
    "new_full": lambda x, y: x.new_full([16], 0.3) * x,
    "eye": lambda x, y: torch.eye(12, 16) + x * y,
    "mm": lambda x, y: x @ y.T,
    "bmm": lambda x, y: volume(x, 1) @ volume(y, 1).mT,
    "mv": lambda x, y: x @ y[0],
    "dot": lambda x, y: x[0] @ x[1],
    "_int_mm": lambda x, y: aten._int_mm(INDEX.to(torch.int8), INDEX.T.to(torch.int8)) * x[0, 0],
    "convolution": lambda x, y: F.conv1d(volume(x, 1), volume(y, 1)[..., :3]),
    "convolution_backward": gradient_of(lambda x: F.conv1d(volume(x, 1), volume(Y, 1)[..., :3].to(x.dtype))),
    "scatter_add": lambda x, y: x.scatter_add(1, INDEX, y),
    "embedding_dense_backward": gradient_of(lambda x: F.embedding(ROWS, x)),
    "col2im": lambda x, y: F.fold(x[None], (5, 5), 2),
    "unfold_backward": gradient_of(lambda x: x.unfold(1, 3, 1)),
}

N_INDEX, N_ROWS, N_MASK = INDEX.numpy(), ROWS.numpy(), MASK.numpy()


def numpy_each(names, call):
    return {name: lambda x, y, name=name: call(getattr(np, name), x, y) for name in names.split() if hasattr(np, name)}


def changed_by(change):
    def reference(x, y):
        x = x.copy()
        change(x, x * y)
        return x

    return reference


NUMPY = {
    **numpy_each(
        "copy ravel tril triu diag diagflat sort nanmax nanmin argmax argmin argsort",
        lambda function, x, y: function(x * y),
    ),
    **numpy_each("tile repeat roll pad delete take partition argpartition", lambda function, x, y: function(x * y, 2)),
    **numpy_each("concatenate stack hstack vstack dstack column_stack block", lambda join, x, y: join([x * y, y])),
    **numpy_each("reshape resize", lambda function, x, y: function(x * y, (16, 12))),
    **numpy_each("append inner vecdot vdot tensordot outer", lambda function, x, y: function(x * x, x)),
    **numpy_each("matmul dot", lambda function, x, y: function(x, y.T)),
    **numpy_each("convolve correlate", lambda function, x, y: function(x[0], y[0, :4])),
    "array": lambda x, y: np.array([x * y, y]),
    "asarray": lambda x, y: np.asarray(x * y),
    "ascontiguousarray": lambda x, y: np.ascontiguousarray((x * y).T),
    "einsum": lambda x, y: np.einsum("ik,jk->ij", x, y),
    "flatten": lambda x, y: (x * y).flatten(),
    "__getitem__": lambda x, y: (x * y)[N_ROWS],
    "insert": lambda x, y: np.insert(x, 2, (x * y)[0], 0),
    "meshgrid": lambda x, y: np.meshgrid((x * y)[0], y[0])[0],
    "take_along_axis": lambda x, y: np.take_along_axis(x * y, N_INDEX, 1),
    "compress": lambda x, y: np.compress(N_MASK[0], x * y, 1),
    "__setitem__": changed_by(lambda x, new: x.__setitem__(N_MASK, new[N_MASK])),
    "copyto": changed_by(np.copyto),
    "fill": changed_by(lambda x, new: x[0].fill(0.25)),
    "fill_diagonal": changed_by(lambda x, new: np.fill_diagonal(x, 2)),
    "put": changed_by(lambda x, new: np.put(x, [1, 5], new[0, :2])),
    "put_along_axis": changed_by(lambda x, new: np.put_along_axis(x, N_INDEX[:, :1], new[:, :1], 1)),
    "putmask": changed_by(lambda x, new: np.putmask(x, N_MASK, new)),
}


class Names(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.add(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def check(reference, inputs, wide_inputs):
    own, wide = (reference(*given) for given in (inputs, wide_inputs))
    own, wide = (
        [to_numpy(one) for one in found] if isinstance(found, tuple) else [to_numpy(found)] for found in (own, wide)
    )
    for answer, result, golden in zip(answers_of(reference, inputs, [one.dtype.name for one in own]), own, wide):
        assert answer.method == "propagated", answer.fallback_reason
        expected = answer.expected
        np.testing.assert_allclose(expected.value * 1.0, golden * 1.0, rtol=1e-7, atol=1e-12)
        bound = 0 if expected.bound is None else expected.bound
        assert (np.abs(result * 1.0 - expected.value * 1.0) <= bound).all()
        assert np.median(bound) <= 3e-5 * np.abs(golden * 1.0).max()


def test_every_name_has_a_sample():
    assert TORCH.keys() == in_torch.KINDS.keys()
    assert NUMPY.keys() >= in_numpy.KINDS.keys() - {"vecdot"}  # NumPy 1 lacks that one.


@pytest.mark.parametrize("name", TORCH)
def test_an_operation_of_torch(name):
    with Names() as names:
        TORCH[name](X, Y)
    assert name in names.seen
    check(TORCH[name], [X, Y], [X.double(), Y.double()])


@pytest.mark.parametrize("name", NUMPY)
def test_a_function_of_numpy(name):
    check(NUMPY[name], [X.numpy(), Y.numpy()], [X.double().numpy(), Y.double().numpy()])
