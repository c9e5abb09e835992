"""The error model: how exact a correct kernel's arithmetic is, and where it may round to fewer bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from npuverify.core.dtypes import FLOAT16, FLOAT32, FLOAT64, HF32, FloatFormat, dtype_of, float_format
from npuverify.core.precision import Precision
from npuverify.recording.steps import MOVING_KINDS, Graph, Step, reachable, unchanged
from npuverify.recording.tape import MAX_QUANTISED_BITS
from npuverify.tiling.platforms import Platform

SIGMAS = 6.0  # A bound is this many standard deviations. A jump within reach counts as that many, too.

# The variance of an instruction's error, as a number of roundings to nearest.
FUNCTION_ROUNDINGS = 12  # Exp, Sqrt and the like have a standard deviation of one ulp.
NARROW_FUNCTION_ROUNDINGS = 4  # In 16 bits they are up to one ulp off, which is twice the error of a rounding.
DIVISION_ROUNDINGS = 3  # Div may be one ulp off, or be a Reciprocal and a Mul.
EXPONENT_ROUNDINGS = 2  # The argument of exp is often multiplied by a rounded log2(e).
# Libraries build these from Exp or Ln of a number near 1, so near zero they are only good to the rounding of that 1.
ROUNDINGS_OF_ONE = {"tanh": 3, "expm1": 3, "log1p": 1, "sinh": 3, "asinh": 3, "atanh": 3, "erf": 12}

APPROXIMATE_ERROR = 2.0**-9  # This is the largest relative error of an instruction under `precision.approximate`.
APPROXIMATED_BY = {"rsqrt": "rsqrt", "sqrt": "rsqrt", "reciprocal": "reciprocal", "sigmoid": "reciprocal"}

REARRANGED_MARGIN = 8  # A formula under `precision.formula` may have errors this many times those of the reference's.
LONGEST_RUN = 1 << 16  # No kernel adds more terms than this one after another. It splits a longer sum.
WIDE_ARITHMETIC = FLOAT64._replace(fraction_bits=51)  # The golden of a float64 kernel is no more exact than it is.
EXPONENT_BITS = np.uint64(0x7FF << 52)  # of a float64

# These give one of their operands or its sign changed, so it is the same whether they or their operands are rounded.
CLAMPS = ("relu", "clamp", "clamp_min", "clamp_max", "hardtanh")
SELECTING = frozenset({"neg", "positive", "abs", "maximum", "minimum", "fmax", "fmin", "where", *CLAMPS})
STAIRCASES = frozenset({"round", "floor", "ceil", "trunc", "sign", "sgn"})
SUMMING_KINDS = ("sum", "scan", "product", "scatter_sum", "window_mean", "resample", "running_product", "opaque")


@dataclass(frozen=True, kw_only=True)
class Model:
    base: FloatFormat  # the ordinary arithmetic
    compute: FloatFormat
    accumulator: FloatFormat
    cube: FloatFormat | None  # that to which the operands of a matrix product may be rounded
    as_written: bool  # whether it may round wherever the reference's own run does
    approximate: tuple[str, ...] = ()
    is_rearranged: bool = False
    flushes_subnormals: bool = False

    def format_of(self, step: Step, declared: FloatFormat) -> FloatFormat:
        """The coarser of a declared format and that in which the reference itself takes the step."""
        own = step.type.format if self.as_written else None
        return own if own is not None and own.unit > declared.unit else declared

    def adds_in_own_dtype(self, step: Step) -> bool:
        """An atomic add, and the scatter of torch or NumPy, keep their running total in the dtype of the tensor."""
        return step.kind == "scatter_sum" and self.format_of(step, self.accumulator) is not self.accumulator


def model_for(
    precision: Precision, platform: Platform, input_dtypes: Sequence[str], output_dtype: str = "float32"
) -> Model:
    floats = [dtype for dtype in map(dtype_of, input_dtypes) if dtype.format is not None]
    deciding = floats if dtype_of(output_dtype).is_whole else [dtype_of(output_dtype)]
    is_wide = {dtype.format for dtype in deciding} == {FLOAT64} and precision.compute is None
    base = WIDE_ARITHMETIC if is_wide else FLOAT32
    as_written = precision.compute != "float32"
    cube = None
    if precision.matmul == "hf32":
        cube = HF32._replace(fraction_bits=platform.hf32_fraction_bits)
    elif precision.matmul:
        cube = float_format(precision.matmul)
    elif as_written and not is_wide:
        halves = [float_format(dtype.name) for dtype in floats if dtype.bits == 16]
        cube = max(halves, key=lambda kind: kind.unit, default=None if platform.cube_takes_float32 else FLOAT16)
    return Model(
        base=base,
        compute=float_format(precision.compute) if precision.compute else base,
        accumulator=float_format(precision.accumulate) if precision.accumulate else base,
        cube=cube,
        as_written=as_written,
        approximate=precision.approximate,
        is_rearranged=precision.formula == "rearranged",
        flushes_subnormals=platform.flushes_subnormals,
    )


def passes_values_on(step: Step) -> bool:
    """Whether each element of the result is one of the operands' elements, or its negative."""
    if step.kind == "cast":
        source = step.operands[0].type
        return source.is_whole and step.type.is_whole or _holds(step.type.format, source.format)  # noqa: RUF021
    return step.kind in (*MOVING_KINDS, "extreme", "shift") or (step.kind == "elementwise" and step.name in SELECTING)


