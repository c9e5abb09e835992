"""A suite split over machines."""

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

import xxhash

from npuverify.core import words
from npuverify.core.errors import InputError


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_HasName)


def shard_of(cases: Sequence[Named], shard: str, noun: str = "case") -> list[Named]:
    """A case's shard follows from its name alone, so it stays put when others come and go."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard is {shard!r}. Accepted: I/N with I from 1 to N, such as 2/4")
    index = int(found[1]) - 1
    count = int(found[2])
    chosen = [case for case in cases if xxhash.xxh3_64_intdigest(case.name.encode()) % count == index]
    if not chosen:
        suite = words.count(len(cases), noun)
        raise InputError(f"--shard {shard} gets none of the {suite}, so nothing is judged. Use fewer shards")
    return chosen
