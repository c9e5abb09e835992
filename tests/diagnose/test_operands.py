"""What a step reads, by tile and by axis: each bug, and a look-alike that it must not claim."""

import numpy as np
import pytest
from diagnose.bench import Bench, add, assert_says, convolution, layer_norm, linear, normal, row_sum, softmax

from npuverify.diagnose.formula import search


def test_an_operand_that_is_left_out_is_not_one_that_is_halved():
    bench = layer_norm()
    bias = bench.inputs["bias"]
    assert_says(bench.diagnosis(bench.result(bias=0 * bias)), "step_missing", "bias left out of `add`")
    assert_says(
        bench.diagnosis(bench.result(bias=0 * bias, gain=0 * bias + 1)), "step_missing", "the result of `div` stored"
    )
    assert bench.diagnosis(bench.result(bias=bias / 2)).kind != "step_missing"


def test_a_value_from_before_both_bias_and_activation():
    bench = linear()
    product = bench.inputs["a"].astype(float) @ bench.inputs["b"]
    assert_says(bench.diagnosis(product), "step_missing", "the result of `matmul` stored")


def test_when_two_causes_fit_both_are_given():
    bench = Bench(lambda x, bias: x * x + bias, {"x": normal("x", 500), "bias": normal("bias", 1)})
    diagnosis = bench.diagnosis(bench.result(bias=np.zeros(1, np.float32)))
    assert_says(diagnosis, "step_missing", "This fits as well (kind accumulated)")


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (lambda core, tile: (core, tile - 2 * (tile >= 2)), "y read from 2 tiles earlier"),
        (lambda core, tile: (core, tile + (tile < 9)), "y read from 1 tile later"),
        (lambda core, tile: (0, tile), "y read without the core's offset"),
        (lambda core, tile: (core, 0), "y read from where the core starts"),
    ],
)
def test_an_operand_from_another_tile(source, phrase):
    bench = add(tile=100)
    y = bench.inputs["y"].reshape(4, 10, 100)
    read = np.array([y[source(core, tile)] for core in range(4) for tile in range(10)])
    assert_says(bench.diagnosis(bench.result(y=read.reshape(-1))), "wrong_input", phrase)


def test_an_operand_from_nowhere_is_unknown():
    bench = add(tile=100)
    assert bench.diagnosis(bench.result(y=normal("junk", 4000))).kind == "unknown"


def test_indices_from_another_core():
    index = np.arange(64, dtype=np.int32) * 3
    inputs = {"table": normal("table", 200, 8), "index": index, "weight": normal("weight", 64, 1)}
    bench = Bench(lambda table, index, weight: table[index] * weight, inputs, tile=4)
    diagnosis = bench.diagnosis(bench.result(index=np.tile(index[:16], 4)))
    assert_says(diagnosis, "wrong_input", "index read without the core's offset")


def test_a_cause_that_explains_a_part_says_so():
    bench = add(tile=250)
    y = np.roll(bench.inputs["y"].reshape(4, 4, 250), 1, axis=1)
    y[:, 0] = normal("junk", 4, 250)
    assert_says(bench.diagnosis(bench.result(y=y.reshape(-1))), "wrong_input", "That explains about 75%")


def test_the_values_of_a_race_are_explained_beside_it():
    bench = add(tile=100)
    y = bench.inputs["y"].copy()
    for start, stop in ((340, 400), (1580, 1600), (2724, 2800)):
        y[start:stop] = y[start - 200 : stop - 200]
    assert_says(bench.diagnosis(bench.result(y=y)), "race", "y read from 2 tiles earlier")


def test_an_accumulator_that_runs_on_under_an_activation():
    bench = linear(tile=4)
    running = bench.inputs["a"].astype(float).reshape(4, 4, -1).cumsum(axis=1).reshape(64, 75)
    assert_says(bench.diagnosis(bench.result(a=running)), "accumulated", "earlier tiles of a added in")
    assert bench.diagnosis(bench.result(a=bench.inputs["a"] + normal("junk", 64, 75))).kind == "unknown"


def test_a_missing_halo_is_not_junk_at_the_seams():
    bench = convolution(tile=1, inner=50)
    x = bench.inputs["x"]
    alone = np.concatenate([bench.result(x=x[:, start : start + 50]) for start in range(0, 200, 50)], axis=1)
    assert_says(bench.diagnosis(alone), "term_missing", "halo were not loaded")
    junk = np.where(np.isclose(alone, bench.result()), alone, normal("junk", 8, 200))
    assert_says(bench.diagnosis(junk), "unknown", "from the one before")


