"""What every way to run a kernel provides."""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from npuverify.cases.model import Case
from npuverify.core.errors import InputError

if TYPE_CHECKING:
    from npuverify.bundle.model import Bundle

LaunchFailure = Literal["crash", "timeout", "overrun"]


class LaunchError(InputError):
    """The launch did not end well, so nothing that it wrote is judged."""

    def __init__(self, message: str, kind: LaunchFailure = "crash") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The paths are absolute."""

    golden: Path  # the bundle's folder, which is only to be read
    folder: Path  # empty, for whatever the launch writes
    log: Path  # for what it prints; it does not exist yet
    repeat: int  # from 0
    slot: int = 0  # from 0; launches that overlap have different slots


class Launcher(Protocol):
    """It is sent to worker processes, so it must be plain data."""

    @property
    def is_emulator(self) -> bool:
        """If so, reports say that no device was tested."""

    @property
    def passes_inputs(self) -> bool:
        """Whether the kernel is sure to get the bundle's inputs. If one differs in the dump, the kernel changed it."""

    @property
    def description(self) -> str | None:
        """What the user gave, for the JSON report."""

    def check(self, case: Case) -> None:
        """Raise InputError if the case cannot be launched. It is called before the golden is made."""

    def launch(self, bundle: "Bundle", launch: Launch) -> Path:
        """Run the kernel once, and return the folder that holds its dump. Raise LaunchError if it ends badly."""


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < inf):
        raise InputError(f"--timeout is {timeout!r}. Accepted: a number of seconds above 0")
