"""A case on its way from another tool's file to one of ours, with its tensors and its chip."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, isinf, isnan, prod
from pathlib import Path
from typing import Any

from npuverify.cases.document import MAX_NUMBER
from npuverify.cases.importers.adapters.code import members_of
from npuverify.core.dtypes import DType, canonical, dtype_of
from npuverify.core.errors import InputError
from npuverify.operators.user_code import file_and_name, is_path
from npuverify.tiling.platforms import PLATFORMS

TOO_LARGE = "too large"
TOO_MANY_VALUES = "states more values than a case file can hold"

Tensor = dict[str, Any]  # as a case file has it: shape, dtype and fill
Argument = Tensor | list[Tensor] | None
Fill = dict[str, Any]  # the keys that say how a tensor is filled

SPELLINGS = {"c64": "complex64", "c128": "complex128", "int": "int32", "long": "int64"}
NORMAL_WIDTH = 2  # A normal integer is drawn uniformly within this many standard deviations of the mean.
SERIES = {
    "ascend950": "ascend950pr_9599",
    "ascend910_95": "ascend950pr_9599",
    "ascend910b": "ascend910b2",
    "ascend910_93": "ascend910_9391",
    "ascend910": "ascend910a",
    "ascend310p": "ascend310p3",
    "ascend310b": "ascend310b1",
}
ARCHITECTURES = {"arch35": "ascend950", "arch22": "ascend910b"}  # as the folders of an operator are called


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """One of the classes under `adapters`, and what it is built with."""

    module: str
    class_name: str
    name: str  # of the object, in the Python file that is written beside the case file
    file: Path  # the other tool's code
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class StatedOutput:
    """What the source says of one result."""

    name: str | None = None
    dtype: str | None = None
    size: int | None = None
    indices: dict[str, Any] | None = None
    is_exact: bool = False  # whether the source wants it bit for bit, whatever it wants of the others


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A case in our terms, before it has been tried."""

    op: str | Adapter  # A path in it is absolute.
    arrays: str
    inputs: dict[str, Argument]
    attrs: dict[str, Any]
    prepare: bool = False  # whether the adapter rewrites the inputs
    outputs: list[StatedOutput] = field(default_factory=list)  # empty if the source says nothing of them
    in_place: list[str] = field(default_factory=list)  # the inputs that results are written over
    scratch: list[str] = field(default_factory=list)  # the other inputs that the reference changes
    rule: dict[str, Any] | None = None  # the source's pass rule, as a `tolerance`
    rule_name: str = ""  # what the source calls it
    platform: str | None = None
    tags: list[str] = field(default_factory=list)
    note: str = ""
    remarks: list[str] = field(default_factory=list)  # what is not carried over

    @property
    def code_file(self) -> Path | None:
        """The other tool's code that it runs, if there is any."""
        if isinstance(self.op, Adapter):
            return self.op.file
        return file_and_name(self.op)[0] if is_path(self.op) else None

    @property
    def tool(self) -> str | None:
        """The module of its adapter, if it has one."""
        return self.op.module if isinstance(self.op, Adapter) else None

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for argument in self.inputs.values() for tensor in members_of(argument)]

    @property
    def largest(self) -> int:
        """The number of elements of the largest tensor that is known without running anything."""
        sizes = [prod(tensor["shape"]) for tensor in self.tensors]
        return max([0, *sizes, *(output.size or 0 for output in self.outputs)])


@dataclass(frozen=True, kw_only=True)
class SourceCase:
    """One case of a source. Both functions raise InputError with the reason why it cannot be imported."""

    id: str
    shapes: Callable[[], Any]  # of its tensors, in nested lists
    draft: Callable[[], Draft]


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    path: Path
    stem: str  # of the files that are written
    cases: Callable[[], Iterator[SourceCase]]


def largest_of(shapes: Any) -> int:
    """The number of elements of the largest shape in nested lists of them."""
    if not isinstance(shapes, list | tuple):
        return 0
    if all(isinstance(extent, int) for extent in shapes):
        return prod(shapes) if shapes else 0
    return max(map(largest_of, shapes))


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
    """These formats hold infinities, NaN and booleans as text. An integer stays an integer."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return int(value.lower() == "true")
    if isinstance(value, int):
        return int(value)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"cannot use {reprlib.repr(value)} as a number") from None


def closed_range(low: float, high: float, dtype: DType, include: Sequence[float] = ()) -> Fill:
    """A fill from `low` to `high`, both included, cut to what the dtype holds. The ends may be in either order."""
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
    """Clamp a number to the dtype's range. A float is not rounded, and an integer dtype has 0 for NaN."""
    if dtype.is_whole:
        least, most = dtype.whole_range
        return 0 if isnan(number) else int(min(max(number, least), most))
    assert dtype.format is not None
    if isnan(number) or (isinf(number) and dtype.format.has_inf):
        return number
    largest = min(dtype.format.largest, MAX_NUMBER)
    return min(max(number, -largest), largest)


def platform_of(series: Sequence[str], source: Path) -> tuple[str | None, list[str]]:
    """The platform, and what could not be carried over. A name that starts with `-` is a series to leave out."""
    excluded = [name.lower().removeprefix("-") for name in series if name.startswith("-")]
    wanted = [name.lower() for name in series if not name.startswith("-")]
    if not wanted:
        places = (source.parent.name, source.name.partition("_")[0])
        wanted = [ARCHITECTURES[place] for place in places if place in ARCHITECTURES]
    for name in wanted:
        if name not in excluded and (name in SERIES or name in PLATFORMS):
            return SERIES.get(name, name), []
    return None, [f"the platform {', '.join(series)} is not carried over"] if series else []
