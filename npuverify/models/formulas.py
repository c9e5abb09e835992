"""The golden of a call that a dump names. A dump is not trusted, so only a function of tensors is ever called."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch

from npuverify.api.goldens import expect
from npuverify.bundle.model import Bundle
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.dumps.msprobe import CallName, CallRecord, RecordedTensor, Unspecified, recorded_tensors
from npuverify.models import fused
from npuverify.operators.function.libraries import torch_or_numpy
from npuverify.operators.function.results import leaves_of
from npuverify.operators.registry import function_in_file
from npuverify.recording.tape import leaves, mapped

FAMILIES = {
    "Functional": "torch.nn.functional",
    "Tensor": "torch.Tensor",
    "Torch": "torch",
    "VF": "torch",
    "Aten": "torch.ops.aten",
}
OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift eq ne lt le gt ge neg abs invert"
METHODS = {
    *(f"__{side}{name}__" for name in OPERATORS.split() for side in ("", "r", "i")),
    *("float", "double", "half", "bfloat16", "cfloat", "long", "int", "short", "char", "byte", "bool"),
}
NO_FORMULAS = ("from_file", "empty", "resize")  # These read a file, or return whatever the memory held.
AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# These nodes of autograd only move or cast a gradient.
MOVES = (
    "View", "UnsafeView", "Reshape", "Expand", "T", "Transpose", "Permute", "Squeeze", "Unsqueeze", "Clone", "ToCopy"
)  # fmt: skip

Results = dict[str, RecordedTensor]  # what the device returned, by the names of the golden's outputs


class CallFormula(NamedTuple):
    function: Callable[..., Any]
    op: str  # as a case names it
    source: str = ""  # the file that such a case needs beside it
    is_from_torch: bool = False
    has_side_results: bool = False  # The call also returns what only its own backward call reads.


def forward_golden(name: CallName, record: CallRecord, reference: str | None) -> tuple[CallFormula, Bundle, Results]:
    """An input that the reference updates is not in the dump, unless the call returns it."""
    formula = CallFormula(function_in_file(reference)[0], reference) if reference else _formula_of(name)
    golden = _golden(formula, *_arguments(record, formula))
    names = [output for output in golden.outputs if output not in golden.inputs] or list(golden.outputs)
    tensors = recorded_tensors(record.output)
    if len(names) > len(tensors) or (len(names) < len(tensors) and not formula.has_side_results):
        raise InputError(f"it has {words.count(len(tensors), 'result')}, and the reference gives {len(names)}")
    return formula, golden, dict(zip(names, tensors))


def backward_golden(
    name: CallName, record: CallRecord, forward: CallRecord | None
) -> tuple[CallFormula, Bundle, Results]:
    if name.family not in FAMILIES:
        raise InputError("the dump does not say what the gradients of a call outside torch belong to")
    if forward is None or forward.args is None:
        raise InputError("the dump lacks the inputs of its forward call")
    of_forward = _formula_of(name)
    args, kwargs = _arguments(forward, of_forward)
    needed = tuple(tensor.requires_grad for tensor in recorded_tensors([forward.args, forward.kwargs]))
    source = f"import torch\n\nfrom {__name__} import last_node\n\nbackward = last_node({of_forward.op}, {needed})\n"
    formula = CallFormula(last_node(of_forward.function, needed), "backward", source)
    golden = _golden(formula, args, kwargs | {"upstream": [tensor.load() for tensor in recorded_tensors(record.args)]})
    gradients = enumerate(record.output or [])
    results = {f"gradient_{place}": one for place, one in gradients if isinstance(one, RecordedTensor)}
    forms = {output: (spec.shape, spec.dtype) for output, spec in golden.output_specs.items()}
    if not all(forms.get(output) == (tensor.shape, tensor.dtype) for output, tensor in results.items()):
        raise InputError("the record holds the last step of the gradient, and on a CPU that is another step")
    return formula, golden, results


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


def _golden(formula: CallFormula, args: list[Any], kwargs: dict[str, Any]) -> Bundle:
    state = torch.get_rng_state()
    golden = expect(formula.function, *args, **kwargs)
    if not torch.equal(state, torch.get_rng_state()):
        raise InputError("it draws random numbers, and the dump does not hold them")
    return golden


def _formula_of(name: CallName) -> CallFormula:
    function = name.function
    if name.family == "NPU" and function in fused.REFERENCES:
        source = f"from {fused.__name__} import {function}\n"
        return CallFormula(
            fused.REFERENCES[function], function, source, has_side_results=function in fused.SIDE_RESULTS
        )
    if name.family in FAMILIES and _computes_tensors(name):
        op = f"{FAMILIES[name.family]}.{function}"
        return CallFormula(torch_or_numpy(op), op, is_from_torch=True)
    raise InputError(
        f"there is no reference for it. Give one with --reference {function}=FILE.py:function, "
        f"or leave it out with --skip '{name.family}.{function}.*'"
    )


def _computes_tensors(name: CallName) -> bool:
    function = name.function
    if any(word in function for word in NO_FORMULAS):
        return False
    if (name.family == "Tensor" and function in METHODS) or function in torch.functional.__all__:
        return True
    if name.family == "Functional" and not function.startswith("_"):
        found = getattr(torch.nn.functional, function, None)
        if getattr(found, "__module__", "") in ("torch.nn.functional", "torch._C._nn"):
            return True
    for library in ("linalg", "fft", "special"):
        function = function.replace(f"{library}.", f"{library}_", 1)
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{function}") if function.isidentifier() else []
    return any("Tensor" in str(result.type) for schema in schemas for result in schema.returns)


def _arguments(record: CallRecord, formula: CallFormula) -> tuple[list[Any], dict[str, Any]]:
    """Load the arguments of a call. Only its result tells which dtype it has asked for."""
    dtype = next((f"torch.{tensor.dtype}" for tensor in recorded_tensors(record.output)), None)
    args, kwargs = record.args or [], record.kwargs | record.parameters
    if formula.is_from_torch:
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if formula.op == "torch.Tensor.to":  # Its other arguments may name a device.
        args, kwargs = args[:1], {"dtype": dtype}
    args, kwargs = mapped((args, kwargs), lambda item: isinstance(item, Unspecified), lambda _: dtype)
    args, kwargs = mapped((args, kwargs), lambda item: isinstance(item, RecordedTensor), RecordedTensor.load)
    if formula.is_from_torch and dtype:
        return _as_under_autocast(formula, args, kwargs, dtype)
    return args, kwargs


def _as_under_autocast(formula: CallFormula, args: list[Any], kwargs: dict[str, Any], dtype: str) -> Any:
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
