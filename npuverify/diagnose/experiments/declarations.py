"""A dump that would pass if its case declared more under `precision`."""

from dataclasses import replace

from npuverify.core.dtypes import FLOAT32
from npuverify.core.precision import Precision
from npuverify.diagnose import observations
from npuverify.diagnose.detectors.rounding import rounding_error
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Kind
from npuverify.diagnose.hypothesis import Hypothesis

# A later group is only tried if nothing in an earlier one is enough.
DECLARATIONS: tuple[tuple[Precision, ...], ...] = (
    (
        Precision(accumulate="float16"),
        Precision(compute="float16"),
        Precision(matmul="hf32"),
        Precision(approximate=("rsqrt",)),
        Precision(approximate=("reciprocal",)),
    ),
    (Precision(accumulate="bfloat16"), Precision(compute="bfloat16")),
    (Precision(formula="rearranged"),),
)
FOR_FLOAT64 = (Precision(compute="float32"),)  # Any other `compute` would also allow this, so it is tried first.
MIN_LIMIT_USED = 0.02  # by the worst element. A declaration that allows far more than is seen does not explain it.
MAX_LOOSER = 8  # times the tightest declaration. One that is looser still is not worth naming beside it.


def within_precision(evidence: Evidence) -> Hypothesis | None:
    """The declaration must make every output of the case pass."""
    lab = evidence.lab
    if lab is None or evidence.comparison.tolerance.rule != "bound" or rounding_error(evidence) is None:
        return None
    declared = evidence.context.precision
    own = evidence.dtype.format
    is_wide = own is not None and own.unit < FLOAT32.unit and declared.compute is None
    for group in (FOR_FLOAT64, *DECLARATIONS) if is_wide else DECLARATIONS:
        tried = {wider: lab.limit_used_under(wider) for more in group if (wider := _joined(declared, more)) != declared}
        limit_used = {wider: used for wider, used in tried.items() if used is not None and used >= MIN_LIMIT_USED}
        if limit_used:
            least = max(limit_used.values()) / MAX_LOOSER
            close_enough = [wider for wider, used in limit_used.items() if used >= least]
            tightest_first = sorted(close_enough, key=lambda wider: -limit_used[wider])
            return Hypothesis(kind=Kind.ROUNDED, observation=observations.WithinPrecision(tuple(tightest_first)))
    return None


def _joined(declared: Precision, more: Precision) -> Precision:
    return replace(replace(declared, **more.declared()), approximate=declared.approximate + more.approximate)
