"""Bugs that the injector does not make, spoilt by hand."""

from dataclasses import replace

import numpy as np
import pytest
from support import golden, instance

import npuverify as nv
from npuverify.core.dtypes import dtype_of, round_to, round_to_hf32
from npuverify.emulator.machine import blank_outputs, launch

RIGHT = nv.Stream(1, "right").normal(48 * 64).reshape(48, 64)


def spoilt(change):
    actual = RIGHT.copy()
    change(actual)
    return actual


def pitched():
    return np.stack([np.resize(RIGHT, 4000)[row * 72 :][:64] if row < 40 else RIGHT[row] for row in range(48)])


@pytest.mark.parametrize(
    ("actual", "kind", "phrase"),
    [
        (spoilt(lambda a: a[40:].view(np.uint8).fill(0xCD)), "never_written", "0xCD fill"),
        (np.zeros_like(RIGHT), "never_written", "the whole dump is zero"),
        (spoilt(lambda a: a[3].fill(7)), "never_written", "all hold 7"),
        (np.roll(RIGHT, 8), "displaced", "8 elements earlier (32 bytes)"),
        (np.roll(RIGHT, -1, axis=0), "displaced", "64 elements later (256 bytes, 1 row)"),
        (pitched(), "displaced", "row pitch of 72 elements instead of 64"),
        (RIGHT * np.float32(0.125), "scaled", "scaled by 0.125"),
        (-RIGHT, "scaled", "sign flipped"),
        (RIGHT * 2, "term_doubled", "twice"),
        (RIGHT + 3, "accumulated", "plus 3"),
        (RIGHT.astype(np.float16).astype(np.float32), "rounded", "through float16"),
        (round_to(RIGHT, "bfloat16").astype(np.float32), "rounded", "through bfloat16"),
        (round_to_hf32(RIGHT), "rounded", "through HF32"),
        (spoilt(lambda a: a[5, :3].fill(np.nan)), "nonfinite", "NaN"),
        (spoilt(lambda a: a[5, :3].fill(-np.inf)), "nonfinite", "Inf"),
        (RIGHT.byteswap(), "wrong_dtype", "big-endian"),
        (
            np.resize(RIGHT.astype(np.float16), 2 * RIGHT.size).view(np.float32).reshape(48, 64),
            "wrong_dtype",
            "float16",
        ),
        (RIGHT.T.reshape(48, 64), "wrong_layout", "order [1, 0]"),
        (RIGHT.reshape(48, 4, 16).transpose(1, 0, 2).reshape(48, 64), "wrong_layout", "FRACTAL_NZ"),
        (nv.Stream(2, "other").normal(RIGHT.size).reshape(48, 64), "unknown", "of no known pattern"),
    ],
)
def test_signatures_that_need_no_plan(actual, kind, phrase):
    diagnosis = nv.diff(actual, RIGHT).diagnosis
    assert (diagnosis.kind, phrase in diagnosis.headline) == (kind, True), diagnosis.headline
    assert diagnosis.nature == {"rounded": "rounding", "unknown": "unknown"}.get(kind, "logic")


def test_bfloat16_bits_read_as_float16():
    bits = round_to(RIGHT, "bfloat16").view(np.float16)
    assert "right if read as bfloat16" in nv.diff(bits, RIGHT.astype(np.float16)).summary[0]
    assert (
        "right if read as float16"
        in nv.diff(RIGHT.astype(np.float16).view(dtype_of("bfloat16").numpy), RIGHT).summary[0]
    )


def test_the_first_line_reads_like_a_colleague():
    bundle = golden("causal_conv1d", {"seq_len": 4096})
    out = bundle.expected_arrays()["out"]
    out[1, 2:, -5:].view(np.uint8).fill(0xFF)
    verdict = nv.compare(bundle, out)
    assert verdict.summary[0] == (
        "out: core 3, last tile of each row (5 of 2,048 elements): never written (still the 0xFF fill). "
        "All other cores are clean."
    )
    assert verdict.diagnosis.byte_offset == 4 * (7 * 4096 - 5)


def test_patterns_along_named_axes_and_seams():
    bundle = golden("msda", {"heads": 8})
    output = bundle.expected_arrays()["output"]
    output[:, :, 1:] *= 3
    assert "head 1-7, never head 0" in nv.compare(bundle, output).diagnosis.details[0]

    bundle = golden("causal_conv1d", {"seq_len": 5000})
    out = bundle.expected_arrays()["out"]
    out[..., 2048:2051] += 1
    out[..., 4096:4099] -= 1
    verdict = nv.compare(bundle, out)
    assert "They lie in the first 3 elements after each tile seam." in verdict.diagnosis.details
    assert verdict.suspects == ()


def test_a_long_store_is_blamed_on_the_neighbour():
    bundle = golden("causal_conv1d", {"seq_len": 101})
    out = bundle.expected_arrays()["out"]
    out[1, 0, :3] = 0.3, 0.7, 0.1  # the first row of core 2
    verdict = nv.compare(bundle, out)
    assert ([s.core for s in verdict.suspects], verdict.diagnosis.kind) == ([1, 2], "long_store")


