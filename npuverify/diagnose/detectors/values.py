"""What the wrong values themselves show: a fill, a limit, NaN, the raw input, or a factor or an addend."""

from collections.abc import Iterator

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.diagnose.evidence import MOSTLY_WRONG, Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.samples import MIN_PART, Sample, spread

COMMON_FILLS = (0xFF, 0xCD, 0xCC, 0xAA, 0xEE, 0x7F, 0xA5, 0x5A)  # Harnesses and allocators fill memory with these.
MIN_NONFINITE = 0.5
COMMON_VALUE = 0.05  # If so many expected values are one value, it is natural for a wrong result too.
SPARSE = 0.75  # If so many are, the others may be stored wherever some indices say.
MAX_MIXING = 0.1  # A fill gives way to other wrong values no more often than this.
MIN_DISTINCT = 8  # One constant must stand in for so many expected values, before it is taken for a fill.
MIN_INSIDE = 8  # Without so many right elements within a limit, the limit may as well be a fill.
SCREENED = 256  # So many wrong elements are tried first, since to try all may read a whole input.

STANDARD_ERRORS = 4  # An estimate may be so far from the truth.
MAX_CORRELATION = 0.35  # An unrelated addend has less with the expected value, however few the elements are.
MAX_DIGITS = 6  # Nobody types a constant with more.
ROWS_TRIED = 24
MAX_ROW_READ = 1 << 12
MAX_COLUMN_INPUTS = 2  # These are a gain and a bias.


