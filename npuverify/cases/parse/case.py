"""An entry as a Case, checked against its operator."""

from dataclasses import replace
from math import prod

from npuverify.cases.document import Value, check_keys
from npuverify.cases.inputs import with_upstream
from npuverify.cases.model import Case
from npuverify.cases.names import default_name
from npuverify.cases.parse import function
from npuverify.cases.parse.keys import (
    Entry,
    parse_dtype,
    parse_fill,
    parse_function_tolerances,
    parse_known_failure,
    parse_name,
    parse_op,
    parse_platform,
    parse_precision,
    parse_shape,
    parse_split,
    parse_tags,
    parse_tiling,
    parse_tiling_header,
    parse_tolerances,
)
from npuverify.cases.staging import EARLIER_KEYS, STAGING_KEYS, Staging, parse_hunt, parse_views
from npuverify.core.errors import InputError
from npuverify.operators.function.wrappers import case_keys_of
from npuverify.operators.registry import find_operator
from npuverify.operators.user_code import imports_of, wrap_user_errors

MAX_SEED = 2**63 - 1
MAX_ELEMENTS = 2**60  # so that a count of bytes fits in 64 bits
ONLY_FOR_FUNCTIONS = ("attrs", "outputs", "arrays")


def parse_case(entry: Entry) -> Case:
    op = parse_op(entry)
    operator = find_operator(op)
    keys = case_keys_of(operator.made_from)
    scratch = keys.pop("scratch", ())
    if keys:  # Those of `nv.reference` lie beneath the case's own.
        entry = entry._replace(layers=(Value(data=keys).mapping(), *entry.layers))
    seed = entry.get("seed")
    note = entry.get("note")
    case = Case(
        name="",
        op=op,
        dtype=parse_dtype(entry.get("dtype"), operator),
        shape=function.parse_axes(entry) if operator.is_function else parse_shape(entry, operator),
        tiling=parse_tiling(entry.merged("tiling"), operator),
        platform=parse_platform(entry.get("platform")),
        seed=seed.integer(0, MAX_SEED) if seed else 0,
        tags=parse_tags(entry),
        known_failure=parse_known_failure(entry.get("known_failure")),
        origin=entry.value.place if entry.value.file else "",
        note=note.text() if note else None,
        prepare=function.parse_prepare(entry.get("prepare")),
        precision=parse_precision(entry.merged("precision")),
        split=parse_split(entry.get("split")),
        tiling_header=parse_tiling_header(entry.get("tiling_header")),
        scratch=tuple(dict.fromkeys([*scratch, *function.parse_scratch(entry)])),
    )
    case = _with_function_call(case, entry) if operator.is_function else _with_class_tensors(case, entry)
    case = replace(case, staging=_parse_staging(case, entry), hunt=parse_hunt(entry.merged("hunt")))
    name = entry.get("name")
    return replace(case, name=parse_name(name, entry.name_suffix) if name else default_name(case, entry.name_suffix))


def _parse_staging(case: Case, entry: Entry) -> Staging:
    guards, device, after = map(entry.get, ("guards", "device", "after"))
    earlier = None
    if after:
        own = [{key: value for key, value in layer.items() if key not in STAGING_KEYS} for layer in entry.layers]
        data = parse_case(entry._replace(layers=(*own, after.mapping(EARLIER_KEYS)))).as_dict()
        earlier = {key: data[key] for key in EARLIER_KEYS if key in data}
    return Staging(
        views=parse_views(entry.merged("views"), case.input_specs),
        guards=guards.flag() if guards else False,
        device=device.text() if device else None,
        after=earlier,
    )


def _with_function_call(case: Case, entry: Entry) -> Case:
    arguments, fills = function.parse_inputs(entry, case.shape)
    default_tolerance, tolerances = parse_function_tolerances(entry.each("tolerance"))
    case = replace(
        case,
        arguments=arguments,
        inputs=fills,
        attrs=function.parse_attrs(entry.merged("attrs"), arguments, case.operator.made_from),
        outputs=function.parse_outputs(entry, case.shape),
        arrays=function.parse_arrays(entry.get("arrays")),
        default_tolerance=default_tolerance,
        tolerance=tolerances,
    )
    with (entry.get("inputs") or entry.value).with_error_location():
        _check_tensors(case)
    return with_upstream(case)


def _with_class_tensors(case: Case, entry: Entry) -> Case:
    operator = case.operator
    for key in ONLY_FOR_FUNCTIONS:
        for value in entry.each(key):
            value.fail(f"is for an operator that is a function. {operator.name} declares this itself")
    shape = entry.get("shape") or entry.value
    with shape.with_error_location(), wrap_user_errors(operator.file), imports_of(operator.file):
        tensors = operator.inputs(case.call)
        _check_tensors(case)
    fills = entry.merged("inputs")
    check_keys(fills, tensors)
    parsed = {name: parse_fill(value, tensors[name].modes) for name, value in fills.items()}
    return replace(
        case,
        inputs={name: fill for name, fill in parsed.items() if fill},
        tolerance=parse_tolerances(entry.each("tolerance"), list(case.output_specs)),
    )


def _check_tensors(case: Case) -> None:
    inputs = case.input_specs
    outputs = case.declared_output_specs
    for name, spec in [*inputs.items(), *outputs.items()]:
        extents = [extent for extent in spec.shape if extent != 0]
        if not name.isidentifier() or min(extents, default=0) < 0 or prod(extents) > MAX_ELEMENTS:
            raise InputError(f"tensor {name!r} would be {spec}. Accepted: a plain name, and up to 2^60 elements")
    for name, spec in outputs.items():
        if name in inputs and (spec.dtype, spec.shape) != (inputs[name].dtype, inputs[name].shape):
            raise InputError(
                f"{case.operator.name} has an input and an output called {name!r}, so it works in place. But they are "
                f"{inputs[name]} and {spec}. Accepted: the same dtype and shape, or distinct names"
            )
