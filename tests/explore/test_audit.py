import json

import numpy as np
import pytest
from support import Copy, cli, small

import npuverify as nv
from npuverify.emulator.faults import KINDS
from npuverify.explore.audit import audit, score
from npuverify.report.wording.audit import audit_lines, audits_json, reason_text

LOOSE = {"rule": "allclose", "atol": 1000}
SPARSE = small("subm_sparse_conv3d", {"points": 60}, {"cores": 2})
ATOMICS = {"missing_atomic", "uncleared_output"}


def audited(*cases, **settings):
    (found,) = audit([nv.load_case(case) for case in cases], settings)
    return found


def kinds(found, result):
    return {finding.kind for finding in found.findings if finding.result == result}


def test_a_strict_suite_catches_all_that_can_occur():
    found = audited(small("causal_conv1d"))
    assert kinds(found, "impossible") == ATOMICS and kinds(found, "caught") == KINDS.keys() - ATOMICS
    assert score([found]) == 100


def test_a_suite_that_avoids_the_atomic_path_is_marked_down():
    found = audited(small("scatter_add_grad"))
    assert kinds(found, "unexercised") == ATOMICS and score([found]) == 75


def test_one_tile_per_core_cannot_show_a_stale_buffer():
    found = audited(small("causal_conv1d", {"batch": 1, "seq_len": 100}))
    assert kinds(found, "unexercised") == {"stale_buffer"}


def test_constant_inputs_exercise_less():
    found = audited(small("scatter_add_grad", inputs={"grad_out": {"dist": "constant", "value": 1}}))
    assert kinds(found, "unexercised") == ATOMICS | {"shifted_offset", "stale_buffer", "half_precision"}


def test_half_precision_is_judged_for_the_operator_not_the_suite():
    assert "half_precision" in kinds(audited(SPARSE | {"dtype": "float16"}), "unexercised")


def test_a_tolerance_that_hides_a_fault_is_named():
    for found in (
        audited(small("causal_conv1d", tolerance={"rule": "allclose", "rtol": 0.01, "atol": 0.01})),
        audited(small("causal_conv1d"), rtol=0.01, atol=0.01),
    ):
        (hidden,) = (finding for finding in found.findings if finding.result == "hidden")
        assert (hidden.kind, hidden.cases) == ("half_precision", ("causal_conv1d",)) and "rtol 0.01" in reason_text(
            hidden
        )
        assert score([found]) == 83


def test_a_strict_case_makes_up_for_a_loose_one_only_on_the_same_code():
    strict, loose = SPARSE, {"name": "loose", "tolerance": {"feature_out": LOOSE}}
    assert score([audited(strict | loose, strict)]) == 100
    found = audited(strict, strict | loose | {"dtype": "float16"})
    assert "shifted_offset" in kinds(found, "hidden")
    assert {finding.cases for finding in found.findings if finding.result == "hidden"} == {("loose",)}


def test_a_strict_output_does_not_make_up_for_a_loose_one():
    found = audited(small("msda_grad", tolerance={"grad_attention_weights": LOOSE}))
    assert "shifted_offset" in kinds(found, "hidden")


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (small("causal_conv1d", tolerance={"rule": "exact"}), "fails without any fault"),
        (small("causal_conv1d", {"width": 100}), "hazard"),
        (small("causal_conv1d", known_failure="the tail"), "known failure"),
    ],
)
def test_a_case_that_cannot_pass_catches_nothing(case, reason):
    found = audited(case)
    assert score([found]) == 0 and reason in found.not_counted["causal_conv1d"] and not found.coverage.reached


def test_command(tmp_path):
    path, report = tmp_path / "suite.yaml", tmp_path / "audit.json"
    path.write_text(json.dumps({"cases": [small("causal_conv1d"), small("scatter_add_grad")]}))
    assert cli("audit", path, "-k", "causal*").status == 0
    assert cli("audit", path, "-k", "causal*", "--atol", 1000).status == 1
    ran = cli("audit", path, "--json", report)
    assert ran.status == 1 and "score 85%, on the emulator" in ran.text and "no case exercises it" in ran.text
    listed = json.loads(report.read_text())
    assert (listed["verdict"], [entry["score"] for entry in listed["operators"]]) == ("fail", [100, 75])
    assert cli("audit", path, "-k", "nothing", "--json", report).status == 2
    assert json.loads(report.read_text())["verdict"] == "error"


