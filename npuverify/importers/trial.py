"""Generating a case once before it is written, to see that its golden is the one that its own tool would make.

That runs in a worker, so a crash or a hang of another tool's code costs only that case.
"""

import random
import resource
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import xxhash

from npuverify.bundle.model import Bundle, tolerance_on_platform
from npuverify.cases.inputs import make_inputs, seeded
from npuverify.cases.model import Case
from npuverify.cases.suite import load_case
from npuverify.comparison.elements import Comparison
from npuverify.comparison.tensor import compare_tensor
from npuverify.core import words
from npuverify.core.arrays import widened
from npuverify.core.errors import InputError
from npuverify.core.machine import physical_memory
from npuverify.core.source import ArraySource
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.importers import rewriting
from npuverify.importers.model import TOO_LARGE, Draft, StatedOutput
from npuverify.importers.writing import adapter_code, entry_of
from npuverify.operators.call import Call
from npuverify.operators.function.calling import call_function
from npuverify.operators.function.outputs import RecordedFunction, recorded_function
from npuverify.operators.interface import Inputs
from npuverify.operators.user_code import imports_of, wrap_user_errors
from npuverify.recording.record import own_results, results_agree
from npuverify.run.generate.build import build

CASE_NAME = "trial"
FAILS_ITSELF = "the source's own result fails this case"
MAX_REASON = 500  # characters
MEMORY_SHARE = 0.5  # of the machine's memory
NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Tried:
    """A case that is ready to be written."""

    draft: Draft  # as the executor has left it
    outputs: dict[str, Any]  # as the case file is to have them
    keeps_rule: bool  # whether the source's own result passes under the source's rule


def confined(function: Callable[[Draft, int | None], Result], draft: Draft, max_elements: int | None) -> Result:
    """Call `function` in a worker, which keeps the limits for good. Any error becomes an InputError with the reason."""
    _set_limits()
    try:
        with wrap_user_errors(draft.code_file) if draft.code_file else nullcontext():
            return function(draft, max_elements)
    except _UsesNetwork:
        raise InputError("the reference uses the network, so its result does not follow from the inputs") from None
    except Exception as error:
        raise InputError(_reason(error)[:MAX_REASON]) from None


def try_draft(draft: Draft, max_elements: int | None) -> Tried:
    """This writes to the current folder. Whatever it raises is the reason why the case cannot be imported."""
    case = _loaded(draft)
    if draft.prepare:
        draft = rewriting.settled(draft, case)
        case = _loaded(draft)
    inputs = make_inputs(case, {})
    if draft.tool == "ttk":
        draft = rewriting.with_ttk_spec(draft, case, inputs)
    recorded = _with_numbered_results(case, inputs)
    specs = list(recorded.specs.values())
    if max_elements is not None and max(spec.size for spec in specs) > max_elements:
        raise InputError(TOO_LARGE)
    stated = _stated_outputs(draft, specs)
    specs = [replace(spec, dtype=output.dtype or spec.dtype) for spec, output in zip(specs, stated)]
    outputs = outputs_entry(_named(stated, specs, draft, case))
    if draft.code_file:  # Its tool compares only what that code returns.
        draft = replace(draft, scratch=[name for name in recorded.recording.own_updates if name not in outputs])
    bundle = build(_loaded(draft, outputs), inputs)
    own = dict(zip(bundle.outputs, recorded.recording.own.values()))
    if not all(_passes(bundle, name, result, "bound") for name, result in own.items()):
        draft = replace(draft, remarks=[*draft.remarks, FAILS_ITSELF])
    are_exact = [_passes(bundle, name, result, "exact") for name, result in own.items()]
    if any(output.is_exact and not is_exact for output, is_exact in zip(draft.outputs, are_exact)):
        draft = replace(draft, outputs=[replace(output, is_exact=False) for output in draft.outputs])
    return Tried(draft=draft, outputs=outputs, keeps_rule=draft.rule is not None and all(are_exact))


def check_draft(draft: Draft) -> None:
    """Check what can be checked without running anything."""
    load_case(entry_of(replace(draft, op="numpy.copy", prepare=False), Path(), Path()))


def outputs_entry(outputs: list[StatedOutput]) -> dict[str, Any]:
    """The `outputs` of a case file. It is empty if it would say nothing."""
    names = ["out"] if len(outputs) == 1 else [f"out_{position}" for position in range(len(outputs))]
    entry = {}
    for name, output in zip(names, outputs):
        form = {"dtype": output.dtype, "indices": output.indices}
        entry[output.name or name] = {key: value for key, value in form.items() if value}
    return entry if list(entry) != names or any(entry.values()) else {}


