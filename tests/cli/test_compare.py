import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, small

import npuverify as nv


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def launched(op="causal_conv1d", dump="dump", fault=None, **keys):
    bundle = nv.generate(small(op, **keys), folder="golden")
    nv.emulate(bundle, fault=fault).write(dump)
    return bundle


def report(*arguments):
    ran = cli("compare", *arguments, "--json", "report.json")
    found = json.loads(Path("report.json").read_text())
    assert ran.status == {"pass": 0, "fail": 1, "error": 2}[found["verdict"]]
    return found["cases"][0]


def edit(file, dtype, index, value):
    array = np.fromfile(file, dtype)
    array[index] = value
    array.tofile(file)


def test_statistics_of_one_wrong_element():
    bundle = launched()
    expected = bundle.expected_arrays()["out"]
    actual = expected.copy()
    actual[1, 2, 3] += 0.5
    actual[0, 0, :3] = np.nan, np.inf, -np.inf
    actual.tofile("dump/out.bin")
    (tensor,) = report("golden", "dump")["tensors"]
    error, finite = float(actual[1, 2, 3] - expected[1, 2, 3]), np.isfinite(actual)
    assert (tensor["mismatches"], tensor["nan"], tensor["inf"], tensor["worst"]["index"]) == (4, 1, 2, [0, 0, 0])
    assert tensor["worst"]["limit"] == bundle.outputs["out"].bound.load()[0, 0, 0]
    a, e = actual[finite].astype(float), expected[finite].astype(float)
    wanted = [error, error / abs(expected[1, 2, 3]), error / abs(np.spacing(expected[1, 2, 3])), error / len(a) ** 0.5]
    assert [tensor[key] for key in ("max_abs_error", "max_rel_error", "max_ulps", "rmse")] == pytest.approx(
        wanted, rel=1e-5
    )
    assert tensor["cosine"] == pytest.approx(a @ e / np.linalg.norm(a) / np.linalg.norm(e), abs=1e-6)


def test_the_golden_itself_is_refused_and_a_copy_passes(tmp_path):
    launched()
    shutil.copytree("golden/output", "copy")
    assert report("golden", "copy")["verdict"] == "pass"
    for link, make in (("soft", os.symlink), ("hard", os.link)):
        (tmp_path / link).mkdir()
        make(tmp_path / "golden/output/out.bin", f"{link}/out.bin")
    for arguments in (
        ["golden"],
        ["golden/output"],
        ["soft"],
        ["hard"],
        ["dump", "--map", "out=golden/output/out.bin"],
    ):
        case = report("golden", *arguments)
        assert (case["verdict"], "golden" in case["summary"][0]) == ("error", True), case
    assert cli("diff", "soft/out.bin", "golden/output/out.bin", "--dtype", "fp32").status == 2
    assert cli("emulate", "golden", "-o", "golden/output").status == 2


def test_a_missing_dump_in_a_suite_is_an_error_and_the_rest_are_judged(tmp_path):
    for name in "ab":
        nv.generate(small("causal_conv1d") | {"name": name}, folder=f"suite/{name}")
    assert cli("emulate", "suite", "-o", "dumps").status == cli("compare", "suite", "dumps").status == 0
    assert cli("compare", "suite/a", "dumps").status == 0
    shutil.rmtree("dumps/b")
    ran = cli("compare", "suite", "dumps")
    assert (ran.status, "1 passed, 0 failed, 1 could not be judged" in ran.text) == (2, True)
    (tmp_path / "empty").mkdir()
    assert report("empty", "dumps")["verdict"] == "error"


def test_a_refused_emulation_leaves_no_earlier_dump_to_pass():
    launched()
    assert cli("emulate", "golden", "-o", "dump", "--fault", "dropped_tile:core=9").status == 2
    assert report("golden", "dump")["verdict"] == "error"


def test_emulation_replaces_its_own_dump_but_not_a_devices():
    bundle = launched()
    assert cli("emulate", "golden", "-o", "dump", "--order", 1).status == 0
    edit("dump/out.bin", np.float32, 0, 7)
    from_the_device = Path("dump/out.bin").read_bytes()
    for fault in ([], ["--fault", "dropped_tile:core=9"]):
        ran = cli("emulate", "golden", "-o", "dump", *fault)
        assert ran.status == 2 and "left alone" in ran.text
    with pytest.raises(nv.InputError, match="left alone"):
        nv.emulate(bundle).write("dump")
    assert Path("dump/out.bin").read_bytes() == from_the_device


def test_a_dump_is_called_emulated_until_a_device_replaces_it():
    launched()
    shutil.copytree("dump", "copy")
    commands = [("compare", "golden", "copy"), ("diff", "copy/out.bin", "golden/output/out.bin", "--dtype", "fp32")]
    for is_emulated in (True, False):
        for command in commands:
            assert ("No device was tested" in cli(*command, "--json", "report.json").text) == is_emulated
            assert json.loads(Path("report.json").read_text())["emulated"] == is_emulated
        edit("copy/out.bin", np.float32, 0, 7)


@pytest.mark.parametrize(("resize", "hint"), [(lambda raw: raw[:-4], "bytes"), (lambda raw: raw * 2, "twice the size")])
def test_a_dump_of_the_wrong_size_is_an_error(tmp_path, resize, hint):
    launched()
    (tmp_path / "dump/out.bin").write_bytes(resize((tmp_path / "dump/out.bin").read_bytes()))
    case = report("golden", "dump")
    assert (case["verdict"], hint in case["summary"][0]) == ("error", True)


def test_a_rule_that_zeros_would_pass_judges_nothing():
    launched("msda", inputs={"value": {"dist": "normal", "std": 1e-5}})
    assert report("golden", "dump")["tensors"][0]["warnings"] == []
    ran = cli("compare", "golden", "dump", "--atol", "1e-3")
    assert ran.status == 2 and "an output of zeros would pass" in ran.text


