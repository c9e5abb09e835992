"""The rows of a TTK table: their cells, and the tensors and values that these describe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, inf, isfinite, isnan, prod
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from npuverify.cases.document import MAX_VALUES
from npuverify.core.dtypes import E8M0, DType
from npuverify.core.errors import InputError
from npuverify.importers.model import (
    TOO_MANY_VALUES,
    Argument,
    Fill,
    Tensor,
    closed_range,
    dtype_named,
    nearest,
    number_of,
    shape_of,
    tensor_entry,
)
from npuverify.importers.reading import csv_records, parse_literal, read_source

OLD_COLUMNS = {
    "stc_inputs": "input_shapes",
    "stc_input_dtypes": "input_dtypes",
    "stc_input_formats": "input_formats",
    "stc_ori_inputs": "input_ori_shapes",
    "stc_input_ori_formats": "input_ori_formats",
    "stc_outputs": "output_shapes",
    "stc_ori_outputs": "output_ori_shapes",
    "other_compilation_params": "attributes",
}
FALLS_BACK_ON = {
    "input_ori_shapes": "input_shapes",
    "output_ori_shapes": "output_shapes",
    "input_ori_formats": "input_formats",
    "output_ori_formats": "output_formats",
    "output_formats": "output_ori_formats",
}
SEPARATORS = ",;\t"  # A spreadsheet chooses one by the user's language.
ATTRIBUTE_COLUMNS = ("attributes", *(f"attributes{number}" for number in range(1, 10)))
INTERNAL_ATTRIBUTES = ("!", "#", "@")  # their first characters
MINUS_ZERO = re.compile(r"(?<![eE])-0+(?![\d.])")  # TTK reads it as a float, so it keeps its sign.
STORED_AS = {"uint1": "uint8", "complex32": "float16"}

# These are the numbers of TTK's generator.
DEFAULT_RANGE = (-2, 2)
DEFAULT_SCALES = (2**-3, 2**7)  # of float8_e8m0
PLANTED_SHARE = 0.25
MOST_PLANTED_IN = 10_000_000  # elements
NEARLY_ALL = 0.99  # of a dtype's range


@dataclass(frozen=True)
class Row:
    name: str
    texts: dict[str, str]  # by column, without the blank ones

    def cell(self, column: str) -> Any:
        column = column if column in self.texts else FALLS_BACK_ON.get(column, column)
        text = self.texts.get(column, "None")
        try:
            return parse_literal(MINUS_ZERO.sub("-0.0", text) if column.endswith("_ranges") else text)
        except InputError as error:
            raise InputError(f"{column}: {error}") from None

    def listed(self, column: str) -> list[Any]:
        """One value stands for a list of one, and so does one shape or one range without brackets around it."""
        cell = self.cell(column)
        if not isinstance(cell, list):
            return [] if cell is None else [cell]
        is_bare = cell and not any(map(_is_list, cell))
        is_one_shape = column.endswith(("_shapes", "_strides")) and None not in cell
        return [cell] if is_bare and (is_one_shape or column.endswith("_ranges")) else cell

    def shapes(self, column: str) -> list[Any]:
        """A word such as ELEWISE leaves the shapes to the golden. People write `(8)` for `(8,)`."""
        if column.startswith("output") and self.texts.get(column, "").startswith(("ELEWISE", "REDUCE")):
            return []
        return [[shape] if type(shape) is int else shape for shape in self.listed(column) if not isinstance(shape, str)]

    def spread(self, column: str, shapes: list[Any], default: Any = None) -> list[Any]:
        """A value for each of the `shapes`, and a list for a tensor list. One value stands for all."""
        is_range = column.endswith("_ranges")
        values = self.listed(column)
        if len(values) == 1:
            values *= len(shapes)
        if len(values) > len(shapes):
            raise InputError(f"{column} has {len(values)} entries for {len(shapes)} arguments")
        spread = []
        for shape, value in zip(shapes, values + [default] * len(shapes)):
            is_group = is_tensor_list(value) if is_range else _is_list(value)
            members = value if is_group else [value]
            count = len(shape) if is_tensor_list(shape) else 1
            if len(members) not in (1, count):
                raise InputError(f"{column} has {len(members)} entries for a list of {count} tensors")
            spread.append((members * count)[:count] if is_tensor_list(shape) else members[0])
        return spread

    def per_tensor(self, column: str, shapes: list[Any], default: Any = None) -> list[Any]:
        """The values of `spread`, with those of the tensor lists in line."""
        values = zip(self.spread(column, shapes, default), shapes)
        return [each for value, shape in values for each in (value if is_tensor_list(shape) else [value])]

    def attributes(self) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for column in ATTRIBUTE_COLUMNS:
            attrs = self.cell(column) or {}
            if not isinstance(attrs, dict):
                raise InputError(f"{column}: is no dict")
            merged |= attrs
        return {name: value for name, value in merged.items() if not name.startswith(INTERNAL_ATTRIBUTES)}

    def arguments(self, shapes: list[Any], dtype_column: str, range_column: str) -> list[Argument]:
        random = Random(self.name)  # What is drawn is written down, and is the same at every import.
        arguments: list[Argument] = []
        for shape, dtype, ends in zip(shapes, self.spread(dtype_column, shapes), self.spread(range_column, shapes)):
            if is_tensor_list(shape):
                arguments.append([_tensor(*member, random) for member in zip(shape, dtype, ends)])
            else:
                arguments.append(None if shape is None else _tensor(shape, dtype, ends, random))
        return arguments


def read_rows(path: Path) -> Iterator[Row]:
    text = read_source(path)
    for separator in SEPARATORS:
        records = ((line, cells) for line, cells in csv_records(text, separator) if "".join(cells).strip())
        header = [OLD_COLUMNS.get(name.strip(), name.strip()) for name in next(records, (0, []))[1]]
        if {"op_name", "input_shapes"} <= set(header) or {"api_name", "tensor_view_shapes"} <= set(header):
            break
    else:
        raise InputError(
            "has not the columns of TTK's files in its first row: op_name and input_shapes, "
            "or api_name and tensor_view_shapes"
        )
    for line, cells in records:
        texts = {name: cell.strip() for name, cell in zip(header, cells) if cell.strip()}
        yield Row(texts.get("testcase_name", f"line{line}"), texts)


def is_tensor_list(shape: Any) -> bool:
    return _is_list(shape) and any(map(_is_list, shape))


def flat(shapes: list[Any]) -> list[Any]:
    """One shape for each tensor, with the members of the tensor lists in line."""
    return [each for shape in shapes for each in (shape if is_tensor_list(shape) else [shape])]


def stored_dtype(name: Any) -> DType:
    """TTK holds bits eight to a byte, and a complex32 as two float16."""
    return dtype_named(STORED_AS.get(name, name))


def with_values(argument: Argument, values: Any) -> Argument:
    """An attribute with the name of an input gives its values. They are broadcast if they are too few."""
    if values is None or argument is None:
        return argument
    if isinstance(argument, list):
        each = values if _is_list(values) else [values]
        if len(each) not in (1, len(argument)):
            raise InputError(f"an attribute gives {len(each)} values for a list of {len(argument)} tensors")
        return [_filled(member, value) for member, value in zip(argument, each * len(argument))]
    return _filled(argument, values)


def _filled(tensor: Tensor, values: Any) -> Tensor:
    form = {"shape": tensor["shape"], "dtype": tensor["dtype"]}
    given = np.array(values, object)
    if not prod(form["shape"]):
        return form
    if given.size not in (1, prod(form["shape"])):
        if given.shape != tuple(form["shape"][-given.ndim :]):
            raise InputError(f"an attribute gives {given.size} values for an input of shape {form['shape']}")
        if prod(form["shape"]) > MAX_VALUES:
            raise InputError(TOO_MANY_VALUES)
        given = np.broadcast_to(given, form["shape"])
    numbers = [nearest(number_of(number), stored_dtype(form["dtype"])) for number in given.flat]
    return form | ({"value": numbers[0]} if len(numbers) == 1 else {"values": numbers})


def _tensor(shape: Any, dtype_name: Any, value_range: Any, random: Random) -> Tensor:
    if dtype_name is None:
        raise InputError(f"no dtype is given for the tensor of shape {shape}")
    dtype = stored_dtype(dtype_name)
    shape = shape_of(shape)
    given = value_range or [None]
    ends = [default if end is None else end for end, default in zip(given * 2, DEFAULT_RANGE)]
    numbers = [number_of(number) for number in [*ends, *given[2:]] if number is not None]
    if dtype_name == "uint1":
        bits = _truths(numbers)
        return tensor_entry([ceil(prod(shape) / 8)], dtype, {key: 255 * bit for key, bit in bits.items()})
    if dtype_name == "complex32":
        shape = [*shape, 2]
    return tensor_entry(shape, dtype, _fill(numbers, dtype, prod(shape), random))


def _fill(numbers: list[float], dtype: DType, size: int, random: Random) -> Fill:
    """Values are drawn between the first two numbers. Then every one of the numbers is planted among them."""
    if dtype.kind == "bool":
        return _truths(numbers)
    if dtype.format is E8M0:
        low = numbers[0] if 0 < numbers[0] < inf else DEFAULT_SCALES[0]
        return closed_range(low, numbers[1] if low < numbers[1] < inf else DEFAULT_SCALES[1], dtype)
    fill = _drawn(numbers[0], numbers[1], dtype)
    planted = list({repr(number): number for number in (_as_held(number, dtype) for number in numbers)}.values())
    if len(planted) == 1 or size > MOST_PLANTED_IN:
        return fill
    if size <= len(planted):  # There is no room for all, so they compete with the values that were drawn.
        planted = [number for number in random.sample([*planted, *[None] * size], size) if number is not None]
    if "value" in fill:
        fill = {"low": fill["value"], "high": fill["value"]}
    return fill | {"include": planted, "share": PLANTED_SHARE} if planted else fill


def _drawn(low: float, high: float, dtype: DType) -> Fill:
    """An end that is not finite stands for the end of the dtype, and NaN for 0."""
    if low == high or (isnan(low) and isnan(high)):
        return {"value": _as_held(low, dtype)}
    low, high = sorted(0 if isnan(end) else end for end in (low, high))
    if dtype.format is None:
        return closed_range(low, high, dtype)
    largest = dtype.format.largest
    if low < 0 < high and max(-low, high) >= NEARLY_ALL * largest and dtype.is_float:
        return {"dist": "magnitudes"}
    low, high = (min(max(end, -largest), largest) for end in (low, high))
    return closed_range(low, high, dtype)


def _as_held(number: float, dtype: DType) -> float:
    """A float that is too large for its dtype becomes an infinity, where the dtype has one."""
    if dtype.format is None:
        return nearest(number, dtype)
    overflows = isfinite(number) and abs(number) >= dtype.format.largest * (1 + dtype.format.unit / 2)
    return float(nearest(number * inf if overflows else number, dtype))


def _truths(numbers: list[float]) -> Fill:
    """Every number but 0 is true."""
    if not any(numbers):
        return {"value": 0}
    return {"low": 0, "high": 1} if min(numbers) <= 0 <= max(numbers) else {"value": 1}


def _is_list(value: Any) -> bool:
    return isinstance(value, list)
