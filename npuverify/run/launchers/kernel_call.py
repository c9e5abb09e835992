"""Calling a kernel's Python function as the reference is called, but with the stored dtypes."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npuverify.cases.importers.adapters.kernelbench import KernelBenchProblem
from npuverify.cases.staging import Staging, can_be_a_view
from npuverify.core.arrays import is_tensor, to_numpy, to_torch
from npuverify.core.dtypes import DType, dtype_of
from npuverify.core.packing import BYTE, to_device
from npuverify.core.tensor import Spec
from npuverify.operators.call import Arrays, Call
from npuverify.operators.function.calling import call_function
from npuverify.operators.function.results import check_results_agree, named_results
from npuverify.operators.registry import find_operator
from npuverify.run.launchers.placement import Placement
from npuverify.run.launchers.poison import (
    clear,
    intercepting_torch,
    poison,
    poison_free_device_memory,
    poisoned_allocations,
)

if TYPE_CHECKING:
    from npuverify.bundle.model import Bundle
    from npuverify.cases.model import Case

MOVES = ("to", "npu", "cuda")  # the methods with which a tensor goes to a device
TORCH_FLOAT4 = "float4_e2m1fn_x2"


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that a call needs. It holds no expected value."""

    op: str
    call: Call
    arrays: Arrays
    inputs: Mapping[str, np.ndarray]
    dtypes: Mapping[str, str]  # of the inputs, since an array cannot tell HiFloat8 from float16
    derived: Sequence[str]  # those inputs that a reference does not take, and that a kernel gets if it asks by name
    outputs: Sequence[str]
    may_change: Collection[str]  # Every other input must come back as it was.
    staging: Staging = field(default_factory=Staging)
    earlier: "Request | None" = None  # a launch that comes first, and is not judged
    is_poisoned: bool = True  # If not, `empty` gives zeros. That tells whether a failure needs dirty memory.

    @classmethod
    def of(cls, bundle: "Bundle") -> "Request":
        case = bundle.case
        request = cls(
            op=case.op,
            call=case.call,
            arrays=case.arrays or case.operator.arrays,
            inputs={name: source.load() for name, source in bundle.inputs.items()},
            dtypes={name: spec.dtype for name, spec in bundle.input_specs.items()},
            derived=[name for name in bundle.inputs if name not in case.input_specs],
            outputs=list(bundle.outputs),
            may_change={*bundle.outputs, *bundle.scratch},
            staging=replace(case.staging, after=None),
        )
        return replace(request, earlier=request._for_earlier(case)) if case.staging.after else request

    def _for_earlier(self, case: "Case") -> "Request":
        from npuverify.cases.inputs import earlier_case, make_inputs

        earlier = earlier_case(case)
        inputs = make_inputs(earlier, {})
        derived = earlier.operator.derived(earlier.call, inputs)
        inputs |= {name: values for name, values in derived.items() if isinstance(values, np.ndarray)}
        dtypes = {**self.dtypes, **{name: spec.dtype for name, spec in earlier.input_specs.items()}}
        return replace(
            self, call=earlier.call, inputs=inputs, dtypes=dtypes, staging=Staging(device=case.staging.device)
        )


class Results(NamedTuple):
    outputs: dict[str, np.ndarray]
    changed_inputs: dict[str, np.ndarray]  # those that may not change, as the kernel left them


def call_kernel(function: Callable[..., Any], request: Request) -> Results:
    """The function gets copies. No launch finds in memory what another has computed."""
    if request.earlier:
        call_kernel(function, request.earlier)
    poison_free_device_memory()
    results = _call(_as_function(function, request), request)
    poison_free_device_memory()  # By now the tensors of this launch are free.
    return results


def write_results(bundle: "Bundle", results: Results, folder: Path) -> None:
    """Write them as a dump, so that they are kept when the case fails. An input in a dump is judged too."""
    from npuverify.run.emulation import write_tensor  # A worker needs none of these.
    from npuverify.run.judge.arrays import dump_of, dumped_array, note_dtypes

    outputs = dump_of(bundle, results.outputs).outputs
    for name, dumped in outputs.items():
        spec = replace(bundle.outputs[name].spec, dtype=dumped.type.name, capacity=None)
        write_tensor(folder / f"{name}.bin", dumped.data.load(), spec)
    note_dtypes(bundle, outputs, folder)
    for name, values in results.changed_inputs.items():
        spec = bundle.input_specs[name]
        (folder / "input").mkdir(exist_ok=True)
        write_tensor(folder / "input" / f"{name}.bin", dumped_array(name, values, spec).data.load(), spec)


