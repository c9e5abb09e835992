import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import golden, need, write

import npuverify as nv
from npuverify.core.dtypes import round_to
from npuverify.core.tolerance import RULE_SETTINGS

INF, NAN = np.inf, np.nan


def passes(rule, actual, expected, dtype="float32", **settings):
    actual, expected = round_to(np.array(actual, float), dtype), np.array(expected, np.float32)
    return nv.diff(actual, expected, rule=rule, **settings).passed


@pytest.mark.parametrize(
    ("rule", "dtype", "inside", "outside", "expected"),
    [
        ("exact", "float32", [-0.0, NAN, INF], [2.0**-149, NAN, INF], [0, NAN, INF]),
        ("allclose", "float32", [1 + 94 * 2.0**-23], [1 + 95 * 2.0**-23], [1]),
        ("torch", "float16", [1 + 2.0**-10], [1 + 2.0**-9], [1]),
        ("cann-mixed-v1", "float16", [1 + 2.0**-8], [1 + 5 * 2.0**-10], [1]),
        ("cann-mixed-v1", "float32", [100.009], [100.011], [100]),
        ("cann-mixed-v2", "float16", [1.0625] + [1] * 99, [1.0625] * 2 + [1] * 98, [1] * 100),
        ("cann-mixed-v2", "bfloat16", [1.25] + [1] * 99, [1.25 + 2.0**-7] + [1] * 99, [1] * 100),
        ("cann-mixed-v2", "float16", [INF] + [1] * 199, [NAN] + [1] * 199, [1e5] + [1] * 199),
        ("cann-mere-mare", "float16", [4 + 2.0**-8, 4], [4 + 2.0**-8] * 2, [4, 4]),
        ("cann-mere-mare", "float32", [1 + 9 * 2.0**-13] + [1] * 15, [1 + 11 * 2.0**-13] + [1] * 15, [1] * 16),
    ],
)
def test_each_side_of_a_limit(rule, dtype, inside, outside, expected):
    assert passes(rule, inside, expected, dtype) and not passes(rule, outside, expected, dtype)


@pytest.mark.parametrize(("level", "most"), [("L0", 2), ("L1", 1.5), ("L2", 1.2)])
def test_cann_dual_levels(level, most):
    def judged(ratio):
        return passes("cann-dual", [1 + ratio / 64] * 4, [1] * 4, third=np.full(4, 1 + 1 / 64, np.float32), level=level)

    assert judged(most - 0.01) and not judged(most + 0.01)


def test_cann_dual_small_values_and_infinities():
    zeros = np.zeros(4, np.float32)
    assert [passes("cann-dual", [1] * n + [0] * (4 - n), zeros, third=zeros) for n in (2, 3)] == [True, False]
    assert [passes("cann-dual", [INF, 1], [1e5, 1], third=np.array([b, 1], np.float32)) for b in (INF, 1e5)] == [
        True,
        False,
    ]


def test_allclose_forgives_exactly_its_share():
    assert [passes("allclose", [2] * n + [1] * (1000 - n), [1] * 1000, max_bad=1e-3) for n in (1, 2)] == [True, False]


SPECIAL = st.sampled_from([0.0, 1.0, -1.0, NAN, INF, -INF, 1e-5, 1e-6])


@given(st.lists(st.tuples(SPECIAL, SPECIAL), min_size=1, max_size=4))
def test_allclose_is_numpys(pairs):
    actual, expected = np.array(pairs, np.float32).T
    wrong = int((~np.isclose(actual, expected, 1e-3, 2e-6, equal_nan=True)).sum())
    assert nv.diff(actual, expected, rtol=1e-3, atol=2e-6).tensors[0].mismatches == wrong


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1.3e-6), ("float16", 1e-3), ("bfloat16", 1.6e-2)])
def test_torch_is_pytorchs_near_the_limit(dtype, rtol):
    torch = need("torch")
    expected = torch.from_numpy(nv.Stream(0, "e").normal(50_000)) * torch.logspace(-5, 2, 50_000)
    actual = expected + (1e-5 + rtol * expected.abs()) * torch.from_numpy(nv.Stream(0, "a").uniform(50_000, 0.5, 1.5))
    actual, expected = (tensor.to(getattr(torch, dtype)) for tensor in (actual, expected))
    wrong = int((~torch.isclose(actual, expected, rtol, 1e-5)).sum())
    assert nv.diff(actual, expected, rule="torch").tensors[0].mismatches == wrong > 1000


@pytest.mark.parametrize("rule", sorted(RULE_SETTINGS.keys() - {"cann-dual"}))
@pytest.mark.parametrize("special", [NAN, INF])
def test_one_nonfinite_element_fails_under_every_rule(rule, special):
    bundle = golden("causal_conv1d")
    out = bundle.expected_arrays()["out"]
    assert nv.compare(bundle, out, rule=rule).passed
    out[1, 3, -1] = special
    assert nv.compare(bundle, out, rule=rule).verdict == "fail"


