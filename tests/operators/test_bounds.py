"""The bounds at production size: wide enough for any correct float32 kernel, too narrow for a rounded input."""

import numpy as np
import pytest
from support import instance, need, undiagnosed

import npuverify as nv
from npuverify.core.dtypes import round_to_hf32

ROUNDINGS = {"float16": lambda x: x.astype(np.float16).astype(np.float32), "HF32": round_to_hf32}
MSDA = {"batch": 1, "queries": 500, "heads": 8, "embed_dims": 32, "points": 4, "levels": [[116, 200]] * 4}
WIDE = {
    "points": 200,
    "batch": 1,
    "spatial": [6, 6, 6],
    "kernel": [3, 3, 3],
    "in_channels": 1024,
    "out_channels": 128,
    "with_key": True,
}
POSITIVE = {"dist": "uniform", "low": 0, "high": 1}


def in_pytorch(bundle, **changed):
    torch, pytorch = need("torch"), need("operators.pytorch")
    arrays = bundle.input_arrays() | changed
    inputs = {name: torch.from_numpy(arrays[name]) for name in bundle.case.input_specs}
    return undiagnosed(bundle, getattr(pytorch, bundle.operator)(instance(bundle.case), **inputs))


@pytest.mark.parametrize(
    ("op", "shape", "rounded"),
    [
        ("msda", MSDA, ["value", "sampling_locations", "attention_weights"]),
        ("msda_grad", MSDA | {"heads": 2}, ["value", "sampling_locations", "attention_weights", "grad_output"]),
        ("subm_sparse_conv3d", WIDE, ["feature", "weight"]),
    ],
)
def test_pytorch_float32_passes_until_one_input_is_rounded(op, shape, rounded):
    need("torch")
    bundle = nv.generate({"op": op, "shape": shape})
    assert in_pytorch(bundle).passed
    for name in rounded:
        for narrow, rounding in ROUNDINGS.items():
            assert not in_pytorch(bundle, **{name: rounding(bundle.inputs[name].load())}).passed, (name, narrow)


def test_pytorch_passes_with_all_positive_inputs():
    need("torch")
    assert in_pytorch(
        nv.generate({"op": "subm_sparse_conv3d", "shape": WIDE, "inputs": {"feature": POSITIVE, "weight": POSITIVE}})
    ).passed


@pytest.mark.parametrize("op", ["msda", "msda_grad"])
def test_pytorch_passes_on_pixel_centres(op):
    shape = MSDA | {"heads": 1, "levels": [[116, 200], [7, 5]]}
    assert in_pytorch(nv.generate({"op": op, "shape": shape, "inputs": {"sampling_locations": "pixel_centres"}})).passed


def one_term_at_a_time(bundle):
    """The least accurate sensible order: every product of every tap, added in turn in float32."""
    arrays, op = bundle.input_arrays(), instance(bundle.case)
    total = np.zeros((op.points, op.out_channels), np.float32)
    for neighbours, weight in zip(
        arrays["indices_offset"], arrays["weight"].reshape(np.prod(op.kernel), op.in_channels, -1)
    ):
        for column, row in zip(np.where(neighbours[:, None] >= 0, arrays["feature"][neighbours], 0).T, weight):
            total += column[:, None] * row
    return total


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(
    ("feature", "weight"),
    [
        ("normal", "normal"),
        (POSITIVE, POSITIVE),
        (POSITIVE, "ramp"),
        ({"dist": "constant", "value": 0.1},) * 2,
        ("constant", POSITIVE),
    ],
)
def test_a_serial_sum_passes(feature, weight, kernel):
    shape = WIDE | {"out_channels": 16, "kernel": [kernel] * 3}
    bundle = nv.generate({"op": "subm_sparse_conv3d", "shape": shape, "inputs": {"feature": feature, "weight": weight}})
    nv.assert_matches(bundle, one_term_at_a_time(bundle))


def test_weights_of_few_levels_do_not_count_as_random():
    case = {"op": "subm_sparse_conv3d", "shape": WIDE | {"out_channels": 64, "kernel": [1, 1, 1]}}
    inputs = {"feature": np.full((200, 1024), 0.1), "weight": nv.Stream(0, "w").integers(1024 * 64, 0, 2).astype(float)}
    bundle = nv.generate(case, inputs=inputs)
    nv.assert_matches(bundle, one_term_at_a_time(bundle))


def test_one_dropped_product_among_27648_fails():
    bundle = nv.generate({"op": "subm_sparse_conv3d", "shape": WIDE | {"out_channels": 16}})
    arrays, out = bundle.input_arrays(), bundle.expected_arrays()["feature_out"]
    row = int((arrays["indices_offset"] >= 0).sum(axis=0).argmax())
    out[row] -= arrays["feature"][row, 500] * arrays["weight"][1, 1, 1, 500]
    assert undiagnosed(bundle, out).verdict == "fail"


@pytest.mark.parametrize(
    ("rows", "share", "verdict"),
    [(slice(None), 0.2, "pass"), (slice(None), 0.26, "fail"), (slice(64, 128), 0.5, "fail")],
)
def test_errors_inside_the_bound_fail_when_their_rms_is_too_high(rows, share, verdict):
    bundle = nv.generate({"op": "subm_sparse_conv3d", "shape": WIDE | {"in_channels": 256, "out_channels": 64}})
    out = bundle.expected_arrays()["feature_out"]
    out[rows] += share * bundle.outputs["feature_out"].bound.load()[rows]
    assert undiagnosed(bundle, out).verdict == verdict
