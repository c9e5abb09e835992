"""What `inspect` says of a bundle or a dump."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npuverify.core import words
from npuverify.dumps import msprobe
from npuverify.explore.contents import Contents, TensorSummary
from npuverify.report.terminal import Line, columns

COLUMNS = ["name", "dtype", "shape", "layout", "min", "max", "nan", "inf", "note"]


def contents_json(path: Path, contents: Contents) -> dict[str, Any]:
    """This reads every tensor."""
    return {
        "path": str(path),
        "description": _description(contents),
        "tensors": [_tensor_json(tensor) for tensor in contents.tensors],
        "bounds": _bounds_json(contents),
        "tiling": contents.tiling,
    }


def contents_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    yield [(f"{report['path']}: {report['description']}", "bold")]
    rows = [[_cell(tensor.get(column, "")) for column in COLUMNS] for tensor in report["tensors"]]
    yield from columns([COLUMNS, *rows], indent=2)
    for name, bound in report["bounds"].items():
        reason = f", because {bound['fallback_reason']}" if bound["fallback_reason"] else ""
        yield [(f"  The bound of {name} is {bound['method']}{reason}.", "")]
    if report["tiling"]:
        fields = [[name, _cell(value)] for name, value in report["tiling"].items()]
        yield from columns([["field", "value"], *fields], indent=2)


def listing_json(path: Path) -> dict[str, Any]:
    """List the calls in a dump of msprobe. No tensor is read, since there may be hundreds of gigabytes."""

    def forms(part: Any) -> list[str]:
        return [f"{tensor.dtype}{list(tensor.shape)}" for tensor in msprobe.recorded_tensors(part)]

    processes = msprobe.processes_in(path)
    calls = []
    for process in processes:
        for name, span in process.index():
            record = process.record(span)
            inputs = forms([record.args, record.kwargs, record.parameters])
            calls.append({"name": process.prefix + name, "inputs": inputs, "outputs": forms(record.output)})
    task, level = processes[0].setting("task"), processes[0].setting("level")
    description = f"a dump of msprobe with task {task} and level {level}: {words.count(len(calls), 'call')}"
    return {"path": str(path), "description": description, "tensors": [], "calls": calls}


def listing_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    yield [(f"{report['path']}: {report['description']}", "bold")]
    for call in report["calls"]:
        yield [(f"  {call['name']}", ""), (f"  {' '.join(call['inputs'])} -> {' '.join(call['outputs'])}", "dim")]


def _description(contents: Contents) -> str:
    bundle = contents.bundle
    if bundle is None:
        return contents.file_format or "a folder of dumps"
    key = f", tiling key {bundle.plan.tiling_key}" if bundle.plan and not bundle.plan.is_from_split else ""
    return f"bundle {bundle.name} of {bundle.operator}, {bundle.case.dtype}{key}; checksums verified"


def _bounds_json(contents: Contents) -> dict[str, Any]:
    targets = contents.bundle.outputs if contents.bundle else {}
    return {
        name: {"method": target.method, "fallback_reason": target.fallback_reason}
        for name, target in targets.items()
        if target.bound is not None
    }


def _tensor_json(tensor: TensorSummary) -> dict[str, Any]:
    if tensor.refusal:
        return {"name": tensor.name, "note": tensor.refusal}
    facts: dict[str, Any] = {
        "name": tensor.name,
        "dtype": tensor.dtype or tensor.data.dtype.name,
        "shape": list(tensor.data.shape),
        "layout": tensor.layout,
    }
    if tensor.dtype is None:
        facts["note"] = "untyped bytes; --dtype and --shape say what they are"
    elif tensor.data.size:
        found = tensor.value_range()
        facts |= {"min": found.least, "max": found.most, "nan": found.nan, "inf": found.inf}
    return facts


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
