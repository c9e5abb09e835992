"""What a Python kernel finds in memory, and what it must leave there: under `--call`, and under pytest."""

import json
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from run.gating import gate
from support import need, write

import npuverify as nv
from npuverify.core.packing import to_device
from npuverify.pytest_plugin.case_test import CaseTest, Mismatch
from npuverify.run.launchers.poison import poison, poison_free_device_memory, poisoned_allocations

KERNELS = """
import numpy as np

pool = np.zeros(4096, np.float32)
launches = []

def right(x):
    pool[: len(x)] = -x
    return pool[: len(x)]

def drops_tail(x):
    whole = len(x) // 16 * 16
    pool[:whole] = -x[:whole]
    return pool[: len(x)]

def works_once(x):
    launches.append(len(x))
    return right(x) if launches.count(len(x)) == 1 else pool[: len(x)]

def fills_empty_once(x):
    launches.append(len(x))
    y = np.empty_like(x)
    if launches.count(len(x)) == 1:
        np.negative(x, out=y)
    return y.copy()

def destroys_input(x):
    x *= -1
    return x
"""
SWEEP = {"op": "numpy.negative", "inputs": {"arg0": ["n"]}, "sweep": {"n": [4096, 1001]}}


def checked(case, kernel, **keys):
    """The text of the failure of a test that calls `npu_case.check`, or None."""
    try:
        CaseTest(case, Path.cwd(), "test").check(kernel, **keys)
    except Mismatch as failure:
        return str(failure)
    return None


def by_gate(kernel, repeat):
    return [verdict == "pass" for verdict in gate("--call", f"k.py:{kernel}", "--repeat", repeat).verdicts.values()]


def by_pytest(kernel, repeat):
    function = runpy.run_path("k.py")[kernel]
    return [checked(case, function, repeat=repeat) is None for case in nv.load_cases("suite.yaml")]


@pytest.mark.parametrize("route", [by_gate, by_pytest])
@pytest.mark.parametrize(
    ("kernel", "repeat", "passes"),
    [
        ("right", 3, [True, True]),
        ("drops_tail", 1, [True, False]),
        ("works_once", 2, [False, False]),
        ("fills_empty_once", 2, [False, False]),
        ("destroys_input", 1, [False, False]),
    ],
)
def test_a_pass_means_that_this_launch_did_the_work(route, kernel, repeat, passes):
    write("k.py", KERNELS)
    write("suite.yaml", json.dumps(SWEEP))
    assert route(kernel, repeat) == passes


def case_of(op="numpy.negative", dtype="float32", shape=(8,), **keys):
    return nv.load_case({"op": op, "inputs": {"arg0": {"shape": list(shape), "dtype": dtype}}, **keys})


def test_a_changed_input_is_named_unless_it_is_scratch():
    def in_place(x):
        return np.negative(x, out=x)

    failure = checked(case_of(), in_place)
    assert "The kernel changed its input arg0" in failure and "Try next" not in failure
    assert checked(replace(case_of(), scratch=("arg0",)), in_place) is None


def test_a_test_that_passes_shows_the_warnings():
    with pytest.warns(UserWarning, match="nothing was compared"):
        assert checked(case_of(shape=(0,)), lambda x: -x) is None


def test_replacing_a_member_of_a_list_changes_no_input():
    def kernel(parts):
        parts[0] = np.concatenate(parts)
        return parts[0]

    assert checked(nv.load_case({"op": "numpy.concatenate", "inputs": {"arg0": [[2], [3]]}}), kernel) is None


def test_an_input_is_followed_to_the_device():
    need("torch")
    case = case_of("torch.neg")
    device = "cpu:1"  # Moving there makes a copy, as moving to an NPU does.
    assert "changed its input" in checked(case, lambda x: x.to(device).neg_())
    for right in (lambda x: x.to(device).neg(), lambda x: x.clone().neg_(), lambda x: x.to(device, copy=True).neg_()):
        assert checked(case, right) is None


