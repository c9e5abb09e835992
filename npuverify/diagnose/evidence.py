"""All that a diagnosis may look at. What is costly is worked out when it is first asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from npuverify.comparison.elements import Comparison
from npuverify.core.dtypes import DType, dtype_of
from npuverify.core.precision import Precision
from npuverify.core.source import Source
from npuverify.core.target import Target
from npuverify.diagnose.atomics import Emulate, TermFault, Terms, likeliest_fault, trace_terms
from npuverify.diagnose.findings import NEARLY_ALL
from npuverify.diagnose.places import WrongTiles, shared_index_value
from npuverify.diagnose.samples import Sample, sample_background, sample_span, sample_wrong
from npuverify.recording.steps import Step
from npuverify.tiling.loops import Box
from npuverify.tiling.owners import Owners, find_owners, kernel_positions, owning_write
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import BLOCK_BYTES

COSTLY_BYTES = 8 << 20  # With larger inputs, a replay of the kernel takes seconds.
MOSTLY_WRONG = 0.5  # If more of a tensor is wrong, no single core stands out.
ABSURD = 1e9  # No wrong operand or missing step gives so many times the largest expected value.
MAX_ABSURD = 0.25  # Of random float32 bits, over a third are absurd.
SMALL_ERROR = 2.0**-7  # This is one step of bfloat16, the coarsest type that kernels compute in.
ALL_BUT_OUTLIERS = 0.98


class Recorder(Protocol):
    """A reference that may be run."""

    @property
    def inputs(self) -> Mapping[str, np.ndarray]: ...

    @property
    def attrs(self) -> Mapping[str, Any]: ...

    @property
    def defaults(self) -> Mapping[str, Any]: ...

    def record(self, /, **changed: Any) -> Mapping[str, Step]:
        """Returns the last step of each output, with these inputs or attributes changed.

        An output that cannot be recorded has a single step, named `reference`. A refusal is an InputError.
        """


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a diagnosis is told of the kernel. Each part that is missing only makes it say less."""

    plan: Plan | None = None
    replay: Emulate | None = None
    inputs: Mapping[str, Source] = field(default_factory=dict)
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # Contiguous inputs are left out.
    recorder: Recorder | None = None
    precision: Precision = field(default_factory=Precision)
    # It gives the largest error over limit in the dump if the case declared this, or None if it would still fail.
    limit_used_under: Callable[[Precision], float | None] | None = None


