"""Against what the upstream kernels wrote on a CPU stand-in; see examples/recorded."""

from pathlib import Path

import numpy as np
import pytest

import npuverify as nv
from npuverify.report.wording.judgement import verdict_of
from npuverify.run.judge.files import judge_files

RECORDED = Path(__file__).parents[2] / "examples" / "recorded"
ORDER_DEPENDENT = {"grad_value", "feature_out"}


@pytest.mark.parametrize("run", sorted(path.parent.name for path in RECORDED.glob("*/case.yaml")))
def test_correct_dumps_pass_and_the_emulator_gives_their_values(run):
    bundle = nv.generate(RECORDED / run / "case.yaml")
    for dump in (RECORDED / run).glob("dump*"):
        verdict = judge_files(bundle, [dump])
        assert verdict.passed and len(verdict.tensors) >= len(list(dump.iterdir()))
    for name, output in nv.emulate(bundle).outputs.items():
        recorded = np.fromfile(RECORDED / run / "dump" / f"{name}.bin", output.dtype)
        assert name in ORDER_DEPENDENT or (recorded == output.reshape(-1)).all()


@pytest.mark.parametrize(
    ("run", "bug", "culprits", "kind"),
    [
        ("causal_conv1d", "tail_store_rounded_down", [3], "never_written"),
        ("causal_conv1d", "tail_store_overruns_neighbour", [1], "long_store"),
        ("msda", "output_clear_one_block_short", [1], "accumulated"),
        ("msda_grad", "atomic_add_missing", [2], "overwritten"),
        ("scatter_add_grad", "small_core_stride", [6], "never_written"),
        ("reflection_pad3d_grad", "depth_sum_in_half", [], "unknown"),
        ("subm_sparse_conv3d", "last_mirror_add_dropped", [0], "term_missing"),
    ],
)
def test_bugs_fail_and_are_diagnosed(run, bug, culprits, kind):
    verdict = verdict_of(judge_files(nv.generate(RECORDED / run / "case.yaml"), [RECORDED / run / "bugs" / bug]))
    assert (verdict.verdict, [s.core for s in verdict.suspects[:1]], verdict.diagnosis.kind) == ("fail", culprits, kind)
