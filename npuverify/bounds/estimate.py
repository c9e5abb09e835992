"""The error of a black box, from how it responds to noise in its operands.

It serves a single step of which nothing is known, a whole reference that cannot be recorded, and an emulation.
"""

from collections.abc import Callable, Sequence
from math import sqrt

import numpy as np

from npuverify.bounds.declared import looks_random
from npuverify.bounds.device import APPROXIMATE_ERROR, LONGEST_RUN, Model, is_held
from npuverify.bounds.variance import Errors, Operation, all_whole, of_jump, square
from npuverify.core.arrays import finite_or_zero, widened
from npuverify.core.dtypes import FLOAT32, dtype_of, round_to

Arrays = Sequence[np.ndarray]
BlackBox = Callable[[Arrays], Arrays]

TRIALS = 12
MIRRORED_TRIALS = 2  # These are also made in the other direction, so that one of the two crosses an exact tie.
NOISE_ROUNDINGS = 4  # The noise of a trial is this many times the error of the arithmetic.
REACH_MARGIN = 1.5  # on the largest response in the trials
LOSS_MARGIN = 4  # on the largest error of a narrower run
FUNCTION_ROUNDINGS = 4
MAX_CANCELLED = 8  # roundings of the largest result. A larger loss is a jump, and no rounding.
LEAST_ROUNDED_SHARE = 0.02  # If fewer elements of a 16-bit run are off by more than the store, it rounds only once.
CARRIED_MARGIN = 3  # on a variance that a few trials have measured


