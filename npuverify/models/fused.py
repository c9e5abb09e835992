"""References for the fused calls of torch_npu that language models use most, from the formulas in its manual.

The manual does not say where a kernel rounds. So each rounds where the usual unfused code does, and a more exact kernel
passes too.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from npuverify.core.errors import InputError

ALL_TOKENS = 2**31 - 1
LEFT_UP_CAUSAL, RIGHT_DOWN_CAUSAL, BAND = 2, 3, 4  # values of `sparse_mode`


def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = x.float()
    scale = torch.rsqrt((wide * wide).mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return ((wide * scale).to(x.dtype) * gamma).to(x.dtype), scale


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, up = x.chunk(2, dim)
    return functional.silu(gate) * up


def npu_fast_gelu(x: Tensor) -> Tensor:
    """This is the formula of Atlas A2 and A3."""
    return (x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)


def npu_rotary_mul(x: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Any = None) -> Tensor:
    _refuse(rotate=rotate, rotary_mode=None if rotary_mode in ("half", "interleave") else rotary_mode)
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    else:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (x * r1 + turned * r2).to(x.dtype)


def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str = "BSND", rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """`cos` and `sin` are in the same layout, with one head."""
    return npu_rotary_mul(query, cos, sin, rotary_mode), npu_rotary_mul(key, cos, sin, rotary_mode)


def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return npu_rotary_mul(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)


def npu_dynamic_quant(input: Tensor, *, smooth_scales: Tensor | None = None, **others: Any) -> tuple[Tensor, Tensor]:
    _refuse(**_changed(others, dst_type=torch.int8, quant_mode="pertoken", dst_type_max=0))
    values = input.float() if smooth_scales is None else input.float() * smooth_scales.float()
    scale = values.abs().amax(-1, keepdim=True) / 127
    return (values / scale.masked_fill(scale == 0, 1)).round().to(torch.int8), scale.squeeze(-1)


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: Any = None,
    **others: Any,
) -> Tensor:
    """A bias of integers is added before the scales, and one of floats after them."""
    _refuse(
        x1=None if x1.dtype == torch.int8 else x1.dtype,
        scale=None if scale.is_floating_point() and scale.dim() == 1 else f"{scale.dtype} {list(scale.shape)}",
        output_dtype=None if output_dtype in (torch.float16, torch.bfloat16) else output_dtype or torch.int8,
        **others,
    )
    total = (x1.double() @ x2.double()).float()
    if bias is not None and not bias.is_floating_point():
        total = total + bias
    total = total * scale.float()
    if pertoken_scale is not None:
        total = total * pertoken_scale.unsqueeze(-1)
    if bias is not None and bias.is_floating_point():
        total = total + bias.float()
    return total.to(output_dtype)


def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    group_list: Any = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    tuning_config: Any = None,
    **others: Any,
) -> list[Tensor]:
    """The groups are rows. `group_list` has their ends, or their sizes if `group_list_type` is 1."""
    _refuse(
        x=None if x[0].dtype == weight[0].dtype and x[0].is_floating_point() else x[0].dtype,
        group_type=None if group_type in (-1, 0) else group_type,
        group_list_type=None if group_list_type in (0, 1) else group_list_type,
        **_changed(others, act_type=0, output_dtype=x[0].dtype),
    )
    weights = list(weight[0]) if weight[0].dim() == 3 else weight
    biases: Sequence[Any] = [None] * len(weights) if not bias else list(bias[0]) if bias[0].dim() == 2 else bias
    if len(x) == 1 and group_list is not None:
        numbers = torch.as_tensor(group_list).tolist()
        ends = list(accumulate(numbers)) if group_list_type == 1 else numbers
        _refuse(group_list=None if ends[-1] == len(x[0]) else "that leaves rows undefined")
        x = [x[0][start:stop] for start, stop in pairwise([0, *ends])]
    products = [
        rows @ matrix if shift is None else (rows @ matrix + shift).to(rows.dtype)
        for rows, matrix, shift in zip(x, weights, biases, strict=True)
    ]
    return [torch.cat(products)] if split_item in (2, 3) else products


def npu_moe_gating_top_k_softmax(x: Tensor, finished: Any = None, k: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    _refuse(finished=finished)
    weights, experts = x.softmax(-1).topk(k)
    rows = torch.arange(experts.numel(), dtype=torch.int32).view(k, -1).T.reshape(experts.shape)
    return weights, experts.int(), rows


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Any = None,
    padding_mask: Any = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = ALL_TOKENS,
    next_tockens: int = ALL_TOKENS,
    inner_precise: int = 0,
    prefix: Any = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    **others: Any,
) -> Tensor:
    """The other results are only for the backward call, so they are left out."""
    _refuse(pse=pse, padding_mask=padding_mask, prefix=prefix, keep_prob=None if keep_prob == 1 else keep_prob)
    _refuse(**_changed(others, seed=0, offset=0))
    queries = _sequences(query, input_layout, head_num, actual_seq_qlen)
    shared = key.shape[-1] // queries[0].shape[-1]
    keys, values = (_sequences(one, input_layout, shared, actual_seq_kvlen) for one in (key, value))
    results = _attention(queries, keys, values, scale, atten_mask, sparse_mode, (pre_tockens, next_tockens))
    return _in_layout(results, input_layout)


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Any = None,
    actual_seq_lengths_kv: Any = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = ALL_TOKENS,
    next_tokens: int = ALL_TOKENS,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    **others: Any,
) -> Tensor:
    """Only the first result is given. With a `block_table`, the keys and the values are pages of a cache."""
    _refuse(key=None if key.dtype == query.dtype and key.is_floating_point() else key.dtype)
    _refuse(**_changed(others, softmax_lse_flag=False, antiquant_mode=0, key_antiquant_mode=0, value_antiquant_mode=0))
    layout, _, result_layout = input_layout.partition("_")
    shared = num_key_value_heads or num_heads
    queries = _sequences(query, layout, num_heads, actual_seq_lengths)
    is_decoding = layout != "TND" and queries[0].shape[1] == 1  # The manual has one query ignore the sparse mode.
    if layout != "TND" and not is_decoding and actual_seq_lengths is not None:
        is_padded = any(length < queries[0].shape[1] for length in actual_seq_lengths)
        _refuse(actual_seq_lengths="that leaves rows undefined" if is_padded else None)

    def cached(tensor: Tensor) -> list[Tensor]:
        if block_table is None:
            sequences = _sequences(tensor, layout, shared, actual_seq_lengths_kv)
        else:
            _refuse(key=None if tensor.dim() in (3, 4) else "in the layout NZ")
            pages = tensor.unflatten(-1, (shared, -1)) if tensor.dim() == 3 else tensor.transpose(1, 2)
            table = block_table.long().clamp(0, len(pages) - 1)  # Entries past a sequence's end may hold anything.
            sequences = [pages[row].flatten(0, 1).transpose(0, 1) for row in table]
        if actual_seq_lengths_kv is None or (layout == "TND" and block_table is None):
            return sequences
        lengths = list(actual_seq_lengths_kv) * (len(queries) if len(actual_seq_lengths_kv) == 1 else 1)
        return [sequence[:, :length] for sequence, length in zip(sequences[: len(queries)], lengths)]

    if is_decoding:
        sparse_mode = 1
        atten_mask = atten_mask if atten_mask is None else atten_mask.reshape(len(atten_mask), 1, 1, -1)
    elif atten_mask is not None and atten_mask.dim() == 3:
        atten_mask = atten_mask.unsqueeze(1)
    results = _attention(queries, cached(key), cached(value), scale, atten_mask, sparse_mode, (pre_tokens, next_tokens))
    return _in_layout(results, result_layout or layout)


def _sequences(tensor: Tensor, layout: str, heads: int, ends: Any) -> list[Tensor]:
    """One tensor of [heads, tokens, size] for each sequence of the batch."""
    if layout == "TND":
        return [tensor[start:stop].transpose(0, 1) for start, stop in pairwise([0, *map(int, ends)])]
    _refuse(input_layout=None if layout in ("BSH", "SBH", "BSND", "BNSD") else layout)
    if layout.endswith("H"):
        tensor = tensor.unflatten(-1, (heads, -1))
    return list(tensor.permute([layout.replace("H", "ND").index(axis) for axis in "BNSD"]))


def _in_layout(sequences: list[Tensor], layout: str) -> Tensor:
    if layout == "TND":
        return torch.cat(sequences, 1).transpose(0, 1)
    _refuse(input_layout=None if layout in ("BSH", "SBH", "BSND", "BNSD", "NBSD") else layout)
    tensor = torch.stack(sequences).permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return tensor.flatten(-2) if layout.endswith("H") else tensor


def _attention(
    queries: list[Tensor],
    keys: list[Tensor],
    values: list[Tensor],
    scale: float,
    mask: Tensor | None,
    mode: int,
    window: tuple[int, int],
) -> list[Tensor]:
    """A true element of the mask is left out. Without a mask, the mode and the window have no effect."""
    _refuse(sparse_mode=None if 0 <= mode <= BAND else mode)
    results = []
    for number, (query, key, value) in enumerate(zip(queries, keys, values, strict=True)):
        rows, columns = query.shape[1], key.shape[1]
        seen = None
        if mask is not None:
            ahead = torch.arange(columns) - torch.arange(rows)[:, None]
            ahead -= columns - rows if mode in (RIGHT_DOWN_CAUSAL, BAND) else 0
            in_window = (ahead >= -window[0]) & (ahead <= window[1])
            if mode >= LEFT_UP_CAUSAL:  # The mask is then a fixed triangle, from which the kernel cuts its tiles.
                seen = in_window if mode == BAND else ahead <= 0
            else:
                seen = (mask[number % len(mask)] if mask.dim() == 4 else mask)[..., :rows, :columns] == 0
                _refuse(atten_mask="that reaches past the window" if mode == 0 and (seen & ~in_window).any() else None)
            _refuse(atten_mask=None if seen.any(-1).all() else "that hides every key from a query")
        key, value = (one.repeat_interleave(len(query) // len(one), 0) for one in (key, value))
        results.append(
            functional.scaled_dot_product_attention(query[None], key[None], value[None], seen, scale=scale)[0]
        )
    return results


def _changed(options: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """The options that differ from these defaults."""
    return {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}


def _refuse(**options: Any) -> None:
    """An option that a reference does not follow must not be passed over."""
    for name, value in options.items():
        if value is not None:
            shown = "" if isinstance(value, Tensor | list) else f" {value}"
            raise InputError(f"the built-in reference does not cover {name}{shown}. Give your own with --reference")


def _checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """Arguments that do not fit together come from a dump or a diagnosis, and are no fault of npuverify."""

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise InputError(f"the built-in reference cannot take these arguments: {error}") from error

    return checked


REFERENCES = {name: _checked(function) for name, function in globals().items() if name.startswith("npu_")}
SIDE_RESULTS = ("npu_fusion_attention", "npu_fused_infer_attention_score")
