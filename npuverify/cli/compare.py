from pathlib import Path
from typing import Any

import click

from npuverify.cli import options


@click.command()
@click.argument("golden", type=options.PATH)
@click.argument("dumps", nargs=-1, required=True, type=options.PATH)
@options.mapping
@options.tolerance
@options.split
@options.tiling_header
@options.deterministic
@click.option(
    "--run-reference", is_flag=True, help="Let the diagnosis run the function or the file that the bundle names."
)
@options.reports
def compare(
    *,
    golden: Path,
    dumps: tuple[Path, ...],
    mapping: dict[str, Path],
    settings: dict[str, Any],
    split: Any,
    header: Any,
    deterministic: bool,
    run_reference: bool,
    reports: dict[str, Path],
) -> None:
    """Judge device dumps against goldens.

    GOLDEN is a bundle or its golden.h5, and each of DUMPS a folder or file from one launch; several are repeats.
    If GOLDEN is a folder of bundles, each of DUMPS holds a folder of the same name for every bundle.
    """
    from npuverify.cli.reporting import finish, of_dumps
    from npuverify.core.errors import InputError
    from npuverify.report.terminal import show
    from npuverify.report.text import case_lines
    from npuverify.report.verdict import CaseVerdict
    from npuverify.report.wording.judgement import verdict_of
    from npuverify.run.judge.files import Unjudged, judge_folders
    from npuverify.run.judge.judgement import JudgeOptions

    if deterministic and len(dumps) < 2:
        raise InputError("--deterministic needs the dumps of two launches or more")
    judging = JudgeOptions(
        settings=settings,
        mapping=mapping,
        split=split,
        header=header,
        deterministic=deterministic,
        may_run_reference=run_reference,
    )
    verdicts = []
    for found in judge_folders(golden, dumps, judging):
        if isinstance(found, Unjudged):
            verdicts.append(CaseVerdict(found.name, "error", summary=(found.message,)))
        else:
            verdicts.append(verdict_of(found))
        show(case_lines(verdicts[-1]))
    finish(of_dumps(verdicts), reports)
