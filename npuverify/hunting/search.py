"""The hunt itself: which variation comes next, and when to stop."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random

from npuverify.core import progress
from npuverify.core.errors import InputError
from npuverify.explore.axes import Axis
from npuverify.hunting.changes import GUARDS, changes_for
from npuverify.hunting.example import FRESH, Change, Variation, resized
from npuverify.hunting.findings import Failure
from npuverify.hunting.inquiry import Inquiry
from npuverify.hunting.launches import DeviceLost, Launches, Outcome, Status

AT_ONCE = 3  # changes in one launch
WORKING_SIZE = 64  # Most launches cut longer axes to about this, so that they are cheap.
MAX_FINDINGS = 12  # A kernel with more needs work before it needs more findings.
MAX_IDLE = 200  # The hunt ends after so many variations in a row that cannot be launched.
SLOW_SECONDS = 5.0  # An axis grows no further once a launch takes this long, and SLOW_FACTOR times the example.
SLOW_FACTOR = 4


class Ended(Exception):
    """No further launch is to be made. The message, if there is one, is for the report."""


@dataclass
class Counts:
    launches: int = 0  # Those that look into a failure do not count.
    by_trigger: Counter[str] = field(default_factory=Counter)  # the launches that were judged
    refusals: Counter[str] = field(default_factory=Counter)  # by the kernel's message
    refused_changes: list[Change] = field(default_factory=list)  # those that it refused on their own
    too_slow: dict[Axis, int] = field(default_factory=dict)  # the size from which an axis is left out
    by_status: Counter[Status] = field(default_factory=Counter)


class Search:
    """First the example and the launches that show state, then every change once, then random mixtures of them."""

    def __init__(self, launches: Launches, *, budget: int, seed: int, skip: Collection[str]) -> None:
        self.launches = launches
        self.example = launches.example
        self.budget = budget
        self.skip = {*skip, *(("layout", "memory") if launches.takes_files else ())}
        self.tally = Counts()
        self.failures: list[Failure] = []
        self.notes = list(self.example.notes)
        self.is_interrupted = False
        self._random = Random(seed)
        self._working = self.example.case  # the example, with its long axes cut
        self._changes: list[Change] = []
        self._passed: list[Variation] = []
        self._accepted: Counter[Change] = Counter()  # how often each has passed
        self._idle = 0
        self._example_seconds = float("inf")

    def run(self) -> None:
        """Raises InputError if the kernel refuses the example."""
        self._ticks: Iterator[int] = iter(progress.track(range(self.budget), self.budget, "hunting", at_once=True))
        try:
            next(self._ticks)
            self._explore()
        except Ended as ending:
            self.notes += ending.args
        except DeviceLost as lost:
            self.failures.append(Failure(variation=lost.variation, outcome=lost.outcome))
            self.notes.append("The hunt ended at a fault on the device. `npuverify hunt` goes on in a new process.")
        except KeyboardInterrupt:
            self.is_interrupted = True
        finally:
            del self._ticks  # This takes the progress bar away.

    def _explore(self) -> None:
        """It goes on until `_try` raises Ended."""
        self._try(self.example.itself)
        self._changes = [change for change in changes_for(self.example) if change.trigger not in self.skip]
        if "state" not in self.skip:
            self._show_state()
        if "shape" not in self.skip:
            self._cut_long_axes()
        if "memory" not in self.skip:
            self._try(self._mixed([GUARDS]))
        self._try_each_change()
        while True:
            self._try(self._random_mixture())

    def _show_state(self) -> None:
        """Launch the same call again, then with new data, and then after a launch with each axis longer."""
        itself = self.example.itself
        self._try(itself)
        self._try(replace(itself, draw=1))
        if "shape" in self.skip or self.launches.takes_files:
            return
        for axis in self.example.tensor_axes:
            if self._try(replace(itself, changes=(resized(axis, 3 * axis.size_in(itself.base)),), draw=2)) == "pass":
                self._try(itself)

    def _cut_long_axes(self) -> None:
        """Halving keeps an axis aligned. An axis stays long if the kernel does not take it short."""
        for axis in sorted(self.example.tensor_axes, key=lambda axis: -axis.size_in(self._working)):
            size = whole = axis.size_in(self._working)
            while size > 2 * WORKING_SIZE or (size > WORKING_SIZE and size % (2 * axis.step) == 0):
                size //= 2
            cut = Variation(self._working, (resized(axis, axis.nearest(size)),))
            if axis.nearest(size) < whole and self._try(cut) == "pass":
                self._working = cut.sized

    def _try_each_change(self) -> None:
        """They go a few at once. Once the kernel has refused one of a target, the others would spoil their mixtures."""
        left = self._changes
        while left:
            doubtful = {change.target for change in self.tally.refused_changes}
            trusted = (change for change in left if change.target not in doubtful)
            chosen = left[:1] if left[0].target in doubtful else _compatible(trusted)
            left = [change for change in left if change not in chosen]
            if len(chosen) == 1 or self._try(self._mixed(self._perhaps_guarded(chosen))) != "pass":
                for change in chosen:
                    if self._try(self._mixed([change])) == "refused":
                        self.tally.refused_changes.append(change)

    def _random_mixture(self) -> Variation:
        """It takes changes that have passed, the least used first. Each trigger is as likely as any other."""
        pool = [change for change in self._accepted if change != GUARDS]
        by_trigger = Counter(change.trigger for change in pool)

        def rank(change: Change) -> float:
            rarity = by_trigger[change.trigger] * self._accepted[change] * (4 if change.is_long else 1)
            return self._random.expovariate(1) * rarity

        chosen = _compatible(sorted(pool, key=rank))[: self._random.randint(1, AT_ONCE)]
        variation = self._mixed(self._perhaps_guarded(chosen))
        return replace(variation, draw=0 if "values" in self.skip else FRESH + 2 * self.tally.launches)

    def _perhaps_guarded(self, changes: list[Change]) -> list[Change]:
        return [*changes, GUARDS] if GUARDS in self._accepted and self._random.random() < 0.6 else changes

    def _mixed(self, changes: list[Change]) -> Variation:
        """Where that costs too much, the other axes take the least sizes above 1 that have passed."""
        variation = Variation(self._working, tuple(changes))
        for axis in sorted(self.example.tensor_axes, key=lambda axis: -axis.size_in(self._working)):
            if self.example.cost(variation.sized) <= self.launches.cost_limit / 4:
                break
            sizes = [one.size for one in self._accepted if one.axis == axis and one.size > 1]
            if sizes and min(sizes) < axis.size_in(self._working) and all(one.axis != axis for one in changes):
                variation = replace(variation, changes=(resized(axis, min(sizes)), *variation.changes))
        return variation

    def _try(self, variation: Variation) -> Status:
        """Launch it, unless a finding explains it already, and look into a failure."""
        tally = self.tally
        before = self.launches.count
        status: Status = "invalid"
        if not any(failure.covers(variation) for failure in self.failures):
            is_slow = any(axis.size_in(variation.sized) >= size for axis, size in tally.too_slow.items())
            outcome = Outcome(status="costly") if is_slow else self.launches.attempt(variation)
            status = outcome.status
            tally.launches += self.launches.count > before
            self._take_note(variation, outcome)
        self._idle = 0 if self.launches.count > before else self._idle + 1
        if self._idle > MAX_IDLE or (not self._idle and next(self._ticks, None) is None):
            raise Ended
        return status

    def _take_note(self, variation: Variation, outcome: Outcome) -> None:
        tally = self.tally
        if not self._passed and outcome.status == "refused":
            raise InputError(f"the kernel refused the example itself: {outcome.reason}")
        if not self._passed and outcome.status == "invalid":
            raise InputError(f"cannot judge the example: {outcome.reason}")
        if self._passed and outcome.status in ("pass", "fail"):
            tally.by_trigger.update({change.trigger for change in variation.changes} or {"state"})
        tally.by_status[outcome.status] += 1
        match outcome.status:
            case "refused":
                tally.refusals[outcome.reason.partition("\n")[0]] += 1
            case "pass":
                self._passed.append(variation)
                self._accepted.update(variation.changes)
                self._watch_the_time(variation, outcome.seconds)
            case "fail":
                self._look_into(Failure(variation=variation, outcome=outcome))

    def _watch_the_time(self, variation: Variation, seconds: float) -> None:
        """An interpreter may take minutes for a long axis. That would waste the user's time, and look like a hang."""
        if variation.sized == self.example.case:
            self._example_seconds = min(self._example_seconds, seconds)
        limit = max(SLOW_SECONDS, SLOW_FACTOR * self._example_seconds)
        axes = self.example.tensor_axes
        growth = {axis: axis.size_in(variation.sized) / axis.size_in(self.example.case) for axis in axes}
        grown = max(axes, key=growth.__getitem__, default=None)
        # The first launch of a shape may have compiled the kernel, so it is timed again.
        if grown and growth[grown] > 1 and seconds > limit and self.launches.attempt(variation).seconds > limit:
            self.tally.too_slow[grown] = grown.size_in(variation.sized)

    def _look_into(self, failure: Failure) -> None:
        earlier = list(self.failures)
        self.failures.append(failure)
        inquiry = Inquiry(failure, self.launches, passed=self._passed, earlier=earlier)
        if not self._passed:
            with suppress(DeviceLost):
                inquiry.isolate([])
                inquiry.shrink()
            inquiry.explain()
            raise Ended("The example itself fails, so nothing else was tried.")
        if inquiry.depends_on_history():
            inquiry.explain()
            raise Ended("The hunt ended there: a kernel that remembers earlier launches would spoil other findings.")
        # A size may fail only because it makes indices repeat: there are then more of them than slots.
        inquiry.isolate([change for change in self._changes if change.way == "repeats"])
        if not failure.variation.changes:
            inquiry.explain()
            raise Ended("The hunt ended there, since other variations would fail for the same reason.")
        inquiry.find_conditions()
        failure.twin = next((one for one in earlier if one.cause == failure.cause), None)
        if failure.twin is None:
            inquiry.shrink()
            inquiry.explain()
        if sum(one.twin is None for one in self.failures) >= MAX_FINDINGS:
            raise Ended(f"The hunt ended after {MAX_FINDINGS} findings. Mend these, and hunt again.")


def _compatible(changes: Iterable[Change]) -> list[Change]:
    """The first few that can be made at once."""
    chosen: list[Change] = []
    for change in changes:
        if len(chosen) < AT_ONCE and not any(map(change.excludes, chosen)):
            chosen.append(change)
    return chosen
