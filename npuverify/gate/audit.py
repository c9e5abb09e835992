"""What a suite would notice: every kind of fault is injected into the emulator, and the dump judged as usual."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from npuverify.api import dump_of
from npuverify.base import progress
from npuverify.bundle.build import build
from npuverify.bundle.emulate import Emulation, FaultMissed, HazardError, emulate
from npuverify.bundle.model import Bundle
from npuverify.case.model import Case
from npuverify.device.faults import KINDS, Fault
from npuverify.device.memory import MemoryFault
from npuverify.gate.branches import Coverage, Trial, coverage, reachable
from npuverify.operators.registry import require
from npuverify.verify.files import judge_dumps
from npuverify.verify.tolerance import Tolerance

Result = Literal["caught", "hidden", "unexercised", "impossible"]

HEADINGS = {"caught": "caught", "hidden": "MISSED", "unexercised": "MISSED", "impossible": "n/a"}


@dataclass(frozen=True)
class Finding:
    kind: str
    result: Result
    reason: str
    cases: tuple[str, ...] = ()  # the one that caught it, or those whose tolerance hid it


@dataclass(frozen=True)
class Audit:
    operator: str
    findings: tuple[Finding, ...]
    not_counted: Mapping[str, str]  # why, by case
    coverage: Coverage

    @property
    def caught(self) -> int:
        return sum(finding.result == "caught" for finding in self.findings)

    @property
    def possible(self) -> int:
        return sum(finding.result != "impossible" for finding in self.findings)

    def lines(self) -> list[str]:
        width = max(map(len, KINDS))
        return [
            f"{self.operator}: catches {self.caught} of {self.possible} kinds of fault",
            *(f"    {HEADINGS[f.result]:6}  {f.kind:{width}}  {f.reason}" for f in self.findings),
            *(f"    not counted: {name} {reason}" for name, reason in self.not_counted.items()),
            f"    {self.coverage}",
        ]


def score(audits: Sequence[Audit]) -> int:
    """In per cent, rounded down so that 100 means all."""
    return 100 * sum(one.caught for one in audits) // max(1, sum(one.possible for one in audits))


def report(audits: Sequence[Audit]) -> dict[str, object]:
    operators = [asdict(one) | {"score": score([one])} for one in audits]
    return {"verdict": "pass" if score(audits) == 100 else "fail", "score": score(audits), "operators": operators}


def audit(cases: Sequence[Case], settings: Mapping[str, Any] | None = None) -> Iterator[Audit]:
    """One for each operator. `settings` overrides the cases' tolerances."""
    by_operator: dict[str, list[Case]] = {}
    for case in cases:
        with case.blamed():
            require(type(case.operator), "step", "audit")
        by_operator.setdefault(case.op, []).append(case)
    return (_audit(own, settings or {}) for own in by_operator.values())


def _audit(cases: Sequence[Case], settings: Mapping[str, Any]) -> Audit:
    trials = [Trial(case, case.plan()) for case in sorted(cases, key=lambda case: case.tensor_bytes)]
    caught: dict[str, Finding] = {}
    hidden: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}  # the tolerances at fault, by case
    not_counted = {}
    for trial in progress.track(trials, len(trials), "cases"):
        case = trial.case
        if case.known_failure:
            not_counted[case.name] = "is a known failure, so it cannot fail a gate"
            continue
        bundle = build(case)
        try:
            clean = emulate(bundle)
        except (HazardError, MemoryFault) as error:
            problem = "has an error-level hazard" if isinstance(error, HazardError) else f"cannot be emulated: {error}"
            not_counted[case.name] = problem
            continue
        if not _passes(bundle, clean, settings):
            not_counted[case.name] = "fails without any fault"
            continue
        for kind in (kind for kind in KINDS if kind not in caught):
            if injected := _inject(kind, trial, bundle, clean):
                fault, spoilt = injected
                if _passes(bundle, spoilt, settings):
                    rules = (case.tolerance.get(name, Tolerance()) for name in _changed(clean, spoilt))
                    hidden[kind][case.name] = ", ".join(dict.fromkeys(str(r.overridden(**settings)) for r in rules))
                else:
                    caught[kind] = Finding(kind, "caught", f"by {case.name}, as {fault}", (case.name,))

    platforms = dict.fromkeys(case.platform for case in cases)
    known = [*trials, *(trial for platform in platforms for trial in reachable(cases[0].op, platform).values())]
    findings = tuple(caught.get(kind) or _missed(kind, hidden[kind], known) for kind in KINDS)
    counted = [case for case in cases if case.name not in not_counted]
    nothing = Coverage(cases[0].operator.name, (), tuple(reachable(cases[0].op, cases[0].platform)))
    return Audit(cases[0].operator.name, findings, not_counted, [*coverage(counted), nothing][0])


