"""The changes that are worth trying on an example, the most telling first."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from math import isfinite
from typing import Any, get_args

import numpy as np

from npuverify.cases.model import Case
from npuverify.cases.staging import View, can_be_a_view, strides_in_order
from npuverify.core.errors import InputError
from npuverify.explore.axes import Axis, forms_of, with_forms
from npuverify.explore.cover import cover
from npuverify.hunting.example import Change, Example, FunctionExample, resized
from npuverify.hunting.probe import are_same
from npuverify.operators.function.calling import signature_of
from npuverify.operators.function.libraries import innermost
from npuverify.operators.function.wrappers import UPSTREAM
from npuverify.tiling.platforms import BLOCK_BYTES, Device

FLOATS = ("float16", "bfloat16", "float32")
INDICES = {"int32": "int64", "int64": "int32"}
WORDS = (("mean", "sum", "none"), ("none", "tanh"))  # values of the same option in torch's own functions
MAX_THRESHOLDS = 3
MAX_WORDS = 8

GUARDS = Change(
    trigger="memory",
    target="guards",
    text="poison lies around the tensors",
    edit=lambda case: replace(case, staging=replace(case.staging, guards=True)),
)


def changes_for(example: Example) -> list[Change]:
    """Each axis and input gets its first change before any gets its second."""
    lists: list[Sequence[Change]] = [_sizes(example, axis) for axis in example.axes]
    lists += [list(_views(example, name)) for name in example.inputs if name not in example.fixed]
    lists.append(list(_dtypes(example)))
    if isinstance(example, FunctionExample):
        lists += [list(_values(example, name)) for name in example.inputs if name not in example.fixed]
        lists += [[change] for change in (*_attributes(example), *_absences(example))]
    else:
        lists += [list(_branches(example)), *([change] for change in _modes(example))]
    return [change for change in dict.fromkeys(chain(*zip_longest(*lists))) if change]


def _sizes(example: Example, axis: Axis) -> list[Change]:
    """Long sizes ascend, so that a slow kernel shows itself before the longest."""
    own = axis.size_in(example.case)
    if axis.is_attribute:
        sizes = [own + 1, 1, 2 * own, own - 1]
    elif axis.is_joint:
        sizes = [37, 1, 256]
    else:
        device = Device.of(example.case.platform, example.case.tiling)
        block = BLOCK_BYTES // 2  # in elements of 16 bits
        buffer = device.ub_bytes // 4  # in float32
        sizes = [2 * block + 5, 1, 5, device.cores + 1, 2 * block + block // 2, own + 1, 2, 129, 1025]
        sizes += [block + 1, 4 * device.cores + 2, 2048, 8192 + 3 * block + 1, 256, 3 * block, 5 * 4096]
        sizes += [own - 1, 3, buffer + 3, 255, 2**16 + 7 * block + 5, block]
        for split in example.case.split or ():
            cores, tile = (one if isinstance(one, int) else 1 for one in (split.cores, split.tile or split.inner))
            sizes[3:3] = [cores * tile + 1, cores - 1, 2 * cores * tile, tile + 1]
    return [resized(axis, size) for size in map(axis.nearest, sizes) if size not in (0, own)]


def _sliced(shape: tuple[int, ...]) -> View:
    return View(strides_in_order((*shape[:-1], 2 * shape[-1])))


def _every_other(shape: tuple[int, ...]) -> View:
    return View(tuple(2 * stride for stride in strides_in_order(shape)))


def _transposed(first: int, shape: tuple[int, ...]) -> View:
    order = [*range(first), first + 1, first, *range(first + 2, len(shape))]
    strides = strides_in_order(tuple(shape[axis] for axis in order))
    return View(tuple(strides[axis] for axis in order))


def _expanded(shape: tuple[int, ...]) -> View:
    return View((0, *strides_in_order(shape)[1:]))


def _shifted(shape: tuple[int, ...]) -> View:
    return View(strides_in_order(shape), 3)


def _views(example: Example, name: str) -> Iterator[Change]:
    spec = example.case.input_specs[name]
    rank = len(spec.shape)
    if not can_be_a_view(spec) or not rank:
        return
    views: dict[str, Any] = {"is a slice of longer rows": _sliced} if rank > 1 else {}
    views |= {f"has axes {axis} and {axis + 1} transposed": partial(_transposed, axis) for axis in range(rank - 1)}
    views |= {"is every other element of its storage": _every_other, "starts 3 elements into its storage": _shifted}
    if isinstance(example, FunctionExample) and _may_have_equal_rows(example, name):
        views["is expanded along axis 0"] = _expanded
    for text, view in views.items():
        yield Change(trigger="layout", target=name, text=f"{name} {text}", view=view)


def _may_have_equal_rows(example: FunctionExample, name: str) -> bool:
    data = example.data[name]
    is_free = data.is_continuous and not data.structures and not example.case.prepare
    return is_free and name not in example.written and not example.probe.has_ties()


def _dtypes(example: Example) -> Iterator[Change]:
    case = example.case
    if "dtype" in example.fixed:
        return
    held = {spec.dtype for name, spec in case.input_specs.items() if name in example.fixed}
    pairs = [(case.dtype, dtype) for dtype in case.operator.dtypes]
    if isinstance(example, FunctionExample):
        present = {spec.dtype for spec in case.input_specs.values()}
        narrowest = next((dtype for dtype in FLOATS if dtype in present), None)
        pairs = [(narrowest, dtype) for dtype in FLOATS] if narrowest else []
        steering = {case.input_specs[name].dtype for name in (*example.bounded, *example.ties.partitions)}
        pairs += [pair for pair in INDICES.items() if pair[0] in steering]
    for old, new in pairs:
        if old != new and old not in held:
            target = "the dtype of indices" if old in INDICES else "the dtype"
            yield Change(
                trigger="arguments", target=target, text=f"{target} is {new}", edit=partial(_retyped, old, new)
            )


def _retyped(old: str, new: str, case: Case) -> Case:
    forms = {name: replace(form, dtype=new) for name, form in forms_of(case).items() if form.dtype == old}
    outputs = {name: form._replace(dtype=new) if form.dtype == old else form for name, form in case.outputs.items()}
    return replace(with_forms(case, forms), outputs=outputs, dtype=new if case.dtype == old else case.dtype)


def _values(example: FunctionExample, name: str) -> Iterator[Change]:
    probe = example.probe
    ways = {}
    if name in example.ties.partitions:
        ways = {"empty groups": "has empty groups", "one group": "puts all rows in one group"}
    elif found := example.bounded.get(name):
        ways = {str(sentinel): f"holds {sentinel}" for sentinel in found.sentinels}
        ways |= {"repeats": "repeats a few values"} if found.may_repeat and not found.is_permutation else {}
        ways |= {"extremes": "holds its least and largest values"} if found.distinct != "rows" else {}
    for way, text in ways.items():
        yield Change(trigger="values", target=name, text=f"{name} {text}", way=way)
    numbers = [number for _, number in probe.thresholds(name, is_direct=False) if 0 < abs(number) < 1e4]
    alterations = example.data[name].alterations(
        allows_ties=not probe.has_ties(),
        is_logit=probe.is_logit(name),
        thresholds=list(dict.fromkeys(numbers))[:MAX_THRESHOLDS],
    )
    for text, alter in alterations.items():
        yield Change(trigger="values", target=name, text=f"{name} {text}", alter=alter)


def _parameters(example: Example) -> dict[str, inspect.Parameter]:
    signature = signature_of(example.case.operator.made_from)
    return dict(signature.parameters) if signature else {}


def _attributes(example: FunctionExample) -> Iterator[Change]:
    """Only values that the reference takes and heeds. Another may be a hint to the kernel, with rules of its own."""
    case = example.case
    parameters = _parameters(example)
    defaults = {name: one.default for name, one in parameters.items() if isinstance(one.default, bool | float)}
    for name, value in (defaults | dict(case.attrs)).items():
        if name in example.fixed or name in case.arguments:
            continue
        for other in _other_values(value, case, parameters.get(name)):
            edits = (partial(_with_attribute, name, other, like) for like in _upstream_shapes(case))
            for edit in edits:
                edited = edit(case)
                inputs = {one: np.resize(example.inputs[one], spec.shape) for one, spec in edited.input_specs.items()}
                results = example.probe.results(inputs, edited)
                if results is not None:
                    if not are_same(results, example.probe.example_results):
                        yield Change(trigger="arguments", target=name, text=f"{name} is {other!r}", edit=edit)
                    break


def _other_values(value: Any, case: Case, parameter: inspect.Parameter | None) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [other for other in (0, 1, -1) if other != value and (other >= 0 or value < 0)] if -5 < value < 2 else []
    if isinstance(value, float) and isfinite(value):
        return [0.1] if abs(value) < 1e-3 else [0.3 * value, 1.7 * value if abs(value) >= 1 else (1 + value) / 2]
    if not isinstance(value, str):
        return []
    code = getattr(innermost(case.operator.made_from), "__code__", None)
    words = [*get_args(parameter.annotation if parameter else None), *chain(*(one for one in WORDS if value in one))]
    words += code.co_consts if code else ()
    return [one for one in dict.fromkeys(words) if isinstance(one, str) and one.isidentifier() and one != value][
        :MAX_WORDS
    ]


def _upstream_shapes(case: Case) -> Iterator[tuple[str, int] | None]:
    """An attribute may change the shape of a result, and so of its gradient: to the first axes of some input."""
    yield None
    if UPSTREAM in case.arguments:
        yield from ((name, rank) for name, form in forms_of(case).items() for rank in range(len(form.shape) + 1))


def _with_attribute(name: str, value: Any, like: tuple[str, int] | None, case: Case) -> Case:
    forms = forms_of(case)
    if like and like[0] in forms:
        upstream = UPSTREAM if UPSTREAM in forms else f"{UPSTREAM}_0"
        case = with_forms(case, {upstream: replace(forms[upstream], shape=forms[like[0]].shape[: like[1]])})
    return replace(case, attrs={**case.attrs, name: value})


def _absences(example: FunctionExample) -> Iterator[Change]:
    for name, parameter in _parameters(example).items():
        is_optional = parameter.default is None or any(
            word in str(parameter.annotation) for word in ("None", "Optional")
        )
        if is_optional and example.case.arguments.get(name) and name not in example.fixed:
            yield Change(trigger="arguments", target=name, text=f"{name} is None", edit=partial(_without, name))


def _without(name: str, case: Case) -> Case:
    return replace(case, arguments={**case.arguments, name: None})


def _branches(example: Example) -> Iterator[Change]:
    """The shapes and dtypes of the cases that `cover` writes, which take each branch of the operator's tiling."""
    case = example.case
    try:
        covering = cover(case.op, case.platform).cases if case.follows_tiler else []
    except InputError:  # No case near the operator's own example generates, though this one does.
        return
    for other in covering:
        if other.dtype == case.dtype or "dtype" not in example.fixed:
            text = f"the shape is {other.shape} in {other.dtype}"
            edit = partial(replace, shape=other.shape, dtype=other.dtype)
            yield Change(trigger="shape", target="the shape", text=text, edit=edit)


def _modes(example: Example) -> Iterator[Change]:
    """The flags and the fills that an operator declares."""
    case = example.case
    for name, value in case.shape.items():
        if isinstance(value, bool) and name not in example.fixed:
            edit = partial(_with_entry, "shape", name, not value)
            yield Change(trigger="arguments", target=name, text=f"{name} is {not value}", edit=edit)
    for name, tensor in case.operator.inputs(case.call).items():
        for mode in tensor.modes if name not in example.fixed else ():
            edit = partial(_with_entry, "inputs", name, {"dist": mode})
            yield Change(trigger="values", target=name, text=f"{name} is filled as {mode}", edit=edit)


def _with_entry(key: str, name: str, value: Any, case: Case) -> Case:
    return replace(case, **{key: {**getattr(case, key), name: value}})  # type: ignore[arg-type]
