"""What a diagnosis finds. Every run imports this file, so it imports nothing that is slow to load."""

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from npuverify.core.precision import Precision

if TYPE_CHECKING:
    from npuverify.comparison.outcome import Element
    from npuverify.diagnose.blame.records import Blame
    from npuverify.recording.steps import Line

NEARLY_ALL = 0.9  # of the wrong elements. The rest may fit no cause by chance, or lie at an edge
BARRIERS = "Put PipeBarrier<PIPE_ALL> after each copy. If that cures it, a wait is missing."

Spans = tuple[tuple[int, int], ...]  # the first and the last position of each


class Kind(str, Enum):
    """The ways in which a tensor can be wrong. docs/diagnosis.md gives the sign of each."""

    NEVER_WRITTEN = "never_written"
    DISPLACED = "displaced"
    STALE_TILE = "stale_tile"
    LONG_STORE = "long_store"
    RACE = "race"
    WRONG_INPUT = "wrong_input"
    STEP_MISSING = "step_missing"
    WRONG_STEP = "wrong_step"
    TERM_MISSING = "term_missing"
    TERM_DOUBLED = "term_doubled"
    TERM_EXTRA = "term_extra"
    OVERWRITTEN = "overwritten"
    SCALED = "scaled"
    ACCUMULATED = "accumulated"
    CLAMPED = "clamped"
    ROUNDED = "rounded"
    NONFINITE = "nonfinite"
    WRONG_DTYPE = "wrong_dtype"
    WRONG_LAYOUT = "wrong_layout"
    TIE = "tie"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Cause:
    """What a detector or an alteration has found, with its sentence and its advice."""

    kind: Kind
    says: str  # It follows a place and a colon.
    advice: str = ""  # By default it is that of the kind.
    explains: float = 1.0  # the share of the wrong elements
    # Which of the sampled wrong elements it explains, where each of them was tested.
    shown_by: np.ndarray | None = field(default=None, compare=False, repr=False)
    line: "Line | None" = None  # of the reference
    declarations: tuple[Precision, ...] = ()  # If it is a rounding to nearest, these may allow it.
    is_symptom: bool = False  # Many bugs give such values, so an alteration that gives them too says more.
    is_everywhere: bool = False  # It also gives the elements that are right, so no tile is spared by chance.
    may_be_rounding: bool = False  # It describes the errors, and leaves open whether they are those of a rounding.
    old_contents: bool = False  # what was there before the launch survives
    is_from_terms: bool = False  # It is a fault in terms that cores add atomically.

    @classmethod
    def of(cls, shown: np.ndarray, kind: Kind, says: str, advice: str = "", **more: Any) -> "Cause":
        """The cause that explains these of the sampled wrong elements."""
        return cls(kind, says, advice, float(shown.mean()), shown, **more)

    @property
    def is_complete(self) -> bool:
        return self.explains >= NEARLY_ALL


@dataclass(frozen=True, kw_only=True)
class AxisPattern:
    axis: int | None  # None if the tensor has only one
    name: str | None
    hit: Spans
    step: int = 1  # between the positions of a span
    spared: Spans = ()  # given if they are the fewer


@dataclass(frozen=True)
class Pictures:
    """Counts of wrong elements, binned so that their size does not grow with the tensor."""

    by_core: list[int] = field(default_factory=list)  # -1 for an idle core; empty where no core can be named
    by_tile: list[list[int]] = field(default_factory=list)  # [core][bin]; -1 past a core's last tile
    tiles_per_bin: int = 1
    error_map: list[list[int]] = field(default_factory=list)  # the tensor as [row][column], binned
    map_cell: tuple[int, int] = (1, 1)  # the rows and columns in one bin of that
    histogram: list[tuple[str, int]] = field(default_factory=list)  # error over limit, by decade, of all elements
    column_axes: int = 1  # how many of the last axes make the columns of the map; 0 if all are folded into rows
    sampled: bool = False  # the maps are scaled up from a sample of the wrong elements
    histogram_sampled: bool = False


class Findings(Struct, frozen=True, kw_only=True):
    cause: Cause  # the likeliest
    rivals: tuple[Cause, ...] = ()  # other causes that fit the same elements
    values: Cause | None = None  # where `cause` rests on the place of the errors: what their values show
    remainder: Cause | None = None  # the cause of the wrong elements that `cause` leaves
    blame: "Blame"
    advice: str  # the one thing to try next
    size: int  # of the tensor
    wrong: int
    examined: int  # how many of the wrong elements were looked at
    remarks: tuple[str, ...] = ()  # what else the wrong elements share, and what could not be tried
    axes: tuple[AxisPattern, ...]
    byte_offset: int  # of the first wrong element, in a file of this layout
    layout: str
    plain_byte_offset: int  # the same, in a file that is not blocked
    worst: tuple["Element", ...]
    pictures: Pictures

    @property
    def kind(self) -> Kind:
        return self.cause.kind

    @property
    def stage(self) -> str | None:
        return self.blame.stage
