"""Running a case once before it is written, to see that its golden is the one that its own tool would give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from npuverify.cases.importers import agreement, rewriting
from npuverify.cases.importers.entries import adapter_code, entry_of
from npuverify.cases.importers.model import TOO_LARGE, Adapter, Draft, Output
from npuverify.cases.importers.runs import Runs
from npuverify.cases.inputs import make_inputs
from npuverify.cases.model import Case
from npuverify.cases.suite import load_case
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.core.holding import check_holds
from npuverify.core.tensor import Spec

CASE_NAME = "trial"


@dataclass(frozen=True, kw_only=True)
class Tried:
    draft: Draft  # as the executor has left it
    outputs: dict[str, Any]  # as the case file is to have them
    keeps_rule: bool  # whether the source's own result passes under the source's rule


def try_draft(draft: Draft, scratch: Path, max_elements: int | None) -> Tried:
    """Raises InputError with the reason why it cannot be imported."""
    case = _loaded(draft, scratch)
    if draft.prepare:
        draft = rewriting.settled(draft, case)
        case = _loaded(draft, scratch)
    inputs = make_inputs(case, {})
    if isinstance(draft.op, Adapter) and draft.op.module == "ttk":
        draft = rewriting.with_ttk_spec(draft, case, inputs)
    runs = Runs(case, inputs)
    goldens = runs.golden()
    if max_elements is not None and max(golden.size for golden in goldens) > max_elements:
        raise InputError(TOO_LARGE)
    as_stored = runs.as_stored()
    stated = _stated_outputs(draft, goldens)
    dtypes = [output.dtype or runs.dtype_of_result(position) for position, output in enumerate(stated)]
    for position, golden in enumerate(goldens):
        check_holds(golden, dtypes[position], source="the reference", name=f"result {position}")
    specs = [Spec(dtype, golden.shape) for dtype, golden in zip(dtypes, goldens)]
    return Tried(
        draft=draft,
        outputs=outputs_entry(_named(stated, specs, draft, case)),
        keeps_rule=agreement.passes_rule(draft.rule, goldens, as_stored, dtypes),
    )


def check_draft(draft: Draft) -> None:
    """What can be checked without running anything."""
    load_case(entry_of(replace(draft, op="numpy.copy", prepare=False), Path(), Path()))


def outputs_entry(outputs: list[Output]) -> dict[str, Any]:
    """Empty if it would say nothing."""
    names = ["out"] if len(outputs) == 1 else [f"out_{position}" for position in range(len(outputs))]
    entry = {}
    for name, output in zip(names, outputs):
        form = {"dtype": output.dtype, "indices": output.indices}
        entry[output.name or name] = {key: value for key, value in form.items() if value}
    return entry if list(entry) != names or any(entry.values()) else {}


def _loaded(draft: Draft, scratch: Path) -> Case:
    code = adapter_code([replace(draft, prepare=True)], scratch)
    file = scratch / f"adapter_{xxhash.xxh3_64_hexdigest(code.encode())}.py"
    if code and not file.exists():
        file.write_text(code, encoding="utf-8")
    return load_case({"name": CASE_NAME, **entry_of(draft, file, Path())})


def _stated_outputs(draft: Draft, goldens: list[np.ndarray]) -> list[Output]:
    """One for each result. Mere names are given up where there is another number of results."""
    if len(draft.outputs) != len(goldens):
        if any(output.dtype for output in draft.outputs):
            results = words.count(len(goldens), "result")
            raise InputError(f"the reference gives {results}, and the case has {len(draft.outputs)}")
        return [Output() for _ in goldens]
    for output, golden in zip(draft.outputs, goldens):
        if output.size not in (None, golden.size):
            raise InputError(f"the reference gives {golden.size:,} elements for an output of {output.size:,}")
    return draft.outputs


def _named(outputs: list[Output], specs: list[Spec], draft: Draft, case: Case) -> list[Output]:
    """A result that is written over an input has its name. No other may."""
    inputs: Mapping[str, Spec] = case.input_specs
    free = [name for name in draft.in_place if name in inputs]
    is_default_taken = any(name == "out" or name.startswith("out_") for name in inputs)
    named = []
    for position, (output, spec) in enumerate(zip(outputs, specs)):
        if free and (inputs[free[0]].dtype, inputs[free[0]].shape) == (spec.dtype, spec.shape):
            output = replace(output, name=free.pop(0))
        elif is_default_taken and not output.name:
            output = replace(output, name=f"result_{position}")
        named.append(output)
    return named
