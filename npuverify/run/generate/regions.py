"""What the workspace should hold after a launch, and which of its bytes are defined."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.dtypes import check_holds, dtype_of, is_float
from npuverify.core.errors import InputError, choices
from npuverify.core.expected import Expected
from npuverify.core.source import ArraySource
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.emulator.machine import Step, blank_outputs, launch
from npuverify.emulator.memory import Store
from npuverify.operators.interface import Inputs, Written
from npuverify.tiling.plan import Plan, Region
from npuverify.tiling.platforms import PLATFORMS

NO_WRITER = -1


def expected_regions(case: Case, plan: Plan, inputs: Inputs, outputs: Mapping[str, Target]) -> dict[str, Target]:
    """The operator states them, or else its emulator is run to find them."""
    operator = case.operator
    if not any(region.nbytes for region in plan.regions):
        return {}
    if operator.workspace:
        expected = {name: target.value.load() for name, target in outputs.items()}
        written = operator.workspace(case.call, plan, {**inputs, **expected})
        _check_regions(written, plan)
    elif operator.emulator:
        written = _emulated(case, plan, operator.emulator(case.call), inputs)
    else:
        return {}
    return {region.name: _joined(region, written[region.name]) for region in plan.regions if written.get(region.name)}


def _check_regions(written: Mapping[str, Sequence[Written]], plan: Plan) -> None:
    sizes = {region.name: dtype_of(region.dtype).count_in(region.nbytes) for region in plan.regions}
    for name, pieces in written.items():
        if pieces and name not in sizes:
            raise InputError(f"workspace() returned {name!r}, which is no region of the plan. {choices(name, sizes)}")
        for piece in pieces:
            end = piece.offset + piece.expected.value.size
            if piece.offset < 0 or end > sizes[name]:
                raise InputError(
                    f"workspace() returned elements [{piece.offset}, {end}) of {name}. Accepted: [0, {sizes[name]})"
                )


def _joined(region: Region, pieces: Sequence[Written]) -> Target:
    pieces = sorted(pieces, key=lambda piece: piece.offset)
    bounded = any(piece.expected.bound is not None for piece in pieces)
    values = []
    bounds = []
    for piece in pieces:
        expected = piece.expected
        if bounded and expected.bound is None:
            expected = replace(expected, bound=np.zeros(()))
        check_holds(expected.value, region.dtype, source="the operator", name=f"region {region.name}")
        stored = expected.stored(region.dtype)
        values.append(stored.value.reshape(-1))
        if stored.bound is not None:
            bounds.append(stored.bound.reshape(-1))
    value = np.concatenate(values)
    joined = Expected(value, np.concatenate(bounds) if bounded else None, estimated=pieces[0].expected.estimated)
    target = Target.of(region.name, Spec(region.dtype, value.shape), joined)
    runs = np.array([(piece.offset, piece.expected.value.size, piece.core) for piece in pieces], np.int64)
    return replace(target, runs=runs, mask=_mask(pieces, f"u{dtype_of(region.dtype).nbytes(1)}"))


def _mask(pieces: Sequence[Written], word: str) -> ArraySource | None:
    if all(piece.mask is None for piece in pieces):
        return None
    masks = []
    for piece in pieces:
        bits = np.full(piece.expected.value.size, -1) if piece.mask is None else piece.mask.reshape(-1)
        masks.append(bits.astype(word))
    return ArraySource(np.concatenate(masks))


def _emulated(case: Case, plan: Plan, step: Step, inputs: Inputs) -> dict[str, list[Written]]:
    """Whatever the operator's own `step` stores is defined, within an estimated bound."""
    writers = {r.name: np.full(dtype_of(r.dtype).count_in(r.nbytes), NO_WRITER) for r in plan.regions}
    writing_stages: set[str] = set()

    def note_writer(store: Store) -> Store:
        if store.tensor in writers:
            writers[store.tensor][store.positions()] = store.tile.core
            writing_stages.add(store.tile.stage)
        return store

    def outputs_at_launch(tensors: Inputs) -> dict[str, np.ndarray]:
        blank = blank_outputs(plan, case.output_specs)
        return blank | {name: tensors[name].copy() for name in blank.keys() & tensors.keys()}

    def evaluate(tensors: Inputs) -> dict[str, np.ndarray]:
        """Estimating takes dozens of launches, so each stops after the last stage that writes the workspace."""
        last = max(number for number, stage in enumerate(plan.stages) if stage.name in writing_stages)
        shortened = replace(plan, stages=plan.stages[: last + 1])
        _, regions = launch(shortened, step, tensors, outputs_at_launch(tensors))
        return regions

    _, regions = launch(plan, step, inputs, outputs_at_launch(inputs), hook=note_writer)
    expected = {name: Expected(values) for name, values in regions.items()}
    floats = {region.name: region.dtype for region in plan.regions if is_float(region.dtype) and region.nbytes}
    if floats and writing_stages:
        from npuverify.bounds.answers import emulated_answers

        expected |= emulated_answers(evaluate, inputs, floats, case.precision, PLATFORMS[case.platform])
    return {name: _runs(expected[name], cores) for name, cores in writers.items()}


def _runs(region: Expected, writers: np.ndarray) -> list[Written]:
    """The stretches of a region that one core wrote."""
    starts = np.flatnonzero(np.diff(writers, prepend=NO_WRITER - 1)).tolist()
    runs = []
    for start, stop in zip(starts, [*starts[1:], len(writers)]):
        if writers[start] != NO_WRITER:
            bound = None if region.bound is None else region.bound[start:stop]
            part = replace(region, value=region.value[start:stop], bound=bound)
            runs.append(Written(core=int(writers[start]), offset=start, expected=part))
    return runs
