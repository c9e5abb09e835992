"""Faults in the terms that cores add atomically.

A correct launch is replayed, and its terms are traced. Each fault is then tried on each group of terms, such as those
of one tile or one core, to see whether it gives the wrong values.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from npuverify.core.arrays import finite_or_zero
from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError
from npuverify.core.target import Target
from npuverify.diagnose.findings import NEARLY_ALL, Kind
from npuverify.diagnose.samples import Sample
from npuverify.emulator.faults import shifted, stale
from npuverify.emulator.memory import Hook, Store
from npuverify.tiling.owners import find_owners, kernel_positions, owning_write
from npuverify.tiling.plan import Plan

Emulate = Callable[[Hook, Collection[int] | None], None]  # It shows the hook a correct launch, on some cores or on all.

FAULTS = {
    Kind.TERM_MISSING: "terms are missing from the sum",
    Kind.TERM_DOUBLED: "terms are added twice",
    Kind.OVERWRITTEN: "a store replaces the sum so far instead of adding to it",
    Kind.DISPLACED: "terms are taken from one element too far",
    Kind.STALE_TILE: "the terms of the tile before are added",
    Kind.ROUNDED: "terms are rounded through float16 before they are added",
}
SINGLE_FAULTS = {
    Kind.TERM_MISSING: "one term is missing from each sum",
    Kind.TERM_DOUBLED: "one term is added twice",
    Kind.OVERWRITTEN: FAULTS[Kind.OVERWRITTEN],
}
MAX_WATCHED = 1 << 14  # So many wrong elements are traced, and as many right ones.
MIN_SHARE = 0.5  # A fault must explain this share of the wrong elements.
SHARE_STEPS = 20  # Shares that are within a twentieth count as equal, and the fault on fewer cores wins.
SENSELESS_FACTOR = 0.7  # No bug scales one term by this, so whatever it fits, it fits by chance.
MAX_REFUTED = 0.1  # A group's fault may get so many right elements wrong, for each element that it explains.
MIN_EXPLAINED = 0.25  # It must explain so many elements, for each that it does not fit.


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Every term that a correct launch adds to the watched elements: by element, then in the order of execution."""

    watched: Sample
    element: np.ndarray  # These are places in `watched`.
    core: np.ndarray
    stage: np.ndarray
    tile: np.ndarray
    box: np.ndarray  # It is the same for tiles that differ only in their lap.
    value: np.ndarray
    shifted: np.ndarray  # This and the next are what a fault would add instead.
    stale: np.ndarray

    @property
    def wrong_count(self) -> int:
        return int(self.watched.wrong.sum())


@dataclass(frozen=True, kw_only=True)
class TermFault:
    kind: Kind
    says: str
    blamed: np.ndarray  # It has one term for each element that it explains.
    cores: np.ndarray  # These have added those terms.
    share: float
    is_on_all_cores: bool
    rival: "TermFault | None" = None  # This one fits as well, and blames another core.

    @property
    def first_core(self) -> int:
        return int(np.bincount(self.cores).argmax())

    @property
    def merit(self) -> tuple[int, int]:
        return round(SHARE_STEPS * self.share), -len(np.unique(self.cores))


