"""What a command is told of its case: as `{name}` among its arguments, and as `NPUVERIFY_NAME` in its environment."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuverify.cases.model import Case
from npuverify.core.errors import InputError, choices

PLACEHOLDER = re.compile(r"(?<!\$)\{(dtype|(?:shape|attrs)\.\w+)\}|\{(golden|out|slot|name)\}")
OF_THE_LAUNCH = ("golden", "out", "slot")
SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}


def values_of(case: Case) -> dict[str, str]:
    """All values but those of the launch."""
    values = {"name": case.name, "dtype": case.dtype}
    values |= {f"shape.{name}": _as_text(value) for name, value in case.shape.items()}
    values |= {f"attrs.{name}": _as_text(value) for name, value in case.attrs.items()}
    return values


def variable_name(key: str) -> str:
    return "NPUVERIFY_" + key.replace(".", "_").upper()


def variables_of(values: Mapping[str, str]) -> dict[str, str]:
    """Two names that differ only in case keep theirs, since one variable cannot hold both."""
    names = [variable_name(key) for key in values]
    variables = {}
    for (key, value), name in zip(values.items(), names):
        section, _, own_name = key.partition(".")
        variables[name if names.count(name) == 1 else f"{variable_name(section)}_{own_name}"] = value
    return variables


def check_known(command: str, values: Mapping[str, str]) -> None:
    for key in _keys_in(command):
        if key not in (*values, *OF_THE_LAUNCH):
            raise InputError(f"--run: {{{key}}} is not in this case. {choices(key, [*OF_THE_LAUNCH, *values])}")


def filled_in(words: list[str], values: Mapping[str, str]) -> list[str]:
    """The command was split first, and is filled in one pass, so that no value is ever parsed."""
    for position, word in enumerate(words):
        if _is_shell_script(words, position):
            _check_is_no_code(word, values)
    return [PLACEHOLDER.sub(lambda found: values[found[1] or found[2]], word) for word in words]


def _keys_in(text: str) -> list[str]:
    return [found[1] or found[2] for found in PLACEHOLDER.finditer(text)]


def _is_shell_script(words: list[str], position: int) -> bool:
    if position < 2 or not re.fullmatch(r"-[a-z]*c", words[position - 1]):
        return False
    return any(Path(word).name in SHELLS for word in words[:position])


def _check_is_no_code(script: str, values: Mapping[str, str]) -> None:
    for key in _keys_in(script):
        if shlex.quote(values[key]) != values[key]:
            raise InputError(
                f"--run: {{{key}}} is {values[key]!r}, which the shell would take as code. "
                f'Accepted inside a shell script: "${variable_name(key)}"'
            )


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
