"""The steps of a recording, and how they are replayed.

A step never changes its operands, and knows nothing of the library that it came from. In a replay every float is a
float64, whatever `dtype` it had in the reference's own run.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from npuverify.core.arrays import widened
from npuverify.core.dtypes import DType, FloatFormat, dtype_of

Kind = Literal[
    "input",
    "constant",  # It is named "number", "range", "weight", or "table" if it was made out of sight.
    "view",  # A window on its operand's memory.
    "write",  # Its first operand, with the second written to a window.
    "move",  # It copies elements, as a gather or a concatenation does.
    "cast",  # It is named "cast" where the reference asks for it, and "convert" where a library does it unasked.
    "bits",  # The same bytes as another dtype.
    "elementwise",
    "sum",  # It is named "sum" or "mean".
    "scan",
    "product",  # A sum of products, such as a matrix product or a convolution.
    "scatter_sum",
    "window_mean",
    "resample",
    "running_product",
    "extreme",  # It rises with every element and rounds nothing, as a maximum or a sorted row does.
    "pick",  # The position of an extreme.
    "shift",  # A copy whose own error has no effect on the results, such as the maximum that a softmax subtracts.
    "opaque",  # It can be run, but nothing else is known of it.
    "round",  # A kernel may round here. No reference has this step: the error model puts it in.
]
MOVING_KINDS = ("view", "write", "move")

_numbers = count()


class CannotRecord(Exception):
    """The recording would not be the reference. The message says why, and the bound is then estimated."""


class Line(NamedTuple):
    file: str
    number: int


class Window(NamedTuple):
    """Part of an array that is in C order. Strides and offset count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def of(self, base: np.ndarray) -> np.ndarray:
        size = base.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, base.dtype, np.ascontiguousarray(base), self.offset * size, strides)

    def copied_from(self, base: np.ndarray) -> np.ndarray:
        return self.of(base).copy()

    def written(self, base: np.ndarray, source: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
        result = base if overwrite else np.array(base, order="C")
        self.of(result)[...] = source
        return result


def by_name(**names: str) -> dict[str, Any]:
    """A table with the kind of each operation, from the names that each kind has."""
    return {name: kind for kind, text in names.items() for name in text.split()}


def unchanged(values: np.ndarray) -> np.ndarray:
    return values


class Step(Struct, eq=False, kw_only=True):
    kind: Kind
    name: str  # An elementwise step has torch's name for the function, also if it came from NumPy.
    shape: tuple[int, ...]
    dtype: str
    operands: tuple["Step", ...] = ()
    run: Callable[..., np.ndarray] = unchanged  # It takes an array for each operand.
    line: Line | None = None
    positions: tuple[int, ...] = ()  # The operands that say where, and not what: indices, masks and coordinates.
    axes: tuple[int, ...] = ()  # Those that a sum, a scan, a pick or a concatenation runs along.
    terms: int = 0  # How many a product or a window mean adds for one element.
    window: Window | None = None
    value: Any = None  # The array of a constant, or the part of an input that a block takes.
    slack: float = 0  # How far a constant moves if the attributes behind it are held as float32.
    format: FloatFormat | None = None  # That to which a kernel may round.
    is_unordered: bool = False  # A pick or an extreme that promises no order along its axis.
    origin: "Step | None" = None  # In a graph with roundings: the step of the recording that has the same golden.
    number: int = field(default_factory=_numbers.__next__)  # Every step comes after its operands.

    @property
    def type(self) -> DType:
        return dtype_of(self.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def data(self) -> list["Step"]:
        """The operands whose values go into the result."""
        return [operand for place, operand in enumerate(self.operands) if place not in self.positions]

    def with_operands(self, operands: Iterable["Step"], **changes: Any) -> "Step":
        return replace(self, operands=tuple(operands), number=next(_numbers), **changes)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} {self.dtype} {list(self.shape)}>"


class Turn(NamedTuple):
    """A step, as it is carried out in one graph."""

    step: Step
    run: Callable[..., np.ndarray]  # A write reuses the array of an earlier one that nothing needs any more.
    last_uses: list[Step]


Hook = Callable[[Step, Callable[..., np.ndarray], list[np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Graph:
    """Some results, and the steps that lead to them."""

    outputs: Sequence[Step]

    @cached_property
    def steps(self) -> list[Step]:
        return sorted(reachable(self.outputs, lambda step: step.operands), key=lambda step: step.number)

    @cached_property
    def turns(self) -> list[Turn]:
        needed = set(self.outputs)
        turns = []
        for step in reversed(self.steps):
            last_uses = [operand for operand in dict.fromkeys(step.operands) if operand not in needed]
            needed.update(last_uses)
            overwrites = step.kind == "write" and step.operands[0].kind == "write" and step.operands[0] in last_uses
            turns.append(Turn(step, partial(step.run, overwrite=True) if overwrites else step.run, last_uses))
        return turns[::-1]

    def replay(self, inputs: Mapping[str, np.ndarray], hook: Hook | None = None) -> list[np.ndarray]:
        """The outputs. A hook carries each step out in its own way, given the step's `run` and its operands."""
        values: dict[Step, np.ndarray] = {}
        with np.errstate(all="ignore"):
            for step, run, last_uses in self.turns:
                operands = [values[operand] for operand in step.operands] or [leaf_value(step, inputs)]
                values[step] = checked(step, hook(step, run, operands) if hook else run(*operands))
                for operand in last_uses:
                    del values[operand]
        return [values[output] for output in self.outputs]

    def constants(self) -> Iterator[Step]:
        return (step for step in self.steps if step.kind == "constant")


def leaf_value(step: Step, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """The array of an input or a constant, as a replay takes it."""
    values = widened(stored_value(step, inputs))
    return values if values.shape == step.shape else np.broadcast_to(values, step.shape)


def stored_value(step: Step, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    return inputs[step.name] if step.value is None else step.value


def c_strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def checked(step: Step, result: Any) -> np.ndarray:
    result = np.asarray(result)
    if result.shape != step.shape:
        raise CannotRecord(f"the shape of the result of {step.name} depends on how its operands are rounded")
    return result


def reachable(starts: Iterable[Step], neighbours: Callable[[Step], Iterable[Step]]) -> set[Step]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        for neighbour in neighbours(waiting.pop()):
            if neighbour not in found:
                found.add(neighbour)
                waiting.append(neighbour)
    return found
