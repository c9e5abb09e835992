"""grad_in[before, pick, after, tail] = grad_out[before, index[before, pick, after], after, tail]. Nothing rounds."""

from math import prod

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.expected import Expected


def gather(grad_out: np.ndarray, index: np.ndarray, axis: int) -> Expected:
    choices = grad_out.shape[axis]
    _check_range(index, choices)
    tail = prod(grad_out.shape[index.ndim :])
    before = prod(index.shape[:axis])
    after = prod(index.shape[axis + 1 :])
    first_choice = np.arange(before)[:, None, None] * choices
    rows = (first_choice + index.reshape(before, -1, after)) * after + np.arange(after)
    return Expected(grad_out.reshape(-1, tail).take(rows, axis=0))


def _check_range(index: np.ndarray, choices: int) -> None:
    outside = (index < 0) | (index >= choices)
    if outside.any():
        position = np.argwhere(outside)[0].tolist()
        raise InputError(f"index{position} is {index[tuple(position)]}, out of range. Accepted: 0 to {choices - 1}")
