"""The result of the reference's own run. It is right too, except where the reference is at fault."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npuverify.bounds.device import Model
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.expected import CHUNK, Expected
from npuverify.core.target import Answer
from npuverify.core.threads import slices, thread_map
from npuverify.recording.record import Recording, in_float64

LOST_DIGITS = 0.1  # A run whose errors are this share of its values, as an RMS, says little of the formula.
LEAST_ELEMENTS_TO_BLAME = 32  # A few elements may be far off because their terms cancel.


class OwnErrors(NamedTuple):
    """Sums over the elements of an own run."""

    outside: float = 0  # of their bounds
    overflowed: float = 0
    error_squares: float = 0
    golden_squares: float = 0

    @classmethod
    def of(cls, own: np.ndarray, expected: Expected, dtype: str) -> "OwnErrors":
        """`own` has the elements that `expected` is for."""
        if own.size != expected.value.size or dtype_of(own.dtype).is_complex != dtype_of(dtype).is_complex:
            return cls()
        flat, golden = own.reshape(-1), expected.value.reshape(-1)
        bound = np.broadcast_to(0 if expected.bound is None else expected.bound, expected.value.shape).reshape(-1)

        def sums(span: slice) -> OwnErrors:
            right = widened(golden[span]) * 1.0
            error = np.abs(widened(round_to(flat[span], dtype)) - right)
            size = np.abs(right)
            overflowed = 0
            if not np.isfinite(error.sum()):
                is_finite = np.isfinite(error)
                overflowed = int((~is_finite & np.isfinite(widened(round_to(right, dtype)))).sum())
                error, size = np.where(is_finite, error, 0), np.where(is_finite, size, 0)
            return cls(int(np.count_nonzero(error > bound[span])), overflowed, np.dot(error, error), np.dot(size, size))

        return cls.total(thread_map(sums, slices(own.size, CHUNK)))

    @classmethod
    def total(cls, parts: Iterable["OwnErrors"]) -> "OwnErrors":
        return cls(*map(sum, zip(*parts)))


@dataclass(frozen=True, kw_only=True)
class OwnRun:
    values: np.ndarray | None = None  # as they are stored. None if they cannot be compared with the golden.
    is_within: bool = True
    overflows: bool = False
    has_lost_digits: bool = False

    @classmethod
    def of(cls, result: np.ndarray, golden: np.ndarray, errors: OwnErrors, dtype: str) -> "OwnRun":
        kind = dtype_of(dtype)
        if result.shape != golden.shape or dtype_of(result.dtype).is_complex != kind.is_complex:
            return cls()
        values = np.asarray(round_to(result, dtype), order="C")
        if errors.overflowed:
            values = np.where(np.isfinite(widened(values)), values, round_to(golden, dtype))
        may_blame = result.size >= LEAST_ELEMENTS_TO_BLAME and kind.bits > 8 and not kind.is_whole
        return cls(
            values=values,
            is_within=not errors.outside,
            overflows=bool(errors.overflowed),
            has_lost_digits=may_blame and errors.error_squares > LOST_DIGITS**2 * errors.golden_squares,
        )

    def allowed_in(self, answer: Answer, model: Model, *, follows_tie: bool) -> Answer:
        """If it has lost its digits, a bound that allows all its roundings would allow anything.

        The kernel is then held to float32.
        """
        is_within = self.is_within
        if self.overflows:
            answer = replace(answer, fault="overflows")
        elif self.has_lost_digits and not follows_tie and (answer.strict or not is_within):
            answer = replace(answer, fault="loses its digits")
            if answer.strict and model.compute == model.base:
                answer = replace(answer, expected=answer.strict(), strict=None, pattern=None)
                is_within = False
        passes_anyway = is_within and answer.strict is None and answer.pattern is None
        return answer if passes_anyway or not model.as_written else replace(answer, own=self.values)


def is_the_reference(recording: Recording, name: str, golden: np.ndarray) -> bool:
    """Whether a plain call in float64 is not much nearer to the own run than to the golden."""
    if recording.is_own_replayed:  # Such a call would not fit in memory.
        return True
    try:
        called = widened(in_float64(recording.function, recording.inputs, recording.arrays)[name])
    except Exception:  # A reference need not take float64, and then nothing speaks against the recording.
        return True
    if called.shape != golden.shape:
        return True
    from_golden, from_own = (
        np.linalg.norm(np.nan_to_num(called * 1.0 - widened(other), nan=0, posinf=1e30, neginf=1e30))
        for other in (golden, recording.own[name])
    )
    return bool(from_golden <= 10 * from_own)