def test_says_which_step_an_operator_lacks():
    class Planned(Copy):
        def plan(self, device):
            return nv.Plan([nv.Stage("copy", nv.even(4, device.cores), writes=[nv.Write("y")])])

    with pytest.raises(nv.InputError, match=r"audit needs more of operator copy.*define step"):
        audited({"op": Planned})


def leaky(x, slope):
    return np.where(x > 0, x, x * slope)


def leaky_case(name="c", **keys):
    return {"op": leaky, "name": name, "inputs": {"x": {"shape": [9, 11]}}, "attrs": {"slope": 0.3}} | keys


POSITIVE = {"x": {"shape": [9, 11], "dist": "uniform", "low": 0.5, "high": 2}}


def test_a_function_is_told_which_input_would_reveal_a_step():
    found = audited(leaky_case(inputs=POSITIVE))
    missed = {one.step.says: one for one in found.findings if one.result != "caught"}
    assert missed["0.3 left out of `mul`"].revealed_by == "varied values of both signs in x"
    assert missed["0.3 left out of `mul`"].step.line.number == leaky.__code__.co_firstlineno + 1
    assert "`return np.where(x > 0, x, x * slope)`" in "\n".join(audit_lines(found))
    assert score([found]) < 100 and audits_json([found])["verdict"] == "fail"


def test_what_no_input_reveals_is_left_out_and_one_case_makes_up_for_another():
    found = audited(leaky_case(inputs=POSITIVE), leaky_case("both signs"))
    assert score([found]) == 100
    tried = {one.step.says for one in found.findings}
    assert "`lt` in place of `gt`" in tried and "`ge` in place of `gt`" not in tried


def test_a_tolerance_that_hides_an_alteration_is_named():
    assert kinds_of_bugs(audited(leaky_case(), rule="allclose", rtol=0.01, atol=0.01)) == {("rounded", "hidden")}


def kinds_of_bugs(found):
    return {(one.step.kind, one.result) for one in found.findings if one.result != "caught"}


def test_a_function_with_no_case_that_counts_does_not_pass_beside_another():
    assert score([audited(leaky_case()), audited(leaky_case(known_failure="the tail"))]) < 100


def reasons(found):
    return {one.step.says: reason_text(one) for one in found.findings if one.result != "caught"}


def test_an_attribute_that_hides_a_step_is_named_and_a_case_with_another_value_makes_up_for_it():
    neutral = leaky_case(attrs={"slope": 1.0})
    assert reasons(audited(neutral))["1 left out of `mul`"] == "c would catch it with `slope=0.3`"
    assert score([audited(neutral, leaky_case("sloped"))]) == 100


def shifted(x, bias, has_bias):
    return x + bias if has_bias else x * 3


def test_steps_that_a_flag_skips_are_missed():
    case = {"op": shifted, "name": "c", "inputs": {"x": [9, 11], "bias": [11]}, "attrs": {"has_bias": False}}
    assert reasons(audited(case))["bias left out of `add`"] == "c would catch it with `has_bias=True`"
    assert score([audited(case, case | {"name": "d", "attrs": {"has_bias": True}})]) == 100


@pytest.mark.parametrize("keys", [{"inputs": {"x": [1, 12]}}, {"shape": {"rows": 1}, "inputs": {"x": ["rows", 12]}}])
def test_an_axis_of_length_one_hides_a_wrong_offset(keys):
    missed = reasons(audited(leaky_case(**keys)))
    assert missed["x read along axis 0 always at position 0"] == "c would catch it with x of shape [11, 12]"
    assert score([audited(leaky_case(**keys), leaky_case("tall"))]) == 100


def test_what_a_case_has_as_fixed_is_not_varied():
    keys = {"inputs": {"x": [1, 12]}, "attrs": {"slope": 1.0}}
    assert score([audited(leaky_case(**keys, hunt={"fixed": ["slope"]}))]) < 100
    assert score([audited(leaky_case(**keys, hunt={"fixed": ["slope", "x.0"]}))]) == 100
