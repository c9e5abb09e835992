from pathlib import Path
from typing import Any

import click

from npuverify.cli import options


@click.command()
@options.cases
@options.tolerance
@options.json_file
def audit(
    paths: tuple[Path, ...],
    names: tuple[str, ...],
    tags: tuple[str, ...],
    settings: dict[str, Any],
    json_file: Path | None,
) -> None:
    """Score a suite by the injected bugs that it catches.

    The bugs are injected into the emulator, or into the steps of a function; no device is run.
    The exit status is 0 only at 100%.
    """
    from npuverify.cases.suite import load_suite
    from npuverify.cli.reporting import write_json
    from npuverify.explore import audit as auditing
    from npuverify.report.terminal import say
    from npuverify.report.wording.audit import audit_lines, audits_json

    audits = []
    for of_operator in auditing.audit(load_suite(paths, names, tags).chosen, settings):
        say("\n".join(audit_lines(of_operator)))
        audits.append(of_operator)
    score = auditing.score(audits)
    where = "on the emulator" if all(one.coverage for one in audits) else "with no device"
    say(f"score {score}%, {where}", "bold green" if score == 100 else "bold red")
    write_json(json_file, audits_json(audits))
    raise click.exceptions.Exit(0 if score == 100 else 1)