def unwritten(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    bits = np.where(wrong.actual == 0, 0, wrong.raw.view(f"u{wrong.raw.itemsize}"))  # -0 counts as zero.
    patterns, counts = np.unique(bits, return_counts=True)
    commonest = patterns[counts.argmax()]
    shown = bits == commonest
    value = float(wrong.actual[shown][0])
    if shown.mean() < MIN_PART or not np.isfinite(wrong.expected[shown]).any() or _is_computed(evidence, value, shown):
        return None
    if value == 0:
        whole_dump = bool(shown.all()) and evidence.share > MOSTLY_WRONG and not evidence.background.actual.any()
        says = f"never written ({'the whole dump is' if whole_dump else 'still'} zero)"
        return Cause.of(shown, Kind.NEVER_WRITTEN, says)
    if (byte := _fill_byte(evidence, int(commonest), value)) is not None:
        doubt = f", unless {int(wrong.raw[shown][0])} was written" if evidence.dtype.is_whole else ""
        says = f"never written (still the 0x{byte:02X} fill{doubt})"
        return Cause.of(shown, Kind.NEVER_WRITTEN, says, old_contents=True)
    if np.isfinite(value) and len(np.unique(wrong.expected[shown])) >= MIN_DISTINCT:
        says = f"all hold {value:.6g}, as if never written"
        return Cause.of(shown, Kind.NEVER_WRITTEN, says, old_contents=True, is_symptom=True)
    return None


def _is_computed(evidence: Evidence, value: float, shown: np.ndarray) -> bool:
    """Whether right results often have this value too, as after a ReLU, and it is mixed in with other values."""
    is_natural = evidence.background.expected == value
    is_few_valued = evidence.wrong.typical.is_few_valued
    may_be_saturated = evidence.dtype.is_whole and value != 0 and value in evidence.dtype.whole_range
    if is_natural.mean() < COMMON_VALUE and not (is_few_valued and is_natural.any()) and not may_be_saturated:
        return False
    changes = np.count_nonzero(shown[1:] != shown[:-1])
    if shown.mean() < NEARLY_ALL and changes > MAX_MIXING * len(shown):
        return True
    may_be_scattered = evidence.is_added_to or (is_natural.mean() > SPARSE and not is_few_valued)
    return not may_be_scattered and evidence.background[~is_natural].is_scattered(evidence.shape)


def _fill_byte(evidence: Evidence, pattern: int, value: float) -> int | None:
    """Returns the byte that this bit pattern repeats, if it is a common fill."""
    dtype = evidence.stored_dtype
    if dtype.is_encoded:  # Its bits in memory are not the device's, so only a NaN tells.
        return dtype.unwritten if np.isnan(value) else None
    first, *others = pattern.to_bytes(evidence.wrong.raw.itemsize, "little")
    return first if first in COMMON_FILLS and all(byte == first for byte in others) else None


def clamped(evidence: Evidence) -> Cause | None:
    """Values beyond a limit hold that limit, and those within it are right."""
    wrong = evidence.wrong
    own = evidence.dtype.format  # An integer's own limit, such as 255, is a common fill.
    largest = own.largest if own else None
    limits = []
    shown = np.zeros(len(wrong), bool)
    for side in (-1, 1):
        falls_short = np.isfinite(wrong.actual) & (side * wrong.expected > side * wrong.actual)
        if not falls_short.any():
            continue
        limit = side * float(np.max(side * wrong.actual[falls_short]))
        holds_it = falls_short & (wrong.actual == limit)
        if abs(limit) == largest or _acts_as_limit(evidence, wrong[holds_it], side):
            limits.append(limit)
            shown |= holds_it
    if shown.mean() < NEARLY_ALL:
        return None
    says = f"values beyond {' and '.join(f'{limit:.6g}' for limit in limits)} hold that limit"
    if all(abs(limit) == largest for limit in limits):
        advice = "If the launch is meant to saturate, add `tolerance: {saturate: true}` to the case."
        return Cause.of(shown, Kind.CLAMPED, f"{says}, as when a cast saturates", advice)
    return Cause.of(shown, Kind.CLAMPED, f"{says}, as if clamped", is_symptom=True)


def _acts_as_limit(evidence: Evidence, holding: Sample, side: int) -> bool:
    """Whether these wrong elements lie among right ones, of which none is beyond the value that they hold."""
    if len(np.unique(holding.expected)) < 2:
        return False
    around = evidence.background.around(holding)
    beyond = side * (around.actual[~around.wrong] - holding.actual[0])
    return bool(np.count_nonzero(beyond < 0) >= MIN_INSIDE and not (beyond > 0).any())


def nonfinite(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    is_fill = wrong.raw.view(np.uint8).reshape(len(wrong), -1).min(axis=1) == evidence.dtype.unwritten
    shown = ~np.isfinite(wrong.actual) & ~is_fill
    if shown.any() and (fill := unwritten(evidence)) and fill.shown_by is not None:
        shown &= ~fill.shown_by  # Other fills may read as NaN too.
    row = wrong.index // (evidence.shape[-1] if len(evidence.shape) > 1 else 1)
    with_zeros = shown | ((wrong.actual == 0) & np.isin(row, row[shown]))
    if with_zeros.mean() >= NEARLY_ALL and (with_zeros != shown).any():
        says = "NaN or Inf with zeros in the rest of their rows, as when a row is divided by a sum that has overflowed"
        return Cause.of(with_zeros, Kind.NONFINITE, says)
    if shown.mean() >= MIN_NONFINITE:
        values = wrong.actual[shown]
        names = " and ".join(name for name, test in (("NaN", np.isnan), ("Inf", np.isinf)) if test(values).any())
        expected = "a finite value" if np.isfinite(wrong.expected[shown]).all() else "another value"
        doubt = ", either computed or left in an output that was filled with NaN" * (names == "NaN")
        return Cause.of(shown, Kind.NONFINITE, f"{names} where {expected} is expected{doubt}")
    shown = np.isfinite(wrong.actual) & ~np.isfinite(wrong.expected)
    if shown.mean() >= MIN_NONFINITE:
        says = "finite where NaN or Inf should have come through, as if saturated or masked"
        return Cause.of(shown, Kind.NONFINITE, says, is_symptom=True)
    return None


def raw_input(evidence: Evidence) -> Cause | None:
    """Each wrong element holds an input's element of the same position."""
    wrong, first = evidence.wrong, evidence.wrong[:SCREENED]
    for name, source in evidence.aligned_inputs.items():
        if not evidence.is_sampled or first.fits(source.take(first.index).astype(np.float64)).any():
            values = source.take(wrong.index).astype(np.float64)
            if wrong.is_explained_by(values, in_part=True):
                says = f"the values of input {name}, unchanged"
                return Cause.of(wrong.fits(values), Kind.STEP_MISSING, says, is_symptom=True)
    return None


def faulty_terms(evidence: Evidence) -> Cause | None:
    fault = evidence.term_fault
    if fault is None:
        return None
    # With all of its terms missing, an element was simply never written.
    if fault.kind is Kind.TERM_MISSING and (hole := unwritten(evidence)) and hole.explains >= NEARLY_ALL * fault.share:
        return None
    return Cause(fault.kind, fault.says, explains=fault.share, is_from_terms=True)


def scaled(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    factor = _shortest_median(wrong.actual / wrong.expected)
    if not factor or not wrong.is_explained_by(factor * wrong.expected, fitted=1):
        return None
    shown = wrong.fits(factor * wrong.expected)
    if round(factor, 3) == 2:
        return Cause.of(shown, Kind.TERM_DOUBLED, "twice the expected value, as if added twice", is_symptom=True)
    says = "right values with the sign flipped" if factor == -1 else f"right values, scaled by {factor:.6g}"
    return Cause.of(shown, Kind.SCALED, says, is_symptom=True)


def constant_added(evidence: Evidence) -> Cause | None:
    wrong, background = evidence.wrong, evidence.background
    addend = _shortest_median(wrong.residual)
    if not wrong.is_explained_by(wrong.expected + addend, fitted=1):
        return None
    would_show = background.wrong | ~background.fits(background.expected + addend)
    if not evidence.is_added_to and background[would_show].is_scattered(evidence.shape):
        return None  # Old contents do not depend on the data.
    says = f"the expected value plus {addend:.6g}, as if added onto old contents"
    return Cause.of(wrong.fits(wrong.expected + addend), Kind.ACCUMULATED, says, old_contents=True, is_symptom=True)


def _shortest_median(estimates: np.ndarray) -> float:
    """Gives their median no more digits than they can tell apart: 2 rather than 2.00574 for a few bfloat16 values."""
    estimates = estimates[np.isfinite(estimates)]
    if not len(estimates):
        return np.nan
    doubt = min(STANDARD_ERRORS / np.sqrt(len(estimates)), 1)
    low, median, high = np.quantile(estimates, [(1 - doubt) / 2, 0.5, (1 + doubt) / 2])
    shortened = (float(f"{median:.{digits}g}") for digits in range(1, MAX_DIGITS + 1))
    return next((number for number in shortened if low <= number <= high), float(median))


def row_factors(evidence: Evidence) -> Cause | None:
    """Each row has one factor, as when a normalisation gets its row's sum, mean or variance wrong."""
    if evidence.is_region or len(evidence.shape) < 2 or not evidence.dtype.is_float:
        return None
    width = evidence.shape[-1]
    rows = list(_wrong_rows(evidence))
    # A wrong mean adds a constant to a row, or a multiple of an input that has one value for each column.
    columns = [x for x in evidence.context.inputs.values() if x.size == width and dtype_of(x.dtype).is_float]
    offsets = [np.ones(width), *(x.load().astype(np.float64).reshape(-1) for x in columns[:MAX_COLUMN_INPUTS])]
    for patterns in (np.empty(0), np.nan_to_num(offsets, posinf=0, neginf=0)) if rows else ():
        bases = [np.column_stack([row.expected, *(one[row.index % width] for one in patterns)]) for row in rows]
        numbers = np.array([_least_squares(row, basis) for row, basis in zip(rows, bases)])
        predicted = np.concatenate([basis @ fitted for basis, fitted in zip(bases, numbers)])
        tested, factors = Sample.joined(rows), numbers[:, 0]
        if tested.fits(predicted).mean() < NEARLY_ALL or np.abs(factors).min() < np.finfo(np.float32).eps:
            continue
        if tested[tested.wrong].is_explained_by(predicted[tested.wrong], fitted=numbers.size):
            return _row_cause(factors, has_offset=len(patterns) > 0, is_small=evidence.small_error is not None)
    return None


def _wrong_rows(evidence: Evidence) -> Iterator[Sample]:
    """Yields some rows with wrong elements, each with its right ones. Of a long row it takes only a part."""
    width, index = evidence.shape[-1], evidence.wrong.finite().index
    _, firsts = np.unique(index // width, return_index=True)
    for first_wrong in index[firsts[spread(len(firsts), ROWS_TRIED)]].tolist():
        row_start = first_wrong // width * width
        start = max(row_start, first_wrong - MAX_ROW_READ // 2)
        yield evidence.span(start, min(row_start + width, start + MAX_ROW_READ)).finite()


def _least_squares(row: Sample, basis: np.ndarray) -> np.ndarray:
    weights = np.nan_to_num(1 / (row.limit + row.spacing), posinf=0).clip(max=1 / np.finfo(np.float32).tiny)
    weights /= weights.max(initial=0) or 1
    return np.linalg.lstsq(basis * weights[:, None], row.actual * weights, rcond=None)[0]


def _row_cause(factors: np.ndarray, *, has_offset: bool, is_small: bool) -> Cause:
    span = " to ".join(dict.fromkeys([f"{factors.min():.6g}", f"{factors.max():.6g}"]))
    says = f"right values but for one factor{' and one offset' * has_offset} in each row (times {span})"
    advice = "Print what one row is scaled by, and check the length, mask and padding of the reduction behind it."
    may_be_rounding = is_small and bool(factors.min() < 1 < factors.max())
    if may_be_rounding:
        advice = (
            "Print what one row is scaled by, beside the reference's value. A 16-bit sum or an approximate Rsqrt "
            "gives such factors, but so does a bug, such as a variance that is the difference of two large terms."
        )
    kind = Kind.UNKNOWN if has_offset else Kind.SCALED  # Several numbers for each row describe, and explain nothing.
    return Cause(kind, says, advice, is_symptom=True, may_be_rounding=may_be_rounding)


def unexplained(evidence: Evidence) -> Cause:
    """Describes the errors where no cause reproduces them."""
    wrong = evidence.wrong.finite()
    if evidence.small_error:
        size = f"small errors (about {evidence.small_error:.1e} of the values),"
    else:
        size = "wrong values," + (f" typically off by {np.median(np.abs(wrong.residual)):.3g}," if len(wrong) else "")
    if not (evidence.is_added_to and len(wrong) > 1 and _may_be_old_contents(evidence, wrong)):
        return Cause(Kind.UNKNOWN, f"{size} of no known pattern")
    says = f"{size} of no known pattern. Cores add to this output, so its old contents may have survived"
    return Cause(Kind.UNKNOWN, says, old_contents=True)


def _may_be_old_contents(evidence: Evidence, wrong: Sample) -> bool:
    """Whether the errors fill a range, and are a part of the dump. Missing terms are a part of the golden instead."""
    around = evidence.background.around(wrong)
    with_golden, with_dump = np.corrcoef([wrong.residual, wrong.expected, wrong.actual])[0, 1:]
    doubt = STANDARD_ERRORS / np.sqrt(len(wrong))
    is_unrelated = abs(with_golden) < min(MAX_CORRELATION, doubt) and with_dump > max(2 * abs(with_golden), doubt / 2)
    return bool(is_unrelated and around.wrong.sum() >= NEARLY_ALL * len(around))
