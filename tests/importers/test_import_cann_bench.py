import numpy as np
import pytest
from importers.suites import imported, write
from support import need

import npuverify as nv

TOP_K = {
    "proto.yaml": """
        operator:
          name: Best
          inputs: [{name: x}, {name: bias, optional: true}]
          outputs:
          - {name: y}
          - {name: at, compare: false, index_gather: {input: x, dim_attr: dim, value_output: y}}
          schema: best(Tensor x, Tensor? bias, int k, int dim) -> (Tensor y, Tensor at)
    """,
    "golden.py": """
        import torch
        def best(x: torch.Tensor, k: int, dim: int, bias: torch.Tensor = None):
            y, at = x.topk(k, dim)
            return y if bias is None else y + bias, at
    """,
    "cases.yaml": """
        cases:
        - {case_id: ties, input_shape: [[3, 8], null], dtype: [int32], value_range: [7, 7], note: 对齐,
           attrs: {k: 2, dim: -1, unused: 1}}
        - {case_id: by_name, input_shape: [[3, 80], [1]], dtype: [float32], attrs: {k: 2, dim: -1},
           value_range: {x: [.nan, .nan], bias: [5, 6]}}
        - {case_id: infinite, input_shape: [[3, 80]], dtype: [float16], attrs: {k: 2, dim: -1},
           value_range: [[-inf, inf]]}
        - {case_id: whole, input_shape: [[3, 80]], dtype: [int8], attrs: {k: 2, dim: -1}, value_range: [1, 3]}
        - {case_id: bad, input_shape: [[3, 8]], dtype: [float32], attrs: {k: 20, dim: -1}}
    """,
}
SORTED = {
    "proto.yaml": """
        operator:
          inputs: [{name: parts}, {name: length}]
          outputs: [{name: y}]
          schema: joined(Tensor[] parts) -> Tensor y
    """,
    "golden.py": """
        import torch
        def joined(unlisted: torch.Tensor = None, parts: list[torch.Tensor] = (), length=None):
            return torch.cat(parts)[:length]
        def get_input(parts, descending):
            return [None, [part.sort(descending=descending).values for part in parts]]
    """,
    "cases.yaml": """
        cases:
        - {case_id: hook, input_shape: [[[5], [6]], null], dtype: [[float32, float32]],
           attrs: {descending: true, length: 9}}
    """,
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    need("torch")
    tasks = tmp_path_factory.mktemp("bench") / "tasks"
    for folder, files in (("best", TOP_K), ("joined", SORTED)):
        for name, text in files.items():
            write(tasks / folder / name, text)
    return imported(tasks, "--run-code")


def test_a_golden_without_hooks_is_the_operator_itself(suite):
    case = suite.cases["ties"]
    assert case.op.endswith("best/golden.py:best")
    assert case.attrs == {"k": 2, "dim": -1}
    assert "对齐" in case.note
    assert list(suite.skipped) == ["bad"]


def test_indices_may_break_a_tie_either_way(suite):
    golden = nv.generate(suite.cases["ties"])
    values = np.full((3, 2), 7, np.int32)
    assert nv.compare(golden, {"y": values, "at": np.array([[0, 7], [3, 1], [2, 4]])}).verdict == "pass"
    assert nv.compare(golden, {"y": values, "at": np.array([[0, 0], [3, 1], [2, 4]])}).verdict == "fail"


def test_ranges_mean_what_they_do_in_cann_bench(suite):
    inputs, _ = suite.arrays("by_name")
    assert np.isnan(inputs["x"]).mean() == 0.5
    assert 5 <= inputs["bias"][0] <= 6
    infinite = suite.arrays("infinite")[0]["x"]
    assert (infinite == np.inf).mean() == (infinite == -np.inf).mean() == 0.05
    assert set(suite.arrays("whole")[0]["x"].flat) == {1, 2, 3}


def test_get_input_rewrites_the_inputs(suite):
    inputs, outputs = suite.arrays("hook")
    assert (np.diff(inputs["parts_1"]) < 0).all()
    np.testing.assert_array_equal(outputs["y"], np.concatenate([inputs["parts_0"], inputs["parts_1"]])[:9])


def test_values_are_read_as_in_our_own_files(tmp_path):
    need("torch")
    write(tmp_path / "op/proto.yaml", "operator: {schema: same(Tensor x), inputs: [{name: x}]}")
    write(tmp_path / "op/golden.py", "def same(x): return x + 0")
    write(tmp_path / "op/cases.yaml", "cases: [{case_id: 010, note: 1.10, input_shape: [[1e1, 2.0]]}]")
    case = imported(tmp_path / "op", "--run-code").cases["010"]
    assert case.input_specs["x"].shape == (10, 2)
    assert "1.10" in case.note
    write(tmp_path / "op/cases.yaml", "cases: [{<<: {note: a}, case_id: 1, case_id: 2}]")
    assert "duplicate key 'case_id'" in imported(tmp_path / "op", "--run-code").skipped[None]
