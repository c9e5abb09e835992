"""From a variation that fails to a finding: which changes matter, at which sizes, and how small it can be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.cases.inputs import earlier_case
from npuverify.cases.model import Case
from npuverify.cases.staging import EARLIER_KEYS
from npuverify.cases.write import check_stamp, write_stamped
from npuverify.core.arrays import widened
from npuverify.core.dtypes import round_to
from npuverify.explore import shapes
from npuverify.hunting.changes import GUARDS
from npuverify.hunting.conditions import Condition, condition_of
from npuverify.hunting.example import Change, Variation
from npuverify.hunting.launches import Launches, Outcome
from npuverify.run.emulation import write_tensor

# Of several changes that are all needed, the first of these names the finding. A shape is often only the occasion.
PRECEDENCE = ("memory", "layout", "arguments", "values", "shape")
VERBS = {
    "timeout": "hangs",
    "crash": "crashes",
    "overrun": "writes outside a tensor",
    "changed input": "changes an input",
}
MAX_VALUES_IN_A_LINE = 64


@dataclass(kw_only=True)
class Failure:
    """It is a finding from the start, and gets better with each launch, so that Ctrl-C loses nothing."""

    variation: Variation
    outcome: Outcome
    conditions: dict[str, Condition] = field(default_factory=dict)  # by axis
    needs_dirty_memory: bool = False
    history: str = ""  # for a failure that depends on earlier launches: when it comes
    after: Variation | None = None
    others: list[str] = field(default_factory=list)  # the summaries of failures that seem to have the same cause

    @property
    def trigger(self) -> str:
        if self.history:
            return "state"
        if self.needs_dirty_memory or self.outcome.symptom in ("overrun", "changed input"):
            return "memory"
        triggers = {change.trigger for change in self.variation.changes}
        return next((trigger for trigger in PRECEDENCE if trigger in triggers), "values")

    @property
    def summary(self) -> str:
        verb = VERBS.get(self.outcome.symptom, "fails")
        if self.history:
            return f"{verb} {self.history}"
        changes = [one for one in self.variation.changes if one != GUARDS or self.outcome.symptom != "overrun"]
        reasons = [str(self.conditions.get(one.target, one.text)) if one.size else one.text for one in changes]
        reasons += ["new memory is not zero"] if self.needs_dirty_memory else []
        if reasons:
            return f"{verb} when {' and '.join(reasons)}"
        return f"{verb} on other data like the example's" if self.variation.draw else f"{verb} on the example itself"

    @property
    def cause(self) -> tuple[Any, ...]:
        """Failures that agree in this are shown as one."""
        targets = {(one.trigger, one.target) for one in self.variation.changes if one.trigger == self.trigger}
        kinds = {(rule.modulus is None and not rule.sizes, rule.most < np.inf) for rule in self.conditions.values()}
        return self.trigger, self.outcome.symptom, targets, kinds if self.trigger == "shape" else None

    def covers(self, variation: Variation, sizes: Mapping[str, int]) -> bool:
        """Whether that one would fail for the same reason. `sizes` has every axis of it."""
        return all(
            self.conditions[one.target].holds(sizes[one.target])
            if one.size and one.target in self.conditions
            else one in variation.changes
            for one in self.variation.changes
        )


class Reducer:
    """`is_known` says whether an earlier finding explains a variation. Shrinking must not slide into one of those."""

    def __init__(self, failure: Failure, launches: Launches, is_known: Callable[[Variation], bool]) -> None:
        self.failure = failure
        self.launches = launches
        self.is_known = is_known
        self.axes = launches.example.axes

    def isolate(self) -> None:
        """Drop each change that the failure does not need."""
        failure = self.failure
        for change in failure.variation.changes:
            self.adopt(failure.variation.without(change))
        if failure.outcome.symptom == "mismatch" and not self.launches.takes_files:
            failure.needs_dirty_memory = self.launches.attempt(failure.variation, is_poisoned=False).status == "pass"

    def find_conditions(self) -> None:
        """Each hang would cost a whole timeout, so its sizes are not explored."""
        variation = self.failure.variation
        for change in variation.changes if self.failure.outcome.symptom != "timeout" else ():
            passes = change.size and self.launches.attempt(variation.without(change)).status == "pass"
            if change.size and passes:
                self.failure.conditions[change.target] = self._condition(change, change.size)

    def shrink(self) -> None:
        failure = self.failure
        if failure.outcome.symptom == "timeout":
            return
        before = failure.variation, failure.outcome
        sizes = {name: axis.size for name, axis in self.axes.items()} | failure.variation.sizes
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            axis = self.axes[name]
            if axis.is_attribute or axis.is_joint:
                continue
            smaller = {axis.nearest(size) for size in shapes.smaller_values(sizes[name], ()) if size > 1}
            if name in failure.conditions:
                rule = failure.conditions[name]
                smaller = set(filter(rule.holds, {*smaller, rule.least, *rule.sizes} - {1}))
            elif any(change.size and change.target == name for change in failure.variation.changes):
                continue
            self._bisect(name, sorted(size for size in smaller if size < sizes[name]))
        # The small case may fail for its sizes alone, and would then not show what its summary says.
        control = replace(failure.variation, changes=())
        if failure.variation.changes and self.launches.attempt(control).status == "fail":
            failure.variation, failure.outcome = before

    def _condition(self, change: Change, size: int) -> Condition:
        variation = self.failure.variation
        axis = self.axes[change.target]

        def fails(size: int) -> bool | None:
            other = variation.at(axis.name, size)
            return (
                None if self.is_known(other) else {"pass": False, "fail": True}.get(self.launches.attempt(other).status)
            )

        return condition_of(axis, size, variation.background.get(axis.name, axis.size), fails)

    def _bisect(self, axis: str, sizes: list[int]) -> None:
        """The smallest comes first, since most axes have no part in a failure."""
        position = 0
        while sizes:
            is_kept = self.adopt(self.failure.variation.at(axis, sizes[position]))
            sizes = sizes[:position] if is_kept else sizes[position + 1 :]
            position = (len(sizes) - 1) // 2

    def adopt(self, variation: Variation) -> bool:
        """Take that variation instead, if it fails in the same way."""
        if self.is_known(variation):
            return False
        outcome = self.launches.attempt(variation)
        if outcome.status != "fail" or outcome.symptom != self.failure.outcome.symptom:
            return False
        self.failure.variation, self.failure.outcome = variation, outcome
        return True


def case_of(failure: Failure, launches: Launches, name: str) -> Case:
    """It holds every value of its inputs, so it needs neither the example nor the hunt."""
    assert failure.outcome.bundle is not None
    bundle = failure.outcome.bundle
    case = _with_values(bundle.case, {one: bundle.inputs[one].load() for one in bundle.case.input_specs})
    if failure.after is not None:
        earlier = _with_values(*launches.example.call(failure.after)).as_dict()
        after = {key: earlier[key] for key in EARLIER_KEYS if key in earlier}
        case = replace(case, staging=replace(case.staging, after=after))
    return replace(case, name=name, note=failure.summary, hunt={}, origin="")


def check_destination(path: Path) -> None:
    """Before the first launch, so that a long hunt does not end in a refusal."""
    check_stamp(path, "hunt")


def write_cases(path: Path, cases: Sequence[Case], comment: Sequence[str]) -> None:
    """Inputs that are too long for a line go to a folder beside the file."""
    check_destination(path)
    folder = Path(f"{path.stem}_inputs")

    def with_files(case: Case, stem: str) -> Case:
        fills = dict(case.inputs)
        for name, spec in case.input_specs.items():
            if spec.size > MAX_VALUES_IN_A_LINE or spec.type.is_complex:
                file = folder / f"{stem}.{name}.bin"
                (path.parent / folder).mkdir(parents=True, exist_ok=True)
                write_tensor(path.parent / file, round_to(np.array(fills[name]["values"]), spec.dtype), spec)
                fills[name] = {"file": str(file)}
        return replace(case, inputs=fills)

    written = []
    for case in cases:
        if case.staging.after:
            earlier = with_files(earlier_case(case), f"{case.name}.after").as_dict()
            case = replace(case, staging=replace(case.staging, after={key: earlier[key] for key in case.staging.after}))
        written.append(with_files(case, case.name))
    write_stamped(path, "hunt", written, comment)


def _with_values(case: Case, inputs: Mapping[str, np.ndarray]) -> Case:
    return replace(case, inputs={name: {"values": widened(values).tolist()} for name, values in inputs.items()})
