"""Right values that were rounded more than they should be, and the `precision` line that would allow that."""

import json
from dataclasses import replace

import numpy as np

from npuverify.bounds.device import is_held, nearest, spacing
from npuverify.core.dtypes import FLOAT32, FloatFormat, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.precision import Precision
from npuverify.diagnose.evidence import ALL_BUT_OUTLIERS, Evidence
from npuverify.diagnose.findings import Cause, Kind
from npuverify.diagnose.formula.numerics import NARROW_FORMATS
from npuverify.diagnose.samples import MIN_MIXED, Sample

MAX_CAST_BITS = 16  # A wider result is not cast down from anything.
MAX_TRUNCATED = 0.75  # To cut bits off gives the nearest value half of the time.

# A later group is only tried if nothing in an earlier one is enough.
DECLARATIONS: tuple[tuple[Precision, ...], ...] = (
    (Precision(compute="float32"),),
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
MIN_LIMIT_USED = 0.02  # A declaration that allows far more than the worst error does not explain it.
MAX_LOOSER = 8  # One that is so many times looser than the tightest is not worth naming beside it.
BUDGET = 12_000_000  # It counts the elements of the inputs and the output, over all declarations that are tried.
ESTIMATE_WORK = 6  # A bound from noisy runs takes so many times longer.
FAR_BEYOND = 30  # An error of so many times the bound needs more evidence that it is noise.
MIN_STRUCK = 0.75  # Such noise makes this share of the elements wrong.
MAX_ONE_SIDED = 0.9  # This limits the mean of its signs.
MAX_SORTED = 512  # More values lie so close together that even a rounding is a smooth function of them.
MAX_SMOOTHNESS = 0.5  # This limits the correlation of neighbours' errors, since roundings are independent.


def narrowed(evidence: Evidence) -> Cause | None:
    """Each value is the right one, as a narrower type holds it."""
    wrong, background, own = evidence.wrong, evidence.background, evidence.dtype.format
    for name, narrow in NARROW_FORMATS.items():
        if own is not None and narrow.fraction_bits < own.fraction_bits:
            reach = wrong.limit + spacing(wrong.expected, narrow)
            predicted = nearest(wrong.actual.clip(wrong.expected - reach, wrong.expected + reach), narrow)
            # A few wrong elements are enough if that type also holds all the right ones, which are not all round.
            holds_all = is_held(background.actual, narrow).all() and wrong.fits(predicted).all()
            if wrong.is_explained_by(predicted) or (holds_all and _count_not_held(background, narrow) >= MIN_MIXED):
                allowing = (Precision(matmul=name) if name == "HF32" else Precision(compute=name),)
                says = f"right values, rounded through {name}"
                return Cause.of(wrong.fits(predicted), Kind.ROUNDED, says, is_symptom=True, declarations=allowing)
    return None


def _count_not_held(sample: Sample, narrow: FloatFormat) -> int:
    return int(np.count_nonzero(np.abs(nearest(sample.expected, narrow) - sample.expected) > sample.spacing))


def truncated(evidence: Evidence) -> Cause | None:
    """The last cast cuts bits off instead of rounding, so half of the values are one step off, all the same way."""
    wrong, dtype = evidence.wrong, evidence.dtype
    to_whole = not any((values % 1).any() for values in (evidence.background.expected, wrong.actual))
    is_cast_down = dtype.bits <= MAX_CAST_BITS or (dtype.is_float and to_whole)
    around = evidence.background.around(wrong)
    if not is_cast_down or len(wrong) < MIN_MIXED or around.wrong.sum() > MAX_TRUNCATED * len(around):
        return None
    if dtype.is_float and to_whole and not evidence.background.is_scattered(evidence.shape):
        return None  # It may be a count that lacks a term.
    rounded = nearest(wrong.expected, dtype.format) if dtype.format else wrong.expected
    step = np.maximum(wrong.spacing, to_whole)
    for direction, sign in (("towards zero", np.sign(rounded)), ("downwards", 1)):
        if wrong.is_explained_by(predicted := rounded - sign * step, fitted=1):
            right_way = "as in the reference" if to_whole else "to nearest"
            says = f"right values, cut {direction} instead of rounded {right_way}"
            advice = "Give the last Cast the mode with which the reference rounds. CAST_RINT rounds to nearest."
            return Cause.of(wrong.fits(predicted), Kind.ROUNDED, says, advice, is_symptom=True)
    return None


def stricter_than_rounding(evidence: Evidence) -> Cause | None:
    """The rule allows less than the bound does, or with no bound less than one step of the dtype."""
    wrong, bound = evidence.wrong, evidence.target.bound
    if evidence.comparison.tolerance.rule == "bound" or evidence.dtype.format is None:
        return None
    one_step = wrong.typical.spacing(wrong.expected) * (wrong.expected != 0)
    if np.mean(np.abs(wrong.residual) <= (one_step if bound is None else bound.take(wrong.index))) < ALL_BUT_OUTLIERS:
        return None
    says = f"errors at the rounding level of {evidence.dtype.name}, which this rule does not allow"
    return Cause(Kind.ROUNDED, says, "Judge it by a rule that allows for rounding. Rule bound does, and needs a case.")


def with_declaration(evidence: Evidence, cause: Cause) -> Cause:
    """Adds the narrowest declarations under which the whole case passes, to a rounding or to errors that are noise.

    A kernel that rounds in other steps than the reference's gives noise that nothing reproduces. Its cause stays
    unknown, since a bug may give such errors too.
    """
    if cause.declarations:
        enough = _enough(evidence, cause.declarations)
        says, advice = f"{cause.says}. That is allowed", "If the kernel is meant to work that way, add"
    elif cause.kind is Kind.UNKNOWN and not cause.is_symptom and evidence.small_error and _are_noise(evidence):
        enough = _enough(evidence, ())
        says = "small errors that look like noise, though no rounding of a step reproduces them. They are allowed"
        advice = "Only if you know that the kernel works that way, add"
    else:
        return cause
    if not enough:
        return cause
    lines = [f"`precision: {one.declared()}`".replace("'", "") for one in enough]
    in_python = f"`nv.reference(function, precision={json.dumps(enough[0].declared())})`"
    advice += f" {lines[0]} to the case, or use {in_python}. If not, look for the step that loses digits."
    if enough[0].matmul == "hf32":
        advice += " torch_npu has HF32 on for convolutions, unless `torch.npu.conv.allow_hf32` is False."
    return replace(cause, says=f"{says} once the case declares {' or '.join(lines)}", advice=advice)


def _enough(evidence: Evidence, named: tuple[Precision, ...]) -> list[Precision]:
    """`named` are the declarations of a rounding that has been found, which come first."""
    declared, limit_used_under = evidence.context.precision, evidence.context.limit_used_under
    if limit_used_under is None or evidence.is_region or evidence.comparison.tolerance.rule != "bound":
        return []
    tries = BUDGET // (evidence.cost * (ESTIMATE_WORK if evidence.target.estimated else 1))
    for group in (named, *DECLARATIONS):
        wider = [_joined(declared, more) for more in group if group is named or _is_likely(evidence, more, named)]
        wider = [one for one in wider if one != declared][:tries]
        tries -= len(wider)
        try:
            used = {one: share for one in wider if (share := limit_used_under(one) or 0) >= MIN_LIMIT_USED}
        except InputError:
            return []
        if used:
            close_enough = [one for one in used if used[one] >= max(used.values()) / MAX_LOOSER]
            return sorted(close_enough, key=lambda one: -used[one])
    return []


def _is_likely(evidence: Evidence, more: Precision, named: tuple[Precision, ...]) -> bool:
    """A kernel is only suspected of a type that its tensors have, or that it has been found to round to."""
    name, own = more.compute or more.accumulate, evidence.dtype.format
    if name == "float32":  # Any other `compute` would also allow this, so it is tried first.
        return own is not None and own.unit < FLOAT32.unit and evidence.context.precision.compute is None
    seen = {evidence.dtype.name, *(dtype_of(source.dtype).name for source in evidence.context.inputs.values())}
    seen |= {one.compute or one.accumulate or "" for one in named}
    return name is None or name in seen


def _joined(declared: Precision, more: Precision) -> Precision:
    return replace(replace(declared, **more.declared()), approximate=declared.approximate + more.approximate)


def _are_noise(evidence: Evidence) -> bool:
    """Their size is no evidence. The errors of a rounding are rough, but for what a row shares."""
    sample = evidence.background.finite()
    if np.median(evidence.wrong.limit_used) > FAR_BEYOND and not _ignore_the_data(evidence, sample[sample.wrong]):
        return False
    rows = sample.index // (evidence.shape or (1,))[-1]
    if _smoothness(sample.expected, rows) > MAX_SMOOTHNESS:  # A running sum passes each rounding on to the next.
        return True
    return all(_smoothness(signs, rows) <= MAX_SMOOTHNESS for signs in _signs(sample))


def _ignore_the_data(evidence: Evidence, wrong: Sample) -> bool:
    """Whether the errors strike everywhere, go both ways, and are no smooth function of an input."""
    if len(wrong) < MIN_MIXED or evidence.worked_on.wrong.mean() < MIN_STRUCK:
        return False
    wrong = wrong.thinned(MAX_SORTED)
    inputs = [source.take(wrong.index).astype(np.float64) for source in evidence.aligned_inputs.values()]
    orders = [np.unique(values, return_index=True)[1] for values in inputs if (values % 1).any()]
    return all(
        abs(signs.mean()) <= MAX_ONE_SIDED and all(_smoothness(signs[at], 0 * at) <= MAX_SMOOTHNESS for at in orders)
        for signs in _signs(wrong)
    )


def _signs(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Returns those of the errors, and those of the relative errors."""
    return np.sign(sample.residual), np.sign(sample.residual) * np.sign(sample.expected)


def _smoothness(values: np.ndarray, rows: np.ndarray) -> float:
    """Returns the correlation of each value with the next, once each row's mean is taken out."""
    _, row = np.unique(rows, return_inverse=True)
    centred = values - (np.bincount(row, values) / np.bincount(row))[row]
    return float(np.nan_to_num(centred[1:] @ centred[:-1] / (centred @ centred)))
