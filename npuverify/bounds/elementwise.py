"""The rules for steps that work on single elements, and for those that only move or select them."""

from collections.abc import Callable
from math import frexp

import numpy as np

from npuverify.bounds import device
from npuverify.bounds.device import SIGMAS, is_held, is_quantising, nearest
from npuverify.bounds.variance import (
    ROOT_SLACK,
    Errors,
    Operation,
    Variance,
    all_whole,
    ends_of_reach,
    is_whole_arithmetic,
    of_jump,
    or_zeros,
    reach,
    real,
    rounding,
    square,
    total,
)
from npuverify.core.arrays import finite_or_zero

LINEAR_VARIANCE = 1e-8  # For a relative error this small, a curve is as good as straight.
LARGEST_EXPONENT = 89  # The exponential of more overflows float32.


def constant(operation: Operation) -> Errors:
    """A kernel holds a number in float32. It may have computed a range or a table with a function."""
    step, values, base = operation.step, operation.result, operation.model.base
    if step.type.is_whole or step.name == "weight":
        return Errors()
    values = values if step.value.shape == step.shape else np.asarray(values.flat[0] if step.size else 0.0)
    slack = of_jump(real(step.slack)) if step.slack else None
    if step.name == "table":
        return Errors(None if all_whole(values) else rounding(values, base, device.FUNCTION_ROUNDINGS))
    held = is_held(values, base)
    if held.all():
        return Errors(slack)
    if step.name == "range":  # Each element is the start plus a multiple of the stride, which may cancel.
        return Errors(rounding(np.abs(values).max(keepdims=True), base, device.FUNCTION_ROUNDINGS))
    times = 1 if values.size == 1 else device.FUNCTION_ROUNDINGS
    return Errors(total(np.where(held, 0, rounding(values, base, times)), slack))


def may_round(operation: Operation) -> Errors:
    """An exact value that the format holds stays exact."""
    step, values, (carried,) = operation.step, operation.result, operation.variances
    assert step.format is not None
    if step.name == "number" and values.dtype.kind == "f":
        return Errors(square(nearest(values, step.format) - values) / 3, carried)
    own = rounding(values, step.format)
    if step.name == "table":
        own[values % 1 == 0] = 0
    elif carried is None:
        own[is_held(values, step.format)] = 0
    elif carried.size and not carried.min() > 0:
        is_exact = np.asarray((carried == 0) & (own > 0))
        own[is_exact] *= ~is_held(values[is_exact], step.format)
    return Errors(own, carried)


def cast(operation: Operation) -> Errors:
    step, (values,), (carried,) = operation.step, operation.operands, operation.variances
    source = step.operands[0].type
    if step.type.kind == "bool" and source.kind != "bool":
        return Errors(carried=None if carried is None else _of_near_tie(_may_be_zero(values, carried)))
    if is_quantising(step) or (step.type.is_whole and not source.is_whole):
        return Errors(carried=_response(operation))
    if source.is_whole and source.bits > 16 and not step.type.is_whole:
        base = operation.model.base
        return Errors(np.where(is_held(operation.result, base), 0, rounding(operation.result, base)), carried)
    return Errors(carried=carried)


def move(operation: Operation) -> Errors:
    """The variances move as the values do. What a step fills in has none."""
    step = operation.step
    if all(variance is None for place, variance in enumerate(operation.variances) if place not in step.positions):
        return Errors()
    moved = operation.run_on_data(or_zeros)
    if step.kind == "move":
        moved = np.where(operation.run_on_data(lambda values, _: np.zeros(values.shape)) == 0, moved, 0)
    return Errors(carried=moved)


def extreme(operation: Operation) -> Errors:
    """The result rises with every element, so the two ends of their reach bound it."""
    if operation.is_exact:
        return Errors()
    lowest, highest = operation.run_at_ends()
    return Errors(carried=of_jump(np.fmax(highest - operation.result, operation.result - lowest)))


def elementwise(operation: Operation) -> Errors:
    name = operation.step.name
    if name in ("add", "sub", "mul") and is_whole_arithmetic(operation):
        return Errors()
    if operation.step.type.is_whole and name not in (*COMPARISONS, "where"):
        return _whole(operation)
    return RULES.get(name, _function)(operation)


