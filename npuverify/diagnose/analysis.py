"""From wrong elements to a diagnosis: gather the evidence, find the cause, blame a core, and put it into words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from npuverify.comparison.elements import Comparison, Examined
from npuverify.comparison.outcome import Element
from npuverify.core import words
from npuverify.core.layouts import axis_groups, stored_shape
from npuverify.core.threads import thread_map
from npuverify.diagnose import pictures
from npuverify.diagnose.blame import Blame, find_blame
from npuverify.diagnose.causes import Causes, advise, find_causes
from npuverify.diagnose.evidence import Context, Evidence
from npuverify.diagnose.findings import Cause, Diagnosis, Kind, quoted
from npuverify.diagnose.places import along_axes

WORST_LISTED = 10


def diagnose(comparison: Comparison, wrong_by_chunk: Sequence[int], context: Context) -> Diagnosis:
    """`wrong_by_chunk` counts the wrong elements in each of the comparison's chunks. There must be at least one."""
    with np.errstate(all="ignore"):  # NaN and Inf are data here.
        evidence = Evidence.gather(comparison, wrong_by_chunk, context)
        causes = find_causes(evidence)
        return _diagnosis(evidence, causes, find_blame(evidence, causes.likeliest))


def diagnose_repeats(repeats: Sequence[Comparison], context: Context) -> Diagnosis | None:
    """Takes a comparison under rule `bound` for each repeat. It gives None if they agree, as right results do."""
    differences = _RepeatComparison(repeats)
    with np.errstate(all="ignore"):
        chunks = differences.chunks()
        counts = thread_map(lambda span: int(differences.examine(span).wrong.sum()), chunks, "comparing repeats")
        if not sum(counts):
            return None
        evidence = Evidence.gather(differences, counts, context)
        first = list(evidence.target.coordinates(int(evidence.wrong.index[0])))
        says = (
            f"the {len(repeats)} repeats disagree by more than rounding in {words.count(evidence.total, 'element')} "
            f"(first at {first}). That is the sign of a race, or of memory that was never initialised"
        )
        race = Cause(Kind.RACE, says)
        return _diagnosis(evidence, Causes(race), replace(find_blame(evidence, race), amount=""))


class _RepeatComparison(Comparison):
    """An element is wrong where repeats differ by more than rounding. It is shown as in the first that fails it."""

    def __init__(self, repeats: Sequence[Comparison]) -> None:
        super().__init__(repeats[0].actual, repeats[0].target, repeats[0].tolerance)
        self.repeats = repeats

    def examine(self, span: slice) -> Examined:
        shown, *others = (repeat.examine(span) for repeat in self.repeats)
        first, differs = shown, np.zeros(len(shown.wrong), bool)
        for other in others:
            agree = (np.abs(first.actual - other.actual) <= 2 * first.limit) | (first.actual == other.actual)
            agree |= np.isnan(first.actual) & np.isnan(other.actual)
            if first.raw.dtype.kind in "iu":  # Large integers merge as floats.
                agree &= (first.raw == other.raw) | (first.limit > 0)
            differs |= ~agree & (first.wrong | other.wrong)
            actual = np.where(other.wrong & ~shown.wrong, other.actual, shown.actual)
            shown = structs.replace(shown, actual=actual, wrong=shown.wrong | other.wrong)
        return structs.replace(shown, wrong=differs)

    def element(self, flat: int, limit: float | None = None) -> Element:
        failing = (repeat for repeat in self.repeats if repeat.examine(slice(flat, flat + 1)).wrong.any())
        return next(failing, self.repeats[0]).element(flat, limit)


