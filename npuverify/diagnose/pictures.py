"""The numbers behind the heat maps and the histogram. They come from samples, scaled up to the whole tensor."""

from dataclasses import replace
from math import prod

import numpy as np

from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import Pictures
from npuverify.diagnose.places import Placed, tile_counts
from npuverify.tiling.loops import ceil_div

TILE_BINS = 64
MAP_ROWS = 48
MAP_COLUMNS = 96
MIN_COLUMNS = 8  # A shorter last axis would be drawn as a few stripes.
NO_TILE = -1
RIGHT_EDGES = (1e-300, 0.01, 0.1)  # These cut error over limit into bins.
WRONG_EDGES = (10, 100, 1e3, 1e4, np.inf)
BIN_LABELS = ("0", "<0.01", "<0.1", "≤1", ">1", ">10", ">100", ">1e3", ">1e4", "NaN, Inf or no limit")


def draw(evidence: Evidence, placed: Placed | None) -> Pictures:
    scale = evidence.total / len(evidence.wrong)
    pictures = Pictures(
        histogram=_histogram(evidence, scale),
        sampled=evidence.is_sampled,
        histogram_sampled=evidence.is_sampled or len(evidence.background) < evidence.size,
    )
    pictures = _with_error_map(pictures, evidence, scale)
    return pictures if placed is None else _with_cores(pictures, placed, scale)


def _with_cores(pictures: Pictures, placed: Placed, scale: float) -> Pictures:
    tiles = tile_counts(placed.stage)
    counts = np.bincount(placed.core, minlength=len(tiles))[: len(tiles)]
    by_core = np.where(tiles > 0, np.ceil(counts * scale).astype(int), NO_TILE)
    if placed.tile is None:
        return replace(pictures, by_core=by_core.tolist())
    tiles_per_bin = max(1, ceil_div(int(tiles.max()), TILE_BINS))
    bins = ceil_div(int(tiles.max()), tiles_per_bin)
    grid = _binned(placed.core, placed.tile // tiles_per_bin, (len(tiles), bins), scale)
    has_tile = np.arange(bins) * tiles_per_bin < tiles[:, None]
    by_tile = np.where(has_tile, grid, NO_TILE)
    return replace(pictures, by_core=by_core.tolist(), by_tile=by_tile.tolist(), tiles_per_bin=tiles_per_bin)


def _with_error_map(pictures: Pictures, evidence: Evidence, scale: float) -> Pictures:
    spec = evidence.target.spec
    # The fewest last axes that are wide enough make the columns. They must leave an axis for the rows.
    column_axes = next((count for count in range(1, len(spec.shape)) if prod(spec.shape[-count:]) >= MIN_COLUMNS), 0)
    if column_axes:
        width = prod(spec.shape[-column_axes:])
    else:
        width = min(spec.size, max(MAP_COLUMNS, ceil_div(spec.size, MAP_ROWS)))
    height = ceil_div(spec.size, width)
    cell_height = ceil_div(height, MAP_ROWS)
    cell_width = ceil_div(width, MAP_COLUMNS)
    row, column = np.divmod(evidence.wrong.index, width)
    cells = ceil_div(height, cell_height), ceil_div(width, cell_width)
    error_map = _binned(row // cell_height, column // cell_width, cells, scale)
    return replace(pictures, error_map=error_map.tolist(), map_cell=(cell_height, cell_width), column_axes=column_axes)


def _histogram(evidence: Evidence, scale: float) -> list[tuple[str, int]]:
    right = evidence.background[~evidence.background.wrong]
    right_scale = (evidence.size - evidence.total) / max(1, len(right))
    below = np.bincount(np.digitize(right.limit_used, RIGHT_EDGES), minlength=len(RIGHT_EDGES) + 1)
    above = np.bincount(np.digitize(evidence.wrong.limit_used, WRONG_EDGES), minlength=len(WRONG_EDGES) + 1)
    counts = np.concatenate([below * right_scale, above * scale])
    return list(zip(BIN_LABELS, np.rint(counts).astype(int).tolist()))


def _binned(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], scale: float) -> np.ndarray:
    counts = np.bincount(rows * shape[1] + columns, minlength=prod(shape)).reshape(shape)
    return np.ceil(counts * scale).astype(int)
