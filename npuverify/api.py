"""Goldens and verdicts for arrays in memory."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from npuverify.base import words
from npuverify.base.dtypes import FLOATS, INTEGERS, numpy_dtype, round_to
from npuverify.base.errors import InputError, choices
from npuverify.base.source import ArraySource
from npuverify.base.tensor import Spec
from npuverify.bundle.build import build
from npuverify.bundle.emulate import Emulation
from npuverify.bundle.model import Bundle
from npuverify.bundle.write import write_bundle
from npuverify.case.model import Case
from npuverify.case.parse import TOLERANCE_KEYS
from npuverify.case.suite import load_case
from npuverify.dumps import Dump, Entry, Found, as_tensor
from npuverify.report.text import case_text
from npuverify.verify.files import judge_dumps, judge_pair
from npuverify.verify.tolerance import Tolerance
from npuverify.verify.verdict import CaseVerdict


def generate(
    case: Case | Mapping[str, Any] | str | PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    folder: str | PathLike[str] | None = None,
) -> Bundle:
    """The golden for a case, given as for `load_case`.

    `inputs` holds NumPy arrays or torch tensors to use instead of generated ones. With `folder` it is also written.
    """
    case = case if isinstance(case, Case) else load_case(case)
    specs, given = case.input_specs, {}
    for name, tensor in (inputs or {}).items():
        if name not in specs:
            raise InputError(f"{case.operator.name} has no input {name!r}. {choices(name, specs)}")
        array = _array(tensor)
        if array.dtype.name in FLOATS and specs[name].dtype in FLOATS:  # as a launcher casts it
            array = round_to(
                array.astype(np.float64) if array.dtype.name != specs[name].dtype else array, specs[name].dtype
            )
        given[name] = _found(name, array, specs[name]).data.load().copy()
    return build(case, given) if folder is None else write_bundle(case, Path(folder), given=given)


def compare(golden: Bundle, actual: Any, **tolerance: Any) -> CaseVerdict:
    """Judge a kernel's results: one array, a sequence in output order, a dict by output name, or an `Emulation`.

    Keywords override the case's `tolerance`: `rule`, `rtol`, `atol` and so on.
    """
    if not isinstance(golden, Bundle):
        raise InputError(f"golden is a {type(golden).__name__}. Accepted: what `generate` or `open_bundle` returns")
    return judge_dumps(golden, [dump_of(golden, actual)], _known(tolerance))


def assert_matches(golden: Bundle, actual: Any, **tolerance: Any) -> None:
    """`compare`, for a test: the AssertionError holds the diagnosis."""
    __tracebackhide__ = True
    if not (verdict := compare(golden, actual, **tolerance)).passed:
        raise AssertionError(case_text(verdict))


def diff(actual: Any, expected: Any, *, third: Any = None, **tolerance: Any) -> CaseVerdict:
    """Judge one array against another, with no case. The default rule is `allclose`."""

    def side(name: str, tensor: Any) -> Found:
        return Found(name, Path(), ArraySource(_array(tensor)))

    rule = Tolerance("allclose").overridden(**_known(tolerance))
    other = None if third is None else side("third", third)
    return judge_pair(side("actual", actual), side("expected", expected), rule, third=other)


def dump_of(golden: Bundle, actual: Any) -> Dump:
    specs, regions = golden.output_specs, {}
    if isinstance(actual, Emulation):
        used = {name: region.view(np.uint8) for name, region in actual.regions.items() if name in golden.regions}
        regions = {name: Found(f"workspace.{name}", Path(), ArraySource(raw)) for name, raw in used.items()}
        actual = actual.outputs
    if not isinstance(actual, Mapping):
        several = isinstance(actual, tuple) or (isinstance(actual, list) and all(hasattr(a, "shape") for a in actual))
        ordered = actual if several else [actual]
        if len(ordered) != len(specs):
            raise InputError(f"got {words.count(len(ordered), 'result')}. Accepted, in order: {', '.join(specs)}")
        actual = dict(zip(specs, ordered))
    if actual.keys() != specs.keys():
        raise InputError(f"got results {', '.join(map(str, actual))}. Accepted: exactly {', '.join(specs)}")
    return Dump(
        {name: _found(name, _array(actual[name]), spec) for name, spec in specs.items()}, {}, None, regions, None
    )


def _known(tolerance: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(tolerance.keys() - set(TOLERANCE_KEYS)):
        raise InputError(f"unknown keyword {unknown[0]!r}. {choices(unknown[0], TOLERANCE_KEYS)}")
    return tolerance


def _found(name: str, array: np.ndarray, spec: Spec) -> Found:
    entry = Entry(name, "tensor", Path(name), ArraySource(array), typed=True)
    return Found("", Path(), as_tensor(entry, spec))


def _array(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        if str(tensor.dtype).endswith("bfloat16"):  # which NumPy cannot take from torch directly
            return tensor.float().numpy().astype(numpy_dtype("bfloat16"))
        tensor = tensor.numpy()
    array = np.asarray(tensor)
    if array.dtype.name not in (*FLOATS, *INTEGERS):
        found = type(tensor).__name__ if array.dtype == object else array.dtype.name
        raise InputError(f"got {found}. Accepted: a NumPy array or torch tensor of floats, integers or booleans")
    return array
