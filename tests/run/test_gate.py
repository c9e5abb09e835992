import sys
from pathlib import Path

import pytest
from run.gating import COPY, DOUBLE, HAZARDOUS, ZEROS, gate, sh, suite

from npuverify.run.launchers import emulator as launcher

pytestmark = pytest.mark.usefixtures("in_own_folder")
WORK = Path(".npuverify/gate")


def test_every_report_of_an_emulated_run_says_that_no_device_was_tested():
    suite("a", "b")
    ran = gate("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert (ran.status, ran.verdicts, ran.report["emulated"]) == (0, {"a": "pass", "b": "pass"}, True)
    for text in (ran.text, *(Path(file).read_text() for file in ("r.xml", "r.md", "r.html", "report.json"))):
        assert "No device was tested" in text
    (covered,) = ran.report["coverage"]
    assert "only tile" in covered["reached"] and "middle tile" in covered["missed"]
    assert Path(".npuverify/.gitignore").read_text() == "*\n"


def test_a_run_with_a_launcher_is_not_called_emulated():
    suite("a")
    ran = gate("--run", sh(COPY))
    assert (ran.status, ran.report["emulated"]) == (0, False) and "No device" not in ran.text


def test_selection():
    suite("a", {"name": "b", "tags": ["quick"]})
    assert list(gate("-k", "a").verdicts) == ["a"]
    assert list(gate("--tag", "quick").verdicts) == ["b"]


@pytest.mark.parametrize("name", ["a b", 'it\'s "so"', "$(touch owned); `id`", "{out}"])
def test_a_name_stays_one_literal_argument(name):
    suite(name)
    script = 'printf "%s\\n" "$@" "$NPUVERIFY_NAME" > seen; ' + COPY
    assert gate("--run", sh(script) + " - {name} --to={out} {other} {}").status == 0
    out = (WORK / name / "dump1").absolute()
    assert Path("seen").read_text().splitlines() == [name, f"--to={out}", "{other}", "{}", name]
    assert not Path("owned").exists()


def test_a_placeholder_in_a_shell_script_is_refused_where_it_would_be_code():
    suite("plain", "$(touch owned)")
    ran = gate("--run", sh("echo {name}; " + COPY))
    assert list(ran.verdicts.values()) == ["pass", "error"]
    assert "$NPUVERIFY_NAME" in ran.text and not Path("owned").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--run", "true && true"], "'&&' needs a shell"),
        (["--run", "true>log"], "'>' needs a shell"),
        (["--run", "true $HOME"], "'$' needs a shell"),
        (["--run", "true\ntrue"], "needs a shell"),
        (["--run", "true 'open"], "no closing quotation"),
        (["--run", ""], "--run is empty"),
        (["--run", "./absent"], "cannot start './absent'"),
        (["--run", "A=1 true"], "env NAME=VALUE"),
        (["--timeout", "nan"], "above 0"),
        (["--timeout", "0"], "above 0"),
        (["--shard", "0/2"], "I from 1 to N"),
        (["--shard", "3/2"], "I from 1 to N"),
        (["--memory", "12"], "such as 512M"),
        (["--rule", "tight"], "unknown rule"),
        (["--map", "out=../old.bin"], "inside {out}"),
        (["--update-baseline"], "needs --baseline"),
        (["--baseline", "absent.json"], "no such baseline"),
        (["--device-runs", "2"], "needs --run"),
        (["--cache", "c", "--no-cache"], "exclude each other"),
        (["-j", "2", "--scheduler", "127.0.0.1:1"], "do not apply"),
        (["-k", "b"], "no case is named"),
    ],
)
def test_misuse_is_status_2_and_replaces_the_report(arguments, message):
    suite("a")
    Path("report.json").write_text('{"verdict": "pass"}')
    ran = gate(*arguments)
    assert (ran.status, ran.report["verdict"]) == (2, "error") and message in ran.text


def test_a_program_that_the_system_cannot_run():
    suite("a")
    Path("junk").write_bytes(b"\0\1")
    Path("junk").chmod(0o755)
    ran = gate("--run", "./junk")
    assert ran.status == 2 and "cannot start './junk': Exec format error" in ran.text


