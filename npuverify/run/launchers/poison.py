"""Memory that holds nothing which could pass for a result.

An allocator hands back memory as it was left. After an earlier launch that may be the right answer, so an element which
the kernel never writes would pass.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial, update_wrapper
from types import ModuleType
from typing import Any

import numpy as np

from npuverify.core.arrays import is_tensor

Fill = Callable[[Any], None]

FLOAT_BYTE = 0xFF  # This reads as NaN.
WHOLE_BYTE = 0xA5  # 0xFF would read as -1, with which indices are often padded.
ALLOCATORS = ("empty", "empty_like")
TORCH_ALLOCATORS = {*ALLOCATORS, "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# These two are facts of torch_npu's caching allocator.
NPU_PADDING = 32  # It adds this many bytes to a request, and then rounds up to 512.
NPU_SMALL_REQUEST = 1 << 20  # Only a request up to this size is served from the segments that it calls small.


def poison(array: Any) -> None:
    """Overwrite the elements of a NumPy array of numbers or a torch tensor, on any device."""
    if isinstance(array, np.ndarray):
        if array.flags.writeable and not array.dtype.hasobject and array.dtype.kind not in "SU":
            byte = WHOLE_BYTE if array.dtype.kind in "biu" else FLOAT_BYTE
            np.asarray(array).view(f"V{array.itemsize}")[...] = np.void(bytes([byte]) * array.itemsize)
    elif is_tensor(array):
        _poison_tensor(array)


@contextmanager
def poisoned_allocations(fill: Fill = poison) -> Iterator[None]:
    """Inside, `empty` and its like return poison, in NumPy and in torch if that is loaded."""
    has_torch = sys.modules.get("torch")
    with _poisoning_in(np, fill), intercepting_torch(partial(_call_and_poison, fill)) if has_torch else nullcontext():
        yield


def clear(array: Any) -> None:
    """In place of poison: the zeros that a fresh device often gives."""
    with suppress(RuntimeError, TypeError, ValueError):  # Some kinds of array have no zero to assign.
        (array.detach() if is_tensor(array) else array)[...] = 0


def poison_free_device_memory() -> None:
    """Overwrite the free blocks of torch_npu's allocator, from which an operator in C++ gets its outputs."""
    torch: Any = sys.modules.get("torch")
    if not (hasattr(torch, "npu") and hasattr(torch.npu, "memory_snapshot") and torch.npu.is_initialized()):
        return
    # The allocator gives the smallest block that fits, so these requests take exactly the free ones.
    sizes = sorted(_free_block_sizes(torch.npu), reverse=True)
    blocks = [torch.empty(size - NPU_PADDING, dtype=torch.uint8, device="npu") for size in sizes]
    for block in blocks:
        block.fill_(FLOAT_BYTE)
    torch.npu.synchronize()


def intercepting_torch(intercept: Callable[..., Any]) -> Any:
    """A context in which each call of torch from Python becomes `intercept(function, args, kwargs)`."""
    return _intercepting_mode()(intercept)


@cache
def _intercepting_mode() -> type:
    import torch

    class Intercepting(torch.overrides.TorchFunctionMode):
        def __init__(self, intercept: Callable[..., Any]) -> None:
            super().__init__()
            self.intercept = intercept

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if torch.compiler.is_compiling():
                return function(*args, **(kwargs or {}))
            return self.intercept(function, args, kwargs or {})

    return Intercepting


def _call_and_poison(fill: Fill, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # torch intercepts nothing inside a custom operator. Outside, TorchScript needs the functions as they are.
    is_operator = type(function).__module__ == "torch._ops"
    with _poisoning_in(sys.modules["torch"], fill) if is_operator else nullcontext():
        result = function(*args, **kwargs)
    if getattr(function, "__name__", "") in TORCH_ALLOCATORS:
        fill(result)
    return result


@contextmanager
def _poisoning_in(library: ModuleType, fill: Fill) -> Iterator[None]:
    with ExitStack() as stack:
        for name in ALLOCATORS:
            stack.callback(setattr, library, name, getattr(library, name))
            setattr(library, name, _PoisoningAllocator(getattr(library, name), fill))
        yield


class _PoisoningAllocator:
    """It equals the function that it wraps, so that numba still knows that function."""

    def __init__(self, allocate: Callable[..., Any], fill: Fill) -> None:
        update_wrapper(self, allocate)
        self.allocate = allocate
        self.fill = fill

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        array = self.allocate(*args, **kwargs)
        self.fill(array)
        return array

    def __eq__(self, other: object) -> bool:
        return self.allocate == other

    def __hash__(self) -> int:
        return hash(self.allocate)


def _poison_tensor(tensor: Any) -> None:
    import torch

    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return
    byte = FLOAT_BYTE if tensor.is_floating_point() or tensor.is_complex() else WHOLE_BYTE
    with torch.inference_mode(tensor.is_inference()):
        parts = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
        size = parts.element_size()
        pattern = int.from_bytes(bytes([byte]) * size, "little", signed=True)
        parts.view(getattr(torch, f"int{8 * size}")).fill_(pattern)
    if tensor.device.type == "npu" and not torch.npu.is_current_stream_capturing():
        torch.npu.current_stream(tensor.device).synchronize()  # The kernel may run on another stream.


def _free_block_sizes(npu: Any) -> Iterator[int]:
    """Only those blocks count that a request can get now. Asking for the others would take new memory."""
    try:
        segments = npu.memory_snapshot()
    except RuntimeError:  # A pluggable allocator has no snapshot.
        return
    here = (npu.current_device(), npu.current_stream().npu_stream)
    for segment in segments:
        if (segment["device"], segment["stream"]) != here or any(segment.get("segment_pool_id", ())):
            continue
        for size in (block["size"] for block in segment["blocks"] if block["state"] == "inactive"):
            most = NPU_SMALL_REQUEST if segment["segment_type"] == "small" else size
            yield from (min(most, size - start) for start in range(0, size, most))
