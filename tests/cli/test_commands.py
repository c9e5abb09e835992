import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import BLOCK
from support import SMALL, cli, small

import npuverify as nv
from npuverify.cases.hazards import hazards_of
from npuverify.core.tolerance import RULE_SETTINGS
from npuverify.emulator.faults import KINDS
from npuverify.operators.registry import BUILT_IN
from npuverify.operators.user_code import PACKAGE

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported_by(*arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from npuverify.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(ran.stdout.split())


def test_commands_import_only_what_they_use():
    Path("case.yaml").write_text(json.dumps(small("msda")))
    nv.emulate(nv.generate("case.yaml", folder="golden")).write("dump")
    assert "numpy" not in imported_by("--help")
    assert not {"numba", "h5py", "ml_dtypes"} & imported_by("plan", "case.yaml")
    assert not {"numba", "ruamel.yaml", "ml_dtypes", "jinja2"} & imported_by("compare", "golden", "dump")


def test_help_lists_every_fault_and_rule():
    assert all(kind in cli("emulate", "--help").text for kind in KINDS)
    assert all(rule in "".join(cli("compare", "--help").text.split()) for rule in RULE_SETTINGS)


@pytest.mark.parametrize("op", SMALL)
def test_a_starter_case_works_and_is_never_overwritten(op):
    assert [cli("init", op).status for _ in range(2)] == [0, 2]
    steps = [
        ("plan", f"{op}.yaml"),
        ("gen", f"{op}.yaml", "-o", "g"),
        ("emulate", "g", "-o", "d"),
        ("compare", "g", "d"),
    ]
    assert [cli(*step).status for step in steps] == [0] * 4
    assert all(key in cli("ops").text for key in SMALL[op]["shape"])


def test_plan_shows_the_split_and_the_maps():
    Path("case.yaml").write_text(json.dumps(small("msda", {"heads": 8, "points": 8})))
    text = cli("plan", "case.yaml", "--json", "plan.json").text
    for part in (
        "key 10, block_dim 2",
        "compTaskNum=8",
        "8 in every 32 of [0, 128)",
        "load balance",
        "corner values",
        "assemble",
    ):
        assert part in text
    (case,) = json.loads(Path("plan.json").read_text())["cases"]
    assert [core["units"] for core in case["stages"][0]["cores"]] == [38, 38, 37, 37]


def test_statuses_for_a_hazardous_shape():
    Path("case.yaml").write_text(json.dumps(small("causal_conv1d", {"width": 65})))
    generated = cli("gen", "case.yaml", "-o", "golden")
    assert (generated.status, "warning: hazard host-kernel-mismatch" in generated.text) == (0, True)
    assert cli("plan", "case.yaml").status == cli("emulate", "golden", "-o", "dumps").status == 1


@pytest.mark.parametrize(
    "fault", ["skiped_core", "short_tile:core=x", "short_tile:lane=1", "skipped_core:tile=1", "short_tile:stage=no"]
)
def test_a_fault_that_cannot_be_injected_is_refused(fault):
    nv.generate(small("causal_conv1d"), folder="golden")
    assert cli("emulate", "golden", "-o", "dump", "--fault", fault).status == 2


def test_diff():
    expected = nv.Stream(0, "x").normal(96).reshape(8, 12)
    np.save("golden.npy", expected)
    expected.astype(np.float16).tofile("golden.bin")
    Path("padded.bin").write_bytes(expected.astype(np.float16).tobytes() + bytes(32))
    np.save("transposed.npy", expected.T)
    np.save("widened.npy", expected.astype(np.float16).astype(np.float32))
    np.savez("box.npz", x=expected)
    np.save("empty.npy", expected[:0])
    np.save("empty2.npy", expected[:0])
    assert cli("diff", "padded.bin", "golden.bin", "--dtype", "half", "--shape", "8,12").status == 0
    assert cli("diff", "padded.bin", "golden.npy", "--dtype", "half", "--rule", "exact").status == 0
    assert [cli("diff", "widened.npy", "golden.npy", *dtype).status for dtype in ([], ["--dtype", "fp16"])] == [1, 0]
    for refused in (
        ["padded.bin", "golden.bin"],
        ["padded.bin", "golden.bin", "--dtype", "half"],
        ["box.npz:x", f"{Path.cwd()}/box.npz:x"],
        ["transposed.npy", "golden.npy"],
        ["empty.npy", "empty2.npy"],
        ["widened.npy", "golden.npy", "--rule", "bound"],
        ["widened.npy", "golden.npy", "--rule", "torch", "--rtol", "1"],
        ["widened.npy", "golden.npy", "--rtol", "nan"],
        ["padded.bin", "golden.bin", "--dtype", "half", "--shape", "9x12"],
    ):
        assert cli("diff", *refused).status == 2, refused


def test_inspect_lists_and_exports():
    bundle = nv.generate(small("reflection_pad3d_grad", dtype="bf16"), folder="golden")
    ran = cli("inspect", "golden", "--export", "npy", "--json", "report.json")
    assert (ran.status, "checksums verified" in ran.text) == (0, True)
    original = bundle.input_arrays()["grad_output"].astype(np.float32)
    assert (np.load("npy/input.grad_output.npy") == original).all()
    assert json.loads(Path("report.json").read_text())["tensors"][0]["max"] == original.max()
    assert cli("inspect", "golden", "--export", "npy").status == 2
    Path("npy/run.log").write_text("done")
    assert "input.grad_output" in cli("inspect", "npy").text
    assert f"{original.min():.6g}" in cli("inspect", "golden/input/grad_output.bin", "--dtype", "bf16").text


def test_on_a_terminal_there_is_colour_and_a_name_stays_text():
    nv.emulate(nv.generate(small("causal_conv1d") | {"name": "[red]x"}, folder="golden")).write("dump\x1b[5m")
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-m", "npuverify", "compare", "golden", "dump\x1b[5m"],
        stdout=theirs,
        env=environment,
        check=True,
    )
    shown = os.read(ours, 1 << 16)
    assert b"\x1b[1;32mPASS" in shown and b"[red]x" in shown and b"\x1b[5m" not in shown


def test_the_shipped_suites_are_sound():
    cases = nv.load_cases(ROOT / "cases")
    assert {(case.op, case.tags[0]) for case in cases} == {
        (op, tag) for op in BUILT_IN for tag in ("smoke", "edge", "production")
    }
    for case in cases:
        broken = any(hazard.severity == "error" for hazard in hazards_of(case))
        assert broken == bool(case.known_failure), case.name


def test_nothing_outside_operators_names_one():
    for file in set(PACKAGE.rglob("*.py")) - set((PACKAGE / "operators").rglob("*.py")):
        assert not [name for name in BUILT_IN if name in file.read_text(encoding="utf-8").lower()], file


def test_the_example_in_the_manual_loads():
    Path("case.yaml").write_text(
        (ROOT / "docs/cases.md").read_text(encoding="utf-8").split("```yaml")[1].split("```")[0]
    )
    assert len(nv.load_cases("case.yaml")) == 4


def test_links_in_the_docs_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").rglob("*.md")):
        prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
        for link, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
            target = page.parent / link if link else page
            assert target.exists(), (page, link)
            assert not anchor or anchor in anchors_of(target), (page, link, anchor)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


def test_diff_leaves_no_part_of_the_golden_out():
    expected = nv.Stream(0, "x").normal(4096)
    expected.tofile("golden.bin")
    np.save("golden.npy", expected)
    np.append(expected[:4000], np.zeros(96, np.float32)).tofile("tail.bin")
    np.nextafter(expected, np.float32(9)).tofile("close.bin")
    assert cli("diff", "tail.bin", "golden.bin", "--dtype", "fp32", "--shape", "8,500").status == 2
    assert [cli("diff", dump, "golden.npy").status for dump in ("tail.bin", "close.bin")] == [1, 0]
    assert (
        "float32 is read as 16 bits"
        in cli("diff", "close.bin", "golden.bin", "--dtype", "fp16", "--rule", "exact").text
    )


def test_a_report_never_replaces_a_file_of_the_users():
    cli("init", "msda")
    Path("baseline.json").write_text("kept")
    before = Path("msda.yaml").read_text()
    assert cli("plan", "msda.yaml", "--json", "msda.yaml").status == 2
    assert cli("gate", "--junit", "msda.yaml", "msda.yaml").status == 2
    assert cli("gate", "msda.yaml", "--baseline", "baseline.json", "--json", "baseline.json").status == 2
    ran = cli("gate", "msda.yaml", "--update-baseline", "--baseline", "new.json", "--json", "new.json")
    assert ran.status == 2 and "new.json is the baseline" in ran.text
    assert (Path("msda.yaml").read_text(), Path("baseline.json").read_text()) == (before, "kept")
