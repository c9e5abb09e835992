"""The columns, ranges and specs of a TTK table mean what they do in TTK."""

from math import inf

import numpy as np
import pytest
from importers.suites import imported, ttk_file, write
from support import need

import npuverify as nv
from npuverify.importers.ttk_rows import Row

GOLDEN = """
import numpy as np
from ttk.utilities.dtypes import numpy_bfloat16
from helper import twice

__spec__ = {"flip": "Flip", "both": "Both", "sorts": "Sorts"}
__golden__ = {"kernel": {"three": "three", "roll": "roll", "step": "step", "lists": "lists"}}
__input__ = {"kernel": {"lists": "in_line"}}
EXACT = {name: {"standard": "binary_equal"} for name in ["float32"]}

class Flip:
    tolerance = EXACT
    def golden(x, **kwargs):
        return x[::-1].copy()

class Both(Flip):
    def golden(x, **kwargs):
        return x[::-1].copy(), x / 3

class RollTestSpec:
    tolerance = EXACT

class Sorts(Flip):
    pre_compare = sorted

class ByItsNameTestSpec:
    def golden(x, factor, **kwargs):
        assert numpy_bfloat16().__name__ == "bfloat16"
        return twice(x) * factor

def three(x, **kwargs):
    return x + 1, None if kwargs.get("none") else x + 2, x + 3

def roll(x, amount, **kwargs):
    return np.roll(x, int(amount)) * amount[0]

def step(weights, moment, **kwargs):
    return weights + 1, moment + 2

def lists(parts, last, **kwargs):
    return parts[0] + parts[1] + last

def in_line(parts, last, **kwargs):
    return [parts[0], -parts[1], last]
"""
TWO = {"input_shapes": "((64,), (64,))", "output_shapes": "((64,), (64,))"}


def row(name, op, **more):
    columns = {"testcase_name": name, "op_name": op, "input_shapes": "((64,),)", "output_shapes": "((64,),)"}
    return columns | {"input_dtypes": "float32", "output_dtypes": "float32", "input_data_ranges": "(1, 2)"} | more


ROWS = [
    row("exact", "flip"),
    row("other_dtype", "flip", input_dtypes="float16", output_dtypes="float16", precision_tolerances="(0.1, 0.1)"),
    row("large", "flip", input_shapes="((300000,),)"),
    row("mixed", "both", output_shapes="((64,), (64,))", output_dtypes="('float32', 'float16')"),
    row("pre_compare", "sorts"),
    row("named", "by_its_name", attributes="{'factor': 1, '#hint': 0}", attributes3="{'factor': 4}"),
    row("fewer", "three"),
    row("absent", "three", output_shapes="((64,), None, (64,))"),
    row("not_given", "three", output_shapes="((64,), (64,), (64,), (64,))", attributes="{'none': True}"),
    row("scalar", "roll", input_shapes="((64,), ())", input_dtypes="(float32, int32)", attributes="{'amount': 2}"),
    row("second_in_place", "step", **TWO, output_inplace_indexes="(None, 1)"),
    row("defined", "step", **TWO, attributes="{'m': 7}"),
    row("lists", "lists", input_shapes="(((2, 2), (2,)), (2, 2))", attributes="{'parts': [1, 2], 'last': [5, 6]}"),
]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ttk") / "op"
    ttk_file(folder, ROWS, GOLDEN)
    write(folder / "tests/assets/helper.py", "def twice(x): return x + x")
    definition = 'this->Input("w"); this->Input("m"); /* Input("x") */ this->Output("w"); this->Output("y"); OP_ADD(S);'
    write(folder / "op_host/step_def.cpp", definition)
    outcome = imported(folder, "--run-code")
    assert list(outcome.skipped) == ["pre_compare"]
    return outcome


def one_ulp_off(values):
    return np.nextafter(values, values.dtype.type(9))


def test_a_spec_may_ask_for_equal_bits_in_a_dtype(suite):
    for name in ("exact", "large", "scalar"):
        assert suite.cases[name].default_tolerance.rule == "exact"
    golden = nv.generate(suite.cases["mixed"])
    copy, third = golden.expected_arrays().values()
    assert nv.compare(golden, [copy, third]).verdict == "pass"
    assert nv.compare(golden, [one_ulp_off(copy), third]).verdict == "fail"
    assert suite.cases["mixed"].default_tolerance.rule == "bound"


