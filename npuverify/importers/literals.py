"""Python literals, as cells of a table hold them. Nothing is evaluated."""

import ast
import reprlib
import warnings
from pathlib import Path
from typing import Any

from npuverify.core.errors import InputError
from npuverify.importers.reading import read_source

MAX_CHARACTERS = 100_000
WORDS = {"inf": float("inf"), "nan": float("nan"), "true": True, "false": False, "none": None, "null": None}


def parse_literal(text: str) -> Any:
    """Tuples become lists. Also taken: bare `inf` and `nan`, `float('inf')`, and a bare word, which is text."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"longer than the {MAX_CHARACTERS:,} characters accepted")
    try:
        return literal_of(_parsed(text.strip(), "eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{reprlib.repr(text)} is not a literal") from None


def parse_module(path: Path) -> ast.Module:
    """The syntax of a Python file, which is not run."""
    try:
        return _parsed(read_source(path), "exec")
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid Python: {error}") from None


def literal_of(node: ast.expr | None) -> Any:
    """Raises ValueError for anything else."""
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return [literal_of(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {literal_of(key): literal_of(value) for key, value in zip(keys, values)}
        case ast.Name(id=word):
            return WORDS.get(word.lower(), word)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -literal_of(operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +literal_of(operand)
        case ast.Call(func=ast.Name(id="float"), args=[argument], keywords=[]):
            return float(literal_of(argument))
    raise ValueError("not a literal")


def _parsed(text: str, mode: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about escapes in other people's strings
        return ast.parse(text, mode=mode)
