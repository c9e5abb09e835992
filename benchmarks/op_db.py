"""Judge the bounds on PyTorch's own operator samples. It needs the `bench` extra.

python benchmarks/op_db.py [NAME ...]

Each sample is a reference, under `compute: float32`. torch's float32 result, rounded to the output's dtype, stands for
a correct kernel and must pass. A store that skips the last element, or that truncates, must fail wherever it can be
told from a correct one.
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from npuverify.bounds.answers import answers_of
from npuverify.core.arrays import to_numpy
from npuverify.core.dtypes import canonical, ulp
from npuverify.core.precision import Precision
from npuverify.recording.record import record
from npuverify.tiling.platforms import DEFAULT_PLATFORM, PLATFORMS

LEAST_OPERATORS = 400
SAMPLES_READ = 40
SAMPLES_JUDGED = 3  # the largest of them
STANDS_OUT = 8  # a wrong store counts if its error is this many times the largest of the float32 result
# These have no one right answer: they are random, leave memory unset, pick among equally good factors, or
# need a GPU.
WITHOUT_ONE_ANSWER = """
    rand normal uniform bernoulli multinomial cauchy exponential geometric dropout rrelu fractional_max_pool empty
    resize as_strided lowrank svd eig qr ldl lu pinv lstsq jiterator
    """


class Sample:
    """One call of an operator, as a function of its tensors."""

    def __init__(self, operator, sample, dtype):
        self.operator = operator
        self.dtype = dtype
        self.leaves, self.structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.inputs = {}
        for number, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                self.inputs[f"x{number}"] = leaf.detach().to(dtype) if leaf.dtype == torch.float32 else leaf.detach()

    def __call__(self, tensors):
        leaves = [tensors.get(f"x{number}", leaf) for number, leaf in enumerate(self.leaves)]
        first, args, kwargs = tree_unflatten(leaves, self.structure)
        return [leaf for leaf in tree_leaves(self.operator(first, *args, **kwargs)) if isinstance(leaf, torch.Tensor)]

    def in_float32(self):
        widened = {name: x.float() if x.dtype == self.dtype else x for name, x in self.inputs.items()}
        return [result.detach() for result in self({name: x.contiguous().clone() for name, x in widened.items()})]

    def stored(self, result):
        return (result.to(self.dtype) if result.dtype == torch.float32 else result).contiguous().clone()


def is_dense(tensors):
    return all(tensor.layout == torch.strided and tensor.dtype != torch.complex32 for tensor in tensors)


def samples_of(operator):
    torch.manual_seed(0)
    found = list(islice(operator.sample_inputs("cpu", torch.float32), SAMPLES_READ))

    def size(sample):
        return sum(leaf.numel() for leaf in tree_leaves((sample.input, sample.args)) if isinstance(leaf, torch.Tensor))

    for sample in sorted(found, key=size, reverse=True)[:SAMPLES_JUDGED]:
        for dtype in (torch.float32, torch.float16):
            yield Sample(operator, sample, dtype)


def error_of(actual, expected):
    values = to_numpy(actual).astype(np.complex128 if actual.is_complex() else np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        overflowed = expected.value.astype(to_numpy(actual).dtype) == values
        is_same = (values == expected.value) | (np.isnan(values) & np.isnan(expected.value))
        error = np.where(is_same | (overflowed & np.isinf(values)), 0, np.abs(values - expected.value))
    return np.nan_to_num(error, nan=np.inf, posinf=np.inf)


def passes(actual, expected):
    return bool(np.all(error_of(actual, expected) <= (0 if expected.bound is None else expected.bound)))


def wrong_stores(result, stored):
    skipped = stored.clone()
    skipped.view(-1)[-1] = 0
    yield "skipped", skipped
    if stored.dtype == torch.float16 and result.dtype == torch.float32:
        was_rounded_up = stored.float().abs() > result.abs()
        yield "truncated", (stored.view(torch.int16) - was_rounded_up.short()).view(torch.float16)


def stands_out(wrong, result, expected):
    """Decided without the bound: by the error that neither float32 nor a correct store explains."""
    excess = error_of(wrong, expected)
    if wrong.is_floating_point():
        excess = excess - ulp(np.nan_to_num(np.abs(expected.value), posinf=0), canonical(wrong.dtype)) / 2
        excess = np.where(np.abs(expected.value) < torch.finfo(wrong.dtype).tiny, 0, excess)  # it may be flushed
    # A result below the rounding of 1 is no sign of a bug: log(1 + exp(x)) in float32 gives zero for it too.
    size = max(1, np.nan_to_num(np.abs(expected.value.astype(np.complex128)), posinf=0).max())
    least = size * 2.0**-24 if result.is_floating_point() or result.is_complex() else 0
    return bool(excess.max() > STANDS_OUT * max(error_of(result, expected).max(), least))


def judge(sample, results):
    """The answer with the weakest method, and a list of (what was judged, whether the verdict was right)."""
    stored = [sample.stored(result) for result in results]
    inputs = {name: to_numpy(tensor) for name, tensor in sample.inputs.items()}
    recording = record(lambda tensors: {str(n): y for n, y in enumerate(sample(tensors))}, inputs, "torch")
    dtypes = {str(number): canonical(tensor.dtype) for number, tensor in enumerate(stored)}
    answers = answers_of(recording, dtypes, Precision(compute="float32"), PLATFORMS[DEFAULT_PLATFORM]).values()
    goldens = [answer.expected for answer in answers]
    verdicts = [("correct", all(map(passes, stored, goldens)))]
    for result, right, expected in zip(results, stored, goldens):
        if right.numel():
            for name, wrong in wrong_stores(result, right):
                if stands_out(wrong, result, expected):
                    verdicts.append((name, not passes(wrong, expected)))
    return min(answers, key=lambda answer: answer.method), verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these operators")
    parser.add_argument("--reasons", action="store_true", help="say why an operator's bound is estimated")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seen = Counter()
    wrong = Counter()
    methods = {}
    for operator in op_db:
        name = ".".join(filter(None, (operator.name, operator.variant_test_name)))
        is_wanted = operator.name in options.names if options.names else has_one_answer(operator)
        if not is_wanted or not operator.supports_dtype(torch.float32, "cpu"):
            continue
        for sample in samples_of(operator):
            try:
                results = sample.in_float32()
            except (RuntimeError, ValueError):
                continue  # rounded to float16, the sample is no longer one that torch accepts
            if not results or not is_dense([*results, *sample.inputs.values()]):
                continue
            seen["crash"] += 1
            try:
                answer, verdicts = judge(sample, results)
            except Exception:
                wrong["crash"] += 1
                print(f"{name}, {canonical(sample.dtype)}: {traceback.format_exc(limit=-1)}")
                continue
            if methods.get(name) != "estimated":
                methods[name] = answer.method
                if options.reasons and answer.fallback_reason:
                    print(f"{name} is estimated: {answer.fallback_reason[:150]}")
            for kind, is_right in verdicts:
                seen[kind] += 1
                if not is_right:
                    wrong[kind] += 1
                    print(f"{name}, {canonical(sample.dtype)}, {answer.method}: wrong verdict on a {kind} store")
    counts = Counter(methods.values())
    print(f"torch {torch.__version__}: {len(methods)} operators, {counts['propagated']} of them always propagated")
    print(f"crashes: {wrong['crash']} of {seen['crash']} samples")
    print(f"correct results that fail: {wrong['correct']} of {seen['correct']}")
    for kind in ("skipped", "truncated"):
        print(f"{kind} stores that pass: {wrong[kind]} of {seen[kind]}")
    return bool(wrong.total()) or (not options.names and len(methods) < LEAST_OPERATORS)


def has_one_answer(operator):
    words = operator.name.replace(".", "_")
    return not any(f"_{word}" in f"_{words}" for word in WITHOUT_ONE_ANSWER.split())


if __name__ == "__main__":
    sys.exit(main())
