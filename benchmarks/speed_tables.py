"""The tables that speed.py prints. Each function yields a heading row, then its rows."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from ruamel.yaml import YAML
from timing import Run, in_turns, once

import npuverify as nv

HERE = Path(__file__).resolve().parent
GOLDEN = Path("work/golden")
DUMPS = Path("work/dumps")
PIECE = 1 << 20  # bytes that this process holds at once

CONVOLUTION = "causal_conv1d"
IN_LITTLE_MEMORY = (CONVOLUTION, "reflection_pad3d_grad")
SMALL = {"op": CONVOLUTION, "shape": {"batch": 2, "dim": 64, "seq_len": 100, "width": 4}}
WRONG_FILLS: dict[str, Callable[[int], bytes]] = {
    "zeros": bytes,
    "0xFF fill": lambda size: b"\xff" * size,
    "random bytes": os.urandom,
}

Rows = Iterator[list[str]]


@dataclass(frozen=True, kw_only=True)
class Bench:
    repeats: int
    built_ins: dict[str, nv.Case]


def functions(bench: Bench) -> Rows:
    yield from _beside_the_script(HERE / "functions/cases.yaml", bench.repeats)


def long_functions(bench: Bench) -> Rows:
    """With four times the heads the script needs 14 GB, so it is left out."""
    yield from _beside_the_script(HERE / "functions/long.yaml", repeats=min(3, bench.repeats))
    (run,) = in_turns(partial(_gen_from, HERE / "functions/many_heads.yaml", "prefill"), repeats=1)
    yield ["prefill, 32 heads", "", "", *run.cells(), "", ""]


def in_a_test(bench: Bench) -> Rows:
    """In a process of its own, since it imports torch."""
    yield from json.loads(subprocess.check_output([sys.executable, HERE / "functions/in_a_test.py"]))


def built_ins(bench: Bench) -> Rows:
    yield ["gen", "script", "npuverify", "memory", "bundle"]
    for case in bench.built_ins.values():
        _gen(case)  # numba compiles on first use.
        (ours,) = in_turns(partial(_gen, case), repeats=bench.repeats)
        script = _script("baseline_gen.py", case.op, case.shape)
        yield [case.op, f"{script.seconds:.1f} s", *ours.cells(), _size_of(GOLDEN)]


def scale(bench: Bench) -> Rows:
    yield ["gen, ten times larger", "time", "memory", "bundle"]
    for op in IN_LITTLE_MEMORY:
        (run,) = in_turns(partial(_gen, _tenfold(bench.built_ins[op])), repeats=1)
        yield [op, *run.cells(), _size_of(GOLDEN)]


def compare(bench: Bench) -> Rows:
    yield ["compare", "median", "memory", "best run"]
    case = bench.built_ins[CONVOLUTION]
    _gen(case)
    files = [folder / "out.bin" for folder in (_copy_right_dump(case), GOLDEN / case.name / "output")]
    contestants = {
        "np.isclose": partial(once, sys.executable, HERE / "baseline_compare.py", *files),
        "npuverify": _compare,
    }
    for label, runs in zip(contestants, in_turns(*contestants.values(), repeats=3 * bench.repeats)):
        yield [label, *runs.cells(), f"{runs.best:.2f} s"]


def diagnose(bench: Bench) -> Rows:
    yield ["compare", "right dump", *WRONG_FILLS]
    for case in bench.built_ins.values():
        _gen(case)
        dump = _copy_right_dump(case)
        (right,) = in_turns(_compare, repeats=bench.repeats)
        ratios = []
        for fill in WRONG_FILLS.values():
            for file in dump.iterdir():
                _overwrite(file, fill)
            (wrong,) = in_turns(partial(_compare, status=1), repeats=bench.repeats)
            ratios.append(wrong.seconds / right.seconds)
        yield [case.op, f"{right.seconds:.2f} s", *map(_times, ratios)]


def emulate(bench: Bench) -> Rows:
    yield ["emulate", "time", "memory"]
    for case in bench.built_ins.values():
        _gen(case)
        shutil.rmtree(DUMPS, ignore_errors=True)
        (run,) = in_turns(partial(_npuverify, "emulate", GOLDEN, "-o", DUMPS), repeats=1)
        _compare()
        yield [case.op, *run.cells()]


def start(bench: Bench) -> Rows:
    yield ["start-up", "time"]
    small = nv.load_case(SMALL)
    _gen(small)
    _copy_right_dump(small)
    commands: dict[str, Callable[[], Run]] = {
        "--help": lambda: _npuverify("--help"),
        "plan, small case": lambda: _npuverify("plan", _case_file(small)),
        "plan, msda": lambda: _npuverify("plan", _case_file(bench.built_ins["msda"])),
        "compare, small case": _compare,
    }
    for label, command in commands.items():
        (runs,) = in_turns(command, repeats=5 * bench.repeats)
        yield [label, f"{1000 * runs.seconds:.0f} ms"]


def _beside_the_script(file: Path, repeats: int) -> Rows:
    yield ["function", "script", "memory", "npuverify", "memory", "time over script", "memory over script"]
    ratios = []
    for case in YAML(typ="safe").load(file)["cases"]:  # `load_cases` would import torch into this process.
        name = case["name"]
        shapes = {argument: tensor["shape"] for argument, tensor in case["inputs"].items()}
        script = partial(_script, "functions/baseline.py", name, shapes)
        theirs, ours = in_turns(script, partial(_gen_from, file, name), repeats=repeats)
        ratios.append(ours.seconds / theirs.seconds)
        yield [name, *theirs.cells(), *ours.cells(), _times(ratios[-1]), _times(ours.megabytes / theirs.megabytes)]
    yield ["geometric mean", "", "", "", "", _times(geometric_mean(ratios)), ""]


def _npuverify(*arguments: object, status: int = 0) -> Run:
    return once(sys.executable, "-m", "npuverify", *arguments, status=status)


def _gen(case: nv.Case) -> Run:
    return _gen_from(_case_file(case), case.name)


def _gen_from(file: Path, name: str) -> Run:
    shutil.rmtree(GOLDEN, ignore_errors=True)
    return _npuverify("gen", file, "-k", name, "-o", GOLDEN)


def _compare(status: int = 0) -> Run:
    return _npuverify("compare", GOLDEN, DUMPS, status=status)


def _case_file(case: nv.Case) -> Path:
    file = Path("case.yaml")
    file.write_text(json.dumps(case.as_dict()))
    return file


def _copy_right_dump(case: nv.Case) -> Path:
    shutil.rmtree(DUMPS, ignore_errors=True)
    return Path(shutil.copytree(GOLDEN / case.name / "output", DUMPS / case.name))


def _script(file: str, name: str, shape: object) -> Run:
    shutil.rmtree("work/script", ignore_errors=True)
    return once(sys.executable, HERE / file, name, json.dumps(shape), "work/script")


def _tenfold(case: nv.Case) -> nv.Case:
    """With ten times the batch."""
    if "batch" in case.shape:
        return replace(case, shape={**case.shape, "batch": 10 * case.shape["batch"]})
    batch, *others = case.shape["input"]
    return replace(case, shape={**case.shape, "input": [10 * batch, *others]})


def _overwrite(path: Path, fill: Callable[[int], bytes]) -> None:
    size = path.stat().st_size
    with path.open("wb") as file:
        for position in range(0, size, PIECE):
            file.write(fill(min(PIECE, size - position)))


def _size_of(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*.*')) / 1e6:.0f} MB"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"
