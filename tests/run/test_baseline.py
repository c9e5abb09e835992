import json
import shlex
import shutil
import sys
from itertools import product
from pathlib import Path

import pytest
from msgspec.structs import replace
from run.gating import COPY, ZEROS, gate, sh, suite
from support import golden

from npuverify.run.emulation import emulate
from npuverify.run.judge.files import judge_files
from npuverify.run.levels import BaselineEntry, ErrorLevel, drifts, levels
from npuverify.run.suite.baseline import read_baseline

pytestmark = pytest.mark.usefixtures("in_own_folder")
CHECK = ("--baseline", "base.json")
UPDATE = (*CHECK, "--update-baseline")
FIXTURE = Path(__file__).with_name("baseline_format1.json")
SCALE = """import array, sys
values = array.array("f", open(sys.argv[1] + "/output/out.bin", "rb").read())
open(sys.argv[2] + "/out.bin", "wb").write(array.array("f", [v * (1 + float(sys.argv[3])) for v in values]))"""


def off_by(error):
    return "--run", shlex.join([sys.executable, "-c", SCALE, "{golden}", "{out}", str(error)])


def growth(judgement, entry):
    return [drift for drift in drifts(judgement, entry) if drift.has_grown]


def recorded():
    return read_baseline(Path("base.json"))


def test_growth_within_tolerance_fails_until_it_is_recorded():
    suite("a", tolerance={"rtol": 1e-3})
    assert gate(*UPDATE, *off_by(1e-5)).status == 0
    assert [gate(*CHECK, *off_by(error)).status for error in (0, 1.5e-5)] == [0, 0]
    ran = gate(*CHECK, *off_by(4e-5))
    assert ran.status == 1 and "grown beyond the baseline" in ran.text
    assert Path(".npuverify/gate/a/dump1/out.bin").exists()
    assert [gate(*options, *off_by(4e-5)).status for options in (UPDATE, CHECK)] == [0, 0]


def test_growth_under_the_default_rule():
    suite("a")
    gate(*UPDATE)
    assert [gate(*options, *off_by(5e-7)).status for options in ((), CHECK)] == [0, 1]


@pytest.mark.parametrize(
    ("op", "dtype", "shape"),
    [
        ("subm_sparse_conv3d", "float16", {"points": n, "batch": 1, "spatial": [side] * 3, "out_channels": channels})
        for n, side, channels in ((8, 2, 1), (8, 2, 16), (100, 5, 7))
    ]
    + [
        ("msda_grad", "float32", {"queries": n, "heads": 1, "embed_dims": 8, "levels": [[side, side]]})
        for n, side in ((32, 1), (64, 2), (100, 8))
    ],
)
def test_reordered_atomics_never_count_as_growth(op, dtype, shape):
    bundle, verdicts = golden(op, shape, {"cores": 8}, dtype=dtype), []
    for order in range(10):
        emulate(bundle, order=order).write("dump")
        verdicts.append(judge_files(bundle, [Path("dump")]))
    assert len({verdict.tensors[0].result.statistics.rmse for verdict in verdicts}) > 1
    for before, after in product(verdicts, repeat=2):
        assert not list(growth(after, BaselineEntry("", "", True, levels(before))))


def test_a_tighter_bound_is_not_growth():
    bundle = golden("causal_conv1d")
    emulate(bundle).write("dump")
    verdict = judge_files(bundle, [Path("dump")])
    looser = replace(levels(verdict)["out"], limit_used_rms=1e-4)
    assert not list(growth(verdict, BaselineEntry("", "", True, {"out": looser})))
    assert list(growth(verdict, BaselineEntry("", "", True, {"out": replace(looser, rmse=looser.rmse / 2)})))


