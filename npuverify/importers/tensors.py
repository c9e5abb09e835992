"""Shapes, dtypes and value ranges of other tools, as the entries of a case's `inputs`."""

import reprlib
from collections.abc import Sequence
from math import ceil, floor, isinf, isnan
from typing import Any

from npuverify.cases.value import MAX_NUMBER
from npuverify.core.dtypes import DType, canonical, dtype_of
from npuverify.core.errors import InputError
from npuverify.importers.model import Tensor

Fill = dict[str, Any]

SPELLINGS = {"c64": "complex64", "c128": "complex128", "int": "int32", "long": "int64"}
NORMAL_WIDTH = 2  # an integer that is to be normal is drawn from this many standard deviations around the mean


def tensor_entry(shape: Any, dtype: DType, fill: Fill) -> Tensor:
    return {"shape": shape_of(shape), "dtype": dtype.name, **fill}


def shape_of(shape: Any) -> list[int]:
    if not is_shape(shape) or min(shape, default=0) < 0:
        raise InputError(f"cannot use the shape {reprlib.repr(shape)}. Accepted: a list of whole numbers from 0")
    return list(shape)


def is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(extent) is int for extent in value)


def dtype_named(name: Any) -> DType:
    try:
        return dtype_of(canonical(SPELLINGS.get(str(name), name)))
    except InputError:
        raise InputError(f"npuverify has no dtype {reprlib.repr(name)}") from None


def number_of(value: Any) -> float:
    """Also from text, in which these formats hold infinities, NaN and booleans. An integer stays one."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return int(value.lower() == "true")
    if isinstance(value, int):
        return int(value)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"cannot use {reprlib.repr(value)} as a number") from None


def closed_range(low: float, high: float, dtype: DType, include: Sequence[float] = ()) -> Fill:
    """From `low` to `high`, both included, cut to what the dtype holds. The ends may be given in either order."""
    low, high = (nearest(end, dtype) for end in (low, high))
    include = [nearest(number, dtype) for number in include]
    if isnan(low) != isnan(high):
        other = high if isnan(low) else low
        return {"low": other, "high": other, "include": [float("nan"), *include], "share": 0.5}
    if low > high:
        return closed_range(high, low, dtype, include)
    is_constant = low == high or isnan(low)
    if is_constant and not include:
        return {"value": low}
    if dtype.is_whole:
        high += 1
    fill: Fill = {"low": low, "high": high}
    return fill | {"include": include} if include else fill


def normal(mean: float, std: float, dtype: DType) -> Fill:
    if dtype.kind == "bool":
        return {}
    if dtype.is_whole:
        return closed_range(floor(mean - NORMAL_WIDTH * std), ceil(mean + NORMAL_WIDTH * std), dtype)
    return {"mean": mean, "std": std}


def nearest(number: float, dtype: DType) -> float:
    """Within the dtype's range. A float is not rounded, and an integer dtype has 0 for NaN."""
    if dtype.is_whole:
        least, most = dtype.whole_range
        return 0 if isnan(number) else int(min(max(number, least), most))
    assert dtype.format is not None
    if isnan(number) or (isinf(number) and dtype.format.has_inf):
        return number
    largest = min(dtype.format.largest, MAX_NUMBER)
    return min(max(number, -largest), largest)
