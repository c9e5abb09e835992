"""What a case cannot show: an input that has no effect, and a choice that goes one way for every element."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from npuverify.bundle.model import UntakenBranch, UnusedInput
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.operators.interface import Inputs
from npuverify.recording.steps import CannotRecord, Graph, Step
from npuverify.run.generate.reference import Reference

if TYPE_CHECKING:
    from npuverify.recording.record import Recording

MAX_ELEMENTS = 1 << 22  # of all inputs together: the search runs the reference several times
MAX_INPUTS = 16
FIRST_LOOK = 64  # elements, which almost always show that an input varies

LEAST_ELEMENTS = 8  # Fewer go one way by chance.
ORDERINGS = ("lt", "le", "gt", "ge")


def unused_inputs(reference: Reference, inputs: Inputs) -> list[UnusedInput]:
    """An input counts only if the outputs do depend on it once the degenerate one is varied."""
    if len(inputs) > MAX_INPUTS or sum(values.size for values in inputs.values()) > MAX_ELEMENTS:
        return []
    constant = [name for name, values in inputs.items() if _is_constant(values)]
    if not constant:
        return []
    results = reference.evaluate(inputs)
    found = []
    for name, values in inputs.items():
        if name in constant or not values.size or _depends_on(name, reference, inputs, results) is not False:
            continue
        for cause in constant:
            varied = {**inputs, cause: _varied(inputs[cause])}
            if _depends_on(name, reference, varied, _results(reference, varied)):
                found.append(UnusedInput(name=name, cause=cause))
                break
    return found


def _is_constant(values: np.ndarray) -> bool:
    """A single number is as it should be, unless it is 0."""
    flat = values.reshape(-1)
    if flat.size < 2:
        return flat.size == 1 and flat[0] == 0
    return all(np.array_equal(part[1:], part[:-1], equal_nan=True) for part in (flat[:FIRST_LOOK], flat))


def _depends_on(
    name: str, reference: Reference, inputs: Inputs, results: Mapping[str, np.ndarray] | None
) -> bool | None:
    """The result is None if the reference refuses the inputs that would tell."""
    changed = _results(reference, {**inputs, name: _changed(inputs[name])})
    if results is None or changed is None:
        return None
    if changed.keys() != results.keys():
        return True
    return not all(np.array_equal(changed[output], results[output], equal_nan=True) for output in results)


def _results(reference: Reference, inputs: Inputs) -> dict[str, np.ndarray] | None:
    try:
        return reference.evaluate(inputs)
    except InputError:
        return None


def _changed(values: np.ndarray) -> np.ndarray:
    """Other values. Integers may be indices, so they only change places, and one is written over its neighbour."""
    moved = np.roll(values.reshape(-1), 1)
    if dtype_of(values.dtype).is_whole:
        moved[0] = moved[np.argmax(moved != moved[0])]
    else:
        moved = round_to(widened(moved) * 0.75, values.dtype.name)
    return moved.reshape(values.shape)


def _varied(constant: np.ndarray) -> np.ndarray:
    """Ones and zeros in turn, which most dtypes hold and most arguments take."""
    alternating = (np.arange(constant.size) + 1) % 2
    return round_to(alternating.reshape(constant.shape), constant.dtype.name)


def untaken_branches(recording: "Recording") -> list[UntakenBranch]:
    """Only choices by the size of floats count. A mask of positions is the same for all data."""
    if recording.refusal or sum(values.size for values in recording.inputs.values()) > MAX_ELEMENTS:
        return []
    from_floats: set[Step] = set()
    choices: dict[Step, Step] = {}  # each with the step whose sign or truth decides it
    for step in recording.graph.steps:
        if (step.kind == "input" and step.type.is_float) or not from_floats.isdisjoint(step.operands):
            from_floats.add(step)
        is_choice = step.name == "relu" or (step.name == "where" and step.operands[0].name in ORDERINGS)
        if is_choice and step.kind == "elementwise" and step.operands[0] in from_floats:
            choices[step] = step.operands[0]
    try:
        conditions = Graph(list(choices.values())).replay(recording.inputs)
    except CannotRecord:
        return []
    # A line in a loop is one choice. Two choices on one line are two.
    taken: dict[tuple[str, str], list[np.ndarray]] = {}
    for (step, condition), values in zip(choices.items(), conditions):
        place = f"{Path(step.line.file).name}:{step.line.number}" if step.line else "the reference"
        taken.setdefault((place, condition.name), []).append(values.reshape(-1) > 0)
    sides = {key: np.concatenate(parts) for key, parts in taken.items()}
    places = [place for (place, _), side in sides.items() if side.size >= LEAST_ELEMENTS and side.all() == side.any()]
    return [UntakenBranch(place=place) for place in dict.fromkeys(places)]
