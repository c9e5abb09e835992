"""The tutorial, followed from top to bottom."""

import os
import re
import subprocess
import sys
from pathlib import Path

from custom.samples import ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def test_the_tutorial_works_as_written(tmp_path):
    """A block with a title is added to that file, `sh` is run, and each line of `text` was printed by it."""
    env = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    printed, commands = "", 0
    for language, file, body in BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text()):
        if file:
            with (tmp_path / file).open("a") as opened:
                opened.write(body + "\n")
        elif language == "text":
            assert [line for line in body.splitlines() if line.strip() not in printed] == [], printed
        else:
            assert language == "sh", f"this block is never run:\n{body}"
            printed = ""
            for command in body.splitlines():
                done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
                status = re.search(r"# exits with (\d)", command)
                assert done.returncode == (int(status[1]) if status else 0), command + done.stdout + done.stderr
                printed, commands = printed + done.stdout + done.stderr, commands + 1
    assert commands >= 10
