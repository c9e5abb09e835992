import numpy as np
import pytest
from importers.suites import atk_case, atk_file, attr, imported, tensor
from support import need

import npuverify as nv

EXECUTORS = """
@register("swapped")
class Swapped(BaseApi):
    def __call__(self, data: InputDataset, with_output=False):
        assert self.device == "cpu"
        return data.kwargs["other"] - data.kwargs["self"]

@register("gather")
class Gather(BaseApi):
    def init_by_input_data(self, data):
        data.kwargs["dim"] = min(data.kwargs["dim"], 1)
        data.kwargs["index"] = torch.randint(0, 5, (4, 2))

    def __call__(self, data, with_output=False):
        return data.kwargs["x"].gather(data.kwargs["dim"], data.kwargs["index"])

@register("remembers")
class Remembers(BaseApi):
    def init_by_input_data(self, data):
        data.args[0] = data.args[0] + 10
        self.doubled = data.args[0] * 2

    def __call__(self, data, with_output=False):
        return self.doubled

@register("noisy")
class Noisy(BaseApi):
    def __call__(self, data, with_output=False):
        OpsDataset.seed_everything()
        return data.args[0] + torch.rand(4, 5)

@register("layer")
class Layer(BaseApi):
    def __call__(self, data, with_output=False):
        OpsDataset.seed_everything()
        layer = torch.nn.Linear(5, 4, bias=False)
        layer.weight.data = data.args[1]
        return layer(data.args[0])

@register("by_dtype")
class ByDtype(BaseApi):
    def __call__(self, data, with_output=False):
        return data.args[0].clamp(min=1000 * torch.finfo(data.args[0].dtype).eps)

@register("spoils")
class Spoils(BaseApi):
    def __call__(self, data, with_output=False):
        return data.args[0].add_(data.args[1]).sum(1)

@register("lacking")
class Lacking(BaseApi):
    def __call__(self, data, with_output=False):
        return torch.linalg.svdvals(data.args[0])

@register("crashes")
class Crashes(BaseApi):
    def __call__(self, data, with_output=False):
        import os
        os._exit(3)

@register("on_device")
class OnDevice(BaseApi):
    def __call__(self, data, with_output=False):
        import torch_npu
        return torch_npu.npu_thing(data.args[0])
"""
NORMAL = {"name": "nd", "mean": [50, 60], "std": [1, 2]}
LARGE = (600, 600)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    need("torch")
    index = tensor("index", dtype="int64", values=[-100, 100])
    parts = [tensor("tensors", type="tensors"), tensor("tensors", (2, 5), type="tensors")]
    cases = [
        atk_case("rsub", "torch.sub", [tensor("self"), tensor("other")], "swapped"),
        atk_case("large", "torch.sub", [tensor("self", LARGE), tensor("other", LARGE)], "swapped"),
        atk_case("gather", "torch.gather", [tensor("x"), attr("dim", 7), index], "gather"),
        *(atk_case(name, "torch.abs", [tensor()], name) for name in ("remembers", "noisy", "crashes", "on_device")),
        atk_case("layer", "torch.nn.Linear", [tensor(), tensor()], "layer"),
        atk_case("by_dtype", "torch.abs", [tensor(dtype="fp16")], "by_dtype"),
        atk_case("large_by_dtype", "torch.abs", [tensor(shape=LARGE, dtype="fp16")], "by_dtype"),
        atk_case("spoils", "torch.sum", [tensor(), tensor()], "spoils"),
        atk_case("lacking", "torch.linalg.svdvals", [tensor(dtype="fp16")], "lacking"),
        atk_case("inexact", "torch.softmax", [tensor(shape=[500]), attr("dim", 0)], acc="md5"),
        atk_case("unregistered", "torch.abs", [tensor()], "elsewhere"),
        atk_case("cat", "torch.cat", [parts, attr("dim", [0])], acc="md5"),
        atk_case("reshape", "torch.reshape", [tensor(), [attr("", n, kind="attr_tuple") for n in (2, 10)]]),
        atk_case("scalar", "torch.mul", [tensor(dtype="fp16"), attr("other", "0.1", "fp16", "scalar")]),
        atk_case("normal", "torch.abs", [tensor(values=NORMAL)]),
        atk_case("reversed", "torch.abs", [tensor(shape=[500], dtype="int8", values=[300, 125])]),
        atk_case("infinite", "torch.neg", [tensor(shape=[500], values=["-inf", "inf"])]),
        atk_case("choice", "torch.neg", [tensor(values=[1, 3, 9])]),
        atk_case("open", "torch.logit", [tensor(shape=[5000], dtype="bf16", values="(0, 1)")]),
        atk_case("random", "torch.bernoulli", [tensor(values=[0, 1])], acc="random_bm"),
        atk_case("bad_axis", "torch.sum", [tensor(), attr("dim", 5)]),
        {"id": "nested", "cases": []},
        atk_case("bad_form", "torch.abs", 7),
    ]
    outcome = imported(atk_file(tmp_path_factory.mktemp("atk") / "op", cases, EXECUTORS), "--run-code")
    assert sorted([*outcome.cases, *outcome.skipped]) == sorted(case["id"] for case in cases)
    assert outcome.status == 0
    return outcome


