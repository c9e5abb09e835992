"""Ties and jumps in results that declare nothing."""

import numpy as np
import pytest
from support import need

import npuverify as nv

LOGITS = np.float32([[0, 5, 1, 5, -3, 5], [0, 1, 2, 3, 4, 5]])
PICKS = {
    "topk": lambda x: x.softmax(-1).topk(2)[1],
    "argsort": lambda x: x.softmax(-1).argsort(-1, descending=True)[:, :2].int(),
    "down the columns": lambda x: x.T.softmax(0).topk(2, dim=0)[1].T.contiguous().T,
}


@pytest.mark.parametrize("name", PICKS)
def test_only_a_rival_may_replace_an_index_among_computed_values(name):
    torch = need("torch")
    golden = nv.expect(PICKS[name], torch.from_numpy(LOGITS))
    right = golden.expected_arrays()["out"]
    second_row = (0, 1) if name == "down the columns" else (1, 0)

    def passes(position, index):
        dump = right.copy()
        dump[position] = index
        return nv.compare(golden, dump).passed

    assert [index for index in range(-1, 7) if passes((0, 0), index)] == [1, 3, 5]
    assert [index for index in range(-1, 7) if passes(second_row, index)] == [5]


def test_an_index_that_only_a_wide_bound_allows_gets_a_warning():
    golden = nv.expect(lambda x: np.exp(x).argmax(-1) + 1, LOGITS)
    verdict = nv.compare(golden, np.int64([6, 6]))
    assert verdict.passed and "declare it with `indices`" in verdict.tensors[0].warnings[-1]


@pytest.mark.parametrize(
    ("reference", "wrong"),
    [
        (np.ceil, lambda x: np.floor(x) + 1),
        (lambda x: x > 1, lambda x: x >= 1),
        (lambda x: np.rint(x).astype(np.int32), lambda x: np.floor(x + 0.5).astype(np.int32)),
    ],
)
def test_a_jump_at_an_exact_input_goes_one_way(reference, wrong):
    x = np.arange(200, dtype=np.float32) / 2
    golden = nv.expect(reference, x)
    assert nv.compare(golden, reference(x)).passed and not nv.compare(golden, wrong(x)).passed
