"""A case on its way from another tool's file to one of ours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from npuverify.cases.importers.adapters.code import members_of
from npuverify.operators.user_code.paths import file_and_name, is_path

TOO_LARGE = "too large"

Tensor = dict[str, Any]  # as a case file has it: shape, dtype and fill
Argument = Tensor | list[Tensor] | None


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """One of the classes under `adapters`, and what it is built with."""

    module: str
    class_name: str
    name: str  # of the object, in the Python file that is written beside the case file
    file: Path  # the other tool's code
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Output:
    """What the source says of one result."""

    name: str | None = None
    dtype: str | None = None
    size: int | None = None
    indices: dict[str, Any] | None = None
    is_exact: bool = False  # whether the source wants it bit for bit, whatever it wants of the others


@dataclass(frozen=True, kw_only=True)
class Draft:
    op: str | Adapter  # a path in it is absolute
    arrays: str
    inputs: dict[str, Argument]
    attrs: dict[str, Any]
    prepare: bool = False  # whether the adapter rewrites the inputs
    outputs: list[Output] = field(default_factory=list)  # empty if the source says nothing of them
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
    def tensors(self) -> list[Tensor]:
        return [tensor for argument in self.inputs.values() for tensor in members_of(argument)]

    @property
    def largest(self) -> int:
        """The number of elements of the largest tensor that is known without running anything."""
        sizes = [prod(tensor["shape"]) for tensor in self.tensors]
        return max([0, *sizes, *(output.size or 0 for output in self.outputs)])


@dataclass(frozen=True, kw_only=True)
class SourceCase:
    """Both functions raise InputError with the reason why the case cannot be imported."""

    id: str
    shapes: Callable[[], Any]  # of its tensors, in nested lists
    draft: Callable[[], Draft]


@dataclass(frozen=True, kw_only=True)
class Source:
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
