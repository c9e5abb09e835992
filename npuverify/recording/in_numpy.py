"""Recording what a reference does with NumPy."""

import dis
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, is_float
from npuverify.recording.steps import Kind, Step, by_name
from npuverify.recording.tape import Tape, Template, active_tape, leaves, mapped

# The kind of step for each function or method of an array. Any other is opaque.
KINDS: dict[str, Kind] = by_name(
    move="""
        __getitem__ __setitem__ array asarray ascontiguousarray copy copyto fill flatten ravel reshape resize
        concatenate stack hstack vstack dstack column_stack block append insert delete tile repeat roll pad tril triu
        diag diagflat fill_diagonal meshgrid take take_along_axis put put_along_axis putmask compress
    """,
    product="matmul vecdot dot vdot inner outer tensordot einsum convolve correlate",
    extreme="sort partition nanmax nanmin",
    pick="argmax argmin argsort argpartition",
)
REDUCTIONS: dict[tuple[str, str], Kind] = {
    ("add", "accumulate"): "scan",
    ("add", "reduceat"): "scatter_sum",
    ("add", "at"): "scatter_sum",
    **{("multiply", method): "running_product" for method in ("reduce", "accumulate")},
    **{
        (name, method): "extreme"
        for name in ("maximum", "minimum", "fmax", "fmin", "logical_and", "logical_or")
        for method in ("reduce", "accumulate", "reduceat", "at")
    },
}
# The arguments that hold values, for the calls in which the first is not the only one.
DATA_ARGUMENTS = {"append": (0, 1), "copyto": (0, 1), "fill": (0, 1), "meshgrid": range(32)}
DATA_ARGUMENTS |= dict.fromkeys(["__setitem__", "at", "insert", "put", "put_along_axis", "putmask"], (0, 2))
CHANGING_FIRST = {"__setitem__", "at", "copyto", "fill", "fill_diagonal", "put", "put_along_axis", "putmask", "place"}
COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")
# NumPy builds these from ufuncs and methods, which are then recorded one by one.
BUILT_FROM_OTHERS = by_name(
    built="sum mean var std prod cumsum cumprod max min amax amin ptp any all clip diff average"
)
MAKING_CONSTANTS = by_name(
    number="zeros ones full eye identity tri zeros_like ones_like full_like empty empty_like", range="arange linspace"
)
CONVERTING = ("array", "asarray", "ascontiguousarray")
TORCH_NAMES = dict(
    pair.split(":")
    for pair in """
        subtract:sub multiply:mul divide:div true_divide:div negative:neg absolute:abs fabs:abs power:pow
        float_power:pow rint:round around:round fix:trunc clip:clamp expit:sigmoid arcsinh:asinh arctanh:atanh equal:eq
        not_equal:ne less:lt less_equal:le greater:gt greater_equal:ge invert:bitwise_not
    """.split()  # noqa: SIM905
)
MAX_SINGLE_ELEMENTS = 5000  # A reference that works element by element is quicker to estimate than to replay.
OWN_CALLERS = ("numpy", "numba", "torch", "ml_dtypes", "npuverify")

_one_at_a_time = threading.RLock()


class Recorded(np.ndarray):
    """An array that reports what is done with it. Outside a recording it is an ordinary one."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc.__name__, getattr(ufunc, method), args, kwargs, method)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in BUILT_FROM_OTHERS:
            return super().__array_function__(function, (np.ndarray,), args, kwargs)
        if name in WRITTEN_OUT and (result := WRITTEN_OUT[name](*args, **kwargs)) is not NotImplemented:
            return result
        return _call(name, function, args, kwargs)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return _call("astype", np.ndarray.astype, (self, dtype, *args), kwargs)

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """NumPy adds float16 in float32, and converts the result back out of sight."""
        if self.dtype != np.float16 or dtype is not None or out is not None:
            return super().mean(axis, dtype, out, **kwargs)
        return np.positive(super().mean(axis, np.float32, **kwargs), dtype=np.float16)

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, *args, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return self.take(np.flatnonzero(condition), *args, **kwargs)


class _Scalar(Recorded):
    """It stands for a NumPy float, which `+=` replaces and never changes."""

    def _refuse(self, other: Any) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _refuse


def _recorded_method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(name, getattr(np.ndarray, name), args, kwargs)


def _leaving_method(name: str) -> Callable[..., Any]:
    def method(self: Recorded, *args: Any) -> Any:
        tape = active_tape.get()
        if tape is not None and not tape.is_paused:
            with tape.paused():
                tape.exits.append(tape.read(self))
        return getattr(np.asarray(self), name)(*args)

    return method


# These methods are written in C, and call no ufunc.
for _name in """
    __getitem__ __setitem__ copy fill flatten ravel reshape take put repeat argmax argmin argsort argpartition dot round
    nonzero searchsorted choose
