"""A dump that would pass if its case declared more under `precision`, and whose errors are those of a rounding."""

import json
from dataclasses import replace

import numpy as np

from npuverify.core.dtypes import FLOAT32, dtype_of
from npuverify.core.errors import InputError
from npuverify.core.precision import Precision
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Cause, Kind
from npuverify.diagnose.sample import Sample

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
BUDGET = 12_000_000  # elements of the inputs and the output, over all declarations that are tried
ESTIMATE_WORK = 6  # A bound from noisy runs takes so many times longer.
FAR_BEYOND = 30  # times the bound. To call so large an error a rounding takes more evidence.
MIN_STRUCK = 0.75  # of the elements that take work, by such a rounding
MIN_ERRORS = 8  # Fewer say nothing of their nature.
MAX_ONE_SIDED = 0.9  # the mean of their signs
MAX_SORTED = 512  # More lie so close together that even a rounding is a smooth function of them.
MAX_SMOOTHNESS = 0.5  # the correlation of neighbours' errors. Each rounding is independent of the next one.


def within_precision(evidence: Evidence, best: Cause) -> Cause | None:
    """The narrowest declarations under which every output of the case passes."""
    if evidence.comparison.tolerance.rule != "bound" or not (best.declarations or _look_like_rounding(evidence)):
        return None
    enough = _enough(evidence, best.declarations)
    if not enough:
        return None
    lines = " or ".join(f"`{_as_line(precision)}`" for precision in enough)
    in_python = f"nv.reference(function, precision={json.dumps(enough[0].declared())})"
    advice = (
        f"If the kernel is meant to work that way, add `{_as_line(enough[0])}` to the case, or use `{in_python}`. "
        "If not, use full precision there."
    )
    if enough[0].matmul == "hf32":
        advice += " torch_npu has HF32 on for convolutions, unless `torch.npu.conv.allow_hf32` is False."
    if best.declarations:
        return replace(best, says=f"{best.says}. That is allowed once the case declares {lines}", advice=advice)
    return Cause(Kind.ROUNDED, f"small errors, all of which are allowed once the case declares {lines}", advice)


def _enough(evidence: Evidence, named: tuple[Precision, ...]) -> list[Precision]:
    """`named` are those of a rounding that has been found, which come first."""
    context = evidence.context
    declared = context.precision
    if context.reference is None or context.limit_used_under is None or evidence.is_region:
        return []
    own = evidence.dtype.format
    is_wide = own is not None and own.unit < FLOAT32.unit and declared.compute is None
    # A kernel for bfloat16 computes in that or in float32.
    dtypes = {dtype_of(source.dtype).name for source in context.inputs.values()}
    unused = "float16" if "bfloat16" in dtypes and "float16" not in dtypes else None
    tries = BUDGET // (evidence.elements * (ESTIMATE_WORK if evidence.target.estimated else 1))
    for group in (named, FOR_FLOAT64 if is_wide else (), *DECLARATIONS):
        wider = [_joined(declared, more) for more in group if group is named or unused not in more.declared().values()]
        wider = [one for one in wider if one != declared][:tries]
        tries -= len(wider)
        try:
            used = {one: share for one in wider if (share := context.limit_used_under(one) or 0) >= MIN_LIMIT_USED}
        except InputError:
            return []
        if used:
            close_enough = [one for one in used if used[one] >= max(used.values()) / MAX_LOOSER]
            return sorted(close_enough, key=lambda one: -used[one])
    return []


def _look_like_rounding(evidence: Evidence) -> bool:
    """Their size is no evidence. The errors of a rounding are rough, but for what a row shares."""
    sample = evidence.background.finite()
    if np.median(evidence.wrong.limit_used) > FAR_BEYOND and not _are_noise(evidence, sample):
        return False
    rows = sample.index // (evidence.target.spec.shape or (1,))[-1]
    if _smoothness(sample.expected, rows) > MAX_SMOOTHNESS:  # A running sum passes each rounding on to the next.
        return True
    signs = np.sign(sample.residual)
    return max(_smoothness(signs, rows), _smoothness(signs * np.sign(sample.expected), rows)) <= MAX_SMOOTHNESS


def _are_noise(evidence: Evidence, sample: Sample) -> bool:
    """Whether they strike everywhere, go both ways, and are no smooth function of an input."""
    if len(sample) < MIN_ERRORS or evidence.worked_on.wrong.mean() < MIN_STRUCK:
        return False
    sample = sample[sample.wrong].thinned(MAX_SORTED)
    signs = np.sign(sample.residual)
    for pattern in (signs, signs * np.sign(sample.expected)):
        if abs(pattern.mean()) > MAX_ONE_SIDED:
            return False
        for source in evidence.context.inputs.values():
            if source.size == evidence.target.spec.size and dtype_of(source.dtype).is_float:
                _, in_order = np.unique(source.take(sample.index).astype(np.float64), return_index=True)
                if _smoothness(pattern[in_order], np.zeros(len(in_order))) > MAX_SMOOTHNESS:
                    return False
    return True


def _smoothness(values: np.ndarray, rows: np.ndarray) -> float:
    """The correlation of each value with the next, once each row's mean is taken out."""
    _, row = np.unique(rows, return_inverse=True)
    centred = values - (np.bincount(row, values) / np.bincount(row))[row]
    return float(np.nan_to_num(centred[1:] @ centred[:-1] / (centred @ centred)))


def _joined(declared: Precision, more: Precision) -> Precision:
    return replace(replace(declared, **more.declared()), approximate=declared.approximate + more.approximate)


def _as_line(precision: Precision) -> str:
    """As a case file has it."""
    return f"precision: {precision.declared()}".replace("'", "")
