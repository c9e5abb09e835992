"""Reducing a failing case to a small one that fails the same way, in few launches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.cases.names import MAX_NAME_BYTES
from npuverify.cases.write import check_stamp
from npuverify.core.errors import InputError
from npuverify.explore.reducer import Reducer, launch_bytes
from npuverify.run.case import RunOptions, run_case
from npuverify.run.generate.build import build
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.interface import Launcher
from npuverify.run.result import CaseRun

Ending = Literal["minimal", "budget", "interrupted"]

SUFFIX = "_shrunk"
SHIFTS = {"displaced", "wrong_input"}  # a shifted result is often the result of a shifted input too


class Symptom(NamedTuple):
    kind: str  # of the diagnosis, or crash or timeout
    where: str  # the tensor that went wrong first, or how the launcher ended

    def is_like(self, other: "Symptom | None") -> bool:
        if other is None or other.where != self.where:
            return False
        return other.kind == self.kind or {other.kind, self.kind} <= SHIFTS


@dataclass(frozen=True, kw_only=True)
class Attempt:
    number: int  # from 1, which is the case as it was given
    case: Case
    nbytes: int
    run: CaseRun
    failure: Symptom | None
    fails_the_same_way: bool = False


@dataclass(frozen=True, kw_only=True)
class Shrunk:
    original: Case
    case: Case
    failure: Symptom
    launches: int
    original_bytes: int
    nbytes: int
    ending: Ending


def shrunk_name(case: Case) -> str:
    return case.name.encode()[: MAX_NAME_BYTES - len(SUFFIX)].decode(errors="ignore") + SUFFIX


def destination(case: Case, source: Path, output: Path | None) -> Path:
    """Checked before the first launch, so that a long run does not end in a refusal."""
    output = output or Path(f"{shrunk_name(case)}.yaml")
    if output.exists() and output.samefile(source):
        raise InputError(f"{output}: is the file being shrunk, so it is left alone. Choose another -o")
    check_stamp(output, "shrink")
    return output


def inputs_from_files(case: Case) -> list[str]:
    return [name for name, setting in case.inputs.items() if "file" in setting]


def shrink(
    case: Case,
    launcher: Launcher,
    budget: int,
    *,
    judging: JudgeOptions | None = None,
    dense_maps: bool = False,
    on_attempt: Callable[[Attempt], None] = lambda attempt: None,
) -> Shrunk:
    """`budget` counts every launch, the first one too."""
    judging = judging or JudgeOptions()
    if budget < 1:
        raise InputError(f"the budget is {budget}. Accepted: 1 launch or more")
    if "third" in judging.settings or any(tolerance.third for tolerance in case.tolerances_in_use):
        raise InputError(f"case {case.name}: its third dump holds for one shape only. Accepted: any other rule")
    with TemporaryDirectory(prefix="npuverify-shrink-") as folder:
        options = RunOptions(work=Path(folder), dense_maps=dense_maps, judge=judging)
        attempts = Attempts(launcher, options, budget=budget, on_attempt=on_attempt)
        first = attempts.begin(replace(case, known_failure=None))
        reducer = Reducer(first.case, attempts.fails_the_same_way, allows=partial(_fits_its_files, original=case))
        ending: Ending = "minimal"
        try:
            for name in inputs_from_files(case):
                others = {other: fill for other, fill in reducer.best.inputs.items() if other != name}
                reducer.attempt(replace(reducer.best, inputs=others))
            reducer.reduce()
        except OutOfLaunches:
            ending = "budget"
        except KeyboardInterrupt:
            ending = "interrupted"
    assert first.failure is not None
    return Shrunk(
        original=case,
        case=_with_settings(replace(attempts.best.case, name=shrunk_name(case)), judging),
        failure=first.failure,
        launches=attempts.count,
        original_bytes=first.nbytes,
        nbytes=attempts.best.nbytes,
        ending=ending,
    )


def _fits_its_files(case: Case, original: Case) -> bool:
    return all(case.input_specs.get(name) == original.input_specs[name] for name in inputs_from_files(case))


def _with_settings(case: Case, judging: JudgeOptions) -> Case:
    """So that the case which is written fails on its own."""
    if not judging.settings:
        return case
    tolerances = {name: case.tolerance_of(name).overridden(**judging.settings) for name in case.output_specs}
    return replace(case, tolerance=tolerances)


class OutOfLaunches(Exception):
    pass


@dataclass
class Attempts:
    launcher: Launcher
    options: RunOptions
    budget: int
    on_attempt: Callable[[Attempt], None]
    count: int = 0

    def begin(self, case: Case) -> Attempt:
        """Launch the case as it was given. Raises InputError unless it fails."""
        self.best = self._launched(build(case))
        self.failure = self.best.failure
        if self.failure is None and self.best.run.error:
            raise InputError(self.best.run.error.message)
        if self.failure is None:
            raise InputError(f"case {case.name} passes, so there is nothing to shrink. Accepted: a case that fails")
        self.on_attempt(self.best)
        return self.best

    def fails_the_same_way(self, case: Case) -> bool:
        try:
            bundle = build(case)
        except InputError:
            return False
        if launch_bytes(bundle) > self.best.nbytes:
            return False
        attempt = self._launched(bundle)
        if attempt.failure and attempt.failure.is_like(self.failure):
            self.best = attempt = replace(attempt, fails_the_same_way=True)
        self.on_attempt(attempt)
        return attempt.fails_the_same_way

    def _launched(self, bundle: Bundle) -> Attempt:
        if self.count >= self.budget:
            raise OutOfLaunches
        self.count += 1
        run = run_case(bundle.case, self.launcher, self.options, built=bundle)
        nbytes = launch_bytes(bundle)
        return Attempt(number=self.count, case=bundle.case, nbytes=nbytes, run=run, failure=_failure_of(run))


def _failure_of(run: CaseRun) -> Symptom | None:
    """None if it passes, or cannot be judged."""
    if run.error and run.error.launch_failure:
        return Symptom(run.error.launch_failure, run.error.message.partition("\n")[0])
    if run.judgement is None or run.judgement.passed:
        return None
    failed = run.judgement.failed
    tiling_differs = run.judgement.tiling and run.judgement.tiling.differing
    if not failed or (tiling_differs and failed[0].role != "input"):
        return Symptom("mismatch", "tiling")
    first = failed[0]
    return Symptom(first.diagnosis.kind if first.diagnosis else "mismatch", first.label)
