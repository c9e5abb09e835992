"""Executes a plan, core by core and tile by tile."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from npuverify.core import progress
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.random import Stream
from npuverify.core.tensor import Spec
from npuverify.emulator.memory import Core, Hook, Sparse, Store, junk
from npuverify.tiling.plan import Plan, Region, Stage, Tile

Step = Callable[[Core, Tile], None]


def blank_outputs(plan: Plan, outputs: Mapping[str, Spec]) -> dict[str, np.ndarray]:
    """An output starts as zeros if the host clears it, and otherwise as junk."""
    blank = {}
    for name, spec in outputs.items():
        array_type = dtype_of(spec.dtype).numpy
        blank[name] = np.zeros(spec.shape, array_type) if name in plan.zeroed else junk(spec.shape, array_type)
    return blank


def launch(
    plan: Plan,
    step: Step,
    inputs: Mapping[str, np.ndarray | Sparse],
    outputs: Mapping[str, np.ndarray],
    *,
    order: int | None = None,
    hook: Hook | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the outputs and the workspace regions after a launch. `order` seeds a shuffle of the cores."""

    def send(store: Store) -> None:
        passed = hook(store) if hook else store
        if passed:
            passed.commit()

    regions = {region.name: _blank_region(region) for region in plan.regions}
    memory: dict[str, Any] = {name: _read_only(swapped(plan, name, tensor)) for name, tensor in inputs.items()}
    memory |= {name: swapped(plan, name, tensor) for name, tensor in outputs.items()}
    memory |= regions

    cores: dict[int, Core] = {}
    turns = list(_turns(plan, order))
    with np.errstate(all="ignore"):
        for stage, number in progress.track(turns, len(turns), "emulating"):
            for tile in stage.tiles(number):
                if number not in cores:
                    cores[number] = Core(plan, memory, send, tile)
                core = cores[number]
                core.tile = tile
                step(core, tile)

    results = {}
    for name, blank in outputs.items():
        results[name] = swapped(plan, name, round_to(memory[name], blank.dtype.name))  # undoes a cast
    return results, regions


def swapped(plan: Plan, name: str, tensor: Any) -> Any:
    """Move a tensor between the caller's layout and the kernel's, in either direction."""
    return np.ascontiguousarray(tensor.swapaxes(*plan.swaps[name])) if name in plan.swaps else tensor


def _blank_region(region: Region) -> np.ndarray:
    dtype = dtype_of(region.dtype)
    return junk((dtype.count_in(region.nbytes),), dtype.numpy)


def _read_only(tensor: Any) -> Any:
    return tensor if isinstance(tensor, Sparse) else np.broadcast_to(tensor, tensor.shape)


def _turns(plan: Plan, order: int | None) -> Iterator[tuple[Stage, int]]:
    """Each core runs as far as it can, up to a barrier, before the next one starts."""
    since_barrier: list[Stage] = []
    for stage in plan.stages:
        since_barrier.append(stage)
        if stage.barrier or stage is plan.stages[-1]:
            cores = np.arange(plan.cores) if order is None else Stream(order, stage.name).permutation(plan.cores)
            for core in cores.tolist():
                for waiting in since_barrier:
                    yield waiting, core
            since_barrier = []
