"""A recording that is replayed in blocks gives what it gives in one piece."""

import copy
import json

import numpy as np
import pytest
from bounds.judging import integers, normal, torch, truncated
from bounds.recorded import recording_of
from support import bundle_contents, cli, need, undiagnosed, write

import npuverify as nv
from npuverify.recording import blocks

hollow = need("npuverify.recording.hollow")
in_torch = need("npuverify.recording.in_torch")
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
    "grouped heads": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, enable_gqa=True),
        [normal(1, 21, 37, 8, dtype=torch.float16), normal(1, 7, 37, 8, dtype=torch.float16)],
        True,
    ),
    "a stated rounding": (lambda x: nv.rounded(x.float() * 0.3, "float16").sum(-1), [ROWS], True),
    "integer division": (lambda x, at: x * (7 // (at * at + 1)), [ROWS, integers(101, 64, high=3)], True),
    "norms": (lambda x: sum(x.norm(p, -1) for p in (0, 1, 2, 3, torch.inf, -torch.inf)), [ROWS], True),
    "rotary": (rotary, HEADS[:1], True),
    "linear": (lambda x, w: F.linear(x * 0.3, w).relu(), [HEADS[0], ROWS[:8, :16]], True),
    "transposed": (lambda x: (x * 0.3).transpose(1, 2).reshape(2, 37, 48).cumsum(-1), HEADS[:1], True),
    "halves": (lambda x: torch.mul(*(x * 0.3).chunk(2, -1)), [ROWS], True),
    "two outputs": (lambda x: ((x * 0.3).sum(-1), x * x), [ROWS], True),
    "embedding": (lambda x, at: x[at] * 0.3, [ROWS, integers(90, high=101)], True),
    "convolution": (F.conv1d, [ROWS.view(101, 2, 32), HEADS[0][0, :, :2, :3]], True),
    "product with itself": (lambda x: (x @ x.T).tanh(), [ROWS[:, :4]], True),
    "a mean of all rows": (lambda x: x - (x * x).mean(0), [ROWS], True),
    "a scan along the rows": (lambda x: (x * 0.3).cumsum(0), [ROWS], True),
    "shifted rows": (lambda x: (x * 0.3)[1:] - x[:-1], [ROWS], True),
    "a mean of everything": (lambda x: x - (x * x).mean(), [ROWS], False),
    "reversed rows": (lambda x: (x * 0.3).flip(0), [ROWS], False),
}


@pytest.fixture
def small_blocks(monkeypatch):
    return lambda: monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 512)


@pytest.fixture
def hollow_tensors(monkeypatch):
    def lower_the_limits():
        for name, value in {"LEAST_ELEMENTS": 64, "TIMES_THE_INPUTS": 0, "LEAST_IN_A_FORMULA": 64}.items():
            monkeypatch.setattr(hollow, name, value)
        monkeypatch.setattr(hollow, "MINIATURE_ELEMENTS", 1000)

    return lower_the_limits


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


@pytest.mark.parametrize("name", [name for name in REFERENCES if "NumPy" not in name])
def test_hollow_tensors_give_the_same_bytes_and_nearly_the_same_own_run(name, small_blocks, hollow_tensors):
    reference, inputs, _ = REFERENCES[name]
    small_blocks()
    computed = nv.expect(lambda *tensors: reference(*tensors), *inputs)
    hollow_tensors()
    lazy = nv.expect(lambda *tensors: reference(*tensors), *inputs)
    for output, target in computed.outputs.items():
        for part in ("value", "bound"):
            assert getattr(lazy.outputs[output], part).load().tobytes() == getattr(target, part).load().tobytes()
    assert undiagnosed(lazy, list(recording_of(reference, inputs).own.values())).passed
    assert undiagnosed(lazy, reference(*inputs)).passed


def test_the_scores_of_a_long_attention_are_never_computed_whole(hollow_tensors, monkeypatch):
    hollow_tensors()
    sizes = []

    def invoke(*args, plain=in_torch._invoke):
        result = plain(*args)
        sizes.append(result.numel())
        return result

    monkeypatch.setattr(in_torch, "_invoke", invoke)
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 3000)
    q, k, v = (normal(2, 300, 8, dtype=torch.float16, seed=seed) for seed in range(3))
    nv.expect(lambda q, k, v: (q @ k.mT).softmax(-1) @ v, q, k, v)
    assert 0 < max(sizes) <= q.numel()


@pytest.mark.parametrize(
    "look",
    [
        lambda y: y.numpy().copy(),
        lambda y: np.array(y.tolist(), np.float16),
        lambda y: y.sort(0).values.gather(0, y.argsort(0).argsort(0)),
        lambda y: torch.zeros_like(y).add_(y.mul_(1)),
        copy.deepcopy,
    ],
)
def test_a_hollow_tensor_has_its_values_when_they_are_looked_at(look, hollow_tensors):
    hollow_tensors()
    seen = []

    def reference(x):
        seen.append(look(x * 0.3))
        return x + 1

    recording_of(reference, [ROWS])
    assert np.array_equal(np.asarray(seen[0]), (ROWS * 0.3).numpy())


def test_a_tensor_that_outlives_the_reference_has_its_values(hollow_tensors):
    hollow_tensors()
    kept = []

    def reference(x):
        kept.append(x * 0.3)
        raise ValueError("no")

    with pytest.raises(nv.InputError, match="ValueError"):
        nv.expect(reference, ROWS)
    assert torch.equal(kept[0], ROWS * 0.3)


@pytest.mark.parametrize(
    "function",
    ["torch.nn.functional.silu(x) * x", "(x + 1000) - 1000", "(x * 300) ** 2 / 1e4", "x.max(-1)", "x.softmax(0)"],
)
def test_blocks_that_go_to_the_files_give_the_bundle_that_is_made_in_memory(function, small_blocks, tmp_path):
    small_blocks()
    file = write(tmp_path / "golden.py", f"import torch\ndef f(x):\n    return {function}\n")
    case = {"op": f"{file}:f", "name": "f", "dtype": "float16", "inputs": {"x": {"shape": [101, 64]}}}
    assert cli("gen", write(tmp_path / "case.yaml", json.dumps(case)), "-o", tmp_path).status == 0
    nv.generate(case, folder=tmp_path / "in_memory")
    assert bundle_contents(tmp_path / "f") == bundle_contents(tmp_path / "in_memory")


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
