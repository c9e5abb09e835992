"""The whole numbers in a case's shape, for searches that change one at a time."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

ShapeKeyPath = tuple[Any, ...]  # a shape key, then positions in its lists


def numbers_in(value: Any, path: ShapeKeyPath = ()) -> Iterator[tuple[ShapeKeyPath, int]]:
    """Yield every integer in a shape, after the path to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from numbers_in(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from numbers_in(item, (*path, position))
    elif isinstance(value, int) and not isinstance(value, bool):
        yield path, value


def with_number(shape: Any, path: ShapeKeyPath, number: int) -> Any:
    """Return a copy of `shape` that has `number` at `path`."""
    changed = deepcopy(shape)
    holder = changed
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = number
    return changed