def test_no_share_of_wrong_elements_is_forgiven(suite):
    golden = nv.generate(suite.cases["other_dtype"])
    result = golden.expected_arrays()["out"].copy()
    result[-1] = np.nan
    assert nv.compare(golden, result).verdict == "fail"


def test_helpers_and_further_attributes(suite):
    inputs, outputs = suite.arrays("named")
    np.testing.assert_array_equal(outputs["out"], 8 * inputs["x"])


@pytest.mark.parametrize(("name", "added"), [("fewer", [1]), ("absent", [1, 3]), ("not_given", [1, 3])])
def test_results_go_to_outputs_by_position(suite, name, added):
    inputs, outputs = suite.arrays(name)
    np.testing.assert_array_equal(list(outputs.values()), [inputs["x"] + number for number in added])
    assert ("no result for output 1" in suite.cases[name].note) == (name == "not_given")


def test_a_scalar_is_an_array_of_one_element_that_converts_to_a_number(suite):
    inputs, outputs = suite.arrays("scalar")
    np.testing.assert_array_equal(outputs["out"], 2 * np.roll(inputs["x"], 2))


def test_outputs_in_place(suite):
    assert list(suite.arrays("second_in_place")[1]) == ["out_0", "moment"]
    inputs, outputs = suite.arrays("defined")
    assert list(outputs) == ["weights", "out_1"]
    assert set(inputs["moment"]) == {7}


def test_an_attribute_fills_a_list_and_is_broadcast(suite):
    assert suite.arrays("lists")[1]["out"].tolist() == [[4, 5], [4, 5]]


def drawn(ranges, dtype="float32", shapes="((4000,),)", name="a"):
    table_row = Row(name, {"shapes": shapes, "dtypes": dtype, "input_data_ranges": ranges})
    arguments = table_row.arguments(table_row.listed("shapes"), "dtypes", "input_data_ranges")
    bundle = nv.generate({"op": "numpy.copy", "inputs": {"arg0": arguments[-1]}})
    return bundle.inputs["arg0"].load()


def test_a_quarter_of_the_values_are_the_numbers_of_the_range():
    values = drawn("((0, 1),)")
    assert (values == 0).sum() == (values == 1).sum() == 500
    assert set(drawn("(3, 3, 5)")) == {3, 5}
    assert set(drawn("((3,),)")) == {3}
    assert set(drawn("(5, 3)", "int8")) == {3, 4, 5}
    assert np.signbit(drawn("(-0, 0)")).sum() == 3500


def test_a_missing_range_is_the_default_and_a_single_one_stands_for_all():
    three = "((99,), (99,), (99,))"
    for ranges, ends in [("((0, 1), (8, 9))", (-2, 2)), ("((8, 9),)", (8, 9)), ("((None, 9),)", (-2, 9))]:
        values = drawn(ranges, shapes=three)
        assert (values.min(), values.max()) == ends


def test_an_end_that_is_not_finite_is_planted_among_finite_values():
    half_open = drawn("(0, inf)", "float16")
    assert (half_open == inf).sum() == 500 and half_open[half_open < inf].max() > 60_000
    with_nan = drawn("(nan, 4)")
    assert np.isnan(with_nan).sum() == 500 and 0 <= np.nanmin(with_nan) < 1
    assert np.isnan(drawn("(nan, nan)")).all()
    assert drawn("(-inf, inf)", "int16").min() == -(2**15)


@pytest.mark.parametrize("ranges", ["(-inf, inf)", "(-65504, 65504)", "(-1, 1e5)"])
def test_the_whole_range_of_a_float_has_every_magnitude(ranges):
    sizes = np.abs(drawn(ranges, "float16"))
    assert ((sizes > 1e-4) & (sizes < 1e-2)).mean() > 0.1 and ((sizes > 1e2) & (sizes < 1e4)).mean() > 0.1


