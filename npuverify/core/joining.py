"""Joining the answers that blocks give for one output, in memory or in the files of a bundle."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Protocol

import numpy as np

Alternatives = tuple[np.ndarray, np.ndarray]


class Room(Protocol):
    """The space for one tensor. What is never written is zero."""

    def write_box(self, corner: tuple[int, ...], values: np.ndarray) -> None: ...

    @property
    def array(self) -> np.ndarray: ...


Reserve = Callable[[str, np.dtype, tuple[int, ...]], Room]  # It takes a name such as "out/bound".


def box_at(corner: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + extent) for start, extent in zip(corner, shape))


class InMemory:
    def __init__(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.array = np.zeros(shape, dtype)

    def write_box(self, corner: tuple[int, ...], values: np.ndarray) -> None:
        self.array[box_at(corner, values.shape)] = values


class Joined:
    """Blocks arrive from several threads, in any order. Each is one box of the output's elements."""

    def __init__(self, name: str, shape: tuple[int, ...], reserve: Reserve) -> None:
        self._name = name
        self._shape = shape
        self._reserve = reserve
        self._rooms: dict[str, Room] = {}
        self._alternatives: list[Alternatives] = []
        self._lock = Lock()

    def add(self, corner: tuple[int, ...], parts: Mapping[str, np.ndarray | None]) -> None:
        """A part, such as the bound, gets its room when the first block brings it."""
        present = {part: values for part, values in parts.items() if values is not None}
        with self._lock:
            for part, values in present.items():
                if part not in self._rooms:
                    self._rooms[part] = self._reserve(f"{self._name}/{part}", values.dtype, self._shape)
        for part, values in present.items():
            self._rooms[part].write_box(corner, values)

    def add_alternatives(self, corner: tuple[int, ...], shape: tuple[int, ...], found: Alternatives | None) -> None:
        """Their flat positions are those in a box of this shape."""
        if found is not None:
            coordinates = [start + axis for start, axis in zip(corner, np.unravel_index(found[0], shape))]
            self._alternatives.append((np.ravel_multi_index(coordinates, self._shape), found[1]))

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {part: room.array for part, room in self._rooms.items()}

    @property
    def alternatives(self) -> Alternatives | None:
        if not self._alternatives:
            return None
        positions, values = map(np.concatenate, zip(*self._alternatives))
        order = np.argsort(positions, kind="stable")  # No two blocks share a position, so their order has no effect.
        return positions[order], values[order]
