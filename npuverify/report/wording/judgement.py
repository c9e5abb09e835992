"""A judgement as the verdict that a user reads."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from npuverify.bounds.pattern import STRETCH
from npuverify.bundle.model import UntakenBranch
from npuverify.comparison import caveats, outcome
from npuverify.comparison.tensor import TensorResult
from npuverify.core import words
from npuverify.core.tensor import Spec
from npuverify.diagnose.findings import Diagnosis
from npuverify.report.verdict import CaseVerdict, TensorVerdict
from npuverify.report.wording.generated import case_warning_text
from npuverify.run.judge.judgement import (
    Judgement,
    Repeats,
    TensorJudgement,
    TilingJudgement,
    WhyNotCompared,
)

MAX_FIELDS_SHOWN = 40
WHY_NOT_COMPARED = {
    WhyNotCompared.NO_STRUCT: "this operator has no tiling struct. --tiling-header shows its fields",
    WhyNotCompared.NO_DEFINED_BYTE: "this launch defines no byte of it",
    WhyNotCompared.OTHER_SIZE: "it has {nbytes:,} bytes, which is not the size of the workspace",
    WhyNotCompared.OWN_SPLIT: "the kernel has a split of its own, so the operator's tiling does not apply",
}
OTHER_INPUTS = (
    "The host gave the kernel other inputs than the generated ones, or the kernel has changed them. "
    "If it may do that, mark them `scratch`."
)
OTHER_TILING = "The host's tiling differs from the plan, so the cores and tiles named below may not be the device's."
USERS_SPLIT = "Cores and tiles follow your own split."
OPERATORS_SPLIT = (
    "Cores and tiles follow the split in {operator}'s plan. If your kernel cuts its work another way, give `split`."
)
NO_TILING_FOR_SPLIT = "No core is named: the split uses fields of the tiling struct, and the dump has no tiling.bin."


def verdict_of(judgement: Judgement) -> CaseVerdict:
    tensors = {tensor.label: tensor_verdict(tensor) for tensor in judgement.tensors}
    tiling = [tiling_verdict(judgement.tiling)] if judgement.tiling else []
    verdict = CaseVerdict(
        name=judgement.name,
        verdict="pass" if judgement.passed else "fail",
        operator=judgement.operator,
        tensors=(*tensors.values(), *tiling),
        notes=tuple(_notes(judgement)),
        tiling=judgement.own_tiling,
        bit_identical=judgement.repeats.identical if judgement.repeats else None,
    )
    if judgement.passed:
        return verdict

    failed = [tensors[tensor.label] for tensor in judgement.failed]
    inputs = [tensor for tensor in failed if tensor.role == "input"]
    failed = [*inputs, *(struct for struct in tiling if struct.mismatches), *failed[len(inputs) :]]
    races = judgement.repeats.races if judgement.repeats else {}
    diagnosis = next(iter(races.values()), failed[0].diagnosis if failed else None)
    summary = [
        *(_repeat_lines(judgement.repeats, races) if judgement.repeats else ()),
        *_failure_lines(judgement, failed),
        *(f"This shape has hazard {hazard.id}: {hazard.message}." for hazard in judgement.hazards),
        *(f"Repeat {number} could not be judged: {why}" for number, why in judgement.lost_repeats.items()),
    ]
    suspects = diagnosis.suspects if diagnosis else ()
    return replace(verdict, summary=tuple(summary), suspects=suspects, diagnosis=diagnosis, plan=judgement.plan)


def _fields_text(values: Mapping[str, Any]) -> str:
    shown = [f"{name}={value}".replace(" ", "") for name, value in values.items()]
    if len(shown) > MAX_FIELDS_SHOWN:
        shown[MAX_FIELDS_SHOWN:] = [f"and {len(shown) - MAX_FIELDS_SHOWN:,} more"]
    return " ".join(shown)


def _repeat_lines(repeats: Repeats, races: Mapping[str, Diagnosis]) -> Iterator[str]:
    for name, diagnosis in races.items():
        yield f"{name}: {diagnosis.headline}"
    if races:
        yield f"Repeats that fail: {', '.join(map(str, repeats.failing)) or 'none on its own'}."
    elif repeats.must_be_identical and not repeats.identical:
        yield (
            f"The {repeats.count} repeats are not bit-identical, and --deterministic asks for that. They agree to "
            "within rounding, as when atomic adds land in another order."
        )


def _failure_lines(judgement: Judgement, failed: list[TensorVerdict]) -> list[str]:
    """Each tensor gets a line. The second line says what the first failure means for the others."""
    lines = []
    for tensor in failed:
        finding = tensor.diagnosis.headline if tensor.diagnosis else tensor.reason
        lines.append(f"{tensor.name}: {finding}" if judgement.operator else finding)
    if not failed:
        return lines
    first = failed[0]
    if first.role == "input":
        lines.insert(1, OTHER_INPUTS)
    elif first.role == "tiling":
        lines.insert(1, OTHER_TILING)
    elif any(tensor.role == "workspace" for tensor in judgement.tensors):
        stage = f", in stage {first.diagnosis.stage}" if first.diagnosis and first.diagnosis.stage else ""
        outputs = "" if any(tensor.role == "output" for tensor in failed) else ". The outputs are right"
        lines.insert(1, f"The first thing to go wrong is {first.name}{stage}{outputs}.")
    return lines


def _notes(judgement: Judgement) -> Iterator[str]:
    for item in judgement.not_compared:
        yield f"{item.file} was not compared: {WHY_NOT_COMPARED[item.why].format(nbytes=item.nbytes)}"
    for found in judgement.warnings:  # Many a choice only guards against a rare value, so that is no warning.
        yield "warning: " * (not isinstance(found, UntakenBranch)) + case_warning_text(found)
    if judgement.own_tiling:
        yield f"tiling.bin holds {_fields_text(judgement.own_tiling)}"
    if judgement.split_refusal:
        yield f"warning: no core can be named from the fields in tiling.bin: {judgement.split_refusal}"
    repeats = judgement.repeats
    if repeats and not repeats.races:
        alike = "are bit-identical" if repeats.identical else "agree to within rounding, but are not bit-identical"
        yield f"The {repeats.count} repeats {alike}" + (
            ", so this is no race, or one that always ends alike." if repeats.failing else "."
        )
    if judgement.passed:
        return
    if judgement.split_lacks_tiling:
        yield NO_TILING_FOR_SPLIT
    elif judgement.plan:
        yield USERS_SPLIT if judgement.plan.is_from_split else OPERATORS_SPLIT.format(operator=judgement.operator)


def tensor_verdict(tensor: TensorJudgement) -> TensorVerdict:
    result = tensor.result
    warnings = [_caveat_text(caveat, result.tolerance.rule) for caveat in result.caveats]
    if tensor.reading_doubt:
        warnings.append(tensor.reading_doubt)
    return TensorVerdict(
        name=tensor.label,
        verdict="pass" if tensor.passed else "fail",
        spec=result.spec,
        rule=_rule_text(result),
        role=tensor.role,
        file=tensor.file,
        compared=result.compared,
        mismatches=result.mismatches,
        reason=_failure_text(result.failure) if result.failure else "",
        reason_is_count=isinstance(result.failure, outcome.Mismatches),
        worst=result.worst,
        statistics=result.statistics,
        warnings=tuple(warnings),
        diagnosis=tensor.diagnosis,
        grade=result.grade,
        is_estimated=result.method == "estimated" and result.tolerance.rule == "bound",
    )


def tiling_verdict(tiling: TilingJudgement) -> TensorVerdict:
    differing = [f"{name} is {tiling.dumped[name]}, not {tiling.planned[name]}" for name in tiling.differing]
    return TensorVerdict(
        name="tiling",
        verdict="fail" if differing else "pass",
        spec=Spec("uint8", (tiling.nbytes,)),
        rule="exact",
        role="tiling",
        file=tiling.file,
        compared=len(tiling.planned),
        mismatches=len(differing),
        reason="; ".join(differing),
    )


def _failure_text(failure: outcome.Failure) -> str:
    match failure:
        case outcome.Mismatches():
            return f"{failure.count:,} of {failure.size:,} elements are off"
        case outcome.NoisySums():
            return f"the RMS of error over bound is {failure.rms:.3g}, and correct sums stay below {failure.allowed}"
        case outcome.SharedError():
            return f"each element is within its bound, but {_sharing(failure)}, and rounding does not do that"
        case outcome.ErrorAboveCap():
            return f"the largest error, {failure.error:.4g}, is above the cap of {failure.cap:.4g}"
        case outcome.MeanErrorTooLarge():
            return f"MERE is {failure.mere:.4g}, not below {failure.threshold:.4g}"
        case outcome.WorseThanThird():
            ratio = f"{failure.ratio:.3g} times that of the third implementation"
            return f"{failure.measure} is {ratio}, above {failure.allowed}"
        case outcome.SmallValuesOff():
            return f"{failure.count} small values are off, against {failure.in_third} of the third's"
        case outcome.NonfiniteMismatches():
            return f"{failure.count:,} NaN or Inf positions differ"
        case outcome.ChangedInPlace():
            return f"it changes {words.count(failure.count, 'element')} that the reference leaves alone"


def _sharing(failure: outcome.SharedError) -> str:
    error = "an offset" if failure.shape == "offset" else "a factor, or an error towards or away from zero"
    if failure.group == "tensor":
        return f"the whole tensor shares {error}"
    first = f"{failure.group} {failure.first:,}"
    if failure.group == "stretch":
        first = f"the stretch of {STRETCH} from element {failure.first * STRETCH:,}"
    others = f" (as do {failure.count - 1:,} more)" if failure.count > 1 else ""
    return f"{first} shares {error}{others}"


def _rule_text(result: TensorResult) -> str:
    is_worked_out = result.tolerance.rule == "bound" and result.method != "declared"
    return f"{result.tolerance}, {result.method}" if is_worked_out else str(result.tolerance)


def _caveat_text(caveat: caveats.Caveat, rule: str) -> str:
    match caveat:
        case caveats.NothingCompared():
            return "nothing was compared: the tensor is empty, or none of its elements is defined"
        case caveats.NanMayBeFill():
            return f"{words.count(caveat.count, 'NaN')} where NaN is expected may be 0xFF fill that was never written"
        case caveats.ZerosWouldPass():
            return f"an all-zero dump would pass under rule {rule}, so a pass proves little"
        case caveats.InputWouldPass():
            return "a kernel that leaves this input as it is would pass, so a pass proves little"
        case caveats.MostlyNan():
            return f"{caveat.share:.0%} of the expected values are NaN, so a pass proves little"
        case caveats.FarAtATie():
            return (
                f"an element is off by {caveat.error:g}. The bound allows that because of a near tie before it, and "
                "cannot tell which value is right there. If this output holds indices, declare it with `indices`"
            )
        case caveats.ManyUnderLimit():
            return (
                f"{caveat.share:.0%} of the values are smaller than their limit under rule {rule}. "
                "A zero would pass there, so a pass proves little"
            )
        case caveats.HugeErrorForgiven():
            worst = "a wrong NaN or Inf" if caveat.error is None else f"an error of {caveat.error:.3g}"
            return f"rule {rule} forgives {words.count(caveat.mismatches, 'wrong element')}, with {worst} among them"
        case caveats.ReferenceAtFault(fault="overflows"):
            return (
                "the reference is at fault: in its own dtypes it overflows, and gives NaN or Inf where its formula "
                "does not. The kernel is judged by the formula"
            )
        case caveats.ReferenceAtFault():
            return (
                "the reference is at fault: in its own dtypes it loses its digits. A kernel must give exactly the "
                "reference's values, or else those of the formula in float32"
            )
        case caveats.BoundDisagrees(failure=None):
            return f"rule {rule} fails it, but rule bound disagrees: every error is within rounding"
        case caveats.BoundDisagrees():
            assert caveat.failure is not None
            return f"rule {rule} passes it, but rule bound disagrees: {_failure_text(caveat.failure)}"
