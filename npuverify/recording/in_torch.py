"""Recording what a reference does with torch. Each of its operations runs as it would anyway, and becomes steps."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from npuverify.core.arrays import to_numpy, widened
from npuverify.core.dtypes import dtype_of
from npuverify.recording import hollow
from npuverify.recording.fused import FORMULAS, reduced_axes
from npuverify.recording.in_numpy import Recorded
from npuverify.recording.steps import MOVING_KINDS, Kind, Step, by_name
from npuverify.recording.tape import ARITHMETIC, Tape, Template, leaves, mapped

# The kind of step for each of ATen's operations. Any other is broken down into these, or else it is opaque.
KINDS: dict[str, Kind] = by_name(
    elementwise="""
        add sub rsub mul div neg abs pow exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan
        asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erfinv hypot relu clamp clamp_min clamp_max
        hardtanh maximum minimum fmax fmin where masked_fill round floor ceil trunc sign sgn signbit floor_divide
        remainder fmod eq ne lt le gt ge isnan isinf isposinf isneginf logical_and logical_or logical_xor logical_not
        bitwise_and bitwise_or bitwise_xor bitwise_not
    """,
    move="""
        cat stack index _unsafe_index index_select gather take embedding masked_select flip roll repeat tril triu
        index_copy index_fill index_put _unsafe_index_put _index_put_impl scatter masked_scatter slice_scatter
        select_scatter diagonal_scatter slice_backward select_backward diagonal_backward diag_embed constant_pad_nd
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d im2col
        upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
        _upsample_nearest_exact3d pixel_shuffle pixel_unshuffle channel_shuffle fill
    """,
    cast="_to_copy clone lift_fresh_copy",
    constant="""
        empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros zero ones
        ones_like new_ones full full_like new_full scalar_tensor eye arange linspace logspace
    """,
    sum="sum mean",
    scan="cumsum",
    running_product="prod cumprod",
    product="mm bmm mv dot _int_mm convolution convolution_backward",
    scatter_sum="""
        index_add scatter_add embedding_dense_backward col2im unfold_backward max_pool2d_with_indices_backward
        max_pool3d_with_indices_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward reflection_pad1d_backward
        reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward
        replication_pad3d_backward
    """,
    window_mean="""
        avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward
        _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    """,
    resample="""
        upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d grid_sampler_2d grid_sampler_3d
    """,
    extreme="""
        amax amin max min sort topk kthvalue median nanmedian cummax cummin any all max_pool2d_with_indices
        max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    """,
    pick="argmax argmin",
)
POSITIONS = ("index", "indices", "mask", "condition", "grid")
NUMBERS = ("self", "other", "exponent", "min", "max", "min_val", "max_val", "value")  # operands that may be no tensor
NEAREST = 1  # the code of that mode of grid_sample
CASTING_METHODS = ("to", "half", "bfloat16", "type", "type_as")
MAKING_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
# These read a tensor's memory, and reach no operation of ATen on the way.
LOOKING_METHODS = frozenset(
    {"numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__deepcopy__", "__reduce_ex__"}
)
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
LEAST_SLOW_PRODUCTS = 1 << 24  # A CPU multiplies 16-bit matrices up to 50 times slower than float32 ones.
ROUNDS_INSIDE = 1.1  # A fused call whose error is this many times that of one rounding has rounded on the way.
SAMPLED_ELEMENTS = 1 << 14  # So many show whether a formula gives what torch gives.
AGREEMENT = 0.1  # of the largest result. A formula that is further from torch's own result is not the same one.


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """The settings around a call must not reach the reference."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def recording_torch(tape: Tape) -> Iterator[None]:
    with on_the_cpu(), _Methods(tape), _Operations(tape):
        yield


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.


