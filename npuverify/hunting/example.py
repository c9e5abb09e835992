"""The example call, and the calls that are derived from it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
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
from npuverify.explore import shapes
from npuverify.explore.branches import Trial
from npuverify.hunting.axes import Axes, Axis, Sizes, total_of
from npuverify.hunting.floats import Alteration, Data
from npuverify.hunting.integers import Bounded, bounded_in, has_effect, may_steer
from npuverify.hunting.probe import Inputs, Probe
from npuverify.run.generate.reference import Reference


@dataclass(frozen=True, kw_only=True)
class Change:
    """One way in which a call differs from the example. Two changes of one trigger and target exclude each other."""

    trigger: str
    target: str
    text: str  # It follows "fails when".
    size: int | None = None  # of the axis that is its target
    edit: Callable[[Case], Case] | None = field(default=None, compare=False)
    alter: Alteration | None = field(default=None, compare=False)  # for the data of its target
    way: str = ""  # in which its target's integers are drawn
    view: Callable[[tuple[int, ...]], View] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Variation:
    changes: tuple[Change, ...] = ()
    background: Sizes = field(default_factory=dict)  # sizes that are known to pass, for the axes that no change names
    draw: int = 0  # With 0, a tensor that has the example's shape has its data too.

    @property
    def sizes(self) -> dict[str, int]:
        return {**self.background, **{change.target: change.size for change in self.changes if change.size}}

    def without(self, change: Change) -> "Variation":
        return replace(self, changes=tuple(other for other in self.changes if other != change))

    def at(self, axis: str, size: int) -> "Variation":
        """With another size for an axis, whether a change names it or not."""
        changes = tuple(replace(one, size=size) if one.size and one.target == axis else one for one in self.changes)
        is_named = any(one.size and one.target == axis for one in changes)
        return replace(
            self, changes=changes, background=self.background if is_named else {**self.background, axis: size}
        )


class Example:
    """An `Operator` subclass states its own keys, and draws valid inputs for any values of them."""

    def __init__(self, bundle: Bundle, *, fixed: Collection[str], seed: int) -> None:
        self.case = replace(bundle.case, known_failure=None)
        self.inputs = {name: bundle.inputs[name].load() for name in self.case.input_specs}
        self.seed = seed
        self.notes: list[str] = []
        self.fixed = self._checked(fixed)
        self.written = {*bundle.outputs, *bundle.scratch}
        self.is_estimated = any(target.estimated for target in bundle.outputs.values())
        self.has_infinity = any(np.isinf(widened(target.value.load())).any() for target in bundle.outputs.values())
        self.axes: Mapping[str, Axis] = self._learn()

    def cost(self, sizes: Sizes) -> float:
        return (shapes.tensor_bytes(self._case_at(sizes)) or 0) * 2.0

    def call(self, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        """Raises InputError if there is no such call."""
        case = self._case_at(variation.sizes)
        for change in variation.changes:
            case = change.edit(case) if change.edit else case
        with np.errstate(all="ignore"):
            case, inputs = self._with_inputs(case, variation)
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

    def _learn(self) -> Mapping[str, Axis]:
        numbers = shapes.numbers(self.case)
        self._groups = {
            " = ".join(".".join(map(str, path)) for path in group): group
            for group in shapes.groups(self.case)
            if not any(path[0] in self.fixed for path in group) and numbers[group[0]] > 0
        }
        return {
            name: Axis(name=name, size=numbers[group[0]], offsets={}, is_joint=len(group) > 1)
            for name, group in self._groups.items()
        }

    def _case_at(self, sizes: Sizes) -> Case:
        return shapes.changed(self.case, {path: size for name, size in sizes.items() for path in self._groups[name]})

    def _with_inputs(self, case: Case, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        if case == self.case and not variation.draw:
            return case, dict(self.inputs)
        if shapes.tensor_bytes(case) is None:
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

    def cost(self, sizes: Sizes) -> float:
        return self.learnt.cost(sizes)

    def _learn(self) -> Mapping[str, Axis]:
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
        self.learnt = Axes(self.probe, self.fixed)
        self.data = {name: Data(values) for name, values in self.inputs.items()}
        self.bounded: dict[str, Bounded] = {}
        doubled = {
            name: (axis.size, partial(self.learnt.stretched, self.learnt.numbers_at({name: 2 * axis.size})))
            for name, axis in self.learnt.axes.items()
        }
        for name, values in self.inputs.items():
            if may_steer(values) and name not in self.learnt.partitions:
                found = bounded_in(self.probe, name, self.learnt.numbers.values(), doubled)
                self.bounded |= {name: found} if found else {}
        self._longest = self._attributes_for_the_longest()
        limits = {axis for found in self.bounded.values() for axis in found.axes}
        held = {axis for name, found in self.bounded.items() if name in self.fixed for axis in found.axes}
        return {
            name: replace(axis, is_attribute=axis.is_attribute and name not in limits)
            for name, axis in self.learnt.axes.items()
            if name not in held and not (axis.is_attribute and name not in limits and self._is_ignored(axis))
        }

    def _is_ignored(self, axis: Axis) -> bool:
        return self.probe.ignores(self._case_at({axis.name: 2 * axis.size}).attrs)

    def _attributes_for_the_longest(self) -> dict[str, str]:
        """An attribute such as `max_seqlen`, which only the kernel reads, with the input that it describes."""
        return {
            attribute: name
            for attribute, value in self.case.attrs.items()
            for name in [*self.learnt.partitions, *(name for name, one in self.bounded.items() if one.is_length)]
            if type(value) is int
            and value >= self._longest_in(name, self.inputs)
            and self.probe.ignores({attribute: 2 * value})
        }

    def _longest_in(self, name: str, inputs: Inputs) -> int:
        partition = self.learnt.partitions.get(name)
        return int((partition.sizes(inputs[name]) if partition else inputs[name]).max())

    def _case_at(self, sizes: Sizes) -> Case:
        return self.learnt.case_at(self.learnt.numbers_at(sizes))

    def _with_inputs(self, case: Case, variation: Variation) -> tuple[Case, dict[str, np.ndarray]]:
        specs = case.input_specs
        # Padding in one table of integers may follow from another, so they are all kept or all drawn.
        is_resized = any(spec.shape != self.inputs[name].shape for name, spec in specs.items())
        draws_integers = is_resized or bool(variation.sizes) or any(change.way for change in variation.changes)
        inputs = {}
        for name, spec in specs.items():
            is_steering = name in self.bounded or name in self.learnt.partitions
            is_new = variation.draw or (draws_integers if is_steering else spec.shape != self.inputs[name].shape)
            values = self._values(name, spec.shape, variation, is_new=bool(is_new) and name not in self.fixed)
            inputs[name] = np.array(round_to(np.asarray(values), spec.dtype), order="C")
        if self.case.prepare and variation != Variation():
            kept = {name: values for name, values in inputs.items() if name in self.fixed}
            inputs = prepared(replace(case, seed=case.seed + variation.draw), self.case.prepare, inputs) | kept
        longest: dict[str, Any] = {
            one: self._longest_in(name, inputs) for one, name in self._longest.items() if name in inputs
        }
        case = replace(case, attrs={**case.attrs, **longest}) if variation != Variation() else case
        for name, found in self.bounded.items():
            needs_check = variation.sizes and not found.is_checked and name in inputs and inputs[name].max() > 0
            if needs_check and not has_effect(self.probe, name, int(inputs[name].max()), (inputs, case)):
                raise InputError(f"{name} is beyond its limit")
        return case, inputs

    def _values(self, name: str, shape: tuple[int, ...], variation: Variation, *, is_new: bool) -> np.ndarray:
        random = np.random.default_rng([self.seed, variation.draw, crc32(name.encode())])
        own = [change for change in variation.changes if change.target == name]
        way = next((change.way for change in own if change.way), "")
        if is_new and name in self.learnt.partitions:
            total = self.learnt.numbers_at(variation.sizes)[total_of(name)]
            return self.learnt.partitions[name].drawn(shape[0], total, way, random)
        if is_new and name in self.bounded:
            found = self.bounded[name]
            return found.drawn(self.inputs[name], shape, found.limit_at(variation.sizes), way, random)
        alterations = [change.alter for change in own if change.alter]
        if not is_new and not alterations:
            return self.inputs[name]
        values = self.data[name].drawn(shape, random) if is_new else widened(self.inputs[name])
        for alter in alterations:
            values = alter(values, random)
        return self.data[name].structured(values)


def example_of(bundle: Bundle, *, fixed: Collection[str], seed: int) -> Example:
    return (FunctionExample if bundle.case.operator.is_function else Example)(bundle, fixed=fixed, seed=seed)
