"""Time npuverify beside the plain scripts that people write instead. Prints Markdown tables.

Usage: speed.py [PART...] [--repeats N]. It needs PyTorch. The script for `long` needs 4 GB of memory, and `scale`
needs 9 GB of disk.
"""

import argparse
import compileall
import os
import shutil
import tempfile
from pathlib import Path

import speed_tables

import npuverify as nv

PARTS = {
    "functions": speed_tables.functions,
    "long": speed_tables.long_functions,
    "test": speed_tables.in_a_test,
    "gen": speed_tables.built_ins,
    "scale": speed_tables.scale,
    "compare": speed_tables.compare,
    "diagnose": speed_tables.diagnose,
    "emulate": speed_tables.emulate,
    "start": speed_tables.start,
}


def print_table(rows: speed_tables.Rows) -> None:
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print(f"|{'---|' * len(row)}")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if not PARTS.keys() >= set(arguments.parts) or arguments.repeats < 1:
        parser.error(f"accepted: the parts {', '.join(PARTS)}, and --repeats from 1")

    compileall.compile_dir(Path(nv.__file__).parent, quiet=1)  # as pip does on installing
    cases = nv.load_cases(speed_tables.HERE / "cases.yaml")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        bench = speed_tables.Bench(repeats=arguments.repeats, built_ins={case.op: case for case in cases})
        for part in arguments.parts or PARTS:
            Path("work").mkdir()
            print_table(PARTS[part](bench))
            shutil.rmtree("work")


if __name__ == "__main__":
    main()
