from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
from importers.suites import imported, write
from support import cli, need

import npuverify as nv
from npuverify.run.launchers.kernel_call import Request, call_kernel

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, bias_shape, scale):
        super().__init__()
        self.first = nn.Linear(features, features)
        self.norm = nn.BatchNorm1d(features)
        self.bias = nn.Parameter(torch.randn(bias_shape))
        self.scale = scale

    def forward(self, x):
        return FORWARD

batch, features = 100, 4096
bias_shape = (1, features)
scale = 5000

def get_inputs():
    return INPUTS

def get_init_inputs():
    return [features, bias_shape, scale]
"""
FORWARD = "self.norm(self.first(x)) * self.scale + self.bias"
SOLUTION = """
import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features, bias_shape, scale):
        super().__init__()
        LAYERS
        self.norm = nn.BatchNorm1d(features)
        self.scale = scale

    def forward(self, data):
        return RESULT
"""
FIRST = "self.first = nn.Linear(features, features)"
BIAS = "self.bias = nn.Parameter(torch.randn(bias_shape))"
RESULT = "self.norm(data @ self.first.weight.T + self.first.bias) * self.scale + self.bias"
TRANSPOSED = "self.first.weight.data = self.first.weight.data.T"


def problem(forward=FORWARD, inputs="[torch.rand(batch, features)]"):
    return PROBLEM.replace("FORWARD", forward).replace("INPUTS", inputs)


def solution(layers, result):
    return dedent(SOLUTION).replace("LAYERS", "; ".join(layers)).replace("RESULT", result)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need("torch")
    folder = tmp_path_factory.mktemp("kernelbench")
    write(folder / "level/plain.py", problem())
    write(folder / "level/triangle.py", problem(inputs="[torch.rand(batch, features).triu_()]"))
    write(folder / "level/dropout.py", problem("nn.functional.dropout(x, training=self.training)"))
    write(folder / "level/groups.py", problem("nn.functional.group_norm(x, groups)") + "groups = 64")
    write(folder / "level/no_half.py", problem("self.bias + 0 * torch.linalg.svdvals(x)[0]"))
    write(folder / "level/script.py", "raise SystemExit")
    ran = cli("import", folder / "level", "-o", folder / "cases", "--run-code", "--max-elements", 4096)
    assert "imported 4 cases, skipped 1" in ran.text
    assert "draws random numbers" in ran.text
    return folder


def golden_of(folder, name="plain"):
    return nv.generate(nv.load_cases(folder / f"cases/{name}.yaml")[0])


def passes(golden, source):
    names = {}
    exec(source, names)
    return nv.compare(golden, call_kernel(names["ModelNew"], Request.of(golden)).outputs).passed


def test_the_golden_is_that_of_the_seeded_model_at_smaller_sizes(folder):
    torch = need("torch")
    golden = golden_of(folder)
    x = golden.inputs["x"].load()
    assert x.shape == (50, 64) and 0 <= x.min() < x.max() < 1
    assert "batch = 50, features = 64" in golden.case.note
    names = {}
    exec(problem(), names)
    torch.manual_seed(42)
    model = names["Model"](64, (1, 64), 5000)
    assert nv.compare(golden, model(torch.tensor(x))).passed
    assert not nv.compare(golden, model.eval()(torch.tensor(x))).passed


def test_groups_keep_several_elements(folder):
    assert golden_of(folder, "groups").expected_arrays()["out"].std() > 0.9


def test_inputs_that_are_more_than_random_come_from_the_problem(folder):
    x = golden_of(folder, "triangle").inputs["x"].load()
    assert x.any() and not np.tril(x, -1).any()


@pytest.mark.parametrize(
    ("layers", "result", "is_right"),
    [
        ([FIRST, BIAS], RESULT, True),
        ([BIAS, FIRST], RESULT, True),
        ([FIRST.replace("first", "other"), BIAS], RESULT.replace("first", "other"), True),
        ([FIRST, BIAS, TRANSPOSED], RESULT.replace(".T", ""), True),
        ([FIRST, BIAS], RESULT.replace(".T", ""), False),
    ],
)
def test_a_solution_gets_the_same_weights(folder, layers, result, is_right):
    assert passes(golden_of(folder), solution(layers, result)) == is_right


def test_a_solution_that_cannot_get_them_is_not_judged(folder):
    with pytest.raises(nv.InputError, match=r"has no first\.weight of shape \[64, 64\]"):
        passes(golden_of(folder), solution([BIAS], "data"))


def test_the_command_line_in_another_dtype(folder, tmp_path):
    text = (folder / "cases/plain.yaml").read_text().replace("float32", "bfloat16")
    case = write(folder / "cases/half.yaml", text)
    kernel = write(tmp_path / "solution.py", solution([FIRST, BIAS], FORWARD.replace("(x)", "(data)")))
    ran = cli("gate", case, "--call", f"{kernel}:ModelNew", "-o", tmp_path / "run")
    assert ran.status == 0, ran.text


def test_weights_have_the_dtype_of_the_case_though_torch_needs_a_wider_one(folder):
    torch = need("torch")
    case = nv.load_cases(folder / "cases/no_half.yaml")[0]
    golden = nv.generate(replace(case, dtype="float16")).outputs["out"].value.load()
    names = {}
    exec(problem(), names)
    torch.manual_seed(42)
    np.testing.assert_array_equal(golden, names["Model"](64, (1, 64), 1).bias.detach().half())


def test_a_problem_keeps_its_sizes_unless_it_is_asked_and_is_code(tmp_path):
    need("torch")
    source = write(tmp_path / "level/plain.py", problem())
    assert "--run-code" in imported(source).skipped["model"]
    assert imported(source, "--run-code").cases["model"].input_specs["x"].shape == (100, 4096)
