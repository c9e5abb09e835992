"""Costly arrays that several replays of one recording would work out alike.

The blocks of a matrix product all need the same right operand, and two error models need the same golden.
"""

from collections.abc import Callable, Hashable
from threading import Lock, get_ident
from typing import Any, TypeVar

from npuverify.recording.steps import Graph, Step

Result = TypeVar("Result")

MAX_STEPS = 64  # Keeping the values of a long loop would take more memory than its replay.


class Memo:
    """It keeps what belongs to the block that each thread is working on."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._steps_by_thread: dict[int, set[Step]] = {}
        self._entries: dict[tuple[Step, Hashable], tuple[Lock, list[Any]]] = {}

    def turn_to(self, block: Graph) -> None:
        with self._lock:
            self._steps_by_thread[get_ident()] = set(block.steps if len(block.steps) <= MAX_STEPS else ())
            in_use = set().union(*self._steps_by_thread.values())
            self._entries = {key: entry for key, entry in self._entries.items() if key[0] in in_use}

    def once(self, step: Step, what: Hashable, work_out: Callable[[], Result]) -> Result:
        """`what` names something that follows from the golden of the step. The caller must not change it."""
        origin = step.origin or step
        if origin not in self._steps_by_thread.get(get_ident(), ()):
            return work_out()
        with self._lock:
            lock, found = self._entries.setdefault((origin, what), (Lock(), []))
        with lock:
            if not found:
                found.append(work_out())
        return found[0]