@pytest.mark.parametrize("rule", sorted(RULE_SETTINGS.keys() - {"bound"}))
def test_integers_are_exact_under_any_rule_however_large(rule):
    big = np.array([2**62, 5])
    assert not nv.diff(big + np.array([1, 0]), big, rule=rule).passed


def test_where_nan_is_expected_a_number_is_wrong():
    bundle = golden("msda", inputs={"attention_weights": "nonfinite"})
    assert nv.compare(bundle, np.nan_to_num(bundle.expected_arrays()["output"])).diagnosis.kind == "nonfinite"


def test_float16_overflow_is_inf_unless_the_launch_saturates():
    bundle = golden(
        "reflection_pad3d_grad", dtype="float16", inputs={"grad_output": {"dist": "uniform", "low": 3e4, "high": 6e4}}
    )
    overflowed = nv.emulate(bundle).outputs["grad_input"]
    saturated = np.nan_to_num(overflowed)
    assert np.isinf(overflowed).any()
    verdicts = [
        nv.compare(bundle, out, saturate=mode).passed for out in (overflowed, saturated) for mode in (False, True)
    ]
    assert verdicts == [True, False, False, True]


SPECIAL = np.array([[-INF, NAN, INF, 6e4, *np.linspace(0.1, 3, 60)]], np.float16)


@pytest.mark.parametrize("rule", ["bound", "exact"])
@pytest.mark.parametrize(
    ("function", "is_a_copy"),
    [
        (lambda x: x.T, True),
        (lambda x: x.astype(np.float32)[:, ::-1].astype(np.float16), True),
        (lambda x: np.where(x > 1, x, np.float16(-INF)), True),
        (lambda x: x + x, False),
        (lambda x: np.where(x > 1, x * x * x + x, np.float16(0)), False),
    ],
)
def test_a_chip_that_saturates_keeps_only_the_inf_and_nan_that_it_moves(function, is_a_copy, rule):
    given = {"x": {"values": SPECIAL.tolist(), "dtype": "float16"}}
    bundle = nv.generate({"op": function, "platform": "ascend310p3", "inputs": given, "tolerance": rule})
    with np.errstate(all="ignore"):
        result = function(SPECIAL)
    assert nv.compare(bundle, result).passed == is_a_copy
    assert nv.compare(bundle, np.nan_to_num(result)).passed


def test_copies_are_known_by_element_and_in_a_stored_bundle(tmp_path):
    source = "import numpy as np\ndef join(x): return np.concatenate([x, x + x])"
    given = {"x": {"values": SPECIAL.tolist(), "dtype": "float16"}}
    nv.generate({"op": f"{write(tmp_path / 'join.py', source)}:join", "inputs": given}, folder=tmp_path / "golden")
    bundle = nv.open_bundle(tmp_path / "golden")
    with np.errstate(all="ignore"):
        doubled = SPECIAL + SPECIAL
    clamped = np.nan_to_num(doubled)
    halves = [(SPECIAL, clamped), (SPECIAL, doubled), (np.abs(SPECIAL), clamped)]
    assert [nv.compare(bundle, np.concatenate(pair), saturate=True).passed for pair in halves] == [True, False, False]


def test_an_element_with_no_finite_bound_never_passes_unjudged():
    inputs = {"x": [3e38, -3e38, 0, 0], "weight": [1.0, 1], "bias": [0.0]}
    bundle = nv.generate(
        {"op": "causal_conv1d", "shape": {"batch": 1, "dim": 1, "seq_len": 4, "width": 2}}, inputs=inputs
    )
    out = bundle.expected_arrays()["out"]
    out[0, 0, 1] = 12345
    with pytest.raises(nv.InputError, match="1 of its elements have no finite bound"):
        nv.compare(bundle, out)
    assert nv.compare(bundle, out, rule="exact").verdict == "fail"


def test_a_fill_that_stands_where_nan_is_expected_is_called_out():
    bundle = golden("causal_conv1d", inputs={"x": {"dist": "constant", "value": NAN}})
    unwritten = np.full(bundle.outputs["out"].spec.size, -1, np.int32).view(np.float32)
    with pytest.raises(nv.InputError, match="so is memory filled with 0xFF"):
        nv.compare(bundle, unwritten)
    unwritten[:5] = NAN
    assert "never written" in nv.compare(bundle, unwritten).tensors[0].warnings[0]
    assert nv.compare(bundle, nv.emulate(bundle)).tensors[0].warnings == ()


def test_a_looser_rule_covers_the_workspace_too():
    bundle = golden("subm_sparse_conv3d")
    emulation = nv.emulate(bundle)
    emulation.regions["R1"][...] = emulation.regions["R1"].astype(np.float16)
    assert [nv.compare(bundle, emulation, **rule).verdict for rule in ({}, {"rtol": 1e-2, "atol": 1e-2})] == [
        "fail",
        "pass",
    ]


def test_limit_used_counts_limits_near_zero():
    expected = np.full(8, 1e-38, np.float32)
    (tensor,) = nv.diff(expected * 2, expected, rtol=0.1, atol=0).tensors
    assert tensor.statistics.limit_used == pytest.approx(10, rel=0.01)
