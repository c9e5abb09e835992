"""Tries each fault on each group of a trace's terms, and keeps the groups that give their element's residual."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from npuverify.diagnose.findings import Kind
from npuverify.diagnose.terms.trace import Trace

FAULTS = {
    Kind.TERM_MISSING: "terms are missing from the sum",
    Kind.TERM_DOUBLED: "terms are added twice",
    Kind.OVERWRITTEN: "a store replaces the sum so far instead of adding to it",
    Kind.DISPLACED: "terms are taken from one element too far",
    Kind.STALE_TILE: "the terms of the tile before are added",
    Kind.ROUNDED: "terms are rounded through float16 before they are added",
}
ONE_FAULTY_TERM = {Kind.TERM_MISSING: "one term is missing from each sum", Kind.TERM_DOUBLED: "one term is added twice"}
SENSELESS_FACTOR = 0.7  # no bug scales one term by this, so whatever it fits, it fits by chance
ROUNDINGS = 8  # that a faulty sum may have gone through, beyond those of a right one
MAX_REFUTED = 0.1  # right elements that a group's fault would have made wrong, for each that it explains
MIN_EXPLAINED = 0.25  # elements that a group's fault explains, for each that it does not fit


class TermScope(Enum):
    """How many of an element's terms a fault hits."""

    TERM = auto()
    TILE = auto()
    BOX = auto()  # a tile in all its laps
    STAGE = auto()  # all that one core adds in a stage
    CORE = auto()
    ALL = auto()


class FaultyTerms(NamedTuple):
    fault: Kind
    scope: TermScope

    @property
    def says(self) -> str:
        return (FAULTS | ONE_FAULTY_TERM if self.scope is TermScope.TERM else FAULTS)[self.fault]


def fitting_terms(trace: Trace) -> Iterator[tuple[FaultyTerms, np.ndarray]]:
    """For each fault and each scope, the last term of every group that would explain its element."""
    earlier = _sum_of_earlier_terms(trace)
    for scope, groups in _groups(trace).items():
        yield from _fitting_groups(trace, scope, groups, earlier)

    # A store of zero is left out here: it fits every missing term, and with no group there is nothing to refute it.
    replaced = np.where(trace.value != 0, -earlier, np.nan)
    changes = {Kind.TERM_MISSING: -trace.value, Kind.TERM_DOUBLED: trace.value, Kind.OVERWRITTEN: replaced}
    for fault, change in changes.items():
        yield FaultyTerms(fault, TermScope.TERM), _single_terms_that_fit(trace, change)


def chance_of_a_fit(trace: Trace) -> float:
    """Among many single terms one often fits by accident: the share of wrong elements that a senseless fault fits."""
    terms = _single_terms_that_fit(trace, SENSELESS_FACTOR * trace.value)
    return len(np.unique(trace.element[terms])) / trace.wrong_count


def _single_terms_that_fit(trace: Trace, change: np.ndarray) -> np.ndarray:
    element = trace.element
    fits = np.abs(trace.watched.residual[element] - change) <= _slack(trace)[element]
    return np.flatnonzero(fits & trace.watched.wrong[element])


def _fitting_groups(
    trace: Trace, scope: TermScope, groups: np.ndarray, earlier: np.ndarray
) -> Iterator[tuple[FaultyTerms, np.ndarray]]:
    order = np.lexsort((groups, trace.element))
    starts = np.flatnonzero(np.diff(trace.element[order], prepend=-1) | np.diff(groups[order], prepend=-1))
    last = order[np.append(starts[1:], len(order)) - 1]
    element = trace.element[last]
    _, group = np.unique(groups[last], return_inverse=True)
    residual = trace.watched.residual[element]
    wrong = trace.watched.wrong[element]
    slack = _slack(trace)[element]

    for fault in FAULTS:
        if fault is Kind.OVERWRITTEN:
            predicted = -earlier[last]
        else:
            predicted = np.add.reduceat((trace.faulty_value[fault] - trace.value)[order], starts)
        fits = np.abs(residual - predicted) <= slack
        explained = np.bincount(group, fits & wrong)
        refuted = np.bincount(group, ~fits & ~wrong)
        unfit = np.bincount(group, ~fits)
        believable = (refuted <= MAX_REFUTED * explained) & (explained >= MIN_EXPLAINED * unfit)
        yield FaultyTerms(fault, scope), last[fits & wrong & believable[group]]


def _groups(trace: Trace) -> dict[TermScope, np.ndarray]:
    """For each scope, a number for each term that is the same within one group."""
    core_and_stage = trace.core * (trace.stage.max() + 1) + trace.stage
    first_tile = core_and_stage * (trace.tile.max() + 1)
    return {
        TermScope.TILE: first_tile + trace.tile,
        TermScope.STAGE: core_and_stage,
        TermScope.CORE: trace.core,
        TermScope.BOX: first_tile + trace.box,
        TermScope.ALL: np.zeros_like(trace.core),
    }


def _sum_of_earlier_terms(trace: Trace) -> np.ndarray:
    """For each term, what its element holds just before it is added."""
    finite = np.nan_to_num(trace.value, posinf=0, neginf=0)
    before = np.cumsum(finite) - finite
    first_of_element = np.searchsorted(trace.element, trace.element)
    return before - before[first_of_element]


def _slack(trace: Trace) -> np.ndarray:
    """How far each residual may be from a prediction that fits. Rounding-sized residuals must not fit everything."""
    watched = trace.watched
    size = np.abs(watched.residual)
    slack = 2 * watched.limit + ROUNDINGS * trace.unit * (size + np.abs(watched.actual))
    return np.where(watched.wrong, np.minimum(slack, (size + watched.limit) / 4), 2 * slack)
