"""Which core is at fault. The owner of a wrong element is only the default answer."""

from dataclasses import dataclass, replace

import numpy as np

from npuverify.core import words
from npuverify.core.target import RUN_CORE, RUN_LENGTH
from npuverify.diagnose.atomics import TermFault, Terms
from npuverify.diagnose.evidence import MOSTLY_WRONG, Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind, Suspect
from npuverify.diagnose.places import ALL_BUT_FIRST, CHECK_SEAM, Placed, WrongTiles, runs_of
from npuverify.tiling.owners import Owners, find_owners
from npuverify.tiling.plan import Plan

STANDS_OUT = 4  # If every core has errors, a suspect's rate is so many times the median of the others.
MAX_SUSPECTS = 8
MAX_TILES_LISTED = 64

ALL = 0.995  # A few elements may be wrong by chance of sampling or rounding.
ENOUGH_ALONE = 0.95  # A core that adds to so many of the wrong elements may be the only faulty one.
CHANCE_FITS = 1 / 50  # A core with fewer fitting terms than this share of the leading core's has them by chance.
ALIKE = 0.93  # If the lowest rate of errors is this share of the highest, no core stands out.

NO_ONE_CORE = "No one core is to blame."
CLEAN = "All other cores are clean."
ZERO_OUTPUT = "Zero the output on the host before the launch. If that passes, a clear is missing."


@dataclass(frozen=True, kw_only=True)
class Blame:
    where: str = ""  # This is a phrase such as `core 3, last tile of each row`.
    amount: str = ""  # This is one such as `5 of 2,048 elements`.
    others: str = ""  # This is a sentence on the cores that are not named.
    details: tuple[str, ...] = ()
    advice: str = ""  # The place suggests this, for a cause that says little.
    cores: tuple[int, ...] = ()  # These are named. The suspects may be more or fewer.
    suspects: tuple[Suspect, ...] = ()
    tiles: tuple[int, ...] = ()  # These belong to the first suspect.
    placed: Placed | None = None


def find_blame(evidence: Evidence, cause: Cause) -> Blame:
    """Chooses the kind of evidence by which cores are ranked."""
    plan, name = evidence.context.plan, evidence.target.name
    if plan is None or cause.kind in (Kind.WRONG_DTYPE, Kind.WRONG_LAYOUT, Kind.TIE):
        return Blame()
    if (runs := evidence.target.runs) is not None:  # Each run of a workspace region is written by one core.
        region = next(region for region in plan.regions if region.name == name)
        stage = next(stage for stage in plan.stages if stage.name == region.stage)
        placed = Placed(stage, runs[evidence.target.run_of(evidence.wrong.index), RUN_CORE])
        return _ranked(plan, placed, "wrote", work=np.bincount(runs[:, RUN_CORE], runs[:, RUN_LENGTH], plan.cores))
    if cause.old_contents:
        if name in plan.zeroed and plan.accumulates(name):
            others = "The host must clear this output before the launch; no core is to blame."
            return Blame(others=others, advice=ZERO_OUTPUT)
        # A cleared element would read zero, whatever its owner did.
        if clearers := evidence.owners_of(evidence.wrong.index, ["clear"]):
            return _by_owner(evidence, plan, clearers, cause, "should have cleared")
    is_shared = plan.is_shared(name)
    if (is_shared or cause.is_from_terms) and evidence.terms:
        if evidence.term_fault:
            return _by_term_fault(plan, evidence.terms, evidence.term_fault)
        return _by_contribution(plan, evidence.terms, evidence.share)
    owners = evidence.tiles.owners if evidence.tiles else evidence.owners_of(evidence.wrong.index)
    if owners is None:
        return Blame(others="Any core may add to these elements, so none can be named." * is_shared)
    if cause.kind is Kind.LONG_STORE:
        return _by_overrun(plan, owners)
    blame = _by_owner(evidence, plan, owners, cause, "owns")
    if is_shared and blame.suspects:
        doubt = "Other cores add to these elements too, so their owner need not be at fault."
        return replace(blame, details=(*blame.details, doubt))
    return blame


def core_list(cores: list[int]) -> str:
    return f"core{'s' * (len(cores) > 1)} {words.spans(cores)}"


def _all_alike(busy: int) -> str:
    return "both cores alike" if busy == 2 else f"all {busy} cores alike"


