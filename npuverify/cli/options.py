"""Options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from npuverify.core.errors import InputError
from npuverify.report.files import is_replaceable

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)
COUNT = click.IntRange(1)
REPORTS = {"json": "JSON", "junit": "JUnit XML", "markdown": "Markdown", "html": "one self-contained HTML page"}
UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
SHAPE = re.compile(r"[\[(]? *[0-9]{1,18}([ ,x*]+[0-9]{1,18}){0,15}[ ,]*[\])]?")


class _ReportFile(click.ParamType):
    """`--junit cases/*.yaml`, with the report's name forgotten, must not cost a case file."""

    name = "file"

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = FILE.convert(value, param, ctx)
        assert isinstance(path, Path)
        if not is_replaceable(path, self.kind):
            problem = f"{path} exists and is not a report of this kind, so it is left alone. Name the report to write"
            self.fail(problem, param, ctx)
        for parent in path.parents:
            if parent.is_file():
                self.fail(f"cannot write {path}: {parent} is a file", param, ctx)
        named = ctx.meta.get("named reports", {}) if ctx else {}
        if any(other == path for kind, other in named.items() if kind != self.kind) and not path.is_relative_to("/dev"):
            self.fail(f"{path} is named for two reports. Accepted: a file for each", param, ctx)
        return path


def _stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _into(group: str, parse: Callable[[Any], Any] = lambda value: value) -> dict[str, Any]:
    """Collect an option, if it is given, in a dict that the command receives as `group`."""

    def collect(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        collected = ctx.params.setdefault(group, {})
        if value is not None:
            collected[option.name] = parse(value)

    return {"expose_value": False, "callback": collect}


def _parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:i?B)?", text, re.IGNORECASE)
    if not found or not float(found[1]):
        raise InputError(f"--memory is {text!r}. Accepted: a size such as 512M or 16G")
    return int(float(found[1]) * UNITS[found[2].upper()])


def parse_pairs(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    parsed = dict(pair.partition("=")[::2] for pair in pairs)
    if len(parsed) < len(pairs) or not all([*parsed, *parsed.values()]):
        raise click.BadParameter(f"cannot use {', '.join(pairs)}. Accepted: {option.metavar}, with each name once")
    return parsed


def _parse_mapping(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Path]:
    return {tensor: Path(file) for tensor, file in parse_pairs(ctx, option, pairs).items()}


def parse_shape(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not SHAPE.fullmatch(text):
        raise click.BadParameter(f"cannot use {text!r}. Accepted: extents such as 2,8,128 or 2x8x128")
    return tuple(int(extent) for extent in re.findall(r"[0-9]+", text))


def _parse_split(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    from npuverify.cases.document import parse_inline
    from npuverify.tiling.split import parse_splits

    try:
        return parse_splits(parse_inline(text))
    except InputError as error:
        raise InputError(f"--split: {error}") from None


def _read_header(ctx: click.Context, option: click.Parameter, reference: str | None) -> Any:
    if reference is None:
        return None
    from npuverify.tiling.headers.parse import read_header

    return read_header(reference)


cases = _stacked(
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
    callback=_parse_mapping,
    help="Name a tensor's file in the dump. For a tensor that is written in place, input.TENSOR is its input.",
)
split = click.option(
    "--split",
    metavar="SPLIT",
    callback=_parse_split,
    help="How your kernel shares its work among cores, such as '{axis: 0, cores: 8, tile: 4}'; or none.",
)
tiling_header = click.option(
    "--tiling-header",
    "header",
    metavar="FILE[:STRUCT]",
    callback=_read_header,
    help="The C++ header of your tiling struct. A dumped tiling.bin is then shown field by field.",
)
deterministic = click.option("--deterministic", is_flag=True, help="Fail unless the repeats are bit-identical.")
dense_maps = click.option("--dense-maps", is_flag=True, help="Also write the derived maps that are over 16 MB.")
launcher = _stacked(
    click.option(
        "--run",
        metavar="CMD",
        help="A command that runs the kernel. It may use {golden}, {out}, {slot}, {name}, {dtype}, "
        "{shape.NAME}, {attrs.NAME}.",
        **_into("launching"),
    ),
    click.option(
        "--layout",
        type=click.Choice(["bundle", "sample"]),
        help="With sample, CMD runs in a folder that has input/[input_]<tensor>.bin and an empty output/.",
        **_into("launching"),
    ),
    click.option(
        "--call",
        metavar="FILE.py:FUNCTION",
        help="A Python function that runs the kernel. It takes what the reference takes, and returns the outputs.",
        **_into("launching"),
    ),
    click.option("--timeout", type=float, metavar="SECONDS", help="For each launch.", **_into("launching")),
)
workers = _stacked(
    click.option("-j", "--jobs", type=COUNT, metavar="N", help="Work in N processes.", **_into("workers")),
    click.option(
        "--memory",
        metavar="SIZE",
        help="For the processes of -j together, such as 16G. Default: half of all.",
        **_into("workers", _parse_size),
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.", **_into("workers")),
    click.option("--shard", metavar="I/N", help="Only part I of N, counted from 1."),
)
json_file = click.option("--json", "json_file", type=_ReportFile("json"), help="Also write the report as JSON.")
reports = _stacked(
    *(
        click.option(f"--{kind}", type=_ReportFile(kind), help=f"Also write the report as {form}.", **_into("reports"))
        for kind, form in REPORTS.items()
    )
)
tolerance = _stacked(
    click.option(
        "--rule",
        metavar="RULE",
        help="bound, exact, allclose, torch, cann-mixed-v1, cann-mixed-v2, cann-mere-mare or cann-dual.",
        **_into("settings"),
    ),
    click.option("--rtol", type=float, help="For allclose: the relative tolerance.", **_into("settings")),
    click.option("--atol", type=float, help="For allclose: the absolute tolerance.", **_into("settings")),
    click.option(
        "--max-bad", type=float, help="For allclose: the share of elements that may mismatch.", **_into("settings")
    ),
    click.option("--third", metavar="PATH", help="For cann-dual: another implementation's dump.", **_into("settings")),
    click.option("--level", metavar="L0|L1|L2", help="For cann-dual; L1 by default.", **_into("settings")),
)