def _passes(bundle: Bundle, emulation: Emulation, settings: Mapping[str, Any]) -> bool:
    return judge_dumps(bundle, [dump_of(bundle, emulation.outputs)], settings, explain=False).passed


def _changed(clean: Emulation, spoilt: Emulation) -> list[str]:
    return [name for name, output in clean.outputs.items() if output.tobytes() != spoilt.outputs[name].tobytes()]


def _inject(kind: str, trial: Trial, bundle: Bundle, clean: Emulation) -> tuple[Fault, Emulation] | None:
    """The first place where the fault changes an output. That one decides: trying on would flatter the suite."""
    for fault in _places(kind, trial):
        try:
            spoilt = emulate(bundle, fault=fault)
        except (FaultMissed, MemoryFault):  # a device does not check addresses, so a stray one catches nothing
            continue
        if _changed(clean, spoilt):
            return fault, spoilt
    return None


def _places(kind: str, trial: Trial) -> Iterator[Fault]:
    """The last, the busiest and the first core of each stage, from the last stage back."""
    plan = trial.plan
    if kind == "uncleared_output" and any(map(plan.accumulates, plan.zeroed)):
        yield Fault(kind)  # the host's clear belongs to no core
        return
    for stage in reversed(trial.stages):
        if busy := [core for core in reversed(range(plan.cores)) if stage.count(core)]:
            named = None if kind in ("skipped_core", "uncleared_output") or len(plan.stages) == 1 else stage.name
            for core in dict.fromkeys((busy[0], max(busy, key=stage.count), busy[-1])):
                yield Fault(kind, core, stage=named)


def _missed(kind: str, hidden: Mapping[str, str], known: Sequence[Trial]) -> Finding:
    if hidden:
        name, rule = next(iter(hidden.items()))
        more = f", and those of {len(hidden) - 1} more" * (len(hidden) > 1)
        return Finding(kind, "hidden", f"a tolerance hides it: {rule} in {name}{more}", tuple(hidden))
    needs, met = _precondition(kind, known)
    if not met:
        return Finding(kind, "impossible", f"cannot occur in this operator: it needs {needs}")
    return Finding(kind, "unexercised", f"no case exercises it: it needs {needs}")


def _precondition(kind: str, known: Sequence[Trial]) -> tuple[str, bool]:
    """What the fault needs, and whether any plan of the operator has that, in the suite or not."""
    if kind in ("missing_atomic", "uncleared_output"):
        adds = any(trial.plan.accumulates(name) for trial in known for name in trial.case.output_specs)
        return "atomic adds" + " that meet in one element" * (adds and kind == "missing_atomic"), adds
    if kind == "half_precision":
        wide = any(spec.dtype == "float32" for trial in known for spec in trial.case.output_specs.values())
        return "a float32 output" + " with values that float16 cannot hold" * wide, wide
    if kind == "stale_buffer":
        counts = (stage.count(core) for trial in known for stage in trial.stages for core in range(trial.plan.cores))
        return "two different tiles on one core", any(count > 1 for count in counts)
    return "a sound case whose values differ from each other and from zero", True