def test_each_failed_launch_marks_its_case_and_the_others_go_on():
    suite("crash", "signal", "silent", "wrong", "good")
    ran = gate(
        "--run",
        sh(f"""echo "said $NPUVERIFY_NAME"; case $NPUVERIFY_NAME in crash) {COPY}; exit 3;;
        signal) {COPY}; kill -9 $$;; wrong) {ZEROS};; good) {COPY};; esac"""),
    )
    assert (ran.status, list(ran.verdicts.values())) == (2, ["error", "error", "error", "fail", "pass"])
    for case, reason in zip(ran.report["cases"], ["status 3", "signal 9", "no dump of output"]):
        assert reason in case["summary"][0] and case["summary"][-1] == f"| said {case['name']}"
        assert Path(case["log"]).read_text() == f"said {case['name']}\n"
    assert (WORK / "wrong/dump1/out.bin").exists() and not (WORK / "good/dump1").exists()


def test_the_dump_of_an_earlier_run_cannot_pass():
    suite("a")
    assert gate("--run", sh(COPY), "--keep").status == 0 and (WORK / "a/dump1/out.bin").exists()
    assert gate("--run", "true").status == 2


def test_a_mapped_file_is_taken_only_from_this_launch():
    suite("a")
    copy_to = 'cp "$NPUVERIFY_GOLDEN/output/out.bin" '
    assert gate("--map", "out=y.bin", "--run", sh(copy_to + '"$NPUVERIFY_OUT/y.bin"')).status == 0
    assert gate("--map", "out=y.bin", "--run", sh(copy_to + "y.bin")).status == 2


@pytest.mark.parametrize("command", ["ln -s {golden}/output/out.bin {out}", "ln {golden}/output/out.bin {out}"])
def test_a_link_to_the_golden_cannot_pass(command):
    suite("a")
    assert gate("--run", command).status == 2


def test_a_folder_of_the_users_is_left_alone():
    suite("a")
    Path("work/a/golden").mkdir(parents=True)
    ran = gate("-o", "work")
    assert ran.status == 2 and "left alone" in ran.text and Path("work/a/golden").is_dir()


def test_tolerance_options_apply():
    suite("a")
    assert gate("--run", sh(ZEROS)).status == 1
    assert "zeros would pass under rule allclose (atol 1000" in gate("--run", sh(ZEROS), "--atol", "1000").text


def test_repeats_find_a_launch_that_goes_wrong_once():
    suite("a")
    ran = gate("--repeat", 3, "--run", sh(f'case "$NPUVERIFY_OUT" in *2) {ZEROS};; *) {COPY};; esac'))
    assert ran.status == 1 and "Repeats that fail: 2." in ran.text


def test_emulated_repeats_shuffle_the_cores(monkeypatch):
    orders, emulate = [], launcher.emulate
    monkeypatch.setattr(launcher, "emulate", lambda bundle, order: orders.append(order) or emulate(bundle, order=order))
    suite("a")
    assert (gate("--repeat", 3).status, orders) == (0, [None, 1, 2])


def test_the_emulator_keeps_to_the_timeout():
    suite("a")
    assert gate("--timeout", 100, "--repeat", 2).status == 0
    ran = gate("--timeout", 0.001)
    assert ran.status == 2 and "the emulator timed out" in ran.text


def test_an_operator_without_an_emulator_needs_a_launcher():
    Path("double.py").write_text(DOUBLE)
    suite("a", op="double.py", shape={"n": 8})
    ran = gate()
    assert ran.status == 2 and "without --run" in ran.text and "step 2" in ran.text
    assert gate("--run", sh(COPY)).status == 0


def test_a_hazard_fails_the_emulator_but_is_launched_on_a_device():
    suite("a", shape=HAZARDOUS)
    for ran, status in ((gate(), 1), (gate("--run", sh(COPY)), 0)):
        assert ran.status == status and "hazard host-kernel-mismatch" in ran.text


@pytest.mark.parametrize(
    ("keys", "arguments", "status"),
    [
        ({}, ["--run", sh(ZEROS)], 0),
        ({"shape": HAZARDOUS}, [], 0),
        ({}, ["--run", sh(COPY)], 1),
        ({}, ["--run", "false"], 2),
        ({}, ["--run", "sleep 60", "--timeout", 0.05], 2),
        ({"shape": HAZARDOUS, "inputs": {"x": {"file": "absent.bin"}}}, [], 2),
    ],
)
def test_a_known_failure_excuses_only_a_mismatch_or_a_hazard(keys, arguments, status):
    suite("a", known_failure="tail bug", **keys)
    ran = gate(*arguments)
    assert ran.status == status
    assert ran.report["cases"][0]["known_failure"] == (None if status else "tail bug")
    assert ("Remove `known_failure`" in ran.text) == (status == 1)


def test_dask_is_asked_for_only_with_a_scheduler(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    suite("a")
    assert gate().status == 0
    ran = gate("--scheduler", "127.0.0.1:1")
    assert ran.status == 2 and "needs Dask" in ran.text
