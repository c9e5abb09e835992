"""An entry under `inputs`: how that tensor is filled."""

from collections.abc import Iterable
from dataclasses import fields
from math import isfinite
from typing import Any

import numpy as np

from npuverify.cases.value import Settings, Value, check_keys
from npuverify.core.errors import choices
from npuverify.operators.distributions import DISTRIBUTIONS

IMPLIED_DISTRIBUTIONS = {"low": "uniform", "high": "uniform", "mean": "normal", "std": "normal", "value": "constant"}
MAY_BE_NONFINITE = ("constant", "uniform")


def parse_fill(value: Value, modes: Iterable[str] = ()) -> dict[str, Any]:
    """`modes` are the distributions that the operator adds for this tensor."""
    given = {"dist": value} if isinstance(value.data, str) else value.mapping()
    if not given:
        value.reject("{dist: NAME, ...}, {values: [...]} or {file: PATH}")
    return parse_fill_settings(given, modes, other_keys=["scratch"])


def parse_fill_settings(given: Settings, modes: Iterable[str] = (), other_keys: Iterable[str] = ()) -> dict[str, Any]:
    """Empty if nothing is said of the fill. `other_keys` may stand beside its own."""
    other_keys = list(other_keys)
    if "file" in given:
        check_keys(given, ["file", *other_keys])
        return {"file": given["file"].path()}
    if "values" in given:
        check_keys(given, ["values", *other_keys])
        return {"values": _parse_values(given["values"])}
    dist = _distribution(given, modes)
    if dist is None:
        check_keys(given, [*other_keys, "dist", "file", "values", *IMPLIED_DISTRIBUTIONS])
        return {}
    check_keys(given, [*other_keys, "dist", *_parameters_of(dist)])
    numbers = {name: given[name].number() for name in given if name in _parameters_of(dist) and name != "include"}
    for name, number in numbers.items():
        if dist not in MAY_BE_NONFINITE and not isfinite(number):
            given[name].reject("a finite number")
    if "include" in given:
        return {"dist": dist, **numbers, "include": [item.number() for item in given["include"].listed()]}
    if "include" in _parameters_of(dist) and "share" in given:
        given["share"].fail("is the share of the positions that `include` takes. Give `include` too, or leave it out")
    return {"dist": dist, **numbers}


def _distribution(given: Settings, modes: Iterable[str]) -> str | None:
    if "dist" not in given:
        return next((IMPLIED_DISTRIBUTIONS[key] for key in given if key in IMPLIED_DISTRIBUTIONS), None)
    dist = given["dist"].text()
    known = ["default", *DISTRIBUTIONS, *modes]
    if dist not in known:
        given["dist"].fail(f"unknown distribution {dist!r}. {choices(dist, known)}")
    return dist


def _parameters_of(dist: str) -> list[str]:
    if dist not in DISTRIBUTIONS:
        return []
    return [field.name for field in fields(DISTRIBUTIONS[dist]) if field.name != "default"]


def _parse_values(value: Value) -> Any:
    """A number, or nested lists of them."""
    if isinstance(value.data, bool):
        return value.data
    if hasattr(value.data, "tolist"):  # an array, in a case given as a dict
        return value.data.tolist()
    if not isinstance(value.data, list):
        return value.number()
    items = [_parse_values(item) for item in value.listed()]
    if len({np.shape(item) for item in items}) > 1:
        value.reject("a list of numbers, or of lists that are equally long")
    return items
