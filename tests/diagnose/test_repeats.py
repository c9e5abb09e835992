"""Repeats of one launch that disagree are a race."""

import numpy as np
from support import golden

from npuverify.comparison.elements import Comparison
from npuverify.core.source import ArraySource
from npuverify.core.tolerance import Tolerance
from npuverify.diagnose.analysis import diagnose_repeats
from npuverify.diagnose.evidence import Context


def race_in(bundle, dumps):
    comparisons = [Comparison(ArraySource(dump), bundle.outputs["out"], Tolerance()) for dump in dumps]
    return diagnose_repeats(comparisons, Context(plan=bundle.plan))


def test_the_cores_of_all_repeats_are_named():
    bundle = golden("causal_conv1d")
    dumps = [bundle.expected_arrays()["out"] for _ in range(3)]
    dumps[1][0, 2, 8:24] += 1
    dumps[2][1, 3, :8] += 1
    diagnosis = race_in(bundle, dumps)
    assert (diagnosis.kind, [suspect.core for suspect in diagnosis.suspects]) == ("race", [1, 3])
    assert "the 3 repeats disagree by more than rounding in 24 elements (first at [0, 2, 8])" in diagnosis.headline
    assert "PipeBarrier" in diagnosis.experiment


def test_repeats_that_are_wrong_alike_or_differ_by_rounding_are_no_race():
    bundle = golden("causal_conv1d")
    right = bundle.expected_arrays()["out"]
    assert race_in(bundle, [right + 1, right + 1]) is None
    assert race_in(bundle, [right, np.nextafter(right, np.float32(9))]) is None


def test_the_worst_element_comes_from_the_repeat_that_has_it_wrong():
    bundle = golden("causal_conv1d")
    dumps = [bundle.expected_arrays()["out"] for _ in range(2)]
    dumps[1][0, 2, 8] = 77
    (worst,) = race_in(bundle, dumps).worst
    assert (worst.index, worst.actual) == ((0, 2, 8), 77)
