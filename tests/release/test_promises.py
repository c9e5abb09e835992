"""Each folder here was recorded from a release by surface.py, and is never changed."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from release import surface
from support import cli

import npuverify as nv

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/flags.json"))]
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
RIGHT = np.linspace(1, 2, 100, dtype=np.float32)
DUAL = {"rule": "cann-dual", "third": RIGHT * np.float32(1.0002)}

assert RELEASES, "pytest would skip every test of a release"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def recorded(release, part):
    return json.loads((release / f"{part}.json").read_bytes())


def test_every_command_keeps_its_flags(release):
    today = surface.flags()
    lost = {command: set(flags) - set(today[command]) for command, flags in recorded(release, "flags").items()}
    assert not any(lost.values()), lost


def by_position(parameters):
    return parameters[: parameters.index("*")] if "*" in parameters else parameters


def test_every_public_name_keeps_its_parameters_and_members(release):
    for name, then in recorded(release, "names").items():
        assert name in nv.__all__
        value = getattr(nv, name)
        if then["members"]:
            for member in set(then["members"]) - surface.members(value):
                assert f"`{name}.{member}`" in CHANGELOG, "What is removed needs an upgrade step."
        if then["parameters"] is not None:
            now = surface.parameters(value)
            positional = by_position(then["parameters"])
            assert by_position(now)[: len(positional)] == positional, name
            assert set(then["parameters"]) - {"*"} <= set(now), name
            assert all(new == "*" or new.endswith("=") for new in set(now) - set(then["parameters"])), name


def spoilt(first):
    return np.append(np.float32(first), RIGHT[1:])


@pytest.mark.filterwarnings("ignore:.*rule bound disagrees")
@pytest.mark.parametrize(
    ("actual", "passing", "failing"),
    [
        (spoilt(1 + 2**-23), {"rule": "torch"}, {"rule": "exact"}),
        (spoilt(1.01), {"rtol": 2e-2, "atol": 0}, {"rtol": 1e-3, "atol": 0}),
        (spoilt(1.01), {"rtol": 0, "atol": 2e-2}, {"rtol": 0, "atol": 1e-3}),
        (spoilt(1.01), {"rtol": 1e-5, "max_bad": 0.1}, {"rtol": 1e-5}),
        (RIGHT * np.float32(1.0003), DUAL | {"level": "L0"}, DUAL | {"level": "L2"}),
        (RIGHT * np.float32(1.01), DUAL | {"third": RIGHT * np.float32(1.01)}, DUAL),
    ],
    ids=["rule", "rtol", "atol", "max_bad", "level", "third"],
)
def test_each_tolerance_keyword_alone_turns_a_verdict(actual, passing, failing):
    check_turns(RIGHT, actual, passing, failing)


def test_saturate_alone_turns_a_verdict():
    overflown = np.append(RIGHT, np.inf).astype(np.float16)
    check_turns(overflown, np.nan_to_num(overflown), {"saturate": True}, {"saturate": False})


def check_turns(right, actual, passing, failing):
    bundle = nv.expect(lambda x: x * 2, right / 2)
    for keywords, passes in ((passing, True), (failing, False)):
        assert nv.compare(golden=bundle, actual=actual, **keywords).passed == passes
        assert nv.diff(actual=actual, expected=right, **keywords).passed == passes
        with nullcontext() if passes else pytest.raises(AssertionError):
            nv.assert_matches(bundle, actual, **keywords)


def test_every_report_keeps_its_keys_and_status(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    today = surface.reports()
    for label, then in recorded(release, "reports").items():
        assert today[label]["status"] == then["status"], label
        assert set(then["keys"]) - set(today[label]["keys"]) == set(), label


def test_cases_give_the_same_input_bytes(release):
    assert surface.input_digests(release / "cases", release / "operators") == recorded(release, "inputs")


def test_its_operators_run_unchanged_and_its_baseline_is_used(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "release"))
    gate = ["gate", "cases/smoke", "operators", "--baseline", "baseline.json", "--json", "report.json"]
    ran = cli(*gate)
    assert ran.status == 0, ran.text
    differences = json.loads(Path("report.json").read_bytes())["baseline"]
    assert [differences[kind] for kind in ("new", "changed", "vanished", "elsewhere")] == [[]] * 4

    baseline = json.loads(Path("baseline.json").read_bytes())
    baseline["cases"]["conv1d_three_tiles"]["outputs"]["out"] = {"limit_used_rms": 1e-6, "rmse": 1e-12}
    Path("baseline.json").write_text(json.dumps(baseline))
    ran = cli(*gate, "-k", "conv1d_three_tiles")
    assert (ran.status, "grown beyond the baseline" in ran.text) == (1, True)
