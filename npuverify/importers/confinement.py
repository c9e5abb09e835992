"""What keeps another tool's code from harming an import. It runs in a worker, so a crash or a hang costs one case."""

import resource
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import TypeVar

from npuverify.core.errors import InputError
from npuverify.core.machine import physical_memory
from npuverify.importers.model import Draft
from npuverify.importers.trial import CASE_NAME
from npuverify.operators.user_code.errors import wrap_user_errors

Result = TypeVar("Result")

MAX_REASON = 500  # characters
MEMORY_SHARE = 0.5  # of the machine's
NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")


class _UsesNetwork(BaseException):
    """Not an Exception, which the reference might catch and answer with something made up."""


def confined(function: Callable[[Draft, int | None], Result], draft: Draft, max_elements: int | None) -> Result:
    """Only for a worker, which keeps the limits. Whatever goes wrong becomes an InputError with the reason."""
    _set_limits()
    try:
        with wrap_user_errors(draft.code_file) if draft.code_file else nullcontext():
            return function(draft, max_elements)
    except _UsesNetwork:
        raise InputError("the reference uses the network, so its result does not follow from the inputs") from None
    except Exception as error:
        raise InputError(_reason(error)[:MAX_REASON]) from None


@cache
def _set_limits() -> None:
    sys.dont_write_bytecode = True  # It would land in the other tool's checkout.
    limit = int(MEMORY_SHARE * physical_memory())
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    sys.addaudithook(_refuse_network)


def _refuse_network(event: str, arguments: tuple[object, ...]) -> None:
    """Some goldens ask a server with a GPU. This finds them, and is no defence against code that means harm."""
    if event in NETWORK_EVENTS:
        raise _UsesNetwork


def _reason(error: Exception) -> str:
    """The first message, without the places in our scratch files that were put in front of it."""
    while isinstance(error.__context__, InputError):
        error = error.__context__
    if not isinstance(error, InputError):
        return f"the reference raises {type(error).__name__}: {error}"
    return str(error).removeprefix(f"case {CASE_NAME}: ").removeprefix("case: ")
