import json
import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import h5py
import numpy as np
import pytest
import xxhash
from support import SMALL, cli, small

import npuverify as nv
from npuverify.bundle.hdf5 import as_json
from npuverify.bundle.stored_plan import store_plan
from npuverify.run.generate import budget


def written(folder, op="causal_conv1d", **keys):
    (folder / "case.yaml").write_text(json.dumps(small(op, **keys)))
    ran = cli("gen", folder / "case.yaml", "-o", folder / "golden")
    assert ran.status == 0, ran.text
    return folder / "golden" / op


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_layout_checksums_and_plain_h5py(tmp_path):
    bundle = written(tmp_path, "msda")
    files, manifest = contents(bundle), json.loads((bundle / "manifest.json").read_text())
    inputs = ["value", "sampling_locations", "attention_weights", "spatial_shapes", "level_start_index"]
    assert files.keys() == {
        "manifest.json",
        "golden.h5",
        "tiling.bin",
        "output/output.bin",
        *(f"input/{n}.bin" for n in inputs),
    }
    assert manifest["xxh3"] == {
        name: xxhash.xxh3_64_hexdigest(raw) for name, raw in files.items() if name.endswith(".bin")
    }
    assert (manifest["format"], manifest["tiling"]["fields"]["numKeys"]) == (3, 83)
    assert np.frombuffer(files["input/level_start_index.bin"], "<i4").tolist() == [0, 63]
    with h5py.File(bundle / "golden.h5") as file:
        assert file["input/value"][()].tobytes() == files["input/value.bin"]
        assert file["expected/output/value"][()].tobytes() == files["output/output.bin"]
        assert file["expected/output/bound"].shape == (2, 75, 4, 16)


@pytest.mark.parametrize("op", SMALL)
def test_golden_h5_alone_gives_the_verdict_without_the_operator(tmp_path, op):
    bundle = written(tmp_path, op)
    assert cli("emulate", bundle, "-o", tmp_path / "dump").status == 0
    shutil.move(bundle / "golden.h5", tmp_path / "moved.h5")
    shutil.rmtree(bundle)
    script = f"import sys; sys.modules['npuverify.operators.{op}'] = None; from npuverify.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", script, "compare", "moved.h5", "dump"], cwd=tmp_path, capture_output=True
    )
    assert ran.returncode == 0, ran


@pytest.mark.parametrize("op", SMALL)
def test_a_stored_plan_is_the_plan(tmp_path, op):
    stored = nv.open_bundle(written(tmp_path, op))
    planned = stored.case.plan()
    assert [list(stage.tiles(1)) for stage in stored.plan.stages] == [list(stage.tiles(1)) for stage in planned.stages]
    assert as_json(store_plan(stored.plan)) == as_json(store_plan(planned))
    assert (stored.plan.struct.pack(), stored.plan.ub_map()) == (planned.struct.pack(), planned.ub_map())
    assert [list(stage.writes) for stage in stored.plan.stages] == [list(stage.writes) for stage in planned.stages]


@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "format1").iterdir()), ids=lambda path: path.name)
def test_bundles_of_format_1_open_whole(stored, tmp_path):
    """Written by the first release. They are never regenerated."""
    bundle = nv.open_bundle(stored)
    for name, array in bundle.input_arrays().items():
        assert array.tobytes() == (stored / "input" / f"{name}.bin").read_bytes()
    assert bundle.plan.struct.pack() == (stored / "tiling.bin").read_bytes()
    verdict = nv.compare(bundle, nv.emulate(bundle))
    assert verdict.passed and len(verdict.tensors) == len(bundle.outputs) + len(bundle.regions) > 1
    assert nv.compare(bundle, nv.emulate(bundle, fault="skipped_core:core=1").outputs).suspects[0].core == 1


def flip(file, at):
    raw = bytearray(file.read_bytes())
    raw[int(at * (len(raw) - 1))] ^= 1
    file.write_bytes(raw)


