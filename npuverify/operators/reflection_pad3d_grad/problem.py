"""The three padded axes of one problem, and how their planes are grouped into units of work."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from npuverify.core.dtypes import DType
from npuverify.tiling.loops import align

STRIP = 16  # the side of a transposed block. A strip at either end of an axis holds a border and its mirror image


def align16(count: int) -> int:
    return align(count, STRIP)


class PaddedAxis(NamedTuple):
    """An unpadded extent, and the pads on either side of it. A negative pad crops."""

    extent: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.extent + self.after

    @property
    def has_pads(self) -> bool:
        return bool(self.before or self.after)

    def landing(self, padded_index: int) -> int:
        """Return the unpadded index that a padded one is added to."""
        last = self.extent - 1
        return last - abs(last - abs(padded_index - self.before))

    def mirrors(self, index: int) -> list[int]:
        """Return the padded indices, besides its own, that land on an unpadded one: the leading one first."""
        last = self.extent - 1
        found = []
        if 1 <= index <= self.before:
            found.append(self.before - index)
        if last - self.after <= index < last:
            found.append(self.before + 2 * last - index)
        return found

    def unpadded(self, span: slice) -> slice:
        """Return the unpadded indices whose own padded ones lie in `span`."""
        start = min(max(span.start - self.before, 0), self.extent)
        stop = min(max(span.stop - self.before, 0), self.extent)
        return slice(start, stop)


@dataclass(frozen=True, kw_only=True)
class Problem:
    batch: int
    channels: int
    depth: PaddedAxis
    height: PaddedAxis
    width: PaddedAxis
    dtype: DType

    @property
    def axes(self) -> tuple[PaddedAxis, PaddedAxis, PaddedAxis]:
        return self.depth, self.height, self.width

    @cached_property
    def is_float32(self) -> bool:
        return self.dtype.bits == 32

    @cached_property
    def unit_depth(self) -> PaddedAxis:
        """A unit of work is a channel, or a single plane if the depth has no pads."""
        return self.depth if self.depth.has_pads else PaddedAxis(1, 0, 0)

    @property
    def units(self) -> int:
        channels = self.batch * self.channels
        return channels if self.depth.has_pads else channels * self.depth.extent

    @cached_property
    def padded_unit(self) -> tuple[int, int, int]:
        """One unit has this shape in grad_output."""
        return self.unit_depth.padded, self.height.padded, self.width.padded

    @cached_property
    def unpadded_unit(self) -> tuple[int, int, int]:
        """One unit has this shape in grad_input."""
        return self.unit_depth.extent, self.height.extent, self.width.extent

    @cached_property
    def aligned_plane(self) -> int:
        """A padded plane has this many elements, once both sides are rounded up to whole strips."""
        return align16(self.height.padded) * align16(self.width.padded)
