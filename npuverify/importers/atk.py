"""ATK's JSON files: a list of cases, each with its arguments in order.

Its source is not public, so docs/importing.md lists how its `range_values` are read.
"""

import ast
import json
import re
import reprlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from math import isfinite, isnan
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from npuverify.cases.importers.adapters.torch_names import check_is_tensor_function
from npuverify.core.dtypes import DType, round_to
from npuverify.core.errors import InputError
from npuverify.importers.model import (
    Adapter,
    Argument,
    Draft,
    Fill,
    SourceCase,
    Tensor,
    closed_range,
    dtype_named,
    nearest,
    normal,
    number_of,
    platform_of,
    tensor_entry,
)
from npuverify.importers.reading import parse_module, read_source

TENSOR_TYPES = ("tensor", "tensors", "tensor_tuple")
BIT_EXACT = ("md5", "equal", "binary_standard_v2")
RANDOM = "random_bm"
UNSTATED = ("default", "null", None)
INTERVAL = re.compile(r"\s*([(\[])([^,]+),([^,]+)([)\]])\s*")
TEXT_TYPES = ("string", "str", "non_param")
ATTR_DTYPES = {"int": "int64", "attr_bool": "bool", "float": "float64", "float32": "float64", "double": "float64"}
DIGITS = 6  # of a number that is drawn


