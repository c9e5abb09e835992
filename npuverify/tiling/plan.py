"""The plan: the one description of which core writes what, in which tile, through which memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from npuverify.core.errors import InputError, choices
from npuverify.core.tensor import Spec
from npuverify.tiling.facts import Fact
from npuverify.tiling.loops import Box, Loops, Split, align, count_tiles, walk
from npuverify.tiling.platforms import BLOCK_BYTES, Device
from npuverify.tiling.struct import Struct

UNKNOWN_BYTES_NOTE = "only CANN can fill this; written as zeros"


@dataclass(frozen=True)
class Write:
    """How a stage's tiles land in an output.

    A tile owns its box if `kind` is `store` (plain), `add` (atomic) or `clear` (zeros). With `scatter`, tiles add
    atomically wherever the data sends them, and no element has an owner.
    """

    tensor: str
    kind: Literal["store", "add", "clear", "scatter"] = "store"
    shape: tuple[int, ...] = ()  # the view of the tensor that the loops cut; by default its own shape
    axes: tuple[int, ...] = ()  # the axis of that view which each loop level cuts; by default the leading ones
    origin: tuple[int, ...] = ()  # where element 0 lies on each level, if the loops run over a padded space


class Tile(NamedTuple):
    stage: str
    core: int
    number: int  # counted on this core, in this stage
    box: Box  # one slice per loop level
    lap: int = 0
    scratch: bool = False


@dataclass(frozen=True)
class Stage:
    """Each core walks its part of `split`, and inside each step of that the `inner` loops, `laps` times over."""

    name: str
    split: Split
    inner: Loops = ()
    writes: Sequence[Write] = ()
    unit: str = "row"  # what the split hands out
    laps: int = 1
    barrier: bool = False  # all cores finish this stage before any goes on

    def loops(self, core: int) -> Loops:
        return _around(self.split[core], self.inner) if core < len(self.split) else ()

    def units(self, core: int) -> int:
        return sum(loop.length for loop in self.loops(core))

    def count(self, core: int) -> int:
        return self.laps * count_tiles(self.loops(core))

    def tiles(self, core: int) -> Iterator[Tile]:
        boxes = ((lap, *tile) for lap in range(self.laps) for tile in walk(self.loops(core)))
        for number, (lap, box, scratch) in enumerate(boxes):
            yield Tile(stage=self.name, core=core, number=number, box=box, lap=lap, scratch=scratch)


class Buffer(NamedTuple):
    """`copies` blocks of UB, used in turn by successive tiles. Buffers of different phases overlay each other."""

    name: str
    nbytes: int
    copies: int = 1
    phase: str = ""

    @property
    def pitch(self) -> int:
        return align(self.nbytes, BLOCK_BYTES)


class Region(NamedTuple):
    """A named part of the user workspace."""

    name: str
    dtype: str
    nbytes: int  # as much as this plan uses
    stage: str = ""  # the stage that writes it; by default the first
    offset: int = -1  # from the user pointer; by default straight after the region before
    reserved: int = 0  # the room that the tiler leaves for it; by default `nbytes`


@dataclass(frozen=True)
class Plan:
    stages: Sequence[Stage]
    struct: Struct = field(default_factory=Struct)
    buffers: Sequence[Buffer] = ()
    regions: Sequence[Region] = ()  # in the order that data flows through them
    tiling_key: int = 0
    block_dim: int = -1  # by default the cores of the split
    workspace_bytes: int = -1  # with the system part; by default what the regions need
    derived: Mapping[str, Any] = field(default_factory=dict)  # what the kernel works out for itself
    zeroed: Sequence[str] = ()  # outputs that the host clears before the launch
    swaps: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # axes that the host swaps around the launch
    facts: Sequence[Fact] = ()
    branches: Sequence[str] = ()  # the paths taken besides the tiling key, for coverage
    ub_bytes: int = 0  # this and the next are filled in from the device
    system_workspace: int = 0
    is_from_split: bool = False  # made from a user's `split`, so it has no struct, buffers or regions

    @property
    def cores(self) -> int:
        return max((len(stage.split) for stage in self.stages), default=0)

    @property
    def user_workspace(self) -> int:
        return max(0, self.workspace_bytes - self.system_workspace)

    def writes(self, tensor: str) -> list[tuple[Stage, Write]]:
        return [(stage, write) for stage in self.stages for write in stage.writes if write.tensor == tensor]

    def accumulates(self, tensor: str) -> bool:
        return any(write.kind in ("add", "scatter") for _, write in self.writes(tensor))

    def is_shared(self, tensor: str) -> bool:
        """In a shared output, cores add to elements that they do not own."""
        return any(write.kind == "scatter" for _, write in self.writes(tensor))

    def ub_map(self) -> list[tuple[int, Buffer]]:
        """Return each buffer with its byte offset."""
        ends: dict[str, int] = {}
        placed = []
        for buffer in self.buffers:
            placed.append((ends.get(buffer.phase, 0), buffer))
            ends[buffer.phase] = placed[-1][0] + buffer.copies * buffer.pitch
        return placed

    @property
    def ub_used(self) -> int:
        return max((offset + buffer.copies * buffer.pitch for offset, buffer in self.ub_map()), default=0)

    def summary(self) -> dict[str, Any]:
        """A harness needs this in order to launch. Manifests and reports hold it as JSON, so its keys stay."""
        unknown = []
        offset = self.struct.known_bytes
        for name, nbytes in self.struct.unknown:
            unknown.append({"name": name, "offset": offset, "bytes": nbytes, "note": UNKNOWN_BYTES_NOTE})
            offset += nbytes
        return {
            "tiling_key": self.tiling_key,
            "block_dim": self.block_dim,
            "workspace_bytes": self.workspace_bytes,
            "fields": self.struct.values(),
            "derived": dict(self.derived),
            "unknown_bytes": unknown,
            "regions": [_region_summary(region) for region in self.regions],
        }

    def completed(self, device: Device, outputs: Mapping[str, Spec]) -> "Plan":
        """Return this plan with every default written out."""
        regions = []
        end = 0
        for region in self.regions:
            offset = end if region.offset < 0 else region.offset
            reserved = region.reserved or region.nbytes
            regions.append(region._replace(offset=offset, reserved=reserved, stage=region.stage or self.stages[0].name))
            end = max(end, offset + reserved)
        needed = device.system_workspace + end if regions else 0
        return replace(
            self,
            stages=[replace(s, writes=[_completed(w, s, outputs) for w in s.writes]) for s in self.stages],
            regions=regions,
            block_dim=self.cores if self.block_dim < 0 else self.block_dim,
            workspace_bytes=needed if self.workspace_bytes < 0 else self.workspace_bytes,
            ub_bytes=device.physical_ub_bytes,
            system_workspace=device.system_workspace,
        )


def _region_summary(region: Region) -> dict[str, Any]:
    return {
        "name": region.name,
        "dtype": region.dtype,
        "nbytes": region.nbytes,
        "stage": region.stage,
        "offset": region.offset,
        "reserved": region.reserved,
    }


def _around(loops: Loops, inner: Loops) -> Loops:
    """Make `inner` the body of the innermost loops."""
    return tuple(loop._replace(body=_around(loop.body, inner) if loop.body else inner) for loop in loops)


def _depth(loops: Loops) -> int:
    return 1 + _depth(loops[0].body) if loops else 0


def _completed(write: Write, stage: Stage, outputs: Mapping[str, Spec]) -> Write:
    if write.tensor not in outputs:
        raise InputError(
            f"stage {stage.name!r} writes {write.tensor!r}, not an output. {choices(write.tensor, outputs)}"
        )
    view = Spec("", write.shape or outputs[write.tensor].shape or (1,))
    if view.size != outputs[write.tensor].size:
        raise InputError(f"stage {stage.name!r} views {write.tensor}, {outputs[write.tensor]}, as {list(view.shape)}")
    levels = max((_depth(stage.loops(core)) for core in range(len(stage.split))), default=1) or 1
    return replace(write, shape=view.shape, axes=write.axes or tuple(range(min(levels, len(view.shape)))))
