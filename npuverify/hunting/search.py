"""The hunt itself: which variation comes next, and what becomes of one that fails."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random

from npuverify.core import progress
from npuverify.core.errors import InputError
from npuverify.hunting.changes import GUARDS, changes_for, resized
from npuverify.hunting.example import Change, Variation
from npuverify.hunting.findings import Failure, Reducer
from npuverify.hunting.launches import DeviceLost, Launches, Status

AT_ONCE = 3  # changes in one launch
WORKING_SIZE = 64  # Most launches cut longer axes to about this, so that they are cheap.
LONG = 1000  # A launch has one axis at most that is longer.
MAX_FAILURES = 12  # that are looked into. A kernel with more needs work before it needs more findings
MAX_IDLE = 200  # variations in a row that cannot be launched
FRESH = 1 << 20  # Draws from here on are used once.


class Ended(Exception):
    """No further launch would say anything. The message is for the report."""


@dataclass
class Tally:
    launches: int = 0  # those of the budget
    by_trigger: Counter[str] = field(default_factory=Counter)  # the launches that were judged
    refusals: Counter[str] = field(default_factory=Counter)  # by the kernel's message
    refused_changes: list[str] = field(default_factory=list)  # those that it refused on their own
    costly: int = 0
    invalid: int = 0


class Search:
    """First the example and the launches that show state, then every change once, then random mixtures of them."""

    def __init__(self, launches: Launches, *, budget: int, seed: int, skip: Collection[str]) -> None:
        self.launches = launches
        self.example = launches.example
        self.budget = budget
        self.skip = {*skip, *(("layout", "memory") if launches.takes_files else ())}
        self.random = Random(seed)
        self.tally = Tally()
        self.failures: list[Failure] = []
        self.notes = list(self.example.notes)
        self.is_interrupted = False
        self._working: dict[str, int] = {}
        self._passed: list[Variation] = []
        self._accepted: Counter[Change] = Counter()  # how often each has passed
        self._merged: list[Failure] = []
        self._status: Status = "pass"  # of the latest variation

    def run(self) -> None:
        """Raises InputError if the kernel refuses the example."""
        try:
            variations = self._variations()
            for number in progress.track(range(1, self.budget + 1), self.budget, "hunting", at_once=True):
                for idle, variation in enumerate(variations):
                    self._status = "invalid" if self._is_known(variation) else self._try(variation)
                    if self.tally.launches == number:
                        break
                    if idle == MAX_IDLE:
                        return
        except Ended as ending:
            self.notes.append(str(ending))
        except DeviceLost as lost:
            self.failures.append(Failure(variation=lost.variation, outcome=lost.outcome))
            self.notes.append("The hunt ended at a fault on the device. `npuverify hunt` goes on in a new process.")
        except KeyboardInterrupt:
            self.is_interrupted = True

    @cached_property
    def _changes(self) -> list[Change]:
        return [change for change in changes_for(self.example) if change.trigger not in self.skip]

    def _variations(self) -> Iterator[Variation]:
        yield Variation()
        if "state" not in self.skip:
            yield from self._showing_state()
        if "shape" not in self.skip:
            yield from self._finding_a_working_size()
        changes = self._changes
        if "memory" not in self.skip:
            yield self._mixed([GUARDS])
        while changes:
            chosen = self._compatible(changes)
            changes = [change for change in changes if change not in chosen]
            yield self._mixed(self._perhaps_guarded(chosen))
            if self._status != "pass":
                yield from (self._mixed([change]) for change in chosen)
        while True:
            yield self._random_mixture()

    def _showing_state(self) -> Iterator[Variation]:
        """The same call again, then with new data, and then after a launch with each axis longer."""
        yield Variation()
        yield Variation(draw=1)
        if "shape" in self.skip or self.launches.takes_files:
            return
        for axis in self.example.axes.values():
            if not axis.is_attribute and not axis.is_joint:
                yield Variation((resized(axis, 3 * axis.size),), draw=2)
                if self._status == "pass":
                    yield Variation()

    def _finding_a_working_size(self) -> Iterator[Variation]:
        """Halving keeps an axis aligned. An axis stays long if the kernel does not take it short."""
        for axis in sorted(self.example.axes.values(), key=lambda axis: -axis.size):
            size = axis.size
            while size > 2 * WORKING_SIZE or (size > WORKING_SIZE and size % (2 * axis.step) == 0):
                size //= 2
            if axis.nearest(size) < axis.size and not axis.is_attribute and not axis.is_joint:
                yield self._mixed([resized(axis, axis.nearest(size))])
                if self._status == "pass":
                    self._working[axis.name] = axis.nearest(size)

    def _random_mixture(self) -> Variation:
        """Of changes that have passed, the least used first. Each trigger is as likely as any other."""
        pool = [change for change in self._accepted if change != GUARDS]
        by_trigger = Counter(change.trigger for change in pool)
        pool.sort(
            key=lambda one: (
                self.random.expovariate(1) * by_trigger[one.trigger] * self._accepted[one] * (1 + 3 * _is_long(one))
            )
        )
        variation = self._mixed(self._perhaps_guarded(self._compatible(pool)[: self.random.randint(1, AT_ONCE)]))
        return replace(variation, draw=0 if "values" in self.skip else FRESH + 2 * self.tally.launches)

    def _compatible(self, changes: list[Change]) -> list[Change]:
        """The first few that can be made at once. Two changes of values would often hide each other."""
        chosen: dict[object, Change] = {}
        for change in changes:
            key = "values" if change.trigger == "values" else (change.trigger, change.target)
            if not (_is_long(change) and any(map(_is_long, chosen.values()))) and len(chosen) < AT_ONCE:
                chosen.setdefault(key, change)
        return list(chosen.values())

    def _perhaps_guarded(self, changes: list[Change]) -> list[Change]:
        return [*changes, GUARDS] if GUARDS in self._accepted and self.random.random() < 0.6 else changes

    def _mixed(self, changes: list[Change]) -> Variation:
        """Where that costs too much, the other axes take the least sizes that have passed."""
        variation = Variation(tuple(changes), dict(self._working))
        for name, size in sorted(self._sizes(variation).items(), key=lambda pair: -pair[1]):
            if self.example.cost(variation.sizes) <= self.launches.cost_limit / 4:
                break
            passed = [one.size for one in self._accepted if one.target == name and one.size and 1 < one.size < size]
            if passed and not self.example.axes[name].is_attribute and all(one.target != name for one in changes):
                variation = variation.at(name, min(passed))
        return variation

    def _sizes(self, variation: Variation) -> dict[str, int]:
        return {name: axis.size for name, axis in self.example.axes.items()} | variation.sizes

    def _is_known(self, variation: Variation, but: Failure | None = None) -> bool:
        failures = [one for one in (*self.failures, *self._merged) if one is not but and one.variation.changes]
        return any(failure.covers(variation, self._sizes(variation)) for failure in failures)

    def _try(self, variation: Variation) -> Status:
        before = self.launches.count
        outcome = self.launches.attempt(variation)
        tally = self.tally
        tally.launches += self.launches.count > before
        if not self._passed and outcome.status in ("refused", "invalid"):
            verb = (
                "the kernel refused the example itself" if outcome.status == "refused" else "cannot judge the example"
            )
            raise InputError(f"{verb}: {outcome.reason}")
        if outcome.status == "refused":
            tally.refusals[outcome.reason.partition("\n")[0]] += 1
            tally.refused_changes += [change.text for change in variation.changes if len(variation.changes) == 1]
        tally.costly += outcome.status == "costly"
        tally.invalid += outcome.status == "invalid"
        if outcome.status in ("pass", "fail") and self._passed:
            tally.by_trigger.update({change.trigger for change in variation.changes} or {"state"})
        if outcome.status == "pass":
            self._passed.append(variation)
            self._accepted.update(variation.changes)
        elif outcome.status == "fail":
            self._look_into(Failure(variation=variation, outcome=outcome))
        return outcome.status

    def _look_into(self, failure: Failure) -> None:
        self.failures.append(failure)
        reducer = Reducer(failure, self.launches, lambda variation: self._is_known(variation, but=failure))
        if not self._passed:
            reducer.isolate()
            with suppress(DeviceLost):
                reducer.shrink()
            raise Ended("The example itself fails, so nothing else was tried.")
        if self._depends_on_history(failure):
            raise Ended("The hunt ended there: a kernel that remembers earlier launches would spoil other findings.")
        reducer.isolate()
        self._blame_the_background(failure, reducer)
        if not failure.variation.changes:
            raise Ended("The hunt ended there, since other variations would fail for the same reason.")
        if all(change.size for change in failure.variation.changes):  # With more indices than slots, some repeat.
            for change in (change for change in self._changes if change.way == "repeats"):
                reducer.adopt(replace(failure.variation, changes=(change,)))
        reducer.find_conditions()
        twin = next((one for one in self.failures[:-1] if one.cause == failure.cause), None)
        if twin:
            self._merged.append(self.failures.pop())
            twin.others += [failure.summary] if failure.summary not in (twin.summary, *twin.others) else []
        else:
            reducer.shrink()
        if len(self.failures) + len(self._merged) >= MAX_FAILURES:
            raise Ended(f"The hunt ended after {MAX_FAILURES} failures. Mend these, and hunt again.")

    def _blame_the_background(self, failure: Failure, reducer: Reducer) -> None:
        """Sizes that have passed in other launches may matter in this one. They then become changes."""
        variation = failure.variation
        usual = self._working if variation.changes else {}
        named = {change.target for change in variation.changes}
        cut = {
            name: size for name, size in variation.background.items() if size != usual.get(name) and name not in named
        }
        uncut = replace(variation, background=dict(usual))
        if cut and (not variation.changes or self.launches.attempt(uncut).status == "pass"):
            sizes = (resized(self.example.axes[name], size) for name, size in cut.items())
            failure.variation = replace(uncut, changes=(*variation.changes, *sizes))
            reducer.isolate()

    def _depends_on_history(self, failure: Failure) -> bool:
        """If so, the failure is given the earlier launch that brings it about, as far as one can be found."""
        variation = failure.variation
        attempt = self.launches.attempt
        if failure.outcome.symptom == "timeout":
            return False
        if variation in self._passed and not self.launches.restart():
            return self._blame(failure, self._passed[-1])
        if self.launches.restart():
            if attempt(variation).status == "fail":
                return False
            for suspect in () if self.launches.takes_files else self._suspects(variation):
                self.launches.restart()
                attempt(suspect)
                if attempt(variation).status == "fail":
                    return self._blame(failure, suspect)
            return self._blame(failure, None)
        # This process cannot be made to forget. A call that has passed shows whether it is spoilt.
        if attempt(variation).status != "fail":
            return self._blame(failure, self._passed[-1])
        control = attempt(self._passed[0])
        if control.status == "fail":
            failure.variation, failure.outcome = self._passed[0], control
            return self._blame(failure, variation)
        return not variation.changes and self._remembers_by_shape(failure)

    def _suspects(self, variation: Variation) -> list[Variation]:
        """The latest launch, the first with the same sizes, and the largest."""
        same = [one for one in self._passed if self._sizes(one) == self._sizes(variation)]
        suspects = [self._passed[-1], *same[:1], max(self._passed, key=lambda one: self.example.cost(one.sizes))]
        return [one for number, one in enumerate(suspects) if one not in suspects[:number]]

    def _remembers_by_shape(self, failure: Failure) -> bool:
        """New data has failed. At sizes that the kernel has not seen, it must then pass once and fail next."""
        axes = [axis for axis in self.example.axes.values() if not axis.is_attribute and not axis.is_joint]
        for axis in axes:
            first = Variation(background={axis.name: 2 * axis.size}, draw=failure.variation.draw)
            if self.launches.attempt(first).status == "pass":
                second = replace(first, draw=first.draw + FRESH)
                if self.launches.attempt(second).status == "fail":
                    return self._blame(failure, self._passed[0])
        return False

    def _blame(self, failure: Failure, earlier: Variation | None) -> bool:
        failure.after = earlier
        if earlier is None:
            failure.history = "in some launches, and not in others with the same inputs"
        elif self._sizes(earlier) != self._sizes(failure.variation):
            failure.history = "after a launch with other sizes"
        else:
            failure.history = "when it is launched again" + (" with new data" if earlier != failure.variation else "")
        return True


def _is_long(change: Change) -> bool:
    return (change.size or 0) > LONG
