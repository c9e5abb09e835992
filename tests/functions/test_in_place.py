"""Functions that change their arguments."""

import numpy as np
import pytest
from run.gating import gate
from support import need, write

import npuverify as nv

X = np.random.default_rng(0).standard_normal((32, 64), np.float32)


def step(x, state):
    state[:] = state / 2 + x
    return state * 2


def warnings_of(verdict):
    return " ".join([*verdict.notes, *(warning for tensor in verdict.tensors for warning in tensor.warnings)])


def test_an_updated_argument_is_an_output_of_the_bundle():
    nv.generate({"op": step}, inputs={"x": X, "state": X}, folder="golden")
    golden = nv.open_bundle("golden")
    assert nv.compare(golden, (X * 3, X * 1.5)).passed
    assert not nv.compare(golden, (X * 3, X)).passed


def test_a_changed_argument_that_is_returned_gets_none():
    assert not warnings_of(nv.compare(nv.expect(lambda x: np.negative(x, out=x), X), -X))


def test_another_result_cannot_stand_for_a_changed_argument():
    with pytest.raises(nv.InputError, match="changes state in place, but the result"):
        nv.generate({"op": step, "outputs": ["state"]}, inputs={"x": X, "state": X})


def test_a_kernel_cannot_return_a_right_copy_of_what_it_destroyed():
    write("k.py", "def ref(x): x[0] = 1\ndef k(x):\n    y = x.copy(); y[0] = 1; x[:] = 0\n    return y")
    write("suite.yaml", "{op: 'k.py:ref', inputs: {x: [4]}, outputs: [x]}")
    ran = gate("--call", "k.py:k")
    assert ran.status == 2 and "changes x in place" in ran.text


def test_a_member_of_a_list_may_be_replaced():
    write("k.py", "def double(xs): xs[1] = xs[1] * 2\ndef idle(xs): pass\ndef sign(xs): xs[1] = -abs(xs[1])")
    write("suite.yaml", "{op: 'k.py:double', prepare: 'k.py:sign', inputs: {xs: [[4], [4]]}, outputs: [xs]}")
    assert (nv.generate("suite.yaml").input_arrays()["xs_1"] < 0).all()
    assert [gate("--call", f"k.py:{kernel}").status for kernel in ("double", "idle")] == [0, 1]


def test_an_update_too_small_to_see_gets_a_warning():
    golden = nv.generate({"op": lambda w: w * 1.00001, "outputs": ["w"]}, inputs={"w": X.astype(np.float16)})
    assert "leaves this input as it is would pass" in warnings_of(nv.compare(golden, X.astype(np.float16)))


def set_first(x):
    x[0, 0] = 1


@pytest.mark.parametrize("settings", [{"rule": "cann-mixed-v2"}, {"atol": 0.01}])
def test_no_rule_forgives_a_change_to_what_is_left_alone(settings):
    golden = nv.generate({"op": set_first, "outputs": ["x"]}, inputs={"x": X})
    x = golden.expected_arrays()["x"]
    assert nv.compare(golden, x, **settings).passed
    x[9, 9] += 0.005
    assert not nv.compare(golden, x, **settings).passed


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_an_element_that_is_computed_back_to_its_value_is_not_left_alone(arrays):
    need(arrays)

    def merge(total, weight):
        total[:16] = total[:16] * weight / weight

    weight = abs(X[16:]) + 1
    golden = nv.generate({"op": merge, "arrays": arrays, "outputs": ["total"]}, inputs={"total": X, "weight": weight})
    total = X.copy()
    merge(total, weight)
    assert (total != X).any() and nv.compare(golden, total).passed
    total[20, 0] = np.nextafter(total[20, 0], np.float32(9))
    assert not nv.compare(golden, total).passed
