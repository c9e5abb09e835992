"""Bugs to inject. Each acts on stores, so it works for any operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npuverify.core.dtypes import round_to
from npuverify.core.errors import InputError, choices
from npuverify.core.random import Stream
from npuverify.emulator.memory import Store
from npuverify.tiling.plan import Plan, Stage
from npuverify.tiling.platforms import BLOCK_BYTES


def shifted(values: np.ndarray) -> np.ndarray:
    """The UB offset is one element too high."""
    return np.roll(values, -1)


def stale(values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The buffer still holds what the tile before left there."""
    held = values.copy()
    held.reshape(-1)[: earlier.size] = earlier.reshape(-1)[: held.size]
    return held


def through(dtype: str, values: np.ndarray) -> np.ndarray:
    return round_to(values, dtype).astype(values.dtype)


# Each takes a store and the values of the tile before. It returns the same store if it has nothing to change in it.
Corruption = Callable[[Store, np.ndarray | None], Store | None]


def _drop(store: Store, earlier: np.ndarray | None) -> None:
    return None


def _shorten(store: Store, earlier: np.ndarray | None) -> Store:
    """The length is rounded down to 32 bytes, or is one block short if it was already whole."""
    lost_bytes = store.values.nbytes % BLOCK_BYTES or BLOCK_BYTES
    lost = slice(-(lost_bytes // store.values.itemsize), None)
    values = store.values.copy()
    values.reshape(-1)[lost] = 0 if store.atomic else np.reshape(store.target[store.where], -1)[lost]
    return store._replace(values=values)


def _shift(store: Store, earlier: np.ndarray | None) -> Store:
    return store._replace(values=shifted(store.values))


def _make_stale(store: Store, earlier: np.ndarray | None) -> Store:
    return store if earlier is None else store._replace(values=stale(store.values, earlier))


def _make_plain(store: Store, earlier: np.ndarray | None) -> Store:
    return store._replace(atomic=False) if store.atomic else store


def _round_to_half(store: Store, earlier: np.ndarray | None) -> Store:
    return store._replace(values=through("float16", store.values)) if store.values.dtype == np.float32 else store


class FaultKind(NamedTuple):
    summary: str
    corrupt: Corruption
    last_tile: bool = False  # hits only the last tile, unless told otherwise
    whole_launch: bool = False  # cannot be aimed at a tile or a stage


KINDS = {
    "skipped_core": FaultKind("a core never runs", _drop, whole_launch=True),
    "dropped_tile": FaultKind("a tile is left out", _drop, last_tile=True),
    "short_tile": FaultKind("a tile's stores stop short", _shorten, last_tile=True),
    "shifted_offset": FaultKind("values are stored from one element too far", _shift),
    "stale_buffer": FaultKind("a tile stores the values of the tile before", _make_stale, last_tile=True),
    "missing_atomic": FaultKind("atomic adds become plain stores", _make_plain),
    "uncleared_output": FaultKind("an accumulated output is not cleared first", _drop, whole_launch=True),
    "half_precision": FaultKind("float32 values pass through float16", _round_to_half),
}


@dataclass(frozen=True)
class Fault:
    """With no `core` it hits every core (`skipped_core`: the last busy one). A negative `tile` counts from the end."""

    kind: str
    core: int | None = None
    tile: int | None = None
    stage: str | None = None  # by default the last one that has tiles

    @classmethod
    def parse(cls, text: str) -> "Fault":
        """The text is `KIND[:core=N,tile=M,stage=NAME]`."""
        kind, _, rest = text.partition(":")
        kind = kind.strip().replace("-", "_")
        if kind not in KINDS:
            raise InputError(f"unknown fault {kind!r}. {choices(kind, KINDS)}")
        settings: dict[str, str] = {}
        for setting in filter(None, rest.replace(" ", "").split(",")):
            key, _, value = setting.partition("=")
            if key in settings or not _is_setting(key, value):
                raise InputError(
                    f"fault {text!r}: cannot use {setting!r}. Accepted, once each: core=N, tile=M, stage=NAME"
                )
            settings[key] = value
        if KINDS[kind].whole_launch and settings.keys() - {"core"}:
            raise InputError(f"fault {text!r}: {kind} takes only core=N")
        return cls(
            kind,
            core=int(settings["core"]) if "core" in settings else None,
            tile=int(settings["tile"]) if "tile" in settings else None,
            stage=settings.get("stage"),
        )

    def __str__(self) -> str:
        aims = {"core": self.core, "tile": self.tile, "stage": self.stage}
        settings = ",".join(f"{key}={value}" for key, value in aims.items() if value is not None)
        return f"{self.kind}:{settings}" if settings else self.kind


def _is_setting(key: str, value: str) -> bool:
    if key == "core":
        return value.isdecimal()
    if key == "tile":
        return value.removeprefix("-").isdecimal()
    return key == "stage"


class Injector:
    """A fault, aimed at one plan. Use it as the launch's hook; `fired` then says whether it changed anything."""

    def __init__(self, fault: Fault, plan: Plan) -> None:
        self.fault = fault
        self.plan = plan
        self.fired = False

        busy = [stage for stage in plan.stages if _busy_cores(stage)]
        by_name = {stage.name: stage for stage in busy}
        if fault.stage is not None and fault.stage not in by_name:
            raise InputError(f"fault: no stage {fault.stage!r}. {choices(fault.stage, by_name)}")
        self._stage = by_name[fault.stage] if fault.stage else busy[-1]
        self._core = fault.core
        if self._core is None and fault.kind == "skipped_core":
            self._core = _busy_cores(self._stage)[-1]
        self._tile = fault.tile
        if self._tile is None and KINDS[fault.kind].last_tile:
            self._tile = -1

        self._regions = {region.name for region in plan.regions}
        self._clears = {(stage.name, write.tensor) for stage in busy for write in stage.writes if write.kind == "clear"}
        self._earlier_values: dict[tuple[int, str, str], np.ndarray] = {}

    @property
    def running(self) -> set[int]:
        """These cores are launched."""
        cores = set(range(self.plan.cores))
        return cores - {self._core} if self.fault.kind == "skipped_core" else cores

    def prepare(self, outputs: dict[str, np.ndarray]) -> None:
        """Two faults act before any store: a core is left out, or old contents stay in an output."""
        if self.fault.kind == "skipped_core":
            self.fired = any(self._core in _busy_cores(stage) for stage in self.plan.stages)
        if self.fault.kind == "uncleared_output":
            for name, output in outputs.items():
                if self.plan.accumulates(name):
                    self._leave_old_contents(name, output)

    def __call__(self, store: Store) -> Store | None:
        key = (store.tile.core, store.tile.stage, store.tensor)
        earlier = self._earlier_values.get(key)
        if self.fault.kind == "stale_buffer":
            self._earlier_values[key] = store.values.copy()
        if not self._hits(store):
            return store
        corrupted = KINDS[self.fault.kind].corrupt(store, earlier)
        if corrupted is not store:
            self.fired = True
        return corrupted

    def _leave_old_contents(self, name: str, output: np.ndarray) -> None:
        """Where the kernel clears the output itself, the fault fires later, when that clear is dropped."""
        if name in self.plan.zeroed:
            if self._core is not None:
                raise InputError(f"fault: the host clears {name}, so uncleared_output takes no core")
            self.fired = True
        output[...] = Stream(0, "old contents").normal(output.size).reshape(output.shape)

    def _hits(self, store: Store) -> bool:
        tile = store.tile
        if self._core not in (None, tile.core):
            return False
        if self.fault.kind == "uncleared_output":
            return (tile.stage, store.tensor) in self._clears and self.plan.accumulates(store.tensor)
        if tile.stage != self._stage.name:
            return False
        # A tile that goes on to write an output is corrupted there, once, and not in the workspace on the way.
        if store.tensor in self._regions and self._stage.writes and not tile.scratch:
            return False
        if self._tile is None:
            return True
        if self._tile < 0:
            return tile.number == self._stage.count(tile.core) + self._tile
        return tile.number == self._tile


def _busy_cores(stage: Stage) -> list[int]:
    return [core for core in range(len(stage.split)) if stage.count(core)]
