"""From wrong elements to findings: how they are wrong, who is at fault, and what to try next."""

from collections.abc import Sequence

import numpy as np

from npuverify.comparison.elements import Comparison
from npuverify.comparison.outcome import Element
from npuverify.core.layouts import axis_groups, stored_shape
from npuverify.core.tensor import Spec
from npuverify.diagnose import axes, pictures
from npuverify.diagnose.advice import advise
from npuverify.diagnose.blame.assign import assign
from npuverify.diagnose.causes import Causes, find_causes
from npuverify.diagnose.context import Context
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Findings

WORST_LISTED = 10


def diagnose(comparison: Comparison, wrong_by_chunk: Sequence[int], context: Context) -> Findings:
    """`wrong_by_chunk` counts the wrong elements in each of the comparison's chunks. There must be at least one."""
    with np.errstate(all="ignore"):  # NaN and Inf are data here
        evidence = Evidence.gather(comparison, wrong_by_chunk, context)
        return findings_of(evidence, find_causes(evidence))


def findings_of(evidence: Evidence, causes: Causes, repeats: Sequence[Comparison] = ()) -> Findings:
    """With `repeats`, each of the worst elements is shown as the first repeat that has it wrong holds it."""
    blame, placed = assign(evidence, causes.likeliest)
    first = int(evidence.target.positions(evidence.wrong.index[:1])[0])
    spec = evidence.target.spec
    first_stored = first if spec.layout == "ND" else int(_stored_positions(evidence.wrong.index, spec).min())
    shared = axes.shared_value(evidence)
    return Findings(
        cause=causes.likeliest,
        rivals=causes.rivals,
        values=causes.values,
        remarks=(*filter(None, [shared]), *causes.remarks),
        remainder=causes.remainder,
        blame=blame,
        advice=advise(evidence, causes.likeliest, blame, follows_data=bool(shared)),
        size=spec.size,
        wrong=evidence.total,
        examined=len(evidence.wrong),
        axes=axes.patterns(evidence),
        byte_offset=first_stored * evidence.stored_dtype.bits // 8,
        layout=spec.layout,
        plain_byte_offset=first * evidence.stored_dtype.bits // 8,
        worst=_worst(evidence, repeats),
        pictures=pictures.draw(evidence, placed),
    )


def _stored_positions(flat: np.ndarray, spec: Spec) -> np.ndarray:
    """Where these elements lie in a file that has the tensor's blocked layout."""
    extents = stored_shape(spec)
    stored: dict[int, np.ndarray] = {}
    for group, coordinate in zip(axis_groups(spec.layout, len(spec.shape)), np.unravel_index(flat, spec.shape)):
        stored.update(zip(group, np.unravel_index(coordinate, [extents[axis] for axis in group])))
    return np.asarray(np.ravel_multi_index([stored[axis] for axis in sorted(stored)], extents))


def _worst(evidence: Evidence, repeats: Sequence[Comparison]) -> tuple[Element, ...]:
    wrong = evidence.wrong
    error = np.nan_to_num(np.abs(wrong.residual), nan=np.inf)
    worst_first = np.lexsort((-error, -wrong.limit_used))
    elements = []
    for at in worst_first[:WORST_LISTED]:
        flat = int(wrong.index[at])
        failing = (repeat for repeat in repeats if repeat.examine(slice(flat, flat + 1)).wrong.any())
        elements.append(next(failing, evidence.comparison).element(flat, float(wrong.limit[at])))
    return tuple(elements)
