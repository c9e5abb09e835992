"""No earlier pass survives, no file of the user's is lost, and nothing ends in a traceback."""

import errno
import fcntl
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from run.gating import COPY, EXCLUSIVE, gate, sh, started, suite
from support import cli, golden, write

import npuverify as nv
from npuverify.run.folders import any_lock

KINDS = ["json", "junit", "markdown", "html"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mistake", [["--timeout", ""], ["--no-such-option"], ["-j", "0"]])
def test_an_earlier_report_does_not_survive_a_usage_error(kind, mistake):
    suite("a")
    assert cli("gate", "suite.yaml", f"--{kind}", "report").status == 0
    assert cli("gate", *mistake, "suite.yaml", f"--{kind}=report").status == 2
    assert not Path("report").exists()


def test_an_earlier_report_does_not_survive_a_kill():
    suite("a")
    gate()
    with started("--run", sh("kill -9 $PPID")) as process:
        assert process.wait() == -9
    assert not Path("report.json").exists()


def test_a_report_that_cannot_be_written_does_not_stop_the_others():
    suite("a")
    ran = gate("--html", "/proc/none/r.html", "--junit", "r.xml")
    assert ran.status == 2 and "r.html: cannot be written" in ran.text and "<testcase" in Path("r.xml").read_text()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh",
        '{"format": 1, "cases": {}}',
        '{"cases": []}',
        '{"format": "NCHW", "tensors": []}',
        "<testsuites/>",
        "## Notes",
        "## Ideas for npuverify: more cases",
    ],
)
def test_a_report_replaces_no_other_file(kind, text):
    suite("a")
    write("mine", text)
    assert cli("gate", "suite.yaml", f"--{kind}", "mine").status == 2 and Path("mine").read_text() == text


def test_a_report_replaces_no_report_of_another_kind_and_nothing_that_the_run_wrote():
    suite("a")
    gate()
    assert cli("gate", "suite.yaml", "--junit", "report.json").status == 2
    assert cli("gate", "suite.yaml", "--junit", "both", "--html", "both").status == 2
    assert cli("gate", "suite.yaml", "--junit", "log", "--run", sh(f"echo mine > log; {COPY}")).status == 2
    assert Path("log").read_text() == "mine\n"


def test_a_failed_write_is_one_message():
    suite("a")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "npuverify", "gen", "suite.yaml", "-o", "golden"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, "error: golden/a: cannot be written: File too large\n")


@pytest.mark.parametrize(
    "call",
    [
        "nv.compare(bundle, out, rtol='1e-3')",
        "nv.compare(bundle, out, rule=3)",
        "nv.compare(bundle, out, third=out)",
        "nv.compare(bundle, out, repeats=out)",
        "nv.compare(bundle, out, split=8)",
        "nv.compare(bundle, None)",
        "nv.compare(out, bundle)",
        "nv.diff([[1], [1, 2]], out)",
        "nv.diff('a', 'b')",
        "nv.diff(out, out, saturate='yes')",
        "nv.emulate(bundle.case)",
        "nv.emulate(bundle, order='1')",
        "nv.emulate(bundle, fault=1)",
        "nv.emulate(bundle).write(None)",
        "nv.generate(bundle.case, inputs=[out])",
        "nv.generate(bundle.case, folder=3)",
        "nv.generate(3)",
        "nv.generate({'op': int})",
        "nv.load_cases(None)",
        "nv.open_bundle(None)",
        "nv.check_operator(3)",
        "nv.expect(3)",
        "nv.expect(np.sum, out, axis=object())",
    ],
)
def test_misuse_of_the_api_is_an_input_error(call):
    bundle = golden("causal_conv1d", {"seq_len": 8})
    with pytest.raises(nv.InputError):
        eval(call, {"nv": nv, "np": np, "bundle": bundle, "out": bundle.expected_arrays()["out"]})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("shape: {batch: 1\uff0c dim: 4, seq_len: 8, width: 4}", "full-width comma"),
        ("shape: {batch: 1\uff0cdim: 4, seq_len: 8, width: 4}", "full-width comma"),
        ("shape:\n\u00a0\u00a0batch: 1", "no-break space"),
        ("shape:\u00a0{batch: 1, dim: 4, seq_len: 8, width: 4}", "no-break space"),
        ("shape: {batch:\u00a01, dim: 4, seq_len: 8, width: 4}", "no-break space"),
        ("shape: {batch: 1, dim: 4, width: 4}\nsweep: {seq_len: [8\uff0c9]}", "full-width comma"),
        ("shape: {batch: 1, dim: 4, seq_len: 8, width: 4}\ntags: [a\uff0cb]", "full-width comma"),
    ],
)
def test_a_look_alike_is_named(line, cause):
    with pytest.raises(nv.InputError, match=cause):
        nv.load_cases(write("case.yaml", f"op: causal_conv1d\n{line}\n"))


def test_a_look_alike_in_a_comment_is_not_blamed():
    with pytest.raises(nv.InputError) as raised:
        nv.load_cases(write("case.yaml", "op: causal_conv1d  # 形状\uff0c类型\nshape: {batch: 1\nseed: 1\n"))
    assert "full-width" not in str(raised.value)


def test_a_file_system_without_locks_still_keeps_launches_apart(monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    suite("a")
    assert gate("--run", sh(EXCLUSIVE)).status == 0
    with any_lock([Path("first")]), any_lock([Path("first"), Path("second")]):
        assert Path("second").exists()
