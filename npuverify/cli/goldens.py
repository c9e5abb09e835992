"""The commands that need no dump: `gen`, `plan` and `emulate`."""

from pathlib import Path

import click

from npuverify.cli import options
from npuverify.cli.reporting import write_json
from npuverify.core import progress
from npuverify.core.errors import InputError
from npuverify.core.pytorch import without_device_plugins
from npuverify.report.terminal import complain, say, show

MAX_IN_FULL = 4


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
    from npuverify.report.wording.generated import generated_json, generated_lines
    from npuverify.run.generate.build import check_room, generate_into

    cases = load_suite(paths, names, tags).chosen
    check_room(cases, output)
    reported = []
    for case in progress.track(cases, len(cases), "cases"):
        generated = generate_into(case, output / case.name, dense_maps=dense_maps)
        show(generated_lines(generated))
        reported.append(generated_json(generated))
    write_json(json_file, {"cases": reported})


@click.command()
@options.cases
@click.option(
    "--full/--brief",
    default=None,
    help=f"Everything, or only keys and errors. Up to {MAX_IN_FULL} cases are shown in full.",
)
@options.json_file
def plan(
    paths: tuple[Path, ...], names: tuple[str, ...], tags: tuple[str, ...], full: bool | None, json_file: Path | None
) -> None:
    """Show the tiling, core split, memory maps and hazards. Only a function is run for this."""
    from npuverify.cases.hazards import hazards_of
    from npuverify.cases.suite import load_suite
    from npuverify.report.plans import plan_json, plan_lines

    cases = load_suite(paths, names, tags).chosen
    brief = len(cases) > MAX_IN_FULL if full is None else not full
    reported = []
    broken = 0
    for case in cases:
        planned = case.plan()
        hazards = hazards_of(case, warning_onsets=not brief or json_file is not None)
        show(plan_lines(case, planned, hazards, brief))
        if json_file:
            reported.append(plan_json(case, planned, hazards))
        broken += any(hazard.is_error for hazard in hazards)
    if len(cases) > 1:
        more = "; --full or -k NAME shows more" if brief else ""
        say(f"{len(cases):,} cases, {broken:,} with an error-level hazard{more}", "bold")
    write_json(json_file, {"cases": reported})
    raise click.exceptions.Exit(1 if broken else 0)


@click.command()
@click.argument("golden", type=options.PATH)
@click.option(
    "-o", "--output", type=options.FOLDER, required=True, help="The dump folder; for a folder of bundles, its parent."
)
@click.option("--order", type=click.IntRange(0), metavar="SEED", help="Run the cores in a shuffled order.")
@click.option(
    "--fault",
    metavar="KIND[:core=N,tile=M]",
    help="Inject a bug: skipped_core, dropped_tile, short_tile, shifted_offset, stale_buffer, missing_atomic, "
    "uncleared_output or half_precision.",
)
@options.json_file
def emulate(golden: Path, output: Path, order: int | None, fault: str | None, json_file: Path | None) -> None:
    """Run the plan on a CPU, and write dumps as a device would."""
    from npuverify.bundle.read import find_bundles, open_bundle
    from npuverify.emulator.faults import Fault
    from npuverify.run import emulation

    injected = Fault.parse(fault) if fault else None
    with_fault = f", with fault {injected}" if injected else ""
    bundles = find_bundles(golden)
    reported = []
    status = 0
    for path in progress.track(bundles, len(bundles), "cases"):
        folder = output if path == golden else output / path.name
        try:
            bundle = open_bundle(path)
            emulation.clear_for_emulation(folder, bundle.outputs)  # No earlier run may pass for one that is refused.
            emulation.emulate(bundle, order=order, fault=injected).write(folder)
            say(f"wrote {folder} (emulated on a CPU{with_fault})")
            reported.append({"name": bundle.name, "path": str(folder), "error": None})
        except InputError as error:
            complain(f"error: {error}")
            reported.append({"name": path.name, "path": None, "error": str(error)})
            status = max(status, error.status)
    write_json(json_file, {"cases": reported})
    raise click.exceptions.Exit(status)
