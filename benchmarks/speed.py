"""Time npuverify beside the scripts that it replaces, as whole processes. Prints Markdown tables. Needs PyTorch.

Usage: speed.py [PART...] [--repeats N] [--ops OP...]. `scale` needs about 12 GB of memory and 15 GB of disk.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import npuverify as nv

HERE = Path(__file__).resolve().parent
NPUVERIFY = [sys.executable, "-m", "npuverify"]
GROW = {"scatter_add_grad": "index", "reflection_pad3d_grad": "input", "subm_sparse_conv3d": "points"}  # else batch
CHUNK = 1 << 20
Rows = Iterator[list[str]]


class Run(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory

    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f} s", f"{self.megabytes:.0f} MB"]


def once(*command: object, status: int = 0, **environment: str) -> Run:
    os.sync()  # or the run would pay for writing back the files of the one before
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"{command} ended with {os.waitstatus_to_exitcode(ended)}")
    return Run(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def in_turns(*contestants: Callable[[], Run], repeats: int) -> list[Run]:
    """Medians of runs that take turns, so that a busy moment hits all alike."""
    rounds = [[contestant() for contestant in contestants] for _ in range(repeats)]
    return [Run(median(run.seconds for run in runs), max(run.megabytes for run in runs)) for runs in zip(*rounds)]


def case_file(case: nv.Case) -> str:
    Path("case.yaml").write_text(json.dumps(case.as_dict()))
    return "case.yaml"


def gen(case: nv.Case, **environment: str) -> Run:
    shutil.rmtree("golden", ignore_errors=True)
    return once(*NPUVERIFY, "gen", case_file(case), "-o", "golden", **environment)


def script(case: nv.Case) -> Run:
    shutil.rmtree("script", ignore_errors=True)
    return once(sys.executable, HERE / "baseline_gen.py", case.op, json.dumps(case.shape), "script")


def files_in(*folders: str) -> list[Path]:
    return [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]


def write_floor() -> Run:
    """Merely writing as many bytes as the bundle has, with no start-up."""
    chunks, block = sum(file.stat().st_size for file in files_in("golden")) // CHUNK + 1, os.urandom(CHUNK)
    os.sync()
    started = time.perf_counter()
    with tempfile.TemporaryFile(dir=".") as file:
        file.writelines([block] * chunks)
        return Run(time.perf_counter() - started, chunks * CHUNK / 1e6)


def read_floor() -> Run:
    """Merely reading the bundle and the dump."""
    started, buffer, total = time.perf_counter(), bytearray(CHUNK), 0
    for path in files_in("golden", "dumps"):
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                total += count
    return Run(time.perf_counter() - started, total / 1e6)


def tenfold(case: nv.Case) -> nv.Case:
    key = GROW.get(case.op, "batch")
    value = case.shape[key]
    return replace(
        case, shape={**case.shape, key: [10 * value[0], *value[1:]] if isinstance(value, list) else 10 * value}
    )


def right_dump(case: nv.Case) -> Path:
    shutil.rmtree("dumps", ignore_errors=True)
    return Path(shutil.copytree(f"golden/{case.name}/output", f"dumps/{case.name}"))


def compare(status: int = 0) -> Run:
    return once(*NPUVERIFY, "compare", "golden", "dumps", status=status)


def generating(cases: list[nv.Case], repeats: int) -> Rows:
    yield ["gen", "script", "memory", "npuverify", "memory", "speed-up", "write floor", "bundle", "first run"]
    ratios = []
    for case in cases:
        with tempfile.TemporaryDirectory() as empty:
            first = gen(case, NUMBA_CACHE_DIR=empty)
        gen(case)
        theirs, ours, floor = in_turns(lambda c=case: script(c), lambda c=case: gen(c), write_floor, repeats=repeats)
        ratios.append(theirs.seconds / ours.seconds)
        yield [case.op, *theirs.cells(), *ours.cells(), f"{ratios[-1]:.1f}x", *floor.cells(), first.cells()[0]]
    yield ["geometric mean", "", "", "", "", f"{geometric_mean(ratios):.1f}x", "", "", ""]


def comparing(cases: list[nv.Case], repeats: int) -> Rows:
    yield ["compare", "np.isclose", "memory", "npuverify", "memory", "speed-up", "read floor", "bytes"]
    (case,) = (case for case in cases if case.op == "causal_conv1d")
    for label, sized in ((case.op, case), ("ten times larger", tenfold(case))):
        gen(sized)
        files = right_dump(sized) / "out.bin", f"golden/{case.name}/output/out.bin"
        isclose = lambda f=files: once(sys.executable, HERE / "baseline_compare.py", *f)  # noqa: E731
        theirs, ours, floor = in_turns(isclose, compare, read_floor, repeats=repeats)
        yield [label, *theirs.cells(), *ours.cells(), f"{theirs.seconds / ours.seconds:.1f}x", *floor.cells()]


def diagnosing(cases: list[nv.Case], repeats: int) -> Rows:
    fills = {"zeros": bytes, "0xFF fill": lambda size: b"\xff" * size, "random bytes": os.urandom}
    yield ["compare", "right dump", "read floor", *fills]
    for case in cases:
        gen(case)
        dump = right_dump(case)
        (right, floor), ratios = in_turns(compare, read_floor, repeats=repeats), []
        for fill in fills.values():
            for file in dump.iterdir():
                file.write_bytes(fill(file.stat().st_size))
            ratios.append(in_turns(lambda: compare(status=1), repeats=repeats)[0].seconds / right.seconds)
        yield [case.op, right.cells()[0], floor.cells()[0], *(f"{ratio:.1f}x" for ratio in ratios)]


def scaling(cases: list[nv.Case], repeats: int) -> Rows:
    yield [
        "gen, ten times larger",
        "time",
        "memory",
        "time grew",
        "memory grew",
        "tensors grew",
        "write floor",
        "bundle",
    ]
    for case in cases:
        (small,), large = in_turns(lambda c=case: gen(c), repeats=repeats), gen(tenfold(case))
        growth = (
            large.seconds / small.seconds,
            large.megabytes / small.megabytes,
            tenfold(case).tensor_bytes / case.tensor_bytes,
        )
        yield [case.op, *large.cells(), *(f"{factor:.1f}x" for factor in growth), *write_floor().cells()]


def starting(cases: list[nv.Case], repeats: int) -> Rows:
    yield ["start-up", "time", "over importing NumPy and h5py"]
    small = nv.load_case({"op": "causal_conv1d", "shape": {"batch": 2, "dim": 64, "seq_len": 100, "width": 4}})
    gen(small)
    right_dump(small)
    commands = {
        'python -c "import numpy, h5py"': lambda: once(sys.executable, "-c", "import numpy, h5py"),
        "--help": lambda: once(*NPUVERIFY, "--help"),
        "compare, small float32 case": compare,
    } | {f"plan, {case.op}": lambda c=case: once(*NPUVERIFY, "plan", case_file(c)) for case in cases}
    runs = in_turns(*commands.values(), repeats=3 * repeats)
    yield from (
        [label, f"{run.seconds:.2f} s", f"{run.seconds / runs[0].seconds:.1f}x"] for label, run in zip(commands, runs)
    )


def emulating(cases: list[nv.Case], repeats: int) -> Rows:
    yield ["emulate", "time", "memory"]
    for case in cases:
        gen(case)
        shutil.rmtree("dumps", ignore_errors=True)
        yield [case.op, *once(*NPUVERIFY, "emulate", "golden", "-o", "dumps").cells()]
        compare()


PARTS = {
    "gen": generating,
    "compare": comparing,
    "diagnose": diagnosing,
    "scale": scaling,
    "start": starting,
    "emulate": emulating,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ops", nargs="+")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(nv.__file__).parent, quiet=1)  # as pip does on installing
    chosen = [case for case in nv.load_cases(HERE / "cases.yaml") if not arguments.ops or case.op in arguments.ops]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in arguments.parts or PARTS:
            for number, row in enumerate(PARTS[part](chosen, arguments.repeats)):
                print(f"| {' | '.join(row)} |" + f"\n|{'---|' * len(row)}" * (number == 0), flush=True)
            print()
