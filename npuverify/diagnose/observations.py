"""What a detector saw, as data. `report/wording/diagnosis/observations.py` has a sentence for each record."""

from dataclasses import dataclass
from enum import Enum, auto

from npuverify.core.precision import Precision
from npuverify.diagnose.findings import Kind


class Observation:
    pass


# The whole file


@dataclass(frozen=True)
class EverySecondWrong(Observation):
    pass


@dataclass(frozen=True)
class OtherByteOrder(Observation):
    pass


@dataclass(frozen=True)
class OtherDtype(Observation):
    dtype: str
    first_half: bool = False  # the elements fill only the first half of the file


@dataclass(frozen=True)
class OtherAxisOrder(Observation):
    order: tuple[int, ...]


@dataclass(frozen=True)
class BlockedLayout(Observation):
    layout: str


@dataclass(frozen=True, kw_only=True)
class OtherTies(Observation):
    """The output holds indices, which select the same values of this input as the golden's."""

    output: str
    input: str
    axis: int


# One value in many places


@dataclass(frozen=True)
class Zeros(Observation):
    whole_dump: bool


@dataclass(frozen=True)
class Fill(Observation):
    byte: int
    as_integer: int | None  # in an integer tensor the fill is a value that the kernel could have written


@dataclass(frozen=True)
class Constant(Observation):
    value: float


@dataclass(frozen=True, kw_only=True)
class NonFinite(Observation):
    nan: bool
    inf: bool
    finite_expected: bool


@dataclass(frozen=True)
class OverflowInRow(Observation):
    pass


@dataclass(frozen=True)
class FiniteInstead(Observation):
    pass


@dataclass(frozen=True)
class Clamped(Observation):
    limits: tuple[float, ...]
    is_dtype_limit: bool


@dataclass(frozen=True)
class SaturatedIntegers(Observation):
    limits: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class OtherLimit(Observation):
    found: tuple[float, ...]
    expected: tuple[float, ...]


@dataclass(frozen=True)
class WrongAtLimit(Observation):
    limits: tuple[float, ...]  # the least expected value, the largest, or both


# Right values, changed


@dataclass(frozen=True)
class Truncated(Observation):
    downwards: bool  # or else towards zero
    to_whole: bool  # the reference may then round in any way, and not only to nearest


@dataclass(frozen=True, kw_only=True)
class RowFactors(Observation):
    least: float
    most: float
    with_offset: bool  # each row is moved as well


@dataclass(frozen=True)
class PartOfRowScaled(Observation):
    pass


@dataclass(frozen=True)
class RawInput(Observation):
    input: str


@dataclass(frozen=True)
class BeforeActivation(Observation):
    activation: str


@dataclass(frozen=True)
class Reciprocals(Observation):
    pass


@dataclass(frozen=True)
class Inverted(Observation):
    pass


@dataclass(frozen=True)
class Factor(Observation):
    factor: float


@dataclass(frozen=True)
class Twice(Observation):
    pass


@dataclass(frozen=True)
class Offset(Observation):
    offset: float


@dataclass(frozen=True)
class UnrelatedAddend(Observation):
    pass


@dataclass(frozen=True)
class RoundedThrough(Observation):
    format: str


@dataclass(frozen=True)
class OwnRounding(Observation):
    """Errors that the tensor's own dtype makes, under a rule that allows less."""

    dtype: str


@dataclass(frozen=True)
class SmallErrors(Observation):
    relative: float
    formats: tuple[str, ...]  # whose rounding is of that size


# Right values, elsewhere


@dataclass(frozen=True, kw_only=True)
class Shift(Observation):
    elements: int  # positive if the values belong later
    nbytes: int
    rows: int  # 0 unless it is whole rows


@dataclass(frozen=True, kw_only=True)
class Pitch(Observation):
    found: int
    expected: int


@dataclass(frozen=True, kw_only=True)
class PaddingStored(Observation):
    width: int
    pitch: int