def test_rules_that_disagree_with_bound_say_so():
    launched(fault="half_precision")
    assert (
        "passes it, but rule bound disagrees" in report("golden", "dump", "--rtol", "1e-2")["tensors"][0]["warnings"][0]
    )
    launched()
    assert (
        "fails it, but rule bound disagrees" in report("golden", "dump", "--rule", "exact")["tensors"][0]["warnings"][0]
    )


def test_cann_dual_from_the_case_file_and_the_command_line():
    launched(dump="other", fault="half_precision", tolerance={"rule": "cann-dual", "third": "other", "level": "L2"})
    assert cli("emulate", "golden", "-o", "dump").status == 0
    assert report("golden", "dump")["tensors"][0]["rule"] == "cann-dual (level L2)"
    assert report("golden", "dump")["verdict"] == "pass"
    assert report("golden", "other", "--third", "dump/out.bin")["verdict"] == "fail"
    assert report("golden", "other")["verdict"] == "error"


def test_tiling_is_checked_field_by_field():
    launched("reflection_pad3d_grad")
    shutil.copy("golden/tiling.bin", "dump")
    assert [t["verdict"] for t in report("golden", "dump")["tensors"]] == ["pass", "pass"]
    edit("dump/tiling.bin", np.uint32, 23, 0)
    assert report("golden", "dump")["summary"][0] == "tiling: tailNC is 0, not 2"


def test_unknown_tiling_bytes_are_not_compared():
    launched("subm_sparse_conv3d")
    shutil.copy("golden/tiling.bin", "dump")
    edit("dump/tiling.bin", np.uint32, slice(18, None), 7)
    assert report("golden", "dump")["verdict"] == "pass"


def test_dumped_inputs_are_checked():
    launched()
    shutil.copy("golden/input/weight.bin", "dump")
    assert report("golden", "dump")["verdict"] == "pass"
    edit("dump/weight.bin", np.float32, slice(None), 0)
    case = report("golden", "dump")
    assert (case["verdict"], case["suspects"]) == ("fail", []) and case["summary"][0].startswith("input.weight")


@pytest.mark.parametrize("form", ["user part", "whole allocation", "regions"])
def test_the_workspace_is_checked_on_defined_bytes_only(tmp_path, form):
    bundle = launched("subm_sparse_conv3d")
    regions, user = (
        {region.name: region for region in bundle.plan.regions},
        np.fromfile("dump/workspace.bin", np.float32),
    )
    (tmp_path / "dump/workspace.bin").unlink()

    def judged():
        if form == "regions":
            for name, region in regions.items():
                user[region.offset // 4 :][: region.nbytes // 4].tofile(f"dump/workspace.{name}.bin")
        else:
            np.append(np.ones((4 << 20) * (form != "user part"), np.float32), user).tofile("dump/workspace.bin")
        return report("golden", "dump")

    user[np.isnan(user)] = 5
    assert judged()["verdict"] == "pass"
    user[regions["R1"].offset // 4] += 1
    user[regions["A2"].offset // 4 + 293 * 8] += 1
    case = judged()
    assert case["summary"][1] == "The first thing to go wrong is workspace.A2, in stage pairs. The outputs are right."
    assert case["suspects"][0]["core"] == 1


def test_workspace_files_that_cannot_be_judged(tmp_path):
    launched("subm_sparse_conv3d")
    (tmp_path / "dump/workspace.bin").write_bytes(bytes(100))
    assert "(the user part)" in report("golden", "dump")["summary"][0]
    (tmp_path / "dump/workspace.bin").rename("dump/workspace.A3.bin")
    assert "no region 'A3'" in report("golden", "dump")["summary"][0]


def test_repeats_that_disagree_are_a_race_and_reordered_atomics_are_not():
    launched("subm_sparse_conv3d", dtype="float16")
    cli("emulate", "golden", "-o", "shuffled", "--order", 1)
    cli("emulate", "golden", "-o", "racy", "--fault", "stale_buffer:core=1")
    assert report("golden", "dump", "shuffled")["verdict"] == "pass"
    case = report("golden", "dump", "shuffled", "racy")
    assert "sign of a race" in case["summary"][0] and case["summary"][1] == "Repeats that fail: 3."
    shutil.copytree("racy", "again")
    assert "this is no race" in report("golden", "racy", "again")["notes"][0]


def test_a_closed_pipe_loses_neither_status_nor_report(tmp_path):
    launched(fault="dropped_tile:core=1")
    command = [sys.executable, "-m", "npuverify", "compare", "golden", "dump", "--json", "report.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, json.loads((tmp_path / "report.json").read_text())["verdict"]) == (1, "fail")


def test_nothing_stands_in_for_what_was_not_compared(tmp_path):
    bundle = launched("reflection_pad3d_grad", dtype="float16")
    assert "another repeat's" in report("golden", "dump", "dump")["summary"][0]
    np.savez("short.npz", **bundle.expected_arrays(), workspace=np.zeros(100, np.uint8))
    assert report("golden", "short.npz")["verdict"] == "error"
    (tmp_path / "dump/outputs.npz").write_bytes(Path("short.npz").read_bytes()[:500])
    assert report("golden", "dump")["verdict"] == "error"


@pytest.mark.parametrize(
    "command", [["plan", "absent.yaml"], ["gen", "absent.yaml", "-o", "g"], ["compare", "absent", "d"]]
)
def test_an_earlier_report_does_not_outlive_an_error(command):
    Path("report.json").write_text('{"verdict": "pass"}')
    assert cli(*command, "--json", "report.json").status == 2
    assert json.loads(Path("report.json").read_text())["verdict"] == "error"
