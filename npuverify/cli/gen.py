from pathlib import Path
from typing import Any

import click

from npuverify.cli import options
from npuverify.core.pytorch import without_device_plugins


@click.command()
@options.cases
@click.option(
    "-o", "--output", type=options.FOLDER, required=True, help="Each case goes to a folder of its name in here."
)
@options.dense_maps
@options.json_file
@without_device_plugins()
def gen(
    *,
    paths: tuple[Path, ...],
    names: tuple[str, ...],
    tags: tuple[str, ...],
    output: Path,
    dense_maps: bool,
    json_file: Path | None,
) -> None:
    """Write a golden bundle for each case. CASES are YAML files, or folders of them."""
    from npuverify.cases.suite import load_suite
    from npuverify.core import progress
    from npuverify.report.terminal import show
    from npuverify.report.wording.generated import generated_json, generated_lines
    from npuverify.run.generate.build import check_room, generate_into

    cases = load_suite(paths, names, tags).chosen
    check_room(cases, output)
    reported: list[dict[str, Any]] = []
    for case in progress.track(cases, len(cases), "cases"):
        generated = generate_into(case, output / case.name, dense_maps=dense_maps)
        show(generated_lines(generated))
        reported.append(generated_json(generated))
    if json_file:
        from npuverify.cli.reporting import write_json

        write_json(json_file, {"cases": reported})
