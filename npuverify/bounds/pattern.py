"""The errors of a tensor as a whole: what its rows, its columns, its stretches or all of its elements share.

Each error counts only as far as the store cannot explain it, and as a share of the element's bound. Roundings go both
ways, so the mean of these shares over many elements is near zero.
"""

from collections.abc import Callable, Iterator
from math import exp, inf, prod, sqrt

import numpy as np

from npuverify.core.arrays import finite_or_zero
from npuverify.core.dtypes import dtype_of, float_format, ulp
from npuverify.core.target import PatternLimits

SHAPES = ("factor", "offset")  # An error with the sign of the value, or with one sign throughout.
STRETCH = 256  # consecutive elements, which is less than most tiles hold
LEAST_ELEMENTS = 16  # A smaller group says no more than its elements do.
LEAST_LINES = 4  # Fewer rows or columns say nothing of their own scatter.
CHANCE = 5.5  # standard deviations, which chance reaches once in 25 million times
# Few correct kernels round nothing but one value for each row, so less evidence is asked against a quiet kernel.
CHANCE_IF_QUIET = 2.5
LOUDEST = 0.1  # Roundings give less noise than this, since a bound is six deviations. More is no excuse.
SCATTER_MARGIN = 1.5  # on how much further the replicas' means stray than their own scatter says
FEW_ELEMENTS = 3  # So many in a group may be off by their whole bound, as at a tie.


def excess(actual: np.ndarray, expected: np.ndarray, bound: np.ndarray, dtype: str) -> np.ndarray:
    """The part of each error that no store to `dtype` explains, over the bound. It is zero where it is not finite."""
    error = actual - expected
    size = np.abs(error)
    if dtype_of(dtype).is_float:
        size -= ulp(np.maximum(np.abs(actual), np.abs(expected)), dtype) / 2
        size[(actual == 0) & (np.abs(expected) < float_format(dtype).smallest_normal)] = 0
    return finite_or_zero(np.copysign(np.maximum(size, 0) / bound, error)).clip(-1, 1)


class GroupSums:
    """The sums of the shares in each group, for each shape. It takes a tensor in consecutive pieces."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.size = prod(shape)
        self.width = next((extent for extent in reversed(shape) if extent > 1), 1)
        self.height = self.size // self.width
        counts = {"tensor": 1, "row": self.height, "column": self.width, "stretch": -(-self.size // STRETCH)}
        self.sums = {group: np.zeros((len(SHAPES), count)) for group, count in counts.items()}
        self.squares = 0.0
        self.nonzero = 0
        self.peak = 0.0

    def add(self, start: int, shares: np.ndarray, expected: np.ndarray) -> "GroupSums":
        self.squares += float(np.dot(shares, shares))
        self.nonzero += int(np.count_nonzero(shares))
        self.peak = max(self.peak, float(np.abs(shares).max()))
        for number, values in enumerate((shares * (1 - 2 * (expected < 0).view(np.int8)), shares)):
            self.sums["tensor"][number] += values.sum()
            for group, length in (("row", self.width), ("stretch", STRETCH)):
                cuts = np.arange(-(start % length), len(values), length).clip(0)
                self.sums[group][number, start // length :][: len(cuts)] += np.add.reduceat(values, cuts)
            padding = (start % self.width, -(start + len(values)) % self.width)
            self.sums["column"][number] += np.pad(values, padding).reshape(-1, self.width).sum(0)
        return self

    def lengths(self) -> dict[str, int]:
        """The elements in one group of each kind that is worth judging."""
        lengths = {"tensor": self.size, "row": self.width, "column": self.height, "stretch": STRETCH}
        return {
            group: length
            for group, length in lengths.items()
            if length >= LEAST_ELEMENTS and (group == "tensor" or length < self.size)
        }

    def means(self, group: str) -> np.ndarray:
        return self.sums[group] / self.lengths()[group]

    @property
    def noise(self) -> float:
        return sqrt(self.squares / self.size)

    def standard_errors(self) -> Iterator[tuple[np.ndarray, float]]:
        """The scatter of elements, of rows and of columns each give one for the tensor, with its degrees of freedom."""
        yield np.full(len(SHAPES), sqrt(self.squares) / self.size), inf
        for group in ("row", "column"):
            count = self.sums[group].shape[1]
            if count >= (LEAST_ELEMENTS if group == "column" and self.height >= LEAST_ELEMENTS else LEAST_LINES):
                yield self.sums[group].std(1, ddof=1) * sqrt(count) / self.size, count - 1

    def own_scatter(self, *, is_quiet: bool) -> np.ndarray:
        """How far chance takes the tensor's means, by its own scatter."""
        sigmas = CHANCE_IF_QUIET if is_quiet else CHANCE
        return np.max([error * (CHANCE if n == inf else _student(sigmas, n)) for error, n in self.standard_errors()], 0)

    def beyond(
        self, work_out_limits: Callable[[], PatternLimits], of_float32: Callable[[], float]
    ) -> tuple[str, str, np.ndarray] | None:
        """The first kind of group that shares an error, the shape of that error, and which groups they are.

        Both arguments are costly, and are called only if chance does not explain the means.
        """
        for group, length in self.lengths().items():
            means = np.abs(self.means(group))
            # Independent errors of the kernel's own size give this much, whatever the reference is.
            noise = min(self.noise, LOUDEST) if group == "tensor" else self.noise
            allowed = np.full(len(SHAPES), CHANCE * noise / sqrt(length))
            if group != "tensor":
                allowed = np.maximum(allowed, FEW_ELEMENTS / length)
            if (means <= allowed[:, None]).all():
                continue
            limits = work_out_limits()
            of_replicas = np.maximum(limits.means.get(group, [inf] * len(SHAPES)), FEW_ELEMENTS / length)
            if group == "tensor":
                of_replicas = np.minimum(of_replicas, self._own_limit(limits, of_float32()))
            used = means / np.maximum(allowed, of_replicas)[:, None]
            shape = int(used.max(1).argmax())
            if used[shape].max() > 1:
                return group, SHAPES[shape], np.flatnonzero(used[shape] > 1)
        return None

    def _own_limit(self, limits: PatternLimits, of_float32: float) -> np.ndarray:
        """The limit for the tensor's means. A quiet kernel has no noise to hide an error that all its rows share."""
        is_quiet = self.noise < limits.quiet
        strays = np.maximum(1, np.multiply(limits.scatter, 1 if is_quiet else SCATTER_MARGIN))
        # A shared error shows only in the elements whose store does not hide it.
        shown = limits.shared_peak * self.nonzero + min(limits.float32_peak * self.nonzero, of_float32)
        return self.own_scatter(is_quiet=is_quiet) * strays + np.minimum(limits.shared, shown / self.size)

    def members(self, group: str, numbers: np.ndarray) -> np.ndarray:
        """A flat mask of the elements in these groups."""
        is_chosen = np.zeros(self.sums[group].shape[1], bool)
        is_chosen[numbers] = True
        if group == "column":
            return np.tile(is_chosen, self.height)
        return is_chosen.repeat({"tensor": self.size, "row": self.width, "stretch": STRETCH}[group])[: self.size]


def _student(sigmas: float, freedom: float) -> float:
    """What stands for so many standard deviations, if those are estimated with so many degrees of freedom."""
    return sqrt(freedom * (exp(sigmas**2 * (freedom - 1.5) / (freedom - 1) ** 2) - 1))
