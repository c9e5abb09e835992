"""The reasons for which a rule fails a tensor."""

from msgspec import Struct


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
