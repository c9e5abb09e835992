"""Which fault, in whose terms, would give exactly the residual that is seen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from npuverify.diagnose.findings import NEARLY_ALL, Kind
from npuverify.diagnose.terms.fitting import FaultyTerms, TermScope, chance_of_a_fit, fitting_terms
from npuverify.diagnose.terms.trace import Trace

MIN_SHARE = 0.5  # of the wrong elements, that a theory must explain
SHARE_STEPS = 20  # shares that are within a twentieth count as equal, and the theory with fewer cores wins


@dataclass(frozen=True, kw_only=True)
class Theory:
    kind: Kind
    says: str
    scope: TermScope
    terms: np.ndarray  # into the trace: for each element that it explains, the term to blame
    share: float  # of the wrong elements
    cores: np.ndarray  # of those terms
    rival: "Theory | None" = None  # another that fits as well, and blames another core

    @property
    def first_core(self) -> int:
        return int(np.bincount(self.cores).argmax())

    @property
    def merit(self) -> tuple[int, int]:
        return round(SHARE_STEPS * self.share), -len(np.unique(self.cores))


def best_theory(trace: Trace) -> Theory | None:
    """The fault that explains most wrong elements, with the fewest cores."""
    needed_of_one_term = min(NEARLY_ALL, MIN_SHARE + 2 * chance_of_a_fit(trace))
    credible = []
    for theory in _theories(trace):
        needed = needed_of_one_term if theory.scope is TermScope.TERM else MIN_SHARE
        if len(theory.terms) and theory.share >= needed:
            credible.append(theory)
    if not credible:
        return None
    best = max(credible, key=lambda theory: theory.merit)
    for other in credible:
        if other.merit == best.merit and other.scope is not TermScope.ALL and other.first_core != best.first_core:
            return replace(best, rival=other)
    return best


def _theories(trace: Trace) -> Iterator[Theory]:
    found = {}
    for fault, terms in fitting_terms(trace):
        blamed = _from_fewest_cores(trace, terms)
        found[fault] = Theory(
            kind=fault.fault,
            says=fault.says,
            scope=fault.scope,
            terms=blamed,
            share=len(blamed) / trace.wrong_count,
            cores=trace.core[blamed],
        )
    yield from found.values()

    # A core that starts too early repeats its neighbour's terms and leaves out its own; the latter give it away.
    for scope in (TermScope.TILE, TermScope.BOX, TermScope.TERM):
        missing = found[FaultyTerms(Kind.TERM_MISSING, scope)]
        doubled = found[FaultyTerms(Kind.TERM_DOUBLED, scope)]
        explained = np.union1d(trace.element[missing.terms], trace.element[doubled.terms])
        says = "its share is out of place: its own terms are missing, and others are added twice"
        yield replace(missing, says=says, share=len(explained) / trace.wrong_count)


def _from_fewest_cores(trace: Trace, terms: np.ndarray) -> np.ndarray:
    """One of `terms` for each element, taken greedily from as few cores as possible."""
    element_and_core = trace.element[terms] * (trace.core.max() + 1) + trace.core[terms]
    _, first_of_each = np.unique(element_and_core, return_index=True)
    left = terms[first_of_each]
    chosen = [left[:0]]
    while len(left):
        cores = trace.core[left]
        taken = left[cores == np.bincount(cores).argmax()]
        chosen.append(taken)
        left = left[~np.isin(trace.element[left], trace.element[taken])]
    return np.concatenate(chosen)
