"""Cases as YAML that a person would have typed. A file that npuverify wrote is replaced only if nobody edited it."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from npuverify.cases.document import look_alike_advice
from npuverify.cases.model import Case
from npuverify.cases.names import stated_shape
from npuverify.core.errors import InputError
from npuverify.core.files import write_text
from npuverify.operators.user_code import relative_to
from npuverify.tiling.platforms import DEFAULT_PLATFORM

DEFAULTS = {"platform": DEFAULT_PLATFORM, "seed": 0}
LINE_WIDTH = 4096  # so that each key stays on one line

STAMP = "# Written by `npuverify {}`, which replaces this file only while it is unedited ({}).\n"


def cases_as_yaml(cases: Sequence[Case], folder: Path, comment: str = "") -> str:
    """The path of an operator is made relative to `folder`, where the file will lie."""
    entries = [_entry(case, folder) for case in cases]
    ops = {entry["op"] for entry in entries}
    shared = {"op": ops.pop()} if len(ops) == 1 else {}
    return entries_as_yaml(entries, shared, comment)


def entries_as_yaml(entries: Sequence[Mapping[str, Any]], shared: Mapping[str, Any], comment: str = "") -> str:
    """`shared` holds the keys that stand once at the top, and are left out of each entry."""
    rows = [{key: _inline(value) for key, value in entry.items() if key not in shared} for entry in entries]

    yaml = YAML()
    yaml.width = LINE_WIDTH
    yaml.indent(sequence=4, offset=2)
    text = io.StringIO()
    text.writelines(f"# {line}\n" for line in comment.splitlines())
    yaml.dump({key: _inline(value) for key, value in shared.items()} | {"cases": rows}, text)
    return text.getvalue()


def inline_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.width = LINE_WIDTH
    yaml.default_flow_style = True
    text = io.StringIO()
    yaml.dump([value], text)
    return text.getvalue().strip()[1:-1]


def write_stamped(path: Path, command: str, cases: Sequence[Case], comment: Sequence[str]) -> None:
    write_stamped_text(path, command, cases_as_yaml(cases, path.resolve().parent, "\n".join(comment)))


def write_stamped_text(path: Path, command: str, body: str) -> None:
    check_stamp(path, command)
    write_text(path, _stamp(command, body) + body)


def check_stamp(path: Path, command: str) -> None:
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    first_line, _, body = text.partition("\n")
    if text and first_line + "\n" != _stamp(command, body):
        raise InputError(
            f"{path}: exists and is not as `npuverify {command}` wrote it, so it is left alone. "
            "Remove it, or choose another -o"
        )


def _entry(case: Case, folder: Path) -> dict[str, Any]:
    entry = case.as_dict()
    for key, default in DEFAULTS.items():
        if entry[key] == default:
            del entry[key]
    entry["shape"] = stated_shape(case)
    if not entry["shape"]:
        del entry["shape"]
    entry["op"] = relative_to(case.op, folder)
    if case.prepare:
        entry["prepare"] = relative_to(case.prepare, folder)
    return entry


def _inline(value: Any) -> Any:
    """Have mappings and lists written on one line, in braces and brackets."""
    inline: CommentedSeq | CommentedMap
    if isinstance(value, list | tuple):
        inline = CommentedSeq(map(_inline, value))
    elif isinstance(value, Mapping):
        inline = CommentedMap({key: _inline(item) for key, item in value.items()})
    elif isinstance(value, str) and _needs_quotes(value):
        return SingleQuotedScalarString(value)
    else:
        return value
    inline.fa.set_flow_style()
    return inline


def _needs_quotes(text: str) -> bool:
    """Without them it would be read back as a number, or as mistyped punctuation."""
    return text.isprintable() and (text.lstrip("+-") in ("inf", "nan") or bool(look_alike_advice(text)))


def _stamp(command: str, body: str) -> str:
    return STAMP.format(command, xxhash.xxh32_hexdigest(body.encode()))
