"""One dumped tensor against its target under one rule, examined a range of elements at a time."""

from typing import NamedTuple

import numpy as np

from npuverify.base.dtypes import FLOATS, round_to
from npuverify.base.errors import InputError
from npuverify.base.source import Source
from npuverify.base.threads import slices
from npuverify.verify.rules import RULES, Chunk, Exact
from npuverify.verify.target import Target
from npuverify.verify.tolerance import Tolerance

CHUNK = 1 << 16  # elements; the working arrays of one chunk stay in cache


class Examined(NamedTuple):
    raw: np.ndarray  # the dump's elements, in its dtype
    actual: np.ndarray  # this and the next: widened, with NaN and Inf in place
    expected: np.ndarray
    finite: Chunk
    limit: np.ndarray
    wrong: np.ndarray
    special: np.ndarray | None  # where a side is not finite, if anywhere
    undefined: int


class Comparison:
    def __init__(self, actual: Source, target: Target, tolerance: Tolerance, third: Source | None = None) -> None:
        self.actual, self.target, self.dtype = actual, target, target.spec.dtype
        self.integers = self.dtype not in FLOATS
        self.tolerance = Tolerance("exact") if self.integers else tolerance
        self.third = third if self.tolerance.rule == "cann-dual" else None
        if self.tolerance.rule == "cann-dual" and third is None:
            raise InputError(
                "rule cann-dual needs another implementation's result. Pass --third, or set tolerance.third"
            )
        self.rule = RULES[self.tolerance.rule](self.tolerance, target)
        narrow = not self.integers and np.dtype(np.float64) not in (actual.dtype, target.value.dtype)
        self.working = np.dtype(np.float32 if narrow and target.value.dtype.name in FLOATS else np.float64)

    def chunks(self) -> list[slice]:
        return slices(self.target.spec.size, CHUNK)

    def examine(self, span: slice) -> Examined:
        raw, stored = self._masked(self.actual, span), self._masked(self.target.value, span)
        actual = raw.astype(self.working, copy=False)
        expected = self._expected(stored.astype(self.working, copy=False), actual, span)
        bound, third = (
            s and s.read(span.start, span.stop).astype(self.working, copy=False)
            for s in (self.target.bound, self.third)
        )
        chunk = Chunk(actual, expected, np.abs(actual - expected), bound, third)  # type: ignore[arg-type]
        if all(
            part is None or np.isfinite(part.max() - part.min() if part is third else part.max()) for part in chunk[2:]
        ):
            limit = self.rule.limit(chunk)
            wrong = (
                raw != stored if self.integers else self.rule.wrong(chunk, limit)
            )  # float64 would merge large integers
            return Examined(raw, actual, expected, chunk, limit, wrong, None, 0)
        return self._with_nonfinite(raw, chunk)

    def _masked(self, source: Source, span: slice) -> np.ndarray:
        values = source.read(span.start, span.stop)
        if self.target.mask is None:
            return values
        bits = self.target.mask.read(span.start, span.stop)
        if self.integers:
            return (values.view(bits.dtype) & bits).view(values.dtype)
        return np.where(bits != 0, values, np.zeros((), values.dtype))

    def _expected(self, expected: np.ndarray, actual: np.ndarray, span: slice) -> np.ndarray:
        """Of two right answers, the one nearer to the dump."""
        if self.target.alternatives is not None:
            index, others = self.target.alternatives
            inside = slice(*np.searchsorted(index, [span.start, span.stop]))
            at, others = index[inside] - span.start, others[inside]
            nearer = (np.abs(actual[at] - others) < np.abs(actual[at] - expected[at])) | (
                np.isnan(expected[at]) & np.isfinite(actual[at])
            )
            if nearer.any():
                expected = expected.copy()
                expected[at[nearer]] = others[nearer]
        if self.tolerance.saturate and self.dtype in ("float16", "bfloat16"):
            expected = np.nan_to_num(expected.clip(-FLOATS[self.dtype].largest, FLOATS[self.dtype].largest))
        if self.rule.rounds_expected and not self.integers:
            expected = round_to(expected, self.dtype).astype(self.working, copy=False)
        return expected

    def _with_nonfinite(self, raw: np.ndarray, chunk: Chunk) -> Examined:
        """NaN and Inf are classed by position here, and kept out of every statistic."""
        actual, expected, _, bound, third = chunk
        special = ~(np.isfinite(actual) & np.isfinite(expected) & (third is None or np.isfinite(third)))
        right = self._same(actual, expected)
        if third is not None:
            right = (right & ~np.isfinite(expected)) | self._same(actual, third)
        if self.rule.overflow_is_right:
            reach = np.nan_to_num(bound, posinf=0) if bound is not None and self.tolerance.rule == "bound" else 0
            right |= np.isinf(actual) & (
                round_to(expected + np.copysign(reach, actual), self.dtype).astype(self.working) == actual
            )
        if self.target.any_nonfinite and self.tolerance.rule == "bound":
            right |= ~np.isfinite(actual) & ~np.isfinite(expected)
        undefined = np.zeros_like(special)
        if bound is not None and not isinstance(self.rule, Exact):
            undefined = ~np.isfinite(bound) & np.isfinite(expected) & ~self._clamped(expected)

        skip, zero = special | undefined, self.working.type(0)
        finite = Chunk(*(part if part is None else np.where(skip | np.isnan(part), zero, part) for part in chunk))  # type: ignore[arg-type]
        if finite.bound is not None:
            finite.bound[np.isinf(finite.bound)] = 0
        limit = self.rule.limit(finite)
        wrong = np.where(skip, ~(right | undefined), self.rule.wrong(finite, limit))
        return Examined(raw, actual, expected, finite, limit, wrong, skip, int(undefined.sum()))

    def _same(self, actual: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (actual == other) | (np.isnan(actual) & np.isnan(other) & self.rule.nan_equals_nan)

    def _clamped(self, expected: np.ndarray) -> np.ndarray:
        """What saturation made of a NaN or Inf has no finite bound, yet it is defined."""
        return np.isin(np.abs(expected), [0, FLOATS[self.dtype].largest]) & bool(self.tolerance.saturate)
