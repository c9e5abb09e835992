"""Tensors that are recorded, and not computed until somebody looks at them.

The scores of a long attention are far larger than its inputs and its result. Such a tensor only gets memory, which
nothing touches. Its shape and dtype come from the same operation on a miniature of the operands. When its values are
needed, the recorded steps are replayed block by block, in the reference's own dtypes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npuverify.core.arrays import is_tensor, widened
from npuverify.core.threads import thread_map
from npuverify.recording.blocks import Block, blocks_of
from npuverify.recording.steps import MOVING_KINDS, CannotRecord, Graph, Step
from npuverify.recording.tape import Tape, leaves, mapped

LEAST_ELEMENTS = 1 << 25  # A smaller result is computed as it would be anyway.
TIMES_THE_INPUTS = 2  # So is one that is not larger than this many times all inputs together.
LEAST_IN_A_FORMULA = 1 << 19  # The formula of a fused call is only recorded: torch's own kernel has given the result.
MINIATURE_ELEMENTS = 1 << 15

IN_ANY_DTYPE = ("input", "view", "cast", "elementwise", "shift", "sum")
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
# With the pointwise ones, these operations give results whose long axes are all as long as some axis of an operand.
KEEPING_EXTENTS = frozenset(
    """
    mm bmm addmm baddbmm _to_copy clone masked_fill tril triu sum mean amax amin var var_mean cumsum gelu softplus
    linalg_vector_norm _softmax _log_softmax _softmax_backward_data native_layer_norm
    _scaled_dot_product_flash_attention_for_cpu
    """.split()  # noqa: SIM905
)


@cache
def may_be_hollow(op: Any) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
    is_known = op.overloadpacket.__name__ in KEEPING_EXTENTS or torch.Tag.pointwise in op.tags
    return op.namespace == "aten" and is_known and not is_random


def largest_size(op: Any, operands: list[Tensor]) -> int:
    """The elements of the largest result, or of the largest operand."""
    if op.overloadpacket.__name__ in PRODUCTS:
        *_, left, right = operands
        return prod(left.shape[:-1]) * right.shape[-1]
    shapes = {tensor.shape for tensor in operands}
    if len(shapes) > 1 and torch.Tag.pointwise in op.tags:
        rank = max(map(len, shapes))
        return prod(map(max, zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))))
    return max(map(prod, shapes), default=0)


def least_hollow_size(tape: Tape) -> int:
    return max(LEAST_ELEMENTS, TIMES_THE_INPUTS * sum(values.size for values in tape.inputs.values()))


class Miniature:
    """The arguments of a call with their long axes cut short. Extents that were equal stay so, and no others."""

    def __init__(self, arguments: Mapping[str, Any], tape: Tape) -> None:
        tensors = leaves(dict(arguments), is_tensor)
        rank = max(tensor.dim() for tensor in tensors)
        limit = int(MINIATURE_ELEMENTS ** (1 / max(1, rank)))
        if "query" in arguments:  # Its heads must stay a multiple of the key's.
            limit = max(limit, arguments["query"].shape[1])
        long = sorted({extent for tensor in tensors for extent in tensor.shape if extent > limit})
        short = {extent: min(extent, limit + place) for place, extent in enumerate(long, 1)}
        self._long = {cut: extent for extent, cut in short.items()}
        random = torch.Generator().manual_seed(0)

        def corner(tensor: Tensor) -> Tensor:
            part = tensor[tuple(slice(short.get(extent, extent)) for extent in tensor.shape)].clone()
            if not tape.is_hollow(tensor):
                return part
            return part.copy_(torch.randn(part.shape, generator=random)) if part.is_floating_point() else part.fill_(1)

        self.arguments = mapped(dict(arguments), is_tensor, corner)
        if "normalized_shape" in arguments:
            self.arguments["normalized_shape"] = [short.get(n, n) for n in arguments["normalized_shape"]]

    def at_full_size(self, result: Any) -> Any:
        """Hollow tensors like those of the miniature's result."""
        return mapped(result, is_tensor, self._hollow_like)

    def _hollow_like(self, small: Tensor) -> Tensor:
        shape = [self._long.get(extent, extent) for extent in small.shape]
        order = sorted(range(small.dim()), key=lambda axis: -small.stride(axis))
        tensor = torch.empty_permuted(shape, order, dtype=small.dtype)
        # Code that reads it out of sight then gives other results in each run, which does not go unnoticed.
        first = _as_flat_tensor(tensor.untyped_storage(), torch.uint8)[:16].numpy()
        first[:] = np.random.default_rng().integers(0, 64, first.size, np.uint8)
        return tensor


def fill(tape: Tape, tensors: Sequence[Tensor] | None = None) -> None:
    """Give these tensors their values, or else all that are still alive. The tape must be paused."""
    if tape.has_hollow_memory:
        for storage, step in tape.take_hollow(tensors):
            _fill_with(step, _as_flat_tensor(storage, getattr(torch, step.dtype)), tape)


def _fill_with(step: Step, memory: Tensor, tape: Tape) -> None:
    def fill_block(block: Block) -> None:
        (values,) = block.graph.replay(tape.inputs, _in_own_dtype)
        with torch.inference_mode():  # The memory may have been made in that mode.
            memory.view(step.shape)[block.boxes[0]] = torch.from_numpy(values.copy())

    try:
        thread_map(fill_block, blocks_of(Graph([step]), tape.inputs), "running the reference")
    except CannotRecord as error:
        raise tape.refuse(str(error)) from None


def _in_own_dtype(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
    """Floats of 16 and 32 bits are held as float32. Only some steps can be run on those."""
    is_narrow = step.type.is_float and step.type.bits in (16, 32)
    if not (is_narrow and (step.kind in IN_ANY_DTYPE or step.name in ("matmul", "amax"))):
        operands = list(map(widened, operands))
    values = np.asarray(operands[0].real if is_narrow and step.kind == "cast" else run(*operands))
    if not is_narrow:
        return values
    values = values.astype(np.float32, copy=False)
    if step.type.bits == 32 or step.kind in ("input", *MOVING_KINDS):
        return values
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))  # torch converts ten times as fast as NumPy.
    return tensor.to(getattr(torch, step.dtype)).float().numpy()


def _as_flat_tensor(storage: torch.UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)
