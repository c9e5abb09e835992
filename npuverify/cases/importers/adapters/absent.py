"""Packages that another tool's file imports, but that its reference may never use."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from npuverify.core.errors import InputError


@contextmanager
def standing_in(packages: Collection[str], known: Mapping[str, Any]) -> Iterator[None]:
    """Meanwhile every module of these packages can be imported, and has the `known` names."""
    finder = _Finder(packages, known)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in finder.made:
            sys.modules.pop(name, None)


class _Finder(Loader):
    def __init__(self, packages: Collection[str], known: Mapping[str, Any]) -> None:
        self.packages = packages
        self.known = known
        self.made: list[str] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.packages else None

    def exec_module(self, module: ModuleType) -> None:
        self.made.append(module.__name__)
        vars(module).update(self.known, __getattr__=lambda name: _absent(f"{module.__name__}.{name}"))


class _Absent(type):
    """Any other name can be imported and derived from. To call or test it is an error, so no result rests on it."""

    def __getattr__(cls, name: str) -> Any:
        if name == "dtype":  # NumPy asks for it when this class is given as a dtype.
            cls()
        return _absent(f"{cls.__name__}.{name}")

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(f"the reference needs {cls.__name__}, which is not available")

    __bool__ = __call__


def _absent(name: str) -> Any:
    if name.endswith("__"):
        raise AttributeError(name)
    return _Absent(name, (), {})
