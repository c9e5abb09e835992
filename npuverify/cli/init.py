import os
from pathlib import Path

import click

from npuverify.cli import options


@click.command()
@click.argument("op")
@click.option("-o", "--output", type=options.PATH, help="The file to write, OP.yaml by default; - prints it.")
def init(op: str, output: Path | None) -> None:
    """Write a starter case for operator OP."""
    from npuverify.base.errors import InputError
    from npuverify.base.files import write_text
    from npuverify.case.starter import example_case, starter_yaml
    from npuverify.operators.registry import is_path
    from npuverify.report.terminal import say

    case, output = example_case(op), output or Path()
    if output == Path("-"):
        return click.echo(starter_yaml(case, op), nl=False)
    file = output / f"{case.operator.name}.yaml" if output.is_dir() or not output.suffix else output
    if file.exists():
        raise InputError(f"{file}: exists, and is left alone. Choose another -o")
    write_text(file, starter_yaml(case, os.path.relpath(case.op, file.resolve().parent) if is_path(op) else op))
    return say(f"wrote {file}. Next: npuverify gate {file}")
