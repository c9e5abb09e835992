"""What a suite would notice. Bugs are planted one at a time, and each result is judged as a dump would be.

An operator with an emulator gets each kind of fault. A function gets each alteration of its steps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core import progress
from npuverify.core.dtypes import FLOAT32
from npuverify.core.tolerance import Tolerance
from npuverify.emulator.faults import KINDS, Fault
from npuverify.emulator.memory import MemoryFault
from npuverify.explore.audit_formula import AlteredStep, altered_outputs, with_more_steps, with_other_inputs
from npuverify.explore.branches import Branch, Trial, in_order
from npuverify.explore.coverage import Coverage, coverage
from npuverify.explore.search import reachable
from npuverify.recording.steps import Line
from npuverify.run.emulation import FaultMissed, emulate
from npuverify.run.generate.build import build
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import JudgeOptions, tolerances_of

WHOLE_LAUNCH = ("skipped_core", "uncleared_output")  # These faults belong to no stage.
CLEARLY = 2  # An input reveals a bug at so many times the bound. One that takes it just beyond does so by luck.
BY_BOUND = JudgeOptions(settings={"rule": "bound"}, explain=False, needs_work=False)

KNOWN_FAILURE = "is a known failure, so it cannot fail a gate"
HAS_HAZARD = "has an error-level hazard"
FAILS_ANYWAY = "fails without any fault"


class FaultSite(NamedTuple):
    """A piece of kernel code with a bug in it. A strict case elsewhere does not make up for a loose one here."""

    kind: str
    kernel: Branch
    stage: str | None


@dataclass(frozen=True, kw_only=True)
class Injection:
    """A fault that changed an output."""

    case: str
    fault: Fault
    output: str
    rule: Tolerance
    caught: bool


Injections = dict[FaultSite, dict[str, list[Injection]]]  # Each output's list ends at the first that was caught.


@dataclass(frozen=True, kw_only=True)
class BugResult:
    """How a suite does on one kind of fault, or on one alteration."""

    kind: str
    result: Literal["caught", "hidden", "unexercised", "impossible"]
    cases: tuple[str, ...] = ()  # These caught it, or hid it, or would catch it with other inputs.
    example: Injection | None = None  # A fault has this, from the first of those cases.
    step: AlteredStep | None = None  # An alteration has this and the next.
    revealed_by: str = ""


@dataclass(frozen=True, kw_only=True)
class Audit:
    operator: str
    findings: tuple[BugResult, ...]
    not_counted: Mapping[str, str]  # It gives the reason for each such case.
    coverage: Coverage | None = None  # A function has no tiler, and so no branches to cover.

    @property
    def caught(self) -> int:
        return sum(finding.result == "caught" for finding in self.findings)

    @property
    def possible(self) -> int:
        return sum(finding.result != "impossible" for finding in self.findings)


def score(audits: Sequence[Audit]) -> int:
    """The percentage is rounded down, so that 100 means all. An operator with no case that counts has missed one."""
    return 100 * sum(one.caught for one in audits) // max(1, sum(max(1, one.possible) for one in audits))


def audit(cases: Sequence[Case], settings: Mapping[str, Any] | None = None) -> Iterator[Audit]:
    """Yields one audit for each operator. `settings` overrides the cases' tolerances."""
    by_operator = defaultdict(list)
    for case in cases:
        if not case.operator.is_function:
            with case.with_error_location():
                case.operator.require_emulator("audit")
        by_operator[case.op].append(case)
    options = JudgeOptions(settings=settings or {}, explain=False, needs_work=False)
    suites = (sorted(own, key=lambda case: case.tensor_bytes) for own in by_operator.values())
    return ((_audit_function if own[0].operator.is_function else _audit_emulated)(own, options) for own in suites)


def _failing_outputs(bundle: Bundle, outputs: Mapping[str, np.ndarray], options: JudgeOptions) -> dict[str, float]:
    """Gives each with its largest error over its limit. A NaN counts as infinite."""
    failed = judge_case(bundle, [dump_of(bundle, outputs)], options).failed
    used = {tensor.name: tensor.result.statistics.limit_used for tensor in failed}
    return {name: share if share and share > 1 else np.inf for name, share in used.items()}


