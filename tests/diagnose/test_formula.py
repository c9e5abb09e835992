"""Causes in the formula. Each kernel is its reference with one edit, and the diagnosis must name that line."""

import inspect
import json

import numpy as np
import pytest
from diagnose.bench import assert_says, normal, text_of
from support import need

import npuverify as nv
from npuverify.diagnose.formula import operations, reads, terms
from npuverify.diagnose.formula.sites import Formula
from npuverify.report import as_json
from npuverify.report.verdict import SuiteVerdict
from npuverify.run.judge.context import CaseRecorder


def attend(q, k, v, scale, causal):
    scores = q @ k.T * scale
    if causal:
        scores = np.where(np.arange(24)[:, None] >= np.arange(24), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    return weights / total @ v


def normalise(x, gain, eps):
    squares = (x * x).mean(-1, keepdims=True)
    root = np.sqrt(squares + eps)
    return x / root * gain


def recur(x, decay):
    state = x[:, 0]
    for t in range(1, 5):
        state = state * decay
        state = state + x[:, t]
    return np.cumsum(state, -1)


def combine(table, index, rows):
    total = table[index] * 0.5
    np.add.at(total, index % 8, rows)
    return total


def half(x):
    return x.astype(np.float16).astype(x.dtype)


ARGUMENTS = {
    attend: (normal("q", 24, 32), normal("k", 24, 32), normal("v", 24, 8), 0.25, True),
    normalise: (normal("x", 12, 100), normal("gain", 100), 0.01),
    recur: (normal("x", 6, 5, 32), normal("decay", 32)),
    combine: (normal("table", 64, 8), np.arange(20) * 3, normal("rows", 20, 8)),
}


def edited(function, old, new):
    """The function with the edit, and the number of the edited line."""
    lines, first = inspect.getsourcelines(function)
    (number,) = [number for number, line in enumerate(lines, first) if old in line]
    names = dict(globals())
    exec("".join(lines).replace(old, new), names)
    return names[function.__name__], number


@pytest.mark.parametrize(
    ("function", "old", "new", "kind", "phrase"),
    [
        (attend, " * scale", "", "step_missing", "0.25 left out of `mul`"),
        (attend, "* scale", "* 0.177", "wrong_step", "0.177 in place of 0.25 (`scale`)"),
        (attend, "q @ k.T", "q[:, :16] @ k.T[:16]", "term_missing", "positions 16-31 of 32 left out"),
        (attend, "q @ k.T", "(q @ k.T + q[:, :8] @ k.T[:8])", "term_doubled", "positions 0-7 of 32 counted twice"),
        (attend, ">=", "+ 1 >=", "wrong_input", "one too"),
        (attend, "np.exp(", "np.exp2(", "wrong_step", "`exp2` in place of `exp`"),
        (attend, "weights / total", "half(weights / total)", "rounded", "`div` rounded to float16"),
        (normalise, "np.sqrt(squares + eps)", "np.sqrt(squares) + eps", "wrong_step", "`sqrt` before `add`"),
        (normalise, "* gain", "* gain * gain", "wrong_step", "`mul` applied twice"),
        (normalise, "mean(-1, keepdims=True)", "sum(-1, keepdims=True) / 104", "wrong_step", "104 in place of 100"),
        (attend, "sum(-1,", "sum(0,", "wrong_step", "`sum` along axis 0"),
        (normalise, "keepdims=True)", "keepdims=True).cumsum(0)", "accumulated", "not cleared"),
        (recur, "state + x", "state - x", "wrong_step", "`sub` in place of `add`"),
        (recur, "+ x[:, t]", "+ x[:, t] * (t != 3)", "term_missing", "pass 3 of 4"),
        (recur, "np.cumsum(state, -1)", "state.reshape(6, 2, 16).cumsum(-1).reshape(6, 32)", "term_missing", "of 16"),
        (combine, "table[index]", "table[index + 1]", "wrong_input", "one"),
        (combine, "np.add.at(total, index % 8, rows)", "total[index % 8] += rows", "overwritten", "only the last"),
    ],
)
def test_an_edit_is_found_at_its_line(function, old, new, kind, phrase):
    kernel, line = edited(function, old, new)
    diagnosis = nv.compare(nv.expect(function, *ARGUMENTS[function]), kernel(*ARGUMENTS[function])).diagnosis
    assert_says(diagnosis, kind, phrase)
    assert (diagnosis.line, diagnosis.nature) == (line, "rounding" if kind == "rounded" else "logic")
    assert f"line {line} of test_formula.py: `" in text_of(diagnosis)


def test_an_ignored_flag_is_named_and_its_line_is_in_the_json():
    *arguments, _ = ARGUMENTS[attend]
    verdict = nv.compare(nv.expect(attend, *arguments, True), attend(*arguments, False))
    assert_says(verdict.diagnosis, "wrong_step", "`causal=False` in place of `causal=True`")
    report = json.loads(as_json.render(SuiteVerdict(cases=(verdict,))))
    assert report["cases"][0]["diagnosis"]["line"] == edited(attend, "np.where", "np.where")[1]


def test_a_rounding_is_offered_a_declaration_of_its_format_that_passes():
    arguments = ARGUMENTS[normalise]
    actual = edited(normalise, "x / root", "half(x / root)")[0](*arguments)
    assert (
        "`precision: {compute: float16}`" in nv.compare(nv.expect(normalise, *arguments), actual).diagnosis.experiment
    )
    assert nv.compare(nv.expect(nv.reference(normalise, precision={"compute": "float16"}), *arguments), actual)


@pytest.mark.parametrize("size", [1e-3, 0.1])
def test_a_smooth_factor_is_no_rounding_and_has_no_line(size):
    arguments = ARGUMENTS[normalise]
    actual = normalise(*arguments) * (1 + size * np.sin(np.arange(1200, dtype=np.float32) / 7).reshape(12, 100))
    diagnosis = nv.compare(nv.expect(normalise, *arguments), actual).diagnosis
    assert (diagnosis.kind, diagnosis.nature, diagnosis.line) == ("unknown", "unknown", None)
    assert "precision" not in text_of(diagnosis) and "one core" not in diagnosis.experiment


def test_errors_that_nothing_reproduces_are_unknown_and_only_noise_is_offered_a_declaration():
    x = normal("x", 2000, dtype="float16")
    golden = nv.expect(lambda x: np.exp(x.astype(np.float32)), x)
    errors = np.sin(3.0 * x), np.abs(normal("noise", 2000)).clip(0.5, 2), normal("noise", 2000)
    found = [nv.compare(golden, np.exp(x.astype("f4")) * (1 + error.astype("f4") / 4000)).diagnosis for error in errors]
    assert [(one.kind, "precision" in text_of(one)) for one in found] == [("unknown", False)] * 2 + [("unknown", True)]


def test_noise_in_a_float32_case_is_offered_no_narrow_type():
    x = normal("x", 2000)
    diagnosis = nv.compare(nv.expect(lambda x: np.exp(x), x), np.exp(x) * (1 + normal("noise", 2000) / 4000)).diagnosis
    assert "float16" not in text_of(diagnosis)


def standardise(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True))


