"""Judging one call of a module: what its own code passes to its children, what it updates, and what it returns.

The reference's module runs on what the device's module was given. Its children do not run. Each does to its arguments
what the device's child did, and returns what that returned.
"""

import inspect
import re
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from math import isclose
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from npuverify.api.goldens import expect
from npuverify.core.errors import InputError
from npuverify.models.calls import failed, judged
from npuverify.models.snapshots import (
    BOOKKEEPING,
    Attribute,
    Builder,
    ModuleState,
    SavedObject,
    SavedTensor,
    fill,
    fingerprint,
    joined,
    parts_of,
    saved,
    tensors_of,
)
from npuverify.operators.function.calling import POSITIONAL, positional_names, signature_of
from npuverify.operators.function.libraries import file_of
from npuverify.operators.function.wrappers import reference as with_case_keys
from npuverify.operators.registry import forget
from npuverify.operators.user_code import wrap_user_errors
from npuverify.recording.in_torch import _Mode, tensors_in
from npuverify.report.calls import CallVerdict

SLOW_IN_16_BITS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default)  # on a CPU
SAME_NUMBER = 1e-5  # Two Python floats that were worked out in different ways may be this far apart, relatively.


class Snapshot(NamedTuple):
    """All that a call can reach, before it or after it."""

    arguments: dict[str, Any]  # by the names of the reference's parameters
    states: dict[nn.Module, SavedObject]  # those of the module and of all under it, by the reference's module
    result: Any = None


@dataclass(kw_only=True)
class ModuleCall:
    """One call of a module, as the device made it."""

    name: str
    reference: nn.Module
    by_position: int
    before: Snapshot
    after: Snapshot
    children: list["ModuleCall"] = field(default_factory=list)  # These have none of their own.
    autocast: torch.dtype | None = None


@dataclass(frozen=True, kw_only=True)
class ReferenceModel:
    """What a call needs to know of the reference model."""

    counterparts: Mapping[nn.Module, nn.Module]  # the reference's module for each of the device's
    state: Callable[[nn.Module, ModuleCall], dict[Any, Any]]  # the state in which a module begins that call
    parameter: Callable[[nn.Module, str], Tensor]
    case_keys: Mapping[str, Any]


def named_arguments(module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(positional_names(module, len(args)), args)) | dict(kwargs)


def judge_own_code(verdict: CallVerdict, call: ModuleCall, reference: ReferenceModel) -> CallVerdict:
    """A first run finds the tensors that the code reads and makes. Only those are recorded and bounded."""
    first = _FirstRun(call, reference)
    forward = type(call.reference).forward
    with wrap_user_errors(file_of(forward)), first.uses:
        first.run()
    if first.differences:
        return failed(verdict, f"{first.differences[0]}.")
    if first.unjudged:
        raise InputError(first.unjudged[0])
    made = first.made()
    if not made:
        return replace(verdict, verdict="pass", limit_used=0.0)
    names: dict[Any, str] = {}
    for key in [*first.inputs(), *made]:
        stem = re.sub(r"\W+", "_", key.name if isinstance(key, SavedTensor) else str(key), flags=re.ASCII).strip("_")
        stem = stem if stem.isidentifier() and not POSITIONAL.fullmatch(stem) else f"input_{stem}"
        numbered = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        names[key] = next(name for name in numbered if name not in names.values())

    def own_code(**tensors: Tensor) -> dict[str, Tensor]:
        again = _RecordedRun(first, {key: tensors[name] for key, name in names.items() if isinstance(key, SavedTensor)})
        again.run()
        return {names[path]: again.results[path] for path in made}

    # An exception is then reported with its line in the module's file.
    vars(own_code).update(__signature__=inspect.signature(own_code), __wrapped__=forward)
    function = with_case_keys(own_code, **reference.case_keys)
    inputs = {name: key.values for key, name in names.items() if isinstance(key, SavedTensor)}
    try:
        verdict = judged(verdict, expect(function, **inputs), {names[path]: one.values for path, one in made.items()})
    finally:
        forget(function)
    if verdict.verdict == "pass":
        return verdict
    return replace(verdict, inputs={name: values.clone() for name, values in inputs.items()})


