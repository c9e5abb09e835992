"""`sweep`: one entry for each combination of some values."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from npuverify.cases.document import Settings, Value, check_keys
from npuverify.cases.model import Case
from npuverify.cases.names import label
from npuverify.cases.parse.function import axis_names_used
from npuverify.cases.parse.keys import Entry, parse_op
from npuverify.operators.registry import find_operator
from npuverify.tiling.split import names_used

PLAIN_KEYS = ("dtype", "seed", "platform")  # the keys of a case itself that a sweep may vary
FUNCTION_SECTIONS = ("shape", "attrs", "inputs")


class _Swept(NamedTuple):
    key: str  # as it stands under `sweep`
    name: str
    sections: tuple[str, ...]  # where the case has it; none for a key of the case itself
    values: list[Value]

    def is_given_in(self, layer: Settings) -> bool:
        if not self.sections:
            return self.name in layer
        return any(self.name in layer[section].mapping() for section in self.sections if section in layer)

    def as_layer(self, value: Value) -> Settings:
        """The case is then read as if the entry had given this value itself."""
        if not self.sections:
            return {self.name: value}
        return dict.fromkeys(self.sections, value._replace(data={self.name: value.data}, node=None, key="sweep"))


def count_cases(entry: Entry) -> int:
    """This is an upper limit, since an entry may fix some of what its file sweeps."""
    return prod(len(values.sequence()) for values in entry.merged("sweep").values())


def swept_entries(entry: Entry) -> Iterator[Entry]:
    sweep = _sweep_of(entry)
    for positions in _combinations(sweep):
        layers = [swept.as_layer(swept.values[position]) for swept, position in zip(sweep, positions)]
        suffix = "".join(_name_suffix(entry, swept, position) for swept, position in zip(sweep, positions))
        yield entry._replace(layers=(*entry.layers, *layers), name_suffix=suffix)


def check_sweep_has_effect(entry: Entry, cases: Sequence[Case]) -> None:
    """Refuse a key whose values all give the same launch, since the names of `cases` would claim otherwise."""
    sweep = _sweep_of(entry)
    if not sweep:
        return
    case_at = dict(zip(_combinations(sweep), cases))
    for axis, swept in enumerate(sweep):
        pairs = [(case, case_at[(*at[:axis], 0, *at[axis + 1 :])]) for at, case in case_at.items() if at[axis]]
        if pairs and all(_launch_the_same(*pair) for pair in pairs):
            user = "an input with no `dtype` of its own" if swept.name == "dtype" else "a shape, a capacity or a split"
            entry.merged("sweep")[swept.key].fail(
                f"changes no tensor and no argument of case {cases[0].name}, so every value would test the same. "
                f"Accepted: distinct values that reach {user}. An entry that gives its own {swept.name} is not swept"
            )


def _combinations(sweep: list[_Swept]) -> Iterator[tuple[int, ...]]:
    return product(*(range(len(swept.values)) for swept in sweep))


def _launch_the_same(first: Case, second: Case) -> bool:
    """The outputs are looked at last, since that runs a function. Only `dtype` can change them alone."""
    if _what_is_given(first) != _what_is_given(second):
        return False
    return first.dtype == second.dtype or first.output_specs == second.output_specs


def _what_is_given(case: Case) -> str:
    """A function sees neither `shape` nor `dtype`, but only what follows from them."""
    shape = [case.shape.get(name) for name in [*case.operator.keys, *names_used(case.split or ())]]
    return repr([case.as_dict() | {"name": None, "dtype": None, "shape": shape}, case.input_specs])


def _sweep_of(entry: Entry) -> list[_Swept]:
    """A value that an entry gives itself beats the file's sweep over it."""
    given = entry.merged("sweep")
    if not given:
        return []
    for value in (value for values in given.values() for value in values.sequence()):
        if isinstance(value.data, str) and value.data.strip():
            value.plain_text()  # This refuses a list that was typed with full-width commas.
    operator = find_operator(parse_op(entry))
    if operator.is_function:
        sweep = {key: _swept_in_function(entry, key, values.sequence()) for key, values in given.items()}
    else:
        sections = dict.fromkeys(operator.tiling_keys, ("tiling",)) | dict.fromkeys(operator.keys, ("shape",))
        check_keys({key: values.sequence()[0] for key, values in given.items()}, [*sections, *PLAIN_KEYS])
        sweep = {
            key: _Swept(key=key, name=key, sections=sections.get(key, ()), values=values.sequence())
            for key, values in given.items()
        }
    own = entry.layers[-1]
    own_sweep = own["sweep"].mapping() if "sweep" in own else {}
    return [swept for key, swept in sweep.items() if key in own_sweep or not swept.is_given_in(own)]


def _swept_in_function(entry: Entry, key: str, values: list[Value]) -> _Swept:
    """A key may name its section, as in `attrs.dtype`. One that is nowhere else in the case is an attribute."""
    section, _, name = key.partition(".")
    if name and section in FUNCTION_SECTIONS:
        return _Swept(key=key, name=name, sections=(section,), values=values)
    if key in PLAIN_KEYS:
        return _Swept(key=key, name=key, sections=(), values=values)
    sections = {section for section in FUNCTION_SECTIONS if key in entry.merged(section)}
    if key in axis_names_used(entry):
        sections.add("shape")
    if any(isinstance(value.data, dict) and "shape" in value.data for value in values):
        sections.add("inputs")
    return _Swept(key=key, name=key, sections=tuple(sections) or ("attrs",), values=values)


def _name_suffix(entry: Entry, swept: _Swept, position: int) -> str:
    value = swept.values[position]
    if "inputs" in swept.sections:
        return f"_no_{swept.name}" if value.data is None else f"_{swept.name}{position}"
    is_in_default_name = bool(swept.sections) or swept.name == "dtype"
    if is_in_default_name and not entry.get("name"):
        return ""
    prefix = "" if not swept.sections and swept.name in ("dtype", "platform") else swept.name
    return f"_{prefix}{label(value.whole())}"
