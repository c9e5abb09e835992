"""Runs the reference on altered inputs, within a budget."""

from collections.abc import Callable, Mapping
from functools import cached_property
from time import monotonic

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.precision import Precision
from npuverify.core.source import Source
from npuverify.core.target import Target
from npuverify.diagnose.context import Reference

# The budget counts elements, so that a diagnosis is the same on every machine.
BUDGET = 48_000_000  # read and written over all runs: about a second of NumPy
MAX_RUNS = 320
MIN_RUNS = 12  # fewer would hardly find anything, so the inputs are not even loaded
BOUNDS_BUDGET = 8 * BUDGET  # for working out bounds, which only errors of rounding size ask for
RUNS_FOR_A_BOUND = 32
RUNS_FOR_AN_ESTIMATE = 185  # of a bound, from noisy runs
MAX_SECONDS = 10  # only a reference that is very slow for its size meets this


class Lab:
    def __init__(
        self,
        reference: Reference,
        sources: Mapping[str, Source],
        target: Target,
        is_golden: Callable[[np.ndarray], bool],
        limit_used_under: Callable[[Precision], float | None] | None,
    ) -> None:
        self._limit_used_under = limit_used_under
        self.reference_changed = False  # known after the first run
        self._is_golden = is_golden
        self._reference = reference
        self._sources = sources
        self._name = target.name
        elements = target.spec.size + sum(source.size for source in sources.values())
        runs = min(MAX_RUNS, BUDGET // elements)
        self._runs_left = runs if runs >= MIN_RUNS else 0
        runs_for_a_bound = RUNS_FOR_AN_ESTIMATE if target.estimated else RUNS_FOR_A_BOUND
        self._bounds_left = BOUNDS_BUDGET // (elements * runs_for_a_bound) if self._runs_left else 0
        self._deadline = monotonic() + MAX_SECONDS

    @property
    def is_spent(self) -> bool:
        return self.reference_changed or self._runs_left <= 0 or monotonic() > self._deadline

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return {name: source.load() for name, source in self._sources.items()}

    def run(self, changed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The output with these inputs replaced. None if the reference refuses them, or the budget is spent."""
        if self.is_spent or not self._gives_the_golden:
            return None
        return self._evaluate(changed)

    def limit_used_under(self, precision: Precision) -> float | None:
        """As the context has it, or None if the budget is spent."""
        if self._bounds_left <= 0 or self._limit_used_under is None or not self._gives_the_golden:
            return None
        self._bounds_left -= 1
        try:
            return self._limit_used_under(precision)
        except InputError:
            return None

    @cached_property
    def _gives_the_golden(self) -> bool:
        """If the reference has been edited since, any experiment would take the edit for its own effect."""
        output = self._evaluate({})
        self.reference_changed = output is None or not self._is_golden(output)
        return not self.reference_changed

    def _evaluate(self, changed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        self._runs_left -= 1
        try:
            return self._reference.evaluate({**self.inputs, **changed}).get(self._name)
        except InputError:
            return None
