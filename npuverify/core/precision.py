"""What a case says of its kernel's arithmetic, where that is not the arithmetic of the reference as it is written."""

from dataclasses import dataclass
from typing import Any

from npuverify.core.dtypes import canonical
from npuverify.core.errors import InputError, choices

ARITHMETIC_TYPES = ("float16", "bfloat16", "float32")
MATMUL_TYPES = ("hf32", *ARITHMETIC_TYPES)
APPROXIMATE_INSTRUCTIONS = ("reciprocal", "rsqrt")
FORMULAS = ("rearranged",)
PRECISION_KEYS = ("compute", "accumulate", "matmul", "approximate", "formula")  # what a case may declare


@dataclass(frozen=True)
class Precision:
    """A case's `precision`. Names are accepted as people write them (`fp16`, `HF32`), and kept in one spelling."""

    compute: str | None = None  # every result may be rounded to this, and float32 allows no narrower arithmetic
    accumulate: str | None = None  # sums and atomic adds
    matmul: str | None = None  # the cube's operands
    approximate: tuple[str, ...] = ()  # instructions that are only good to about nine bits
    formula: str | None = None  # "rearranged" if it is only algebraically the reference's

    def __post_init__(self) -> None:
        object.__setattr__(self, "compute", _type_name("compute", self.compute, ARITHMETIC_TYPES))
        object.__setattr__(self, "accumulate", _type_name("accumulate", self.accumulate, ARITHMETIC_TYPES))
        object.__setattr__(self, "matmul", _type_name("matmul", self.matmul, MATMUL_TYPES))
        object.__setattr__(self, "approximate", _instruction_names(self.approximate))
        if self.formula not in (None, *FORMULAS):
            raise InputError(f"precision.formula is {self.formula!r}. {choices(self.formula, FORMULAS)}")

    def declared(self) -> dict[str, Any]:
        """The entries that a case file would have."""
        entries = {key: getattr(self, key) for key in PRECISION_KEYS}
        entries["approximate"] = list(self.approximate)
        return {key: value for key, value in entries.items() if value}


def _type_name(key: str, spelling: object, accepted: tuple[str, ...]) -> str | None:
    if spelling is None:
        return None
    try:
        name = canonical(spelling)
    except InputError:
        name = str(spelling).strip().lower()
    if name not in accepted:
        raise InputError(f"precision.{key} is {spelling!r}. {choices(spelling, accepted)}")
    return name


def _instruction_names(given: object) -> tuple[str, ...]:
    spellings = given if isinstance(given, (list, tuple)) else [given]
    names = set()
    for spelling in spellings:
        name = str(spelling).strip().lower()
        if name not in APPROXIMATE_INSTRUCTIONS:
            raise InputError(f"precision.approximate has {spelling!r}. {choices(spelling, APPROXIMATE_INSTRUCTIONS)}")
        names.add(name)
    return tuple(sorted(names))
