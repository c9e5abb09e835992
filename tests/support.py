"""What many tests need: small cases, and the command line in this process."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import h5py
import pytest
from click.testing import CliRunner

import npuverify as nv
from npuverify.cli import main
from npuverify.report.wording.judgement import verdict_of
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import JudgeOptions

# Each has four busy cores, several tiles on every core, and a tail.
SMALL = {
    "causal_conv1d": {"shape": {"batch": 2, "dim": 4, "seq_len": 2149, "width": 4}},
    "msda": {
        "shape": {"batch": 2, "queries": 75, "heads": 4, "embed_dims": 16, "points": 4, "levels": [[7, 9], [4, 5]]}
    },
    "msda_grad": {
        "shape": {"batch": 1, "queries": 75, "heads": 4, "embed_dims": 16, "points": 4, "levels": [[17, 19], [4, 5]]},
        "tiling": {"compTaskNum": 8},
    },
    "scatter_add_grad": {"shape": {"grad_out": [3000, 17], "index": [1003], "dim": 0}, "tiling": {"taskEachLine": 100}},
    "reflection_pad3d_grad": {"shape": {"input": [2, 5, 4, 13, 21], "padding": [2, 1, 3, 1, 1, 2]}},
    "subm_sparse_conv3d": {
        "shape": {
            "points": 1171,
            "batch": 2,
            "spatial": [24, 20, 12],
            "kernel": [3, 3, 3],
            "in_channels": 8,
            "out_channels": 7,
        }
    },
}


class Copy(nv.Operator):
    """The least that an operator can be."""

    name = "copy"

    def inputs(self):
        return {"x": nv.Tensor(n=4)}

    def outputs(self):
        return {"y": nv.Tensor(n=4)}

    def reference(self, x):
        return x


def small(op, shape=None, tiling=None, **keys):
    """The small case of an operator as a dict, with some keys changed."""
    tiling = {"cores": 4, **SMALL[op].get("tiling", {}), **(tiling or {})}
    return {"op": op, "name": op, "shape": SMALL[op]["shape"] | (shape or {}), "tiling": tiling, **keys}


def golden(op, shape=None, tiling=None, **keys):
    return nv.generate(small(op, shape, tiling, **keys))


def undiagnosed(bundle, actual):
    """`nv.compare` without the diagnosis, which takes most of a failure's time."""
    return verdict_of(judge_case(bundle, [dump_of(bundle, actual)], JudgeOptions(explain=False)))


def instance(case):
    """The Operator object behind a case."""
    return case.operator.made_from(case.shape, case.dtype)


@dataclass
class Ran:
    status: int
    text: str


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert "Traceback" not in result.output, result.output
    return Ran(result.exit_code, result.output)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def need(module):
    """An optional dependency. CI sets NPUVERIFY_REQUIRE_ALL, so that nothing is skipped there."""
    return import_module(module) if os.environ.get("NPUVERIFY_REQUIRE_ALL") else pytest.importorskip(module)


def bundle_contents(folder):
    """Every file and dataset that a reader of the bundle uses."""
    nv.open_bundle(folder)
    found = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*") if path.suffix != ".h5"}

    def note(name, item):
        found[name] = [dict(item.attrs)]
        if isinstance(item, h5py.Dataset):
            found[name] += [item.dtype, item.shape, bytes(item[()])]

    with h5py.File(folder / "golden.h5") as file:
        file.visititems(note)
    return {name: item for name, item in found.items() if not str(name).startswith("unused")}
