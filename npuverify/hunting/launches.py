"""Launching one variation, and deciding what its outcome says about the kernel."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core.arrays import widened
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource
from npuverify.dumps import Dump
from npuverify.hunting.example import Example, Variation
from npuverify.recording.record import Recording
from npuverify.recording.steps import CannotRecord, Step
from npuverify.run import folders
from npuverify.run.case import RunOptions, run_case
from npuverify.run.generate.build import build
from npuverify.run.generate.reference import Reference
from npuverify.run.judge.arrays import dump_of, dumped_array
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.function import FunctionLauncher, InProcessLauncher, KernelRaised
from npuverify.run.launchers.interface import Launcher, LaunchError
from npuverify.run.launchers.kernel_call import Request, Results, call_kernel
from npuverify.run.launchers.log import last_words
from npuverify.run.result import CaseRun, RunError

# "invalid" is a variation that was not launched, or that proves nothing. "costly" is one that is too large.
Status = Literal["pass", "fail", "refused", "invalid", "costly"]

LEAST_COST_LIMIT = 4e6  # elements of all the reference's steps
MAX_COST_FACTOR = 4  # of the example's
HEADROOM = 4  # between any value of the reference and the largest of its dtype
LARGEST_SAFE = 1e18  # Its square still fits a float32.
CLEAR_FAILURE = 3  # times its limit. A smaller error must come again with other data.
# torch_npu raises RuntimeError for everything, with ACL's code. Those from 507000 are the runtime's, such as 507015 for
# an exception on an AI core. A bad parameter has a code that starts with 1, and a tiler's refusal one from 561000.
DEVICE_FAULT = re.compile(r"error code is 507\d{3}|CUDA error: (an illegal|misaligned|device-side assert)")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: Status
    reason: str = ""  # of a refusal
    run: CaseRun | None = None
    bundle: Bundle | None = None
    results: Results | None = None

    @property
    def launch_failure(self) -> str | None:
        return self.run.error.launch_failure if self.run and self.run.error else None

    @property
    def symptom(self) -> str:
        """What kind of failure it is."""
        return self.launch_failure or ("changed input" if self.run and self.run.changed_inputs else "mismatch")


class DeviceLost(Exception):
    """After a fault on the device, this process can launch nothing more."""

    def __init__(self, variation: Variation, outcome: Outcome) -> None:
        self.variation = variation
        self.outcome = outcome


class Launches:
    def __init__(self, example: Example, launcher: Launcher, work: Path) -> None:
        self.example = example
        self.launcher = launcher
        self.work = work
        self.count = 0
        self.cost_limit = max(LEAST_COST_LIMIT, MAX_COST_FACTOR * example.cost({}))
        self._numbers = count()

    @property
    def takes_files(self) -> bool:
        return not isinstance(self.launcher, InProcessLauncher | FunctionLauncher)

    def restart(self) -> bool:
        """Make the kernel forget all earlier launches, if that can be done."""
        if isinstance(self.launcher, FunctionLauncher):
            self.launcher.worker(0).close()
        return not isinstance(self.launcher, InProcessLauncher)

    def attempt(self, variation: Variation, *, is_poisoned: bool = True) -> Outcome:
        """It fails only if the variation is fair and the failure is no accident of rounding."""
        outcome = self._attempt(variation, is_poisoned)
        if outcome.status == "fail" and variation != Variation() and _is_marginal(outcome):
            again = self._attempt(replace(variation, draw=variation.draw + 1), is_poisoned)
            return outcome if again.status == "fail" else Outcome(status="invalid")
        return outcome

    def explained(self, outcome: Outcome) -> CaseRun:
        """The same failure with its diagnosis, which follows the case's `split` where that fits."""
        assert outcome.run is not None and outcome.bundle is not None
        if outcome.results is None or outcome.run.error:
            return outcome.run
        return _judged(outcome.bundle, outcome.results, JudgeOptions())

    def _attempt(self, variation: Variation, is_poisoned: bool) -> Outcome:
        if self.example.cost(variation.sizes) > self.cost_limit:
            return Outcome(status="costly")
        is_example = variation == Variation()
        try:
            case, inputs = self.example.call(variation)
            bundle, recording = self._golden(case, inputs, is_example=is_example)
        except InputError:
            if is_example:
                raise
            return Outcome(status="invalid")
        self.count += 1
        outcome = self._launch(bundle, is_poisoned)
        if outcome.launch_failure == "crash" and isinstance(self.launcher, InProcessLauncher) and not outcome.results:
            raise DeviceLost(variation, outcome)
        if outcome.status != "fail" or is_example:
            return outcome
        try:
            return self._confirmed(outcome, recording, inputs)
        except InputError:
            return Outcome(status="invalid")

    def _golden(
        self, case: Case, inputs: dict[str, np.ndarray], *, is_example: bool
    ) -> tuple[Bundle, Recording | None]:
        """For a function it skips the checks that only a failure needs."""
        if is_example or not case.operator.is_function or self.takes_files:
            bundle, recording = _built(case, inputs), None
            results = [target.value.load() for target in bundle.outputs.values()]
            if not is_example:
                self._check_results(results)
        else:
            reference = Reference(case)
            outputs = reference.outputs(inputs, is_checked=self.example.is_estimated)
            recording = outputs.recording
            assert recording is not None
            self._check_results(list(recording.own.values()))
            bundle = Bundle(
                case=case,
                operator=case.operator.name,
                input_specs=case.input_specs,
                inputs={name: ArraySource(values) for name, values in inputs.items()},
                outputs=reference.targets(outputs, inputs, case.precision),
                scratch=(*case.scratch, *outputs.scratch),
            )
        if not is_example and any(target.fault for target in bundle.outputs.values()):
            raise InputError("the reference itself overflows or loses its digits")
        return bundle, recording

    def _check_results(self, results: list[np.ndarray]) -> None:
        for values in map(widened, results):
            if not values.size or np.isnan(values).any() or (np.isinf(values).any() and not self.example.has_infinity):
                raise InputError("a result is empty or not finite")

    def _launch(self, bundle: Bundle, is_poisoned: bool) -> Outcome:
        if self.takes_files:
            return self._launch_with_files(bundle)
        request = replace(Request.of(bundle), is_poisoned=is_poisoned)
        log = self.work / "launch.log"
        log.write_bytes(b"")
        try:
            if isinstance(self.launcher, FunctionLauncher):
                results = self.launcher.call(self.launcher.worker(0), request, log)
            else:
                assert isinstance(self.launcher, InProcessLauncher)
                results = call_kernel(self.launcher.function, request)
        except Exception as error:
            is_launch_failure = isinstance(error, LaunchError) and not isinstance(error, KernelRaised)
            if not is_launch_failure and not DEVICE_FAULT.search(str(error)):
                reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                return Outcome(status="refused", reason=reason)
            kind = error.kind if isinstance(error, LaunchError) else "crash"
            if kind != "overrun":
                self.restart()
            run = replace(
                _run_of(bundle), error=RunError(message=str(error), launch_failure=kind), last_words=last_words(log)
            )
            return Outcome(status="fail", run=run, bundle=bundle)
        try:
            run = _judged(bundle, results, JudgeOptions(explain=False))
        except InputError as error:
            sizes = {name: values.size for name, values in results.outputs.items()}
            if any(
                spec.capacity is None and sizes.get(name, spec.size) != spec.size
                for name, spec in bundle.output_specs.items()
            ):
                run = replace(_run_of(bundle), error=RunError(message=str(error)))
                return Outcome(status="fail", run=run, bundle=bundle, results=results)
            return Outcome(status="invalid", reason=str(error))
        return Outcome(status="fail" if run.mismatched else "pass", run=run, bundle=bundle, results=results)

    def _launch_with_files(self, bundle: Bundle) -> Outcome:
        """A command refuses a variation with an exit status. A signal, a hang or a fault on the device is a finding."""
        folder = self.work / str(next(self._numbers))
        run = run_case(bundle.case, self.launcher, RunOptions(work=self.work), built=bundle, folder=folder)
        folders.remove(folder, folders.TENSORS)
        run = replace(run, log=None)
        if run.error is None:
            return Outcome(status="fail" if run.mismatched else "pass", run=run, bundle=bundle)
        said = "\n".join([run.error.message, *run.last_words])
        if run.error.launch_failure is None:
            return Outcome(status="invalid", reason=said)
        if (
            run.error.launch_failure == "timeout"
            or "killed by signal" in run.error.message
            or DEVICE_FAULT.search(said)
        ):
            return Outcome(status="fail", run=run, bundle=bundle)
        return Outcome(status="refused", reason=": ".join([run.error.message, *run.last_words[-1:]]))

    def _confirmed(self, outcome: Outcome, recording: Recording | None, inputs: dict[str, np.ndarray]) -> Outcome:
        """Judged again as `gate` would. Raises InputError if the variation is not a fair one after all."""
        assert outcome.bundle is not None and outcome.run is not None
        case = outcome.bundle.case
        bundle = _built(case, inputs) if recording else outcome.bundle
        if case.operator.is_function:
            recording = recording or Reference(case).outputs(inputs).recording
            assert recording is not None
            check_is_fair(bundle, recording)
        if outcome.results is None or outcome.run.error:
            return replace(outcome, bundle=bundle)
        run = _judged(bundle, outcome.results, JudgeOptions(explain=False))
        # A fixed tolerance was chosen for the example, and may not suit other sizes and scales.
        is_fixed = any(bundle.tolerance_of(name).rule not in ("bound", "exact") for name in bundle.outputs)
        by_bound = JudgeOptions(explain=False, settings={"rule": "bound"})
        fails = run.mismatched and (not is_fixed or _judged(bundle, outcome.results, by_bound).mismatched)
        return replace(outcome, status="fail" if fails else "pass", run=run, bundle=bundle)


