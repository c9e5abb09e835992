"""Workers, shards, the cluster, and what is left running afterwards."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest
from run.gating import COPY, DOUBLE, EXCLUSIVE, ZEROS, alive, gate, pids, sh, started, suite, wait_until
from support import need

from npuverify.cases.suite import load_cases
from npuverify.run.suite import runner, workers
from npuverify.run.suite.workers import shard_of

pytestmark = pytest.mark.usefixtures("in_own_folder")
# Its parent, itself, a grandchild, and one in a process group of its own.
FAMILY = "sleep 100 & first=$!; timeout 100 sleep 100 & echo $PPID $$ $first $! >> pids; wait"
MIXED = f"case $NPUVERIFY_NAME in b) {ZEROS};; c) exit 3;; *) {COPY};; esac"
KILL_WORKER_ONCE = "if [ $NPUVERIFY_NAME = d ] && mkdir killed 2> /dev/null; then kill -9 $PPID; exit; fi"
FORK_AND_DIE = """import os, time
        if os.fork() == 0:
            time.sleep(30)
            open("outlived", "w")
        os._exit(9)"""


@pytest.mark.parametrize(
    ("number", "jobs"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGTERM, 2)]
)
def test_an_interrupt_leaves_no_process_and_no_passing_report(number, jobs):
    suite(*"abc")
    Path("report.json").write_text('{"verdict": "pass"}')
    with started("--run", sh(FAMILY), "-j", jobs, "--device-runs", 2) as process:
        wait_until(lambda: len(pids()) == 4 * jobs)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # a terminal signals the group
        assert process.wait() == 130
    assert not list(filter(alive, pids()))
    assert json.loads(Path("report.json").read_bytes())["verdict"] == "error"


def test_nothing_outlives_a_gate_that_is_killed_outright():
    suite("a")
    with started("--run", sh(FAMILY), "-j", 2):
        wait_until(pids)
    wait_until(lambda: not any(map(alive, pids())))
    assert len(pids()) == 4


def test_a_timeout_ends_even_a_launcher_that_ignores_sigterm():
    suite("a", "b")
    ran = gate("--timeout", 1, "--run", sh(f"{COPY}; [ $NPUVERIFY_NAME = b ] && exit; trap '' TERM; {FAMILY}"))
    assert ran.verdicts == {"a": "error", "b": "pass"} and "timed out after 1 s" in ran.text
    assert pids() and not list(filter(alive, pids()[1:]))


def test_what_a_launcher_leaves_in_the_background_is_ended():
    suite("a")
    assert gate("--run", sh(f"sleep 100 & echo $! > pids; {COPY}")).status == 0
    assert not alive(*pids())


def test_verdicts_depend_neither_on_jobs_nor_on_a_worker_that_dies_once():
    suite(*"abcdef")
    alone = gate("--run", sh(MIXED))
    pooled = gate("--run", sh(f"{KILL_WORKER_ONCE}; {MIXED}"), "-j", 2)
    assert Path("killed").exists() and pooled.findings == alone.findings
    assert list(pooled.verdicts.values()) == ["pass", "fail", "error", "pass", "pass", "pass"]


def test_a_case_that_always_kills_its_worker_is_an_error():
    suite("a", "b")
    ran = gate("-j", 2, "--run", sh(f"[ $NPUVERIFY_NAME = a ] && kill -9 $PPID; {COPY}"))
    assert ran.verdicts == {"a": "error", "b": "pass"} and "died twice" in ran.text


def test_a_death_is_noticed_though_a_child_of_the_worker_holds_its_pipe():
    Path("double.py").write_text(DOUBLE.replace("return 2 * x", FORK_AND_DIE))
    suite("a", op="double.py", shape={"n": 8})
    ran = gate("-j", 2, "--run", sh(COPY))
    assert ran.status == 2 and "died twice" in ran.text and not Path("outlived").exists()


@pytest.mark.parametrize("options", [[], ["--device-runs", 2, "--memory", "1K"]])
def test_launches_do_not_overlap_by_default_nor_cases_beyond_the_budget(options):
    suite(*"abcdef")
    assert gate("-j", 2, "--run", sh(EXCLUSIVE), *options).status == 0


def test_launches_overlap_on_request_and_each_knows_its_slot():
    suite("a", "b")
    meet = f"touch {{slot}}-$NPUVERIFY_SLOT; until [ -e 0-0 ] && [ -e 1-1 ]; do sleep 0.02; done; {COPY}"
    assert gate("-j", 2, "--device-runs", 2, "--timeout", 60, "--run", sh(meet)).status == 0


def test_a_worker_with_other_code_judges_nothing(monkeypatch):
    Path("double.py").write_text(DOUBLE)
    suite("a", op="double.py", shape={"n": 8})
    digests = iter(["the command's", "the worker's"])
    monkeypatch.setattr(runner, "code_digest", lambda case: next(digests))
    ran = gate("--run", sh(COPY))
    assert ran.status == 2 and "Restart the worker" in ran.text


def test_shards_partition_a_suite_and_ignore_its_other_cases():
    suite(*(f"case{number}" for number in range(60)))
    cases = load_cases("suite.yaml")
    shards = [shard_of(cases, f"{index}/3") for index in (1, 2, 3)]
    assert sorted(case.name for shard in shards for case in shard) == sorted(case.name for case in cases)
    assert min(map(len, shards)) > 10
    assert shard_of(cases[7:], "2/3") == [case for case in shards[1] if case in cases[7:]]


def test_an_empty_shard_is_not_a_pass():
    suite("a")
    assert sorted(gate("--shard", shard).status for shard in ("1/2", "2/2")) == [0, 2]


def local_cluster(size):
    return need("distributed").LocalCluster(
        n_workers=size,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # Dask opens an HTTP port even with no dashboard
        scheduler_kwargs={"dashboard": False},
        local_directory="dask",
        silence_logs=50,
    )


def test_a_cluster_gives_the_same_verdicts_though_a_worker_is_killed_midway():
    suite(*"abcdefgh")
    alone = gate("--run", sh(MIXED))
    script = f"{KILL_WORKER_ONCE}; mkdir busy || exit 9; sleep 0.1; rmdir busy; {MIXED}"
    with local_cluster(2) as running:
        spread = gate("--run", sh(script), "--scheduler", running.scheduler_address, "--no-cache")
    assert Path("killed").exists() and spread.findings == alone.findings


def test_a_cluster_keeps_neither_the_kernel_nor_the_reference_of_an_earlier_run():
    table = Path("factor").absolute()
    Path("golden.py").write_text(f"FACTOR = int(open({str(table)!r}).read())\ndef f(x): return x * FACTOR")
    Path("suite.yaml").write_text("{op: 'golden.py:f', inputs: {x: [8]}}")
    statuses = []
    with local_cluster(1) as running:
        for in_reference, in_kernel in ((2, 2), (2, 3), (3, 3)):
            table.write_text(str(in_reference))
            Path("kernel.py").write_text(f"def f(x): return x * {in_kernel}")
            statuses.append(gate("--call", "kernel.py:f", "--scheduler", running.scheduler_address).status)
    assert statuses == [0, 1, 0]


def test_a_scheduler_that_is_unreachable_or_has_no_worker(monkeypatch):
    need("distributed")
    monkeypatch.setattr(workers, "CLUSTER_SECONDS", 1)
    suite("a")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = gate("--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    assert ran.status == 2 and "cannot connect" in ran.text
    with local_cluster(0) as running:
        ran = gate("--scheduler", running.scheduler_address)
    assert ran.status == 2 and "has no worker" in ran.text
