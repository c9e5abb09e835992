"""Reading a YAML file within limits on its size. Each value remembers its file, line and key, for any complaint."""

import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from npuverify.core.errors import InputError, choices
from npuverify.operators.keys import is_integer

MAX_NUMBER = 1e300  # leaves room to take the difference of two in float64

MAX_BYTES = 2 << 20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # once every alias is written out
TOO_DEEP = f"nested deeper than the {MAX_DEPTH} levels accepted"
FREE_TEXT = re.compile(r"""(^|[ \t])#.*|"[^"]*"|'[^']*'|\b(note|known_failure): .*""")

# A Chinese keyboard types these in place of YAML's punctuation, and web pages and chats paste them.
LOOK_ALIKES = {
    "\uff0c": ("a full-width comma", "an ASCII comma"),
    "\u3001": ("an ideographic comma", "an ASCII comma"),
    "\uff1a": ("a full-width colon", "an ASCII colon"),
    "\uff3b": ("a full-width bracket", "an ASCII bracket"),
    "\uff3d": ("a full-width bracket", "an ASCII bracket"),
    "\u3010": ("a full-width bracket", "an ASCII bracket"),
    "\u3011": ("a full-width bracket", "an ASCII bracket"),
    "\uff5b": ("a full-width brace", "an ASCII brace"),
    "\uff5d": ("a full-width brace", "an ASCII brace"),
    "\u00a0": ("a no-break space", "a plain space"),
    "\u202f": ("a no-break space", "a plain space"),
    "\u3000": ("a full-width space", "a plain space"),
    "\u200b": ("a zero-width space", "nothing"),
    "\u201c": ("a curly quotation mark", "an ASCII one"),
    "\u201d": ("a curly quotation mark", "an ASCII one"),
    "\u2212": ("a typeset minus sign", "an ASCII hyphen"),
}


