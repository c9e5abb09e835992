"""A stored bundle of format 3. The file that it names does not exist."""

from pathlib import Path

import numpy as np

import npuverify as nv

STORED = Path(__file__).parent / "format3" / "as_written"


def verdict_on(**changed):
    bundle = nv.open_bundle(STORED)
    return nv.compare(bundle, bundle.expected_arrays() | changed)


def gated(dtype):
    x, _, spare = (values.astype(dtype) for values in nv.open_bundle(STORED).input_arrays().values())
    return x / (1 + np.exp(-x)) * spare


def test_it_gives_the_grade():
    assert verdict_on(y=gated(np.float32).astype(np.float16)).tensors[0].grade == "float32"
    assert verdict_on(y=gated(np.float16)).tensors[0].grade == "as_written"


def test_it_judges_the_errors_as_a_whole():
    assert (
        "rounding does not do that" in verdict_on(y=(gated(np.float32) * 1.0006).astype(np.float16)).tensors[0].reason
    )


def test_it_keeps_its_orders_updates_and_scratch():
    bundle = nv.open_bundle(STORED)
    assert verdict_on(lowest=bundle.expected_arrays()["lowest"][:, ::-1]).passed
    assert not verdict_on(cache=bundle.input_arrays()["cache"]).passed
    assert list(bundle.scratch) == ["spare"]
