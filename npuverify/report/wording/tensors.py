"""What was found of one tensor, in words."""

from npuverify.bounds.pattern import STRETCH
from npuverify.comparison import caveats, failures
from npuverify.comparison.tensor import TensorResult
from npuverify.core import words
from npuverify.core.tensor import Spec
from npuverify.report.verdict import TensorVerdict
from npuverify.run.judge.judgement import TensorJudgement, TilingJudgement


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
        reason=failure_text(result.failure) if result.failure else "",
        reason_is_count=isinstance(result.failure, failures.Mismatches),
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


def failure_text(failure: failures.Failure) -> str:
    match failure:
        case failures.Mismatches():
            return f"{failure.count:,} of {failure.size:,} elements are off"
        case failures.NoisySums():
            return f"the RMS of error over bound is {failure.rms:.3g}, and correct sums stay below {failure.allowed}"
        case failures.SharedError():
            return f"each element is within its bound, but {_sharing(failure)}, and rounding does not do that"
        case failures.ErrorAboveCap():
            return f"the largest error, {failure.error:.4g}, is above the cap of {failure.cap:.4g}"
        case failures.MeanErrorTooLarge():
            return f"MERE is {failure.mere:.4g}, not below {failure.threshold:.4g}"
        case failures.WorseThanThird():
            ratio = f"{failure.ratio:.3g} times that of the third implementation"
            return f"{failure.measure} is {ratio}, above {failure.allowed}"
        case failures.SmallValuesOff():
            return f"{failure.count} small values are off, against {failure.in_third} of the third's"
        case failures.NonfiniteMismatches():
            return f"{failure.count:,} NaN or Inf positions differ"
        case failures.ChangedInPlace():
            return f"it changes {words.count(failure.count, 'element')} that the reference leaves alone"


def _sharing(failure: failures.SharedError) -> str:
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
            return f"rule {rule} passes it, but rule bound disagrees: {failure_text(caveat.failure)}"
