"""A formula, its inputs and a split, as a diagnosis is told of them."""

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

import npuverify as nv
from npuverify.comparison.elements import Comparison
from npuverify.core.arrays import widened
from npuverify.core.dtypes import round_to, ulp
from npuverify.core.expected import Expected
from npuverify.core.source import ArraySource
from npuverify.core.target import Target
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.diagnose.analysis import diagnose
from npuverify.diagnose.evidence import Context
from npuverify.recording.record import record_once
from npuverify.tiling.loops import ceiling, tiles
from npuverify.tiling.plan import Plan, Stage, Write

FLOAT32_ERROR = 2.0**-21  # of a value and of its tensor's RMS: the bound of every formula here


def normal(name, *shape, dtype="float32"):
    return round_to(nv.Stream(0, name).normal(int(np.prod(shape))).reshape(shape), dtype)


@dataclass
class Bench:
    """Four cores share the first axis, `tile` rows at a time. `inner` cuts each row."""

    formula: object
    inputs: dict
    tile: int | None = None
    inner: int | None = None
    dtype: str = "float32"
    cores: int = 4
    runs: int = 0
    attrs = defaults = MappingProxyType({})

    def result(self, **changed):
        return self.formula(**{name: widened(values) for name, values in (self.inputs | changed).items()})

    def record(self, **changed):
        self.runs += 1
        return record_once(lambda arrays: {"y": self.formula(**arrays)}, self.inputs | changed, "numpy").results

    def plan(self, shape):
        if self.tile is None:
            return None
        inner = tiles(shape[1], self.inner) if self.inner else ()
        write = Write("y", shape=shape, axes=(0, 1) if self.inner else (0,))
        return Plan(stages=[Stage("main", ceiling(shape[0], self.cores, self.tile), inner, writes=[write])])

    def diagnosis(self, actual, *, reference=True):
        right = np.asarray(self.result())
        spec = Spec(self.dtype, right.shape)
        bound = None
        if spec.type.format:
            magnitude = np.abs(right)
            bound = FLOAT32_ERROR * (magnitude + np.sqrt(np.mean(magnitude**2))) + ulp(magnitude, self.dtype) / 2
        target = Target.of("y", spec, Expected(right, bound))
        comparison = Comparison(ArraySource(round_to(np.asarray(actual), self.dtype)), target, Tolerance())
        context = Context(
            plan=self.plan(right.shape),
            inputs={name: ArraySource(values) for name, values in self.inputs.items()},
            recorder=self if reference else None,
        )
        with np.errstate(all="ignore"):
            wrong_by_chunk = [int(comparison.examine(span).wrong.sum()) for span in comparison.chunks()]
        return diagnose(comparison, wrong_by_chunk, context)


def text_of(diagnosis):
    return " ".join([diagnosis.headline, *diagnosis.details, diagnosis.experiment])


def assert_says(diagnosis, kind, phrase):
    assert (diagnosis.kind, phrase in text_of(diagnosis)) == (kind, True), text_of(diagnosis)


def identity(*shape, **keys):
    """For what needs no formula."""
    right = normal("right", *shape).astype(np.float64)
    return Bench(lambda: right.copy(), {}, **keys)


def add(size=4000, **keys):
    return Bench(lambda x, y: x + y, {"x": normal("x", size), "y": normal("y", size)}, **keys)


def linear(**keys):
    inputs = {"a": normal("a", 64, 75), "b": normal("b", 75, 24), "bias": normal("bias", 24)}
    return Bench(lambda a, b, bias: np.maximum(a @ b + bias, 0), inputs, **keys)


def softmax(**keys):
    return Bench(lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), {"x": normal("x", 48, 75)}, **keys)


def layer_norm(**keys):
    def formula(x, gain, bias):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * gain + bias

    inputs = {"x": normal("x", 48, 75), "gain": normal("gain", 75), "bias": normal("bias", 75)}
    return Bench(formula, inputs, **keys)


def row_sum(**keys):
    return Bench(lambda x: x.sum(1), {"x": normal("x", 256, 101)}, **keys)


def convolution(**keys):
    def formula(x, taps):
        padded = np.pad(x, [(0, 0), (3, 0)])
        return sum(taps[:, [tap]] * padded[:, tap : tap + x.shape[1]] for tap in range(4))

    return Bench(formula, {"x": normal("x", 8, 200), "taps": normal("taps", 8, 4)}, **keys)
