"""The example call, and the calls that are derived from it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any
from zlib import crc32

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.inputs import make_inputs, prepared
from npuverify.cases.model import Case
from npuverify.cases.staging import Staging, View
from npuverify.core.arrays import widened
from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError, choices
from npuverify.explore.axes import Axis, key_of, named_numbers, numbers, stated_axes, tensor_bytes, unnamed_extents
from npuverify.explore.branches import Trial
from npuverify.hunting.floats import Alteration, Data, keep_chosen_finite
from npuverify.hunting.integers import Bounded, bounded_in, has_effect, may_steer
from npuverify.hunting.probe import Inputs, Probe
from npuverify.hunting.ties import TOTAL, TiedAxes
from npuverify.run.generate.reference import Reference

LONG = 1000  # A launch has one axis at most that is longer.
FRESH = 1 << 20  # Draws from here on are used once.


@dataclass(frozen=True, kw_only=True)
class Change:
    """One way in which a call differs from the example."""

    trigger: str
    target: str  # the axis, input or attribute that it changes
    text: str  # It follows "fails when".
    edit: Callable[[Case], Case] | None = field(default=None, compare=False)
    alter: Alteration | None = field(default=None, compare=False)  # It changes the target's floats.
    way: str = ""  # The target's integers are drawn in this way.
    view: Callable[[tuple[int, ...]], View] | None = field(default=None, compare=False)
    axis: Axis | None = None  # Its edit gives this axis that size.
    size: int = 0

    @property
    def is_of_size(self) -> bool:
        return self.axis is not None or self.trigger == "shape"

    @property
    def is_long(self) -> bool:
        return self.size > LONG

    def excludes(self, other: "Change") -> bool:
        """Two changes of values would often hide each other, and two long axes would cost too much."""
        if self.axis and other.axis:
            return (self.is_long and other.is_long) or not set(self.axis.numbers).isdisjoint(other.axis.numbers)
        return self.trigger == other.trigger and (self.target == other.target or self.trigger in ("values", "shape"))


def resized(axis: Axis, size: int) -> Change:
    trigger = "arguments" if axis.is_attribute else "shape"
    edit = partial(axis.resized, size=size)
    return Change(trigger=trigger, target=axis.name, text=f"{axis.name} is {size}", edit=edit, axis=axis, size=size)


@dataclass(frozen=True)
class Variation:
    base: Case  # It is the example's, perhaps with other sizes that have no part in a failure.
    changes: tuple[Change, ...] = ()
    draw: int = 0  # With 0, a tensor that has the example's shape has its data too.

    @cached_property
    def sized(self) -> Case:
        """The base with only the changes of size. It still has every input, so each axis can be measured in it."""
        return _edited(self.base, [change for change in self.changes if change.is_of_size])

    @cached_property
    def case(self) -> Case:
        return _edited(self.sized, [change for change in self.changes if not change.is_of_size])

    def without(self, change: Change) -> "Variation":
        return replace(self, changes=tuple(other for other in self.changes if other != change))


def _edited(case: Case, changes: list[Change]) -> Case:
    for change in changes:
        case = change.edit(case) if change.edit else case
    return case


class Example:
    """An `Operator` subclass states its own keys, and draws valid inputs for any values of them."""

    def __init__(self, bundle: Bundle, *, fixed: Collection[str], seed: int) -> None:
        self.case = replace(bundle.case, known_failure=None)
        self.inputs = {name: bundle.inputs[name].load() for name in self.case.input_specs}
        self.seed = seed
        self.notes: list[str] = []
        self.fixed = self._checked(fixed)
        self.written = {*bundle.outputs, *bundle.scratch}
        self.has_infinity = any(np.isinf(widened(target.value.load())).any() for target in bundle.outputs.values())
        self.axes = self._learn()
        self.tensor_axes = [axis for axis in self.axes if not axis.is_attribute and not axis.is_joint]
        self.itself = Variation(self.case)

    def held_extents(self) -> list[str]:
        """A pass says nothing of other sizes along these, such as the axis of a module's own weight."""
        varied = {name for axis in self.axes for name in (*axis.numbers, *axis.one_more)}
        extents = unnamed_extents(self.case) | named_numbers(self.case.shape)
        return [name for name, extent in extents.items() if extent > 1 and name not in varied]

    def cost(self, case: Case) -> float:
        """An operator shows no steps, so each two bytes of its tensors count as one element."""
        return (tensor_bytes(case) or 0) / 2

    def call(self, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        """Raises InputError if there is no such call."""
        if any(variation.case.shape[name] != self.case.shape[name] for name in self.fixed & self.case.shape.keys()):
            raise InputError("a fixed key would change")
        with np.errstate(all="ignore"):
            case, inputs = self._with_inputs(variation)
        # The example's own views are for its own shapes.
        own = self.case.staging.views
        views = {name: own[name] for name in own if name in inputs and inputs[name].shape == self.inputs[name].shape}
        views |= {
            one.target: one.view(inputs[one.target].shape)
            for one in variation.changes
            if one.view and one.target in inputs
        }
        inputs |= {name: view.fitted(inputs[name]) for name, view in views.items()}
        staging = Staging(views=views, guards=case.staging.guards, device=case.staging.device)
        return replace(case, staging=staging, prepare=None, inputs={}), inputs

    def _learn(self) -> list[Axis]:
        axes = [axis for axis in stated_axes(self.case) if self.fixed.isdisjoint(map(key_of, axis.numbers))]
        return [axis for axis in axes if axis.size_in(self.case) > 0]

    def _with_inputs(self, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        case = variation.case
        if case == self.case and not variation.draw:
            return case, dict(self.inputs)
        if tensor_bytes(case) is None:
            raise InputError("the operator refuses the shape")
        if case.follows_tiler and (
            not (trial := Trial.of(case)) or any(one.id == "over-limit" for one in trial.hazards)
        ):
            raise InputError("the operator's tiler refuses the shape")
        kept = {name: values for name, values in self.inputs.items() if name in self.fixed}
        if any(case.input_specs.get(name) != self.case.input_specs[name] for name in kept):
            raise InputError("a fixed input would change")
        fills = {name: fill for name, fill in case.inputs.items() if "dist" in fill}
        return case, make_inputs(
            replace(case, inputs=fills, seed=(case.seed + self.seed + variation.draw) % 2**63), kept
        )

    def _checked(self, fixed: Collection[str]) -> set[str]:
        case = self.case
        known = [*case.input_specs, *case.arguments, *case.attrs, *case.shape, "dtype"]
        for name, spec in case.input_specs.items() if case.operator.is_function else ():
            known += [f"{name}.{axis}" for axis in range(-len(spec.shape), len(spec.shape))]
        for name in fixed:
            if name not in known:
                raise InputError(
                    f"fixed: {name!r} is no input, attribute or axis. {choices(name, dict.fromkeys(known))}"
                )
        members = {name for name in case.input_specs if isinstance(case.arguments.get(name.rpartition("_")[0]), tuple)}
        return {*fixed, *(name for name in members if name.rpartition("_")[0] in fixed)}


class FunctionExample(Example):
    """A function states nothing, so all is learnt from its recording and from calls of it."""

    def cost(self, case: Case) -> float:
        return self.ties.cost(case)

    def _learn(self) -> list[Axis]:
        recording = Reference(self.case).outputs(self.inputs).recording
        assert recording is not None
        self.probe = Probe(self.case, self.inputs, recording)
        unread = [] if self.case.prepare else self.probe.unread_inputs()
        if unread:
            self.fixed |= {*self.inputs, *self.case.attrs}
            self.notes.append(
                f"The reference does not read {', '.join(unread)}, which may have to agree with the other inputs. "
                "So no data was varied. Give the case a `prepare` that works it out, or leave it out of the call."
            )
        self.ties = ties = TiedAxes(self.probe, self.fixed)
        self.case = ties.case
        self.data = {name: Data(values) for name, values in self.inputs.items()}
        doubled = {
            axis.numbers[0]: partial(ties.stretched, ties.doubled(axis)) for axis in ties.axes if not axis.is_joint
        }
        self.bounded: dict[str, Bounded] = {
            name: found
            for name, values in self.inputs.items()
            if may_steer(values) and name not in ties.partitions
            if (found := bounded_in(self.probe, name, ties.numbers, doubled))
        }
        self._longest = self._attributes_for_the_longest()
        # An attribute that limits some indices, such as a number of experts, counts as an axis.
        limits = {number for found in self.bounded.values() for number in found.factors}
        held = {number for name, found in self.bounded.items() if name in self.fixed for number in found.factors}
        axes = [replace(axis, is_attribute=False) if axis.numbers[0] in limits else axis for axis in ties.axes]
        return [
            axis
            for axis in axes
            if held.isdisjoint(axis.numbers)
            and not (axis.is_attribute and self.probe.ignores(ties.doubled(axis).attrs))
        ]

    def _attributes_for_the_longest(self) -> dict[str, str]:
        """An attribute such as `max_seqlen`, which only the kernel reads, with the input that it describes."""
        return {
            attribute: name
            for attribute, value in self.case.attrs.items()
            for name in [*self.ties.partitions, *(name for name, one in self.bounded.items() if one.is_length)]
            if type(value) is int
            and value >= self._longest_in(name, self.inputs)
            and self.probe.ignores({attribute: 2 * value})
        }

    def _longest_in(self, name: str, inputs: Inputs) -> int:
        partition = self.ties.partitions.get(name)
        return int((partition.sizes(inputs[name]) if partition else inputs[name]).max())

    def _with_inputs(self, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        case = variation.case
        specs = case.input_specs
        is_resized = any(axis.size_in(variation.sized) != axis.size_in(self.case) for axis in self.axes)
        # Padding in one table of integers may follow from another, so they are all kept or all drawn.
        draws_integers = is_resized or any(change.way for change in variation.changes)
        inputs = {}
        for name, spec in specs.items():
            is_steering = name in self.bounded or name in self.ties.partitions
            is_new = variation.draw or (draws_integers if is_steering else spec.shape != self.inputs[name].shape)
            values = self._values(name, spec.shape, variation, is_new=bool(is_new) and name not in self.fixed)
            inputs[name] = np.array(round_to(np.asarray(values), spec.dtype), order="C")
        altered = {change.target for change in variation.changes if change.alter}
        for name, index in product(altered & inputs.keys(), self.bounded.keys() & inputs.keys()):
            keep_chosen_finite(inputs[name], inputs[index])
        case = replace(case, shape={name: size for name, size in case.shape.items() if not name.endswith(TOTAL)})
        if variation == self.itself:
            return case, inputs
        if self.case.prepare:
            kept = {name: values for name, values in inputs.items() if name in self.fixed}
            inputs = prepared(replace(case, seed=case.seed + variation.draw), self.case.prepare, inputs) | kept
        longest: dict[str, Any] = {
            one: self._longest_in(name, inputs) for one, name in self._longest.items() if name in inputs
        }
        case = replace(case, attrs={**case.attrs, **longest})
        for name, found in self.bounded.items():
            needs_check = is_resized and not found.is_checked and name in inputs and inputs[name].max() > 0
            if needs_check and not has_effect(self.probe, name, int(inputs[name].max()), (inputs, case)):
                raise InputError(f"{name} is beyond its limit")
        return case, inputs

    def _values(self, name: str, shape: tuple[int, ...], variation: Variation, *, is_new: bool) -> np.ndarray:
        random = np.random.default_rng([self.seed, variation.draw, crc32(name.encode())])
        own = [change for change in variation.changes if change.target == name]
        way = next((change.way for change in own if change.way), "")
        if is_new and name in self.ties.partitions:
            return self.ties.partitions[name].drawn(shape[0], variation.case.shape[name + TOTAL], way, random)
        if is_new and name in self.bounded:
            found = self.bounded[name]
            return found.drawn(self.inputs[name], shape, found.limit_at(numbers(variation.sized)), way, random)
        alterations = [change.alter for change in own if change.alter]
        if not is_new and not alterations:
            return self.inputs[name]
        values = self.data[name].drawn(shape, random) if is_new else widened(self.inputs[name])
        for alter in alterations:
            values = alter(values, random)
        return self.data[name].structured(values)


def example_of(bundle: Bundle, *, fixed: Collection[str], seed: int) -> Example:
    return (FunctionExample if bundle.case.operator.is_function else Example)(bundle, fixed=fixed, seed=seed)
