"""Following a page of the manual from top to bottom."""

import multiprocessing
import os
import re
import shlex
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

from npuverify.__main__ import run

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
EXIT_STATUS = re.compile(r"# (?:exits with|退出码) (\d)")
PLAIN = re.compile(r"""npuverify ([\w ./:=,{}-]|'[^']*'|"[^"$`]*")*( #.*)?""")  # A shell would only split these.

# A command spends most of its time on imports, so it is forked from a process that has made them.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["npuverify.public", "npuverify.run.suite.runner", "jinja2", "torch"])


def blocks_of(page):
    """Each block is its language, its title and its text."""
    return BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def follow(blocks, folder, **variables):
    """A block with a title is added to that file, `sh` is run, and each line of `text` was printed by it.

    Returns the commands that ran.
    """
    environment = os.environ | variables
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    printed = ""
    commands = []
    for language, file, body in blocks:
        if file:
            with (folder / file).open("a", encoding="utf-8") as opened:
                opened.write(body + "\n")
        elif language == "text":
            assert [line for line in body.splitlines() if line.strip() not in printed] == [], printed
        else:
            assert language == "sh", f"this block is never run:\n{body}"
            lines = body.replace("\\\n", "").splitlines()
            printed = "".join(_run(command, folder, environment) for command in lines)
            commands += lines
    return commands


def _run(command, folder, environment):
    """Nothing that a command loads or changes reaches the next, since each has a process of its own."""
    with NamedTemporaryFile("r", encoding="utf-8") as log:
        process = FORKS.Process(target=_become, args=(command, folder, environment, log.name))
        process.start()
        process.join()
        printed = log.read()
    status = EXIT_STATUS.search(command)
    assert process.exitcode == (int(status[1]) if status else 0), f"{command}\n{printed}"
    return printed


def _become(command, folder, environment, log):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with Path(log).open("a") as opened:
        os.dup2(opened.fileno(), 1)
        os.dup2(opened.fileno(), 2)
    if not PLAIN.fullmatch(command):
        os.execv("/bin/sh", ["sh", "-c", command])
    sys.argv = shlex.split(command, comments=True)
    run()
