"""Alterations of the numbers that a formula works with: its constants, its attributes, and their precision."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import floor, log10, sqrt
from typing import Any

import numpy as np

from npuverify.bounds.device import nearest, passes_values_on, spacing
from npuverify.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, HF32, FloatFormat, round_to
from npuverify.core.precision import APPROXIMATE_INSTRUCTIONS, Precision
from npuverify.diagnose.findings import Kind
from npuverify.diagnose.formula.replay import REFUSALS, STEP_WORK, Replayer, Rewrite
from npuverify.diagnose.formula.sites import (
    Alteration,
    Formula,
    Parametrised,
    Site,
    along,
    each,
    holding,
    on_operand,
    operation_of,
)
from npuverify.recording.steps import Line, Step

NARROW_FORMATS = {"bfloat16": BFLOAT16, "float16": FLOAT16, "HF32": HF32}  # The narrowest comes first.
NINE_BITS = FLOAT32._replace(fraction_bits=8)  # The manual's examples of Rsqrt have so many, rounded either way.
RECORDING_WORK = 8  # To record a step takes as long as to replay it so many times.
OTHER_TEXTS = {"tanh": "none", "none": "tanh", "mean": "sum", "sum": "mean"}


def other_constant(formula: Formula) -> Iterator[Alteration]:
    for site, value in _numbers(formula):
        others = [value + 1, value - 1, 0, -value]
        if site.step.type.is_float and value:
            decade = floor(log10(abs(value))) if np.isfinite(value) else 0
            others += [1 / value, 1 - value, value**2, sqrt(abs(value)), 2 * value, value / 2]
            others += [10.0**power for power in range(decade - 2, decade + 3)]
        for other in dict.fromkeys(others):
            if other != value:
                yield _with_constant(formula, site, value, other)


def fitted_constant(formula: Formula) -> Iterator[Parametrised]:
    for site, value in _numbers(formula):
        if site.step.type.is_float and np.isfinite(value):
            yield Parametrised(value, partial(_with_constant, formula, site, value))
    for site in formula.of_kind("sum"):
        if site.step.name == "mean":
            count = site.step.operands[0].size // site.step.size
            yield Parametrised(count, partial(_with_divisor, site, count))


def _numbers(formula: Formula) -> Iterator[tuple[Site, float]]:
    for site in formula.of_kind("constant"):
        if site.step.value.size == 1 and site.step.value.dtype.kind in "iuf":
            yield site, site.step.value.item()


def _with_constant(formula: Formula, site: Site, value: float, other: float) -> Alteration:
    attrs = formula.recorder.attrs
    attribute = next((f" (`{name}`)" for name, given in attrs.items() if given == value and value), "")

    def change(step: Step) -> Step:
        own = step.value.item()  # In a loop it may differ from pass to pass.
        return holding(np.asarray(other if own == value else own + other - value, formula.values[step].dtype), step)

    return site.altered(Kind.WRONG_STEP, f"{other:.6g} in place of {value:.6g}{attribute}", change)


def _with_divisor(site: Site, count: int, other: float) -> Alteration:
    says = f"`mean` dividing by {other:.6g} in place of {count}"
    return site.altered(Kind.WRONG_STEP, says, partial(each, lambda x: x * count / other))


def other_flag(formula: Formula) -> Iterator[Alteration]:
    return _with_attributes(formula, of_flags=True)


def other_argument(formula: Formula) -> Iterator[Alteration]:
    yield from _with_attributes(formula, of_flags=False)
    # No step reads an input that the reference turns into numbers, such as the lengths of its sequences.
    read = {site.name for site in formula.inputs}
    for name, values in formula.recorder.inputs.items():
        for shift, how in ((-1, "low"), (1, "high")) if values.dtype.kind == "i" and name not in read else ():
            yield from _recorded_anew(formula, Kind.WRONG_INPUT, f"{name} one too {how}", {name: values + shift})


def _with_attributes(formula: Formula, *, of_flags: bool) -> Iterator[Alteration]:
    for name, value in formula.recorder.attrs.items():
        others: list[Any] = [formula.recorder.defaults.get(name, value)]
        if isinstance(value, str):
            others.append(OTHER_TEXTS.get(value, value))
        elif isinstance(value, int | float):
            others += [type(value)(0), type(value)(1), *([value - 1, value + 1] if type(value) is int else [])]
        for place, other in enumerate(others if isinstance(value, bool) == of_flags else ()):
            if other != value and other not in others[:place]:
                says = f"`{name}={other!r}` in place of `{name}={value!r}`"
                yield from _recorded_anew(formula, Kind.WRONG_STEP, says, {name: other})


def _recorded_anew(formula: Formula, kind: Kind, says: str, changed: dict[str, Any]) -> Iterator[Alteration]:
    """An argument that the reference takes as a Python number may change which steps it has."""
    own, recorder = formula.replayer, formula.recorder
    own.work += RECORDING_WORK * STEP_WORK * len(own.steps)
    try:
        other = Replayer(recorder.record(**changed)[formula.output_name], {**recorder.inputs, **changed})
    except (*REFUSALS, KeyError):
        return
    own.work += 2 * other.work
    if other.output.shape == own.output.shape:
        changes = {own.output: partial(holding, other.values[other.output])}
        yield Alteration(kind=kind, says=says, changes=changes, line=_first_difference(own, other))


def _first_difference(own: Replayer, other: Replayer) -> Line | None:
    """Returns the first line with a step that only one of them has, or else with a step that gives other values."""

    def mark(step: Step) -> tuple[Any, ...]:
        return step.line, step.name, step.shape, step.value.tobytes() if step.kind == "constant" else None

    ours, theirs = (Counter(map(mark, one.steps)) for one in (own, other))
    lines = [line for line, *_ in (ours - theirs) + (theirs - ours)]
    pairs = zip(own.steps, other.steps)
    lines = lines or [one.line for one, two in pairs if not np.array_equal(own.values[one], other.values[two])]
    return next(filter(None, lines), None)


def rounded(formula: Formula) -> Iterator[Alteration]:
    sites = [site for site in formula.sites if site.step.type.is_float and site.step.kind not in ("view", "shift")]
    for name in NARROW_FORMATS:
        for site in sites:
            yield from _roundings(site, name)
        yield from _roundings_throughout(sites, name)
    for site in sites:
        step = site.step
        if FLOAT16.largest < np.abs(formula.values[step]).max() < np.inf:
            saturated = partial(each, lambda x: x.clip(-FLOAT16.largest, FLOAT16.largest))
            yield site.altered(Kind.CLAMPED, f"{site.name} held within the range of float16", saturated)
        if step.type.format and step.type.bits < 32 and step.kind == "cast":
            says = f"the cast to {step.dtype} cutting towards zero"
            advice = "Give that Cast the mode that rounds to nearest, CAST_RINT."
            yield site.altered(Kind.ROUNDED, says, on_operand(0, _to_steps(np.trunc, step.type.format)), advice)


def _roundings(site: Site, name: str) -> Iterator[Alteration]:
    step = site.step
    rounding = partial(each, partial(nearest, kind=NARROW_FORMATS[name]))
    on_the_cube = Precision(matmul=name)
    if step.kind == "product":
        says = f"the operands of {operation_of(step)} rounded to {name}"
        yield site.altered(Kind.ROUNDED, says, partial(_on_all_operands, rounding), declarations=(on_the_cube,))
    if name == "HF32":  # Only the cube has it.
        return
    if step.kind not in ("cast", "move", "write") or step.operands[0].type.is_whole:
        allowing = (on_the_cube, Precision(compute=name))
        yield site.altered(Kind.ROUNDED, f"{site.name} rounded to {name}", rounding, declarations=allowing)
    if step.kind in ("sum", "scan") and len(step.axes) == 1:
        says = f"{operation_of(step)} adding one term after another in {name}"
        yield site.altered(Kind.ROUNDED, says, partial(_narrow_sum, name), declarations=(Precision(accumulate=name),))


def _roundings_throughout(sites: Sequence[Site], name: str) -> Iterator[Alteration]:
    """A kernel that rounds at one step often does so at all that are like it."""
    rounding = partial(each, partial(nearest, kind=NARROW_FORMATS[name]))
    products = [step for site in sites for step in site.steps if step.kind == "product"]
    if len(products) > 1:
        says, change = f"the operands of every product rounded to {name}", partial(_on_all_operands, rounding)
        yield Site(products, None, "").altered(Kind.ROUNDED, says, change, declarations=(Precision(matmul=name),))
    computed = [step for site in sites for step in site.steps if step.operands and not passes_values_on(step)]
    if len(computed) > 1 and name != "HF32":
        says = f"the result of every step rounded to {name}"
        yield Site(computed, None, "").altered(Kind.ROUNDED, says, rounding, declarations=(Precision(compute=name),))


def approximated(formula: Formula) -> Iterator[Alteration]:
    """Rsqrt and Reciprocal are only good to nine bits. A kernel may multiply by their result in place of a division."""
    for site in formula.of_kind("elementwise"):
        if site.step.type.is_float and site.step.name in ("rsqrt", "reciprocal", "sigmoid", "pow", "div"):
            down, up = (partial(_approximate, _to_steps(way, NINE_BITS)) for way in (np.floor, np.ceil))
            says = f"{operation_of(site.step)} good to only nine bits, as from Rsqrt or Reciprocal"
            allowing = tuple(Precision(approximate=(name,)) for name in APPROXIMATE_INSTRUCTIONS)
            yield site.altered(
                Kind.ROUNDED, says, down, alternative=dict.fromkeys(site.steps, up), declarations=allowing
            )


def _approximate(rounding: Rewrite, step: Step) -> Step:
    if step.name != "div":
        return rounding(step)
    return each(np.multiply, step.operands[0], rounding(each(lambda x: 1 / x, step.operands[1])), like=step)


def _to_steps(way: Callable[[np.ndarray], np.ndarray], narrow: FloatFormat) -> Rewrite:
    return partial(each, lambda values: way(values / spacing(values, narrow)) * spacing(values, narrow))


def _on_all_operands(change: Rewrite, step: Step) -> Step:
    return step.with_operands(map(change, step.operands))


def _narrow_sum(dtype: str, step: Step) -> Step:
    (axis,) = step.axes

    def run(terms: np.ndarray) -> np.ndarray:
        totals: np.ndarray = np.add.accumulate(round_to(terms, dtype), axis).astype(np.float64)
        divisor = terms.shape[axis] if step.name == "mean" else 1
        return totals if step.kind == "scan" else totals.take(-1, axis) / divisor

    return along(run, step.operands[0], axis, shape=step.shape)
