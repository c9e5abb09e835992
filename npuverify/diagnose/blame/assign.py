"""Chooses the kind of evidence by which cores are ranked."""

from dataclasses import replace

import numpy as np

from npuverify.core.target import RUN_CORE, RUN_LENGTH
from npuverify.diagnose.blame.contributors import by_contribution, by_theory
from npuverify.diagnose.blame.owners import by_overrun, by_owner
from npuverify.diagnose.blame.places import Placed
from npuverify.diagnose.blame.ranking import Assignment, ranked
from npuverify.diagnose.blame.records import Basis, Blame, Scope
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Cause, Kind
from npuverify.tiling.plan import Plan


def assign(evidence: Evidence, cause: Cause) -> Assignment:
    plan = evidence.context.plan
    name = evidence.target.name
    if plan is None or cause.kind in (Kind.WRONG_DTYPE, Kind.WRONG_LAYOUT, Kind.TIE):
        return Assignment(Blame())
    if evidence.target.runs is not None:
        return _by_writer(evidence, plan, evidence.target.runs)

    if cause.old_contents:
        if name in plan.zeroed and plan.accumulates(name):
            return Assignment(Blame(scope=Scope.HOST))
        # A cleared element would read zero, whatever its owner did.
        if clearers := evidence.owners_of(evidence.wrong.index, ["clear"]):
            return by_owner(evidence, plan, clearers, cause.shown_by, Basis.CLEARS)

    is_shared = plan.is_shared(name)
    if (is_shared or cause.is_from_terms) and evidence.trace:
        if evidence.theory:
            return by_theory(plan, evidence.trace, evidence.theory)
        return by_contribution(plan, evidence.trace, evidence.share)

    owners = evidence.owners
    if owners is None:
        return Assignment(Blame(scope=Scope.ANY_CORE if is_shared else Scope.NOBODY))
    if cause.kind is Kind.LONG_STORE:
        return by_overrun(plan, owners)
    blame, placed = by_owner(evidence, plan, owners, cause.shown_by, Basis.OWNS)
    unowned = 0 if blame.scope is Scope.NO_TILE else round(evidence.total * float(np.mean(owners.core < 0)))
    blame = replace(
        blame, is_shared=is_shared, unowned=unowned, others_change_nothing=_others_change_nothing(evidence, blame)
    )
    return Assignment(blame, placed)


def _others_change_nothing(evidence: Evidence, blame: Blame) -> bool:
    if blame.scope is not Scope.CORES or len(blame.cores) >= blame.busy or not evidence.strikes_everywhere:
        return False
    working = evidence.owners_of(evidence.worked_on.index)
    return working is not None and bool(np.isin(working.core, blame.cores).all())


def _by_writer(evidence: Evidence, plan: Plan, runs: np.ndarray) -> Assignment:
    """Each run of a workspace region is written by one core."""
    region = next(region for region in plan.regions if region.name == evidence.target.name)
    stage = next(stage for stage in plan.stages if stage.name == region.stage)
    placed = Placed(stage, runs[evidence.target.run_of(evidence.wrong.index), RUN_CORE])
    work = np.bincount(runs[:, RUN_CORE], runs[:, RUN_LENGTH], plan.cores)
    return Assignment(ranked(plan, placed, Basis.WROTE, work), placed)
