"""What ATK's `range_values` mean. Its source is not public, so docs/importing.md lists each reading."""

import re
import reprlib
from math import isfinite, isnan
from random import Random
from typing import Any

import numpy as np

from npuverify.core.dtypes import DType, round_to
from npuverify.core.errors import InputError
from npuverify.importers import tensors
from npuverify.importers.model import Tensor
from npuverify.importers.tensors import Fill, number_of

UNSTATED = ("default", "null", None)
INTERVAL = re.compile(r"\s*([(\[])([^,]+),([^,]+)([)\]])\s*")
TEXT_TYPES = ("string", "str", "non_param")
ATTR_DTYPES = {"int": "int64", "attr_bool": "bool", "float": "float64", "float32": "float64", "double": "float64"}
DIGITS = 6  # of a number that is drawn


def tensor_of(entry: dict[str, Any], random: Random) -> Tensor | None:
    stated = _unwrapped(entry.get("range_values"))
    is_unstated = stated in UNSTATED
    if entry.get("shape") is None or (is_unstated and entry.get("required") is False):
        return None
    dtype = tensors.dtype_named(entry["dtype"])
    return tensors.tensor_entry(entry["shape"], dtype, {} if is_unstated else _fill(stated, dtype, random))


def value_of(entry: dict[str, Any], random: Random) -> Any:
    """Of an attribute or a scalar."""
    stated = _unwrapped(entry.get("range_values"))
    kind = str(entry["dtype"])
    if kind in (*TEXT_TYPES, "torch_dtype"):
        text = random.choice(stated) if isinstance(stated, list) else stated
        if kind == "torch_dtype" and text not in UNSTATED:
            return f"torch.{tensors.dtype_named(text).name}"
        return None if text == "null" or (kind == "torch_dtype" and text in UNSTATED) else text
    if stated in UNSTATED:
        return None
    is_scalar = entry["type"].startswith("scalar") and kind not in ("int", "float")
    dtype = tensors.dtype_named(kind if is_scalar else ATTR_DTYPES.get(kind, kind.removesuffix("_t")))
    number = _drawn(stated, dtype, random)
    if dtype.kind == "bool":
        return bool(number)
    if dtype.is_whole:
        if not isfinite(number):
            raise InputError(f"the integer argument {entry.get('name')!r} is {number}")
        return int(number)
    if dtype.is_complex:
        return float(number)
    return float(round_to(np.array(float(number)), dtype.name))  # a kernel gets a scalar in its own dtype


def _unwrapped(stated: Any) -> Any:
    return stated[0] if isinstance(stated, list) and len(stated) == 1 else stated


def _fill(stated: Any, dtype: DType, random: Random) -> Fill:
    if isinstance(stated, dict):
        return tensors.normal(*_normal(stated, random), dtype)
    numbers = _numbers(stated, dtype)
    if len(numbers) <= 2:
        return tensors.closed_range(numbers[0], numbers[-1], dtype)
    return tensors.closed_range(numbers[0], numbers[0], dtype, include=numbers) | {"share": 1}


def _drawn(stated: Any, dtype: DType, random: Random) -> float:
    if isinstance(stated, dict):
        return tensors.nearest(_short(random.gauss(*_normal(stated, random))), dtype)
    numbers = _numbers(stated, dtype)
    if len(numbers) != 2 or numbers[0] == numbers[1] or any(map(isnan, numbers)):
        return random.choice(numbers)
    low, high = sorted(tensors.nearest(number, dtype) for number in numbers)
    if dtype.is_whole:
        return random.randint(int(low), int(high))
    if not isfinite(high - low):
        return random.choice([low, high])
    return min(max(_short(random.uniform(low, high)), low), high)


def _numbers(stated: Any, dtype: DType) -> list[float]:
    """One is a constant, two are the ends of a range, and more are a choice."""
    interval = INTERVAL.fullmatch(stated) if isinstance(stated, str) else None
    if interval:
        low = number_of(interval[2])
        high = number_of(interval[3])
        margin = 1 if dtype.is_whole else (high - low) * 2.0**-7  # so that not even bfloat16 rounds to an open end
        if not isfinite(margin):
            margin = 0
        return [low + margin if interval[1] == "(" else low, high - margin if interval[4] == ")" else high]
    if stated == []:
        raise InputError("range_values is empty")
    return [number_of(item) for item in (stated if isinstance(stated, list) else [stated])]


def _normal(stated: dict[str, Any], random: Random) -> tuple[float, float]:
    if stated.get("name") != "nd":
        raise InputError(f"unknown range_values {reprlib.repr(stated)}")
    return _within(stated["mean"], random), abs(_within(stated["std"], random))


def _within(ends: Any, random: Random) -> float:
    ends = ends if isinstance(ends, list) else [ends]
    return _short(random.uniform(number_of(ends[0]), number_of(ends[-1])))


def _short(number: float) -> float:
    return float(f"{number:.{DIGITS}g}")
