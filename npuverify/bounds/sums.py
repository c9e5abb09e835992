"""The rules for sums in any order. Adding one term at a time is the worst order, so the rules describe that."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import frexp
from typing import Any, NamedTuple

import numpy as np

from npuverify.bounds.device import DIVISION_ROUNDINGS, LONGEST_RUN
from npuverify.bounds.variance import (
    Errors,
    Operation,
    Variance,
    is_whole_arithmetic,
    of_jump,
    or_zeros,
    raise_nonzero,
    real,
    rounding,
    square,
    total,
)
from npuverify.core.arrays import finite_or_zero
from npuverify.core.dtypes import FLOAT32, FloatFormat

LEAST_PATTERNED_TERMS = 32  # In a shorter sum, even the worst case is within the bound for random terms.
DRIFT_STRETCHES = 16  # Partial sums are looked at in this many places.
SAMPLED_TERMS = 128  # Repeated values are counted among so many.
CHANCE_REPEATS = 2  # So many equal pairs in a sample prove nothing.
FEW_LEVELS = 8  # Values with no more levels than this repeat their roundings.
LEVELS_PER_ULP = 64  # Terms count as equal if they are closer than one of these.
LANES = 8  # One block of a vector register holds so many float32 values.
SAMPLED_ROWS = 4  # So many rows of an operand are looked at for a pattern.
LEAST_BIASED_SUM = 2.0**-15  # If count * unit is below this, a bias is within the bound for random terms.
BIAS_MARGIN = 1.5
TIE_CORRELATION = 9  # A tie that goes either way with equal chance has a deviation of half its jump, not a sixth.
# The sampled sums of random products stay below these multiples of the variance for random terms.
CHANCE_MEAN_EXCESS = 3
CHANCE_LARGEST_EXCESS = 10

LEAST_LARGE_PRODUCT = 1 << 23  # multiplications
# Between these powers of two, a sum of products neither overflows nor underflows float32.
LARGEST_SCALED_EXPONENT = 40
SMALLEST_SCALED_EXPONENT = -60

WEIGHT_ROUNDINGS = 8  # An interpolation rounds so often in its weights and their sum.
STEEPEST = 4  # Neighbours of opposite signs differ by twice their size, and this is that squared.
CUBIC_GAIN = 2  # The sizes of cubic weights add up to more than 1.


def reduction(operation: Operation) -> Errors:
    step, (terms,), result = operation.step, operation.operands, operation.result
    if not terms.size or (step.name == "sum" and is_whole_arithmetic(operation)):
        return Errors()
    count = terms.size // result.size
    carried = _carried(operation, operation.variances[0], lambda x, _: x.sum(step.axes).reshape(result.shape))
    own = None
    if not step.type.is_whole and count > 1:
        own = _once(operation, _of_additions)
    if step.name == "sum" or count == 1:
        return Errors(own, carried)
    own = or_zeros(result, own) / count**2 + rounding(result, operation.model.compute, DIVISION_ROUNDINGS)
    return Errors(own, None if carried is None else carried / count**2)


def _of_additions(operation: Operation) -> np.ndarray:
    step, (terms,), result = operation.step, operation.operands, operation.result
    count = terms.size // result.size
    rows = np.moveaxis(terms, step.axes, range(-len(step.axes), 0)).reshape(-1, count)
    may_be_scaled = step.name == "mean" and count.bit_count() > 1  # A power of two changes no rounding.
    return row_sums(rows, operation.model.accumulator, may_be_scaled=may_be_scaled).reshape(result.shape)


def _once(operation: Operation, own_error: Callable[[Operation], np.ndarray]) -> np.ndarray:
    """The error of adding up is the same in all models that have the same accumulator."""
    return operation.memo.once(operation.step, operation.model.accumulator, partial(own_error, operation))


def scan(operation: Operation) -> Errors:
    """Each element is a sum of its own length."""
    step, (operand,) = operation.step, operation.operands
    if not operand.size or is_whole_arithmetic(operation):
        return Errors()
    carried = _carried(operation, operation.variances[0], lambda x, _: operation.run(x))
    if step.type.is_whole or not step.axes:
        return Errors(carried=carried)
    kind = operation.model.accumulator
    terms = np.moveaxis(operand, step.axes[0], -1)
    peak = np.fmax.accumulate(np.abs(np.moveaxis(operation.result, step.axes[0], -1)), -1)
    count = np.arange(1, terms.shape[-1] + 1)
    own = summation(count, square(terms).cumsum(-1), peak, kind)
    repeats = _repeat_count(terms, peak[..., -1] * kind.unit)
    if repeats is not None:
        limit = worst_case(count, np.abs(terms).cumsum(-1), kind)
        own = np.maximum(own, np.minimum(own * repeats[..., None], limit))
    run_share = np.minimum(1, LONGEST_RUN / count)
    lost = np.nan_to_num(_beyond_multiple(terms, _ulp(peak * run_share * kind.unit))).cumsum(-1)
    own[..., 1:] += of_jump(BIAS_MARGIN * lost[..., 1:])
    return Errors(np.moveaxis(own, -1, step.axes[0]), carried)


def product(operation: Operation) -> Errors:
    """Its variance is one more call of the same step, on squares."""
    step, operands, memo = operation.step, operation.operands, operation.memo
    if not operation.result.size or not step.terms or is_whole_arithmetic(operation):
        return Errors()
    run: Callable[..., np.ndarray] = np.matmul if step.name == "_int_mm" else operation.run
    is_large = step.name == "matmul" and not step.type.is_whole and step.size * step.terms >= LEAST_LARGE_PRODUCT
    power_of = _power_in_float32 if is_large else _power
    squares = [memo.once(one, power_of, partial(power_of, x, 2)) for one, x in zip(step.operands, operands)]

    def with_weights(place: int, values: np.ndarray, power: int) -> np.ndarray:
        weights = squares if power == 2 else [_Scaled(np.abs(real(operand))) for operand in operands]
        return _product_of(run, [*weights[:place], power_of(values, 1), *weights[place + 1 :]])

    variances = enumerate(operation.variances)
    carried = total(*(_carried(operation, variance, partial(with_weights, place)) for place, variance in variances))
    if step.type.is_whole:
        return Errors(carried=carried)
    return Errors(_once(operation, lambda _: _of_products(operation, _product_of(run, squares))), carried)


class _Scaled(NamedTuple):
    values: np.ndarray
    factor: float = 1


def _power(values: np.ndarray, power: int) -> _Scaled:
    return _Scaled(square(values) if power == 2 else values)


def _power_in_float32(values: np.ndarray, power: int) -> _Scaled:
    """A product of variances needs few digits, and is twice as fast in float32. But their range must fit."""
    largest = float(max(values.max(), -values.min()))
    if not 1e-100 < largest < 1e100:
        return _power(values, power)
    factor = 2.0 ** (frexp(largest)[1] - LARGEST_SCALED_EXPONENT // power)
    narrow = np.multiply(values, 1 / factor, out=np.empty_like(values, np.float32), casting="same_kind")
    if power == 2:
        narrow *= narrow
    tiny = np.count_nonzero(narrow < 2.0**SMALLEST_SCALED_EXPONENT)
    if tiny and tiny > np.count_nonzero(values == 0):
        return _power(values, power)
    return _Scaled(narrow, factor**power)


def _product_of(run: Callable[..., np.ndarray], operands: Sequence[_Scaled]) -> np.ndarray:
    result = real(run(*(operand.values for operand in operands)))
    for operand in operands:
        if operand.factor != 1:
            result *= operand.factor
    return result


def _of_products(operation: Operation, squares: np.ndarray) -> np.ndarray:
    """The variance that adding up the products makes."""
    step, operands, kind = operation.step, operation.operands, operation.model.accumulator
    own = summation(step.terms + 1, squares, operation.result, kind)
    if step.terms < LEAST_PATTERNED_TERMS:
        return own
    if step.name == "matmul":
        left, right = operands
        samples = [_some_rows(left), _some_rows(right.swapaxes(-1, -2) if right.ndim > 1 else right)]
    else:
        samples = [np.reshape(operand.flat[: 4 * SAMPLED_TERMS], (1, -1)) for operand in operands]
    if all(map(_is_patterned, samples)):  # Then every product rounds the same way.
        own += worst_case(step.terms, operation.run(*map(np.abs, operands)), kind)
    elif step.name == "matmul" and (excess := _excess(samples[0], samples[1], kind)) != 1:
        own *= excess
    return own


def scatter_sum(operation: Operation) -> Errors:
    """An element that gets one term is a copy."""
    step = operation.step
    carried = None
    if not operation.is_exact:
        carried = operation.run_on_data(or_zeros)
        if operation.follows_tie:
            together = square(operation.run_on_data(lambda x, variance: np.sqrt(or_zeros(x, variance))))
            carried = np.minimum(together, TIE_CORRELATION * carried)
    if step.type.is_whole:
        return Errors(carried=carried)
    kind = operation.model.format_of(step, operation.model.accumulator)
    additions = np.maximum(operation.run_on_data(lambda x, _: real(x != 0)) - 1, 0)
    squares = operation.run_on_data(lambda x, _: square(x))
    own = summation(additions, squares, operation.result, operation.model.accumulator)
    if operation.model.adds_in_own_dtype(step):  # The last addition is the rounding of the result.
        own += summation(np.maximum(additions - 1, 0), squares, operation.result, kind)
    if additions.size and additions.max() >= LEAST_PATTERNED_TERMS:
        source = operation.operands[max(set(range(len(step.operands))) - set(step.positions))]
        limit = worst_case(additions, operation.run_on_data(lambda x, _: np.abs(x)), kind)
        if not _is_patterned(np.reshape(source.flat[: 4 * SAMPLED_TERMS], (1, -1))):
            limit = np.minimum(limit, own * (1 + additions * _repeated_share(source, operation.result, kind)))
        own = np.maximum(own, limit)
    return Errors(own, carried)


def window_mean(operation: Operation) -> Errors:
    """This serves average pooling and its gradient."""
    operand, variance = operation.operands[0], operation.variances[0]
    count, kind = operation.step.terms, operation.model.accumulator
    means = np.abs(operation.run_with(0, square(operand)))
    own = summation(count + DIVISION_ROUNDINGS, means / count, operation.result, kind) + rounding(
        np.sqrt(means), kind, 2
    )
    if count >= LEAST_PATTERNED_TERMS and _is_patterned(operand.reshape(1, -1)):
        own = np.maximum(own, worst_case(count, operation.run_with(0, np.abs(operand)), kind))
    return Errors(own, None if variance is None else square(operation.run_with(0, np.sqrt(variance))))


def resample(operation: Operation) -> Errors:
    """The coordinates of an interpolation are rounded too, which moves a result by a share of its neighbours' size."""
    resampler: Any = operation.step.run
    image, *grid = operation.operands
    of_image, *of_grid = operation.variances
    extents = image.shape[2:]
    # A result that is finite has not touched its neighbours that are not.
    nearby = resampler.spread(_largest_nearby(square(finite_or_zero(image))), *grid)
    own = nearby * (STEEPEST * (WEIGHT_ROUNDINGS + sum(n**2 for n in extents)) * operation.model.compute.unit**2 / 3)
    carried = None
    if of_image is not None:
        carried = resampler.spread(CUBIC_GAIN * _largest_nearby(of_image) if resampler.is_cubic else of_image, *grid)
    if grid:
        own *= np.maximum(square(grid[0]).max(-1), 1)[:, None]
        if of_grid[0] is not None:
            carried = total(carried, nearby * of_grid[0].sum(-1)[:, None] * max(extents) ** 2)
    return Errors(own, carried)


