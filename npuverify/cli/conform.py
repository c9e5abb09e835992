from pathlib import Path

import click

from npuverify.cli import options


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
    from npuverify.cli.reporting import write_json
    from npuverify.core import words
    from npuverify.explore.conformance import conformance, example_cases
    from npuverify.report.terminal import STYLES, say, show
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
    raise click.exceptions.Exit(1 if failed else 0)


def _names_an_operator(subject: str) -> bool:
    from npuverify.operators.registry import operator_names
    from npuverify.operators.user_code import is_path

    if is_path(subject) or subject in operator_names():
        return True
    return subject.isidentifier() and not Path(subject).exists()
