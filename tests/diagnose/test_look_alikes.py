"""Bugs that are easily taken for another, each beside that other one."""

import re
from dataclasses import replace

import numpy as np
import pytest
from diagnose.bench import Bench, add, assert_says, identity, normal, text_of

import npuverify as nv
from npuverify.core.dtypes import ulp
from npuverify.core.layouts import to_stored
from npuverify.core.tensor import Spec

X = normal("x", 64, 50)
Y = normal("y", 64, 50)


def of_values(values, **keys):
    return Bench(values.copy, {}, dtype=values.dtype.name, **keys)


@pytest.mark.parametrize("levels", [2, 3, 5])
def test_few_valued_data_is_displaced_only_if_one_shift_gives_it(levels):
    def quantised(values):
        return (np.abs(values * 1000).astype(int) % levels).astype(np.int8)

    bench = of_values(quantised(X))
    assert_says(bench.diagnosis(np.roll(quantised(X), 7)), "displaced", "7 elements earlier")
    assert bench.diagnosis(quantised(Y)).kind == "unknown"


def test_a_comparison_that_is_off_at_ties_is_neither_displaced_nor_unwritten():
    left = np.rint(X)
    right = np.rint(Y)
    assert of_values(left > right).diagnosis(left >= right).kind == "unknown"
    assert of_values(left >= right).diagnosis(left > right).kind == "unknown"
    assert of_values(np.tri(64, k=-1, dtype=bool)).diagnosis(np.tri(64, dtype=bool), reference=False).kind == "unknown"


@pytest.mark.parametrize("hole", [np.s_[8:16], np.s_[:, 49], np.s_[::2, 10:40]])
def test_a_hole_in_a_mask_is_unwritten(hole):
    actual = X > Y
    actual[hole] = False
    assert of_values(X > Y).diagnosis(actual).kind == "never_written"


@pytest.mark.parametrize(("right", "actual"), [(X > 1.5, X > 2), (X > -2.5, X > -2), (X > -2, X > -3)])
def test_another_threshold_is_no_missing_store(right, actual):
    assert of_values(right, tile=4).diagnosis(actual).kind == "unknown"


def test_another_logical_operation_is_no_accumulator():
    both = (X > 0) & (Y > 0)
    either = (X > 0) | (Y > 0)
    assert of_values(both, tile=4).diagnosis(either).kind == "unknown"
    assert of_values(either, tile=4).diagnosis(both).kind == "unknown"


def test_errors_that_follow_the_data_are_no_old_contents():
    assert_says(of_values(np.rint(9 * X)).diagnosis(np.floor(9 * X)), "rounded", "cut downwards")
    whole = np.rint(30 * X).astype(np.int32)
    assert of_values(whole % 7).diagnosis(np.fmod(whole, 7)).kind == "unknown"


def test_the_opposite_comparison():
    bench = Bench(lambda x, y: x > y, {"x": X, "y": Y}, dtype="bool")
    assert_says(bench.diagnosis(X <= Y), "wrong_step", "in place of `gt`")


@pytest.mark.parametrize(("dtype", "fill"), [("int8", 127), ("uint8", 255)])
def test_integers_that_saturate_are_no_fill(dtype, fill):
    limits = np.iinfo(dtype)
    total = sum((values * 60 + (limits.min + limits.max) / 2).clip(limits.min, limits.max) for values in (X, Y))
    wrapped = total.astype(int).astype(dtype)
    bench = of_values(wrapped)
    saturated = total.astype(int).clip(limits.min, limits.max)
    assert bench.diagnosis(saturated).kind == "unknown"
    recorded = Bench(lambda total: total.astype(dtype), {"total": total.astype(int)}, dtype=dtype)
    assert_says(recorded.diagnosis(saturated), "clamped", "saturating in place of wrapping")
    unwritten = wrapped.copy()
    unwritten[[5, 40]] = fill
    assert bench.diagnosis(unwritten).kind == "never_written"


