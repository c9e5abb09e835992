"""What a case file may say for an operator, and a commented one to start from."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npuverify.cases.model import Case
from npuverify.cases.suite import load_case
from npuverify.cases.write import inline_yaml
from npuverify.core.errors import InputError
from npuverify.operators.distributions import DISTRIBUTIONS
from npuverify.operators.function.calling import attribute_as_data, signature_of
from npuverify.operators.record import OperatorRecord
from npuverify.operators.registry import find_operator
from npuverify.operators.user_code import anchored

COMMENT_COLUMN = 40

EXAMPLES_BY_ANNOTATION = {"int": 1, "float": 1.0, "bool": False, "str": "text", "dtype": "torch.float16"}
TENSOR = "{shape: [rows, cols]}"
TENSOR_WORDS = ("tensor", "array")


@dataclass(frozen=True, kw_only=True)
class Overview:
    operator: OperatorRecord
    inputs: list[str]
    outputs: list[str]
    tiling_keys: list[str]


def overview_of(op: str) -> Overview:
    """`op` is a name, or a path from the current folder."""
    case = example_case(op)
    return Overview(
        operator=case.operator,
        inputs=list(case.input_specs),
        outputs=list(case.declared_output_specs),
        tiling_keys=list(case.operator.tiling_keys),
    )


def example_case(op: str) -> Case:
    """`op` is a name, or a path from the current folder."""
    operator = find_operator(anchored(op, Path()))
    if operator.is_function:
        raise InputError(
            f"{op} is a function, so only a case says what its tensors are. `npuverify init --function {op}` writes one"
        )
    return load_case({"op": op, "shape": operator.example_shape})


def starter_yaml(case: Case, op: str) -> str:
    """`op` is how the file should name the operator."""
    operator = case.operator
    with case.wrap_user_errors():
        modes = [mode for tensor in operator.inputs(case.call).values() for mode in tensor.modes]
    fills = ", ".join([*DISTRIBUTIONS, *modes])
    first_input = next(iter(case.input_specs), "x")
    lines = [
        f"op: {op if op.isidentifier() else json.dumps(op)}",
        _commented(f"name: {operator.name}_example", "names the bundle's folder"),
        _commented(f"dtype: {case.dtype}", ", ".join(operator.dtypes)),
        f"platform: {case.platform}",
        "seed: 0",
        "shape:" if case.shape else "shape: {}",
        *(_commented(f"  {name}: {json.dumps(key.example)}", key.doc) for name, key in operator.keys.items()),
        _commented("# tiling: {cores: 8}", ", ".join(operator.tiling_keys)),
        _commented("# inputs:", ", ".join(case.input_specs)),
        _commented(f"#   {first_input}: {{dist: normal, std: 2}}", f"{fills}; or {{file: PATH}}"),
        "# tolerance: {rule: bound}",
        _commented("# sweep: {seed: [1, 2, 3]}", "one case for each combination; any shape key too"),
    ]
    return "\n".join(lines) + "\n"


def function_starter_yaml(function: Callable[..., Any], op: str) -> str:
    """Write what all cases of the file share. `op` is how the file should name the function."""
    inputs = []
    attrs = []
    for key, parameter in _parameters(function).items():
        annotation = "" if parameter.annotation is parameter.empty else str(parameter.annotation).lower()
        if parameter.kind is parameter.KEYWORD_ONLY and not annotation and parameter.default is None:
            attrs.append(_commented(f"  # {key}:", "left at its default"))
        elif _is_tensor(parameter, annotation):
            inputs.append(_input_line(key, parameter, annotation))
        else:
            attrs.append(_attribute_line(key, parameter, annotation))
    lines = [
        f"op: {inline_yaml(op)}",
        _commented("dtype: float32", "of each tensor that does not state its own"),
        _commented("shape: {rows: 75, cols: 501}", "any names; sizes that leave a tail find more bugs"),
        _commented("inputs:" if inputs else "inputs: {}", "the shapes are guesses: make them your kernel's"),
        *inputs,
        _commented(
            "attrs:" if any(not line.lstrip().startswith("#") for line in attrs) else "# attrs:", "other arguments"
        ),
        *attrs,
        _commented("# outputs: {y: {dtype: float32}}", "names and dtypes, in the order returned"),
        _commented(
            "# split: {axis: 0, cores: 8, tile: 4}", "how your kernel shares its work, to name the core at fault"
        ),
        _commented("# sweep: {dtype: [float16, float32]}", "one case for each combination; any shape key or attr too"),
    ]
    return "\n".join(lines) + "\n"


def _commented(line: str, comment: str) -> str:
    return f"{line:{COMMENT_COLUMN}} # {comment}" if comment else line


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Each goes by its key in a case. One tensor stands in for a function that does not show its signature."""
    signature = signature_of(function)
    if signature is None:
        return {"arg0": inspect.Parameter("arg0", inspect.Parameter.POSITIONAL_ONLY)}
    parameters = signature.parameters.values()
    named = [found for found in parameters if found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD)]
    return {
        f"arg{position}" if found.kind is found.POSITIONAL_ONLY else found.name: found
        for position, found in enumerate(named)
    }


def _is_tensor(parameter: inspect.Parameter, annotation: str) -> bool:
    if annotation:
        return any(word in annotation for word in TENSOR_WORDS)
    return parameter.default is parameter.empty or parameter.default is None


def _is_list(annotation: str) -> bool:
    return any(word in annotation for word in ("list", "sequence", "tuple"))


def _input_line(key: str, parameter: inspect.Parameter, annotation: str) -> str:
    if parameter.default is None:
        return _commented(f"  {key}: null", f"absent; or {TENSOR}")
    return f"  {key}: [{TENSOR}, {TENSOR}]" if _is_list(annotation) else f"  {key}: {TENSOR}"


def _attribute_line(key: str, parameter: inspect.Parameter, annotation: str) -> str:
    if parameter.default is parameter.empty:
        example = next((value for word, value in EXAMPLES_BY_ANNOTATION.items() if word in annotation), None)
        return _commented(f"  {key}: {inline_yaml([example] if _is_list(annotation) else example)}", "a guess")
    try:
        return f"  {key}: {inline_yaml(attribute_as_data(parameter.default))}"
    except InputError:
        return _commented(f"  # {key}:", "left at its default, which a case cannot hold")
