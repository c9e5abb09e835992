from pathlib import Path

import click

from npuverify.cli import options
from npuverify.core.pytorch import without_device_plugins


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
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
    from npuverify.cli.reporting import STATUS, write_json
    from npuverify.core import progress
    from npuverify.importers.importing import importer
    from npuverify.importers.sources import find_sources
    from npuverify.report.terminal import complain, show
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