@dataclass(frozen=True)
class Scattered(Observation):
    least: int
    most: int


@dataclass(frozen=True)
class EarlierTile(Observation):
    tiles_back: int


@dataclass(frozen=True)
class Overrun(Observation):
    elements: int
    victims: tuple[int, ...]  # cores


@dataclass(frozen=True)
class EarlierResultAdded(Observation):
    tiles_back: int


# What the reference gives on altered inputs


class TileSource(Enum):
    """Where a tile's operand comes from, instead of from its own place."""

    EARLIER = auto()
    LATER = auto()
    FIRST_OF_CORE = auto()
    FIRST_OF_UNIT = auto()
    NO_CORE_OFFSET = auto()


@dataclass(frozen=True)
class FromOtherTile(Observation):
    input: str
    source: TileSource
    distance: int = 0  # in tiles, if it is earlier or later


@dataclass(frozen=True)
class EarlierTilesSummed(Observation):
    input: str


@dataclass(frozen=True)
class NoHalo(Observation):
    input: str


@dataclass(frozen=True)
class HaloFromOtherRow(Observation):
    input: str
    before: bool


@dataclass(frozen=True, kw_only=True)
class OperandPitch(Observation):
    input: str
    stored: int
    read: int


@dataclass(frozen=True, kw_only=True)
class LeftOut(Observation):
    zeros: tuple[str, ...] = ()  # inputs that act as 0
    ones: tuple[str, ...] = ()
    activation: str | None = None  # that is left out as well


@dataclass(frozen=True, kw_only=True)
class TermsLeftOut(Observation):
    input: str
    axis: int
    start: int
    stop: int
    extent: int


@dataclass(frozen=True, kw_only=True)
class PaddingIncluded(Observation):
    inputs: tuple[str, ...]
    extent: int
    padded: int
    from_next_row: bool  # or else it holds zeros


class Misreading(Enum):
    REVERSED = auto()
    ALWAYS_FIRST = auto()
    ONE_LATE = auto()
    ONE_EARLY = auto()
    TRANSPOSED = auto()  # with the next axis


@dataclass(frozen=True)
class AxisMisread(Observation):
    input: str
    axis: int
    how: Misreading


@dataclass(frozen=True)
class Swapped(Observation):
    inputs: tuple[str, str]


@dataclass(frozen=True)
class OperandDoubled(Observation):
    input: str


@dataclass(frozen=True)
class WithinPrecision(Observation):
    """The dump passes once the case declares any one of these."""

    declarations: tuple[Precision, ...]


# Terms that are added atomically


class TermScope(Enum):
    """How many of an element's terms a fault hits."""

    TERM = auto()
    TILE = auto()
    BOX = auto()  # a tile in all its laps
    STAGE = auto()  # all that one core adds in a stage
    CORE = auto()
    ALL = auto()


@dataclass(frozen=True)
class FaultyTerms(Observation):
    fault: Kind
    scope: TermScope


@dataclass(frozen=True)
class ShareOutOfPlace(Observation):
    pass


# Races, and the rest


@dataclass(frozen=True, kw_only=True)
class RepeatsDisagree(Observation):
    repeats: int
    elements: int
    first: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class RaggedTiles(Observation):
    tiles: int
    among: int
    to_end: bool  # or else from their start


class Lanes(Enum):
    PARTIAL_REPEAT = auto()  # those after the last whole repeat
    AFTER_WRAP = auto()  # those after an 8-bit repeat count has wrapped
    UPPER_HALF = auto()  # of each repeat


@dataclass(frozen=True)
class LanesSkipped(Observation):
    lanes: Lanes
    per_repeat: int


@dataclass(frozen=True)
class FewBitsDiffer(Observation):
    """The low bits of very large integers, or the sign of a zero."""


@dataclass(frozen=True)
class Unexplained(Observation):
    typical_error: float  # NaN if no element is finite on both sides
