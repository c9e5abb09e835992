"""What running one case finds. `report/wording` turns it into the verdict that a user reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from npuverify.run.judge.judgement import Judgement
from npuverify.run.launchers.interface import LaunchFailure
from npuverify.run.levels import Drift
from npuverify.tiling.facts import Hazard


@dataclass(frozen=True, kw_only=True)
class RunError:
    message: str
    launch_failure: LaunchFailure | None = None  # if it was the launch that ended badly
    repeat: int | None = None  # from 1


@dataclass(frozen=True, kw_only=True)
class CaseRun:
    name: str
    operator: str
    judgement: Judgement | None = None  # of the launches that ended well
    error: RunError | None = None
    changed_inputs: Sequence[str] = ()  # by the kernel, which may not do that
    hazards: Sequence[Hazard] = ()  # those of error level
    stopped_by_hazards: bool = False  # the emulator does not run such a plan
    known_failure: str | None = None  # as the case declares it
    drifts: Sequence[Drift] = ()  # from the baseline
    baseline_is_of_other_kind: bool = False  # recorded on the emulator, while this ran on a device; or the reverse
    definition: str = ""  # empty if the case did not get that far
    cached: bool = False
    log: Path | None = None
    last_words: Sequence[str] = ()  # in that log
    seconds: float = 0

    @property
    def mismatched(self) -> bool:
        has_overrun = self.error is not None and self.error.launch_failure == "overrun"
        return self.stopped_by_hazards or has_overrun or (self.judgement is not None and not self.judgement.passed)

    @property
    def is_whole(self) -> bool:
        """Whether every launch was judged."""
        return self.error is None and not (self.judgement and self.judgement.lost_repeats)

    @property
    def is_excused(self) -> bool:
        """`known_failure` never excuses an error: a broken launcher or a missing device would look just the same."""
        return self.known_failure is not None and self.mismatched and self.is_whole

    @property
    def outcome(self) -> Literal["pass", "fail", "error"]:
        if self.mismatched:
            return "error" if self.known_failure and not self.is_whole else "fail"
        if not self.is_whole:
            return "error"
        return "fail" if self.known_failure or any(drift.is_worse for drift in self.drifts) else "pass"
