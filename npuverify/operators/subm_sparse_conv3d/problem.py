"""The sizes of one sparse convolution, and of the padded grid on which the kernel works."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from npuverify.core.dtypes import DType

TWO_LEVEL_CELLS = 400_000_000  # from a padded grid of this size on, the kernel looks points up in two maps


@dataclass(frozen=True, kw_only=True)
class Problem:
    points: int
    batch: int
    spatial: tuple[int, ...]
    kernel: tuple[int, ...]
    in_channels: int
    out_channels: int
    with_key: bool
    dtype: DType

    @cached_property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def centre_tap(self) -> int:
        return self.taps // 2

    @cached_property
    def pads(self) -> tuple[int, ...]:
        return tuple(size // 2 for size in self.kernel)

    @cached_property
    def padded(self) -> tuple[int, ...]:
        return tuple(extent + 2 * pad for extent, pad in zip(self.spatial, self.pads))

    @property
    def two_level(self) -> bool:
        return prod(self.padded) >= TWO_LEVEL_CELLS

    @property
    def table_name(self) -> str:
        """The neighbour table is an input with `with_key`, and otherwise an output."""
        return "indices_offset" if self.with_key else "out_indices_offset"

    def mirror(self, tap: int) -> int:
        """Return the tap at the opposite offset."""
        return self.taps - 1 - tap