def test_a_halo_from_the_row_before_is_not_a_long_store():
    bench = convolution(tile=1)
    bench.inputs["x"] = x = bench.inputs["x"][:, :101].copy()
    actual = bench.result()
    actual[4] = bench.result(x=np.concatenate([np.roll(x, 1, axis=0)[:, -3:], x], axis=1))[4, 3:]
    diagnosis = bench.diagnosis(actual)
    assert_says(diagnosis, "term_extra", "the end of the row before")
    assert diagnosis.suspects[0].core == 2
    actual[4, :3] = 0.3, 0.7, 0.1
    assert bench.diagnosis(actual).kind == "long_store"


@pytest.mark.parametrize(("kept", "phrase"), [(64, "64-100"), (96, "96-100"), (83, "83-100"), (100, "position 100")])
def test_a_sum_that_stops_short(kept, phrase):
    bench = row_sum()
    assert_says(bench.diagnosis(bench.result(x=bench.inputs["x"][:, :kept])), "term_missing", phrase)


def test_a_tap_that_is_left_out_is_not_one_that_is_changed():
    bench = convolution()
    assert_says(
        bench.diagnosis(bench.result(taps=bench.inputs["taps"] * [0, 1, 1, 1])),
        "term_missing",
        "the result of `add` left out of `add` in pass 2 of 4",
    )
    assert_says(
        bench.diagnosis(bench.result(taps=bench.inputs["taps"] * [1, 1, 0, 1])),
        "term_missing",
        "the result of `mul` left out of `add` in pass 3 of 4",
    )
    assert bench.diagnosis(bench.result(taps=bench.inputs["taps"] * [0.2, 1, 1, 1])).kind == "unknown"


def test_padding_in_a_sum_is_not_any_factor():
    bench = softmax()
    for lanes, kind, phrase in ((5, "term_extra", "from 75 to 80"), (9, "scaled", "one factor in each row")):
        actual = bench.result(x=np.pad(bench.inputs["x"], [(0, 0), (0, lanes)]))[:, :75]
        assert_says(bench.diagnosis(actual), kind, phrase)


def test_zero_padding_in_a_maximum_is_not_a_missing_store():
    bench = Bench(lambda x: x.max(1), {"x": normal("x", 256, 13) - 2}, tile=16)
    assert_says(bench.diagnosis(bench.result().clip(0)), "term_extra", "from 13 to 16")
    dropped = bench.result()
    dropped[16:32] = 0
    assert bench.diagnosis(dropped).kind == "never_written"


@pytest.mark.parametrize(
    ("read", "phrase"),
    [
        (lambda b: b[:, ::-1], "b read along axis 1 in reverse"),
        (lambda b: b[:, [0] * 24], "b read along axis 1 always at position 0"),
        (lambda b: b.reshape(24, 75).T, "b read as if axes 0 and 1"),
    ],
)
def test_an_operand_in_another_order(read, phrase):
    bench = linear()
    assert_says(bench.diagnosis(bench.result(b=read(bench.inputs["b"]))), "wrong_input", phrase)


def test_an_operand_in_no_known_order_is_not_claimed():
    bench = linear(tile=4)
    assert bench.diagnosis(bench.result(b=np.roll(bench.inputs["b"], 7, axis=0))).kind == "unknown"


def test_swapped_operands():
    bench = layer_norm()
    actual = bench.result(gain=bench.inputs["bias"], bias=bench.inputs["gain"])
    assert_says(bench.diagnosis(actual), "wrong_input", "gain and bias swapped")


def test_rows_at_the_wrong_pitch_within_each_tile():
    bench = row_sum(tile=16)

    def read_from(pitch):
        padded = np.pad(bench.inputs["x"], [(0, 0), (0, pitch - 101)])
        return bench.result(x=padded.reshape(16, -1)[:, : 16 * 101].reshape(256, 101))

    assert_says(bench.diagnosis(read_from(104)), "wrong_input", "lie 104 elements apart read 101 apart")
    assert bench.diagnosis(read_from(107)).kind == "unknown"


def test_few_coarse_values_are_not_explained_by_chance():
    bench = linear(tile=4, dtype="bfloat16")
    for seed in range(5):
        actual = bench.result()
        actual[10 + seed, seed] += 1 + abs(normal(f"junk {seed}", 1)[0])
        assert bench.diagnosis(actual).kind == "unknown"


def test_the_work_is_bounded(monkeypatch):
    bench = linear(tile=4)
    actual = bench.result(b=bench.inputs["b"][::-1])
    assert bench.diagnosis(actual).kind == "wrong_input"
    monkeypatch.setattr(search, "BUDGET", 1_000_000)
    assert_says(bench.diagnosis(actual), "unknown", "Not every alteration")
    monkeypatch.setattr(search, "MAX_ELEMENTS", 1000)
    bench.runs = 0
    assert_says(bench.diagnosis(actual), "unknown", "Not every alteration")
    assert bench.runs == 0
