"""Questions to a reference: what it does with other arguments, and what its recording shows."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.arrays import have_same_values, widened
from npuverify.core.errors import InputError
from npuverify.core.expected import value_of
from npuverify.recording.record import Recording, own_results, record_once
from npuverify.recording.steps import MOVING_KINDS, Graph, Step, reachable

Inputs = Mapping[str, np.ndarray]
Results = dict[str, np.ndarray]

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
COPYING_KINDS = (*MOVING_KINDS, "cast")
LIMITS = ("clamp", "clamp_min", "clamp_max", "hardtanh", "maximum", "minimum")
OVERWRITING_MOVES = ("put", "scatter", "copy", "setitem")  # parts of the names of moves that write where an index says


class Probe:
    """It needs a case whose operator is a function. `recording` is that of the example."""

    def __init__(self, case: Case, inputs: Inputs, recording: Recording) -> None:
        self.case = case
        self.inputs = inputs
        self.recording = recording
        self.graph = Graph([*recording.results.values(), *recording.exits])

    def results(self, inputs: Inputs, case: Case | None = None) -> Results | None:
        """The results of a plain run, or None if the reference refuses. The shapes in `case` do not count."""
        with _checking_shapes():
            return self._ask(own_results, inputs, case, self.recording.ran_as)

    def recorded(self, inputs: Inputs, case: Case) -> Recording | None:
        return self._ask(record_once, inputs, case)

    @cached_property
    def example_results(self) -> Results | None:
        return self.results(self.inputs)

    def ignores(self, attrs: Mapping[str, Any]) -> bool:
        """Whether these other values of attributes give the example's results."""
        case = replace(self.case, attrs={**self.case.attrs, **attrs})
        return are_same(self.results(self.inputs, case), self.example_results)

    def unread_inputs(self) -> list[str]:
        """A kernel may need such an input to agree with the others, as a saved mean does, and nothing says how.

        One that only has no effect, as a bias has none on gradients, is read all the same. So each is replaced by a
        thing that cannot be read.
        """
        used = {step.name for step in self.graph.steps if step.kind == "input"}
        used |= {*self.recording.own, *self.recording.own_updates, *self.case.scratch}
        return [
            name
            for name, values in self.inputs.items()
            if name not in used
            and values.any()
            and self._ask(own_results, self.inputs, None, self.recording.ran_as, hidden=name) is not None
        ]

    def are_connected(self, names: Collection[str]) -> bool:
        """Whether a chain of shared results links all of these inputs. One that no result uses does not count."""
        parts: list[set[str]] = []
        for result in self.graph.outputs:
            inputs = {step.name for step in Graph([result]).steps if step.kind == "input"}
            linked = [part for part in parts if part & inputs]
            parts = [*(part for part in parts if part not in linked), inputs.union(*linked)]
        return sum(not part.isdisjoint(names) for part in parts) < 2

    def is_index(self, name: str, *, is_direct: bool = False) -> bool:
        return any(True for _ in self._indexed_by(name, COPYING_KINDS if is_direct else None))

    def may_write_twice(self, name: str) -> bool:
        """Whether equal values in this input could send two writes to one slot."""
        if self.recording.refusal:
            return True
        if any(
            step.kind == "move" and any(part in step.name for part in OVERWRITING_MOVES)
            for step in self._indexed_by(name)
        ):
            return True
        has_left = not self._following(name).isdisjoint(self.recording.exits)
        return has_left and any(step.kind == "write" for step in self.graph.steps)

    def thresholds(self, name: str, *, is_direct: bool) -> Iterator[tuple[str, float]]:
        """Each comparison or limit that the input reaches, with its number. `is_direct` allows no arithmetic."""
        following = self._following(name, COPYING_KINDS if is_direct else None)
        for step in self.graph.steps:
            if step.name in (*COMPARISONS, *LIMITS) and not following.isdisjoint(step.operands):
                for operand in step.operands:
                    while operand.kind == "cast":
                        operand = operand.operands[0]
                    if operand.kind == "constant" and operand.value.size == 1:
                        yield step.name, widened(operand.value).real.item()

    def is_logit(self, name: str) -> bool:
        """Whether the input goes to an exponential or a maximum before any sum, so that -inf means "leave out"."""
        steps = self._following(name, (*COPYING_KINDS, "elementwise", "shift"))
        return any(
            (step.name in ("exp", "exp2") or step.kind == "extreme") and not steps.isdisjoint(step.operands)
            for step in self.graph.steps
        )

    def has_ties(self) -> bool:
        """Whether equal values could leave the choice of a position open."""
        return bool(self.recording.refusal) or any(step.kind == "pick" for step in self.graph.steps)

    def _following(self, name: str, kinds: Iterable[str] | None = None) -> set[Step]:
        """The steps that take their values from the input, by way of these kinds only."""
        users: dict[Step, list[Step]] = {}
        for step in self.graph.steps:
            for operand in step.data if kinds is None or step.kind in kinds else ():
                users.setdefault(operand, []).append(step)
        starts = [step for step in self.graph.steps if step.kind == "input" and step.name == name]
        return reachable(starts, lambda step: users.get(step, ()))

    def _indexed_by(self, name: str, kinds: Iterable[str] | None = None) -> Iterator[Step]:
        following = {step for step in self._following(name, kinds) if step.type.is_whole and step.dtype != "bool"}
        return (step for step in self.graph.steps if any(step.operands[at] in following for at in step.positions))

    def _ask(self, run: Any, inputs: Inputs, case: Case | None, *more: Any, hidden: str = "") -> Any:
        call = (case or self.case).call

        def function(tensors: dict[str, Any]) -> dict[str, Any]:
            tensors |= {hidden: object()} if hidden else {}
            results = {name: value_of(result) for name, result in self.case.operator.reference(call, tensors).items()}
            return {name: tensors[name] for name in self.recording.own_updates if name in tensors} | results

        try:
            with self.case.wrap_user_errors():
                return run(function, inputs, self.recording.arrays, *more)
        except InputError:
            return None


def _checking_shapes() -> AbstractContextManager[Any]:
    """torch's fused attention on a CPU takes keys and values of different lengths, and then runs past their ends."""
    attention: Any = sys.modules.get("torch.nn.attention")
    return attention.sdpa_kernel(attention.SDPBackend.MATH) if attention else nullcontext()


def are_same(first: Results | None, second: Results | None) -> bool:
    if first is None or second is None or first.keys() != second.keys():
        return False
    return all(
        first[name].shape == second[name].shape and have_same_values(first[name], second[name]) for name in first
    )
