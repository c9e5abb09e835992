"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
NOT_REPORTS = (".yaml", ".yml", ".py", ".bin", ".npy", ".npz", ".h5", ".hdf5", ".pt", ".pth")
FOLDER = click.Path(path_type=Path, file_okay=False)
REPORTS = {"json": "JSON", "junit": "JUnit XML", "markdown": "Markdown", "html": "one self-contained HTML page"}


class ReportFile(click.Path):
    """`--junit cases/*.yaml`, with the report's name forgotten, must not cost a case file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = FILE.convert(value, param, ctx)
        assert isinstance(path, Path)
        if path.exists() and (path.suffix.lower() in NOT_REPORTS or path.name == "manifest.json"):
            self.fail(f"{path} exists and is not a report, so it is left alone. Name the report to write", param, ctx)
        if blocker := next((parent for parent in path.parents if parent.is_file()), None):
            self.fail(f"cannot write {path}: {blocker} is a file", param, ctx)
        return path


REPORT = ReportFile(dir_okay=False)


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _into(group: str) -> dict[str, Any]:
    """Collects an option, if it is given, in a dict that the command receives as `group`, and `ctx.meta` shares."""

    def collect(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        collected = ctx.params[group] = ctx.meta.setdefault(group, {})
        collected.update({} if value is None else {option.name: value})

    return {"expose_value": False, "callback": collect}


def _note_json(ctx: click.Context, option: click.Parameter, file: Path | None) -> Path | None:
    ctx.meta["reports"] = {"json": file} if file else {}
    return file


def _mapping(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Path]:
    mapping = {tensor: Path(file) for tensor, _, file in (pair.partition("=") for pair in pairs) if tensor and file}
    if len(mapping) < len(pairs):
        raise click.BadParameter(f"cannot use {', '.join(pairs)}. Accepted: TENSOR=FILE, once for each tensor")
    return mapping


cases = stacked(
    click.argument("paths", metavar="CASES...", nargs=-1, required=True, type=PATH),
    click.option(
        "-k", "--name", "names", multiple=True, metavar="PATTERN", help="Only cases with this name; * is a wildcard."
    ),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only cases with this tag."),
)
mapping = click.option(
    "--map",
    "mapping",
    multiple=True,
    metavar="TENSOR=FILE",
    callback=_mapping,
    help="Name a tensor's file in the dump.",
)
json_file = click.option("--json", "json_file", type=REPORT, callback=_note_json, help="Also write the report as JSON.")
reports = stacked(
    *(
        click.option(f"--{name}", type=REPORT, help=f"Also write the report as {form}.", **_into("reports"))
        for name, form in REPORTS.items()
    )
)
tolerance = stacked(
    click.option(
        "--rule",
        metavar="RULE",
        help="bound, exact, allclose, torch, cann-mixed-v1, cann-mixed-v2, cann-mere-mare or cann-dual.",
        **_into("settings"),
    ),
    click.option("--rtol", type=float, help="For allclose.", **_into("settings")),
    click.option("--atol", type=float, help="For allclose.", **_into("settings")),
    click.option(
        "--max-bad", type=float, help="For allclose: the share of elements that may mismatch.", **_into("settings")
    ),
    click.option("--third", metavar="PATH", help="For cann-dual: another implementation's dump.", **_into("settings")),
    click.option("--level", metavar="L0|L1|L2", help="For cann-dual; L1 by default.", **_into("settings")),
)
