"""Copies on the CPU of all that a module can reach, and objects made from those again.

A cache may be a tensor, a list, or an object of any class. So every container and plain object is taken apart. A copy
notes which object it was made from, and two copies of one object then show what a call has done to it.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, partial
from inspect import ismemberdescriptor
from logging import Logger
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from npuverify.core.errors import InputError

BASES = (OrderedDict, defaultdict, dict, list, deque, SimpleNamespace, object)  # Their subclasses can be filled.
FROZEN = (tuple, MethodType, partial)
PLAIN = (bool, int, float, str, torch.dtype, type(None))
BOOKKEEPING = {*vars(nn.Module()), "_compiled_call_impl"} - {"training"}


class Attribute(NamedTuple):
    """The key of an attribute, which must not be taken for the key of an item."""

    name: str


@dataclass(frozen=True)
class ModuleState:
    """A module's buffers and attributes. Anywhere else, a module is not taken apart."""

    module: nn.Module


@dataclass(eq=False, kw_only=True)
class SavedTensor:
    """A tensor at one moment. Copies with the same values share them, so nothing may write to those."""

    identity: int
    name: str
    values: Tensor
    digest: tuple[Any, ...]
    memory: range  # the addresses that the original spans
    order: list[int]  # of its axes in memory


@dataclass(eq=False, kw_only=True)
class SavedObject:
    """A container or an object at one moment."""

    identity: int
    name: str
    kind: Any
    parts: dict[Any, Any] = field(default_factory=dict)
    settings: tuple[Any, ...] = ()  # the arguments that make a deque or a defaultdict
    fingerprint: int | None = None


_values_in_use: "WeakValueDictionary[tuple[Any, ...], Tensor]" = WeakValueDictionary()


class Snapshotter:
    """One of these takes one snapshot. It keeps the originals alive, so that no later object gets the id of one."""

    def __init__(self) -> None:
        self._taken: dict[int, tuple[Any, Any]] = {}

    def take(self, value: Any, name: str) -> Any:
        identity = id(value.module if isinstance(value, ModuleState) else value)
        if isinstance(value, (*PLAIN, nn.Module)):
            return value
        if identity in self._taken:
            return self._taken[identity][0]
        if isinstance(value, Tensor):
            self._taken[identity] = saved(value, name), value
            return self._taken[identity][0]
        parts = parts_of(value)
        if parts is None:
            return _own_copy(value)
        node = SavedObject(identity=identity, name=name, kind=type(value))
        if isinstance(value, deque | defaultdict):
            node.settings = ((), value.maxlen) if isinstance(value, deque) else (value.default_factory,)
        self._taken[identity] = node, value
        node.parts = {key: self.take(part, joined(name, key)) for key, part in parts.items()}
        return node


