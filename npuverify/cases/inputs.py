"""A case's input tensors, from distributions or files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from typing import Any

import numpy as np

from npuverify.cases.model import Case
from npuverify.cases.prepare import prepared
from npuverify.core.dtypes import is_float, round_to
from npuverify.core.errors import InputError
from npuverify.core.holding import check_holds
from npuverify.core.layouts import check_layout
from npuverify.core.random import BLOCK, Stream
from npuverify.core.tensor import Spec
from npuverify.core.threads import slices, thread_map
from npuverify.operators.distributions import DISTRIBUTIONS, Constant, Default, Fill, NonFinite, Normal, Uniform, Values
from npuverify.operators.interface import Tensor


def make_inputs(case: Case, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`given` holds arrays to use in place of the case's own. They stay as they are, whatever `prepare` does."""
    inputs = {name: make_input(case, name, given.get(name)) for name in case.input_specs}
    if case.prepare is None:
        return inputs
    with case.with_error_location():
        return prepared(case, case.prepare, inputs) | {name: inputs[name] for name in given}


def make_input(case: Case, name: str, given: np.ndarray | None = None) -> np.ndarray:
    """As it is before `prepare`."""
    spec = case.input_specs[name]
    with _making(case, name):
        check_layout(spec)
        return _stored(np.asarray(_generate(case, name, spec) if given is None else given), spec)


def input_in_pieces(case: Case, name: str, take: Callable[[int, np.ndarray], None]) -> None:
    """Calls `take` with each piece of `make_input`'s elements and its flat index, from several threads."""
    spec = case.input_specs[name]
    if not is_made_in_pieces(case, name):
        take(0, make_input(case, name))
        return

    def make_piece(span: slice) -> np.ndarray:
        piece = Spec(spec.dtype, (span.stop - span.start,))
        return _stored(fill(Stream(case.seed, name, first_block=span.start // BLOCK), piece), piece)

    with _making(case, name):
        fill = _fill_of(case, name)
        make_piece(slice(0, 1))  # a fill that does not suit the dtype is refused here, under the input's name
    thread_map(lambda span: take(span.start, make_piece(span)), slices(spec.size, BLOCK), "generating inputs")


def is_made_in_pieces(case: Case, name: str) -> bool:
    """Whether each element follows from its own random number, and not from the size of the tensor or from a file."""
    if "file" in case.inputs.get(name, {}) or case.input_specs[name].type.is_complex:
        return False
    with _making(case, name):
        fill = _fill_of(case, name)
    if type(fill) is Uniform:
        return isfinite(fill.low) and isfinite(fill.high) and not fill.include
    return type(fill) in (Default, Normal, Constant)


@contextmanager
def _making(case: Case, name: str) -> Iterator[None]:
    with case.wrap_user_errors(), np.errstate(all="ignore"):
        try:
            yield
        except InputError as error:
            raise InputError(f"inputs.{name}: {error}") from None


def _stored(values: np.ndarray, spec: Spec) -> np.ndarray:
    if spec.type.is_whole:
        check_holds(np.trunc(values) if is_float(values.dtype) else values, spec.dtype, source="its fill")
    return np.ascontiguousarray(round_to(values, spec.dtype)).reshape(spec.shape)


def _generate(case: Case, name: str, spec: Spec) -> np.ndarray:
    """Each tensor has a stream of its own, so that changing one input leaves the others as they were."""
    setting = case.inputs.get(name, {})
    if "file" in setting:
        from npuverify.dumps import tensor_in_file

        return tensor_in_file(setting["file"], spec).load()
    return _fill_of(case, name)(Stream(case.seed, name), spec)


def _fill_of(case: Case, name: str) -> Fill:
    setting = case.inputs.get(name, {"dist": "default"})
    if "values" in setting:
        return Values(setting["values"])
    return _named_fill(case.operator.inputs(case.call)[name], case.input_specs[name], **setting)


def _named_fill(tensor: Tensor, spec: Spec, dist: str, **parameters: Any) -> Fill:
    if dist in tensor.modes and not parameters:
        return tensor.modes[dist]
    if dist == "nonfinite":
        return NonFinite(default=tensor.fill, **parameters)
    if dist == "uniform" and spec.type.is_whole and not parameters:  # [0, 1) would hold nothing but 0
        return Default()
    return DISTRIBUTIONS[dist](**parameters) if dist in DISTRIBUTIONS else tensor.fill
