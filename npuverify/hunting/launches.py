"""Launching one variation, and deciding what its outcome says about the kernel."""

import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.comparison.tensor import TensorResult
from npuverify.core.arrays import widened
from npuverify.core.errors import InputError
from npuverify.dumps import Dump
from npuverify.hunting.example import Example, Variation
from npuverify.recording.record import Recording
from npuverify.recording.steps import CannotRecord, Step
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

# An "invalid" variation was not launched, or proves nothing. A "costly" one is too large. A "borderline" one is outside
# its bound by so little that it is no finding.
Status = Literal["pass", "fail", "refused", "invalid", "costly", "borderline"]

LEAST_COST_LIMIT = 4e6  # It counts the elements of all the reference's steps.
MAX_COST_FACTOR = 4  # A variation may cost this many times as much as the example.
HEADROOM = 4  # This factor lies between any value of the reference and the largest of its dtype.
LARGEST_SAFE = 1e18  # Its square still fits a float32.
SMALLEST_SAFE = 1e-34  # A result below this may have been subnormal on the way.
CLEAR_FAILURE = 3  # An error below this many times its limit may be borderline.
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
    seconds: float = 0  # The launch took so long.

    @property
    def symptom(self) -> str:
        """What kind of failure it is."""
        kind = self.run and self.run.error and self.run.error.launch_failure
        return kind or ("changed input" if self.run and self.run.changed_inputs else "mismatch")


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
        self.cost_limit = max(LEAST_COST_LIMIT, MAX_COST_FACTOR * example.cost(example.case))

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
        if outcome.status != "fail" or variation == self.example.itself:
            return outcome
        if _is_underflow(outcome):
            return Outcome(status="invalid")
        if not _is_marginal(outcome):
            return outcome
        other_data = replace(variation, draw=variation.draw + 1)
        if self._is_narrow_arithmetic(outcome) or self._attempt(other_data, is_poisoned).status != "fail":
            return Outcome(status="borderline")
        return outcome

    def explained(self, outcome: Outcome) -> Outcome:
        """The same failure with its diagnosis, which follows the case's `split` where that fits."""
        assert outcome.run is not None and outcome.bundle is not None
        if outcome.results is None or outcome.run.error:
            return outcome
        return replace(outcome, run=_judged(outcome.bundle, outcome.results, JudgeOptions()))

    def _attempt(self, variation: Variation, is_poisoned: bool) -> Outcome:
        if self.example.cost(variation.sized) > self.cost_limit:
            return Outcome(status="costly")
        is_example = variation == self.example.itself
        try:
            bundle = _built(*self.example.call(variation))
            if not is_example:
                self._check_golden(bundle)
            self.count += 1
            started = time.monotonic()
            outcome = self._launch_with_files(bundle) if self.takes_files else self._launch(bundle, is_poisoned)
            outcome = replace(outcome, seconds=time.monotonic() - started)
            if outcome.symptom == "crash" and isinstance(self.launcher, InProcessLauncher):
                raise DeviceLost(variation, outcome)
            return self._confirmed(outcome, bundle) if outcome.status == "fail" and not is_example else outcome
        except InputError:
            if is_example:
                raise
            return Outcome(status="invalid")

    def _check_golden(self, bundle: Bundle) -> None:
        for target in bundle.outputs.values():
            values = widened(target.value.load())
            if not values.size or np.isnan(values).any() or (np.isinf(values).any() and not self.example.has_infinity):
                raise InputError("a result is empty or not finite")
            if target.fault:
                raise InputError("the reference itself overflows or loses its digits")

    def _launch(self, bundle: Bundle, is_poisoned: bool) -> Outcome:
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

    def _launch_with_files(self, bundle: Bundle, judging: JudgeOptions | None = None) -> Outcome:
        """A command refuses a variation with an exit status. A signal, a hang or a fault on the device is a finding."""
        folder = self.work / "launch"
        options = RunOptions(work=self.work, judge=judging or JudgeOptions())
        run = run_case(bundle.case, self.launcher, options, built=bundle, folder=folder)
        shutil.rmtree(folder, ignore_errors=True)  # A case that is refused early has none.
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

    def _confirmed(self, outcome: Outcome, bundle: Bundle) -> Outcome:
        """These checks cost too much for each launch. Raises InputError if the variation is not fair after all."""
        if bundle.case.operator.is_function:
            fair_recording(bundle)
        # A fixed tolerance was chosen for the example, and may not suit other sizes and scales.
        is_fixed = any(bundle.tolerance_of(name).rule not in ("bound", "exact") for name in bundle.outputs)
        is_judged = outcome.run is not None and outcome.run.error is None
        if is_fixed and is_judged and not self._fails_too(outcome, bundle, {"rule": "bound"}):
            return replace(outcome, status="pass")
        return outcome

    def _is_narrow_arithmetic(self, outcome: Outcome) -> bool:
        """Whether it passes once the kernel may round each step to the 16 bits of its inputs.

        A kernel that does so often passes the example, and is then just outside the bound at some other shapes.
        """
        assert outcome.bundle is not None
        case = outcome.bundle.case
        narrow = {spec.dtype for spec in case.input_specs.values()} & {"float16", "bfloat16"}
        if not narrow or case.precision.compute:
            return False
        wider = replace(case, precision=replace(case.precision, compute=min(narrow)))
        inputs = {name: outcome.bundle.inputs[name].load() for name in case.input_specs}
        try:
            return not self._fails_too(outcome, _built(wider, inputs), {})
        except InputError:  # The operator declares its own bound.
            return False

    def _fails_too(self, outcome: Outcome, bundle: Bundle, settings: dict[str, Any]) -> bool:
        """Judge the same launch in another way. A command's results are not kept, so it is launched again."""
        judging = JudgeOptions(explain=False, settings=settings)
        if outcome.results is None:
            return self._launch_with_files(bundle, judging).status == "fail"
        return _judged(bundle, outcome.results, judging).mismatched