def test_a_scalar_is_not_always_an_end_of_its_range():
    values = {drawn("(0, 1)", shapes="((1,),)", name=str(name))[0] for name in range(12)}
    assert {0, 1} < values


def test_dtypes_with_rules_of_their_own():
    assert set(drawn("(-1, 0)", "bool")) == {False, True}
    assert drawn("(-5, -1)", "bool").all()
    scales = drawn("(None, None)", "float8_e8m0").astype(float)
    assert (scales.min(), scales.max()) == (2**-3, 2)
    assert drawn("(1, 1)", "uint1", "((2, 8),)").tolist() == [255, 255]
    assert drawn("(1, 1)", "complex32", "((3,),)").shape == (3, 2)


API_GOLDEN = """
__golden__ = {"aclnn": {"aclnnAxpy": "axpy", "aclnnSmooth": "smooth"}}
__spec__ = {"torch_npu.npu_shift": "Shift"}

def axpy(total, alpha, x, times=1, **kwargs):
    return total + times * alpha.item() * x

def smooth(x, label_smoothing, y, out, **kwargs):
    return x + label_smoothing * y

class Shift:
    def golden(x, *, bias=None, **kwargs):
        return x + bias
"""
HEADER = """
aclnnStatus aclnnAxpyGetWorkspaceSize(aclTensor* selfRef, const aclScalar* alpha /* a, b */, const aclTensor* other,
    int64_t times, uint64_t* workspaceSize, aclOpExecutor** executor);
"""


def api_row(name, api, count, **more):
    columns = {"testcase_name": name, "api_name": api, "tensor_view_shapes": repr([(2, 3)] * count)}
    return columns | {"tensor_dtypes": "int32", "input_data_ranges": "((100, 200), (1, 9))"} | more


@pytest.fixture(scope="module")
def apis(tmp_path_factory):
    need("torch")
    folder = tmp_path_factory.mktemp("apis") / "op"
    smoothing = {"attributes": "{'labelSmoothing': 2}"}
    rows = [
        api_row("ref", "aclnnAxpy", 2, scalar_dtypes="int8", scalar_data_ranges="(3, 3)"),
        api_row("given", "aclnnAxpy", 2, scalar_dtypes="int8", attributes="{'alpha': 2, 'times': 5}"),
        api_row("camel", "aclnnSmooth", 3, **smoothing, tensor_view_strides="((3, 1), None, None)"),
        api_row("listed", "aclnnSmooth", 3, **smoothing, output_tensor_indexes="0", output_inplace_indexes="0"),
        api_row("out", "torch.add", 3, output_tensor_indexes="(2,)"),
        api_row("spec", "torch_npu.npu_shift", 2),
        api_row("strides", "aclnnSmooth", 3, **smoothing, tensor_view_strides="((1, 2), None, None)"),
        api_row("no_header", "aclnnSmooth", 3, **smoothing, scalar_dtypes="int8"),
        api_row("too_many", "torch_npu.npu_shift", 3),
        api_row("devices", "aclnnSmooth", 3, device_ids="0,1"),
    ]
    ttk_file(folder, rows, API_GOLDEN)
    write(folder / "op_host/op_api/aclnn_axpy.h", HEADER)
    return imported(folder, "--run-code")


@pytest.mark.parametrize(
    ("name", "output", "factor"),
    [("ref", "total", 3), ("given", "total", 10), ("camel", "out", 2), ("listed", "x", 2), ("out", "out", 1)],
)
def test_the_arguments_of_an_api(apis, name, output, factor):
    inputs, outputs = apis.arrays(name)
    first, second = list(inputs.values())[:2]
    assert first.min() >= 100
    np.testing.assert_array_equal(outputs[output], first + factor * second)


def test_an_api_that_only_a_spec_knows(apis):
    inputs, outputs = apis.arrays("spec")
    np.testing.assert_array_equal(outputs["out"], inputs["x"] + inputs["bias"])


def test_what_cannot_be_honoured_is_skipped(apis):
    words = {"strides": "strides", "no_header": "header", "too_many": "more inputs", "devices": "several devices"}
    assert apis.skipped.keys() == words.keys()
    assert all(word in apis.skipped[name] for name, word in words.items())
