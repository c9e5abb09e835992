"""What a case file may say for an operator."""

from dataclasses import dataclass

from npuverify.cases.parse.keys import tiling_keys
from npuverify.cases.starter import example_case
from npuverify.operators.record import OperatorRecord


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
        outputs=list(case.output_specs),
        tiling_keys=tiling_keys(case.operator),
    )
