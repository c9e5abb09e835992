from pathlib import Path
from typing import Any

import click

from npuverify.cli import options


@click.command()
@click.argument("path", metavar="FILE", type=options.PATH)
@click.option("--dtype", help="Of a raw file.")
@click.option("--shape", callback=options.parse_shape, help="Of a raw file, such as 2,8,128.")
@options.tiling_header
@click.option(
    "--export", type=options.FOLDER, help="Save each tensor in this folder as .npy, widened if NumPy lacks its dtype."
)
@options.json_file
def inspect(
    *,
    path: Path,
    dtype: str | None,
    shape: tuple[int, ...] | None,
    header: Any,
    export: Path | None,
    json_file: Path | None,
) -> None:
    """List what a dump or a bundle holds. A bundle's checksums are verified. Of msprobe's, the calls are listed."""
    from npuverify.cli.reporting import write_json
    from npuverify.core import words
    from npuverify.core.errors import InputError
    from npuverify.dumps import msprobe
    from npuverify.explore.contents import contents_of, export_tensors
    from npuverify.report.terminal import say, show
    from npuverify.report.wording.contents import contents_json, contents_lines, listing_json, listing_lines

    if msprobe.is_dump(path):
        if dtype or shape or header or export:
            raise InputError(f"{path}: is a dump of msprobe. Accepted with these options: a file in {msprobe.TENSORS}")
        report = listing_json(path)
        show(listing_lines(report))
        write_json(json_file, report)
        return
    contents = contents_of(path, dtype=dtype, shape=shape, header=header)
    report = contents_json(path, contents)
    show(contents_lines(report))
    if export:
        say(f"exported {words.count(export_tensors(contents, export), 'tensor')} to {export}")
    write_json(json_file, report)
