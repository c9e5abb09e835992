"""Work as it is handed to this process, to a -j worker or to Dask."""

import traceback
from dataclasses import dataclass
from typing import Protocol, TypeVar

from npuverify.cases.model import Case
from npuverify.core.errors import EXPECTED, describe
from npuverify.operators.registry import find_current_operator
from npuverify.run.case import RunOptions, run_case
from npuverify.run.generate.budget import memory_needed
from npuverify.run.identity import code_digest
from npuverify.run.launchers.interface import Launcher
from npuverify.run.levels import Recorded
from npuverify.run.result import CaseRun, RunError
from npuverify.run.suite.last_failed import note_as_failed

Result = TypeVar("Result", covariant=True)


class Work(Protocol[Result]):
    def footprint(self) -> int:
        """The bytes of memory that it needs."""

    def reload(self) -> None:
        """Load the user's files again if they have changed."""

    def run(self) -> Result:
        """Whatever goes wrong becomes the result, so that the others go on."""

    def error_result(self, message: str) -> Result: ...


@dataclass(frozen=True, kw_only=True)
class Task:
    """One case of a suite."""

    case: Case
    launcher: Launcher
    options: RunOptions
    operator: str  # its name, for a result from a worker that cannot load it
    code: str  # the digest of the code that the case was read with
    recorded: Recorded | None = None

    def error_result(self, message: str) -> CaseRun:
        error = RunError(message=message)
        return CaseRun(name=self.case.name, operator=self.operator, known_failure=self.case.known_failure, error=error)

    def footprint(self) -> int:
        """Generating, and the emulator's own copy of the tensors."""
        return memory_needed(self.case) + self.case.tensor_bytes

    def reload(self) -> None:
        find_current_operator(self.case.op)

    def run(self) -> CaseRun:
        try:
            if code_digest(self.case) != self.code:
                return self.error_result(
                    "the worker's npuverify or operator code differs from this command's. Restart the worker"
                )
            note_as_failed(self.case.name, self.options.work)
            return run_case(self.case, self.launcher, self.options, recorded=self.recorded)
        except EXPECTED as error:
            return self.error_result(describe(error))
        except Exception:
            return self.error_result(f"This is a fault in npuverify itself.\n{traceback.format_exc().rstrip()}")