def read_cases(path: Path) -> Iterator[SourceCase]:
    try:
        records = json.loads(read_source(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    if not isinstance(records, list):
        raise InputError("holds no list of cases, as ATK's files do")
    executors = cache(partial(_executors_in, path.parent))
    for position, record in enumerate(records):
        case_id = record.get("id", position) if isinstance(record, dict) else position
        yield SourceCase(
            id=str(case_id), shapes=partial(_shapes, record), draft=partial(_draft, record, path, executors)
        )


def _shapes(record: dict[str, Any]) -> list[Any]:
    members = [member for entry in record["inputs"] for member in _members(entry)]
    return [member.get("shape") for member in members if member["type"] in TENSOR_TYPES]


def _members(entry: Any) -> list[dict[str, Any]]:
    return entry if isinstance(entry, list) else [entry]


def _draft(record: dict[str, Any], path: Path, executors: Callable[[], dict[str, list[Path]]]) -> Draft:
    standard = _standard_of(record)
    if standard == RANDOM:
        raise InputError(f"a random operator ({RANDOM}) has no one right answer")
    api_type = record.get("api_type")
    is_function = api_type == "function"
    inputs, attrs, tuples = _arguments(record, is_function=is_function)
    if is_function:
        check_is_tensor_function(record["name"])
    op = record["name"] if is_function else _executor(record, path, executors(), tuples)
    device_api = f"aclnn{record['aclnn_name'].removeprefix('aclnn')}" if record.get("aclnn_name") else ""
    platform, remarks = platform_of([], path)
    return Draft(
        op=op,
        arrays="torch",
        inputs=inputs,
        attrs=attrs,
        prepare=not is_function,
        in_place=list(inputs)[:1] if device_api.startswith("aclnnInplace") else [],
        rule={"rule": "exact"} if standard in BIT_EXACT else None,
        rule_name=f"ATK's {standard}",
        platform=platform,
        tags=["boundary"] if record.get("is_boundary") is True else [],
        note=device_api,
        remarks=remarks,
    )


def _standard_of(record: dict[str, Any]) -> str:
    standard = (record.get("standard") or {}).get("acc") or "default"
    return str(next(iter(standard)) if isinstance(standard, dict) else standard)


def _arguments(record: dict[str, Any], *, is_function: bool) -> tuple[dict[str, Argument], dict[str, Any], list[str]]:
    """The tensors, the other arguments, and the names of those that are tuples."""
    tuples = []
    inputs: dict[str, Argument] = {}
    attrs: dict[str, Any] = {}
    random = Random(str(record.get("id")))  # What is drawn is written down, and is the same at every import.
    positional = 0
    for entry in record["inputs"]:
        members = _members(entry)
        first = members[0] if members else {"type": "attrs"}
        name = first.get("name")
        if is_function and first.get("dtype") == "non_param":
            continue
        if not name or (is_function and name == "self" and not positional):
            name = f"arg{positional}"
            positional += 1
        if name in inputs or name in attrs:
            raise InputError(f"two arguments are called {name!r}")
        is_tensor = first["type"] in TENSOR_TYPES
        read = _tensor if is_tensor else _value
        values = [read(member, random) for member in members]
        is_list = isinstance(entry, list) and values != [None]
        value: Any = values if is_list else values[0]
        (inputs if is_tensor else attrs)[name] = value
        if first["type"].endswith("_tuple"):
            tuples.append(name)
    return inputs, attrs, tuples


def _executor(record: dict[str, Any], path: Path, executors: dict[str, list[Path]], tuples: list[str]) -> Adapter:
    api_type = record.get("api_type")
    files = executors.get(str(api_type), [])
    if len(files) > 1:
        files = [file for file in files if file.stem.partition("_")[2] == path.stem.partition("_")[2]]
        if len(files) != 1:
            raise InputError(f"several Python files beside it register the executor {api_type!r}")
    if not files:
        raise InputError(f"no Python file beside it registers the executor {reprlib.repr(api_type)}")
    hints = [each.get("name") for entry in record["inputs"] for each in _members(entry) if each["dtype"] == "non_param"]
    settings = {"api_type": api_type, "api_name": str(record.get("name")), "tuples": tuples, "hints": hints}
    return Adapter(
        module="atk",
        class_name="Executor",
        name=str(api_type),
        file=files[0].resolve(),
        settings={key: value for key, value in settings.items() if value != []},
    )


def _executors_in(folder: Path) -> dict[str, list[Path]]:
    """The files that call `register` with each name."""
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("*.py")):
        try:
            module = parse_module(file)
        except InputError:  # The cases that need it then find no executor.
            continue
        for name in set(_registered_in(module)):
            found.setdefault(name, []).append(file)
    return found


def _registered_in(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Name(id="register") | ast.Attribute(attr="register"), args=names):
                yield from (str(name.value) for name in names if isinstance(name, ast.Constant))


def _tensor(entry: dict[str, Any], random: Random) -> Tensor | None:
    stated = _unwrapped(entry.get("range_values"))
    is_unstated = stated in UNSTATED
    if entry.get("shape") is None or (is_unstated and entry.get("required") is False):
        return None
    dtype = dtype_named(entry["dtype"])
    return tensor_entry(entry["shape"], dtype, {} if is_unstated else _fill(stated, dtype, random))


def _value(entry: dict[str, Any], random: Random) -> Any:
    """The value of an attribute or a scalar."""
    stated = _unwrapped(entry.get("range_values"))
    kind = str(entry["dtype"])
    if kind in (*TEXT_TYPES, "torch_dtype"):
        text = random.choice(stated) if isinstance(stated, list) else stated
        if kind == "torch_dtype" and text not in UNSTATED:
            return f"torch.{dtype_named(text).name}"
        return None if text == "null" or (kind == "torch_dtype" and text in UNSTATED) else text
    if stated in UNSTATED:
        return None
    is_scalar = entry["type"].startswith("scalar") and kind not in ("int", "float")
    dtype = dtype_named(kind if is_scalar else ATTR_DTYPES.get(kind, kind.removesuffix("_t")))
    number = _drawn(stated, dtype, random)
    if dtype.kind == "bool":
        return bool(number)
    if dtype.is_whole:
        if not isfinite(number):
            raise InputError(f"the integer argument {entry.get('name')!r} is {number}")
        return int(number)
    if dtype.is_complex:
        return float(number)
    return float(round_to(np.array(float(number)), dtype.name))  # A kernel gets a scalar in its own dtype.


def _unwrapped(stated: Any) -> Any:
    return stated[0] if isinstance(stated, list) and len(stated) == 1 else stated


def _fill(stated: Any, dtype: DType, random: Random) -> Fill:
    if isinstance(stated, dict):
        return normal(*_normal(stated, random), dtype)
    numbers = _numbers(stated, dtype)
    if len(numbers) <= 2:
        return closed_range(numbers[0], numbers[-1], dtype)
    return closed_range(numbers[0], numbers[0], dtype, include=numbers) | {"share": 1}


def _drawn(stated: Any, dtype: DType, random: Random) -> float:
    if isinstance(stated, dict):
        return nearest(_short(random.gauss(*_normal(stated, random))), dtype)
    numbers = _numbers(stated, dtype)
    if len(numbers) != 2 or numbers[0] == numbers[1] or any(map(isnan, numbers)):
        return random.choice(numbers)
    low, high = sorted(nearest(number, dtype) for number in numbers)
    if dtype.is_whole:
        return random.randint(int(low), int(high))
    if not isfinite(high - low):
        return random.choice([low, high])
    return min(max(_short(random.uniform(low, high)), low), high)


def _numbers(stated: Any, dtype: DType) -> list[float]:
    """One number is a constant, two are the ends of a range, and more are a choice."""
    interval = INTERVAL.fullmatch(stated) if isinstance(stated, str) else None
    if interval:
        low = number_of(interval[2])
        high = number_of(interval[3])
        margin = 1 if dtype.is_whole else (high - low) * 2.0**-7  # Not even bfloat16 then rounds to an open end.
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
