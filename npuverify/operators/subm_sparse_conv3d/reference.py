"""feature_out[i] = sum over the taps k that find a neighbour of feature[table[k, i]] @ weight[k]."""

from dataclasses import replace

import numpy as np

from npuverify.bounds.declared import RMS_OF_RANDOM_SUM, UNDERFLOW, blockwise, looks_random, random_sum, worst_case_sum
from npuverify.core.dtypes import float_format
from npuverify.core.expected import Expected
from npuverify.operators.subm_sparse_conv3d.problem import Problem

MIN_CHANNELS_FOR_RMS = 8  # below that the worst case is the bound, and correct errors come close to it
MIN_BLOCK_ROWS = 512  # so that a wide weight is not read again for every few rows


def convolve(problem: Problem, feature: np.ndarray, weight: np.ndarray, table: np.ndarray) -> Expected:
    convolution = Convolution(problem, feature, weight)
    shape = (problem.points, problem.out_channels)
    out = blockwise(shape, problem.dtype.name, lambda rows: convolution.rows(table[:, rows]), least=MIN_BLOCK_ROWS)
    if convolution.has_random_weights and convolution.is_float32 and problem.in_channels >= MIN_CHANNELS_FOR_RMS:
        return replace(out, rms=RMS_OF_RANDOM_SUM)
    return out


class Convolution:
    """Beside each value goes the sum of the squares of its terms, from which its bound follows."""

    def __init__(self, problem: Problem, feature: np.ndarray, weight: np.ndarray) -> None:
        self.problem = problem
        self.is_float32 = problem.dtype.bits == 32
        self.square_type = np.float64 if self.is_float32 else np.float32  # holds the square of any product
        self.feature = feature.astype(np.float32, copy=False)
        self.weight = weight.reshape(problem.taps, problem.in_channels, problem.out_channels).astype(np.float64)
        self.weight_squares = self.weight.astype(self.square_type, copy=False) ** 2
        self.has_random_weights = looks_random(self.weight, axis=1)

    def rows(self, table: np.ndarray) -> Expected:
        """Return the output rows whose neighbours `table` lists, by [tap, row]."""
        shape = (table.shape[1], self.problem.out_channels)
        value = np.zeros(shape)
        squares = np.zeros(shape, self.square_type)
        has_neighbour = table >= 0
        for tap in range(self.problem.taps):
            rows = np.flatnonzero(has_neighbour[tap])
            product, product_squares = self._product(table[tap].take(rows), tap)
            _add_to_rows(value, rows, product)
            _add_to_rows(squares, rows, product_squares)
        taps_found = has_neighbour.sum(axis=0, dtype=self.square_type)[:, None]
        return Expected(value, self._bound(value, squares, taps_found))

    def one_tap(self, points: np.ndarray, tap: int) -> Expected:
        """Compute feature[points] @ weight[tap]."""
        product, squares = self._product(points, tap)
        return Expected(product, self._bound(product, squares, taps=np.ones((1, 1), self.square_type)))

    def _product(self, points: np.ndarray, tap: int) -> tuple[np.ndarray, np.ndarray]:
        """The squares include the product's own, since taps of one sign and then of the other swell the running sum."""
        feature = self.feature.take(points, axis=0).astype(self.square_type, copy=False)
        product = feature.astype(np.float64, copy=False) @ self.weight[tap]
        squares = np.square(feature, out=feature) @ self.weight_squares[tap]
        narrow = product.astype(self.square_type)
        squares += np.square(narrow, out=narrow)
        return product, squares

    def _bound(self, value: np.ndarray, squares: np.ndarray, taps: np.ndarray) -> np.ndarray:
        root_sum_square = np.sqrt(squares)
        result = value.astype(self.square_type, copy=False)

        def error_of_sum(terms: np.ndarray, dtype: str) -> np.ndarray:
            if self.has_random_weights:
                return random_sum(terms, root_sum_square, result, dtype)
            return worst_case_sum(terms * np.sqrt(terms), root_sum_square, dtype)

        bound = error_of_sum(taps * self.problem.in_channels, "float32") + UNDERFLOW
        if not self.is_float32:  # each tap's product is rounded to the feature dtype, and added in it
            dtype = self.problem.dtype.name
            bound += error_of_sum(taps, dtype) + float_format(dtype).smallest_normal
        return bound


def _add_to_rows(total: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    """This does `total[rows] += terms`, for ascending rows, in half the time."""
    if len(rows) == len(total):
        total += terms
        return
    sums = total.take(rows, axis=0)
    sums += terms
    whole_row = np.dtype((np.void, total.strides[0]))
    total.view(whole_row).put(rows, sums.view(whole_row))
