"""Values that nothing has computed: memory that was never written, a limit, NaN or Inf, and the raw input."""

import numpy as np

from npuverify.core.dtypes import dtype_of
from npuverify.diagnose.evidence import MOSTLY_WRONG, Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.sample import Sample
from npuverify.diagnose.strewn import are_strewn

COMMON_FILLS = (0xFF, 0xCD, 0xCC, 0xAA, 0xEE, 0x7F, 0xA5, 0x5A)  # what harnesses and allocators fill memory with
MIN_UNWRITTEN = 1 / 3  # of the wrong elements: a wrong offset leaves a hole in one place and damage in another
MIN_NONFINITE = 0.5  # of the wrong elements
COMMON_VALUE = 0.05  # of the expected values
SPARSE = 0.75  # of the expected values. The rest may be stored wherever some indices say
MAX_MIXING = 0.1  # changes between the fill and other wrong values, for each wrong element
SCREENED = 256  # wrong elements that are tried first, since trying all may read a whole input
LARGE = 1 << 22  # elements, from which on an input is only read if those first ones fit
MIN_INSIDE = 8  # right elements within a limit, without which it may as well be a fill
MIN_DISTINCT = 8  # expected values that one constant must stand in for, before it is taken for a fill


def unwritten(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    bits = np.where(wrong.actual == 0, 0, wrong.raw.view(f"u{wrong.raw.itemsize}"))  # -0 counts as zero
    patterns, counts = np.unique(bits, return_counts=True)
    commonest = patterns[counts.argmax()]
    shown = bits == commonest
    if shown.mean() < MIN_UNWRITTEN or not np.isfinite(wrong.expected[shown]).any():
        return None
    value = float(wrong.actual[shown][0])

    if _is_computed(evidence, value, shown):
        return None
    if value == 0:
        whole_dump = bool(shown.all()) and evidence.share > MOSTLY_WRONG and not evidence.background.actual.any()
        return Cause.of(
            shown, Kind.NEVER_WRITTEN, f"never written ({'the whole dump is' if whole_dump else 'still'} zero)"
        )
    byte = _fill_byte(evidence, int(commonest), value)
    if byte is not None:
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
    is_few_valued = evidence.matcher.is_few_valued
    may_be_saturated = evidence.dtype.is_whole and value != 0 and value in evidence.dtype.whole_range
    if is_natural.mean() < COMMON_VALUE and not (is_few_valued and is_natural.any()) and not may_be_saturated:
        return False
    changes = np.count_nonzero(shown[1:] != shown[:-1])
    if shown.mean() < NEARLY_ALL and changes > MAX_MIXING * len(shown):
        return True
    may_be_scattered = evidence.is_added_to or (is_natural.mean() > SPARSE and not is_few_valued)
    return not may_be_scattered and are_strewn(evidence, ~is_natural)


def _fill_byte(evidence: Evidence, pattern: int, value: float) -> int | None:
    """The byte that this bit pattern repeats, if it is a common fill."""
    dtype = evidence.stored_dtype
    if dtype.is_encoded:  # its bits in memory are not the device's, so only a NaN tells
        return dtype.unwritten if np.isnan(value) else None
    first, *others = pattern.to_bytes(evidence.wrong.raw.itemsize, "little")
    if first in COMMON_FILLS and all(byte == first for byte in others):
        return first
    return None


def clamped(evidence: Evidence) -> Cause | None:
    """Values beyond a limit hold that limit, and those within it are right."""
    wrong = evidence.wrong
    limits = []
    shown = np.zeros(len(wrong), bool)
    for side in (-1, 1):
        falls_short = np.isfinite(wrong.actual) & (side * wrong.expected > side * wrong.actual)
        if not falls_short.any():
            continue
        limit = side * float(np.max(side * wrong.actual[falls_short]))
        holds_it = falls_short & (wrong.actual == limit)
        if limit in _dtype_limits(evidence) or _acts_as_limit(evidence, wrong[holds_it], side):
            limits.append(limit)
            shown |= holds_it
    if shown.mean() < NEARLY_ALL:
        return None
    says = f"values beyond {' and '.join(f'{limit:.6g}' for limit in limits)} hold that limit"
    if all(limit in _dtype_limits(evidence) for limit in limits):
        advice = "If the launch is meant to saturate, add `tolerance: {saturate: true}` to the case."
        return Cause.of(shown, Kind.CLAMPED, f"{says}, as when a cast saturates", advice)
    return Cause.of(shown, Kind.CLAMPED, f"{says}, as if clamped", is_symptom=True)


def _dtype_limits(evidence: Evidence) -> tuple[float, ...]:
    """Only those of a float: an integer's limit, such as 255, is a common fill."""
    own = evidence.dtype.format
    return (-own.largest, own.largest) if own else ()


def _acts_as_limit(evidence: Evidence, holding: Sample, side: int) -> bool:
    """Whether these wrong elements are strewn among right ones, of which none is beyond the value that they hold."""
    if len(np.unique(holding.expected)) < 2:
        return False
    background = evidence.background
    between = (background.index > holding.index[0]) & (background.index < holding.index[-1])
    beyond = side * (background.actual[between & ~background.wrong] - holding.actual[0])
    return bool(np.count_nonzero(beyond < 0) >= MIN_INSIDE and not (beyond > 0).any())


def overflow_in_row(evidence: Evidence) -> Cause | None:
    """Where one term of a row overflows, dividing by the row's sum gives a NaN there and zeros elsewhere."""
    wrong = evidence.wrong
    shape = evidence.target.spec.shape
    is_fill = wrong.raw.view(np.uint8).reshape(len(wrong), -1).min(axis=1) == evidence.dtype.unwritten
    overflowed = ~np.isfinite(wrong.actual) & ~is_fill
    is_zero = wrong.actual == 0
    if len(shape) < 2 or not overflowed.any() or not is_zero.any():
        return None
    row = wrong.index // shape[-1]
    shown = overflowed | (is_zero & np.isin(row, row[overflowed]))
    if shown.mean() < NEARLY_ALL:
        return None
    says = "NaN or Inf with zeros in the rest of their rows, as when a row is divided by a sum that has overflowed"
    return Cause.of(shown, Kind.NONFINITE, says)


def nonfinite(evidence: Evidence) -> Cause | None:
    wrong = evidence.wrong
    shown = ~np.isfinite(wrong.actual)
    fill = unwritten(evidence) if shown.any() else None
    if fill is not None and fill.shown_by is not None:
        shown &= ~fill.shown_by  # the 0xFF fill reads as NaN, but was not computed
    if shown.mean() >= MIN_NONFINITE:
        values = wrong.actual[shown]
        names = " and ".join(name for name, test in (("NaN", np.isnan), ("Inf", np.isinf)) if test(values).any())
        expected = "a finite value" if np.isfinite(wrong.expected[shown]).all() else "another value"
        says = f"{names} where {expected} is expected"
        if names == "NaN":
            says += ", either computed or left in an output that was filled with NaN"
        return Cause.of(shown, Kind.NONFINITE, says)
    shown = np.isfinite(wrong.actual) & ~np.isfinite(wrong.expected)
    if shown.mean() >= MIN_NONFINITE:
        says = "finite where NaN or Inf should have come through, as if saturated or masked"
        return Cause.of(shown, Kind.NONFINITE, says, is_symptom=True)
    return None


def raw_input(evidence: Evidence) -> Cause | None:
    """Each wrong element holds an input's element of the same position."""
    size = evidence.target.spec.size
    wrong = evidence.wrong
    for name, source in evidence.context.inputs.items():
        if source.size != size or evidence.is_region or dtype_of(source.dtype).is_complex:
            continue
        if size >= LARGE:
            first = wrong[:SCREENED]
            if not np.any(source.take(first.index).astype(np.float64) == first.actual):
                continue
        fits = evidence.matcher.fits(source.take(wrong.index).astype(np.float64))
        if evidence.matcher.is_significant(fits):
            return Cause.of(fits, Kind.STEP_MISSING, f"the values of input {name}, unchanged", is_symptom=True)
    return None
