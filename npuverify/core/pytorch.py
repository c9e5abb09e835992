"""Whether PyTorch can be used. A user of torch_npu needs one release of it, so no message says to replace it."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from npuverify.core.errors import InputError

OLDEST_TORCH = (2, 6)
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
ELSEWHERE = (
    "Leave it as it is if torch_npu needs it. Run `npuverify gen` in another environment and judge its bundle here, "
    "or write the reference in NumPy"
)


def import_torch(purpose: str, elsewhere: str = ELSEWHERE) -> Any:
    """`elsewhere` is the advice for a torch that is there and cannot be used."""
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise InputError(f"{purpose} needs PyTorch, which cannot be imported: {error}. {elsewhere}") from None
        raise InputError(
            f"{purpose} needs PyTorch, which is not installed. `pip install torch` adds it. "
            "With torch_npu, take the release of torch that it names"
        ) from None
    except (ImportError, RuntimeError, OSError) as error:
        advice = elsewhere if AUTOLOAD in os.environ else f"Set up CANN, or set {AUTOLOAD}=0 to do without torch_npu"
        raise InputError(f"{purpose} needs PyTorch, which cannot be imported: {error}. {advice}") from None
    if not torch_is_usable():
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise InputError(f"{purpose} needs PyTorch {oldest} or later, and this is {torch.__version__}. {elsewhere}")
    return torch


@contextmanager
def without_device_plugins() -> Iterator[None]:
    """Keep an import of torch from importing torch_npu, which fails unless CANN is set up."""
    setting = os.environ.get(AUTOLOAD)
    os.environ[AUTOLOAD] = "0"
    try:
        yield
    finally:
        del os.environ[AUTOLOAD]
        if setting is not None:
            os.environ[AUTOLOAD] = setting


def torch_is_usable() -> bool:
    """Whether it is imported already, and new enough to be recorded. An older one may crash the process.

    An older one also lets a crafted .pt file run code, in spite of `weights_only`.
    """
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_TORCH
