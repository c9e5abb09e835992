import json
import shlex
import sys

import numpy as np
import pytest
from support import SMALL, cli, small

import npuverify as nv
from npuverify.explore.branches import Trial
from npuverify.explore.shrink import Symptom, shrink
from npuverify.report.wording.shrink import shrunk_lines
from npuverify.run.launchers.interface import LaunchError

EMULATE = f"{shlex.quote(sys.executable)} -m npuverify emulate {{golden}} -o {{out}}"
LONG = small("causal_conv1d", {"batch": 3, "dim": 20, "seq_len": 6149}, {"cores": 8})


class Device:
    """The emulator in this process, with whichever fault `bug` picks for the bundle."""

    is_emulator = False
    passes_inputs = False

    def __init__(self, bug):
        self.bug, self.launched = bug, []

    def check(self, case):
        pass

    def launch(self, bundle, launch):
        self.launched.append(bundle.case)
        launch.log.write_text("last words\n")
        fault = self.bug(bundle)
        try:
            emulation = nv.emulate(bundle, fault=fault)
        except nv.InputError:
            emulation = nv.emulate(bundle)
        emulation.write(launch.folder)
        (launch.folder / "workspace.bin").unlink(missing_ok=True)
        return launch.folder


def shrunk(case, bug, budget=60):
    device = Device(bug)
    result = shrink(nv.load_case(case), device, budget)
    assert result.launches == len(device.launched) <= budget
    assert all(Trial.of(case).sound for case in device.launched)
    return result


@pytest.mark.parametrize("op", SMALL)
def test_a_tail_bug_shrinks_to_a_small_case_that_fails_the_same_way(op):
    result = shrunk(small(op), lambda _: "short_tile", budget=12)
    assert result.nbytes < result.original_bytes / 10
    assert shrunk(result.case.as_dict(), lambda _: "short_tile", budget=1).failure == result.failure


def test_keeps_what_the_bug_needs():
    def after_a_full_tile(bundle):
        length = bundle.case.shape["seq_len"]
        return "short_tile" if length > 2048 and length % 2048 == 5 else None

    result = shrunk(LONG, after_a_full_tile)
    assert (result.case.shape, result.ending) == ({"batch": 1, "dim": 1, "seq_len": 2053, "width": 1}, "minimal")


def test_keeps_the_core_that_fails():
    case = shrunk(LONG, lambda _: "short_tile:core=5").case
    assert case.tiling["cores"] > 5 and case.shape["batch"] * case.shape["dim"] >= 6 and case.tensor_bytes < 1000


def test_does_not_slip_to_another_bug():
    result = shrunk(LONG, lambda bundle: "shifted_offset" if bundle.case.shape["dim"] >= 3 else "dropped_tile")
    assert result.case.shape["dim"] in (3, 4) and result.failure == Symptom("displaced", "out")


@pytest.mark.parametrize("kind", ["crash", "timeout"])
def test_does_not_slip_to_another_crash(kind):
    def crash(bundle):
        raise LaunchError("status 9", kind) if bundle.case.shape["dim"] >= 3 else LaunchError("status 2")

    result = shrunk(LONG, crash)
    assert result.case.shape["dim"] in (3, 4) and result.failure == Symptom(kind, "status 9")


def test_an_exhausted_budget_keeps_the_best_so_far():
    first, second = (shrunk(LONG, lambda _: "short_tile", budget) for budget in (1, 2))
    assert first.ending == second.ending == "budget"
    assert first.case.shape == LONG["shape"] and second.nbytes < 1000


def test_an_interrupt_keeps_the_best_so_far():
    seen = []

    def third_time(bundle):
        seen.append(bundle.case.shape)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return "short_tile"

    result = shrunk(LONG, third_time)
    assert (result.ending, result.case.shape) == ("interrupted", seen[1])


@pytest.mark.parametrize("needed", [False, True])
def test_a_file_input_is_kept_only_if_the_failure_needs_it(tmp_path, needed):
    np.full((20, 4), 7, np.float32).tofile(tmp_path / "weight.bin")
    case = LONG | {"inputs": {"weight": {"file": str(tmp_path / "weight.bin")}}}
    result = shrunk(
        case, lambda bundle: "short_tile" if bundle.inputs["weight"].load().max() == 7 or not needed else None
    )
    assert result.case.shape["seq_len"] == 1 and ("weight" in result.case.inputs) == needed
    assert result.case.shape["dim"] == (20 if needed else 1)
    assert ("still comes from its file" if needed else "is now generated") in shrunk_lines(result)[-1]


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "suite.yaml").write_text(json.dumps({"cases": [LONG, small("msda")]}))
    faulty = ("--run", f"{EMULATE} --fault short_tile")
    ran = cli("shrink", path, "-k", "causal_conv1d", *faulty, "--budget", 2, "--json", "shrink.json")
    assert ran.status == 0 and "the budget ran out" in ran.text, ran.text
    assert json.loads((tmp_path / "shrink.json").read_text())["launches"] == 2
    assert nv.load_case("causal_conv1d_shrunk.yaml").tensor_bytes < 1000
    assert cli("gate", "causal_conv1d_shrunk.yaml", *faulty).status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--run", EMULATE), "passes, so there is nothing to shrink"),
        (("--run", "true"), "out"),
        (("--run", "false", "-o", "case.yaml"), "is the file being shrunk"),
        (("--run", "false", "-o", "mine.yaml"), "left alone"),
    ],
)
def test_refusals(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("case.yaml", "mine.yaml"):
        (tmp_path / name).write_text(json.dumps(LONG))
    ran = cli("shrink", "case.yaml", *arguments)
    assert ran.status == 2 and message in ran.text
    assert [file.read_text() for file in tmp_path.iterdir()] == [json.dumps(LONG)] * 2