def is_quantising(step: Step) -> bool:
    return (
        step.kind == "cast"
        and step.run is not unchanged
        and step.type.is_float
        and step.type.bits <= MAX_QUANTISED_BITS
    )


def is_jump(step: Step) -> bool:
    """Whether a small error in an operand either changes nothing, or changes the result by a whole step."""
    if step.kind in ("pick", "bits") or is_quantising(step):
        return True
    if step.type.is_whole:
        return any(not operand.type.is_whole for operand in step.operands)
    return step.kind == "elementwise" and step.name in (*STAIRCASES, "floor_divide")


def with_roundings(graph: Graph, model: Model, stores: Sequence[str]) -> Graph:
    """The graph with a step for each rounding that is coarser than the kernel's ordinary arithmetic.

    `stores` has the dtype of each output. A last rounding to that dtype is the store itself, and gets no step.
    """
    pairs = list(zip(graph.outputs, stores))
    tails = {dtype: _tail([out for out, store in pairs if store == dtype], dtype) for dtype in set(stores)}
    rounder = _Rounder(model, _matrix_products(graph))
    before_store: dict[tuple[Step, str], Step] = {}
    for step in graph.steps:
        plain = rounder.add(step)
        for dtype, tail in tails.items():
            if step not in tail:
                continue
            if _goes_on(step, dtype):
                operands = [before_store.get((operand, dtype), rounder.rounded[operand]) for operand in step.operands]
                before_store[step, dtype] = step.with_operands(
                    operands, **{"run": unchanged, "name": "store"} if is_quantising(step) else {}
                )
            elif rounder.formats.get(step) == dtype_of(dtype).format:
                before_store[step, dtype] = plain
    return Graph([before_store.get((out, dtype), rounder.rounded[out]) for out, dtype in pairs])


def _matrix_products(graph: Graph) -> set[Step]:
    """The matrix products, also where one is spelled as the sum of a broadcast product: (a[:, None] * b).sum(-1)."""
    found = {step for step in graph.steps if step.kind == "product" and step.terms > 1 and len(step.operands) > 1}
    for step in graph.steps:
        terms = step.operands[0] if (step.kind, step.name) == ("sum", "sum") else step
        if step.kind == "sum" and terms.name == "mul":
            shapes = [(1,) * (len(terms.shape) - len(factor.shape)) + factor.shape for factor in terms.operands]
            has_summed_axis = all(any(shape[axis] > 1 for axis in step.axes) for shape in shapes)
            if has_summed_axis and any(shape != terms.shape for shape in shapes):
                found.add(terms)
    return found


def _tail(outputs: list[Step], dtype: str) -> set[Step]:
    """The steps whose elements reach the outputs with nothing done to them but a rounding to `dtype`."""
    if not dtype_of(dtype).is_float:
        return set()
    return reachable(outputs, lambda step: step.data if _goes_on(step, dtype) else ())


def _goes_on(step: Step, dtype: str) -> bool:
    is_store = step.kind == "cast" and step.dtype == dtype and step.operands[0].type.is_float
    return is_store or passes_values_on(step)


