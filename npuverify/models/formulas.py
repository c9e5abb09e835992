"""The reference for a call that a dump names. A dump is not trusted, so only a function of tensors is ever found."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch

from npuverify.core.errors import InputError
from npuverify.dumps.msprobe import Name
from npuverify.models import fused
from npuverify.operators.function.libraries import torch_or_numpy
from npuverify.operators.function.results import leaves_of
from npuverify.recording.tape import leaves, mapped

FAMILIES = {
    "Functional": "torch.nn.functional",
    "Tensor": "torch.Tensor",
    "Torch": "torch",
    "VF": "torch",
    "Aten": "torch.ops.aten",
}
OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift eq ne lt le gt ge neg invert"
METHODS = {
    *(f"__{side}{name}__" for name in OPERATORS.split() for side in ("", "r", "i")),
    *("float", "double", "half", "bfloat16", "cfloat", "long", "int", "short", "char", "byte", "bool"),
}
NO_FORMULAS = ("from_file", "empty", "resize")  # These read a file, or return whatever the memory held.
AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MOVES = (
    "View", "UnsafeView", "Reshape", "Expand", "T", "Transpose", "Permute", "Squeeze", "Unsqueeze", "Clone", "ToCopy"
)  # fmt: skip


class Formula(NamedTuple):
    function: Callable[..., Any]
    op: str  # as a case names it
    source: str = ""  # the file that such a case needs beside it
    is_torchs: bool = False
    has_side_results: bool = False  # The call also returns what only its own backward call reads.


def formula_of(name: Name) -> Formula:
    function = name.function
    if name.family == "NPU" and function in fused.REFERENCES:
        source = f"from {fused.__name__} import {function}\n"
        return Formula(fused.REFERENCES[function], function, source, has_side_results=function in fused.SIDE_RESULTS)
    if name.family in FAMILIES and _computes_tensors(name):
        op = f"{FAMILIES[name.family]}.{function}"
        return Formula(torch_or_numpy(op), op, is_torchs=True)
    raise InputError(
        f"there is no reference for it. Give one with --reference {function}=FILE.py:function, "
        f"or leave it out with --skip '{name.family}.{function}.*'"
    )


def _computes_tensors(name: Name) -> bool:
    function = name.function
    if any(word in function for word in NO_FORMULAS):
        return False
    if name.family == "Tensor" and function in METHODS:
        return True
    if name.family == "Functional" and not function.startswith("_"):
        found = getattr(torch.nn.functional, function, None)
        if getattr(found, "__module__", "") in ("torch.nn.functional", "torch._C._nn"):
            return True
    for library in ("linalg", "fft", "special"):
        function = function.replace(f"{library}.", f"{library}_", 1)
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{function}") if function.isidentifier() else []
    return any("Tensor" in str(result.type) for schema in schemas for result in schema.returns)


def backward_of(forward: Formula, needed: Sequence[bool]) -> Formula:
    source = (
        f"import torch\n\nfrom {__name__} import last_node\n\nbackward = last_node({forward.op}, {tuple(needed)})\n"
    )
    return Formula(last_node(forward.function, tuple(needed)), "backward", source)


@cache  # A function that has given a golden is kept, so there must not be a new one for each call.
def last_node(function: Callable[..., Any], needed: tuple[bool, ...]) -> Callable[..., Any]:
    """The reference for a backward record, which holds what the call's last node of autograd passes on.

    `needed` says of each tensor among the arguments whether it requires a gradient.
    """

    def backward(*args: Any, upstream: list[torch.Tensor], **kwargs: Any) -> dict[str, torch.Tensor]:
        flags = iter(needed)
        sources: list[torch.Tensor] = []

        def tracked(tensor: torch.Tensor) -> torch.Tensor:
            if not next(flags):
                return tensor
            sources.append(tensor.detach().requires_grad_())
            return sources[-1].clone()  # The call may change it.

        passed_on: list[torch.Tensor | None] = []
        with torch.enable_grad():
            args, kwargs = mapped((args, kwargs), torch.is_tensor, tracked)
            results = [one for one in leaves_of([function(*args, **kwargs)]) if getattr(one, "grad_fn", None)]
            nodes = {result.grad_fn for result in results}
            is_whole = len(nodes) == 1 and all(_only_moves(node) for node, _ in results[0].grad_fn.next_functions)
            if not is_whole or [one.shape for one in results] != [one.shape for one in upstream]:
                raise InputError("the record holds only the last step of the call's gradient")
            nodes.pop().register_hook(lambda gradients, _: passed_on.extend(gradients))
            torch.autograd.grad(results, sources, upstream, allow_unused=True)
        return {f"gradient_{place}": gradient for place, gradient in enumerate(passed_on) if gradient is not None}

    return backward


def _only_moves(node: Any) -> bool:
    """Whether a gradient reaches the call's argument from this node with no more arithmetic."""
    if node is None or not node.next_functions:
        return True
    return node.name().partition("Backward")[0] in MOVES and all(_only_moves(one) for one, _ in node.next_functions)


def as_under_autocast(formula: Formula, args: list[Any], kwargs: dict[str, Any], dtype: str) -> Any:
    """The arguments as the kernel got them. A dump has them as they were before autocast.

    If the call cannot give the result's dtype from them as they are, its floats were cast to that dtype.
    """
    wanted = getattr(torch, dtype.removeprefix("torch."), None)
    floats = leaves((args, kwargs), lambda item: torch.is_tensor(item) and item.is_floating_point())
    if wanted not in AUTOCAST_DTYPES or all(tensor.dtype == wanted for tensor in floats):
        return args, kwargs
    copies, named = mapped((args, kwargs), torch.is_tensor, torch.clone)
    copies, named = mapped((copies, named), _names_a_dtype, lambda text: getattr(torch, text.removeprefix("torch.")))
    with suppress(Exception):  # torch refuses some mixtures of dtypes. Any other error comes again in the golden.
        if leaves_of([formula.function(*copies, **named)])[0].dtype == wanted:
            return args, kwargs
    return mapped((args, kwargs), torch.is_tensor, lambda one: one.to(wanted) if one.is_floating_point() else one)


def _names_a_dtype(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("torch.") and value.removeprefix("torch.") in vars(torch)
