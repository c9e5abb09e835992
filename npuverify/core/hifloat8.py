"""HiFloat8, Ascend's 8-bit float. Its precision tapers: the further an exponent is from 0, the fewer fraction bits.

A code is a sign, a prefix that says how many bits the exponent has, the exponent, and the fraction.
"""

from functools import cache

import numpy as np

SIGN = 0x80
NAN = 0x80  # in the place of -0
INFINITY = 0x6F  # in the place of 1.5 * 2^15
# The first code of each prefix, the bits of the exponent that follows it, and the fraction's bits.
PREFIXES = ((0x60, 4, 1), (0x40, 3, 2), (0x20, 2, 3), (0x10, 1, 3), (0x08, 0, 3))
LEAST_EXPONENT = -22  # of code 1. Codes 1 to 7 are powers of two


def decode(codes: np.ndarray) -> np.ndarray:
    """The result is float16, which holds every value."""
    return _values().take(codes)


def encode(values: np.ndarray) -> np.ndarray:
    """The codes of the nearest values. A tie goes away from zero."""
    ascending, midpoints = _rounding_table()
    wide = values.astype(np.float64)
    codes = ascending.take(np.searchsorted(midpoints, np.abs(wide), side="right"))
    codes = np.where((wide < 0) & (codes != 0), codes | SIGN, codes)
    return np.where(np.isnan(wide), NAN, codes).astype(np.uint8)


def _magnitude(code: int) -> float:
    for first, exponent_bits, fraction_bits in PREFIXES:
        if code >= first:
            field, fraction = divmod(code - first, 1 << fraction_bits)
            return (1 + fraction / (1 << fraction_bits)) * 2.0 ** _exponent(field, exponent_bits)
    return 2.0 ** (LEAST_EXPONENT + code - 1) if code else 0.0


def _exponent(field: int, bits: int) -> int:
    """The field is a sign, then the magnitude without its leading 1."""
    if bits == 0:
        return 0
    leading_one = 1 << (bits - 1)
    negative, rest = divmod(field, leading_one)
    return -(leading_one + rest) if negative else leading_one + rest


@cache
def _values() -> np.ndarray:
    magnitudes = np.array([_magnitude(code) for code in range(SIGN)])
    magnitudes[INFINITY] = np.inf
    values = np.concatenate([magnitudes, -magnitudes])
    values[NAN] = np.nan
    return values.astype(np.float16)


@cache
def _rounding_table() -> tuple[np.ndarray, np.ndarray]:
    """The codes from 0 to infinity in the order of their values, and the midpoints between those."""
    magnitudes = np.array([_magnitude(code) for code in range(SIGN)])
    ascending = np.argsort(magnitudes)
    ordered = magnitudes[ascending]
    return ascending, (ordered[:-1] + ordered[1:]) / 2
