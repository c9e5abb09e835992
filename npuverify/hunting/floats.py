"""Other data for an input: drawn as the example's are, with the structure that those have, and then made harder.

A kernel may rely on what its callers always give it, such as rows that sum to 1. So whatever the example shows is kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of

Random = np.random.Generator
Alteration = Callable[[np.ndarray, Random], np.ndarray]

MAX_SAMPLE = 4096
MAX_LEVELS = 8  # A tensor with no more values than this is a mask or a code, and gets no others.
LEAST_EVIDENCE = 8  # Fewer elements than this may have a structure by chance.
RARE = 0.02


def _halves(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return x[..., np.arange(x.shape[-1]) % max(1, x.shape[-1] // 2)]


def _pairs(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return x[..., np.arange(x.shape[-1]) // 2 * 2]


def _probabilities(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return np.abs(x) / np.abs(x).sum(-1, keepdims=True)


def _log_probabilities(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def _unit_rows(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _ascending(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return np.sort(x)


def _descending(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return -np.sort(-x)


def _symmetric(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    return np.tril(x) + np.tril(x, -1).swapaxes(-1, -2) if x.shape[-1] == x.shape[-2] else x * np.nan


def _even_above_diagonal(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    rows, cols = x.shape[-2:]
    return np.where(np.tri(rows, cols, max(0, cols - rows), bool), x, example[..., 0, -1].flat[0])


def _even_up_to_diagonal(x: np.ndarray, example: np.ndarray) -> np.ndarray:
    rows, cols = x.shape[-2:]
    return np.where(np.tri(rows, cols, max(0, cols - rows), bool), example[..., -1, 0].flat[0], x)


# Each gives a tensor one structure. An example has that structure if it comes back as it was.
OF_ROWS = (_ascending, _descending, _halves, _pairs, _probabilities, _log_probabilities, _unit_rows)
OF_MATRICES = (_symmetric, _even_above_diagonal, _even_up_to_diagonal)


@dataclass(frozen=True)
class Data:
    """One input of the example."""

    example: np.ndarray

    @cached_property
    def sample(self) -> np.ndarray:
        """It ascends from the least value to the largest."""
        ordered = np.sort(widened(self.example), None)
        return ordered[np.linspace(0, ordered.size - 1, min(ordered.size, MAX_SAMPLE)).astype(int)]

    @cached_property
    def is_continuous(self) -> bool:
        dtype = dtype_of(self.example.dtype)
        if not dtype.is_float or dtype.bits < 16 or not self.sample.size or not np.isfinite(self.sample).all():
            return False
        levels = len(np.unique(self.sample))
        is_whole = (self.sample == np.rint(self.sample)).all()
        return not is_whole and (levels > MAX_LEVELS or levels > self.sample.size // 2)

    @cached_property
    def structures(self) -> list[Callable[[np.ndarray, np.ndarray], np.ndarray]]:
        x = widened(self.example)
        if x.size < LEAST_EVIDENCE or x.shape[-1] < 2 or x.dtype.kind == "c" or self.sample[0] == self.sample[-1]:
            return []
        x = x.astype(np.float64)
        kind = dtype_of(self.example.dtype).format
        tolerance = max(4 * kind.unit, 1e-5) if kind else 0
        candidates = (*OF_ROWS, *(OF_MATRICES if x.ndim > 1 and x.shape[-2] > 1 else ()))
        with np.errstate(all="ignore"):
            return [one for one in candidates if np.allclose(one(x, x), x, rtol=tolerance, atol=0)]

    def drawn(self, shape: tuple[int, ...], random: Random) -> np.ndarray:
        if not self.sample.size:
            return np.zeros(shape)
        if self.is_continuous:
            sample = self.sample if self.sample.size > 1 else self.sample * [0.5, 1]
            return np.asarray(np.interp(random.random(shape), np.linspace(0, 1, sample.size), sample))
        return np.asarray(random.choice(self.sample, shape))

    def structured(self, values: np.ndarray) -> np.ndarray:
        for structure in self.structures:
            values = structure(values.astype(np.float64), widened(self.example))
        return values

    def alterations(self, *, allows_ties: bool, is_logit: bool, thresholds: list[float]) -> dict[str, Alteration]:
        """The most telling come first. A tensor that is all negative is a logarithm, and stays so."""
        if not self.is_continuous:
            return {}
        spread = float(self.sample.std() or abs(self.sample[0]))
        found: dict[str, Alteration] = {
            "is 8 times as large": lambda x, _: 8 * x,
            "is negative throughout": lambda x, _: -np.abs(x) - spread,
            "is 500 times as large": lambda x, _: 500 * x,
            f"is shifted by {-200 * spread:.3g}": lambda x, _: x - 200 * spread,
            "has outliers": lambda x, random: np.where(_some(x, random), 30 * x, x),
            "is 1,000 times smaller": lambda x, _: x / 1000,
        }
        if is_logit:
            found["holds -inf"] = lambda x, random: np.where(_some(x, random), -np.inf, x)
            found["starts with a run of -inf"] = _starting_with_infinity
        if allows_ties:
            found["has rows of equal values"] = lambda x, random: _in_some_rows(x, x.flat[0], random)
        if self.sample[-1] >= 0:
            found["has the other sign"] = lambda x, _: -x
            found[f"is shifted by {100 * spread:.3g}"] = lambda x, _: x + 100 * spread
            if allows_ties:
                found["has rows of zeros"] = lambda x, random: _in_some_rows(x, 0, random)
            for threshold in thresholds:
                found[f"has values on both sides of {threshold:.3g}"] = _around(threshold)
        return found


def keep_chosen_finite(x: np.ndarray, index: np.ndarray) -> None:
    """If the index names one element of each row, as a target does, that element is not left out with -inf.

    The loss would be infinite, which a reference for its gradient does not show.
    """
    if x.ndim and index.shape == x.shape[:-1]:
        x[(np.arange(x.shape[-1]) == index[..., None]) & np.isneginf(widened(x))] = 0


def _some(x: np.ndarray, random: Random) -> np.ndarray:
    """A few elements, and at least one."""
    chance = np.asarray(random.random(x.shape))
    return chance <= max(RARE, chance.min())


def _in_some_rows(x: np.ndarray, value: float, random: Random) -> np.ndarray:
    chance = np.asarray(random.random((*x.shape[:-1], 1) if x.ndim > 1 else x.shape))
    return np.where(chance <= max(0.25, chance.min()), value, x)


def _starting_with_infinity(x: np.ndarray, random: Random) -> np.ndarray:
    return np.where(np.arange(x.shape[-1]) < x.shape[-1] * 3 // 4, -np.inf, x) if x.ndim else x


def _around(threshold: float) -> Alteration:
    return lambda x, random: np.where(random.random(x.shape) < 0.5, threshold * random.uniform(0.25, 2, x.shape), x)
