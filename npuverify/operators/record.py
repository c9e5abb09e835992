"""An operator as the rest of npuverify sees it: a record of functions, whatever it was made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.core.errors import InputError
from npuverify.emulator.machine import Step
from npuverify.emulator.memory import Sparse
from npuverify.operators.call import Arrays, Call
from npuverify.operators.interface import Inputs, Tensor, Written
from npuverify.operators.keys import Key
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import Device

PLAN_STEP = "step 2, the tiling: define plan(self, device)"
EMULATION_STEP = "step 3: define step(self, core, tile)"

Tiler = Callable[[Call, Device], Plan]
Emulator = Callable[[Call], Step]
Workspace = Callable[[Call, Plan, Inputs], Mapping[str, Sequence[Written]]]


@dataclass(frozen=True, kw_only=True, eq=False)
class OperatorRecord:
    name: str
    summary: str
    made_from: Any  # the Operator subclass, or the function
    file: Path  # in which that is written
    upstream: str

    dtypes: Sequence[str]
    keys: Mapping[str, Key]  # of a case's `shape`
    inputs: Callable[[Call], Mapping[str, Tensor]]
    outputs: Callable[[Call], Mapping[str, Tensor]]  # none for a function: they are learnt by running it

    reference: Callable[[Call, dict[str, Any]], Any]
    derived: Callable[[Call, Inputs], Mapping[str, np.ndarray | Sparse]]
    widen_inputs: bool
    is_function: bool = False
    arrays: Arrays = "numpy"  # what the reference takes
    independent_axes: Callable[[Call], Sequence[str]] | None = None  # along which the reference takes blocks

    tile_sizes: Sequence[str] = ()
    tiler: Tiler | None = None
    emulator: Emulator | None = None
    workspace: Workspace | None = None

    @property
    def example_shape(self) -> dict[str, Any]:
        return {name: key.example for name, key in self.keys.items()}

    def require_tiler(self, purpose: str) -> Tiler:
        if self.is_function:
            raise InputError(f"{purpose} needs a tiling, and {self.name} is a function. `split:` in the case gives one")
        if self.tiler is None:
            raise InputError(f"{purpose} needs more of operator {self.name}. It lacks {PLAN_STEP}")
        return self.tiler

    def require_emulator(self, purpose: str) -> Emulator:
        if self.is_function:
            raise InputError(f"{purpose} needs an emulator, and {self.name} is a function, which has none")
        self.require_tiler(purpose)
        if self.emulator is None:
            raise InputError(f"{purpose} needs more of operator {self.name}. It lacks {EMULATION_STEP}")
        return self.emulator
