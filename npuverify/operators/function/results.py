"""Giving names to what a function returns, or changes in place. A reference and a kernel are held to the same."""

from collections.abc import Container, Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from npuverify.core import words
from npuverify.core.arrays import have_same_values
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.operators.call import Call
from npuverify.operators.function.calling import member_names

if TYPE_CHECKING:
    from npuverify.recording.steps import Graph, Step

DEFAULT_NAME = "out"

Tensors = Mapping[str, np.ndarray]


def declared_names(call: Call) -> list[str]:
    """Return the names under `outputs`. A list that is changed in place stands for its members."""
    names = []
    for name in call.outputs:
        form = call.arguments.get(name)
        names += member_names(name, len(form)) if isinstance(form, tuple) else [name]
    return names


def named_results(returned: Any, names: Sequence[str], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Put every result under its output's name. With no `names` they get default ones.

    `tensors` are the arguments after the call. An output in place that is not returned is taken from there.
    """
    if isinstance(returned, Mapping):
        results = flattened(returned)
        return _with_changed_arguments(results, names, tensors) if names else results
    parts = _parts(returned)
    if not names:
        return _with_default_names(returned, tensors)
    returned_names = [name for name in names if name not in tensors]
    for wanted in (names, returned_names):
        matched = _matched(returned, wanted)
        if matched is not None:
            return _in_order(names, matched, tensors)
    count = words.count(len(leaves_of(parts)), "result")
    raise InputError(f"the function returned {count}, and the outputs are {', '.join(names)}. Accepted: one for each")


def declared_as(name: str, declared: Container[str]) -> str | None:
    """Return the name under which an output is declared: its own, or that of the list that it is in."""
    if name in declared:
        return name
    whole_list, _, index = name.rpartition("_")
    return whole_list if whole_list in declared and index.isdecimal() else None


def flattened(results: Mapping[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, result in results.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"the function returned a result called {name!r}. Accepted: a plain name, such as y")
        leaves = leaves_of([result])
        is_list = isinstance(result, list | tuple)
        for member, leaf in zip(member_names(name, len(leaves)) if is_list else [name], leaves):
            if member in flat:
                raise InputError(f"the function returned two results that are called {member}. Rename one of them")
            flat[member] = leaf
    return flat


def leaves_of(parts: Sequence[Any]) -> list[Any]:
    """Return the tensors and numbers in nested lists. None is an optional result that is absent."""
    leaves = []
    for part in parts:
        if isinstance(part, list | tuple):
            leaves += leaves_of(part)
        elif isinstance(part, Number | Expected) or hasattr(part, "shape"):
            leaves.append(part)
        elif part is not None:
            raise InputError(
                f"the function returned a {type(part).__name__}. "
                "Accepted: a tensor or a number, or a tuple, list or dict of them"
            )
    return leaves


def check_results_agree(results: Tensors, changed: Tensors) -> None:
    """A result with the name of an input stands for that input after the call. There cannot be two of those."""
    for name in results.keys() & changed.keys():
        if not have_same_values(results[name], changed[name]):
            raise InputError(
                f"the function changes {name} in place, but the result that it returns for output {name} has other "
                f"values. Accepted: the same values, or another name for that result, before {name} under `outputs`"
            )


def is_scratch_arithmetic(update: "Step", name: str, results: "Graph") -> bool:
    """Tell whether the update only prepares the input for the results, as `q *= scale` does.

    It does more if it brings in another tensor of the same size, as `residual += x` and the update of a state do.
    """
    from npuverify.recording.steps import reachable

    steps = reachable([update], lambda step: [one for one in step.operands if one.size >= update.size])
    is_arithmetic = all(step.kind in ("elementwise", "cast", "view", "input", "constant") for step in steps)
    inputs = {step.name for step in steps if step.kind == "input"}
    has_own_values = all(any(one.size >= step.size for one in step.operands) for step in steps if step.operands)
    return update.type.is_float and is_arithmetic and has_own_values and inputs == {name} and update in results.steps


def _matched(returned: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """There may be a name for each tensor, or for each part (which may be a list), or one for a whole list."""
    parts = _parts(returned)
    leaves = leaves_of(parts)
    if len(leaves) == len(names):
        return dict(zip(names, leaves))
    if len(parts) == len(names):
        return flattened(dict(zip(names, parts)))
    if len(names) == 1 and isinstance(returned, list):
        return flattened({names[0]: returned})
    return None


def _in_order(names: Sequence[str], results: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    members: dict[str, dict[str, Any]] = {name: {} for name in names}
    for found, result in results.items():
        members[declared_as(found, members) or ""][found] = result
    ordered: dict[str, Any] = {}
    for name in names:
        ordered |= members[name] or ({name: tensors[name]} if name in tensors else {})
    return ordered


def _with_changed_arguments(
    results: dict[str, Any], names: Sequence[str], tensors: Mapping[str, Any]
) -> dict[str, Any]:
    found = {declared_as(name, names) for name in results}
    if None in found or any(name not in found and name not in tensors for name in names):
        raise InputError(f"the function returned {', '.join(results)}. Accepted: the outputs {', '.join(names)}")
    return _in_order(names, results, tensors)


def _with_default_names(returned: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    results = flattened({DEFAULT_NAME: returned})
    for name in results:
        if name in tensors:
            raise InputError(
                f"the result's default name, {name}, is also an input's. Name the result under `outputs`: "
                f"call it {name} if the kernel writes it in place, and anything else if not"
            )
    return results


def _parts(returned: Any) -> list[Any]:
    parts = returned if isinstance(returned, list | tuple) else [returned]
    return [part for part in parts if part is not None]
