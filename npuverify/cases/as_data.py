"""A function's inputs and outputs as a case file has them, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from npuverify.operators.call import Argument, Indices, OutputForm, TensorForm
from npuverify.operators.function.calling import member_names

Fills = Mapping[str, Mapping[str, Any]]

FORM_KEYS = ("shape", "dtype", "layout")


def store_inputs(arguments: Mapping[str, Argument], fills: Fills, scratch: Iterable[str]) -> dict[str, Any]:
    """An `Operator` subclass declares its own tensors, so its case holds the fills alone."""
    fills = {**fills, **{name: {**fills.get(name, {}), "scratch": True} for name in scratch}}
    if not arguments:
        return dict(fills)
    inputs: dict[str, Any] = {}
    for name, form in arguments.items():
        if isinstance(form, tuple):
            members = zip(member_names(name, len(form)), form)
            inputs[name] = [_store_tensor(member, fills.get(member_name, {})) for member_name, member in members]
        else:
            inputs[name] = None if form is None else _store_tensor(form, fills.get(name, {}))
    return inputs


def restore_inputs(inputs: Mapping[str, Any]) -> tuple[dict[str, Argument], Fills, tuple[str, ...]]:
    arguments: dict[str, Argument] = {}
    entries: dict[str, Any] = {}
    for name, entry in inputs.items():
        if entry is None:
            arguments[name] = None
        elif isinstance(entry, list):
            arguments[name] = tuple(map(_restore_tensor, entry))
            entries |= dict(zip(member_names(name, len(entry)), entry))
        else:
            entries[name] = entry
            if "shape" in entry:
                arguments[name] = _restore_tensor(entry)
    fills = {name: {key: entry[key] for key in entry if key not in FORM_KEYS} for name, entry in entries.items()}
    scratch = tuple(name for name, fill in fills.items() if fill.pop("scratch", False))
    return arguments, {name: fill for name, fill in fills.items() if fill}, scratch


def store_output(form: OutputForm) -> dict[str, Any]:
    entry = {
        "dtype": form.dtype,
        "layout": None if form.layout == "ND" else form.layout,
        "capacity": form.capacity,
        "indices": {"into": form.indices.into, "axis": form.indices.axis} if form.indices else None,
        "unordered": form.unordered,
    }
    return {key: value for key, value in entry.items() if value is not None}


def restore_output(entry: Mapping[str, Any]) -> OutputForm:
    return OutputForm(
        dtype=entry.get("dtype"),
        layout=entry.get("layout", "ND"),
        capacity=entry.get("capacity"),
        indices=Indices(**entry["indices"]) if "indices" in entry else None,
        unordered=entry.get("unordered"),
    )


def _store_tensor(form: TensorForm, fill: Mapping[str, Any]) -> dict[str, Any]:
    entry = {"shape": list(form.shape), "dtype": form.dtype, "layout": None if form.layout == "ND" else form.layout}
    return {key: value for key, value in entry.items() if value is not None} | dict(fill)


def _restore_tensor(entry: Mapping[str, Any]) -> TensorForm:
    return TensorForm(shape=tuple(entry["shape"]), dtype=entry.get("dtype"), layout=entry.get("layout", "ND"))
