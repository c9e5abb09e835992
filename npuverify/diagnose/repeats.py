"""Several dumps of one output. Where they disagree by more than rounding, cores or pipelines race."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from npuverify.comparison.elements import Comparison, Examined
from npuverify.core import words
from npuverify.core.threads import thread_map
from npuverify.core.tolerance import Tolerance
from npuverify.diagnose.analysis import findings_of
from npuverify.diagnose.causes import Causes
from npuverify.diagnose.context import Context
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Cause, Findings, Kind
from npuverify.diagnose.sample import MAX_WRONG, MIN_PER_CHUNK, Sample, sample_background, spread


def diagnose_repeats(comparisons: Sequence[Comparison], context: Context) -> Findings | None:
    """One comparison for each repeat. None if they agree to within rounding, as two right results always do."""
    # Rounding is what the bound allows, whichever rule judges the case.
    bounded = [
        Comparison(each.actual, each.target, Tolerance(saturate=each.tolerance.saturate)) for each in comparisons
    ]
    with np.errstate(all="ignore"):
        counts = thread_map(lambda span: _count_differing(bounded, span), bounded[0].chunks(), "comparing repeats")
        if not sum(counts):
            return None
        evidence = Evidence(
            comparison=bounded[0],
            context=context,
            total=sum(counts),
            wrong=_sample_differing(bounded, counts),
            background=sample_background(bounded[0]),
        )
        first = evidence.target.coordinates(int(evidence.wrong.index[0]))
        elements = words.count(evidence.total, "element")
        says = (
            f"the {len(comparisons)} repeats disagree by more than rounding in {elements} "
            f"(first at {list(first)}). That is the sign of a race, or of memory that was never initialised"
        )
        findings = findings_of(evidence, Causes(Cause(Kind.RACE, says)), bounded)
        return structs.replace(findings, blame=replace(findings.blame, amount=None))  # The sentence has the count.


def _differing(repeats: Sequence[Examined]) -> np.ndarray:
    first, *others = repeats
    differs = np.zeros(len(first.wrong), bool)
    for other in others:
        agree = np.abs(first.actual - other.actual) <= 2 * first.limit
        agree |= first.actual == other.actual
        agree |= np.isnan(first.actual) & np.isnan(other.actual)
        if first.raw.dtype.kind in "iu":
            agree &= (first.raw == other.raw) | (first.limit > 0)  # as floats, large integers merge
        differs |= ~agree & (first.wrong | other.wrong)
    return differs


def _count_differing(comparisons: Sequence[Comparison], span: slice) -> int:
    return int(_differing([comparison.examine(span) for comparison in comparisons]).sum())


def _sample_differing(comparisons: Sequence[Comparison], counts: Sequence[int]) -> Sample:
    """Elements in which the repeats differ, each from the first repeat that has it wrong."""
    kept = min(1, MAX_WRONG / sum(counts))
    parts = []
    for span, count in zip(comparisons[0].chunks(), counts):
        if not count:
            continue
        repeats = [comparison.examine(span) for comparison in comparisons]
        left = np.flatnonzero(_differing(repeats))[spread(count, max(MIN_PER_CHUNK, int(count * kept)))]
        for repeat in repeats:
            parts.append(Sample.of(repeat, span.start, left[repeat.wrong[left]]))
            left = left[~repeat.wrong[left]]
    sample = Sample.joined(parts)
    return sample[np.argsort(sample.index)]
