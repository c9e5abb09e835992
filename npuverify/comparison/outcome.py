"""The figures of a comparison, and the reasons for which a rule fails a tensor."""

from dataclasses import dataclass

from msgspec import Struct

Number = int | float | complex


@dataclass(frozen=True)
class Element:
    """Integers are exact, at any size."""

    index: tuple[int, ...]
    actual: Number
    expected: Number
    limit: float


@dataclass(frozen=True)
class Statistics:
    """Errors are over the positions where both sides are finite; the others are counted."""

    max_abs_error: float = 0
    max_rel_error: float = 0
    max_ulps: float = 0
    rmse: float = 0
    cosine: float | None = None
    limit_used: float = 0  # the largest error over limit
    limit_used_rms: float = 0
    nan: int = 0
    inf: int = 0
    expected_nan: int = 0
    expected_inf: int = 0


class Mismatches(Struct, frozen=True, kw_only=True):
    count: int
    size: int


class NoisySums(Struct, frozen=True, kw_only=True):
    """Each element is within its bound, but together they use more of it than correct sums do."""

    rms: float
    allowed: float


class SharedError(Struct, frozen=True, kw_only=True):
    """Each element is within its bound, but some groups of them share an error that no rounding gives."""

    group: str  # tensor, row, column or stretch
    shape: str  # factor or offset
    count: int
    first: int


class ErrorAboveCap(Struct, frozen=True, kw_only=True):
    error: float
    cap: float


class MeanErrorTooLarge(Struct, frozen=True, kw_only=True):
    mere: float
    threshold: float


class WorseThanThird(Struct, frozen=True, kw_only=True):
    measure: str  # MARE, MERE or RMSE
    ratio: float
    allowed: float


class SmallValuesOff(Struct, frozen=True, kw_only=True):
    count: int
    in_third: int


class NonfiniteMismatches(Struct, frozen=True, kw_only=True):
    count: int


class ChangedInPlace(Struct, frozen=True, kw_only=True):
    count: int


Failure = (
    Mismatches
    | NoisySums
    | SharedError
    | ErrorAboveCap
    | MeanErrorTooLarge
    | WorseThanThird
    | SmallValuesOff
    | NonfiniteMismatches
    | ChangedInPlace
)