@pytest.mark.parametrize("case_id", ["rsub", "large"])
def test_the_executor_is_the_reference_and_not_the_name(suite, case_id):
    inputs, outputs = suite.arrays(case_id)
    np.testing.assert_array_equal(outputs["out"], inputs["other"] - inputs["self"])


def test_the_case_holds_what_the_executor_rewrites(suite):
    inputs, outputs = suite.arrays("gather")
    assert suite.cases["gather"].attrs == {"dim": 1}
    assert inputs["index"].shape == (4, 2)
    np.testing.assert_array_equal(outputs["out"], np.take_along_axis(inputs["x"], inputs["index"], 1))


@pytest.mark.parametrize(
    ("case_id", "reason"),
    [
        ("remembers", "does not follow from them"),
        ("noisy", "draws random numbers"),
        ("crashes", "status 3"),
        ("on_device", "torch_npu.npu_thing"),
        ("unregistered", "'elsewhere'"),
        ("random", "random operator"),
        ("bad_axis", "out of range"),
        ("nested", "'inputs' is missing"),
        ("bad_form", "not in the form"),
    ],
)
def test_a_case_without_a_right_golden_is_listed_with_its_reason(suite, case_id, reason):
    assert reason in suite.skipped[case_id]


@pytest.mark.parametrize("case_id", ["by_dtype", "large_by_dtype"])
def test_an_executor_sees_the_dtype_of_the_case(suite, case_id):
    inputs, outputs = suite.arrays(case_id)
    np.testing.assert_array_equal(outputs["out"], inputs["arg0"].clip(min=1000 * np.finfo(np.float16).eps))


def test_an_input_that_an_executor_spoils_is_no_output(suite):
    inputs, outputs = suite.arrays("spoils")
    assert (list(outputs), suite.cases["spoils"].scratch) == (["out"], ("arg0",))
    np.testing.assert_allclose(outputs["out"], (inputs["arg0"] + inputs["arg1"]).sum(1), atol=1e-5)


def test_an_executor_that_torch_cannot_run_in_16_bits_runs_in_32(suite):
    inputs, outputs = suite.arrays("lacking")
    assert outputs["out"].dtype == np.float16
    np.testing.assert_allclose(outputs["out"], np.linalg.svd(inputs["arg0"].astype(float))[1], rtol=1e-3)


def test_random_weights_that_are_replaced_do_no_harm(suite):
    inputs, outputs = suite.arrays("layer")
    np.testing.assert_allclose(outputs["out"], inputs["arg0"].astype(float) @ inputs["arg1"].T, rtol=1e-6)


