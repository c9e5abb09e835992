"""Who is at fault, and where, as data."""

from dataclasses import dataclass
from enum import Enum, auto


class Scope(Enum):
    NOBODY = auto()  # there is no plan, or the fault is not one of cores
    HOST = auto()  # it should have cleared the output
    ANY_CORE = auto()  # every core may add to these elements
    NO_TILE = auto()  # the plan writes none of them
    NO_TERM = auto()  # a correct launch adds nothing to them
    ALL_ALIKE = auto()
    CORES = auto()
    SOME_OF = auto()  # one or more of the cores that are named


class Basis(Enum):
    """Why a core is suspected."""

    OWNS = auto()
    WROTE = auto()  # this part of the workspace
    CLEARS = auto()
    TERMS_FIT = auto()  # a fault in its terms gives the residual
    ADDS = auto()
    STORE_ENDS = auto()  # where the wrong elements start
    OVERRUN = auto()  # another core's store runs into its elements


@dataclass(frozen=True, kw_only=True)
class SuspectCore:
    core: int
    basis: Basis
    count: int = 0  # wrong elements that are put down to it
    among: int = 0


class TilePattern(Enum):
    ONLY = auto()  # the core has one tile
    EVERY = auto()
    ALL_BUT_FIRST = auto()
    LAST = auto()
    SAME_PIECE = auto()  # the same tile of several units
    LISTED = auto()


@dataclass(frozen=True, kw_only=True)
class TileSet:
    """The tiles that hold wrong elements."""

    pattern: TilePattern
    numbers: tuple[int, ...] = ()  # on the core; for SAME_PIECE, within the unit
    among: int = 0  # the tiles of the core, or 0 if it speaks of several cores; for SAME_PIECE, those of a unit
    unit: str = ""
    units: int | None = None  # how many units are hit, if not all


class TilePart(Enum):
    ANYWHERE = auto()
    START = auto()
    AFTER_SEAM = auto()
    END = auto()


@dataclass(frozen=True)
class Amount:
    wrong: int
    tile_size: int | None = None  # if given, `wrong` is the count in each tile
    tiles: int = 1


@dataclass(frozen=True, kw_only=True)
class TermsFit:
    """How well the fault in some cores' terms fits."""

    explained: int
    tested: int
    rival_core: int | None = None
    rival: str = ""  # what would be wrong there


@dataclass(frozen=True, kw_only=True)
class Blame:
    scope: Scope = Scope.NOBODY
    cores: tuple[int, ...] = ()  # that are named
    suspects: tuple[SuspectCore, ...] = ()  # the likeliest first
    damaged: tuple[int, ...] = ()  # other cores that have wrong elements
    unowned: int = 0  # wrong elements that no tile writes, beside those of the cores
    others_change_nothing: bool = False  # their elements are zeros or copies, which would be right anyway
    busy: int = 0  # cores with work
    stage: str | None = None
    among_stages: bool = False  # the plan has others
    tile_set: TileSet | None = None
    tiles: tuple[int, ...] = ()  # of the first suspect
    amount: Amount | None = None
    part: TilePart = TilePart.ANYWHERE
    part_length: int = 0  # elements
    in_tails: bool = False  # all lie in tiles that are shorter than the others
    is_shared: bool = False  # the owner is named, but other cores add to its elements
    terms_fit: TermsFit | None = None
    runner_up: float = 0  # the largest share of the wrong elements that any other core adds to
