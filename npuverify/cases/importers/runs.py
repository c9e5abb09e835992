"""Running an imported reference before its outputs have names."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy as np

from npuverify.cases.model import Case
from npuverify.cases.prepare import seeded
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.operators.function.calling import call_function
from npuverify.operators.function.outputs import natural_dtype
from npuverify.operators.function.results import flattened
from npuverify.operators.interface import Inputs
from npuverify.operators.user_code.modules import imports_of
from npuverify.recording.record import Recording, own_results, record_once, results_agree


class Runs:
    def __init__(self, case: Case, inputs: Inputs) -> None:
        self.case = case
        self.inputs = inputs
        self.arrays = case.arrays or case.operator.arrays

    def results(self, tensors: dict[str, Any]) -> dict[str, Any]:
        operator = self.case.operator
        with imports_of(operator.file):
            returned = call_function(operator.made_from, self.case.call, tensors, arrays=self.arrays)
        return {str(position): result for position, result in enumerate(self.listed(returned))}

    def listed(self, returned: Any) -> list[Any]:
        named = flattened(returned if isinstance(returned, Mapping) else {"out": returned})
        if not named:
            raise InputError("the reference returns nothing")
        return list(named.values())

    def golden(self) -> list[np.ndarray]:
        recording = self._recording
        with seeded(2, self.arrays), _other_seeds():
            again = own_results(self.results, self.inputs, self.arrays, recording.ran_as)
        if again.keys() != recording.own.keys() or not all(map(results_agree, recording.own.values(), again.values())):
            raise InputError("the reference draws random numbers or keeps state, so there is no one right answer")
        return list(recording.golden().values())

    def as_stored(self) -> list[np.ndarray]:
        return list(self._recording.own.values())

    def dtype_of_result(self, position: int) -> str:
        """As `gen` will have it."""
        return natural_dtype(self.as_stored()[position], self._recording, self.case.input_specs, self.case.call)

    @cached_property
    def _recording(self) -> Recording:
        with seeded(1, self.arrays):
            return record_once(self.results, self.inputs, self.arrays)


def at_least_float32(inputs: Inputs) -> Inputs:
    return {name: values.astype(np.float32) if is_narrow(values) else values for name, values in inputs.items()}


def is_narrow(values: np.ndarray) -> bool:
    dtype = dtype_of(values.dtype)
    return dtype.is_float and dtype.bits < 32


@contextmanager
def _other_seeds() -> Iterator[None]:
    """A reference that sets a seed and then draws gives the same result twice, but from data that no kernel gets."""

    def shifted(seed_with: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None: seed_with(seed ^ 1 if isinstance(seed, int) else seed)

    seeders = [(random, "seed"), (np.random, "seed"), (np.random, "default_rng")]
    with ExitStack() as stack:
        if "torch" in sys.modules:
            torch = sys.modules["torch"]
            seeders += [(torch, "manual_seed"), (torch.random, "manual_seed")]
        for owner, name in seeders:
            stack.enter_context(patch.object(owner, name, shifted(getattr(owner, name))))
        yield
