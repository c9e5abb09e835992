"""A command of the user's as a launcher. It runs without a shell."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from npuverify.bundle.model import TILING, Bundle
from npuverify.cases.model import Case
from npuverify.core.errors import InputError, choices
from npuverify.run.launchers import placeholders
from npuverify.run.launchers.interface import Launch, check_timeout
from npuverify.run.launchers.process import guarded_process, wait_for_success

Layout = Literal["bundle", "sample"]

QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""")
SHELL_SYNTAX = re.compile(r"[|&;<>]+|[`$\n]")
WITH_A_SHELL = """sh -c 'prog "$NPUVERIFY_GOLDEN" "$NPUVERIFY_OUT" && more'"""
SAMPLE_FOLDERS = ("input", "output")


@dataclass(frozen=True, kw_only=True)
class CommandLauncher:
    command: str
    timeout: float | None = None  # seconds
    layout: Layout = "bundle"
    cwd: Path = field(default_factory=Path.cwd)  # a worker's own may differ
    passes_inputs = False
    is_emulator = False

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        if self.layout not in get_args(Layout):
            raise InputError(f"layout is {self.layout!r}. {choices(self.layout, get_args(Layout))}")
        _check_command(self.command)

    @property
    def description(self) -> str:
        return self.command

    def check(self, case: Case) -> None:
        with case.with_error_location():
            case.staging.check_is_plain()
            placeholders.check_known(self.command, placeholders.values_of(case))

    def launch(self, bundle: Bundle, launch: Launch) -> Path:
        words = shlex.split(self.command)
        cwd = self.cwd
        out = launch.folder
        if self.layout == "sample":
            _lay_out_as_a_sample(launch)
            words = [self._from_anywhere(word) for word in words]
            cwd = launch.folder
            out = launch.folder / "output"
        values = {"golden": str(launch.golden), "out": str(out), "slot": str(launch.slot)}
        values |= placeholders.values_of(bundle.case)
        arguments = placeholders.filled_in(words, values)
        with guarded_process(
            arguments, cwd=cwd, log=launch.log, variables=placeholders.variables_of(values)
        ) as process:
            wait_for_success(process, self.timeout, "the launcher")
        return out

    def _from_anywhere(self, word: str) -> str:
        """A word that names a file where the user stands, as `./main` or `run.py` does, must still name it."""
        path = self.cwd / word
        if not word or not os.path.lexists(path):
            return word
        if "/" not in word:
            return str(path) if path.is_file() and not shutil.which(word) else word
        is_sample_data = Path(word).parts[:1] in [(name,) for name in SAMPLE_FOLDERS] and not shutil.which(path)
        return word if is_sample_data else str(path)


def _lay_out_as_a_sample(launch: Launch) -> None:
    """Some Ascend C samples read input/input_x.bin, and others input/x.bin, so each file has both names."""
    for name in SAMPLE_FOLDERS:
        (launch.folder / name).mkdir()
    files = [*(launch.golden / "input").iterdir(), *launch.golden.glob(TILING)]
    for file in files:
        shutil.copyfile(file, launch.folder / "input" / f"input_{file.name}")
    for file in files:
        with suppress(FileExistsError):  # The case has both `x` and `input_x`.
            (launch.folder / "input" / file.name).symlink_to(f"input_{file.name}")


def _check_command(command: str) -> None:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--run {command!r}: {str(error).lower()}") from None
    if not words:
        raise InputError("--run is empty. Accepted: a command such as './harness {golden} {out}'")
    syntax = SHELL_SYNTAX.search(QUOTED.sub("", command.strip()))
    if syntax:
        raise InputError(
            f"--run {command!r}: {syntax[0]!r} needs a shell, and none is used. Accepted: a script, or {WITH_A_SHELL}"
        )
    program = words[0]
    if not placeholders.PLACEHOLDER.search(program) and not shutil.which(program):
        hint = "`env NAME=VALUE prog`" if "=" in program else "a program on PATH, or a path such as ./harness"
        raise InputError(f"--run: cannot start {program!r}: not found, or not executable. Accepted: {hint}")
