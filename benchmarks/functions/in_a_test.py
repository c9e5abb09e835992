"""What one small test costs, beside `assert_close` with a float64 reference. It prints the rows of a table as JSON."""

import json
from timeit import repeat

import references
import torch

import npuverify as nv

SHAPES = {"layer_norm": [(64, 4096), (4096,), (4096,)], "swiglu": [(64, 4096)] * 2, "prefill": [(4, 256, 64)] * 3}


def row(name):
    function = getattr(references, name)
    inputs = [torch.randn(shape).half() for shape in SHAPES[name]]
    right = function(*(x.float() for x in inputs)).half()
    wrong = right * torch.empty_like(right).uniform_(1, 1.3)

    def today():
        torch.testing.assert_close(right, function(*(x.double() for x in inputs)).half(), atol=1e-2, rtol=1e-2)

    def passing():
        nv.assert_matches(nv.expect(function, *inputs), right)

    def failing():
        assert not nv.compare(nv.expect(function, *inputs), wrong).passed

    plain, *ours = (min(repeat(test, number=1, repeat=5)) for test in (today, passing, failing))
    return [name, f"{1000 * plain:.1f} ms", *(f"{seconds / plain:.0f}x" for seconds in ours)]


torch.manual_seed(0)
print(json.dumps([["function", "assert_close", "passing", "failing"], *map(row, SHAPES)]))
