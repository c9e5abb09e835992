"""The built-in CPU emulator as a launcher."""

from dataclasses import dataclass
from pathlib import Path

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core.machine import python_running
from npuverify.run.emulation import emulate, runnable_plan
from npuverify.run.launchers.interface import Launch, check_timeout
from npuverify.run.launchers.process import guarded_process, wait_for_success


@dataclass(frozen=True, kw_only=True)
class EmulatorLauncher:
    """Each repeat after the first runs the cores in another order."""

    timeout: float | None = None  # seconds
    passes_inputs = True
    is_emulator = True
    description = None

    def __post_init__(self) -> None:
        check_timeout(self.timeout)

    def check(self, case: Case) -> None:
        with case.with_error_location():
            case.operator.require_emulator("a gate without --run or --call")
            case.staging.check_is_plain()
        # A hazardous shape may be huge, so it fails ungenerated. To be excused, though, it has to be a valid case.
        if not case.known_failure:
            runnable_plan(case)

    def launch(self, bundle: Bundle, launch: Launch) -> Path:
        if self.timeout is None:
            emulate(bundle, order=launch.repeat or None).write(launch.folder)
            return launch.folder
        runnable_plan(bundle.case)
        # Only a process of its own can be stopped at any point.
        arguments = [*python_running("npuverify"), "emulate", str(launch.golden), "-o", str(launch.folder)]
        if launch.repeat:
            arguments += ["--order", str(launch.repeat)]
        with guarded_process(arguments, cwd=Path.cwd(), log=launch.log, variables={}) as process:
            wait_for_success(process, self.timeout, "the emulator")
        return launch.folder
