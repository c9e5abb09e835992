"""TTK's CSV files: one case a row, for a kernel or for an aclnn or torch API."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

from npuverify.cases.importers.adapters.code import members_of
from npuverify.cases.importers.adapters.torch_names import check_is_tensor_function
from npuverify.core.errors import InputError
from npuverify.importers.model import Adapter, Argument, Draft, SourceCase, StatedOutput, dtype_named, platform_of
from npuverify.importers.ttk_plugins import NoGolden, Parameter, Plugin, find_plugin
from npuverify.importers.ttk_rows import Row, flat, is_tensor_list, read_rows, stored_dtype, with_values
from npuverify.operators.function.calling import member_names

FindPlugin = Callable[[str, str], Plugin]

DEFAULT_SERIES = "Ascend950"
NOT_IMPORTED = {
    "manual_input_binaries": "names files",
    "manual_tensor_binaries": "names files",
    "manual_golden_binaries": "names files",
    "batch_seed": "compares one case with another",
}
NOT_IN_TORCH = ("int4", "hifloat8", "float8_e8m0", "float4_e2m1")  # With one of these, TTK passes NumPy arrays.
OUTPUT_ENDINGS = ("Ref", "Out", "OutOptional", "Output", "OutputOptional")
INPUTS_OF_A_GRADIENT = ("gradOutput", "gradOut", "grad_output", "attentionOut", "dOut")


def read_cases(path: Path) -> Iterator[SourceCase]:
    plugin_for = cache(partial(find_plugin, path))
    for row in read_rows(path):
        yield SourceCase(id=row.name, shapes=partial(_all_shapes, row), draft=partial(_draft, row, path, plugin_for))


def _all_shapes(row: Row) -> list[Any]:
    return [row.shapes(column) for column in ("input_shapes", "output_shapes", "tensor_view_shapes")]


def _draft(row: Row, path: Path, plugin_for: FindPlugin) -> Draft:
    """TTK's default rule does not read `precision_tolerances`. A spec's own rule is added when its code has run."""
    if "is_enabled" in row.texts and not row.cell("is_enabled"):
        raise InputError("is_enabled is false")
    for column, reason in NOT_IMPORTED.items():
        if row.cell(column):
            raise InputError(f"{column} {reason}, which is not imported")
    if len(row.listed("device_ids")) > 1:
        raise InputError("device_ids names several devices, which is not imported")
    draft = _api_call(row, plugin_for) if "api_name" in row.texts else _kernel_call(row, plugin_for)
    platform, remarks = platform_of([str(name) for name in row.listed("soc_series")], path)
    return replace(draft, rule_name="TTK's", platform=platform, note=row.texts.get("remark", ""), remarks=remarks)


def _kernel_call(row: Row, plugin_for: FindPlugin) -> Draft:
    plugin = plugin_for("kernel", row.texts["op_name"])
    shapes = [_with_an_axis(shape) for shape in row.shapes("input_shapes")]
    _check_unpadded(row, shapes)
    arguments = row.arguments(shapes, "input_dtypes", "input_data_ranges")
    names = plugin.names_of(len(arguments))
    declared = plugin.declared("Input") if len(plugin.declared("Input")) == len(names) else names
    attrs = row.attributes()
    inputs = {
        name: with_values(argument, attrs.pop(own_name, attrs.pop(name, None)))
        for name, own_name, argument in zip(names, declared, arguments)
    }
    targets = dict(zip(declared, names))
    outputs = _kernel_outputs(row, inputs, [targets.get(name) for name in plugin.declared("Output")])
    return Draft(
        op=_adapter(plugin, "KernelGolden", names, outputs),
        arrays="numpy",
        inputs=inputs,
        attrs=plugin.taken(attrs | _context(row, plugin)),
        prepare=plugin.input_maker is not None,
        outputs=members_of(outputs),
    )


def _with_an_axis(shape: Any) -> Any:
    """TTK gives a kernel's golden a scalar as an array of one element."""
    if is_tensor_list(shape):
        return [_with_an_axis(member) for member in shape]
    return [1] if shape == [] else shape


def _check_unpadded(row: Row, shapes: list[Any]) -> None:
    """TTK draws an input in its original format and pads the blocks with zeros, on which a kernel may rely."""
    formats = [row.per_tensor(column, shapes, "ND") for column in ("input_formats", "input_ori_formats")]
    originals = row.shapes("input_ori_shapes")
    for shape, original, layout, original_layout in zip(flat(shapes), flat(originals), *formats):
        if shape and original and layout != original_layout and prod(shape) != prod(original):
            raise InputError(f"an input in the format {layout} has padding, which is not imported")


