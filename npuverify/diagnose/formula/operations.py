"""Alterations of what a step does: it is left out, repeated or reordered, or has another operation or operand."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice
from math import erf, pi, sqrt

import numpy as np

from npuverify.diagnose.findings import Kind
from npuverify.diagnose.formula.sites import (
    Alteration,
    Formula,
    Site,
    along,
    each,
    holding,
    is_like,
    is_reduction,
    name_of,
    on_operand,
    operation_of,
    origin,
    spread_over,
)
from npuverify.recording.steps import Step

MAX_OTHERS = 6  # So many other values are tried in place of one operand.
MAX_FUNCTION_STEPS = 16  # A function of one value, such as an activation, is written out in no more steps.
MAX_SINGLE_PASSES = 9  # Of a longer loop only the first and the last pass are left out.


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _gelu(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.vectorize(erf, otypes=[float])(x / sqrt(2)))


def _softmax(axis: int, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


ACTIVATIONS: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "gelu by tanh": lambda x: x / 2 * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))),
    "gelu by sigmoid": lambda x: x * _sigmoid(1.702 * x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "exp": np.exp,
}
STAIRCASES: dict[str, Callable[..., np.ndarray]] = {
    "round": np.rint,
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
    "round half away from zero": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
# Each operation is mistaken for the others of its group.
NEIGHBOURS: tuple[dict[str, Callable[..., np.ndarray]], ...] = (
    {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.true_divide},
    {"maximum": np.maximum, "minimum": np.minimum},
    {"clamp_min": np.maximum, "clamp_max": np.minimum},
    {"floor_divide": np.floor_divide, "remainder": np.remainder, "fmod": np.fmod},
    {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal},
    {"bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_xor": np.bitwise_xor},
    {"logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor},
    {"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p},
    {"exp": np.exp, "exp2": np.exp2, "expm1": np.expm1},
    {"sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "reciprocal": lambda x: 1 / x, "square": np.square, "abs": np.abs},
    {"sin": np.sin, "cos": np.cos},
    STAIRCASES,
)
REDUCTIONS: dict[str, Callable[..., np.ndarray]] = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}


def left_out(formula: Formula) -> Iterator[Alteration]:
    for site in formula.sites:
        for number, argument in enumerate(_arguments(site.step)):
            says = f"the steps from {name_of(argument)} to {operation_of(site.step)} left out"
            yield site.altered(Kind.STEP_MISSING, says, partial(_function_of_argument, number, lambda x: x))
    for site in formula.of_kind("elementwise", "move", "scan", "scatter_sum", "running_product", "extreme", "opaque"):
        step = site.step
        for place in _main_operands(step):
            yield site.altered(Kind.STEP_MISSING, _without(place, step), partial(_operand_for_result, place))
    for site in formula.inputs:  # Nothing else can be left out of a reference that is not recorded.
        if site.step.type.is_float and formula.is_opaque:
            for value in (0.0, 1.0):
                says = f"{site.name} as {value:g}, as if left out"
                yield site.altered(Kind.STEP_MISSING, says, partial(holding, value))


def last_activation_left_out(formula: Formula) -> Iterator[Alteration]:
    """A reference that has no steps cannot be cut short, so the activation is undone near each wrong value."""
    if not formula.is_opaque or formula.evidence is None or not formula.output.step.type.is_float:
        return
    wrong = formula.evidence.wrong
    for name in ("silu", "gelu", "gelu by tanh", "sigmoid", "softplus"):
        function = ACTIVATIONS[name]
        slope = (function(wrong.actual + 1e-6) - function(wrong.actual - 1e-6)) / 2e-6
        before = formula.values[formula.output.step].astype(np.float64)
        before.flat[wrong.index] = wrong.actual + (wrong.expected - function(wrong.actual)) / slope
        says = f"a last `{name}` left out"
        yield formula.output.altered(Kind.STEP_MISSING, says, partial(holding, before), tested=wrong.is_finite)


def passes_left_out(formula: Formula) -> Iterator[Alteration]:
    for site in formula.of_kind("elementwise"):
        count = len(site.steps)
        for number in range(count) if 1 < count <= MAX_SINGLE_PASSES else {0, count - 1} if count > 1 else ():
            step = site.steps[number]
            kind = Kind.TERM_MISSING if step.name in ("add", "maximum", "minimum") else Kind.STEP_MISSING
            for place in _main_operands(step):
                says = f"{_without(place, step)} in pass {number + 1} of {count}"
                yield formula.site(step).altered(kind, says, partial(_operand_for_result, place))


def _without(kept: int, step: Step) -> str:
    others = " and ".join(name_of(one) for one in step.data if one is not step.operands[kept])
    return f"{others} left out of {operation_of(step)}" if others else f"{operation_of(step)} left out"


def _main_operands(step: Step) -> list[int]:
    """Returns the places of those that could go on in place of the result."""
    return [
        place
        for place, operand in enumerate(step.operands)
        if place not in step.positions and step.name != "reference" and is_like(operand, step)
        if operand.shape == step.shape or (step.kind == "elementwise" and origin(operand).kind != "constant")
    ]


def _operand_for_result(place: int, step: Step) -> Step:
    return spread_over(step.operands[place], step)


def repeated(formula: Formula) -> Iterator[Alteration]:
    for site in formula.of_kind("elementwise", "scan"):
        step = site.step
        for place in _main_operands(step):
            others = [name_of(operand) for at, operand in enumerate(step.operands) if at != place]
            is_term = step.name == "add" and step.kind == "elementwise"
            says = f"{others[0]} added twice" if is_term else f"{operation_of(step)} applied twice"
            yield site.altered(Kind.TERM_DOUBLED if is_term else Kind.WRONG_STEP, says, partial(_twice, place))
    result = formula.values[formula.output.step]
    for site in formula.inputs:
        if site.step.type.is_float and formula.is_opaque:
            says = f"{site.name} doubled, as if added twice"
            yield site.altered(Kind.TERM_DOUBLED, says, partial(each, lambda x: x + x))
        if site.step.shape == result.shape and is_like(site.step, formula.output.step):
            says = f"its own result for {site.name}, as if it ran twice in place"
            changes = {site.step: partial(holding, result)}
            yield Alteration(kind=Kind.WRONG_STEP, says=says, changes=changes, line=formula.output.line)


def _twice(place: int, step: Step) -> Step:
    return on_operand(place, lambda _: step)(step)


def other_operation(formula: Formula) -> Iterator[Alteration]:
    for site in formula.sites:
        step = site.step
        instead = f"in place of {operation_of(step)}"
        for group in NEIGHBOURS if step.kind == "elementwise" else ():
            kind = Kind.ROUNDED if group is STAIRCASES else Kind.WRONG_STEP
            for name in [name for name in group if name != step.name] if step.name in group else ():
                yield site.altered(kind, f"`{name}` {instead}", partial(_applied, group[name]))
        if len(step.data) == 2 and step.name not in ("add", "mul", "write") and is_like(*step.data):
            yield site.altered(Kind.WRONG_STEP, f"the operands of {operation_of(step)} exchanged", _exchanged)
        if step.kind == "elementwise" and [len(_uncast(one).data) for one in step.operands] == [2, 2]:
            for place in (0, 1):
                says = f"the two sides of {operation_of(step)} each taking an operand of the other"
                yield site.altered(Kind.WRONG_STEP, says, partial(_crossed, place))
        if is_reduction(step):
            for name in [name for name in REDUCTIONS if name not in step.name]:
                yield site.altered(Kind.WRONG_STEP, f"`{name}` {instead}", partial(_reduced, REDUCTIONS[name]))
        if step.kind in ("pick", "extreme") and len(step.operands) == 1 and step.operands[0].type.is_float:
            yield site.altered(Kind.WRONG_STEP, f"{operation_of(step)} in the opposite order", _opposite)
        if step.kind in ("scan", "running_product") and step.shape == step.operands[0].shape and step.axes:
            yield site.altered(Kind.WRONG_STEP, f"{operation_of(step)} from the other end", _backwards)
            yield site.altered(Kind.WRONG_STEP, f"{operation_of(step)} without each element's own term", _exclusive)
        if step.kind == "cast" and step.type.is_whole and step.operands[0].type.is_float:
            for name, function in STAIRCASES.items():
                yield site.altered(Kind.ROUNDED, f"`{name}` in the cast", on_operand(0, partial(each, function)))
        if step.kind in ("cast", "elementwise") and step.type.kind in ("int", "uint") and step.type.bits < 32:
            yield site.altered(Kind.CLAMPED, f"{operation_of(step)} saturating in place of wrapping", _saturating)


def _applied(function: Callable[..., np.ndarray], step: Step) -> Step:
    return each(function, *step.operands, like=step)


def _exchanged(step: Step) -> Step:
    data = step.data
    return step.with_operands(one if at in step.positions else data.pop() for at, one in enumerate(step.operands))


def _saturating(step: Step) -> Step:
    exact = np.trunc if step.kind == "cast" else NEIGHBOURS[0].get(step.name)
    if exact is None:
        return step
    return each(
        lambda *xs: exact(*(x.astype(np.float64) for x in xs)).clip(*step.type.whole_range).astype(np.int64),
        *step.operands,
        like=step,
    )


def _crossed(place: int, step: Step) -> Step:
    """Turns a * x + b * y into a * y + b * x, for example."""
    left, right = map(_uncast, step.operands)
    if {left.kind, right.kind} != {"elementwise"} or left.shape != right.shape:
        raise ValueError("the two sides are not alike")
    return step.with_operands(
        [on_operand(0, lambda _: right.operands[place])(left), on_operand(place, lambda _: left.operands[0])(right)]
    )


def _reduced(function: Callable[..., np.ndarray], step: Step) -> Step:
    return along(partial(function, axis=step.axes), step.operands[0], *step.axes, shape=step.shape)


def _opposite(step: Step) -> Step:
    of_negatives = on_operand(0, partial(each, np.negative))(step)
    return of_negatives if step.kind == "pick" else each(np.negative, of_negatives)


def _backwards(step: Step) -> Step:
    return along(lambda x: np.flip(step.run(np.flip(x, step.axes)), step.axes), step.operands[0], *step.axes)


def _exclusive(step: Step) -> Step:
    return each(np.subtract if step.kind == "scan" else np.true_divide, step, step.operands[0])


def other_function(formula: Formula) -> Iterator[Alteration]:
    """An activation is often several steps, which are replaced together."""
    for site in formula.sites:
        for number, argument in enumerate(_arguments(site.step) if site.step.type.is_float else ()):
            instead = f"in place of the steps from {name_of(argument)} to {operation_of(site.step)}"
            for name, function in ACTIVATIONS.items():
                change = partial(_function_of_argument, number, partial(each, function))
                yield site.altered(Kind.WRONG_STEP, f"`{name}` {instead}", change)
            for axis in range(len(argument.shape)):
                change = partial(_function_of_argument, number, partial(_softmax_along, axis))
                yield site.altered(Kind.WRONG_STEP, f"`softmax` along axis {axis} {instead}", change)


def _softmax_along(axis: int, step: Step) -> Step:
    return along(partial(_softmax, axis), step, axis)


def _arguments(step: Step) -> list[Step]:
    """Returns the earlier steps of which this one is a function alone, and at which the ways to it part."""
    if step.kind != "elementwise":
        return []
    found = [step.operands[0]] if step.name in ACTIVATIONS else []
    frontier = {step}
    for _ in range(MAX_FUNCTION_STEPS):
        latest = max(frontier, key=lambda one: one.number, default=None)
        if latest is None or not (latest.kind in ("elementwise", "cast", "shift") or is_reduction(latest)):
            break
        had_parted = len(frontier) > 1
        frontier = frontier - {latest} | {one for one in latest.operands if origin(one).kind != "constant"}
        if had_parted and len(frontier) == 1:
            found += [one for one in frontier if one.shape == step.shape and is_like(one, step)]
    return found[:2]


def _function_of_argument(number: int, function: Callable[[Step], Step], step: Step) -> Step:
    return function(_arguments(step)[number])


def reordered(formula: Formula) -> Iterator[Alteration]:
    for site in formula.of_kind("elementwise", "sum", "extreme"):
        for place, operand in enumerate(site.step.operands):
            before = _uncast(operand)
            if before.kind == "elementwise" and place not in site.step.positions:
                for inner in _main_operands(before):
                    says = f"{operation_of(site.step)} before {operation_of(before)}, and not after it"
                    yield site.altered(Kind.WRONG_STEP, says, partial(_before_its_operand, place, inner))


def _uncast(step: Step) -> Step:
    return _uncast(step.operands[0]) if step.kind == "cast" and is_like(step, step.operands[0]) else step


def _before_its_operand(place: int, inner: int, step: Step) -> Step:
    before = _uncast(step.operands[place])
    first = on_operand(place, lambda operand: spread_over(before.operands[inner], operand))(step)
    operands = [first if at == inner else one for at, one in enumerate(before.operands)]
    if np.broadcast_shapes(*(one.shape for one in operands)) != step.shape:
        raise ValueError("the other operands do not fit the result")
    return before.with_operands(operands, shape=step.shape)


def other_operand(formula: Formula) -> Iterator[Alteration]:
    """A buffer is read before its last steps, or another buffer of the same size is read."""
    output = formula.output
    for number, earlier in enumerate(_earlier(output.step)):
        says = f"{name_of(earlier)} stored, and the steps after it left out"
        yield output.altered(Kind.STEP_MISSING, says, partial(_nth_earlier, number))
    values = [site for site in formula.sites if site.step.kind not in ("constant", "cast", "shift", "write")]
    for site in formula.of_kind("elementwise", "sum", "extreme", "product", "move", "pick", "scan", "scatter_sum"):
        step = site.step
        for place, operand in enumerate(step.operands[:MAX_OTHERS]):
            reads = f"{operation_of(step)} reading"
            before = _earlier(operand)
            for number, earlier in enumerate(before):
                says = f"{reads} {name_of(earlier)} in place of {name_of(operand)}"
                yield site.altered(Kind.WRONG_STEP, says, on_operand(place, partial(_nth_earlier, number)))
            others = (one for one in reversed(values) if _can_stand_for(one, operand, site) and one.step not in before)
            for other in islice(others, MAX_OTHERS):
                kind = Kind.WRONG_INPUT if other.step.kind == "input" else Kind.WRONG_STEP
                says = f"{reads} {other.name} in place of {name_of(operand)}"
                held = (on_operand(place, partial(holding, formula.values[source])) for source in other.steps)
                yield Alteration(kind=kind, says=says, changes=dict(zip(site.steps, held)), line=site.line)


def swapped(formula: Formula) -> Iterator[Alteration]:
    sources = [site for site in formula.sites if site.step.kind in ("input", "view", "product") or _is_unary(site.step)]
    for one, other in combinations(sources, 2):
        if one.step.kind == other.step.kind and _can_stand_for(one, other.step, other):
            pairs = [*zip(one.steps, other.steps), *zip(other.steps, one.steps)]
            both = f"{one.name} and {other.name}" if one.name != other.name else f"two parts of {one.name}"
            changes = {step: partial(holding, formula.values[source]) for step, source in pairs}
            yield Alteration(kind=Kind.WRONG_INPUT, says=f"{both} swapped", changes=changes, line=one.line)


def _is_unary(step: Step) -> bool:
    return step.kind == "elementwise" and len(step.operands) == 1


def _can_stand_for(other: Site, operand: Step, reader: Site) -> bool:
    step = other.step
    is_there = len(other.steps) == len(reader.steps) and step.number < reader.step.number
    return is_there and step.shape == operand.shape and is_like(step, operand) and step is not _uncast(operand)


def _earlier(step: Step) -> list[Step]:
    """Returns the nearest steps of the same shape that this one is computed from."""
    found = [_uncast(step)]
    for one in found:
        if len(found) > MAX_OTHERS:
            break
        operands = dict.fromkeys(map(_uncast, one.data))
        found += [x for x in operands if x.shape == step.shape and is_like(x, step) and x not in found]
    return found[1 : MAX_OTHERS + 1]


def _nth_earlier(number: int, step: Step) -> Step:
    return _earlier(step)[number]
