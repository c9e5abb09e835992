"""Where wrong elements lie along a tensor's own axes, and what the inputs hold there."""

from math import comb, prod

import numpy as np

from npuverify.core import words
from npuverify.core.dtypes import dtype_of
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import AxisPattern, Spans

MAX_SPANS = 3  # more are no pattern, unless they are evenly spaced
SHORT_AXIS = 64  # a sample reaches every wrong position of an axis up to this long
MAX_SAMPLED_SHARE = 0.25  # of a longer axis. If a sample hits more, its gaps may be those of the sample

MAX_INDEX_SIZE = 1 << 20  # elements of an input whose values are compared with the place of the errors
MAX_VALUES = 64  # of one such input, that are tried
MIN_WAYS = 1000  # in which as many rows could be chosen, for each value that is tried


def patterns(evidence: Evidence) -> tuple[AxisPattern, ...]:
    spec = evidence.target.spec
    if evidence.is_region or not spec.shape:
        return ()
    found = []
    for axis, positions in enumerate(np.unravel_index(evidence.wrong.index, spec.shape)):
        if pattern := _pattern(evidence, axis, np.unique(positions)):
            found.append(pattern)
    return tuple(found)


def _pattern(evidence: Evidence, axis: int, hit: np.ndarray) -> AxisPattern | None:
    spec = evidence.target.spec
    extent = spec.shape[axis]
    gaps_may_be_sampled = not evidence.complete and extent > SHORT_AXIS and len(hit) > MAX_SAMPLED_SHARE * extent
    if len(hit) == extent or gaps_may_be_sampled:
        return None
    number = axis if len(spec.shape) > 1 else None
    name = spec.axes[axis] if spec.axes else None
    spans = _spans(hit)
    if len(spans) > MAX_SPANS:
        step = int(np.gcd.reduce(np.diff(hit)))
        if step == 1:
            return None
        return AxisPattern(axis=number, name=name, hit=((int(hit[0]), int(hit[-1])),), step=step)
    spared = _spans(np.setdiff1d(np.arange(extent), hit)) if len(hit) > extent / 2 else ()
    return AxisPattern(axis=number, name=name, hit=spans, spared=spared)


def _spans(positions: np.ndarray) -> Spans:
    is_gap = np.diff(positions) > 1
    firsts = positions[np.append(True, is_gap)]
    lasts = positions[np.append(is_gap, True)]
    return tuple(zip(firsts.tolist(), lasts.tolist()))


def shared_value(evidence: Evidence) -> str | None:
    """A sentence, if just those rows are wrong for which an integer input holds one value, such as -1 or a page."""
    shape = evidence.target.spec.shape
    for name, source in evidence.context.inputs.items():
        if evidence.is_region or not dtype_of(source.dtype).is_whole or not 0 < source.size <= MAX_INDEX_SIZE:
            continue
        for axes in range(1, min(len(shape), len(source.shape)) + 1):
            if shape[:axes] != source.shape[:axes]:
                break
            held = source.load().reshape(prod(shape[:axes]), -1)
            wrong_rows = np.unique(evidence.wrong.index // prod(shape[axes:]))
            values = np.unique(held[wrong_rows[0]])[:MAX_VALUES]
            fewer = min(len(wrong_rows), len(held) - len(wrong_rows), MAX_VALUES)
            for value in values if comb(len(held), fewer) >= MIN_WAYS * len(values) and len(wrong_rows) > 1 else ():
                if np.array_equal(np.flatnonzero((held == value).any(axis=1)), wrong_rows):
                    rows = words.count(len(wrong_rows), "row" if axes < len(shape) else "element")
                    return f"The errors are in just the {rows} for which input {name} holds {value}."
    return None
