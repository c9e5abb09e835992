"""Right values that were rounded more than they should be."""

import numpy as np

from npuverify.core.dtypes import BFLOAT16, FLOAT16, HF32, DType, FloatFormat
from npuverify.diagnose import observations
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Kind
from npuverify.diagnose.hypothesis import NEARLY_ALL, Hypothesis, shown_by
from npuverify.diagnose.strewn import are_strewn

NARROW_FORMATS = {"bfloat16": BFLOAT16, "float16": FLOAT16, "HF32": HF32}  # the narrowest first
MAX_TYPICAL_ERROR = 2.0**-7  # relative: one step of bfloat16, the coarsest type that kernels compute in
MAX_HIGH_ERROR = 2.0**-5  # for all but the worst few
HIGH_QUANTILE = 0.98
OWN_ROUNDINGS = 4  # an error of this many roundings is still at the level of the tensor's own dtype
BFLOAT16_SIZED = (
    2.0**-11.5
)  # a typical error above this is too large for one rounding to float16, but not for a sum in it
FLOAT32_SIZED = 2.0**-16  # one rounding to float16 or HF32 typically gives four times this, or more
FLOAT64_SIZED = 2.0**-32
MAX_CAST_BITS = 16  # a wider result is not cast down from anything
MIN_TRUNCATED = 12  # so many errors go the same way by chance once in 2,000 dumps
MIN_TRUNCATED_VALUES = 3  # a limit that is off by one changes only one expected value at each end
MAX_TRUNCATED_SHARE = 0.75  # truncating gives the nearest value half of the time
STEP_MARGIN = 0.05  # for the error that a value had before the cast
ALL_BUT_TIES = 0.98


def narrowed(evidence: Evidence) -> Hypothesis | None:
    """Each value is the right one, as a narrower type holds it."""
    wrong = evidence.wrong
    own = evidence.dtype.format
    if own is None:
        return None
    for name, narrow in NARROW_FORMATS.items():
        if narrow.fraction_bits >= own.fraction_bits:
            continue
        is_held = wrong.actual % _spacing(wrong.actual, narrow) == 0
        is_close = np.abs(wrong.residual) <= wrong.limit + _spacing(wrong.expected, narrow)
        shown = is_held & is_close & wrong.is_finite
        if shown.mean() >= NEARLY_ALL:
            return shown_by(shown, Kind.ROUNDED, observations.RoundedThrough(name))
    return None


def truncated(evidence: Evidence) -> Hypothesis | None:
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
    directions = {False: np.abs(wrong.actual) < np.abs(wrong.expected), True: wrong.actual < wrong.expected}
    for downwards, goes_that_way in directions.items():
        if goes_that_way.mean() >= ALL_BUT_TIES:
            return shown_by(goes_that_way & within_a_step, Kind.ROUNDED, observations.Truncated(downwards, to_whole))
    return None


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def rounding_sized(evidence: Evidence) -> Hypothesis | None:
    typical = rounding_error(evidence)
    dtype = evidence.dtype
    if typical is None or dtype.format is None:
        return None
    if evidence.comparison.tolerance.rule != "bound" and typical < OWN_ROUNDINGS * dtype.format.unit:
        return Hypothesis(kind=Kind.ROUNDED, observation=observations.OwnRounding(dtype.name), is_tested=False)
    seen = observations.SmallErrors(typical, _formats_of(typical, dtype))
    return Hypothesis(kind=Kind.ROUNDED, observation=seen, is_tested=False)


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


def _formats_of(error: float, dtype: DType) -> tuple[str, ...]:
    """Those whose rounding gives a relative error of this size."""
    if error < FLOAT64_SIZED:
        return ("float64",)
    if error < FLOAT32_SIZED:
        return ("float32",)
    if dtype.is_float and dtype.bits <= MAX_CAST_BITS:
        return (dtype.name,)
    return ("bfloat16", "float16") if error > BFLOAT16_SIZED else ("float16", "HF32")


def _spacing(values: np.ndarray, float_format: FloatFormat) -> np.ndarray:
    _, exponent = np.frexp(np.maximum(np.abs(values), float_format.smallest_normal))
    return np.ldexp(float_format.unit, exponent)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if len(values) else 0.0
