"""What a diagnosis or an audit is told of a case, and above all its reference as steps that can be altered."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.core.arrays import is_tensor
from npuverify.core.dtypes import dtype_of
from npuverify.core.precision import Precision
from npuverify.core.target import Target
from npuverify.diagnose.evidence import Context
from npuverify.operators.function.calling import signature_of
from npuverify.operators.function.libraries import is_library_name
from npuverify.operators.interface import Inputs
from npuverify.operators.user_code import is_path
from npuverify.recording.steps import Step
from npuverify.run.emulation import replay
from npuverify.run.generate.answers import Outputs
from npuverify.run.generate.reference import Reference
from npuverify.run.judge.judgement import Judgement
from npuverify.run.judge.tensor import ProvesNothing
from npuverify.tiling.plan import Plan


class CaseRecorder:
    """The reference of a bundle. One recording of it serves every output, and every declaration that is tried."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.attrs = bundle.case.attrs

    @cached_property
    def inputs(self) -> Inputs:
        return {name: self.bundle.inputs[name].load() for name in self.bundle.case.input_specs}

    @property
    def defaults(self) -> dict[str, Any]:
        signature = signature_of(self.bundle.case.operator.made_from)
        parameters = signature.parameters.values() if signature else ()
        return {one.name: one.default for one in parameters if one.default is not one.empty}

    @cached_property
    def _outputs(self) -> Outputs:
        """A recording that has passed its checks for the golden is not checked again."""
        was_refused = any(target.estimated for target in self.bundle.outputs.values())
        return Reference(self.bundle.case).outputs(self.inputs, is_checked=was_refused)

    def targets(self, precision: Precision) -> dict[str, Target]:
        return Reference(self.bundle.case).targets(self._outputs, self.inputs, precision)

    def record(self, /, **changed: Any) -> dict[str, Step]:
        inputs = {name: changed.get(name, values) for name, values in self.inputs.items()}
        attrs = {name: changed.get(name, value) for name, value in self.attrs.items()}
        reference = Reference(replace(self.bundle.case, attrs=attrs) if changed else self.bundle.case)
        outputs = reference.outputs(inputs, is_checked=False) if changed else self._outputs
        recorded = outputs.recording.results if outputs.recording else {}
        operands = tuple(
            Step(kind="input", name=name, shape=x.shape, dtype=dtype_of(x.dtype).name) for name, x in inputs.items()
        )

        def call(output: str, *arrays: np.ndarray) -> np.ndarray:
            return reference.evaluate({name: x.astype(inputs[name].dtype) for name, x in zip(inputs, arrays)})[output]

        steps = {}
        for name, output in outputs.by_name.items():
            shape, dtype, run = output.spec.shape, output.spec.dtype, partial(call, name)
            whole = Step(kind="opaque", name="reference", shape=shape, dtype=dtype, operands=operands, run=run)
            steps[name] = recorded.get(name, whole) if output.needs_bound else whole
        return steps


def context_of(
    bundle: Bundle, plan: Plan | None, judge: Callable[[Bundle], Judgement], *, may_run_reference: bool
) -> Context:
    """`judge` judges the same dump against another bundle."""
    case = bundle.case
    context = Context(plan=plan, inputs=bundle.inputs, strides=_strides_of_views(bundle.given))
    # A bundle from a file runs the code that it names only if the user says so, or if that code is installed.
    is_installed = not is_path(case.op) and not is_library_name(case.op)
    if not (may_run_reference or bundle.path is None or is_installed):
        return context
    recorder = CaseRecorder(bundle)

    @cache
    def limit_used_under(precision: Precision) -> float | None:
        targets = {name: replace(one, strict_bound=None, own=None) for name, one in recorder.targets(precision).items()}
        if _sizes(targets) != _sizes(bundle.outputs):
            return None
        try:
            outputs = judge(replace(bundle, outputs=targets)).outputs
        except ProvesNothing:
            return None
        return max(one.result.statistics.limit_used for one in outputs) if all(one.passed for one in outputs) else None

    return replace(
        context,
        replay=partial(replay, bundle) if plan is not None and not plan.is_from_split else None,
        recorder=recorder,
        precision=case.precision,
        limit_used_under=limit_used_under,
    )


def _sizes(targets: Mapping[str, Target]) -> dict[str, int]:
    return {name: target.spec.size for name, target in targets.items()}


def _strides_of_views(given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Returns those of the arrays that are not contiguous, in elements."""
    strides = {}
    for name, array in given.items():
        if is_tensor(array) and not array.is_contiguous():
            strides[name] = tuple(array.stride())
        elif isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            strides[name] = tuple(stride // array.itemsize for stride in array.strides)
    return strides
