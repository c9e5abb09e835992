"""One dumped tensor against its target under one rule, examined a range of elements at a time."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from npuverify.comparison.outcome import Element, Number
from npuverify.comparison.rules import RULES, Chunk
from npuverify.comparison.ties import with_ties_as_in
from npuverify.core.arrays import finite_or_zero
from npuverify.core.dtypes import dtype_of, float_format, round_to, saturated
from npuverify.core.errors import InputError
from npuverify.core.source import Source
from npuverify.core.target import Target
from npuverify.core.threads import slices
from npuverify.core.tolerance import Tolerance

CHUNK = 1 << 18  # elements; smaller ones make the threads queue for the interpreter lock
LEAST_FLUSHED_BITS = 16  # In a narrower type the subnormals are much of the range, and no cast drops them.

EXACT_IN_FLOAT64 = 2**53
LOW_BITS = 2**11 - 1  # what remains of a 64-bit integer without these is exact in float64


class Examined(Struct, frozen=True, kw_only=True):
    """For a complex tensor, `raw`, `actual` and `expected` hold each element's worse part."""

    raw: np.ndarray  # the dump's elements, in its dtype
    actual: np.ndarray  # this and the next: widened, with NaN and Inf in place
    expected: np.ndarray
    finite: Chunk
    limit: np.ndarray
    wrong: np.ndarray
    nonfinite: np.ndarray | None = None  # where a side or the bound is not finite, if anywhere
    unbounded: int = 0  # elements that have an answer but no finite bound
    touched: int = 0  # elements of an output in place that should have kept their bits