""".split():  # noqa: SIM905
    setattr(Recorded, _name, _recorded_method(_name))
for _name in ("__bool__", "__int__", "__float__", "item", "tolist"):
    setattr(Recorded, _name, _leaving_method(_name))


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = isinstance(axis, int) or x.ndim == 1
    if x.dtype.kind == "c" or not (ord is None or (ord == 2 and is_of_vectors)):
        return NotImplemented
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


def _nan_to_num(x: Any, copy: bool = True, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    if not copy or x.dtype.kind != "f":
        return NotImplemented
    largest = np.finfo(x.dtype).max
    finite = np.where(x == np.inf, largest if posinf is None else posinf, np.where(np.isnan(x), nan, x))
    return np.where(x == -np.inf, -largest if neginf is None else neginf, finite).astype(x.dtype)


WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "nan_to_num": _nan_to_num,
    "astype": lambda x, dtype, **_: x.astype(dtype),
}


class _NumPyForReferences(ModuleType):
    """`np.zeros` and `np.asarray` ask no array what to do, so a reference is handed versions that record."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name not in MAKING_CONSTANTS and name not in CONVERTING:
            return found
        caller = sys._getframe(1)
        is_library = caller.f_globals.get("__name__", "").partition(".")[0] in OWN_CALLERS
        # Compiled code has no frame of its own. It would fill the array out of sight.
        is_compiled = dis.opname[caller.f_code.co_code[caller.f_lasti]] not in ("LOAD_ATTR", "LOAD_METHOD")
        if is_library or is_compiled or caller.f_code.co_name == "<module>" or active_tape.get() is None:
            return found
        return wraps(found)(lambda *args, **kwargs: _call(name, found, args, kwargs))


@contextmanager
def recording_numpy() -> Iterator[None]:
    with _one_at_a_time:
        before = np.__class__
        np.__class__ = _NumPyForReferences
        try:
            yield
        finally:
            np.__class__ = before


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _is_recorded(value: Any) -> bool:
    return isinstance(value, Recorded)


def _is_result(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _is_number_or_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | int | float | complex)


def _call(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], method: str = "") -> Any:
    """Make the call on plain arrays, and record it. `method` is that of a ufunc."""
    tape = active_tape.get()
    given_out = leaves(kwargs.get("out"), _is_array)
    args, kwargs = mapped((args, kwargs), _is_recorded, np.asarray)
    if tape is None or tape.is_paused:
        return function(*args, **kwargs)
    with tape.paused():
        if any(type(array) is not np.ndarray for array in leaves((args, kwargs), _is_array)):
            raise tape.refuse("it uses a masked array, a matrix or another subclass of ndarray")
        call = _Call(tape, name, function, method, args, kwargs)
        returned = function(*args, **kwargs)
        if call.changes_first:
            call.record_change()
            return returned
        if given_out:
            for number, target in enumerate(call.targets):
                tape.write(target, tape.cast(call.step_of(target, number), tape.dtype_name(target)))
            return given_out[0] if len(given_out) == 1 else tuple(given_out)
        numbers = iter(range(len(leaves(returned, _is_result))))
        return mapped(returned, _is_result, lambda result: call.recorded(result, next(numbers)))


