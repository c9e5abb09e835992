"""Which numbers of a call belong together, and what a call with other numbers costs.

A number is the extent of an axis (`x.1`), a key of the case's `shape`, an attribute or one of its entries, or the total
of some group sizes. The reference is the judge: numbers are tied if it takes them doubled together, and not apart.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations, islice
from math import ceil, log2, prod
from typing import Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.hunting.integers import Partition, partition_in
from npuverify.hunting.probe import Probe, are_same
from npuverify.operators.call import TensorForm
from npuverify.operators.extents import extent_of, names_in
from npuverify.operators.function.calling import member_names
from npuverify.recording.record import Recording
from npuverify.recording.steps import Graph

Numbers = Mapping[str, int]
Sizes = Mapping[str, int]  # by the name of an Axis. One that is left out has the example's size
Group = tuple[str, ...]

MAX_SUBSETS = 256  # that are tried for one set of equal numbers. What is left then stays together
STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)
COST_OF_A_STEP = 2000  # Recording and replaying a step takes as long as this many elements do.
PRODUCTS_PER_ELEMENT = 64  # A matrix product does this many terms in the time that other steps take for one element.


@dataclass(frozen=True, kw_only=True)
class Axis:
    """Numbers that move in proportion to one size, each apart from an offset."""

    name: str
    size: int
    step: int = 1  # The reference takes multiples of this.
    offsets: Mapping[str, int]  # by number
    is_attribute: bool = False  # No tensor has it.
    is_joint: bool = False  # It moves equal axes at once, which can also move apart.

    def nearest(self, size: int) -> int:
        return max(1, ceil(size / self.step)) * self.step


class Axes:
    def __init__(self, probe: Probe, fixed: Iterable[str]) -> None:
        self.probe = probe
        case = probe.case
        self.extents = {name: _extents(name, form) for name, form in forms_of(case).items()}
        self.numbers = self._numbers_of_tensors() | dict(_numbers_in(case.attrs))
        found = {name: partition_in(values, self.numbers.values()) for name, values in probe.inputs.items()}
        self.partitions: dict[str, Partition] = {
            name: one
            for name, one in found.items()
            if one
            and not (one.form == "sizes" and probe.is_index(name, is_direct=True))  # Indices may add up by chance.
        }
        self.numbers |= {total_of(name): one.total for name, one in self.partitions.items()}
        self.held = self._held(list(fixed))
        self.axes = {axis.name: axis for axis in self._learnt() if self.held.isdisjoint(axis.offsets)}
        self._costs = _costs_of(probe.recording)
        self._growth = {name: self._growth_with(axis) for name, axis in self.axes.items()}

    def numbers_at(self, sizes: Sizes) -> dict[str, int]:
        factors = dict.fromkeys(self.numbers, Fraction(1))
        offsets = dict.fromkeys(self.numbers, 0)
        for name, size in sizes.items():
            for number, offset in self.axes[name].offsets.items():
                factors[number] *= Fraction(size, self.axes[name].size)
                offsets[number] = offset or offsets[number]
        return {name: ceil((old - offsets[name]) * factors[name]) + offsets[name] for name, old in self.numbers.items()}

    def shape_at(self, name: str, numbers: Numbers) -> tuple[int, ...]:
        known = {**self.probe.case.shape, **numbers}
        return tuple(
            one if isinstance(one, int) else known[one] if one in known else extent_of(one, known)
            for one in self.extents[name]
        )

    def case_at(self, numbers: Numbers) -> Case:
        """Its axes keep the names that the case gave them."""
        case = self.probe.case

        def resized(name: str, form: TensorForm) -> TensorForm:
            pairs = zip(form.shape, self.shape_at(name, numbers))
            return replace(form, shape=tuple(old if isinstance(old, str) else new for old, new in pairs))

        def attribute(name: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(attribute(f"{name}.{place}", item) for place, item in enumerate(value))
            return numbers.get(name, value) if type(value) is int else value

        return replace(
            with_forms(case, {name: resized(name, form) for name, form in forms_of(case).items()}),
            shape={name: numbers.get(name, size) for name, size in case.shape.items()},
            attrs={name: attribute(name, value) for name, value in case.attrs.items()},
        )

    def stretched(self, numbers: Numbers) -> tuple[dict[str, np.ndarray], Case]:
        """The example, with its data repeated to fill larger shapes. It serves only to ask the reference."""
        inputs = {}
        for name, values in self.probe.inputs.items():
            shape = self.shape_at(name, numbers)
            if name in self.partitions:
                inputs[name] = self.partitions[name].even(shape[0], numbers[total_of(name)]).astype(values.dtype)
            else:
                inputs[name] = _stretched(values, shape)
        return inputs, self.case_at(numbers)

    def cost(self, sizes: Sizes) -> float:
        """The elements of all steps of the reference, worked out without running it."""
        costs = self._costs
        for name, size in sizes.items():
            costs = costs * (size / self.axes[name].size) ** self._growth[name]
        return float(costs.sum())

    def _numbers_of_tensors(self) -> dict[str, int]:
        numbers: dict[str, int] = {}
        for name, extents in self.extents.items():
            for extent, size in zip(extents, self.probe.inputs[name].shape):
                if isinstance(extent, str):
                    numbers |= {key: self.probe.case.shape.get(key, size) for key in _names(extent)}
        return {name: size for name, size in numbers.items() if size}

    def _held(self, fixed: list[str]) -> set[str]:
        held = set()
        for name, extents in self.extents.items():
            for axis, extent in enumerate(extents):
                names = (name, f"{name}.{axis}", f"{name}.{axis - len(extents)}")
                if isinstance(extent, str) and any(one in fixed for one in names):
                    held |= _names(extent)
        held |= {number for number in self.numbers if number in fixed or number.partition(".")[0] in fixed}
        # A list of group sizes is not varied, so neither is the axis that it divides.
        lists = [
            value for value in self.probe.case.attrs.values() if isinstance(value, list | tuple) and len(value) > 1
        ]
        for sizes in (value for value in lists if all(type(item) is int for item in value)):
            if sum(sizes) in self._numbers_of_tensors().values():
                held |= {number for number, size in self.numbers.items() if size in (sum(sizes), *sizes)}
        return held

    def _learnt(self) -> Iterator[Axis]:
        groups: list[Group] = []
        stuck: list[Group] = []
        joint: list[Group] = []
        for size in dict.fromkeys(self.numbers.values()):
            equal = tuple(name for name, other in self.numbers.items() if other == size)
            free, rest = self._parted(equal)
            groups += free
            stuck += [rest] if rest else []
            of_tensors = [group for group in free if not self._is_attribute(group)]
            joint += [sum(of_tensors, ())] if len(of_tensors) > 1 else []
        related = []
        for group in stuck:
            for offsets in self._related(group, groups + stuck):
                if any(offsets.values()):  # One counts the groups of the other, which may not move alone either.
                    groups = [other for other in groups if other[0] not in offsets]
                related += [] if offsets in related else [offsets]
        yield from (self._axis(dict.fromkeys(group, 0)) for group in groups)
        names = {group[0] for group in groups}
        for axis in map(self._axis, related):
            yield replace(axis, name=" with ".join(axis.offsets)) if axis.name in names else axis
            names.add(axis.name)
        for group in joint:
            name = " = ".join(one[0] for one in groups if one[0] in group)
            if " = " in name:
                yield replace(self._axis(dict.fromkeys(group, 0)), name=name, is_joint=True)

    def _parted(self, equal: Group) -> tuple[list[Group], Group]:
        """The groups that move on their own, and the numbers that are left."""
        free: list[Group] = []
        rest = equal
        subsets = (subset for count in range(1, len(equal)) for subset in combinations(equal, count))
        for subset in islice((one for one in subsets if set(one) <= set(rest)), MAX_SUBSETS):
            if self._moves_alone(subset):
                free.append(subset)
                rest = tuple(name for name in rest if name not in subset)
        if not rest:
            return free, ()
        # What is left may need others that only seem free, as when a loop runs over one and indexes the others.
        return ([equal], ()) if self._takes(self._doubled(equal)) else (free, rest)

    def _moves_alone(self, group: Group) -> bool:
        """It does not if the reference only overlooks what is added."""
        if all(name.endswith(".total") for name in group):
            return False
        results = self.probe.results(*self.stretched(self._doubled(group)))
        return results is not None and not are_same(results, self.probe.example_results)

    def _related(self, group: Group, groups: list[Group]) -> Iterator[dict[str, int]]:
        """The ways to move a group with others of another size: one more than they, or in proportion."""
        size = self.numbers[group[0]]
        others = [other for other in groups if self.numbers[other[0]] != size]
        for other in others:
            if size == self.numbers[other[0]] + 1 and self._takes(
                self._doubled(other) | dict.fromkeys(group, 2 * size - 1)
            ):
                yield dict.fromkeys(other, 0) | dict.fromkeys(group, 1)
                return
        multiples = [other for other in others if not max(size, one := self.numbers[other[0]]) % min(size, one)]
        for count in (1, 2):
            tried = (sum(sorted((group, *more)), ()) for more in combinations(multiples, count))
            found = [names for names in tried if self._takes(self._doubled(names))]
            yield from (dict.fromkeys(names, 0) for names in found)
            if found:
                return

    def _axis(self, offsets: Mapping[str, int]) -> Axis:
        name = min(offsets, key=self.numbers.__getitem__)
        size = self.numbers[name]

        def takes(step: int) -> bool:
            moved = {one: (self.numbers[one] - by) * (size + step) // size + by for one, by in offsets.items()}
            return self._takes(self.numbers | moved)

        step = next((step for step in STEPS if size % step == 0 and takes(step)), size)
        return Axis(name=name, size=size, step=step, offsets=offsets, is_attribute=self._is_attribute(offsets))

    def _is_attribute(self, group: Iterable[str]) -> bool:
        return self._numbers_of_tensors().keys().isdisjoint(group)

    def _doubled(self, group: Iterable[str]) -> dict[str, int]:
        return self.numbers | {name: 2 * self.numbers[name] for name in group}

    def _takes(self, numbers: Numbers) -> bool:
        return self.probe.results(*self.stretched(numbers)) is not None

    def _growth_with(self, axis: Axis) -> np.ndarray | float:
        """The power of the axis in the cost of each step. Where a loop runs over it, one power serves for all."""
        recording = self.probe.recorded(*self.stretched(self.numbers_at({axis.name: 2 * axis.size})))
        if recording is None or recording.refusal or self.probe.recording.refusal:
            return 2
        costs = _costs_of(recording)
        if len(costs) == len(self._costs):
            return np.log2(costs / self._costs).clip(0)
        return max(1, log2(costs.sum() / self._costs.sum()))


def total_of(name: str) -> str:
    return f"{name}.total"


def forms_of(case: Case) -> dict[str, TensorForm]:
    """By tensor, with the members of a list on their own."""
    forms: dict[str, TensorForm] = {}
    for name, form in case.arguments.items():
        if isinstance(form, tuple):
            forms |= zip(member_names(name, len(form)), form)
        elif form:
            forms[name] = form
    return forms


def with_forms(case: Case, forms: Mapping[str, TensorForm]) -> Case:
    arguments = dict(case.arguments)
    for name, form in arguments.items():
        if isinstance(form, tuple):
            arguments[name] = tuple(forms.get(member, old) for member, old in zip(member_names(name, len(form)), form))
        elif form:
            arguments[name] = forms.get(name, form)
    return replace(case, arguments=arguments)


def _extents(name: str, form: TensorForm) -> list[int | str]:
    """An axis of 1 that has no name is there to be broadcast, and stays."""
    return [one if isinstance(one, str) or one < 2 else f"{name}.{axis}" for axis, one in enumerate(form.shape)]


def _names(extent: str) -> set[str]:
    return {extent} if "." in extent else names_in(extent)


def _numbers_in(attrs: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for name, value in attrs.items():
        if isinstance(value, list | tuple):
            yield from _numbers_in({f"{name}.{place}": item for place, item in enumerate(value)})
        elif type(value) is int and 1 < value < 1 << 24:
            yield name, value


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
    """For each step, and last for the number of steps."""
    if recording.refusal:
        return np.array([10.0 * (1 + values.size) for values in (*recording.inputs.values(), *recording.own.values())])
    steps = Graph([*recording.results.values(), *recording.updates.values()]).steps
    sizes = [max(1, prod(step.shape)) for step in steps]
    terms = [size * step.terms / PRODUCTS_PER_ELEMENT for step, size in zip(steps, sizes) if step.terms]
    return np.array([*sizes, *terms, COST_OF_A_STEP * len(steps)], float)
