"""Verdicts on arrays in memory."""

import warnings
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from npuverify.bundle.model import Bundle
from npuverify.core.errors import InputError
from npuverify.core.source import ArraySource
from npuverify.core.tolerance import Tolerance
from npuverify.dumps import DumpedTensor
from npuverify.report.text import case_text, warnings_of
from npuverify.report.verdict import CaseVerdict
from npuverify.report.wording.judgement import verdict_of
from npuverify.run.judge.arrays import as_array, check_are_apart, dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.files import thirds_on_disk
from npuverify.run.judge.judgement import JudgeOptions, tolerances_of
from npuverify.run.judge.pair import judge_pair
from npuverify.tiling.split import parse_splits

IN_MEMORY = "an array"  # stands for the path of a third dump, so that a rule which does not use one refuses it


def compare(
    golden: Bundle,
    actual: Any,
    *,
    repeats: Sequence[Any] = (),
    split: Any = None,
    rule: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_bad: float | None = None,
    third: Any = None,
    level: str | None = None,
    saturate: bool | None = None,
) -> CaseVerdict:
    """Judge a kernel's results: one array, a sequence in output order, a dict by output name, or an `Emulation`.

    NaN matches NaN, an infinity the same infinity, and -0 matches +0. What cannot be judged raises InputError.

    repeats: the results of further launches, in the same form. If they disagree, that is a race.
    split: how the kernel shares its work among cores, as under `split` in a case.
    rule: replaces the case's pass rule. The settings below override the case's too.
    rtol, atol, max_bad: for rule `allclose`, which they imply. `max_bad` is the share of elements that may mismatch.
    third, level: for rule `cann-dual`. `third` is another implementation's results, or the path of its dump.
    saturate: whether the launch clamps an overflow to the largest value, and NaN to 0.
    """
    settings = {"rule": rule, "rtol": rtol, "atol": atol, "max_bad": max_bad, "level": level, "saturate": saturate}
    return _verdict(golden, actual, repeats, split, third, settings, grades=True)


def assert_matches(
    golden: Bundle,
    actual: Any,
    *,
    repeats: Sequence[Any] = (),
    split: Any = None,
    rule: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_bad: float | None = None,
    third: Any = None,
    level: str | None = None,
    saturate: bool | None = None,
) -> None:
    """Judge as `compare` does. Unless the results pass, raise an AssertionError that holds the diagnosis.

    The warnings of a pass go to `warnings.warn`.
    """
    __tracebackhide__ = True
    settings = {"rule": rule, "rtol": rtol, "atol": atol, "max_bad": max_bad, "level": level, "saturate": saturate}
    verdict = _verdict(golden, actual, repeats, split, third, settings, grades=False)
    if not verdict.passed:
        raise AssertionError(case_text(verdict))
    for warning in warnings_of(verdict):
        warnings.warn(warning, stacklevel=2)


def diff(
    actual: Any,
    expected: Any,
    *,
    split: Any = None,
    rule: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_bad: float | None = None,
    third: Any = None,
    level: str | None = None,
    saturate: bool | None = None,
) -> CaseVerdict:
    """Judge one array against another, with no case. The keywords are those of `compare`; `third` is an array.

    The default rule is `allclose`, with the limits of torch.testing. If either side holds integers, it is exact.
    """
    tolerance = Tolerance("allclose").overridden(
        rule=rule,
        rtol=rtol,
        atol=atol,
        max_bad=max_bad,
        third=None if third is None else IN_MEMORY,
        level=level,
        saturate=saturate,
    )
    judgement = judge_pair(
        _side("actual", actual),
        _side("expected", expected),
        tolerance,
        third=None if third is None else _side("third", third),
        split=None if split is None else parse_splits(split),
    )
    return verdict_of(judgement)


def _verdict(
    golden: Bundle,
    actual: Any,
    repeats: Sequence[Any],
    split: Any,
    third: Any,
    settings: dict[str, Any],
    *,
    grades: bool,
) -> CaseVerdict:
    if not isinstance(golden, Bundle):
        raise InputError(f"golden is a {type(golden).__name__}. Accepted: what `generate` or `open_bundle` returns")
    if not isinstance(repeats, list | tuple):
        raise InputError(f"repeats is a {type(repeats).__name__}. Accepted: a list, with the results of each launch")
    is_in_memory = third is not None and not isinstance(third, str | PathLike)
    third_path = IN_MEMORY if is_in_memory else third and fspath(third)
    settings = {**settings, "third": third_path}
    tolerances_of(golden, settings)  # a wrong setting is the first thing to hear of
    options = JudgeOptions(settings=settings, split=None if split is None else parse_splits(split), grades=grades)
    check_are_apart([actual, *repeats])
    dumps = [dump_of(golden, actual, golden.given), *(dump_of(golden, results) for results in repeats)]
    if is_in_memory:
        thirds = {name: dumped.data for name, dumped in dump_of(golden, third).outputs.items()}
    else:
        thirds = thirds_on_disk(golden, dumps, options)
    return verdict_of(judge_case(golden, dumps, options, thirds))


def _side(name: str, tensor: Any) -> DumpedTensor:
    return DumpedTensor(name, Path(), ArraySource(as_array(tensor)))