def _as_function(kernel: Callable[..., Any], request: Request) -> Callable[..., Any]:
    """A class, such as the `ModelNew` of KernelBench, is built by the problem that it solves."""
    problem = find_operator(request.op).made_from if inspect.isclass(kernel) else None
    return problem.solution(kernel) if isinstance(problem, KernelBenchProblem) else kernel


def _call(function: Callable[..., Any], request: Request) -> Results:
    """Fetching the results waits for the device, so that may fail too."""
    unwanted = [name for name in request.derived if name not in inspect.signature(function).parameters]
    dtypes = {name: dtype_of(request.dtypes[name]) for name in request.inputs if name not in unwanted}
    before = {name: _as_passed(request.inputs[name], dtype, request.arrays) for name, dtype in dtypes.items()}
    staging = request.staging
    placement = Placement(request.arrays, staging.device, guards=staging.guards)
    given = {}
    for name, dtype in dtypes.items():
        if name in staging.views or (staging.guards and can_be_a_view(Spec(dtype.name, before[name].shape))):
            given[name] = placement.placed(name, before[name], staging.views.get(name))
        else:
            given[name] = placement.moved(_argument(before[name], dtype, request.arrays))
    guarding = intercepting_torch(placement.call_and_guard) if staging.guards and sys.modules.get("torch") else None
    tensors = dict(given)  # The function may replace a member of a list, which changes no input.
    with (
        poisoned_allocations(poison if request.is_poisoned else clear),
        guarding or nullcontext(),
        _following_to_the_device(given) as copies,
    ):
        returned = call_function(function, request.call, tensors, arrays=request.arrays)
    placement.check()

    changed = {}
    for name, values in before.items():
        for tensor in (given[name], *copies[name]):
            after = _on_the_host(tensor)
            if not _have_same_bits(after, values):
                changed[name] = after.copy()
                if tensors[name] is given[name]:  # An output in place may have been updated only on the device.
                    tensors[name] = tensor
                break
    results = named_results(returned, request.outputs, tensors)
    outputs = {name: _on_the_host(result).copy() for name, result in results.items()}
    for result in results.values():
        poison(result)  # The kernel may have a pool of its own, which hands this memory out again.
    check_results_agree(outputs, changed)
    return Results(outputs, {name: values for name, values in changed.items() if name not in request.may_change})


def _as_passed(values: np.ndarray, dtype: DType, arrays: Arrays) -> np.ndarray:
    """A type that the library has no elements of goes as the device's bytes, packed along the last axis."""
    if not dtype.is_encoded or (arrays == "numpy" and not dtype.is_native):
        return values
    raw = to_device(values, dtype)
    if dtype.bits == 8:
        return raw.reshape(values.shape)
    has_whole_rows = values.ndim and values.shape[-1] % 2 == 0
    return raw.reshape(*values.shape[:-1], values.shape[-1] // 2) if has_whole_rows else raw


def _argument(values: np.ndarray, dtype: DType, arrays: Arrays) -> Any:
    if arrays == "numpy":
        return values.copy()
    import torch

    tensor = to_torch(values)
    return tensor.view(getattr(torch, TORCH_FLOAT4, torch.uint8)) if dtype.is_float and dtype.bits == 4 else tensor


def _on_the_host(tensor: Any) -> np.ndarray:
    if is_tensor(tensor) and str(tensor.dtype).endswith(TORCH_FLOAT4):
        import torch

        tensor = tensor.view(torch.uint8)
    return to_numpy(tensor)


def _have_same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first.ravel().view(BYTE), second.ravel().view(BYTE))


@contextmanager
def _following_to_the_device(inputs: Mapping[str, Any]) -> Iterator[dict[str, list[Any]]]:
    """Collect the copies that `x.npu()` makes of each input. In a model, such a copy would be the input itself."""
    copies: dict[str, list[Any]] = {name: [] for name in inputs}
    names = {id(tensor): name for name, tensor in inputs.items() if is_tensor(tensor)}

    def call_and_follow(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if getattr(function, "__name__", "") in MOVES and args and id(args[0]) in names:
            is_only_moved = result.dtype == args[0].dtype and not (kwargs.get("copy") or "memory_format" in kwargs)
            if is_only_moved and result is not args[0]:
                copies[names[id(args[0])]].append(result)
        return result

    with intercepting_torch(call_and_follow) if names else nullcontext():
        yield copies
