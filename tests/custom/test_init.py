import shutil
import subprocess
import sys
import zipfile

import pytest
from custom.samples import ROOT
from support import need, write


def test_the_starter_operator_passes_gate_audit_and_conform(cli, tmp_path):
    cli("init", "--operator", "fused_scale2", "-o", "ops/mine")
    assert sorted(file.name for file in (tmp_path / "ops/mine").iterdir()) == ["cases.yaml", "fused_scale2.py"]
    assert "class FusedScale2(" in (tmp_path / "ops/mine/fused_scale2.py").read_text()
    assert "4 passed" in cli("gate", "ops/mine")
    assert "score 100%" in cli("audit", "ops/mine")
    assert "skipped" not in cli("conform", "ops/mine")


@pytest.mark.parametrize("name", ["", "My-Op", "2fast", "../up", "class", "none", "é", "x" * 65, "op\n", "msda"])
def test_a_bad_name_writes_nothing(cli, tmp_path, name):
    assert repr(name) in cli("init", "--operator", name, "-o", "out", status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing", ["my_op.py", "cases.yaml"])
def test_nothing_is_overwritten(cli, tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    assert "left alone" in cli("init", "--operator", "my_op", "-o", ".", status=2)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {existing: "mine"}


def test_an_operator_needs_a_folder(cli, tmp_path):
    (tmp_path / "file").touch()
    for output in ("-", "file"):
        assert "Accepted: a folder" in cli("init", "--operator", "my_op", "-o", output, status=2)


def test_exactly_one_of_op_and_operator(cli):
    assert "either OP" in cli("init", status=2)
    assert "either OP" in cli("init", "msda", "--operator", "mine", status=2)


def test_a_starter_case_for_a_name_or_a_file(cli):
    cli("init", "--operator", "my_op")
    cli("init", "causal_conv1d")
    cli("init", "my_op/my_op.py", "-o", "cases")
    planned = cli("plan", "causal_conv1d.yaml", "cases")
    assert "causal_conv1d_example" in planned and "my_op_example" in planned
    assert "left alone" in cli("init", "causal_conv1d", status=2)


def test_the_template_ships_in_the_wheel(tmp_path, unavailable):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "npuverify", source / "npuverify", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(lambda path: path.is_file(), ROOT.iterdir()):
        shutil.copy(file, source)
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source]
    if (built := subprocess.run(command, capture_output=True, text=True)).returncode:
        unavailable(f"cannot build the wheel: {built.stderr}")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"npuverify/operators/template/{name}" for name in ("my_op.py", "cases.yaml")} <= set(wheel.namelist())


def test_the_starter_case_of_a_module_has_the_inputs_of_its_forward(cli, tmp_path):
    need("torch")
    source = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x, gain):\n        return x * gain\n"
    write(tmp_path / "net.py", f"{source}net = Net()\n")
    assert "gain: {shape: [rows, cols]}" in cli("init", "--function", "net.py:net", "-o", "-")
