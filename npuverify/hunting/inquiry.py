"""Looking into a failure: which launches, changes and sizes matter, and how small its case can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from npuverify.cases.model import Case
from npuverify.explore.axes import Axis, numbers
from npuverify.explore.reducer import Reducer
from npuverify.hunting.conditions import condition_of
from npuverify.hunting.example import FRESH, Change, Variation, resized
from npuverify.hunting.findings import Failure
from npuverify.hunting.launches import Launches, Outcome

LEAST_SIZE = 2  # A kernel often has a path of its own for an axis of 1, and perhaps another bug there.


@dataclass
class Inquiry:
    """Each method improves the failure in place."""

    failure: Failure
    launches: Launches
    passed: Sequence[Variation]  # in the order of their launches
    earlier: Sequence[Failure]  # The inquiry must not slide into one of these.

    def depends_on_history(self) -> bool:
        """If it does, the failure is given the earlier launch that brings it about, as far as one can be found."""
        failure, variation = self.failure, self.failure.variation
        if self.launches.restart():
            if self._fails(variation):
                return False
            suspects = () if self.launches.takes_files else self._suspects()
            return self._blame(next((one for one in suspects if self._fails_after(one)), None))
        # This process cannot be made to forget. A call that has passed shows whether it is spoilt.
        if variation in self.passed or not self._fails(variation):
            return self._blame(self.passed[-1])
        control = self.launches.attempt(self.passed[0])
        if control.status == "fail":
            failure.variation, failure.outcome = self.passed[0], control
            return self._blame(variation)
        return not variation.changes and self._remembers_by_shape() and self._blame(self.passed[0])

    def isolate(self, simpler: Sequence[Change]) -> None:
        """Drop each change that the failure does not need. One of `simpler` may replace changes of size."""
        failure = self.failure
        before = len(failure.variation.changes)
        self._drop_changes()
        if 1 < len(failure.variation.changes) < before:  # One may have been needed only beside another that is gone.
            self._drop_changes()
        if failure.variation.changes and all(change.axis for change in failure.variation.changes):
            for other in (replace(failure.variation, changes=(change,)) for change in simpler):
                self._adopt(other, self._attempt(other))
        if failure.outcome.symptom == "mismatch" and not self.launches.takes_files:
            failure.needs_dirty_memory = self.launches.attempt(failure.variation, is_poisoned=False).status == "pass"

    def find_conditions(self) -> None:
        """The other axes are made short first, since this takes many launches."""
        failure = self.failure
        changes = failure.variation.changes
        if failure.outcome.symptom == "timeout" or not any(change.axis for change in changes):
            return
        others = [axis for axis in self.launches.example.tensor_axes if all(axis != one.axis for one in changes)]
        failure.variation = self._reduced(failure.variation, others, lambda case: True)
        for change in changes:
            if change.axis and not change.axis.is_attribute:
                self._find_condition(change, change.axis)
        if len(failure.conditions) > 1:
            self._try_each_condition_alone()

    def shrink(self) -> None:
        """Only the outcome, which holds the case, gets smaller. The variation still says when the kernel fails."""
        variation = self.failure.variation
        others = tuple(change for change in variation.changes if not change.is_of_size)
        if self.failure.outcome.symptom != "timeout":
            start = Variation(variation.sized, others, variation.draw)
            self._reduced(start, self.launches.example.tensor_axes, self.failure.holds_for)

    def explain(self) -> None:
        self.failure.outcome = self.launches.explained(self.failure.outcome)

    def _drop_changes(self) -> None:
        failure = self.failure
        for change in reversed(failure.variation.changes):
            rest = failure.variation.without(change)
            outcome = self._attempt(rest)
            is_smaller = change.axis is not None and change.size < change.axis.size_in(rest.base)
            if change.axis and is_smaller and outcome.status == "costly":  # It only makes room for the others.
                failure.variation = replace(rest, base=change.axis.resized(rest.base, change.size))
            else:
                self._adopt(rest, outcome)

    def _find_condition(self, change: Change, axis: Axis) -> None:
        rest = self.failure.variation.without(change)

        def fails(size: int, draw: int = rest.draw) -> bool | None:
            other = replace(rest, changes=(*rest.changes, resized(axis, size)), draw=draw)
            return {"pass": False, "fail": True}.get(self._attempt(other).status)

        if self._attempt(rest).status == "pass":
            rule = self.failure.conditions[axis] = condition_of(axis, change.size, axis.size_in(rest.sized), fails)
            # A long axis may do no more than make a rare value likely. With other data, the edge then lies elsewhere.
            if rule.least > axis.step and not rule.sizes:
                draw = rest.draw + FRESH
                self.failure.is_rare |= fails(rule.least, draw) is False or bool(fails(rule.least - axis.step, draw))

    def _try_each_condition_alone(self) -> None:
        """Many rows may be needed only because the error is small at the length that was tried first."""
        failure = self.failure
        others = [change for change in failure.variation.changes if change.axis not in failure.conditions]
        for axis, rule in failure.conditions.items():
            size = axis.nearest(max(rule.least, LEAST_SIZE + 1))
            alone = replace(failure.variation, changes=(*others, resized(axis, size)))
            if rule.holds(size) and self._is_alike(outcome := self._attempt(alone)):
                failure.variation, failure.outcome, failure.conditions = alone, outcome, {axis: rule}
                failure.is_rare = False
                return

    def _reduced(self, start: Variation, axes: Sequence[Axis], holds_for: Callable[[Case], bool]) -> Variation:
        """The same changes to a smaller base. The failure takes the outcome of that."""
        failure = self.failure
        before = failure.outcome

        def allows(base: Case) -> bool:
            is_other = replace(start, base=base).case != replace(start, base=reducer.best).case
            return is_other and base.tiling == start.base.tiling and holds_for(base)

        def keeps(base: Case) -> bool:
            outcome = self._attempt(replace(start, base=base))
            if self._is_alike(outcome):
                failure.outcome = outcome
            return failure.outcome is outcome

        floors = {name: LEAST_SIZE for axis in axes for name in axis.numbers}
        floors |= {axis.numbers[0]: max(LEAST_SIZE, rule.least) for axis, rule in failure.conditions.items()}
        reducer = Reducer(start.base, keeps, allows=allows, axes=axes, floors=floors)
        reducer.reduce()
        # The small case may fail for its sizes alone, and would then not show what its summary says.
        if start.changes and failure.outcome is not before and self._fails(Variation(reducer.best, (), start.draw)):
            failure.outcome = before
            return start
        return replace(start, base=reducer.best)

    def _attempt(self, variation: Variation) -> Outcome:
        is_known = any(failure.covers(variation) for failure in self.earlier)
        return Outcome(status="invalid") if is_known else self.launches.attempt(variation)

    def _is_alike(self, outcome: Outcome) -> bool:
        return outcome.status == "fail" and outcome.symptom == self.failure.outcome.symptom

    def _adopt(self, variation: Variation, outcome: Outcome) -> None:
        if self._is_alike(outcome):
            self.failure.variation, self.failure.outcome = variation, outcome

    def _fails(self, variation: Variation) -> bool:
        return self.launches.attempt(variation).status == "fail"

    def _fails_after(self, earlier: Variation) -> bool:
        self.launches.restart()
        self.launches.attempt(earlier)
        return self._fails(self.failure.variation)

    def _suspects(self) -> list[Variation]:
        """The latest launch, the first with the same sizes, and the largest."""
        same = [one for one in self.passed if numbers(one.sized) == numbers(self.failure.variation.sized)]
        largest = max(self.passed, key=lambda one: self.launches.example.cost(one.sized))
        suspects = [self.passed[-1], *same[:1], largest]
        return [one for place, one in enumerate(suspects) if one not in suspects[:place]]

    def _remembers_by_shape(self) -> bool:
        """New data has failed. At sizes that the kernel has not seen, it must then pass once and fail next."""
        example = self.launches.example
        for axis in example.tensor_axes:
            doubled = axis.resized(example.case, 2 * axis.size_in(example.case))
            first = Variation(doubled, (), self.failure.variation.draw)
            if self.launches.attempt(first).status == "pass" and self._fails(replace(first, draw=first.draw + FRESH)):
                return True
        return False

    def _blame(self, earlier: Variation | None) -> bool:
        failure = self.failure
        failure.after = earlier
        if earlier is None:
            failure.history = "in some launches, and not in others with the same inputs"
        elif numbers(earlier.sized) != numbers(failure.variation.sized):
            failure.history = "after a launch with other sizes"
        else:
            failure.history = "when it is launched again" + (" with new data" if earlier != failure.variation else "")
        return True
