"""What a diagnosis is told of the kernel. Each part that is missing only makes it say less."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from npuverify.core.precision import Precision
from npuverify.core.source import Source
from npuverify.emulator.memory import Hook
from npuverify.tiling.plan import Plan

Replay = Callable[[Hook, Collection[int] | None], None]  # shows the hook a correct launch, on these cores or on all


class Reference(Protocol):
    """Takes every input whole, in its stored dtype. Raises InputError for inputs that it refuses."""

    def evaluate(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each output's values alone, floats as float64."""


@dataclass(frozen=True, kw_only=True)
class Context:
    plan: Plan | None = None
    replay: Replay | None = None
    inputs: Mapping[str, Source] = field(default_factory=dict)  # those of the case, then any derived ones
    reference: Reference | None = None  # only where the user's code may be run
    precision: Precision = field(default_factory=Precision)  # as the case declares it
    # The largest error over limit in the whole dump, if the case declared this. None if the dump would still fail.
    limit_used_under: Callable[[Precision], float | None] | None = None
