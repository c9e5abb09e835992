"""Each reference for torch_npu against another formulation: torch's own call, complex numbers, or plain loops."""

from itertools import product

import pytest
from models.dumping import Dump, replay, torch
from support import undiagnosed

from npuverify.models import fused

F = torch.nn.functional
HEADS, SHARED, SIZE = 4, 2, 8
TRIANGLE = torch.ones(16, 16).triu(1).bool()


@pytest.fixture(autouse=True)
def seeded_and_undiagnosed(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("npuverify.models.calls.compare", undiagnosed)


def agrees(name, expected, *args, **kwargs):
    """`expected` stands for the device in a dump. It must pass, and fail once it is a little larger."""
    dump = Dump(f"dump{torch.randint(1 << 30, ()).item()}")
    first, *others = expected if isinstance(expected, tuple) else (expected,)
    larger = [one * 1.1 for one in first] if isinstance(first, list) else (first * 1.1).to(first.dtype)
    for number, result in enumerate([first, larger]):
        dump.call(f"NPU.{name}.{number}.forward", lambda *_, result=result, **__: (result, *others), *args, **kwargs)
    ran = replay(dump=dump.folder)
    assert list(ran.verdicts.values()) == ["pass", "fail"], ran.text


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_norms_and_activations(dtype):
    x, other, gamma = torch.randn(3, 2, 16).to(dtype), torch.randn(3, 2, 16).to(dtype), torch.randn(2, 16).to(dtype)

    def normed(wide, epsilon):
        scale = (torch.linalg.vector_norm(wide, dim=(1, 2), keepdim=True) ** 2 / 32 + epsilon) ** -0.5
        return F.rms_norm(wide, (2, 16), gamma.double(), epsilon).to(dtype), scale.float()

    wide, total = x.double(), x.double() + other.double()
    agrees("npu_rms_norm", normed(wide, 0.1), x, gamma, epsilon=0.1)
    agrees("npu_add_rms_norm", (*normed(total, 1e-6), total.to(dtype)), x, other, gamma)
    agrees("npu_swiglu", (F.glu(wide.flip(1), 1) * wide[:, :1]).to(dtype), x, dim=1)
    agrees("npu_fast_gelu", (F.silu(1.702 * wide) / 1.702).to(dtype), x)


def test_rotations():
    x, angles = torch.randn(2, 3, 2, 8), torch.randn(1, 3, 1, 4)
    turn = torch.polar(torch.ones(1), angles)
    halves, pairs = torch.complex(x[..., :4], x[..., 4:]) * turn, torch.complex(x[..., ::2], x[..., 1::2]) * turn
    cos, sin = (one.repeat(1, 1, 1, 2) for one in (turn.real, turn.imag))
    by_halves = torch.cat([halves.real, halves.imag], -1)
    agrees("npu_rotary_mul", by_halves, x, cos, sin)
    agrees("npu_apply_rotary_pos_emb", (by_halves, 2 * by_halves), x, 2 * x, cos, sin)
    agrees("npu_interleave_rope", torch.cat([pairs.real, pairs.imag], -1), x, cos, sin)
    cos, sin = (one.repeat_interleave(2, -1) for one in (turn.real, turn.imag))
    agrees("npu_rotary_mul", torch.view_as_real(pairs).flatten(-2), x, cos, sin, "interleave")


def test_quantisation():
    x, smooth = torch.randn(4, 16).half(), torch.rand(16).half()
    values = x.double() * smooth.double()
    scale = torch.tensor([max(map(abs, row)) / 127 for row in values.tolist()], dtype=torch.float64)
    codes = torch.tensor([[round(v / s) for v in row] for row, s in zip(values.tolist(), scale.tolist())]).char()
    agrees("npu_dynamic_quant", (codes, scale.float()), x, smooth_scales=smooth)
    weight, by_column = torch.randint(-127, 128, (16, 6)).char(), torch.rand(6) / 50
    plain = (codes * scale[:, None]) @ (weight * by_column.double())
    whole, real = torch.randint(9999, (6,)).int(), torch.randn(6)
    for bias, added in ((whole, whole * by_column * scale[:, None]), (real, real)):
        options = {"pertoken_scale": scale.float(), "bias": bias, "output_dtype": torch.bfloat16}
        agrees("npu_quant_matmul", (plain + added).bfloat16(), codes, weight, by_column, **options)


def test_experts():
    x, weight, bias = torch.randn(5, 8), torch.randn(3, 8, 6), torch.randn(3, 6)
    rows = torch.stack([x[row] @ weight[group] + bias[group] for row, group in enumerate([0, 0, 2, 2, 2])])
    for kind, groups in enumerate([[2, 2, 5], [2, 0, 3]]):
        options = {"group_list": torch.tensor(groups), "group_list_type": kind, "split_item": 2, "group_type": 0}
        agrees("npu_grouped_matmul", [rows], [x], [weight], bias=[bias], **options)
    agrees("npu_grouped_matmul", [x @ weight[0], x[:2] @ weight[1]], [x, x[:2]], list(weight[:2]))

    experts = x.argsort(descending=True)[:, :2]
    weights = x.double().exp().gather(1, experts) / x.double().exp().sum(1, keepdim=True)
    places = torch.tensor([[row, 5 + row] for row in range(5)]).int()
    agrees("npu_moe_gating_top_k_softmax", (weights.float(), experts.int(), places), x, None, 2)


def attended(query, key, value, sees=lambda row, column: True):
    """For one sequence of [tokens, heads, size]."""
    result = torch.zeros(query.shape, dtype=torch.float64)
    for row, head in product(range(len(query)), range(HEADS)):
        columns, shared = [column for column in range(len(key)) if sees(row, column)], head // (HEADS // SHARED)
        powers = (key[columns, shared].double() @ query[row, head].double() * 0.3).exp()
        result[row, head] = powers @ value[columns, shared].double() / powers.sum()
    return result.to(query.dtype)


LAYOUTS = {
    "BSND": lambda x: x,
    "BNSD": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.flatten(2),
    "SBH": lambda x: x.flatten(2).transpose(0, 1),
}
MASKS = [
    ("BSH", 2, None, lambda row, column: True),
    ("SBH", 0, TRIANGLE[1:4, :5], lambda row, column: column <= row + 1),
    ("BNSD", 2, TRIANGLE, lambda row, column: column <= row),
    ("BSND", 3, TRIANGLE, lambda row, column: column <= row + 2),
    ("BNSD", 4, TRIANGLE, lambda row, column: row + 1 <= column <= row + 2),
]


@pytest.mark.parametrize(("layout", "mode", "mask", "sees"), MASKS)
def test_attention(layout, mode, mask, sees):
    query, key, value = torch.randn(2, 3, HEADS, SIZE).half(), *torch.randn(2, 2, 5, SHARED, SIZE).half()
    expected = torch.stack([attended(*one, sees) for one in zip(query, key, value)])
    expected, *tensors = map(LAYOUTS[layout], (expected, query, key, value))
    options = {"scale": 0.3, "atten_mask": mask, "sparse_mode": mode}
    before, after = (1, 0) if mode == 4 else (99, 99)
    side = (torch.ones(2, 8), torch.ones(2, 8), torch.empty(0), None, None, 0)
    agrees(
        "npu_fusion_attention",
        (expected, *side),
        *tensors,
        HEADS,
        layout,
        pre_tockens=before,
        next_tockens=after,
        **options,
    )
    options |= {"num_heads": HEADS, "num_key_value_heads": SHARED, "pre_tokens": before, "next_tokens": after}
    agrees("npu_fused_infer_attention_score", (expected, torch.zeros(1)), *tensors, input_layout=layout, **options)


def test_attention_on_packed_sequences_and_pages():
    query, key, value = torch.randn(4, HEADS, SIZE), *torch.randn(2, 8, SHARED, SIZE)
    first = attended(query[:1], key[:4], value[:4])
    expected = torch.cat([first, attended(query[1:], key[4:7], value[4:7], lambda row, column: column <= row)])
    options = {"scale": 0.3, "atten_mask": TRIANGLE, "sparse_mode": 3}
    ends = {"actual_seq_qlen": [1, 4], "actual_seq_kvlen": [4, 7]}
    agrees("npu_fusion_attention", expected, query, key[:7], value[:7], HEADS, "TND", **ends, **options)

    pages = [one.view(4, 2, SHARED, SIZE).flip(0) for one in (key, value)]
    paged = {"num_heads": HEADS, "num_key_value_heads": SHARED, "block_size": 2, "actual_seq_lengths_kv": [4, 3]}
    paged["block_table"] = torch.tensor([[3, 2, -1], [1, 0, -1]]).int()
    options |= {"input_layout": "TND", "actual_seq_lengths": [1, 4]}
    agrees("npu_fused_infer_attention_score", expected, query, *(one.flatten(2) for one in pages), **paged, **options)
    decoded = torch.stack([first, attended(query[1:2], key[4:7], value[4:7])]).transpose(1, 2)
    tensors = query[:2, :, None], *(one.transpose(1, 2) for one in pages)
    agrees("npu_fused_infer_attention_score", decoded, *tensors, input_layout="BNSD", scale=0.3, **paged)


@pytest.mark.parametrize("option", [{"keep_prob": 0.9}, {"sink": torch.ones(2)}, {"sparse_mode": 5}])
def test_an_option_that_a_reference_does_not_follow_is_not_judged(option):
    x = torch.randn(1, 2, 3, 8)
    Dump().call("NPU.npu_fusion_attention.0.forward", lambda *_, **__: x, x, x, x, 2, "BNSD", **option)
    ran = replay()
    assert ran.status == 2 and f"does not cover {next(iter(option))}" in ran.text


def test_the_manual_lists_every_reference():
    from pages import ROOT

    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    assert [name for name in fused.REFERENCES if f"`{name}`" not in page] == []
