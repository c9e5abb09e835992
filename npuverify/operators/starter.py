"""A new operator's folder, copied from the template under the user's name for it."""

import keyword
import os
import re
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.operators.registry import operator_names

TEMPLATE = Path(__file__).parent / "template"


def write_operator(name: str, folder: Path) -> list[Path]:
    """Write NAME.py and cases.yaml, or nothing."""
    class_name = name.title().replace("_", "")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name) or keyword.iskeyword(class_name):
        raise InputError(
            f"cannot call an operator {name!r}. Accepted: up to 64 lower-case letters, digits and underscores "
            "that start with a letter and are no Python keyword, such as my_op"
        )
    if name in operator_names():
        raise InputError(f"there is an operator {name!r} already. Choose another name, or run `npuverify init {name}`")
    sources = {folder / f"{name}.py": TEMPLATE / "my_op.py", folder / "cases.yaml": TEMPLATE / "cases.yaml"}
    for file in sources:
        check_absent(file)
    for file, source in sources.items():
        template = source.read_text(encoding="utf-8")
        write_text(file, template.replace("my_op", name).replace("MyOp", class_name))
    return list(sources)


def check_absent(file: Path) -> None:
    if os.path.lexists(file):
        raise InputError(f"{file}: exists, and is left alone. Choose another -o")
