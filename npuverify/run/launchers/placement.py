"""Tensors inside a larger storage, whose other elements are poison and must stay so."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuverify.cases.staging import View, strides_in_order
from npuverify.core.arrays import to_numpy, to_torch
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.core.packing import BYTE
from npuverify.operators.call import Arrays
from npuverify.run.launchers.interface import LaunchError
from npuverify.run.launchers.poison import TORCH_ALLOCATORS, poison

BAND_BYTES = 4096  # a multiple of what a device aligns its tensors to
BAND_BYTE = 0xFF  # This reads as NaN.
MAX_GUARDED_ALLOCATIONS = 256  # Each is kept until the launch ends.
ALLOCATORS = {*TORCH_ALLOCATORS, "zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full"}


class Placement:
    """The tensors of one launch."""

    def __init__(self, arrays: Arrays, device: str | None, *, guards: bool) -> None:
        if device and arrays != "torch":
            raise InputError(f"device is {device!r}, and NumPy arrays cannot go there. Accepted: `arrays: torch`")
        self.arrays = arrays
        self.device = device
        self.guards = guards
        self._inputs: list[tuple[str, Any, np.ndarray, Callable[[np.ndarray], np.ndarray]]] = []
        self._allocations: list[tuple[Any, int, Any]] = []  # each tensor, its size, and its storage as bytes

    def moved(self, tensor: Any) -> Any:
        if not self.device:
            return tensor
        import torch

        try:
            device = torch.device(self.device)
        except RuntimeError:
            accepted = "a device that torch knows, such as npu:0. The kernel's file must import torch_npu"
            raise InputError(f"device is {self.device!r}. Accepted: {accepted}") from None
        return tensor.to(device)

    def placed(self, name: str, values: np.ndarray, view: View | None) -> Any:
        view = view or View(strides_in_order(values.shape))
        size = values.itemsize
        band = BAND_BYTES // size if self.guards else 0
        start = band + view.offset

        def window(storage: np.ndarray) -> np.ndarray:
            return np.ndarray(values.shape, values.dtype, storage, start * size, [one * size for one in view.strides])

        # An integer may be an index, and a wild one would crash the process instead of showing in the result.
        storage = np.full(2 * band + view.span(values.shape), values.max(), values.dtype)
        if not dtype_of(values.dtype).is_whole:
            poison(storage)
        window(storage)[...] = values
        given: Any = storage.copy() if self.arrays == "numpy" else self.moved(to_torch(storage))
        self._inputs.append((name, given, storage, window))
        if self.arrays == "numpy":
            return window(given)
        return given.new_empty(0).set_(given.untyped_storage(), start, values.shape, view.strides)

    def call_and_guard(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For `intercepting_torch`. The band lies only after a new tensor, since code may rely on its offset of 0."""
        result = function(*args, **kwargs)
        if getattr(function, "__name__", "") not in ALLOCATORS or len(self._allocations) >= MAX_GUARDED_ALLOCATIONS:
            return result
        import torch

        is_plain = type(result) is torch.Tensor and result.layout == torch.strided and not result.is_quantized
        if not is_plain or not result.numel() or result.is_meta or result.requires_grad or "out" in kwargs:
            return result
        nbytes = result.untyped_storage().nbytes()
        storage = torch.full((nbytes + BAND_BYTES,), BAND_BYTE, dtype=torch.uint8, device=result.device)
        guarded = result.new_empty(0).set_(storage.untyped_storage(), 0, result.shape, result.stride())
        self._allocations.append((guarded, result.numel(), storage))
        return guarded.copy_(result)

    def check(self) -> None:
        """Raise LaunchError if the kernel has written outside a tensor."""
        for name, given, before, window in self._inputs:
            after = to_numpy(given).copy()
            window(after)[...] = window(before)
            if count := np.count_nonzero(after.view(BYTE) != before.view(BYTE)):
                raise LaunchError(f"the kernel changed {count:,} bytes of storage outside its input {name}", "overrun")
        for tensor, size, storage in self._allocations:
            count = np.count_nonzero(to_numpy(storage[-BAND_BYTES:]) != BAND_BYTE)
            if count and tensor.numel() == size:  # One that was resized has grown into its band.
                what = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
                raise LaunchError(f"the kernel wrote {count:,} bytes past the end of a new tensor, {what}", "overrun")
