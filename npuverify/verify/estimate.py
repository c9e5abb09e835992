"""A bound for an operator that declares none, found by watching how its reference responds."""

from collections.abc import Callable, Mapping

import numpy as np

from npuverify.base.dtypes import FLOATS, round_to
from npuverify.base.random import Stream
from npuverify.verify.bounds import Expected, rounding

Tensors = Mapping[str, np.ndarray]
Evaluate = Callable[[Tensors], Tensors]

TRIALS = 12
PROBES = 2  # per input
MARGIN = 8  # twice the factor of `random_sum`, because twelve trials can underrate a spread
NOISE_MARGIN = 4


def estimate(evaluate: Evaluate, inputs: Tensors, dtypes: Mapping[str, str], accumulator: str) -> dict[str, Expected]:
    """Bounds for the results named in `dtypes`. `evaluate` must compute in the precision of its inputs.

    The response to noise of a few ulps gives the size of the terms behind each element. Evaluating the same inputs
    in float32 adds what only the formula's own intermediates lose, such as the cancellation in 1 + tanh(x).
    """
    exact = evaluate(inputs)
    spread, noise = ({name: np.zeros(exact[name].shape) for name in dtypes} for _ in range(2))
    step = 16 * FLOATS["float32"].unit
    for trial in range(TRIALS):
        narrow = _cast(_perturbed(inputs, step, trial), "float32")
        wide, working = evaluate(_cast(narrow, "float64")), evaluate(narrow)
        for name in dtypes:
            spread[name] += _finite(wide[name] - exact[name]) ** 2
            noise[name] = np.maximum(noise[name], np.abs(_finite(working[name] - wide[name])))
    scale = FLOATS[accumulator].unit / FLOATS["float32"].unit
    floors = {name: NOISE_MARGIN * scale * noise[name] for name in dtypes}
    return _bounded(exact, spread, step, _terms(evaluate, inputs, exact), floors, dtypes, accumulator)


def estimate_narrow(
    evaluate: Evaluate, inputs: Tensors, dtypes: Mapping[str, str], accumulator: str
) -> dict[str, Expected]:
    """The same for an emulation, which takes inputs in the kernel's dtype only and whose own result is rounded."""
    exact, step = evaluate(inputs), 2.0**-6
    spread = {name: np.zeros(exact[name].shape) for name in dtypes}
    for trial in range(TRIALS):
        moved = evaluate(_perturbed(inputs, step, trial))
        for name in dtypes:
            spread[name] += _finite(moved[name] - exact[name]) ** 2
    floors = {name: rounding(np.abs(_finite(exact[name])), dtype) for name, dtype in dtypes.items()}
    return _bounded(exact, spread, step, _terms(evaluate, inputs, exact), floors, dtypes, accumulator)


def _bounded(
    exact: Tensors,
    spread: Tensors,
    step: float,
    terms: Mapping[str, float],
    floors: Tensors,
    dtypes: Mapping[str, str],
    accumulator: str,
) -> dict[str, Expected]:
    found = {}
    for name, dtype in dtypes.items():
        magnitude = np.abs(_finite(exact[name]))
        size = np.sqrt(spread[name] / TRIALS) / step + magnitude
        bound = MARGIN * FLOATS[accumulator].unit * np.sqrt(terms[name]) * size + floors[name]
        found[name] = Expected(exact[name], bound + rounding(magnitude + bound, dtype), estimated=True)
    return found


def _terms(evaluate: Evaluate, inputs: Tensors, exact: Tensors) -> dict[str, float]:
    """How many input elements feed one result: the results that one element moves, times the ratio of sizes."""
    terms = dict.fromkeys(exact, 1.0)
    for source, values in _floats(inputs).items():
        for position in Stream(0, source).integers(PROBES, 0, values.size):
            probe = values.copy()
            probe.flat[position] = float(probe.flat[position]) * 1.25 + 0.25
            for name, moved in evaluate({**inputs, source: probe}).items():
                reached = np.count_nonzero(_finite(moved - exact[name]))
                terms[name] = max(terms[name], reached * values.size / max(1, moved.size))
    return terms


def _perturbed(inputs: Tensors, step: float, trial: int) -> Tensors:
    moved = {
        name: round_to(
            values * (1 + step * Stream(trial, name).normal(values.size).astype(float)).reshape(values.shape),
            values.dtype.name,
        )
        for name, values in _floats(inputs).items()
    }
    return {**inputs, **moved}


def _cast(inputs: Tensors, dtype: str) -> Tensors:
    return {**inputs, **{name: round_to(values, dtype) for name, values in _floats(inputs).items()}}


def _floats(inputs: Tensors) -> Tensors:
    return {name: values for name, values in inputs.items() if values.dtype.name in FLOATS and values.size}


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.asarray(values, np.float64), posinf=0, neginf=0)
