"""Element types as records, rounding to them, and what they can hold. A new type is one row of `DTYPES`."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np

from npuverify.core import hifloat8
from npuverify.core.errors import InputError, choices


class FloatFormat(NamedTuple):
    fraction_bits: int
    smallest_normal: float
    largest: float
    has_inf: bool = True
    has_nan: bool = True
    tapers_at: tuple[int, ...] = ()  # from each of these exponents on, up or down, there is one fraction bit less

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding to nearest."""
        return 2.0 ** -(self.fraction_bits + 1)


@dataclass(frozen=True, kw_only=True)
class DType:
    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    bits: int
    format: FloatFormat | None = None  # for a complex type, that of each part
    held_as: str | None = None  # the name of its arrays' type in NumPy or ml_dtypes, where that is another
    bits_stored_as: str | None = None  # for a type that NumPy lacks: the type in which HDF5 and .npy keep its bits
    unwritten: int = 0xFF  # the byte in memory that nothing has written. In a float it reads as NaN, where there is one
    aliases: tuple[str, ...] = ()

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_whole(self) -> bool:
        """An integer or a bool."""
        return self.kind in ("bool", "int", "uint")

    @property
    def can_saturate(self) -> bool:
        """Whether the device's saturation mode covers it."""
        return self.is_float and self.bits < 32

    @property
    def is_native(self) -> bool:
        """Whether its arrays have one of NumPy's own types."""
        return self.bits_stored_as is None

    @property
    def is_encoded(self) -> bool:
        """Whether the device's bytes differ from those of its arrays. `packing` converts between them."""
        return self.bits != 8 * self.numpy.itemsize

    @cached_property
    def numpy(self) -> np.dtype:
        """The type of its arrays in memory."""
        if self.is_native:
            return np.dtype(self.held_as or self.name)
        import ml_dtypes  # slow to import, so only when needed

        return np.dtype(getattr(ml_dtypes, self.held_as or self.name))

    @property
    def whole_range(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a bool."""
        if self.kind == "bool":
            return 0, 1
        if self.kind == "uint":
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def nbytes(self, count: int) -> int:
        """The bytes that `count` elements take on the device."""
        return -(-count * self.bits // 8)

    def count_in(self, nbytes: int) -> int:
        """The whole elements that `nbytes` bytes hold on the device."""
        return nbytes * 8 // self.bits


def _ieee(*, exponent_bits: int, fraction_bits: int) -> FloatFormat:
    bias = 2 ** (exponent_bits - 1) - 1
    largest = (2 - 2.0**-fraction_bits) * 2.0**bias
    return FloatFormat(fraction_bits=fraction_bits, smallest_normal=2.0 ** (1 - bias), largest=largest)


FLOAT16 = _ieee(exponent_bits=5, fraction_bits=10)
BFLOAT16 = _ieee(exponent_bits=8, fraction_bits=7)
FLOAT32 = _ieee(exponent_bits=8, fraction_bits=23)
FLOAT64 = _ieee(exponent_bits=11, fraction_bits=52)
E5M2 = _ieee(exponent_bits=5, fraction_bits=2)
E4M3 = FloatFormat(fraction_bits=3, smallest_normal=2.0**-6, largest=448, has_inf=False)
E8M0 = FloatFormat(fraction_bits=0, smallest_normal=2.0**-127, largest=2.0**127, has_inf=False)
E2M1 = FloatFormat(fraction_bits=1, smallest_normal=1, largest=6, has_inf=False, has_nan=False)
HIFLOAT8 = FloatFormat(fraction_bits=3, smallest_normal=2.0**-22, largest=2.0**15, tapers_at=(4, 8, 16))
HF32 = _ieee(exponent_bits=8, fraction_bits=11)  # no dtype: what the cube keeps of a float32 operand in HF32 mode

MIN_TINY_SHARE = 0.02  # from here on, rounding the subnormals of float16 first saves more than it costs

DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType(name="float16", kind="float", bits=16, format=FLOAT16, aliases=("fp16", "f16", "half")),
        DType(name="bfloat16", kind="float", bits=16, format=BFLOAT16, bits_stored_as="uint16", aliases=("bf16",)),
        DType(name="float32", kind="float", bits=32, format=FLOAT32, aliases=("fp32", "f32", "float")),
        DType(name="float64", kind="float", bits=64, format=FLOAT64, aliases=("fp64", "double")),
        DType(name="float8_e4m3fn", kind="float", bits=8, format=E4M3, bits_stored_as="uint8"),
        DType(name="float8_e5m2", kind="float", bits=8, format=E5M2, bits_stored_as="uint8"),
        DType(
            name="float8_e8m0",
            kind="float",
            bits=8,
            format=E8M0,
            bits_stored_as="uint8",
            held_as="float8_e8m0fnu",
            aliases=("float8_e8m0fnu",),
        ),
        DType(
            name="hifloat8",
            kind="float",
            bits=8,
            format=HIFLOAT8,
            held_as="float16",
            unwritten=hifloat8.NAN,
            aliases=("hif8",),
        ),
        DType(
            name="float4_e2m1",
            kind="float",
            bits=4,
            format=E2M1,
            bits_stored_as="uint8",
            held_as="float4_e2m1fn",
            aliases=("float4_e2m1fn",),
        ),
        DType(name="complex64", kind="complex", bits=64, format=FLOAT32),
        DType(name="complex128", kind="complex", bits=128, format=FLOAT64),
        DType(name="bool", kind="bool", bits=8),
        DType(name="int4", kind="int", bits=4, bits_stored_as="uint8"),
        DType(name="int8", kind="int", bits=8),
        DType(name="uint8", kind="uint", bits=8),
        DType(name="int16", kind="int", bits=16),
        DType(name="uint16", kind="uint", bits=16),
        DType(name="int32", kind="int", bits=32),
        DType(name="uint32", kind="uint", bits=32),
        DType(name="int64", kind="int", bits=64),
        DType(name="uint64", kind="uint", bits=64),
    )
}
_BY_SPELLING = {spelling: dtype for dtype in DTYPES.values() for spelling in (dtype.name, *dtype.aliases)}


def canonical(spelling: object) -> str:
    """The name of a dtype as people write it: `FP32`, `half`, `bf16`, `DT_FLOAT16`, `torch.float16`."""
    word = str(spelling).strip().lower().removeprefix("dt_").removeprefix("torch.")
    if word not in _BY_SPELLING:
        raise InputError(f"unknown dtype {spelling!r}. {choices(spelling, DTYPES)}")
    return _BY_SPELLING[word].name


@cache  # NumPy works out the name of a type anew each time.
def dtype_of(name: str | np.dtype) -> DType:
    """The record for a name, or for the type of an array. An array of HiFloat8 reads as float16."""
    name = name if isinstance(name, str) else name.name
    return _BY_SPELLING.get(name) or DTYPES[canonical(name)]


def is_float(name: str | np.dtype) -> bool:
    """False for a NumPy type that has no record."""
    dtype = _BY_SPELLING.get(name if isinstance(name, str) else name.name)
    return dtype is not None and dtype.is_float


def float_format(name: str | np.dtype) -> FloatFormat:
    dtype = dtype_of(name)
    if dtype.format is None:
        floats = [other.name for other in DTYPES.values() if other.is_float]
        raise InputError(f"{dtype.name} is not a float type. Accepted: {', '.join(floats)}")
    return dtype.format


def round_to(values: np.ndarray, name: str) -> np.ndarray:
    """`values` as dtype `name`, rounded once, to nearest. A tie goes to even, but in HiFloat8 away from zero."""
    dtype = dtype_of(name)
    if dtype.format is HIFLOAT8:
        return hifloat8.decode(hifloat8.encode(values)).reshape(values.shape)
    if not dtype.is_native and values.dtype == np.float64:
        values = round_to_odd(values)  # some ml_dtypes releases go through float32 and so round twice
    elif not np.can_cast(values.dtype, dtype.numpy, "unsafe"):
        values = values.astype(np.float32)  # ml_dtypes lacks some casts between its own types
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype.numpy, copy=False)


def with_float16_subnormals(values: np.ndarray) -> np.ndarray:
    """float32 that rounds to the same float16 as `values`, but much faster where most are tiny, as in a softmax.

    NumPy's cast raises the processor's underflow flag for each element that it must round to a subnormal.
    """
    size = np.abs(values)
    is_tiny = size < FLOAT16.smallest_normal
    if np.count_nonzero(is_tiny) < values.size * MIN_TINY_SHARE:
        return values
    shift = is_tiny * np.float32(0.5)  # float32 is as coarse from 0.5 on as float16 is among its subnormals
    with np.errstate(invalid="ignore"):
        size += shift
        size -= shift
    return np.copysign(size, values, out=size)


def saturated(values: np.ndarray, name: str) -> np.ndarray:
    """What a device in saturation mode makes of them: NaN is 0, and nothing is beyond the dtype's largest value."""
    dtype = dtype_of(name)
    if not dtype.can_saturate:
        return values
    largest = float_format(name).largest
    wide = values if values.dtype == np.float64 else values.astype(np.float32)
    return np.nan_to_num(wide.clip(-largest, largest))


def round_to_odd(values: np.ndarray) -> np.ndarray:
    """float64 as float32, such that rounding on to 16 bits or fewer gives what rounding the float64 would.

    The 29 bits that do not fit are cut off, and the last bit that stays is set if any of them was.
    """
    bits = values.view(np.uint64)
    cut = np.uint64((1 << (FLOAT64.fraction_bits - FLOAT32.fraction_bits)) - 1)
    kept = np.asarray(bits & cut)
    kept += cut  # carries into the last bit that stays if any bit that is cut is set
    kept |= bits
    kept &= ~cut
    with np.errstate(over="ignore", invalid="ignore"):
        return kept.view(np.float64).astype(np.float32)


def round_to_hf32(values: np.ndarray) -> np.ndarray:
    """The nearest float32 that has only the fraction bits of HF32. A tie may go the other way on a device."""
    dropped = FLOAT32.fraction_bits - HF32.fraction_bits
    bits = values.astype(np.float32).view(np.uint32)
    rounded = (bits + np.uint32(1 << (dropped - 1))) >> np.uint32(dropped) << np.uint32(dropped)
    return np.where(np.isfinite(values), rounded, bits).view(np.float32)


def ulp(values: np.ndarray, name: str) -> np.ndarray:
    """The spacing of dtype `name` at each of `values`, which are float32 or float64."""
    kind = float_format(name)
    word = f"u{values.itemsize}"
    exponent_mask = np.array(np.inf, values.dtype).view(word)
    binade = (values.view(word) & exponent_mask).view(values.dtype)
    binade = np.maximum(binade, values.dtype.type(kind.smallest_normal))
    spacing = binade * values.dtype.type(2.0**-kind.fraction_bits)
    for exponent in kind.tapers_at:
        spacing = np.where((binade >= 2.0**exponent) | (binade <= 2.0**-exponent), spacing + spacing, spacing)
    return spacing


def check_holds(values: np.ndarray, dtype_name: str, *, source: str, name: str = "the tensor") -> None:
    """A float may be rounded or overflow to an infinity. Nothing else may change.

    `source` is what gave the values, and `name` what they are for.
    """
    dtype = dtype_of(dtype_name)
    if values.dtype == dtype.numpy and not dtype.is_encoded:
        return
    if dtype_of(values.dtype).is_complex and not dtype.is_complex:
        raise InputError(f"{source} gives complex numbers for {name}, which is {dtype.name}. Accepted: a complex dtype")
    lost = _not_whole_in_range(values, dtype) if dtype.is_whole else _would_change(values, dtype)
    if lost.any():
        first = int(lost.argmax())
        raise InputError(
            f"{source} gives {values.flat[first]} for element {first:,} of {name}, which {dtype.name} cannot hold. "
            f"Accepted: {_accepted(dtype)}"
        )


def _not_whole_in_range(values: np.ndarray, dtype: DType) -> np.ndarray:
    least, most = dtype.whole_range
    given = dtype_of(values.dtype)
    if given.is_whole:
        given_least, given_most = given.whole_range
        whole = values if given.is_native else values.astype(np.int8)
        return (whole < whole.dtype.type(max(least, given_least))) | (whole > whole.dtype.type(min(most, given_most)))
    wide = values.astype(np.float64)
    return ~((wide == np.rint(wide)) & (wide >= float(least)) & (wide < float(most + 1)))


def _would_change(values: np.ndarray, dtype: DType) -> np.ndarray:
    assert dtype.format is not None
    if dtype.format.has_inf:
        return np.zeros(0, bool)
    wide = values.astype(np.float64)
    if not dtype.format.has_nan:
        return np.isnan(wide)
    return np.isnan(round_to(wide, dtype.name).astype(np.float32)) & ~np.isnan(wide)


def _accepted(dtype: DType) -> str:
    if dtype.format is None:
        least, most = dtype.whole_range
        return f"whole numbers from {least} to {most}. Round and clamp them as the kernel does"
    if not dtype.format.has_nan:
        return "any number, but no NaN"
    return "values in its range. Clamp them, or set `tolerance: {saturate: true}`"
