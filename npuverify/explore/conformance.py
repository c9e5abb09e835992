"""The checks that every operator should pass, built in or not."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.inputs import make_inputs
from npuverify.cases.model import Case
from npuverify.cases.starter import example_case
from npuverify.cases.suite import load_case
from npuverify.core.arrays import widened
from npuverify.core.dtypes import check_holds
from npuverify.core.errors import InputError
from npuverify.core.expected import value_of
from npuverify.core.target import Target
from npuverify.operators.interface import Operator
from npuverify.operators.registry import find_operator, is_operator_class, register
from npuverify.operators.user_code import anchored
from npuverify.run.emulation import emulate
from npuverify.run.generate.answers import by_output
from npuverify.run.generate.build import build
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import Judgement, JudgeOptions
from npuverify.tiling.facts import Hazard

ORDERS = (None, 1, 2, 3)  # the cores in turn, then three shuffles


@dataclass(frozen=True, kw_only=True)
class Unrepeatable:
    part: Literal["input", "output", "plan", "region"]
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class GoldenFails:
    """Once it is rounded to its dtype."""

    judgement: Judgement


@dataclass(frozen=True, kw_only=True)
class ZerosPass:
    output: str


@dataclass(frozen=True, kw_only=True)
class EmulatorFails:
    order: int | None
    judgement: Judgement


Problem = InputError | Unrepeatable | GoldenFails | ZerosPass | Hazard | EmulatorFails
WhySkipped = Literal["function", "no plan", "no step", "hazard"]


@dataclass(frozen=True)
class Check:
    name: str
    problem: Problem | None = None
    skipped: WhySkipped | None = None

    @property
    def verdict(self) -> Literal["pass", "fail", "skipped"]:
        if self.skipped:
            return "skipped"
        return "pass" if self.problem is None else "fail"


def example_cases(op: type[Operator] | str | PathLike[str]) -> list[Case]:
    """The operator's example shape, in every dtype."""
    if not isinstance(op, str | PathLike) and not is_operator_class(op):
        accepted = "a subclass of npuverify.Operator, its name or its file"
        raise InputError(f"cannot check {op!r}. Accepted: {accepted}; or for a function, a Case")
    named = op if inspect.isclass(op) else anchored(fspath(op), Path())
    operator = find_operator(named if isinstance(named, str) else register(named))
    if isinstance(named, str):
        example_case(named)  # which refuses a function
    return [load_case({"op": named, "shape": operator.example_shape, "dtype": dtype}) for dtype in operator.dtypes]


def conformance(case: Case) -> Iterator[Check]:
    """Each check in turn. An exception in the operator's own code is an InputError, as it is everywhere."""
    declarations = Check("declarations", None if case.operator.is_function else _wrong_declaration(case))
    yield declarations
    if declarations.problem:
        return
    golden = build(case)
    # A copy of the case is planned afresh.
    yield Check("determinism", next(_differences(golden, build(replace(case))), None))
    rounded = _judged(golden, golden.expected_arrays())
    yield Check("golden", None if rounded.passed else GoldenFails(judgement=rounded))
    yield Check("zeros", next(_blind_spots(golden), None))

    no_plan: WhySkipped = "function" if case.operator.is_function else "no plan"
    hazard = next((hazard for hazard in golden.hazards if hazard.is_error), None)
    yield Check("hazards", hazard, skipped=None if golden.plan else no_plan)
    if case.operator.tiler is None:
        yield Check("emulator", skipped=no_plan)
    elif case.operator.emulator is None:
        yield Check("emulator", skipped="no step")
    elif hazard:
        yield Check("emulator", skipped="hazard")
    else:
        yield Check("emulator", next(_failing_emulations(golden), None))


def _wrong_declaration(case: Case) -> InputError | None:
    inputs = make_inputs(case, {})
    if case.operator.widen_inputs:
        inputs = {name: widened(values) for name, values in inputs.items()}
    with case.wrap_user_errors(), np.errstate(all="ignore"):
        returned = case.operator.reference(case.call, inputs)
    try:
        for name, result in by_output(returned, case.output_specs).items():
            values = np.asarray(value_of(result))
            defined = getattr(result, "defined", None)
            judged = values if defined is None else values[np.broadcast_to(defined, values.shape)]
            if case.output_specs[name].type.is_whole:
                check_holds(judged, case.output_specs[name].dtype, source="reference()", name=name)
    except InputError as error:
        return error
    return None


def _differences(first: Bundle, second: Bundle) -> Iterator[Unrepeatable]:
    for name, source in first.inputs.items():
        if source.load().tobytes() != second.inputs[name].load().tobytes():
            yield Unrepeatable(part="input", name=name)
    yield from (Unrepeatable(part="output", name=name) for name in _differing(first.outputs, second.outputs))
    if first.plan != second.plan:
        yield Unrepeatable(part="plan")
    yield from (Unrepeatable(part="region", name=name) for name in _differing(first.regions, second.regions))


def _differing(first: Mapping[str, Target], second: Mapping[str, Target]) -> list[str]:
    def contents(target: Target | None) -> list[bytes]:
        return [source.load().tobytes() for source in (target.value, target.bound) if source] if target else []

    return [name for name in {**first, **second} if contents(first.get(name)) != contents(second.get(name))]


def _blind_spots(golden: Bundle) -> Iterator[ZerosPass]:
    zeros = {name: np.zeros_like(array) for name, array in golden.expected_arrays().items()}
    judgement = judge_case(golden, [dump_of(golden, zeros)], JudgeOptions(explain=False, needs_work=False))
    return (ZerosPass(output=tensor.name) for tensor in judgement.tensors if tensor.passed and tensor.result.compared)


def _failing_emulations(golden: Bundle) -> Iterator[EmulatorFails]:
    for order in ORDERS:
        judgement = _judged(golden, emulate(golden, order=order))
        if not judgement.passed:
            yield EmulatorFails(order=order, judgement=judgement)


def _judged(golden: Bundle, actual: object) -> Judgement:
    return judge_case(golden, [dump_of(golden, actual)], JudgeOptions(needs_work=False))