class InFloat64(_Mode):
    """It makes every float a float64, for a reference that cannot be recorded."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.is_view or op._schema.is_mutable:
            return op(*args, **(kwargs or {}))
        args, kwargs = mapped((args, kwargs or {}), lambda item: isinstance(item, Tensor | torch.dtype), _wide)
        return op(*args, **kwargs)


class _Methods(TorchFunctionMode):
    """This sees the few calls that reach no operation of ATen."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tape = self.tape
        name = getattr(function, "__name__", "")
        if (name in LOOKING_METHODS or name in MAKING_FROM_DATA) and tape.has_hollow_memory and not tape.is_paused:
            with tape.paused():
                hollow.fill(tape, tensors_in(args))
        result = function(*args, **(kwargs or {}))
        if tape.is_paused or not args:
            return result
        if name == "numpy":
            return result.view(Recorded)
        with tape.paused():
            if name in ("tolist", "__array__"):
                tape.exits.append(tape.read(args[0]))
            elif name in CASTING_METHODS and result is args[0] and _names_a_dtype(name, args, kwargs):
                tape.mark_cast(result)
            elif name in MAKING_FROM_DATA and result.is_floating_point() and _are_numbers(args[-1]):
                tape.define(result, tape.constant(np.array(args[-1], np.float64), result))
        return result


