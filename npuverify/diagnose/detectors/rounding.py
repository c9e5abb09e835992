"""Right values that were rounded more than they should be."""

import numpy as np

from npuverify.bounds.device import spacing
from npuverify.core.precision import Precision
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.formula.operations import NARROW_FORMATS
from npuverify.diagnose.strewn import are_strewn

MAX_TYPICAL_ERROR = 2.0**-7  # relative: one step of bfloat16, the coarsest type that kernels compute in
MAX_HIGH_ERROR = 2.0**-5  # for all but the worst few
HIGH_QUANTILE = 0.98
MAX_CAST_BITS = 16  # a wider result is not cast down from anything
MIN_TRUNCATED = 12  # so many errors go the same way by chance once in 2,000 dumps
MIN_TRUNCATED_VALUES = 3  # a limit that is off by one changes only one expected value at each end
MAX_TRUNCATED_SHARE = 0.75  # truncating gives the nearest value half of the time
STEP_MARGIN = 0.05  # for the error that a value had before the cast
ALL_BUT_TIES = 0.98


def narrowed(evidence: Evidence) -> Cause | None:
    """Each value is the right one, as a narrower type holds it."""
    wrong = evidence.wrong
    own = evidence.dtype.format
    if own is None:
        return None
    for name, narrow in NARROW_FORMATS.items():
        if narrow.fraction_bits >= own.fraction_bits:
            continue
        is_held = wrong.actual % spacing(wrong.actual, narrow) == 0
        is_close = np.abs(wrong.residual) <= wrong.limit + spacing(wrong.expected, narrow)
        shown = is_held & is_close & wrong.is_finite
        if shown.mean() >= NEARLY_ALL:
            declarations = (Precision(matmul=name) if name == "HF32" else Precision(compute=name),)
            return Cause.of(
                shown, Kind.ROUNDED, f"right values, rounded through {name}", is_symptom=True, declarations=declarations
            )
    return None


def truncated(evidence: Evidence) -> Cause | None:
    """The last cast cuts bits off instead of rounding: each error is under one step, and all go the same way."""
    wrong = evidence.wrong
    dtype = evidence.dtype
    to_whole = dtype.is_whole or (_are_whole(evidence.background.expected) and _are_whole(wrong.actual))
    is_cast_down = dtype.bits <= MAX_CAST_BITS or (dtype.is_float and to_whole)
    if not is_cast_down or dtype.kind == "bool" or len(wrong) < MIN_TRUNCATED:
        return None
    if len(np.unique(wrong.expected)) < MIN_TRUNCATED_VALUES:
        return None
    background = evidence.background
    in_range = background[(background.index >= wrong.index[0]) & (background.index <= wrong.index[-1])]
    if len(in_range) and in_range.wrong.mean() > MAX_TRUNCATED_SHARE:
        return None
    step = np.maximum(evidence.spacing(wrong.expected), 1 if to_whole else 0)
    within_a_step = np.abs(wrong.residual) <= step * (1 + STEP_MARGIN)
    if within_a_step.mean() < ALL_BUT_TIES:
        return None
    if dtype.is_float and to_whole and not are_strewn(evidence, np.ones(len(background), bool)):
        return None  # it may be a count that lacks a term
    directions = {
        "towards zero": np.abs(wrong.actual) < np.abs(wrong.expected),
        "downwards": wrong.actual < wrong.expected,
    }
    for direction, goes_that_way in directions.items():
        if goes_that_way.mean() >= ALL_BUT_TIES:
            right_way = "as in the reference" if to_whole else "to nearest"
            says = f"right values, cut {direction} instead of rounded {right_way}"
            advice = "Give the last Cast the mode with which the reference rounds. CAST_RINT rounds to nearest."
            return Cause.of(goes_that_way & within_a_step, Kind.ROUNDED, says, advice, is_symptom=True)
    return None


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def stricter_than_rounding(evidence: Evidence) -> Cause | None:
    """The rule allows less than the bound does, or with no bound less than one step of the dtype."""
    wrong = evidence.wrong
    bound = evidence.target.bound
    if evidence.comparison.tolerance.rule == "bound" or evidence.dtype.format is None:
        return None
    allowed = evidence.spacing(wrong.expected) * (wrong.expected != 0) if bound is None else bound.take(wrong.index)
    if np.mean(np.abs(wrong.residual) <= allowed) < ALL_BUT_TIES:
        return None
    says = f"errors at the rounding level of {evidence.dtype.name}, which this rule does not allow"
    return Cause(Kind.ROUNDED, says, "Judge it by a rule that allows for rounding. Rule bound does, and needs a case.")


def rounding_error(evidence: Evidence) -> float | None:
    """The typical relative error of the wrong elements, if it is small enough to come from rounding."""
    wrong = evidence.wrong.finite()
    own = evidence.dtype.format
    if own is None or len(wrong) < NEARLY_ALL * len(evidence.wrong):
        return None
    scale = _rms(evidence.background.finite().expected)
    relative = np.abs(wrong.residual) / (np.abs(wrong.expected) + scale)
    typical = float(np.median(relative))
    if typical >= 1:
        return None  # next to zero, even one step is more than the value
    is_small = typical < MAX_TYPICAL_ERROR and np.quantile(relative, HIGH_QUANTILE) < MAX_HIGH_ERROR
    is_one_step = np.mean(np.abs(wrong.residual) <= evidence.spacing(wrong.expected)) >= HIGH_QUANTILE
    return typical if is_small or is_one_step else None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0
