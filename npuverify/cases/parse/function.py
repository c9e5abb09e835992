"""What a case says of an operator that is a function: its tensors, its other arguments and its results."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from npuverify.cases.document import Settings, Value
from npuverify.cases.model import FORM_KEYS, Fills
from npuverify.cases.parse.keys import Entry, parse_dtype_name, parse_fill_settings
from npuverify.core.errors import InputError
from npuverify.core.layouts import BLOCKED
from npuverify.operators.call import Argument, Arrays, Indices, OutputForm, TensorForm
from npuverify.operators.extents import extent_of, names_in
from npuverify.operators.function.calling import attribute_as_data, member_names, signature_of
from npuverify.operators.keys import LARGEST
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import anchored

MAX_AXES = 32  # NumPy's own limit
MAX_TENSORS = 1024
NOT_QUITE_YAML = re.compile(r"(?i:yes|no|on|off|true|false)|None")  # YAML 1.2 reads these as text.


def parse_axes(entry: Entry) -> dict[str, int]:
    """An extent may be worked out from those before it, from attributes, and from the `values` of inputs."""
    axes: dict[str, int] = {}
    given = entry.merged("shape")
    for name, value in sorted(given.items(), key=lambda item: isinstance(item[1].data, str)):
        numbers = _numbers_for_extents(entry, axes)
        axes[_plain_name(name, value)] = extent_of(_parse_extent(value, numbers), numbers)
    return {name: axes[name] for name in given}


def parse_inputs(entry: Entry, axes: Mapping[str, Any]) -> tuple[dict[str, Argument], Fills]:
    """Return the form of each argument, and the fill of each tensor that states one."""
    numbers = _numbers_for_extents(entry, axes)

    def kept(extent: int | str) -> int | str:
        """A case keeps the text of an extent only as far as its `shape` gives the numbers."""
        return extent if isinstance(extent, int) or names_in(extent) <= axes.keys() else extent_of(extent, numbers)

    arguments: dict[str, Argument] = {}
    fills = {}
    taken: set[str] = set()
    for name, layers in _layers_by_name(entry.each("inputs")).items():
        value = layers[-1]
        _plain_name(name, value)
        if value.data is None:
            arguments[name] = None
            continue
        is_list = _is_tensor_list(value)
        forms = []
        for member, item in _tensors_in(name, value).items():
            if member in taken or len(taken) == MAX_TENSORS:
                value.fail(f"cannot add tensor {member}. Accepted: up to {MAX_TENSORS} tensors, with distinct names")
            taken.add(member)
            form, fills[member] = _parse_tensor([item] if is_list else layers, numbers)
            forms.append(replace(form, shape=tuple(map(kept, form.shape))))
        arguments[name] = tuple(forms) if is_list else forms[0]
    return arguments, {name: fill for name, fill in fills.items() if fill}


def parse_scratch(entry: Entry) -> tuple[str, ...]:
    """Return the inputs that have `scratch: true`. This serves a class too."""
    marks: dict[str, bool] = {}
    for name, layers in _layers_by_name(entry.each("inputs")).items():
        for layer in layers:
            for key, tensor in _tensors_in(name, layer).items():
                if isinstance(tensor.data, dict) and "scratch" in tensor.data:
                    marks[key] = tensor.mapping()["scratch"].flag()
    return tuple(name for name, is_marked in marks.items() if is_marked)


def axis_names_used(entry: Entry) -> set[str]:
    """Return the names that stand in the inputs' shapes and in derived extents, and that are no attributes."""

    def names_used(data: Any) -> set[str]:
        if isinstance(data, dict):
            return names_used(data.get("shape"))
        if isinstance(data, list | tuple):
            return {name for item in data for name in (of_text(item) if isinstance(item, str) else names_used(item))}
        return set()

    def of_text(text: str) -> set[str]:
        with suppress(InputError):  # It is refused where the extent is read.
            return names_in(text)
        return set()

    inputs = [value.data for layer in entry.each("inputs") for value in layer.mapping().values()]
    derived = [value.data for value in entry.merged("shape").values()]
    return names_used([*(data for data in inputs if not isinstance(data, str)), derived]) - entry.merged("attrs").keys()


