"""A pass must mean that the kernel did the work. A case that an idle kernel would pass too is not judged."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.comparison.caveats import InputWouldPass, NothingCompared, ZerosWouldPass
from npuverify.comparison.elements import Comparison
from npuverify.comparison.tensor import TensorResult
from npuverify.core.arrays import widened
from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import Source, chunks_of
from npuverify.core.target import Target

RESIDUE = 2.0**-20  # of the bound. Terms that cancel exactly leave less than this in a golden.
LARGER_VALUES = (
    "Accepted: inputs that give larger values, such as a wider range or a shorter row; a wider dtype; or a tighter rule"
)
OTHER_VALUES = "Accepted: inputs that give other values"


class ProvesNothing(InputError):
    """The case cannot tell a right kernel from one that has not run."""


class _Idle(NamedTuple):
    """What a kernel that writes nothing leaves in an output."""

    text: str
    remedy: str
    values: Callable[[Comparison, slice], np.ndarray]


def _zeros(comparison: Comparison, span: slice) -> np.ndarray:
    return np.zeros(span.stop - span.start, comparison.actual.dtype)


def _input(comparison: Comparison, span: slice) -> np.ndarray:
    assert comparison.target.before is not None
    return comparison.target.before.read(span.start, span.stop)


ZEROS = _Idle("an output of zeros", LARGER_VALUES, _zeros)
INPUT = _Idle("an input that was never updated", "Accepted: inputs that give a larger update", _input)


def check_shows_work(outputs: Sequence[tuple[Comparison, TensorResult]]) -> None:
    """For outputs that all pass. One that an idle kernel would pass is let through only beside one that shows work."""
    doubts = []
    shows_work = False
    for comparison, result in outputs:
        kinds = {type(caveat) for caveat in result.caveats}
        idle = INPUT if InputWouldPass in kinds else ZEROS if ZerosWouldPass in kinds else None
        name = comparison.target.name
        if idle is not None and _has_work(comparison, idle):
            doubt = f"{name} cannot be judged: {idle.text} would pass under rule {result.tolerance}. {idle.remedy}"
            if _holds(comparison, idle):
                raise ProvesNothing(doubt)
            doubts.append(doubt)
        elif idle is None and _is_everywhere(comparison.actual, lambda values: values.view(BYTE) == 0xFF):
            doubts.append(f"{name} cannot be judged: it is right, but so is memory filled with 0xFF. {OTHER_VALUES}")
        elif idle is None and NothingCompared not in kinds:
            shows_work = True
    if doubts and not shows_work:
        raise ProvesNothing(doubts[0])


def check_in_domain(bundle: Bundle, target: Target) -> None:
    """An output may be NaN throughout only if the case asks for that, by its fills or by its inputs' own NaN or Inf."""
    if not _is_everywhere(target.value, np.isnan):
        return
    floats = [key for key, spec in bundle.input_specs.items() if not spec.type.is_whole and key in bundle.inputs]
    unstated = [key for key in floats if key not in bundle.case.inputs]
    if unstated and all(_is_everywhere(bundle.inputs[key], np.isfinite) for key in floats):
        raise ProvesNothing(
            f"{target.name} cannot be judged: the reference gives NaN throughout, so the inputs lie outside its "
            f"domain. Accepted: other values for {', '.join(unstated)}, as from `low: 0.1, high: 1` in a case"
        )


def _has_work(comparison: Comparison, idle: _Idle) -> bool:
    """Whether a right kernel stores anything else than an idle one leaves."""
    target = comparison.target
    for span in comparison.chunks():
        golden = widened(round_to(target.value.read(span.start, span.stop), target.spec.dtype)) * 1.0
        residue = 0 if target.bound is None else RESIDUE * target.bound.read(span.start, span.stop)
        differs = np.abs(golden - widened(idle.values(comparison, span))) > residue
        if (differs if target.defined is None else differs & target.defined.read(span.start, span.stop)).any():
            return True
    return False


def _holds(comparison: Comparison, idle: _Idle) -> bool:
    return all(
        np.array_equal(comparison.actual.read(span.start, span.stop), idle.values(comparison, span))
        for span in comparison.chunks()
    )


def _is_everywhere(source: Source, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    """It is false for an empty tensor. The first element nearly always settles it, so that is read first."""
    if not source.size:
        return False
    return all(test(np.ascontiguousarray(chunk)).all() for chunk in chain([source.read(0, 1)], chunks_of(source)))