def saved(tensor: Tensor, name: str, *, is_copied: bool = True) -> SavedTensor:
    """A tensor that stays as it is while the result is in use need not be copied."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise InputError(f"{name} is no dense tensor with values")
    values = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    flat = values.as_strided((values.numel(),), (1,)).view(torch.uint8)
    digest = values.dtype, tuple(values.shape), xxhash.xxh3_128_intdigest(flat.numpy().data)
    reach = 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    shared = _values_in_use.get(digest) if is_copied else values
    if shared is None:
        shared = _values_in_use[digest] = values.clone()
    return SavedTensor(
        identity=id(tensor),
        name=name,
        values=shared,
        digest=digest,
        memory=range(tensor.data_ptr(), tensor.data_ptr() + reach * tensor.itemsize),
        order=sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)),
    )


def joined(name: str, key: Any) -> str:
    return f"{name}.{key.name if isinstance(key, Attribute) else key}".lstrip(".")


def parts_of(value: Any) -> dict[Any, Any] | None:
    """The items and attributes of an object, or None if it is not taken apart."""
    if isinstance(value, SavedObject):
        return value.parts
    if isinstance(value, ModuleState):
        held = vars(value.module) | value.module._buffers
        return {Attribute(name): part for name, part in held.items() if name not in BOOKKEEPING}
    if isinstance(value, MethodType):  # It must act on the copy of its object.
        return {Attribute("__func__"): value.__func__, Attribute("__self__"): value.__self__}
    if isinstance(value, partial):
        return {Attribute(name): getattr(value, name) for name in ("func", "args", "keywords")}
    if isinstance(value, tuple):
        return dict(enumerate(value))
    kind: Any = type(value)
    if isinstance(value, (*PLAIN, SavedTensor)) or _base_of(kind) is None:
        return None
    names = [name for name in _slots_of(kind) if hasattr(value, name)]
    attributes = {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})
    parts = {Attribute(name): part for name, part in attributes.items()}
    if isinstance(value, dict | list | deque):
        return dict(value.items() if isinstance(value, dict) else enumerate(value)) | parts
    return parts or None  # An object that holds nothing may be a marker, which is known by its identity.


def tensors_of(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """The tensors in a snapshot, or in live objects."""
    seen = set() if seen is None else seen
    if isinstance(value, SavedTensor | Tensor):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        for part in (parts_of(value) or {}).values():
            yield from tensors_of(part, seen)


def fingerprint(part: Any) -> int:
    """A number that is the same for snapshots of equal values."""
    if isinstance(part, SavedTensor):
        return hash(part.digest)
    if not isinstance(part, SavedObject):
        return hash(repr(part)) if isinstance(part, PLAIN) else 0
    if part.fingerprint is None:
        part.fingerprint = 0  # It may be among its own parts.
        part.fingerprint = hash(tuple((key, fingerprint(one)) for key, one in part.parts.items()))
    return part.fingerprint


@dataclass(kw_only=True)
class Builder:
    """This makes live objects from a snapshot. One that is paired with an earlier snapshot is updated in place."""

    tensor: Callable[[SavedTensor], Tensor]
    module: Callable[[nn.Module], nn.Module]
    overwrite: Callable[[Tensor, SavedTensor], None]
    _paired: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    _built: dict[int, Any] = field(default_factory=dict)

    def pair(self, earlier: Any, live: Any) -> None:
        if isinstance(earlier, SavedTensor) and isinstance(live, Tensor) and earlier.values.shape == live.shape:
            self._paired.setdefault(earlier.identity, (earlier, live))
        elif isinstance(earlier, SavedObject) and earlier.identity not in self._paired:
            parts = parts_of(live)
            if parts is not None:
                self._paired[earlier.identity] = earlier, live
                for key in earlier.parts.keys() & parts.keys():
                    self.pair(earlier.parts[key], parts[key])

    def build(self, part: Any) -> Any:
        if isinstance(part, nn.Module):
            return self.module(part)
        if not isinstance(part, SavedTensor | SavedObject):
            return torch.device("cpu") if isinstance(part, torch.device) else _own_copy(part)
        if part.identity in self._built:
            return self._built[part.identity]
        if part.identity in self._paired:
            earlier, live = self._paired[part.identity]
            self._built[part.identity] = live
            self._update(live, earlier, part)
        elif isinstance(part, SavedTensor):
            self._built[part.identity] = self.tensor(part)
        elif any(kind in part.kind.__mro__ for kind in FROZEN):
            self._built[part.identity] = _frozen(part.kind, [self.build(one) for one in part.parts.values()])
        else:
            base = _base_of(part.kind)
            live = self._built[part.identity] = base.__new__(part.kind)
            if part.settings:
                base.__init__(live, *part.settings)
            fill(live, {key: self.build(one) for key, one in part.parts.items()})
        return self._built[part.identity]

    def _update(self, live: Any, earlier: Any, later: Any) -> None:
        if isinstance(later, SavedTensor):
            if later.digest != earlier.digest:
                self.overwrite(live, later)
            return
        changed = {}
        for key, part in later.parts.items():
            if key not in earlier.parts or not _is_same(earlier.parts[key], part):
                changed[key] = self.build(part)
            elif isinstance(part, SavedTensor | SavedObject) and part.identity in self._paired:
                self.build(part)
        dropped = earlier.parts.keys() - later.parts.keys()
        if (changed or dropped) and not isinstance(live, FROZEN):
            fill(live, {key: part for key, part in (parts_of(live) or {}).items() if key not in dropped} | changed)


def fill(live: Any, parts: dict[Any, Any]) -> None:
    """Give `live` these parts and no others. Its class may forbid that, so the methods of its base are used."""
    attributes = {key.name: part for key, part in parts.items() if isinstance(key, Attribute)}
    items = {key: part for key, part in parts.items() if not isinstance(key, Attribute)}
    if isinstance(live, ModuleState):
        for name, part in attributes.items():
            (live.module._buffers if name in live.module._buffers else vars(live.module))[name] = part
        return
    kind: Any = type(live)
    base = _base_of(kind)
    if isinstance(live, dict):
        base.clear(live)
        for key, part in items.items():
            base.__setitem__(live, key, part)
    elif isinstance(live, list | deque):
        base.clear(live)
        base.extend(live, items.values())
    for name in attributes.keys() & _slots_of(kind):
        object.__setattr__(live, name, attributes.pop(name))
    if hasattr(live, "__dict__"):
        vars(live).clear()
        vars(live).update(attributes)


def _frozen(kind: Any, parts: list[Any]) -> Any:
    if kind is MethodType:
        return MethodType(*parts)
    if issubclass(kind, partial):
        return partial(parts[0], *parts[1], **parts[2])
    return kind._make(parts) if hasattr(kind, "_make") else kind(parts)


def _is_same(earlier: Any, later: Any) -> bool:
    if isinstance(earlier, SavedTensor | SavedObject) and isinstance(later, SavedTensor | SavedObject):
        return earlier.identity == later.identity
    return earlier is later or (isinstance(earlier, PLAIN) and type(earlier) is type(later) and earlier == later)


def _own_copy(value: Any) -> Any:
    """The reference must not change the user's arrays, or draw from the user's generator."""
    if isinstance(value, torch.Generator):
        return value.clone_state()
    return value.copy() if isinstance(value, np.ndarray | set) else value


@cache
def _base_of(kind: Any) -> Any:
    """The base that makes and fills such objects. It is None if they must not be copied, or keep a part in C."""
    if issubclass(kind, Enum | Logger | nn.Module) or hasattr(kind, "__del__"):
        return None
    base: Any = next(base for base in BASES if issubclass(kind, base))
    try:
        base.__new__(kind)
    except TypeError:
        return None
    return base


@cache
def _slots_of(kind: Any) -> list[str]:
    owners = [vars(owner) for owner in kind.__mro__ if "__slots__" in vars(owner)]
    return [name for owner in owners for name, member in owner.items() if ismemberdescriptor(member)]
