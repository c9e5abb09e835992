from pathlib import Path

import click

from npuverify.cli import options


@click.command()
@click.argument("op")
@click.option("-o", "--output", required=True, type=options.FILE, help="The case file to write.")
@click.option("--platform", metavar="CHIP", help="The chip to plan for; that of a case file by default.")
@options.json_file
def cover(op: str, output: Path, platform: str | None, json_file: Path | None) -> None:
    """Write a small suite that reaches every tiling branch.

    OP is an operator's name, or the path of its .py file.
    """
    from npuverify.cases.write import check_stamp, write_stamped
    from npuverify.cli.reporting import write_json
    from npuverify.explore import cover as covering
    from npuverify.report.terminal import say
    from npuverify.report.wording.coverage import cover_json, cover_lines
    from npuverify.tiling.platforms import DEFAULT_PLATFORM

    check_stamp(output, "cover")
    suite = covering.cover(op, platform or DEFAULT_PLATFORM)
    summary, *details = cover_lines(suite)
    write_stamped(output, "cover", suite.cases, [summary, *details])
    say("\n".join(details))
    say(f"{summary}. Written to {output}", "bold")
    write_json(json_file, cover_json(suite))
    raise click.exceptions.Exit(1 if suite.missed else 0)
