"""One factor for each row, as when a normalisation gets its row's sum, mean or variance wrong."""

from dataclasses import dataclass

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.diagnose.detectors.rounding import rounding_error
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.matching import MAX_ERROR_LEFT, ROUNDINGS
from npuverify.diagnose.sample import Sample, sample_span, spread
from npuverify.diagnose.strewn import are_strewn

ROWS_TRIED = 24
MAX_ROW_READ = 1 << 12  # elements
MIN_SPARE = 3  # wrong elements in a row, beyond the numbers that are fitted to them
MAX_COLUMN_INPUTS = 2  # a gain and a bias
MIN_UNTOUCHED = 4  # right elements that a row's factor would have made wrong, for it to be only a part of the row
CLEARLY_UNTOUCHED = 4  # times its slack, by which such an element is off the fit


@dataclass(frozen=True)
class _RowFit:
    factor: float
    is_partial: bool


def row_factors(evidence: Evidence) -> Cause | None:
    shape = evidence.target.spec.shape
    if evidence.is_region or len(shape) < 2 or not evidence.dtype.is_float:
        return None
    rows = _wrong_rows(evidence)
    for offsets in (np.empty((0, shape[-1])), _offset_patterns(evidence)):
        testable = [row for row in rows if np.count_nonzero(row.wrong) > len(offsets) + MIN_SPARE]
        fits = [fit for row in testable if (fit := _fit(evidence, row, offsets))]
        if fits and len(fits) >= NEARLY_ALL * len(testable) and len(testable) >= len(rows) / 2:
            return _cause(evidence, fits, with_offset=len(offsets) > 0)
    return None


def _cause(evidence: Evidence, fits: list[_RowFit], *, with_offset: bool) -> Cause | None:
    factors = np.array([fit.factor for fit in fits])
    if (np.abs(factors) < np.finfo(np.float32).eps).any():
        return None  # nothing of the expected values is left
    is_small = factors.min() < 1 < factors.max() and rounding_error(evidence) is not None
    if any(fit.is_partial for fit in fits) and not is_small:
        if are_strewn(evidence, evidence.background.expected != 0):
            return None  # the data chooses these elements, and not a loop that stops short
        says = "a part of a row is off by one factor and the rest is right, as if a last scaling had missed that part"
        return Cause(Kind.STEP_MISSING, says, is_symptom=True)
    span = " to ".join(dict.fromkeys([f"{factors.min():.6g}", f"{factors.max():.6g}"]))
    says = f"right values but for one factor{' and one offset' if with_offset else ''} in each row (times {span})"
    advice = "Print what one row is scaled by, and check the length, mask and padding of the reduction behind it."
    kind = Kind.UNKNOWN if with_offset else Kind.SCALED  # Several numbers for each row describe, and explain nothing.
    return Cause(kind, says, advice, is_symptom=True, may_be_rounding=is_small)


def _wrong_rows(evidence: Evidence) -> list[Sample]:
    """Some rows with wrong elements, each with its right ones. Of a long row, the part from a wrong element on."""
    width = evidence.target.spec.shape[-1]
    index = evidence.wrong.index
    _, firsts = np.unique(index // width, return_index=True)
    rows = []
    for first_wrong in index[firsts[spread(len(firsts), ROWS_TRIED)]].tolist():
        row_start = first_wrong // width * width
        start = max(row_start, first_wrong - MAX_ROW_READ // 2)
        stop = min(row_start + width, start + MAX_ROW_READ)
        rows.append(sample_span(evidence.comparison, slice(start, stop)).finite())
    return rows


def _offset_patterns(evidence: Evidence) -> np.ndarray:
    """What a wrong mean adds to a row: a constant, or a multiple of an input that has one value for each column."""
    width = evidence.target.spec.shape[-1]
    patterns = [np.ones(width)]
    for source in evidence.context.inputs.values():
        if source.size == width and dtype_of(source.dtype).is_float and len(patterns) <= MAX_COLUMN_INPUTS:
            patterns.append(np.nan_to_num(source.load().astype(np.float64).reshape(-1), posinf=0, neginf=0))
    return np.array(patterns)


def _fit(evidence: Evidence, row: Sample, offsets: np.ndarray) -> _RowFit | None:
    """The least-squares factor of the row's wrong elements, if it gives nearly all of them."""
    columns = row.index % evidence.target.spec.shape[-1]
    basis = np.column_stack([row.expected, *offsets[:, columns]])
    rounding = row.limit + evidence.spacing(row.actual)
    weighted = basis[row.wrong] / rounding[row.wrong, None]
    if not np.isfinite(weighted).all() or len(np.unique(row.expected[row.wrong])) <= MIN_SPARE:
        return None
    coefficients, *_ = np.linalg.lstsq(weighted, (row.actual / rounding)[row.wrong], rcond=None)
    factor = float(coefficients[0])
    error_left = np.abs(basis @ coefficients - row.actual)
    slack = ROUNDINGS * max(1, abs(factor)) * rounding
    fits = error_left <= slack
    explains_most = np.median(error_left[row.wrong] / np.abs(row.residual[row.wrong])) <= MAX_ERROR_LEFT
    if fits[row.wrong].mean() < NEARLY_ALL or not explains_most:
        return None
    untouched = ~row.wrong & (error_left > CLEARLY_UNTOUCHED * slack)
    return _RowFit(factor, is_partial=bool(untouched.sum() >= MIN_UNTOUCHED))
