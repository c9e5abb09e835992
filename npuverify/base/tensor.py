"""The declaration of a tensor."""

from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul

from npuverify.base.dtypes import itemsize


def same_order(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one shape only merges neighbouring axes of the other. A transposed tensor has the right size too."""
    ours, theirs = ({1, *accumulate(extents, mul)} for extents in (shape, other))
    return prod(shape) == prod(other) and (not prod(shape) or ours <= theirs or theirs <= ours)


@dataclass(frozen=True)
class Spec:
    """Element type, extents and, where known, the name of each axis."""

    dtype: str
    shape: tuple[int, ...]
    axes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"
