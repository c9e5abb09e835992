"""What a hunt has found, and what it has tried."""

from dataclasses import dataclass, field, replace

from npuverify.cases.model import Case
from npuverify.cases.names import MAX_NAME_BYTES
from npuverify.cases.staging import TRIGGERS
from npuverify.core import words
from npuverify.hunting.findings import Failure, case_of
from npuverify.hunting.search import Search
from npuverify.report.text import case_text
from npuverify.report.verdict import CaseVerdict, SuiteVerdict
from npuverify.report.wording.gate import run_verdict

MAX_LISTED = 6
ROOM_FOR_A_SUFFIX = 40  # bytes of a name


@dataclass(frozen=True, kw_only=True)
class Finding:
    trigger: str
    summary: str  # one line, such as "fails when cols % 32 != 0"
    verdict: CaseVerdict = field(repr=False)  # on `case`, with the diagnosis
    case: Case = field(repr=False)  # shrunk, and with all its input values


@dataclass(frozen=True, kw_only=True, repr=False)
class Hunt:
    name: str  # of the example
    operator: str
    launches: int  # shrinking aside
    refused: int  # the launches in which the kernel raised an exception
    findings: tuple[Finding, ...]
    tried: dict[str, int]  # the launches that were judged, by trigger
    too_costly: int  # the variations that were left out for their size
    notes: tuple[str, ...]
    is_interrupted: bool = False

    @property
    def passed(self) -> bool:
        return not self.findings and not self.is_interrupted

    def __bool__(self) -> bool:
        """So that `assert hunt(...)` cannot pass on a finding."""
        return self.passed

    def __repr__(self) -> str:
        """The whole report, since this is what a failed assertion shows."""
        return "\n".join([*map(case_text, self.as_suite().cases), *map(words.printable, self.notes)])

    def as_suite(self) -> SuiteVerdict:
        """For the reports, in which each finding is a case."""
        cases = [finding.verdict for finding in self.findings]
        if self.is_interrupted:
            cases.append(CaseVerdict(self.name, "error", self.operator, summary=("The hunt was interrupted.",)))
        found = [{"trigger": one.trigger, "summary": one.summary, "case": one.case.name} for one in self.findings]
        counts = {"launches": self.launches, "refused": self.refused, "too_costly": self.too_costly}
        return SuiteVerdict(
            tuple(cases) or (CaseVerdict(self.name, "pass", self.operator),),
            self.notes,
            {"findings": found, "tried": self.tried, **counts},
        )


def hunt_of(search: Search) -> Hunt:
    case = search.example.case
    stem = case.name.encode()[: MAX_NAME_BYTES - ROOM_FOR_A_SUFFIX].decode(errors="ignore")
    failures = [failure for failure in search.failures if failure.twin is None]
    findings = [_finding(one, search, f"{stem}_{number}_{one.trigger}") for number, one in enumerate(failures, start=1)]
    return Hunt(
        name=case.name,
        operator=case.operator.name,
        launches=search.tally.launches,
        refused=search.tally.refusals.total(),
        findings=tuple(findings),
        tried={trigger: search.tally.by_trigger[trigger] for trigger in TRIGGERS},
        too_costly=search.tally.by_status["costly"],
        notes=(*_tally_lines(search), *search.notes),
        is_interrupted=search.is_interrupted,
    )


def _finding(failure: Failure, search: Search, name: str) -> Finding:
    assert failure.outcome.run is not None
    verdict = run_verdict(failure.outcome.run)
    case = case_of(failure, search.example, name)
    others = [one.summary for one in search.failures if one.twin is failure and one.summary != failure.summary]
    tensors = ", ".join(f"{name} {spec}" for name, spec in case.input_specs.items())
    notes = (f"The case has {tensors}.", *(f"It also {other}." for other in dict.fromkeys(others)), *verdict.notes)
    summary = (f"{failure.trigger}: {failure.summary}", *verdict.summary)
    verdict = replace(verdict, name=name, verdict="fail", summary=summary, notes=notes)
    return Finding(trigger=failure.trigger, summary=failure.summary, verdict=verdict, case=case)


def _tally_lines(search: Search) -> list[str]:
    tally = search.tally
    judged = ", ".join(f"{one} {'skipped' if one in search.skip else tally.by_trigger[one]}" for one in TRIGGERS)
    lines = [f"Launches: {tally.launches:,}. Those that were judged varied: {judged}."]
    if search.example.axes:
        lines.append(f"Axes that can vary: {', '.join(axis.name for axis in search.example.axes)}.")
    if held := search.example.held_extents():
        lines.append(f"Not varied, because they are fixed or the reference takes no other size: {', '.join(held)}.")
    for axis, size in tally.too_slow.items():
        lines.append(f"The kernel is slow when {axis.name} is {size}, so that axis was not made longer.")
    if tally.refusals:
        reasons = [f"{reason} ({count})" for reason, count in tally.refusals.most_common()]
        lines.append(f"The kernel refused {tally.refusals.total():,} of the launches: {_listed(reasons)}.")
    if tally.refused_changes:
        lines.append(f"It refuses a call in which {_listed([change.text for change in tally.refused_changes])}.")
    costly, invalid, borderline = (tally.by_status[status] for status in ("costly", "invalid", "borderline"))
    if borderline:
        lines.append(
            f"Just outside the bound: {borderline:,} of the launches. They are no findings, since 16-bit arithmetic "
            "explains them or other data passed."
        )
    if costly or invalid:
        lines.append(
            f"Left out: {words.count(costly, 'variation')} for their cost, and {invalid:,} that the "
            "reference refuses or that prove nothing."
        )
    return lines


def _listed(items: list[str]) -> str:
    return "; ".join(items[:MAX_LISTED]) + (f"; and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else "")
