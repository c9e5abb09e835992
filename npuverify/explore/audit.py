"""What a suite would notice: every kind of fault is injected into the emulator, and the dump judged as usual."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core import progress
from npuverify.core.dtypes import FLOAT32
from npuverify.core.tolerance import Tolerance
from npuverify.emulator.faults import KINDS, Fault
from npuverify.emulator.memory import MemoryFault
from npuverify.explore.audit_formula import FunctionAudit, WhyNotCounted, audit_function
from npuverify.explore.branches import Branch, Trial, in_order
from npuverify.explore.coverage import Coverage, coverage
from npuverify.explore.search import reachable
from npuverify.run.emulation import Emulation, FaultMissed, emulate
from npuverify.run.generate.build import build
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.options import JudgeOptions, tolerances_of

WHOLE_LAUNCH = ("skipped_core", "uncleared_output")  # the kinds that belong to no stage


class Site(NamedTuple):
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


Injections = dict[Site, dict[str, list[Injection]]]  # for each output, up to the first that was caught


@dataclass(frozen=True, kw_only=True)
class FaultResult:
    """How a suite does on one kind of fault."""

    kind: str
    result: Literal["caught", "hidden", "unexercised", "impossible"]
    cases: tuple[str, ...] = ()  # those that caught it, or those whose tolerance hid it
    example: Injection | None = None  # from the first of these


@dataclass(frozen=True, kw_only=True)
class Audit:
    operator: str
    findings: tuple[FaultResult, ...]
    not_counted: Mapping[str, WhyNotCounted | MemoryFault]  # by case
    coverage: Coverage

    @property
    def caught(self) -> int:
        return sum(finding.result == "caught" for finding in self.findings)

    @property
    def possible(self) -> int:
        return sum(finding.result != "impossible" for finding in self.findings)


def score(audits: Sequence[Audit | FunctionAudit]) -> int:
    """In per cent, rounded down so that 100 means all. An operator with no case that counts has missed one."""
    return 100 * sum(one.caught for one in audits) // max(1, sum(max(1, one.possible) for one in audits))


def audit(cases: Sequence[Case], settings: Mapping[str, Any] | None = None) -> Iterator[Audit | FunctionAudit]:
    """One for each operator. `settings` overrides the cases' tolerances."""
    by_operator = defaultdict(list)
    for case in cases:
        if not case.operator.is_function:
            with case.with_error_location():
                case.operator.require_emulator("audit")
        by_operator[case.op].append(case)
    options = JudgeOptions(settings=settings or {}, explain=False, needs_work=False)
    return ((audit_function if own[0].operator.is_function else _audit)(own, options) for own in by_operator.values())


def _audit(cases: Sequence[Case], options: JudgeOptions) -> Audit:
    trials = [Trial(case, case.tiler_plan()) for case in sorted(cases, key=lambda case: case.tensor_bytes)]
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


def _examine(trial: Trial, options: JudgeOptions, injections: Injections) -> WhyNotCounted | MemoryFault | None:
    """Injects at each site that smaller cases have not settled. Returns why, if the case cannot count."""
    if trial.case.known_failure:
        return WhyNotCounted.KNOWN_FAILURE
    if not trial.sound:
        return WhyNotCounted.HAZARD
    bundle = build(trial.case)
    try:
        clean = emulate(bundle)
    except MemoryFault as error:
        return error
    if _failing_outputs(bundle, clean, options):
        return WhyNotCounted.FAILS_ANYWAY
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
    bundle: Bundle, faults: Sequence[Fault], clean: Emulation, options: JudgeOptions
) -> list[Injection]:
    """That one decides: trying on would flatter the suite."""
    for fault in faults:
        try:
            faulty = emulate(bundle, fault=fault)
        except (FaultMissed, MemoryFault):  # a device checks no addresses, so a stray one catches nothing
            continue
        changed = [name for name, values in clean.outputs.items() if not _same_values(values, faulty.outputs[name])]
        if changed:
            failing = _failing_outputs(bundle, faulty, options)
            rules = tolerances_of(bundle, options.settings)
            return [
                Injection(case=bundle.name, fault=fault, output=name, rule=rules[name], caught=name in failing)
                for name in changed
            ]
    return []


def _failing_outputs(bundle: Bundle, emulation: Emulation, options: JudgeOptions) -> set[str]:
    return {tensor.name for tensor in judge_case(bundle, [dump_of(bundle, emulation.outputs)], options).failed}


def _same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """A zero that only changes its sign is no bug."""
    both_nan = (first != first) & (second != second)
    return bool(((first == second) | both_nan).all())


def _sites(trial: Trial) -> Iterator[tuple[Site, list[Fault]]]:
    """Each with the faults to try there: on the last busy core, on the busiest, and on the first."""
    plan = trial.plan
    for kind in KINDS:
        if kind in ("half_precision", "uncleared_output") and not _can_occur(kind, trial):
            continue
        if kind == "uncleared_output" and any(map(plan.accumulates, plan.zeroed)):
            yield Site(kind, trial.kernel, None), [Fault(kind)]  # the host's clear belongs to no core
            continue
        for stage in trial.stages:
            busy = [core for core in reversed(range(plan.cores)) if stage.count(core)]
            if not busy:
                continue
            site = Site(kind, trial.kernel, None if kind in WHOLE_LAUNCH else stage.name)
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


def _result_for(kind: str, injections: Injections, known: Sequence[Trial]) -> FaultResult:
    """`known` holds every plan of the operator that is known, in the suite or not."""
    places = [tries for site, by_output in injections.items() if site.kind == kind for tries in by_output.values()]
    hidden = [injection for tries in places if not tries[-1].caught for injection in tries]
    deciding = hidden or [tries[-1] for tries in places]
    if deciding:
        cases = tuple(dict.fromkeys(injection.case for injection in deciding))
        return FaultResult(kind=kind, result="hidden" if hidden else "caught", cases=cases, example=deciding[0])
    is_possible = any(_can_occur(kind, trial) for trial in known)
    return FaultResult(kind=kind, result="unexercised" if is_possible else "impossible")
