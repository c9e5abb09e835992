"""The numbers of a case, and the axes along which `hunt`, `cover` and `shrink` vary them.

A number is a key of `shape` (`rows`), an attribute, an entry of a list in either (`levels.0.1`), or an extent that has
no name (`x.1`). An axis is some numbers that move together.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuverify.cases.model import Case
from npuverify.cases.shape_numbers import numbers_in
from npuverify.core.errors import InputError
from npuverify.operators.call import TensorForm
from npuverify.operators.function.calling import member_names
from npuverify.tiling.platforms import Device

Numbers = Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Axis:
    """The first of its numbers is its size, and the others stay in proportion to that."""

    name: str
    numbers: tuple[str, ...]
    step: int = 1  # Its size is a multiple of this.
    one_more: tuple[str, ...] = ()  # These numbers are the size plus 1, as the length of a list of offsets is.
    is_attribute: bool = False  # No tensor has it.
    is_joint: bool = False  # It gives one size to several axes that can also move apart.

    @classmethod
    def of(cls, *names: str, is_joint: bool = False) -> "Axis":
        return cls(name=" = ".join(names), numbers=names, is_joint=is_joint)

    def size_in(self, case: Case) -> int:
        """It is 0 if the case has lost the axis, as a shorter list has."""
        return numbers(case).get(self.numbers[0], 0)

    def nearest(self, size: int) -> int:
        return -(-size // self.step) * self.step

    def resized(self, case: Case, size: int) -> Case:
        found = numbers(case)
        old = found.get(self.numbers[0])
        moved = {name: size if self.is_joint or not old else -(-found[name] * size // old) for name in self.numbers}
        return with_numbers(case, moved | dict.fromkeys(self.one_more, size + 1))


def numbers(case: Case) -> dict[str, int]:
    return unnamed_extents(case) | named_numbers(case.attrs) | named_numbers(case.shape)


def named_numbers(values: Mapping[str, Any]) -> dict[str, int]:
    lists = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
    return {".".join(map(str, path)): number for path, number in numbers_in(lists)}


def unnamed_extents(case: Case) -> dict[str, int]:
    return {
        f"{name}.{place}": extent
        for name, form in forms_of(case).items()
        for place, extent in enumerate(form.shape)
        if isinstance(extent, int)
    }


def key_of(number: str) -> str:
    """The key, attribute or input that holds it."""
    return number.partition(".")[0]


def with_numbers(case: Case, new: Numbers) -> Case:
    def rebuilt(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            items = [rebuilt(f"{name}.{place}", item) for place, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        return new.get(name, value) if type(value) is int else value

    forms = {name: replace(form, shape=rebuilt(name, form.shape)) for name, form in forms_of(case).items()}
    return replace(
        with_forms(case, forms) if forms else case,
        shape={name: rebuilt(name, value) for name, value in case.shape.items()},
        attrs={name: rebuilt(name, value) for name, value in case.attrs.items()},
    )


def stated_axes(case: Case) -> list[Axis]:
    """The axes that the case shows by itself, without a call of the reference.

    Each number of `shape` is one. So are equal numbers at the same place in different lists, which may have to agree.
    Equal extents that have no name move only together, and those of 1 are there to be broadcast.
    """
    named = named_numbers(case.shape)
    twins = defaultdict(list)
    for name, number in named.items():
        if "." in name:
            twins[name.partition(".")[2], number].append(name)
    equal = defaultdict(list)
    for name, extent in unnamed_extents(case).items():
        if extent > 1:
            equal[extent].append(name)
    return [
        *map(Axis.of, named),
        *(Axis.of(*names, is_joint=True) for names in twins.values() if len(names) > 1),
        *(Axis.of(*names) for names in equal.values()),
    ]


def forms_of(case: Case) -> dict[str, TensorForm]:
    """The forms of a function's tensors, with the members of a list on their own."""
    forms: dict[str, TensorForm] = {}
    for name, form in case.arguments.items():
        if isinstance(form, tuple):
            forms |= zip(member_names(name, len(form)), form)
        elif form:
            forms[name] = form
    return forms


def with_forms(case: Case, forms: Mapping[str, TensorForm]) -> Case:
    arguments = dict(case.arguments)
    for name, form in arguments.items():
        if isinstance(form, tuple):
            arguments[name] = tuple(forms.get(member, old) for member, old in zip(member_names(name, len(form)), form))
        elif form:
            arguments[name] = forms.get(name, form)
    return replace(case, arguments=arguments)


def cores_of(case: Case) -> int:
    return Device.of(case.platform, case.tiling).cores


def on_cores(case: Case, cores: int) -> Case:
    return replace(case, tiling={**case.tiling, "cores": cores})


def identity(case: Case) -> str:
    """A search tries no two cases that agree in this."""
    return repr((case.dtype, case.shape, case.arguments, case.attrs, case.tiling, list(case.inputs)))


def tensor_bytes(case: Case) -> int | None:
    """It is None if the operator refuses the shape, or if a tensor would be empty."""
    if not all(key.accepts(case.shape[name]) for name, key in case.operator.keys.items()):
        return None
    try:
        with case.wrap_user_errors():
            specs = [*case.input_specs.values(), *case.declared_output_specs.values()]
    except InputError:
        return None
    if any(min(spec.shape, default=1) <= 0 for spec in specs):
        return None
    return sum(spec.nbytes for spec in specs)
