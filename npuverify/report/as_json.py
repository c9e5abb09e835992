"""The JSON reports. Their keys are a contract: add to them, never rename."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any

from npuverify.comparison.outcome import Element, Statistics
from npuverify.diagnose.findings import Diagnosis, Suspect
from npuverify.report.verdict import CaseVerdict, SuiteVerdict, TensorVerdict

FORMAT = 1


def render(suite: SuiteVerdict) -> str:
    cases = [_case(case) for case in suite.cases]
    return dumps({"verdict": suite.verdict, "notes": suite.notes, "cases": cases, **suite.extra})


def dumps(report: Mapping[str, Any]) -> str:
    """The JSON is strict: NaN and the infinities become "nan", "inf" and "-inf", and a complex number "1+2j"."""
    return json.dumps(_strict({"format": FORMAT, **report}), indent=1, allow_nan=False) + "\n"


def _case(case: CaseVerdict) -> dict[str, Any]:
    return {
        "name": case.name,
        "verdict": case.verdict,
        "operator": case.operator,
        "summary": case.summary,
        "tensors": [_tensor(tensor) for tensor in case.tensors],
        "suspects": [_suspect(suspect) for suspect in case.suspects],
        "diagnosis": _diagnosis(case.diagnosis) if case.diagnosis else None,
        "notes": case.notes,
        "known_failure": case.known_failure,
        "seconds": case.seconds,
        "log": case.log,
        "split": case.plan and ("user" if case.plan.is_from_split else "operator"),
        "tiling": case.tiling,
        "bit_identical": case.bit_identical,
    }


def _tensor(tensor: TensorVerdict) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "verdict": tensor.verdict,
        "rule": tensor.rule,
        "grade": tensor.grade,
        "role": tensor.role,
        "file": tensor.file,
        "compared": tensor.compared,
        "mismatches": tensor.mismatches,
        "reason": tensor.reason,
        "worst": _element(tensor.worst) if tensor.worst else None,
        "warnings": tensor.warnings,
        "diagnosis": _diagnosis(tensor.diagnosis) if tensor.diagnosis else None,
        "dtype": tensor.spec.dtype,
        "shape": tensor.spec.shape,
        "axes": tensor.spec.axes,
        **_figures(tensor.statistics),
    }


def _figures(statistics: Statistics) -> dict[str, Any]:
    return {
        "max_abs_error": statistics.max_abs_error,
        "max_rel_error": statistics.max_rel_error,
        "max_ulps": statistics.max_ulps,
        "rmse": statistics.rmse,
        "cosine": statistics.cosine,
        "limit_used": statistics.limit_used,
        "limit_used_rms": statistics.limit_used_rms,
        "nan": statistics.nan,
        "inf": statistics.inf,
        "expected_nan": statistics.expected_nan,
        "expected_inf": statistics.expected_inf,
    }


def _diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "kind": diagnosis.kind,
        "nature": diagnosis.nature,
        "line": diagnosis.line,
        "headline": diagnosis.headline,
        "details": diagnosis.details,
        "experiment": diagnosis.experiment,
        "suspects": [_suspect(suspect) for suspect in diagnosis.suspects],
        "stage": diagnosis.stage,
        "tiles": diagnosis.tiles,
        "byte_offset": diagnosis.byte_offset,
        "worst": [_element(element) for element in diagnosis.worst],
        "wrong_by_core": diagnosis.pictures.by_core,
    }


def _suspect(suspect: Suspect) -> dict[str, Any]:
    return {"core": suspect.core, "reason": suspect.reason}


def _element(element: Element) -> dict[str, Any]:
    return {"index": element.index, "actual": element.actual, "expected": element.expected, "limit": element.limit}


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if hasattr(value, "item"):  # one of NumPy's numbers
        value = value.item()
    if isinstance(value, complex):
        return str(value).strip("()")
    return str(value) if isinstance(value, float) and not isfinite(value) else value
