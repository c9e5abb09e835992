"""Inputs and answers that go to a bundle's files block by block, so that memory does not grow with the case."""

from collections.abc import Mapping
from dataclasses import replace
from threading import Lock
from typing import NamedTuple

import numpy as np

from npuverify.bundle.model import as_written
from npuverify.bundle.slots import Slot
from npuverify.bundle.write import BundleWriter
from npuverify.cases.inputs import input_in_pieces, make_input
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.expected import joined_alternatives
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target
from npuverify.core.threads import thread_map
from npuverify.run.generate.blocks import Block, Blocks
from npuverify.run.generate.reference import Reference


def stream(case: Case, blocks: Blocks, writer: BundleWriter) -> tuple[dict[str, np.ndarray], dict[str, Target]]:
    """The inputs and the expected outputs. The large ones are read-only views of the files that `writer` is making."""
    specs = case.input_specs
    on_disk = {name: _write_input(case, name, writer) for name, spec in specs.items() if blocks.are_stretches_of(spec)}
    in_memory = {name: make_input(case, name) for name in specs if name not in on_disk}
    outputs = _Outputs(case, writer)

    def inputs_of(block: Block) -> dict[str, np.ndarray]:
        inputs = {name: block.cut_from(values, specs[name]) for name, values in in_memory.items()}
        for name, slot in on_disk.items():
            start = block.start_in(specs[name])
            part = block.spec_of(specs[name])
            inputs[name] = slot.read(start, start + part.size).reshape(part.shape)
        return inputs

    def answer(block: Block) -> None:
        inputs = inputs_of(block)
        try:
            targets = Reference(case).expected_in(block, inputs)
        except InputError as error:  # a position in the message counts from the start of the block
            error.args = (f"in the block [{block}]: {error}",)
            raise
        outputs.write(block, targets)

    with case.wrap_user_errors():
        thread_map(answer, blocks, "computing the reference")
    inputs = {name: on_disk[name].mapped() if name in on_disk else in_memory[name] for name in specs}
    return inputs, outputs.finished()


def _write_input(case: Case, name: str, writer: BundleWriter) -> Slot:
    spec = case.input_specs[name]
    raw = writer.reserve_raw(f"input/{name}.bin", spec)
    stored = writer.reserve_in_golden(f"input/{name}", spec.type.numpy, spec.shape)

    def write(start: int, values: np.ndarray) -> None:
        raw.write(start, values)
        stored.write(start, values)

    input_in_pieces(case, name, write)
    return raw


class _Output(NamedTuple):
    traits: Target  # all that the blocks have in common
    raw: Slot
    parts: Mapping[str, Slot]
    alternatives: dict[int, tuple[np.ndarray, np.ndarray]]  # by the start of their block


class _Outputs:
    """The first block to arrive shows which parts each output has, such as a bound, and so how much room it needs."""

    def __init__(self, case: Case, writer: BundleWriter) -> None:
        self._case = case
        self._writer = writer
        self._outputs: dict[str, _Output] = {}
        self._lock = Lock()

    def write(self, block: Block, targets: Mapping[str, Target]) -> None:
        with self._lock:
            if not self._outputs:
                self._outputs = {name: self._reserve(target) for name, target in targets.items()}
        for name, target in targets.items():
            output = self._outputs[name]
            _check_alike(target, output)
            start = block.start_in(output.traits.spec)
            output.raw.write(start, as_written(self._case, target, target.value.load()))
            for part, source in _parts_of(target).items():
                output.parts[part].write(start, source.load())
            if target.alternatives is not None:
                positions, values = target.alternatives
                output.alternatives[start] = (start + positions, values)

    def finished(self) -> dict[str, Target]:
        targets = {}
        for name, output in self._outputs.items():
            parts = {part: ArraySource(slot.mapped()) for part, slot in output.parts.items()}
            targets[name] = replace(
                output.traits,
                value=parts["value"],
                bound=parts.get("bound"),
                defined=parts.get("defined"),
                alternatives=joined_alternatives(output.alternatives),
            )
        return targets

    def _reserve(self, target: Target) -> _Output:
        spec = self._case.declared_output_specs[target.name]
        parts = {}
        for part, source in _parts_of(target).items():
            parts[part] = self._writer.reserve_in_golden(f"expected/{target.name}/{part}", source.dtype, spec.shape)
        return _Output(
            traits=replace(target, spec=spec),
            raw=self._writer.reserve_raw(f"output/{target.name}.bin", spec),
            parts=parts,
            alternatives={},
        )


def _parts_of(target: Target) -> dict[str, Source]:
    parts = {"value": target.value, "bound": target.bound, "defined": target.defined}
    return {part: source for part, source in parts.items() if source is not None}


def _check_alike(target: Target, output: _Output) -> None:
    first = output.traits
    has_same_parts = _parts_of(target).keys() == output.parts.keys()
    has_same_rules = (target.rms, target.any_nonfinite) == (first.rms, first.any_nonfinite)
    if not (has_same_parts and has_same_rules and target.method == first.method):
        raise InputError(
            f"reference() returned different kinds of Expected for two blocks of {target.name}. Accepted with "
            "independent_axes(): the same rms, any_nonfinite and estimated, and a bound or `defined` in all or in none"
        )
