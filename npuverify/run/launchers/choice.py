"""The launcher that a user's options ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.operators.user_code import anchored
from npuverify.run.launchers.command import CommandLauncher, Layout
from npuverify.run.launchers.emulator import EmulatorLauncher
from npuverify.run.launchers.function import FunctionLauncher, close_workers
from npuverify.run.launchers.interface import Launcher


@contextmanager
def chosen_launcher(
    *, run: str | None = None, call: str | None = None, layout: Layout | None = None, timeout: float | None = None
) -> Iterator[Launcher]:
    """With neither `run` nor `call` it is the emulator. Whatever it keeps running between cases ends with the block."""
    if run is not None and call is not None:
        raise InputError("--run and --call exclude each other")
    if layout is not None and run is None:
        raise InputError("--layout needs --run CMD")
    try:
        if run is not None:
            yield CommandLauncher(command=run, layout=layout or "bundle", timeout=timeout)
        elif call is not None:
            yield FunctionLauncher(reference=anchored(call, Path()), timeout=timeout)
        else:
            yield EmulatorLauncher(timeout=timeout)
    finally:
        close_workers()
