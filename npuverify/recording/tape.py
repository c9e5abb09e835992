"""What each piece of memory holds while a reference runs.

An array is known by its address. So views need no recording, a write is seen through every view of its memory, and
values may pass between NumPy and torch.
"""

import sys
import weakref
from bisect import bisect, insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from npuverify.core.arrays import is_tensor, to_numpy, widened
from npuverify.core.dtypes import DTYPES, canonical, dtype_of, float_format, round_to
from npuverify.recording.steps import CannotRecord, Kind, Line, Step, Window, c_strides, unchanged

Array = Any  # A NumPy array or a torch tensor.

MAX_STEPS = 200_000  # A longer recording would take minutes to replay.
MAX_QUANTISED_BITS = 8  # A cast to so few bits is part of the formula.
LIBRARIES = ("torch", "numpy", "ml_dtypes", "contextlib", "npuverify")
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.true_divide}

active_tape: ContextVar["Tape | None"] = ContextVar("tape", default=None)
makes_golden = ContextVar("golden", default=False)  # It is set for a plain call in float64, in which nothing rounds.


class Place(NamedTuple):
    """Where an array lies. Strides count elements."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int


@dataclass(slots=True, kw_only=True)
class _Memory:
    start: int
    nbytes: int
    step: Step  # All of its elements, in the order in which they lie.
    watcher: Any  # A weak reference to its owner, whose end removes this record.
    is_hollow: bool = False  # It does not hold those elements yet.
    reads: dict[Place, Step] = field(default_factory=dict)


class Tape:
    def __init__(self, inputs: Mapping[str, np.ndarray]) -> None:
        self.inputs = inputs
        self.has_hollow_memory = False
        self.has_filled_memory = False
        self.steps: list[Step] = []
        self.exits: list[Step] = []  # Values that left as Python numbers, such as the conditions of branches.
        self.is_paused = False  # The recorder's own calls of a library are not recorded.
        self.is_in_library = False  # A cast that a library makes within one call is not the reference's.
        self.single_elements = 0
        self.refusal = ""  # It is kept here, since the reference may catch the exception.
        self._memories: dict[int, _Memory] = {}
        self._starts: list[int] = []  # of those memories, in order
        self._tables: dict[Place, Step] = {}

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def refuse(self, reason: str) -> CannotRecord:
        self.refusal = self.refusal or reason
        return CannotRecord(reason)

    # Making steps

    def add(self, kind: Kind, name: str, operands: Sequence[Step], like: Array | Step, **fields: Any) -> Step:
        """A step with the shape and dtype of `like`, unless `fields` state them."""
        if len(self.steps) == MAX_STEPS:
            raise self.refuse(f"it takes more than {MAX_STEPS:,} steps")
        fields.setdefault("shape", tuple(like.shape))
        fields.setdefault("dtype", self.dtype_name(like))
        step = Step(kind=kind, name=name, operands=tuple(operands), line=_users_line(), **fields)
        self.steps.append(step)
        return step

    def constant(self, value: Any, like: Array | Step | None = None, name: str = "number", **fields: Any) -> Step:
        """A value that is the same throughout may be given once."""
        value = np.asarray(value)
        return self.add("constant", name, [], value if like is None else like, value=value, **fields)

    def cast(self, operand: Step, dtype: str, name: str = "convert") -> Step:
        if operand.dtype == dtype and name == "convert":
            return operand
        name = "convert" if self.is_in_library else name
        return self.add("cast", name, [operand], operand, dtype=dtype, run=partial(_converted, dtype=dtype))

    def operand_as(self, operand: Step, dtype: str, *, is_number: bool) -> Step:
        """An operand as an operation in `dtype` takes it. A number keeps its digits in the golden."""
        if is_number and operand.kind == "constant" and dtype_of(dtype).is_float:
            return self.constant(operand.value.astype(np.float64), operand, dtype=dtype)
        is_whole_or_wider = operand.type.is_whole or operand.type.bits > dtype_of(dtype).bits
        is_made_real = operand.type.is_complex and not dtype_of(dtype).is_complex
        return self.cast(operand, dtype) if is_whole_or_wider and not is_made_real else operand

    def arithmetic(self, name: str, first: Step, second: Step, dtype: str) -> Step:
        shape = np.broadcast_shapes(first.shape, second.shape)
        return self.add("elementwise", name, [first, second], first, shape=shape, dtype=dtype, run=ARITHMETIC[name])

    def total(self, name: str, operand: Step, axes: tuple[int, ...], like: Array) -> Step:
        """A sum or a mean."""
        reduce = np.sum if name == "sum" else np.mean
        keeps_axes = len(like.shape) == len(operand.shape)
        dtype = self.dtype_name(like)
        kind = dtype_of(dtype).numpy if dtype_of(dtype).is_whole else None

        def run(terms: np.ndarray) -> np.ndarray:
            return np.asarray(reduce(terms, axes, kind, keepdims=keeps_axes))

        return self.add("sum", name, [self.cast(operand, dtype)], like, run=run, axes=axes)

    def dtype_name(self, array: Array | Step) -> str:
        if isinstance(array, Step):
            return array.dtype
        if array.dtype not in _dtype_names:
            spelling = str(array.dtype).removeprefix("torch.")
            if not any(spelling in (dtype.name, *dtype.aliases) for dtype in DTYPES.values()):
                raise self.refuse(f"it computes with {spelling}")
            _dtype_names[array.dtype] = canonical(spelling)
        return _dtype_names[array.dtype]

    # Memory

    def knows(self, array: Array) -> bool:
        return 0 not in array.shape and self._memory_of(array) is not None

    def read(self, array: Array) -> Step:
        """The step whose result the array holds now."""
        if 0 in array.shape:
            return self.constant(np.zeros((), dtype_of(self.dtype_name(array)).numpy), array)
        place = self._place_of(array)
        memory = self._memory_at(place.address)
        if memory is None:
            return self._table(array, place)
        if place not in memory.reads:
            memory.reads[place] = self._view(memory, place)
        return memory.reads[place]

    def define(self, array: Array, step: Step) -> None:
        """Note that new memory holds the result of `step`."""
        if 0 in array.shape:
            return
        place = self._place_of(array)
        owner, start, nbytes = _extent_of(array)
        order = sorted(range(len(place.shape)), key=lambda axis: -place.strides[axis])
        in_order = tuple(place.shape[axis] for axis in order)
        is_dense = _is_in_c_order(in_order, [place.strides[axis] for axis in order])
        if not is_dense or step.size * place.itemsize != nbytes:
            zeros = self.constant(np.zeros((), step.type.numpy), shape=(nbytes // place.itemsize,))
            self._keep(owner, start, nbytes, zeros)
            self.write(array, step)
            return
        whole = step
        if not _is_in_c_order(place.shape, place.strides):
            strides = c_strides(place.shape)
            window = Window(in_order, tuple(strides[axis] for axis in order), 0)
            whole = self.add("view", "view", [step], step, shape=in_order, window=window, run=window.of)
        self._keep(owner, start, nbytes, whole).reads[place] = step

    def mark_hollow(self, array: Array) -> None:
        """Note that the memory of the array, which is known, does not hold its values yet."""
        memory = self._memory_of(array)
        assert memory is not None
        memory.is_hollow = self.has_hollow_memory = True

    def is_hollow(self, array: Array) -> bool:
        memory = self._memory_of(array) if self.has_hollow_memory else None
        return memory is not None and memory.is_hollow

    def take_hollow(self, arrays: Sequence[Array] | None) -> Iterator[tuple[Any, Step]]:
        """The owner of each hollow memory, and the step that the caller must now fill it with. None stands for all."""
        for memory in list(self._memories.values()) if arrays is None else map(self._memory_of, arrays):
            if memory is not None and memory.is_hollow and (owner := memory.watcher()) is not None:
                memory.is_hollow, self.has_filled_memory = False, True
                yield owner, memory.step

    def adopt(self, array: Array) -> None:
        """Take note of memory from outside, before the reference writes to it."""
        if 0 in array.shape or self.knows(array):
            return
        owner, start, nbytes = _extent_of(array)
        if is_tensor(array):
            whole = array.detach().as_strided((nbytes // array.itemsize,), (1,), 0)
        else:
            whole = np.ravel(owner, "K").view(array.dtype)
        self._keep(owner, start, nbytes, self.constant(to_numpy(whole).copy(), name="table"))

    def write(self, array: Array, step: Step) -> None:
        """Note that the array, which is known, now holds the result of `step`."""
        if 0 in array.shape:
            return
        place = self._place_of(array)
        memory = self._memory_at(place.address)
        assert memory is not None
        window = _window(memory, place)
        if step.shape == place.shape and _covers(window, memory.nbytes // place.itemsize):
            memory.step = step
            memory.reads = {place: step}
        else:
            base = self._as_dtype(memory, place)
            memory.step = self.add("write", "write", [base, step], base, window=window, run=window.written)
            memory.reads = {}

    def mark_cast(self, array: Array) -> None:
        """A cast to the dtype that an array already has does nothing, but it still says that a kernel may round."""
        step = self.read(array)
        if self.knows(array) and step.type.is_float and step.type.bits < 32 and step.kind not in ("input", "view"):
            self.write(array, self.cast(step, step.dtype, "cast"))

    def _view(self, memory: _Memory, place: Place) -> Step:
        base = self._as_dtype(memory, place)
        window = _window(memory, place)
        if base.kind != "write" and base.shape == place.shape and _covers(window, base.size):
            return base
        # The array of a write is reused by the next write, so nothing else may keep a view of it.
        run = window.copied_from if base.kind == "write" else window.of
        return self.add("view", "view", [base], base, shape=place.shape, window=window, run=run)

    def _as_dtype(self, memory: _Memory, place: Place) -> Step:
        step = memory.step
        if step.dtype == place.dtype:
            return step
        shape = (memory.nbytes // place.itemsize,)
        if step.type.format is dtype_of(place.dtype).format is not None:  # complex numbers and their parts
            run = partial(_regrouped, dtype=np.float64 if step.type.is_complex else np.complex128)
            return self.add("opaque", "complex numbers", [step], step, shape=shape, dtype=place.dtype, run=run)
        run = partial(_reinterpreted, stored=step.dtype, viewed=place.dtype)
        return self.add("bits", "bits", [step], step, shape=shape, dtype=place.dtype, run=run)

    def _table(self, array: Array, place: Place) -> Step:
        """A constant from outside. It may be changed out of sight, so an earlier step for it is checked."""
        values = to_numpy(array)
        earlier = self._tables.get(place)
        if earlier is None or earlier.value.tobytes() != values.tobytes():
            base = array._base if is_tensor(array) and array._base is not None else array
            name = "weight" if type(base).__name__ == "Parameter" else "table"
            self._tables[place] = self.constant(values.copy(), array, name)
        return self._tables[place]

    def _keep(self, owner: Any, start: int, nbytes: int, step: Step) -> _Memory:
        memories, starts = self._memories, self._starts

        def forget(_: Any) -> None:
            if memories.pop(start, None):
                del starts[bisect(starts, start) - 1]

        if start not in memories:
            insort(starts, start)
        memories[start] = _Memory(start=start, nbytes=nbytes, step=step, watcher=weakref.ref(owner, forget))
        return memories[start]

    def _memory_of(self, array: Array) -> _Memory | None:
        return self._memory_at(_address_of(array))

    def _memory_at(self, address: int) -> _Memory | None:
        place = bisect(self._starts, address)
        memory = self._memories[self._starts[place - 1]] if place else None
        return memory if memory and address - memory.start < memory.nbytes else None

    def _place_of(self, array: Array) -> Place:
        size = array.itemsize
        strides = array.stride() if is_tensor(array) else tuple(stride // size for stride in array.strides)
        return Place(_address_of(array), tuple(array.shape), strides, self.dtype_name(array), size)


_dtype_names: dict[Any, str] = {}


class Template:
    """The arguments of a call without their arrays, so that it can be made again on others."""

    def __init__(self, arguments: Any, is_operand: Callable[[Any], bool]) -> None:
        self._arguments = mapped(arguments, is_operand, lambda _: Template)

    def filled(self, arrays: Sequence[Any]) -> Any:
        remaining = iter(arrays)
        return mapped(self._arguments, lambda item: item is Template, lambda _: next(remaining))


def mapped(value: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """`value` with each leaf changed, also inside lists, tuples and dicts."""
    if is_leaf(value):
        return change(value)
    if type(value) is dict:
        return {key: mapped(item, is_leaf, change) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items = [mapped(item, is_leaf, change) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def leaves(value: Any, is_leaf: Callable[[Any], bool]) -> list[Any]:
    if is_leaf(value):
        return [value]
    if type(value) is dict:
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item, is_leaf)] if isinstance(value, list | tuple) else []


def rounded(values: Array, dtype: Any) -> Array:
    """Say, in a reference, that a kernel may round `values` to the float type `dtype` here.

    `values` is a NumPy array or a torch tensor. The result is one of the same kind and dtype, rounded to nearest, so
    the same function can stand in for the kernel. The golden is not rounded, and its bound allows for the rounding.
    """
    name = canonical(dtype.__name__ if isinstance(dtype, type) else dtype)
    float_format(name)  # This refuses an integer type.
    tape = active_tape.get()
    result = values.clone() if is_tensor(values) else np.asanyarray(values).copy()
    if makes_golden.get():
        return result
    with (tape or Tape({})).paused():
        if not (tape and tape.is_hollow(result)):
            array = to_numpy(result)
            array[...] = round_to(widened(array), name)
            if is_tensor(result) and result.device.type != "cpu":
                result.detach().copy_(result.new_tensor(widened(array)))
        if tape and tape.knows(result):
            operand = tape.read(result)
            mark = tape.add("cast", "rounded", [operand], operand, dtype=name, run=unchanged)
            tape.write(result, tape.add("cast", "convert", [mark], operand, run=unchanged))
    return result


def _converted(values: np.ndarray, dtype: str) -> np.ndarray:
    target = dtype_of(dtype)
    if values.dtype.kind == "c" and not target.is_complex and target.kind != "bool":
        values = values.real
    if target.is_whole:
        return widened(values.astype(target.numpy))
    values = values.astype(np.complex128 if target.is_complex else np.float64, copy=False)
    return widened(round_to(values, dtype)) if target.bits <= MAX_QUANTISED_BITS else values


def _regrouped(values: np.ndarray, dtype: type) -> np.ndarray:
    return np.array(widened(values), order="C").reshape(-1).view(dtype)


def _reinterpreted(values: np.ndarray, stored: str, viewed: str) -> np.ndarray:
    return widened(np.array(round_to(values, stored), order="C").reshape(-1).view(dtype_of(viewed).numpy))


def _address_of(array: Array) -> int:
    return array.data_ptr() if is_tensor(array) else array.__array_interface__["data"][0]


def _extent_of(array: Array) -> tuple[Any, int, int]:
    """What owns the array's memory, where that memory starts, and its bytes."""
    while isinstance(array, np.ndarray) and (isinstance(array.base, np.ndarray) or is_tensor(array.base)):
        array = array.base
    if isinstance(array, np.ndarray):
        return array, _address_of(array), array.nbytes
    storage = array.untyped_storage()
    return storage, storage.data_ptr(), storage.nbytes()


def _window(memory: _Memory, place: Place) -> Window:
    return Window(place.shape, place.strides, (place.address - memory.start) // place.itemsize)


def _covers(window: Window, size: int) -> bool:
    return window.offset == 0 and prod(window.shape) == size and _is_in_c_order(window.shape, window.strides)


def _is_in_c_order(shape: Sequence[int], strides: Sequence[int]) -> bool:
    wanted = 1
    for extent, stride in zip(reversed(shape), reversed(strides)):
        if extent != 1 and stride != wanted:
            return False
        wanted *= extent
    return True


def _users_line() -> Line | None:
    """The innermost line that belongs to no library."""
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__") != "npuverify.recording.record":
        if frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES:
            return Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
