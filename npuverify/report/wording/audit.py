"""An audit in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from npuverify.emulator.faults import KINDS
from npuverify.emulator.memory import MemoryFault
from npuverify.explore.audit import Audit, FaultResult, score
from npuverify.explore.audit_formula import BugResult, FunctionAudit, WhyNotCounted
from npuverify.report.wording.coverage import coverage_json, coverage_text
from npuverify.report.wording.diagnosis import quoted

HEADINGS = {"caught": "caught", "hidden": "MISSED", "unexercised": "MISSED", "impossible": "n/a"}
NOT_COUNTED = {
    WhyNotCounted.KNOWN_FAILURE: "is a known failure, so it cannot fail a gate",
    WhyNotCounted.HAZARD: "has an error-level hazard",
    WhyNotCounted.FAILS_ANYWAY: "fails without any fault",
}
OPERATOR_NEEDS = {
    "missing_atomic": "atomic adds",
    "uncleared_output": "atomic adds",
    "half_precision": "a float32 output",
    "stale_buffer": "two different tiles on one core",
}
CASE_NEEDS = OPERATOR_NEEDS | {
    "missing_atomic": "atomic adds that meet in one element",
    "half_precision": "a float32 output with values that float16 cannot hold",
}
ANY_CASE_NEEDS = "a sound case whose values differ from each other and from zero"


def audit_lines(audit: Audit | FunctionAudit) -> list[str]:
    if isinstance(audit, FunctionAudit):
        return list(_function_lines(audit))
    width = max(map(len, KINDS))
    return [
        f"{audit.operator}: catches {audit.caught} of {audit.possible} kinds of fault",
        *(f"    {HEADINGS[found.result]:6}  {found.kind:{width}}  {reason_text(found)}" for found in audit.findings),
        *(f"    not counted: {name} {not_counted_text(why)}" for name, why in audit.not_counted.items()),
        f"    {coverage_text(audit.coverage)}",
    ]


def _function_lines(audit: FunctionAudit) -> Iterator[str]:
    yield f"{audit.operator}: catches {audit.caught} of {audit.possible} alterations of its steps"
    missed = (found for found in audit.findings if found.result != "caught")
    for line, on_line in groupby(missed, lambda found: found.bug.line):
        yield f"    {quoted(line) if line else 'in the inputs'}"
        by_reason: dict[str, list[str]] = defaultdict(list)
        for found in on_line:
            by_reason[_bug_reason(found)].append(found.bug.says)
        for reason, (first, *others) in by_reason.items():
            yield f"        MISSED  {first}{f' (and {len(others)} more)' if others else ''}: {reason}"
    yield from (f"    not counted: {name} {not_counted_text(why)}" for name, why in audit.not_counted.items())


def _bug_reason(found: BugResult) -> str:
    if found.result == "caught":
        return f"by {found.case}"
    if found.result == "hidden":
        return f"the tolerance of {found.case} hides it, and rule bound would not"
    return f"{found.case} would catch it with {found.revealed_by}"


def audits_json(audits: Sequence[Audit | FunctionAudit]) -> dict[str, Any]:
    return {
        "verdict": "pass" if score(audits) == 100 else "fail",
        "score": score(audits),
        "operators": [_audit_json(audit) for audit in audits],
    }


def reason_text(found: FaultResult) -> str:
    example = found.example
    more = len(found.cases) - 1
    if example and found.result == "caught":
        return f"by {example.case} and {more} more" if more else f"by {example.case}"
    if example:
        hidden = f"a tolerance hides it: {example.output} of {example.case} passes {example.rule} with {example.fault}"
        return f"{hidden} (and in {more} more)" if more else hidden
    if found.result == "impossible":
        return f"cannot occur in this operator: it needs {OPERATOR_NEEDS[found.kind]}"
    return f"no case exercises it: it needs {CASE_NEEDS.get(found.kind, ANY_CASE_NEEDS)}"


def not_counted_text(why: WhyNotCounted | MemoryFault) -> str:
    return f"cannot be emulated: {why}" if isinstance(why, MemoryFault) else NOT_COUNTED[why]


def _audit_json(audit: Audit | FunctionAudit) -> dict[str, Any]:
    return {
        "operator": audit.operator,
        "findings": [_finding_json(found) for found in audit.findings],
        "not_counted": {name: not_counted_text(why) for name, why in audit.not_counted.items()},
        "coverage": coverage_json(audit.coverage) if isinstance(audit, Audit) else None,
        "score": score([audit]),
    }


def _finding_json(found: FaultResult | BugResult) -> dict[str, Any]:
    if isinstance(found, FaultResult):
        return {"kind": found.kind, "result": found.result, "reason": reason_text(found), "cases": found.cases}
    return {
        "kind": found.bug.kind,
        "result": found.result,
        "reason": _bug_reason(found),
        "cases": [found.case],
        "alteration": found.bug.says,
        "line": found.bug.line.number if found.bug.line else None,
    }
