"""What comparing one tensor finds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, field

from npuverify.comparison.caveats import Caveat, NothingCompared, caveats_of
from npuverify.comparison.elements import Comparison
from npuverify.comparison.failures import Failure
from npuverify.comparison.scan import scan
from npuverify.comparison.statistics import Element, Statistics
from npuverify.core.errors import InputError
from npuverify.core.target import BoundMethod, Grade
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance


class TensorResult(Struct, frozen=True, kw_only=True):
    spec: Spec
    tolerance: Tolerance  # as it was applied
    method: BoundMethod
    failure: Failure | None = None
    compared: int = 0
    mismatches: int = 0
    worst: Element | None = None
    statistics: Statistics = field(default_factory=Statistics)
    caveats: tuple[Caveat, ...] = ()
    wrong_by_chunk: Sequence[int] = ()
    grade: Grade | None = None  # of a tensor that passes under rule bound


def compare_tensor(comparison: Comparison, *, with_caveats: bool = True, has_bound: bool = True) -> TensorResult:
    """`has_bound` is false for two loose files."""
    target = comparison.target
    if not target.spec.size:
        return TensorResult(
            spec=target.spec, tolerance=comparison.tolerance, method=target.method, caveats=(NothingCompared(),)
        )
    found = scan(comparison)
    if found.sums.unbounded and not found.failure:
        raise InputError(
            f"{target.name} cannot be judged: {found.sums.unbounded:,} of its elements have no finite bound, as when "
            "their terms overflow. Accepted: smaller inputs, or another rule"
        )
    return TensorResult(
        spec=target.spec,
        tolerance=comparison.tolerance,
        method=target.method,
        failure=found.failure,
        compared=found.sums.judged - found.sums.unbounded,
        mismatches=found.sums.wrong,
        worst=found.worst,
        statistics=found.statistics,
        caveats=tuple(caveats_of(comparison, found, has_bound=has_bound)) if with_caveats else (),
        wrong_by_chunk=found.wrong_by_chunk,
    )


def grade_of(comparison: Comparison) -> Grade | None:
    """For a tensor that passes."""
    target = comparison.target
    if comparison.tolerance.rule != "bound" and not comparison.has_integers:
        return None
    if target.strict_bound is None and target.own is None:
        return "float32"
    strict = replace(target, bound=target.strict_bound or target.bound, own=None)
    under_float32 = Comparison(comparison.actual, strict, comparison.tolerance)
    with np.errstate(all="ignore"):
        is_off = any(under_float32.examine(span).wrong.any() for span in under_float32.chunks())
    return "as_written" if is_off else "float32"
