from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from npuverify.cli import INTERRUPTED, options

DEFAULT_TIMEOUT = 120.0  # seconds. Without one, a hang would end the hunt


@click.command()
@click.argument("path", metavar="CASE", type=options.PATH)
@options.launcher
@click.option("-k", "--name", metavar="NAME", help="Which case is the example. Default: the file's first.")
@click.option("--budget", default=200, show_default=True, type=options.COUNT, help="Launches, shrinking aside.")
@click.option("--seed", default=0, type=click.IntRange(0), help="Another seed tries other data and other mixtures.")
@click.option("--device", metavar="DEVICE", help="Place the inputs there, such as npu, so that views reach the kernel.")
@click.option("--fixed", multiple=True, metavar="NAME", help="An input, attribute or axis that stays as it is.")
@click.option("--skip", multiple=True, metavar="TRIGGER", help="shape, values, arguments, layout, memory or state.")
@click.option("-o", "--output", type=options.FILE, help="Write the findings to this case file, for `gate`.")
@options.reports
def hunt(
    *,
    path: Path,
    launching: dict[str, Any],
    name: str | None,
    output: Path | None,
    reports: dict[str, Path],
    **how: Any,
) -> None:
    """From one example, find inputs that break a kernel. It needs --run or --call.

    A launch that takes over --timeout, 120 s by default, has hung. After Ctrl-C, what was found is still reported.
    """
    from npuverify.api.hunts import hunt_with
    from npuverify.cases.suite import load_case, load_cases
    from npuverify.cli.reporting import finish
    from npuverify.hunting.findings import check_destination, write_cases
    from npuverify.report.terminal import show
    from npuverify.report.text import case_lines
    from npuverify.run.launchers.choice import chosen_launcher

    if "run" not in launching and "call" not in launching:
        raise click.UsageError("Missing option '--run' or '--call'.")
    case, *others = [load_case(path, name)] if name else load_cases(path)
    if output:
        if output.exists() and output.samefile(path):
            raise click.UsageError(f"{output} holds the example, so it is left alone. Choose another -o")
        check_destination(output)
    launching.setdefault("timeout", DEFAULT_TIMEOUT)
    with chosen_launcher(**launching) as launcher:
        found = hunt_with(case, launcher, **how)
    suite = found.as_suite()
    notes = [f"The example was {case.name}, the first case of {path}. -k names another."] if others else []
    if output and found.findings:
        write_cases(output, [one.case for one in found.findings], [f"Found from the example {case.name}."])
        notes.append(f"Written to {output}, which `npuverify gate` replays with the same launcher.")
    for verdict in suite.cases:
        show(case_lines(verdict, brief=True))
    try:
        finish(replace(suite, notes=(*suite.notes, *notes)), reports)
    except click.exceptions.Exit as ending:
        raise click.exceptions.Exit(INTERRUPTED if found.is_interrupted else ending.exit_code) from None