def running_product(operation: Operation) -> Errors:
    """Relative errors add up. A factor that may be zero has the others' product as its slope."""
    step, (factors,), (variance,), result = operation.step, operation.operands, operation.variances, operation.result

    def along_axes(values: np.ndarray) -> np.ndarray:
        is_running = step.name == "accumulate" and step.axes
        return values.cumsum(step.axes[0]) if is_running else values.sum(step.axes).reshape(result.shape)

    carried = None
    if variance is not None:
        padded = square(factors) + variance
        relative = along_axes(np.nan_to_num(variance / padded))
        carried = relative * operation.run(padded)
    if step.type.is_whole:
        return Errors(carried=carried)
    return Errors(rounding(result, operation.model.compute, along_axes(np.ones(factors.shape))), carried)


def summation(count: Any, squares: np.ndarray, largest_partial: np.ndarray, kind: FloatFormat) -> np.ndarray:
    """The variance of `count` additions of terms with this sum of `squares`, if their roundings are independent.

    On average a partial sum is, squared, no more than the terms' squares and half the largest one's.
    """
    typical = np.asarray(squares * count + square(largest_partial) * (np.minimum(count, LONGEST_RUN) / 2))
    raise_nonzero(typical, kind.smallest_normal**2 * count, typical)
    typical *= kind.unit**2 / 3
    return typical