def _loaded(draft: Draft, outputs: dict[str, Any] | None = None) -> Case:
    code = adapter_code([replace(draft, prepare=True)], Path())
    file = Path.cwd() / f"adapter_{xxhash.xxh3_64_hexdigest(code.encode())}.py"
    if code and not file.exists():
        file.write_text(code, encoding="utf-8")
    return load_case({"name": CASE_NAME, **entry_of(draft, file, Path()), "outputs": outputs or {}})


def _with_numbered_results(case: Case, inputs: Inputs) -> RecordedFunction:
    """Record the reference. Its results are numbered, since an input may have taken their default names."""
    arrays = case.arrays or case.operator.arrays

    def reference(call: Call, tensors: dict[str, Any]) -> dict[str, Any]:
        returned = call_function(case.operator.made_from, call, tensors, arrays=arrays)
        return {str(position): result for position, result in enumerate(rewriting.results_in(returned))}

    operator = replace(case.operator, reference=reference)
    with imports_of(operator.file):
        with seeded(1, arrays):
            recorded = recorded_function(operator, case.call, inputs, scratch=tuple(inputs), is_checked=False)
        with seeded(2, arrays), _other_seeds():
            again = own_results(recorded.function, inputs, arrays, recorded.recording.ran_as)
    first = recorded.recording.own
    if again.keys() != first.keys() or not all(map(results_agree, first.values(), again.values())):
        raise InputError("the reference draws random numbers or keeps state, so there is no one right answer")
    return recorded


@contextmanager
def _other_seeds() -> Iterator[None]:
    """A reference that sets a seed and then draws gives the same result twice, but from data that no kernel gets."""

    def shifted(seed_with: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None: seed_with(seed ^ 1 if isinstance(seed, int) else seed)

    seeders = [(random, "seed"), (np.random, "seed"), (np.random, "default_rng")]
    with ExitStack() as stack:
        if "torch" in sys.modules:
            torch = sys.modules["torch"]
            seeders += [(torch, "manual_seed"), (torch.random, "manual_seed")]
        for owner, name in seeders:
            stack.enter_context(patch.object(owner, name, shifted(getattr(owner, name))))
        yield


def _passes(bundle: Bundle, name: str, result: np.ndarray, rule: str) -> bool:
    tolerance = Tolerance(rule, saturate=tolerance_on_platform(bundle.case, name).saturate)
    comparison = Comparison(ArraySource(bundle.as_written(name, widened(result))), bundle.outputs[name], tolerance)
    return compare_tensor(comparison, with_caveats=False).failure is None


def _stated_outputs(draft: Draft, results: list[Spec]) -> list[StatedOutput]:
    """One output for each result. If the source gives only names, and another number of them, they are dropped."""
    if len(draft.outputs) != len(results):
        if any(output.dtype for output in draft.outputs):
            count = words.count(len(results), "result")
            raise InputError(f"the reference gives {count}, and the case has {len(draft.outputs)}")
        return [StatedOutput() for _ in results]
    for output, result in zip(draft.outputs, results):
        if output.size not in (None, result.size):
            raise InputError(f"the reference gives {result.size:,} elements for an output of {output.size:,}")
    return draft.outputs


def _named(outputs: list[StatedOutput], specs: list[Spec], draft: Draft, case: Case) -> list[StatedOutput]:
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


class _UsesNetwork(BaseException):
    """This is no Exception, which the reference might catch and answer with something made up."""


@cache
def _set_limits() -> None:
    sys.dont_write_bytecode = True  # It would land in the other tool's checkout.
    limit = int(MEMORY_SHARE * physical_memory())
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    sys.addaudithook(_refuse_network)


def _refuse_network(event: str, arguments: tuple[object, ...]) -> None:
    """Some goldens ask a server with a GPU. This finds them, and is no defence against code that means harm."""
    if event in NETWORK_EVENTS:
        raise _UsesNetwork


def _reason(error: Exception) -> str:
    """The first message, without the places in our scratch files that were put in front of it."""
    while isinstance(error.__context__, InputError):
        error = error.__context__
    if not isinstance(error, InputError):
        return f"the reference raises {type(error).__name__}: {error}"
    return str(error).removeprefix(f"case {CASE_NAME}: ").removeprefix("case: ")
