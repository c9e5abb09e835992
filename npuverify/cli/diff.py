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
    """Compare two loose files, with no case. The default rule is allclose.

    Each is a FILE, or FILE:ENTRY where a file holds several tensors.
    """
    from npuverify.cli.reporting import finish, of_dumps
    from npuverify.core.dtypes import canonical
    from npuverify.core.tolerance import Tolerance
    from npuverify.dumps.loose import loose_pair, loose_tensor
    from npuverify.report.terminal import show
    from npuverify.report.text import case_lines
    from npuverify.report.wording.judgement import verdict_of
    from npuverify.run.judge.pair import judge_pair

    tolerance = Tolerance("allclose").overridden(**settings)
    dtype = canonical(dtype) if dtype else None
    dumped, golden = loose_pair(actual, expected, dtype, expected_dtype, shape)
    third = loose_tensor(tolerance.third, dtype, shape) if tolerance.third else None
    verdict = verdict_of(judge_pair(dumped, golden, tolerance, dtype=dtype, third=third, split=split))
    show(case_lines(verdict))
    finish(of_dumps([verdict]), reports)
