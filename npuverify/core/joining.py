"""Joining the answers that blocks give for one output, in memory or in the files of a bundle."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Protocol

import numpy as np

Alternatives = tuple[np.ndarray, np.ndarray]


class Room(Protocol):
    """For one tensor. What is never written is zero."""

    def write(self, start: int, values: np.ndarray) -> None: ...

    @property
    def array(self) -> np.ndarray: ...


Reserve = Callable[[str, np.dtype, tuple[int, ...]], Room]  # It takes a name such as "out/bound".


class InMemory:
    def __init__(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.array = np.zeros(shape, dtype)

    def write(self, start: int, values: np.ndarray) -> None:
        self.array.reshape(-1)[start : start + values.size] = values.reshape(-1)


class Joined:
    """Blocks arrive from several threads, in any order. Each is one stretch of the output's elements."""

    def __init__(self, name: str, shape: tuple[int, ...], reserve: Reserve) -> None:
        self._name = name
        self._shape = shape
        self._reserve = reserve
        self._rooms: dict[str, Room] = {}
        self._alternatives: dict[int, Alternatives] = {}  # by the start of their block
        self._lock = Lock()

    def add(self, start: int, parts: Mapping[str, np.ndarray | None], alternatives: Alternatives | None) -> None:
        """A part, such as the bound, gets its room when the first block brings it."""
        present = {part: values for part, values in parts.items() if values is not None}
        with self._lock:
            for part, values in present.items():
                if part not in self._rooms:
                    self._rooms[part] = self._reserve(f"{self._name}/{part}", values.dtype, self._shape)
        for part, values in present.items():
            self._rooms[part].write(start, values)
        if alternatives is not None:
            self._alternatives[start] = (start + alternatives[0], alternatives[1])

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {part: room.array for part, room in self._rooms.items()}

    @property
    def alternatives(self) -> Alternatives | None:
        if not self._alternatives:
            return None
        positions, values = zip(*(self._alternatives[start] for start in sorted(self._alternatives)))
        return np.concatenate(positions), np.concatenate(values)
