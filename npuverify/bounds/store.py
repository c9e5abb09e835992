"""From the error of a kernel's arithmetic to the bound on what it stores."""

import numpy as np

from npuverify.core.dtypes import dtype_of, round_to, ulp
from npuverify.core.expected import Expected
from npuverify.core.threads import slices, thread_map

CACHED_ELEMENTS = 1 << 15  # a dozen float64 temporaries of this size fit in a core's cache


def stored_as(dtype: str, value: np.ndarray, error: np.ndarray | None) -> Expected:
    """`error` bounds the kernel's result before it is stored. None says that there is none.

    An element with no error, which the dtype can hold, must be exact.
    """
    kind = dtype_of(dtype)
    if kind.is_whole:
        return Expected(value, error if error is not None and error.any() else None)
    value = np.asarray(value, np.complex128 if kind.is_complex or value.dtype.kind == "c" else np.float64, order="C")
    bound = np.zeros(value.shape) if error is None else np.array(error, np.float64, order="C")
    flat_value = value.reshape(-1)
    flat_bound = bound.reshape(-1)
    thread_map(
        lambda part: _add_rounding(flat_value[part], flat_bound[part], dtype), slices(value.size, CACHED_ELEMENTS)
    )
    return Expected(value, bound)


def _add_rounding(value: np.ndarray, bound: np.ndarray, dtype: str) -> None:
    """Half an ulp. Whether a device flushes subnormals shows only in its dump, so that is left to the comparison."""
    kind = dtype_of(dtype)
    reach = np.abs(value)
    reach += bound
    if not np.isfinite(reach.sum()):
        reach[~np.isfinite(reach)] = 0
    rounding = ulp(reach, dtype)
    rounding *= 0.5**0.5 if kind.is_complex else 0.5  # each part of a complex number is rounded
    if not bound.all():
        is_held = round_to(value, dtype).astype(value.dtype) == value
        rounding[is_held & (bound == 0)] = 0
    bound += rounding