def worst_case(count: Any, absolute_sum: np.ndarray, kind: FloatFormat) -> np.ndarray:
    """The variance of `count` additions that all round one way. On average a partial sum is half of the whole."""
    return of_jump(absolute_sum * np.minimum(count, LONGEST_RUN) * (kind.unit / 2))


def row_sums(terms: np.ndarray, kind: FloatFormat, *, may_be_scaled: bool = False) -> np.ndarray:
    """The variance that summing along the last axis makes. A kernel may first multiply the terms of a mean by 1/n."""
    count = terms.shape[-1]
    squares = np.einsum("...i,...i->...", terms, terms)
    if count < 2 or count * max(kind.unit, FLOAT32.unit) < LEAST_PATTERNED_TERMS * FLOAT32.unit:
        return summation(count, squares, terms.sum(-1), kind)
    peak = _largest_partial_sum(terms)
    variance = summation(count, squares, peak, kind)
    spacing = peak * (min(1, LONGEST_RUN / count) * kind.unit)
    repeats = _repeat_count(terms, spacing, may_be_scaled=may_be_scaled)
    if repeats is not None:
        variance = np.maximum(variance, np.minimum(variance * repeats, worst_case(count, np.abs(terms).sum(-1), kind)))
    if count * kind.unit >= LEAST_BIASED_SUM:
        variance += _bias(terms, spacing[..., None])
    return variance


