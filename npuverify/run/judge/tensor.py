"""One tensor: it is compared, diagnosed if it fails, and not judged if an idle kernel would pass it too."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from npuverify.bundle.model import Bundle
from npuverify.comparison.caveats import InputWouldPass, NothingCompared, ZerosWouldPass
from npuverify.comparison.elements import Comparison
from npuverify.comparison.tensor import TensorResult, compare_tensor, grade_of, shared_error
from npuverify.core.arrays import widened
from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.core.source import Source, chunks_of
from npuverify.core.target import Target
from npuverify.dumps import DumpedTensor
from npuverify.run.judge.judgement import TensorJudgement, TensorRole
from npuverify.tiling.plan import Plan

if TYPE_CHECKING:
    from npuverify.diagnose.evidence import Context

MakeContext = Callable[[], "Context"]
RESIDUE = 2.0**-20  # of the bound. Terms that cancel exactly leave less than this in a golden.
LARGER_VALUES = (
    "Accepted: inputs that give larger values, such as a wider range or a shorter row; a wider dtype; or a tighter rule"
)
LARGER_UPDATE = "Accepted: inputs that give a larger update"
OTHER_VALUES = "Accepted: inputs that give other values"


def judge_tensor(
    comparison: Comparison,
    dumped: DumpedTensor,
    make_context: MakeContext | None,
    *,
    role: TensorRole = "output",
    has_bound: bool = True,
    grades: bool = True,
) -> TensorJudgement:
    """With no `make_context` there is no diagnosis."""
    result = compare_tensor(comparison, with_caveats=role == "output", has_bound=has_bound)
    if result.failure is None and (shared := shared_error(comparison)):
        failure, comparison = shared
        sharing = compare_tensor(comparison, with_caveats=False)
        result = replace(result, failure=failure, mismatches=sharing.mismatches, wrong_by_chunk=sharing.wrong_by_chunk)
    if grades and result.failure is None and comparison.target.spec.size:
        result = replace(result, grade=grade_of(comparison))
    diagnosis = None
    if make_context and result.failure and result.mismatches:
        from npuverify.diagnose.analysis import diagnose  # A passing run never pays for this import.

        diagnosis = diagnose(comparison, result.wrong_by_chunk, make_context())
    return TensorJudgement(
        name=comparison.target.name,
        role=role,
        file=dumped.label,
        result=result,
        diagnosis=diagnosis,
        reading_doubt=dumped.note if result.failure else "",
    )


def plain_context(plan: Plan | None = None) -> "Context":
    """For a tensor that has no reference behind it."""
    from npuverify.diagnose.evidence import Context

    return Context(plan=plan)


class ProvesNothing(InputError):
    """The case cannot tell a right kernel from one that has not run."""


def check_shows_work(outputs: Sequence[tuple[Comparison, TensorResult]]) -> None:
    """A pass must mean that the kernel did the work, so a case that an idle kernel would pass too is not judged.

    These outputs all pass. One that an idle kernel would pass is let through only beside one that shows work.
    """
    doubts = []
    shows_work = False
    for comparison, result in outputs:
        kinds = {type(caveat) for caveat in result.caveats}
        name = comparison.target.name
        if kinds & {InputWouldPass, ZerosWouldPass}:
            before = comparison.target.before if InputWouldPass in kinds else None
            if _has_work(comparison, before):
                idle = "an input that was never updated" if before else "an output of zeros"
                remedy = LARGER_UPDATE if before else LARGER_VALUES
                doubts.append(f"{name} cannot be judged: {idle} would pass under rule {result.tolerance}. {remedy}")
                if all((_read(comparison.actual, span) == _read(before, span)).all() for span in comparison.chunks()):
                    raise ProvesNothing(doubts[-1])
        elif _is_everywhere(comparison.actual, lambda values: values.view(BYTE) == 0xFF):
            doubts.append(f"{name} cannot be judged: it is right, but so is memory filled with 0xFF. {OTHER_VALUES}")
        elif NothingCompared not in kinds:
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


def _has_work(comparison: Comparison, before: Source | None) -> bool:
    """Whether a right kernel stores anything else than an idle one leaves: the input, or else zeros."""
    target = comparison.target
    for span in comparison.chunks():
        golden = widened(round_to(target.value.read(span.start, span.stop), target.spec.dtype)) * 1.0
        residue = 0 if target.bound is None else RESIDUE * target.bound.read(span.start, span.stop)
        differs = np.abs(golden - _read(before, span)) > residue
        if (differs if target.defined is None else differs & target.defined.read(span.start, span.stop)).any():
            return True
    return False


def _read(source: Source | None, span: slice) -> np.ndarray:
    return np.zeros(()) if source is None else widened(source.read(span.start, span.stop))


def _is_everywhere(source: Source, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    """It is false for an empty tensor. The first element nearly always settles it, so that is read first."""
    if not source.size:
        return False
    return all(test(np.ascontiguousarray(chunk)).all() for chunk in chain([source.read(0, 1)], chunks_of(source)))
