"""Styled lines and progress bars on a terminal; the same lines, plain and unwrapped, in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TextIO

from npuverify.core.words import printable

Line = list[tuple[str, str]]  # (text, style)

STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow", "known": "bold magenta"}
QUIET_SECONDS = 0.5  # work that ends sooner shows no bar


def show(lines: Iterable[Line]) -> None:
    for line in lines:
        pieces = [(printable(text), style) for text, style in line]
        if sys.stdout.isatty():
            _show_wrapped(pieces)
            continue
        try:
            print("".join(text for text, _ in pieces), flush=True)
        except BrokenPipeError:  # as under `| head`: the verdict and the report files are still wanted
            _silence(sys.stdout)


def say(text: str, style: str = "") -> None:
    show([[(text, style)]])


def complain(text: str) -> None:
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:  # nobody is listening, but the exit status and the report files still count
        _silence(sys.stderr)


def columns(rows: list[list[str]], indent: int = 4) -> Iterator[Line]:
    """The first row is the heading. Nothing is ever cut short."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for number, row in enumerate(rows):
        yield [((" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip(), "" if number else "dim")]


class Bars:
    """This watches `core.progress`. Loops may nest, and lines that are printed meanwhile scroll above the bars."""

    def __init__(self) -> None:
        self._display: Any = None

    def __call__(self, items: Iterable[Any], total: int, label: str, at_once: bool) -> Iterator[Any]:
        started = time.monotonic()
        task = self._started().add_task(label, total=total) if at_once else None
        try:
            for done, item in enumerate(items, start=1):
                yield item
                if task is None and time.monotonic() - started > QUIET_SECONDS:
                    task = self._started().add_task(label, total=total)
                if task is not None:
                    self._display.update(task, completed=done)
        finally:
            if task is not None:
                self._display.remove_task(task)
                if not self._display.tasks:
                    self.close()

    def close(self) -> None:
        if self._display:
            self._display.stop()

    def _started(self) -> Any:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        parts = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        self._display = self._display or Progress(*parts, console=_console(), transient=True)
        self._display.start()
        return self._display


def _show_wrapped(pieces: Line) -> None:
    """It wraps at word boundaries, under the line's own indent."""
    from rich.padding import Padding
    from rich.text import Text

    text = Text.assemble(*pieces, overflow="fold")
    indent = len(text.plain) - len(text.plain.lstrip(" "))
    _console().print(Padding(text[indent:], (0, 0, 0, indent), expand=False))


def _silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@cache
def _console() -> Any:
    from rich.console import Console

    return Console(file=sys.stdout, highlight=False)
