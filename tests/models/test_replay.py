"""From a dump of msprobe to the call that is wrong."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from models.dumping import Dump, replay, torch, unwritten_tail
from support import cli, need, write

import npuverify as nv
from npuverify.dumps import msprobe
from npuverify.models import fused

F = torch.nn.functional
GELU = "Functional.gelu.0.forward"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp(folder="dump/step0/rank0", *, faulty=True, task="tensor"):
    dump = Dump(folder, task)
    torch.manual_seed(0)
    x, up, down = (torch.randn(shape).bfloat16() for shape in ((5, 16), (24, 16), (16, 24)))
    hidden = dump.call("Functional.linear.0.forward", F.linear, x, up / 4, None)
    hidden = dump.call(GELU, F.gelu, hidden + 2, approximate="tanh", **{"wrong": unwritten_tail} if faulty else {})
    dump.call(
        "Tensor.__add__.0.forward", torch.add, x, dump.call("Functional.linear.1.forward", F.linear, hidden, down)
    )
    return dump


def test_only_the_wrong_call_fails_and_becomes_a_case_that_gate_runs():
    dump = mlp()
    write(dump.folder / "construct.json", json.dumps({GELU: "Module.layers.0.<mlp>.MLP.forward.0"}))
    frames = ["File torch/nn/x.py, line 1, in f, \n g()", "File model.py, line 7, in forward, \n gelu(x)"]
    write(dump.folder / "stack.json", json.dumps({"0": [[GELU], frames]}))
    ran = replay("-o", "cases", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    assert (ran.status, ran.failing, ran.report["first_failure"]) == (1, [GELU], GELU)
    assert list(ran.verdicts) == list(dump.data) and "model.py, line 7" in ran.text
    assert [call["limit_used"] > 1 for call in ran.report["calls"]] == [False, True, False, False]
    page = Path("r.html").read_text()
    assert f"autofocus>{GELU}</a>" in page and page.count("layers.0.&lt;mlp&gt;") == 2 and "<mlp>" not in page
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1" and GELU in Path("r.md").read_text()

    write(
        "k.py", "import torch\ndef right(x, approximate): return torch.nn.functional.gelu(x, approximate=approximate)"
    )
    assert cli("gate", "cases", "--call", "k.py:right").status == 0
    x = torch.load(f"cases/{GELU}/arg0.pt")
    assert not nv.compare(nv.generate(f"cases/{GELU}/case.yaml"), unwritten_tail(F.gelu(x, approximate="tanh"))).passed
    assert torch.equal(x, torch.load(dump.folder / f"dump_tensor_data/{GELU}.input.0.pt"))
    assert replay("-o", "cases").report["calls"][1]["case"].endswith(f"{GELU}-2/case.yaml")


def test_steps_and_ranks_come_in_order_and_can_be_chosen():
    for step, rank in ((10, 0), (2, 1), (2, 0)):
        mlp(f"dump/step{step}/rank{rank}", faulty=rank == 1 or step == 10)
    ran = replay()
    assert ran.failing == [f"step2/rank1/{GELU}", f"step10/rank0/{GELU}"]
    assert list(replay("-x").verdicts) == list(ran.verdicts)[:6]
    assert replay("-k", "step2/rank0/*").status == replay("--skip", "*.gelu.*").status == 0
    assert len(replay("-k", GELU).verdicts) == 3 and replay("-k", "gelu").status == 2
    assert replay(dump="dump/step2").failing == [f"rank1/{GELU}"]
    shards = [replay("--shard", f"{index}/2").verdicts for index in (1, 2)]
    assert shards[0] | shards[1] == ran.verdicts and not shards[0].keys() & shards[1].keys()


def test_workers_and_a_cluster_give_the_same_calls_in_the_same_order():
    mlp()
    alone = list(replay().verdicts.items())
    assert list(replay("-j", 2).verdicts.items()) == alone
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    settings |= {"processes": False, "protocol": "tcp"}  # Another process would take seconds to import torch.
    with need("distributed").LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **settings) as cluster:
        assert list(replay("--scheduler", cluster.scheduler_address).verdicts.items()) == alone


def test_arguments_that_a_dump_only_hints_at():
    dump, x = Dump(), torch.randn(4, 8)
    dump.call("Tensor.to.0.forward", torch.Tensor.to, x, torch.float16)
    dump.call("Tensor.softmax.0.forward", torch.Tensor.softmax, x.half(), -1, torch.float32)
    dump.call("Torch.arange.0.forward", torch.arange, 5, device=torch.device("cpu"), dtype=torch.float32)
    dump.call("Tensor.masked_fill_.0.forward", torch.Tensor.masked_fill_, x.clone(), x > 0, float("-inf"))
    dump.call("Torch.add.0.forward", torch.add, x, 1, out=torch.zeros(4, 8))
    dump.call("Torch.cat.0.forward", torch.cat, [torch.empty(0), x])
    dump.call("Torch.unique.0.forward", torch.unique, x.gt(0).long())
    dump.call("Tensor.__abs__.0.forward", abs, x)
    dump.call("Tensor.topk.0.forward", torch.Tensor.topk, x, 2)
    dump.call("Torch.linalg.vector_norm.0.forward", torch.linalg.vector_norm, x, dim=1)
    dump.call("Functional.batch_norm.0.forward", F.batch_norm, x, torch.zeros(8), torch.ones(8), training=True)
    with torch.autocast("cpu", torch.bfloat16):
        dump.call("Functional.linear.0.forward", F.linear, x, x + 1)
    ran = replay()
    assert (ran.status, set(ran.verdicts.values())) == (0, {"pass"}), ran.text


@pytest.mark.parametrize(
    "name", ["Torch.save", "Torch.load", "Torch.from_file", "Torch.hub.load", "Functional.importlib.import_module",
             "Tensor.__reduce_ex__", "Aten.from_file", "Aten.save", "NPU._refuse", "Distributed.all_reduce"],
)  # fmt: skip
def test_a_dump_cannot_name_anything_but_a_function_of_tensors(name):
    Dump().call(f"{name}.0.forward", lambda x, path: x, torch.ones(3), "made")
    ran = replay()
    assert ran.status == 2 and "there is no reference for it" in ran.text and not Path("made").exists()


def test_a_float_result_that_is_not_judged_is_no_pass_unless_it_is_skipped():
    dump, x = mlp(faulty=False), torch.randn(4, 8)
    dump.call("Tensor.__setitem__.0.forward", lambda *_: None, x, 0, 1.0)
    dump.call("NPU.npu_count.0.forward", torch.Tensor.long, x)
    assert replay().status == 0
    dump.call("Functional.dropout.0.forward", F.dropout, x, 0.5, True)
    ran = replay()
    assert ran.status == 2 and "random" in ran.report["calls"][-1]["reason"]
    assert replay("--skip", "Functional.dropout.*").status == 0 and replay("--skip", "*").status == 2
    dump.call("Torch.exp.0.forward", torch.exp, x, wrong=lambda y: y[:2])
    assert replay().status == 1


def test_own_references_for_a_module_and_a_function():
    dump, x, gain = mlp(faulty=False), torch.randn(4, 8), torch.randn(8)
    dump.call("Module.layers.0.norm.Scale.forward.0", lambda x: x * gain, x, parameters={"gain": gain})
    dump.call("Module.layers.1.norm.Scale.forward.0", lambda x: x + gain, x, parameters={"gain": gain})
    assert replay().status == 0
    dump.call("NPU.npu_twice.0.forward", lambda x: 2 * x, x)
    write("mine.py", "import torch\ndef scale(x, gain): return x * gain\ndef twice(x): return x + x")
    ran = replay("--reference", "Scale=mine.py:scale", "--reference", "npu_twice=mine.py:twice", "-o", "cases")
    assert ran.failing == ["Module.layers.1.norm.Scale.forward.0"] and "skipped" not in ran.verdicts.values()
    nv.assert_matches(nv.generate(ran.report["calls"][5]["case"]), x * gain)
    assert "names no forward call" in replay("--reference", "Other=mine.py:scale").text
    assert cli("replay", "dump", "--reference", "mine.py:scale").status == 2


def test_a_failure_stands_if_its_diagnosis_breaks(monkeypatch):
    mlp()
    monkeypatch.setattr("npuverify.models.calls.compare", lambda *_: 1 / 0)
    monkeypatch.setattr("traceback.format_exception", lambda error: [repr(error)])
    ran = replay()
    assert ran.failing == [GELU] and "There is no diagnosis: This is a fault" in ran.text


def test_a_fused_call_becomes_a_case_too():
    Dump().call("NPU.npu_swiglu.0.forward", fused.npu_swiglu, torch.randn(4, 16), dim=-1, wrong=lambda y: y * 1.01)
    assert replay("-o", "cases").status == 1
    x = torch.load("cases/NPU.npu_swiglu.0.forward/x.pt")
    nv.assert_matches(nv.generate("cases/NPU.npu_swiglu.0.forward/case.yaml"), F.silu(x[:, :8]) * x[:, 8:])


def test_a_backward_record_is_judged_if_it_holds_the_whole_gradient():
    dump, weight = Dump(), torch.randn(8, 8, requires_grad=True)
    for number, (shape, wrong) in enumerate([((8, 8), torch.clone), ((8, 8), torch.t), ((2, 4, 8), torch.neg)]):
        name, x = f"Functional.linear.{number}", torch.randn(shape, requires_grad=True)
        dump.backward(f"{name}.backward", dump.call(f"{name}.forward", F.linear, x, weight), wrong)
    ran = replay("-o", "cases")
    assert list(ran.verdicts.values())[1::2] == ["pass", "fail", "skipped"]
    assert replay("--skip", "*.1.backward").status == 0
    golden = nv.generate("cases/Functional.linear.1.backward/case.yaml")
    x, weight, upstream = golden.input_arrays().values()
    nv.assert_matches(golden, (upstream @ weight, x.T @ upstream))


def test_a_dump_that_is_not_whole_gets_a_remedy():
    mlp("statistics", task="statistics")
    ran = replay(dump="statistics")
    assert (ran.status, ran.report["calls"]) == (2, []) and '"task": "tensor"' in ran.text
    assert "no such folder" in replay(dump="absent").text

    folder = mlp(faulty=False).folder
    file = folder / f"dump_tensor_data/{GELU}.output.0.pt"
    file.write_bytes(file.read_bytes()[:300])
    ran = replay()
    assert ran.status == 2 and "cut short" in ran.text and list(ran.verdicts.values()).count("pass") == 3
    file.unlink()
    assert "Copy the whole of dump_tensor_data" in replay().text
    whole = (folder / "dump.json").read_text()
    for length in (0, len(whole) // 2, len(whole) - 1):
        write(folder / "dump.json", whole[:length])
        ran = replay()
        assert ran.status == 2 and "is cut short" in ran.text
    write(folder / "dump.json", whole)
    Dump("dump/step0/rank1")
    assert "rank1/dump.json: no such file" in replay().text


@pytest.mark.parametrize("window", [9, 16, 4096])
def test_the_index_finds_what_a_plain_parser_does(window, monkeypatch):
    monkeypatch.setattr(msprobe, "READ_CHARACTERS", window)
    data = {'a"}': {"x": ['}", "', float("-inf"), "层"]}, "层.0": {}, "c": {"y": [12345] * 900}}
    for options in ({}, {"indent": 1}, {"ensure_ascii": False}):
        text = json.dumps({"count": 1234567, "data": data, "task": "tensor"}, **options).encode()
        Path("dump.json").write_bytes(text)
        index = msprobe.Process(Path(), "").index()
        assert {name: json.loads(text[span.start : span.stop]) for name, span in index} == data


def test_inspect_lists_the_calls():
    mlp(task="statistics")
    ran = cli("inspect", "dump")
    assert ran.status == 0 and "task statistics and level mix: 4 calls" in ran.text
    assert re.search(rf"{GELU} +bfloat16\[5, 24\] -> bfloat16\[5, 24\]", ran.text)
    assert cli("inspect", "dump", "--export", "out").status == 2


def test_diff_of_two_dumps_follows_the_order_of_the_calls():
    mlp("device/step0/proc17"), mlp("host/step0/proc99", faulty=False)
    ran = cli("diff", "device", "host")
    assert ran.status == 1 and f"The first to differ is {GELU}.output.0." in ran.text
