"""The gradient that a backward kernel is given. A case need not state its shapes, which follow the results'."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.dtypes import canonical
from npuverify.operators.call import TensorForm
from npuverify.operators.function.calling import call_function
from npuverify.operators.function.wrappers import UPSTREAM, differentiable, forward_of


def with_upstream(case: Case, given: Mapping[str, np.ndarray] | None = None) -> Case:
    """For a function from `nv.gradients`, this runs the forward function once. `given` replaces generated inputs."""
    forward = forward_of(case.operator.made_from)
    if forward is None or not case.arguments or UPSTREAM in case.arguments:
        return case
    from npuverify.cases.inputs import make_inputs
    from npuverify.recording.record import own_results

    def results(tensors: dict) -> dict:
        returned = call_function(forward, case.call, tensors, arrays="torch")
        return {str(number): result for number, result in enumerate(differentiable(returned))}

    inputs = make_inputs(replace(case, prepare=None), given or {})
    with case.wrap_user_errors():
        found = own_results(results, inputs, "torch", None).values()
    forms = tuple(TensorForm(shape=result.shape, dtype=canonical(result.dtype)) for result in found)
    return replace(case, arguments={**case.arguments, UPSTREAM: forms[0] if len(forms) == 1 else forms})
