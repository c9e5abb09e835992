from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from npuverify.cli import options


@click.command()
@click.argument("actual")
@click.argument("expected")
@click.option("--dtype", help="Of raw files. For a widened .npy, the precision to judge at.")
@click.option("--expected-dtype", help="Of a raw EXPECTED, if it differs.")
@click.option("--shape", callback=options.parse_shape, help="Such as 2,8,128. Without it, raw files are flat.")
@options.tolerance
@options.split
@options.reports
def diff(
    *,
    actual: str,
    expected: str,
    dtype: str | None,
    expected_dtype: str | None,
    shape: tuple[int, ...] | None,
    settings: dict[str, Any],
    split: Any,
    reports: dict[str, Path],
) -> None:
    """Compare two loose files or two folders, with no case. The default rule is allclose.

    Each is a FILE, a FILE:ENTRY or a FOLDER. Several tensors on both sides are paired by name.
    """
    from npuverify.cli.reporting import finish, of_dumps
    from npuverify.core.dtypes import canonical
    from npuverify.core.errors import InputError
    from npuverify.core.tolerance import Tolerance
    from npuverify.dumps.loose import loose_pair, loose_tensor, pairs_of
    from npuverify.models.differences import judge_pairs
    from npuverify.report.terminal import show
    from npuverify.report.text import case_lines
    from npuverify.report.verdict import CaseVerdict
    from npuverify.report.wording.judgement import verdict_of
    from npuverify.run.judge.pair import judge_pair

    tolerance = Tolerance("allclose").overridden(**settings)
    dtype = canonical(dtype) if dtype else None

    def judge(actual: Any, expected: Any) -> CaseVerdict:
        dumped, golden = loose_pair(actual, expected, dtype, expected_dtype, shape)
        third = loose_tensor(tolerance.third, dtype, shape) if tolerance.third else None
        return verdict_of(judge_pair(dumped, golden, tolerance, dtype=dtype, third=third, split=split))

    pairs = pairs_of(actual, expected)
    if pairs is None:
        verdict = judge(actual, expected)
        show(case_lines(verdict))
        finish(of_dumps([verdict]), reports)
    if tolerance.third:
        raise InputError("--third is one tensor. Accepted with it: one FILE or FILE:ENTRY on each side")
    verdicts, notes = judge_pairs(pairs, judge, lambda verdict: show(case_lines(verdict, brief=True)))
    suite = of_dumps(verdicts)
    finish(replace(suite, notes=(*suite.notes, *notes)), reports)
