"""What a case asks of an operator. It is plain data, so that opening a bundle loads no code of operators."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Arrays = Literal["torch", "numpy"]


class Indices(NamedTuple):
    """An output holds positions along `axis` of the input `into`. Where values tie, any of them may be chosen."""

    into: str
    axis: int = -1


@dataclass(frozen=True, kw_only=True)
class TensorForm:
    """An input of a function, as its case declares it."""

    shape: tuple[int | str, ...]  # Text is a key of the case's `shape`, or arithmetic on those.
    dtype: str | None = None  # by default the case's
    layout: str = "ND"


class OutputForm(NamedTuple):
    """What a case says of a function's output. The rest is learnt by running the function."""

    dtype: str | None = None
    layout: str = "ND"
    capacity: int | None = None
    indices: Indices | None = None
    unordered: int | None = None  # the axis along which any order is right


Argument = TensorForm | tuple[TensorForm, ...] | None


@dataclass(frozen=True, kw_only=True)
class Call:
    """One problem for an operator. A subclass of `Operator` needs only the dtype and the shape."""

    dtype: str
    shape: Mapping[str, Any]
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, OutputForm] = field(default_factory=dict)
    arrays: Arrays | None = None  # by default the operator's
