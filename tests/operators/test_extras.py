"""Without numba and libclang, only the steps that use them are refused, each with its remedy."""

import json
import sys

import pytest
from support import cli, small, write

import npuverify as nv

HEADER = "struct AddTiling { unsigned rows; };"
USERS_OF_EXTRAS = ("operators.msda.pixels", "operators.msda.reference", "operators.msda_grad.reference")


@pytest.fixture
def uninstall_extras(tmp_path, monkeypatch):
    def uninstall():
        for name in (*USERS_OF_EXTRAS, "tiling.headers.parse"):
            monkeypatch.delitem(sys.modules, f"npuverify.{name}", raising=False)
        for name in ("numba", "clang", "clang.cindex"):
            monkeypatch.setitem(sys.modules, name, None)

    monkeypatch.chdir(tmp_path)
    write("tiling.h", HEADER)
    return uninstall


@pytest.mark.parametrize("command", ["gen", "gate"])
@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        (small("msda"), "pip install --upgrade numba"),
        (small("msda_grad"), "pip install --upgrade numba"),
        (small("causal_conv1d", tiling_header="tiling.h"), "pip install libclang"),
    ],
)
def test_a_missing_extra_is_named_with_its_remedy(uninstall_extras, command, case, remedy):
    uninstall_extras()
    ran = cli(command, write("case.yaml", json.dumps(case)), "-o", "out")
    assert ran.status == 2 and remedy in " ".join(ran.text.split()), ran.text


def test_a_stored_golden_is_judged_without_the_extras(uninstall_extras):
    case = write("case.yaml", json.dumps(small("msda", tiling_header="tiling.h")))
    bundle = nv.generate(case, folder="golden")
    nv.emulate(bundle).write("right")
    nv.emulate(bundle, fault="dropped_tile:core=1").write("wrong")
    uninstall_extras()
    assert cli("ops").status == cli("plan", case).status == cli("compare", "golden", "right").status == 0
    wrong = cli("compare", "golden", "wrong")
    assert wrong.status == 1 and "core 1" in wrong.text, wrong.text
    named = cli("compare", "golden", "right", "--tiling-header", "tiling.h")
    assert named.status == 2 and "pip install libclang" in named.text