def _carried(
    operation: Operation, variance: Variance, weighted_sum: Callable[[np.ndarray, int], np.ndarray]
) -> Variance:
    """The terms' own errors. `weighted_sum(x, p)` sums x with the sizes of the weights to the power of p."""
    if variance is None:
        return None
    independent = weighted_sum(variance, 2)
    if not operation.follows_tie:
        return independent
    return np.minimum(square(np.asarray(weighted_sum(np.sqrt(variance), 1))), TIE_CORRELATION * independent)


def _repeat_count(terms: np.ndarray, spacing: np.ndarray, *, may_be_scaled: bool = False) -> np.ndarray | None:
    """How many terms of a row equal a typical one. They all round the same way.

    `spacing` is half an ulp of the sum, or up to twice that. A multiple of the ulp is added with no rounding at all.
    """
    count = terms.shape[-1]
    sample = terms if count <= SAMPLED_TERMS else terms[..., _sampled_positions(count)]
    size = sample.shape[-1]
    steps = sample / _ulp(np.asarray(spacing)[..., None])
    levels = np.rint(LEVELS_PER_ULP * steps).astype(np.int64).astype(np.int32)  # The low bits sort much faster.
    if not may_be_scaled:
        levels[steps == np.rint(steps)] = 0
    levels.sort()
    is_repeat = (levels[..., 1:] == levels[..., :-1]) & (levels[..., 1:] != 0)
    if not is_repeat.any():
        return None
    places = np.arange(1, size)
    start_of_run = np.maximum.accumulate(np.where(is_repeat, 0, places), axis=-1)
    pairs = np.maximum((places - start_of_run).sum(-1) - CHANCE_REPEATS, 0)
    return real(1 + (count - 1) * pairs / (size * (size - 1) / 2))


