"""The keys of a case's `shape`. Declared on an operator, each reads back as its value: `self.rows`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf, isfinite
from typing import Any, Generic, TypeVar

from npuverify.core.errors import InputError

Value = TypeVar("Value")

LARGEST = 2**40


class Key(ABC, Generic[Value]):
    """`example` goes into starter cases and seeds the search for branches. An `optional` key defaults to it."""

    def __init__(self, example: Value, doc: str = "", *, optional: bool = False) -> None:
        self.example = example
        self.doc = doc
        self.optional = optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, operator: Any, owner: type) -> Value:
        return self.example if operator is None else operator.shape[self.name]

    def convert(self, value: Any) -> Value:
        """Turn an accepted value into what the operator gets."""
        return value

    @abstractmethod
    def accepts(self, value: Any) -> bool: ...

    @property
    @abstractmethod
    def accepted(self) -> str:
        """This says in words what `accepts` lets through."""


class Int(Key[int]):
    def __init__(self, example: int, doc: str = "", *, least: int = 1, optional: bool = False) -> None:
        super().__init__(example, doc, optional=optional)
        self.least = least

    def accepts(self, value: Any) -> bool:
        return is_integer(value, self.least)

    @property
    def accepted(self) -> str:
        return f"a whole number from {self.least} to 2^40"


class Ints(Key[list[int]]):
    """A list as long as the example, or with `any_length` of 1 to 8 numbers."""

    def __init__(self, example: list[int], doc: str = "", *, least: int = 1, any_length: bool = False) -> None:
        super().__init__(example, doc)
        self.least = least
        self.lengths = range(1, 9) if any_length else range(len(example), len(example) + 1)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list) and len(value) in self.lengths and all(is_integer(n, self.least) for n in value)

    @property
    def accepted(self) -> str:
        length = self.lengths[0] if len(self.lengths) == 1 else "1 to 8"
        return f"a list of {length} whole numbers from {self.least} to 2^40"


class Pairs(Key[list[list[int]]]):
    def accepts(self, value: Any) -> bool:
        return isinstance(value, list) and 1 <= len(value) <= 256 and all(map(Ints([1, 1]).accepts, value))

    @property
    def accepted(self) -> str:
        return "a list of 1 to 256 pairs of whole numbers from 1 to 2^40"


class Flag(Key[bool]):
    """False unless set."""

    def __init__(self, doc: str = "") -> None:
        super().__init__(False, doc, optional=True)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, bool)

    @property
    def accepted(self) -> str:
        return "true or false"


class Float(Key[float]):
    """A number that need not be whole, such as a scale."""

    def __init__(
        self, example: float, doc: str = "", *, least: float = -inf, most: float = inf, optional: bool = False
    ) -> None:
        super().__init__(float(example), doc, optional=optional)
        self.least = least
        self.most = most

    def convert(self, value: Any) -> float:
        return float(value)

    def accepts(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return abs(value) <= sys.float_info.max and self.least <= value <= self.most

    @property
    def accepted(self) -> str:
        lower = f" from {self.least:g}" if isfinite(self.least) else ""
        upper = f" up to {self.most:g}" if isfinite(self.most) else ""
        return f"a finite number{lower}{upper}"


class Choice(Key[str]):
    """One of some words. The first is the example."""

    def __init__(self, options: Sequence[str], doc: str = "", *, optional: bool = False) -> None:
        if isinstance(options, str) or not options or not all(isinstance(option, str) for option in options):
            raise InputError(f'Choice cannot use {options!r}. Accepted: a list of words, such as ["sum", "mean"]')
        super().__init__(options[0], doc, optional=optional)
        self.options = tuple(options)

    def accepts(self, value: Any) -> bool:
        return value in self.options

    @property
    def accepted(self) -> str:
        return f"one of {', '.join(self.options)}"


def is_integer(value: Any, least: int, most: int = LARGEST) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and least <= value <= most
