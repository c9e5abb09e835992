"""Reducing a failing case to a small one that fails the same way, in few launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.cases.names import MAX_NAME_BYTES
from npuverify.cases.write import check_stamp
from npuverify.core.errors import InputError
from npuverify.explore import shapes
from npuverify.explore.branches import Trial
from npuverify.run.case import RunOptions, run_case
from npuverify.run.generate.build import build
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.interface import Launcher
from npuverify.run.result import CaseRun

Ending = Literal["minimal", "budget", "interrupted"]

CAPS = (4, 16, 64, 512, 4096, 1 << 16)  # for the first jumps, which cut every number at once
CORES = (1, 2, 4, 8, 16)
SUFFIX = "_shrunk"
SHIFTS = {"displaced", "wrong_input"}  # a shifted result is often the result of a shifted input too


class Failure(NamedTuple):
    kind: str  # of the diagnosis, or crash or timeout
    where: str  # the tensor that went wrong first, or how the launcher ended

    def is_like(self, other: "Failure | None") -> bool:
        if other is None or other.where != self.where:
            return False
        return other.kind == self.kind or {other.kind, self.kind} <= SHIFTS


@dataclass(frozen=True, kw_only=True)
class Attempt:
    number: int  # from 1, which is the case as it was given
    case: Case
    nbytes: int
    run: CaseRun
    failure: Failure | None
    fails_the_same_way: bool


@dataclass(frozen=True, kw_only=True)
class Shrunk:
    original: Case
    case: Case
    failure: Failure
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
        start = shapes.with_named_axes(replace(case, known_failure=None))
        reducer = Reducer(start, launcher, options, budget=budget, on_attempt=on_attempt)
        original_bytes = reducer.nbytes
        ending: Ending = "minimal"
        try:
            reducer.reduce()
        except OutOfLaunches:
            ending = "budget"
        except KeyboardInterrupt:
            ending = "interrupted"
    return Shrunk(
        original=case,
        case=_with_settings(replace(reducer.best, name=shrunk_name(case)), judging),
        failure=reducer.failure,
        launches=reducer.launches,
        original_bytes=original_bytes,
        nbytes=reducer.nbytes,
        ending=ending,
    )


def _with_settings(case: Case, judging: JudgeOptions) -> Case:
    """So that the case which is written fails on its own."""
    if not judging.settings:
        return case
    tolerances = {name: case.tolerance_of(name).overridden(**judging.settings) for name in case.output_specs}
    return replace(case, tolerance=tolerances)


class OutOfLaunches(Exception):
    pass


class Reducer:
    """`best` is always a case that was launched, and failed as the first did."""

    def __init__(
        self, case: Case, launcher: Launcher, options: RunOptions, *, budget: int, on_attempt: Callable[[Attempt], None]
    ) -> None:
        self._launcher = launcher
        self._options = options
        self._budget = budget
        self._on_attempt = on_attempt
        self._tried = {shapes.identity(case)}
        self._hazards = _errors(Trial(case, case.plan())) if case.follows_tiler else set()
        bundle = build(case)
        self.best = case
        self.nbytes = shapes.launch_bytes(bundle)
        self.launches = 0
        run = self._launch(bundle)
        failure = _failure_of(run)
        if failure is None and run.error:
            raise InputError(run.error.message)
        if failure is None:
            raise InputError(f"case {case.name} passes, so there is nothing to shrink. Accepted: a case that fails")
        self.failure = failure
        self._report_launch(bundle, run)

    def reduce(self) -> None:
        for name in inputs_from_files(self.best):
            others = {other: fill for other, fill in self.best.inputs.items() if other != name}
            self._attempt(replace(self.best, inputs=others))
        for cap in CAPS:
            if self._jump(cap):
                break
        before = None
        while before is not self.best:
            before = self.best
            self._reduce_cores()
            self._reduce_numbers()
            self._reduce_lists()

    def _jump(self, cap: int) -> bool:
        """Every large number at once, each keeping its remainder; on two cores, or else on as many as before."""
        large = {path: cap + number % cap for path, number in shapes.numbers(self.best).items() if number >= 2 * cap}
        if not large:
            return False
        case = shapes.changed(self.best, large)
        if case.follows_tiler and shapes.cores_of(case) > 2 and self._attempt(shapes.on_cores(case, 2)):
            return True
        return self._attempt(case)

    def _reduce_cores(self) -> None:
        if self.best.follows_tiler:
            self._bisect([shapes.on_cores(self.best, cores) for cores in CORES if cores < shapes.cores_of(self.best)])

    def _reduce_numbers(self) -> None:
        at_the_start = shapes.numbers(self.best)
        for group in sorted(shapes.groups(self.best), key=lambda group: -at_the_start[group[0]]):
            periods = Trial(self.best, self.best.plan()).periods if self.best.follows_tiler else ()
            number = min(shapes.numbers(self.best)[path] for path in group)
            values = shapes.smaller_values(number, periods)
            self._bisect([shapes.with_group_at(self.best, group, value) for value in values])

    def _reduce_lists(self) -> None:
        for name in self.best.shape:
            value = self.best.shape[name]
            if isinstance(value, list):
                shorter = [{**self.best.shape, name: value[:length]} for length in range(1, len(value))]
                self._bisect([replace(self.best, shape=shape) for shape in shorter])

    def _bisect(self, ascending: Sequence[Case]) -> None:
        """The smallest comes first: it is the cheapest to launch, and most numbers have no part in a failure."""
        cases = [case for case in ascending if self._is_allowed(case)]
        position = 0
        while cases:
            cases = cases[:position] if self._attempt(cases[position]) else cases[position + 1 :]
            position = (len(cases) - 1) // 2

    def _is_allowed(self, case: Case) -> bool:
        if shapes.tensor_bytes(case) is None:
            return False
        if any(case.input_specs.get(name) != self.best.input_specs[name] for name in inputs_from_files(case)):
            return False
        if not case.follows_tiler:
            return True
        trial = Trial.of(case)
        return trial is not None and _errors(trial) <= self._hazards

    def _attempt(self, case: Case) -> bool:
        if shapes.identity(case) in self._tried or not self._is_allowed(case):
            return False
        self._tried.add(shapes.identity(case))
        try:
            bundle = build(case)
        except InputError:
            return False
        if shapes.launch_bytes(bundle) > self.nbytes:
            return False
        run = self._launch(bundle)
        fails_the_same_way = self.failure.is_like(_failure_of(run))
        if fails_the_same_way:
            self.best = case
            self.nbytes = shapes.launch_bytes(bundle)
        self._report_launch(bundle, run)
        return fails_the_same_way

    def _launch(self, bundle: Bundle) -> CaseRun:
        if self.launches >= self._budget:
            raise OutOfLaunches
        self.launches += 1
        return run_case(bundle.case, self._launcher, self._options, built=bundle)

    def _report_launch(self, bundle: Bundle, run: CaseRun) -> None:
        failure = _failure_of(run)
        attempt = Attempt(
            number=self.launches,
            case=bundle.case,
            nbytes=shapes.launch_bytes(bundle),
            run=run,
            failure=failure,
            fails_the_same_way=self.failure.is_like(failure),
        )
        self._on_attempt(attempt)


def _failure_of(run: CaseRun) -> Failure | None:
    """None if it passes, or cannot be judged."""
    if run.error and run.error.launch_failure:
        return Failure(run.error.launch_failure, run.error.message.partition("\n")[0])
    if run.judgement is None or run.judgement.passed:
        return None
    failed = run.judgement.failed
    tiling_differs = run.judgement.tiling and run.judgement.tiling.differing
    if not failed or (tiling_differs and failed[0].role != "input"):
        return Failure("mismatch", "tiling")
    first = failed[0]
    return Failure(first.diagnosis.kind if first.diagnosis else "mismatch", first.label)


def _errors(trial: Trial) -> set[tuple[str, str]]:
    return {(hazard.id, hazard.where) for hazard in trial.hazards if hazard.is_error}
