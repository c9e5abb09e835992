"""Every fault on every operator: the right core, and the right kind."""

from functools import cache

import pytest
from support import SMALL, golden

import npuverify as nv
from npuverify.emulator.faults import KINDS
from npuverify.run.emulation import FaultMissed

CORE = 2
ATOMIC = {"msda_grad", "reflection_pad3d_grad", "subm_sparse_conv3d", "scatter_in_parts"}
KINDS_SEEN = {
    "skipped_core": {"never_written", "term_missing"},
    "dropped_tile": {"never_written", "term_missing"},
    "short_tile": {"never_written", "term_missing"},
    "shifted_offset": {"displaced"},
    "stale_buffer": {"stale_tile"},
    "missing_atomic": {"overwritten"},
    "uncleared_output": {"unknown"},
    "half_precision": {"rounded"},
}


@cache
def bundle_of(name):
    if name != "scatter_in_parts":
        return golden(name)
    shape = {"grad_out": [11000], "index": [4200], "dim": 0}
    return nv.generate({"op": "scatter_add_grad", "shape": shape, "tiling": {"cores": 4, "ub_bytes": 40960}})


def test_the_table_names_every_fault():
    assert KINDS_SEEN.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [*SMALL, "scatter_in_parts"])
def test_core_and_kind(name, kind):
    bundle = bundle_of(name)
    if kind in ("missing_atomic", "uncleared_output") and name not in ATOMIC:
        with pytest.raises(FaultMissed):
            nv.emulate(bundle, fault=kind)
        return
    by_host = kind == "uncleared_output" and bundle.plan.zeroed
    verdict = nv.compare(bundle, nv.emulate(bundle, fault=kind if by_host else f"{kind}:core={CORE}").outputs)
    assert verdict.verdict == "fail"
    assert [suspect.core for suspect in verdict.suspects[:1]] == ([] if by_host else [CORE]), verdict.summary
    assert verdict.diagnosis.kind in KINDS_SEEN[kind], verdict.summary
    assert verdict.diagnosis.nature == {"half_precision": "rounding", "uncleared_output": "unknown"}.get(kind, "logic")
    assert ("Zero the output" in verdict.diagnosis.experiment) == (kind == "uncleared_output")


@pytest.mark.parametrize("name", SMALL)
def test_the_tile_is_named(name):
    bundle = bundle_of(name)
    verdict = nv.compare(bundle, nv.emulate(bundle, fault="dropped_tile:core=1,tile=1").outputs)
    assert (verdict.suspects[0].core, verdict.diagnosis.tiles) == (1, (1,)), verdict.summary


@pytest.mark.parametrize("kind", ["half_precision", "short_tile", "shifted_offset"])
@pytest.mark.parametrize("name", SMALL)
def test_a_fault_on_every_core_blames_none(name, kind):
    bundle = bundle_of(name)
    verdict = nv.compare(bundle, nv.emulate(bundle, fault=kind).outputs)
    assert (verdict.verdict, verdict.suspects) == ("fail", ()), verdict.summary
    assert "alike" in verdict.summary[0]


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("kind", ["missing_atomic", "dropped_tile", "half_precision"])
@pytest.mark.parametrize("name", ["msda_grad", "subm_sparse_conv3d"])
def test_blame_survives_another_core_order(name, kind, order):
    bundle = bundle_of(name)
    verdict = nv.compare(bundle, nv.emulate(bundle, fault=f"{kind}:core=1", order=order).outputs)
    assert verdict.suspects[0].core == 1, verdict.summary


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"missing_atomic", "uncleared_output"}))
def test_faults_where_the_cube_cooperates(kind):
    bundle = golden("msda", {"heads": 8, "points": 8})
    assert nv.compare(bundle, nv.emulate(bundle, fault=f"{kind}:core={CORE}")).suspects[0].core == CORE
