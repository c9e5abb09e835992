"""What a program can see of npuverify: flags, public names, JSON keys, exit statuses and input bytes.

To record a release, install it and run `python surface.py FOLDER PATH/TO/ITS/docs/api.md`. FOLDER holds a copy of the
release's `cases` and example `operators`. This file uses only what every release has.
"""

import inspect
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import click
import xxhash
from click.testing import CliRunner

import npuverify as nv
from npuverify.cli import main

CASE = {"op": "causal_conv1d", "name": "c", "shape": {"batch": 2, "dim": 4, "seq_len": 101, "width": 4}}
HAZARDOUS = {"op": "causal_conv1d", "name": "h", "shape": CASE["shape"] | {"width": 65}}
WITH_WORKSPACE = {
    "op": "reflection_pad3d_grad",
    "name": "w",
    "dtype": "float16",
    "shape": {"input": [1, 2, 4, 5, 6], "padding": [1] * 6},
}
ZEROS = """sh -c 'head -c "$(wc -c < "$NPUVERIFY_GOLDEN/output/out.bin")" /dev/zero > "$NPUVERIFY_OUT/out.bin"'"""
RUNS = {
    "ops": ["ops", "causal_conv1d"],
    "plan": ["plan", "h.yaml", "w.yaml"],
    "gen": ["gen", "c.yaml", "h.yaml", "w.yaml", "-o", "golden"],
    "emulate": ["emulate", "golden/c", "-o", "right"],
    "emulate a fault": ["emulate", "golden/c", "-o", "wrong", "--fault", "short_tile:core=1"],
    "emulate a hazard": ["emulate", "golden/h", "-o", "nothing"],
    "compare": ["compare", "golden/c", "right"],
    "compare a fault": ["compare", "golden/c", "wrong"],
    "compare no dump": ["compare", "golden/c", "nothing"],
    "diff": ["diff", "wrong/out.bin", "right/out.bin", "--dtype", "fp32"],
    "inspect": ["inspect", "golden/c"],
    "gate and record": ["gate", "c.yaml", "--baseline", "baseline.json", "--update-baseline"],
    "gate a fault": ["gate", "c.yaml", "--baseline", "baseline.json", "--run", ZEROS],
    "cover": ["cover", "causal_conv1d", "-o", "covered.yaml"],
    "audit": ["audit", "c.yaml"],
    "shrink": ["shrink", "c.yaml", "--run", ZEROS, "--budget", "2"],
    "conform": ["conform", "c.yaml"],
}


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).exit_code


def flags():
    context = click.Context(main)
    found = {}
    for name in main.list_commands(context):
        options = [option for option in main.get_command(context, name).params if isinstance(option, click.Option)]
        found[name] = sorted(flag for option in options for flag in option.opts + option.secondary_opts)
    return found


def parameters(function):
    """List them in order. `x=` has a default, and what follows `*` goes by keyword."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found.append(parameter.name if parameter.default is parameter.empty else f"{parameter.name}=")
    return found


def members(kind):
    annotated = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    return annotated | set(dir(kind)) | set(getattr(kind, "__dataclass_fields__", ()))


def documented_names(manual):
    """Give each public name, with its parameters and members as far as the manual gives them."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    found = {}
    for name in nv.__all__:
        value = getattr(nv, name)
        found[name] = {
            "parameters": parameters(value) if f"`{name}(" in manual else None,
            "members": sorted(members(value) & words - {"args"}) if inspect.isclass(value) else [],
        }
    return found


def key_paths(data, prefix=""):
    if isinstance(data, list):
        return {path for item in data for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(data, dict):
        return set()
    own = {f"{prefix}.{key}" for key in data}
    return own | {path for key, item in data.items() for path in key_paths(item, f"{prefix}.{key}")}


def reports():
    """Find the status and the JSON keys of every command. This writes to the current folder."""
    for case in (CASE, HAZARDOUS, WITH_WORKSPACE):
        Path(f"{case['name']}.yaml").write_text(json.dumps(case))
    found = {}
    for number, (label, arguments) in enumerate(RUNS.items()):
        report = Path(f"report{number}.json")
        status = cli(*arguments, "--json", report)
        found[label] = {"status": status, "keys": sorted(key_paths(json.loads(report.read_bytes())))}
    for file in ("golden/w/manifest.json", "golden/h/manifest.json", "baseline.json"):
        found[file] = {"status": 0, "keys": sorted(key_paths(json.loads(Path(file).read_bytes())))}
    return found


def input_digests(*paths):
    found = {}
    for case in nv.load_cases(*paths):
        arrays = nv.generate(case).input_arrays()
        found[case.name] = xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays.values()))
    return found


def record(folder, manual):
    scratch = tempfile.mkdtemp()
    os.chdir(scratch)
    suites = [folder / "cases" / "smoke", folder / "operators"]
    assert cli("gate", *suites, "--baseline", folder / "baseline.json", "--update-baseline") == 0
    parts = {
        "flags": flags(),
        "names": documented_names(manual),
        "reports": reports(),
        "inputs": input_digests(folder / "cases", folder / "operators"),
    }
    for part, entries in parts.items():
        lines = [f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        (folder / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).read_text(encoding="utf-8"))