def parse_attrs(given: Settings, arguments: Mapping[str, Argument], function: Any) -> dict[str, Any]:
    signature = signature_of(function)
    for name, value in given.items():
        if _plain_name(name, value) in arguments:
            value.fail("is under `inputs` too. Accepted: each argument once")
        _check_is_meant_as_text(value, signature.parameters.get(name) if signature else None)
    return {name: _parse_attribute(value) for name, value in given.items()}


def parse_outputs(entry: Entry, axes: Mapping[str, Any]) -> dict[str, OutputForm]:
    """A list gives the names alone."""
    given: dict[str, Value] = {}
    for layer in entry.each("outputs"):
        if isinstance(layer.data, dict):
            given |= layer.mapping()
        else:
            given |= {item.plain_text(): item._replace(data=None, node=None) for item in layer.listed()}
    return {_plain_name(name, value): _parse_output(value, axes) for name, value in given.items()}


def parse_arrays(value: Value) -> Arrays:
    if value.data not in ("torch", "numpy"):
        value.reject("torch or numpy")
    return value.data


def parse_prepare(value: Value) -> str | None:
    if value.data is None:
        return None
    reference = anchored(value.text(), value.folder)
    with value.with_error_location():
        function_in_file(reference)
    return reference


def _numbers_for_extents(entry: Entry, axes: Mapping[str, int]) -> dict[str, Any]:
    """An extent may name an axis, an attribute, or an input that has `values`."""
    inputs = {name: value for name, value in entry.merged("inputs").items() if isinstance(value.data, dict)}
    stated = {name: value.mapping()["values"] for name, value in inputs.items() if "values" in value.data}
    given = {name: value.whole() for name, value in (stated | entry.merged("attrs")).items()}
    return {name: value for name, value in given.items() if isinstance(value, int | list)} | dict(axes)


def _layers_by_name(layers: list[Value]) -> dict[str, list[Value]]:
    by_name: dict[str, list[Value]] = {}
    for layer in layers:
        for name, value in layer.mapping().items():
            by_name.setdefault(name, []).append(value)
    return by_name


def _is_tensor_list(value: Value) -> bool:
    """A list of numbers and names is short for one tensor of that shape."""
    return isinstance(value.data, list) and all(isinstance(item, dict | list) for item in value.data)


def _tensors_in(name: str, value: Value) -> Settings:
    return dict(zip(member_names(name, len(value.data)), value.listed())) if _is_tensor_list(value) else {name: value}


def _parse_tensor(layers: list[Value], axes: Mapping[str, Any]) -> tuple[TensorForm, dict[str, Any]]:
    """A later layer keeps the shape, dtype and layout that it does not state, and the fill if it states none."""
    form: Settings = {}
    fill: dict[str, Any] = {}
    for layer in layers:
        if layer.data is None or _is_tensor_list(layer):
            continue
        given = _tensor_settings(layer)
        fill = parse_fill_settings(given, other_keys=[*FORM_KEYS, "scratch"]) or fill
        form |= {key: value for key, value in given.items() if key in FORM_KEYS}
    dtype = parse_dtype_name(form["dtype"]) if "dtype" in form else None
    layout = _parse_layout(form.get("layout"))
    if "shape" in form:
        return TensorForm(shape=_parse_extents(form["shape"], axes), dtype=dtype, layout=layout), fill
    if "values" in fill:
        return TensorForm(shape=np.shape(fill["values"]), dtype=dtype, layout=layout), fill
    if "file" not in fill:
        layers[-1].fail("`shape` is missing. Accepted: a tensor such as {shape: [8, 100]}, a list of them, or null")
    from npuverify.dumps import loose_tensor

    with layers[-1].with_error_location():
        found = loose_tensor(fill["file"], dtype, None)
    return TensorForm(shape=found.data.shape, dtype=dtype or found.type.name, layout=layout), fill