class Trials:
    """A black box around one set of operands, which are float64 or whole numbers."""

    def __init__(self, box: BlackBox, operands: Arrays, exact: Arrays) -> None:
        self.box = box
        self.operands = operands
        self.exact = exact
        self.floats = [place for place, values in enumerate(operands) if values.dtype.kind in "fc" and values.size]
        # Whole numbers may be a mask or an index that is merely stored as floats.
        self.movable = [place for place in self.floats if not all_whole(operands[place][np.isfinite(operands[place])])]

    def at(self, operands: Arrays, box: BlackBox | None = None) -> Arrays | None:
        """The result is None if the box refuses them, or its results change their shape."""
        try:
            results = (box or self.box)(operands)
        except MemoryError:
            raise
        except Exception:  # Moved operands may leave the function's domain, which is no fault of its code.
            return None
        return results if [np.shape(one) for one in results] == [one.shape for one in self.exact] else None

    def moved(self, trial: int, step: float) -> list[np.ndarray]:
        """Each element is moved by `step` of its size, up or down at random."""
        operands = list(self.operands)
        for place in self.movable:
            operands[place] = np.asarray(operands[place] * (1 + step * _signs(trial, place, operands[place].shape)))
        return operands

    def responses(self, step: float) -> list[np.ndarray]:
        """The largest change of each element in the trials."""
        largest = [np.zeros(values.shape) for values in self.exact]
        for trial, sign in [*((n, 1) for n in range(TRIALS)), *((n, -1) for n in range(MIRRORED_TRIALS))]:
            moved = self.moved(trial, sign * step)
            # An operand at the end of its domain, such as a probability of 1, can only move inwards.
            inwards = [np.where(np.abs(new) > np.abs(old), old, new) for old, new in zip(self.operands, moved)]
            _raise_to_distance(largest, self.at(moved) or self.at(inwards), self.exact)
        return largest

    def losses(self, narrower: BlackBox, dtypes: Sequence[str], step: float) -> list[np.ndarray] | None:
        """The largest error of each element when the box itself computes in these dtypes."""
        largest = [np.zeros(values.shape) for values in self.exact]
        for trial in range(TRIALS):
            stored = [round_to(values, dtype) for values, dtype in zip(self.moved(trial, step), dtypes)]
            narrow = self.at(stored, narrower)
            if narrow is None and not trial:
                return None
            _raise_to_distance(largest, narrow, self.at([widened(values) for values in stored]))
        return largest

    def keeps_digits(self, number: int) -> bool:
        """A box that rounds this result to float32 whatever it gets shows no loss, although it may compute."""
        results = self.at(self.moved(0, FLOAT32.unit / 3))
        return results is None or all_whole(results[number]) or not is_held(results[number], FLOAT32).all()

    def terms(self) -> tuple[float, bool]:
        """How many terms are added for one element, and whether they are so alike that they round alike.

        That is the share of the results which one element of an operand moves, times the size of the operand.
        """
        counts = {}
        for place in self.floats:
            values = self.operands[place]
            finite = np.where(np.isfinite(values), values.real, -np.inf)
            shares = [0.0]
            for position in {0, values.size - 1, int(finite.argmax()), values.size * 5 // 13}:
                changed = values.copy()
                changed.flat[position] = changed.flat[position] * 0.75 + 0.125
                results = self.at([*self.operands[:place], changed, *self.operands[place + 1 :]]) or ()
                changes = [_distance(one, exact) > 0 for one, exact in zip(results, self.exact) if exact.size]
                shares += [float(change.mean()) for change in changes]
            counts[place] = max(shares) * values.size
        most = max([1.0, *counts.values()])
        summed = [self.operands[place] for place, count in counts.items() if 2 * count > most]
        return most, bool(summed) and not any(map(_is_irregular, summed))


def estimated_errors(
    trials: Trials, model: Model, *, in_float32: BlackBox | None, least_step: float = 0
) -> list[np.ndarray]:
    """How far each element of each result may be off before it is stored.

    A box that rounds its own operands needs a `least_step` of noise, and its response is then scaled down.
    """
    terms, are_alike = trials.terms()
    run = min(terms, LONGEST_RUN)
    of_sum = model.accumulator.unit * max(sqrt(run), run / 8 if are_alike else 0) if terms > 1 else 0
    unit = model.compute.unit + of_sum + (APPROXIMATE_ERROR / 2 if model.approximate else 0)
    step = NOISE_ROUNDINGS * (unit + (model.cube.unit / 2 if model.cube and terms > 1 else 0))
    responses = trials.responses(max(step, least_step))
    dtypes = [{"f": "float32", "c": "complex64"}.get(x.dtype.kind, x.dtype.name) for x in trials.operands]
    losses = trials.losses(in_float32, dtypes, 16 * FLOAT32.unit) if in_float32 else None
    errors = []
    for number, (exact, response) in enumerate(zip(trials.exact, responses)):
        if exact.dtype.kind in "biu":
            errors.append(response)
            continue
        size = finite_or_zero(np.abs(exact))
        error = REACH_MARGIN * response * step / max(step, least_step) + FUNCTION_ROUNDINGS * unit * size
        if losses is not None and trials.movable and not losses[number].any() and trials.keeps_digits(number):
            # It only copies, selects or jumps.
            error = np.where(response > 2 * step * size, REACH_MARGIN * response, 0)
        elif losses is not None:
            error = error + LOSS_MARGIN * _shared(losses[number] * (model.base.unit / FLOAT32.unit), error, size, model)
        errors.append(np.asarray(error))
    return errors


def errors_as_written(trials: Trials, own_run: BlackBox, dtypes: Sequence[str], own: Arrays) -> list[np.ndarray]:
    """What a run in the case's 16-bit dtypes adds, unless it only rounds its results."""
    step = max((kind.unit for kind in (dtype_of(dtype).format for dtype in dtypes) if kind), default=0)
    losses = trials.losses(own_run, dtypes, 8 * step) if step > FLOAT32.unit else None
    errors = []
    for number, (exact, result) in enumerate(zip(trials.exact, own)):
        is_off = widened(round_to(exact, result.dtype.name)) != widened(result)
        rounds_more = losses is not None and np.count_nonzero(is_off) > LEAST_ROUNDED_SHARE * exact.size
        factor = 1 if exact.dtype.kind in "biu" else LOSS_MARGIN
        errors.append(factor * losses[number] if losses and rounds_more else np.zeros(exact.shape))
    return errors


def opaque(operation: Operation) -> Errors:
    """The rule for a step of which nothing is known."""
    if operation.step.type.is_whole:
        return Errors()

    def box(operands: Arrays) -> Arrays:
        return [np.asarray(operation.run(*operands))]

    trials = Trials(box, operation.operands, [operation.result])
    own = None
    if operation.step.name != "complex numbers":  # That step only regroups or conjugates them.
        own = of_jump(estimated_errors(trials, operation.model, in_float32=box)[0])
    if operation.is_exact:
        return Errors(own)
    squares = np.zeros(operation.result.shape)
    for trial in range(TRIALS):
        moved = [
            x
            if v is None or place not in trials.floats
            else np.asarray(x + np.sqrt(v) * _signs(trial, place, x.shape) * _phases(trial, x))
            for place, (x, v) in enumerate(zip(operation.operands, operation.variances))
        ]
        for result in trials.at(moved) or ():
            squares += square(_distance(result, operation.result))
    return Errors(own, squares * (CARRIED_MARGIN / TRIALS))


def _shared(loss: np.ndarray, error: np.ndarray, size: np.ndarray, model: Model) -> np.ndarray:
    """A cancellation such as 1 + tanh(x) may happen to be exact in one element, so all share the worst one."""
    is_cancellation = (loss > error) & (loss <= MAX_CANCELLED * model.base.unit * size.max(initial=0))
    return np.maximum(loss, loss.max(where=is_cancellation, initial=0))


def _signs(trial: int, place: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng([trial, place]).integers(0, 2, shape, np.int8) * 2.0 - 1


def _phases(trial: int, values: np.ndarray) -> complex:
    return 1j if values.dtype.kind == "c" and trial % 2 else 1


def _raise_to_distance(largest: list[np.ndarray], some: Arrays | None, others: Arrays | None) -> None:
    for so_far, one, other in zip(largest, some or (), others or ()):
        np.maximum(so_far, _distance(one, other), out=so_far)


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """It is zero where it is not finite."""
    return finite_or_zero(np.abs(widened(np.asarray(one)) * 1.0 - widened(np.asarray(other)) * 1.0))


def _is_irregular(values: np.ndarray) -> bool:
    return all(looks_random(values.real[None], axis + 1) for axis, extent in enumerate(values.shape) if extent > 1)
