"""Asks the detectors, searches the formula, and ranks what they find."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuverify.diagnose.detectors import (
    arithmetic,
    displacement,
    fills,
    rounding,
    rows,
    stores,
    ties,
    tiles,
    whole_file,
)
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.formula.reads import other_neighbours
from npuverify.diagnose.formula.search import CHANGED, Search
from npuverify.diagnose.formula.terms import padding_included
from npuverify.diagnose.precision import within_precision

Detector = Callable[[Evidence], Cause | None]

# If one of these fits, the kernel's values are right, and no other detector runs.
WHOLE_FILE: tuple[Detector, ...] = (
    whole_file.every_second_wrong,
    whole_file.other_dtype,
    whole_file.other_layout,
    ties.other_ties,
)
# These test the wrong values, and run even after one fits. Of two that explain as much, the earlier is the likelier.
BY_VALUES: tuple[Detector, ...] = (
    stores.faulty_terms,
    stores.long_store,
    fills.clamped,
    fills.overflow_in_row,
    fills.unwritten,
    fills.nonfinite,
    rounding.narrowed,
    rounding.truncated,
    rounding.stricter_than_rounding,
    fills.raw_input,
    arithmetic.scaled,
    displacement.block_pitch,
    displacement.displaced,
    stores.earlier_result_added,
    arithmetic.constant_added,
    rows.row_factors,
)
# These say why values are wrong from their place in the tiles. What the values show is then reported beside them.
BY_PLACE: tuple[Detector, ...] = (tiles.ragged, tiles.lanes_skipped)

# A race or a wrong repeat count leaves values of some other kind.
WHATEVER_THE_PLACE = (Kind.NEVER_WRITTEN, Kind.NONFINITE, Kind.CLAMPED, Kind.ROUNDED, Kind.LONG_STORE)
MIN_REMAINDER = 0.02  # of the wrong elements; fewer are not diagnosed on their own


@dataclass(frozen=True)
class Causes:
    likeliest: Cause
    rivals: tuple[Cause, ...] = ()
    values: Cause | None = None
    remainder: Cause | None = None
    remarks: tuple[str, ...] = ()


def find_causes(evidence: Evidence) -> Causes:
    if np.mean(evidence.wrong.residual == 0) >= NEARLY_ALL:  # the detectors work in float64, which shows no error here
        return Causes(Cause(Kind.UNKNOWN, "values that are nearly the expected ones, but must be the same bit for bit"))
    if as_a_whole := next(_fitting(WHOLE_FILE, evidence), None):
        return Causes(as_a_whole)
    causes = _by_values(evidence)
    best = causes.likeliest
    place_matters = not (best.is_complete and best.kind in WHATEVER_THE_PLACE)
    if place_matters and (by_place := next(_fitting(BY_PLACE, evidence), None)):
        return Causes(by_place, values=None if best.kind is Kind.UNKNOWN else best)
    is_open = best.kind is Kind.UNKNOWN or best.may_be_rounding
    may_be_declared = best.declarations or (is_open and rounding.rounding_error(evidence) is not None)
    if may_be_declared and CHANGED not in causes.remarks and (declared := within_precision(evidence, best)):
        return Causes(declared)
    return replace(causes, remainder=_cause_of_the_rest(evidence, best))


def _by_values(evidence: Evidence) -> Causes:
    found = _ranked(list(_fitting(BY_VALUES, evidence)))
    search = Search(evidence)
    altered = None
    # Many alterations give zeros, or a few values from nearby. Only the usual look-alikes are tried for those.
    if found and (found[0].kind is Kind.LONG_STORE or np.mean(evidence.wrong.actual == 0) >= NEARLY_ALL):
        altered = search.find([padding_included, other_neighbours])
    elif not (found and found[0].is_complete and not found[0].is_symptom) and not evidence.is_junk:
        altered = search.find()
    best, *others = _ranked([altered, *found] if altered else found) or [_last_resort(evidence)]
    rivals = {
        other.kind: other
        for other in reversed(others)
        if other.is_complete and other.kind not in (best.kind, Kind.UNKNOWN)
    }
    remarks = [search.remark] if search.remark and (best.is_symptom or best.kind is Kind.UNKNOWN) else []
    if not altered and best.kind is not Kind.NEVER_WRITTEN:
        for name, strides in evidence.context.strides.items():
            remarks.append(f"Input {name} is not contiguous: its strides are {list(strides)}.")
    return Causes(best, rivals=tuple(reversed(rivals.values())), remarks=tuple(remarks))


def _ranked(found: Sequence[Cause]) -> list[Cause]:
    """Those that explain everything keep their order. Of the rest, a hole comes first: its owner is the culprit."""
    partial = [cause for cause in found if not cause.is_complete]
    partial.sort(key=lambda cause: (cause.kind is not Kind.NEVER_WRITTEN, -cause.explains))
    return [cause for cause in found if cause.is_complete] + partial


def _cause_of_the_rest(evidence: Evidence, cause: Cause) -> Cause | None:
    if cause.shown_by is None or 1 - cause.explains < MIN_REMAINDER or cause.line:
        return None
    rest = evidence.only(~cause.shown_by)
    found = next((other for other in _fitting(BY_VALUES, rest) if other.is_complete), None) or _unexplained(rest)
    return replace(found, explains=1 - cause.explains, shown_by=~cause.shown_by)


def _fitting(detectors: Iterable[Detector], evidence: Evidence) -> Iterator[Cause]:
    for detect in detectors:
        if cause := detect(evidence):
            yield cause
            if cause.is_complete and cause.kind is Kind.NEVER_WRITTEN and not cause.is_symptom:
                return  # no later detector has more to say of a fill


def _last_resort(evidence: Evidence) -> Cause:
    """Old contents cannot be predicted, so they are only suspected where nothing else fits."""
    return arithmetic.unrelated_added(evidence) or _unexplained(evidence)


def _unexplained(evidence: Evidence) -> Cause:
    errors = np.abs(evidence.wrong.finite().residual)
    if relative := rounding.rounding_error(evidence):
        return Cause(Kind.UNKNOWN, f"small errors (about {relative:.1e} of the values), of no known pattern")
    size = f" typically off by {np.median(errors):.3g}," if len(errors) else ""
    return Cause(Kind.UNKNOWN, f"wrong values,{size} of no known pattern")
