from pathlib import Path

import click

from npuverify.cli import options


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
    from npuverify.cli.reporting import write_json
    from npuverify.core import progress
    from npuverify.core.errors import InputError
    from npuverify.emulator.faults import Fault
    from npuverify.report.terminal import complain, say
    from npuverify.run.emulation import clear_for_emulation
    from npuverify.run.emulation import emulate as run

    injected = Fault.parse(fault) if fault else None
    with_fault = f", with fault {injected}" if injected else ""
    bundles = find_bundles(golden)
    reported = []
    status = 0
    for path in progress.track(bundles, len(bundles), "cases"):
        folder = output if path == golden else output / path.name
        try:
            bundle = open_bundle(path)
            clear_for_emulation(folder, bundle.outputs)  # If the run is refused, no earlier one may pass in its place.
            run(bundle, order=order, fault=injected).write(folder)
            say(f"wrote {folder} (emulated on a CPU{with_fault})")
            reported.append({"name": bundle.name, "path": str(folder), "error": None})
        except InputError as error:
            complain(f"error: {error}")
            reported.append({"name": path.name, "path": None, "error": str(error)})
            status = max(status, error.status)
    write_json(json_file, {"cases": reported})
    raise click.exceptions.Exit(status)
