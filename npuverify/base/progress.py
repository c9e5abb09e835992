"""Long loops announce themselves here. Nothing is shown unless the command line installs a watcher."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Watcher = Callable[[Iterable[Any], int, str], Iterable[Any]]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def track(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    watch = watcher.get()
    return watch(items, total, label) if watch and label else items