def fair_recording(bundle: Bundle) -> Recording:
    """Raises InputError unless the reference's own run stays far from overflow, keeps its digits and passes."""
    recording = Reference(bundle.case).outputs(bundle.input_arrays()).recording
    assert recording is not None
    _check_its_steps(recording)
    own = {name: bundle.as_written(name, widened(values)) for name, values in recording.own.items()}
    has_fault = any(target.fault for target in bundle.outputs.values())
    if has_fault or _judged(bundle, Results(own, {}), JudgeOptions(explain=False)).mismatched:
        raise InputError("the reference's own run does not pass")
    return recording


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


def _wrong_results(outcome: Outcome) -> list[TensorResult]:
    judgement = outcome.run.judgement if outcome.run and outcome.symptom == "mismatch" else None
    return [tensor.result for tensor in judgement.failed] if judgement else []


def _is_marginal(outcome: Outcome) -> bool:
    figures = [result.statistics for result in _wrong_results(outcome)]
    return bool(figures) and all(
        one.limit_used < CLEAR_FAILURE and not one.nan and one.inf == one.expected_inf for one in figures
    )


def _is_underflow(outcome: Outcome) -> bool:
    """A kernel that multiplies in another order loses other digits at the low end of float32."""
    worst = [result.worst for result in _wrong_results(outcome)]
    return bool(worst) and all(one and 0 < abs(one.actual) + abs(one.expected) < SMALLEST_SAFE for one in worst)


def _check_its_steps(recording: Recording) -> None:
    """A kernel may work in another order, so a value near the end of its dtype could overflow there.

    Numbers that the reference writes down itself, such as the least float for a mask, do not count. A NaN that is
    compared shows that the formula has broken down, even if its gradient is finite.
    """
    written = [np.abs(widened(step.value)).max(initial=0) for step in recording.graph.constants()]
    mask = min((float(size) for size in written if size > 1e4), default=np.inf) / 2

    def check(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> Any:
        if step.name in ("lt", "le", "gt", "ge") and any(np.isnan(values).any() for values in operands):
            raise InputError("a NaN decides a branch")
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
