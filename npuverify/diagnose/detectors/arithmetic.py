"""The right value, times a factor or with something added."""

import numpy as np

from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.matching import ROUNDINGS
from npuverify.diagnose.strewn import are_strewn

MIN_FOR_FACTOR = 3  # distinct values. One factor fits any one, and often two
MIN_FOR_ADDEND = 8  # elements
DOUBLING_ERROR = 1e-3  # a factor this close to 2 is taken for 2
MAX_CORRELATION = 0.35  # of an unrelated addend with the expected value, however few the elements
STANDARD_ERRORS = 4  # by which that correlation may differ from 0, and a median from the true constant
MIN_STANDARD_ERRORS = 3  # by which the addend must correlate with the dump
MAX_DIGITS = 6  # of a constant that somebody typed


def scaled(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    has_ratio = wrong.is_finite & (wrong.expected != 0)
    usable = wrong[has_ratio]
    if len(np.unique(usable.expected)) < MIN_FOR_FACTOR:
        return None
    factor = float(np.median(usable.actual / usable.expected))
    shown = evidence.matcher.fits(factor * wrong.expected)
    fitting = wrong[shown & has_ratio]
    if factor == 0 or shown.mean() < NEARLY_ALL or not len(fitting):
        return None
    factor = _shortest_median(fitting.actual / fitting.expected)
    if abs(factor - 2) < DOUBLING_ERROR:
        return Cause.of(shown, Kind.TERM_DOUBLED, "twice the expected value, as if added twice", is_symptom=True)
    says = "right values with the sign flipped" if factor == -1 else f"right values, scaled by {factor:.6g}"
    return Cause.of(shown, Kind.SCALED, says, is_symptom=True)


def constant_added(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    finite = wrong.finite()
    if len(finite) < MIN_FOR_ADDEND or not finite.expected.std():
        return None
    offset = float(np.median(finite.residual))
    shown = evidence.matcher.fits(wrong.expected + offset)
    if shown.mean() < NEARLY_ALL:
        return None
    would_show = ROUNDINGS * evidence.background.limit < abs(offset)
    if not evidence.is_added_to and are_strewn(evidence, would_show):  # old contents do not depend on the data
        return None
    says = f"the expected value plus {_shortest_median(wrong.residual[shown]):.6g}, as if added onto old contents"
    return Cause.of(shown, Kind.ACCUMULATED, says, old_contents=True, is_symptom=True)


def unrelated_added(evidence: Evidence) -> Cause | None:
    """An output that cores add to holds the expected value, with something unrelated on top throughout a range."""
    wrong = evidence.wrong.finite()
    if not evidence.is_added_to or len(wrong) < MIN_FOR_ADDEND or not wrong.expected.std():
        return None
    background = evidence.background
    in_range = background[(background.index >= wrong.index[0]) & (background.index <= wrong.index[-1])]
    if len(in_range) and in_range.wrong.mean() < NEARLY_ALL:
        return None
    correlation = np.corrcoef(wrong.residual, wrong.expected)[0, 1]
    # Terms that are missing are the mirror image: the error is then part of the expected value, and not of the dump.
    with_dump = np.corrcoef(wrong.residual, wrong.actual)[0, 1]
    is_in_the_dump = with_dump > max(2 * abs(correlation), MIN_STANDARD_ERRORS / np.sqrt(len(wrong)))
    if is_in_the_dump and abs(correlation) < min(MAX_CORRELATION, STANDARD_ERRORS / np.sqrt(len(wrong))):
        says = "the expected value plus something unrelated, as if added onto old contents"
        return Cause(Kind.ACCUMULATED, says, old_contents=True)
    return None


def _shortest_median(estimates: np.ndarray) -> float:
    """Their median, with no more digits than they can tell apart: 2 rather than 2.00574 for a few bfloat16 values."""
    median = float(np.median(estimates))
    doubt = min(STANDARD_ERRORS / np.sqrt(len(estimates)), 1)
    low, high = np.quantile(estimates, [(1 - doubt) / 2, (1 + doubt) / 2])
    shortened = (float(f"{median:.{digits}g}") for digits in range(1, MAX_DIGITS + 1))
    return next((number for number in shortened if low <= number <= high), median)
