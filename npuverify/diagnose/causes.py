"""Asks the detectors, searches the formula, ranks what they find, and chooses the one thing to try next."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuverify.diagnose.blame import ZERO_OUTPUT, Blame
from npuverify.diagnose.detectors import displacement, rounding, tiles, values, whole_file
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import BARRIERS, NEARLY_ALL, Cause, Kind
from npuverify.diagnose.formula.reads import other_neighbours
from npuverify.diagnose.formula.search import CHANGED, search
from npuverify.diagnose.formula.terms import padding_included
from npuverify.diagnose.places import tile_counts

Detector = Callable[[Evidence], Cause | None]

# If one of these fits, the kernel's values are right, and no other detector runs.
WHOLE_FILE: tuple[Detector, ...] = (
    whole_file.every_second_wrong,
    whole_file.other_dtype,
    whole_file.other_layout,
    whole_file.other_ties,
)
# These run even after one fits. Of two that explain as much, the earlier is the likelier.
BY_VALUES: tuple[Detector, ...] = (
    values.faulty_terms,
    tiles.long_store,
    values.clamped,
    values.nonfinite,
    values.unwritten,
    rounding.narrowed,
    rounding.truncated,
    rounding.stricter_than_rounding,
    values.raw_input,
    values.scaled,
    displacement.block_pitch,
    displacement.displaced,
    displacement.earlier_result_added,
    values.constant_added,
    values.row_factors,
)
# These say why values are wrong from their place in the tiles. What the values show is then reported beside them.
BY_PLACE: tuple[Detector, ...] = (tiles.ragged, tiles.lanes_skipped)

# A race or a wrong repeat count leaves no such values, so their place changes nothing.
SETTLED_BY_VALUES = (Kind.NEVER_WRITTEN, Kind.NONFINITE, Kind.CLAMPED, Kind.ROUNDED, Kind.LONG_STORE)
# A tile may hold these after it has lost a race. Any other cause strikes every time.
LEFT_BY_RACES = (Kind.UNKNOWN, Kind.WRONG_INPUT, Kind.STEP_MISSING, Kind.DISPLACED, Kind.SCALED, Kind.ACCUMULATED)
MIN_REMAINDER = 0.02  # A smaller share of the wrong elements is not diagnosed on its own.

ADVICE = {
    Kind.NEVER_WRITTEN: "Print each core's start, length and loop count, and compare them with the tiling.",
    Kind.DISPLACED: "Run with inputs that are a ramp, so that each value tells which position it came from.",
    Kind.STALE_TILE: BARRIERS,
    Kind.LONG_STORE: "Store the tail with DataCopyPad and its exact length.",
    Kind.RACE: BARRIERS,
    Kind.WRONG_INPUT: "Print the offset and the strides with which each tile reads that input.",
    Kind.STEP_MISSING: "Print a tile's buffer after each step, and check that the store reads the last of them.",
    Kind.WRONG_STEP: "Compare that step of the kernel with the reference: its instruction, operands and constants.",
    Kind.TERM_MISSING: "Run with constant inputs, so that each output counts its terms.",
    Kind.TERM_DOUBLED: "Print each tile's start and length, and look for two that overlap.",
    Kind.TERM_EXTRA: "Give the reduction the true length of a row, or fill the padding with a harmless value.",
    Kind.OVERWRITTEN: "Check that SetAtomicAdd is in force for every store to this tensor.",
    Kind.SCALED: "Run with constant inputs, and look for this factor among the kernel's constants.",
    Kind.ACCUMULATED: ZERO_OUTPUT,
    Kind.CLAMPED: "Look for this limit in the kernel: in a Mins or Maxs, or in a Cast to a narrower type.",
    Kind.ROUNDED: "Keep every intermediate in float32, with HF32 off, and cast once at the store.",
    Kind.NONFINITE: "Scale the inputs down tenfold. If that passes, it overflows. If not, look for unset memory.",
    Kind.WRONG_DTYPE: "Check the dtype with which the harness launches the kernel and saves this file.",
    Kind.WRONG_LAYOUT: "Convert to contiguous ND, in the declared axis order, before saving.",
    Kind.UNKNOWN: "Run the smallest shape that still fails, and print a tile's buffer after each step.",
}
ADVICE_ON_CORES = {
    Kind.TERM_DOUBLED: "Run on one core. If that passes, two cores' shares overlap.",
    Kind.UNKNOWN: "Run on one core, then on the smallest shape that still fails.",
}


@dataclass(frozen=True)
class Causes:
    likeliest: Cause
    rivals: tuple[Cause, ...] = ()  # These fit the same elements.
    values: Cause | None = None  # If the likeliest rests on the place of the errors, their values show this.
    remainder: Cause | None = None  # This is the cause of the wrong elements that the likeliest leaves.
    remarks: tuple[str, ...] = ()


def find_causes(evidence: Evidence) -> Causes:
    if np.mean(evidence.wrong.residual == 0) >= NEARLY_ALL:  # The detectors work in float64, which shows no error here.
        return Causes(Cause(Kind.UNKNOWN, "values that are nearly the expected ones, but must be the same bit for bit"))
    if as_a_whole := next(_fitting(WHOLE_FILE, evidence), None):
        return Causes(as_a_whole)
    causes = _by_values(evidence)
    best = causes.likeliest
    is_settled = (best.is_complete and best.kind in SETTLED_BY_VALUES) or best.is_everywhere
    if not is_settled and (by_place := next(_fitting(BY_PLACE, evidence), None)):
        return Causes(by_place, values=None if best.kind is Kind.UNKNOWN else best)
    if CHANGED not in causes.remarks and (declared := rounding.with_declaration(evidence, best)) is not best:
        return Causes(declared)
    if best.shown_by is None or 1 - best.explains < MIN_REMAINDER or best.line:
        return causes
    rest = evidence.only(~best.shown_by)
    found = next((other for other in _fitting(BY_VALUES, rest) if other.is_complete), None) or values.unexplained(rest)
    return replace(causes, remainder=replace(found, explains=1 - best.explains, shown_by=~best.shown_by))


def _by_values(evidence: Evidence) -> Causes:
    found = _ranked(list(_fitting(BY_VALUES, evidence)))
    altered, remark = None, ""
    # Many alterations give zeros, or a few values from nearby. Only the usual look-alikes are tried for those.
    if found and (found[0].kind is Kind.LONG_STORE or np.mean(evidence.wrong.actual == 0) >= NEARLY_ALL):
        altered, remark = search(evidence, [padding_included, other_neighbours])
    elif not (found and found[0].is_complete and not found[0].is_symptom) and not evidence.is_junk:
        altered, remark = search(evidence)
    best, *others = _ranked([altered, *found] if altered else found) or [values.unexplained(evidence)]
    rivals: dict[Kind, Cause] = {}
    for other in others:
        if other.is_complete and other.kind not in (best.kind, Kind.UNKNOWN):
            rivals.setdefault(other.kind, other)
    remarks = [remark] if remark and (best.is_symptom or best.kind is Kind.UNKNOWN) else []
    if not altered and best.kind is not Kind.NEVER_WRITTEN:
        for name, strides in evidence.context.strides.items():
            remarks.append(f"Input {name} is not contiguous: its strides are {list(strides)}.")
    return Causes(best, rivals=tuple(rivals.values()), remarks=tuple(remarks))


def _fitting(detectors: Iterable[Detector], evidence: Evidence) -> Iterator[Cause]:
    for detect in detectors:
        if cause := detect(evidence):
            yield cause
            if cause.is_complete and cause.kind is Kind.NEVER_WRITTEN and not cause.is_symptom:
                return  # No later detector has more to say of a fill.


def _ranked(found: Sequence[Cause]) -> list[Cause]:
    """Those that explain everything keep their order. Of the rest, a hole comes first: its owner is the culprit."""
    partial = [cause for cause in found if not cause.is_complete]
    partial.sort(key=lambda cause: (cause.kind is not Kind.NEVER_WRITTEN, -cause.explains))
    return [cause for cause in found if cause.is_complete] + partial


def advise(evidence: Evidence, cause: Cause, blame: Blame) -> str:
    kind = cause.kind
    if kind is Kind.NEVER_WRITTEN and evidence.share * cause.explains > NEARLY_ALL and len(blame.suspects) != 1:
        return "Check that the kernel was launched, and that the stream was synchronised before the copy back."
    strikes_every_time = cause.is_everywhere or cause.old_contents or kind not in LEFT_BY_RACES
    # Errors that look like noise pass the bound in some tiles by chance, and have their own advice.
    if not strikes_every_time and not (cause.advice and evidence.small_error) and evidence.may_be_race:
        own = BARRIERS if BARRIERS not in cause.advice else cause.advice
        return f"Only some tiles are wrong, so this may be a race. {own}"
    if cause.advice:
        return cause.advice
    if kind in (Kind.NEVER_WRITTEN, Kind.UNKNOWN):  # These two say little, so the place decides.
        if evidence.shared_value:
            return "Run without that value in the input. If that passes, look at how the kernel treats it."
        if kind is Kind.UNKNOWN and cause.old_contents:
            return ZERO_OUTPUT
        if blame.advice:
            return blame.advice
        if kind is Kind.NEVER_WRITTEN and len(blame.cores) == 1:
            return ADVICE[kind].replace("each core's", "this core's")
    has_cores = blame.placed is not None and np.count_nonzero(tile_counts(blame.placed.stage)) > 1
    return (ADVICE | ADVICE_ON_CORES if has_cores else ADVICE)[kind]
