"""What an alteration is, the places in a formula at which one can be made, and the steps that it is built from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from npuverify.core.precision import Precision
from npuverify.diagnose.evidence import Evidence, Recorder
from npuverify.diagnose.findings import Kind
from npuverify.diagnose.formula.replay import Replayer, Rewrite
from npuverify.recording.steps import Line, Step, unchanged

MIN_PASSES = 3  # A line that is reached twice may only have called a function in between.


@dataclass(frozen=True, kw_only=True)
class Alteration:
    kind: Kind
    says: str  # It follows "what the reference gives with".
    changes: Mapping[Step, Rewrite]
    line: Line | None
    advice: str = ""  # By default it is that of the kind.
    declarations: tuple[Precision, ...] = ()
    alternative: Mapping[Step, Rewrite] | None = None  # Each element may have the value that this gives instead.
    # These are for an alteration that speaks of only some of the sampled wrong elements.
    tested: np.ndarray | None = None
    reach: float = 1  # This share of the wrong elements is what those stand for.
    has_unknowns: bool = False  # It reads memory whose contents are not known, and puts NaN there.


@dataclass(frozen=True)
class Parametrised:
    """Alterations that differ in one number, which is fitted to the dump."""

    start: float
    member: Callable[[float], Alteration]


@dataclass(frozen=True)
class Site:
    """One step of the source. In a loop it stands for a recorded step in each pass."""

    steps: Sequence[Step]
    line: Line | None
    name: str  # This is what a sentence calls its result.

    @property
    def step(self) -> Step:
        return self.steps[0]

    def altered(self, kind: Kind, says: str, change: Rewrite, advice: str = "", **more: Any) -> Alteration:
        changes = dict.fromkeys(self.steps, change)
        return Alteration(kind=kind, says=says, changes=changes, line=self.line, advice=advice, **more)


class Formula:
    """The recorded steps that lead to one output. An audit has no `evidence`."""

    def __init__(self, recorder: Recorder, output: str, evidence: Evidence | None = None) -> None:
        self.recorder = recorder
        self.output_name = output
        self.evidence = evidence
        self.replayer = Replayer(recorder.record()[output], recorder.inputs)
        self.values = self.replayer.values
        self.is_opaque = self.replayer.output.name == "reference"
        steps = [step for step in self.replayer.steps if step.size and not step.type.is_complex]
        self.sites = [self.site(*passes) for passes in _passes(steps)]
        self.inputs = [site for site in self.sites if site.step.kind == "input"]
        self.output = self.site(self.replayer.output)

    def site(self, *steps: Step) -> Site:
        """An input is placed at the line that first reads it."""
        first = steps[0]
        line = next((step.line for step in (first, *self.replayer.users[first]) if step.line), None)
        return Site(steps, line, name_of(first))

    def of_kind(self, *kinds: str) -> Iterator[Site]:
        return (site for site in self.sites if site.step.kind in kinds)


def _passes(steps: Sequence[Step]) -> list[list[Step]]:
    """Steps are the same one of the source if they have the same place in several visits to a line."""
    visits: dict[Line | None, list[list[Step]]] = defaultdict(list)
    for line, on_line in groupby(steps, lambda step: step.line):
        visits[line].append(list(on_line))
    groups: dict[Any, list[Step]] = defaultdict(list)
    for line, of_line in visits.items():
        if len(of_line) == 1:
            of_line = _repeats(of_line[0])
        is_loop = line is not None and (len(of_line) >= MIN_PASSES or _names(of_line[0]) == _names(of_line[-1]))
        for visit in of_line:
            counts: Counter[str] = Counter()
            for step in visit:
                counts[step.name] += 1
                # A sum in a loop may start from a plain number.
                ranks = [len(one.shape) * (step.kind != "elementwise") for one in step.operands]
                form = step.kind, step.axes, len(step.shape), *ranks
                groups[(line, step.name, counts[step.name], form) if is_loop else step].append(step)
    return sorted(groups.values(), key=lambda passes: passes[0].number)


def _repeats(visit: list[Step]) -> list[list[Step]]:
    """Finds the passes of a loop on one line. Steps before and after it fall into the first and the last."""
    counts = Counter(_names(visit))
    starter = next((name for name in counts if counts[name] >= MIN_PASSES), None)
    starts = [place for place, step in enumerate(visit) if step.name == starter]
    for every in range(1, len(starts) // MIN_PASSES + 1):
        cuts = starts[::every]
        passes = [visit[start:stop] for start, stop in zip([0, *cuts[1:]], [*cuts[1:], len(visit)])]
        if len({_names(one) for one in passes[1:-1]}) == 1 and (len(passes) > MIN_PASSES or every > 1):
            return passes
    return [visit]


def _names(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(step.name for step in steps)


def origin(step: Step) -> Step:
    """Returns the step whose values this one only passes on."""
    while step.kind in ("view", "cast", "shift"):
        step = step.operands[0]
    return step


def name_of(step: Step) -> str:
    step = origin(step)
    if step.kind == "input":
        return step.name
    if step.kind == "constant":
        return f"{step.value.item():.6g}" if step.value.size == 1 else f"the {step.name}"
    return "the result" if step.name == "reference" else f"the result of {operation_of(step)}"


def operation_of(step: Step) -> str:
    return f"`{'index' if step.name == '__getitem__' else step.name.strip('_')}`"


def is_like(one: Step, other: Step) -> bool:
    """Whether both hold floats, both integers, or both truth values."""
    return (one.type.is_float, one.dtype == "bool") == (other.type.is_float, other.dtype == "bool")


def is_reduction(step: Step) -> bool:
    if step.kind == "extreme" and not any(name in step.name for name in ("max", "min")):
        return False
    return step.kind in ("sum", "extreme") and bool(step.axes) and step.size < step.operands[0].size


def each(function: Callable[..., Any], *operands: Step, like: Step | None = None) -> Step:
    """Makes a step that applies the function to each element."""
    like = like or operands[0]
    return Step(kind="elementwise", name="altered", shape=like.shape, dtype=like.dtype, operands=operands, run=function)


def spread_over(operand: Step, like: Step) -> Step:
    return operand if operand.shape == like.shape else each(unchanged, operand, like=like)


def along(function: Callable[..., Any], operand: Step, *axes: int, shape: tuple[int, ...] | None = None) -> Step:
    """Makes a step that needs all of these axes, and keeps the others as they are."""
    shape = operand.shape if shape is None else shape
    return Step(
        kind="scan", name="altered", shape=shape, dtype=operand.dtype, operands=(operand,), run=function, axes=axes
    )


def holding(values: Any, like: Step) -> Step:
    """Makes a step that gives these values in place of those of another."""
    return Step(kind="opaque", name="altered", shape=like.shape, dtype=like.dtype, run=lambda: values)


def on_operand(place: int, change: Rewrite) -> Rewrite:
    """Changes what one step reads. Other steps read the operand as it is."""

    def changed(step: Step) -> Step:
        return step.with_operands(change(one) if at == place else one for at, one in enumerate(step.operands))

    return changed
