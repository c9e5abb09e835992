"""The forms that a result may take, in memory and through the files."""

from pathlib import Path

import numpy as np
import pytest
from support import cli, need

import npuverify as nv
from npuverify.core.dtypes import DTYPES
from npuverify.report.text import case_text


def stored(function, inputs, **keys):
    """The golden, as it opens from its files."""
    nv.generate({"op": function, "arrays": "numpy", "inputs": inputs, **keys}, folder="golden")
    return nv.open_bundle("golden")


def changed(values, index, value):
    copy = values.copy()
    copy[index] = value
    return copy


def test_names_and_dtypes_are_learnt():
    def results(x):
        return x, x > 0, x.astype(np.float32).sum(), [x.argmax()], None

    specs = stored(results, {"x": [4]}, dtype="float16").output_specs
    assert [str(spec) for spec in specs.values()] == ["float16 [4]", "bool [4]", "float32 []", "int64 []"]
    assert list(specs) == ["out_0", "out_1", "out_2", "out_3"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_through_the_files(dtype):
    golden = stored(lambda x: x[::-1], {"x": [33]}, dtype=dtype, outputs={"y": dtype})
    assert Path("golden/output/y.bin").stat().st_size == -(-33 * DTYPES[dtype].bits // 8)
    assert golden.expected_arrays()["y"].tobytes() == golden.input_arrays()["x"][::-1].tobytes()
    for source, status in (("output/y", 0), ("input/x", 1)):
        Path("y.bin").write_bytes(Path(f"golden/{source}.bin").read_bytes())
        assert cli("compare", "golden", "y.bin", "--html", "r.html", "--json", "r.json").status == status
        assert cli("diff", "y.bin", "golden/output/y.bin", "--dtype", dtype).status == status
    assert cli("inspect", "golden", "--export", "exported").status == 0


@pytest.mark.parametrize("settings", [{}, {"rtol": 0.1}])
def test_in_place_what_is_left_alone_keeps_its_bits(settings):
    def update(state, x):
        state[1] += x * 0.3

    golden = stored(update, {"state": [3, 8], "x": [8]}, outputs=["state"])
    state = golden.expected_arrays()["state"]
    assert nv.compare(golden, state, **settings).passed
    assert not nv.compare(golden, golden.input_arrays()["state"], **settings).passed
    assert not nv.compare(golden, changed(state, (0, 0), np.nextafter(state[0, 0], np.float32(9))), **settings).passed


def test_indices_may_differ_only_between_ties():
    outputs = {"at": {"indices": {"into": "x", "axis": 0}}}
    golden = stored(
        lambda x: np.argsort(-x, 0, kind="stable")[:2], {"x": {"values": [[5], [1], [5], [5]]}}, outputs=outputs
    )
    passing = [pair for pair in np.ndindex(5, 5) if nv.compare(golden, np.array(pair).reshape(2, 1)).passed]
    assert passing == [(first, second) for first in (0, 2, 3) for second in (0, 2, 3) if first != second]
    assert not nv.compare(golden, np.array([[0], [-1]])).passed


def test_sized_by_the_data():
    golden = stored(lambda x: x[x > 0], {"x": {"values": [1, -1, 2]}}, outputs={"y": {"capacity": 3}})
    judged = [nv.compare(golden, np.array(values, np.float32)).passed for values in ([1, 2], [1, 2, np.nan], [1, 0, 2])]
    assert judged == [True, True, False]
    with pytest.raises(nv.InputError, match="has 2 rows on these inputs"):
        stored(lambda x: x[x > 0], {"x": {"values": [1, -1, 2]}}, outputs={"y": {"capacity": 1}})


def test_only_defined_elements_are_judged():
    golden = stored(lambda x: nv.Expected(x / 3, defined=np.arange(4) < 3), {"x": [4]})
    right = golden.input_arrays()["x"] * np.float32(1 / 3)
    verdict = nv.compare(golden, changed(right, 3, np.nan))
    assert verdict.passed and verdict.tensors[0].compared == 3
    assert not nv.compare(golden, changed(right, 2, 0)).passed


def test_a_blocked_tensor_is_stored_in_blocks_and_its_padding_is_not_judged():
    inputs = {"x": {"shape": [1, 17, 1, 2], "layout": "NC1HWC0"}}
    golden = stored(lambda x: x, inputs, dtype="float16", outputs={"y": {"layout": "NC1HWC0"}})
    blocks = np.fromfile("golden/input/x.bin", np.float16).reshape(2, 2, 16)
    assert blocks[1, 1, 0] == golden.input_arrays()["x"][0, 16, 0, 1]
    for index, status in (((1, 1, 1), 0), ((1, 1, 0), 1)):
        changed(blocks, index, 9).tofile("y.bin")
        assert cli("compare", "golden", "y.bin").status == status


def test_an_empty_output_passes_and_says_that_nothing_was_compared():
    golden = stored(np.abs, {"arg0": [4, 0]})
    assert "nothing was compared" in case_text(nv.compare(golden, np.zeros((4, 0), np.float32)))
    Path("out.bin").write_bytes(b"1234")
    assert cli("compare", "golden", "out.bin").status == 2


def test_a_complex_error_is_measured_in_the_plane():
    expected = np.array([3 + 4j, complex(np.inf, 1)], np.complex64)
    assert [nv.diff(expected + step, expected, atol=1, rtol=0).passed for step in (0.6 + 0.7j, 0.6 + 0.9j)] == [
        True,
        False,
    ]
    assert not nv.diff(changed(expected, 0, complex(3, np.nan)), expected).passed
    assert "actual 3-4j, expected 3+4j" in case_text(nv.diff(expected[:1].conj(), expected[:1]))


class Accumulate(nv.Operator):
    name = "accumulate"
    scale = nv.Float(0.5)
    sign = nv.Choice(["plus", "minus"], optional=True)

    def inputs(self):
        return {"total": nv.Tensor(row=6, col=8), "x": nv.Tensor(row=4, col=8)}

    def outputs(self):
        return {"total": nv.Tensor(row=6, col=8)}

    @property
    def factor(self):
        return self.scale if self.sign == "plus" else -self.scale

    def reference(self, total, x):
        return total + np.pad(x, [(0, 2), (0, 0)]) * self.factor

    def plan(self, device):
        return nv.Plan([nv.Stage("add", nv.even(4, 2), writes=[nv.Write("total", "add")])])

    def step(self, core, tile):
        core.gm("total").add(tile.box[0], core.gm("x")[tile.box[0]] * np.float32(self.factor))


def test_a_class_works_in_place_with_no_hazard():
    nv.check_operator(Accumulate)
    golden = nv.generate({"op": Accumulate, "shape": {"scale": 2, "sign": "minus"}})
    assert not golden.hazards and nv.compare(golden, nv.emulate(golden)).passed
    assert nv.compare(golden, nv.emulate(golden, fault="skipped_core")).suspects[0].core == 1
    with pytest.raises(nv.InputError, match="one of plus, minus"):
        nv.load_case({"op": Accumulate, "shape": {"scale": 2, "sign": "times"}})


@pytest.mark.parametrize(
    ("op", "dtype"), [("numpy.negative", "hifloat8"), ("torch.clone", "hifloat8"), ("torch.clone", "float4_e2m1")]
)
def test_a_type_that_the_library_lacks_is_kept(op, dtype):
    need(op.partition(".")[0])
    assert nv.generate({"op": op, "dtype": dtype, "inputs": {"arg0": [6]}}).output_specs["out"].dtype == dtype


def test_a_cast_from_such_a_type_is_followed():
    case = {"op": lambda x: x.astype(np.float32), "dtype": "hifloat8", "inputs": {"x": [6]}}
    assert nv.generate(case).output_specs["out"].dtype == "float32"


def test_two_results_cannot_share_a_name():
    with pytest.raises(nv.InputError, match="two results that are called a_0"):
        nv.expect(lambda x: {"a": [x, x], "a_0": x}, np.ones(2))


def test_a_golden_that_is_mostly_not_finite_gets_a_warning():
    x = np.float32([-1, -2, 3])
    verdict = nv.compare(nv.expect(np.sqrt, x), np.float32([np.nan, np.nan, 3**0.5]))
    assert "67% of the expected values are NaN" in verdict.tensors[0].warnings[0]


def test_rms_norm_takes_its_default_eps_from_the_kernels_dtype():
    torch = need("torch")
    x = torch.from_numpy(nv.Stream(0, "x").normal(800, std=0.02)).reshape(8, 100)
    rms_norm = torch.nn.functional.rms_norm
    nv.assert_matches(nv.expect(rms_norm, x, (100,)), rms_norm(x, (100,)))