def _diagnosis(evidence: Evidence, causes: Causes, blame: Blame) -> Diagnosis:
    cause, wrong = causes.likeliest, evidence.wrong
    is_open = cause.kind is Kind.UNKNOWN or cause.may_be_rounding
    worst = np.lexsort((-np.nan_to_num(np.abs(wrong.residual), nan=np.inf), -wrong.limit_used))[:WORST_LISTED]
    byte_offset, first_byte = _first_byte(evidence)
    details = [*_details(evidence, causes), *blame.details, first_byte]
    if evidence.is_sampled:
        details.append(f"Cores, tiles and axes are from a sample of {len(wrong):,} wrong elements.")
    return Diagnosis(
        kind=cause.kind.value,
        nature="rounding" if cause.kind is Kind.ROUNDED else "unknown" if is_open else "logic",
        line=cause.line.number if cause.line else None,
        headline=" ".join(filter(None, _headline(evidence, causes, blame))),
        details=tuple(details),
        experiment=advise(evidence, cause, blame),
        suspects=blame.suspects,
        stage=blame.placed.stage.name if blame.placed else None,
        tiles=blame.tiles,
        byte_offset=byte_offset,
        worst=tuple(evidence.comparison.element(int(wrong.index[at]), float(wrong.limit[at])) for at in worst),
        pictures=pictures.draw(evidence, blame.placed),
    )


def _headline(evidence: Evidence, causes: Causes, blame: Blame) -> Iterator[str]:
    cause = causes.likeliest
    where = blame.where or f"{_count(evidence, cause)} of {words.count(evidence.size, 'element')}"
    yield f"{where} ({blame.amount}): {cause.says}." if blame.amount else f"{where}: {cause.says}."
    if not cause.is_complete:
        yield _remainder(evidence, causes) or f"That explains about {cause.explains:.0%} of the wrong elements."
    yield blame.others


def _count(evidence: Evidence, cause: Cause) -> str:
    count = round(cause.explains * evidence.total)
    is_exact = count == evidence.total or (cause.shown_by is not None and not evidence.is_sampled)
    return f"{count:,}" if is_exact else f"about {count:,}"


def _remainder(evidence: Evidence, causes: Causes) -> str:
    if (rest := causes.remainder) is None:
        return ""
    return f"Of the {evidence.total:,} wrong elements, that leaves {_count(evidence, rest)}: {rest.says}."


def _details(evidence: Evidence, causes: Causes) -> Iterator[str]:
    if line := causes.likeliest.line:
        yield f"That is at {quoted(line)}."
    patterns = along_axes(evidence.target.spec, evidence.wrong.index, is_sampled=evidence.is_sampled)
    if not evidence.is_region and (axes := "; ".join(patterns)):
        yield f"Along the axes: {axes}."
    yield from filter(None, (evidence.shared_value, *causes.remarks))
    if values := causes.values:
        which = "The wrong values are" if values.is_complete else f"About {values.explains:.0%} of the wrong values are"
        yield f"{which} explained so: {values.says}."
    for rival in causes.rivals:
        yield f"This fits as well (kind {rival.kind.value}): {rival.says}."
    if causes.remainder and causes.likeliest.is_complete:
        yield _remainder(evidence, causes)


def _first_byte(evidence: Evidence) -> tuple[int, str]:
    """Returns the byte of the first wrong element in the tensor's layout, and a sentence on it."""
    spec, index, bits = evidence.target.spec, evidence.wrong.index, evidence.stored_dtype.bits
    plain = int(evidence.target.positions(index[:1])[0]) * bits // 8
    if spec.layout == "ND":
        return plain, f"The first wrong element is at byte {plain:,} ({plain:#x})."
    extents = stored_shape(spec)
    stored: dict[int, np.ndarray] = {}
    for group, coordinate in zip(axis_groups(spec.layout, len(spec.shape)), np.unravel_index(index, spec.shape)):
        stored.update(zip(group, np.unravel_index(coordinate, [extents[axis] for axis in group])))
    blocked = int(np.min(np.ravel_multi_index([stored[axis] for axis in sorted(stored)], extents))) * bits // 8
    return blocked, (
        f"The first wrong element{' of the sample' * evidence.is_sampled} is at byte {blocked:,} ({blocked:#x}) in "
        f"layout {spec.layout}. In a file that is not blocked, the first is at byte {plain:,}."
    )
