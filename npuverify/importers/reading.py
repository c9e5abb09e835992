"""The text of another tool's file as it is really saved, and the Python literals in it. Nothing is evaluated."""

import ast
import codecs
import csv
import io
import reprlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npuverify.core.errors import InputError
from npuverify.core.files import naming_os_errors

MAX_BYTES = 64 << 20
CHINESE_WINDOWS = "gb18030"  # what Excel saves a CSV file in there
MAX_CHARACTERS = 100_000
WORDS = {"inf": float("inf"), "nan": float("nan"), "true": True, "false": False, "none": None, "null": None}


def read_source(path: Path) -> str:
    with naming_os_errors(path), path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError(f"larger than the {MAX_BYTES >> 20} MiB accepted. Split it")
    return decoded(raw)


def decoded(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF8).decode(CHINESE_WINDOWS, errors="replace")


def csv_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number. A quote that is not closed, or a cell that is too long, costs only its own row."""
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text.replace("\0", ""), newline="").readlines()
    start = 0
    while start < len(lines):
        reader = csv.reader((lines[at] for at in range(start, len(lines))), delimiter=separator, strict=True)
        try:
            cells = next(reader)
            length = reader.line_num
        except csv.Error:
            cells = next(csv.reader([lines[start]], delimiter=separator))
            length = 1
        yield start + 1, cells
        start += length


def parse_literal(text: str) -> Any:
    """Tuples become lists. Bare `inf` and `nan` and `float('inf')` are numbers, and another bare word is text."""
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
    """The value of a literal. Any other expression raises ValueError."""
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
        warnings.simplefilter("ignore")  # Python warns of the escapes in other people's strings.
        return ast.parse(text, mode=mode)
