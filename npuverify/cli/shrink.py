from pathlib import Path
from typing import Any

import click

from npuverify.cli import INTERRUPTED, options


@click.command()
@click.argument("path", metavar="CASE", type=options.PATH)
@options.launcher
@click.option("-k", "--name", metavar="NAME", help="Which case, if the file holds several.")
@click.option("--budget", default=40, show_default=True, type=options.COUNT, help="The most launches to make.")
@options.mapping
@options.tolerance
@options.dense_maps
@click.option("-o", "--output", type=options.FILE, help="The case file to write; NAME_shrunk.yaml by default.")
@options.json_file
def shrink(
    *,
    path: Path,
    launching: dict[str, Any],
    name: str | None,
    budget: int,
    mapping: dict[str, Path],
    settings: dict[str, Any],
    dense_maps: bool,
    output: Path | None,
    json_file: Path | None,
) -> None:
    """Reduce a failing case to a small one that fails the same way. It needs --run or --call.

    After Ctrl-C, or when the budget runs out, the smallest so far is written.
    """
    from npuverify.cases.suite import load_case
    from npuverify.cases.write import write_stamped
    from npuverify.cli.reporting import write_json
    from npuverify.explore import shrink as shrinking
    from npuverify.report.terminal import say
    from npuverify.report.wording.shrink import attempt_text, shrunk_json, shrunk_lines
    from npuverify.run.judge.judgement import JudgeOptions
    from npuverify.run.launchers.choice import chosen_launcher

    if "run" not in launching and "call" not in launching:
        raise click.UsageError("Missing option '--run' or '--call'.")
    case = load_case(path, name)
    output = shrinking.destination(case, path, output)
    with chosen_launcher(**launching) as launcher:
        shrunk = shrinking.shrink(
            case,
            launcher,
            budget,
            judging=JudgeOptions(settings=settings, mapping=mapping),
            dense_maps=dense_maps,
            on_attempt=lambda attempt: say(attempt_text(attempt)),
        )
    write_stamped(output, "shrink", [shrunk.case], shrunk_lines(shrunk))
    say("\n".join([*shrunk_lines(shrunk), f"Written to {output}"]), "bold")
    write_json(json_file, shrunk_json(shrunk))
    raise click.exceptions.Exit(INTERRUPTED if shrunk.ending == "interrupted" else 0)