def test_new_changed_and_vanished_cases_are_reported_and_deselected_ones_are_not():
    suite("changed", "gone", "skipped", "tagged")
    gate(*UPDATE)
    suite({"name": "changed", "seed": 1}, "new", "skipped", {"name": "tagged", "tags": ["x"]})
    ran = gate(*CHECK, "-k", "*e[dw]", "-k", "changed")
    assert ran.report["baseline"] == {"new": ["new"], "changed": ["changed"], "vanished": ["gone"], "elsewhere": []}
    assert ran.status == 0 and "vanished from the suite: gone" in ran.text
    assert gate(*CHECK, "-k", "new").report["baseline"]["vanished"] == ["gone"]
    gate(*UPDATE, "-k", "new")
    assert list(recorded()) == ["changed", "gone", "new", "skipped", "tagged"]
    gate(*UPDATE)
    assert list(recorded()) == ["changed", "new", "skipped", "tagged"]


def test_a_case_file_that_is_not_given_keeps_its_entries_while_it_exists():
    suite("a")
    suite("b", file="other.yaml")
    gate(*UPDATE, "other.yaml")
    gate(*UPDATE)
    assert list(recorded()) == ["a", "b"] and gate(*CHECK).report["baseline"]["elsewhere"] == ["b"]
    Path("other.yaml").unlink()
    assert gate(*CHECK).report["baseline"]["vanished"] == ["b"]


def test_shards_add_up_to_the_same_file():
    suite(*"fedcba")
    gate("--baseline", "whole.json", "--update-baseline")
    for shard in ("1/2", "2/2"):
        assert gate(*UPDATE, "--shard", shard).report["baseline"]["vanished"] == []
    assert Path("base.json").read_text() == Path("whole.json").read_text()


def test_a_failing_case_is_never_recorded():
    suite("a")
    gate(*UPDATE, "--run", sh(COPY))
    before = recorded()
    suite("a", "b", {"name": "c", "known_failure": "tail bug"})
    assert gate(*UPDATE, "--run", sh(ZEROS)).status == 1
    assert recorded() == before


def test_format_1_opens_and_its_definitions_still_match():
    shutil.copy(FIXTURE, "base.json")
    assert recorded()["a"].outputs == {"out": ErrorLevel(0.0428, 1.11e-07)}
    suite("a")
    ran = gate(*CHECK)
    assert ran.status == 0 and not any(ran.report["baseline"].values())


def test_an_update_leaves_the_lines_of_other_cases_as_they_were():
    shutil.copy(FIXTURE, "base.json")
    suite("a", "b")
    assert "recorded 1 of 1 case" in gate(*UPDATE, "-k", "b").text
    header, line, _ = FIXTURE.read_text().splitlines()
    assert Path("base.json").read_text().startswith(f"{header}\n{line},\n")


def spoilt(**keys):
    data = json.loads(FIXTURE.read_bytes())
    data["cases"]["a"] |= keys
    return json.dumps(data)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1, "cases": {', "damaged"),
        ("[]", "Expected `object`, got `array`"),
        ('{"format": 1, "verdict": "pass", "cases": []}', "got `array` - at `$.cases`"),
        (spoilt(outputs={}), "length >= 1 - at `$.outputs`"),
        ('{"format": 0, "cases": {}}', ">= 1 - at `$.format`"),
        (spoilt(outputs={"out": {"limit_used_rms": float("nan"), "rmse": 1}}), ".limit_used_rms`"),
        (spoilt(outputs={"out": {"limit_used_rms": 1, "rmse": float("inf")}}), '"rmse": Infinity'),
        (spoilt(outputs={"out": {"limit_used_rms": 1, "rmse": 10**400}}), ".rmse`"),
        (spoilt(outputs={"out": {"limit_used_rms": 1, "rmse": 1, "grade": "best"}}), ".grade`"),
        (spoilt(definition=3), "case a: Expected `str`, got `int` - at `$.definition`"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_left_alone(text, message):
    suite("a")
    Path("base.json").write_text(text)
    for ran in (gate(*CHECK), gate(*UPDATE)):
        assert ran.status == 2 and "base.json" in ran.text and message in ran.text
    assert Path("base.json").read_text() == text
