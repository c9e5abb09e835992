"""`nv.watch` stands apart from `watching`, so that npuverify can be imported without torch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from inspect import unwrap
from typing import Any

from npuverify.cases.suite import load_case
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.operators.function.wrappers import case_keys_of
from npuverify.report.calls import ModelVerdict


def watch(model: Any, *, reference: Any = None, skip: Sequence[str] = ()) -> AbstractContextManager[ModelVerdict]:
    """Judge each call of each module of a torch model inside the `with` block, on that call's own inputs.

    reference: a trusted model with the same module names, or `nv.reference` of one. By default it is the model's own
        code, run on the CPU.
    skip: names of modules to leave out, with * as a wildcard.
    """
    torch = import_torch("nv.watch")
    from npuverify.models.watching import Watcher

    keys = case_keys_of(reference)
    trusted = model if reference is None else unwrap(reference, stop=lambda one: isinstance(one, torch.nn.Module))
    for name, given in (("model", model), ("reference", trusted)):
        if not isinstance(given, torch.nn.Module):
            raise InputError(f"{name} is a {type(given).__name__}. Accepted: a torch.nn.Module")
    if "outputs" in keys:
        raise InputError("`outputs` is about one function. Accepted for a whole model: precision, platform")
    if keys:
        load_case({"op": reference})  # A wrong setting is reported once, before the model runs.
    return Watcher(model, trusted, keys, [skip] if isinstance(skip, str) else skip).installed()
