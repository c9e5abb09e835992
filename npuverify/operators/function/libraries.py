"""Functions of torch and NumPy by name, and which of the two a user's function takes."""

import ast
import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.operators.call import Arrays

LIBRARIES = ("torch", "numpy")


def is_library_name(name: str) -> bool:
    return name.partition(".")[0] in LIBRARIES and not name.endswith(".py") and ".py:" not in name


def torch_or_numpy(name: str) -> Callable[..., Any]:
    """Find the function with a dotted name such as `torch.nn.functional.gelu`."""
    library, *parts = name.split(".")
    if library not in LIBRARIES or not parts or not all(part.isidentifier() for part in parts):
        raise InputError(f"cannot use {name!r}. Accepted: a dotted name under torch or numpy, such as torch.softmax")
    if library == "torch":
        import_torch(f"operator {name}")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise InputError(f"{library} has no {name}. {_nearest(name)}".strip()) from None
    if not callable(found) or inspect.isclass(found):
        kind = "a class" if inspect.isclass(found) else f"a {type(found).__name__}"
        raise InputError(f"{name} is {kind}. Accepted: a function, such as torch.nn.functional.gelu")
    return found


def default_arrays(function: Callable[..., Any], named_in: Path | None = None) -> Arrays:
    """torch's own functions and layers take its tensors, and so does a function whose file imports torch."""
    library = library_of(function)
    if library:
        return library
    files = {file_of(function), named_in or file_of(function)}
    sources = (file.read_bytes() for file in files if file.suffix == ".py" and file.is_file())
    uses_torch = _holds_torch(getattr(innermost(function), "__globals__", {})) or any(map(_imports_torch, sources))
    return "torch" if uses_torch else "numpy"


def library_of(function: Callable[..., Any]) -> Arrays | None:
    """A user's own function belongs to no library."""
    function = innermost(function)
    owners = [function, getattr(function, "__objclass__", None), *type(function).__mro__]
    packages = {str(getattr(owner, "__module__", "")).partition(".")[0] for owner in owners}
    if "torch" in packages:
        return "torch"
    return "numpy" if "numpy" in packages else None


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the user's own function, inside any partial or decorator."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


def file_of(function: Callable[..., Any]) -> Path:
    """A function or a class that was typed at a prompt or in a notebook gets a name that no file has."""
    function = innermost(function)
    code = getattr(function, "__code__", None)
    if code is not None:
        return Path(code.co_filename)
    module = sys.modules.get(getattr(function, "__module__", None) or type(function).__module__)
    return Path(getattr(module, "__file__", None) or "<interactive>.py")


def _holds_torch(names: dict[str, Any]) -> bool:
    """This also serves where there is no file, as in a notebook."""
    return any(inspect.ismodule(value) and value.__name__.partition(".")[0] == "torch" for value in names.values())


@lru_cache
def _imports_torch(source: bytes) -> bool:
    """An import inside a function counts too. The cache goes by the source, since a file may be edited."""
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.append(node.module or "")
    return any(name.partition(".")[0] == "torch" for name in imported)


def _nearest(name: str) -> str:
    """Only a guess is offered, since the whole of a library is too much to list."""
    from difflib import get_close_matches

    parent, _, last = name.rpartition(".")
    try:
        names = dir(pkgutil.resolve_name(parent))
    except (ImportError, AttributeError):
        return ""
    close = get_close_matches(last, names, n=1)
    return f"Did you mean {parent}.{close[0]}?" if close else ""
