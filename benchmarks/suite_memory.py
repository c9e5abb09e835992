"""Time and peak memory of `npuverify gate` on suites of small cases, each as a whole process, on the CPU emulator.

Usage: python benchmarks/suite_memory.py [COUNT...]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SHAPE = {"batch": 2, "dim": 8, "seq_len": 1000, "width": 4}
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(folder: str) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    command = [sys.executable, "-m", "npuverify", "gate", "suite.yaml", "--json", "report.json"]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the gate ended with status {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - started, usage.ru_maxrss * RSS_UNIT / 2**20


def main(counts: list[int]) -> None:
    print("cases  cached  seconds  peak MiB")
    for count in counts:
        with TemporaryDirectory() as folder:
            suite = {"op": "causal_conv1d", "shape": SHAPE, "sweep": {"seed": list(range(count))}}
            Path(folder, "suite.yaml").write_text(json.dumps(suite))
            for _ in ("cold", "warm"):
                seconds, peak = measure(folder)
                cached = len(json.loads(Path(folder, "report.json").read_bytes())["from_cache"])
                print(f"{count:5}  {cached:6}  {seconds:7.1f}  {peak:8.1f}", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000])
