"""An extent that is arithmetic on others, such as `heads * 128` or `sum(lengths)`."""

import ast
import operator
from collections.abc import Mapping
from functools import cache
from typing import Any

from npuverify.core.errors import InputError, choices
from npuverify.operators.keys import LARGEST

MAX_LENGTH = 200
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
FUNCTIONS = {"sum": sum, "max": max, "min": min, "len": len}
ACCEPTED = "Accepted: a whole number, a name, or arithmetic on those with + - * // % sum() max() min() len()"


def extent_of(text: str | int, numbers: Mapping[str, Any]) -> int:
    """`numbers` has a whole number or a list of them for each name."""
    if isinstance(text, int):
        return text
    for name in names_in(text):
        if name not in numbers:
            raise InputError(f"{name!r} is no key of the case's `shape`. {choices(name, numbers)}; or a whole number")
    try:
        extent = _value(_parsed(text), numbers)
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(f"cannot work out {text!r}. {ACCEPTED}") from None
    if type(extent) is not int or not 0 <= extent <= LARGEST:
        raise InputError(f"{text!r} is {extent!r}. Accepted: a whole number from 0 to {LARGEST}")
    return extent


def names_in(text: str) -> set[str]:
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


@cache
def _parsed(text: str) -> ast.expr:
    if text.isidentifier():  # It may be one of Python's keywords.
        return ast.Name(text)
    try:
        if len(text) <= MAX_LENGTH:
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"cannot use {text[:MAX_LENGTH]!r}. {ACCEPTED}")


def _value(node: ast.expr, numbers: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() as number):
            return number
        case ast.Name(id=name):
            return numbers[name]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](operator.index(_value(left, numbers)), operator.index(_value(right, numbers)))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](*(_value(arg, numbers) for arg in args))  # type: ignore[operator]
    raise ValueError(node)
