"""This machine's memory, and its Python."""

import os
import sys

# As `python -m`, but a stray file in the current folder does not replace a module of the same name.
RUN_MODULE = """
import sys
sys.path.append(sys.path.pop(0))
import runpy
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def python_running(module: str) -> list[str]:
    return [sys.executable, "-u", "-X", "faulthandler", "-c", RUN_MODULE, module]
