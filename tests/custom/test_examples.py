import ast
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from custom.samples import EXAMPLES, FOLDER

import npuverify as nv


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_imports_only_the_public_names(name):
    nodes = list(ast.walk(ast.parse(EXAMPLES[name].read_text())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "nv"}
    assert imported == {"numpy", "npuverify"}
    assert used and used <= set(nv.__all__)


@pytest.mark.parametrize("name", ["matmul", "layer_norm"])
def test_the_cases_of_an_example_pass_and_catch_every_fault(cli, name):
    assert " 0 failed" in cli("gate", FOLDER / name)
    assert "score 100%" in cli("audit", FOLDER / name)


def test_an_installed_package_is_found_by_its_entry_point(tmp_path, cli, unavailable):
    source, site = shutil.copytree(FOLDER / "row_softmax", tmp_path / "source"), tmp_path / "site"
    assert "unknown operator 'row_softmax'" in cli("plan", source / "cases.yaml", status=2)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source]
    if subprocess.run([*pip, "--no-index", "--no-build-isolation"], capture_output=True).returncode:
        isolated = subprocess.run(pip, capture_output=True, text=True)
        if isolated.returncode:
            unavailable(f"cannot build the example package: {isolated.stderr}")
    assert len(list(site.glob("*.dist-info"))) == 1  # it brought nothing with it
    shutil.rmtree(source / "npuverify_row_softmax")

    def run(*arguments):
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "npuverify", *arguments]
        return subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)

    assert "The softmax of each row" in run("ops").stdout
    gate = run("gate", source / "cases.yaml")
    assert gate.returncode == 0 and "6 passed" in gate.stdout, gate.stdout + gate.stderr

    (site / "npuverify_row_softmax" / "__init__.py").write_text("import numpy\nnumpy.nothing\n")
    broken = run("plan", source / "cases.yaml")
    assert broken.returncode == 2 and "__init__.py:2" in broken.stderr and "Traceback" not in broken.stderr


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_workspace_goldens_come_from_the_emulation(cli, tmp_path, dtype):
    name = f"layer_norm_tails_{dtype}"
    cli("gen", FOLDER / "layer_norm", "-k", name, "-o", "golden")
    cli("emulate", "golden", "-o", "dumps")
    # Statistics from another computation than the emulation that made the goldens.
    x = np.fromfile(tmp_path / "golden" / name / "input" / "x.bin", dtype).reshape(11, -1).astype(np.float32)
    mean = x.cumsum(axis=1)[:, -1] / np.float32(x.shape[1])
    variance = ((x - mean[:, None]) ** 2).cumsum(axis=1)[:, -1] / np.float32(x.shape[1])
    words = np.concatenate([mean, 1 / np.sqrt(variance + np.float32(1e-5))])

    def compare(status):
        words.tofile(tmp_path / "dumps" / name / "workspace.bin")
        cli("compare", "golden", "dumps", "--json", "report.json", status=status)
        case = json.loads((tmp_path / "report.json").read_text())["cases"][0]
        return {tensor["name"]: tensor["mismatches"] for tensor in case["tensors"]}, case["suspects"]

    assert compare(0) == ({"y": 0, "workspace.mean": 0, "workspace.rstd": 0}, [])
    words[11 + 7] *= np.float32(1.0001)
    mismatches, suspects = compare(1)
    assert mismatches == {"y": 0, "workspace.mean": 0, "workspace.rstd": 1}
    assert suspects[0]["core"] == 2


def test_a_row_too_long_for_ub_is_a_hazard(cli, tmp_path):
    case = {"op": str(EXAMPLES["row_softmax"]), "shape": {"rows": 2, "cols": 20000}}
    (tmp_path / "long.yaml").write_text(json.dumps(case))
    assert "zero-tile" in cli("plan", "long.yaml", status=1)
