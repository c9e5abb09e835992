"""The cases in docs/operators.md do what the page says."""

import re
from pathlib import Path

import pytest
from support import SMALL, write

import npuverify as nv
from npuverify.cases.hazards import hazards_of

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")
WIDE_HEADS = {"batch": 1, "queries": 8, "embed_dims": 256, "points": 64, "levels": [[7, 9]]}


@pytest.mark.parametrize("block", re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
def test_the_examples_pass(block, tmp_path):
    bundle = nv.generate(write(tmp_path / "case.yaml", block))
    nv.assert_matches(bundle, nv.emulate(bundle))


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("causal_conv1d", {"batch": 1, "dim": 4, "seq_len": 80, "width": 65}),
        ("msda", WIDE_HEADS | {"heads": 13}),
        ("msda_grad", WIDE_HEADS | {"heads": 11}),
        ("scatter_add_grad", {"grad_out": [100], "index": [16321], "dim": 0}),
        ("reflection_pad3d_grad", {"input": [1, 1, 1, 561, 32], "padding": [0] * 6}),
        ("subm_sparse_conv3d", SMALL["subm_sparse_conv3d"]["shape"] | {"kernel": [3, 1, 5]}),
    ],
)
def test_the_first_hazard_of_each_operator_is_an_error(op, shape):
    assert any(hazard.is_error for hazard in hazards_of(nv.load_case({"op": op, "shape": shape})))
