"""What a diagnosis finds. Every run imports this file, so it imports nothing that is slow to load."""

import linecache
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import numpy as np

from npuverify.comparison.outcome import Element
from npuverify.core.precision import Precision
from npuverify.recording.steps import Line

NEARLY_ALL = 0.9  # A few wrong elements may miss their cause by chance, or because they lie at an edge.
BARRIERS = "Put PipeBarrier<PIPE_ALL> after each copy. If that cures it, a wait is missing."
CLEAR_ACCUMULATOR = "Run a shape with a single row or tile. If that passes, clear the accumulator for each one."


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


@dataclass(frozen=True, eq=False)
class Cause:
    """What a detector or an alteration has found, with its sentence and its advice."""

    kind: Kind
    says: str  # It follows a place and a colon.
    advice: str = ""  # By default it is that of the kind.
    explains: float = 1.0  # This is a share of the wrong elements.
    shown_by: np.ndarray | None = None  # It marks them in the sample, if each one was tested.
    line: Line | None = None
    declarations: tuple[Precision, ...] = ()  # If it is a rounding to nearest, these may allow it.
    is_symptom: bool = False  # Many bugs give such values, so an alteration that gives them too says more.
    is_everywhere: bool = False  # It also gives the elements that are right, so no tile is spared by chance.
    may_be_rounding: bool = False  # It describes the errors, and leaves open whether they are those of a rounding.
    old_contents: bool = False  # What was in the output before the launch seems to survive.
    is_from_terms: bool = False  # It is a fault in terms that cores add atomically.

    @classmethod
    def of(cls, shown: np.ndarray, kind: Kind, says: str, advice: str = "", **more: Any) -> "Cause":
        """Returns the cause that explains these of the sampled wrong elements."""
        return cls(kind, says, advice, float(shown.mean()), shown, **more)

    @property
    def is_complete(self) -> bool:
        return self.explains >= NEARLY_ALL


@dataclass(frozen=True)
class Suspect:
    core: int
    reason: str


@dataclass(frozen=True)
class Pictures:
    """Counts of wrong elements, binned so that their size does not grow with the tensor."""

    by_core: list[int] = field(default_factory=list)  # An idle core has -1. It is empty if no core can be named.
    by_tile: list[list[int]] = field(default_factory=list)  # Each core has a row, with -1 past its last tile.
    tiles_per_bin: int = 1
    error_map: list[list[int]] = field(default_factory=list)  # This is the tensor as rows and columns.
    map_cell: tuple[int, int] = (1, 1)  # So many rows and columns make one bin of it.
    histogram: list[tuple[str, int]] = field(default_factory=list)  # It counts all elements by error over limit.
    column_axes: int = 1  # So many last axes make the columns of the map. With 0, all axes are folded into rows.
    sampled: bool = False  # The maps are scaled up from a sample of the wrong elements.
    histogram_sampled: bool = False


@dataclass(frozen=True)
class Diagnosis:
    kind: str  # It is the value of a `Kind`.
    nature: Literal["logic", "rounding", "unknown"]
    headline: str  # It says who, where and how, in a sentence or two.
    details: tuple[str, ...]
    experiment: str  # This is the one thing to try next.
    suspects: tuple[Suspect, ...] = ()  # The likeliest comes first. There are none if every core is affected alike.
    stage: str | None = None
    tiles: tuple[int, ...] = ()  # These belong to the first suspect.
    byte_offset: int = 0  # The first wrong element lies here in the tensor's file.
    worst: tuple[Element, ...] = ()
    line: int | None = None  # It counts in the reference's source, if the cause is one of its steps.
    pictures: Pictures = field(default_factory=Pictures)


def quoted(line: Line) -> str:
    """Gives a text such as ``line 4 of golden.py: `y = x * x` ``. Code that was typed at a prompt may have none."""
    linecache.checkcache(line.file)
    text = linecache.getline(line.file, line.number).strip()
    return f"line {line.number} of {Path(line.file).name}" + (f": `{text}`" if text else "")
