"""docs/recipes.md, with stand-ins for the device and for everything that comes with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pages import blocks_of, follow
from support import need

STAND_INS = Path(__file__).with_name("stand_ins")


def test_each_recipe_runs_with_a_stand_in(tmp_path):
    need("torch")
    if not shutil.which("g++") and not os.environ.get("NPUVERIFY_REQUIRE_ALL"):
        pytest.skip("needs g++")
    blocks = blocks_of("docs/recipes.md")
    follow([block for block in blocks if block[1]], tmp_path)
    sources = ["main.cpp", STAND_INS / "add_custom.cpp"]
    subprocess.run(["g++", "-std=c++17", f"-I{STAND_INS}", *sources, "-o", "add"], cwd=tmp_path, check=True)
    commands = follow(
        [block for block in blocks if not block[1]],
        tmp_path,
        PYTHONPATH=os.pathsep.join([str(STAND_INS), *sys.path]),
        PATH=f"{STAND_INS}{os.pathsep}{os.environ['PATH']}",
        HOME=str(tmp_path),
    )
    assert commands
