"""What a reference returns: a right answer, and how far from it a correct kernel may be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuverify.core.dtypes import dtype_of, round_to, round_to_odd
from npuverify.core.threads import slices, thread_map

CHUNK = 1 << 17  # elements that are narrowed at once, so that the temporaries stay in cache


@dataclass(frozen=True)
class Expected:
    """A right answer. With no `bound` it must be met exactly.

    `defined` marks the elements that are judged. With `defined` and no `bound`, npuverify works the bound out.
    """

    value: np.ndarray
    bound: np.ndarray | None = None
    alternatives: tuple[np.ndarray, np.ndarray] | None = None  # ascending flat indices, and a second right value
    rms: float | None = None  # the largest RMS of error over bound that a correct kernel gives
    any_nonfinite: bool = False  # NaN and Inf stand for each other, where a kernel's algebra decides between them
    estimated: bool = False
    defined: np.ndarray | None = None

    def stored(self, dtype: str) -> "Expected":
        """Narrow it as a bundle keeps it for this dtype. The bound grows by any rounding of the value."""
        if self.bound is None:
            return replace(self, value=round_to(self.value, dtype))
        value_type, bound_type = _stored_types(dtype)
        if self.value.dtype == dtype_of(value_type).numpy or dtype_of(dtype).is_whole:
            bound = np.broadcast_to(self.bound, self.value.shape)
            return replace(self, value=round_to(self.value, value_type), bound=round_to(bound, bound_type))
        value = np.empty(self.value.shape, value_type)
        bound = np.empty(self.value.shape, bound_type)
        exact = self.value.reshape(-1)
        stated = np.broadcast_to(self.bound, self.value.shape).reshape(-1)

        def narrow(part: slice) -> None:
            narrow_into(Expected(exact[part], stated[part]), dtype, value.reshape(-1)[part], bound.reshape(-1)[part])

        thread_map(narrow, slices(value.size, CHUNK))
        return replace(self, value=value, bound=bound)


def value_of(result: Any) -> Any:
    return result.value if isinstance(result, Expected) else result


def narrow_into(expected: Expected, dtype: str, value: np.ndarray, bound: np.ndarray) -> None:
    """Fill `value` and `bound`, which are narrower than the reference's results, for an output of this dtype."""
    exact = expected.value.astype(np.promote_types(value.dtype, np.float64), copy=False)
    rounds_again = dtype_of(dtype).bits < 32
    with np.errstate(over="ignore", invalid="ignore"):
        value[...] = round_to_odd(exact) if rounds_again else exact
        np.abs(exact - value, out=bound, casting="same_kind")
        if expected.bound is not None:
            bound += expected.bound


def _stored_types(dtype: str) -> tuple[str, str]:
    """The dtypes in which a bundle keeps a value that has a bound, and the bound."""
    output = dtype_of(dtype)
    if output.is_whole:
        return dtype, "float32"
    if output.is_complex:
        return dtype, f"float{output.bits // 2}"
    return ("float64", "float64") if output.bits == 64 else ("float32", "float32")
