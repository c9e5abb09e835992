"""A draft as an entry of a case file, and its adapter as Python."""

import keyword
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xxhash

from npuverify.core.dtypes import dtype_of
from npuverify.importers.model import Adapter, Argument, Draft
from npuverify.operators.function.calling import member_names
from npuverify.operators.function.record import DEFAULT_DTYPE
from npuverify.operators.user_code.paths import relative_to

ADAPTERS = "npuverify.cases.importers.adapters"


def entry_of(draft: Draft, adapter_file: Path, folder: Path) -> dict[str, Any]:
    """For a case file in `folder`."""
    dtypes = [tensor["dtype"] for tensor in draft.tensors]
    floats = [dtype for dtype in dtypes if dtype_of(dtype).is_float]
    dtype = [*floats, *dtypes, DEFAULT_DTYPE][0]
    op = f"{adapter_file}:{object_name(draft.op)}" if isinstance(draft.op, Adapter) else draft.op
    op = relative_to(op, folder)
    entry = {
        "op": op,
        "prepare": draft.prepare and f"{op}_prepare",
        "arrays": draft.arrays,
        "platform": draft.platform,
        "dtype": dtype,
        "inputs": {name: _input(name, argument, dtype, draft.scratch) for name, argument in draft.inputs.items()},
        "attrs": draft.attrs,
        "tags": draft.tags,
    }
    return {key: value for key, value in entry.items() if value}


def _input(name: str, argument: Argument, dtype: str, scratch: Sequence[str]) -> Any:
    if isinstance(argument, list):
        return [_input(*member, dtype, scratch) for member in zip(member_names(name, len(argument)), argument)]
    if argument is None:
        return None
    entry = {key: value for key, value in argument.items() if (key, value) != ("dtype", dtype)}
    return entry | {"scratch": True} if name in scratch else entry


def object_name(adapter: Adapter) -> str:
    """Adapters of one name may differ in their settings."""
    name = re.sub(r"\W", "_", adapter.name, flags=re.ASCII)
    settings = [value for value in adapter.settings.values() if not isinstance(value, Path)]
    name = f"{name}_{xxhash.xxh32_hexdigest(repr(settings).encode())[:4]}"
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"op_{name}"


def adapter_code(drafts: Sequence[Draft], folder: Path) -> str:
    """For a Python file in `folder`. Empty if no draft needs one."""
    definitions: dict[str, str] = {}
    imports = set()
    for draft in drafts:
        if not isinstance(draft.op, Adapter):
            continue
        name = object_name(draft.op)
        imports.add(f"from {ADAPTERS}.{draft.op.module} import {draft.op.class_name}")
        arguments = [_as_code(draft.op.file, folder)]
        arguments += [f"{key}={_as_code(value, folder)}" for key, value in draft.op.settings.items()]
        definitions[name] = f"{name} = {draft.op.class_name}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
        if draft.prepare:
            definitions[f"{name}_prepare"] = f"{name}_prepare = {name}.prepare"
    if not definitions:
        return ""
    head = ["from pathlib import Path", "", *sorted(imports), "", "HERE = Path(__file__).parent", ""]
    return "\n".join([*head, *definitions.values(), ""])


def _as_code(value: Any, folder: Path) -> str:
    return f"HERE / {os.path.relpath(value, folder.resolve())!r}" if isinstance(value, Path) else repr(value)
