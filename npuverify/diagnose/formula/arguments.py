"""Alterations of the reference's arguments. One that it takes as a Python number needs a new recording."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from npuverify.diagnose.context import Reference
from npuverify.diagnose.findings import Kind
from npuverify.diagnose.formula.replay import REFUSALS, STEP_WORK, Replayer
from npuverify.diagnose.formula.sites import Alteration, Formula, holding
from npuverify.recording.steps import Graph, Line, Step

RECORDING_WORK = 8  # To record a step takes as long as to replay it so many times.
OTHER_TEXTS = {"tanh": "none", "none": "tanh", "mean": "sum", "sum": "mean"}


@dataclass(frozen=True)
class Arguments:
    reference: Reference
    inputs: Mapping[str, np.ndarray]
    results: Mapping[str, Step]
    output: str

    def flags(self, formula: Formula) -> Iterator[Alteration]:
        for name, value in formula.attrs.items():
            if isinstance(value, bool):
                yield from self._with_attribute(formula, name, not value)

    def others(self, formula: Formula) -> Iterator[Alteration]:
        for name, value in formula.attrs.items():
            others: list[Any] = [self.reference.defaults.get(name, value)]
            if isinstance(value, str):
                others.append(OTHER_TEXTS.get(value, value))
            elif isinstance(value, int | float):
                others += [type(value)(0), type(value)(1), *([value - 1, value + 1] if isinstance(value, int) else [])]
            for place, other in enumerate(others if not isinstance(value, bool) else ()):
                if other != value and other not in others[:place]:
                    yield from self._with_attribute(formula, name, other)
        # No step reads an input that the reference turns into numbers, such as the lengths of its sequences.
        read = {site.name for site in formula.inputs}
        for name, values in self.inputs.items():
            for shift, how in ((-1, "low"), (1, "high")) if values.dtype.kind == "i" and name not in read else ():
                inputs = {**self.inputs, name: values + shift}
                yield from self._recorded(formula, inputs, formula.attrs, Kind.WRONG_INPUT, f"{name} one too {how}")

    def updated_early(self, formula: Formula) -> Iterator[Alteration]:
        """A state is read after the kernel has written another output over it."""
        for name, step in self.results.items():
            alike = [site for site in formula.inputs if (site.step.shape, site.step.dtype) == (step.shape, step.dtype)]
            if alike and name != self.output:
                formula.replayer.work += RECORDING_WORK * STEP_WORK * len(formula.replayer.steps)
                (values,) = Graph([step]).replay(self.inputs)
                for site in alike:
                    says = f"output {name} for {site.name}, as if it were updated before it is read"
                    yield site.altered(Kind.WRONG_INPUT, says, partial(holding, values))

    def _with_attribute(self, formula: Formula, name: str, other: Any) -> Iterator[Alteration]:
        says = f"`{name}={other!r}` in place of `{name}={formula.attrs[name]!r}`"
        return self._recorded(formula, self.inputs, {**formula.attrs, name: other}, Kind.WRONG_STEP, says)

    def _recorded(
        self, formula: Formula, inputs: Mapping[str, np.ndarray], attrs: Mapping[str, Any], kind: Kind, says: str
    ) -> Iterator[Alteration]:
        own = formula.replayer
        own.work += RECORDING_WORK * STEP_WORK * len(own.steps)
        try:
            other = Replayer(self.reference.record(inputs, attrs)[self.output], inputs)
        except (*REFUSALS, KeyError):
            return
        own.work += 2 * other.work
        if other.output.shape == own.output.shape:
            changes = {own.output: partial(holding, other.values[other.output])}
            yield Alteration(kind=kind, says=says, changes=changes, line=_first_difference(own, other))


def _first_difference(own: Replayer, other: Replayer) -> Line | None:
    """The first line with a step that only one of them has, or else with a step that gives other values."""

    def mark(step: Step) -> tuple[Any, ...]:
        return step.line, step.name, step.shape, step.value.tobytes() if step.kind == "constant" else None

    ours, theirs = (Counter(map(mark, one.steps)) for one in (own, other))
    lines = [line for line, *_ in (ours - theirs) + (theirs - ours)]
    pairs = zip(own.steps, other.steps)
    lines = lines or [one.line for one, two in pairs if not np.array_equal(own.values[one], other.values[two])]
    return next(filter(None, lines), None)