class _Operations(_Mode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.open: list[Any] = []  # the operations that are being broken down
        self.least_hollow_size = hollow.least_hollow_size(tape)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.tape.is_paused:
            return op(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            if _is_composite(op):  # Inside a decomposition these arrive whole, and `contiguous` claims to be a view.
                with self:
                    return op._op_dk(COMPOSITE, *args, **kwargs)
            if op.namespace == "prims":
                with self:
                    return op.impl_aten(*args, **kwargs)
            if op.is_view or op.overloadpacket.__name__ == "_unsafe_view":
                return op(*args, **kwargs)
            arguments = _named(op, args, kwargs)
            operands = tensors_in(arguments)
            for tensor in operands:
                if tensor.layout != torch.strided or not tensor.is_cpu or tensor.is_quantized:
                    raise self.tape.refuse("it uses a tensor that is not a dense one in main memory")
            return self._change(op, arguments) if _is_mutable(op) else self._compute(op, arguments, operands)

    def _compute(self, op: Any, arguments: dict[str, Any], operands: list[Tensor]) -> Any:
        tape = self.tape
        name = op.overloadpacket.__name__
        kind = _kind_of(op, arguments)
        formula = None if kind or not all(x.numel() for x in operands[:1]) else self._formula_of(op)
        # A batch norm changes its running statistics without saying so, and must do that once.
        running = {key: value for key, value in arguments.items() if key.startswith("running_") and formula}
        with tape.paused():
            is_hollow = self._stays_hollow(op, operands)
            if is_hollow:
                miniature = hollow.Miniature(arguments, tape)
                result = miniature.at_full_size(_invoke(op, miniature.arguments))
            else:
                hollow.fill(tape, operands)
                result = _own_result(op, arguments | mapped(running, _is_tensor, torch.clone) if running else arguments)
        results = tensors_in(result)
        if not results:
            with tape.paused():
                tape.exits += [self._read(tensor) for tensor in operands]
            return result
        steps = self._broken_down(op, formula, arguments, results) if formula else [None] * len(results)
        with tape.paused():
            for number, (tensor, step) in enumerate(zip(results, steps)):
                if tape.knows(tensor) or (torch.Tag.nondeterministic_seeded in op.tags and step is None):
                    continue  # Random numbers are a table from outside.
                if kind == "constant" and "empty" in name:
                    tensor.zero_()  # Otherwise two runs of the reference may differ.
                if tensor.numel():
                    tape.define(tensor, step or self._step(op, kind, arguments, tensor, number))
                    if is_hollow:
                        tape.mark_hollow(tensor)
        return result

    def _stays_hollow(self, op: Any, operands: list[Tensor]) -> bool:
        if not all(map(hollow.may_be_hollow, [*self.open, op])):
            return False
        least = hollow.LEAST_IN_A_FORMULA if self.open else self.least_hollow_size
        if hollow.largest_size(op, operands) < least and not any(map(self.tape.is_hollow, operands)):
            return False
        return all(tensor.numel() and not tensor.is_complex() for tensor in operands)

    def _formula_of(self, op: Any) -> Callable[..., Any] | None:
        if op in self.open or op.namespace != "aten":
            return None
        if op.overloadpacket.__name__ in FORMULAS:
            return lambda arguments: FORMULAS[op.overloadpacket.__name__](arguments, self._as_shift)
        if op in decomposition_table and torch.Tag.nondeterministic_seeded not in op.tags:
            return lambda arguments: _invoke(op, arguments, decomposition_table[op])
        return None

    def _broken_down(self, op: Any, formula: Any, arguments: dict[str, Any], results: list[Tensor]) -> list[Any]:
        """A step for each result of a fused call, from its formula in float32. None where that gives something else."""
        tape = self.tape
        first_step = len(tape.steps)
        was_in_library, tape.is_in_library = tape.is_in_library, True
        self.open.append(op)
        try:
            with self:
                twins = tensors_in(formula(_in_float32(arguments)))
        except (RuntimeError, TypeError, ValueError, AssertionError):
            if op.overloadpacket.__name__ in FORMULAS:
                raise
            twins = []  # torch's own decompositions refuse some arguments.
        finally:
            self.open.pop()
            tape.is_in_library = was_in_library
        if len(twins) != len(results):
            return [None] * len(results)
        inner = tape.steps[first_step:]
        with tape.paused():
            samples = zip(results, twins)
            if any(map(tape.is_hollow, [*results, *twins])):
                small = hollow.Miniature(arguments, tape).arguments
                samples = zip(tensors_in(_invoke(op, small)), tensors_in(formula(_in_float32(small))))
            pairs = [pair if _agree(*pair) else None for pair in samples]
            steps = [
                pair and tape.cast(self._read(twin), tape.dtype_name(result))
                for pair, result, twin in zip(pairs, results, twins)
            ]
            narrow = next((pair[0] for pair in pairs if pair and _has_rounded_inside(*pair)), None)
        # Where there is a product, the rounding of its operands is what torch's kernel adds.
        if narrow is not None and all(step.kind != "product" for step in inner):
            for step in inner:
                if step.dtype == "float32" and step.kind not in ("constant", "cast", *MOVING_KINDS):
                    step.dtype = tape.dtype_name(narrow)
        return steps

    def _as_shift(self, tensor: Tensor) -> Tensor:
        if not self.tape.is_paused:
            with self.tape.paused():
                self.tape.write(tensor, self.tape.add("shift", "shift", [self._read(tensor)], tensor))
        return tensor

    def _change(self, op: Any, arguments: dict[str, Any]) -> Any:
        """An operation in place, or with `out`, is its plain form and then a write."""
        tape = self.tape
        if torch.Tag.inplace_view in op.tags and not op.overloadpacket.__name__.startswith("resize"):
            return _invoke(op, arguments)
        changed = [one.name for one in op._schema.arguments if one.alias_info and one.alias_info.is_write]
        targets = tensors_in([arguments[name] for name in changed])
        is_copy = op is torch.ops.aten.copy_.default
        plain = None if torch.Tag.inplace_view in op.tags else _plain_form(op)
        if not is_copy and plain is None:
            return self._change_unseen(op, arguments, targets)
        with self:
            names = [] if is_copy or plain is None else [parameter.name for parameter in plain._schema.arguments]
            sources = arguments["src"] if is_copy else _invoke(plain, {name: arguments.get(name) for name in names})
        with tape.paused():
            for target, source in zip(targets, tensors_in(sources), strict=True):
                step = tape.cast(self._read(source), tape.dtype_name(target), "cast" if is_copy else "convert")
                if changed == ["self"]:
                    _check_fits(source, target, is_copy=is_copy)
                elif target.shape != source.shape:
                    target.resize_(source.shape)
                tape.adopt(target)
                if not tape.is_hollow(target):
                    hollow.fill(tape, [source])
                    target.copy_(source)
                tape.write(target, step)
        returned = [arguments[name] for name in changed]
        return None if not op._schema.returns else returned[0] if len(returned) == 1 else tuple(returned)

    def _change_unseen(self, op: Any, arguments: dict[str, Any], targets: list[Tensor]) -> Any:
        tape = self.tape
        with tape.paused():
            if op.overloadpacket.__name__.startswith("resize"):
                if tape.knows(targets[0]):
                    raise tape.refuse("it resizes a tensor in place")
                return _invoke(op, arguments)
            for target in targets:
                tape.adopt(target)
            given = tensors_in(arguments)
            hollow.fill(tape, given)
            operands = [self._read(tensor) for tensor in given]
            result = _invoke(op, arguments)
            for number, tensor in enumerate([*targets, *(x for x in tensors_in(result) if not tape.knows(x))]):
                if torch.Tag.nondeterministic_seeded in op.tags or number >= len(targets):
                    step = tape.constant(to_numpy(tensor).copy(), tensor, "table")
                else:
                    place = next(place for place, other in enumerate(given) if other is tensor)
                    run = _opaque_runner(op, arguments, partial(_changed_operand, place))
                    step = tape.add("opaque", op.overloadpacket.__name__, operands, tensor, run=run)
                (tape.write if number < len(targets) else tape.define)(tensor, step)
        return result

    # One step for one result

    def _step(self, op: Any, kind: Kind | None, arguments: dict[str, Any], result: Tensor, number: int) -> Step:
        tape = self.tape
        name = op.overloadpacket.__name__
        dtype = tape.dtype_name(result)
        if kind == "cast":
            operand = self._read(arguments["self"])
            return tape.cast(operand, dtype, "convert" if operand.dtype == dtype else "cast")
        if kind == "constant":
            return self._constant(op, arguments, result)
        if kind == "sum":
            terms = arguments["self"]
            return tape.total(name, self._read(terms), tuple(reduced_axes(terms, arguments.get("dim"))), result)
        is_series = "gamma" in name or name.startswith("special_")  # These are less exact than an instruction.
        if kind == "elementwise" or (kind is None and torch.Tag.pointwise in op.tags and not is_series):
            return self._elementwise(op, arguments, result, number)
        if name == "convolution_backward":
            return self._convolution_gradient(op, arguments, result, number)
        if kind is None:
            operands = [self._read(tensor) for tensor in tensors_in(arguments)]
            if not operands:
                return tape.constant(to_numpy(result).copy(), result, "table")
            run = _opaque_runner(op, arguments, lambda returned, _: tensors_in(returned)[number])
            return tape.add("opaque", name, operands, result, run=run)
        if kind == "extreme" and number == 1:
            kind = "pick"
        return self._from_table(op, kind, arguments, result, number)

    def _from_table(self, op: Any, kind: Kind, arguments: dict[str, Any], result: Tensor, number: int) -> Step:
        tape = self.tape
        name = op.overloadpacket.__name__
        dtype = tape.dtype_name(result)
        operands: list[Step] = []
        positions = []
        for key, argument in arguments.items():
            # The other operands of a gradient only give a shape.
            is_position = key in POSITIONS or ("grad_output" in arguments and key != "grad_output")
            for tensor in tensors_in(argument):
                if is_position:
                    positions.append(len(operands))
                operand = self._read(tensor)
                keeps_dtype = is_position or kind == "pick" or name == "_int_mm"
                operands.append(operand if keeps_dtype else tape.cast(operand, dtype))
        fields: dict[str, Any] = {"positions": tuple(positions), "run": _runner(op, arguments, number)}
        first = tensors_in(arguments)[0]
        if kind in ("scan", "running_product", "pick", "extreme") and "pool" not in name and name[:4] != "cumm":
            fields["axes"] = tuple(reduced_axes(first, arguments.get("dim")))
            fields["is_unordered"] = arguments.get("sorted") is False
        if name == "cat":
            fields["axes"] = (arguments["dim"] % result.dim(),)
        if kind == "product":
            fields["terms"] = _convolution_terms(arguments) if name == "convolution" else first.shape[-1]
            if name != "convolution" and result.is_floating_point():
                name, fields["run"] = "matmul", np.matmul
        if kind == "window_mean":
            fields["terms"] = _window_size(name, arguments, first, result)
        if kind == "resample":
            fields["run"] = _Resampler(op, arguments)
        name = {"prod": "reduce", "cumprod": "accumulate"}.get(name, name)
        return tape.add(kind, name, operands, result, **fields)

    def _elementwise(self, op: Any, arguments: dict[str, Any], result: Tensor, number: int) -> Step:
        tape = self.tape
        name = op.overloadpacket.__name__
        dtype = tape.dtype_name(result)
        keys = [key for key, value in arguments.items() if _is_tensor(value) or (key in NUMBERS and _is_number(value))]
        values = [arguments[key] for key in keys if key not in POSITIONS]
        floats = [value for value in values if _is_tensor(value) and value.is_floating_point()]
        working = dtype if not dtype_of(dtype).is_whole else None
        if working is None and floats:
            working = tape.dtype_name(max(floats, key=lambda tensor: (tensor.dim() > 0, tensor.itemsize)))
        operands = []
        for key in keys:
            value = arguments[key]
            operand = self._read(value) if _is_tensor(value) else tape.constant(value)
            if working and key not in POSITIONS:
                # torch keeps a factor or a divisor in float32, and gives any other number the tensor's dtype.
                keeps_digits = name in ("mul", "div") and not operand.shape and dtype_of(working).bits < 32
                operand = tape.operand_as(operand, "float32" if keeps_digits else working, is_number=_is_number(value))
            operands.append(operand)
        if arguments.get("rounding_mode"):
            name = "floor_divide"
        elif name.removeprefix("r") in ARITHMETIC and result.is_floating_point():
            first, second = reversed(operands) if name == "rsub" else operands
            if arguments.get("alpha", 1) != 1:
                alpha = tape.constant(float(arguments["alpha"]), dtype=dtype)
                second = tape.arithmetic("mul", second, alpha, "float64" if dtype == "float64" else "float32")
            return tape.arithmetic(name.removeprefix("r"), first, second, dtype)
        if name in ("where", "masked_fill"):
            ordered = operands if name == "where" else [operands[1], operands[2], operands[0]]
            ordered[1:] = [tape.cast(operand, dtype) for operand in ordered[1:]]
            return tape.add("elementwise", "where", ordered, result, run=np.where, positions=(0,))
        constants = {key: value for key, value in arguments.items() if key not in keys}
        is_number = [_is_number(arguments[key]) for key in keys]

        def run(*arrays: np.ndarray) -> np.ndarray:
            given = {key: x.item() if flag else as_tensor(x) for key, x, flag in zip(keys, arrays, is_number)}
            return _as_array(tensors_in(_invoke(op, constants | given))[number])

        name = {"max": "maximum", "min": "minimum"}.get(name, name) + "_decimals" * bool(arguments.get("decimals"))
        return tape.add("elementwise", name, operands, result, run=run)

    def _constant(self, op: Any, arguments: dict[str, Any], result: Tensor) -> Step:
        """The constant keeps the digits that it would have in float64."""
        name = op.overloadpacket.__name__
        if name in ("arange", "linspace", "logspace", "eye"):
            wide = _invoke(op, arguments | {"dtype": torch.float64}) if result.is_floating_point() else result
            values = to_numpy(wide if wide.shape == result.shape else result).copy()
            return self.tape.constant(values, result, "number" if name == "eye" else "range")
        fill = arguments.get("fill_value", arguments.get("s", "ones" in name))
        if result.is_floating_point():
            return self.tape.constant(np.float64(fill), result)
        return self.tape.constant(to_numpy(result[(0,) * result.dim()]).copy(), result)

    def _convolution_gradient(self, op: Any, arguments: dict[str, Any], result: Tensor, number: int) -> Step:
        gradient = arguments["grad_output"]
        weight = arguments["weight"]
        wanted = [place for place in range(3) if arguments["output_mask"][place]]
        place = number if len(wanted) <= number or len(tensors_in(_invoke(op, arguments))) == 3 else wanted[number]
        if place == 2:
            return self.tape.total("sum", self._read(gradient), (0, *range(2, gradient.dim())), result)
        other, unused = ("weight", "input") if place == 0 else ("input", "weight")
        unused_shape = arguments[unused].shape
        fixed = {key: value for key, value in arguments.items() if not _is_tensor(value)}
        fixed["output_mask"] = [place == 0, place == 1, False]

        def run(upstream: np.ndarray, factor: np.ndarray) -> np.ndarray:
            tensors = {"grad_output": as_tensor(upstream), other: as_tensor(factor)}
            return _as_array(_invoke(op, fixed | tensors | {unused: tensors[other].new_zeros(unused_shape)})[place])

        terms = gradient.numel() // gradient.shape[1]
        if place == 0:
            terms = weight[0, 0].numel() * gradient.shape[1] // arguments["groups"]
        operands = [self._read(gradient), self._read(arguments[other])]
        return self.tape.add("product", "convolution_backward", operands, result, run=run, terms=terms)

    def _read(self, tensor: Tensor) -> Step:
        """torch conjugates and negates a view lazily, so its memory does not show that."""
        tape = self.tape
        if tensor._is_zerotensor():
            return tape.constant(0.0, tensor)
        step = tape.read(tensor)
        if tensor.is_conj() and tape.knows(tensor):
            step = tape.add("opaque", "complex numbers", [step], step, run=np.conj)
        if tensor.is_neg() and tape.knows(tensor):
            step = tape.add("elementwise", "neg", [step], step, run=np.negative)
        return step


class _Resampler:
    """An interpolation. `spread` does it with weights that are never negative, and never faded by the zeros outside."""

    def __init__(self, op: Any, arguments: dict[str, Any]) -> None:
        self._run = _runner(op, arguments, 0)
        self.is_cubic = "cubic" in op.name() or bool(arguments.get("interpolation_mode"))
        if "grid" in arguments:
            arguments = arguments | {"interpolation_mode": 0, "padding_mode": arguments["padding_mode"] or 1}
        elif self.is_cubic:
            op = torch.ops.aten.upsample_bilinear2d.default
        self.spread = _runner(op, arguments, 0)

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        return self._run(*arrays)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex)


def _are_numbers(data: Any) -> bool:
    return all(map(_are_numbers, data)) if isinstance(data, list | tuple) else type(data) in (int, float)


def _names_a_dtype(name: str, args: Any, kwargs: Any) -> bool:
    return name != "to" or bool(leaves((args[1:], kwargs or {}), lambda item: isinstance(item, torch.dtype | Tensor)))


def tensors_in(value: Any) -> list[Tensor]:
    return leaves(value, _is_tensor)


def as_tensor(array: np.ndarray) -> Tensor:
    is_shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())