def _kernel_outputs(row: Row, inputs: dict[str, Argument], targets: list[str | None]) -> list[StatedOutput | None]:
    """An absent output is None. `targets` are the inputs that the operator's definition writes its outputs over.

    No size is kept, since TTK takes the golden's where the row has another.
    """
    shapes = row.shapes("output_shapes") or [
        [[1]] * len(names) if isinstance(names, list) else [1] for names in row.listed("output_dtypes")
    ]
    members = {
        name: member_names(name, len(argument)) if isinstance(argument, list) else [argument and name]
        for name, argument in inputs.items()
    }
    in_line = [member for group in members.values() for member in group]
    names = [None if index is None else in_line[index] for index in row.listed("output_inplace_indexes")]
    if not names and len(targets) == len(shapes):
        for target, shape in zip(targets, shapes):
            names += members[target] if target else [None] * len(flat([shape]))
    dtypes = row.per_tensor("output_dtypes", shapes)
    return [
        None if shape is None else StatedOutput(name=name, dtype=stored_dtype(dtype).name)
        for shape, dtype, name in zip(flat(shapes), dtypes, names + [None] * len(dtypes))
    ]


def _api_call(row: Row, plugin_for: FindPlugin) -> Draft:
    """Such a row lists inputs and outputs together."""
    api = row.texts["api_name"]
    shapes = row.shapes("tensor_view_shapes")
    _check_contiguous(row, shapes)
    for name in row.per_tensor("tensor_dtypes", shapes):
        if name is not None:
            dtype_named(name)  # Only a kernel's golden takes bits and complex32 as they are stored.
    arguments = row.arguments(shapes, "tensor_dtypes", "input_data_ranges")
    function = row.texts.get("golden_api", api)
    if api.startswith("aclnn") or not function.startswith("torch."):
        return _plugin_call(row, plugin_for("aclnn" if api.startswith("aclnn") else "e2e", api), arguments)
    if "golden_api" not in row.texts:
        with suppress(NoGolden):  # TTK calls the API itself only if no golden is registered for it.
            return _plugin_call(row, plugin_for("e2e", api), arguments)
    check_is_tensor_function(function)
    written = _positions(row, "output_tensor_indexes", len(arguments))  # These go to `out=`.
    given = [argument for position, argument in enumerate(arguments) if position not in written]
    return Draft(
        op=function,
        arrays="torch",
        inputs={f"arg{position}": argument for position, argument in enumerate(given)},
        attrs=row.attributes(),
        outputs=members_of(_api_outputs([(None, arguments[position]) for position in written])),
    )


def _plugin_call(row: Row, plugin: Plugin, arguments: list[Argument]) -> Draft:
    attrs = row.attributes()
    parameters = plugin.parameters_of_api(len(arguments), attrs)
    attrs |= {each.name: attrs.pop(each.own_name) for each in parameters if each.own_name in attrs}
    tensor_parameters = [each for each in parameters if each.kind == "tensor"]
    if len(tensor_parameters) != len(arguments):
        raise InputError(f"has {len(arguments)} tensors, and {plugin.name} takes {len(tensor_parameters)}")
    written, in_place = _written(row, plugin, [each.own_name for each in tensor_parameters])
    names = [each.name for each in tensor_parameters]
    blanks = {names[at]: _blank(arguments[at]) for at in written if at not in in_place}
    given = {name: argument for name, argument in zip(names, arguments) if name not in blanks}
    given |= _scalars(row, [each for each in parameters if each.kind == "scalar"])
    if plugin.parameters and any(argument and name not in plugin.parameters for name, argument in given.items()):
        raise InputError(f"has more inputs than {plugin.golden} has parameters for")
    inputs = {name: with_values(argument, attrs.pop(name, None)) for name, argument in given.items()}
    outputs = _api_outputs([(names[at] if at in in_place else None, arguments[at]) for at in written])
    use_torch = not any(each["dtype"] in NOT_IN_TORCH for argument in arguments for each in members_of(argument))
    context = _context(row, plugin) | ({"use_torch": use_torch} if "use_torch" in plugin.words else {})
    return Draft(
        op=_adapter(plugin, "ApiGolden", [each.name for each in parameters], outputs),
        arrays="torch" if use_torch else "numpy",
        inputs=inputs,
        attrs=plugin.taken(attrs | context) | {"output_tensors": blanks},
        prepare=plugin.input_maker is not None,
        outputs=members_of(outputs),
    )


def _check_contiguous(row: Row, shapes: list[Any]) -> None:
    """A golden may read the strides, and a kernel's layout follows from the storage."""
    views = flat(shapes)

    def stated(column: str) -> list[tuple[Any, Any]]:
        values = row.shapes(column)
        pairs = zip(views, flat(values) * (len(views) if len(values) == 1 else 1))
        return [(view, value) for view, value in pairs if view and value]

    has_offset = any(offset for group in row.listed("tensor_view_offsets") for offset in members_of(group))
    has_strides = any(strides != _dense_strides(view) for view, strides in stated("tensor_view_strides"))
    if has_offset or has_strides or any(storage != view for view, storage in stated("tensor_storage_shapes")):
        raise InputError("a tensor is a view with strides, an offset or a storage of its own, which is not imported")


