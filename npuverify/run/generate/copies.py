"""Which infinities and NaNs of a result are mere copies. A chip saturates what it computes, and not what it moves."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from npuverify.core.dtypes import round_to
from npuverify.core.source import ArraySource
from npuverify.core.target import Target

if TYPE_CHECKING:
    from npuverify.recording.record import Recording


def with_copies(target: Target, golden: np.ndarray, recording: "Recording") -> Target:
    """They are those that are left when every step that computes gives finite values.

    An input of another dtype needs a conversion, which saturates. A cast to a wider float and back needs none.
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
