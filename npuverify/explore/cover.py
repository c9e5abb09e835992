"""A small suite of small cases that takes every branch the search can reach."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations, product

from npuverify.cases.model import Case
from npuverify.cases.starter import example_case
from npuverify.cases.suite import load_case
from npuverify.core.errors import InputError
from npuverify.explore.axes import numbers, with_numbers
from npuverify.explore.branches import Branch, Trial, floors, in_order
from npuverify.explore.reducer import Reducer, launch_bytes
from npuverify.explore.search import BranchSearch, lists_of
from npuverify.run.generate.build import build
from npuverify.tiling.platforms import DEFAULT_PLATFORM

Degeneracies = Mapping[Branch, int]  # of the most ordinary case that is known to take each branch

MAX_REFUSALS = 200  # of cases that plan but do not generate, before the branches left are given up
TRADES = ((16, 32), (2, 2), (2, 3))  # one extent is divided, another multiplied


@dataclass(frozen=True, kw_only=True)
class Chosen:
    trial: Trial
    nbytes: int
    branches: tuple[Branch, ...] = ()  # what it is there for


@dataclass(frozen=True, kw_only=True)
class Cover:
    operator: str
    chosen: tuple[Chosen, ...]
    missed: tuple[Branch, ...]  # planned, but by no case that generates

    @property
    def cases(self) -> list[Case]:
        return [entry.trial.case for entry in self.chosen]


def cover(op: str, platform: str = DEFAULT_PLATFORM) -> Cover:
    """`op` is a name, or a path from the current folder."""
    example = load_case(example_case(op).as_dict() | {"platform": platform})
    example.operator.require_tiler("cover")
    search = BranchSearch(example.op, example.platform)
    left = {branch: trial.degeneracy for branch, trial in search.witnesses.items()}
    pool = sorted(search.trials, key=lambda trial: trial.case.tensor_bytes)
    picked = []
    refusals: list[InputError] = []
    while len(refusals) < MAX_REFUSALS:
        best = _most_useful(pool, left)
        if best is None:
            break
        pool = [trial for trial in pool if trial is not best]
        wanted = _proved(best, left, best.degeneracy) or left.keys() & best.branches
        try:
            small = _minimised(best, wanted)
        except InputError as error:
            refusals.append(error)
            continue
        wanted |= _proved(small.trial, left, small.trial.degeneracy)
        picked.append(replace(small, branches=in_order(wanted)))
        left = {branch: degeneracy for branch, degeneracy in left.items() if branch not in wanted}
    if not picked:
        reason = f"The first was refused: {refusals[0]}" if refusals else "`npuverify plan` on the example says why"
        raise InputError(f"found no hazard-free case of {example.operator.name} that generates. {reason}")
    return Cover(operator=example.operator.name, chosen=tuple(_named(picked)), missed=in_order(left))


def _proved(trial: Trial, left: Degeneracies, degeneracy: int) -> set[Branch]:
    """A degenerate case counts only where no more ordinary one is known: one tap does not prove a filter's dtype."""
    return {branch for branch in trial.branches if branch in left and degeneracy <= left[branch]}


def _most_useful(pool: Sequence[Trial], left: Degeneracies) -> Trial | None:
    """The first sound case that proves most. Failing that, the most ordinary one that takes a branch at all."""
    useful = [trial for trial in pool if not left.keys().isdisjoint(trial.branches)]
    best = None
    most = 0
    for trial in useful:
        # The undersized axes are a cheap lower bound on the degeneracy, which needs the hazards.
        if len(_proved(trial, left, trial.undersized_axes)) <= most or not trial.sound:
            continue
        proved = len(_proved(trial, left, trial.degeneracy))
        if proved > most:
            best = trial
            most = proved
    return best or min((trial for trial in useful if trial.sound), key=lambda trial: trial.degeneracy, default=None)


def _minimised(trial: Trial, wanted: set[Branch]) -> Chosen:
    """Every step is generated, since a plan can accept what `gen` refuses."""
    chosen = Chosen(trial=trial, nbytes=launch_bytes(build(trial.case)))

    def allows(case: Case) -> bool:
        other = Trial(case, case.plan())
        is_useful = case.tensor_bytes <= chosen.nbytes and wanted.issubset(other.branches)
        return is_useful and other.degeneracy <= chosen.trial.degeneracy

    def keeps(case: Case) -> bool:
        nonlocal chosen
        with suppress(InputError):
            if (nbytes := launch_bytes(build(case))) < chosen.nbytes:
                chosen = Chosen(trial=Trial(case, case.plan()), nbytes=nbytes)
        return chosen.trial.case is case

    reducer = Reducer(trial.case, keeps, allows=allows, floors=floors(trial.case))
    reducer.reduce()
    while chosen.nbytes > 2 * reducer.best.tensor_bytes and any(map(reducer.attempt, _trades(reducer.best))):
        reducer.reduce()
    return chosen


def _trades(case: Case) -> Iterator[Case]:
    """The size of a derived map may depend on some extents more than on others."""
    sizes = numbers(case)
    for names in lists_of(case):
        for (divisor, factor), (first, second) in product(TRADES, permutations(names, 2)):
            yield with_numbers(case, {first: sizes[first] // divisor, second: sizes[second] * factor})


def _named(picked: Sequence[Chosen]) -> Iterator[Chosen]:
    counts: Counter[str] = Counter()
    for entry in sorted(picked, key=lambda entry: (entry.trial.plan.tiling_key, entry.trial.case.dtype)):
        case = entry.trial.case
        stem = re.sub(r"\W", "_", f"{case.operator.name}_key{entry.trial.plan.tiling_key}_{case.dtype}")
        counts[stem] += 1
        yield replace(entry, trial=replace(entry.trial, case=replace(case, name=f"{stem}_{counts[stem]}")))
