import socket
from math import inf

import numpy as np
import pytest
from importers.suites import imported, ttk_file, write
from support import need

import npuverify as nv
from npuverify.core.errors import InputError
from npuverify.importers.reading import parse_literal

GOLDEN = """
import numpy as np

__golden__ = {
    "kernel": {"scale": "scale", "total": "total", "add_n": "add_n", "take": "take", "half": "half", "sizes": "sizes"}
}
__input__ = {"kernel": {"take": "valid_indices", "sizes": "describe"}}
__spec__ = {"negate": "Negate"}

def scale(x, bias=None, *, factor=1.0, **kwargs):
    return (x * factor + (0 if bias is None else bias)).astype(kwargs["output_dtypes"][0])

def total(x, axes):
    return [x.sum(tuple(axes))]

def add_n(parts, **kwargs):
    return sum(parts)

def take(x, indices, **kwargs):
    return x[indices]

def valid_indices(x, indices, **kwargs):
    return x, indices % len(x)

def half(x):
    return np.float16(x).cumsum(1)

def describe(x):
    return [np.array(x.shape)]

def sizes(x):
    return x

class Negate:
    def golden(value, **kwargs):
        return -value
"""


def row(name, op="scale", shapes="((4, 50), None)", dtypes="('float16',)", output="((4, 50),)", **more):
    columns = {"testcase_name": name, "op_name": op, "input_shapes": shapes, "input_dtypes": dtypes}
    return columns | {"output_shapes": output, "output_dtypes": "('float16',)", "ub_tail": "TRUE"} | more


NZ = {"input_formats": "FRACTAL_NZ", "input_ori_formats": "ND"}
ROWS = [
    row("plain", attributes="{'factor': 0.3}", remark="中文备注", soc_series="('Ascend910B',)"),
    row("loose", shapes="((4, 50))", dtypes="('float16')", output="ELEWISE", input_data_ranges="((5, 6))"),
    row("required", input_data_ranges="((-1, 1, inf, nan, float('-inf'), 7),)"),
    row("close", precision_tolerances="((0.01, 0.001),)", absolute_precision="1e-3"),
    row("axes", "total", "((4, 50), (1,))", "('float16', 'int32')", "((4,),)", attributes="{'axes': [1], 'x2': 1}"),
    row("list", "add_n", "(((4, 50), (4, 50)),)"),
    row("take", "take", "((4,), (9,))", "('float16', 'int64')", "((9,),)", input_data_ranges="((0, 1), (90, 99))"),
    row("in_place", "negate", "((4, 50),)", output_inplace_indexes="(0,)"),
    row("half", "half", "((4, 50),)"),
    row("sizes", "sizes", "((4, 50),)", output="((2,),)"),
    row("off", is_enabled="FALSE"),
    row("code", attributes="{'factor': open('witness', 'w')}"),
    row("other_size", output="((4, 51),)"),
    row("more_ranges", input_data_ranges="((0, 1), (0, 1), (0, 1))"),
    row("padded", shapes="((1, 1, 16, 16),)", input_ori_shapes="((3, 4),)", **NZ),
    row("files", manual_input_binaries="('x.bin',)"),
    row("no_golden", "elsewhere"),
    row("odd_dtype", dtypes="('float4_e1m2',)"),
    row("large", shapes="((1000, 1000), None)", dtypes="('complex32',)"),
]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ttk") / "op"
    ttk_file(folder, ROWS, GOLDEN)
    outcome = imported(folder, "--run-code", "--max-elements", 1000)
    assert sorted([*outcome.cases, *outcome.skipped]) == sorted(each["testcase_name"] for each in ROWS)
    return outcome


def test_a_golden_that_casts_to_the_output_dtype_is_still_computed_in_float64(suite):
    inputs, outputs = suite.arrays("plain")
    exact = inputs["x"].astype(float) * 0.3
    np.testing.assert_array_equal(outputs["out"], exact.astype(np.float16))
    golden = nv.generate(suite.cases["plain"])
    assert nv.compare(golden, np.nextafter(outputs["out"], 2 * outputs["out"])).verdict == "fail"


def test_a_golden_that_computes_in_16_bits_passes_itself(suite):
    golden = nv.generate(suite.cases["half"])
    x = golden.inputs["x"].load()
    assert nv.compare(golden, x.cumsum(1)).passed
    assert not nv.compare(golden, x.cumsum(1) - x).passed


def test_a_golden_is_told_the_dtypes_of_the_row(tmp_path):
    golden = """
    import numpy as np
    __golden__ = {"kernel": {"scale": "scale"}}
    def scale(x, bias, input_dtypes):
        return np.maximum(x, np.finfo(input_dtypes[0]).eps)
    """
    _, outputs = imported(ttk_file(tmp_path / "op", [row("a")], golden), "--run-code").arrays("a")
    assert outputs["out"].min() == np.finfo(np.float16).eps


def test_two_goldens_may_each_have_a_helper_of_one_name(tmp_path):
    golden = """
    __golden__ = {"kernel": {"scale": "scale"}}
    def scale(x, bias):
        from helper import FACTOR
        return x * FACTOR
    """
    for factor in (2, 4):
        ttk_file(tmp_path / f"ops/{factor}", [row(f"by_{factor}")], golden)
        write(tmp_path / f"ops/{factor}/tests/assets/helper.py", f"FACTOR = {factor}")
    outcome = imported(tmp_path / "ops", "--run-code")
    for factor in (2, 4):
        inputs, outputs = outcome.arrays(f"by_{factor}")
        np.testing.assert_array_equal(outputs["out"], factor * inputs["x"])


