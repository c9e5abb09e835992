"""Blame where several cores add to an element, from a trace of the terms that each should have added."""

from dataclasses import replace

import numpy as np

from npuverify.diagnose.blame.places import Placed
from npuverify.diagnose.blame.ranking import MAX_SUSPECTS, Assignment, ranked, work_by_core
from npuverify.diagnose.blame.records import Basis, Blame, Scope, SuspectCore, TermsFit
from npuverify.diagnose.evidence import MOSTLY_WRONG
from npuverify.diagnose.terms.fitting import TermScope
from npuverify.diagnose.terms.theories import Theory
from npuverify.diagnose.terms.trace import Trace
from npuverify.tiling.plan import Plan

ALL = 0.995  # of the wrong elements; a few may be wrong by chance of sampling or rounding
ENOUGH_ALONE = 0.95  # of the wrong elements. A core that adds to so many may be the only faulty one
CHANCE_FITS = 1 / 50  # of the leading core's terms. A core with fewer that fit has them by chance
ALIKE = 0.93  # the lowest rate of errors over the highest, at which no core stands out


def by_theory(plan: Plan, trace: Trace, theory: Theory) -> Assignment:
    """The cores whose terms, changed as the theory says, give exactly the residual."""
    counts = np.bincount(theory.cores)
    terms = theory.terms[counts[theory.cores] >= CHANCE_FITS * counts.max()]
    stage_number = int(np.bincount(trace.stage[terms]).argmax())
    stage = plan.stages[stage_number]
    fit = TermsFit(explained=round(theory.share * trace.wrong_count), tested=trace.wrong_count)

    busy = int(np.count_nonzero(work_by_core(plan, stage)))
    if theory.scope is TermScope.ALL and busy > 1:
        return Assignment(Blame(scope=Scope.ALL_ALIKE, busy=busy, stage=stage.name, terms_fit=fit))
    if theory.rival:
        fit = replace(fit, rival_core=theory.rival.first_core, rival=theory.rival.says)
    terms = terms[trace.stage[terms] == stage_number]
    placed = Placed(stage, trace.core[terms], trace.tile[terms])
    return Assignment(replace(ranked(plan, placed, Basis.TERMS_FIT), terms_fit=fit), placed)


def by_contribution(plan: Plan, trace: Trace, wrong_share: float) -> Assignment:
    """A faulty core adds to every wrong element; an innocent one misses some, and adds to more right ones."""
    pairs = trace.element.astype(np.int64) * plan.cores + trace.core
    element, core = np.divmod(np.unique(pairs[trace.value != 0]), plan.cores)
    is_wrong = trace.watched.wrong[element]
    stage = plan.stages[int(trace.stage.max())]
    placed = Placed(stage, core[is_wrong])
    if not is_wrong.any():
        return Assignment(Blame(scope=Scope.NO_TERM, stage=stage.name), placed)

    wrong_reached = np.bincount(core[is_wrong], minlength=plan.cores)
    reached = np.bincount(core, minlength=plan.cores)
    coverage = wrong_reached / trace.wrong_count
    error_rate = wrong_reached / np.maximum(reached, 1)
    one_is_enough = coverage.max() >= ENOUGH_ALONE
    if one_is_enough:
        order = [core for core in np.lexsort((-error_rate, -coverage)).tolist() if coverage[core]]
        named = [core for core in order if coverage[core] >= ALL * coverage.max()]
    else:
        order = [core for core in np.lexsort((-coverage, -error_rate)).tolist() if coverage[core]]
        named = _enough_to_cover(order, element[is_wrong], placed.core)

    busy = int(np.count_nonzero(reached))
    rates_are_alike = error_rate[reached > 0].min() >= ALIKE * error_rate.max() and coverage.max() < ALL
    all_are_named = len(named) == busy and (wrong_share > MOSTLY_WRONG or not one_is_enough)
    if busy > 1 and (rates_are_alike or all_are_named):
        return Assignment(Blame(scope=Scope.ALL_ALIKE, busy=busy, stage=stage.name), placed)

    suspects = [
        SuspectCore(core=core, basis=Basis.ADDS, count=int(wrong_reached[core]), among=trace.wrong_count)
        for core in order[:MAX_SUSPECTS]
    ]
    blame = Blame(
        scope=Scope.SOME_OF if len(named) > 1 else Scope.CORES,
        cores=tuple(named),
        suspects=tuple(suspects),
        busy=busy,
        stage=stage.name,
        runner_up=float(np.delete(coverage, order[0]).max(initial=0)),
    )
    return Assignment(blame, placed)


def _enough_to_cover(order: list[int], elements: np.ndarray, cores: np.ndarray) -> list[int]:
    """The first cores of `order`, until they add to the wrong elements between them."""
    needed = ALL * len(np.unique(elements))
    for count in range(1, len(order)):
        if len(np.unique(elements[np.isin(cores, order[:count])])) >= needed:
            return order[:count]
    return order
