"""The process that calls functions for another, and the last words of its log."""

import os
import time
from pathlib import Path

import pytest
from run.gating import alive
from support import write

import npuverify as nv
from npuverify.run.launchers.function import FunctionLauncher, KernelRaised
from npuverify.run.launchers.interface import LaunchError
from npuverify.run.launchers.kernel_call import Request
from npuverify.run.launchers.log import last_words
from npuverify.run.worker import Worker


@pytest.fixture
def worker():
    worker = Worker("it")
    yield worker
    worker.close()


def test_it_goes_on_after_a_crash_and_after_a_hang(worker):
    first = worker.call(os.getpid)
    assert worker.call(os.getpid) == first
    with pytest.raises(LaunchError, match="it exited with status 3"):
        worker.call(os._exit, 3)
    second = worker.call(os.getpid)
    with pytest.raises(LaunchError, match="it timed out") as hang:
        worker.call(time.sleep, 100, timeout=0.1)
    assert hang.value.kind == "timeout" and not alive(second)
    assert worker.call(os.getpid) not in (first, second)


def test_an_exception_of_a_kernel_leaves_the_process_alive(worker):
    launcher = FunctionLauncher(reference=f"{write('k.py', 'def k(x): return x[5] * x').absolute()}:k")
    short, long = (Request.of(nv.generate({"op": "numpy.abs", "inputs": {"arg0": [n]}})) for n in (4, 8))
    process = worker.call(os.getpid)
    with pytest.raises(KernelRaised, match="IndexError"):
        launcher.call(worker, short, Path("log"))
    assert launcher.call(worker, long, Path("log")).outputs["out"].shape == (8,)
    assert worker.call(os.getpid) == process


LIBRARY_FRAMES = '  File "/site-packages/torch/_ops.py", line 1 in __call__\n' * 30
OWN_FRAME = '  File "/kernel.py", line 5 in launch\n'


@pytest.mark.parametrize(
    ("stack", "kept"),
    [
        ("".join(f"frame #{number}: c10::Error\n" for number in range(40)), []),
        (f"Thread 0x1 (most recent call first):\n{LIBRARY_FRAMES}\nExtension modules: {'numpy, ' * 999}\n", []),
        (f"Current thread 0x2 (most recent call first):\n{LIBRARY_FRAMES}{OWN_FRAME}{LIBRARY_FRAMES}", [OWN_FRAME]),
        (f"Traceback (most recent call last):\n{OWN_FRAME}    go()\n{LIBRARY_FRAMES}", [OWN_FRAME, "    go()\n"]),
    ],
    ids=["C++", "other threads", "signal", "exception"],
)
def test_a_stack_does_not_push_out_the_last_words(stack, kept):
    log = write("log", f"aicore error 507015\n{stack}")
    assert last_words(log) == ["aicore error 507015", *map(str.rstrip, kept)]