def test_ranges(suite):
    assert 1.5 < np.abs(suite.arrays("plain")[0]["x"]).max() <= 2
    loose = suite.arrays("loose")[0]["x"]
    assert 5 <= loose.min() < loose.max() <= 6
    required = suite.arrays("required")[0]["x"]
    assert {-inf, 7, inf} < set(required.flat)
    assert np.isnan(required).any()


def test_attributes_lists_and_input_makers(suite):
    inputs, outputs = suite.arrays("axes")
    np.testing.assert_array_equal(outputs["out"], inputs["x"].astype(float).sum(1).astype(np.float16))
    assert list(suite.arrays("list")[0]) == ["parts_0", "parts_1"]
    inputs, outputs = suite.arrays("take")
    np.testing.assert_array_equal(outputs["out"], inputs["x"][inputs["indices"]])
    assert suite.arrays("sizes")[0]["x"].tolist() == [4, 50]
    inputs, outputs = suite.arrays("in_place")
    np.testing.assert_array_equal(outputs["value"], -inputs["value"])


def test_rule_platform_and_remark(suite):
    close = suite.cases["close"]
    assert close.default_tolerance.settings() == {"rule": "bound"}
    assert close.platform == "ascend950pr_9599"
    assert suite.cases["plain"].platform == "ascend910b2"
    assert "中文备注" in suite.cases["plain"].note


def test_the_golden_decides_the_size_of_an_output(suite):
    assert suite.arrays("other_size")[1]["out"].shape == (4, 50)


def test_reasons(suite):
    assert suite.skipped.pop("code").endswith("is not a literal")
    assert suite.skipped == {
        "off": "is_enabled is false",
        "more_ranges": "input_data_ranges has 3 entries for 2 arguments",
        "padded": "an input in the format FRACTAL_NZ has padding, which is not imported",
        "files": "manual_input_binaries names files, which is not imported",
        "no_golden": "no file under tests/assets registers a golden for elsewhere",
        "odd_dtype": "npuverify has no dtype 'float4_e1m2'",
        "large": "too large",
    }


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_a_table_as_windows_saves_it(tmp_path, encoding):
    outcome = imported(ttk_file(tmp_path, ROWS[:1], GOLDEN, encoding), "--run-code")
    assert "中文备注" in outcome.cases["plain"].note


def test_a_package_that_is_not_installed_costs_only_the_cases_that_use_it(tmp_path):
    golden = """
    import not_installed.math as other
    __golden__ = {"kernel": {"scale": "scale"}}
    def scale(x, bias, mode):
        return {"call": lambda: other.abs(x), "cast": lambda: x.astype(other.half), "plain": lambda: -x}[mode]()
    """
    rows = [row(mode, attributes=repr({"mode": mode})) for mode in ("call", "cast", "plain")]
    outcome = imported(ttk_file(tmp_path / "op", rows, golden), "--run-code")
    assert list(outcome.cases) == ["plain"]
    assert "needs not_installed.math.abs" in outcome.skipped["call"]


def test_a_golden_that_asks_a_server_is_skipped_before_it_connects(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        golden = f"""
        import socket
        __golden__ = {{"kernel": {{"scale": "scale"}}}}
        def scale(x, bias):
            try:
                socket.socket().connect({server.getsockname()!r})
            except Exception:
                pass
            return x
        """
        outcome = imported(ttk_file(tmp_path / "op", [row("remote")], golden), "--run-code")
        assert "uses the network" in outcome.skipped["remote"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_aclnn_row_lists_its_output_among_the_tensors(tmp_path):
    need("torch")
    golden = """
    __golden__ = {"aclnn": {"aclnnScale": "scale"}}
    def scale(self, factor, out, **kwargs):
        return (self * factor).reshape(out.shape)
    """
    columns = {
        "testcase_name": "api",
        "api_name": "aclnnScale",
        "tensor_view_shapes": "((2, 3), (6,))",
        "tensor_dtypes": "('int32',)",
        "attributes": "{'factor': 3}",
        "output_tensor_indexes": "(-1,)",
    }
    inputs, outputs = imported(ttk_file(tmp_path, [columns], golden), "--run-code").arrays("api")
    assert list(inputs) == ["self"]
    np.testing.assert_array_equal(outputs["out"], 3 * inputs["self"].reshape(6))


def test_golden_api_comes_before_a_registered_golden_and_that_before_the_api(tmp_path):
    need("torch")
    golden = """
    __golden__ = {"e2e": {"torch.abs": "doubled"}}
    def doubled(sum):
        return 2 * sum
    """
    columns = {"tensor_view_shapes": "((6,),)", "tensor_dtypes": "float32", "input_data_ranges": "((1, 2),)"}
    rows = [
        {"testcase_name": "registered", "api_name": "torch.abs", **columns},
        {"testcase_name": "column", "api_name": "torch.abs", "golden_api": "torch.neg", **columns},
        {"testcase_name": "itself", "api_name": "torch.clone", **columns},
    ]
    outcome = imported(ttk_file(tmp_path / "op", rows, golden), "--run-code")
    for name, factor in {"registered": 2, "column": -1, "itself": 1}.items():
        inputs, outputs = outcome.arrays(name)
        np.testing.assert_array_equal(outputs["out"], factor * next(iter(inputs.values())))


def test_literals():
    assert parse_literal(" ((1, -2.5), None, ND, -inf, {'a': (True,)})") == [[1, -2.5], None, "ND", -inf, {"a": [True]}]


@pytest.mark.parametrize("cell", ["9**9**9", "().__class__", "[1", "(" * 500, "-'a'", "1" * 200_000, "{[1]: 2}"])
def test_anything_else_is_refused(cell):
    with pytest.raises(InputError):
        parse_literal(cell)
