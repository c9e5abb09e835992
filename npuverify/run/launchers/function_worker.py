"""The worker process of `--call`. Its arguments are FILE.py:function and the descriptor of its pipe.

It is first sent the name of a library, which it loads with the user's file, and then one Request for each launch.
"""

import os
import sys
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from npuverify.core.errors import InputError
from npuverify.core.pytorch import import_torch
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code.errors import wrap_user_errors
from npuverify.operators.user_code.modules import imports_of
from npuverify.run.launchers.kernel_call import Refusal, Request, call_kernel

_loaded_once = cache(function_in_file)


def _answer(reference: str, message: Request | str) -> dict[str, np.ndarray] | None:
    function, file = _loaded_once(reference)
    if not isinstance(message, Request):
        if message == "torch":
            import_torch("--call")
        return None
    _print_to(message.log)
    with wrap_user_errors(file), imports_of(file):
        return call_kernel(function, message)


def _print_to(log: Path) -> None:
    """Whatever prints it: Python, or a library in C."""
    with log.open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())


def _serve(reference: str, pipe: Connection) -> None:
    while True:
        message = pipe.recv()
        try:
            pipe.send(_answer(reference, message))
        except InputError as error:
            raised = error.__cause__  # by the user's code
            if raised:
                traceback.print_exception(raised)
            pipe.send(Refusal(message=str(error), is_crash=raised is not None and isinstance(message, Request)))


if __name__ == "__main__":
    with suppress(EOFError):
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
