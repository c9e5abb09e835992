"""The bugs that `audit` plants in a function, and the changes to a case that may reveal them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.random import Stream
from npuverify.diagnose.formula import numerics, operations, reads, terms
from npuverify.diagnose.formula.sites import Formula
from npuverify.operators.call import Argument
from npuverify.recording.steps import Line
from npuverify.run.generate.build import build
from npuverify.run.judge.context import CaseRecorder

# Their sentences name no extent, so each alteration is known again in a case of another shape.
ALTERATIONS = (
    operations.left_out,
    operations.repeated,
    operations.other_operation,
    operations.reordered,
    numerics.rounded,
    reads.misread,
    reads.other_index,
    terms.not_atomic,
)
CONSTANT = re.compile(r"(?<!axis )(?<![\w.])-?(\d[\d.]*(e[+-]\d+)?|inf)\b")  # Its value may follow from the case.

# Each makes values for a float input from standard normal ones.
OTHER_FLOATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "varied values of both signs": lambda x: x,
    "varied positive values": np.abs,
    "negative values only": lambda x: -np.abs(x),
    "values around 10": lambda x: 10 * x,
    "values around 0.001": lambda x: x / 1000,
    "values around 1,000": lambda x: 1000 * x,
    "small whole numbers, with zeros and ties": np.rint,
}
OTHER_FLOAT_ATTRIBUTE = 0.3  # It is neutral in no sum and no product, and no narrow type holds it.
SHORT_EXTENT = 3
OTHER_EXTENT = 11  # Few other axes have it, so it ties none of them by chance.


@dataclass(frozen=True)
class AlteredStep:
    """An alteration, as it is known again in another case."""

    kind: str
    line: Line | None
    pattern: str  # This is its sentence without the constants.
    number: int  # One line may have several steps that read alike.
    says: str = field(compare=False)


def altered_outputs(
    bundle: Bundle, is_wanted: Callable[[AlteredStep], bool]
) -> Iterator[tuple[AlteredStep, dict[str, np.ndarray]]]:
    """Yields what a kernel with each alteration would store. An alteration comes once for each output that it hits."""
    right = bundle.expected_arrays()
    recorder = CaseRecorder(bundle)
    for name in right:
        formula = Formula(recorder, name)
        counts: Counter[Any] = Counter()
        for alteration in (one for kind in ALTERATIONS for one in kind(formula)):
            key = alteration.kind.value, alteration.line, CONSTANT.sub("", alteration.says)
            step = AlteredStep(*key, counts[key], alteration.says)
            counts[key] += 1
            if is_wanted(step) and (values := formula.replayer.altered(alteration.changes)) is not None:
                yield step, right | {name: bundle.as_written(name, widened(values).reshape(right[name].shape))}


def with_more_steps(case: Case) -> Iterator[tuple[str, Bundle]]:
    """A flag may skip steps, and along an axis of length 1 there is nothing to read wrongly."""
    flags = (_with_attribute(case, name, not value) for name, value in case.attrs.items() if isinstance(value, bool))
    return _built(case, chain(flags, _with_extent(case, 1, OTHER_EXTENT)))


def with_other_inputs(case: Case) -> Iterator[tuple[str, Bundle]]:
    """Yields the case with other values, then with another attribute, and then with another shape."""
    yield from _with_other_values(case)
    numbers = {name: value for name, value in case.attrs.items() if type(value) in (int, float)}
    others = {name: value + 1 if isinstance(value, int) else OTHER_FLOAT_ATTRIBUTE for name, value in numbers.items()}
    yield from _built(case, (_with_attribute(case, name, new) for name, new in others.items() if new != numbers[name]))
    yield from with_more_steps(case)
    for extent in sorted({extent for spec in case.input_specs.values() for extent in spec.shape} - {0, 1}):
        yield from _built(case, _with_extent(case, extent, SHORT_EXTENT if extent >= OTHER_EXTENT else OTHER_EXTENT))


def _with_other_values(case: Case) -> Iterator[tuple[str, Bundle]]:
    """One input is changed at a time, and then all floats are."""
    own = CaseRecorder(build(case)).inputs
    free = [name for name in own if name not in case.hunt.get("fixed", ())]
    floats = [name for name in free if dtype_of(own[name].dtype).is_float]
    noise = {
        name: Stream(case.seed, f"audit {name}").normal(x.size).reshape(x.shape).astype(np.float64)
        for name, x in own.items()
    }
    changes = [("varied values", {name: _varied(own[name], noise[name])}) for name in free if name not in floats]
    for what, make in OTHER_FLOATS.items():
        for names in [[name] for name in floats] + [floats] * (len(floats) > 1):
            changes.append((what, {name: round_to(make(noise[name]), own[name].dtype.name) for name in names}))
    for what, changed in changes:
        if bundle := _in_domain(case, {**own, **changed}):
            yield f"{what} in {', '.join(changed)}", bundle


def _varied(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """An integer may be an index, so it stays within the range that the case has, or else from 0 to 1."""
    least, most = min(0, int(values.min(initial=0))), int(values.max(initial=1))
    return np.asarray(least + np.floor(noise % 0.1 * 10 * (most - least + 1))).astype(values.dtype)


def _with_attribute(case: Case, name: str, value: Any) -> tuple[str, Case]:
    return f"`{name}={value!r}`", replace(case, attrs={**case.attrs, name: value})


def _with_extent(case: Case, old: int, new: int) -> Iterator[tuple[str, Case]]:
    """Axes of one length are taken to belong together. Those of length 1 may not, so each is also changed alone."""
    axes = {axis for spec in case.input_specs.values() for axis, extent in enumerate(spec.shape) if extent == old}
    places: list[int | str] = [*sorted(axes), *(key for key, extent in case.shape.items() if extent == old)]

    def resized(form: Argument, moved: list[int | str]) -> Any:
        if isinstance(form, tuple):
            return tuple(resized(one, moved) for one in form)
        return form and replace(
            form, shape=tuple(new if extent == old and at in moved else extent for at, extent in enumerate(form.shape))
        )

    for moved in [[place] for place in places if old == 1 and len(places) > 1] + [places]:
        arguments = {name: resized(form, moved) for name, form in case.arguments.items()}
        shape = {key: new if key in moved else extent for key, extent in case.shape.items()}
        other = replace(case, arguments=arguments, shape=shape, split=None)
        changed = [(name, spec) for name, spec in other.input_specs.items() if spec != case.input_specs[name]]
        if changed:
            yield ", ".join(f"{name} of shape {list(spec.shape)}" for name, spec in changed), other


def _built(case: Case, others: Iterator[tuple[str, Case]]) -> Iterator[tuple[str, Bundle]]:
    """A kernel may be meant for only one value of an attribute or an extent. The case then has it as `fixed`."""
    for change, other in others:
        is_allowed = all(_settings(other).get(name) == _settings(case).get(name) for name in case.hunt.get("fixed", ()))
        if is_allowed and (bundle := _in_domain(other)):
            yield change, bundle


def _settings(case: Case) -> dict[str, Any]:
    """Gives everything that `fixed` can name, by that name."""
    shapes = {name: spec.shape for name, spec in case.input_specs.items()}
    axes = {f"{name}.{at}": shape[at] for name, shape in shapes.items() for at in range(-len(shape), len(shape))}
    return {**shapes, **axes, **case.shape, **case.attrs}


def _in_domain(case: Case, inputs: dict[str, np.ndarray] | None = None) -> Bundle | None:
    try:
        bundle = build(case, inputs)
    except InputError:
        return None
    return bundle if all(np.isfinite(widened(values)).all() for values in bundle.expected_arrays().values()) else None
