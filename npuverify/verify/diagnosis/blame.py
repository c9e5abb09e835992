"""Which core is at fault. The owner of a wrong element is only the default answer."""

from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from npuverify.base import words
from npuverify.device.locate import Owners, kernel_positions, locate, owning_write
from npuverify.device.plan import Plan, Stage
from npuverify.device.platforms import BLOCK_BYTES
from npuverify.verify.diagnosis.evidence import Evidence
from npuverify.verify.diagnosis.kinds import Finding
from npuverify.verify.diagnosis.places import Placed, is_tail, tile_sizes, tiles_in_words, within_tiles
from npuverify.verify.diagnosis.terms import Theory, Trace
from npuverify.verify.verdict import Suspect

STANDS_OUT = 4  # times the median rate of errors, when every core has some
MOST_NAMED = 8


@dataclass(frozen=True)
class Blame:
    where: str = ""
    others: str = ""  # a sentence on the remaining cores
    suspects: list[Suspect] = field(default_factory=list)
    stage: str | None = None
    tiles: tuple[int, ...] = ()
    tail: bool = False
    details: tuple[str, ...] = ()
    experiment: str = ""  # where the place suggests a better one than the kind does
    placed: Placed | None = None


def assign(
    evidence: Evidence, finding: Finding, plan: Plan | None, trace: Trace | None, theory: Theory | None
) -> Blame:
    target = evidence.comparison.target
    if plan is None or finding.kind in ("wrong_dtype", "wrong_layout"):
        return Blame()
    if target.runs is not None:
        stage = next(
            s for s in plan.stages for region in plan.regions if (region.name, region.stage) == (target.name, s.name)
        )
        held = np.bincount(target.runs[:, 2], target.runs[:, 1], plan.cores)
        return _ranked(plan, Placed(stage, target.runs[target.run_of(evidence.wrong.index), 2]), held, "wrote")

    positions = kernel_positions(plan, target.name, target.spec.shape, evidence.wrong.index)
    shown = np.ones(len(positions), bool) if finding.shown_by is None else finding.shown_by
    clearing, owning = owning_write(plan, target.name, ["clear"]), owning_write(plan, target.name)
    shared = any(write.kind == "scatter" for _, write in plan.writes(target.name))
    if finding.old_contents and target.name in plan.zeroed and plan.accumulates(target.name):
        return Blame(others="The host must clear this output before the launch; no core is to blame.")
    if finding.old_contents and clearing:  # a cleared element would read zero, whatever its owner did
        return _by_owner(evidence, plan, locate(*clearing, positions), shown, "should have cleared")
    if trace and theory and shared:
        return _by_theory(plan, trace, theory)
    if trace and shared:
        return _by_contribution(evidence, plan, trace)
    if not owning:
        return Blame(others="Any core may add to these elements, so none can be named.")
    owners = locate(*owning, positions)
    if not shared and finding.kind != "never_written" and (spill := _spill(evidence, plan, owners)):
        return spill
    if trace and theory and theory.finding is finding and not theory.everywhere:
        return _by_theory(plan, trace, theory)
    found = _by_owner(evidence, plan, owners, shown, "owns")
    caveat = "Other cores add to these elements too, so their owner need not be at fault."
    return replace(found, details=(*found.details, caveat)) if shared and found.suspects else found


def _by_owner(evidence: Evidence, plan: Plan, owners: Owners, shown: np.ndarray, verb: str) -> Blame:
    """Ranks by the elements that show the finding; the other wrong ones may be another core's damage."""
    stage, chosen = owners.stage, shown & (owners.core >= 0)
    if not chosen.any():
        return Blame(others="No tile of the plan writes these elements.")
    held = np.array([stage.units(core) for core in range(plan.cores)])
    everything = Placed(stage, owners.core[owners.core >= 0], owners.tile[owners.core >= 0])
    found = _ranked(plan, Placed(stage, owners.core[chosen], owners.tile[chosen]), held, verb, everything)
    if len(found.suspects) == 1:
        chosen = chosen & (owners.core == found.suspects[0].core)
    where = found.where
    if evidence.complete:
        per_tile = np.unique(owners.core[chosen] * (owners.tile.max() + 1) + owners.tile[chosen], return_counts=True)[1]
        sizes = tile_sizes(owners)[chosen]
        regular = np.ptp(per_tile) == 0 and np.ptp(sizes) == 0 and not owners.write.origin
        where += (
            f" ({per_tile[0]:,} of {sizes[0]:,} elements)"
            if regular
            else f" ({words.count(int(chosen.sum()), 'element')})"
        )
    position = within_tiles(owners, chosen)
    tail = is_tail(owners, chosen) or "among the last" in position
    return replace(found, where=where, tail=tail, details=(*found.details, *filter(None, [position])))