def check_is_fair(bundle: Bundle, recording: Recording) -> None:
    """Raise InputError unless the reference's own run stays far from overflow, keeps its digits and passes."""
    _check_is_far_from_overflow(recording)
    own = {name: bundle.as_written(name, widened(values)) for name, values in recording.own.items()}
    has_fault = any(target.fault for target in bundle.outputs.values())
    if has_fault or _judged(bundle, Results(own, {}), JudgeOptions(explain=False)).mismatched:
        raise InputError("the reference's own run does not pass")


def _built(case: Case, inputs: dict[str, np.ndarray]) -> Bundle:
    """A `split` that was written for the example may not fit, and only serves to name cores."""
    try:
        return build(case, inputs)
    except InputError:
        if not case.split:
            raise
        return build(replace(case, split=()), inputs)


def _run_of(bundle: Bundle) -> CaseRun:
    return CaseRun(name=bundle.name, operator=bundle.operator)


def _judged(bundle: Bundle, results: Results, options: JudgeOptions) -> CaseRun:
    changed = {
        name: dumped_array(name, values, bundle.input_specs[name]) for name, values in results.changed_inputs.items()
    }
    dump = Dump(
        outputs=dump_of(bundle, results.outputs).outputs, inputs=changed, workspace=None, regions={}, tiling=None
    )
    judgement = judge_case(bundle, [dump], options)
    names = [tensor.name for tensor in judgement.failed if tensor.role == "input"]
    return replace(_run_of(bundle), judgement=judgement, changed_inputs=names)