DAMAGE = {
    **{f"h5 at {at}": lambda b, at=at: flip(b / "golden.h5", at) for at in (0, 0.001, 0.005, 0.3, 0.7, 1)},
    "h5 cut": lambda b: (b / "golden.h5").write_bytes((b / "golden.h5").read_bytes()[:-4]),
    "h5 empty": lambda b: (b / "golden.h5").write_bytes(b""),
    "h5 gone": lambda b: (b / "golden.h5").unlink(),
    "input": lambda b: flip(b / "input/x.bin", 0.5),
    "output cut": lambda b: (b / "output/out.bin").write_bytes(b"1234"),
    "manifest cut": lambda b: (b / "manifest.json").write_text("{"),
    "manifest edited": lambda b: (b / "manifest.json").write_text(
        (b / "manifest.json").read_text().replace("2149", "2150")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_bundle_is_an_error_never_a_verdict(tmp_path, damage):
    bundle = written(tmp_path)
    cli("emulate", bundle.parent, "-o", tmp_path / "dumps")
    DAMAGE[damage](bundle)
    assert cli("compare", bundle.parent, tmp_path / "dumps").status == cli("inspect", bundle).status == 2


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    golden = written(tmp_path) / "golden.h5"
    golden.write_bytes(golden.read_bytes().replace(b"format 3,", b"format 4,", 1))
    assert "has format 4, and this npuverify reads up to 3" in cli("inspect", golden).text


@pytest.mark.parametrize(
    ("victim", "call"), [("npuverify.bundle.hdf5.make_seal", 1), ("pathlib.Path.rename", 1), ("pathlib.Path.rename", 2)]
)
def test_a_killed_gen_leaves_the_old_bundle_or_none(tmp_path, victim, call):
    bundle = written(tmp_path)
    old = contents(bundle)
    (tmp_path / "case.yaml").write_text(json.dumps(small("causal_conv1d", seed=1)))
    script = f"""
import os, pathlib, npuverify.bundle.hdf5
from npuverify.cli import main
calls, real = [], {victim}
{victim} = lambda *args: calls.append(0) or (os._exit(9) if len(calls) >= {call} else real(*args))
main()"""
    assert (
        subprocess.run([sys.executable, "-c", script, "gen", "case.yaml", "-o", "golden"], cwd=tmp_path).returncode == 9
    )
    assert not bundle.exists() or contents(bundle) == old
    assert contents(written(tmp_path, seed=1)) != old


@pytest.mark.parametrize("file", ["notes.txt", "manifest.json", "output/dump.bin"])
@pytest.mark.parametrize("in_a_bundle", [False, True])
def test_gen_deletes_nothing_of_the_users(tmp_path, file, in_a_bundle):
    bundle = written(tmp_path)
    if not in_a_bundle:
        shutil.rmtree(bundle)
    (bundle / file).parent.mkdir(exist_ok=True, parents=True)
    (bundle / file).write_text('{"name": "mine"}')
    before = contents(bundle)
    assert cli("gen", tmp_path / "case.yaml", "-o", bundle.parent).status == 2
    assert contents(bundle) == before


def test_no_room_is_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "case.yaml").write_text(json.dumps(small("causal_conv1d")))
    monkeypatch.setattr(nv.load_case(tmp_path / "case.yaml").operator.made_from, "reference", None)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    ran = cli("gen", tmp_path / "case.yaml", "-o", tmp_path / "golden")
    assert (ran.status, "the disk has 1000 B free" in ran.text) == (2, True)
    monkeypatch.setattr(budget, "physical_memory", lambda: 1000)
    assert "of memory; this machine has 1000 B" in cli("gen", tmp_path / "case.yaml", "-o", tmp_path / "golden").text


def test_dense_maps_are_written_when_small_or_on_request(tmp_path):
    bundle = written(tmp_path, "subm_sparse_conv3d", shape={"spatial": [200, 200, 60]})
    assert not (bundle / "input/map1.bin").exists()
    assert cli("gen", tmp_path / "case.yaml", "-o", bundle.parent, "--dense-maps").status == 0
    dense = np.fromfile(bundle / "input/map1.bin", np.int32).reshape(2, 202, 202, 62)
    b, x, y, z = np.fromfile(bundle / "input/indices.bin", np.int32).reshape(-1, 4).T
    assert dense[b, x + 1, y + 1, z + 1].tolist() == [*range(1171)] and (dense >= 0).sum() == 1171
    assert (written(tmp_path, "subm_sparse_conv3d") / "input/map1.bin").stat().st_size == 4 * 2 * 26 * 22 * 14
    unknown = json.loads((bundle / "manifest.json").read_text())["tiling"]["unknown_bytes"]
    assert [(part["offset"], part["bytes"]) for part in unknown] == [(72, 200), (272, 200)]
