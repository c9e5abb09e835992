"""Bounds-checked GM and UB, as one core sees them during one tile.

A launch may have millions of tiny tiles, so every access here keeps clear of NumPy's slower helpers.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from npuverify.core.dtypes import DTYPES, dtype_of, round_to
from npuverify.core.errors import InputError, choices
from npuverify.tiling.plan import Plan, Tile

JUNK = 0xFF  # reads as NaN in every float type, so a value that was never written cannot look right
BASIC_INDEX = (int, slice, np.integer)  # the parts of an index that cannot name a position twice


class MemoryFault(InputError):
    """An emulated tile left the memory that it was given."""


def junk(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(prod(shape) * dtype.itemsize, JUNK, np.uint8).view(dtype).reshape(shape)


@dataclass(frozen=True)
class Sparse:
    """A flat tensor that is `fill` except at the ascending positions `at`: a dense map too large to build."""

    size: int
    fill: int
    at: np.ndarray
    values: np.ndarray

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, index: tuple[np.ndarray]) -> np.ndarray:
        (positions,) = index
        nearest = np.searchsorted(self.at, positions).clip(max=len(self.at) - 1)
        return np.where(self.at[nearest] == positions, self.values[nearest], self.fill)

    def dense(self, span: slice) -> np.ndarray:
        chunk = np.full(span.stop - span.start, self.fill, self.values.dtype)
        inside = slice(*np.searchsorted(self.at, [span.start, span.stop]))
        chunk[self.at[inside] - span.start] = self.values[inside]
        return chunk


class Store(NamedTuple):
    """One copy from UB to GM, on its way."""

    tile: Tile
    tensor: str
    target: np.ndarray
    where: tuple[Any, ...]
    values: np.ndarray
    atomic: bool

    def commit(self) -> None:
        if not self.atomic:
            self.target[self.where] = self.values
        elif all(isinstance(part, BASIC_INDEX) for part in self.where):
            self.target[self.where] += self.values
        else:  # positions may repeat, and each add rounds on its own
            np.add.at(self.target.reshape(-1), self.positions().reshape(-1), self.values.reshape(-1))

    def positions(self) -> np.ndarray:
        """Return the flat position in `target` of each value."""
        shape = self.target.shape
        if self.where and all(map(_is_positions, self.where)):  # whole rows: the common case, and a quick one
            rows = np.ravel_multi_index(self.where, shape[: len(self.where)])
            row_shape = shape[len(self.where) :]
            if not row_shape:
                return np.asarray(rows)
            within_row = np.arange(prod(row_shape)).reshape(row_shape)
            return np.add.outer(rows * within_row.size, within_row)
        positions: Any = 0
        for axis, along_axis in enumerate(np.ix_(*map(np.arange, shape))):
            coordinates = np.broadcast_to(along_axis, shape)[self.where]
            positions = positions + coordinates * prod(shape[axis + 1 :])
        return np.asarray(positions)


Hook = Callable[[Store], Store | None]  # It sees every store, and may change or swallow it.


@dataclass(repr=False, eq=False)
class Global:
    """A tensor in GM. Index it to load, assign to store, `add` to add atomically. Negative indices do not wrap."""

    name: str
    array: Any
    tile: Tile
    send: Callable[[Store], None]

    def __getitem__(self, index: Any) -> np.ndarray:
        loaded = np.asarray(self.array[self._checked(index)])
        return loaded if loaded.flags.owndata else loaded.copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        self._store(index, values, atomic=False)

    def add(self, index: Any, values: Any) -> None:
        self._store(index, values, atomic=True)

    def _store(self, index: Any, values: Any, atomic: bool) -> None:
        where = self._checked(index)
        if not self.array.flags.writeable:
            raise MemoryFault(f"{_place(self.tile)} stores to {self.name}, which is an input")
        values = np.asarray(values)
        if values.dtype != self.array.dtype:
            values = round_to(values, _name_of(self.array.dtype))
        shape = _stand_in(self.array.shape)[where].shape
        if values.shape != shape:
            values = np.broadcast_to(values, shape)
        if values.size:
            self.send(
                Store(tile=self.tile, tensor=self.name, target=self.array, where=where, values=values, atomic=atomic)
            )

    def _checked(self, index: Any) -> tuple[Any, ...]:
        where = index if isinstance(index, tuple) else (index,)
        for axis, (part, extent) in enumerate(zip(where, self.array.shape)):
            if type(part) is int:
                low = part
                high = part + 1
            elif type(part) is slice:
                low = part.start or 0
                high = extent if part.stop is None else part.stop
            else:
                low, high = _range_of(np.asarray(part))
            if low < 0 or not 0 <= high <= extent:
                tensor = f"{self.name} {list(self.array.shape)}"
                raise MemoryFault(f"{_place(self.tile)} reaches [{low}, {high}) on axis {axis} of {tensor}")
        return where


@dataclass
class Core:
    """One vector core: its own UB, which starts as junk and persists from tile to tile, and the shared GM."""

    plan: Plan
    memory: dict[str, Any]
    send: Callable[[Store], None]
    tile: Tile
    registers: dict[str, Any] = field(default_factory=dict)  # scalars that a kernel carries from tile to tile

    def __post_init__(self) -> None:
        self._ub = junk((self.plan.ub_used,), np.dtype(np.uint8))
        self._buffers = {buffer.name: (offset, buffer.pitch, buffer.copies) for offset, buffer in self.plan.ub_map()}

    def gm(self, name: str, *shape: int, cast: str | None = None) -> Global:
        """Return an input, output or workspace region, viewed as `shape` if one is given.

        `cast` is for an input or output that the host converts to that dtype before the launch. From the first use on,
        all cores see it so. An output is rounded to its own dtype once, after the launch.
        """
        if name not in self.memory:
            raise MemoryFault(f"{_place(self.tile)} uses unknown tensor {name!r}. {choices(name, self.memory)}")
        array = self.memory[name]
        if cast is not None and array.dtype != dtype_of(cast).numpy:
            if isinstance(array, Sparse) or any(region.name == name for region in self.plan.regions):
                raise MemoryFault(f"{_place(self.tile)} casts {name}. Accepted: a cast of a dense input or an output")
            converted = round_to(array, cast)
            converted.flags.writeable = array.flags.writeable
            array = self.memory[name] = converted
        return Global(name, array.reshape(shape) if shape else array, self.tile, self.send)

    def ub(self, name: str, *shape: int, dtype: str = "float32", turn: int | None = None) -> np.ndarray:
        """Return the start of a UB buffer, as it is. `turn` picks the copy, and is by default the tile's number."""
        array_type = DTYPES[dtype].numpy if dtype in DTYPES else np.dtype(dtype)
        return self._view(name, shape, array_type, turn)

    def put(self, name: str, values: np.ndarray, turn: int | None = None) -> np.ndarray:
        """Copy `values` into a UB buffer and return them there."""
        held = self._view(name, values.shape, values.dtype, turn)
        held[...] = values
        return held

    def _view(self, name: str, shape: tuple[int, ...], array_type: np.dtype, turn: int | None) -> np.ndarray:
        if name not in self._buffers:
            raise MemoryFault(f"{_place(self.tile)} uses unknown UB buffer {name!r}. {choices(name, self._buffers)}")
        offset, pitch, copies = self._buffers[name]
        nbytes = prod(shape) * array_type.itemsize
        if nbytes > pitch:
            raise MemoryFault(f"{_place(self.tile)} needs {nbytes} bytes of UB buffer {name}, which has {pitch}")
        copy = (self.tile.number if turn is None else turn) % copies
        return np.ndarray(shape, array_type, self._ub, offset + copy * pitch)


def _is_positions(part: Any) -> bool:
    """A slice and a mask are no positions."""
    return np.asarray(part).dtype.kind in "iu"


def _range_of(positions: np.ndarray) -> tuple[int, int]:
    if positions.dtype == bool:  # a mask, whose length NumPy checks
        return 0, 0
    return (positions.min(), positions.max() + 1) if positions.size else (0, 0)


@lru_cache(maxsize=64)
def _stand_in(shape: tuple[int, ...]) -> np.ndarray:
    """This array takes no memory. Indexing it gives the shape of a store, and loads no data."""
    return np.broadcast_to(False, shape)


@cache  # NumPy works the name out anew each time, which takes longer than a small store
def _name_of(array_type: np.dtype) -> str:
    return array_type.name


def _place(tile: Tile) -> str:
    return f"core {tile.core}, tile {tile.number} of stage {tile.stage},"
