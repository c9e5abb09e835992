"""What every rule shares: one step as a rule sees it, and the arithmetic of variances."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field

from npuverify.bounds.device import SIGMAS, Model
from npuverify.bounds.memo import Memo
from npuverify.core.dtypes import FloatFormat
from npuverify.recording.steps import Step

Variance: TypeAlias = np.ndarray | None  # None says that the values are exact.

ROOT_SLACK = 1e-9  # A jump that is squared and rooted in float64 must come out no shorter.
QUICK_SAMPLE = 16  # So many elements refute most claims about a whole tensor.


class Errors(NamedTuple):
    own: Variance = None  # what the step's own arithmetic adds
    carried: Variance = None  # what the errors of its operands become


class Operation(Struct, frozen=True, kw_only=True):
    step: Step
    run: Callable[..., np.ndarray]
    operands: Sequence[np.ndarray]
    variances: Sequence[Variance]
    result: np.ndarray
    model: Model
    follows_tie: bool  # whether an operand comes after a tie that a kernel may break the other way
    memo: Memo = field(default_factory=Memo)

    @property
    def is_exact(self) -> bool:
        """Whether every operand is."""
        return all(variance is None for variance in self.variances)

    def run_on_data(self, change: Callable[[np.ndarray, Variance], np.ndarray]) -> np.ndarray:
        """The same step on a function of each operand and its variance. Positions stay as they are."""
        pairs = enumerate(zip(self.operands, self.variances))
        return self.run(*(x if place in self.step.positions else change(x, v) for place, (x, v) in pairs))

    def run_at_ends(self) -> list[np.ndarray]:
        """The same step with every operand at the low end of its reach, and with every one at the high end."""

        def end(side: int, values: np.ndarray, variance: Variance) -> np.ndarray:
            return values if variance is None else ends_of_reach(values, variance)[side]

        return [real(self.run_on_data(partial(end, side))) for side in (0, 1)]

    def run_with(self, place: int, operand: np.ndarray) -> np.ndarray:
        return self.run(*self.operands[:place], operand, *self.operands[place + 1 :])


def or_zeros(values: np.ndarray, variance: Variance) -> np.ndarray:
    return np.zeros(values.shape) if variance is None else variance


def real(values: Any) -> np.ndarray:
    return np.asarray(values, np.float64)


def square(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(np.abs(values)) if values.dtype.kind == "c" else np.square(values, dtype=np.float64))


def total(*parts: Variance) -> Variance:
    """The variance of a sum of independent errors."""
    result = None
    for part in parts:
        if part is not None:
            result = part if result is None else result + part
    return result


def of_jump(distance: np.ndarray) -> np.ndarray:
    """The variance whose bound is exactly `distance`."""
    return square(np.asarray(distance / SIGMAS))


def reach(variance: np.ndarray) -> np.ndarray:
    """How far a kernel's value may be from the golden."""
    return np.asarray(np.sqrt(variance) * SIGMAS)


def rounding(values: np.ndarray, kind: FloatFormat, times: Any = 1) -> np.ndarray:
    """The variance of `times` roundings. Subnormals all have the same spacing, and zero needs no rounding."""
    squares = square(values)
    raise_nonzero(squares, kind.smallest_normal**2, values)
    for exponent in kind.tapers_at:
        squares[(np.abs(values) >= 2.0**exponent) | (np.abs(values) <= 2.0 ** (1 - exponent))] *= 4
    squares *= times * (kind.unit**2 / 3)
    return squares


def raise_nonzero(squares: np.ndarray, least: Any, values: np.ndarray) -> None:
    """In place, raise the squares of the values that are not zero to `least`."""
    smallest = squares.min(initial=np.inf)
    if smallest >= (least.max(initial=0) if isinstance(least, np.ndarray) else least):
        return
    is_nonzero = None if smallest > 0 else values != 0
    np.maximum(squares, least, out=squares)
    if is_nonzero is not None:
        squares *= is_nonzero


def ends_of_reach(values: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value that a kernel may have, in the type of `values`."""
    step = reach(variance)
    if values.dtype.kind == "f":
        return np.asarray(values - step), np.asarray(values + step)
    whole = np.floor(step * (1 + ROOT_SLACK))
    if values.dtype.kind == "b":
        return np.asarray(values & (whole < 1)), np.asarray(values | (whole >= 1))
    limits = np.iinfo(values.dtype)
    low, high = ((values + side * whole).clip(limits.min, limits.max).astype(values.dtype) for side in (-1, 1))
    return np.where(whole > 0, low, values), np.where(whole > 0, high, values)


def all_whole(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind != "c"
    return not any(value % 1 for value in values.flat[:QUICK_SAMPLE].tolist()) and not (values % 1).any()


def is_whole_arithmetic(operation: Operation) -> bool:
    """Whether a step that only adds and multiplies has exact whole numbers, so small that nothing needs rounding."""
    if not operation.is_exact:
        return False
    if operation.step.type.is_whole or not operation.result.size:
        return True
    if not all(map(all_whole, operation.operands)):
        return False
    model = operation.model
    sizes = [operation.result, operation.run_on_data(lambda values, _: np.abs(values)), *operation.operands]
    return bool(
        max(np.abs(size).max(initial=0) for size in sizes) * max(model.compute.unit, model.accumulator.unit) <= 1
    )