def _audit_function(cases: Sequence[Case], options: JudgeOptions) -> Audit:
    """An alteration that no input reveals is left out."""
    results: dict[AlteredStep, BugResult] = {}
    first_case_of: dict[AlteredStep, Case] = {}
    not_counted = {}
    for case in progress.track(cases, len(cases), "cases"):
        bundle = None if case.known_failure else build(case)
        if bundle is None or _failing_outputs(bundle, bundle.expected_arrays(), options):
            not_counted[case.name] = FAILS_ANYWAY if bundle else KNOWN_FAILURE
            continue
        for step, excess in _excesses(bundle, options, lambda step: step not in results).items():
            first_case_of.setdefault(step, case)
            if excess:
                results[step] = BugResult(kind=step.kind, result="caught", cases=(case.name,), step=step)

    counted = [case for case in cases if case.name not in not_counted]
    for case in counted:
        missed = [step for step, first in first_case_of.items() if first is case and step not in results]
        results.update(_revealed(case, missed))
    for change, bundle in with_more_steps(counted[0]) if counted else ():
        new = _excesses(bundle, BY_BOUND, lambda step: step not in first_case_of and step not in results)
        results.update({step: _missed(step, bundle.name, change) for step in new if new[step] >= CLEARLY})
    findings = tuple(results[step] for step in sorted(results, key=lambda step: step.line or Line("", 0)))
    return Audit(operator=cases[0].operator.name, findings=findings, not_counted=not_counted)


@np.errstate(all="ignore")
def _excesses(
    bundle: Bundle, options: JudgeOptions, is_wanted: Callable[[AlteredStep], bool]
) -> dict[AlteredStep, float]:
    """Says how far beyond its limits the case is with each alteration, or 0. One output that shows it is enough."""
    found: dict[AlteredStep, float] = {}
    for step, outputs in altered_outputs(bundle, lambda step: is_wanted(step) and found.get(step, 0) < CLEARLY):
        found[step] = max([found.get(step, 0), *_failing_outputs(bundle, outputs, options).values()])
    return found


def _revealed(case: Case, missed: Sequence[AlteredStep]) -> dict[AlteredStep, BugResult]:
    """First the case's own inputs are judged by the bound, and then others are."""
    found: dict[AlteredStep, BugResult] = {}
    for change, bundle in chain([("", build(case))], with_other_inputs(case)) if missed else ():
        left = {step for step in missed if step not in found}
        excesses = _excesses(bundle, BY_BOUND, left.__contains__)
        found |= {step: _missed(step, case.name, change) for step in missed if excesses.get(step, 0) >= CLEARLY}
        if len(found) == len(missed):
            break
    return found


def _missed(step: AlteredStep, case: str, change: str) -> BugResult:
    result: Literal["hidden", "unexercised"] = "unexercised" if change else "hidden"
    return BugResult(kind=step.kind, result=result, cases=(case,), step=step, revealed_by=change)


def _audit_emulated(cases: Sequence[Case], options: JudgeOptions) -> Audit:
    trials = [Trial(case, case.tiler_plan()) for case in cases]
    injections: Injections = {}
    not_counted = {}
    for trial in progress.track(trials, len(trials), "cases"):
        why_not = _examine(trial, options, injections)
        if why_not:
            not_counted[trial.case.name] = why_not

    name = cases[0].operator.name
    known: dict[Branch, Trial] = {}
    for platform in dict.fromkeys(case.platform for case in cases):
        known |= reachable(cases[0].op, platform)
    covered = coverage(case for case in cases if case.name not in not_counted)
    return Audit(
        operator=name,
        findings=tuple(_result_for(kind, injections, [*trials, *known.values()]) for kind in KINDS),
        not_counted=not_counted,
        coverage=covered[0] if covered else Coverage(operator=name, reached=(), missed=in_order(known)),
    )


