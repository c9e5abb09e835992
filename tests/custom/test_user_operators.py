"""What a user meets with an operator file that is unfinished, wrong or gone."""

import subprocess
import sys

import numpy as np
import pytest

import npuverify as nv

STEPS = [
    """\
import npuverify as nv
pass  # import

class Mine(nv.Operator):
    name = "mine"
    n = nv.Int(100)

    def inputs(self):
        pass  # inputs
        return {"x": nv.Tensor(row=4, col=self.n)}

    def outputs(self):
        return {"y": nv.Tensor(row=4, col=self.n)}

    def reference(self, x):
        pass  # reference
        return 3 * x
""",
    """
    def plan(self, device):
        pass  # plan
        stage = nv.Stage("triple", nv.even(4, min(4, device.cores)), nv.tiles(self.n, 32), [nv.Write("y")])
        return nv.Plan([stage], nv.Struct(nv.fields("uint32", n=self.n)))
""",
    """
    def step(self, core, tile):
        pass  # step
        core.gm("y")[tile.box] = 3 * core.gm("x")[tile.box]
""",
]


@pytest.fixture
def write(tmp_path):
    """Writes mine.py with its first `steps`, and a case. Returns the line at which `old` became `new`."""

    def write(steps=3, old="", new="", folder=tmp_path):
        source = "".join(STEPS[:steps])
        folder.mkdir(exist_ok=True)
        (folder / "mine.py").write_text(source.replace(old, new))
        (folder / "case.yaml").write_text("{op: mine.py, name: one, shape: {n: 100}}")
        return source[: source.index(old)].count("\n") + 1

    return write


@pytest.fixture
def dump(tmp_path):
    """Writes a right dump of the case in golden/, or one with row 2 wrong."""

    def dump(wrong=False):
        y = 3 * np.fromfile(tmp_path / "golden/one/input/x.bin", np.float32).reshape(4, -1)
        y[2] += wrong
        (tmp_path / "dumps/one").mkdir(parents=True, exist_ok=True)
        y.tofile(tmp_path / "dumps/one/y.bin")

    return dump


def test_step_1_gives_goldens_and_verdicts(cli, write, dump):
    write(1)
    cli("gen", "case.yaml", "-o", "golden")
    dump()
    assert "bound, propagated" in cli("compare", "golden", "dumps")
    dump(wrong=True)
    assert "100 of 400 elements mismatch" in cli("compare", "golden", "dumps", status=1)
    assert "skipped emulator: needs step 2" in cli("conform", "mine.py")


def test_step_2_adds_the_plan_blame_and_cover(cli, write, dump, tmp_path):
    write(2)
    assert "triple" in cli("plan", "case.yaml")
    cli("gen", "case.yaml", "-o", "golden")
    assert np.fromfile(tmp_path / "golden/one/tiling.bin", np.uint32)[0] == 100
    dump(wrong=True)
    assert "core 2" in cli("compare", "golden", "dumps", status=1)
    cli("cover", "mine.py", "-o", "covering.yaml")
    assert nv.load_cases("covering.yaml")
    assert "skipped emulator: needs step 3" in cli("conform", "mine.py")


@pytest.mark.parametrize(
    ("steps", "command"),
    [
        (1, "plan case.yaml"),
        (1, "cover mine.py -o covering.yaml"),
        *(
            (steps, command)
            for steps in (1, 2)
            for command in ("emulate golden -o d", "audit case.yaml", "gate case.yaml")
        ),
    ],
)
def test_a_command_names_the_step_that_it_lacks(cli, write, steps, command):
    write(steps)
    cli("gen", "case.yaml", "-o", "golden")
    assert f"step {steps + 1}" in cli(*command.split(), status=2)


@pytest.mark.parametrize(
    ("code", "problem"),
    [("1 / 0", "ZeroDivisionError"), ("raise SystemExit(0)", "SystemExit"), ("nv.Stream(0)", "TypeError")],
)
@pytest.mark.parametrize("place", ["import", "inputs", "reference", "plan", "step"])
def test_an_exception_points_at_the_users_line(cli, write, place, code, problem):
    line = write(3, f"pass  # {place}", code)
    output = cli("conform", "case.yaml", status=2)
    assert f"mine.py:{line}" in output and problem in output and code in output


@pytest.mark.parametrize("command", ["gate", "audit"])
@pytest.mark.parametrize("place", ["reference", "step"])
def test_suites_point_at_the_users_line_too(cli, write, place, command):
    line = write(3, f"pass  # {place}", "1 / 0")
    assert f"mine.py:{line}" in cli(command, "case.yaml", status=2)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("return 3 * x", "return 3 * * x", "SyntaxError"),
        ('core.gm("x")[tile.box]', 'core.gm("x")[9]', "reaches [9, 10) on axis 0 of x"),
        ('core.gm("x")', 'core.gm("z")', "unknown tensor 'z'"),
    ],
)
def test_other_mistakes_point_at_the_users_line(cli, write, old, new, problem):
    line = write(3, old, new)
    output = cli("conform", "case.yaml", status=2)
    assert f"mine.py:{line}" in output and problem in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return 3 * x", "return 3 * x.T", "shape [100, 4] for y. Accepted: [4, 100]"),
        ("return 3 * x", "return x[1:]", "shape [3, 100] for y"),
        ("return 3 * x", "3 * x", "returned None"),
        ("return 3 * x", "return {'z': x}", "Accepted: a dict with y"),
        ("def reference", "def referense", "lacks part of step 1: define reference()"),
        ('name = "mine"', "", "that has a `name`"),
        ('name = "mine"', 'name, dtypes = "mine", "float32"', "Accepted: a tuple of"),
        ("(nv.Operator)", "", "name one Operator subclass"),
    ],
)
def test_a_wrong_declaration_is_explained(cli, write, old, new, message):
    write(1, old, new)
    assert message in cli("gen", "case.yaml", "-o", "golden", status=2)


def test_compare_never_runs_the_operator_file(cli, write, dump, tmp_path):
    def compare():  # in a new process, since this one has the operator loaded
        command = [sys.executable, "-m", "npuverify", "compare", "golden", "dumps"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout

    write(3, "pass  # import", "open('ran', 'w').close()")
    cli("gen", "case.yaml", "-o", "golden")
    (tmp_path / "ran").unlink()
    dump(wrong=True)
    status, diagnosis = compare()
    assert status == 1 and "core 2" in diagnosis
    assert not (tmp_path / "ran").exists()
    (tmp_path / "mine.py").unlink()
    assert compare() == (1, diagnosis)
    dump()
    assert compare()[0] == 0


def test_two_operators_each_import_their_own_neighbour(write, tmp_path):
    for factor in (2, 5):
        folder = tmp_path / f"times{factor}"
        write(1, "pass  # import", "from neighbour import FACTOR", folder)
        (folder / "mine.py").write_text((folder / "mine.py").read_text().replace("3 * x", "FACTOR * x"))
        (folder / "neighbour.py").write_text(f"FACTOR = {factor}\n")
        golden = nv.generate(folder / "case.yaml")
        nv.assert_matches(golden, factor * golden.input_arrays()["x"])


def test_classes_of_one_name_keep_their_own_cases(write, tmp_path):
    write(1)

    def times(factor):
        class Times(nv.load_case(tmp_path / "case.yaml").operator.made_from):
            def reference(self, x):
                return factor * x

        return nv.load_case({"op": Times, "shape": {"n": 3}})

    for factor, case in [(2, times(2)), (5, times(5))]:
        golden = nv.generate(case)
        nv.assert_matches(golden, factor * golden.input_arrays()["x"])