def test_a_limit_that_is_off_by_one_is_no_truncation():
    def quantised(least, rounding=np.rint):
        return rounding(X * 60).clip(least, 127).astype(np.int8)

    bench = Bench(lambda x: np.maximum(np.rint(x * 60), -127).clip(max=127).astype(np.int8), {"x": X}, dtype="int8")
    assert_says(bench.diagnosis(quantised(-128)), "wrong_step", "-128 in place of -127")
    assert_says(of_values(quantised(-127)).diagnosis(quantised(-127, np.floor)), "rounded", "cut downwards")


def test_junk_where_zeros_belong_is_no_other_limit():
    right = X.clip(0)
    assert of_values(right).diagnosis(np.where(right > 0, right, -3)).kind == "unknown"


def test_a_doubled_operand_is_no_accumulator():
    bench = Bench(lambda x, y: x + y, {"x": X, "y": Y}, tile=8)
    actual = bench.result()
    actual[16:32] += Y[16:32]
    diagnosis = bench.diagnosis(actual)
    assert_says(diagnosis, "term_doubled", "y added twice")
    assert "accumulator" not in text_of(diagnosis)
    actual[16:32] += Y[16:32] / 2
    assert bench.diagnosis(actual).kind == "unknown"


def test_a_division_the_other_way_round():
    assert_says(Bench(lambda x, y: x / y, {"x": X, "y": Y}).diagnosis(Y / X), "wrong_step", "`div` exchanged")


def test_another_activation_is_no_missing_relu():
    bench = Bench(lambda x: x.clip(0), {"x": X})
    assert bench.diagnosis(np.where(X > 0, X, np.expm1(X))).kind != "step_missing"
    assert bench.diagnosis(np.where(X > 0, X, X / 10)).kind != "step_missing"
    assert bench.diagnosis(X).kind == "step_missing"


def test_float32_arithmetic_for_a_float64_output_is_offered_nothing_else():
    x = X[:8].astype(np.float64)
    diagnosis = nv.compare(nv.expect(lambda x: np.exp(x), x), np.exp(X[:8]).astype(np.float64)).diagnosis
    assert diagnosis.headline.endswith("declares `precision: {compute: float32}`.")


def test_wrong_elements_that_no_tile_writes_are_counted():
    golden = nv.expect(lambda x: x.copy(), X[:16])
    actual = X[:16].copy()
    actual[3] = 0
    assert "No tile" not in nv.compare(golden, actual, split={"cores": 4, "share": 3}).diagnosis.headline
    actual[12:] = 0
    diagnosis = nv.compare(golden, actual, split={"cores": 4, "share": 3}).diagnosis
    assert_says(diagnosis, "never_written", "No tile of the plan writes 200 of the 250 wrong elements")


def scatter(rows):
    def formula(cache, new):
        result = cache.copy()
        result[rows] += new
        return result

    return Bench(formula, {"cache": X, "new": Y[: len(rows)]}, tile=4)


def test_a_scatter_that_does_nothing_is_no_race_but_one_that_loses_some_rows_may_be():
    rows = [3, 22, 57]
    diagnosis = scatter(rows).diagnosis(X)
    assert_says(diagnosis, "step_missing", "(150 elements)")
    assert "race" not in text_of(diagnosis) and "common to all" in diagnosis.headline
    bench = scatter([*rows, 8, 30, 37, 45, 61])
    actual = bench.result()
    actual[rows] = X[rows]
    assert_says(bench.diagnosis(actual), "step_missing", "may be a race. ")


def test_a_count_for_each_tile_comes_with_the_total():
    bench = identity(64, 50, tile=4)
    actual = bench.result()
    actual[[0, 16]] = 0
    assert "(100 elements, 50 of 200 in each tile)" in bench.diagnosis(actual).headline


@pytest.mark.parametrize("axis", [0, 1])
def test_ties_that_are_broken_another_way(axis):
    x = np.rint(X)
    bench = Bench(lambda x: x.argmax(axis), {"x": x}, dtype="int64")
    last = x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)
    assert_says(bench.diagnosis(last), "tie", f"`indices: {{into: x, axis: {axis}}}` to output y")
    last[-1] = x.argmin(axis)[-1]
    assert bench.diagnosis(last).kind == "unknown"


