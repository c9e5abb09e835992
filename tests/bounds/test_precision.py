"""A precision checks its own values, and keeps one spelling of each."""

import pytest

from npuverify.core.errors import InputError
from npuverify.core.precision import Precision


def test_spellings_are_made_canonical():
    precision = Precision(compute="FP16", accumulate="bf16", matmul="HF32", approximate=["Rsqrt", "reciprocal"])
    assert precision.declared() == {
        "compute": "float16",
        "accumulate": "bfloat16",
        "matmul": "hf32",
        "approximate": ["reciprocal", "rsqrt"],
    }
    assert Precision(**precision.declared()) == precision
    assert Precision(approximate="rsqrt").approximate == ("rsqrt",)


@pytest.mark.parametrize(
    ("key", "value", "accepted"),
    [
        ("compute", "int8", "float16"),
        ("compute", "hf32", "float16"),
        ("accumulate", ["float16"], "bfloat16"),
        ("matmul", "tf32", "hf32"),
        ("approximate", ["exp"], "rsqrt"),
        ("approximate", True, "rsqrt"),
    ],
)
def test_other_values_are_refused(key, value, accepted):
    with pytest.raises(InputError, match=f"precision.{key} .*Accepted: .*{accepted}"):
        Precision(**{key: value})
