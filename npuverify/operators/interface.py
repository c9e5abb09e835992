"""What an operator declares. The built-ins and users' operators are written against exactly this."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from npuverify.core.dtypes import canonical
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.core.tensor import Spec
from npuverify.emulator.memory import Core, Sparse
from npuverify.operators.call import Indices
from npuverify.operators.distributions import Default, Fill
from npuverify.operators.keys import Key
from npuverify.tiling.plan import Plan, Tile
from npuverify.tiling.platforms import Device

Inputs = Mapping[str, np.ndarray]


class Tensor:
    """Named axes in C order: `Tensor(rows=8, cols=100)`. The dtype is the case's unless given.

    For an input, `fill` is the default distribution, and `modes` are more that a case may name as its `dist`.
    Any other keyword is an axis, so the rarer properties are set by methods, each of which returns a copy.
    """

    def __init__(
        self,
        dtype: str | None = None,
        /,
        *,
        fill: Fill | None = None,
        modes: Mapping[str, Fill] | None = None,
        **axes: Any,
    ) -> None:
        self.dtype = dtype
        self.axes = tuple(axes)
        self.extents = tuple(axes.values())
        self.fill = fill or Default()
        self.modes = modes or {}
        self.layout = "ND"
        self.is_sized_by_data = False
        self.indices: Indices | None = None

    @classmethod
    def of(cls, spec: Spec) -> "Tensor":
        return cls(spec.dtype)._with(axes=spec.axes, extents=spec.shape, layout=spec.layout)

    def in_layout(self, layout: str) -> "Tensor":
        """Its .bin file is in FRACTAL_NZ, NC1HWC0 or NDC1HWC0. The reference still sees the plain tensor."""
        return self._with(layout=layout)

    def sized_by_data(self) -> "Tensor":
        """The output's first axis is only a capacity: the reference returns as many rows as the data gives."""
        return self._with(is_sized_by_data=True)

    def indices_into(self, input: str, axis: int = -1) -> "Tensor":
        """The output holds positions along an axis of an input. Where values tie, any of them may be chosen."""
        return self._with(indices=Indices(into=input, axis=axis))

    def spec(self, case_dtype: str) -> Spec:
        shape = tuple(map(int, self.extents))
        if self.is_sized_by_data and not shape:
            raise InputError("sized_by_data() needs a first axis to give the capacity, and this tensor has no axis")
        return Spec(
            dtype=canonical(self.dtype or case_dtype),
            shape=shape,
            axes=self.axes,
            layout=self.layout,
            capacity=shape[0] if self.is_sized_by_data else None,
        )

    def _with(self, **changes: Any) -> "Tensor":
        changed = copy(self)
        vars(changed).update(changes)
        return changed


@dataclass(frozen=True)
class Written:
    """Consecutive elements of a workspace region that `core` leaves defined, from element `offset` on."""

    core: int
    offset: int
    expected: Expected
    mask: np.ndarray | None = None  # unsigned, as wide as the elements: the bits that are defined


class Operator:
    """One problem: a kernel at one shape and dtype. Subclass it, in up to three steps.

    1. Shape keys, `inputs`, `outputs` and `reference` give goldens and verdicts.
    2. `plan` adds tiling.bin, hazards, blame and coverage.
    3. `step` adds emulation, faults and workspace goldens.
    """

    name: ClassVar[str]
    dtypes: ClassVar[Sequence[str]] = ("float32",)
    tile_sizes: ClassVar[Sequence[str]] = ()  # what `tiling:` may override; `plan` reads them with `device.tile`
    widen_inputs: ClassVar[bool] = True  # whether a `reference` that states its bounds gets floats as float64
    upstream: ClassVar[str] = ""  # the source and commit that plan and step follow

    def __init__(self, shape: Mapping[str, Any], dtype: str) -> None:
        self.shape = dict(shape)
        self.dtype = dtype

    def __init_subclass__(cls) -> None:
        taken = sorted(cls.keys().keys() & {*dir(Operator), "name", "shape", "dtype"})
        if taken:
            raise InputError(f"{cls.__name__}: a shape key cannot be called {taken[0]!r}, which Operator uses itself")

    @classmethod
    def keys(cls) -> dict[str, Key]:
        declared = ((name, value) for base in reversed(cls.__mro__) for name, value in vars(base).items())
        return {name: value for name, value in declared if isinstance(value, Key)}

    def inputs(self) -> Mapping[str, Tensor]:
        """Declare the tensors that a case may set, in the kernel's order. Raise InputError to refuse the shape."""
        raise NotImplementedError(f"{type(self).__name__} must define inputs()")

    def outputs(self) -> Mapping[str, Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define outputs()")

    def reference(self, *args: Any, **inputs: Any) -> Any:
        """Do the mathematics on the named inputs. Return an array or an Expected, or a dict of them by output.

        For a bare array the reference is recorded in the case's dtypes, and the bound is worked out.
        Raise InputError for inputs that have no defined answer.
        """
        raise NotImplementedError(f"{type(self).__name__} must define reference()")

    def independent_axes(self) -> Sequence[str]:
        """Name the first axes of every output, if the answer at one position on them needs no input from another.

        A large case is then generated in blocks, in little memory. `reference` gets each input cut to the block along
        the axes of these names, from several threads at once. It must return an Expected for every output.
        """
        return ()

    def derived(self, inputs: Inputs) -> Mapping[str, np.ndarray | Sparse]:
        """Return any further kernel arguments that the host works out from the shape and the inputs."""
        return {}

    def plan(self, device: Device) -> Plan:
        """Plan the tiling, in no time and without touching a tensor. Raise InputError where the host tiler refuses."""
        raise NotImplementedError

    def step(self, core: Core, tile: Tile) -> None:
        """Run one tile of the kernel, in its dtype and order, through `core.gm` and `core.ub`."""
        raise NotImplementedError

    def workspace(self, plan: Plan, tensors: Inputs) -> Mapping[str, Sequence[Written]]:
        """Say what each region holds after a launch, given the inputs and the golden. By default `step` is run."""
        raise NotImplementedError

    @classmethod
    def defines(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Operator, method)


def refuse_empty_outputs(operator: Operator) -> None:
    """Some hosts never launch a kernel on an empty tensor. `plan` takes such a shape, so call this in `reference`."""
    for name, tensor in operator.outputs().items():
        spec = tensor.spec(operator.dtype)
        if not spec.size:
            raise InputError(f"{name} is {spec}, so there is nothing to judge. Accepted: extents from 1")
