"""One tensor: compared, and diagnosed if it fails."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from npuverify.comparison.elements import Comparison
from npuverify.comparison.tensor import compare_tensor, grade_of
from npuverify.dumps import DumpedTensor
from npuverify.run.judge.judgement import TensorJudgement, TensorRole

if TYPE_CHECKING:
    from npuverify.diagnose.context import Context

MakeContext = Callable[[], "Context"]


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
    shared = None
    if result.failure is None and comparison.target.pattern is not None:
        from npuverify.comparison.tensor import shared_error

        shared = shared_error(comparison)
    if shared:
        failure, comparison = shared
        sharing = compare_tensor(comparison, with_caveats=False)
        result = replace(result, failure=failure, mismatches=sharing.mismatches, wrong_by_chunk=sharing.wrong_by_chunk)
    if grades and result.failure is None and comparison.target.spec.size:
        result = replace(result, grade=grade_of(comparison))
    findings = None
    if make_context and result.failure and result.mismatches:
        from npuverify.diagnose.analysis import diagnose  # a passing run never pays for this import

        with np.errstate(all="ignore"):
            findings = diagnose(comparison, result.wrong_by_chunk, make_context())
    return TensorJudgement(
        name=comparison.target.name,
        role=role,
        file=dumped.label,
        result=result,
        findings=findings,
        reading_doubt=dumped.note if result.failure else "",
    )
