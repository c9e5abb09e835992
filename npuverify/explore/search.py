"""The search for the branches that an operator's tiling can reach. It has no randomness and no clock."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise, permutations
from typing import Any

from npuverify.cases.model import Case
from npuverify.explore.axes import (
    cores_of,
    identity,
    key_of,
    numbers,
    on_cores,
    stated_axes,
    tensor_bytes,
    with_numbers,
)
from npuverify.explore.branches import FULL_LAST_TILE, IDLE_CORES, TAIL_OF_ONE, Branch, Stretch, Trial, floors
from npuverify.operators.record import OperatorRecord
from npuverify.operators.registry import find_operator
from npuverify.tiling.platforms import PLATFORMS

FEW_CORES = (4, 2)  # even, for kernels that pair vector cores with a cube
MAX_BYTES = 32 << 20  # of tensors; a branch that needs more counts as out of reach
MAX_PLANS = 5000
GROWTH_FACTORS = (2, 4, 16, 64, 256, 1024, 1 << 12, 1 << 14, 1 << 16)


def reachable(op: str, platform: str) -> dict[Branch, Trial]:
    """For each branch, the most ordinary sound case that takes it."""
    return _reachable(op, platform, find_operator(op))


@cache
def _reachable(op: str, platform: str, loaded: OperatorRecord) -> dict[Branch, Trial]:
    """`loaded` is another once the operator's file has been edited."""
    return BranchSearch(op, platform).witnesses


class BranchSearch:
    """Varies the example, and then each case that reaches something new."""

    def __init__(self, op: str, platform: str) -> None:
        operator = find_operator(op)
        example = Case(
            name=operator.name,
            op=op,
            dtype=operator.dtypes[0],
            shape=operator.example_shape,
            platform=platform,
            tiling={"cores": FEW_CORES[0]},
        )
        self.witnesses: dict[Branch, Trial] = {}
        self._tried: dict[str, Trial | None] = {}
        self._queue: deque[tuple[Trial, Branch]] = deque()  # each with the first branch that it is the witness of
        for dtype in operator.dtypes:
            self._explore(replace(example, dtype=dtype))
        sizes = numbers(example)
        for first, second in permutations(sizes, 2):  # A threshold on a product may be out of reach for each factor.
            self._try(with_numbers(example, {first: 4 * sizes[first], second: 16 * sizes[second]}))
        explored = [example.shape]
        while self._queue:
            trial, branch = self._queue.popleft()
            self._refine(trial)
            if not branch.is_boundary and trial.case.shape not in explored:
                explored.append(trial.case.shape)
                self._explore(trial.case)

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self._tried.values() if trial]

    def _explore(self, case: Case) -> None:
        self._try_all([case, *_nearby(case)])
        sizes = numbers(case)
        for names in (*(axis.numbers for axis in stated_axes(case)), *lists_of(case)):
            for factor in GROWTH_FACTORS:
                larger = with_numbers(case, {name: sizes[name] * factor for name in names})
                if not self._try(larger) and not _is_small(larger):
                    break

    def _refine(self, trial: Trial) -> None:
        case = trial.case
        all_cores = PLATFORMS[case.platform].cores
        self._try_all(replace(case, dtype=dtype) for dtype in case.operator.dtypes)
        self._try_all(on_cores(case, cores) for cores in (*FEW_CORES, all_cores))
        if self._lacks(trial, IDLE_CORES):
            on_all_cores = on_cores(case, all_cores)
            self._try(with_numbers(on_all_cores, floors(case)))
            for name, floor in floors(case).items():
                self._try_all(with_numbers(on_all_cores, {name: number}) for number in (floor, 1))
        if self._lacks(trial, TAIL_OF_ONE) or self._lacks(trial, FULL_LAST_TILE):
            self._try_all(self._aimed_at_tails(trial))

    def _aimed_at_tails(self, trial: Trial) -> Iterator[Case]:
        """Measures how each number lengthens each stretch, and solves for a last tile that is full, or of one."""
        if not trial.stretches:
            return
        case = trial.case
        nudge = cores_of(case)
        for axis in stated_axes(case):
            number = axis.size_in(case)
            nudged = self._try(axis.resized(case, number + nudge))
            for stretch, longer in dict.fromkeys(zip(trial.stretches, nudged.stretches if nudged else ())):
                if longer.length > stretch.length and longer.size == stretch.size:
                    for length in _lengths_at_boundaries(stretch):
                        step = (length - stretch.length) * nudge // (longer.length - stretch.length)
                        yield axis.resized(case, number + step)

    def _lacks(self, trial: Trial, boundary: str) -> bool:
        known = self.witnesses.get(trial.boundary(boundary))
        return known is None or known.degeneracy > trial.degeneracy

    def _try_all(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._try(case)

    def _try(self, case: Case) -> Trial | None:
        key = identity(case)
        if key in self._tried or len(self._tried) >= MAX_PLANS:
            return self._tried.get(key)
        trial = Trial.of(case) if _is_small(case) else None
        self._tried[key] = trial
        new = [branch for branch in trial.branches if self._improves(trial, branch)] if trial else []
        if trial and new:
            self.witnesses |= dict.fromkeys(new, trial)
            self._queue.append((trial, new[0]))
        return trial

    def _improves(self, trial: Trial, branch: Branch) -> bool:
        known = self.witnesses.get(branch)
        if known is None:
            return trial.sound
        # Hazards cost more than the plan itself, so the cheap part of the degeneracy is tested first.
        return trial.undersized_axes < known.degeneracy and trial.degeneracy < known.degeneracy and trial.sound


def lists_of(case: Case) -> list[tuple[str, ...]]:
    """The numbers of each key that has several."""
    by_key = [tuple(name for name in numbers(case) if key_of(name) == key) for key in case.shape]
    return [names for names in by_key if len(names) > 1]


def _nearby(case: Case) -> Iterator[Case]:
    """The cases in which one flag, list or axis is changed, without growing by much."""
    for name, value in case.shape.items():
        yield from (replace(case, shape={**case.shape, name: other}) for other in _other_forms(value, case))
    for axis in stated_axes(case):
        size = axis.size_in(case)
        yield from (axis.resized(case, other) for other in (floors(case)[axis.numbers[0]], size // 2, size + 1, 1, 0))
    for whole in lists_of(case):
        for names in (*pairwise(whole), whole):
            yield from (with_numbers(case, dict.fromkeys(names, size)) for size in (1, 0))


def _other_forms(value: Any, case: Case) -> Iterator[Any]:
    """A flag turned over, or a list with one entry more or less."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, list):
        for other in case.shape.values():
            if isinstance(other, list) and len(other) > len(value):
                yield [*value, other[len(value)]]
        if value:
            yield [*value, value[-1]]
        yield value[:-1]


def _is_small(case: Case) -> bool:
    nbytes = tensor_bytes(case)
    return nbytes is not None and 0 < nbytes < MAX_BYTES


def _lengths_at_boundaries(stretch: Stretch) -> tuple[int, ...]:
    whole_tiles = max(2, stretch.length // stretch.size) * stretch.size
    return stretch.size + 1, 2 * stretch.size, whole_tiles + 1, whole_tiles
