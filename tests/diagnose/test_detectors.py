"""Each detector that needs only the dump: its bug, and a look-alike that it must not claim."""

import numpy as np
import pytest
from diagnose.bench import Bench, add, assert_says, identity, layer_norm, linear, normal, softmax, text_of

import npuverify as nv
from npuverify.core.dtypes import round_to
from npuverify.core.tensor import Spec
from npuverify.report.pictures import tensor_grid


def test_clamping_is_no_fill():
    bench = identity(48, 64)
    assert_says(bench.diagnosis(bench.result().clip(-2, 2)), "clamped", "beyond -2 and 2")
    assert_says(bench.diagnosis(bench.result().clip(0)), "clamped", "beyond 0")


def test_a_fill_above_every_value_is_not_clamping():
    bench = identity(48, 64)
    actual = bench.result()
    actual[[3, 30]] = 7
    assert_says(bench.diagnosis(actual), "never_written", "all hold 7")


def test_saturation_is_told_its_setting():
    bench = Bench(lambda x: np.exp(5 * x), {"x": normal("x", 2000)}, dtype="float16")
    right = round_to(bench.result(), "float16")
    assert_says(nv.diff(np.minimum(right, np.float16(65504)), right).diagnosis, "clamped", "saturate: true")


def test_the_zeros_of_a_relu_are_not_unwritten():
    bench = linear(tile=4)
    actual = bench.result()
    assert bench.diagnosis(bench.result(a=normal("other", 64, 75))).kind == "unknown"
    actual[16:32] = 0
    assert_says(bench.diagnosis(actual), "never_written", "core 1")


def test_an_overflow_explains_the_zeros_of_its_row_but_a_fill_does_not():
    bench = softmax(tile=4)
    actual = bench.result().astype(np.float32)
    actual[[3, 20]] = 0
    actual[[3, 20], 5] = np.nan
    assert_says(bench.diagnosis(actual), "nonfinite", "overflowed")
    actual.view(np.uint32)[[3, 20], 5] = 0xFFFFFFFF
    assert_says(bench.diagnosis(actual), "never_written", "still zero")


def test_a_nan_fill_is_not_called_computed():
    bench = identity(48, 64)
    actual = bench.result().astype(np.float32)
    actual[40:].view(np.uint8).fill(0xFF)
    assert "computed" not in text_of(bench.diagnosis(actual))


