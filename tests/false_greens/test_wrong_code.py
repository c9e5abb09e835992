"""A golden must come from the code that the user has now."""

import os
import py_compile
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from run.gating import COPY, gate, sh
from support import write

import npuverify as nv
from npuverify.operators import user_code

CASE = "{op: 'op.py:f', name: NAME, inputs: {x: {values: [1, 1]}}}"
OPERATORS = {
    "package": "from lib.maths import times\ndef f(x): return times(x)",
    "lazy": "def f(x):\n    from lib.maths import times\n    return times(x)",
    "by name": "import importlib\ndef f(x): return importlib.import_module('lib.maths').times(x)",
    "added folder": (
        "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"
        "def f(x):\n    import maths\n    return maths.times(x)"
    ),
}


def operator(folder, factor, style="package"):
    write(f"{folder}/op.py", OPERATORS[style])
    write(f"{folder}/case.yaml", CASE.replace("NAME", folder))
    set_factor(folder, factor)


def set_factor(folder, factor):
    """With the same size and time as before, which is all that Python's bytecode cache looks at."""
    os.utime(write(f"{folder}/lib/maths.py", f"def times(x): return x * {factor}"), (1e9, 1e9))


def gated(folder):
    """The golden's factor."""
    ran = gate("--run", sh(COPY), "--keep", cases=folder)
    assert ran.status == 0, ran.text
    return np.fromfile(f".npuverify/gate/{folder}/dump1/out.bin", np.float32)[0]


@pytest.mark.parametrize("style", OPERATORS)
def test_each_operator_has_its_own_helpers(style):
    operator("two", 2, style)
    operator("three", 3, style)
    path = list(sys.path)
    cases = nv.load_cases("two", "three")
    assert [nv.generate(case).expected_arrays()["out"][0] for case in cases * 2] == [2, 3, 2, 3]
    assert sys.path == path and not {"lib", "maths"} & sys.modules.keys()


@pytest.mark.parametrize("style", OPERATORS)
def test_an_edited_helper_makes_a_new_golden(style):
    operator("op", 2, style)
    assert gated("op") == 2
    set_factor("op", 3)
    assert gated("op") == 3


@pytest.mark.parametrize(
    "factor", ["int(os.environ['FACTOR'])", "len(os.listdir('scales'))", "int(os.popen('ls scales | wc -l').read())"]
)
def test_whatever_a_reference_reads_counts(factor, monkeypatch):
    write("op/op.py", f"import os\ndef f(x): return x * {factor}")
    write("op/case.yaml", CASE.replace("NAME", "op"))
    for count in (1, 2):
        monkeypatch.setenv("FACTOR", str(count))
        write(f"scales/{count}", "")
        assert gated("op") == count


def test_a_module_of_the_callers_does_not_stand_in_for_a_helper(monkeypatch):
    write("mine/lib/__init__.py", "")
    write("mine/lib/maths.py", "def times(x): return x * 7")
    monkeypatch.syspath_prepend("mine")
    theirs = import_module("lib.maths")
    try:
        operator("op", 2)
        write("op/lib/__init__.py", "")
        assert nv.generate("op/case.yaml").expected_arrays()["out"][0] == 2
        assert sys.modules["lib.maths"] is theirs
    finally:
        del sys.modules["lib"], sys.modules["lib.maths"]


def test_stray_files_do_not_matter():
    write("op/op.py", "import colorsys, click\ndef f(x): return x * 2")
    write("op/case.yaml", CASE.replace("NAME", "op"))
    write("op/colorsys.py", "raise SystemExit")
    assert gated("op") == 2
    write("op/click.py", "this is no Python")
    Path("op/.#op.py").symlink_to("nowhere")
    assert gated("op") == 2


@pytest.fixture
def on_the_path(monkeypatch):
    """A folder that every operator can import from. Its module is `shared`."""
    Path("path").mkdir()
    monkeypatch.syspath_prepend(Path("path").absolute())
    yield Path("path")
    sys.modules.pop("shared", None)


def test_a_helper_beside_the_file_wins_over_one_that_another_operator_imported(on_the_path):
    write(on_the_path / "shared.py", "FACTOR = 2")
    write("own/shared.py", "FACTOR = 3")
    for folder in ("other", "own"):
        write(f"{folder}/op.py", "def f(x):\n    import shared\n    return x * shared.FACTOR")
        write(f"{folder}/case.yaml", CASE.replace("NAME", folder))
    cases = nv.load_cases("other", "own")
    assert [nv.generate(case).expected_arrays()["out"][0] for case in cases * 2] == [2, 3, 2, 3]


def test_a_lasting_worker_refuses_a_shared_module_that_was_edited(on_the_path, monkeypatch):
    monkeypatch.setattr(user_code, "_shared", {})
    write(on_the_path / "shared.py", "FACTOR = 2")
    write("op.py", "import shared")
    user_code.load_file(Path("op.py").absolute())
    write(on_the_path / "shared.py", "FACTOR = 3")
    with pytest.raises(nv.InputError, match="Restart the worker"):
        user_code.expire_files()


def test_a_helper_that_is_loaded_by_its_path_runs_no_stale_bytecode():
    loading = "spec = util.spec_from_file_location('m', 'op/lib/maths.py')\nmaths = util.module_from_spec(spec)"
    operator("op", 2)
    write("op/op.py", f"from importlib import util\n{loading}\nspec.loader.exec_module(maths)\nf = maths.times")
    py_compile.compile("op/lib/maths.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    set_factor("op", 3)
    assert gated("op") == 3
    set_factor("op", 4)
    assert gated("op") == 4


def test_a_file_that_is_run_again_for_prepare_gives_the_reference_too():
    operator("op", 2)
    write("op/op.py", OPERATORS["package"] + "\ndef prepare(x): pass")
    case = nv.load_case({"op": "op/op.py:f", "prepare": "op/op.py:prepare", "inputs": {"x": {"values": [1, 1]}}})
    set_factor("op", 3)
    assert nv.generate(case).expected_arrays()["out"][0] == 3
