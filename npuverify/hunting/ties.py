"""Which numbers of a function's call belong together, and what a call with other numbers costs.

The reference is the judge: numbers are tied if it takes them doubled together, and not apart.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, islice
from math import log2, prod

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.explore.axes import Axis, Numbers, forms_of, key_of, named_numbers, unnamed_extents, with_numbers
from npuverify.hunting.integers import Partition, partition_in
from npuverify.hunting.probe import Probe, are_same
from npuverify.operators.extents import names_in
from npuverify.recording.record import Recording
from npuverify.recording.steps import Graph

Group = tuple[str, ...]  # the names of equal numbers

TOTAL = ".total"  # While a hunt lasts, the total of some group sizes is a key of `shape` whose name ends so.
LARGEST_SIZE = 1 << 24  # An attribute above this is no size.
MAX_SUBSETS = 256  # No more are tried for one set of equal numbers. What is left then stays together.
STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)
COST_OF_A_STEP = 2000  # Recording and replaying a step takes as long as this many elements do.
PRODUCTS_PER_ELEMENT = 64  # A matrix product does this many terms in the time that other steps take for one element.


class TiedAxes:
    def __init__(self, probe: Probe, fixed: Collection[str]) -> None:
        self.probe = probe
        case = probe.case
        # An axis of 1 that has no name is there to be broadcast, and stays.
        self.extents = {name: size for name, size in unnamed_extents(case).items() if size > 1}
        used = {key for keys in _keys_by_place(case).values() for key in keys}
        self.extents |= {
            name: size for name, size in named_numbers(case.shape).items() if size and key_of(name) in used
        }
        attributes = {name: size for name, size in named_numbers(case.attrs).items() if 1 < size < LARGEST_SIZE}
        self.numbers = self.extents | attributes
        self.partitions: dict[str, Partition] = {}
        for name, values in probe.inputs.items():
            found = partition_in(values, self.numbers.values())
            if found and not (found.form == "sizes" and probe.is_index(name, is_direct=True)):
                self.partitions[name] = found  # Indices are left out, since they may add up by chance.
        totals = {name + TOTAL: one.total for name, one in self.partitions.items()}
        self.numbers |= totals
        self.case = replace(case, shape={**case.shape, **totals})
        held = self._held(fixed)
        self.axes = [axis for axis in self._learnt() if held.isdisjoint((*axis.numbers, *axis.one_more))]
        self._costs = _costs_of(probe.recording)
        separate = {axis.numbers[0]: axis for axis in self.axes if not axis.is_joint}
        self._growth = {axis: self._growth_with(axis) for axis in separate.values()}

    def doubled(self, axis: Axis) -> Case:
        return axis.resized(self.case, 2 * axis.size_in(self.case))

    def stretched(self, case: Case) -> tuple[dict[str, np.ndarray], Case]:
        """The example's data, repeated to fill the shapes of this case. It serves only to ask the reference."""
        inputs = {}
        for name, values in self.probe.inputs.items():
            shape = case.input_specs[name].shape
            if name in self.partitions:
                inputs[name] = self.partitions[name].even(shape[0], case.shape[name + TOTAL]).astype(values.dtype)
            else:
                inputs[name] = _stretched(values, shape)
        return inputs, case

    def cost(self, case: Case) -> float:
        """The elements of all steps of the reference, worked out without running it."""
        costs = self._costs
        for axis, growth in self._growth.items():
            costs = costs * (axis.size_in(case) / self.numbers[axis.numbers[0]]) ** growth
        return float(costs.sum())

    def _held(self, fixed: Collection[str]) -> set[str]:
        keys = set(fixed)
        for (name, place), named in _keys_by_place(self.case).items():
            if {name, f"{name}.{place}", f"{name}.{place - self.probe.inputs[name].ndim}"} & set(fixed):
                keys |= {f"{name}.{place}", *named}
        held = {name for name in self.numbers if name in keys or key_of(name) in keys}
        # An attribute that lists group sizes is not varied, so neither is the axis that it divides.
        for sizes in self.case.attrs.values():
            is_list = isinstance(sizes, list | tuple) and len(sizes) > 1 and all(type(size) is int for size in sizes)
            if is_list and sum(sizes) in self.extents.values():
                held |= {name for name, size in self.numbers.items() if size in (sum(sizes), *sizes)}
        return held

    def _learnt(self) -> Iterator[Axis]:
        parts = [
            self._parted(tuple(name for name, other in self.numbers.items() if other == size))
            for size in dict.fromkeys(self.numbers.values())
        ]
        free = [group for groups, _ in parts for group in groups]
        stuck = [rest for _, rest in parts if rest]
        related = list(dict.fromkeys(axis for group in stuck for axis in self._related(group, free + stuck)))
        # A group that some offsets count moves only with those.
        free = [group for group in free if not any(axis.one_more and axis.numbers == group for axis in related)]
        names = set()
        for axis in (*(Axis(name=group[0], numbers=group) for group in free), *related):
            yield self._completed(replace(axis, name=" with ".join(axis.numbers)) if axis.name in names else axis)
            names.add(axis.name)
        for groups, _ in parts:
            equal = [group for group in groups if group in free and not self.extents.keys().isdisjoint(group)]
            if len(equal) > 1:
                name = " = ".join(group[0] for group in equal)
                yield self._completed(Axis(name=name, numbers=sum(equal, ()), is_joint=True))

    def _parted(self, equal: Group) -> tuple[list[Group], Group]:
        """The groups that move on their own, and the numbers that are left.

        If the reference never brings two tensors together, it cannot show that their axes agree, though a fused kernel
        will rely on that. So such numbers are not parted.
        """
        free: list[Group] = []
        rest = equal
        counts = range(1, len(equal)) if self.probe.are_connected({key_of(name) for name in equal}) else ()
        subsets = (subset for count in counts for subset in combinations(equal, count))
        for subset in islice((one for one in subsets if set(one) <= set(rest)), MAX_SUBSETS):
            if self._moves_alone(subset):
                free.append(subset)
                rest = tuple(name for name in rest if name not in subset)
        if not rest:
            return free, ()
        # What is left may need others that only seem free, as when a loop runs over one and indexes the others.
        return ([equal], ()) if self._takes(self._with_doubled(equal)) else (free, rest)

    def _moves_alone(self, group: Group) -> bool:
        """It does not if the reference only overlooks what is added."""
        if all(name.endswith(TOTAL) for name in group):
            return False
        results = self.probe.results(*self.stretched(self._with_doubled(group)))
        return results is not None and not are_same(results, self.probe.example_results)

    def _related(self, group: Group, groups: list[Group]) -> list[Axis]:
        """The ways to move a group with others of another size: as one more than they, or in proportion."""
        sizes: Numbers = {other[0]: self.numbers[other[0]] for other in groups}
        size = sizes[group[0]]
        for other in (other for other in groups if sizes[other[0]] == size - 1):
            axis = Axis(name=other[0], numbers=other, one_more=group)
            if self._takes(self.doubled(axis)):
                return [axis]
        others = [other for other in groups if sizes[other[0]] != size]
        multiples = [other for other in others if size % sizes[other[0]] == 0 or sizes[other[0]] % size == 0]
        for count in (1, 2):
            tried = (sorted(sum(more, group), key=self._smallest_first) for more in combinations(multiples, count))
            axes = (Axis(name=names[0], numbers=tuple(names)) for names in tried)
            if found := [axis for axis in axes if self._takes(self.doubled(axis))]:
                return found
        return []

    def _smallest_first(self, name: str) -> tuple[int, int]:
        return self.numbers[name], list(self.numbers).index(name)

    def _completed(self, axis: Axis) -> Axis:
        size = axis.size_in(self.case)
        steps = (step for step in STEPS if size % step == 0 and self._takes(axis.resized(self.case, size + step)))
        is_attribute = self.extents.keys().isdisjoint((*axis.numbers, *axis.one_more))
        return replace(axis, step=next(steps, size), is_attribute=is_attribute)

    def _with_doubled(self, group: Group) -> Case:
        return with_numbers(self.case, {name: 2 * self.numbers[name] for name in group})

    def _takes(self, case: Case) -> bool:
        return self.probe.results(*self.stretched(case)) is not None

    def _growth_with(self, axis: Axis) -> np.ndarray | float:
        """The power of the axis in the cost of each step. Where a loop runs over it, one power serves for all."""
        recording = self.probe.recorded(*self.stretched(self.doubled(axis)))
        if recording is None or recording.refusal or self.probe.recording.refusal:
            return 2
        costs = _costs_of(recording)
        if len(costs) == len(self._costs):
            return np.log2(costs / self._costs).clip(0)
        return max(1, log2(costs.sum() / self._costs.sum()))