class Value(NamedTuple):
    data: Any
    file: Path | None = None
    node: Any = None  # of the YAML parser; None for a case given as a dict
    key: str = ""  # such as shape.rows
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "case"

    @property
    def folder(self) -> Path:
        """Paths in this value are relative to this folder."""
        return self.file.parent if self.file else Path()

    def fail(self, problem: str) -> NoReturn:
        key = f"{self.key}: " if self.key else ""
        raise InputError(f"{self.place}: {key}{problem}{look_alike_advice(self._as_typed())}")

    def reject(self, accepted: str) -> NoReturn:
        shown = "an empty value" if self.data is None else reprlib.repr(self.data)
        self.fail(f"cannot use {shown}. Accepted: {accepted}")

    @contextmanager
    def with_error_location(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.fail(str(error))

    def mapping(self, keys: Iterable[str] | None = None) -> dict[str, "Value"]:
        """With `keys`, any other key is an error."""
        if not isinstance(self.data, dict):
            self.reject("a mapping of `key: value`, with a space after each colon")
        pairs = self.node.value if self.node else []
        nodes = {key_node.value: (key_node, node) for key_node, node in pairs if key_node.id == "scalar"}
        children = {}
        for name, data in self.data.items():
            key_node, node = nodes.get(name, (self.node, None))
            key = f"{self.key}.{name}" if self.key else str(name)
            children[str(name)] = self._replace(data=data, node=node, key=key, line=_line_of(key_node, self.line))
        if keys is not None:
            check_keys(children, keys)
        return children

    def sequence(self) -> list["Value"]:
        if not isinstance(self.data, list | tuple) or not self.data:
            self.reject("a list with at least one entry")
        nodes = self.node.value if self.node else [None] * len(self.data)
        return [
            self._replace(data=data, node=node, line=_line_of(node, self.line)) for data, node in zip(self.data, nodes)
        ]

    def listed(self) -> list["Value"]:
        """Unlike a `sequence`, it may be empty. A value that is no list stands for a list of one."""
        if not isinstance(self.data, list | tuple):
            return [self]
        return self.sequence() if self.data else []

    def text(self) -> str:
        """The text is kept as it was typed: `007` stays `007`."""
        if self.data is None or isinstance(self.data, dict | list | set | bytes) or not str(self.data).strip():
            self.reject("text")
        return self.node.value if self.node else str(self.data)

    def plain_text(self) -> str:
        """Outside quotes, a look-alike of YAML's punctuation is refused, since it was probably meant as punctuation."""
        if self.node and not self.node.style and look_alike_advice(self.text()):
            self.fail(f"{self.text()!r} is read as one piece of text. Put it in quotes if that is meant")
        return self.text()

    def path(self) -> str:
        return str((self.folder / self.text()).absolute())

    def flag(self) -> bool:
        if not isinstance(self.data, bool):
            self.reject("true or false")
        return self.data

    def number(self) -> float:
        if isinstance(self.data, str) and self.data.lower().lstrip("+-") in ("inf", "nan"):  # YAML wants a dot in front
            return float(self.data)
        is_number = isinstance(self.data, int | float) and not isinstance(self.data, bool)
        if not is_number or MAX_NUMBER < abs(self.data) < inf:
            self.reject("a number, without quotes")
        return self.data

    def integer(self, least: int, most: int) -> int:
        number = self.whole()
        if not is_integer(number, least, most):
            self.reject(f"a whole number from {least} to {most}")
        return number

    def whole(self) -> Any:
        """Return the data, with `1e3` and `8.0` as the integers that they are."""
        return _whole(self.data)

    def _as_typed(self) -> str:
        """A mapping's values are left out, since its free text may well hold any punctuation."""
        items = self.data if isinstance(self.data, list) else [self.data]
        return " ".join([self.key, *(item for item in items if isinstance(item, str))])


Settings = dict[str, Value]


def check_keys(settings: Settings, keys: Iterable[str]) -> None:
    keys = list(keys)
    for name, value in settings.items():
        if name not in keys:
            advice = ". Put an ASCII colon and a space after a key" if ":" in name or "\uff1a" in name else ""
            value.fail(f"unknown key{advice}. {choices(name, keys)}")


def read_documents(path: Path) -> list[Value]:
    """Empty documents are left out."""
    from ruamel.yaml import YAML, YAMLError

    raw = _read_bytes(path)
    yaml = YAML(typ="safe", pure=True)
    documents = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about anchors that are defined twice, which YAML allows
            for node in yaml.compose_all(raw):
                _check_node(path, node, depth=1, sizes={})
                data = yaml.constructor.construct_document(node)
                documents.append(Value(data=data, file=path, node=node, line=_line_of(node)))
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:  # the parser lets the last four out
        raise InputError(_syntax_message(path, raw, error)) from None
    return [document for document in documents if document.data is not None]


def parse_inline(text: str) -> Any:
    """Read one value, as it is typed on a command line."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError):
        raise InputError(f"{text!r} is not valid YAML{look_alike_advice(text)}") from None


def look_alike_advice(text: str, where: str = "It") -> str:
    """Return the end of a message about this text, or nothing if the text holds no look-alike."""
    for character in text:
        if character in LOOK_ALIKES:
            name, replacement = LOOK_ALIKES[character]
            return f". {where} has {name} (U+{ord(character):04X}): replace that with {replacement}"
    return ""


def _line_of(node: Any, default: int = 0) -> int:
    return node.start_mark.line + 1 if node else default


def _whole(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_whole(item) for item in data]
    if hasattr(data, "tolist"):  # from NumPy, in a case given as a dict
        return _whole(data.tolist())
    if isinstance(data, float) and data.is_integer():
        return int(data)
    return data


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError(
            f"{path}: larger than the {MAX_BYTES >> 20} MiB accepted for a case file. Split it, or use a sweep"
        )
    return raw


class _Size(NamedTuple):
    """This measures a node and all that lies under it, with aliases expanded."""

    values: int
    levels: int


def _check_node(path: Path, node: Any, *, depth: int, sizes: dict[int, _Size]) -> _Size:
    """`sizes` holds the nodes seen so far, so that an alias is measured without being expanded."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path}:{_line_of(node)}: {TOO_DEEP}")
    if id(node) not in sizes:
        children = [_check_node(path, child, depth=depth + 1, sizes=sizes) for child in _children(node)]
        values = 1 + sum(child.values for child in children)
        levels = 1 + max((child.levels for child in children), default=0)
        sizes[id(node)] = _Size(values, levels)
        if node.id == "mapping":
            _check_unique_keys(path, node)
    size = sizes[id(node)]
    if depth + size.levels - 1 > MAX_DEPTH:
        raise InputError(f"{path}:{_line_of(node)}: {TOO_DEEP}")
    if size.values > MAX_VALUES:
        raise InputError(f"{path}:{_line_of(node)}: aliases expand past the {MAX_VALUES:,} values accepted")
    return size


def _children(node: Any) -> list[Any]:
    if node.id == "mapping":
        return [child for pair in node.value for child in pair]
    return node.value if node.id == "sequence" else []


def _check_unique_keys(path: Path, mapping: Any) -> None:
    """The parser's own check skips mappings that merge an anchor."""
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if key.id != "scalar":
            continue
        if key.value in lines:
            raise InputError(f"{path}:{_line_of(key)}: duplicate key {key.value!r}, first on line {lines[key.value]}")
        lines[key.value] = _line_of(key)


def _syntax_message(path: Path, raw: bytes, error: Any) -> str:
    if getattr(error, "problem_mark", None):
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        advice = ". Indent with spaces, not tabs" if "'\\t'" in problem else _look_alikes_near(raw, error)
        return f"{path}:{error.problem_mark.line + 1}: not valid YAML: {problem}{advice}"
    if hasattr(error, "position"):
        accepted = "UTF-8, or UTF-16 with a byte order mark"
        return f"{path}: unreadable text at position {error.position}. Accepted: {accepted}"
    return f"{path}: not valid YAML: {error}"


def _look_alikes_near(raw: bytes, error: Any) -> str:
    """The parser may stumble only on the next line. Comments and quoted text may hold anything."""
    from ruamel.yaml.reader import Reader

    lines = raw.decode(Reader(raw).encoding or "utf-8", errors="replace").split("\n")
    last = error.problem_mark.line
    first = max(0, last - 1)
    if error.context_mark and "flow" in error.context:
        first = min(first, error.context_mark.line)
    for number in range(first, min(last + 1, len(lines))):
        advice = look_alike_advice(FREE_TEXT.sub("", lines[number]), where=f"Line {number + 1}")
        if advice:
            return advice
    return ""
