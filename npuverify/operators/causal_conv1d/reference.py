"""out = silu(bias + sum over k of weight[k] * x[t - (width - 1) + k]), with x = 0 before t = 0."""

import numpy as np

from npuverify.bounds.declared import U32, blockwise, worst_case_sum
from npuverify.core.expected import Expected

SILU_SLOPE = 1.1  # the most that SiLU amplifies an error in its argument
SILU_ROUNDINGS = 8  # Exp, the add and Div; no accuracy is documented for A2, so this allows 2 ulp and 1 ulp
EXP_OVERFLOW = 1e-36  # below z = -88.7 float32 exp(-z) is Inf and the result is 0


def causal_conv1d(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, dtype: str) -> Expected:
    dim, width = weight.shape
    signals = x.reshape(-1, x.shape[-1])

    def formula(rows: slice) -> Expected:
        channels = np.arange(rows.start, rows.stop) % dim
        signal = signals[rows]
        taps = weight[channels]
        offset = bias[channels].astype(np.float32)

        out = silu(convolve(signal, taps, offset, np.float64))

        absolute_sum = convolve(np.abs(signal), np.abs(taps), np.abs(offset), np.float32)
        bound = worst_case_sum(SILU_SLOPE * (width + 1), absolute_sum)
        silu_error = np.abs(out, dtype=np.float32)
        silu_error *= SILU_ROUNDINGS * U32
        silu_error += EXP_OVERFLOW
        bound += silu_error
        return Expected(out, bound)

    return blockwise(signals.shape, dtype, formula)


def convolve(signal: np.ndarray, taps: np.ndarray, bias: np.ndarray, dtype: type) -> np.ndarray:
    """The last tap multiplies the current sample."""
    rows, length = signal.shape
    width = taps.shape[1]
    padded: np.ndarray = np.empty((rows, width - 1 + length), dtype)
    padded[:, : width - 1] = 0
    padded[:, width - 1 :] = signal
    taps = taps.astype(dtype)
    total = taps[:, :1] * padded[:, :length]
    total += bias.astype(dtype)[:, None]
    term = np.empty_like(total)
    for k in range(1, width):
        total += np.multiply(taps[:, k, None], padded[:, k : k + length], out=term)
    return total


def silu(z: np.ndarray) -> np.ndarray:
    """Compute z / (1 + exp(-z)) in place."""
    denominator = np.negative(z)
    np.exp(denominator, out=denominator)
    denominator += 1
    return np.divide(z, denominator, out=z)
