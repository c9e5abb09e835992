"""What the page holds. test_browser.py checks how it is drawn."""

import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest

import npuverify
from npuverify.core.tensor import Spec
from npuverify.diagnose.findings import Pictures
from npuverify.report import html
from npuverify.report.pictures import Grid, GridAxis, core_grid, tensor_grid, workspace_map
from npuverify.report.verdict import CaseVerdict, SuiteVerdict, TensorVerdict
from npuverify.tiling.plan import Region


def page(*cases):
    return html.render(SuiteVerdict(cases))


def figures(*cases):
    return re.findall(r'<figure class="(\w+)', page(*cases))


def with_pictures(case, pictures):
    diagnosis = replace(case.diagnosis, pictures=pictures)
    return replace(case, diagnosis=diagnosis, tensors=(replace(case.tensors[0], diagnosis=diagnosis),))


def test_a_failure_has_its_diagnosis_and_then_every_picture(failure):
    assert figures(failure) == ["cores", "tensor", "histogram", "worst", "memory", "memory"]
    before = unescape(page(failure).partition("<figure")[0])
    for line in (
        *failure.summary,
        failure.diagnosis.experiment,
        failure.suspects[0].reason,
        *failure.diagnosis.details,
    ):
        assert line in before


def test_errors_and_known_failures_say_why(mixed):
    report = html.render(mixed)
    for text in ("139\nlast words", "<code>logs/crash.log</code>", "Known to fail: the tail is not stored yet"):
        assert text in report


def test_without_a_plan_no_core_or_memory_is_drawn(loose):
    assert figures(loose) == ["tensor", "histogram", "worst"]
    assert ">nan<" in page(loose) and ">-inf<" in page(loose)


@pytest.mark.parametrize("shape", [(), (1, 1), (5000,), (5000, 1), (1, 5000), (3, 1, 7, 5, 2)])
def test_any_shape_is_drawn(shape):
    assert "tensor" in figures(npuverify.diff(np.zeros(shape), np.ones(shape)))


def test_missing_numbers_draw_nothing(failure):
    assert figures(with_pictures(failure, Pictures())) == ["worst", "memory", "memory"]


def test_cores_are_drawn_without_tiles(failure):
    case = with_pictures(failure, Pictures(by_core=[0, 7, -1]))
    assert core_grid(case.diagnosis).counts == [[0], [7], [-1]]
    assert "core 1; tile any: 7 wrong" in page(case)


def test_a_failure_with_no_diagnosis_gives_its_reason(failure):
    tiling = TensorVerdict("tiling", "fail", Spec("uint8", (8,)), "exact", "tiling", "t.bin", 2, 1, "rows is 3, not 4")
    case = CaseVerdict("host", "fail", tensors=(tiling,), plan=failure.plan)
    assert figures(case) == ["memory", "memory"]
    assert all(text in page(case) for text in ("rows is 3, not 4", "1 of 2 fields", "t.bin"))


def test_every_failing_tensor_is_drawn_and_the_first_to_go_wrong_leads(several):
    drawn = re.findall(r"<summary><h3>(\S+)", page(several))
    assert sorted(drawn) == sorted(tensor.name for tensor in several.tensors if tensor.verdict == "fail")
    assert len(drawn) > 2 and several.summary[0].startswith(drawn[0])
    assert "<b>A1</b> (wrong)" in page(several)


def test_a_region_past_the_end_of_the_workspace_is_marked(failure):
    plan = replace(failure.plan, regions=[Region("sums", "uint8", 4 * failure.plan.user_workspace, "", 0, 8)])
    assert workspace_map(plan, ()).span == 4 * plan.user_workspace
    assert 'class="overrun" style="left:25.0%"' in page(replace(failure, plan=plan))


def test_an_empty_suite_is_an_error():
    assert '<header class="error">' in page()


def test_a_large_suite_is_bounded_and_says_so(crowded):
    report = html.render(crowded)
    assert len(report.encode()) < 2_000_000
    assert report.count('<figure class="cores"') == html.MAX_DRAWN
    assert report.count("No pictures of b, c:") == html.MAX_DRAWN
    assert f"only the first {html.MAX_DETAILED} are described" in report
    assert report.index("bad999") < report.index("good0") < report.index("good399")


def test_a_single_wrong_element_is_never_drawn_as_clean():
    shades = Grid([[-1, 0, 0, 1], [9, 10**6, 10**6, 0]], GridAxis("", "ab"), GridAxis("", "abcd"), "").shades()
    assert shades == [
        ("idle", "no tile", "M0 0h1v1H0"),
        ("clean", "none", "M1 0h2v1H1M3 1h1v1H3"),
        ("heat0", "1-9", "M3 0h1v1H3M0 1h1v1H0"),
        ("heat3", "1,000,000", "M1 1h2v1H1"),
    ]


def test_the_error_map_is_labelled_with_the_tensors_indices():
    pictures = Pictures(error_map=[[0, 1]] * 3, map_cell=(2, 5))
    grid = tensor_grid(pictures, Spec("float32", (2, 3, 10), ("batch", "dim", "time")))
    assert (grid.rows, grid.columns) == (GridAxis("batch, dim", ["0, 0", "0, 2", "1, 1"]), GridAxis("time", ["0", "5"]))
