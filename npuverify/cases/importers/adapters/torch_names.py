"""Which names in another tool's file may be called without `--run-code`."""

import reprlib
from functools import cache
from typing import Any

from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch

# torch's list of the functions on tensors leaves out those that only make one.
MAKERS = ("arange", "eye", "full", "linspace", "logspace", "ones", "zeros", "tril_indices", "triu_indices", "range")
MAKER_METHODS = ("new_full", "new_ones", "new_zeros")
WITH_SIDE_EFFECTS = ("from_file", "save", "warn", "manual_seed", "_print", "share_memory_")
FUNCTIONAL = ("torch.nn.functional", "torch._C._nn")  # The functions of torch.nn.functional are defined in these.
OPERATOR_PREFIX = "torch.ops.aten."


def check_is_tensor_function(name: Any) -> None:
    """torch also has `torch.load` and `torch.os.system`, which a file of data must not reach."""
    if not isinstance(name, str) or not name.startswith("torch."):
        raise InputError(f"{reprlib.repr(name)} is no function of torch")
    torch = import_torch(name)
    found = torch
    for part in name.split(".")[1:]:
        found = getattr(found, part, None) if part not in WITH_SIDE_EFFECTS else None
    is_operator = name.startswith(OPERATOR_PREFIX) and type(found).__name__ in ("OpOverloadPacket", "OpOverload")
    if not is_operator and id(found) not in _tensor_functions():
        raise InputError(f"{reprlib.repr(name)} is none of torch's functions on tensors")


@cache
def _tensor_functions() -> dict[int, Any]:
    """They are kept by their ids, since not everything under torch can be hashed."""
    torch = import_torch("import")
    functions = [function for group in torch.overrides.get_overridable_functions().values() for function in group]
    functions += [getattr(torch, name) for name in MAKERS]
    functions += [getattr(torch.Tensor, name) for name in MAKER_METHODS]
    functions += [one for one in vars(torch.nn.functional).values() if getattr(one, "__module__", "") in FUNCTIONAL]
    return {id(function): function for function in functions}
