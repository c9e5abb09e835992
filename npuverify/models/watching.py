"""Wrapping the modules of a live model, to take snapshots around each call and to judge it when it ends."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from npuverify.cases.inputs import generators_restored
from npuverify.models.calls import why_not_judged
from npuverify.models.own_code import ModuleCall, ReferenceModel, Snapshot, judge_own_code, named_arguments
from npuverify.models.snapshots import Attribute, ModuleState, SavedTensor, Snapshotter, fingerprint, saved, tensors_of
from npuverify.recording.in_torch import on_the_cpu
from npuverify.report.calls import CallVerdict, ModelVerdict

ENTRY = "_compiled_call_impl"  # torch calls this in a module's place. A hook would turn off the fast paths of some.


@dataclass(kw_only=True)
class _OpenCall:
    """A call that has not ended. The first snapshot is what its caller sees, and the last what its `forward` sees."""

    module: nn.Module
    before: list[tuple[int, Snapshot]] = field(default_factory=list)  # with the count of positional arguments
    after: list[Snapshot] = field(default_factory=list)  # in the opposite order
    arguments: list[dict[str, Any]] = field(default_factory=list)
    snapshotters: list[Snapshotter] = field(default_factory=list)
    children: list[ModuleCall] = field(default_factory=list)
    problem: str = ""  # why a snapshot is missing


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.open: list[_OpenCall] = []
        self.is_judging = False


class Watcher:
    def __init__(
        self, model: nn.Module, reference: nn.Module, case_keys: Mapping[str, Any], skip: Sequence[str]
    ) -> None:
        self.seen = ModelVerdict()
        self.names = {module: name for name, module in model.named_modules()}
        self.skipped: set[str] = set()
        for pattern in skip:
            matches = {name for name in self.names.values() if name == pattern or fnmatchcase(name, pattern)}
            self.skipped |= matches
            if not matches:
                self.seen.notes.append(f"The pattern {pattern!r} in `skip` names no module.")
        by_name = dict(reference.named_modules(remove_duplicate=False))
        self.counterparts = {module: by_name[name] for module, name in self.names.items() if name in by_name}
        self.originals = {counterpart: module for module, counterpart in self.counterparts.items()}
        self.reference = ReferenceModel(
            counterparts=self.counterparts, state=self._state, parameter=self._parameter, case_keys=case_keys
        )
        self._thread = _ThreadState()
        self._trusted: dict[nn.Module, dict[Any, Any]] = {}  # the state of each module of another model
        self._at_first: dict[nn.Module, dict[Any, int]] = {}  # the fingerprints of the device's state at the start

    @contextmanager
    def installed(self) -> Iterator[ModelVerdict]:
        with ExitStack() as stack:
            with self._isolated():
                self._note_states()
            for module in self.names:
                earlier = vars(module).get(ENTRY)
                vars(module)[ENTRY] = partial(self._call, module, earlier or module._call_impl)
                stack.callback(
                    partial(setattr, module, ENTRY, earlier) if earlier else partial(vars(module).pop, ENTRY)
                )
                # The reference's hooks are not run, since they may collect things. So the device's are left out too.
                counterpart = self.counterparts.get(module)
                if counterpart is not None and counterpart._forward_pre_hooks:
                    stack.enter_context(module.register_forward_pre_hook(self._before, with_kwargs=True))
                if counterpart is not None and counterpart._forward_hooks:
                    stack.enter_context(module.register_forward_hook(self._after, prepend=True))
            yield self.seen

    def _call(self, module: nn.Module, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        thread = self._thread
        if thread.is_judging:
            return run(*args, **kwargs)
        name = self.names[module]
        verdict = CallVerdict(name=name, verdict="skipped", function=type(module).__name__, module=name)
        if module not in self.counterparts:
            result = run(*args, **kwargs)
            reason = "the reference has no module of this name, so it counts as the code of its caller"
            self.seen.add(replace(verdict, reason=reason, is_lacking=not thread.open))
            return result
        frame = _OpenCall(module=module)
        thread.open.append(frame)
        try:
            self._before(module, args, kwargs)
            result = run(*args, **kwargs)
            frame.after += self._snapshots(frame, frame.arguments[0], result)
        finally:
            thread.open.pop()
        if thread.open and frame.before and frame.after:
            thread.open[-1].children.append(self._as_call(frame, 0, -1))
        self.seen.add(self._judged(verdict, frame))
        return result

    def _before(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if not self._thread.is_judging:
            frame = self._thread.open[-1]
            frame.arguments.append(named_arguments(self.counterparts[module], args, kwargs))
            frame.before += [(len(args), snapshot) for snapshot in self._snapshots(frame, frame.arguments[-1])]

    def _after(self, module: nn.Module, args: Any, result: Any) -> None:
        if not self._thread.is_judging:
            frame = self._thread.open[-1]
            frame.after += self._snapshots(frame, frame.arguments[-1], result)

    def _snapshots(self, frame: _OpenCall, arguments: dict[str, Any], result: Any = None) -> list[Snapshot]:
        """The list has one snapshot, or none if it cannot be taken. The model must go on whatever happens here."""
        snapshotter = Snapshotter()
        frame.snapshotters.append(snapshotter)
        own = self.names[frame.module]
        try:
            with self._isolated():
                taken = {name: snapshotter.take(value, name) for name, value in arguments.items()}
                states = {
                    self.counterparts[module]: snapshotter.take(ModuleState(module), name)
                    for name, module in frame.module.named_modules()
                    if module in self.counterparts
                }
                return [Snapshot(taken, states, snapshotter.take(result, f"from {own.rpartition('.')[2]}"))]
        except Exception as error:
            for caller in self._thread.open[-2:]:
                caller.problem = why_not_judged(error)
            return []

    def _as_call(self, frame: _OpenCall, before: int, after: int) -> ModuleCall:
        return ModuleCall(
            name=self.names[frame.module],
            reference=self.counterparts[frame.module],
            by_position=frame.before[before][0],
            before=frame.before[before][1],
            after=frame.after[after],
        )

    def _judged(self, verdict: CallVerdict, frame: _OpenCall) -> CallVerdict:
        if verdict.name in self.skipped:
            return replace(verdict, reason="`skip` names it")
        if frame.problem:
            return replace(verdict, reason=frame.problem, is_lacking=True)
        tensor = next(tensors_of(frame.arguments), next(frame.module.parameters(), None))
        device = "cpu" if tensor is None else tensor.device.type
        is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        autocast = torch.get_autocast_dtype(device) if is_cast else None
        call = replace(self._as_call(frame, -1, 0), children=frame.children, autocast=autocast)
        try:
            with self._isolated(), generators_restored("torch"):
                return judge_own_code(verdict, call, self.reference)
        except Exception as error:
            return replace(verdict, reason=why_not_judged(error), is_lacking=True)

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Nothing that the user has put around the model may see or change what is done here."""
        self._thread.is_judging = True
        try:
            with _disable_current_modes(), on_the_cpu(), torch.no_grad():
                yield
        finally:
            self._thread.is_judging = False

    def _note_states(self) -> None:
        snapshotter = Snapshotter()
        for module, counterpart in self.counterparts.items():
            if counterpart is not module:
                parts = snapshotter.take(ModuleState(module), "").parts
                self._at_first[counterpart] = {key: fingerprint(part) for key, part in parts.items()}
                trusted = snapshotter.take(ModuleState(counterpart), "").parts
                self._trusted[counterpart] = {key: _in_dtype_of(part, parts.get(key)) for key, part in trusted.items()}

    def _state(self, module: nn.Module, call: ModuleCall) -> dict[Any, Any]:
        """A table or a setting is the reference's. What the device changes, such as a cache, is the device's."""
        if module not in call.before.states:
            if module not in self._trusted:
                with _disable_current_modes(), torch._C.DisableTorchFunction():
                    self._trusted[module] = Snapshotter().take(ModuleState(module), "").parts
            return self._trusted[module]
        before, after = call.before.states[module].parts, call.after.states[module].parts
        if module not in self._at_first:
            return before
        at_first = self._at_first[module]
        changing = {
            key: part
            for key, part in before.items()
            if key == Attribute("training") or {fingerprint(part), fingerprint(after.get(key))} != {at_first.get(key)}
        }
        changing.pop(Attribute("forward"), None)  # A patch of the device's code must not reach the reference.
        return self._trusted[module] | changing

    def _parameter(self, module: nn.Module, name: str) -> Tensor:
        """The reference's parameter, in the dtype of the device's."""
        parameter = module._parameters[name]
        original = self.originals.get(module, module)._parameters.get(name)
        is_float = original is not None and original.is_floating_point() and original.itemsize > 1
        return parameter.detach().to(original.dtype) if is_float else parameter


def _in_dtype_of(trusted: Any, original: Any) -> Any:
    """A buffer of the reference in the dtype of the device's."""
    if not all(isinstance(one, SavedTensor) and one.values.is_floating_point() for one in (trusted, original)):
        return trusted
    return replace(saved(trusted.values.to(original.values.dtype), trusted.name), identity=trusted.identity)