def test_lists_and_scalars(suite):
    assert suite.arrays("cat")[1]["out"].shape == (6, 5)
    assert suite.arrays("reshape")[1]["out"].shape == (2, 10)
    assert suite.cases["scalar"].attrs == {"other": float(np.float16(0.1))}


def test_ranges(suite):
    values = {name: suite.arrays(name)[0]["arg0"] for name in ("normal", "reversed", "infinite", "choice", "open")}
    assert 45 < values["normal"].mean() < 65
    assert set(values["reversed"]) == {125, 126, 127}
    assert {-np.inf, np.inf} < set(values["infinite"])
    assert set(values["choice"].flat) == {1, 3, 9}
    assert 0 < values["open"].min() < values["open"].max() < 1


def test_the_note_has_the_source_the_id_and_what_is_not_carried_over(suite):
    assert suite.cases["cat"].default_tolerance.rule == "exact"
    assert suite.cases["cat"].note == "op/atk_aclnnThing.json, case cat"
    assert "not by ATK's default rule" in suite.cases["rsub"].note
    assert "not by ATK's default rule" in suite.text


def test_equal_bits_are_asked_for_only_if_the_source_has_them_itself(suite):
    torch = need("torch")
    golden = nv.generate(suite.cases["inexact"])
    assert "not by ATK's md5 rule" in golden.case.note
    assert nv.compare(golden, torch.tensor(golden.inputs["arg0"].load()).softmax(0)).passed


def test_a_wrong_kernel_fails_an_imported_case(suite):
    inputs, _ = suite.arrays("rsub")
    golden = nv.generate(suite.cases["rsub"])
    assert nv.compare(golden, inputs["other"] - inputs["self"]).verdict == "pass"
    assert nv.compare(golden, inputs["self"] - inputs["other"]).verdict == "fail"


def test_nothing_but_functions_on_tensors_runs_without_the_flag(tmp_path):
    need("torch")
    witness = tmp_path / "witness"
    cases = [
        atk_case(0, "torch.sub", [tensor("self"), tensor("other")], "swapped"),
        atk_case(1, "torch.os.mkdir", [attr("", str(witness), "string")]),
        atk_case(2, "torch.save", [tensor(), attr("", str(witness), "string")]),
        atk_case(3, "torch.nn.functional.relu", [tensor()]),
        atk_case(4, "torch.ops.aten.from_file", [attr("", str(witness), "string"), attr("", True, "bool")]),
    ]
    outcome = imported(atk_file(tmp_path / "op", cases, f"open({str(witness)!r}, 'w')\n{EXECUTORS}"))
    assert list(outcome.cases) == ["3"]
    assert "--run-code" in outcome.skipped["0"]
    assert not witness.exists()


def test_what_the_setup_deletes_reaches_the_kernel_and_not_the_reference(tmp_path):
    need("torch")
    executor = """
    @register("noting")
    class Noting(BaseApi):
        def __init__(self, task_result):
            self.device = task_result.backend

        def init_by_input_data(self, input_data):
            if self.device == "cpu":
                del input_data.kwargs["hint"]
                self.factor = input_data.kwargs.pop("factor")

        def __call__(self, input_data, with_output=False):
            return torch.neg(**input_data.kwargs) * self.factor
    """
    attrs = [attr("hint", "true", "bool"), attr("factor", 4), attr("format", "ND", "non_param")]
    case = atk_case(0, "Noting", [tensor("input"), *attrs], "noting")
    outcome = imported(atk_file(tmp_path / "op", [case], executor), "--run-code")
    assert outcome.cases["0"].attrs == {"hint": True, "factor": 4, "format": "ND"}
    inputs, outputs = outcome.arrays("0")
    np.testing.assert_array_equal(outputs["out"], -4 * inputs["input"])


def test_every_function_of_torch_nn_functional_is_one_on_tensors(tmp_path):
    need("torch")
    names = ["hardswish", "sigmoid", "tanh"]
    cases = [atk_case(name, f"torch.nn.functional.{name}", [tensor()]) for name in names]
    assert list(imported(atk_file(tmp_path / "op", cases)).cases) == names