def _ranked(plan: Plan, placed: Placed, held: np.ndarray, verb: str, everything: Placed | None = None) -> Blame:
    """`held` is each core's share of the work. `everything` places all wrong elements, if `placed` has only some."""
    stage, counts, busy = placed.stage, np.bincount(placed.core, minlength=len(held)), np.flatnonzero(held)
    rates = counts / np.maximum(held, 1)
    order = [int(core) for core in np.argsort(-rates, kind="stable") if counts[core]]
    in_stage = f"stage {stage.name}" if len(plan.stages) > 1 else ""

    def where(who: str, core: int | None) -> str:
        mine = slice(None) if core is None else placed.core == core
        tiles = "" if placed.tile is None else tiles_in_words(stage, core, placed.tile[mine], placed.core[mine])
        return ", ".join(filter(None, [who, in_stage, tiles]))

    blame = Blame(stage=stage.name, placed=everything or placed)
    if len(order) == len(busy) > 1:
        order = [
            core
            for core in order
            if rates[core] > STANDS_OUT * np.median(np.delete(rates[busy], np.flatnonzero(busy == core)))
        ]
        if not order:
            return replace(blame, where=where(f"all {len(busy)} cores alike", None), others="No one core is to blame.")
    suspects = [
        Suspect(core, f"{verb} {counts[core]:,} of the {words.count(len(placed.core), 'wrong element')}")
        for core in order
    ]
    damaged = sorted(set((everything or placed).core.tolist()) - set(order))
    if damaged:
        others = f"Core{'s' * (len(damaged) > 1)} {words.spans(damaged)} also hold{'s' * (len(damaged) == 1)} wrong elements."
    elif len(order) > max(2, len(busy) / 2):
        others = "That is most cores, so the fault may well be common to all."
    else:
        others = "All other cores are clean." if len(busy) > 1 else "It is the only core with work."
    who = where(f"core {order[0]}", order[0]) if len(order) == 1 else where(f"cores {words.spans(order)}", None)
    tiles = () if placed.tile is None else tuple(np.unique(placed.tile[placed.core == order[0]])[:64].tolist())
    return replace(blame, where=who, others=others, suspects=suspects[:MOST_NAMED], tiles=tiles)


def _by_theory(plan: Plan, trace: Trace, theory: Theory) -> Blame:
    """The cores whose terms, spoilt as the theory says, give exactly the residual."""
    counts = np.bincount(trace.core[theory.terms])
    terms = theory.terms[counts[trace.core[theory.terms]] >= counts.max() / 50]  # the rest fit by chance
    stage = plan.stages[np.bincount(trace.stage[terms]).argmax()]
    held = np.bincount(trace.core[trace.value != 0], minlength=plan.cores) if len(counts) > 1 else _busy(plan, stage)
    if theory.everywhere and np.count_nonzero(_busy(plan, stage)) > 1:
        return Blame("every core alike", "No one core is to blame.", stage=stage.name)
    in_stage = terms[trace.stage[terms] == plan.stages.index(stage)]
    found = _ranked(
        plan,
        Placed(stage, trace.core[in_stage], trace.tile[in_stage]),
        np.maximum(_busy(plan, stage), held > 0),
        "explains",
    )
    explained = (
        f"That gives the exact residual of {len(terms):,} of the {trace.watched.wrong.sum():,} wrong elements tested."
    )
    if theory.rival:
        return replace(found, others=f"The evidence is ambiguous, since {theory.rival}.", details=(explained,))
    return replace(
        found,
        others=found.others.replace("All other cores are clean", "No other core's terms are off"),
        details=(explained,),
    )


