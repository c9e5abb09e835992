"""From what a reference returned to what a dump is judged against. No value may change on the way."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.dtypes import check_holds, float_format, round_to, saturated
from npuverify.core.errors import InputError, choices
from npuverify.core.expected import Expected
from npuverify.core.layouts import check_layout
from npuverify.core.source import ArraySource, Deferred, Source
from npuverify.core.target import Answer, Selection, Target
from npuverify.core.tensor import Spec
from npuverify.operators.call import Indices
from npuverify.operators.interface import Inputs
from npuverify.run.generate.answers import Output

if TYPE_CHECKING:
    from npuverify.recording.record import Recording


def make_target(name: str, output: Output, answer: Answer, *, inputs: Inputs, saturates: bool) -> Target:
    spec = output.spec
    indices = output.indices
    check_layout(spec)
    _check_capacity(name, spec)
    expected = _checked(name, answer.expected)
    judged = expected.value if expected.defined is None else expected.value[expected.defined]
    if not (saturates and spec.type.can_saturate):
        check_holds(judged, spec.dtype, source="the reference", name=name)
    if spec.type.is_float and not float_format(spec.dtype).has_nan:  # a cast to such a type always saturates
        largest = float_format(spec.dtype).largest
        expected = replace(expected, value=expected.value.clip(-largest, largest))
    if saturates and spec.type.can_saturate and expected.bound is None:  # or rounding would lose what is to saturate
        expected = replace(expected, value=saturated(expected.value, spec.dtype))
    if indices:  # ties are judged by the values that they select, and never by how far apart two indices are
        expected = replace(expected, bound=None, alternatives=None)
    if name in inputs:
        _check_in_place(name, spec, inputs[name])
    if name in inputs and answer.method != "propagated":  # That bound knows its copies.
        expected = _exact_where_left_alone(expected, inputs[name])
    target = replace(
        Target.of(name, spec, expected),
        method=answer.method,
        fallback_reason=answer.fallback_reason,
        fault=answer.fault,
        unordered=_unordered_axis(name, output),
    )
    if answer.own is not None:
        target = replace(target, own=ArraySource(answer.own.reshape(spec.shape)))
    if expected.bound is not None:
        target = replace(target, pattern=answer.pattern if expected.value.shape == spec.shape else None)
    if target.bound is not None and answer.strict is not None:
        target = replace(
            target, strict_bound=Deferred(partial(_strict_bound, answer.strict, target.bound, spec.dtype), target.bound)
        )
    if name in inputs:
        target = replace(target, before=ArraySource(inputs[name]))
    if indices:
        target = replace(target, selects_from=_selection(name, spec, judged, indices, inputs))
    return target


def _checked(name: str, expected: Expected) -> Expected:
    """Make every part an array of the right shape."""
    value = np.asarray(expected.value)
    bound = _like(value, expected.bound, f"the bound of {name}")
    defined = _like(value, expected.defined, f"`defined` of {name}")
    if defined is not None and defined.dtype != bool:
        raise InputError(f"`defined` of {name} holds {defined.dtype.name}. Accepted: bools")
    if bound is None and (expected.rms or expected.any_nonfinite):
        raise InputError(f"the Expected for {name} sets rms or any_nonfinite, which need a bound. Give it a bound")
    alternatives = expected.alternatives and _checked_alternatives(name, expected.alternatives, value.size)
    return replace(expected, value=value, bound=bound, defined=defined, alternatives=alternatives)


def _like(value: np.ndarray, part: np.ndarray | None, what: str) -> np.ndarray | None:
    if part is None:
        return None
    try:
        return np.broadcast_to(part, value.shape)
    except ValueError:
        shapes = f"has shape {list(np.shape(part))}. Accepted: one that broadcasts to {list(value.shape)}"
        raise InputError(f"{what} {shapes}") from None


def _checked_alternatives(
    name: str, alternatives: tuple[np.ndarray, np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray]:
    index, values = map(np.asarray, alternatives)
    is_list = index.ndim == 1 and index.shape == values.shape
    if not is_list or (index.size and (index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= size)):
        raise InputError(
            f"cannot use the alternatives of {name}. Accepted: flat indices from 0 to {size - 1}, and as many values"
        )
    order = np.argsort(index, kind="stable")
    return index[order].astype(np.int64), values[order]


def _strict_bound(work_out: Callable[[], Expected], like: Source, dtype: str) -> Source:
    strict = work_out().stored(dtype).bound
    return ArraySource(np.zeros(like.shape, like.dtype) if strict is None else strict.reshape(like.shape))


def _unordered_axis(name: str, output: Output) -> int | None:
    rank = len(output.spec.shape)
    if output.unordered is not None and not -rank <= output.unordered < rank:
        raise InputError(f"output {name} is unordered along axis {output.unordered}, and has {rank} axes")
    return None if output.unordered is None else output.unordered % rank


def _check_capacity(name: str, spec: Spec) -> None:
    if spec.capacity is None:
        return
    if not spec.shape:
        raise InputError(f"output {name} has a capacity, but no axis. Accepted: a capacity for the first axis")
    if spec.shape[0] > spec.capacity:
        raise InputError(
            f"output {name} has {spec.shape[0]:,} rows on these inputs, and its capacity is {spec.capacity:,}. "
            "Accepted: a capacity that holds every row"
        )


def _check_in_place(name: str, spec: Spec, before: np.ndarray) -> None:
    if before.shape != spec.shape or before.dtype != spec.type.numpy:
        raise InputError(
            f"output {name} has the name of an input, so it is written in place. But it is {spec}, and the input is "
            f"{before.dtype.name} {list(before.shape)}. Accepted: the same dtype and shape, or another name"
        )


def _exact_where_left_alone(expected: Expected, before: np.ndarray) -> Expected:
    if expected.bound is None:
        return expected
    left_alone = expected.value == widened(before).reshape(expected.value.shape)
    return replace(expected, bound=np.where(left_alone, 0, expected.bound))


def _selection(name: str, spec: Spec, chosen: np.ndarray, indices: Indices, inputs: Inputs) -> Selection:
    what = f"the indices of output {name}"
    if indices.into not in inputs:
        raise InputError(f"{what} point into {indices.into!r}, which is no input. {choices(indices.into, inputs)}")
    shape = inputs[indices.into].shape
    if spec.type.kind not in ("int", "uint"):
        raise InputError(f"{what} are {spec.dtype}. Accepted: an integer dtype")
    if not -len(shape) <= indices.axis < len(shape):
        raise InputError(f"{what} run along axis {indices.axis} of {indices.into}, which has {len(shape)} axes")
    axis = indices.axis % len(shape)
    others = shape[:axis] + shape[axis + 1 :]
    keeps_axis = len(spec.shape) == len(shape) and spec.shape[:axis] + spec.shape[axis + 1 :] == others
    if not keeps_axis and spec.shape != others:
        raise InputError(
            f"{what} have shape {list(spec.shape)}. "
            f"Accepted: that of {indices.into}, {list(shape)}, with axis {axis} of any length or left out"
        )
    if chosen.size and not 0 <= chosen.min() <= chosen.max() < shape[axis]:
        raise InputError(
            f"{what} run from {chosen.min()} to {chosen.max()}. "
            f"Accepted: positions on axis {axis} of {indices.into}, from 0 to {shape[axis] - 1}"
        )
    return Selection(input=indices.into, values=ArraySource(inputs[indices.into]), axis=axis)


def with_copies(target: Target, golden: np.ndarray, recording: "Recording") -> Target:
    """Note which infinities and NaNs are mere copies. A chip saturates what it computes, and not what it moves.

    They are those that are left when every step that computes gives finite values. An input of another dtype
    needs a conversion, which saturates. A cast to a wider float and back needs none.
    """
    spec = target.spec
    if not spec.type.can_saturate or np.isfinite([golden.min(initial=0), golden.max(initial=0)]).all():
        return target
    from npuverify.recording.steps import MOVING_KINDS, CannotRecord, Graph, Step

    def keeps_bits(step: Step) -> bool:
        if step.kind == "input":
            return recording.inputs[step.name].dtype == spec.type.numpy
        if step.kind == "cast":
            return step.dtype in (spec.dtype, "float32", "float64")
        return step.kind in (*MOVING_KINDS, "constant") or step.name == "where"

    def saturating(step: Step, run: Callable[..., np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
        return run(*operands) if keeps_bits(step) else np.nan_to_num(run(*operands))

    try:
        moved = Graph([recording.results[target.name]]).replay(recording.inputs, saturating)[0].reshape(golden.shape)
    except CannotRecord:
        return target
    is_copy = (np.isinf(moved) & (moved == golden)) | (np.isnan(moved) & np.isnan(golden))
    if not is_copy.any():
        return target
    return replace(target, copies=ArraySource(round_to(np.where(is_copy, moved, 0), spec.dtype).reshape(spec.shape)))
