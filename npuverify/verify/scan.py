"""One pass over a comparison: the verdict and the statistics."""

from collections import Counter
from dataclasses import dataclass
from math import sqrt

import numpy as np

from npuverify.base.dtypes import FLOATS
from npuverify.base.threads import thread_map
from npuverify.verify.comparison import Comparison, Examined
from npuverify.verify.rules import Totals
from npuverify.verify.verdict import Element, Statistics

TINY = 2.0**-100  # stands in for a limit of zero when dividing


@dataclass(frozen=True)
class Scan:
    failure: str  # empty if the tensor passes
    totals: Totals
    statistics: Statistics
    worst: Element
    wrong_by_chunk: list[int]
    undefined: int
    off_from_zero: int  # how many elements an all-zero dump would get wrong, at least


@dataclass(frozen=True)
class _Part:
    sums: dict[str, float]
    maxima: dict[str, float]
    rule_totals: tuple[dict[str, float], dict[str, float]]
    largest_error: tuple[float, float]  # with the expected value there
    worst: tuple[tuple[bool, float, float], int, float, float, float]  # rank, flat index, actual, expected, limit


def scan(comparison: Comparison) -> Scan:
    parts = thread_map(
        lambda span: _summarise(comparison, span), comparison.chunks(), f"comparing {comparison.target.name}"
    )
    sums, maxima = _merged([(part.sums, part.maxima) for part in parts])
    spec, finite = comparison.target.spec, int(comparison.target.spec.size - sums["special"])
    totals = Totals(
        spec.size,
        finite,
        int(sums["wrong"]),
        int(sums["special wrong"]),
        *max((part.largest_error for part in parts), key=lambda pair: pair[0]),
        sums["used"],
        *_merged([part.rule_totals for part in parts]),
    )
    norms = sqrt(sums["actual"]) * sqrt(sums["expected"])
    statistics = Statistics(
        max_abs_error=totals.max_error,
        max_rel_error=maxima["relative"],
        max_ulps=maxima["ulps"],
        rmse=sqrt(sums["error"] / max(1, finite)),
        cosine=max(-1, min(1, (sums["actual"] + sums["expected"] - sums["error"]) / (2 * norms))) if norms else None,
        limit_used=maxima["used"],
        limit_used_rms=sqrt(sums["used"] / max(1, finite)),
        **{name: int(sums[name]) for name in ("nan", "inf", "expected_nan", "expected_inf")},
    )
    _, flat, *values = max((part.worst for part in parts), key=lambda worst: worst[0])
    worst = Element(coordinates(comparison, flat), *values)
    by_chunk = [int(part.sums["wrong"]) for part in parts]
    return Scan(
        comparison.rule.failure(totals),
        totals,
        statistics,
        worst,
        by_chunk,
        int(sums["undefined"]),
        int(sums["off zero"]),
    )


def coordinates(comparison: Comparison, flat: int) -> tuple[int, ...]:
    target = comparison.target
    if target.runs is not None:
        return (int(target.positions(np.array([flat]))[0]),)
    return tuple(map(int, np.unravel_index(flat, target.spec.shape)))


def _summarise(comparison: Comparison, span: slice) -> _Part:
    seen = comparison.examine(span)
    actual, expected, error = seen.finite[:3]
    magnitude, wrong = np.abs(expected), np.count_nonzero(seen.wrong)
    sums = {"wrong": wrong, "undefined": seen.undefined, "off zero": np.count_nonzero(magnitude > seen.limit)}
    used = np.maximum(seen.limit, TINY)
    np.divide(error, used, out=used)
    largest, worst = int(error.argmax()), int(used.argmax())
    maxima = {"used": float(used[worst]), "relative": 0.0, "ulps": 0.0}
    sums |= {
        "actual": _squares(actual),
        "expected": _squares(expected),
        "error": _squares(error),
        "used": _squares(used),
    }
    if error[largest]:
        maxima |= _relative_errors(error, magnitude, comparison.dtype)
    rank = maxima["used"]
    if wrong and (rank > 1e20 or not seen.wrong[worst]):  # limits of zero: the largest error is the worst
        worst = int(np.where(seen.wrong, error, -1).argmax())
    if seen.special is not None:
        sums |= _special_counts(seen)
        if sums["special wrong"]:
            worst, rank = int((seen.wrong & seen.special).argmax()), np.inf
    values = (float(array[worst]) for array in (seen.actual, seen.expected, seen.limit))
    return _Part(
        sums,  # type: ignore[arg-type]
        maxima,
        comparison.rule.tally(seen.finite, seen.wrong),
        (float(error[largest]), float(expected[largest])),
        ((wrong > 0, rank, float(error[worst])), span.start + worst, *values),  # type: ignore[arg-type]
    )


def _relative_errors(error: np.ndarray, magnitude: np.ndarray, dtype: str) -> dict[str, float]:
    """The largest error over the expected value where that is not zero, and over its ulp. Spoils `magnitude`."""
    relative = error / magnitude
    largest = float(relative.max())
    maxima = {"relative": largest if np.isfinite(largest) else float(relative.max(where=magnitude > 0, initial=0))}
    if dtype not in FLOATS:
        return maxima | {"ulps": float(error.max())}
    binade = magnitude.view(f"u{magnitude.itemsize}")
    binade &= np.array(np.inf, magnitude.dtype).view(binade.dtype)
    np.maximum(magnitude, FLOATS[dtype].smallest_normal, out=magnitude)
    return maxima | {
        "ulps": float(np.divide(error, magnitude, out=relative).max()) * 2.0 ** FLOATS[dtype].fraction_bits
    }


def _special_counts(seen: Examined) -> dict[str, int]:
    masks = {
        "special": seen.special,
        "special wrong": seen.wrong & seen.special,
        "nan": np.isnan(seen.actual),
        "inf": np.isinf(seen.actual),
        "expected_nan": np.isnan(seen.expected),
        "expected_inf": np.isinf(seen.expected),
    }
    return {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}  # type: ignore[arg-type]


def _squares(values: np.ndarray) -> float:
    """In float32 where that neither overflows nor underflows."""
    total = float(np.dot(values, values))
    return total if 1e-20 < total < 1e30 or not values.any() else float(np.sum(values.astype(np.float64) ** 2))


def _merged(parts: list[tuple[dict[str, float], dict[str, float]]]) -> tuple[dict[str, float], dict[str, float]]:
    sums: Counter[str] = Counter()
    for added, _ in parts:
        sums.update(added)  # type: ignore[arg-type]
    return sums, {name: max(maxima[name] for _, maxima in parts) for name in parts[0][1]}  # type: ignore[return-value]
