"""Calling a reference for one block of its inputs at a time, so that memory does not grow with the case."""

from dataclasses import replace

import numpy as np

from npuverify.bundle.model import as_written
from npuverify.bundle.skeleton import Slot
from npuverify.bundle.write import BundleWriter
from npuverify.cases.inputs import input_in_pieces, make_input
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.joining import Joined
from npuverify.core.source import ArraySource
from npuverify.core.target import Target
from npuverify.core.threads import thread_map
from npuverify.run.generate.blocks import Blocks, Ranges
from npuverify.run.generate.reference import Reference


def stream(case: Case, blocks: Blocks, writer: BundleWriter) -> tuple[dict[str, np.ndarray], dict[str, Target]]:
    """The inputs and the expected outputs. The large ones are read-only views of the files that `writer` is making."""
    specs = case.input_specs
    on_disk = {name: _write_input(case, name, writer) for name, spec in specs.items() if blocks.are_stretches_of(spec)}
    in_memory = {name: make_input(case, name) for name in specs if name not in on_disk}
    outputs = {name: _Output(case, name, writer) for name in case.declared_output_specs}

    def inputs_of(block: Ranges) -> dict[str, np.ndarray]:
        inputs = {name: block.cut_from(values, specs[name]) for name, values in in_memory.items()}
        for name, slot in on_disk.items():
            inputs[name] = slot.read_box(block.corner_in(specs[name]), block.spec_of(specs[name]).shape)
        return inputs

    def answer(block: Ranges) -> None:
        inputs = inputs_of(block)
        try:
            targets = Reference(case).expected_in(block, inputs)
        except InputError as error:  # a position in the message counts from the start of the block
            error.args = (f"in the block [{block}]: {error}",)
            raise
        for name, target in targets.items():
            outputs[name].write(block, target)

    with case.wrap_user_errors():
        thread_map(answer, blocks, "computing the reference")
    inputs = {name: on_disk[name].array if name in on_disk else in_memory[name] for name in specs}
    return inputs, {name: output.finished() for name, output in outputs.items()}


def _write_input(case: Case, name: str, writer: BundleWriter) -> Slot:
    spec = case.input_specs[name]
    raw = writer.reserve_raw(f"input/{name}.bin", spec)
    stored = writer.reserve_input(name, spec)

    def write(start: int, values: np.ndarray) -> None:
        raw.write(start, values)
        stored.write(start, values)

    input_in_pieces(case, name, write)
    return stored


class _Output:
    def __init__(self, case: Case, name: str, writer: BundleWriter) -> None:
        self._case = case
        self._spec = case.declared_output_specs[name]
        self._raw = writer.reserve_raw(f"output/{name}.bin", self._spec)
        self._joined = Joined(name, self._spec.shape, writer.reserve_expected)
        self._kinds: dict[tuple[object, ...], Target] = {}  # a block of each kind, of which there must be one

    def write(self, block: Ranges, target: Target) -> None:
        sources = {"value": target.value, "bound": target.bound, "defined": target.defined}
        parts = {part: source.load() for part, source in sources.items() if source is not None}
        self._kinds.setdefault((*parts, target.rms, target.any_nonfinite, target.method), target)
        if len(self._kinds) > 1:
            raise InputError(
                f"reference() returned different kinds of Expected for two blocks of {target.name}. Accepted with "
                "independent_axes(): the same rms, any_nonfinite and estimated, and a bound or `defined` in all "
                "or in none"
            )
        corner = block.corner_in(self._spec)
        self._raw.write_box(corner, as_written(self._case, target, parts["value"]))
        self._joined.add(corner, parts)
        self._joined.add_alternatives(corner, target.spec.shape, target.alternatives)

    def finished(self) -> Target:
        (target,) = self._kinds.values()
        parts = {part: ArraySource(values) for part, values in self._joined.parts.items()}
        return replace(
            target,
            spec=self._spec,
            value=parts["value"],
            bound=parts.get("bound"),
            defined=parts.get("defined"),
            alternatives=self._joined.alternatives,
        )
