"""What a report shows of a launch's log."""

import os
import re
from pathlib import Path

from npuverify.operators.user_code import is_installed

MAX_BYTES_READ = 1 << 18
MAX_LINES = 10
MAX_LINE_LENGTH = 500
# After a crash, Python lists its modules, its other threads and its C stack, and torch lists its frames in C++.
NOISE = re.compile(
    r"^(?:Extension modules: .*|frame #\d+: .*|(?:Thread 0x|Current thread's C stack).*(?:\n  .*)*)$\n?", re.MULTILINE
)
FRAME = re.compile(r'  File "(?P<file>.*)", line .*\n(?:    .*\n)*')
STACK = re.compile(rf"^.*\(most recent call (?P<order>first|last)\):\n(?:{FRAME.pattern})+", re.MULTILINE)


def last_words(log: Path) -> list[str]:
    """The last lines, with each stack cut to one frame so that it does not push out what the kernel printed."""
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_BYTES_READ))
        lines = file.read().decode(errors="replace").splitlines()
    text = "".join(f"{line[:MAX_LINE_LENGTH]}\n" for line in lines if line.strip())
    return STACK.sub(_innermost_frame, NOISE.sub("", text)).splitlines()[-MAX_LINES:]


def _innermost_frame(stack: re.Match[str]) -> str:
    """A frame of the user's own code is preferred."""
    frames = list(FRAME.finditer(stack[0]))
    if stack["order"] == "last":
        frames.reverse()
    own = [frame for frame in frames if not frame["file"].startswith("<") and not is_installed(frame["file"])]
    return (own or frames)[0][0]
