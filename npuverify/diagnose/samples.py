"""Samples of a tensor, and the one test of whether predicted values fit them.

A sample has a bounded size, so a diagnosis costs the same however much of the tensor is wrong.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, prod
from typing import Any

import numpy as np

from npuverify.comparison.elements import Comparison
from npuverify.core.dtypes import DType, ulp
from npuverify.core.random import Stream
from npuverify.core.threads import slices, thread_map
from npuverify.diagnose.findings import NEARLY_ALL

MAX_WRONG = 1 << 16  # So many are enough to see every core and tile, and are quick to sort.
MIN_PER_CHUNK = 8  # A chunk with few wrong elements must not be lost beside one with many.
WINDOWS = 64
WINDOW = 2048
COLUMNS = ("index", "raw", "actual", "expected", "limit", "wrong")

ROUNDINGS = 2  # The limit is for the right inputs. A result from other inputs may round this much more.
MAX_ERROR_LEFT = 0.25  # A wrong element may keep this share of its error under a prediction that fits it.
MIN_PART = 1 / 3  # A cause that explains fewer of the elements is not worth a sentence.
ABOVE_CHANCE = 3  # A cause that explains only a part must fit so many times more elements than chance would.
MIN_SURPRISE = 11  # This is the log of the odds against chance, since a hundred predictions or so are tried.
FEW_VALUES = 8

MIN_MIXED = 12  # Fewer right elements, or fewer wrong ones, show neither order nor the lack of it.
MAX_ORDER = 0.4  # Chance gives 0, and an unbroken stretch or column gives 1.


@dataclass(frozen=True)
class Typical:
    """What the expected values of a tensor and their limits are like."""

    dtype: DType
    values: np.ndarray  # They are finite and sorted.
    limit: float
    relative_limit: float

    @classmethod
    def of(cls, dtype: DType, expected: np.ndarray, limit: np.ndarray) -> "Typical":
        usual = np.isfinite(expected) & (expected != 0)
        limits = (limit[usual], limit[usual] / np.abs(expected[usual])) if usual.any() else (0, 0)
        return cls(dtype, np.sort(expected[np.isfinite(expected)]), *(float(np.median(one)) for one in limits))

    @cached_property
    def is_few_valued(self) -> bool:
        """Whether the tensor is like a mask, with the same few values many times each."""
        distinct = 1 + int(np.count_nonzero(np.diff(self.values)))
        return distinct <= FEW_VALUES and len(self.values) >= FEW_VALUES * distinct

    def spacing(self, values: np.ndarray) -> np.ndarray:
        """Returns the step of the dtype at each of these values. It is 0 for integers, which never round."""
        return ulp(values, self.dtype.name) if self.dtype.format else np.zeros_like(values)


@dataclass(frozen=True, kw_only=True)
class Sample:
    index: np.ndarray  # These are flat positions.
    raw: np.ndarray  # It has the dump's dtype, and the next three have float64.
    actual: np.ndarray
    expected: np.ndarray
    limit: np.ndarray
    wrong: np.ndarray
    typical: Typical

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Any) -> "Sample":
        return replace(self, **{name: getattr(self, name)[chosen] for name in COLUMNS})

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        return cls(**_joined([vars(part) for part in parts]), typical=parts[0].typical)

    @property
    def residual(self) -> np.ndarray:
        return self.actual - self.expected

    @property
    def is_finite(self) -> np.ndarray:
        return np.isfinite(self.actual) & np.isfinite(self.expected)

    @property
    def limit_used(self) -> np.ndarray:
        """Error over limit is at most 1 for a right element, and Inf for a wrong one that has no such ratio."""
        ratio = np.abs(self.residual) / self.limit
        of_wrong = np.where(np.isnan(ratio), np.inf, ratio)
        return np.where(self.wrong, of_wrong, np.nan_to_num(ratio, posinf=0).clip(max=1))

    def finite(self) -> "Sample":
        return self[self.is_finite]

    def thinned(self, most: int) -> "Sample":
        return self[spread(len(self), most)]

    def around(self, other: "Sample") -> "Sample":
        """Returns the elements from the first of the other sample to its last."""
        return self[(self.index >= other.index[0]) & (self.index <= other.index[-1])]

    @cached_property
    def spacing(self) -> np.ndarray:
        return self.typical.spacing(self.actual)

    @cached_property
    def slack(self) -> np.ndarray:
        """How far each value may be from a prediction. A small error must not fit every prediction."""
        usual = np.fmax(self.typical.limit, self.typical.relative_limit * np.abs(self.actual))
        of_rounding = ROUNDINGS * np.fmax(self.limit, usual) + self.spacing
        error = np.abs(self.residual)
        of_error = np.fmax(MAX_ERROR_LEFT * error, np.fmin(self.spacing / 2, (1 - MAX_ERROR_LEFT) * error))
        return np.where(self.wrong, np.fmin(of_rounding, of_error), of_rounding)

    def fits(self, predicted: np.ndarray | float) -> np.ndarray:
        """Marks the elements that have the predicted value. Inf and NaN say too little to count."""
        return np.isfinite(self.actual) & (np.abs(self.actual - predicted) <= self.slack)

    def is_explained_by(
        self, predicted: np.ndarray, *, in_part: bool = False, fitted: int = 0, best_of: float = 1
    ) -> bool:
        """Whether nearly all of these wrong elements fit, and far more than would by chance.

        `fitted` counts the numbers that the prediction took from these elements. One that was searched for among
        `best_of` others has to be that much less likely. In a mask, any change gives a part of the values.
        """
        fits = self.fits(predicted)
        share = float(fits.mean()) if len(self) else 0
        if share < (MIN_PART if in_part and not self.typical.is_few_valued else NEARLY_ALL):
            return False
        if fitted and min(len(np.unique(self.expected)), len(np.unique(self.actual))) <= fitted + 1:
            return False
        closeness = np.nan_to_num((np.abs(self.actual - predicted) + self.spacing) / self.slack)[fits].max()
        chance = self._chance_within(self.slack * min(1, closeness))
        if share <= chance or (share < NEARLY_ALL and share < ABOVE_CHANCE * chance):
            return False
        # The Kullback-Leibler divergence, times the count, bounds the log of the odds against so large a share.
        divergence = sum(seen * log(seen / due) for seen, due in ((share, chance), (1 - share, 1 - chance)) if seen)
        return (len(self) - fitted) * divergence >= MIN_SURPRISE + log(best_of)

    def _chance_within(self, distance: np.ndarray) -> float:
        """A prediction may come this close as any value of the tensor would, or any change of the error's size."""
        values = self.typical.values
        near = np.searchsorted(values, self.actual + distance, "right")
        near -= np.searchsorted(values, self.actual - distance, "left")
        as_any_value = (near - 1) / max(1, len(values))  # One may be the value from which the prediction is made.
        as_any_change = np.fmax(distance, 0.5 * self.typical.dtype.is_whole) / np.abs(self.residual)
        chances = np.fmax(as_any_value, as_any_change)
        return float(np.nan_to_num(chances).clip(1e-9, 1).mean())

    def is_scattered(self, shape: tuple[int, ...]) -> bool:
        """Whether wrong and right elements are mixed at random. A faulty store leaves stretches, columns or steps."""
        if self.wrong.sum() < MIN_MIXED:
            return False
        mixed = self.around(self[self.wrong])
        if (~mixed.wrong).sum() < MIN_MIXED:
            return False
        share = mixed.wrong.mean()
        for axis, extent in enumerate(shape):
            stride = prod(shape[axis + 1 :])
            along_axis = np.argsort(mixed.index - mixed.index // stride % extent * stride, kind="stable")
            if np.diff(mixed.wrong[along_axis]).mean() < (1 - MAX_ORDER) * 2 * share * (1 - share):
                return False
        # The commonest step between wrong elements may be the length of a tile.
        wrong = mixed.index[mixed.wrong]
        steps, counts = np.unique(np.diff(wrong), return_counts=True)
        following = mixed.wrong[np.isin(mixed.index, wrong + steps[counts.argmax()])]
        is_periodic = following.mean() >= share + MAX_ORDER * (1 - share)
        return not (is_periodic and len(following) >= max(MIN_MIXED / 2, len(wrong) / 4))


def spread(count: int, most: int) -> np.ndarray:
    """Picks at most `most` of range(count), with both ends. A fixed stride could echo a row length, so it jitters."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    picked = edges[:-1] + Stream(count, "spread").integers(most, 0, count) % np.diff(edges)
    picked[0] = 0
    picked[-1] = count - 1
    return picked


def sample_background(comparison: Comparison) -> Sample:
    """Takes evenly spaced windows, right or wrong. Those cover all of a small tensor."""
    windows = slices(comparison.target.spec.size, WINDOW)
    columns = _joined([_read(comparison, windows[at]) for at in spread(len(windows), WINDOWS)])
    return Sample(**columns, typical=Typical.of(comparison.target.spec.type, columns["expected"], columns["limit"]))


def sample_wrong(comparison: Comparison, wrong_by_chunk: Sequence[int], typical: Typical) -> Sample:
    kept = min(1, MAX_WRONG / sum(wrong_by_chunk))
    quotas = [(span, max(MIN_PER_CHUNK, int(n * kept))) for span, n in zip(comparison.chunks(), wrong_by_chunk) if n]
    return Sample(**_joined(thread_map(lambda quota: _read(comparison, *quota), quotas)), typical=typical)


def sample_span(comparison: Comparison, start: int, stop: int, typical: Typical) -> Sample:
    return Sample(**_read(comparison, slice(max(0, start), min(stop, comparison.target.spec.size))), typical=typical)


def _read(comparison: Comparison, span: slice, most_wrong: int = 0) -> dict[str, np.ndarray]:
    """Reads all elements of the span, or only so many of the wrong ones."""
    seen = comparison.examine(span)
    chosen = np.flatnonzero(seen.wrong)[spread(int(seen.wrong.sum()), most_wrong)] if most_wrong else slice(None)
    floats = {name: getattr(seen, name)[chosen].astype(np.float64) for name in ("actual", "expected", "limit")}
    index = np.arange(span.start, span.stop)[chosen]
    return {"index": index, "raw": seen.raw[chosen], "wrong": seen.wrong[chosen], **floats}


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in COLUMNS}
