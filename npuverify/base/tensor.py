"""The declaration of a tensor."""

from dataclasses import dataclass
from math import prod

from npuverify.base.dtypes import itemsize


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
