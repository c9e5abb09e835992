"""A recording that is replayed in blocks gives what it gives in one piece."""

import numpy as np
import pytest
from bounds.judging import integers, normal, torch, truncated
from bounds.recorded import recording_of
from support import undiagnosed

import npuverify as nv
from npuverify.recording import blocks

F = torch.nn.functional
HEADS = [normal(2, 3, 37, 16, dtype=torch.float16, seed=seed) for seed in range(3)]
ROWS = normal(101, 64, dtype=torch.float16)


def causal_attention(q, k, v):
    future = torch.ones(37, 37, dtype=torch.bool).triu(1)
    return (q @ k.mT * 0.25).masked_fill(future, -torch.inf).softmax(-1) @ v


def rotary(x):
    angles = torch.arange(37.0)[:, None] * torch.linspace(0.1, 1, 16)
    return (x * angles.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angles.sin()).half()


def numpy_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


# The reference, its inputs, and whether it has an axis along which it is worth cutting.
REFERENCES = {
    "softmax": (lambda x: x.softmax(-1), [ROWS], True),
    "softmax in NumPy": (numpy_softmax, [ROWS.numpy()], True),
    "layer norm": (lambda x, w: F.layer_norm(x, (64,), w, w), [ROWS, ROWS[0]], True),
    "causal attention": (causal_attention, HEADS, True),
    "fused attention": (F.scaled_dot_product_attention, HEADS, True),
    "rotary": (rotary, HEADS[:1], True),
    "linear": (lambda x, w: F.linear(x * 0.3, w).relu(), [HEADS[0], ROWS[:8, :16]], True),
    "transposed": (lambda x: (x * 0.3).transpose(1, 2).reshape(2, 37, 48).cumsum(-1), HEADS[:1], True),
    "halves": (lambda x: torch.mul(*(x * 0.3).chunk(2, -1)), [ROWS], True),
    "two outputs": (lambda x: ((x * 0.3).sum(-1), x * x), [ROWS], True),
    "embedding": (lambda x, at: x[at] * 0.3, [ROWS, integers(90, high=101)], True),
    "convolution": (F.conv1d, [ROWS.view(101, 2, 32), HEADS[0][0, :, :2, :3]], True),
    "product with itself": (lambda x: (x @ x.T).tanh(), [ROWS[:, :4]], True),
    "a mean of all rows": (lambda x: x - (x * x).mean(0), [ROWS], False),
    "a scan along the rows": (lambda x: (x * 0.3).cumsum(0), [ROWS], False),
    "shifted rows": (lambda x: (x * 0.3)[1:] - x[:-1], [ROWS], False),
    "reversed rows": (lambda x: (x * 0.3).flip(0), [ROWS], False),
}


@pytest.fixture
def small_blocks(monkeypatch):
    return lambda: monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 512)


@pytest.mark.parametrize("name", REFERENCES)
def test_blocks_give_the_same_bytes_and_nearly_the_same_bounds(name, small_blocks):
    reference, inputs, is_independent = REFERENCES[name]
    whole = nv.expect(lambda *tensors: reference(*tensors), *inputs)
    small_blocks()
    recording = recording_of(reference, inputs)
    assert len(blocks.blocks_of(recording.graph, recording.inputs)) > 2 or not is_independent
    in_blocks = nv.expect(lambda *tensors: reference(*tensors), *inputs)
    for output, expected in whole.expected_arrays().items():
        assert in_blocks.expected_arrays()[output].tobytes() == expected.tobytes()
        bounds = [golden.outputs[output].bound.load() for golden in (in_blocks, whole)]
        assert np.quantile(np.abs(bounds[0] - bounds[1]) / (bounds[1] + 1e-30), 0.9) < 0.1
    assert undiagnosed(in_blocks, reference(*inputs)).passed


def test_blocks_keep_the_grade_and_the_test_of_the_whole(small_blocks):
    def gated(x):
        return x * x.sigmoid() * x

    small_blocks()
    golden = nv.expect(gated, ROWS)
    assert undiagnosed(golden, gated(ROWS.float()).half()).tensors[0].grade == "float32"
    assert undiagnosed(golden, gated(ROWS)).tensors[0].grade == "as_written"
    x = ROWS / 8 + 1
    wrong = truncated(gated(x.float()), torch.float16)
    assert "rounding does not do that" in undiagnosed(nv.expect(gated, x), wrong).tensors[0].reason
