"""What an input of whole numbers means to the reference, and other values that mean the same."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.explore.axes import Numbers
from npuverify.hunting.probe import Inputs, Probe, Results, are_same

Random = np.random.Generator
Arguments = tuple[Inputs, Case]

MAX_HEADROOM = 64  # A limit that is a product is looked for up to this many times the largest value.
FEW_VALUES = 3
SPECIAL_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Partition:
    """Groups that follow each other along an axis: their sizes, or where each ends, perhaps after a leading 0."""

    form: Literal["sizes", "ends", "offsets"]
    total: int

    def even(self, length: int, total: int) -> np.ndarray:
        count = length - (self.form == "offsets")
        return self._written(np.diff(np.arange(count + 1) * total // max(1, count)))

    def drawn(self, length: int, total: int, way: str, random: Random) -> np.ndarray:
        count = length - (self.form == "offsets")
        if way == "one group":
            return self._written(np.bincount([random.integers(count)], minlength=count) * total)
        filled = np.arange(count)
        if way == "empty groups":
            filled = np.sort(random.permutation(count)[: max(1, min(total, count * 2 // 3))])
        if not 0 < len(filled) <= total:
            raise InputError("there are more groups than rows")
        sizes = np.zeros(count, int)
        sizes[filled] = np.diff([0, *np.sort(random.choice(total - 1, len(filled) - 1, replace=False) + 1), total])
        return self._written(sizes)

    def sizes(self, values: np.ndarray) -> np.ndarray:
        return values if self.form == "sizes" else np.diff(values, prepend=0)

    def _written(self, sizes: np.ndarray) -> np.ndarray:
        if self.form == "sizes":
            return sizes
        return np.cumsum([0, *sizes] if self.form == "offsets" else sizes)


def partition_in(values: np.ndarray, extents: Iterable[int]) -> Partition | None:
    if not may_steer(values) or values.ndim != 1 or len(values) < 2 or values.min() < 0:
        return None
    extents = set(extents)
    if (values[1:] >= values[:-1]).all() and int(values[-1]) in extents and values[0] < values[-1]:
        return Partition(form="ends" if values[0] else "offsets", total=int(values[-1]))
    return Partition(form="sizes", total=int(values.sum())) if int(values.sum()) in extents else None


def may_steer(values: np.ndarray) -> bool:
    """Narrower integers are data or masks."""
    dtype = dtype_of(values.dtype)
    return dtype.is_whole and dtype.bits >= 16 and values.size > 0


@dataclass(frozen=True, kw_only=True)
class Bounded:
    """Indices, which lie below a limit, or lengths, which may reach it."""

    limit: int
    factors: Numbers  # The limit is in proportion to these numbers, which have the example's values here.
    is_length: bool
    is_checked: bool  # whether the reference itself refuses a value that is too large
    distinct: Literal["all", "rows", "none"]  # as they are in the example
    may_repeat: bool
    is_permutation: bool
    is_sorted: bool
    sentinels: tuple[int, ...]  # values that the reference tests for, such as -1 for padding

    def limit_at(self, numbers: Numbers) -> int:
        return self.limit * prod(numbers[name] for name in self.factors) // prod(self.factors.values())

    def drawn(self, example: np.ndarray, shape: tuple[int, ...], limit: int, way: str, random: Random) -> np.ndarray:
        if self.is_length:
            least = 1 if way else max(1, int(example.min()) * limit // self.limit)
            values = random.integers(least, max(least, limit) + 1, shape)
        else:
            values = self._indices(shape, limit, random)
        flat = values.reshape(-1)
        if way == "repeats":
            flat[:] = random.choice(flat[:FEW_VALUES], flat.size)
        elif way == "extremes":
            for place, end in zip(random.permutation(flat.size), (limit, 1) if self.is_length else (limit - 1, 0)):
                flat[flat == end] = flat[place]  # A swap keeps distinct values distinct.
                flat[place] = end
        elif way:
            flat[random.permutation(flat.size)[: max(1, int(SPECIAL_SHARE * flat.size))]] = int(way)
        return np.sort(values) if self.is_sorted and shape else values

    def _indices(self, shape: tuple[int, ...], limit: int, random: Random) -> np.ndarray:
        count = prod(shape) if self.distinct == "all" else shape[-1] if self.distinct == "rows" else 0
        if limit < 1 or (self.is_permutation and count != limit) or (count > limit and not self.may_repeat):
            raise InputError("the indices cannot be as distinct as the example's")
        if not 0 < count <= limit:
            return random.integers(0, limit, shape)
        return np.array([random.choice(limit, count, replace=False) for _ in range(prod(shape) // count)]).reshape(
            shape
        )


def bounded_in(
    probe: Probe, name: str, numbers: Numbers, doubled: Mapping[str, Callable[[], Arguments]]
) -> Bounded | None:
    """It is None for plain data. `doubled` makes the arguments with one axis doubled, by that axis's first number."""
    values = probe.inputs[name]
    example = (probe.inputs, probe.case)
    is_index = probe.is_index(name)
    largest = int(values.max())
    sizes = set(numbers.values())
    products = {one * other for one in sizes for other in sizes}
    candidates = sizes | {one for one in products if one <= MAX_HEADROOM * (largest + 1)}

    def counts(value: int, arguments: Arguments = example) -> bool:
        return has_effect(probe, name, value, arguments, is_index=is_index)

    limit = next((one for one in sorted(candidates) if one >= largest and not counts(one + 1)), None)
    if limit is None or not counts(limit - 1):
        return None
    at_limit = _with_all(probe, name, limit, example)
    is_length = not is_index and counts(limit) and not are_same(at_limit, _with_all(probe, name, -2, example))
    if largest >= limit + is_length:
        return None
    live = values[values >= 0]
    distinct = _distinct(values)
    tests = list(probe.thresholds(name, is_direct=True))
    sentinels = {int(number) for test, number in tests if test in ("eq", "ne") and number < 0}
    sentinels |= {-1 for test, number in tests if (test, number) in (("ge", 0), ("lt", 0), ("gt", -1), ("le", -1))}
    return Bounded(
        limit=limit,
        factors={one: numbers[one] for one, make in doubled.items() if counts(limit + 1 + (limit > 2), make())},
        is_length=is_length,
        is_checked=at_limit is None,
        distinct=distinct,
        may_repeat=distinct == "none" or (distinct == "all" and values.ndim < 2 and not probe.may_write_twice(name)),
        is_permutation=distinct != "none" and limit == (live.size if distinct == "all" else values.shape[-1]),
        is_sorted=values.ndim > 0 and values.shape[-1] > FEW_VALUES and bool((np.diff(values) >= 0).all()),
        sentinels=() if values.dtype.kind == "u" else tuple(sorted(sentinels)),
    )


def has_effect(probe: Probe, name: str, value: int, arguments: Arguments, *, is_index: bool = False) -> bool:
    """Whether the reference takes this value, and does not cut it short as a slice would."""
    results = _with_all(probe, name, value, arguments)
    return results is not None and (is_index or not are_same(results, _with_all(probe, name, value - 1, arguments)))


def _with_all(probe: Probe, name: str, value: int, arguments: Arguments) -> Results | None:
    inputs, case = arguments
    least, most = dtype_of(inputs[name].dtype).whole_range
    return probe.results({**inputs, name: np.full_like(inputs[name], value)}, case) if least <= value <= most else None


def _distinct(values: np.ndarray) -> Literal["all", "rows", "none"]:
    """One value may be padding, and so come many times."""
    counts = np.unique(values[values >= 0], return_counts=True)[1]
    if (counts > 1).sum() <= (len(counts) > FEW_VALUES and values.ndim > 1):
        return "all"
    return "rows" if values.ndim > 1 and values.shape[-1] > 1 and np.diff(np.sort(values)).all() else "none"
