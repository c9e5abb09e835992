"""Random numbers that are the same bytes on every NumPy version, CPU and thread count.

NumPy promises stable bit streams but not stable distributions, so the distributions are built here, from raw bits,
with table look-ups and IEEE arithmetic alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.threads import slices, thread_map

BLOCK = 1 << 18  # values per bit stream; changing it changes every generated input


@dataclass(frozen=True)
class Stream:
    """The numbers of one seed and name. Equal calls give equal numbers: use `fork` for fresh ones."""

    seed: int
    name: str
    first_block: int = 0  # the stream starts this many times BLOCK values later

    def fork(self, name: str) -> "Stream":
        return Stream(self.seed, f"{self.name}/{name}")

    def normal(self, count: int, mean: float = 0, std: float = 1, dtype: str = "float32") -> np.ndarray:
        """One of 65536 quantiles, which reach 4.3 standard deviations, plus jitter to fill the low bits."""
        quantiles = _quantiles()

        def convert(words: np.ndarray) -> np.ndarray:
            quantile, jitter = words.view(np.uint16).reshape(2, -1)
            values = jitter.view(np.int16).astype(np.float32)
            values *= np.float32(2.0**-30)
            values += quantiles.take(quantile.astype(np.intp), mode="clip")
            return values if (mean, std) == (0, 1) else values * np.float32(std) + np.float32(mean)

        return self._blocks(count, dtype, np.uint32, convert)

    def uniform(self, count: int, low: float = 0, high: float = 1, dtype: str = "float32") -> np.ndarray:
        return self._blocks(count, dtype, np.uint32, lambda words: words * ((high - low) * 2.0**-32) + low)

    def integers(self, count: int, low: int, high: int, dtype: str = "int64") -> np.ndarray:
        """They lie in [low, high)."""

        def convert(words: np.ndarray) -> np.ndarray:
            if high - low < 2**64:
                span = np.uint64(high - low)
                words -= words // span * span  # NumPy divides by one number several times faster than `%` does
            values = words + np.uint64(low % 2**64)
            return values.view(np.int64) if low < 0 else values

        return self._blocks(count, dtype, np.uint64, convert)

    def permutation(self, count: int) -> np.ndarray:
        # The position in the low bits leaves no ties, so the result cannot depend on the sorting algorithm.
        width = int(count).bit_length()
        keys = self.integers(count, 0, 1 << (63 - width)) << width | np.arange(count)
        return np.sort(keys) & ((1 << width) - 1)

    def distinct(self, count: int, among: int) -> np.ndarray:
        """`count` different integers from [0, among), in random order."""
        if among <= 4 * count:
            return self.permutation(among)[:count]
        drawn = self.integers(2 * count + 64, 0, among)
        _, first_seen = np.unique(drawn, return_index=True)
        return drawn[np.sort(first_seen)[:count]]

    def _blocks(self, count: int, dtype: str, word: type, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        values = np.empty(count, dtype_of(dtype).numpy)
        name = int.from_bytes(self.name.encode(), "little")

        def fill(span: slice) -> None:
            block = self.first_block + span.start // BLOCK
            bits = np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=(block, name)))
            length = span.stop - span.start
            words_per_draw = 8 // np.dtype(word).itemsize
            words = bits.random_raw(-(-length // words_per_draw)).view(word)
            values[span] = round_to(convert(words[:length]), dtype)

        thread_map(fill, slices(count, BLOCK), "generating inputs")
        return values


@cache
def _quantiles() -> np.ndarray:
    from statistics import NormalDist

    probabilities = (np.arange(1 << 15) + 0.5) / (1 << 16)
    lower = np.array(list(map(NormalDist().inv_cdf, probabilities.tolist())))
    lower = np.rint(lower * 2**14) / 2**14  # coarse enough that no maths library can change a value
    return np.concatenate([lower, -lower[::-1]]).astype(np.float32)
