"""Blame in words."""

from collections.abc import Iterator

from npuverify.core import words
from npuverify.diagnose.blame.records import Amount, Basis, Blame, Scope, SuspectCore, TilePart, TilePattern
from npuverify.diagnose.findings import NEARLY_ALL
from npuverify.report.verdict import Suspect
from npuverify.report.wording.diagnosis import places

VERBS = {Basis.OWNS: "owns", Basis.WROTE: "wrote", Basis.CLEARS: "should have cleared", Basis.TERMS_FIT: "explains"}
NO_CORE_NAMED = {
    Scope.NOBODY: "",
    Scope.HOST: "The host must clear this output before the launch; no core is to blame.",
    Scope.ANY_CORE: "Any core may add to these elements, so none can be named.",
    Scope.NO_TILE: "No tile of the plan writes these elements.",
    Scope.NO_TERM: "No core should add to these elements, so one is writing out of place.",
    Scope.ALL_ALIKE: "No one core is to blame.",
}


def where(blame: Blame) -> str:
    """Such as `core 3, last tile of each row (5 of 2,048 elements)`. Empty if the blame has no place."""
    if blame.scope is Scope.ALL_ALIKE:
        parts = ["both cores alike" if blame.busy == 2 else f"all {blame.busy} cores alike"]
    elif blame.scope is Scope.SOME_OF:
        parts = [f"one or more of {places.core_list(blame.cores)}"]
    elif blame.scope is Scope.CORES:
        parts = [places.core_list(blame.cores)]
    else:
        return ""
    if blame.among_stages:
        parts.append(f"stage {blame.stage}")
    if blame.tile_set:
        parts.append(places.tile_set(blame.tile_set))
    place = ", ".join(parts)
    return f"{place} ({_amount(blame.amount, blame)})" if blame.amount else place


def _amount(amount: Amount, blame: Blame) -> str:
    if amount.tile_size is None:
        return words.count(amount.wrong, "element")
    tiles = blame.tile_set
    speaks_of_each = tiles is not None and tiles.pattern is TilePattern.SAME_PIECE and tiles.units is None
    if amount.tiles == 1 or speaks_of_each:
        return f"{amount.wrong:,} of {words.count(amount.tile_size, 'element')}"
    total = words.count(amount.wrong * amount.tiles, "element")
    return f"{total}, {amount.wrong:,} of {amount.tile_size:,} in each tile"


def others(blame: Blame) -> str:
    """A sentence on the cores that are not named."""
    fit = blame.terms_fit
    if fit and fit.rival:
        return f"The evidence is ambiguous, since core {fit.rival_core} fits as well, if {fit.rival}."
    if blame.scope in NO_CORE_NAMED:
        return NO_CORE_NAMED[blame.scope]
    if blame.scope is Scope.SOME_OF:
        return "The evidence is ambiguous: each of them adds to these elements."
    first = blame.suspects[0]
    if first.basis is Basis.STORE_ENDS:
        return "Its own elements are right." if len(blame.cores) == 1 else "The rest of each core's share is right."
    if first.basis is Basis.ADDS:
        share = first.count / first.among
        return f"It adds to {share:.0%} of the wrong elements, and no other core to over {blame.runner_up:.1%}."
    if fit and fit.explained < NEARLY_ALL * fit.tested:
        return f"That explains {fit.explained / fit.tested:.0%} of the wrong elements."
    if blame.damaged:
        return f"There are other wrong elements on {places.core_list(blame.damaged)}."
    if len(blame.cores) > max(2, blame.busy / 2):
        return "That is most cores, so the fault may well be common to all."
    if blame.others_change_nothing:
        return "The other cores have only zeros or copies to store, so the fault may well be common to all."
    if blame.busy <= 1:
        return "It is the only core with work."
    return "No other core's terms are off." if fit else "All other cores are clean."


def details(blame: Blame) -> Iterator[str]:
    if fit := blame.terms_fit:
        yield f"That gives the exact residual of {fit.explained:,} of the {fit.tested:,} wrong elements tested."
    if blame.part is not TilePart.ANYWHERE:
        yield f"They lie in {places.tile_part(blame.part, blame.part_length)}."
    if blame.is_shared and blame.suspects:
        yield "Other cores add to these elements too, so their owner need not be at fault."


def suspect(found: SuspectCore) -> Suspect:
    if found.basis is Basis.STORE_ENDS:
        reason = "its store ends just where the wrong elements start"
    elif found.basis is Basis.OVERRUN:
        reason = "owns wrong elements"
    elif found.basis is Basis.ADDS:
        reason = f"adds to {found.count / found.among:.1%} of the wrong elements"
    else:
        reason = f"{VERBS[found.basis]} {found.count:,} of the {words.count(found.among, 'wrong element')}"
    return Suspect(found.core, reason)
