"""What `import` reads and writes, whatever the format."""

import shutil

import numpy as np
import pytest
from importers.suites import imported, ttk_file, write
from support import cli

import npuverify as nv
from npuverify.core.dtypes import float_format
from npuverify.importers import writing

GOLDEN = """
__golden__ = {"kernel": {"double": "double"}}
def double(x, mode=""):
    return 2 * x
"""


def table(folder, names=("a",), **more):
    columns = {"op_name": "double", "input_shapes": "((8,),)", "input_dtypes": "float32"} | more
    return ttk_file(folder, [{"testcase_name": name} | columns for name in names], GOLDEN)


@pytest.mark.parametrize("edited", ["ttk_kernel_st.yaml", "ttk_kernel_st.adapter.py"])
def test_an_edited_file_is_left_alone(tmp_path, edited):
    source = table(tmp_path / "op")
    imported(source, "--run-code", output=tmp_path / "out")
    file = tmp_path / "out" / edited
    text = file.read_text() + "# mine\n"
    file.write_text(text)
    outcome = imported(source, "--run-code", output=tmp_path / "out")
    assert outcome.status == 2
    assert "left alone" in outcome.skipped["a"]
    assert file.read_text() == text


def test_a_second_import_replaces_its_own_files_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "CASES_PER_FILE", 2)
    output = tmp_path / "out"
    names = ["a", "A", "a", "../b", "c"]
    assert len(imported(table(tmp_path / "one", names), "--run-code", output=output).cases) == 5
    imported(table(tmp_path / "two", ["z"]), "--run-code", output=output)
    assert len(nv.load_cases(output)) == 6
    assert sorted(imported(table(tmp_path / "one", ["d"]), "--run-code", output=output).cases) == ["d", "z"]


def test_the_files_of_an_earlier_release_find_their_adapter(tmp_path):
    write(tmp_path / "golden.py", GOLDEN)
    adapter = """
    from pathlib import Path
    from npuverify.cases.importers.adapters.atk import Executor
    from npuverify.cases.importers.adapters.cann_bench import Golden
    from npuverify.cases.importers.adapters.ttk import ApiGolden, KernelGolden
    double = KernelGolden(Path(__file__).parent / "golden.py", function="double", inputs=["x"])
    """
    op = f"{write(tmp_path / 'old.adapter.py', adapter)}:double"
    case = {"op": op, "inputs": {"x": {"values": [1, 2]}}, "attrs": {"input_dtypes": ["float32"]}}
    assert nv.generate(case).expected_arrays()["out"].tolist() == [2, 4]


def test_the_files_move_with_their_source_and_text_stays_text(tmp_path):
    attrs = {"mode": ["inf", "一\uff0c二", "a\nb: c", "007", "null"]}
    imported(table(tmp_path / "here/op", attributes=repr(attrs)), "--run-code", output=tmp_path / "here/out")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert cli("gen", tmp_path / "there/out", "-o", tmp_path / "goldens").status == 0
    assert nv.load_cases(tmp_path / "there/out")[0].attrs == attrs


def test_a_quote_that_is_not_closed_costs_one_row(tmp_path):
    source = table(tmp_path / "op", ["a", "b", "c"], remark="two\nlines")
    header, _, rows = source.read_text(encoding="utf-8").partition("\n")
    source.write_text(f'{header}\nbad,double,"((8,\n{rows}', encoding="utf-8")
    outcome = imported(source, "--run-code", output=tmp_path / "out")
    assert list(outcome.cases) == ["a", "b", "c"]
    assert list(outcome.skipped) == ["bad"]


@pytest.mark.parametrize("rows", [110_000, 10**10])
def test_values_that_no_case_file_can_hold_cost_only_their_case(tmp_path, rows):
    source = table(tmp_path / "op", input_shapes=f"(({rows}, 2),)", attributes="{'x': [0.123456789, 0.987654321]}")
    assert "more values than a case file" in imported(source, "--run-code").skipped["a"]


