"""What a diagnosis is told of the kernel. Each part that is missing only makes it say less."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from npuverify.core.precision import Precision
from npuverify.core.source import Source
from npuverify.emulator.memory import Hook
from npuverify.recording.steps import Step
from npuverify.tiling.plan import Plan

Replay = Callable[[Hook, Collection[int] | None], None]  # shows the hook a correct launch, on these cores or on all


class Reference(Protocol):
    """It may be run, and raises InputError for inputs or attributes that it refuses."""

    @property
    def attrs(self) -> Mapping[str, Any]: ...

    @property
    def defaults(self) -> Mapping[str, Any]:
        """What the function's attributes are if they are not given."""

    def record(self, inputs: Mapping[str, np.ndarray], attrs: Mapping[str, Any]) -> Mapping[str, Step]:
        """The last step of each output. One that cannot be recorded has a single step, named `reference`."""


@dataclass(frozen=True, kw_only=True)
class Context:
    plan: Plan | None = None
    replay: Replay | None = None
    inputs: Mapping[str, Source] = field(default_factory=dict)  # those of the case, then any derived ones
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the inputs that are not contiguous
    reference: Reference | None = None  # only where the user's code may be run
    precision: Precision = field(default_factory=Precision)  # as the case declares it
    # The largest error over limit in the whole dump, if the case declared this. None if the dump would still fail.
    limit_used_under: Callable[[Precision], float | None] | None = None