@pytest.mark.parametrize("way", [np.rint, np.floor, np.ceil])
def test_an_rsqrt_of_nine_bits_is_reproduced(way):
    x = normal("x", 12, 100)
    mantissa, exponent = np.frexp(1 / x.std(-1, keepdims=True))
    actual = (x - x.mean(-1, keepdims=True)) * np.ldexp(way(mantissa * 512) / 512, exponent)
    diagnosis = nv.compare(nv.expect(standardise, x), actual).diagnosis
    assert_says(diagnosis, "rounded", "good to only nine bits")
    assert way is not np.rint or "approximate: [r" in diagnosis.experiment


def test_a_variance_that_cancels_is_offered_no_declaration():
    x = normal("x", 12, 100) - 200
    mean = x.mean(-1, keepdims=True)
    actual = (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean)
    diagnosis = nv.compare(nv.expect(standardise, x), actual).diagnosis
    assert diagnosis.nature == "unknown" and "precision" not in text_of(diagnosis)
    assert "difference of two large terms" in diagnosis.experiment


def test_a_rounding_of_every_step_is_reproduced():
    x = normal("x", 2000)
    actual = half(half(half(x * x) + x) * x)
    assert_says(nv.compare(nv.expect(lambda x: (x * x + x) * x, x), actual).diagnosis, "rounded", "every step")


