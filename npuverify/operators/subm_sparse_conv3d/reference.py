"""feature_out[i] = sum over the taps k that find a neighbour of feature[table[k, i]] @ weight[k]."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npuverify.base.dtypes import FLOATS
from npuverify.operators.subm_sparse_conv3d.grid import neighbour_table
from npuverify.verify.bounds import RMS_OF_RANDOM_SUM, Expected, blockwise, looks_random, random_sum, worst_case_sum

if TYPE_CHECKING:
    from npuverify.operators.subm_sparse_conv3d import SubmSparseConv3d

FEWEST_FOR_RMS = 8  # channels; below that the worst case is the bound, and correct errors come close to it
FEWEST_ROWS = 512  # in a block, so that a wide weight is not read again for every few rows


def reference(
    op: SubmSparseConv3d, feature: np.ndarray, weight: np.ndarray, indices: np.ndarray
) -> dict[str, Expected]:
    table = neighbour_table(op, indices)
    convolve = Convolution(op, feature, weight)
    out = blockwise((op.points, op.out_channels), op.dtype, lambda rows: convolve(table[:, rows]), least=FEWEST_ROWS)
    if convolve.random and op.dtype == "float32" and op.in_channels >= FEWEST_FOR_RMS:
        out = replace(out, rms=RMS_OF_RANDOM_SUM)
    return {"feature_out": out} | ({} if op.with_key else {"out_indices_offset": Expected(table)})


class Convolution:
    def __init__(self, op: SubmSparseConv3d, feature: np.ndarray, weight: np.ndarray) -> None:
        self.dtype, self.feature = op.dtype, feature
        self.weight = weight.reshape(op.taps, op.in_channels, op.out_channels)
        self.random = looks_random(self.weight, axis=1)

    def __call__(self, table: np.ndarray) -> Expected:
        """The output rows whose neighbours `table` lists, by [tap, row]."""
        value, tap_squares, term_squares = np.zeros((3, table.shape[1], self.weight.shape[2]))
        for neighbours, narrow in zip(table, self.weight):
            rows = np.flatnonzero(neighbours >= 0)
            if len(rows):
                feature, weight = self.feature[neighbours[rows]].astype(np.float64), narrow.astype(np.float64)
                product = feature @ weight
                value[rows] += product
                tap_squares[rows] += product**2
                term_squares[rows] += feature**2 @ weight**2

        taps = np.count_nonzero(table >= 0, axis=0)[:, None]
        # Taps of one sign followed by taps of the other make the running sum larger than the terms suggest.
        bound = self._sum(taps * self.weight.shape[1], np.maximum(term_squares, tap_squares), value, "float32")
        if self.dtype != "float32":  # each tap's product is rounded to the feature dtype, and added in it
            bound += self._sum(taps, tap_squares, value, self.dtype) + FLOATS[self.dtype].smallest_normal
        return Expected(value, bound)

    def _sum(self, terms: Any, squares: np.ndarray, value: np.ndarray, dtype: str) -> np.ndarray:
        if self.random:
            return random_sum(terms, np.sqrt(squares), value, dtype)
        return worst_case_sum(terms, np.sqrt(terms * squares), dtype)
