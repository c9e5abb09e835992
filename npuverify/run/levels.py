"""A case's error levels, as a baseline records them, and what counts as growth beyond them."""

from dataclasses import dataclass
from math import inf, sqrt
from typing import Annotated

from msgspec import Meta, Struct

from npuverify.comparison.tensor import TensorResult
from npuverify.core.errors import InputError
from npuverify.core.target import Grade
from npuverify.run.judge.judgement import Judgement

GROWTH = 2
CHANCE_ELEMENTS = 4  # reordered sums can multiply the error of so many
LARGEST = 1e300  # JSON has no infinity

Magnitude = Annotated[float, Meta(ge=0, le=LARGEST)]


class ErrorLevel(Struct, frozen=True, omit_defaults=True):
    limit_used_rms: Magnitude
    rmse: Magnitude
    grade: Grade | None = None


class BaselineEntry(Struct, frozen=True):
    """This is one line of a baseline file, as docs/gate.md describes it. Never rename a field, here or in a level."""

    definition: str
    file: str  # of the case, from the baseline's folder
    emulated: bool
    outputs: Annotated[dict[str, ErrorLevel], Meta(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class Drift:
    output: str
    before: ErrorLevel
    now: ErrorLevel
    has_grown: bool

    @property
    def has_lost_its_grade(self) -> bool:
        return (self.before.grade, self.now.grade) == ("float32", "as_written")

    @property
    def is_worse(self) -> bool:
        return self.has_grown or self.has_lost_its_grade

    @property
    def ratio(self) -> float:
        if self.before.rmse:
            return self.now.rmse / self.before.rmse
        return inf if self.now.rmse else 1


def levels(judgement: Judgement) -> dict[str, ErrorLevel]:
    """They have three digits, so that an update which changes nothing makes no diff."""
    return {tensor.name: _level(tensor.result) for tensor in judgement.outputs}


def drifts(judgement: Judgement, recorded: BaselineEntry) -> list[Drift]:
    names = [tensor.name for tensor in judgement.outputs]
    if set(names) != recorded.outputs.keys():
        raise InputError(
            f"the baseline has levels for {', '.join(recorded.outputs)}, and the outputs are {', '.join(names)}. "
            "Record the case again with --update-baseline"
        )
    found = []
    for tensor in judgement.outputs:
        before = recorded.outputs[tensor.name]
        has_grown = _has_grown(tensor.result, before)
        found.append(Drift(output=tensor.name, before=before, now=_level(tensor.result), has_grown=has_grown))
    return found


def _level(result: TensorResult) -> ErrorLevel:
    return ErrorLevel(_rounded(result.statistics.limit_used_rms), _rounded(result.statistics.rmse), result.grade)


def _has_grown(result: TensorResult, before: ErrorLevel) -> bool:
    """What a few elements could explain is taken off.

    RMSE must have grown too: a release that tightens a bound raises the share used of it, but no error.
    """
    now = result.statistics
    chance = now.limit_used * sqrt(CHANCE_ELEMENTS / max(1, result.compared))
    return now.limit_used_rms - chance > GROWTH * before.limit_used_rms and _rounded(now.rmse) > before.rmse


def _rounded(number: float) -> float:
    return float(f"{min(LARGEST, number):.3g}")
