"""Whether the source's own result passes against our golden under the source's rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to


def differing(golden: np.ndarray, result: np.ndarray, dtype: str, limit: Any) -> np.ndarray:
    """Both are seen as the output's dtype holds them."""
    golden = round_to(golden, dtype)
    result = round_to(result, dtype)
    if dtype_of(dtype).is_whole and not np.any(limit):
        return np.asarray(golden != result)
    golden = widened(golden) * 1.0
    result = widened(result) * 1.0
    both_nan = np.isnan(golden) & np.isnan(result)
    return np.asarray(~((golden == result) | both_nan | (np.isfinite(golden) & (np.abs(golden - result) <= limit))))


def passes_rule(
    rule: Mapping[str, Any] | None, goldens: list[np.ndarray], results: list[np.ndarray], dtypes: list[str]
) -> bool:
    """A rule that the source's own golden fails against ours would fail a kernel that its own tool passes."""
    if rule is None:
        return False
    if rule["rule"] == "exact":  # The reference's own result passes under it.
        return True
    if any(dtype_of(dtype).is_whole for dtype in dtypes):  # which the source wants equal
        return False
    for golden, result, dtype in zip(goldens, results, dtypes):
        limit = rule.get("atol", 0) + rule.get("rtol", 0) * np.abs(widened(golden) * 1.0)
        if differing(golden, result, dtype, limit).sum() > rule.get("max_bad", 0) * golden.size:
            return False
    return True
