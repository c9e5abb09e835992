"""The name of a case, which is also that of its bundle's folder."""

import re
from typing import Any

import xxhash

from npuverify.cases.model import Case

MAX_NAME_BYTES = 200  # most file systems take 255, and a draft folder's name adds to it
UNFIT_FOR_A_NAME = re.compile(r"[^\w.+-]+")


def default_name(case: Case, suffix: str = "") -> str:
    parts = _function_parts(case) if case.operator.is_function else _class_parts(case)
    name = "_".join([case.operator.name, case.dtype, *parts]) + suffix
    raw = name.encode()
    if len(raw) > MAX_NAME_BYTES:
        return f"{raw[: MAX_NAME_BYTES // 2].decode(errors='ignore')}_{xxhash.xxh3_64_hexdigest(raw)}"
    return name


def stated_shape(case: Case) -> dict[str, Any]:
    """Optional keys that have their default value are left out."""
    defaults = {name: key.example for name, key in case.operator.keys.items() if key.optional}
    return {name: value for name, value in case.shape.items() if name not in defaults or value != defaults[name]}


def label(value: Any) -> str:
    """Write a value as part of a name: [[7, 9], [4, 5]] is 7x9-4x5."""
    if not isinstance(value, list | tuple):
        return UNFIT_FOR_A_NAME.sub("-", str(value).lower())
    separator = "-" if value and isinstance(value[0], list) else "x"
    return separator.join(map(label, value))


def _class_parts(case: Case) -> list[str]:
    shape = [label(value) for value in stated_shape(case).values()]
    return [*shape, *(f"{key}{value}" for key, value in case.tiling.items())]


def _function_parts(case: Case) -> list[str]:
    shapes = [label(list(spec.shape)) or "scalar" for spec in case.input_specs.values()]
    sizes = [label(value) for value in case.shape.values()] or list(dict.fromkeys(shapes))
    return [*sizes, *(f"{key}{label(value)}" for key, value in case.attrs.items())]