def _by_contribution(evidence: Evidence, plan: Plan, trace: Trace) -> Blame:
    """A faulty core adds to every wrong element; an innocent one adds to many right ones and misses some wrong ones."""
    pairs = np.unique((trace.element.astype(np.int64) * plan.cores + trace.core)[trace.value != 0])
    element, core = np.divmod(pairs, plan.cores)
    wrong, stage = trace.watched.wrong[element], plan.stages[trace.stage.max()]
    covered, touched = np.bincount(core[wrong], minlength=plan.cores), np.bincount(core, minlength=plan.cores)
    recall, precision = covered / trace.watched.wrong.sum(), covered / np.maximum(touched, 1)
    order = [int(core) for core in np.lexsort((-precision, -recall)) if covered[core]]
    blame = Blame(stage=stage.name, placed=Placed(stage, core[wrong]))
    if not order:
        return replace(blame, others="No core should add to these elements, so one is writing out of place.")
    close = [core for core in order if recall[core] >= recall[order[0]] - 0.005]
    alike = precision[touched > 0].min() >= 0.8 * precision.max()
    if (
        alike
        and np.count_nonzero(touched) > 1
        and (recall.max() < 0.995 or (len(close) == len(order) and evidence.share > 0.5))
    ):
        return replace(blame, where=f"all {np.count_nonzero(touched)} cores alike", others="No one core is to blame.")
    if recall.max() < 0.9:  # no one core can have done it all: those whose own elements suffer most
        order = sorted(order, key=lambda core: -precision[core])
        close = [core for core in order if precision[core] >= 0.8 * precision[order[0]]]
    suspects = [Suspect(core, f"adds to {recall[core]:.1%} of the wrong elements") for core in order[:MOST_NAMED]]
    if len(close) > 1:
        others = "The evidence is ambiguous: each of them adds to these elements."
        return replace(blame, where=f"one or more of cores {words.spans(close)}", others=others, suspects=suspects)
    others = f"It adds to {recall[order[0]]:.0%} of the wrong elements; no other core reaches more than {np.delete(recall, order[0]).max(initial=0):.1%}."
    return replace(blame, where=f"core {order[0]}", others=others, suspects=suspects)


def _spill(evidence: Evidence, plan: Plan, owners: Owners) -> Blame | None:
    """Wrong elements that start where another core's store ends, and stop where it would if it were rounded up."""
    positions = np.sort(owners.position)
    starts = np.flatnonzero(np.diff(positions, prepend=-2) > 1)
    if not evidence.complete or len(starts) > plan.cores or positions[0] == 0 or owners.write.origin:
        return None
    lengths, stage, write = np.diff(starts, append=len(positions)), owners.stage, owners.write
    before, victims = locate(stage, write, positions[starts] - 1), locate(stage, write, positions[starts]).core
    trailing, block = prod(write.shape[write.axes[-1] + 1 :]), BLOCK_BYTES // evidence.wrong.raw.itemsize
    stored = before.extent[-1] * trailing
    full = (stage.inner[-1] if stage.inner else stage.split[0][0]).size * trailing
    fits = (lengths == -stored % block) | (lengths == -write.shape[-1] % block) | (lengths == full - stored)
    if not (fits & (before.core != victims) & (before.core >= 0)).all():
        return None
    found = _ranked(plan, Placed(stage, before.core, before.tile), _busy(plan, stage), "ends a store just before")
    owners_too = [
        Suspect(core, "owns wrong elements, which a neighbour's long store explains")
        for core in sorted(set(victims.tolist()) - set(before.core.tolist()))
    ]
    return replace(
        found,
        suspects=[
            *(replace(s, reason="its store ends where the wrong elements start") for s in found.suspects),
            *owners_too,
        ],
        others=f"They are the first {words.count(int(lengths[0]), 'element')} of core {words.spans(set(victims.tolist()))}: just what this store, rounded up, would overwrite.",
        experiment="Store the tail with DataCopyPad and its exact length.",
        placed=Placed(stage, owners.core[owners.core >= 0], owners.tile[owners.core >= 0]),
    )


def _busy(plan: Plan, stage: Stage) -> np.ndarray:
    return np.array([min(1, stage.units(core)) for core in range(plan.cores)])
