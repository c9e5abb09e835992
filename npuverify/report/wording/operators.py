"""What `ops` and `conform` say of an operator."""

from collections.abc import Iterator, Sequence
from typing import Any

from npuverify.cases.starter import Overview
from npuverify.explore.conformance import Check, EmulatorFails, GoldenFails, Unrepeatable, ZerosPass
from npuverify.operators.record import EMULATION_STEP, PLAN_STEP
from npuverify.report.terminal import STYLES, Line
from npuverify.report.wording.judgement import verdict_of
from npuverify.tiling.facts import Hazard

WHY_SKIPPED = {
    "function": "a function has no tiler and no emulator",
    "no plan": f"needs {PLAN_STEP}",
    "no step": f"needs {EMULATION_STEP}",
    "hazard": "a plan with an error-level hazard is not run",
}
UNREPEATABLE = {
    "input": "input {name} differs between two runs with one seed. Draw it from the Stream that its fill is given",
    "output": "the reference for {name} differs between two runs",
    "plan": "the plan differs between two runs",
    "region": "workspace region {name} differs between two runs",
}


def overview_lines(overview: Overview) -> Iterator[Line]:
    yield [(overview.operator.name, "bold"), (f"  {overview.operator.summary}", "")]
    rows = {
        "dtypes": overview.operator.dtypes,
        "shape": list(overview.operator.keys),
        "inputs": overview.inputs,
        "outputs": overview.outputs,
        "tiling": overview.tiling_keys,
    }
    for title, names in rows.items():
        yield [(f"  {title:8} {', '.join(names)}", "")]


def overview_json(overview: Overview) -> dict[str, Any]:
    operator = overview.operator
    shape = {
        name: {"accepts": key.accepted, "example": key.example, "optional": key.optional}
        for name, key in operator.keys.items()
    }
    return {
        "name": operator.name,
        "summary": operator.summary,
        "dtypes": list(operator.dtypes),
        "shape": shape,
        "inputs": overview.inputs,
        "outputs": overview.outputs,
        "tiling": overview.tiling_keys,
        "steps": 3 if operator.emulator else 2 if operator.tiler else 1,  # the steps of the tutorial
        "upstream": operator.upstream,
    }


def conformance_lines(case: str, checks: Sequence[Check]) -> Iterator[Line]:
    verdict = _verdict(checks)
    yield [(f"{verdict.upper():5} ", STYLES[verdict]), (case, "bold")]
    for check in checks:
        message = check_message(check)
        text = f"{check.name}: {message}" if message else check.name
        yield [(f"  {check.verdict:7} ", STYLES.get(check.verdict, "dim")), (text, "")]


def conformance_json(case: str, checks: Sequence[Check]) -> dict[str, Any]:
    listed = [{"name": check.name, "verdict": check.verdict, "message": check_message(check)} for check in checks]
    return {"name": case, "verdict": _verdict(checks), "checks": listed}


def check_message(check: Check) -> str:
    if check.skipped:
        return WHY_SKIPPED[check.skipped]
    problem = check.problem
    match problem:
        case None:
            return ""
        case Unrepeatable():
            return UNREPEATABLE[problem.part].format(name=problem.name)
        case GoldenFails():
            return f"the golden, rounded to its dtype, fails: {' '.join(verdict_of(problem.judgement).summary)}"
        case ZerosPass():
            return f"all zeros pass for {problem.output}, so a pass proves little. Look at its inputs and its bound"
        case Hazard():
            return f"{problem.id}: {problem.message}"
        case EmulatorFails():
            order = "in turn" if problem.order is None else f"shuffled (order {problem.order})"
            return f"with the cores {order}, step() fails: {' '.join(verdict_of(problem.judgement).summary)}"
    return str(problem)


def _verdict(checks: Sequence[Check]) -> str:
    return "fail" if any(check.verdict == "fail" for check in checks) else "pass"