def test_a_single_number_gets_a_cause_only_if_that_gives_it_exactly():
    x = np.abs(normal("x", 4, 3000))
    golden = nv.expect(lambda x: x.sum(), x)
    short = x[:, :2048].sum(dtype=np.float64)
    assert_says(nv.compare(golden, np.float32(short)).diagnosis, "term_missing", "positions 2048-2999")
    for factor in np.linspace(0.31, 0.93, 8):
        assert nv.compare(golden, np.float32(short * factor)).diagnosis.kind == "unknown"


def test_an_alteration_that_gives_the_whole_dump_is_no_race():
    x = np.abs(normal("x", 4096))
    for start, stop in ((168, 256), (1376, 1408), (3208, 3328)):
        x[start:stop] *= -1
    golden = nv.expect(lambda x: np.abs(x) * 3 + 1, x)
    diagnosis = nv.compare(golden, x * 3 + 1, split={"cores": 4, "tile": 128}).diagnosis
    assert_says(diagnosis, "step_missing", "`abs` left out")
    assert "Barrier" not in diagnosis.experiment


def test_a_failing_case_is_recorded_once_for_its_diagnosis():
    calls = []

    def counted(x):
        calls.append(x)
        return x * x + x, x * x - x

    x = normal("x", 2000)
    golden = nv.expect(counted, x)
    calls.clear()
    verdict = nv.compare(golden, (half(x * x) + x, half(x * x) - x))
    assert all("compute: float16" in tensor.diagnosis.headline for tensor in verdict.tensors) and len(calls) == 1


def test_a_last_activation_is_missed_in_a_reference_that_has_no_steps():
    golden = nv.generate({"op": "causal_conv1d", "shape": {"batch": 1, "dim": 4, "seq_len": 100, "width": 1}})
    given = golden.input_arrays()
    actual = given["x"] * given["weight"] + given["bias"][:, None]
    assert_says(nv.compare(golden, actual.astype(np.float32)).diagnosis, "step_missing", "a last `silu` left out")


def test_a_step_that_the_formula_lacks_is_never_named():
    x = normal("x", 500)
    diagnosis = nv.compare(nv.expect(lambda x: x / 4, x), np.arctanh(x / 4)).diagnosis
    assert diagnosis.kind == "unknown"


def test_rows_that_share_an_index_value_are_no_race():
    table, index = normal("table", 40, 16), np.arange(64) % 40
    index[[5, 18, 43]] = -1
    actual = table[index]
    actual[index < 0] = normal("junk", 3, 16)
    golden = nv.expect(lambda table, index: table[index], table, index)
    diagnosis = nv.compare(golden, actual, split={"cores": 8, "tile": 1}).diagnosis
    assert_says(diagnosis, "unknown", "just the 3 rows for which input index holds -1")
    assert "Barrier" not in diagnosis.experiment


def test_a_view_that_is_read_as_if_it_were_contiguous():
    wide = normal("wide", 12, 200)
    _, gain, eps = ARGUMENTS[normalise]
    golden = nv.expect(normalise, wide[:, :100], gain, eps)
    actual = normalise(wide.reshape(-1, 100)[:12], gain, eps)
    assert_says(nv.compare(golden, actual).diagnosis, "wrong_input", "its strides are [200, 1]")
    assert_says(nv.compare(golden, normal("junk", 12, 100)).diagnosis, "unknown", "Input x is not contiguous")


def test_a_fused_call_of_torch_is_replaced_as_a_whole():
    torch = need("torch")
    x, y = (torch.from_numpy(normal(name, 16, 40)) for name in "xy")
    golden = nv.expect(lambda x, y: torch.nn.functional.gelu(x) * y, x, y)
    assert_says(nv.compare(golden, torch.nn.functional.silu(x) * y).diagnosis, "wrong_step", "`silu` in place of")


@pytest.mark.parametrize("function", ARGUMENTS)
def test_a_box_of_an_altered_output_is_that_part_of_the_whole(function):
    golden = nv.expect(function, *ARGUMENTS[function])
    compared = 0
    with np.errstate(all="ignore"):
        formula = Formula(CaseRecorder(golden), "out")
        for kind in (operations.left_out, operations.other_operation, reads.misread, terms.padding_included):
            for alteration in kind(formula):
                whole = formula.replayer.altered(alteration.changes)
                if whole is not None:
                    part = formula.replayer.altered(alteration.changes, (range(2, 4), range(3, 7)))
                    np.testing.assert_allclose(part, whole[2:4, 3:7], rtol=1e-9, atol=1e-12, err_msg=alteration.says)
                    compared += 1
    assert compared > 20