def _addition(operation: Operation) -> Errors:
    """The operands' sizes count and not the result's, since a kernel may add a chain of terms in any order."""
    first, second = operation.operands
    is_chained = any(variance is not None and variance.size > 1 for variance in operation.variances)
    kind = operation.model.compute if is_chained else operation.model.base
    return Errors(rounding(first, kind) + rounding(second, kind), _combined(operation, *operation.variances))


def _multiplication(operation: Operation) -> Errors:
    first, second = operation.operands
    return _product(operation, first, second, *operation.variances)


def _square(operation: Operation) -> Errors:
    values, variance = operation.operands[0], operation.variances[0]
    return _product(operation, values, values, variance, variance)


def _product(
    operation: Operation, first: np.ndarray, second: np.ndarray, of_first: Variance, of_second: Variance
) -> Errors:
    if first is second:
        carried = None if of_first is None else of_first * (4 * square(first) + SIGMAS**2 * of_first)
    else:
        carried = _combined(
            operation,
            None if of_first is None else of_first * square(second),
            None if of_second is None else of_second * square(first),
        )
        if of_first is not None and of_second is not None:  # This is left where both factors are near zero.
            smaller, larger = sorted((of_first, of_second), key=np.size)
            carried = carried + smaller * SIGMAS**2 * larger
    if operation.step.name == "mul" and any(_is_power_of_two(operation, place) for place in (0, 1)):
        return Errors(_underflow(operation), carried)
    return Errors(rounding(operation.result, operation.model.base), carried)


def _division(operation: Operation) -> Errors:
    _, divisor = operation.operands
    of_dividend, of_divisor = (_with_flush(operation, place) for place in (0, 1))
    if of_dividend is not None:
        of_dividend = of_dividend / square(divisor)
    if _is_power_of_two(operation, 1):
        return Errors(_underflow(operation), of_dividend)
    if of_divisor is not None:
        of_divisor = _through_reciprocal(of_divisor / square(divisor)) * square(operation.result)
    is_constant = operation.step.operands[1].kind == "constant" or not divisor.shape
    own = _instruction(operation, device.DIVISION_ROUNDINGS, None if is_constant else "reciprocal")
    return Errors(own, total(_combined(operation, of_dividend, of_divisor), _overflowed_divisor(operation, 1)))


def _exponential(operation: Operation) -> Errors:
    """An absolute error of the argument is a relative error of the result."""
    return _along_exponential(operation, square(operation.result), _instruction(operation, device.FUNCTION_ROUNDINGS))


def _logistic(operation: Operation) -> Errors:
    """1 / (1 + exp(-x)) is zero as soon as the exponential overflows."""
    result = operation.result
    own = _instruction(operation, device.FUNCTION_ROUNDINGS + device.DIVISION_ROUNDINGS, "reciprocal")
    errors = _along_exponential(operation, square(result - result * result), own)
    return Errors(errors.own, total(errors.carried, _may_vanish(result, 1 / operation.model.compute.largest)))


def _along_exponential(operation: Operation, slope_squared: np.ndarray, own: np.ndarray) -> Errors:
    (argument,), (variance,) = operation.operands, operation.variances
    of_argument = np.fmin(square(argument), 1e6) * (device.EXPONENT_ROUNDINGS * operation.model.base.unit**2 / 3)
    if variance is not None and variance.size and variance.max() >= LINEAR_VARIANCE:
        variance = _curved(variance)
    return Errors(own + of_argument * slope_squared, None if variance is None else variance * slope_squared)


def _curved(variance: np.ndarray) -> np.ndarray:
    """The variance whose reach is expm1 of this one's reach. For a short reach r, that factor is exp(r + r^2 / 12)."""
    squares = np.asarray(variance * SIGMAS**2, np.float32)
    curved = np.asarray(variance * np.exp(np.sqrt(squares) + squares * np.float32(1 / 12)))
    is_long = squares > 1
    if is_long.any():
        curved[is_long] = of_jump(np.expm1(np.minimum(reach(variance[is_long]), LARGEST_EXPONENT)))
    return curved


