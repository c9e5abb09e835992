"""Between NumPy arrays and torch tensors, in every dtype. Only `to_torch` imports torch."""

from typing import Any

import numpy as np

from npuverify.core.dtypes import DTYPES, dtype_of
from npuverify.core.packing import from_device

FLOAT4_PAIRS = "torch.float4_e2m1fn_x2"  # two elements to a byte, along the last axis
QUICK_SAMPLE = 1024  # Most tensors that differ do so within their first elements.


def is_tensor(value: object) -> bool:
    """Whether it is one of torch's."""
    return hasattr(value, "detach")


def to_numpy(value: Any) -> np.ndarray:
    """A tensor may be on any device. The result may share memory with `value`."""
    if not is_tensor(value):
        return np.asarray(value)
    import torch

    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    if str(tensor.dtype) == FLOAT4_PAIRS:
        pairs = tensor.view(torch.uint8).numpy().reshape(-1)
        return from_device(pairs, DTYPES["float4_e2m1"], 2 * pairs.size).reshape(shape_of(tensor))
    if tensor.dtype == torch.complex32:  # torch makes it of float16 parts, and no device has it.
        tensor = tensor.to(torch.complex64)
    dtype = dtype_of(str(tensor.dtype))
    if dtype.is_native:
        return tensor.numpy()
    same_width = {8: torch.uint8, 16: torch.int16}[dtype.bits]
    return tensor.view(same_width).numpy().view(dtype.numpy)


def shape_of(tensor: Any) -> tuple[int, ...]:
    """The shape of a torch tensor in elements, which torch does not count in a packed dtype."""
    if str(tensor.dtype) != FLOAT4_PAIRS:
        return tuple(tensor.shape)
    *outer, pairs = tensor.shape or (1,)
    return (*outer, 2 * pairs)


def to_torch(array: np.ndarray) -> Any:
    """A copy. A type that torch lacks arrives in one that holds its values: int8 for integers, float32 for floats."""
    import torch

    dtype = dtype_of(array.dtype)
    if dtype.is_native:
        return torch.from_numpy(np.array(array, order="C"))
    if dtype.bits >= 8 and hasattr(torch, array.dtype.name):
        bits = np.array(array.view(f"i{array.itemsize}"), order="C")
        return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array.astype(np.int8 if dtype.is_whole else np.float32, order="C"))


def in_stored_dtype(array: np.ndarray) -> np.ndarray:
    """A copy, for a NumPy function. 4-bit integers arrive as int8."""
    dtype = dtype_of(array.dtype)
    return array.astype(np.int8) if dtype.is_whole and not dtype.is_native else array.copy()


def widened(array: np.ndarray) -> np.ndarray:
    """Floats become float64, complex numbers complex128, and 4-bit integers int8."""
    dtype = dtype_of(array.dtype)
    if dtype.is_whole:
        return array if dtype.is_native else array.astype(np.int8)
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if dtype.is_complex else np.float64, copy=False)


def finite_or_zero(values: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, values.dtype.type(0))


def have_same_values(first: Any, second: Any) -> bool:
    """Their dtypes and shapes may differ, and NaN equals NaN."""
    first, second = (np.ascontiguousarray(to_numpy(values)).reshape(-1) for values in (first, second))
    if first.dtype == second.dtype and np.array_equal(first.view(np.uint8), second.view(np.uint8)):
        return True
    parts = (slice(QUICK_SAMPLE), slice(None))
    return all(np.array_equal(widened(first[part]), widened(second[part]), equal_nan=True) for part in parts)
