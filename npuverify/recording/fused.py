"""The commonest of torch's fused operations, written out as a kernel computes them.

torch has decompositions of its own, but some are looser, and many import its compiler, which takes seconds.
"""

from collections.abc import Callable, Mapping
from math import inf, pi, sqrt
from typing import Any

import torch
from torch import Tensor

Arguments = Mapping[str, Any]
AsShift = Callable[[Tensor], Tensor]  # It declares that a tensor's own error has no effect on the result.


def softmax(arguments: Arguments, as_shift: AsShift) -> Tensor:
    """Whichever maximum a kernel subtracts, it cancels."""
    scores = arguments["self"]
    dim = arguments["dim"]
    powers = (scores - as_shift(scores.amax(dim, keepdim=True))).exp()
    return powers / powers.sum(dim, keepdim=True)


def log_softmax(arguments: Arguments, as_shift: AsShift) -> Tensor:
    scores = arguments["self"]
    dim = arguments["dim"]
    shifted = scores - as_shift(scores.amax(dim, keepdim=True))
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def silu(arguments: Arguments, as_shift: AsShift) -> Tensor:
    return arguments["self"] * arguments["self"].sigmoid()


def gelu(arguments: Arguments, as_shift: AsShift) -> Tensor:
    x = arguments["self"]
    if arguments["approximate"] == "tanh":
        return x * 0.5 * (1 + torch.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))
    return x * 0.5 * (1 + torch.erf(x * sqrt(0.5)))


def softplus(arguments: Arguments, as_shift: AsShift) -> Tensor:
    """Beyond the threshold it is x, but no copy: a kernel may go on computing the formula there."""
    scaled = arguments["self"] * arguments["beta"]
    return torch.where(scaled > arguments["threshold"], scaled + 0.0, scaled.exp().log1p()) / arguments["beta"]


def product_with_bias(arguments: Arguments, as_shift: AsShift) -> Tensor:
    """This serves `addmm` and `baddbmm`."""
    bias, left, right = list(arguments.values())[:3]
    product = torch.matmul(left, right)
    if arguments["alpha"] != 1:
        product = product * arguments["alpha"]
    return product if arguments["beta"] == 0 else torch.add(product, bias, alpha=arguments["beta"])


def variance_and_mean(arguments: Arguments, as_shift: AsShift) -> tuple[Tensor, Tensor]:
    """The variance takes two passes."""
    values = arguments["self"]
    axes = reduced_axes(values, arguments["dim"])
    correction = 1 if arguments["correction"] is None else arguments["correction"]
    mean = values.mean(axes, keepdim=True)
    centred = values - mean
    count = values.numel() // mean.numel()
    spread = (centred * centred).sum(axes, keepdim=arguments["keepdim"]) / max(0, count - correction)
    return spread, mean.view(spread.shape)


def variance(arguments: Arguments, as_shift: AsShift) -> Tensor:
    return variance_and_mean(arguments, as_shift)[0]


def vector_norm(arguments: Arguments, as_shift: AsShift) -> Tensor:
    values, order, keepdim = arguments["self"], arguments["ord"], arguments["keepdim"]
    axes = reduced_axes(values, arguments["dim"])
    values = values.to(arguments["dtype"] or values.dtype)
    sizes = values if order == 2 and not values.is_complex() else values.abs()
    if order == 2:
        return (sizes * sizes).sum(axes, keepdim).sqrt()
    if order in (inf, -inf):
        return sizes.amax(axes, keepdim) if order > 0 else sizes.amin(axes, keepdim)
    if order in (0, 1):
        return (sizes if order else sizes != 0).sum(axes, keepdim, dtype=sizes.dtype)
    return sizes.pow(order).sum(axes, keepdim).pow(1 / order)


def layer_norm(arguments: Arguments, as_shift: AsShift) -> tuple[Tensor, Tensor, Tensor]:
    values = arguments["input"]
    axes = list(range(-len(arguments["normalized_shape"]), 0))
    mean = values.mean(axes, keepdim=True)
    centred = values - mean
    scale = torch.rsqrt((centred * centred).mean(axes, keepdim=True) + arguments["eps"])
    result = centred * scale
    if arguments["weight"] is not None:
        result = result * arguments["weight"]
    if arguments["bias"] is not None:
        result = result + arguments["bias"]
    return result, mean, scale


def convolution_with_bias(arguments: Arguments, as_shift: AsShift) -> Tensor:
    product = torch.convolution(*{**arguments, "bias": None}.values())
    return product + arguments["bias"].view(-1, *[1] * (product.dim() - 2))


def weighted_index_add(arguments: Arguments, as_shift: AsShift) -> Tensor:
    return arguments["self"].index_add(arguments["dim"], arguments["index"], arguments["source"] * arguments["alpha"])


def attention(arguments: Arguments, as_shift: AsShift) -> tuple[Tensor, Tensor]:
    """It also returns the logarithm of each row's sum, for the gradient. A row that sees no key is zero."""
    scores = _scores(arguments)
    top = as_shift(scores.amax(-1, keepdim=True).clamp_min(torch.finfo(torch.float32).min))
    powers = (scores - top).exp()
    total = powers.sum(-1, keepdim=True)
    sees_nothing = total == 0
    total = total.masked_fill(sees_nothing, 1)
    result = powers @ _for_each_head(arguments["value"], scores) / total
    return result, (top + total.log()).masked_fill(sees_nothing, 0).squeeze(-1)


def attention_gradients(arguments: Arguments, as_shift: AsShift) -> tuple[Tensor, Tensor, Tensor]:
    """They start from the stored result, as flash attention does."""
    upstream, query, key, value = (arguments[name] for name in ("grad_out", "query", "key", "value"))
    weights = (_scores(arguments) - arguments["logsumexp"].unsqueeze(-1)).exp()
    of_weights = upstream @ _for_each_head(value, query).mT
    of_scores = weights * (of_weights - (upstream * arguments["out"]).sum(-1, keepdim=True)) * _scale(arguments)

    def for_each_group(gradient: Tensor) -> Tensor:
        return gradient.unflatten(1, (key.shape[1], -1)).sum(2)

    return (
        of_scores @ _for_each_head(key, query),
        for_each_group(of_scores.mT @ query),
        for_each_group(weights.mT @ upstream),
    )


def _scores(arguments: Arguments) -> Tensor:
    scores = arguments["query"] @ _for_each_head(arguments["key"], arguments["query"]).mT * _scale(arguments)
    if arguments["is_causal"]:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return scores if arguments["attn_mask"] is None else scores + arguments["attn_mask"]


def _scale(arguments: Arguments) -> float:
    return arguments["query"].shape[-1] ** -0.5 if arguments["scale"] is None else arguments["scale"]


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    group = query.shape[1] // shared.shape[1]
    return shared if group == 1 else shared.repeat_interleave(group, 1)


def reduced_axes(operand: Tensor, dim: Any) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(operand.dim())
    return sorted(axis % operand.dim() for axis in dims) if operand.dim() else []


FORMULAS: dict[str, Callable[[Arguments, AsShift], Any]] = {
    "_softmax": softmax,
    "_log_softmax": log_softmax,
    "silu": silu,
    "gelu": gelu,
    "softplus": softplus,
    "addmm": product_with_bias,
    "baddbmm": product_with_bias,
    "var": variance,
    "var_mean": variance_and_mean,
    "linalg_vector_norm": vector_norm,
    "native_layer_norm": layer_norm,
    "convolution": convolution_with_bias,
    "index_add": weighted_index_add,
    "_scaled_dot_product_flash_attention_for_cpu": attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": attention_gradients,
}