def _ranked(
    plan: Plan,
    placed: Placed,
    verb: str,
    *,
    clean: str = CLEAN,
    damaged: np.ndarray | None = None,
    work: np.ndarray | None = None,
) -> Blame:
    """Names the cores with errors, the worst first. If all have some, it names only those that stand out.

    `damaged` has the core of every wrong element, if `placed` has only some. `work` is each core's share.
    """
    stage = placed.stage
    work = np.array([stage.units(core) for core in range(plan.cores)]) if work is None else work
    counts = np.bincount(placed.core, minlength=len(work))
    rates = counts / np.maximum(work, 1)
    busy = np.flatnonzero(work)
    named = hit = [core for core in np.argsort(-rates, kind="stable").tolist() if rates[core]]
    if len(hit) >= len(busy) > 1:
        named = [core for core in hit if rates[core] > STANDS_OUT * np.median(rates[busy[busy != core]])]
    parts = [core_list(named) if named else _all_alike(len(busy)), f"stage {stage.name}" * (len(plan.stages) > 1)]
    where = ", ".join(filter(None, [*parts, placed.tiles_on(named or hit)]))
    if not named:
        return Blame(where=where, others=NO_ONE_CORE, placed=placed)

    others = "It is the only core with work." if len(busy) <= 1 else clean
    if unnamed := np.setdiff1d(placed.core if damaged is None else damaged, named).tolist():
        others = f"There are other wrong elements on {core_list(unnamed)}."
    elif len(named) > max(2, len(busy) / 2):
        others = "That is most cores, so the fault may well be common to all."
    among = words.count(len(placed.core), "wrong element")
    suspects = tuple(Suspect(core, f"{verb} {counts[core]:,} of the {among}") for core in named[:MAX_SUSPECTS])
    tiles = () if placed.tile is None else np.unique(placed.tile[placed.core == named[0]])[:MAX_TILES_LISTED].tolist()
    return Blame(where=where, others=others, cores=tuple(named), suspects=suspects, tiles=tuple(tiles), placed=placed)


def _by_owner(evidence: Evidence, plan: Plan, owners: Owners, cause: Cause, verb: str) -> Blame:
    """Ranks by the elements that show the cause, since the other wrong ones may be another core's damage."""
    owned = owners.core >= 0
    chosen = owned if cause.shown_by is None else owned & cause.shown_by
    if not chosen.any():
        return Blame(others="No tile of the plan writes these elements.")
    clean = CLEAN
    working = evidence.owners_of(evidence.worked_on.index) if evidence.strikes_everywhere else None
    if working and np.isin(working.core, owners.core).all() and (~evidence.background.wrong).any():
        clean = "The other cores have only zeros or copies to store, so the fault may well be common to all."
    blame = _ranked(plan, Placed.of(owners, chosen), verb, clean=clean, damaged=owners.core[owned])
    tiles = WrongTiles(owners, chosen & np.isin(owners.core, blame.cores) if blame.cores else chosen)
    part, advice = tiles.part()
    unowned = f"{'about ' * evidence.is_sampled}{round(evidence.total * float(np.mean(~owned))):,}"
    no_tile = f"No tile of the plan writes {unowned} of the {evidence.total:,} wrong elements. " * (not owned.all())
    return replace(
        blame,
        amount="" if evidence.is_sampled else _amount(tiles),
        others=no_tile + blame.others,
        details=(f"They lie in {part}.",) if part else (),
        advice=advice or CHECK_SEAM * blame.where.endswith(ALL_BUT_FIRST),
        placed=Placed.of(owners, owned),
    )


def _amount(tiles: WrongTiles) -> str:
    total = words.count(int(tiles.wrong.sum()), "element")
    described = Placed(tiles.stage, tiles.core, tiles.number).tiles_on(tiles.core.tolist())
    if not described or np.ptp(tiles.wrong) or np.ptp(tiles.size) or tiles.owners.write.origin:
        return total
    if len(tiles) == 1 or described.endswith(f"each {tiles.stage.unit}"):
        return f"{tiles.wrong[0]:,} of {words.count(tiles.size[0], 'element')}"
    return f"{total}, {tiles.wrong[0]:,} of {tiles.size[0]:,} in each tile"