@dataclass(frozen=True)
class Evidence:
    comparison: Comparison
    context: Context
    total: int  # It counts all wrong elements.
    wrong: Sample
    background: Sample

    @classmethod
    def gather(cls, comparison: Comparison, wrong_by_chunk: Sequence[int], context: Context) -> "Evidence":
        background = sample_background(comparison)
        wrong = sample_wrong(comparison, wrong_by_chunk, background.typical)
        return cls(comparison, context, sum(wrong_by_chunk), wrong, background)

    def only(self, chosen: np.ndarray) -> "Evidence":
        """Treats these of the sampled wrong elements as the only ones. Nothing costly is run again for them."""
        context = replace(self.context, replay=None, recorder=None)
        return replace(self, context=context, wrong=self.wrong[chosen], total=round(self.total * float(chosen.mean())))

    def span(self, start: int, stop: int) -> Sample:
        return sample_span(self.comparison, start, stop, self.wrong.typical)

    def expected_at(self, flat: np.ndarray) -> np.ndarray:
        return self.target.value.take(flat).astype(np.float64)

    @property
    def target(self) -> Target:
        return self.comparison.target

    @property
    def shape(self) -> tuple[int, ...]:
        return self.target.spec.shape

    @property
    def size(self) -> int:
        return self.target.spec.size

    @property
    def dtype(self) -> DType:
        return self.target.spec.type

    @property
    def stored_dtype(self) -> DType:
        """The dump's dtype may be wider than the one that it is judged in."""
        return self.dtype if self.dtype.is_encoded else dtype_of(self.comparison.actual.dtype)

    @property
    def block(self) -> int:
        return self.stored_dtype.count_in(BLOCK_BYTES)

    @property
    def is_sampled(self) -> bool:
        return len(self.wrong) < self.total

    @property
    def share(self) -> float:
        return self.total / self.size

    @property
    def cost(self) -> int:
        """The cost of running the reference is judged by the elements of the tensor and of all inputs."""
        return self.size + sum(source.size for source in self.context.inputs.values())

    @property
    def is_region(self) -> bool:
        """Whether it is a part of the workspace, which has no axes and no tiles."""
        return self.target.runs is not None

    @property
    def is_added_to(self) -> bool:
        plan = self.context.plan
        return plan is not None and not self.is_region and plan.accumulates(self.target.name)

    @property
    def aligned_inputs(self) -> dict[str, Source]:
        """These are the real inputs that have one element for each of the tensor's."""
        inputs = {} if self.is_region else self.context.inputs
        return {name: x for name, x in inputs.items() if x.size == self.size and not dtype_of(x.dtype).is_complex}

    def owners_of(self, flat: np.ndarray, kinds: Sequence[str] = ("store", "add")) -> Owners | None:
        """Finds the cores and tiles that write these elements in one of these ways, if the plan has any."""
        plan = self.context.plan
        if plan is None or self.is_region or not (owning := owning_write(plan, self.target.name, kinds)):
            return None
        return find_owners(*owning, kernel_positions(plan, self.target.name, self.shape, flat))

    @cached_property
    def tiles(self) -> WrongTiles | None:
        owners = self.owners_of(self.wrong.index)
        if owners is None or (owners.core < 0).all():
            return None
        return WrongTiles(owners, owners.core >= 0, self.total / len(self.wrong))

    def positions_in(self, box: Box) -> np.ndarray:
        """Returns the flat positions of a tile's elements, in the order in which the kernel has them."""
        assert self.tiles and self.context.plan
        write = self.tiles.owners.write
        ranges = [np.arange(extent) for extent in write.shape]
        for axis, span, origin in zip(write.axes, box, write.origin or (0,) * len(box)):
            ranges[axis] = ranges[axis][max(0, span.start - origin) : max(0, span.stop - origin)]
        flat = np.ravel_multi_index(np.ix_(*ranges), write.shape).reshape(-1)
        seen = np.array(self.shape)  # The kernel may see two axes swapped, and to swap them again undoes that.
        swap = list(self.context.plan.swaps.get(self.target.name, ()))
        seen[swap] = seen[swap[::-1]]
        return kernel_positions(self.context.plan, self.target.name, tuple(seen), flat)

    @cached_property
    def worked_on(self) -> Sample:
        """This is the background without the elements that take no work: zeros, or those that a scatter passes on."""
        background = self.background
        idle = [0, *(source.take(background.index).astype(np.float64) for source in self.aligned_inputs.values())]
        differing = [differs for values in idle if (differs := background.expected != values).any()]
        return background[min(differing, key=np.count_nonzero, default=slice(None))]

    @property
    def strikes_everywhere(self) -> bool:
        return bool(self.worked_on.wrong.mean() >= NEARLY_ALL)

    @cached_property
    def shared_value(self) -> str:
        return "" if self.is_region else shared_index_value(self.shape, self.wrong.index, self.context.inputs)

    @property
    def may_be_race(self) -> bool:
        """Whether only some of the tiles with work are wrong, and neither their place nor the data says which."""
        return self.tiles is not None and self.tiles.are_sporadic and not (self.strikes_everywhere or self.shared_value)

    @cached_property
    def is_junk(self) -> bool:
        """Whether many wrong values are far beyond any that is expected, as in memory that nothing has set."""
        largest = np.abs(self.wrong.typical.values).max(initial=0)
        return bool(largest and np.mean(np.abs(self.wrong.actual) > ABSURD * largest) > MAX_ABSURD)

    @cached_property
    def small_error(self) -> float | None:
        """This is the typical relative error of the wrong elements, if it is small enough to come from rounding."""
        wrong = self.wrong.finite()
        if self.dtype.format is None or len(wrong) < NEARLY_ALL * len(self.wrong):
            return None
        rms = np.sqrt(np.sum(wrong.typical.values**2) / max(1, len(wrong.typical.values)))
        usual, high = np.quantile(np.abs(wrong.residual) / (np.abs(wrong.expected) + rms), [0.5, ALL_BUT_OUTLIERS])
        is_one_step = np.mean(np.abs(wrong.residual) <= wrong.typical.spacing(wrong.expected)) >= ALL_BUT_OUTLIERS
        # Next to zero, even one step is more than the value.
        return float(usual) if (usual < SMALL_ERROR and high < 4 * SMALL_ERROR) or (is_one_step and usual < 1) else None

    @cached_property
    def terms(self) -> Terms | None:
        """For an output that is added to, these are the terms that each core should have added."""
        context = self.context
        if context.plan is None or context.replay is None or not self.is_added_to:
            return None
        if self.share > MOSTLY_WRONG and sum(source.nbytes for source in context.inputs.values()) > COSTLY_BYTES:
            return None
        right = self.background[~self.background.wrong]
        return trace_terms(self.target, context.plan, context.replay, wrong=self.wrong, right=right)

    @cached_property
    def term_fault(self) -> TermFault | None:
        return likeliest_fault(self.terms) if self.terms else None
