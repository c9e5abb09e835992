"""The results of a gate as the verdicts that a user reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from npuverify.core import words
from npuverify.explore.coverage import Coverage
from npuverify.report.verdict import CaseVerdict, SuiteVerdict
from npuverify.report.wording.coverage import coverage_json, coverage_text
from npuverify.report.wording.judgement import OTHER_INPUTS, verdict_of
from npuverify.run.launchers.interface import Launcher
from npuverify.run.result import CaseRun
from npuverify.run.suite.baseline import Baseline

EMULATED = "No device was tested: every dump came from the built-in CPU emulator. --call or --run tests a kernel."
CHANGED_INPUTS = (
    "The kernel changed its input {names}. An input must come back as it was, unless the case marks it `scratch: true`."
)
DRIFT = "{case} {output} from {rmse_before:.3g} to {rmse:.3g}"
MAX_NAMED = 10
MAX_DRIFTS_SHOWN = 5
MEANINGS = {
    "new": "new, so not checked against it",
    "changed": "changed since, so not checked against it",
    "vanished": "vanished from the suite",
    "elsewhere": "in case files that were not given",
}


def run_verdict(run: CaseRun) -> CaseVerdict:
    """Its paths start from the current folder, since a report may leave this machine."""
    judged = _judged(run)
    notes = list(judged.notes)
    if not run.stopped_by_hazards:
        notes += [f"launched despite hazard {hazard.id}: {hazard.message}" for hazard in run.hazards]
    if run.mismatched and not run.error:  # A sample that cannot open an input says so, and goes on.
        notes += [f"the launch printed: {line}" for line in run.last_words]
    if run.known_failure and run.outcome == "error":
        notes.append("`known_failure` excuses only a mismatch or a hazard")
    return replace(
        judged,
        verdict=run.outcome,
        summary=(*judged.summary, *_run_lines(run)),
        tensors=tuple(replace(tensor, file=_from_here(tensor.file)) for tensor in judged.tensors),
        notes=tuple(notes),
        known_failure=run.known_failure if run.is_excused else None,
        seconds=run.seconds,
        log=_from_here(str(run.log)) if run.log else None,
    )


def suite_verdict(
    runs: Sequence[CaseRun], launcher: Launcher, baseline: Baseline | None, covered: Sequence[Coverage]
) -> SuiteVerdict:
    notes = [EMULATED] if launcher.is_emulator else []
    notes += map(coverage_text, covered)
    extra: dict[str, Any] = {
        "emulated": launcher.is_emulator,
        "command": launcher.description,
        "from_cache": [run.name for run in runs if run.cached],
        "coverage": [coverage_json(coverage) for coverage in covered],
    }
    if baseline:
        extra["baseline"] = baseline.differences(runs)
        extra["drifts"] = _largest_drifts(runs)
        notes += [f"Baseline: {note}" for note in _baseline_notes(runs, baseline)]
    return SuiteVerdict(tuple(map(run_verdict, runs)), tuple(notes), extra)


def _judged(run: CaseRun) -> CaseVerdict:
    """A changed input gets no diagnosis, since its values are no attempt at a result."""
    if run.judgement is None:
        return CaseVerdict(run.name, run.outcome, run.operator)
    if not run.changed_inputs:
        return verdict_of(run.judgement)
    tensors = [structs.replace(one, diagnosis=None) if one.role == "input" else one for one in run.judgement.tensors]
    verdict = verdict_of(structs.replace(run.judgement, tensors=tensors))
    changed = CHANGED_INPUTS.format(names=_listed(run.changed_inputs))
    return replace(verdict, summary=(changed, *(line for line in verdict.summary if line != OTHER_INPUTS)))


def _run_lines(run: CaseRun) -> Iterator[str]:
    if run.stopped_by_hazards:
        hazards = [f"hazard {hazard.id}: {hazard.message}" for hazard in run.hazards]
        yield f"not emulated, because of {'; '.join(hazards)}"
    if run.error:
        is_later_repeat = run.error.repeat is not None and run.error.repeat > 1
        yield f"In repeat {run.error.repeat}, {run.error.message}" if is_later_repeat else run.error.message
        yield from (f"| {line}" for line in run.last_words)
    elif run.known_failure and not run.mismatched:
        yield f"It passes now, but is declared a known failure ({run.known_failure}). Remove `known_failure`."
    grown = [drift for drift in run.drifts if drift.is_worse]
    for drift in grown:
        if drift.has_lost_its_grade:
            yield f"{drift.output}: within tolerance, but its grade has dropped from float32 to as_written."
            continue
        yield (
            f"{drift.output}: within tolerance, but its error has grown beyond the baseline: the RMS of error over "
            f"limit from {drift.before.limit_used_rms:.3g} to {drift.now.limit_used_rms:.3g}, "
            f"and RMSE from {drift.before.rmse:.3g} to {drift.now.rmse:.3g}."
        )
    if grown and run.baseline_is_of_other_kind:
        yield "Only one of the baseline and this run is from the emulator."
    if grown:
        yield "If that is intended, record it with --update-baseline."


def _baseline_notes(runs: Sequence[CaseRun], baseline: Baseline) -> Iterator[str]:
    differences = baseline.differences(runs)
    for kind, names in differences.items():
        if names and (kind == "vanished" or not baseline.is_update):
            yield f"{words.count(len(names), 'case')} {MEANINGS[kind]}: {_listed(names)}"
    if baseline.is_update:
        passed = [run.name for run in runs if run.outcome == "pass"]
        if replaced := [name for name in passed if name in differences["changed"]]:
            yield f"replaced the levels of another definition of {_listed(replaced)}"
        yield f"recorded {len(passed):,} of {words.count(len(runs), 'case')} in {baseline.path}"
    elif drifts := _largest_drifts(runs):
        yield f"the largest drifts of RMSE: {'; '.join(map(DRIFT.format_map, drifts))}"
    elif any(run.drifts for run in runs):
        yield "no drift. Every RMSE is as it was recorded"


def _largest_drifts(runs: Sequence[CaseRun]) -> list[dict[str, Any]]:
    """They have the form of the JSON report. Growth comes before shrinking."""
    moved = [(run.name, drift) for run in runs for drift in run.drifts if drift.ratio != 1]
    return [
        {"case": name, "output": drift.output, "rmse_before": drift.before.rmse, "rmse": drift.now.rmse}
        for name, drift in sorted(moved, key=lambda pair: -pair[1].ratio)[:MAX_DRIFTS_SHOWN]
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (", ..." if len(names) > MAX_NAMED else "")


def _from_here(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
