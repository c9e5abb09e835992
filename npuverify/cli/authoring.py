"""The commands for writing cases and operators: `init`, `import`, `ops` and `conform`."""

import shlex
from pathlib import Path

import click

from npuverify.cli import options
from npuverify.cli.reporting import STATUS, write_json
from npuverify.core import progress, words
from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.core.pytorch import without_device_plugins
from npuverify.report.terminal import STYLES, complain, say, show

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


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.PATH)
@click.option("-o", "--output", type=options.FOLDER, required=True, help="The case files go in here.")
@click.option("--run-code", is_flag=True, help="Use executors, goldens and models. They are run with your rights.")
@click.option(
    "--max-elements",
    type=options.COUNT,
    metavar="N",
    help="Leave out the cases with a larger tensor. A KernelBench problem is made smaller instead.",
)
@options.json_file
@without_device_plugins()
def import_(
    *, paths: tuple[Path, ...], output: Path, run_code: bool, max_elements: int | None, json_file: Path | None
) -> None:
    """Write case files from the suites of ATK, TTK, cann-bench and KernelBench. A PATH may be a whole repository."""
    from npuverify.importers.importing import importer
    from npuverify.importers.sources import find_sources
    from npuverify.report.wording.imported import imported_json, source_lines, total_lines

    sources = find_sources(paths)
    results = []
    with importer(output, run_code=run_code, max_elements=max_elements) as running:
        for source in progress.track(sources, len(sources), "files"):
            results.append(running.import_source(source))
            show(source_lines(results[-1]))
    show(total_lines(results))
    write_json(json_file, imported_json(results))
    problems = [result.refusal for result in results if result.refusal]
    if not any(result.was_read for result in results):
        problems.append("no file could be read")
    for problem in problems:
        complain(f"error: {problem}")
    if problems:
        raise click.exceptions.Exit(STATUS["error"])


@click.command()
@click.argument("names", metavar="[OP]...", nargs=-1)
@options.json_file
def ops(names: tuple[str, ...], json_file: Path | None) -> None:
    """List the operators and their keys. OP may also be the path of a .py file, which is then run."""
    from npuverify.cases.starter import overview_of
    from npuverify.operators.registry import operator_names
    from npuverify.report.wording.operators import overview_json, overview_lines

    overviews = [overview_of(name) for name in names or operator_names()]
    for overview in overviews:
        show(overview_lines(overview))
    write_json(json_file, {"operators": [overview_json(overview) for overview in overviews]})


@click.command()
@click.argument("subjects", metavar="OP|CASES...", nargs=-1, required=True)
@options.json_file
def conform(subjects: tuple[str, ...], json_file: Path | None) -> None:
    """Check an operator itself, and not a kernel.

    It checks the declarations, determinism, the bound and the hazards, and holds the emulator against the reference.

    OP is a name, or the path of a .py file, which is then run; its example shape is checked in every dtype.
    CASES are case files or folders of them. A function is checked through its cases.
    """
    from npuverify.cases.suite import load_cases
    from npuverify.explore.conformance import conformance, example_cases
    from npuverify.report.wording.operators import conformance_json, conformance_lines

    cases = []
    for subject in subjects:
        cases += example_cases(subject) if _names_an_operator(subject) else load_cases(subject)
    reported = []
    for case in cases:
        checks = list(conformance(case))
        show(conformance_lines(case.name, checks))
        reported.append(conformance_json(case.name, checks))
    failed = sum(entry["verdict"] == "fail" for entry in reported)
    verdict = "fail" if failed else "pass"
    say(f"{words.count(len(cases), 'case')}: {len(cases) - failed:,} passed, {failed:,} failed", STYLES[verdict])
    write_json(json_file, {"verdict": verdict, "cases": reported})
    raise click.exceptions.Exit(STATUS[verdict])


def _write_case(op: str, output: Path) -> None:
    from npuverify.cases.starter import example_case, starter_yaml
    from npuverify.hunting.starter import starter_suite
    from npuverify.operators.registry import find_operator
    from npuverify.operators.starter import check_absent
    from npuverify.operators.user_code import anchored, relative_to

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
    from npuverify.operators.starter import write_operator

    if folder == STANDARD_OUTPUT or folder.is_file():
        raise InputError(f"-o is {folder}, and an operator is two files. Accepted: a folder")
    files = write_operator(name, folder)
    say(f"wrote {' and '.join(map(str, files))}. Next: npuverify gate {shlex.quote(str(folder))}")


def _names_an_operator(subject: str) -> bool:
    from npuverify.operators.registry import operator_names
    from npuverify.operators.user_code import is_path

    if is_path(subject) or subject in operator_names():
        return True
    return subject.isidentifier() and not Path(subject).exists()
