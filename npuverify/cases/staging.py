"""How a case is handed to a Python function: on which device, as which views, and after which other launch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npuverify.cases.document import Settings, Value, check_keys
from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec

STAGING_KEYS = ("views", "guards", "device", "after")
EARLIER_KEYS = ("dtype", "shape", "seed", "inputs", "attrs")  # what the launch before may have of its own
TRIGGERS = ("shape", "values", "arguments", "layout", "memory", "state")
MAX_SPAN = 1 << 32  # elements of a view's storage


class View(NamedTuple):
    """Where a tensor's elements lie in its storage. Both count elements, as in torch."""

    strides: tuple[int, ...]
    offset: int = 0

    def span(self, shape: tuple[int, ...]) -> int:
        """Count the elements of storage that the view needs."""
        return self.offset + 1 + sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, self.strides))

    def fitted(self, values: np.ndarray) -> np.ndarray:
        """Along an axis of stride 0, every element is the first."""
        first = values[tuple(slice(None if stride else 1) for stride in self.strides)]
        return np.array(np.broadcast_to(first, values.shape), order="C")


@dataclass(frozen=True, kw_only=True)
class Staging:
    views: Mapping[str, View] = field(default_factory=dict)
    guards: bool = False  # whether poison lies around the inputs, and after what the kernel allocates
    device: str | None = None
    after: Mapping[str, Any] | None = None  # the `EARLIER_KEYS` of the launch before, as `Case.as_dict` has them

    def as_dict(self) -> dict[str, Any]:
        views = {name: {"strides": list(view.strides), "offset": view.offset} for name, view in self.views.items()}
        data = {"views": views, "guards": self.guards, "device": self.device, "after": self.after}
        return {key: value for key, value in data.items() if value}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Staging":
        views = {name: View(tuple(view["strides"]), view["offset"]) for name, view in data.get("views", {}).items()}
        return cls(views=views, guards=data.get("guards", False), device=data.get("device"), after=data.get("after"))

    def check_is_plain(self) -> None:
        """A launcher that gets files can honour none of these keys."""
        for key in self.as_dict():
            raise InputError(f"`{key}` says how a Python function gets its tensors. Accepted: --call FILE.py:function")


def parse_views(given: Settings, specs: Mapping[str, Spec]) -> dict[str, View]:
    check_keys(given, specs)
    return {name: _parse_view(value, specs[name]) for name, value in given.items()}


def parse_hunt(given: Settings) -> dict[str, list[str]]:
    check_keys(given, ("fixed", "skip"))
    for trigger in given["skip"].listed() if "skip" in given else ():
        if trigger.data not in TRIGGERS:
            trigger.reject(", ".join(TRIGGERS))
    return {key: [item.text() for item in value.listed()] for key, value in given.items()}


def can_be_a_view(spec: Spec) -> bool:
    return spec.layout == "ND" and not spec.type.is_encoded and spec.size > 0


def strides_in_order(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the strides of a contiguous tensor."""
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def _parse_view(value: Value, spec: Spec) -> View:
    given = value.mapping(("strides", "offset"))
    if not can_be_a_view(spec):
        value.fail(f"{spec} cannot be a view. Accepted: a tensor in layout ND that is neither empty nor packed")
    strides = strides_in_order(spec.shape)
    if "strides" in given:
        strides = tuple(stride.integer(0, MAX_SPAN) for stride in given["strides"].listed())
    view = View(strides, given["offset"].integer(0, MAX_SPAN) if "offset" in given else 0)
    if len(strides) != len(spec.shape) or view.span(spec.shape) > MAX_SPAN:
        value.reject(f"one stride for each axis of {spec}, within 2^32 elements of storage")
    reach = 0
    for stride, extent in sorted(zip(strides, spec.shape)):
        if extent > 1 and 0 < stride <= reach:
            given["strides"].reject(f"strides that give each element of {spec} its own place, or 0 to expand an axis")
        reach += stride * (extent - 1)
    return view
