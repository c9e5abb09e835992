"""Making a case small while it keeps some property. `shrink` and `hunt` keep a failure, and `cover` some branches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.explore.axes import Axis, Numbers, cores_of, identity, on_cores, stated_axes, tensor_bytes
from npuverify.explore.branches import Trial

CAPS = (4, 16, 64, 512, 4096, 1 << 16)  # for the first jumps, which cut every axis at once
CORES = (1, 2, 4, 8, 16)
WIDEST_VECTOR = 64  # elements


class Reducer:
    """`best` is always the first case, or the latest one that `keeps` has accepted.

    `keeps` may cost a launch, so it is asked as seldom as can be. It never gets a case twice, one that the operator
    refuses, one with a new error-level hazard, or one that the cheap test `allows` turns down. No number goes below
    its floor. Without `axes`, those that the case states are reduced.
    """

    def __init__(
        self,
        case: Case,
        keeps: Callable[[Case], bool],
        *,
        allows: Callable[[Case], bool],
        axes: Sequence[Axis] | None = None,
        floors: Numbers | None = None,
    ) -> None:
        self.best = case
        self._keeps = keeps
        self._allows = allows
        self._given_axes = axes
        self._floors = floors or {}
        self._tried = {identity(case)}
        self._hazards = _errors(case)

    def reduce(self) -> None:
        for cap in CAPS:
            if self._jump(cap):
                break
        before = None
        while before is not self.best:
            before = self.best
            self._reduce_cores()
            self._reduce_axes()
            self._reduce_lists()

    def attempt(self, case: Case) -> bool:
        """Take this case as the best, if it has the property."""
        if identity(case) in self._tried or not self._is_allowed(case):
            return False
        self._tried.add(identity(case))
        if not self._keeps(case):
            return False
        self.best = case
        return True

    def _axes(self) -> list[Axis]:
        """The longest comes first."""
        axes = stated_axes(self.best) if self._given_axes is None else self._given_axes
        return sorted(axes, key=lambda axis: -axis.size_in(self.best))

    def _floor(self, axis: Axis) -> int:
        return max(self._floors.get(name, 0) for name in axis.numbers)

    def _jump(self, cap: int) -> bool:
        """Cut every long axis at once, and keep its remainder. Two cores are tried first."""
        case = self.best
        for axis in self._axes():
            size = axis.size_in(case)
            if size >= 2 * cap:
                case = axis.resized(case, min(size, axis.nearest(max(self._floor(axis), cap + size % cap))))
        if case is self.best:
            return False
        return (case.follows_tiler and cores_of(case) > 2 and self.attempt(on_cores(case, 2))) or self.attempt(case)

    def _reduce_cores(self) -> None:
        if self.best.follows_tiler:
            self._bisect(on_cores(self.best, cores) for cores in CORES if cores < cores_of(self.best))

    def _reduce_axes(self) -> None:
        for axis in self._axes():
            size, floor = axis.size_in(self.best), self._floor(axis)
            periods = Trial(self.best, self.best.plan()).periods if self.best.follows_tiler else ()
            sizes = map(axis.nearest, {floor, floor + 1, *_with_the_same_tail(size, periods)})
            self._bisect(axis.resized(self.best, other) for other in sorted(set(sizes)) if floor <= other < size)

    def _reduce_lists(self) -> None:
        for name in self.best.shape:
            shape = self.best.shape
            lengths = range(1, len(shape[name])) if isinstance(shape[name], list) else ()
            self._bisect(replace(self.best, shape={**shape, name: shape[name][:length]}) for length in lengths)

    def _bisect(self, ascending: Iterable[Case]) -> None:
        """The smallest comes first: it is the cheapest to launch, and most axes have no part in a failure."""
        cases = list(filter(self._is_allowed, ascending))
        position = 0
        while cases:
            cases = cases[:position] if self.attempt(cases[position]) else cases[position + 1 :]
            position = (len(cases) - 1) // 2

    def _is_allowed(self, case: Case) -> bool:
        if tensor_bytes(case) is None or (case.follows_tiler and Trial.of(case) is None):
            return False
        return self._allows(case) and _errors(case) <= self._hazards


def launch_bytes(bundle: Bundle) -> int:
    """The size of all arguments of the kernel. Derived ones count, since a dense map can dwarf the tensors."""
    return sum(spec.nbytes for spec in [*bundle.input_specs.values(), *bundle.output_specs.values()])


def _with_the_same_tail(size: int, periods: Iterable[int]) -> set[int]:
    """Smaller sizes. Most keep the remainder by one of `periods` or by a power of two."""
    sizes = {2, 3, size // 2}
    sizes |= {times * period + size % period for period in periods for times in (0, 1, 2)}
    powers = (1 << bits for bits in range(2, size.bit_length()))
    return sizes | {power + size % min(power, WIDEST_VECTOR) for power in powers}


def _errors(case: Case) -> set[tuple[str, str]]:
    hazards = Trial(case, case.plan()).hazards if case.follows_tiler else ()
    return {(hazard.id, hazard.where) for hazard in hazards if hazard.is_error}
