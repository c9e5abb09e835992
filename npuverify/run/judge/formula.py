"""A case's reference as steps that a diagnosis or an audit can alter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.arrays import is_tensor
from npuverify.core.dtypes import dtype_of
from npuverify.operators.function.calling import signature_of
from npuverify.operators.interface import Inputs
from npuverify.recording.steps import Step
from npuverify.run.generate.reference import Reference


@dataclass(frozen=True)
class Recorder:
    case: Case

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.case.attrs

    @property
    def defaults(self) -> dict[str, Any]:
        signature = signature_of(self.case.operator.made_from)
        parameters = signature.parameters.values() if signature else ()
        return {one.name: one.default for one in parameters if one.default is not one.empty}

    def record(self, inputs: Inputs, attrs: Mapping[str, Any]) -> dict[str, Step]:
        """An output that has no recording is one step, which calls the reference on all the inputs."""
        reference = Reference(replace(self.case, attrs=attrs))
        outputs = reference.outputs(inputs, is_checked=False)
        recorded = outputs.recording.results if outputs.recording else {}
        own = {name: inputs[name] for name in self.case.input_specs}
        operands = tuple(
            Step(kind="input", name=name, shape=x.shape, dtype=dtype_of(x.dtype).name) for name, x in own.items()
        )

        def call(output: str, *arrays: np.ndarray) -> np.ndarray:
            return reference.evaluate({name: x.astype(own[name].dtype) for name, x in zip(own, arrays)})[output]

        return {
            name: recorded[name]
            if name in recorded and output.needs_bound
            else Step(
                kind="opaque",
                name="reference",
                shape=output.spec.shape,
                dtype=output.spec.dtype,
                operands=operands,
                run=partial(call, name),
            )
            for name, output in outputs.by_name.items()
        }


def strides_of_views(given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Those of the arrays that are not contiguous, in elements."""
    strides = {}
    for name, array in given.items():
        if is_tensor(array) and not array.is_contiguous():
            strides[name] = tuple(array.stride())
        elif isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            strides[name] = tuple(stride // array.itemsize for stride in array.strides)
    return strides