class _Run(ABC):
    """One run of the reference's module. It works on copies, so it changes neither model."""

    def __init__(self, call: ModuleCall, reference: ReferenceModel) -> None:
        self.call = call
        self.reference = reference
        self.tensors: dict[SavedTensor, Tensor] = {}
        self.parameters: dict[int, SavedTensor] = {}
        self.differences: list[str] = []
        self.unjudged: list[str] = []  # why a part of the call can neither pass nor fail
        self._replicas: dict[nn.Module, nn.Module] = {}
        self._builder = self._new_builder()
        self._coming: dict[nn.Module, deque[tuple[int, ModuleCall]]] = defaultdict(deque)
        for child in call.children:
            self._coming[child.reference].append((len(self._coming[child.reference]), child))

    @abstractmethod
    def make(self, tensor: SavedTensor) -> Tensor:
        """A tensor with these values, for the reference to use."""

    @abstractmethod
    def overwrite(self, live: Tensor, tensor: SavedTensor) -> None:
        """A child has changed `live` in place."""

    @abstractmethod
    def found(self, path: str, live: Tensor, tensor: SavedTensor) -> None:
        """The reference has `live` where the device has `tensor`."""

    def run(self) -> None:
        try:
            self._run()
        finally:  # These refer back to the run, and would keep its tensors until Python next collects garbage.
            for replica in self._replicas.values():
                vars(replica).clear()
            del self._replicas, self._builder

    def _run(self) -> None:
        call = self.call
        arguments = {name: self._builder.build(part) for name, part in call.before.arguments.items()}
        replica = self._replica(call.reference)
        args, kwargs = list(arguments.values())[: call.by_position], dict(list(arguments.items())[call.by_position :])
        with torch.no_grad(), torch.autocast("cpu", call.autocast) if call.autocast else nullcontext():
            result = replica.forward(*args, **kwargs)
        seen: dict[tuple[int, int], Any] = {}
        self._match("out", result, call.after.result, seen, is_result=True)
        if next(tensors_of(result), None) is not None and not any(isinstance(one, Tensor) for one in seen.values()):
            self.unjudged.append(f"it returns {_described(call.after.result)}, with none of the reference's tensors")
        for name, live in arguments.items():
            self._match(f"updated {name}", live, call.after.arguments[name], seen)
        for module, after in call.after.states.items():
            start, before = self.reference.state(module, call), call.before.states[module].parts
            for key, live in (parts_of(ModuleState(self._replica(module))) or {}).items():
                # Another class may keep other things, so only what began alike must end alike.
                if key in start and key in before and fingerprint(start[key]) == fingerprint(before[key]):
                    path = f"updated {joined(after.name, key)}"
                    self._match(path, live, after.parts.get(key), seen, is_inside=True)

    def tensor(self, tensor: SavedTensor) -> Tensor:
        if tensor not in self.tensors:
            self.tensors[tensor] = self.make(tensor)
        return self.tensors[tensor]

    def _new_builder(self) -> Builder:
        return Builder(tensor=self.tensor, module=self._replica, overwrite=self.overwrite)

    def _replica(self, module: nn.Module) -> nn.Module:
        """A copy of the reference's module, without its hooks."""
        module = self.reference.counterparts.get(module, module)
        if module not in self._replicas:
            replica = self._replicas[module] = object.__new__(type(module))
            vars(replica).update({name: part for name, part in vars(nn.Module()).items() if name in BOOKKEEPING})
            vars(replica).update(
                _parameters=_Parameters(module._parameters, partial(self._parameter, module)),
                _buffers=dict.fromkeys(module._buffers),
                _modules={name: one if one is None else self._replica(one) for name, one in module._modules.items()},
                _compiled_call_impl=partial(self._child, module),
            )
            state = self.reference.state(module, self.call)
            fill(ModuleState(replica), {key: self._builder.build(part) for key, part in state.items()})
        return self._replicas[module]

    def _parameter(self, module: nn.Module, name: str) -> Tensor:
        identity = id(module._parameters[name])
        if identity not in self.parameters:
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                self.parameters[identity] = saved(self.reference.parameter(module, name), name, is_copied=False)
        return self.tensor(self.parameters[identity])

    def _child(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """A child that the device did not call is part of the module's own code, as in a fused kernel."""
        if not self._coming[module]:
            return self._replica(module).forward(*args, **kwargs)
        number, child = self._coming[module].popleft()
        signature = signature_of(module)
        parameters = signature.parameters.values() if signature else []
        defaults = {one.name: one.default for one in parameters if one.default is not inspect.Parameter.empty}
        ours, theirs = defaults | named_arguments(module, args, kwargs), defaults | child.before.arguments
        label = child.name.removeprefix(f"{self.call.name}.") + f" (call {number + 1})" * bool(number)
        builder = self._new_builder()
        for name, live in ours.items():
            if live is not theirs.get(name):
                self._match(f"{name} of {label}", live, theirs.get(name), {})
                builder.pair(theirs.get(name), live)
        for inner, state in child.before.states.items():
            builder.pair(state, ModuleState(self._replica(inner)))
        passed = [part for name, part in child.after.arguments.items() if name in ours]
        for part in [*passed, *child.after.states.values()]:
            builder.build(part)
        return builder.build(child.after.result)

    def _match(
        self, path: str, live: Any, part: Any, seen: dict[Any, Any], *, is_result: bool = False, is_inside: bool = False
    ) -> None:
        """Hold the reference's `live` against the device's `part`.

        An object may also hold settings and names. So if this `is_inside` one, only tensors and counts must agree.
        """
        if (id(live), id(part)) in seen or (is_result and (live is None or part is None)):
            return  # A result such as the weights of attention is optional.
        ours, theirs = parts_of(live), parts_of(part)
        if isinstance(live, Tensor) and isinstance(part, SavedTensor) and live.shape == part.values.shape:
            seen[id(live), id(part)] = live
            if live.numel():
                self.found(path, live, part)
        elif ours is not None and theirs is not None:
            seen[id(live), id(part)] = live
            for key in ours | theirs:
                is_attribute = isinstance(key, Attribute)
                if (key in ours and key in theirs) or not is_attribute:
                    inner = {"is_result": is_result and key in theirs, "is_inside": is_inside or is_attribute}
                    if key in ours or not is_result:
                        self._match(joined(path, key), ours.get(key), theirs.get(key), seen, **inner)
        elif _differ(live, part, is_inside=is_inside):
            self.differences.append(f"{path} is {_described(part)}, and the reference has {_described(live)}")
        elif (is_result or not is_inside) and _differ_in_numpy(live, part):
            self.unjudged.append(f"{path} is not the reference's, and only a tensor of torch gets a bound")


class _FirstRun(_Run):
    """This run is not recorded. It finds the tensors that the code reads, writes and makes."""

    def __init__(self, call: ModuleCall, reference: ReferenceModel) -> None:
        super().__init__(call, reference)
        self.uses = _MemoryUses()
        self.overwritten: list[tuple[Tensor, SavedTensor]] = []
        self._holds: dict[int, SavedTensor] = {}  # what each tensor that was given, or that a child overwrote, holds
        self.candidates: dict[str, tuple[Tensor, SavedTensor]] = {}  # all but those that are only handed on
        self._untouched: set[str] = set()  # The device has changed these, and the reference has not.

    def make(self, tensor: SavedTensor) -> Tensor:
        with _disable_current_modes():
            live = _in_order(tensor.values.clone(), tensor.order)
        self._holds[id(live)] = tensor
        return live

    def overwrite(self, live: Tensor, tensor: SavedTensor) -> None:
        source = self.tensor(tensor)
        with _disable_current_modes() if id(live) in self._holds else nullcontext():
            live.copy_(source)
        if id(live) in self._holds:
            self._holds[id(live)] = tensor
            self.overwritten.append((live, tensor))

    def found(self, path: str, live: Tensor, tensor: SavedTensor) -> None:
        held = self._holds.get(id(live)) if _storage(live) not in self.uses.written else None
        if held is None or held.digest != tensor.digest:
            self.candidates[path] = live, tensor
            if held is not None and held.identity == tensor.identity and path.startswith("updated"):
                self._untouched.add(path)

    def made(self) -> dict[str, SavedTensor]:
        """The device's tensors that must be judged. A view changes with its memory, and is judged where that is."""
        written = [
            tensor
            for path, (live, tensor) in self.candidates.items()
            if id(live) in self._holds and path not in self._untouched
        ]
        for child in self.call.children if self._untouched else []:
            before = {tensor.identity: tensor.digest for tensor in _saved_in(child.before)}
            written += [one for one in _saved_in(child.after) if before.get(one.identity, one.digest) != one.digest]
        return {
            path: tensor
            for path, (_, tensor) in self.candidates.items()
            if path not in self._untouched or not any(_are_views(tensor, other) for other in written)
        }

    def inputs(self) -> list[SavedTensor]:
        """The tensors that the module's own code reads or returns."""
        used = self.uses.read | {_storage(live) for live, _ in self.candidates.values()}
        sources = {tensor for live, tensor in self.overwritten if _storage(live) in used}
        return [
            tensor
            for tensor, live in self.tensors.items()
            if live.numel() and (_storage(live) in used or tensor in sources)
        ]

    def changes(self, tensor: SavedTensor) -> bool:
        live = self.tensors[tensor]
        return _storage(live) in self.uses.written or any(target is live for target, _ in self.overwritten)


class _RecordedRun(_Run):
    """This run gives the golden. A tensor that is no input is never read, so that of the first run stands for it."""

    def __init__(self, first: _FirstRun, inputs: Mapping[SavedTensor, Tensor]) -> None:
        super().__init__(first.call, first.reference)
        self.first = first
        self.inputs = inputs
        self.parameters = first.parameters
        self.results: dict[str, Tensor] = {}

    def make(self, tensor: SavedTensor) -> Tensor:
        if tensor not in self.inputs:
            return self.first.tensors[tensor] if tensor in self.first.tensors else tensor.values.clone()
        given = self.inputs[tensor]
        return _in_order(given.clone() if self.first.changes(tensor) else given, tensor.order)

    def overwrite(self, live: Tensor, tensor: SavedTensor) -> None:
        if tensor in self.inputs and not any(live is unread for unread in self.first.tensors.values()):
            live.copy_(self.tensor(tensor))

    def found(self, path: str, live: Tensor, tensor: SavedTensor) -> None:
        if path in self.first.candidates:
            self.results[path] = live.clone()  # The module may go on to change it.


class _MemoryUses(_Mode):
    """This mode notes the memory that operations read and write."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()
        self.written: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = dict(zip((one.name for one in op._schema.arguments), args)) | kwargs
        for one in [] if op.is_view else op._schema.arguments:
            storages = set(map(_storage, tensors_in(given.get(one.name))))
            self.read |= storages
            # A batch norm changes its running statistics without saying so.
            if (one.alias_info and one.alias_info.is_write) or one.name.startswith("running_"):
                self.written |= storages
        if op in SLOW_IN_16_BITS and {tensor.dtype for tensor in args} in ({torch.float16}, {torch.bfloat16}):
            return op(*(tensor.float() for tensor in args), **kwargs).to(args[0].dtype)
        return op(*args, **kwargs)


class _Parameters(dict[str, Any]):
    """A parameter is fetched when it is used. A module rarely uses its children's, which may be the whole model."""

    def __init__(self, parameters: Mapping[str, Any], fetch: Callable[[str], Tensor]) -> None:
        super().__init__(parameters)
        self._fetch = fetch

    def __getitem__(self, name: str) -> Any:
        return None if super().__getitem__(name) is None else self._fetch(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return ((name, self[name]) for name in self)

    def values(self) -> Any:
        return (self[name] for name in self)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _in_order(tensor: Tensor, order: list[int]) -> Tensor:
    """A module may take a view that only this order of the axes in memory allows."""
    if order == sorted(order):
        return tensor
    return tensor.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _saved_in(snapshot: Snapshot) -> Iterator[SavedTensor]:
    return tensors_of([*snapshot.arguments.values(), *snapshot.states.values()])


def _are_views(one: SavedTensor, other: SavedTensor) -> bool:
    overlap = range(max(one.memory.start, other.memory.start), min(one.memory.stop, other.memory.stop))
    return one.identity != other.identity and bool(overlap)


def _differ(live: Any, part: Any, *, is_inside: bool) -> bool:
    """Compare two things that are neither both tensors of one shape, nor both containers."""
    if any(True for _ in tensors_of([live, part])):
        return True
    if isinstance(live, int) and isinstance(part, int):
        return live != part
    if is_inside or not all(isinstance(one, int | float | str | torch.dtype | None) for one in (live, part)):
        return False
    if isinstance(live, int | float) and isinstance(part, int | float):
        return not isclose(live, part, rel_tol=SAME_NUMBER) and repr(live) != repr(part)
    return live != part


def _differ_in_numpy(live: Any, part: Any) -> bool:
    is_in_numpy = any(isinstance(one, np.ndarray | np.generic) and not isinstance(one, float) for one in (live, part))
    return is_in_numpy and not np.array_equal(live, part)


def _described(value: Any) -> str:
    if isinstance(value, SavedTensor | Tensor):
        return f"a tensor of shape {list((value.values if isinstance(value, SavedTensor) else value).shape)}"
    if parts_of(value) is None:
        return repr(value)
    return f"a {(value.kind if isinstance(value, SavedObject) else type(value)).__name__}"
