"""Judging two loose tensors, with no case."""

from dataclasses import replace
from functools import partial
from math import sqrt
from pathlib import Path

import numpy as np

from npuverify.comparison.elements import Comparison
from npuverify.comparison.rules import Allclose
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, float_format
from npuverify.core.errors import InputError
from npuverify.core.source import chunks_of
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.dumps import DumpedTensor
from npuverify.dumps.convert import check_same_order
from npuverify.run.judge.files import check_distinct
from npuverify.run.judge.judgement import Judgement
from npuverify.run.judge.tensor import check_shows_work, judge_tensor, plain_context
from npuverify.tiling.split import UserSplit, plan_of_splits

SMALL_ATOL = 0.01  # of the RMS of the expected values


def judge_pair(
    actual: DumpedTensor,
    expected: DumpedTensor,
    tolerance: Tolerance,
    *,
    dtype: str | None = None,
    third: DumpedTensor | None = None,
    split: tuple[UserSplit, ...] | None = None,
) -> Judgement:
    """`dtype` is the precision to judge at, if `actual` was saved wider."""
    if tolerance.rule == "bound":
        raise InputError(
            "rule bound needs a case, whose reference gives the bound. Use `npuverify compare`, or another --rule"
        )
    _check_comparable(actual, expected, "the expected")
    if third:
        _check_comparable(actual, third, "the third implementation's")
    name = Path(actual.label).name
    if not actual.data.size:
        raise InputError(f"{name} has no elements, so nothing can be compared")
    shape = max(expected.data.shape, actual.data.shape, key=len) or (1,)
    target = Target(name, Spec(_precision(actual, dtype), shape), expected.data)
    plan = plan_of_splits(split or (), {name: target.spec}, {})
    comparison = Comparison(actual.data, target, _for_small_values(tolerance, target), third.data if third else None)
    tensor = judge_tensor(comparison, actual, partial(plain_context, plan), has_bound=False)
    if tensor.passed:
        check_shows_work([(comparison, tensor.result)])
    return Judgement(name=name, tensors=[tensor], plan=plan)


def _for_small_values(tolerance: Tolerance, target: Target) -> Tolerance:
    """The default atol suits values near 1. It would let a zero pass for most of a long softmax."""
    default = Allclose.DEFAULTS.get(target.spec.dtype)
    if tolerance.rule != "allclose" or tolerance.atol is not None or default is None:
        return tolerance
    enough = (default.atol / SMALL_ATOL) ** 2 * target.spec.size
    squares = 0.0
    for chunk in chunks_of(target.value):
        sizes = np.abs(widened(chunk)).astype(np.float64, copy=False)
        squares += float(np.square(sizes[np.isfinite(sizes)].clip(max=1e100)).sum())
        if squares >= enough:
            return tolerance
    if not squares:
        return tolerance
    kind = float_format(target.spec.dtype)
    atol = max(SMALL_ATOL * sqrt(squares / target.spec.size), 2 * kind.unit * kind.smallest_normal)
    return replace(tolerance, atol=float(f"{atol:.1g}"))


def _check_comparable(actual: DumpedTensor, other: DumpedTensor, whose: str) -> None:
    if _entry_name(actual) == _entry_name(other):
        check_distinct(actual.file, other.file, whose)
    if actual.data.size != other.data.size:
        sizes = f"{actual.label} has {actual.data.size:,} elements, and {other.label} has {other.data.size:,}"
        raise InputError(f"{sizes}. Check the dtypes; if a raw file is padded, give --shape")
    check_same_order(actual.label, actual.data.shape, other.data.shape)
    if actual.type.is_complex != other.type.is_complex:
        dtypes = f"{actual.label} holds {actual.type.name}, and {other.label} holds {other.type.name}"
        raise InputError(f"{dtypes}. Accepted: two complex tensors, or two real ones")


def _entry_name(dumped: DumpedTensor) -> str:
    return dumped.label.removeprefix(str(dumped.file))


def _precision(actual: DumpedTensor, stated: str | None) -> str:
    own = actual.type
    asked = dtype_of(stated or own.name)
    is_narrower = asked.is_float and own.is_float and asked.bits < own.bits
    return asked.name if is_narrower else own.name