def test_a_truncating_cast_is_not_a_factor_nor_the_reverse():
    bench = identity(4096, dtype="bfloat16")
    cut = (bench.result().astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert_says(bench.diagnosis(cut), "rounded", "towards zero")
    assert_says(bench.diagnosis(bench.result() * 0.96), "scaled", "scaled by 0.96")


def test_a_truncating_quantiser_is_not_an_offset_of_one():
    unrounded = normal("x", 2000) * 30
    bench = Bench(lambda: np.rint(unrounded).astype(np.int8), {}, dtype="int8")
    assert_says(bench.diagnosis(np.floor(unrounded)), "rounded", "cut downwards")
    assert_says(bench.diagnosis(bench.result() - 1), "accumulated", "plus -1")


@pytest.mark.parametrize("size", [2e-6, 2e-4, 0.2])
def test_the_size_of_an_error_is_no_evidence_of_its_nature(size):
    bench = identity(48, 64)
    diagnosis = bench.diagnosis(bench.result() + size * normal("noise", 48, 64))
    assert (diagnosis.kind, diagnosis.nature) == ("unknown", "unknown")
    assert "float16" not in text_of(diagnosis)


def test_the_raw_input_is_not_a_value_near_it():
    bench = add()
    assert_says(bench.diagnosis(bench.inputs["x"], reference=False), "step_missing", "input x, unchanged")
    assert bench.diagnosis(bench.inputs["x"] * 1.01, reference=False).kind != "step_missing"


def test_a_missing_activation_is_not_junk_where_zeros_belong():
    bench = linear()
    before = bench.inputs["a"].astype(float) @ bench.inputs["b"] + bench.inputs["bias"]
    assert_says(bench.diagnosis(before), "step_missing", "0 left out of `maximum`")
    assert bench.diagnosis(before, reference=False).kind == "unknown"
    junk = np.where(before > 0, before, normal("junk", 64, 24))
    assert bench.diagnosis(junk).kind != "step_missing"


def test_a_factor_for_each_row_is_not_one_for_each_element():
    bench = softmax()
    assert_says(bench.diagnosis(bench.result() * (3 + normal("row", 48, 1) / 4)), "scaled", "one factor in each row")
    assert bench.diagnosis(bench.result() * (3 + normal("each", 48, 75) / 4)).kind != "scaled"


def test_row_factors_of_rounding_size_may_be_rounding_unless_all_go_one_way():
    bench = softmax()
    assert bench.diagnosis(bench.result() * (1 + 1e-3 * normal("row", 48, 1))).nature == "unknown"
    assert bench.diagnosis(bench.result() * (1 - 1e-3 * np.abs(normal("row", 48, 1)))).nature == "logic"


def test_a_wrong_mean_and_variance_show_through_gain_and_bias():
    bench = layer_norm()
    x = bench.inputs["x"].astype(float)
    part = x[:, 20:70]
    actual = (x - part.mean(1, keepdims=True)) / part.std(1, keepdims=True) * bench.inputs["gain"] + bench.inputs[
        "bias"
    ]
    assert_says(bench.diagnosis(actual), "unknown", "one factor and one offset")


def test_a_factor_on_part_of_a_row_is_a_missing_step():
    bench = softmax()
    actual = bench.result()
    actual[:, 60:] = np.exp(bench.inputs["x"][:, 60:].astype(float))
    assert_says(bench.diagnosis(actual), "step_missing", "left out of `div`")
    assert bench.diagnosis(actual, reference=False).kind == "unknown"


def test_a_block_pitch_is_not_any_stride():
    buffer = normal("ub", 512)
    bench = Bench(lambda: buffer[:64, None].astype(float), {})
    assert_says(bench.diagnosis(buffer[::8, None]), "displaced", "pitch of 8 elements instead of 1")
    assert "pitch of 8" not in text_of(bench.diagnosis(buffer[::7, None][:64]))


def test_padding_that_is_stored_with_its_rows():
    bench = identity(40, 13)
    padded = np.concatenate([bench.result(), normal("junk", 40, 3)], axis=1)
    assert_says(bench.diagnosis(padded.reshape(-1)[:520].reshape(40, 13)), "displaced", "stored with their padding")


def test_an_uncleared_accumulator_is_not_any_addend():
    bench = identity(64, 24, tile=4)
    running = bench.result().reshape(4, 4, -1).cumsum(axis=1).reshape(64, 24)
    diagnosis = bench.diagnosis(running)
    assert_says(diagnosis, "accumulated", "the result from 1 tile earlier")
    assert "every tile but the first" in diagnosis.headline
    assert bench.diagnosis(bench.result() + normal("junk", 64, 24)).kind == "unknown"


def with_junk(bench, *spans):
    actual = bench.result()
    junk = normal("junk", actual.size)
    for start, stop in spans:
        actual.reshape(-1)[start:stop] = junk[start:stop]
    return bench.diagnosis(actual)


def test_ragged_tiles_look_like_a_race():
    bench = identity(4096, tile=128)
    assert_says(
        with_junk(bench, (168, 256), (1376, 1408), (3208, 3328)), "race", "3 of 32 tiles are wrong to their end"
    )
    assert_says(with_junk(bench, (128, 168), (1280, 1376)), "race", "PipeBarrier")


@pytest.mark.parametrize(
    "spans",
    [
        [(200, 1000)],
        [(200, 1024), (2100, 3072)],
        [(start + 100, start + 128) for start in range(0, 4096, 128)],
        [(140, 150), (1300, 1330), (3220, 3300)],
    ],
    ids=["one range", "two ranges", "every tile alike", "in the middle of tiles"],
)
def test_other_wrong_ranges_are_no_race(spans):
    assert with_junk(identity(4096, tile=128), *spans).kind == "unknown"


def test_whole_tiles_here_and_there_get_the_barrier_advice_but_a_whole_core_does_not():
    bench = identity(4096, tile=128)
    assert_says(with_junk(bench, (128, 256), (1280, 1408)), "unknown", "PipeBarrier")
    assert "PipeBarrier" not in with_junk(bench, (1024, 2048)).experiment


def test_a_few_tails_may_be_a_race_but_all_tails_are_not():
    bench = identity(4400, tile=128)
    tails = [(start + 1024, start + 1100) for start in range(0, 4400, 1100)]
    assert "PipeBarrier" in with_junk(bench, *tails[:2]).experiment
    assert "fills every tile" in with_junk(bench, *tails).experiment


def test_lanes_after_the_last_whole_repeat_are_not_any_tail():
    bench = identity(2400, tile=150)
    after = {lanes: [(start + lanes, start + 150) for start in range(0, 2400, 150)] for lanes in (128, 120)}
    assert_says(with_junk(bench, *after[128]), "step_missing", "last whole repeat of 64 lanes")
    assert with_junk(bench, *after[120]).kind == "unknown"


def test_a_repeat_count_that_wraps():
    bench = identity(17000, tile=17000, cores=1)
    assert_says(with_junk(bench, (640, 17000)), "step_missing", "8-bit repeat count")
    assert with_junk(bench, (704, 17000)).kind == "unknown"


def test_a_float32_mask_on_float16():
    bench = identity(2048, tile=512, dtype="float16")
    assert_says(with_junk(bench, *[(at, at + 64) for at in range(64, 2048, 128)]), "step_missing", "from lane 64 on")
    assert with_junk(bench, *[(at, at + 64) for at in range(0, 2048, 128)]).kind == "unknown"


def test_a_long_store_of_zeros_is_not_a_fill_that_was_left():
    bench = identity(404, tile=101)
    actual = bench.result().astype(np.float32)
    actual[202:205] = 0
    diagnosis = bench.diagnosis(actual)
    assert_says(diagnosis, "long_store", "This fits as well (kind never_written)")
    assert diagnosis.suspects[0].core == 1
    actual[202:205].view(np.uint8).fill(0xFF)
    assert_says(bench.diagnosis(actual), "never_written", "core 2")


def test_a_cause_counts_only_what_it_explains():
    right = normal("right", 3, 64, 64)
    actual = np.zeros_like(right)
    actual[0] = right[2]
    diagnosis = nv.diff(actual, right).diagnosis
    assert diagnosis.headline.startswith("8,192 of 12,288 elements: never written")
    assert "that leaves 4,096: right values from 8,192 elements later" in diagnosis.headline
    assert "launched" not in diagnosis.experiment


def test_the_advice_speaks_of_cores_only_as_far_as_they_are_known():
    actual = identity(64, 24).result()
    actual[20:30] = 0
    assert "this core" not in identity(64, 24).diagnosis(actual).experiment
    assert "this core" in identity(64, 24, tile=16).diagnosis(actual).experiment
    alone = identity(64, 24, tile=16, cores=1)
    assert "one core" not in alone.diagnosis(normal("junk", 64, 24)).experiment
    assert "one core" not in alone.diagnosis(alone.result() * 2).experiment


@pytest.mark.parametrize(
    ("shape", "column_axes", "columns"), [((30, 20), 1, 20), ((30, 10, 2), 2, 20), ((300, 2), 0, 96)]
)
def test_a_short_last_axis_is_not_drawn_as_stripes(shape, column_axes, columns):
    pictures = identity(*shape).diagnosis(normal("junk", *shape)).pictures
    assert (pictures.column_axes, len(pictures.error_map[0]), pictures.sampled) == (column_axes, columns, False)
    assert np.sum(pictures.error_map) == 600


def test_the_map_names_merged_axes_and_speaks_of_sampling_only_when_it_is_sampled():
    def grid_of(*shape):
        return tensor_grid(identity(*shape).diagnosis(np.zeros(shape)).pictures, Spec("float32", shape))

    small = grid_of(30, 10, 2)
    assert (small.columns.title, small.columns.labels[3], "sample" in small.caption) == (
        "axis 1, axis 2",
        "1, 1",
        False,
    )
    assert "sample" in grid_of(300, 300).caption


def test_few_wrong_elements_are_rounded_only_if_the_right_ones_are_too():
    right = normal("right", 256, dtype="float16")
    narrow = round_to(right, "bfloat16").astype(np.float16)
    limit = float(np.sort(np.abs(narrow - right))[-5])
    assert_says(nv.diff(narrow, right, rtol=0, atol=limit).diagnosis, "rounded", "through bfloat16")
    few = np.where(np.abs(narrow - right) > limit, narrow, right)
    assert nv.diff(few, right, rtol=0, atol=limit).diagnosis.kind == "unknown"
