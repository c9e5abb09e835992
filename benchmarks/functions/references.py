"""Common kernels, as the torch functions that their authors would write."""

import torch


def softmax(x):
    return torch.softmax(x, dim=-1)


def layer_norm(x, weight, bias):
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias)


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


def matmul(a, b):
    return torch.matmul(a, b)


def attention(q, k, v):
    scale = q.size(-1) ** -0.5
    weights = torch.softmax(torch.matmul(q, k.transpose(-1, -2)) * scale, dim=-1)
    return torch.matmul(weights.half().to(v.dtype), v)  # the cube takes float16


def prefill(q, k, v):
    scores = torch.matmul(q, k.transpose(-1, -2)) * q.size(-1) ** -0.5
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.matmul(torch.softmax(scores.masked_fill(is_later, -torch.inf), dim=-1), v)


def recurrence(q, k, v, gate):
    """The gated delta rule, one time step after another."""
    state = q.new_zeros(q.size(1), q.size(2), v.size(2))
    outputs = []
    for query, key, value, decay in zip(q, k, v, gate):
        key = torch.nn.functional.normalize(key, dim=-1).unsqueeze(-1)
        state = state * decay.sigmoid().view(-1, 1, 1)
        state = state + key * (value - (state * key).sum(1)).unsqueeze(1)
        outputs.append((state * query.unsqueeze(-1)).sum(1))
    return torch.stack(outputs)