def trace_terms(target: Target, plan: Plan, replay: Emulate, *, wrong: Sample, right: Sample) -> Terms | None:
    watched = Sample.joined([wrong.thinned(MAX_WATCHED), right.thinned(MAX_WATCHED)])
    positions = kernel_positions(plan, target.name, target.spec.shape, watched.index)
    slots = np.full(target.spec.size, -1, np.int32)
    slots[positions] = np.arange(len(positions))
    stage_numbers = {stage.name: number for number, stage in enumerate(plan.stages)}
    previous: dict[tuple[int, str], np.ndarray] = {}
    batches: list[dict[str, np.ndarray]] = []

    def keep_terms(store: Store) -> Store | None:
        if store.tensor != target.name:
            return store
        tile, values = store.tile, store.values
        elements = slots.reshape(store.target.shape)[store.where].reshape(-1)
        hit = np.flatnonzero(elements >= 0)
        if store.atomic and len(hit):
            stage = plan.stages[stage_numbers[tile.stage]]
            box = tile.number - tile.lap * (stage.count(tile.core) // stage.laps) if tile.lap else tile.number
            place = {"core": tile.core, "stage": stage_numbers[tile.stage], "tile": tile.number, "box": box}
            earlier = previous.get((tile.core, tile.stage), values)
            added = {"value": values, "shifted": shifted(values), "stale": stale(values, earlier)}
            batch = {name: column.reshape(-1)[hit].astype(np.float64) for name, column in added.items()}
            batches.append(batch | {name: np.full(len(hit), at) for name, at in place.items()})
            batches[-1]["element"] = elements[hit]
        previous[tile.core, tile.stage] = values.copy()
        return None

    owning = None if plan.is_shared(target.name) else owning_write(plan, target.name)
    try:
        replay(keep_terms, set(find_owners(*owning, positions[watched.wrong]).core.tolist()) if owning else None)
    except InputError:  # The plan may have a hazard. The diagnosis then goes on with the plan alone.
        return None
    if not batches:
        return None
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.argsort(columns["element"], kind="stable")
    return Terms(watched=watched, **{name: column[order] for name, column in columns.items()})


def likeliest_fault(terms: Terms) -> TermFault | None:
    """Returns the fault that explains most wrong elements, with the fewest cores."""
    credible = list(_credible_faults(terms))
    if not credible:
        return None
    best = max(credible, key=lambda fault: fault.merit)
    rivals = (one for one in credible if one.merit == best.merit and one.first_core != best.first_core)
    return replace(best, rival=next((one for one in rivals if not one.is_on_all_cores), None))


def _credible_faults(terms: Terms) -> Iterator[TermFault]:
    # Among many single terms, one often fits by accident.
    by_chance = len(np.unique(terms.element[_fitting_terms(terms, SENSELESS_FACTOR * terms.value)])) / terms.wrong_count
    for scope, fitting in _fits_by_scope(terms):
        blamed = {kind: _from_fewest_cores(terms, found) for kind, found in fitting.items()}
        sentences = SINGLE_FAULTS if scope == "term" else FAULTS
        candidates = [(kind, sentences[kind], len(blamed[kind])) for kind in blamed]
        if scope in ("tile", "box", "term"):
            # A core that starts too early repeats its neighbour's terms and leaves out its own, which give it away.
            either = np.union1d(*(terms.element[blamed[kind]] for kind in (Kind.TERM_MISSING, Kind.TERM_DOUBLED)))
            says = "its share is out of place: its own terms are missing, and others are added twice"
            is_mixed = len(either) > len(blamed[Kind.TERM_DOUBLED])
            candidates += [(Kind.TERM_MISSING, says, len(either))] * is_mixed
        needed = min(NEARLY_ALL, MIN_SHARE + 2 * by_chance) if scope == "term" else MIN_SHARE
        for kind, says, count in candidates:
            if (share := count / terms.wrong_count) >= needed:
                cores = terms.core[blamed[kind]]
                yield TermFault(
                    kind=kind, says=says, blamed=blamed[kind], cores=cores, share=share, is_on_all_cores=scope == "all"
                )


def _fits_by_scope(terms: Terms) -> Iterator[tuple[str, dict[Kind, np.ndarray]]]:
    """A scope says which terms a fault hits together. Each fault gets the last term of each group that it fits."""
    finite = finite_or_zero(terms.value)
    before = np.cumsum(finite) - finite
    sum_so_far = before - before[np.searchsorted(terms.element, terms.element)]
    changes = {
        Kind.TERM_MISSING: -terms.value,
        Kind.TERM_DOUBLED: terms.value,
        Kind.OVERWRITTEN: -sum_so_far,
        Kind.DISPLACED: terms.shifted - terms.value,
        Kind.STALE_TILE: terms.stale - terms.value,
        Kind.ROUNDED: round_to(terms.value, "float16").astype(np.float64) - terms.value,
    }
    stage = terms.core * (terms.stage.max() + 1) + terms.stage
    first_tile = stage * (terms.tile.max() + 1)
    scopes = {"tile": first_tile + terms.tile, "stage": stage, "core": terms.core, "box": first_tile + terms.box}
    for scope, groups in (scopes | {"all": np.zeros_like(stage)}).items():
        yield scope, dict(_fitting_groups(terms, groups, changes))
    # A store of zero fits every missing term, and with no group there is nothing to refute it.
    changes[Kind.OVERWRITTEN] = np.where(terms.value != 0, -sum_so_far, np.nan)
    yield "term", {kind: _fitting_terms(terms, changes[kind]) for kind in SINGLE_FAULTS}


def _fitting_terms(terms: Terms, change: np.ndarray) -> np.ndarray:
    of_wrong = np.flatnonzero(terms.watched.wrong[terms.element])
    sums = terms.watched[terms.element[of_wrong]]
    return of_wrong[sums.fits(sums.expected + change[of_wrong])]


def _fitting_groups(
    terms: Terms, groups: np.ndarray, changes: dict[Kind, np.ndarray]
) -> Iterator[tuple[Kind, np.ndarray]]:
    order = np.lexsort((groups, terms.element))
    starts = np.flatnonzero(np.diff(terms.element[order], prepend=-1) | np.diff(groups[order], prepend=-1))
    last = order[np.append(starts[1:], len(order)) - 1]
    _, group = np.unique(groups[last], return_inverse=True)
    sums = terms.watched[terms.element[last]]
    for kind, change in changes.items():
        fits = sums.fits(
            sums.expected + (change[last] if kind is Kind.OVERWRITTEN else np.add.reduceat(change[order], starts))
        )
        explained, refuted, unfit = (np.bincount(group, one) for one in (fits & sums.wrong, ~fits & ~sums.wrong, ~fits))
        is_credible = (refuted <= MAX_REFUTED * explained) & (explained >= MIN_EXPLAINED * unfit)
        yield kind, last[fits & sums.wrong & is_credible[group]]


def _from_fewest_cores(terms: Terms, fitting: np.ndarray) -> np.ndarray:
    """Takes one of the fitting terms for each element, greedily from as few cores as possible."""
    _, firsts = np.unique(terms.element[fitting] * (terms.core.max() + 1) + terms.core[fitting], return_index=True)
    left = fitting[firsts]
    chosen = [left[:0]]
    while len(left):
        cores = terms.core[left]
        chosen.append(left[cores == np.bincount(cores).argmax()])
        left = left[~np.isin(terms.element[left], terms.element[chosen[-1]])]
    return np.concatenate(chosen)
