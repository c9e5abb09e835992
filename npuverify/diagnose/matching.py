"""Decides whether predicted values reproduce the wrong ones, by more than chance would."""

from functools import cached_property

import numpy as np

from npuverify.diagnose.findings import NEARLY_ALL
from npuverify.diagnose.sample import Sample

ROUNDINGS = 2  # the limit is for the right inputs; a result from other inputs may round by this much more
MAX_ERROR_LEFT = 0.25  # of its error, that an element may keep under a prediction that fits it
MIN_PART = 1 / 3  # of the elements tested. A cause that explains fewer is not worth a sentence
ABOVE_CHANCE = 3  # times the share that chance would fit, for a cause that explains only a part
FEW_VALUES = 8
ALL = slice(None)
MIN_SURPRISE = 11  # the log of the odds against chance: 60,000 to 1, since some hundreds of predictions are tried


class Matcher:
    def __init__(self, wrong: Sample, background: Sample, spacing: np.ndarray) -> None:
        self.wrong = wrong
        self.background = background.finite()
        self.spacing = spacing

    def fits(self, predicted: np.ndarray, chosen: np.ndarray | slice = ALL) -> np.ndarray:
        """For each wrong element, or each chosen one, whether it has the predicted value."""
        return np.abs(self.wrong.actual[chosen] - predicted) <= self.slack[chosen]

    def is_significant(self, fits: np.ndarray, tested: np.ndarray | None = None, best_of: int = 1) -> bool:
        """Whether so many of the tested wrong elements fit that a prediction may be reported.

        One that was searched for among `best_of` others has to be that much less likely.
        """
        chosen = ALL if tested is None else tested
        count = len(fits[chosen])
        if not count:
            return False
        share = float(fits[chosen].mean())
        if share < MIN_PART:
            return False
        if share < NEARLY_ALL and self.is_few_valued:  # one of the few is often what any change would give
            return False
        chance = float(self.chance[chosen].mean())
        if share <= chance or (share < NEARLY_ALL and share < ABOVE_CHANCE * chance):
            return False
        return bool(count * _divergence(share, chance) >= MIN_SURPRISE + np.log(best_of))

    @cached_property
    def is_few_valued(self) -> bool:
        """Whether the tensor is like a mask: the same few values, many times each."""
        distinct = len(np.unique(self.background.expected))
        return distinct <= FEW_VALUES and len(self.background) >= FEW_VALUES * distinct

    @cached_property
    def slack(self) -> np.ndarray:
        """How far each wrong value may be from a prediction."""
        wrong = self.wrong
        usual = self.background[self.background.expected != 0]
        limit = wrong.limit
        if len(usual):
            relative_limit = np.median(usual.limit / np.abs(usual.expected))
            limit = np.maximum(np.maximum(limit, np.median(usual.limit)), relative_limit * np.abs(wrong.actual))
        of_store = np.fmin(self.spacing / 2, (1 - MAX_ERROR_LEFT) * np.abs(wrong.residual))
        return np.fmin(ROUNDINGS * limit + self.spacing, np.fmax(MAX_ERROR_LEFT * np.abs(wrong.residual), of_store))

    @cached_property
    def chance(self) -> np.ndarray:
        """That a prediction fits by accident: as any value of the tensor, or as any change of the error's size."""
        wrong = self.wrong
        values = np.sort(self.background.expected)
        near = np.searchsorted(values, wrong.actual + self.slack, "right")
        near -= np.searchsorted(values, wrong.actual - self.slack, "left")
        as_any_value = near / max(1, len(values))
        as_any_change = self.slack / np.abs(wrong.residual)
        return np.nan_to_num(np.fmax(as_any_value, as_any_change)).clip(1e-9, 1)


def _divergence(share: float, chance: float) -> float:
    """Kullback and Leibler's. Times the count, it bounds the log of the odds against so large a share."""
    divergence = share * np.log(share / chance)
    if share < 1:
        divergence += (1 - share) * np.log((1 - share) / (1 - chance))
    return float(divergence)
