"""Indices that differ from the golden's only in which of several equal values they select."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from npuverify.comparison.ties import with_ties_as_in
from npuverify.core.target import Selection
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Cause, Kind
from npuverify.diagnose.sample import Sample

SCREENED = 16  # wrong elements that are tried first, since trying all reads the whole output
MAX_CHANCE = 0.05  # that those would select the same values if they were any other positions


def other_ties(evidence: Evidence) -> Cause | None:
    """Only if every wrong element is such an index, so that the dump passes once the output is declared so."""
    if evidence.dtype.kind not in ("int", "uint") or evidence.is_region:
        return None
    for selection in _selections(evidence):
        if not _select_equal_values(evidence.wrong[:SCREENED], selection, evidence.target.spec.size):
            continue
        declared = with_ties_as_in(evidence.comparison.actual, replace(evidence.target, selects_from=selection))
        if np.array_equal(declared.value.take(evidence.wrong.index), evidence.wrong.actual):
            into, axis = selection.input, selection.axis
            says = f"other indices than the golden's, which select the same values along axis {axis} of {into}"
            line = f"indices: {{into: {into}, axis: {axis}}}"
            advice = f"If ties may be broken either way, add `{line}` to output {evidence.target.name} in the case."
            return Cause(Kind.TIE, says, advice)
    return None


def _selections(evidence: Evidence) -> Iterator[Selection]:
    """Each axis of an input that the output's shape and values would allow it to point along."""
    shape = evidence.target.spec.shape
    values = np.concatenate([evidence.background.expected, evidence.wrong.expected, evidence.wrong.actual])
    for name, source in evidence.context.inputs.items():
        for axis in reversed(range(len(source.shape))):
            others = source.shape[:axis] + source.shape[axis + 1 :]
            keeps_axis = len(shape) == len(source.shape) and shape[:axis] + shape[axis + 1 :] == others
            if (keeps_axis or shape == others) and values.min() >= 0 and values.max() < source.shape[axis]:
                yield Selection(input=name, values=source, axis=axis)


def _select_equal_values(wrong: Sample, selection: Selection, output_size: int) -> bool:
    """Whether they all do, and not just because most values along the axis are equal."""
    shape = selection.values.shape
    extent = shape[selection.axis]
    stride = prod(shape[selection.axis + 1 :])
    chosen = output_size * extent // selection.values.size  # how many indices the output has along the axis
    chance = 1.0
    for flat, actual, expected in zip(wrong.index.tolist(), wrong.actual, wrong.expected):
        first = flat // (chosen * stride) * extent * stride + flat % stride
        along_axis = selection.values.take(first + stride * np.arange(extent))
        is_equal = along_axis == along_axis[int(expected)]
        if not is_equal[int(actual)]:
            return False
        chance *= (np.count_nonzero(is_equal) - 1) / max(1, extent - 1)
    return chance <= MAX_CHANCE