def _by_overrun(plan: Plan, owners: Owners) -> Blame:
    """Blames the owners of the elements just before each run of wrong ones."""
    before = find_owners(owners.stage, owners.write, runs_of(owners.position, gap=1)[0] - 1)
    blame = _ranked(plan, Placed.of(before, before.core >= 0), "overruns")
    victims = np.setdiff1d(owners.core[owners.core >= 0], before.core).tolist()
    suspects = [Suspect(one.core, "its store ends just where the wrong elements start") for one in blame.suspects]
    others = "Its own elements are right." if len(blame.cores) == 1 else "The rest of each core's share is right."
    return replace(
        blame,
        others=others if blame.cores else blame.others,
        suspects=(*suspects, *(Suspect(core, "owns wrong elements") for core in victims)),
        placed=Placed.of(owners, owners.core >= 0),
    )


def _by_term_fault(plan: Plan, terms: Terms, fault: TermFault) -> Blame:
    """Blames the cores whose terms give the wrong values once they are changed as the fault would."""
    counts = np.bincount(fault.cores)
    blamed = fault.blamed[counts[fault.cores] >= CHANCE_FITS * counts.max()]
    number = int(np.bincount(terms.stage[blamed]).argmax())
    blamed = blamed[terms.stage[blamed] == number]
    placed = Placed(plan.stages[number], terms.core[blamed], terms.tile[blamed])
    explained = f"{round(fault.share * terms.wrong_count):,} of the {terms.wrong_count:,} wrong elements tested"
    details = (f"That gives the exact residual of {explained}.",)
    busy = sum(placed.stage.units(core) > 0 for core in range(plan.cores))
    if fault.is_on_all_cores and busy > 1:
        return Blame(where=_all_alike(busy), others=NO_ONE_CORE, details=details, placed=placed)
    blame = _ranked(plan, placed, "explains", clean="No other core's terms are off." * (fault.share >= NEARLY_ALL))
    if rival := fault.rival:
        others = f"The evidence is ambiguous, since core {rival.first_core} fits as well, if {rival.says}."
        return replace(blame, others=others, details=details)
    return replace(blame, details=details)


def _by_contribution(plan: Plan, terms: Terms, wrong_share: float) -> Blame:
    """A faulty core adds to every wrong element. An innocent one misses some, and adds to more right ones."""
    pairs = terms.element.astype(np.int64) * plan.cores + terms.core
    element, core = np.divmod(np.unique(pairs[terms.value != 0]), plan.cores)
    is_wrong = terms.watched.wrong[element]
    placed = Placed(plan.stages[int(terms.stage.max())], core[is_wrong])
    if not is_wrong.any():
        return Blame(others="No core should add to these elements, so one is writing out of place.", placed=placed)

    reached, wrong_reached = (np.bincount(cores, minlength=plan.cores) for cores in (core, placed.core))
    coverage = wrong_reached / terms.wrong_count
    rate = wrong_reached / np.maximum(reached, 1)
    one_is_enough = coverage.max() >= ENOUGH_ALONE
    keys = (-rate, -coverage) if one_is_enough else (-coverage, -rate)
    order = [one for one in np.lexsort(keys).tolist() if coverage[one]]
    if one_is_enough:
        named = [one for one in order if coverage[one] >= ALL * coverage.max()]
    else:  # The first cores are named, until they add to the wrong elements between them.
        covered = [len(np.unique(element[is_wrong & np.isin(core, order[: n + 1])])) for n in range(len(order))]
        named = order[: 1 + int(np.searchsorted(covered, ALL * covered[-1]))]

    busy = int(np.count_nonzero(reached))
    rates_are_alike = rate[reached > 0].min() >= ALIKE * rate.max() and coverage.max() < ALL
    if busy > 1 and (rates_are_alike or (len(named) == busy and (wrong_share > MOSTLY_WRONG or not one_is_enough))):
        return Blame(where=_all_alike(busy), others=NO_ONE_CORE, placed=placed)
    runner_up = np.delete(coverage, order[0]).max(initial=0)
    alone = f"It adds to {coverage[order[0]]:.0%} of the wrong elements, and no other core to over {runner_up:.1%}."
    suspects = [Suspect(one, f"adds to {coverage[one]:.1%} of the wrong elements") for one in order[:MAX_SUSPECTS]]
    return Blame(
        where="one or more of " * (len(named) > 1) + core_list(named),
        others="The evidence is ambiguous: each of them adds to these elements." if len(named) > 1 else alone,
        cores=tuple(named),
        suspects=tuple(suspects),
        placed=placed,
    )
