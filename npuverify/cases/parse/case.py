"""An entry as a Case, checked against its operator."""

from dataclasses import replace
from math import prod

from npuverify.cases.document import Value, check_keys
from npuverify.cases.inputs import with_upstream
from npuverify.cases.model import Case
from npuverify.cases.names import default_name
from npuverify.cases.parse import function, keys
from npuverify.cases.parse.keys import Entry
from npuverify.cases.staging import EARLIER_KEYS, STAGING_KEYS, Staging, parse_hunt, parse_views
from npuverify.core.errors import InputError
from npuverify.operators.function.wrappers import case_keys_of
from npuverify.operators.registry import find_operator
from npuverify.tiling.platforms import DEFAULT_PLATFORM

MAX_SEED = 2**63 - 1
MAX_ELEMENTS = 2**60  # so that a count of bytes fits in 64 bits
ONLY_FOR_FUNCTIONS = ("attrs", "outputs", "arrays")


def parse_case(entry: Entry) -> Case:
    op = keys.parse_op(entry)
    operator = find_operator(op)
    beneath = case_keys_of(operator.made_from)  # The keys of `nv.reference` lie beneath the case's own.
    scratch = beneath.pop("scratch", ())
    entry = entry._replace(layers=(Value(data=beneath).mapping(), *entry.layers))
    case = Case(
        name="",
        op=op,
        dtype=keys.parse_dtype(entry.get("dtype"), operator),
        shape={},
        tiling=keys.parse_tiling(entry.merged("tiling"), operator),
        platform=entry.read("platform", keys.parse_platform) or DEFAULT_PLATFORM,
        seed=entry.read("seed", lambda seed: seed.integer(0, MAX_SEED)) or 0,
        tags=keys.parse_tags(entry),
        known_failure=entry.read("known_failure", keys.parse_known_failure),
        origin=entry.value.place if entry.value.file else "",
        note=entry.read("note", Value.text),
        prepare=entry.read("prepare", function.parse_prepare),
        precision=keys.parse_precision(entry.merged("precision")),
        split=entry.read("split", keys.parse_split),
        tiling_header=entry.read("tiling_header", Value.path),  # The header is read when the golden is made.
        scratch=tuple(dict.fromkeys([*scratch, *function.parse_scratch(entry)])),
    )
    case = _with_function_call(case, entry) if operator.is_function else _with_class_tensors(case, entry)
    case = replace(case, staging=_parse_staging(case, entry), hunt=parse_hunt(entry.merged("hunt")))
    name = entry.get("name")
    return replace(
        case, name=keys.parse_name(name, entry.name_suffix) if name else default_name(case, entry.name_suffix)
    )


def _with_function_call(case: Case, entry: Entry) -> Case:
    shape = function.parse_axes(entry)
    arguments, fills = function.parse_inputs(entry, shape)
    default_tolerance, tolerances = keys.parse_function_tolerances(entry.each("tolerance"))
    case = replace(
        case,
        shape=shape,
        arguments=arguments,
        inputs=fills,
        attrs=function.parse_attrs(entry.merged("attrs"), arguments, case.operator.made_from),
        outputs=function.parse_outputs(entry, shape),
        arrays=entry.read("arrays", function.parse_arrays),
        default_tolerance=default_tolerance,
        tolerance=tolerances,
    )
    with (entry.get("inputs") or entry.value).with_error_location():
        _check_tensors(case)
    return with_upstream(case)


def _with_class_tensors(case: Case, entry: Entry) -> Case:
    operator = case.operator
    case = replace(case, shape=keys.parse_shape(entry, operator))
    for key in ONLY_FOR_FUNCTIONS:
        for value in entry.each(key):
            value.fail(f"is for an operator that is a function. {operator.name} declares this itself")
    shape = entry.get("shape") or entry.value
    with shape.with_error_location(), operator.running():
        tensors = operator.inputs(case.call)
        _check_tensors(case)
    fills = entry.merged("inputs")
    check_keys(fills, tensors)
    parsed = {name: keys.parse_fill(value, tensors[name].modes) for name, value in fills.items()}
    return replace(
        case,
        inputs={name: fill for name, fill in parsed.items() if fill},
        tolerance=keys.parse_tolerances(entry.each("tolerance"), list(case.declared_output_specs)),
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


def _parse_staging(case: Case, entry: Entry) -> Staging:
    earlier = None
    if after := entry.get("after"):
        own = [{key: value for key, value in layer.items() if key not in STAGING_KEYS} for layer in entry.layers]
        data = parse_case(entry._replace(layers=(*own, after.mapping(EARLIER_KEYS)))).as_dict()
        earlier = {key: data[key] for key in EARLIER_KEYS if key in data}
    return Staging(
        views=parse_views(entry.merged("views"), case.input_specs),
        guards=entry.read("guards", Value.flag) or False,
        device=entry.read("device", Value.text),
        after=earlier,
    )