def _examine(trial: Trial, options: JudgeOptions, injections: Injections) -> str | None:
    """Injects at each site that smaller cases have not settled. Returns why, if the case cannot count."""
    if trial.case.known_failure:
        return KNOWN_FAILURE
    if not trial.sound:
        return HAS_HAZARD
    bundle = build(trial.case)
    try:
        clean = emulate(bundle).outputs
    except MemoryFault as error:
        return f"cannot be emulated: {error}"
    if _failing_outputs(bundle, clean, options):
        return FAILS_ANYWAY
    for site, faults in _sites(trial):
        by_output = injections.setdefault(site, {})
        if by_output and all(tries[-1].caught for tries in by_output.values()):
            continue
        for injection in _first_that_changes_anything(bundle, faults, clean, options):
            tries = by_output.setdefault(injection.output, [])
            if not any(earlier.caught for earlier in tries):
                tries.append(injection)
    return None


def _first_that_changes_anything(
    bundle: Bundle, faults: Sequence[Fault], clean: Mapping[str, np.ndarray], options: JudgeOptions
) -> list[Injection]:
    """That one decides: trying on would flatter the suite."""
    for fault in faults:
        try:
            faulty = emulate(bundle, fault=fault).outputs
        except (FaultMissed, MemoryFault):  # A device checks no addresses, so a stray one catches nothing.
            continue
        changed = [name for name, values in clean.items() if not _same_values(values, faulty[name])]
        if changed:
            failing = _failing_outputs(bundle, faulty, options)
            rules = tolerances_of(bundle, options.settings)
            return [
                Injection(case=bundle.name, fault=fault, output=name, rule=rules[name], caught=name in failing)
                for name in changed
            ]
    return []


def _same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """A zero that only changes its sign is no bug."""
    both_nan = (first != first) & (second != second)
    return bool(((first == second) | both_nan).all())


def _sites(trial: Trial) -> Iterator[tuple[FaultSite, list[Fault]]]:
    """Yields each with the faults to try there: on the last busy core, on the busiest, and on the first."""
    plan = trial.plan
    for kind in KINDS:
        if kind in ("half_precision", "uncleared_output") and not _can_occur(kind, trial):
            continue
        if kind == "uncleared_output" and any(map(plan.accumulates, plan.zeroed)):
            yield FaultSite(kind, trial.kernel, None), [Fault(kind)]  # The host's clear belongs to no core.
            continue
        for stage in trial.stages:
            busy = [core for core in reversed(range(plan.cores)) if stage.count(core)]
            if not busy:
                continue
            site = FaultSite(kind, trial.kernel, None if kind in WHOLE_LAUNCH else stage.name)
            cores = dict.fromkeys((busy[0], max(busy, key=stage.count), busy[-1]))
            yield site, [Fault(kind, core, stage=site.stage if len(plan.stages) > 1 else None) for core in cores]


def _can_occur(kind: str, trial: Trial) -> bool:
    if kind in ("missing_atomic", "uncleared_output"):
        return any(map(trial.plan.accumulates, trial.case.output_specs))
    if kind == "half_precision":
        return any(spec.type.format is FLOAT32 and spec.type.is_float for spec in trial.case.output_specs.values())
    if kind == "stale_buffer":
        return any(stage.count(core) > 1 for stage in trial.stages for core in range(trial.plan.cores))
    return True


def _result_for(kind: str, injections: Injections, known: Sequence[Trial]) -> BugResult:
    """`known` holds every plan of the operator that is known, in the suite or not."""
    places = [tries for site, by_output in injections.items() if site.kind == kind for tries in by_output.values()]
    hidden = [injection for tries in places if not tries[-1].caught for injection in tries]
    deciding = hidden or [tries[-1] for tries in places]
    if deciding:
        cases = tuple(dict.fromkeys(injection.case for injection in deciding))
        return BugResult(kind=kind, result="hidden" if hidden else "caught", cases=cases, example=deciding[0])
    is_possible = any(_can_occur(kind, trial) for trial in known)
    return BugResult(kind=kind, result="unexercised" if is_possible else "impossible")
