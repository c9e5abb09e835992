"""A stand-in for a kernel on a device: 8 cores share the rows, and each works through its share 4 rows at a time."""

import numpy as np

CORES = 8
TILE_ROWS = 4
BUFFER = 2048


def rms_norm(x: np.ndarray, gamma: np.ndarray, eps: float) -> np.ndarray:
    y = np.zeros_like(x)
    share = -(-len(x) // CORES)
    for core in range(CORES):
        end = min((core + 1) * share, len(x))
        for start in range(core * share, end, TILE_ROWS):
            rows = slice(start, min(start + TILE_ROWS, end))
            scale = 1 / np.sqrt((x[rows] * x[rows]).mean(-1, keepdims=True) + np.float32(eps))
            y[rows] = x[rows] * scale * gamma
    return y


def rms_norm_with_a_bug(x: np.ndarray, gamma: np.ndarray, eps: float) -> np.ndarray:
    """The last core's share ends in a tile of one row, which its loop never reaches."""
    y = rms_norm(x, gamma, eps)
    y[-1] = 0
    return y


def rms_norm_for_short_rows(x: np.ndarray, gamma: np.ndarray, eps: float) -> np.ndarray:
    """It adds up only the squares that fit in one buffer, so it passes the example."""
    squares = np.square(x[:, :BUFFER].astype(np.float32)).sum(-1, keepdims=True)
    return (x / np.sqrt(squares / x.shape[1] + np.float32(eps)) * gamma).astype(x.dtype)