def _dense_strides(shape: list[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _positions(row: Row, column: str, count: int) -> list[int]:
    return [range(count)[position] for position in row.listed(column) if position is not None]


def _written(row: Row, plugin: Plugin, names: list[str]) -> tuple[list[int], list[int]]:
    """The positions of the outputs, and of those that are inputs too. Where the row is silent, the names tell."""
    in_place = _positions(row, "output_inplace_indexes", len(names))
    in_place = in_place or [at for at, name in enumerate(names) if name.endswith("Ref")]
    in_place = in_place or ([0] if "Inplace" in plugin.name else [])
    written = _positions(row, "output_tensor_indexes", len(names))
    if written or plugin.kind == "e2e":
        return written, in_place
    is_gradient = "Backward" in plugin.name or "Grad" in plugin.name
    for at, name in enumerate(names):
        is_read = is_gradient and (name in INPUTS_OF_A_GRADIENT or (name == "output" and at < len(names) - 1))
        if at in in_place or (not is_read and (name == "output" or name.endswith(OUTPUT_ENDINGS))):
            written.append(at)
    return written or [len(names) - 1], in_place


def _scalars(row: Row, parameters: list[Parameter]) -> dict[str, Argument]:
    """TTK passes each scalar as a tensor of rank 0, in its own dtype."""
    dtypes = row.listed("scalar_dtypes")
    if len(dtypes) == 1:
        dtypes *= len(parameters) or 1
    if len(dtypes) != len(parameters):
        raise InputError(f"has {len(dtypes)} scalar_dtypes, and the API's header under op_api has {len(parameters)}")
    shapes: list[Any] = [[[]] * len(names) if isinstance(names, list) else names and [] for names in dtypes]
    scalars = row.arguments(shapes, "scalar_dtypes", "scalar_data_ranges")
    return {parameter.name: scalar for parameter, scalar in zip(parameters, scalars)}


def _api_outputs(written: list[tuple[str | None, Argument]]) -> list[StatedOutput | None]:
    """An absent output is None. Each of `written` has the name of the input that it overwrites, if there is one."""
    outputs: list[StatedOutput | None] = []
    for name, argument in written:
        members = argument if isinstance(argument, list) else [argument]
        for position, member in enumerate(members):
            own_name = member_names(name, len(members))[position] if name and members is argument else name
            outputs.append(
                StatedOutput(name=own_name, dtype=member["dtype"], size=prod(member["shape"])) if member else None
            )
    return outputs


def _blank(argument: Argument) -> Any:
    if isinstance(argument, list):
        return [_blank(member) for member in argument]
    return argument and {"shape": argument["shape"], "dtype": argument["dtype"]}


def _adapter(plugin: Plugin, class_name: str, names: list[str], outputs: list[StatedOutput | None]) -> Adapter:
    results = [position for position, output in enumerate(outputs) if output]
    settings: dict[str, Any] = {"function": plugin.golden, "inputs": names, "results": results}
    if plugin.spec:
        settings["spec_file"], settings["spec"] = plugin.spec
    if plugin.input_maker:
        settings |= {"input_maker": plugin.input_maker, "input_maker_file": plugin.input_maker_file}
    return Adapter(module="ttk", class_name=class_name, name=plugin.name, file=plugin.file, settings=settings)


def _context(row: Row, plugin: Plugin) -> dict[str, Any]:
    """TTK also passes the row's own columns to a golden. The case holds those that its code mentions."""
    context: dict[str, Any] = {}
    for group, column in (("input", "input_shapes"), ("output", "output_shapes"), ("tensor", "tensor_view_shapes")):
        shapes = row.shapes(column) or [[1]] * len(row.listed(f"{group}_dtypes"))
        if not shapes:
            continue
        context[f"{group}_dtypes"] = _spelled_out(row.spread(f"{group}_dtypes", shapes))
        for formats in {f"{group}_formats", f"{group}_ori_formats"} & plugin.words:
            context[formats] = row.spread(formats, shapes, "ND")
        context[f"{group}_ori_shapes"] = row.shapes(f"{group}_ori_shapes")
        if group != "output":
            context["input_ranges"] = row.spread("input_data_ranges", shapes, [None, None])
    if "api_name" in row.texts:
        context["scalar_dtypes"] = _spelled_out(row.listed("scalar_dtypes"))
    series = next((name for name in row.listed("soc_series") if not str(name).startswith("-")), DEFAULT_SERIES)
    context |= {"short_soc_version": series, "full_soc_version": series, "testcase_name": row.name}
    return {name: context[name] for name in sorted(context) if name in plugin.words}


def _spelled_out(names: Any) -> Any:
    """A golden is told `float16` where the row says `fp16`."""
    if isinstance(names, list):
        return [_spelled_out(name) for name in names]
    try:
        return dtype_named(names).name
    except InputError:
        return names