def _power(operation: Operation) -> Errors:
    """A square is a product. Any other power may be computed as exp(b log a), or by several products."""
    exponent = operation.operands[1]
    number = (
        exponent.item() if exponent.size == 1 and operation.step.operands[1].kind in ("constant", "round") else None
    )
    if number == 2:
        return _square(operation)
    result = operation.result
    logarithm = finite_or_zero(np.log(np.abs(result)))
    own = _instruction(
        operation, device.FUNCTION_ROUNDINGS, {0.5: "rsqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(number or 0)
    )
    own += rounding(result * logarithm, operation.model.base, 2 * device.EXPONENT_ROUNDINGS)
    return Errors(own + _reduced_range(operation), _response(operation))


def _function(operation: Operation) -> Errors:
    """Any other function, which may also have jumps."""
    name = operation.step.name
    own = _instruction(operation, device.FUNCTION_ROUNDINGS, device.APPROXIMATED_BY.get(name))
    if name in device.ROUNDINGS_OF_ONE:
        own += device.ROUNDINGS_OF_ONE[name] * operation.model.base.unit**2 / 3
    overflowed = _overflowed_divisor(operation, 0) if name == "reciprocal" else None
    return Errors(own + _reduced_range(operation), total(_response(operation), overflowed))


def _sign_change(operation: Operation) -> Errors:
    if operation.operands[0].dtype.kind == "c":
        return Errors(_instruction(operation, device.FUNCTION_ROUNDINGS), operation.variances[0])
    return Errors(carried=operation.variances[0])


def _rounding_nothing(operation: Operation) -> Errors:
    """relu, clamp, floor and their like give one of their operands, or a whole number."""
    return Errors(carried=_response(operation))


def _whole_division(operation: Operation) -> Errors:
    """A rounded quotient or a remainder may come from a quotient that was first rounded to a float."""
    if operation.is_exact and all(map(all_whole, operation.operands)):
        return Errors()
    kind = operation.model.format_of(operation.step, operation.model.compute)
    of_quotient = total(rounding(operation.operands[0], kind, device.DIVISION_ROUNDINGS), operation.variances[0])
    carried = _response(operation, [of_quotient, *operation.variances[1:]])
    is_scaled_back = operation.step.name == "round_decimals"
    return Errors(rounding(operation.result, kind, device.DIVISION_ROUNDINGS) if is_scaled_back else None, carried)


def _comparison(operation: Operation) -> Errors:
    first, second = operation.operands
    variance = total(*operation.variances)
    if variance is None:
        return Errors()
    gap = first - second if first.dtype.kind == "c" else real(first) - real(second)
    is_close = _may_be_zero(gap, variance)
    are_computed = all(one is not None and one.size > 1 for one in operation.variances)
    if are_computed and not operation.follows_tie:
        is_close &= gap != 0  # They are equal to the last bit of float64, so they are one value, as in x == x.max().
    return Errors(carried=_of_near_tie(is_close))


def _choice(operation: Operation) -> Errors:
    """If the condition is in doubt, a kernel may take the other branch."""
    if operation.is_exact:
        return Errors()
    condition, if_true, if_false = operation.operands
    doubt = operation.variances[0]
    of_true, of_false = (real(0) if variance is None else variance for variance in operation.variances[1:])
    variance = np.where(condition, of_true, of_false)
    if doubt is None:
        return Errors(carried=variance)
    distance = np.abs(if_true * 1.0 - if_false * 1.0) + reach(np.maximum(of_true, of_false))
    return Errors(carried=np.where((doubt > 0) & np.isfinite(distance), of_jump(distance), variance))


def _whole(operation: Operation) -> Errors:
    """Integers and truth values are exact, unless their operands are in doubt. Those may also all be off at once."""
    if operation.is_exact:
        return Errors()
    together = [np.abs(end - operation.result) for end in operation.run_at_ends()]
    return Errors(carried=np.fmax(or_zeros(operation.result, _response(operation)), of_jump(np.fmax(*together))))


def _response(operation: Operation, variances: list[Variance] | None = None) -> Variance:
    """Run the step at both ends of each operand's reach. That shows the slope, or a whole jump or kink."""
    parts = []
    for place, values in enumerate(operation.operands):
        variance = variances[place] if variances else _with_flush(operation, place)
        if variance is not None:
            low, high = (_change(operation, place, end) for end in ends_of_reach(values, variance))
            parts.append(of_jump(np.fmax(low, high)))
    return total(*parts)


def _reduced_range(operation: Operation) -> np.ndarray:
    """A function rounds its argument once more, as it reduces the range."""
    argument = operation.operands[0]
    if argument.dtype.kind != "f":
        return real(0)
    moved = np.asarray(argument * (1 - SIGMAS / 3**0.5 * operation.model.base.unit))
    return finite_or_zero(of_jump(_change(operation, 0, moved)))


def _change(operation: Operation, place: int, operand: np.ndarray) -> np.ndarray:
    return np.abs(operation.run_with(place, operand) * 1.0 - operation.result)


def _combined(operation: Operation, first: Variance, second: Variance) -> Variance:
    """The errors of one operand that is taken twice go the same way, and so may those that come from ties."""
    steps = operation.step.operands
    if first is None or second is None or not (steps[0] is steps[-1] or operation.follows_tie):
        return total(first, second)
    return square(np.asarray(np.sqrt(first) + np.sqrt(second)))


def _through_reciprocal(relative: np.ndarray) -> np.ndarray:
    """The relative variance of 1 / x, which has no limit once x may be zero."""
    if not relative.size or relative.max() < LINEAR_VARIANCE:
        return relative
    return relative / np.maximum(1 - reach(relative), 2.0**-24) ** 2


def _instruction(operation: Operation, roundings: float, approximate: str | None = None) -> np.ndarray:
    """The error of an instruction that is not correctly rounded, given exact arguments."""
    result, model = operation.result, operation.model
    own = rounding(result, model.base, roundings)
    if model.compute.unit > model.base.unit:
        own += rounding(result, model.compute, device.NARROW_FUNCTION_ROUNDINGS)
    if approximate in model.approximate:
        own += square(result) * (device.APPROXIMATE_ERROR**2 / 3)
    flushed = _may_vanish(result, model.compute.smallest_normal) if model.flushes_subnormals else None
    return own if flushed is None else np.asarray(own + flushed)


def _with_flush(operation: Operation, place: int) -> Variance:
    variance, values, model = operation.variances[place], operation.operands[place], operation.model
    if not model.flushes_subnormals or values.dtype.kind != "f" or operation.step.name in device.SELECTING:
        return variance
    return total(variance, _may_vanish(values, model.compute.smallest_normal))


def _overflowed_divisor(operation: Operation, place: int) -> Variance:
    """A divisor beyond the kernel's range is Inf there, and the quotient is then zero."""
    largest = (operation.step.operands[place].format or operation.model.base).largest
    sizes = np.abs(operation.operands[place])
    if not sizes.size or sizes.max() <= largest:
        return None
    return of_jump(np.where(sizes > largest, operation.result, 0))


def _may_vanish(values: np.ndarray, below: float) -> Variance:
    sizes = np.abs(values)
    return None if not sizes.size or sizes.min() >= below else of_jump(np.where(sizes < below, sizes, 0))


def _underflow(operation: Operation) -> Variance:
    """Scaling by a power of two is exact, unless the result is subnormal."""
    base = operation.model.base
    is_subnormal = (np.abs(operation.result) < base.smallest_normal) & (operation.result != 0)
    return np.where(is_subnormal, rounding(operation.result, base), 0) if is_subnormal.any() else None


def _is_power_of_two(operation: Operation, place: int) -> bool:
    values = operation.operands[place]
    is_number = values.size == 1 and values.dtype.kind == "f" and operation.step.operands[place].kind == "constant"
    return is_number and abs(frexp(values.item())[0]) == 0.5


def _may_be_zero(values: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.asarray((variance > 0) & (np.abs(values) <= reach(variance) * (1 + ROOT_SLACK)))


def _of_near_tie(is_near_tie: np.ndarray) -> np.ndarray:
    return of_jump(real(is_near_tie))


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
RULES: dict[str, Callable[[Operation], Errors]] = {
    **dict.fromkeys([*device.SELECTING, *device.STAIRCASES], _rounding_nothing),
    **dict.fromkeys(["neg", "positive", "abs", "conjugate"], _sign_change),
    **dict.fromkeys(["floor_divide", "remainder", "fmod", "round_decimals"], _whole_division),
    **dict.fromkeys(COMPARISONS, _comparison),
    "add": _addition,
    "sub": _addition,
    "mul": _multiplication,
    "square": _square,
    "div": _division,
    "exp": _exponential,
    "sigmoid": _logistic,
    "pow": _power,
    "where": _choice,
}