class _Rounder:
    def __init__(self, model: Model, matrix_products: set[Step]) -> None:
        self.model = model
        self.matrix_products = matrix_products
        self.rounded: dict[Step, Step] = {}  # each step of the recording, as later steps see it
        self.formats: dict[Step, FloatFormat | None] = {}  # one that is known to hold a step's values
        self._operands: dict[tuple[Step, FloatFormat], Step] = {}

    def add(self, step: Step) -> Step:
        """Add the step with its roundings, and return it as it is before its own."""
        model = self.model
        computes = bool(step.operands) and not passes_values_on(step) and step.kind not in ("cast", "bits", "pick")
        taken_as = [model.compute] if computes and step.type.is_float else []
        if step in self.matrix_products and model.cube is not None:
            taken_as.append(model.cube)
        coarsest = max(taken_as, key=lambda kind: kind.unit, default=model.base)
        plain = step.with_operands([self._operand(operand, coarsest) for operand in step.operands], origin=step)
        self.rounded[step] = plain
        if step.kind == "input" or step.name == "weight" or is_quantising(step):
            self.formats[step] = step.type.format
        elif kind := self._rounding_of(step, computes):
            self.rounded[step] = _rounding(plain, kind)
            self.formats[step] = kind
        elif step.kind == "cast" or passes_values_on(step):
            known = {self.formats.get(operand) for operand in step.data}
            self.formats[step] = known.pop() if len(known) == 1 else None
        return plain

    def _rounding_of(self, step: Step, computes: bool) -> FloatFormat | None:
        model = self.model
        own = step.type.format
        if own is None or passes_values_on(step) and step.name not in ("cast", "rounded"):  # noqa: RUF021
            return None
        if step.kind == "bits" or (step.kind == "elementwise" and step.name in STAIRCASES):
            return None
        if step.kind == "cast":
            is_asked_for = step.name != "convert"
            kind = own if is_asked_for else model.format_of(step, model.base)
            if _holds(kind, self.formats.get(step.operands[0])):
                return None
        else:
            kind = model.format_of(step, model.compute if computes else model.base)
        if step.kind == "constant" and step.name != "table" and is_held(step.value.astype(np.float64), kind).all():
            self.formats[step] = kind
            return None
        return kind if kind.unit > model.base.unit else None

    def _operand(self, operand: Step, kind: FloatFormat) -> Step:
        step = self.rounded[operand]
        if kind.unit <= self.model.base.unit or not operand.type.is_float or _holds(kind, self.formats.get(operand)):
            return step
        if (step, kind) not in self._operands:
            self._operands[step, kind] = _rounding(step, kind)
        return self._operands[step, kind]


def _rounding(step: Step, kind: FloatFormat) -> Step:
    """It is named after what it rounds: a `table` is rounded already, and a `number` is rounded as it stands."""
    name = step.name if step.kind == "constant" else "result"
    return Step(
        kind="round",
        name=name,
        operands=(step,),
        shape=step.shape,
        dtype=step.dtype,
        format=kind,
        line=step.line,
        origin=step.origin,
    )


def _holds(wider: FloatFormat | None, narrower: FloatFormat | None) -> bool:
    if wider is None or narrower is None:
        return False
    return wider.fraction_bits >= narrower.fraction_bits and wider.smallest_normal <= narrower.smallest_normal


def rounding_weight(graph: Graph) -> float:
    """The factor on the variance of each `round` step.

    One rounding is never beyond the root of 3 variances, so k of them together are never beyond that of 3k. If there
    are few, that is less than `SIGMAS` standard deviations.
    """
    counts: dict[Step, float] = {}
    for step in graph.steps:
        before = [counts[operand] for operand in step.operands]
        count = max(before, default=0) if passes_values_on(step) else sum(before)
        counts[step] = (inf if count and step.kind in SUMMING_KINDS else count) + (step.kind == "round")
    most = max(counts.values(), default=0)
    return min(1, 1.05 * 3 * most / SIGMAS**2)


def nearest(values: np.ndarray, kind: FloatFormat) -> np.ndarray:
    """Real float64 values rounded to the format, as if it had no largest value."""
    step = spacing(values, kind)
    found = np.asarray(values / step)
    np.rint(found, out=found)
    found *= step
    return found


def spacing(values: np.ndarray, kind: FloatFormat) -> np.ndarray:
    """It is finite, also where the value is not."""
    binade = np.asarray(np.asarray(values, np.float64).view(np.uint64) & EXPONENT_BITS).view(np.float64)
    binade.clip(kind.smallest_normal, 2.0**1023, out=binade)
    step = binade * 2.0**-kind.fraction_bits
    for exponent in kind.tapers_at:
        step = np.where((binade >= 2.0**exponent) | (binade <= 2.0**-exponent), step + step, step)
    return step


def is_held(values: np.ndarray, kind: FloatFormat) -> np.ndarray:
    """Which of the values rounding to the format leaves as they are."""
    if values.dtype.kind == "c":
        return is_held(values.real, kind) & is_held(values.imag, kind)
    with np.errstate(all="ignore"):
        return np.asarray(~(np.abs(nearest(values, kind) - values) > 0))