def test_the_core_that_clears_is_not_the_core_that_owns():
    bundle = golden("reflection_pad3d_grad")
    grad_input = bundle.expected_arrays()["grad_input"]
    grad_input.reshape(-1)[grad_input.size // 4 + 1 :][:1].view(np.uint8).fill(0xFF)  # core 0 owns 3 of the 10 units
    verdict = nv.compare(bundle, grad_input)
    assert (verdict.suspects[0].core, verdict.diagnosis.stage) == (1, "clear")


def test_swapped_axes_are_mapped_in_the_kernels_layout():
    bundle = nv.generate(
        {"op": "scatter_add_grad", "shape": {"grad_out": [50, 8], "index": [30, 8], "dim": 0}, "tiling": {"cores": 4}}
    )
    grad_in = bundle.expected_arrays()["grad_in"]
    grad_in[:, 5] = 0
    assert nv.compare(bundle, grad_in).suspects[0].core == 2


STARTS_EARLY = {
    "parts": {
        "op": "scatter_add_grad",
        "shape": {"grad_out": [4, 7000], "index": [4, 900], "dim": 1},
        "tiling": {"cores": 4, "ub_bytes": 32768},
    },
    "planes": {
        "op": "reflection_pad3d_grad",
        "shape": {"input": [2, 4, 4, 9, 9], "padding": [1] * 6},
        "tiling": {"cores": 4},
    },
    "pairs": {
        "op": "subm_sparse_conv3d",
        "shape": {
            "points": 400,
            "batch": 1,
            "spatial": [9, 9, 9],
            "kernel": [3, 3, 3],
            "in_channels": 8,
            "out_channels": 8,
            "with_key": True,
        },
        "tiling": {"cores": 4},
    },
}


@pytest.mark.parametrize("name", STARTS_EARLY)
def test_a_core_that_starts_early_is_blamed_not_the_one_it_doubles(name):
    bundle = nv.generate(STARTS_EARLY[name])

    def early(stage):
        (loop,) = stage.split[2]
        moved = loop._replace(start=loop.start - 1, stop=loop.stop - 1)
        return stage if stage.name == "clear" else replace(stage, split=(*stage.split[:2], (moved,), *stage.split[3:]))

    plan = replace(bundle.plan, stages=list(map(early, bundle.plan.stages)))
    outputs, _ = launch(
        plan, instance(bundle.case).step, bundle.input_arrays(), blank_outputs(plan, bundle.output_specs)
    )
    verdict = nv.compare(bundle, outputs)
    assert verdict.suspects[0].core == 2, verdict.summary


def test_a_mirror_term_is_blamed_on_the_core_that_adds_it():
    bundle = golden("subm_sparse_conv3d")
    arrays, outputs = bundle.input_arrays(), bundle.expected_arrays()
    table = outputs["out_indices_offset"]
    row = next(i for i in range(1000, 1171) if 0 <= table[0, i] < 293)  # owned by core 3; its neighbour by core 0
    outputs["feature_out"][row] -= arrays["feature"][table[0, row]] @ arrays["weight"][0, 0, 0]
    verdict = nv.compare(bundle, outputs)
    assert (verdict.suspects[0].core, verdict.diagnosis.kind) == (0, "term_missing")


def test_ambiguous_evidence_is_called_so():
    bundle = golden("subm_sparse_conv3d")
    outputs = bundle.expected_arrays()
    row = int((outputs["out_indices_offset"] >= 0).sum(axis=0).argmax())
    outputs["feature_out"][row] += np.arange(1, 8) * 0.37
    verdict = nv.compare(bundle, outputs)
    assert "ambiguous" in verdict.summary[0] and len(verdict.suspects) > 1


def test_a_large_failure_is_sampled_and_says_so():
    bundle = golden("causal_conv1d", {"dim": 40, "seq_len": 4096})
    out = bundle.expected_arrays()["out"]
    out[1, 20:] = 0
    verdict = nv.compare(bundle, out)
    assert verdict.tensors[0].mismatches > 80000 and [s.core for s in verdict.suspects] == [3]
    assert "from a sample" in verdict.diagnosis.details[-1]


def test_a_failed_verdict_is_false_and_the_advice_fits():
    bundle = golden("causal_conv1d", {"seq_len": np.int64(2149)}, dtype=np.float32)
    out = bundle.expected_arrays()["out"]
    zeros = nv.compare(bundle, out * 0)
    assert nv.compare(bundle, out) and not zeros
    assert f"({out.size:,} elements)" in zeros.summary[0] and "was launched" in zeros.diagnosis.experiment
    out[..., 2048:2051] *= 1 + np.abs(out[..., 5:8])
    assert "takes over from the one before" in nv.compare(bundle, out).diagnosis.experiment