class _Call:
    def __init__(self, tape: Tape, name: str, function: Any, method: str, args: Any, kwargs: dict[str, Any]) -> None:
        self.tape = tape
        self.name = name
        self.function = function
        self.method = method
        self.args = args
        self.kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        self.changes_first = (method or name) in CHANGING_FIRST
        self.targets = [args[0]] if self.changes_first else leaves(kwargs.get("out"), _is_array)
        for target in self.targets:
            tape.adopt(target)

    def recorded(self, result: Any, number: int) -> Any:
        """The result as the reference goes on with it."""
        tape = self.tape
        if result.dtype.kind in "OSUMm" or result.dtype.names:
            return result
        if isinstance(result, np.generic):
            if dtype_of(tape.dtype_name(result)).is_whole:
                tape.exits.append(self.step_of(np.asarray(result), number))
                return result
            tape.single_elements += 1
            if tape.single_elements > MAX_SINGLE_ELEMENTS:
                raise tape.refuse(f"it computes more than {MAX_SINGLE_ELEMENTS:,} single numbers")
            result = np.array(result)
            tape.define(result, self.step_of(result, number))
            return result.view(_Scalar)
        is_view = tape.knows(result) or any(np.may_share_memory(result, x) for x in leaves(self.args, _is_array))
        if not is_view:
            tape.define(result, self.step_of(result, number))
        elif self.name == "astype":
            tape.mark_cast(result)
        return result.view(Recorded)

    def record_change(self) -> None:
        tape = self.tape
        target = self.args[0]
        if self.name == "__setitem__" and not leaves(self.args[1], lambda item: isinstance(item, np.ndarray | list)):
            index = self.args[1] if isinstance(self.args[1], tuple) else (self.args[1],)
            window = target[index if any(item is ... for item in index) else (*index, ...)]
            if np.may_share_memory(window, target):
                tape.write(window, tape.cast(self._whole(self.args[2]), tape.dtype_name(target), "cast"))
                return
        tape.write(target, self.step_of(target, 0))

    def step_of(self, result: np.ndarray, number: int) -> Step:
        tape, name, method = self.tape, self.name, self.method
        if name == "astype":
            return tape.cast(tape.read(self.args[0]), tape.dtype_name(result), "cast")
        has_arrays = bool(leaves((self.args, self.kwargs), _is_array))
        if name in CONVERTING and _is_array(self.args[0]) and self.args[0].shape == result.shape:
            return tape.cast(tape.read(self.args[0]), tape.dtype_name(result), "cast")
        if name in MAKING_CONSTANTS or (name in CONVERTING and not has_arrays):
            return self._constant(result)
        if name in ("round", "around") or (name == "where" and len(self.args) == 3):
            return self._elementwise(result, number)
        if method in ("__call__", "outer") and name not in KINDS and not self.function.__self__.signature:
            return self._elementwise(result, number)
        if (name, method) == ("add", "reduce") and self.kwargs.get("where", True) is True and not self._has_initial():
            return tape.total("sum", self._whole(self.args[0]), self._axes(default=0), result)
        return self._other(result, number)

    def _elementwise(self, result: np.ndarray, number: int) -> Step:
        tape = self.tape
        name = TORCH_NAMES.get(self.name, self.name)
        dtype = tape.dtype_name(result)
        function = self.function if self.method != "outer" else self.function.__self__
        given = list(self.args)
        if self.method == "outer":
            given[0] = np.reshape(given[0], np.shape(given[0]) + (1,) * np.ndim(given[1]))
        elif name == "round":
            decimals = given[1] if len(given) > 1 else self.kwargs.get("decimals", 0)
            function = partial(np.round, decimals=decimals)
            name = "round_decimals" if decimals else name
            given = given[:1]
        positions = (0,) if name == "where" else ()
        operands = [self._whole(operand) for operand in given]
        working = dtype if not dtype_of(dtype).is_whole else _widest_float(given, operands)
        for place, operand in enumerate(operands):
            if place in positions:
                operands[place] = tape.cast(operand, "bool")
            elif working and not (name == "ldexp" and place):
                operands[place] = tape.operand_as(operand, working, is_number=not _is_array(given[place]))

        def run(*arrays: np.ndarray) -> np.ndarray:
            found = function(*arrays)
            found = found[number] if isinstance(found, tuple) else found
            return np.asarray(found).astype(result_type, copy=False) if result_type else found

        result_type = result.dtype if dtype_of(dtype).is_whole else None
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        step = tape.add("elementwise", name, operands, result, shape=shape, run=run, positions=positions)
        mask = self.kwargs.get("where", True)
        if mask is True:
            return step
        before = tape.read(self.targets[number]) if self.targets else tape.constant(np.zeros((), result.dtype))
        return tape.add("elementwise", "where", [self._whole(mask), step, before], result, run=np.where, positions=(0,))

    def _other(self, result: np.ndarray, number: int) -> Step:
        tape, name, method = self.tape, self.name, self.method
        kind = (
            REDUCTIONS.get((name, method), "opaque") if method in ("reduce", "accumulate", "reduceat", "at") else None
        )
        kind = kind or KINDS.get(name, "opaque")
        mode = self.args[2] if name == "pad" and len(self.args) > 2 else self.kwargs.get("mode", "constant")
        if name == "pad" and (mode not in COPYING_PADS or "reflect_type" in self.kwargs):
            kind = "opaque"
        args = list(self.args)
        data_places = range(len(args)) if kind in ("product", "opaque") else DATA_ARGUMENTS.get(name, (0,))
        if method == "at":
            data_places = DATA_ARGUMENTS["at"]
            args[2:] = [value if _is_array(value) else np.asarray(value) for value in args[2:]]
        operands: list[Step] = []
        positions = []
        dtype = "bool" if name.startswith("logical") else tape.dtype_name(result)
        for place, argument in enumerate([*args, self.kwargs]):
            for array in leaves(argument, _is_array):
                if place not in data_places:
                    positions.append(len(operands))
                converts = place in data_places and kind not in ("pick", "opaque")
                operands.append(tape.cast(tape.read(array), dtype) if converts else tape.read(array))
        run = self._runner(args, number)
        fields: dict[str, Any] = {"positions": tuple(positions)}
        if kind in ("scan", "running_product", "pick") or (kind == "extreme" and method == "reduce"):
            fields["axes"] = self._axes(default={"argmax": None, "argmin": None}.get(name, 0 if method else -1))
        if kind == "product":
            fields["terms"] = self._terms(run, operands)
        if not operands:
            return tape.constant(result.copy(), name="table")
        return tape.add(kind, method if kind == "running_product" else name, operands, result, run=run, **fields)

    def _runner(self, args: list[Any], number: int) -> Callable[..., np.ndarray]:
        function, changes_first = self.function, self.changes_first
        if self.name in CONVERTING:
            function, args = np.array, args[:1]
        kwargs = {key: value for key, value in self.kwargs.items() if key != "copy" and not _is_float_dtype(key, value)}
        template = Template((args, kwargs), _is_array)

        def run(*arrays: np.ndarray) -> np.ndarray:
            args, kwargs = template.filled([arrays[0].copy(), *arrays[1:]] if changes_first else arrays)
            returned = function(*args, **kwargs)
            return widened(np.asarray(args[0] if changes_first else leaves(returned, _is_result)[number]))

        return run

    def _constant(self, result: np.ndarray) -> Step:
        """The constant keeps the digits that it would have in float64."""
        tape, name = self.tape, self.name
        if name.startswith("empty"):
            result[...] = 0  # Otherwise two runs of the reference may differ.
        if name.startswith("full"):
            fill = self.args[1] if len(self.args) > 1 else self.kwargs["fill_value"]
            operand = tape.operand_as(self._whole(fill), tape.dtype_name(result), is_number=not _is_array(fill))
            return tape.add("move", name, [operand], result, run=partial(np.broadcast_to, shape=result.shape))
        if name.startswith(("zeros", "ones", "empty")):
            return tape.constant(np.array(name.startswith("ones"), result.dtype), result)
        values = result.copy()
        if is_float(result.dtype):
            args = [value for value in self.args if not isinstance(value, type | np.dtype | str)]
            values = self.function(*args, **self.kwargs | {"dtype": np.float64})
        is_same = _is_array(values) and values.shape == result.shape
        return tape.constant(values if is_same else result.copy(), result, MAKING_CONSTANTS.get(name, "number"))

    def _whole(self, value: Any) -> Step:
        """One step for an array, a number, or a nested list of them."""
        if _is_array(value):
            return self.tape.read(value)
        array = np.array(value)
        if not leaves(value, _is_array):
            return self.tape.constant(array)
        return _Call(self.tape, "array", np.array, "", (value,), {})._other(array, 0)

    def _axes(self, default: int | None) -> tuple[int, ...]:
        rank = np.ndim(self.args[0])
        place = 2 if self.name == "argpartition" else 1
        axis = self.args[place] if len(self.args) > place else self.kwargs.get("axis", default)
        axes = range(rank) if axis is None else np.ravel(axis).tolist()
        return tuple(sorted(axis % rank for axis in axes)) if rank else ()

    def _terms(self, run: Callable[..., np.ndarray], operands: list[Step]) -> int:
        if self.name == "matmul":
            return operands[0].shape[-1]
        if not prod(operand.size for operand in operands):
            return 0
        return int(run(*(np.ones(operand.shape, np.float32) for operand in operands)).max())

    def _has_initial(self) -> bool:
        return _is_number_or_array(self.kwargs.get("initial"))


def _is_float_dtype(key: str, value: Any) -> bool:
    return key == "dtype" and value is not None and not dtype_of(np.dtype(value)).is_whole


def _widest_float(given: list[Any], operands: list[Step]) -> str | None:
    """The type in which floats are compared. A Python number takes that of the arrays."""
    floats = [operand for operand in operands if not operand.type.is_whole]
    arrays = [operand for value, operand in zip(given, operands) if _is_result(value) and operand in floats]
    return max(arrays or floats, key=lambda operand: operand.type.bits).dtype if floats else None
