import shlex
from pathlib import Path

import click

from npuverify.cli import options

STANDARD_OUTPUT = Path("-")


@click.command()
@click.argument("op", required=False)
@click.option("--function", metavar="FILE.py:FUNCTION", help="Write a short suite for this function.")
@click.option("--operator", "name", metavar="NAME", help="Write a new operator of this name, and cases for it.")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="The file to write, OP.yaml by default; - prints it. With --operator, the folder, NAME by default.",
)
def init(op: str | None, function: str | None, name: str | None, output: Path | None) -> None:
    """Write a case or an operator to start from.

    Name an operator as OP, or give --function or --operator.
    """
    if [op, function, name].count(None) != 2:
        raise click.UsageError(
            "Give either OP, for a starter case, or --function FILE.py:FUNCTION, or --operator NAME. "
            "`npuverify ops` lists each OP."
        )
    if name is not None:
        _write_operator(name, output or Path(name))
    else:
        _write_case(op or function or "", output or Path())


def _write_case(op: str, output: Path) -> None:
    from npuverify.cases.starter import example_case, starter_yaml
    from npuverify.core.files import write_text
    from npuverify.hunting.starter import starter_suite
    from npuverify.operators.registry import find_operator
    from npuverify.operators.starter import check_absent
    from npuverify.operators.user_code import anchored, relative_to
    from npuverify.report.terminal import say

    operator = find_operator(anchored(op, Path()))

    def case_file(op_in_file: str) -> str:
        if operator.is_function:
            return starter_suite(operator.made_from, anchored(op, Path()), op_in_file, operator.name)
        return starter_yaml(example_case(op), op_in_file)

    if output == STANDARD_OUTPUT:
        click.echo(case_file(op), nl=False)
        return
    is_folder = output.is_dir() or not output.suffix
    file = output / f"{operator.name}.yaml" if is_folder else output
    check_absent(file)
    write_text(file, case_file(relative_to(anchored(op, Path()), file.parent)))
    command = "gate" if operator.emulator else "gen -o golden"
    say(f"wrote {file}. Next: npuverify {command} {shlex.quote(str(file))}")


def _write_operator(name: str, folder: Path) -> None:
    from npuverify.core.errors import InputError
    from npuverify.operators.starter import write_operator
    from npuverify.report.terminal import say

    if folder == STANDARD_OUTPUT or folder.is_file():
        raise InputError(f"-o is {folder}, and an operator is two files. Accepted: a folder")
    files = write_operator(name, folder)
    say(f"wrote {' and '.join(map(str, files))}. Next: npuverify gate {shlex.quote(str(folder))}")
