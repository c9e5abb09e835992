"""cann-bench's folders: proto.yaml names the arguments, cases.yaml has the cases, golden.py the reference."""

import ast
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from math import inf, isfinite, isnan, nan
from pathlib import Path
from typing import Any

from npuverify.cases.document import Value, read_documents
from npuverify.core.dtypes import DType
from npuverify.core.errors import InputError
from npuverify.core.files import naming_os_errors
from npuverify.importers.model import (
    Adapter,
    Argument,
    Draft,
    Fill,
    SourceCase,
    StatedOutput,
    Tensor,
    closed_range,
    dtype_named,
    is_shape,
    normal,
    number_of,
    tensor_entry,
)
from npuverify.importers.reading import parse_module

PROTO = "proto.yaml"
CASES = "cases.yaml"
GOLDEN = "golden.py"
NAN_SHARE = 0.5  # of [nan, nan], as cann-bench's generator has it
INFINITE_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class _Definition:
    golden: Path
    function: str
    tensor_names: list[str]  # in the order of `input_shape`
    parameters: dict[str, str]  # the function's, each with its annotation
    takes_any_keyword: bool
    outputs: list[dict[str, Any]]
    functions: list[str]  # all that golden.py defines

    @property
    def annotated_tensors(self) -> list[str]:
        """cann-bench gives what get_input returns to these, in order."""
        return [name for name, annotation in self.parameters.items() if "Tensor" in annotation]


def read_cases(path: Path) -> Iterator[SourceCase]:
    document = _read_yaml(path)
    if not isinstance(document.data, dict) or not isinstance(document.data.get("cases"), list):
        raise InputError("holds no list under `cases`, as cann-bench's files do")
    operator = cache(partial(_read_operator, path.parent))
    for position, value in enumerate(document.mapping()["cases"].listed()):
        record = _record(value) if isinstance(value.data, dict) else value.data
        case_id = record.get("case_id", position) if isinstance(record, dict) else position
        yield SourceCase(id=str(case_id), shapes=partial(_shapes, record), draft=partial(_draft, record, operator))


def _read_yaml(path: Path) -> Value:
    with naming_os_errors(path):
        documents = read_documents(path)
    if len(documents) != 1:
        raise InputError(f"{path.name} has {len(documents)} YAML documents. Accepted: one")
    return documents[0]


def _record(case: Value) -> dict[str, Any]:
    """As in our own files, `1e3` is a whole number in a shape, and an id or a note stays as it was typed."""
    record = dict(case.data)
    for key, value in case.mapping().items():
        if key == "input_shape":
            record[key] = value.whole()
        elif key in ("case_id", "note") and value.node and value.node.id == "scalar" and value.data is not None:
            record[key] = value.node.value
    return record