def _is_marginal(outcome: Outcome) -> bool:
    judgement = outcome.run.judgement if outcome.run else None
    if judgement is None or outcome.symptom != "mismatch":
        return False
    figures = [tensor.result.statistics for tensor in judgement.failed]
    return all(one.limit_used < CLEAR_FAILURE and not one.nan and one.inf == one.expected_inf for one in figures)


def _check_is_far_from_overflow(recording: Recording) -> None:
    """A kernel may work in another order, so a value near the end of its dtype could overflow there.

    Numbers that the reference writes down itself, such as the least float for a mask, do not count.
    """
    written = [np.abs(widened(step.value)).max(initial=0) for step in recording.graph.constants()]
    mask = min((float(size) for size in written if size > 1e4), default=np.inf) / 2

    def check(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> Any:
        result = np.asarray(run(*operands))
        kind = step.type.format
        if kind and step.type.bits >= 16 and step.kind != "constant":
            sizes = np.abs(result)
            if ((sizes > min(kind.largest / HEADROOM, LARGEST_SAFE)) & (sizes < mask)).any():
                raise InputError("a value is near overflow")
        return result

    if not recording.refusal:
        try:
            recording.graph.replay(recording.inputs, check)
        except CannotRecord as error:
            raise InputError(str(error)) from None
