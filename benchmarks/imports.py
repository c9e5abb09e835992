"""How many cases of real suites import and generate.

    python benchmarks/imports.py FOLDER... [--sample 20] [--json details.json]

It runs the code in those folders. docs/performance.md has the figures.
"""

import argparse
import json
import random
import re
import warnings
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import npuverify as nv
from npuverify.importers.importing import importer
from npuverify.importers.model import TOO_LARGE, largest_of
from npuverify.importers.sources import find_sources

MAX_ELEMENTS = 65_536
FORMATS = {".json": "ATK", ".csv": "TTK", ".yaml": "cann-bench", ".py": "KernelBench"}
NOT_COUNTED = re.compile(f"{TOO_LARGE}|is_enabled is false|no file .* registers a golden")


def is_small(case):
    """A case whose shapes cannot be read counts, and will be skipped."""
    try:
        return largest_of(case.shapes()) <= MAX_ELEMENTS
    except Exception:
        return True


def sampled(source, count, seed):
    small = list(filter(is_small, source.cases()))
    return replace(source, cases=random.Random(seed).sample(small, min(count, len(small))).copy)


def problem_of(case):
    try:
        nv.generate(case)
    except nv.InputError as error:
        return f"does not generate: {error}"
    return ""


def measure(sources, folder):
    """Each case, with what stopped it."""
    with importer(folder, run_code=True, max_elements=MAX_ELEMENTS) as running:
        for source in sources:
            result = running.import_source(source)
            for skipped in result.skipped:
                if not NOT_COUNTED.match(skipped.reason):
                    yield {"source": str(source.path), "case": skipped.case, "problem": skipped.reason}
            for case in nv.load_cases(*result.files):
                yield {"source": str(source.path), "case": case.name, "problem": problem_of(case)}


def kind_of(problem):
    """Without the file, the numbers and the names."""
    problem = re.sub(r"\S+\.py:\d+, in \S+: |case \S+: |(?<=needs tensorflow).*", "", problem)
    return re.sub(r"\d[\d,.]*", "N", problem)[:70]


def report(name, rows):
    counts = Counter(kind_of(row["problem"]) for row in rows)
    good = counts.pop("", 0)
    print(f"{name}: {good:,} of {len(rows):,} cases import and generate ({good / max(1, len(rows)):.1%})")
    for kind, count in counts.most_common():
        print(f"  {count:5} {kind}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, default=20, help="cases of each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", choices=FORMATS.values(), action="append", help="only this one")
    parser.add_argument("--json", type=Path, help="write every case's outcome here")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sources = find_sources(arguments.folders)
    details = {}
    for suffix, name in FORMATS.items():
        of_format = [source for source in sources if source.path.suffix == suffix]
        if of_format and name in (arguments.format or [name]):
            chosen = [sampled(source, arguments.sample, arguments.seed) for source in of_format]
            with TemporaryDirectory() as folder, redirect_stdout(None):  # some references print
                details[name] = list(measure(chosen, Path(folder)))
            report(name, details[name])
    if arguments.json:
        arguments.json.write_text(json.dumps(details, indent=1))


if __name__ == "__main__":
    main()
