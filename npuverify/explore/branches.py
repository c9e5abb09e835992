"""The branches of an operator's tiling that one case takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import NamedTuple

from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.explore.axes import cores_of, key_of, named_numbers
from npuverify.tiling.facts import Hazard
from npuverify.tiling.hazards import find_hazards
from npuverify.tiling.loops import count_tiles, nested
from npuverify.tiling.plan import Plan, Stage
from npuverify.tiling.platforms import BLOCK_BYTES

SEVERAL_CORES = "several cores"
IDLE_CORES = "idle cores"
SEVERAL_TILES = "several tiles per core"
FULL_LAST_TILE = "full last tile"
TAIL_OF_ONE = "tail of one"
UNALIGNED_ROWS = "unaligned rows"

MIN_EXTENT = 3  # a first, a middle and a last


@dataclass(frozen=True)
class Branch:
    """The kernel for one tiling key and dtype; a boundary within that; or a path that the operator names itself."""

    key: object = None
    dtype: str | None = None
    name: str = ""

    @property
    def is_boundary(self) -> bool:
        return self.dtype is not None and bool(self.name)

    @property
    def id(self) -> str:
        """As reports and case files have it."""
        if self.dtype is None:
            return self.name
        kernel = f"key {self.key} {self.dtype}"
        return f"{kernel}: {self.name}" if self.name else kernel


def in_order(branches: Iterable[Branch]) -> tuple[Branch, ...]:
    """Keys, then the operator's own branches, then boundaries."""
    return tuple(sorted(set(branches), key=lambda branch: (branch.is_boundary, branch.dtype is None, branch.id)))


class Stretch(NamedTuple):
    """Of one axis, which one core cuts into tiles of `size`."""

    length: int
    size: int


@dataclass(frozen=True)
class Trial:
    """A case, and what its operator's plan does."""

    case: Case
    plan: Plan

    @classmethod
    def of(cls, case: Case) -> "Trial | None":
        """None if the tiler refuses the case."""
        try:
            return cls(case, case.tiler_plan())
        except InputError:
            return None

    @cached_property
    def stages(self) -> list[Stage]:
        """Those that compute: a clear has tails and idle cores of its own, which say nothing about the kernel."""
        return [stage for stage in self.plan.stages if {write.kind for write in stage.writes} != {"clear"}]

    @cached_property
    def stretches(self) -> list[Stretch]:
        found = []
        for stage in self.stages:
            shares = [share for share in stage.split if share and share[-1].size > 1]
            found += [Stretch(sum(loop.length for loop in share), share[-1].size) for share in shares]
            found += [Stretch(loop.stop - loop.start, loop.size) for loop in nested(stage.inner) if loop.size > 1]
        return found

    @property
    def periods(self) -> set[int]:
        """The steps by which a number may change and leave the tails as they are."""
        return {stretch.size * cores for stretch in self.stretches for cores in (1, cores_of(self.case))}

    @property
    def kernel(self) -> Branch:
        return self.boundary("")

    def boundary(self, name: str) -> Branch:
        return Branch(key=self.plan.tiling_key, dtype=self.case.dtype, name=name)

    @cached_property
    def branches(self) -> tuple[Branch, ...]:
        own = [Branch(name=name) for name in self.plan.branches]
        boundaries = [self.boundary(name) for name, is_met in self._boundaries().items() if is_met]
        return (self.kernel, *own, *boundaries)

    @cached_property
    def hazards(self) -> list[Hazard]:
        return find_hazards(self.plan, self.case.output_specs, in_place=self.case.input_specs)

    @property
    def sound(self) -> bool:
        return not any(hazard.is_error for hazard in self.hazards)

    @cached_property
    def undersized_axes(self) -> int:
        """It counts numbers that are below their floor, gone, or repeated in a list: a square hides swapped axes."""
        found = named_numbers(self.case.shape)
        examples = named_numbers(self.case.operator.example_shape)
        kept = [name for name in examples if name in found]
        below_floor = sum(found[name] < floor for name, floor in floors(self.case).items())
        distinct_in_example = len({(key_of(name), examples[name]) for name in kept})
        distinct_here = len({(key_of(name), found[name]) for name in kept})
        return below_floor + (len(examples) - len(kept)) + max(0, distinct_in_example - distinct_here)

    @property
    def degeneracy(self) -> int:
        """0 for an ordinary case. One that is over a stated limit may be turned away before the kernel runs."""
        return self.undersized_axes + sum(hazard.id == "over-limit" for hazard in self.hazards)

    def _boundaries(self) -> dict[str, bool]:
        busy_cores = 0
        has_several_tiles = False
        for stage in self.stages:
            steps = [sum(loop.steps for loop in share) for share in stage.split]
            busy_cores = max(busy_cores, sum(1 for count in steps if count))
            if any(steps) and (max(steps) > 1 or count_tiles(stage.inner) > 1):
                has_several_tiles = True
        tails = {stretch.length % stretch.size for stretch in self.stretches if stretch.length > stretch.size}
        specs = self.case.output_specs
        row_bytes = [
            specs[write.tensor].type.nbytes(write.shape[-1]) for stage in self.stages for write in stage.writes
        ]
        return {
            SEVERAL_CORES: busy_cores > 1,
            IDLE_CORES: busy_cores < cores_of(self.case),
            SEVERAL_TILES: has_several_tiles,
            FULL_LAST_TILE: 0 in tails,
            TAIL_OF_ONE: 1 in tails,
            UNALIGNED_ROWS: any(nbytes % BLOCK_BYTES for nbytes in row_bytes),
        }


def floors(case: Case) -> dict[str, int]:
    """Below these a case stops exercising the kernel. Only the examples say what an ordinary size is."""
    examples = named_numbers(case.operator.example_shape)
    sizes = {name: examples.get(name, MIN_EXTENT) for name in named_numbers(case.shape)}
    return {name: max(min(size, MIN_EXTENT), isqrt(size)) if size > 0 else size for name, size in sizes.items()}
