"""The sizes of one attention, forward or backward."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class FeatureLevel(NamedTuple):
    height: int
    width: int
    start: int  # its first key

    @property
    def keys(self) -> slice:
        return slice(self.start, self.start + self.height * self.width)


@dataclass(frozen=True, kw_only=True)
class Problem:
    batch: int
    queries: int
    heads: int
    embed_dims: int
    points: int
    levels: tuple[FeatureLevel, ...]
    stored_levels: int  # the levels that locations and weights have room for

    @cached_property
    def keys(self) -> int:
        """The keys are the pixels of all levels."""
        return self.levels[-1].keys.stop

    @property
    def tasks(self) -> int:
        """A task is one query of one batch entry."""
        return self.batch * self.queries

    @cached_property
    def samples(self) -> int:
        """One head of one query uses this many."""
        return len(self.levels) * self.points

    @property
    def stored_samples(self) -> int:
        """One head of one query has room for this many."""
        return self.stored_levels * self.points

    @property
    def sample_shape(self) -> tuple[int, int, int]:
        """The kernel sees the attention weights as [task, head, sample]."""
        return self.tasks, self.heads, self.stored_samples
