"""The commands. Each imports what it needs when it runs, so that `--help` loads no NumPy."""

import io
import os
import sys
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Any

import click

from npuverify.cli.options import REPORTS
from npuverify.cli.reporting import STATUS, write_error_reports
from npuverify.core import progress
from npuverify.core.errors import EXPECTED, describe
from npuverify.core.version import VERSION
from npuverify.report.files import remove_earlier_report
from npuverify.report.terminal import Bars, complain

MODULES = {
    "goldens": ("gen", "plan", "emulate"),
    "dumps": ("compare", "diff", "replay", "inspect"),
    **{command: (command,) for command in ("gate", "hunt", "cover", "audit", "shrink")},
    "authoring": ("init", "import", "ops", "conform"),
}
COMMANDS = {command: module for module, commands in MODULES.items() for command in commands}
INTERRUPTED = 130


class Commands(click.Group):
    """Status 1 means a mismatch or a hazard and nothing else, so every other way of ending is mapped here."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        return getattr(import_module(f"npuverify.cli.{COMMANDS[cmd_name]}"), name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """This runs before anything can go wrong, so no way of ending leaves an earlier pass to be read."""
        ctx.meta["named reports"] = _reports_named_in(args)
        for kind, path in ctx.meta["named reports"].items():
            remove_earlier_report(path, kind)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        status = STATUS["error"]
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except EXPECTED as error:
            reason = describe(error)
            status = getattr(error, "status", STATUS["error"])
        except KeyboardInterrupt:
            reason = "interrupted"
            status = INTERRUPTED
        except Exception:
            import traceback

            reason = f"This is a fault in npuverify itself.\n{traceback.format_exc()}"
        complain(f"error: {reason}")
        if ctx.meta["named reports"]:
            write_error_reports(ctx.meta["named reports"], reason)
        raise click.exceptions.Exit(status)


def _reports_named_in(arguments: list[str]) -> dict[str, Path]:
    """This does not parse the command line, so it works for one that has a mistake in it too."""
    arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if "--help" in arguments or "-h" in arguments:
        return {}
    named = {}
    for argument, following in zip(arguments, [*arguments[1:], ""]):
        option, equals, value = argument.partition("=")
        if option.startswith("--") and option[2:] in REPORTS:
            named[option[2:]] = Path(value if equals else following)
    return named


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="npuverify")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Goldens, tiling emulation and verdicts for Ascend NPU kernels.

    Exit status: 0 all passed, 1 a mismatch or an error-level hazard, 2 could not judge.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # npuverify runs threads of its own around BLAS calls
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then takes huge pages for large tensors, as NumPy does
    if isinstance(sys.stdout, io.TextIOWrapper):  # a caller may have redirected it
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout.isatty():
        bars = Bars()
        progress.watcher.set(bars)
        ctx.call_on_close(bars.close)
