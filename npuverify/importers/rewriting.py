"""What only a source's code can tell of a case: the arguments that the kernel gets, and the results that count."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npuverify.cases.importers.adapters.code import members_of
from npuverify.cases.inputs import make_inputs, seeded
from npuverify.cases.model import Case
from npuverify.core.arrays import in_stored_dtype, is_tensor, to_numpy, to_torch, widened
from npuverify.core.dtypes import dtype_of
from npuverify.core.errors import InputError
from npuverify.importers.model import Draft, closed_range, tensor_entry
from npuverify.operators.function.calling import arguments_of, attribute_as_data, call_with
from npuverify.operators.function.results import flattened
from npuverify.operators.interface import Inputs
from npuverify.operators.user_code import imports_of
from npuverify.recording.record import results_agree

MAX_WRITTEN_OUT = 256  # elements of a tensor whose values stand in the case file
BIT_EXACT = ("binary_equal", "binary", "bin", "binarycomparestandard")  # as a spec of TTK may say it


def settled(draft: Draft, case: Case) -> Draft:
    """Take over the shapes, dtypes and attributes that the code sets. `prepare` stays only if it is still needed."""
    is_executor = draft.tool == "atk"
    inputs = make_inputs(replace(case, prepare=None), {})
    before = _arguments(case, inputs)
    arguments = _arguments(case, inputs)
    after = _called(case, "rewritten", arguments) if is_executor else arguments | _called(case, "prepare", arguments)
    tensors = {}
    attrs = {}
    needs_prepare = False
    for name, value in after.items():
        if any(map(_is_array, members_of(value))):
            tensors[name] = _entry(value, draft.inputs.get(name), keeps_dtype=draft.tool == "ttk")
            is_written_out = all("values" in entry for entry in members_of(tensors[name]))
            is_new = tensors[name] != draft.inputs.get(name)
            needs_prepare |= not (is_written_out and is_new) and _contents(value) != _contents(before.get(name))
        elif name in draft.inputs and not members_of(value):
            tensors[name] = value
        else:
            attrs[name] = _as_lists(attribute_as_data(value)) if is_executor else draft.attrs.get(name, value)
    if is_executor and (needs_prepare or repr((tensors, attrs)) != repr((draft.inputs, draft.attrs))):
        _check_result_follows_inputs(case, inputs)
    return replace(draft, inputs=tensors, attrs=attrs, prepare=needs_prepare)


def with_ttk_spec(draft: Draft, case: Case, inputs: Inputs) -> Draft:
    """Keep the outputs for which TTK's golden gives a result, and take the rule that its spec class asks for."""
    spec = case.operator.made_from.spec
    if hasattr(spec, "pre_compare"):
        raise InputError("the spec has a pre_compare, which changes the kernel's results before they are compared")
    results, _ = _in_supported_dtypes(case, "for_each_output", inputs)
    standards = getattr(spec, "tolerance", None) or {}
    outputs = []
    remarks = list(draft.remarks)
    for position, (output, result) in enumerate(zip(draft.outputs, results)):
        if result is None:
            remarks.append(f"the golden gives no result for output {position}, so the case lacks it")
            continue
        target = case.input_specs.get(output.name or "")
        is_in_place = target and (target.dtype, target.shape) == (output.dtype, tuple(np.shape(result)))
        is_exact = str(standards.get(output.dtype, {}).get("standard")).lower() in BIT_EXACT
        outputs.append(replace(output, name=output.name if is_in_place else None, is_exact=is_exact))
    if not outputs or not all(output.is_exact for output in outputs):
        return replace(draft, outputs=outputs, remarks=remarks)
    outputs = [replace(output, is_exact=False) for output in outputs]
    return replace(draft, outputs=outputs, remarks=remarks, rule={"rule": "exact"}, rule_name="TTK's binary_equal")


def results_in(returned: Any) -> list[Any]:
    """The results that a reference has returned, in the order of the outputs."""
    named = flattened(returned if isinstance(returned, Mapping) else {"out": returned})
    if not named:
        raise InputError("the reference returns nothing")
    return list(named.values())


def _in_supported_dtypes(case: Case, method: str, inputs: Inputs) -> tuple[Any, Inputs]:
    """The result of the method, and the inputs that it took. On a CPU, torch may lack a 16-bit float."""
    try:
        return _called(case, method, _arguments(case, inputs)), inputs
    except (RuntimeError, TypeError):
        dtypes = {name: dtype_of(values.dtype) for name, values in inputs.items()}
        narrow = [name for name, dtype in dtypes.items() if dtype.is_float and dtype.bits < 32]
        wider = {**inputs, **{name: inputs[name].astype(np.float32) for name in narrow}}
        return _called(case, method, _arguments(case, wider)), wider


def _check_result_follows_inputs(case: Case, inputs: Inputs) -> None:
    """The executor may compute from something that it noted while it rewrote the inputs, and not from them."""
    in_atk, inputs = _in_supported_dtypes(case, "as_in_atk", inputs)
    rewritten = _called(case, "rewritten", _arguments(case, inputs))
    ours = _called(case, "__call__", rewritten, seed_offset=1)
    results = [[widened(to_numpy(each)) for each in results_in(side)] for side in (in_atk, ours)]
    if len(results[0]) != len(results[1]) or not all(map(results_agree, *results)):
        raise InputError("the executor rewrites its inputs, and its result does not follow from them alone")


def _called(case: Case, method: str, arguments: dict[str, Any], *, seed_offset: int = 0) -> Any:
    with imports_of(case.operator.file), seeded(case.seed + seed_offset, case.arrays or "torch"):
        return call_with(getattr(case.operator.made_from, method), arguments)


def _arguments(case: Case, inputs: Inputs) -> dict[str, Any]:
    convert = in_stored_dtype if case.arrays == "numpy" else to_torch
    tensors = {name: convert(values) for name, values in inputs.items()}
    return arguments_of(case.call, tensors, arrays=case.arrays or "torch")


def _is_array(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, np.ndarray)


def _entry(value: Any, stated: Any, *, keeps_dtype: bool) -> Any:
    """A tensor that gets another shape or dtype has its values if they are few, and else their range."""
    if isinstance(value, list | tuple):
        members = members_of(stated) or [None]
        return [
            _entry(member, members[min(position, len(members) - 1)], keeps_dtype=keeps_dtype)
            for position, member in enumerate(value)
        ]
    values = to_numpy(value)
    dtype = dtype_of(values.dtype)
    if isinstance(stated, dict) and stated["shape"] == list(values.shape):
        held_as = dtype_of(stated["dtype"]).numpy
        if keeps_dtype or values.dtype == to_numpy(to_torch(np.zeros(1, held_as))).dtype:  # torch lacks a few dtypes.
            return stated
    form = tensor_entry(list(values.shape), dtype, {})
    if 0 < values.size <= MAX_WRITTEN_OUT and not dtype.is_complex:
        return form | {"values": widened(values).reshape(-1).tolist()}
    finite = widened(values).real[np.isfinite(widened(values))]
    return form | closed_range(finite.min().item(), finite.max().item(), dtype) if finite.size else form


def _contents(argument: Any) -> list[Any]:
    arrays = [to_numpy(each) for each in members_of(argument) if _is_array(each)]
    return [(array.shape, array.dtype, array.tobytes()) for array in arrays]


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value
