"""What `replay` and `watch` do with each call: judge it, or say why that cannot be done, and write it as a case."""

import re
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from npuverify.api.verdicts import compare
from npuverify.bundle.model import Bundle
from npuverify.cases.names import MAX_NAME_BYTES
from npuverify.cases.write import entries_as_yaml
from npuverify.core.arrays import to_torch
from npuverify.core.errors import EXPECTED, describe
from npuverify.core.files import write_text
from npuverify.core.pytorch import import_torch
from npuverify.operators.function.calling import member_names
from npuverify.report.calls import CallVerdict
from npuverify.report.verdict import CaseVerdict
from npuverify.report.wording.judgement import verdict_of
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import JudgeOptions


def judged(call: CallVerdict, golden: Bundle, results: Mapping[str, Any]) -> CallVerdict:
    """Give `call` its verdict. `results` may leave out the outputs that the device does not show."""
    for name, result in results.items():
        shape = golden.outputs[name].spec.shape
        if tuple(result.shape) != shape:
            return failed(call, f"{name} has shape {list(result.shape)}, and the reference gives {list(shape)}")
    golden = replace(golden, outputs={name: golden.outputs[name] for name in results}, given={})
    found = verdict_of(judge_case(golden, [dump_of(golden, results)], JudgeOptions(explain=False)))
    if not found.passed:
        try:
            found = compare(golden, results)
        except Exception as error:  # The call is wrong all the same.
            found = replace(found, notes=(*found.notes, f"There is no diagnosis: {why_not_judged(error)}"))
    warnings = (f"{tensor.name}: {warning}" for tensor in found.tensors for warning in tensor.warnings)
    return replace(
        call,
        verdict="pass" if found.passed else "fail",
        reason=next(warnings, "") if found.passed else found.summary[0],
        limit_used=max(tensor.statistics.limit_used for tensor in found.tensors),
        is_estimated=any(tensor.is_estimated for tensor in found.tensors),
        detail=None if found.passed else found,
    )


def failed(call: CallVerdict, reason: str) -> CallVerdict:
    return replace(call, verdict="fail", reason=reason, detail=CaseVerdict(call.name, "fail", summary=(reason,)))


def with_note(call: CallVerdict, note: str) -> CallVerdict:
    assert call.detail is not None
    return replace(call, detail=replace(call.detail, notes=(*call.detail.notes, note)))


def why_not_judged(error: Exception) -> str:
    if isinstance(error, EXPECTED):
        return re.sub(r"^case \S+: ", "", describe(error))  # The user has never seen that case.
    return f"This is a fault in npuverify itself.\n{''.join(traceback.format_exception(error)).rstrip()}"


def write_case(golden: Bundle, name: str, parent: Path, *, op: str, source: str = "") -> Path:
    """Write a case with the real inputs, in a new folder. `source` is the text of a file that defines `op`."""
    torch = import_torch("a case of a call")
    folder = _new_folder(parent, re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip(".")[-MAX_NAME_BYTES + 10 :])
    for tensor, values in golden.inputs.items():
        torch.save(to_torch(values.load()), folder / f"{tensor}.pt")
    inputs: dict[str, Any] = {}
    for argument, form in golden.case.arguments.items():
        if isinstance(form, tuple):
            inputs[argument] = [{"file": f"{member}.pt"} for member in member_names(argument, len(form))]
        else:
            inputs[argument] = {"file": f"{argument}.pt"}
    if source:
        write_text(folder / "reference.py", source)
        op = f"reference.py:{op}"
    entry = {"name": folder.name, "dtype": golden.case.dtype, "arrays": "torch", "inputs": inputs}
    entry |= {"attrs": dict(golden.case.attrs)} if golden.case.attrs else {}
    write_text(folder / "case.yaml", entries_as_yaml([entry], {"op": op}, "A call that failed, with its real inputs."))
    return folder / "case.yaml"


def _new_folder(parent: Path, name: str) -> Path:
    """An earlier case may have been edited, so it is never replaced."""
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder
