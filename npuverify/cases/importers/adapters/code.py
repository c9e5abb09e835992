"""Running another tool's Python file.

An adapter lets the exceptions of that code through, since the recording tries a wider dtype after some of them.
"""

import ast
import inspect
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from npuverify.cases.importers.adapters.absent import standing_in
from npuverify.core.errors import InputError
from npuverify.operators.user_code import UserFile


def run_file(file: Path) -> UserFile:
    """A package that is not installed stops the file only where it is used. Many import one for a single dtype."""
    missing: list[str] = []
    while True:
        try:
            with standing_in(missing, {}):
                return UserFile(file, _OldConversionsLoader)
        except InputError as error:
            name = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
            if not name or "." in name or name in missing:
                raise
            missing.append(name)


def members_of(argument: Any) -> list[Any]:
    """The tensors of an argument, which may be one tensor, a list, or absent."""
    if isinstance(argument, list | tuple):
        return [member for member in argument if member is not None]
    return [] if argument is None else [argument]


def keywords_for(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that the function takes."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in arguments.items() if takes_any or name in parameters}


class _OldConversionsLoader(SourceFileLoader):
    def source_to_code(self, data: bytes, path: str) -> CodeType:  # type: ignore[override]
        return compile(_with_old_conversions(ast.parse(data, path)), path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)[_as_scalar.__name__] = _as_scalar
        super().exec_module(module)


def _with_old_conversions(tree: ast.Module) -> ast.Module:
    """Goldens take `int(axis)` of an array of shape [1], which the newest NumPy no longer allows."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="int" | "float"), args=[value]) if not isinstance(value, ast.Starred):
                node.args = [ast.copy_location(ast.Call(ast.Name(_as_scalar.__name__, ast.Load()), [value], []), value)]
    return ast.fix_missing_locations(tree)


def _as_scalar(value: Any) -> Any:
    return value.reshape(()) if getattr(value, "ndim", 0) and getattr(value, "size", None) == 1 else value