def _keys_by_place(case: Case) -> dict[tuple[str, int], set[str]]:
    """For each axis of each input, the keys of `shape` from which its extent is worked out."""
    return {
        (name, place): names_in(extent) if isinstance(extent, str) else set()
        for name, form in forms_of(case).items()
        for place, extent in enumerate(form.shape)
    }


def _stretched(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Floats that are added are a little larger, so that they show in a mean or a maximum."""
    if shape == values.shape or not values.size:
        return values
    repeated = values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, values.shape)))]
    if dtype_of(values.dtype).is_float:
        repeated = round_to(widened(repeated) * 1.25, values.dtype.name)
        repeated[tuple(map(slice, values.shape))] = values[tuple(map(slice, shape))]
    return repeated


def _costs_of(recording: Recording) -> np.ndarray:
    """There is one cost for each step, and a last one for the number of steps."""
    if recording.refusal:
        return np.array([10.0 * (1 + values.size) for values in (*recording.inputs.values(), *recording.own.values())])
    steps = Graph([*recording.results.values(), *recording.updates.values()]).steps
    sizes = [max(1, prod(step.shape)) for step in steps]
    terms = [size * step.terms / PRODUCTS_PER_ELEMENT for step, size in zip(steps, sizes) if step.terms]
    return np.array([*sizes, *terms, COST_OF_A_STEP * len(steps)], float)