def _as_array(tensor: Tensor) -> np.ndarray:
    is_plain = tensor.dtype is torch.float64 and not tensor.is_neg()
    return tensor.numpy() if is_plain else widened(to_numpy(tensor))


def _wide(value: Any) -> Any:
    """A tensor or a dtype in 64-bit floats. A cast to 8 bits stays, since it is part of the formula."""
    if isinstance(value, Tensor):
        return value.to(_wide(torch.float32 if value.is_floating_point() else value.dtype))
    if value.is_floating_point and value.itemsize > 1:
        return torch.float64
    return torch.complex128 if value.is_complex else value


def _in_float32(arguments: dict[str, Any]) -> dict[str, Any]:
    """Running statistics stay the tensors that they are, since they are changed in place."""

    def is_narrow(item: Any) -> bool:
        dtype = item.dtype if isinstance(item, Tensor) else item
        return isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype.itemsize < 4

    def widen(item: Any) -> Any:
        return item.float() if isinstance(item, Tensor) else torch.float32

    return {
        key: value if key.startswith("running_") else mapped(value, is_narrow, widen)
        for key, value in arguments.items()
    }


def _kind_of(op: Any, arguments: Mapping[str, Any]) -> Kind | None:
    """A few operations do quite different things, by their arguments."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or (name == "convolution" and arguments["bias"] is not None):
        return None
    if name in ("max", "min") and "other" in arguments:
        return "elementwise"
    if arguments.get("accumulate") or arguments.get("reduce") in ("add", "sum"):
        adds_tensors = name in ("scatter", "scatter_reduce") or "index_put" in name
        return "scatter_sum" if adds_tensors and "value" not in arguments else None
    if arguments.get("reduce") in ("amax", "amin"):
        return "extreme"
    is_weighted = name == "index_add" and arguments["alpha"] != 1
    if is_weighted or arguments.get("reduce") or (arguments.get("scale_grad_by_freq") and name != "embedding"):
        return None
    if arguments.get("interpolation_mode") == NEAREST or (
        KINDS.get(name) == "constant" and _is_tensor(arguments.get("start", arguments.get("end")))
    ):
        return None
    return KINDS.get(name)


def _own_result(op: Any, arguments: dict[str, Any]) -> Any:
    """torch adds the products of 16-bit matrices in float32, so a large one is given to its float32 kernel."""
    if op.overloadpacket.__name__ in hollow.PRODUCTS:
        *_, left, right = tensors = tensors_in(arguments)
        is_narrow = {tensor.dtype for tensor in tensors} in ({torch.float16}, {torch.bfloat16})
        if is_narrow and left.numel() * right.shape[-1] >= LEAST_SLOW_PRODUCTS:
            return _invoke(op, mapped(arguments, _is_tensor, Tensor.float)).to(left.dtype)
    return _invoke(op, arguments)


def _runner(op: Any, arguments: dict[str, Any], number: int) -> Callable[..., np.ndarray]:
    template = Template(mapped(arguments, lambda item: isinstance(item, torch.dtype), _wide), _is_tensor)

    def run(*arrays: np.ndarray) -> np.ndarray:
        return _as_array(tensors_in(_invoke(op, template.filled([as_tensor(array) for array in arrays])))[number])

    return run


def _opaque_runner(op: Any, arguments: dict[str, Any], choose: Callable[[Any, list[Tensor]], Tensor]) -> Any:
    """The operands are copied, since the operation may change them. A custom one may take only its own dtypes."""
    own = Template(arguments, _is_tensor)
    wide = Template(mapped(arguments, lambda item: isinstance(item, torch.dtype), _wide), _is_tensor)
    dtypes = [tensor.dtype for tensor in tensors_in(arguments)]

    def run(*arrays: np.ndarray) -> np.ndarray:
        tensors = [torch.from_numpy(np.array(array)) for array in arrays]
        try:
            return _as_array(choose(_invoke(op, wide.filled(tensors)), tensors))
        except RuntimeError:
            tensors = [torch.from_numpy(np.array(array)).to(dtype) for array, dtype in zip(arrays, dtypes)]
            return _as_array(choose(_invoke(op, own.filled(tensors)), tensors))

    return run


def _changed_operand(place: int, returned: Any, operands: list[Tensor]) -> Tensor:
    return operands[place]


def _agree(result: Tensor, twin: Tensor) -> bool:
    if result.shape != twin.shape or result.is_floating_point() != twin.is_floating_point():
        return False
    if not result.is_floating_point() or not result.numel():
        return result.is_complex() or torch.equal(result, twin)
    result, twin = _sample(result), _sample(twin)
    own, other = result.to(twin.dtype), twin.to(result.dtype).to(twin.dtype)
    largest = own.nan_to_num(0, 0, 0).abs().amax().item()
    return bool(torch.isclose(own, other, rtol=0, atol=AGREEMENT * max(largest, 1e-3), equal_nan=True).all())


def _has_rounded_inside(result: Tensor, twin: Tensor) -> bool:
    if not result.is_floating_point() or result.itemsize != 2:
        return False
    result, twin = _sample(result), _sample(twin)
    errors = [(values.float() - twin).nan_to_num_(0, 0, 0).norm() for values in (result, twin.to(result.dtype))]
    return bool(errors[0] > ROUNDS_INSIDE * errors[1])


def _sample(tensor: Tensor) -> Tensor:
    """An odd stride meets every lane of a vector."""
    return tensor.reshape(-1)[:: tensor.numel() // SAMPLED_ELEMENTS | 1]


def _check_fits(source: Tensor, target: Tensor, *, is_copy: bool) -> None:
    """The checks that the operation in place would have made."""
    if not is_copy and not torch.can_cast(source.dtype, target.dtype):
        raise RuntimeError(f"a result of type {source.dtype} cannot be written in place to one of {target.dtype}")


def _convolution_terms(arguments: Mapping[str, Any]) -> int:
    shape = arguments["weight"].shape
    return prod(shape[2:]) * (shape[0] // arguments["groups"] if arguments["transposed"] else shape[1])


def _window_size(name: str, arguments: Mapping[str, Any], operand: Tensor, result: Tensor) -> int:
    axes = 3 if "3d" in name else 2
    if "kernel_size" in arguments:
        sizes = arguments["kernel_size"]
        return int(prod(sizes) if len(sizes) == axes else sizes[0] ** axes)
    return int(prod(old // max(1, new) + 2 for old, new in zip(operand.shape[-axes:], result.shape[-axes:])))


def _named(op: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by their names in the operation's schema, with the defaults filled in."""
    parameters = _parameters(op)
    named = {name: value for (name, _, _), value in zip(parameters, args)}
    return named | {name: kwargs.get(name, default) for name, _, default in parameters[len(args) :]}


