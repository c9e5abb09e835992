"""The time that `gate --call` adds to each case of a suite of small torch cases, as whole processes.

The kernel is the reference in float32, and takes microseconds. So a case's whole time counts as overhead: generating,
launching and judging. Start-up is taken out by subtracting the time of a suite of one case.

Usage: python benchmarks/launch.py
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

CASES = 200
RUNS = 3
FUNCTION = """\
import torch


def rms_norm(x, gamma):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gamma
"""


def seconds_to_gate(folder: Path, count: int) -> float:
    suite = {
        "op": "function.py:rms_norm",
        "inputs": {"x": {"shape": [16, "cols"]}, "gamma": {"shape": ["cols"]}},
        "sweep": {"cols": list(range(100, 100 + count))},
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    command = [sys.executable, "-m", "npuverify", "gate", "suite.yaml", "--call", "function.py:rms_norm"]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "function.py").write_text(FUNCTION)
        one, whole = (median(seconds_to_gate(folder, count) for _ in range(RUNS)) for count in (1, CASES))
    print(f"| 1 case | {CASES} cases | each further case |\n|---|---|---|")
    print(f"| {one:.1f} s | {whole:.1f} s | {1000 * (whole - one) / (CASES - 1):.0f} ms |")


if __name__ == "__main__":
    main()