def _read_operator(folder: Path) -> _Definition:
    proto = _read_yaml(folder / PROTO).data["operator"]
    name = proto["schema"].partition("(")[0].strip()
    functions = {node.name: node for node in parse_module(folder / GOLDEN).body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        raise InputError(f"{GOLDEN} defines no function {name!r}, which the schema in {PROTO} names")
    signature = functions[name].args
    parameters = [*signature.args, *signature.kwonlyargs]
    return _Definition(
        golden=(folder / GOLDEN).resolve(),
        function=name,
        tensor_names=[entry["name"] for entry in proto.get("inputs") or []],
        parameters={each.arg: ast.unparse(each.annotation) if each.annotation else "" for each in parameters},
        takes_any_keyword=signature.kwarg is not None,
        outputs=proto.get("outputs") or [],
        functions=list(functions),
    )


def _shapes(record: dict[str, Any]) -> list[Any]:
    shapes = record.get("input_shape") or []
    return [shapes] if shapes and is_shape(shapes) else shapes


def _draft(record: dict[str, Any], read_operator: Callable[[], _Definition]) -> Draft:
    operator = read_operator()
    if "get_output" in operator.functions:
        raise InputError(f"{GOLDEN} has a get_output, which changes the kernel's results before they are compared")
    inputs = _inputs(record, operator)
    stated = {name: _attribute(value) for name, value in (record.get("attrs") or {}).items() if name not in inputs}
    attrs = {name: stated[name] for name in stated if name in operator.parameters or operator.takes_any_keyword}
    op: str | Adapter = f"{operator.golden}:{operator.function}"
    has_hook = "get_input" in operator.functions
    if has_hook:
        attrs = stated
        op = Adapter(
            module="cann_bench",
            class_name="Golden",
            name=operator.function,
            file=operator.golden,
            settings={"function": operator.function, "inputs": operator.annotated_tensors or list(inputs)},
        )
    uncompared = [output for output in operator.outputs if output.get("compare") is False]
    unjudged = [output["name"] for output in uncompared if not _selects(output, stated)]
    return Draft(
        op=op,
        arrays="torch",
        inputs=inputs,
        attrs=attrs,
        prepare=has_hook,
        outputs=[_output(output, inputs, stated) for output in operator.outputs],
        rule_name="cann-bench's",
        note=str(record.get("note") or ""),
        remarks=[f"{name} is compared element by element, which cann-bench does not do" for name in unjudged],
    )


def _inputs(record: dict[str, Any], operator: _Definition) -> dict[str, Argument]:
    """The tensors go by the names in proto.yaml if the function has them, and else by position."""
    shapes = _shapes(record)
    attrs = record.get("attrs") or {}
    names = operator.annotated_tensors or [name for name in operator.parameters if name not in attrs][: len(shapes)]
    listed = operator.tensor_names if set(operator.tensor_names) <= set(operator.parameters) else names
    if len(shapes) > len(listed):
        raise InputError(f"has {len(shapes)} input shapes, and {operator.function} takes {len(listed)} tensors")
    ranges = record.get("value_range")
    found: dict[str, Argument] = {}
    for position, (name, shape) in enumerate(zip(listed, shapes)):
        dtype = _at(record.get("dtype") or "float32", position)
        argument = _argument(shape, dtype, _range_of(ranges, name, position))
        takes_list = "list[" in operator.parameters[name].lower() and "Union" not in operator.parameters[name]
        found[name] = [argument] if takes_list and isinstance(argument, dict) else argument
    # An attribute may stand in for a tensor that is absent.
    kept = [name for name in listed if found.get(name) is not None or name not in attrs]
    return {name: found.get(name) for name in operator.parameters if name in kept}


def _at(values: Any, position: int) -> Any:
    """The last value of a list stands for all that would follow it."""
    return values[min(position, len(values) - 1)] if isinstance(values, list) else values


def _range_of(ranges: Any, name: str, position: int) -> Any:
    if isinstance(ranges, dict):
        return ranges if ranges.get("name") == "nd" else ranges.get(name)
    return _at(ranges, position) if _is_nested(ranges) else ranges or None


def _is_nested(ranges: Any) -> bool:
    return isinstance(ranges, list) and any(item is None or isinstance(item, list | dict) for item in ranges)


def _argument(shape: Any, dtype: Any, value_range: Any) -> Argument:
    if shape in (None, "null") or (isinstance(shape, list) and None in shape):
        return None
    if is_shape(shape) or not isinstance(shape, list):
        return _tensor(shape, _at(dtype, 0), value_range[0] if _is_nested(value_range) else value_range)
    return [
        _tensor(member, _at(dtype, position), _at(value_range, position) if _is_nested(value_range) else value_range)
        for position, member in enumerate(shape)
    ]


def _tensor(shape: Any, dtype_name: Any, value_range: Any) -> Tensor:
    dtype = dtype_named(dtype_name)
    return tensor_entry(shape, dtype, _fill(value_range, dtype))


def _fill(value_range: Any, dtype: DType) -> Fill:
    if value_range in (None, "null", []):
        return closed_range(0, 100 if dtype.is_whole else 1, dtype)
    if isinstance(value_range, dict):
        if value_range.get("name") != "nd":
            raise InputError(f"unknown value_range {reprlib.repr(value_range)}")
        return normal(_middle(value_range["mean"]), _middle(value_range["std"]), dtype)
    low = number_of(_at(value_range, 0))
    high = number_of(_at(value_range, 1))
    if dtype.is_whole or (isfinite(low) and isfinite(high)):
        return closed_range(low, high, dtype)
    if isnan(low) and isnan(high):
        return closed_range(-1, 1, dtype, include=[nan]) | {"share": NAN_SHARE}
    if low == -inf or high == inf:
        return closed_range(-1, 1, dtype, include=[-inf, inf]) | {"share": INFINITE_SHARE}
    return closed_range(-1, 1, dtype)


def _middle(ends: Any) -> float:
    return (number_of(_at(ends, 0)) + number_of(_at(ends, 1))) / 2


def _attribute(value: Any) -> Any:
    """cann-bench passes text that is a number as one."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _selects(output: dict[str, Any], attrs: dict[str, Any]) -> bool:
    """Whether it holds distinct indices, as of the largest value or the top k. Those of a running minimum repeat."""
    gather = output.get("index_gather")
    return isinstance(gather, dict) and gather.get("dim_attr") in attrs and ("value_reduce" in gather or "k" in attrs)


def _output(output: dict[str, Any], inputs: dict[str, Argument], attrs: dict[str, Any]) -> StatedOutput:
    name = output["name"]
    indices = None
    if _selects(output, attrs):
        indices = {"into": output["index_gather"]["input"], "axis": attrs[output["index_gather"]["dim_attr"]]}
    return StatedOutput(name=f"{name}_out" if name in inputs else name, indices=indices)