def _invoke(op: Any, arguments: Mapping[str, Any], implementation: Any = None) -> Any:
    args = []
    kwargs = {}
    for name, is_keyword, default in _parameters(op):
        value = arguments[name]
        if not is_keyword:
            args.append(value)
        elif type(value) is not type(default) or value != default:  # A schema gives a default layout as a bare number.
            kwargs[name] = value
    return (implementation or op)(*args, **kwargs)


@cache
def _parameters(op: Any) -> list[tuple[str, bool, Any]]:
    return [
        (one.name, one.kwarg_only, one.default_value if one.has_default_value() else ...)
        for one in op._schema.arguments
    ]


@cache
def _is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


@cache
def _is_composite(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE))


@cache
def _plain_form(op: Any) -> Any:
    """The overload that takes the same operands and returns its results."""
    name = op.overloadpacket.__name__
    plain_name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, plain_name, None)
    if packet is None or op.namespace != "aten":
        return None
    for overload in packet.overloads():
        candidate = getattr(packet, overload)
        if not candidate._schema.is_mutable and _operand_types(candidate) == _operand_types(op):
            return candidate
    return None


def _operand_types(op: Any) -> list[tuple[str, str]]:
    return [(parameter.name, str(parameter.type)) for parameter in op._schema.arguments if not parameter.is_out]
