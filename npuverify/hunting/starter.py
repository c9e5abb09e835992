"""A short suite of the variations that find most bugs, for a device on which npuverify cannot launch."""

from collections.abc import Callable, Iterator, Mapping
from math import inf
from typing import Any

import numpy as np

from npuverify.cases.document import parse_inline
from npuverify.cases.starter import function_starter_yaml
from npuverify.cases.suite import load_case
from npuverify.cases.write import inline_yaml
from npuverify.core.arrays import widened
from npuverify.core.errors import InputError
from npuverify.hunting.launches import check_is_fair
from npuverify.hunting.probe import Probe
from npuverify.run.generate.build import build
from npuverify.run.generate.reference import Reference

Entry = dict[str, Any]

OF_ANY_FUNCTION: dict[str, Entry] = {
    "float16": {"dtype": "float16"},
    "bfloat16": {"dtype": "bfloat16"},
    "aligned": {"shape": {"rows": 96, "cols": 512}},
    "one_row": {"shape": {"rows": 1}},
    "short_rows": {"shape": {"rows": 5, "cols": 3}},
    "long_rows": {"shape": {"rows": 3, "cols": 50021}},
    "many_rows": {"shape": {"rows": 2051, "cols": 40}},
}
FILLS: dict[str, Entry] = {
    "large": {"std": 30},
    "small": {"std": 0.001},
    "very_negative": {"mean": -200},
    "with_zeros": {"low": -1, "high": 1, "include": [0], "share": 0.5},
}
LEFT_OUT = {"low": -inf, "high": 3}  # for a logit


def starter_suite(function: Callable[..., Any], op: str, op_in_file: str, name: str) -> str:
    """The shapes are guesses. If the function does not take them, nothing shows which values it would take."""
    head = function_starter_yaml(function, op_in_file)
    shared = parse_inline(head) | {"op": op}
    entries = {"example": {}, **OF_ANY_FUNCTION}
    probe = _probe_if_fair(shared, {})
    if probe:
        entries |= dict(_with_other_values(probe))
        entries = {label: entry for label, entry in entries.items() if _probe_if_fair(shared, entry)}
    if not shared["inputs"]:
        entries = {"example": {}}
    lines = [f"  - {inline_yaml({'name': f'{name}_{label}', **entry})}" for label, entry in entries.items()]
    return "\n".join([f"{head}cases:", *lines, ""])


def _with_other_values(probe: Probe) -> Iterator[tuple[str, Entry]]:
    """Of the first tensor, which is usually the data, and of each flag."""
    for name in [name for name in probe.inputs if name in probe.case.arguments][:1]:
        fills = FILLS | ({"with_minus_inf": LEFT_OUT} if probe.is_logit(name) else {})
        for label, fill in fills.items():
            if "include" not in fill or not probe.has_ties():
                yield label, {"inputs": {name: fill}}
    for name, value in probe.case.attrs.items():
        if isinstance(value, bool):
            yield f"{name}_{str(not value).lower()}", {"attrs": {name: not value}}


def _probe_if_fair(shared: Mapping[str, Any], entry: Entry) -> Probe | None:
    """A case is fair if the reference's own results are finite, far from overflow, and pass."""
    try:
        case = load_case({**shared, "cases": [entry]})
        bundle = build(case)
        inputs = bundle.input_arrays()
        recording = Reference(case).outputs(inputs).recording
        assert recording is not None
        check_is_fair(bundle, recording)
    except (InputError, MemoryError):
        return None
    is_finite = all(np.isfinite(widened(values)).all() for values in recording.own.values())
    return Probe(case, inputs, recording) if is_finite else None
