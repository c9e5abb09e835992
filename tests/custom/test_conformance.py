import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from custom.samples import EXAMPLES

import npuverify as nv
from npuverify.explore.conformance import conformance, example_cases
from npuverify.operators.registry import BUILT_IN, find_operator
from npuverify.report.wording.operators import check_message

CALLS = count()
LayerNorm = find_operator(str(EXAMPLES["layer_norm"])).made_from


class Double(nv.Operator):
    name = "double"
    rows, cols = nv.Int(6), nv.Int(10)

    def inputs(self):
        return {"x": nv.Tensor(row=self.rows, col=self.cols)}

    def outputs(self):
        return {"y": nv.Tensor(row=self.rows, col=self.cols)}

    def reference(self, x):
        return 2 * x

    def plan(self, device):
        return nv.Plan([nv.Stage("double", nv.even(self.rows, 3), writes=[nv.Write("y")])])

    def step(self, core, tile):
        core.gm("y")[tile.box] = 2 * core.gm("x")[tile.box]


class Transposed(Double):
    def reference(self, x):
        return 2 * x.T


class Truncated(Double):
    def outputs(self):
        return {"y": nv.Tensor("int32", row=self.rows, col=self.cols)}


class RestlessInput(Double):
    def inputs(self):
        return {"x": nv.Tensor(row=self.rows, col=self.cols, fill=nv.Normal(mean=next(CALLS) / 1000))}


class RestlessReference(Double):
    def reference(self, x):
        return nv.Expected(2 * x + next(CALLS) * 1e-6, np.full(x.shape, 0.1))


class RestlessPlan(Double):
    def plan(self, device):
        return replace(super().plan(device), tiling_key=next(CALLS))


class NoRoomToRound(Double):
    dtypes = ("float16",)

    def reference(self, x):
        return nv.Expected(x / 3, 1e-6 * np.abs(x))


class Slack(Double):
    def reference(self, x):
        return nv.Expected(2 * x, np.full(x.shape, 100.0))


class MissedRow(Double):
    def plan(self, device):
        return nv.Plan([nv.Stage("double", nv.even(self.rows - 1, 3), writes=[nv.Write("y")])])


class WrongStep(Double):
    def step(self, core, tile):
        core.gm("y")[tile.box] = 2.001 * core.gm("x")[tile.box]


class Racing(Double):
    """Right only while each core runs after the one before, whose stray store it overwrites."""

    def step(self, core, tile):
        super().step(core, tile)
        if tile.box[0].stop < self.rows:
            core.gm("y")[tile.box[0].stop] = 0


class NoBarrier(LayerNorm):
    def plan(self, device):
        plan = super().plan(device)
        first = replace(plan.stages[0], split=nv.ceiling(self.rows, 4), barrier=False)
        return replace(plan, stages=[first, plan.stages[1]])


class WrongWorkspace(LayerNorm):
    def workspace(self, plan, tensors):
        return {"mean": [nv.Written(0, 0, nv.Expected(np.zeros(self.rows)))]}


@pytest.mark.parametrize("operator", [*BUILT_IN, *EXAMPLES.values(), Double], ids=[*BUILT_IN, *EXAMPLES, "class"])
def test_sound_operators_pass_every_check(operator):
    for case in example_cases(operator):
        assert [(check.verdict, check_message(check)) for check in conformance(case)] == [("pass", "")] * 6


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (Transposed, r"declarations: .*shape \[10, 6\]"),
        (Truncated, "declarations: .*int32 cannot hold"),
        (RestlessInput, "determinism: input x"),
        (RestlessReference, "determinism: the reference for y"),
        (RestlessPlan, "determinism: the plan"),
        (NoRoomToRound, "golden: "),
        (Slack, "zeros: all zeros pass for y"),
        (MissedRow, "hazards: no-writer"),
        (WrongStep, "emulator: with the cores in turn"),
        (Racing, "emulator: with the cores shuffled"),
        (NoBarrier, "emulator: with the cores shuffled"),
        (WrongWorkspace, "emulator: .*workspace.mean"),
    ],
)
def test_each_check_can_fail(operator, message):
    with pytest.raises(AssertionError, match=message):
        nv.check_operator(operator)


def test_a_case_is_checked_at_its_own_shape():
    class WrongWhenWide(Double):
        def reference(self, x):
            return x * (2 if self.cols < 20 else 3)

    nv.check_operator(WrongWhenWide)
    with pytest.raises(AssertionError, match="emulator"):
        nv.check_operator(nv.load_case({"op": WrongWhenWide, "shape": {"rows": 3, "cols": 20}}))


def test_the_command_reports_each_check(cli, tmp_path):
    def report():
        return json.loads((tmp_path / "report.json").read_text())

    cli("conform", "scatter_add_grad", "--json", "report.json")
    assert (report()["format"], report()["verdict"]) == (1, "pass")
    assert "Did you mean 'msda'" in cli("conform", "msdaa", "--json", "report.json", status=2)
    assert report()["verdict"] == "error"

    (tmp_path / "wrong.py").write_text(EXAMPLES["matmul"].read_text().replace("total += a @ b", "total[:] = a @ b"))
    assert "2 failed" in cli("conform", "wrong.py", "--json", "report.json", status=1)
    assert report()["verdict"] == "fail"
    assert [check["name"] for check in report()["cases"][0]["checks"] if check["verdict"] != "pass"] == ["emulator"]
