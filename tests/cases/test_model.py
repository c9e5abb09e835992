"""A Case is plain data that plans itself once."""

import gc
import pickle
import weakref
from dataclasses import replace

from support import small, write

import npuverify as nv
from npuverify.cases.model import MAX_REMEMBERED


def test_a_case_is_planned_once_and_a_copy_afresh():
    case = nv.load_case(small("causal_conv1d"))
    pickled = pickle.dumps(case)
    assert case.plan() is case.plan() is nv.generate(case).plan
    assert replace(case).plan() is not case.plan()
    assert replace(case, tiling={"cores": 2}).plan().cores == 2
    assert pickle.dumps(case) == pickled


def test_a_long_suite_does_not_keep_every_plan():
    cases = [nv.load_case(small("causal_conv1d"))]
    first_plan = weakref.ref(cases[0].plan())
    for seed in range(MAX_REMEMBERED):
        cases.append(replace(cases[0], seed=seed))
        cases[-1].plan()
    gc.collect()
    assert first_plan() is None


def test_a_caller_cannot_change_the_remembered_specs():
    case = nv.load_case(small("causal_conv1d"))
    case.input_specs.clear()
    assert "x" in case.input_specs


def test_from_dict_is_the_inverse_of_as_dict():
    keys = {"tolerance": {"rtol": 0.1}, "tags": ["a"], "known_failure": "a race", "inputs": {"x": "ramp"}, "seed": 3}
    case = nv.load_case(small("causal_conv1d", **keys))
    assert nv.Case.from_dict(case.as_dict()) == nv.load_case(case.as_dict()) == case


def test_a_file_that_no_longer_imports_torch_gets_numpy_arrays(tmp_path):
    case = {"op": f"{tmp_path}/golden.py:double", "inputs": {"x": [4]}}
    for body, arrays in (("import torch; return x * 2", "torch"), ("return x * 2", "numpy")):
        write(tmp_path / "golden.py", f"def double(x):\n    {body}\n")
        assert nv.load_case(case).operator.arrays == arrays


def test_a_tuple_in_a_dict_is_read_as_a_list():
    reference = nv.reference(lambda x: (x + 1, x * 2), outputs=("more", "twice"))
    case = nv.load_case({"op": reference, "inputs": {"x": {"values": (1, 2)}}, "tags": ("a", "b")})
    assert case.tags == ("a", "b")
    assert {name: spec.shape for name, spec in case.output_specs.items()} == {"more": (2,), "twice": (2,)}