def test_an_index_that_stands_twice_is_no_tie():
    x = np.rint(X).clip(max=0)
    bench = Bench(lambda x: np.argsort(-x, kind="stable")[:, :3], {"x": x}, dtype="int64")
    assert bench.diagnosis(bench.result()[:, ::-1]).kind == "tie"
    assert bench.diagnosis(bench.result()[:, [0, 0, 2]]).kind != "tie"


@pytest.mark.parametrize("seed", range(4))
def test_terms_that_are_missing_from_few_sums(seed):
    x = normal(f"x {seed}", 40, 101)
    bench = Bench(lambda x: x.sum(1), {"x": x})
    assert_says(bench.diagnosis(bench.result(x=x[:, :96])), "term_missing", "96-100")
    assert_says(bench.diagnosis(bench.result(x=x[:, 7:])), "term_missing", "0-6")
    assert bench.diagnosis(bench.result(x=x[:, :96]), reference=False).kind == "unknown"


def test_no_alteration_is_tried_on_a_reference_that_has_changed():
    bench = add(tile=100)
    actual = bench.result(y=bench.inputs["y"][::-1])
    assert "No alteration" not in text_of(bench.diagnosis(actual))
    edited = replace(bench, formula=lambda x, y: x + y[::-1])
    bench.record = edited.record
    diagnosis = bench.diagnosis(actual)
    assert_says(diagnosis, "unknown", "it no longer gives the golden")
    assert "Not every" not in text_of(diagnosis)


@pytest.mark.parametrize(("layout", "shape"), [("NC1HWC0", (2, 20, 3, 5)), ("FRACTAL_NZ", (2, 20, 15))])
def test_the_first_wrong_byte_is_that_of_the_blocked_file(layout, shape):
    x = normal("x", *shape, dtype="float16")
    golden = nv.generate({"op": lambda x: x.copy(), "outputs": {"y": {"layout": layout}}}, inputs={"x": x})
    actual = x.copy()
    actual[1, 17:, 1] = 0
    stored = to_stored(actual != x, Spec("float16", shape, layout=layout))
    diagnosis = nv.compare(golden, actual).diagnosis
    assert diagnosis.byte_offset == 2 * np.flatnonzero(stored)[0]
    assert f"not blocked, the first is at byte {2 * np.flatnonzero(actual != x)[0]:,}." in text_of(diagnosis)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_one_step_away_from_zeros_is_no_rounding(dtype):
    bench = Bench(lambda: np.zeros(200), {}, dtype=dtype)
    diagnosis = bench.diagnosis(ulp(np.zeros(200), dtype) * np.tile([1, -1], 100))
    assert diagnosis.kind != "rounded"
    assert " inf " not in text_of(diagnosis)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("fault", "kind", "phrase"),
    [
        (lambda y: 2 * y, "term_doubled", "twice the expected value"),
        (lambda y: -y, "scaled", "the sign flipped"),
        (lambda y: 0.3 * y, "scaled", "scaled by 0.3"),
        (lambda y: 2.1 * y, "scaled", "scaled by 2.1"),
        (lambda y: y + 7, "accumulated", "plus 7"),
    ],
)
def test_a_constant_is_named_without_the_digits_that_rounding_gave_it(dtype, fault, kind, phrase):
    bench = add(dtype=dtype)
    actual = bench.result()
    actual[100:116] = fault(actual[100:116])
    diagnosis = bench.diagnosis(actual)
    assert diagnosis.kind == kind
    assert re.search(re.escape(phrase) + r"(?!\.?\d)", text_of(diagnosis)), text_of(diagnosis)


@pytest.mark.parametrize("density", [0.01, 0.03, 0.1])
def test_sparse_errors_in_some_tiles_are_not_ragged(density):
    bench = identity(32, 128, tile=1)
    for seed in range(5):
        actual = bench.result()
        actual[[1, 10, 12, 27]] += (np.abs(normal(f"where {seed}", 4, 128)) < 1.25 * density) * normal("junk", 4, 128)
        assert bench.diagnosis(actual).kind == "unknown"


def test_one_wrong_index_fits_too_many_causes():
    x = normal("x", 300)
    golden = nv.expect(lambda x: x.argmax(), x)
    assert {nv.compare(golden, np.int64(x.argmax() * 2 % 300 + off)).diagnosis.kind for off in (0, 1)} == {"unknown"}
