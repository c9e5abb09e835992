"""KernelBench's problems: a Python file with `Model`, `get_inputs` and `get_init_inputs` is one case."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from npuverify.cases.importers.adapters.kernelbench import PURPOSE, KernelBenchProblem, assigned_in
from npuverify.core.arrays import is_tensor
from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.importers.model import TOO_LARGE, Adapter, Draft, SourceCase, StatedOutput, dtype_named, tensor_entry
from npuverify.importers.reading import parse_module
from npuverify.importers.rewriting import results_in
from npuverify.operators.function.calling import attribute_as_data, positional_names
from npuverify.run.launchers.poison import intercepting_torch

PARTS = (rb"^class Model\b", rb"^def get_inputs\b", rb"^def get_init_inputs\b")
FILLS: dict[str, dict[str, Any]] = {"rand": {"low": 0, "high": 1}, "randn": {"mean": 0, "std": 1}}
FEW_GROUPS = 4

Sizes = dict[str, Any]


class _Outline(NamedTuple):
    """What a run without any data shows."""

    arguments: dict[str, Any]
    fills: dict[str, dict[str, Any]]  # of the tensors that are plain random numbers
    results: list[int]  # the number of elements of each
    weights: list[int]

    def excess(self, most: int) -> int:
        inputs = [value.numel() for value in self.arguments.values() if is_tensor(value)]
        return sum(size for size in [*inputs, *self.results, *self.weights] if size > most)


def is_problem(path: Path) -> bool:
    source = path.read_bytes()
    return all(re.search(part, source, re.MULTILINE) for part in PARTS)


def read_cases(path: Path) -> Iterator[SourceCase]:
    parse_module(path)
    if not is_problem(path):
        raise InputError("is no problem of KernelBench. Accepted: a file with Model, get_inputs and get_init_inputs")
    adapter = Adapter(
        module="kernelbench", class_name="KernelBenchProblem", name="model", file=path.resolve(), settings={}
    )
    draft = partial(Draft, op=adapter, arrays="torch", inputs={}, attrs={}, rule_name="KernelBench's")
    yield SourceCase(id="model", shapes=list, draft=draft)


def described(draft: Draft, max_elements: int | None) -> Draft:
    """Add what only the problem's code can tell. `get_inputs` becomes `prepare` unless a case can state its values."""
    assert isinstance(draft.op, Adapter)
    sizes = {} if max_elements is None else _reduced(draft.op.file, max_elements)
    outline = _outline(draft.op.file, sizes)
    tensors = {name: value for name, value in outline.arguments.items() if is_tensor(value)}
    dtypes = {name: dtype_named(str(tensor.dtype).removeprefix("torch.")) for name, tensor in tensors.items()}
    fills = outline.fills if outline.fills.keys() == tensors.keys() else {}
    return replace(
        draft,
        op=replace(draft.op, settings={"inputs": list(outline.arguments), "sizes": sizes}),
        inputs={name: tensor_entry(list(tensors[name].shape), dtypes[name], fills.get(name, {})) for name in tensors},
        attrs={name: attribute_as_data(value) for name, value in outline.arguments.items() if name not in tensors},
        prepare=not fills,
        outputs=[StatedOutput(size=size) for size in outline.results],
        note=", ".join(f"{name} = {size}" for name, size in sizes.items()),
        remarks=["made smaller than the problem"] if sizes else [],
    )


def _outline(file: Path, sizes: Sizes) -> _Outline:
    torch = import_torch(PURPOSE)
    problem = KernelBenchProblem(file, sizes=sizes)
    drawn: list[tuple[Any, dict[str, Any]]] = []

    def note_draws(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        drawn.extend((result, fill) for name, fill in FILLS.items() if function is getattr(torch, name))
        return result

    with problem.code.running(), torch.device("meta"), torch.no_grad():
        with intercepting_torch(note_draws):
            given = problem.code.module.get_inputs()
        model = problem.built(problem.code.module.Model)
        arguments = dict(zip(positional_names(model, len(given)), given))
        unchanged = {id(tensor): fill for tensor, fill in drawn if not tensor._version}
        fills = {name: unchanged.pop(id(value)) for name, value in arguments.items() if id(value) in unchanged}
        results = results_in(model(*given))
    weights = [weight.numel() for weight in model.state_dict().values()]
    return _Outline(arguments, fills, [result.numel() for result in results], weights)


def _reduced(file: Path, most: int) -> Sizes:
    """The largest size that helps is halved, until every input, weight and result is small enough."""
    if not _outline(file, {}).excess(most):
        return {}
    stated = _stated_sizes(file)
    sizes = _with_few_groups(file, stated)
    while excess := _excess(file, sizes, most):
        smaller = next((each for each in _smaller(sizes) if _excess(file, each, most) < excess), None)
        if smaller is None:
            raise InputError(TOO_LARGE)
        sizes = smaller
    return {name: size for name, size in sizes.items() if size != stated[name]}


def _excess(file: Path, sizes: Sizes, most: int) -> float:
    try:
        return _outline(file, sizes).excess(most)
    except Exception:  # The model may refuse these sizes in any way.
        return inf


def _with_few_groups(file: Path, sizes: Sizes) -> Sizes:
    """Otherwise a group could be left with one element, whose norm is zero whatever the input.

    A number of groups is known by this: the model refuses one more, and half as many make no tensor smaller.
    """
    for name in sizes:
        while isinstance(count := sizes[name], int) and count > FEW_GROUPS:
            fewer = sizes | {name: count // 2}
            is_a_divisor = _excess(file, sizes | {name: count + 1}, 0) == inf
            if not (is_a_divisor and _excess(file, sizes, 0) <= _excess(file, fewer, 0) < inf):
                break
            sizes = fewer
    return sizes


def _smaller(sizes: Sizes) -> Iterator[Sizes]:
    """Equal extents are halved one by one, and then together, since the model may need them equal."""
    for extent in sorted({extent for size in sizes.values() for extent in _extents(size)}, reverse=True):
        halved = {name: _halved(size, extent) for name, size in sizes.items() if extent in _extents(size)}
        yield from (sizes | {name: size} for name, size in halved.items())
        if len(halved) > 1:
            yield sizes | halved


def _stated_sizes(file: Path) -> Sizes:
    """The global variables that hold whole numbers, and are not worked out from others."""
    values = vars(KernelBenchProblem(file).code.module)
    sizes: Sizes = {}
    for statement in parse_module(file).body:
        names = assigned_in(statement)
        if len(names) == sum(isinstance(node, ast.Name) for node in ast.walk(statement)):
            sizes |= {name: values[name] for name in names if _extents(values[name])}
    return sizes


def _extents(size: Any) -> list[int]:
    extents = list(size) if isinstance(size, list | tuple) else [size]
    return extents if all(type(extent) is int for extent in extents) else []


def _halved(size: Any, extent: int) -> Any:
    if isinstance(size, int):
        return (size + 1) // 2 if size == extent else size
    return type(size)(_halved(each, extent) for each in size)
