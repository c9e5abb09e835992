"""An audit in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from npuverify.diagnose.findings import quoted
from npuverify.emulator.faults import KINDS
from npuverify.explore.audit import Audit, BugResult, score
from npuverify.report.wording.coverage import coverage_json, coverage_text

HEADINGS = {"caught": "caught", "hidden": "MISSED", "unexercised": "MISSED", "impossible": "n/a"}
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


def audit_lines(audit: Audit) -> list[str]:
    what = "kinds of fault" if audit.coverage else "alterations of its steps"
    return [
        f"{audit.operator}: catches {audit.caught} of {audit.possible} {what}",
        *(_fault_lines if audit.coverage else _alteration_lines)(audit.findings),
        *(f"    not counted: {name} {why}" for name, why in audit.not_counted.items()),
        *([f"    {coverage_text(audit.coverage)}"] if audit.coverage else []),
    ]


def _fault_lines(findings: Sequence[BugResult]) -> Iterator[str]:
    width = max(map(len, KINDS))
    return (f"    {HEADINGS[found.result]:6}  {found.kind:{width}}  {reason_text(found)}" for found in findings)


def _alteration_lines(findings: Sequence[BugResult]) -> Iterator[str]:
    """Only the missed ones are listed, by line. Those with the same reason are given together."""
    missed = [(found.step, reason_text(found)) for found in findings if found.step and found.result != "caught"]
    for line, on_line in groupby(missed, lambda pair: pair[0].line):
        yield f"    {quoted(line) if line else 'on no one line'}"
        by_reason: dict[str, list[str]] = defaultdict(list)
        for step, reason in on_line:
            by_reason[reason].append(step.says)
        for reason, (first, *others) in by_reason.items():
            yield f"        MISSED  {first}{f' (and {len(others)} more)' if others else ''}: {reason}"


def reason_text(found: BugResult) -> str:
    example = found.example
    more = len(found.cases) - 1
    if found.result == "caught":
        return f"by {found.cases[0]} and {more} more" if more else f"by {found.cases[0]}"
    if found.revealed_by:
        return f"{found.cases[0]} would catch it with {found.revealed_by}"
    if found.step:
        return f"the tolerance of {found.cases[0]} hides it, and rule bound would not"
    if example:
        hidden = f"a tolerance hides it: {example.output} of {example.case} passes {example.rule} with {example.fault}"
        return f"{hidden} (and in {more} more)" if more else hidden
    if found.result == "impossible":
        return f"cannot occur in this operator: it needs {OPERATOR_NEEDS[found.kind]}"
    return f"no case exercises it: it needs {CASE_NEEDS.get(found.kind, ANY_CASE_NEEDS)}"


def audits_json(audits: Sequence[Audit]) -> dict[str, Any]:
    return {
        "verdict": "pass" if score(audits) == 100 else "fail",
        "score": score(audits),
        "operators": [_audit_json(audit) for audit in audits],
    }


def _audit_json(audit: Audit) -> dict[str, Any]:
    return {
        "operator": audit.operator,
        "findings": [_finding_json(found) for found in audit.findings],
        "not_counted": dict(audit.not_counted),
        "coverage": audit.coverage and coverage_json(audit.coverage),
        "score": score([audit]),
    }


def _finding_json(found: BugResult) -> dict[str, Any]:
    entry = {"kind": found.kind, "result": found.result, "reason": reason_text(found), "cases": found.cases}
    step = found.step
    return {**entry, "alteration": step.says, "line": step.line and step.line.number} if step else entry
