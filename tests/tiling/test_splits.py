"""The user's own split, and the user's own tiling struct."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from pages import blocks_of, follow
from support import cli, golden, small, write

import npuverify as nv
from npuverify.report.text import case_text
from npuverify.tiling.headers.parse import read_header

VALUES = nv.Stream(0, "x").uniform(10 * 12, 1, 2).reshape(10, 12)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_a_hole(index):
    values = VALUES.copy()
    values[index] = 0
    return values


@pytest.mark.parametrize(
    ("split", "core", "tile"),
    [
        ({"cores": 4}, 2, 0),
        ({"cores": 4, "tile": 1}, 2, 1),
        ({"cores": 4, "deal": "even", "tile": 1}, 2, 1),
        ({"cores": 4, "deal": "round_robin", "tile": 1}, 3, 1),
        ({"cores": 4, "share": 4, "tile": 2}, 1, 1),
        ({"cores": 3, "axis": 1, "tile": 2}, 2, 0),
        ({"cores": 3, "axis": -1}, 2, 0),
        ({"cores": 5, "axis": "flat", "tile": 8}, 3, 2),
        ({"cores": 2, "view": [5, -1]}, 1, 0),
        ({"cores": 4, "tile": 1, "inner": 4}, 2, 5),
        ([{"axis": 0, "cores": 2}, {"axis": 1, "cores": 3}], 5, 0),
        ([{"axis": 1, "cores": 4}, {"axis": 0, "cores": 2, "tile": 2}], 7, 1),
    ],
)
def test_an_element_belongs_to_the_core_and_tile_that_the_split_says(split, core, tile):
    verdict = nv.diff(with_a_hole((7, 9)), VALUES, split=split)
    assert (verdict.suspects[0].core, verdict.diagnosis.tiles) == (core, (tile,))
    assert "your own split" in case_text(verdict)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("{axis: 0}", "`cores` is missing"),
        ("{cores:8}", "space after each colon"),
        ("{cores: 0}", "a whole number from 1"),
        ("{cores: 2000}", "up to 1024"),
        ("{cores: 2, axis: 2}", "fits no output"),
        ("{cores: 2, view: [7, 7]}", "fits no output"),
        ("{cores: 2, deal: even, share: 3}", "does not use share"),
        ("{cores: 2, tensor: y}", "no output 'y'"),
        ("{cores: blockDim}", "'blockDim' is no key"),
        ("{cores: 2", "not valid YAML"),
    ],
)
def test_a_split_that_cannot_be_used_is_refused_even_if_the_dump_is_right(split, message):
    np.save("a.npy", VALUES)
    np.save("b.npy", VALUES)
    ran = cli("diff", "a.npy", "b.npy", "--split", split)
    assert ran.status == 2 and message in ran.text, ran.text


def test_a_report_says_whose_split_it_used_and_none_names_no_core():
    bundle = golden("causal_conv1d")
    out = bundle.expected_arrays()["out"]
    out[1, 3] = 0
    planned, own, unnamed = (nv.compare(bundle, out, split=split) for split in (None, {"axis": 1, "cores": 2}, "none"))
    assert planned.suspects[0].core == 3 and "causal_conv1d's plan" in case_text(planned)
    assert own.suspects[0].core == 1 and "your own split" in case_text(own)
    assert not unnamed.suspects and not unnamed.notes


def test_a_built_in_takes_a_kernel_with_its_own_tiling_and_workspace():
    bundle = nv.generate(small("subm_sparse_conv3d"), folder="golden")
    nv.emulate(bundle).write("dump")
    Path("dump/tiling.bin").write_bytes(b"12345678")
    Path("dump/workspace.bin").write_bytes(b"1234")
    assert "give --split" in cli("compare", "golden", "dump").text
    ran = cli("compare", "golden", "dump", "--split", "{cores: 2, tensor: feature_out}")
    assert ran.status == 0 and ran.text.count("was not compared") == 2


def test_a_split_gives_a_function_a_plan_and_its_hazards():
    case = {"op": "numpy.abs", "shape": {"rows": 10}, "inputs": {"arg0": ["rows", 4]}}
    ran = cli(
        "plan", write("case.yaml", json.dumps(case | {"split": {"axis": "rows", "cores": 3}})), "--json", "p.json"
    )
    (planned,) = json.loads(Path("p.json").read_text())["cases"]
    assert ran.status == 0 and [core["units"] for core in planned["stages"][0]["cores"]] == [4, 4, 2]
    ran = cli("plan", write("case.yaml", json.dumps(case | {"split": {"cores": 3, "share": 3}})))
    assert ran.status == 1 and "no tile writes position [9]" in ran.text


def test_the_page_works_as_written(tmp_path):
    assert len(follow(blocks_of("docs/splits.md"), tmp_path)) >= 3


HEADERS = {
    "plain": (
        "#include <cstdint>\n#include \"absent.h\"\nconstexpr int N = 2 * 2 - 1;\nenum class Mode : uint8_t { A };\n"
        "struct Part { uint16_t rows; int64_t at; };\n"
        "struct MyTiling { bool on; Mode mode; float scale; uint16_t dims[N]; Part parts[2];\n"
        "int rest() { return x; } };",
        {"on": 0, "mode": 1, "scale": 4, "dims": 8}
        | {"parts[0].rows": 16, "parts[0].at": 24, "parts[1].rows": 32, "parts[1].at": 40},
        48,
    ),
    "defaults": (
        "#define WIDE 1\nstruct T { uint8_t a{UNKNOWN};\n#if WIDE\nuint64_t b = UINT64_MAX;\n#endif\n};",
        {"a": 0, "b": 8},
        16,
    ),
    "packed": ("#pragma pack(push, 1)\nstruct T { uint8_t a; uint64_t b; };\n#pragma pack(pop)", {"a": 0, "b": 1}, 9),
    "block": (
        "#define MAX 3\nnamespace optiling {\nBEGIN_TILING_DATA_DEF(Inner)\nTILING_DATA_FIELD_DEF(uint8_t, a);\n"
        "END_TILING_DATA_DEF;\nBEGIN_TILING_DATA_DEF(AddTilingData)\nTILING_DATA_FIELD_DEF_ARR(uint32_t, MAX, dims);\n"
        "TILING_DATA_FIELD_DEF_STRUCT(Inner, inner);\nTILING_DATA_FIELD_DEF(uint16_t, last);\nEND_TILING_DATA_DEF;\n"
        "REGISTER_TILING_DATA_CLASS(Add, AddTilingData)\nclass AddTiling { Context* context; AddTilingData data; };\n}",
        {"dims": 0, "inner.a": 16, "last": 24},
        32,
    ),
    "cube": ("struct T { uint32_t a; TCubeTiling cube; uint32_t b; };", {"a": 0, "b": 204}, 208),
    "cube in a block": (
        "BEGIN_TILING_DATA_DEF(T)\nTILING_DATA_FIELD_DEF(uint32_t, a);\n"
        "TILING_DATA_FIELD_DEF_STRUCT(TCubeTiling, cube);\nTILING_DATA_FIELD_DEF(uint32_t, b);\nEND_TILING_DATA_DEF;",
        {"a": 0, "b": 208},
        216,
    ),
    "cube declared ahead, and packed": (
        "namespace AscendC { namespace tiling { struct TCubeTiling; } }\n#pragma pack(1)\n"
        "struct T { uint8_t a; AscendC::tiling::TCubeTiling cube; uint32_t b; };",
        {"a": 0, "b": 201},
        205,
    ),
    "cube through an alias": (
        "namespace mine { using TCubeTiling = AscendC::tiling::TCubeTiling; struct T { TCubeTiling cube; int a; }; }",
        {"a": 200},
        204,
    ),
    "others of CANN": (
        "struct T { uint8_t a; Mc2InitTiling init; Mc2CcTiling cc; uint8_t b; SoftMaxTiling soft; uint8_t c; };",
        {"a": 0, "b": 345, "c": 412},
        416,
    ),
    "own struct with a name of CANN's": (
        "struct RmsNormTiling { int rows; };\nstruct TilingData { RmsNormTiling norm; int a; };",
        {"norm.rows": 0, "a": 4},
        8,
    ),
    "beside a tiler": (
        "struct AddTiling { int a; };\nclass AddTilingBase { virtual bool run(); AddTiling data; };", {"a": 0}, 4
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", HEADERS)
def test_fields_lie_where_a_compiler_puts_them(name):
    text, offsets, nbytes = HEADERS[name]
    header = read_header(str(write("tiling.h", text)))
    assert ({field.name: field.offset for field in header.fields}, header.nbytes) == (offsets, nbytes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("struct T {\n  Unknown a;\n};", r"tiling.h:2: unknown type name"),
        ("struct T {\n  int a;\n  int b[SIZE];\n};", r"tiling.h:3: use of undeclared identifier"),
        ("struct T {\n  int a : 3;\n};", r"tiling.h:2: a is a bit field"),
        ("struct TilingData {\n  int* a;\n};", r"tiling.h:2: a has type int \*"),
        ("struct A { int a; };\nstruct B { int b; };", "name one struct.*A, B"),
        ("int f();", "defines no struct"),
        ("struct T {\n  int a;\n#if BIAS\n  int b;\n#endif\n};", r"tiling.h:3: the fields depend on BIAS"),
        ("struct T {\n#ifndef SMALL\n  int a;\n#endif\n};", r"tiling.h:2: the fields depend on SMALL"),
    ],
)
def test_what_cannot_be_laid_out_for_sure_is_refused(text, message):
    with pytest.raises(nv.InputError, match=message):
        read_header(str(write("tiling.h", text)))


def test_a_bundle_keeps_the_struct_and_a_split_waits_for_the_dumps_numbers():
    header = write("tiling.h", "struct T { uint32_t shares[2]; };")
    case = {"op": "numpy.abs", "inputs": {"arg0": {"values": VALUES}}, "tiling_header": "tiling.h"}
    with pytest.raises(nv.InputError, match="no field of T"):
        nv.generate(case | {"split": {"cores": 4, "share": "share"}})
    nv.generate(case | {"split": {"cores": 4, "share": "shares[1]"}}, folder="golden")
    header.unlink()
    Path("dump").mkdir()
    with_a_hole(7).tofile("dump/out.bin")
    assert "the dump has no tiling.bin" in cli("compare", "golden", "dump").text
    Path("dump/tiling.bin").write_bytes(struct.pack("<2I", 9, 4))
    assert "shares=[9,4]" in cli("compare", "golden", "dump", "--json", "r.json").text
    (case,) = json.loads(Path("r.json").read_text())["cases"]
    assert (case["suspects"][0]["core"], case["tiling"], case["split"]) == (1, {"shares": [9, 4]}, "user")


@pytest.mark.parametrize("size", [280, 512])
def test_the_size_of_the_dump_tells_the_size_of_an_mc2_member(size):
    write("tiling.h", "struct T { Mc2InitTiling init; Mc2CcTiling cc; uint32_t rows; };")
    Path("tiling.bin").write_bytes(bytes(64 + size) + struct.pack("<2I", 777, 0))
    assert "777" in cli("inspect", "tiling.bin", "--tiling-header", "tiling.h").text


def test_a_struct_is_found_through_a_typedef_in_an_included_file_with_any_comments():
    text = "struct Base { int a; };\ntypedef struct _T : public /* 基类 */ Base { int b; } AddTiling;"
    Path("included.h").write_bytes(text.encode("gbk"))
    write("tiling.h", '#include "included.h"')
    assert [field.name for field in read_header("tiling.h:AddTiling").fields] == ["a", "b"]


def test_a_field_that_makes_no_split_costs_the_cores_and_not_the_verdict():
    write("tiling.h", "struct T { uint32_t share; };")
    case = {"op": "numpy.abs", "inputs": {"arg0": {"values": VALUES}}, "tiling_header": "tiling.h"}
    nv.generate(case | {"split": {"cores": 4, "share": "share"}}, folder="golden")
    Path("dump").mkdir()
    with_a_hole(7).tofile("dump/out.bin")
    Path("dump/tiling.bin").write_bytes(bytes(4))
    ran = cli("compare", "golden", "dump")
    assert ran.status == 1 and "share is 0" in ran.text and "Cores 0" not in ran.text
