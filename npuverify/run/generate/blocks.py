"""Cutting a case into blocks whose answers do not depend on each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.core.threads import slices
from npuverify.tiling.loops import ceil_div

BLOCK_ELEMENTS = 1 << 18  # of the largest tensor: a block stays in cache from the reference to the files
MIN_ELEMENTS = 1 << 22  # of all inputs together. A smaller case is as quick in memory


class Ranges(NamedTuple):
    """The part of each independent axis that one block has."""

    by_axis: Mapping[str, slice]

    def spec_of(self, whole: Spec) -> Spec:
        ranges = [self.by_axis.get(axis, slice(0, extent)) for axis, extent in zip(whole.axes, whole.shape)]
        return replace(whole, shape=tuple(part.stop - part.start for part in ranges))

    def corner_in(self, whole: Spec) -> tuple[int, ...]:
        return tuple(self.by_axis[axis].start if axis in self.by_axis else 0 for axis in whole.axes)

    def cut_from(self, values: np.ndarray, whole: Spec) -> np.ndarray:
        index = tuple(self.by_axis.get(axis, slice(None)) for axis in whole.axes)
        return np.asarray(values[index])

    def __str__(self) -> str:
        return ", ".join(f"{axis} {part.start}:{part.stop}" for axis, part in self.by_axis.items())


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """In every output, and in each input that begins with all of `axes`, a block is one stretch of elements."""

    axes: tuple[str, ...]
    extents: tuple[int, ...]
    steps: tuple[int, ...]

    def __iter__(self) -> Iterator[Ranges]:
        for ranges in product(*map(slices, self.extents, self.steps)):
            yield Ranges(dict(zip(self.axes, ranges)))

    @property
    def count(self) -> int:
        return prod(map(ceil_div, self.extents, self.steps))

    @property
    def largest(self) -> Ranges:
        return Ranges({axis: slice(0, step) for axis, step in zip(self.axes, self.steps)})

    def are_stretches_of(self, spec: Spec) -> bool:
        return spec.axes[: len(self.axes)] == self.axes


def blocks_of(case: Case) -> Blocks | None:
    """The result is None if the case is to be generated whole."""
    axes = independent_axes(case)
    if not axes or case.prepare or not _has_plain_tensors(case):
        return None
    if sum(spec.size for spec in case.input_specs.values()) <= MIN_ELEMENTS:
        return None
    outputs = list(case.declared_output_specs.values())
    extents = outputs[0].shape[: len(axes)]
    tensors = [spec for spec in [*case.input_specs.values(), *outputs] if spec.axes[: len(axes)] == axes]
    elements = max(spec.size for spec in tensors) // prod(extents)
    steps = []
    for extent in reversed(extents):  # an axis takes more than one step only if all later ones are whole
        steps.append(min(extent, max(1, BLOCK_ELEMENTS // elements)))
        elements *= extent
    return Blocks(axes=axes, extents=extents, steps=tuple(reversed(steps)))


def independent_axes(case: Case) -> tuple[str, ...]:
    """The axes that the operator states, checked against its tensors."""
    if case.operator.independent_axes is None:
        return ()
    with case.wrap_user_errors():
        axes = tuple(case.operator.independent_axes(case.call))
        extents: dict[str, int] = {}
        for name, spec in case.declared_output_specs.items():
            if spec.axes[: len(axes)] != axes:
                raise InputError(
                    f"independent_axes() returned {list(axes)}, and output {name} has the axes {list(spec.axes)}. "
                    "Accepted: the first axes of every output"
                )
        for name, spec in [*case.declared_output_specs.items(), *case.input_specs.items()]:
            for axis, extent in zip(spec.axes, spec.shape):
                if axis in axes and extents.setdefault(axis, extent) != extent:
                    raise InputError(
                        f"the independent axis {axis} is {extent} long in {name}, and {extents[axis]} in another "
                        "tensor. Accepted: one extent"
                    )
    return axes


def _has_plain_tensors(case: Case) -> bool:
    """Whether each tensor's file is its elements in order, and each output is judged without an input."""
    outputs = case.declared_output_specs
    specs = [*case.input_specs.values(), *outputs.values()]
    if not outputs or not all(spec.size and spec.layout == "ND" and not spec.type.is_encoded for spec in specs):
        return False
    if outputs.keys() & case.input_specs.keys():
        return False
    with case.wrap_user_errors():
        return not any(
            tensor.is_sized_by_data or tensor.indices for tensor in case.operator.outputs(case.call).values()
        )
