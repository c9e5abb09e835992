"""What is known of a failure, and the case that shows it."""

from collections.abc import Mapping, Sequence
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
from npuverify.explore.axes import Axis
from npuverify.hunting.changes import GUARDS
from npuverify.hunting.conditions import Condition
from npuverify.hunting.example import Example, Variation
from npuverify.hunting.launches import Outcome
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
    conditions: dict[Axis, Condition] = field(default_factory=dict)
    is_rare: bool = False  # With other data, it starts to fail at another size.
    needs_dirty_memory: bool = False
    history: str = ""  # for a failure that depends on earlier launches: when it comes
    after: Variation | None = None
    twin: "Failure | None" = None  # It came earlier and seems to have the same cause, so the report shows them as one.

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
        reasons = [str(self.conditions[one.axis]) if one.axis in self.conditions else one.text for one in changes]
        reasons += ["new memory is not zero"] if self.needs_dirty_memory else []
        if reasons:
            return f"{verb} when {' and '.join(reasons)}" + (
                ", but that size depends on the data" if self.is_rare else ""
            )
        return f"{verb} on other data like the example's" if self.variation.draw else f"{verb} on the example itself"

    @property
    def cause(self) -> tuple[Any, ...]:
        """Failures that agree in this are twins."""
        targets = {(one.trigger, one.target) for one in self.variation.changes if one.trigger == self.trigger}
        kinds = {(rule.modulus is None and not rule.sizes, rule.most < np.inf) for rule in self.conditions.values()}
        return self.trigger, self.outcome.symptom, targets, kinds if self.trigger == "shape" else None

    def holds_for(self, case: Case) -> bool:
        """Whether the case has sizes at which it fails."""
        sizes = {one.axis: Condition(axis=one.target, sizes=(one.size,)) for one in self.variation.changes if one.axis}
        return all(rule.holds(axis.size_in(case)) for axis, rule in (sizes | self.conditions).items())

    def covers(self, variation: Variation) -> bool:
        """Whether that one would fail for the same reason. A hang costs a whole timeout, so its axes vary no more."""
        if not all(one.axis or one in variation.changes for one in self.variation.changes):
            return False
        if self.outcome.symptom == "timeout":
            return {one.target for one in self.variation.changes} <= {one.target for one in variation.changes}
        return self.holds_for(variation.sized)


def case_of(failure: Failure, example: Example, name: str) -> Case:
    """It holds every value of its inputs, so it needs neither the example nor the hunt."""
    assert failure.outcome.bundle is not None
    bundle = failure.outcome.bundle
    case = _with_values(bundle.case, {one: bundle.inputs[one].load() for one in bundle.case.input_specs})
    if failure.after is not None:
        earlier = _with_values(*example.call(failure.after)).as_dict()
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
