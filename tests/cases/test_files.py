"""Case files as people write, save and get wrong."""

import codecs

import numpy as np
import pytest
from support import cli

import npuverify as nv
from npuverify.cases.write import cases_as_yaml
from npuverify.core.tolerance import Tolerance

CLEAN = """\
op: reflection_pad3d_grad
name: one
dtype: float16
shape: {input: [1, 2, 3, 4, 1000], padding: [1, 1, 1, 1, 1, 1]}
tolerance: {rule: allclose, rtol: 0.001}
"""
CONV = "op: causal_conv1d\nshape: {batch: 1, dim: 2, seq_len: 8, width: 4}\n"


def saved(folder, text, name="case.yaml"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF16_LE + ("# 用例\r\n" + CLEAN).encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        "# 反射填充的梯度\n" + CLEAN.replace("float16", "float16  # 半精度"),
        CLEAN.replace("0.001", "1e-3").replace("1000", "1e3"),
        *(CLEAN.replace("float16", spelling) for spelling in ("FP16", "fp16", "half", "Float16")),
        "x-pads: &pads [1, 1, 1, 1, 1, 1]\n" + CLEAN.replace("padding: [1, 1, 1, 1, 1, 1]", "padding: *pads"),
        "x-rule: &rule {rule: allclose, rtol: 1}\n" + CLEAN.replace("rule: allclose, rtol: 0", "<<: *rule, rtol: 0"),
        "---\n" + CLEAN.rstrip() + "   \n\n---\n",
    ],
)
def test_a_file_as_saved_means_the_same(tmp_path, variant):
    assert nv.load_cases(saved(tmp_path, variant, "my cases/a b.yml").parent) == nv.load_cases(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(("spelling", "dtype"), [("FP32", "float32"), ("bf16", "bfloat16")])
def test_other_dtype_spellings(tmp_path, spelling, dtype):
    assert nv.load_case(saved(tmp_path, CLEAN.replace("float16", spelling))).dtype == dtype


def test_defaults_sweeps_and_names(tmp_path):
    text = """\
op: causal_conv1d
seed: 7
tags: nightly
shape: {batch: 1, width: 4}
tiling: {cores: 8}
cases:
  - name: 007
    shape: {dim: 3, seq_len: 5, width: 2}
  - name: tails
    shape: {dim: 3}
    tags: [tail]
    sweep: {seq_len: [2047, 2048], cores: [2, 4]}
  - shape: {dim: 1, seq_len: 2}
    sweep: {seed: [1]}
"""
    cases = nv.load_cases(saved(tmp_path, text))
    assert [case.name for case in cases] == [
        "007",
        *(f"tails_seq_len{length}_cores{cores}" for length in (2047, 2048) for cores in (2, 4)),
        "causal_conv1d_float32_1_1_2_4_cores8_seed1",
    ]
    assert (cases[0].shape, cases[0].seed) == ({"batch": 1, "dim": 3, "seq_len": 5, "width": 2}, 7)
    assert (cases[3].shape["seq_len"], cases[3].tiling, cases[3].tags) == (2048, {"cores": 2}, ("nightly", "tail"))
    assert nv.load_cases(saved(tmp_path, cases_as_yaml(cases, tmp_path), "again.yaml")) == cases


def test_tolerance_per_case_and_per_output(tmp_path):
    text = """\
op: msda_grad
shape: {batch: 1, queries: 2, heads: 1, embed_dims: 8, points: 1, levels: [[2, 2]]}
tolerance: {rule: allclose, rtol: 1e-2}
cases:
  - tolerance: {atol: 1e-4, grad_value: bound, grad_attention_weights: {rule: torch}}
"""
    assert nv.load_case(saved(tmp_path, text)).tolerance == {
        "grad_sampling_locations": Tolerance("allclose", 1e-2, 1e-4),
        "grad_attention_weights": Tolerance("torch"),
    }


def test_distributions_and_files(tmp_path):
    weight = np.arange(8, dtype=np.float32)
    saved(tmp_path, weight.tobytes(), "my data/w 1.bin")
    inputs = """inputs:
  x: {dist: ramp, low: 0, high: 16}
  weight: {file: my data/w 1.bin}
  bias: {dist: constant, value: -2}"""
    arrays = nv.generate(saved(tmp_path, CONV + inputs)).input_arrays()
    assert [arrays[name].ravel().tolist() for name in ("x", "weight", "bias")] == [
        [*range(16)],
        weight.tolist(),
        [-2, -2],
    ]


LAUGHS = "x-0: &a0 [1, 1]\n" + "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONV.replace("seq_len", "seqlen"), "case.yaml:2: shape.seqlen: unknown key. Did you mean 'seq_len'?"),
        (CONV + "tolerence: exact", "case.yaml:3: tolerence: unknown key. Did you mean 'tolerance'?"),
        (
            CONV.replace("causal_conv1d", "casual_conv1d"),
            "case.yaml:1: op: unknown operator 'casual_conv1d'. Did you mean 'causal_conv1d'?",
        ),
        (CONV.replace("dim: 2", "dim: -2"), "case.yaml:2: shape.dim: cannot use -2. Accepted: a whole number from 0"),
        (CONV.replace("dim: 2", "dim: true"), "shape.dim: cannot use True"),
        (CONV.replace("dim: 2", "dim:2"), "Put an ASCII colon and a space after a key"),
        (CONV.replace("dim: 2", "dim\uff1a2"), "Put an ASCII colon and a space after a key"),
        (CONV.replace(", width: 4", ""), "case.yaml:2: shape: shape key 'width' is missing"),
        (CONV + "dtype: fp16", "case.yaml:3: dtype: causal_conv1d has no float16 kernel. Accepted: float32"),
        (CONV + "platform: 910b9", "unknown platform '910b9'"),
        (CONV + "seed: 1\nseed: 2", "case.yaml:4: duplicate key 'seed', first on line 3"),
        (CONV + "tiling: {cores: 0}", "tiling.cores: cannot use 0. Accepted: a whole number from 1 to 1024"),
        (CONV + "inputs: {x: {dist: normal, sdt: 2}}", "inputs.x.sdt: unknown key. Did you mean 'std'?"),
        (CONV + "inputs: {x: {dist: uniform, low: 2}}", "inputs.x: no float32 lies in [2, 1)"),
        (CONV + "inputs: {x: {file: absent.bin}}", "absent.bin: no such file"),
        (CONV + "inputs: {x: {file: case.yaml}}", "inputs.x: "),
        (CONV + "tolerance: {rule: bound, rtol: 1e-3}", "rule bound does not use rtol"),
        (CONV + "tolerance: {rtol: '1e-3'}", "tolerance.rtol: cannot use '1e-3'. Accepted: a number, without quotes"),
        (CONV + "sweep: {dim: []}", "sweep.dim: cannot use []"),
        (CONV + "sweep:\n  dim:\n  - 1\n  - x", "case.yaml:6: sweep.dim: cannot use 'x'"),
        (CONV + "cases: [{name: a}, {name: A}]", "name: 'A' is taken by"),
        (CONV + "cases:\n\t- name: a", "Indent with spaces, not tabs"),
        (CONV + "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        *(
            (CONV + f"name: '{name}'", "which names a folder")
            for name in ("../up", "/abs", "a\\b", "..", "-rf", "x" * 300)
        ),
        ("# 注释\n".encode("gbk") + CONV.encode(), "Accepted: UTF-8, or UTF-16"),
        ("", "holds no case"),
        ("- 1", "Accepted: a mapping"),
        pytest.param("#" * (3 << 20), "larger than the 2 MiB accepted", id="size"),
        pytest.param("a: " + "[" * 40 + "]" * 40, "nested deeper than the 32 levels", id="nesting"),
        pytest.param("- " * 100_000, "nested deeper than the 32 levels", id="endless nesting"),
        ("a: &a [*a]", "nested deeper than the 32 levels"),
        pytest.param(LAUGHS, "aliases expand past the 1,000,000 values", id="aliases"),
        pytest.param(
            CONV + f"sweep: {{{', '.join(f'{k}: {[*range(1, 100)]}' for k in ('dim', 'batch', 'width'))}}}",
            "970,299 cases. Accepted: up to 10,000",
            id="sweep",
        ),
        (CONV.replace("seq_len: 8", "seq_len: 1e11"), "Accepted: tensors of up to 64 GiB"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, text, message):
    ran = cli("gen", saved(tmp_path, text), "-o", tmp_path / "out" / "golden")
    assert (ran.status, message in ran.text) == (2, True), ran.text
    assert [path.name for path in tmp_path.iterdir()] == ["case.yaml"]


def test_selection(tmp_path):
    file = saved(tmp_path, CONV + "cases: [{name: a1, tags: [x]}, {name: a2}, {name: b, tags: [x]}]")
    assert cli("gen", file, "-k", "a*", "--tag", "x", "-o", tmp_path / "golden").status == 0
    assert [path.name for path in (tmp_path / "golden").iterdir()] == ["a1"]
    for nothing in (["-k", "c"], ["--tag", "y"], ["-k", "a2", "--tag", "x"]):
        assert cli("plan", file, *nothing).status == 2