def test_a_reference_that_hangs_costs_only_its_case(tmp_path, monkeypatch):
    source = table(tmp_path / "op")
    golden = tmp_path / "op/tests/assets/golden.py"
    golden.write_text(GOLDEN.replace("return 2 * x", "while True: pass"))
    with monkeypatch.context() as patched:
        patched.setattr("npuverify.importers.importing.TIMEOUT_SECONDS", 0.5)
        assert "0.5" in imported(source, "--run-code").skipped["a"]
    assert list(imported(table(tmp_path / "other"), "--run-code").cases) == ["a"]


def test_a_file_that_contains_itself_is_refused(tmp_path):
    source = write(tmp_path / "op/cases.yaml", "cases: &all [*all]")
    assert "nested deeper" in imported(source).skipped[None]


def test_merge_keys_are_measured_before_they_are_expanded(tmp_path):
    merges = [f"a{at}: &a{at} {{<<: [{', '.join([f'*a{at - 1}'] * 9)}]}}" for at in range(1, 8)]
    source = write(tmp_path / "op/cases.yaml", "\n".join(["a0: &a0 {k: 1}", *merges, "cases: []"]))
    assert "aliases expand past" in imported(source).skipped[None]


@pytest.mark.parametrize(("name", "separator", "end"), [("a.csv", ";", "\r\n"), ("a.tsv", "\t", "\r")])
def test_a_table_that_a_spreadsheet_saved_again_is_found_in_its_folder(tmp_path, name, separator, end):
    lines = ["", "testcase_name|op_name|input_shapes|input_dtypes", "a|double|((4,7),)|float32", "|||"]
    write(tmp_path / "op/golden.py", '__golden__ = {"kernel": {"double": "double"}}\ndef double(x): return x * 2')
    (tmp_path / "op" / name).write_bytes(end.join(lines).replace("|", separator).encode())
    outcome = imported(tmp_path / "op", "--run-code")
    assert (list(outcome.cases), outcome.skipped) == (["a"], {})


@pytest.mark.parametrize(("name", "text"), [("titled.csv", "My cases\nop_name,input_shapes"), ("book.xlsx", "PK")])
def test_a_table_that_cannot_be_read_is_named(tmp_path, name, text):
    table(tmp_path / "op")
    write(tmp_path / "op" / name, text)
    assert name in imported(tmp_path / "op").text


def test_a_broken_file_is_listed_and_other_files_are_passed_over(tmp_path):
    table(tmp_path / "repo/op")
    write(tmp_path / "repo/atk_broken.json", "[{")
    write(tmp_path / "repo/settings.json", "{}")
    write(tmp_path / "repo/times.csv", "name,seconds")
    outcome = imported(tmp_path / "repo")
    assert outcome.status == 0
    assert list(outcome.skipped) == [None, "a"]
    assert "not valid JSON" in outcome.skipped[None]
    assert "--run-code" in outcome.skipped["a"]


@pytest.mark.parametrize("name", ["missing", "empty", "notes.txt"])
def test_nothing_to_import_is_status_2(tmp_path, name):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "notes.txt", "text")
    ran = cli("import", tmp_path / name, "-o", tmp_path / "out")
    assert ran.status == 2
    assert name in ran.text


def filled(**fill):
    bundle = nv.generate({"op": "numpy.copy", "inputs": {"arg0": {"shape": [100], **fill}}})
    return bundle.inputs["arg0"].load()


def test_included_values_occur_and_leave_the_others_as_they_were():
    plain = filled(low=0, high=1)
    mixed = filled(low=0, high=1, include=[5, 6, "inf"])
    assert sorted(mixed[mixed != plain]) == [5, 6, np.inf]
    assert (filled(low=0, high=1, include=[5], share=0.25) == 5).sum() == 25


@pytest.mark.parametrize("fill", [{"share": 0.5}, {"include": [1], "share": 2}, {"include": [300], "dtype": "int8"}])
def test_include_refuses_what_it_cannot_do(fill):
    with pytest.raises(nv.InputError):
        filled(low=0, high=2, **fill)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"])
def test_magnitudes_span_the_dtype(dtype):
    values = filled(dist="magnitudes", dtype=dtype).astype(float)
    form = float_format(dtype)
    assert np.isfinite(values).all()
    assert values.min() < -(form.largest**0.5) and values.max() > form.largest**0.5
    assert np.abs(values[values != 0]).min() < form.smallest_normal**0.5
