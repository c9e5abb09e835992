"""The arguments that a function has changed in place. A reference and a kernel are held to the same rule."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from npuverify.core.arrays import have_same_values
from npuverify.core.errors import InputError

if TYPE_CHECKING:
    from npuverify.recording.steps import Graph, Step

Tensors = Mapping[str, np.ndarray]


def check_results_agree(results: Tensors, changed: Tensors) -> None:
    """A result with the name of an input stands for that input after the call. There cannot be two of those."""
    for name in results.keys() & changed.keys():
        if not have_same_values(results[name], changed[name]):
            raise InputError(
                f"the function changes {name} in place, but the result that it returns for output {name} has other "
                f"values. Accepted: the same values, or another name for that result, before {name} under `outputs`"
            )


def is_scratch_arithmetic(update: "Step", name: str, results: "Graph") -> bool:
    """Whether the update only prepares the input for the results, as `q *= scale` does.

    It does more if it brings in another tensor of the same size, as `residual += x` and the update of a state do.
    """
    from npuverify.recording.steps import reachable

    steps = reachable([update], lambda step: [one for one in step.operands if one.size >= update.size])
    is_arithmetic = all(step.kind in ("elementwise", "cast", "view", "input", "constant") for step in steps)
    inputs = {step.name for step in steps if step.kind == "input"}
    has_own_values = all(any(one.size >= step.size for one in step.operands) for step in steps if step.operands)
    return update.type.is_float and is_arithmetic and has_own_values and inputs == {name} and update in results.steps