def test_an_output_in_place_may_be_updated_on_the_device():
    need("torch")
    write("golden.py", "import torch\ndef step(arg0):\n    arg0 += 1")

    def kernel(x):
        x.to("cpu:1").add_(1)

    assert checked(case_of("golden.py:step", outputs=["arg0"]), kernel) is None


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex128", "float8_e4m3fn", "int8", "int64"])
def test_torch_allocates_poison(dtype):
    torch = need("torch")
    like = torch.zeros(4, 6, dtype=getattr(torch, dtype))
    with poisoned_allocations():
        made = [torch.empty(3, dtype=like.dtype), torch.empty_like(like.T).T, like.new_empty(5)]
        zeros = torch.zeros_like(like)
    byte = 0xA5 if "int" in dtype else 0xFF
    assert all((tensor.view(torch.uint8) == byte).all() for tensor in made) and not zeros.view(torch.uint8).any()


def test_a_custom_operator_allocates_poison_too():
    torch = need("torch")
    library = torch.library.Library("npuverify_test", "FRAGMENT")
    library.define("unwritten(Tensor x) -> Tensor")
    library.impl("unwritten", lambda x: torch.empty_like(x), "CPU")
    allocators = np.empty, torch.empty_like
    with poisoned_allocations():
        assert torch.ops.npuverify_test.unwritten(torch.ones(9)).isnan().all()
    assert np.empty is allocators[0] and torch.empty_like is allocators[1]


def test_poison_reaches_only_the_elements_of_a_view():
    torch = need("torch")
    with torch.inference_mode():
        inferred = torch.zeros(6)
    for whole in (np.zeros(6), torch.zeros(6, requires_grad=True), inferred):
        poison(whole[1::2])
        assert [value != value for value in whole.tolist()] == [False, True] * 3


def test_compilers_and_transforms_still_work():
    import numba

    with poisoned_allocations():
        assert numba.njit(lambda: np.empty(3).size)() == 3
    torch = need("torch")

    def twice(x):
        return torch.empty_like(x).copy_(x) * 2

    with poisoned_allocations():
        for function in (torch.compile(twice, backend="eager", fullgraph=True), torch.vmap(twice)):
            assert function(torch.ones(2, 1)).tolist() == [[2], [2]]


MIB = 1 << 20


def test_the_free_blocks_of_a_devices_allocator_are_poisoned(monkeypatch):
    """The stand-in has the rules of torch_npu's allocator: two pools, 32 bytes of padding, and the best fit."""
    torch = need("torch")
    memory = torch.zeros(8 * MIB, dtype=torch.uint8)
    free = {0: ("small", 512), 1024: ("small", 2 * MIB - 1024), 2 * MIB: ("large", 3 * MIB)}

    def segment(kind, size, state="inactive", stream=0, pool=(0, 0)):
        blocks = [{"size": size, "state": state}]
        return {"device": 0, "stream": stream, "segment_type": kind, "segment_pool_id": pool, "blocks": blocks}

    def empty(nbytes, dtype, device):
        size = -(-(nbytes + 32) // 512) * 512
        kind = "small" if size <= MIB else "large"
        room, start = min((room, start) for start, (pool, room) in free.items() if pool == kind and room >= size)
        del free[start]
        if room > size:
            free[start + size] = kind, room - size
        return memory[start : start + nbytes]

    out_of_reach = [
        segment("small", 512, state="active_allocated"),
        segment("large", 2 * MIB, stream=1),
        segment("large", 2 * MIB, pool=(1, 0)),
    ]
    npu = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda: SimpleNamespace(npu_stream=0),
        memory_snapshot=lambda: [segment(*block) for block in free.values()] + out_of_reach,
        synchronize=lambda: None,
    )
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setattr(torch, "empty", empty)
    poison_free_device_memory()
    assert not free and memory.count_nonzero() == 5 * MIB - 512 - 4 * 32 and not memory[512:1024].any()


@pytest.mark.parametrize("shape", [(2, 6), (3, 3)])
@pytest.mark.parametrize("dtype", ["int4", "float4_e2m1", "hifloat8"])
@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_a_small_type_is_not_widened(arrays, dtype, shape):
    need(arrays)
    write("golden.py", "def same(arg0): return arg0 + 0")
    case = case_of("golden.py:same", dtype, shape, arrays=arrays, outputs={"y": dtype})
    values = nv.generate(case).input_arrays()["arg0"]
    seen = []

    def kernel(x):
        seen.append(x.view(need("torch").uint8).numpy().copy() if arrays == "torch" else x.copy())
        return x

    assert checked(case, kernel) is None
    if arrays == "numpy" and dtype != "hifloat8":
        assert seen[0].dtype == values.dtype
    else:
        assert seen[0].tobytes() == to_device(values, case.input_specs["arg0"].type).tobytes()
