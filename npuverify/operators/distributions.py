"""Ways to fill an input. Each is called with the tensor's own random stream and returns its elements, flat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, frexp, isfinite, isinf, isnan, prod
from typing import Any

import numpy as np

from npuverify.core.dtypes import E8M0, DType, float_format, round_to
from npuverify.core.errors import InputError
from npuverify.core.random import Stream
from npuverify.core.tensor import Spec

Fill = Callable[[Stream, Spec], np.ndarray]

SPECIAL_SHARE = 0.02  # of the elements: enough to meet most tiles, and few enough to leave most results finite
EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True)
class Default:
    """Normal for floats, and every value of a bool or of an integer of up to 8 bits.

    A wider integer uses half of its bits: more than a narrower float holds exactly, yet a product of two still fits.
    """

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        dtype = spec.type
        if dtype.format is E8M0:  # it holds only powers of two
            return round_to(2.0 ** stream.integers(spec.size, -4, 5), spec.dtype)
        if not dtype.is_whole:
            return Normal()(stream, spec)
        least, most = (dtype if dtype.bits <= 8 else replace(dtype, bits=dtype.bits // 2)).whole_range
        return stream.integers(spec.size, least, most + 1, spec.dtype)


@dataclass(frozen=True)
class Normal:
    mean: float = 0
    std: float = 1

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        if spec.type.is_complex:
            return _complex(self, stream, spec)
        _need_float(spec, "normal")
        if self.std < 0:
            raise InputError(f"std is {self.std}. Accepted: 0 or more")
        return _within_range(lambda dtype: stream.normal(spec.size, self.mean, self.std, dtype), spec.type)


@dataclass(frozen=True)
class Uniform:
    """From [low, high), or `low` itself if they are equal. A bool from 0 to 1 takes both values.

    An infinite end gives ordinary values, with that infinity at a few positions. For an integer it is the dtype's end.
    The numbers in `include` take a `share` of the positions in turn, and each at least one if there is room.
    """

    low: float = 0
    high: float = 1
    include: Sequence[float] = ()
    share: float = SPECIAL_SHARE

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        return _including(self._drawn(stream, spec).reshape(-1), self.include, self.share, stream, spec)

    def _drawn(self, stream: Stream, spec: Spec) -> np.ndarray:
        if self.low == self.high or (isnan(self.low) and isnan(self.high)):
            return Constant(self.low)(stream, spec)
        if not self.low < self.high:
            empty = f"no {spec.dtype} lies in [{self.low}, {self.high})"
            raise InputError(f"{empty}. Accepted: low below high. Unless you give them, they are 0 and 1")
        if spec.type.is_complex:
            return _complex(self._drawn, stream, spec)
        if spec.type.is_whole:
            return self._whole(stream, spec)
        if isinf(self.low) or isinf(self.high):
            return self._unbounded(stream, spec)
        return _within_range(lambda dtype: stream.uniform(spec.size, self.low, self.high, dtype), spec.type)

    def _whole(self, stream: Stream, spec: Spec) -> np.ndarray:
        least, most = spec.type.whole_range
        low = ceil(self.low) if isfinite(self.low) else least
        high = ceil(self.high) if isfinite(self.high) else most + 1
        if spec.type.kind == "bool" and high == 1:
            high = 2
        if low >= high:
            raise InputError(f"no {spec.dtype} lies in [{self.low}, {self.high}). Accepted: low below high")
        _need_range(spec, [low, high - 1])
        return stream.integers(spec.size, low, high, spec.dtype)

    def _unbounded(self, stream: Stream, spec: Spec) -> np.ndarray:
        _need_infinity(spec, "an infinite range")
        values = stream.normal(spec.size)
        if isfinite(self.low):
            values = self.low + np.abs(values)
        elif isfinite(self.high):
            values = self.high - np.abs(values)
        ends = [end for end in (self.high, self.low) if isinf(end)]
        return _sprinkled(round_to(values, spec.dtype), ends, SPECIAL_SHARE, stream, spec)


@dataclass(frozen=True)
class Magnitudes:
    """Finite values of both signs, with every exponent of the dtype as likely. `include` is as for Uniform."""

    include: Sequence[float] = ()
    share: float = SPECIAL_SHARE

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        _need_float(spec, "magnitudes")
        form = float_format(spec.dtype)
        least, most = frexp(form.smallest_normal)[1], frexp(form.largest)[1]
        exponents = stream.fork("exponents").integers(spec.size, least, most + 1, "int32")
        values = np.ldexp(stream.uniform(spec.size, -1, 1, "float64"), exponents)
        values = np.abs(values).clip(form.smallest_normal) if form is E8M0 else values
        values = round_to(values.clip(-form.largest, form.largest), spec.dtype)
        return _including(values, self.include, self.share, stream, spec)


@dataclass(frozen=True)
class Constant:
    value: float = 1

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        return _exactly([self.value], spec).repeat(spec.size)


@dataclass(frozen=True)
class Values:
    """Every element, in C order."""

    values: Sequence[Any]

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        flat = np.array(self.values, object).reshape(-1).tolist()
        if len(flat) != spec.size:
            raise InputError(f"has {len(flat):,} values. Accepted: {spec.size:,}, one for each element of {spec}")
        return _exactly(flat, spec)


@dataclass(frozen=True)
class Ramp:
    """Even steps from `low` at the first element towards `high`, so that a value tells its position."""

    low: float = -1
    high: float = 1

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        high = 2 if spec.type.kind == "bool" and self.high == 1 else self.high
        if spec.type.is_whole and max(abs(self.low), abs(high)) > EXACT_IN_FLOAT64:
            low = int(self.low)
            return _exactly([low + step * (int(high) - low) // spec.size for step in range(spec.size)], spec)
        values = np.arange(spec.size) * (high - self.low) / max(1, spec.size) + self.low
        if spec.type.is_whole and spec.size:
            values = np.floor(values)
            _need_range(spec, [values[0], values[-1]])
        return round_to(values, spec.dtype)


@dataclass(frozen=True)
class Permutation:
    """Along the last axis, different whole numbers from [low, high) in random order. By default all from `low` on."""

    low: int = 0
    high: int | None = None

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        length = spec.shape[-1] if spec.shape else 1
        high = self.low + length if self.high is None else self.high
        if self.low != int(self.low) or high != int(high) or high - self.low < length:
            raise InputError(
                f"[{self.low}, {high}) does not hold {length:,} different whole numbers. "
                "Accepted: whole numbers that are at least as far apart as the last axis is long"
            )
        if not spec.size:
            return np.zeros(0, spec.type.numpy)
        _need_range(spec, [self.low, high - 1])
        rows = [stream.fork(str(row)).distinct(length, int(high - self.low)) for row in range(prod(spec.shape[:-1]))]
        return round_to(np.concatenate(rows) + int(self.low), spec.dtype)


@dataclass(frozen=True)
class NonFinite:
    """The input's default, with NaN, +Inf and -Inf in turn at a `share` of the positions."""

    share: float = SPECIAL_SHARE
    default: Fill = Default()

    def __call__(self, stream: Stream, spec: Spec) -> np.ndarray:
        _need_infinity(spec, "nonfinite")
        _need_share(self.share)
        return _sprinkled(self.default(stream, spec).reshape(-1), [np.nan, np.inf, -np.inf], self.share, stream, spec)


