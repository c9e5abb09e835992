"""Element types by name, and rounding to them."""

from typing import NamedTuple

import numpy as np

from npuverify.base.errors import InputError, choices


class Float(NamedTuple):
    fraction_bits: int
    smallest_normal: float
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding to nearest."""
        return 2.0 ** -(self.fraction_bits + 1)


FLOATS = {
    "float16": Float(10, 2.0**-14, 65504.0),
    "bfloat16": Float(7, 2.0**-126, 255 * 2.0**120),
    "float32": Float(23, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "float64": Float(52, 2.0**-1022, (2 - 2.0**-52) * 2.0**1023),
}
INTEGERS = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
ALIASES = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "fp64": "float64",
    "double": "float64",
}
HF32_FRACTION_BITS = 11


def canonical(spelling: object) -> str:
    """The name of a dtype as people write it: `FP32`, `half`, `bf16`, `DT_FLOAT16`, `torch.float16`."""
    word = str(spelling).strip().lower().removeprefix("dt_").removeprefix("torch.")
    name = ALIASES.get(word, word)
    if name not in FLOATS and name not in INTEGERS:
        raise InputError(f"unknown dtype {spelling!r}. {choices(spelling, [*FLOATS, *INTEGERS])}")
    return name


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes  # slow to import, so only when needed

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def itemsize(name: str) -> int:
    return 2 if name == "bfloat16" else np.dtype(name).itemsize


def round_to(values: np.ndarray, name: str) -> np.ndarray:
    """`values` as dtype `name`, rounded once, to nearest even."""
    if name == "bfloat16" and values.dtype == np.float64:
        values = round_to_odd(values)  # some ml_dtypes releases go through float32 and so round twice
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(numpy_dtype(name), copy=False)


def round_to_odd(values: np.ndarray) -> np.ndarray:
    """float64 as float32, such that rounding on to 16 bits gives what rounding the float64 would.

    The 29 bits that do not fit are cut off, and the last bit that stays is set if any of them was.
    """
    bits, cut = values.view(np.uint64), np.uint64((1 << 29) - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(((bits & cut) + cut | bits) & ~cut).view(np.float64).astype(np.float32)


def round_to_hf32(values: np.ndarray) -> np.ndarray:
    """float32 with the fraction that the cube keeps in HF32 mode; ties go away from zero."""
    dropped = FLOATS["float32"].fraction_bits - HF32_FRACTION_BITS
    bits = values.astype(np.float32).view(np.uint32)
    rounded = (bits + np.uint32(1 << (dropped - 1))) >> np.uint32(dropped) << np.uint32(dropped)
    return np.where(np.isfinite(values), rounded, bits).view(np.float32)


def ulp(values: np.ndarray, name: str) -> np.ndarray:
    """The spacing of dtype `name` at each of `values`, which are float32 or float64."""
    kind = FLOATS[name]
    word = f"u{values.itemsize}"
    exponent_mask = np.array(np.inf, values.dtype).view(word)
    binade = (values.view(word) & exponent_mask).view(values.dtype)
    return np.maximum(binade, values.dtype.type(kind.smallest_normal)) * values.dtype.type(2.0**-kind.fraction_bits)
