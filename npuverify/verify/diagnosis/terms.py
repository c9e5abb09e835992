"""For outputs that are added to: replay a correct launch, and test which core's terms explain the residual."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from npuverify.base.dtypes import FLOATS
from npuverify.base.errors import InputError
from npuverify.device.faults import shifted, stale, through
from npuverify.device.locate import kernel_positions, locate, owning_write
from npuverify.device.memory import Hook, Store
from npuverify.device.plan import Plan
from npuverify.verify.diagnosis.evidence import Evidence, Sample
from npuverify.verify.diagnosis.kinds import Finding

Replay = Callable[[Hook, Collection[int] | None], None]

WATCHED = 1 << 14  # wrong elements, and as many right ones
HOW = {
    "term_missing": "its terms are missing from the sum",
    "term_doubled": "its terms are added twice",
    "overwritten": "its store replaces the sum so far instead of adding to it",
    "displaced": "it adds its terms from one element too far",
    "stale_tile": "it adds the terms of its tile before",
    "rounded": "its terms are rounded through float16 before they are added",
}


@dataclass(frozen=True)
class Trace:
    """Every term that a correct launch adds to the watched elements: by element, then in the order of execution."""

    watched: Sample
    unit: float
    element: np.ndarray  # into `watched`
    core: np.ndarray
    stage: np.ndarray
    tile: np.ndarray
    value: np.ndarray
    spoilt: dict[str, np.ndarray]  # what each term would be under a fault of that kind


@dataclass(frozen=True)
class Theory:
    finding: Finding
    terms: np.ndarray  # into the trace: for each element that it explains, the term to blame
    everywhere: bool  # it needs all cores at once
    rival: str = ""  # another that fits as well and blames another core


def record(evidence: Evidence, plan: Plan, replay: Replay) -> Trace | None:
    name, spec = evidence.comparison.target.name, evidence.comparison.target.spec
    right = evidence.background[~evidence.background.wrong]
    watched = Sample.joined([evidence.wrong.thinned(WATCHED), right.thinned(WATCHED)])
    positions = kernel_positions(plan, name, spec.shape, watched.index)
    slots = np.full(spec.size, -1, np.int32)
    slots[positions] = np.arange(len(watched))
    stages, rows = [stage.name for stage in plan.stages], []
    previous: dict[tuple[int, int], np.ndarray] = {}

    def watch(store: Store) -> Store | None:
        if store.tensor != name:
            return store
        values, place = store.values, (store.tile.core, stages.index(store.tile.stage), store.tile.number)
        slot = slots.reshape(store.target.shape)[store.where].reshape(-1)
        if store.atomic and len(hit := np.flatnonzero(slot >= 0)):
            versions = values, shifted(values), stale(values, previous.get(place[:2], values))
            rows.append([slot[hit], *np.repeat([place], len(hit), axis=0).T, *(v.reshape(-1)[hit] for v in versions)])
        previous[place[:2]] = values.copy()
        return None

    owning = None if any(write.kind == "scatter" for _, write in plan.writes(name)) else owning_write(plan, name)
    try:
        replay(watch, set(locate(*owning, positions[watched.wrong]).core.tolist()) if owning else None)
    except InputError:  # a hazard, say: the diagnosis goes on with the plan alone
        return None
    if not rows:
        return None
    order = np.argsort(np.concatenate([row[0] for row in rows]), kind="stable")
    element, core, stage, tile, *versions = (np.concatenate(column)[order] for column in zip(*rows))
    value, one_further, earlier = (version.astype(np.float64) for version in versions)
    spoilt = {"term_missing": 0 * value, "term_doubled": 2 * value, "displaced": one_further, "stale_tile": earlier}
    unit = FLOATS[spec.dtype].unit if spec.dtype in FLOATS else 0
    return Trace(watched, unit, element, core, stage, tile, value, spoilt | {"rounded": through("float16", value)})


def best_theory(trace: Trace) -> Theory | None:
    """The kind of fault that explains most wrong elements, with the fewest cores. None unless it explains half."""
    wrong = int(trace.watched.wrong.sum())
    ranked: list[tuple[tuple[int, int], int, str, str, np.ndarray]] = []
    for kind, scope, terms in _candidates(trace):
        blamed = _fewest_cores(trace, terms)
        if len(blamed) >= wrong / 2:
            cores = len(np.unique(trace.core[blamed]))
            ranked.append(((-round(20 * len(blamed) / wrong), cores), len(ranked), kind, scope, blamed))
    if not ranked:
        return None
    ranked.sort(key=lambda candidate: candidate[:2])
    score, _, kind, scope, blamed = ranked[0]
    first = np.bincount(trace.core[blamed]).argmax()
    rivals = [
        f"core {core} fits as well: {HOW[other]}"
        for other_score, _, other, other_scope, terms in ranked
        if other_score == score and other_scope != "all" and (core := np.bincount(trace.core[terms]).argmax()) != first
    ]
    how = {
        "term_missing": "one of its terms is missing from each sum",
        "term_doubled": "one of its terms is added twice",
    }
    finding = Finding(kind, how[kind] if scope == "term" else HOW[kind])
    return Theory(finding, blamed, scope == "all", rivals[0] if rivals else "")


def _candidates(trace: Trace) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each kind of fault and each extent of it, the last term of every group that would explain its element."""
    watched, element = trace.watched, trace.element
    residual = watched.residual
    slack = 2 * watched.limit + 8 * trace.unit * (np.abs(residual) + np.abs(watched.actual))
    slack = np.where(watched.wrong, np.minimum(slack, np.abs(residual) / 4 + watched.limit / 4), 2 * slack)
    running = np.cumsum(np.nan_to_num(trace.value, posinf=0, neginf=0))
    earlier = running - trace.value - (running - trace.value)[np.searchsorted(element, element)]
    on_core = trace.core * (trace.stage.max() + 1) + trace.stage
    scopes = {
        "tile": on_core * (trace.tile.max() + 1) + trace.tile,
        "stage": on_core,
        "core": trace.core,
        "all": 0 * on_core,
    }
    for scope, group in scopes.items():
        starts = np.flatnonzero(np.diff(element, prepend=-1) | np.diff(group, prepend=-1))
        last = np.append(starts[1:], len(element)) - 1
        at, members = element[last], np.unique(group[last], return_inverse=True)[1]
        for kind in HOW:
            predicted = (
                -earlier[last] if kind == "overwritten" else np.add.reduceat(trace.spoilt[kind] - trace.value, starts)
            )
            fits = np.abs(residual[at] - predicted) <= slack[at]
            explained, refuted = (
                np.bincount(members, mask) for mask in (fits & watched.wrong[at], ~fits & ~watched.wrong[at])
            )
            believable = (refuted <= explained / 10) & (explained >= np.bincount(members, ~fits) / 4)
            yield kind, scope, last[fits & watched.wrong[at] & believable[members]]
    for kind in ("term_missing", "term_doubled"):
        fits = np.abs(residual[element] - (trace.spoilt[kind] - trace.value)) <= slack[element]
        yield kind, "term", np.flatnonzero(fits & watched.wrong[element])


def _fewest_cores(trace: Trace, terms: np.ndarray) -> np.ndarray:
    """One of `terms` for each element, taken greedily from as few cores as possible."""
    terms = terms[np.unique(trace.element[terms] * (trace.core.max() + 1) + trace.core[terms], return_index=True)[1]]
    chosen = [terms[:0]]
    while len(terms):
        chosen.append(terms[trace.core[terms] == np.bincount(trace.core[terms]).argmax()])
        terms = terms[~np.isin(trace.element[terms], trace.element[chosen[-1]])]
    return np.concatenate(chosen)