def _tensor_settings(value: Value) -> Settings:
    if isinstance(value.data, list | tuple):
        return {"shape": value}
    if isinstance(value.data, str):
        return {"dist": value}
    if not isinstance(value.data, dict):
        value.reject("a tensor such as {shape: [8, 100]}, a list of them, or null. A plain number goes under `attrs`")
    return value.mapping()


def _parse_extents(value: Value, axes: Mapping[str, Any]) -> tuple[int | str, ...]:
    if not isinstance(value.data, list | tuple) or len(value.data) > MAX_AXES:
        value.reject(f"a list of up to {MAX_AXES} extents, such as [8, cols]. [] is a single number")
    return tuple(_parse_extent(extent, axes) for extent in value.listed())


def _parse_extent(value: Value, axes: Mapping[str, Any]) -> int | str:
    if not isinstance(value.data, str):
        return value.integer(0, LARGEST)
    with value.with_error_location():
        extent_of(value.data, axes)
    return value.data


def _parse_layout(value: Value | None) -> str:
    if value is None:
        return "ND"
    layout = value.text().upper()
    if layout != "ND" and layout not in BLOCKED:
        value.fail(f"unknown layout {value.text()!r}. Accepted: {', '.join(['ND', *BLOCKED])}")
    return layout


def _parse_output(value: Value, axes: Mapping[str, Any]) -> OutputForm:
    if value.data is None:
        return OutputForm()
    given = {"dtype": value} if isinstance(value.data, str) else value.mapping(OutputForm._fields)
    return OutputForm(
        dtype=parse_dtype_name(given["dtype"]) if "dtype" in given else None,
        layout=_parse_layout(given.get("layout")),
        capacity=extent_of(_parse_extent(given["capacity"], axes), axes) if "capacity" in given else None,
        indices=_parse_indices(given["indices"]) if "indices" in given else None,
        unordered=given["unordered"].integer(-MAX_AXES, MAX_AXES) if "unordered" in given else None,
    )


def _parse_indices(value: Value) -> Indices:
    given = value.mapping(Indices._fields)
    if "into" not in given:
        value.reject("{into: INPUT, axis: -1}")
    return Indices(
        into=given["into"].text(), axis=given["axis"].integer(-MAX_AXES, MAX_AXES) if "axis" in given else -1
    )


def _check_is_meant_as_text(value: Value, parameter: inspect.Parameter | None) -> None:
    """Any text is true to Python, so `reverse: no` would reverse."""
    if isinstance(value.data, list | dict):
        for item in value.listed() if isinstance(value.data, list) else value.mapping().values():
            _check_is_meant_as_text(item, None)
    if not isinstance(value.data, str):
        return
    types = re.findall(r"\w+", f"{parameter.annotation} {type(parameter.default)}") if parameter else []
    if "str" in types or "Literal" in types:
        return
    if "bool" in types:
        value.reject("true or false, without quotes")
    if {"int", "float"} & set(types) and re.search(r"^[-+.]?[0-9]", value.data):
        value.reject("a number, without quotes")
    if value.node and not value.node.style and NOT_QUITE_YAML.fullmatch(value.data):
        value.reject("true, false or null. Put it in quotes if text is meant")


def _parse_attribute(value: Value) -> Any:
    if isinstance(value.data, list):
        return [_parse_attribute(item) for item in value.listed()]
    if isinstance(value.data, dict):
        return {key: _parse_attribute(item) for key, item in value.mapping().items()}
    if isinstance(value.data, str):
        is_bare_number = value.node and not value.node.style and value.data.lstrip("+-") in ("inf", "nan")
        return float(value.data) if is_bare_number else value.data and value.plain_text()
    with value.with_error_location():
        return attribute_as_data(value.data)


def _plain_name(name: str, value: Value) -> str:
    if not name.isidentifier() or not name.isascii():
        value.fail(f"cannot use the name {name!r}. Accepted: ASCII letters, digits and underscores")
    return name