def _is_patterned(rows: np.ndarray) -> bool:
    """Whether some row is smooth, or has so few values that their roundings do not cancel."""
    for row in finite_or_zero(real(rows[..., : 4 * SAMPLED_TERMS])):
        values = row[row != 0]
        if len(values) < LEAST_PATTERNED_TERMS:
            continue
        # For unrelated neighbours the mean square step is twice the variance.
        steps, centred = values[1:] - values[:-1], values - values.sum() / len(values)
        if np.count_nonzero(np.diff(np.sort(values))) < FEW_LEVELS or steps @ steps < centred @ centred / 2:
            return True
    return False


def _excess(rows: np.ndarray, columns: np.ndarray, kind: FloatFormat) -> float:
    """Products may be sorted, repeat or vanish, as any terms may. A few sampled sums say by how much that counts."""
    terms = rows[:, None] * columns
    as_random = summation(terms.shape[-1], square(terms).sum(-1), terms.sum(-1), kind)
    ratios = finite_or_zero(row_sums(terms, kind) / as_random)
    return 1 if ratios.mean() < CHANCE_MEAN_EXCESS and ratios.max() < CHANCE_LARGEST_EXCESS else float(ratios.max())


def _some_rows(operand: np.ndarray) -> np.ndarray:
    """Evenly spaced lines along the last axis."""
    operand = np.atleast_2d(operand)
    count = operand.size // operand.shape[-1]
    return real(operand[np.unravel_index(np.arange(0, count, -(-count // SAMPLED_ROWS)), operand.shape[:-1])])


def _largest_partial_sum(terms: np.ndarray) -> np.ndarray:
    """A kernel may add from either end, or lane by lane. Sorted or alternating terms go far above their total."""
    count = terms.shape[-1]
    partial = np.add.reduceat(terms, np.arange(0, count, -(-count // DRIFT_STRETCHES)), -1).cumsum(-1)
    in_order = np.maximum(np.abs(partial), np.abs(partial[..., -1:] - partial)).max(-1)
    lanes = terms[..., : count // LANES * LANES].reshape(*terms.shape[:-1], count // LANES, LANES)
    return np.maximum(in_order, np.abs(np.einsum("...ij->...j", lanes)).sum(-1) / 2)


def _bias(terms: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """An addition loses what its term has beyond a multiple of the sum's ulp. These losses need not cancel.

    Tiny terms all vanish, for one. A kernel whose terms are scaled otherwise may have a coarser ulp.
    """
    own, coarsest = (np.abs(_beyond_multiple(terms, ulp).sum(-1)) for ulp in (_ulp(spacing), 2 * spacing))
    return of_jump(BIAS_MARGIN * np.nan_to_num(np.maximum(own, coarsest)))


def _beyond_multiple(terms: np.ndarray, ulp: np.ndarray) -> np.ndarray:
    multiples = terms * (1 / ulp)
    np.rint(multiples, out=multiples)
    multiples *= ulp
    return np.subtract(terms, multiples, out=multiples)


def _ulp(spacing: np.ndarray) -> np.ndarray:
    """The ulp of a sum, from its size times the unit roundoff."""
    return np.ldexp(1.0, np.frexp(spacing)[1])


def _repeated_share(source: np.ndarray, result: np.ndarray, kind: FloatFormat) -> float:
    """The share of the pairs of terms along some axis that are equal."""
    spacing = np.abs(finite_or_zero(result)).max() * kind.unit
    shares = [0.0]
    for axis, extent in enumerate(source.shape):
        rows = _some_rows(np.moveaxis(source, axis, -1))
        repeats = _repeat_count(rows, np.full(len(rows), spacing)) if extent > 1 else None
        if repeats is not None:
            shares.append(float(repeats.max() - 1) / (extent - 1))
    return max(shares)


@cache
def _sampled_positions(count: int) -> np.ndarray:
    """They are irregular, so that they fall in step with no period of the terms."""
    return np.sort(np.random.default_rng(count).choice(count, SAMPLED_TERMS, replace=False))


def _largest_nearby(values: np.ndarray) -> np.ndarray:
    for axis in range(2, values.ndim):
        line = np.moveaxis(values, axis, 0)
        widest = line.copy()
        np.maximum(widest[1:], line[:-1], out=widest[1:])
        np.maximum(widest[:-1], line[1:], out=widest[:-1])
        values = np.moveaxis(widest, 0, axis)
    return values
