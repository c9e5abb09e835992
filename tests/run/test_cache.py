import shutil
from pathlib import Path

import numpy as np
import pytest
from run.gating import COPY, DOUBLE, ZEROS, gate, sh, started, suite
from support import write

from npuverify.run import digests

pytestmark = pytest.mark.usefixtures("in_own_folder")


def reused(*arguments, **keywords):
    ran = gate(*arguments, **keywords)
    assert ran.status == 0, ran.text
    return bool(ran.report["from_cache"])


def test_a_bundle_is_reused_until_its_case_changes():
    suite("a")
    assert [reused(), reused(), reused("--no-cache"), reused("--dense-maps")] == [False, True, False, False]
    suite("a", seed=1)
    assert not reused()


def test_another_version_of_a_library_makes_a_new_golden(monkeypatch):
    suite("a")
    reused()
    write("site-packages/numba-99.dist-info/RECORD", "")
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.setattr(digests, "_installed_packages", digests._installed_packages.__wrapped__)
    assert not reused()


def test_a_built_in_with_prepare_is_not_cached():
    write("prepare.py", "def prepare(x): pass")
    suite("a", prepare="prepare.py:prepare")
    assert [reused(), reused()] == [False, False]


def test_input_files_count_by_their_bytes_wherever_they_lie():
    Path("here").mkdir()
    suite("a", file="here/s.yaml", inputs={"weight": {"file": "w.bin"}})
    np.ones(16, np.float32).tofile("here/w.bin")
    assert not reused(cases="here")
    Path("here").rename("there")
    assert reused(cases="there")
    np.full(16, 2, np.float32).tofile("there/w.bin")
    assert not reused(cases="there")


def test_an_edited_operator_gets_new_goldens():
    suite("a", op="double.py", shape={"n": 8}, inputs={"x": {"dist": "constant", "value": 1}})
    for factor in (2, 3):
        Path("double.py").write_text(DOUBLE.replace("2 * x", f"{factor} * x"))
        with started("--run", sh(COPY), "--keep") as process:
            assert process.wait() == 0
        assert np.fromfile(".npuverify/gate/a/dump1/out.bin", np.float32).tolist() == [factor] * 8


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-2])])
@pytest.mark.parametrize("name", ["golden.h5", "manifest.json", "input/x.bin"])
def test_a_damaged_entry_is_generated_again(name, damage):
    suite("a")
    reused("--cache", "cache")
    damage(*Path("cache").glob(f"*/{name}"))
    assert [reused("--cache", "cache"), reused("--cache", "cache")] == [False, True]


@pytest.mark.parametrize("harm", ['echo > "$NPUVERIFY_GOLDEN/golden.h5"', 'rm -r "$NPUVERIFY_GOLDEN"'])
def test_a_launcher_that_harms_its_bundle_neither_passes_nor_spoils_the_cache(harm):
    suite("a")
    ran = gate("--run", sh(f"{COPY}; {harm}"))
    assert ran.status == 2 and "the launcher changed" in ran.text
    assert reused("--run", sh(COPY))


def test_clearing_the_cache_does_not_disturb_a_running_case():
    suite("a")
    reused()
    assert reused("--run", sh(f"rm -r .npuverify/cache; {COPY}"))


def test_two_jobs_share_a_cache_and_a_work_folder():
    suite(*"abcdefgh")
    with started("--run", sh(COPY)) as right, started("--run", sh(ZEROS), json_file="wrong.json") as wrong:
        assert (right.wait(), wrong.wait()) == (0, 1)
    assert '"verdict": "pass"' not in Path("wrong.json").read_text()
    assert len(list(Path(".npuverify/cache").iterdir())) == 8
    shutil.rmtree(".npuverify/gate")
    assert gate().report["from_cache"] == list("abcdefgh")
