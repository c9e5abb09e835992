"""All that a detector may look at. What is costly is worked out when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npuverify.comparison.elements import Comparison
from npuverify.core.dtypes import DType, dtype_of, ulp
from npuverify.core.target import Target
from npuverify.diagnose.context import Context
from npuverify.diagnose.findings import NEARLY_ALL
from npuverify.diagnose.hit_tiles import HitTiles, TileMap, hit_tiles
from npuverify.diagnose.matching import Matcher
from npuverify.diagnose.sample import Sample, sample_background, sample_wrong
from npuverify.diagnose.terms.theories import Theory, best_theory
from npuverify.diagnose.terms.trace import Trace, record
from npuverify.tiling.owners import Owners, find_owners, kernel_positions, owning_write
from npuverify.tiling.platforms import BLOCK_BYTES

COSTLY_BYTES = 8 << 20  # of inputs; above this a replay of the kernel takes seconds
MOSTLY_WRONG = 0.5  # of a tensor. No single core stands out then, so a slow replay would buy nothing
ABSURD = 1e9  # times the largest expected value. No wrong operand or missing step gives that
MAX_ABSURD = 0.25  # of the wrong values. Of random float32 bits, over a third are absurd


@dataclass(frozen=True, kw_only=True)
class Evidence:
    comparison: Comparison
    context: Context
    total: int  # of wrong elements
    wrong: Sample
    background: Sample  # evenly spaced windows, right or wrong; all of a small tensor

    @classmethod
    def gather(cls, comparison: Comparison, wrong_by_chunk: Sequence[int], context: Context) -> "Evidence":
        return cls(
            comparison=comparison,
            context=context,
            total=sum(wrong_by_chunk),
            wrong=sample_wrong(comparison, wrong_by_chunk),
            background=sample_background(comparison),
        )

    def only(self, chosen: np.ndarray) -> "Evidence":
        """As if these of the sampled wrong elements were the only ones. Nothing costly is run again for them."""
        context = replace(self.context, replay=None, reference=None)
        total = round(self.total * float(chosen.mean()))
        return replace(self, context=context, wrong=self.wrong[chosen], total=total)

    @property
    def target(self) -> Target:
        return self.comparison.target

    @property
    def dtype(self) -> DType:
        return self.target.spec.type

    @property
    def stored_dtype(self) -> DType:
        """That of the dump, which may be wider than the one that it is judged in."""
        return self.dtype if self.dtype.is_encoded else dtype_of(self.comparison.actual.dtype)

    @property
    def complete(self) -> bool:
        """Whether the sample holds every wrong element."""
        return len(self.wrong) == self.total

    @property
    def share(self) -> float:
        """Of the tensor, that is wrong."""
        return self.total / self.target.spec.size

    @property
    def elements(self) -> int:
        """Those of the tensor and of all inputs, by which the cost of running the reference is judged."""
        return self.target.spec.size + sum(source.size for source in self.context.inputs.values())

    @property
    def block(self) -> int:
        """The elements in 32 bytes."""
        return self.stored_dtype.count_in(BLOCK_BYTES)

    @property
    def is_region(self) -> bool:
        """Whether it is a part of the workspace, which has no axes and no tiles."""
        return self.target.runs is not None

    @property
    def is_added_to(self) -> bool:
        plan = self.context.plan
        return plan is not None and not self.is_region and plan.accumulates(self.target.name)

    def spacing(self, values: np.ndarray) -> np.ndarray:
        """The step between two values of the tensor's dtype, at each of these. 0 for integers, which never round."""
        return ulp(values, self.dtype.name) if self.dtype.format else np.zeros_like(values)

    def owners_of(self, flat: np.ndarray, kinds: Sequence[str] = ("store", "add")) -> Owners | None:
        """The cores and tiles that write these elements in one of these ways, if the plan has any."""
        plan = self.context.plan
        if plan is None or self.is_region:
            return None
        owning = owning_write(plan, self.target.name, kinds)
        if owning is None:
            return None
        return find_owners(*owning, kernel_positions(plan, self.target.name, self.target.spec.shape, flat))

    @cached_property
    def owners(self) -> Owners | None:
        """Those of the sampled wrong elements."""
        return self.owners_of(self.wrong.index)

    @cached_property
    def hit_tiles(self) -> HitTiles | None:
        """The tiles that own the sampled wrong elements."""
        if self.owners is None or not (self.owners.core >= 0).any():
            return None
        return hit_tiles(self.owners, self.total / len(self.wrong))

    @cached_property
    def tile_map(self) -> TileMap | None:
        plan = self.context.plan
        if self.hit_tiles is None or self.owners is None or plan is None:
            return None
        return TileMap(self.hit_tiles, self.owners.write, self.target.spec.shape, plan.swaps.get(self.target.name))

    @cached_property
    def worked_on(self) -> Sample:
        """The background without the elements that take no work: zeros, or those that a scatter passes on."""
        background = self.background
        differing = [background.expected != 0]
        for source in self.context.inputs.values():
            if source.size == self.target.spec.size and not dtype_of(source.dtype).is_complex:
                differing.append(source.take(background.index).astype(np.float64) != background.expected)
        fewest = min((differs for differs in differing if differs.any()), key=np.count_nonzero, default=slice(None))
        return background[fewest]

    @property
    def strikes_everywhere(self) -> bool:
        """Whether only elements that take no work are right."""
        return bool(self.worked_on.wrong.mean() >= NEARLY_ALL)

    @property
    def is_sporadic(self) -> bool:
        """Whether only some of the tiles with work are wrong, by no rule."""
        return self.hit_tiles is not None and self.hit_tiles.are_sporadic and not self.strikes_everywhere

    @cached_property
    def is_junk(self) -> bool:
        """Whether many wrong values are far beyond any that is expected, as in memory that nothing has set."""
        largest = np.abs(self.background.finite().expected).max(initial=0)
        return bool(largest and np.mean(np.abs(self.wrong.actual) > ABSURD * largest) > MAX_ABSURD)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.wrong, self.background, self.spacing(self.wrong.actual))

    def is_golden(self, output: np.ndarray) -> bool:
        """Whether these are the golden's values, in the samples."""
        if output.size != self.target.spec.size:
            return False
        # Where indices tie, the right ones have been replaced by those of the dump.
        sample = self.wrong if self.dtype.is_whole else Sample.joined([self.wrong, self.background])
        if self.target.defined is not None:
            sample = sample[self.target.defined.take(sample.index)]
        largest = self.dtype.format.largest if self.dtype.format else np.inf  # the golden may be stored saturated
        golden = self.target.value.take(sample.index).astype(np.float64).clip(-largest, largest)
        values = output.reshape(-1)[sample.index].astype(np.float64).clip(-largest, largest)
        differs = np.abs(values - golden) > sample.limit + self.spacing(golden)
        return not (differs | (np.isnan(values) != np.isnan(golden))).any()

    @cached_property
    def trace(self) -> Trace | None:
        """For an output that is added to, the terms that each core should have added."""
        context = self.context
        if context.plan is None or context.replay is None or not self.is_added_to:
            return None
        is_costly = sum(source.nbytes for source in context.inputs.values()) > COSTLY_BYTES
        if is_costly and self.share > MOSTLY_WRONG:
            return None
        right = self.background[~self.background.wrong]
        return record(self.target, context.plan, context.replay, wrong=self.wrong, right=right)

    @cached_property
    def theory(self) -> Theory | None:
        return best_theory(self.trace) if self.trace else None
