from pathlib import Path

import click

from npuverify.cli import options


@click.command()
@click.argument("names", metavar="[OP]...", nargs=-1)
@options.json_file
def ops(names: tuple[str, ...], json_file: Path | None) -> None:
    """List the operators and their keys. OP may also be the path of a .py file, which is then run."""
    from npuverify.cases.starter import overview_of
    from npuverify.cli.reporting import write_json
    from npuverify.operators.registry import operator_names
    from npuverify.report.terminal import say, show
    from npuverify.report.wording.operators import overview_json, overview_lines

    overviews = [overview_of(name) for name in names or operator_names()]
    for overview in overviews:
        operator = overview.operator
        show([[(operator.name, "bold"), (f"  {operator.summary}", "")]])
        for line in overview_lines(overview):
            say(line)
    write_json(json_file, {"operators": [overview_json(overview) for overview in overviews]})