class Comparison:
    def __init__(self, actual: Source, target: Target, tolerance: Tolerance, third: Source | None = None) -> None:
        self.actual = actual
        self.target = with_ties_as_in(actual, target) if target.selects_from else target
        self.dtype = target.spec.dtype
        self.has_integers = target.spec.type.is_whole or dtype_of(target.value.dtype).is_whole
        self.tolerance = _for_integers(tolerance, target) if self.has_integers else tolerance
        if self.tolerance.rule == "cann-dual" and third is None:
            raise InputError("rule cann-dual needs a third implementation's dump: pass --third, or set tolerance.third")
        self.third = third if self.tolerance.rule == "cann-dual" else None
        self.rule = RULES[self.tolerance.rule](self.tolerance, target)
        self._saturates = bool(self.tolerance.saturate) and target.spec.type.can_saturate
        self._working = _working_type(actual.dtype, target.value.dtype)
        is_worked_out = self.tolerance.rule == "bound" and target.bound is not None and target.method != "declared"
        self._may_flush = is_worked_out and target.spec.type.is_float and target.spec.type.bits >= LEAST_FLUSHED_BITS

    def chunks(self) -> list[slice]:
        return slices(self.target.spec.size, CHUNK)

    def examine(self, span: slice) -> Examined:
        raw = self._read_judged(self.actual, span)
        stored = self._nearer_answer(self._read_judged(self.target.value, span), raw, span)
        chunk = self._chunk(raw, stored, span)
        if self._working.kind == "c":
            raw = chunk.actual
        if _all_finite(chunk):
            limit = self.rule.limit(chunk)
            examined = Examined(
                raw=raw,
                actual=chunk.actual,
                expected=chunk.expected,
                finite=chunk,
                limit=limit,
                wrong=self.rule.wrong(chunk, limit),
            )
        else:
            examined = self._with_nonfinite(raw, chunk, has_answer=np.isfinite(stored))
        if self._may_flush and examined.wrong.any():
            examined = self._with_flush(examined)
        if self.target.own is not None and self.tolerance.rule in ("bound", "exact") and examined.wrong.any():
            examined = self._with_own_run(examined, self.target.own, span)
        return examined if self.target.before is None else self._in_place(examined, self.target.before, span)

    def element(self, flat: int, limit: float | None = None) -> Element:
        """One element as a report shows it. A limit that rests on its neighbours has to be given."""
        span = slice(flat, flat + 1)
        with np.errstate(all="ignore"):
            examined = self.examine(span)
            raw = self._read_judged(self.actual, span)
            stored = self._nearer_answer(self._read_judged(self.target.value, span), raw, span)
        is_real = not self.has_integers and self._working.kind != "c"
        return Element(
            index=self.target.coordinates(flat),
            actual=_number(raw),
            expected=float(examined.expected[0]) if is_real else _number(stored),
            limit=float(examined.limit[0]) if limit is None else limit,
        )

    def _chunk(self, raw: np.ndarray, stored: np.ndarray, span: slice) -> Chunk:
        actual = raw.astype(self._working, copy=False)
        expected = self._as_the_rule_sees(stored.astype(self._working, copy=False))
        if self._saturates and self.target.copies is not None:  # A kernel that only moves them does not saturate them.
            copies = self._read_judged(self.target.copies, span).astype(self._working)
            expected = np.where((copies != 0) & self._same(actual, copies), copies, expected)
        if self._working.kind == "c":
            actual, expected, magnitude, error = worse_part(actual, expected)
        else:
            magnitude = np.abs(expected)
            error = exact_distance(raw, stored) if self.has_integers else _distance_of_floats(actual, expected)
        bound = self.target.bound if self.tolerance.rule == "bound" else None
        return Chunk(
            actual=actual,
            expected=expected,
            magnitude=magnitude,
            error=error,
            bound=None if bound is None else self._read_judged(bound, span, bits=False).astype(error.dtype, copy=False),
            third=None if self.third is None else self._read_judged(self.third, span).astype(error.dtype, copy=False),
        )

    def _read_judged(self, source: Source, span: slice, *, bits: bool = True) -> np.ndarray:
        """Undefined elements read as zero. With `bits`, so do undefined bits."""
        values = source.read(span.start, span.stop)
        if values.dtype == bool:
            values = values.view(np.uint8)  # or a byte that was never written would read as True
        zero = np.zeros((), values.dtype)
        if self.target.defined is not None:
            values = np.where(self.target.defined.read(span.start, span.stop), values, zero)
        if self.target.mask is None or not bits:
            return values
        mask = self.target.mask.read(span.start, span.stop)
        if self.has_integers:
            return (values.view(mask.dtype) & mask).view(values.dtype)
        return np.where(mask != 0, values, zero)

    def _nearer_answer(self, stored: np.ndarray, raw: np.ndarray, span: slice) -> np.ndarray:
        """Where several answers are right, the one nearest to the dump."""
        if self.target.alternatives is None:
            return stored
        index, values = self.target.alternatives
        inside = slice(*np.searchsorted(index, [span.start, span.stop]))
        at = index[inside] - span.start
        answers = stored.copy() if self.has_integers else stored.astype(self._working)
        others = values[inside].astype(answers.dtype)
        is_nearer = self._distance(raw[at], others) < self._distance(raw[at], answers[at])
        is_nearer |= ~np.isfinite(answers[at]) & np.isfinite(others) & np.isfinite(raw[at])
        nearer = np.flatnonzero(is_nearer)
        nearest_last = nearer[np.argsort(self._distance(raw[at[nearer]], others[nearer]))[::-1]]
        answers[at[nearest_last]] = others[nearest_last]
        return answers

    def _distance(self, raw: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return exact_distance(raw, answers) if self.has_integers else np.abs(raw.astype(self._working) - answers)

    def _as_the_rule_sees(self, expected: np.ndarray) -> np.ndarray:
        if self._saturates:
            expected = saturated(expected, self.dtype)
        return self._rounded(expected) if self.rule.rounds_expected and not self.has_integers else expected

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        """Round to the output's dtype. A part of a complex number has the type of that part already."""
        if self.target.spec.type.is_complex and values.dtype.kind != "c":
            return values
        return round_to(values, self.dtype).astype(values.dtype, copy=False)

    def _with_nonfinite(self, raw: np.ndarray, chunk: Chunk, *, has_answer: np.ndarray) -> Examined:
        """NaN and Inf are classed by position here, and kept out of every statistic."""
        unbounded = np.zeros_like(has_answer) if chunk.bound is None else has_answer & ~np.isfinite(chunk.bound)
        nonfinite = unbounded | ~np.isfinite(chunk.actual) | ~np.isfinite(chunk.expected)
        if chunk.third is not None:
            nonfinite |= ~np.isfinite(chunk.third)

        def zeroed(part: np.ndarray) -> np.ndarray:
            return np.where(nonfinite, part.dtype.type(0), part)

        finite = Chunk(
            actual=zeroed(chunk.actual),
            expected=zeroed(chunk.expected),
            magnitude=zeroed(chunk.magnitude),
            error=zeroed(chunk.error),
            bound=None if chunk.bound is None else finite_or_zero(chunk.bound),
            third=None if chunk.third is None else zeroed(chunk.third),
        )
        limit = self.rule.limit(finite._replace(magnitude=finite_or_zero(chunk.magnitude)))
        is_excused = unbounded | self._right_though_nonfinite(chunk)
        return Examined(
            raw=raw,
            actual=chunk.actual,
            expected=chunk.expected,
            finite=finite,
            limit=limit,
            wrong=(nonfinite & ~is_excused) | self.rule.wrong(finite, limit),
            nonfinite=nonfinite,
            unbounded=int(unbounded.sum()),
        )

    def _right_though_nonfinite(self, chunk: Chunk) -> np.ndarray:
        actual = chunk.actual
        expected = chunk.expected
        right = self._same(actual, expected)
        if chunk.third is not None:
            right = (right & ~np.isfinite(expected)) | self._same(actual, chunk.third)
        is_infinite = np.isinf(actual)
        if self.rule.overflow_is_right and not self._saturates and is_infinite.any():
            reach = 0 if chunk.bound is None else finite_or_zero(chunk.bound)
            right |= is_infinite & (self._rounded(expected + np.copysign(reach, actual)) == actual)
        if self.target.any_nonfinite and chunk.bound is not None:
            right |= ~np.isfinite(actual) & ~np.isfinite(expected)
        return right

    def _same(self, actual: np.ndarray, other: np.ndarray) -> np.ndarray:
        if self.rule.nan_equals_nan:
            return (actual == other) | (np.isnan(actual) & np.isnan(other))
        return actual == other

    def _with_flush(self, examined: Examined) -> Examined:
        """A device may store zeros for subnormals. It then does so for all of them, and not for one core's alone."""
        chunk = examined.finite
        assert chunk.bound is not None
        smallest_normal = float_format(self.dtype).smallest_normal
        may_be_subnormal = (chunk.bound > 0) & (chunk.magnitude - chunk.bound < smallest_normal)
        is_flushed = examined.wrong & (examined.actual == 0) & np.isfinite(examined.expected) & may_be_subnormal
        if not is_flushed.any() or self._keeps_subnormals:
            return examined
        limit = np.where(is_flushed, chunk.error, examined.limit)
        return structs.replace(examined, limit=limit, wrong=examined.wrong & ~is_flushed)

    @cached_property
    def _keeps_subnormals(self) -> bool:
        """Whether the dump has one that was computed. A copy keeps its bits on any device."""
        assert self.target.bound is not None
        for span in self.chunks():
            size = np.abs(self._read_judged(self.actual, span).astype(self._working))
            is_subnormal = (size > 0) & (size < float_format(self.dtype).smallest_normal)
            if (is_subnormal & (self.target.bound.read(span.start, span.stop) > 0)).any():
                return True
        return False

    def _with_own_run(self, examined: Examined, own: Source, span: slice) -> Examined:
        """What the reference itself gives is right."""
        is_own = examined.wrong & (self._read_judged(self.actual, span) == self._read_judged(own, span))
        if self._saturates:  # The reference's own run does not saturate.
            is_own &= np.isfinite(examined.actual)
        limit = np.where(is_own, examined.finite.error, examined.limit)
        return structs.replace(examined, limit=limit, wrong=examined.wrong & ~is_own)

    def _in_place(self, examined: Examined, before: Source, span: slice) -> Examined:
        """An element that the reference left alone must keep its bits, under any rule."""
        old = self._read_judged(before, span)
        stored = self._read_judged(self.target.value, span)
        left_alone = _same_bits(old.astype(stored.dtype), stored) & (stored == stored)
        if self.target.bound is not None:
            left_alone &= self.target.bound.read(span.start, span.stop) == 0
        touched = left_alone & ~_same_bits(self._read_judged(self.actual, span), old)
        limit = np.where(left_alone, examined.limit.dtype.type(0), examined.limit)
        return structs.replace(examined, limit=limit, wrong=examined.wrong | touched, touched=int(touched.sum()))


def _for_integers(tolerance: Tolerance, target: Target) -> Tolerance:
    """They are exact, unless the reference or a setting of the user's allows more."""
    if tolerance.rule == "allclose" and (tolerance.rtol or tolerance.atol or tolerance.max_bad):
        return replace(tolerance, rtol=tolerance.rtol or 0, atol=tolerance.atol or 0, saturate=None)
    if target.bound is not None and tolerance.rule in ("bound", "cann-dual"):  # which lets a quantised integer be off
        return Tolerance("bound")
    return Tolerance("exact")


def _working_type(actual: np.dtype, expected: np.dtype) -> np.dtype:
    """The narrowest of NumPy's own float and complex types, from 32 bits on, that serves both."""
    working = np.dtype(np.float32)
    for dtype in map(dtype_of, (actual, expected)):
        if dtype.is_whole:
            working = np.promote_types(working, np.float64)
        elif dtype.is_native:
            working = np.promote_types(working, dtype.numpy)
    return working


def _distance_of_floats(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    difference = actual - expected
    return np.abs(difference, out=difference)


def _all_finite(chunk: Chunk) -> bool:
    parts = [chunk.error, chunk.bound, None if chunk.third is None else np.abs(chunk.third)]
    return all(part is None or np.isfinite(part.max()) for part in parts)


def _same_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    as_bytes = [np.ascontiguousarray(values).view(f"V{values.itemsize}") for values in (first, second)]
    return as_bytes[0] == as_bytes[1]


def _number(values: np.ndarray) -> Number:
    dtype = dtype_of(values.dtype)
    if dtype.is_whole:
        return int(values[0])
    return complex(values[0]) if dtype.is_complex else float(values[0])


def exact_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The result is float64, and 0 only where they are equal. Either may hold integers of any size, or floats."""
    first_high, first_low = _in_two_parts(first)
    second_high, second_low = _in_two_parts(second)
    return np.abs((first_high - second_high) + (first_low - second_low))


def _in_two_parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    wide = values.astype(np.float64)
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return wide, 0.0
    low = np.where(np.abs(wide) >= EXACT_IN_FLOAT64, values & values.dtype.type(LOW_BITS), values.dtype.type(0))
    return (values - low).astype(np.float64), low.astype(np.float64)


class WorsePart(NamedTuple):
    """Complex numbers as real ones: for each element, the part in which the two sides differ more."""

    actual: np.ndarray
    expected: np.ndarray
    magnitude: np.ndarray  # of the whole expected number
    error: np.ndarray  # in the complex plane


def worse_part(actual: np.ndarray, expected: np.ndarray) -> WorsePart:
    real_error = _part_error(actual.real, expected.real)
    imaginary_error = _part_error(actual.imag, expected.imag)
    is_imaginary = (imaginary_error > real_error) | ((imaginary_error == real_error) & ~np.isfinite(expected.imag))
    chosen_actual = np.where(is_imaginary, actual.imag, actual.real)
    chosen_expected = np.where(is_imaginary, expected.imag, expected.real)
    is_finite = np.isfinite(chosen_actual) & np.isfinite(chosen_expected)
    return WorsePart(
        actual=chosen_actual,
        expected=chosen_expected,
        magnitude=np.hypot(finite_or_zero(expected.real), finite_or_zero(expected.imag)),
        error=np.where(is_finite, np.hypot(real_error, imaginary_error), np.nan),
    )


def _part_error(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """0 where both hold the same NaN or infinity, and infinite where only one does."""
    error = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
    error[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    return error