DISTRIBUTIONS: dict[str, type] = {
    "normal": Normal,
    "uniform": Uniform,
    "magnitudes": Magnitudes,
    "constant": Constant,
    "ramp": Ramp,
    "permutation": Permutation,
    "nonfinite": NonFinite,
}


def _including(values: np.ndarray, include: Sequence[float], share: float, stream: Stream, spec: Spec) -> np.ndarray:
    if not include:
        return values
    _need_share(share)
    if not spec.type.is_whole and any(map(isinf, include)):
        _need_infinity(spec, "an infinity")
    count = min(spec.size, max(len(include), ceil(share * spec.size)))
    chosen = stream.fork("include").distinct(count, spec.size)
    values[chosen] = np.resize(_exactly(include, spec), count)
    return values


def _sprinkled(values: np.ndarray, special: list[float], share: float, stream: Stream, spec: Spec) -> np.ndarray:
    chosen = stream.fork("nonfinite").distinct(ceil(share * spec.size), spec.size)
    values[chosen] = round_to(np.resize(special, len(chosen)), spec.dtype)
    return values


def _complex(fill: Fill, stream: Stream, spec: Spec) -> np.ndarray:
    """Each part is drawn on its own."""
    parts = fill(stream, Spec(f"float{spec.type.bits // 2}", (spec.size, 2)))
    return parts.view(spec.type.numpy)


def _within_range(draw: Callable[[str], np.ndarray], dtype: DType) -> np.ndarray:
    """A type with no infinity would turn a large value into NaN, so such a value becomes its largest."""
    assert dtype.format is not None
    if dtype.format.has_inf:
        return draw(dtype.name)
    least = dtype.format.smallest_normal if dtype.format is E8M0 else -dtype.format.largest
    return round_to(draw("float32").clip(least, dtype.format.largest), dtype.name)


def _exactly(numbers: Sequence[Any], spec: Spec) -> np.ndarray:
    """An integer never passes through a float."""
    if not spec.type.is_whole:
        return round_to(np.array(numbers, complex if spec.type.is_complex else float), spec.dtype)
    _need_range(spec, numbers)
    return round_to(
        np.array([int(number) for number in numbers], "u8" if spec.type.kind == "uint" else "i8"), spec.dtype
    )


def _need_share(share: float) -> None:
    if not 0 < share <= 1:
        raise InputError(f"share is {share}. Accepted: above 0, up to 1")


def _need_float(spec: Spec, name: str) -> None:
    if not spec.type.is_float:
        raise InputError(f"{name} cannot fill {spec.dtype}. Accepted: uniform, constant, ramp or a file")


def _need_infinity(spec: Spec, name: str) -> None:
    if spec.type.format is None or not spec.type.format.has_inf:
        raise InputError(f"{name} cannot fill {spec.dtype}. Accepted: uniform, constant, ramp or a file")


def _need_range(spec: Spec, numbers: Sequence[Any]) -> None:
    if not spec.type.is_whole:
        return
    least, most = spec.type.whole_range
    for number in numbers:
        if not least <= number <= most or number != int(number):
            raise InputError(f"{spec.dtype} cannot hold {number}. Accepted: whole numbers from {least} to {most}")
