"""Dumps of msprobe: a dump.json for each step and rank, which lists calls, and a file for each tensor.

A dump.json may have a million records. So it is only indexed, and a record is read when it is needed.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from npuverify.core.errors import InputError
from npuverify.dumps import pt
from npuverify.dumps.names import natural_order
from npuverify.recording.tape import leaves

CALLS, MODULES, STACKS, TENSORS = "dump.json", "construct.json", "stack.json", "dump_tensor_data"
NAME = re.compile(
    r"(?P<family>\w+)\.(?P<function>.+)\.\d+\.(?P<stage>forward|backward)"
    r"|(?P<kind>Module|Cell)\.(?P<path>.+)\.(?P<direction>forward|backward)\.\d+"
)
TOKEN = re.compile(r"\s*(\S)")
FRAME = re.compile(r"File (.*?), (line \d+), in .*", re.DOTALL)
READ_CHARACTERS = 1 << 13
DUMP_AGAIN = 'Dump again with "task": "tensor" and "data_mode": ["all"] in the config.json of msprobe'


class DamagedDump(InputError):
    """A file of the dump is missing, or not as msprobe wrote it."""


class Span(NamedTuple):
    """Where a value stands in a JSON file, in bytes."""

    start: int
    stop: int


class CallName(NamedTuple):
    """The parts of a name such as `Functional.linear.0.forward` or `Module.mlp.up.Linear.forward.0`."""

    family: str
    function: str  # A module has its path and its class here.
    stage: str

    @classmethod
    def of(cls, name: str) -> "CallName":
        found = NAME.fullmatch(name)
        if found is None:
            return cls(name.partition(".")[0], "", "")
        if found["kind"]:
            return cls("Module", found["path"], found["direction"])
        return cls(found["family"], found["function"], found["stage"])


@dataclass(frozen=True)
class RecordedTensor:
    """A tensor as a record describes it."""

    dtype: str
    shape: tuple[int, ...]
    file: Path | None
    requires_grad: bool

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    def load(self) -> Any:
        if self.file is None:
            torch = pt.torch_for(Path(CALLS))
            if 0 in self.shape and isinstance(getattr(torch, self.dtype, None), torch.dtype):
                return torch.empty(self.shape, dtype=getattr(torch, self.dtype))
            raise InputError(f"the dump has only statistics of a tensor. {DUMP_AGAIN}")
        if not self.file.is_file():
            raise DamagedDump(f"{self.file}: no such file. Copy the whole of {TENSORS}, or dump again")
        try:
            tensor = pt.load(self.file)
        except InputError as error:
            raise DamagedDump(f"{error}. If it is cut short, copy it again, or dump again") from None
        if getattr(tensor, "shape", None) != self.shape:
            raise DamagedDump(
                f"{self.file}: holds no tensor of the shape {list(self.shape)} that {CALLS} gives. "
                "Dump again into an empty folder, and do not let msprobe slice the tensors"
            )
        return tensor.detach()


class Unspecified:
    """A dtype or a device that the dump does not spell out. msprobe does that only for keywords."""


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """The arguments and the results of one call. In a backward call, `args` are the gradients that came in."""

    args: list[Any] | None  # None if they were not dumped
    kwargs: dict[str, Any]
    parameters: dict[str, Any]
    output: list[Any] | None

    def tensors(self) -> list[RecordedTensor]:
        return recorded_tensors([self.args, self.kwargs, self.parameters, self.output])


def recorded_tensors(value: Any) -> list[RecordedTensor]:
    """The tensors in a part of a record."""
    return leaves(value, lambda item: isinstance(item, RecordedTensor))


@dataclass(frozen=True)
class Process:
    """What one rank has dumped in one step."""

    folder: Path
    prefix: str  # It tells the calls of several processes apart, as in `step0/rank1/`.

    def index(self) -> Iterator[tuple[str, Span]]:
        """The calls in the order in which they ended."""
        return ((name, span) for name, _, span in _members(self.folder / CALLS, "data"))

    def record(self, span: Span) -> CallRecord:
        with (self.folder / CALLS).open("rb") as file:
            file.seek(span.start)
            text = file.read(span.stop - span.start)
        try:
            data = json.loads(text)
            fields = {key: self._decoded(value) for key, value in data.items()}
            args, output = fields.get("input_args", fields.get("input")), fields.get("output")
            return CallRecord(
                args=None if args is None else list(args),
                kwargs={key: self._decoded(value) for key, value in data.get("input_kwargs", {}).items()},
                parameters=dict(fields.get("parameters") or {}),
                output=None if output is None else list(output),
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            where = f"{self.folder / CALLS}: the record at byte {span.start:,}"
            raise DamagedDump(f"{where} is not as msprobe writes it ({error!r}). Dump again") from None

    def check_has_tensors(self) -> None:
        if any((self.folder / TENSORS).glob("*.pt")) or next(self.index(), None) is None:
            return
        task = self.setting("task")
        if task == "tensor":
            raise InputError(f"{self.folder / TENSORS}: is missing or empty. Copy it too")
        raise InputError(f"{self.folder}: holds no tensors, since it was made with the task {task}. {DUMP_AGAIN}")

    def setting(self, key: str) -> Any:
        """The value of a key such as `task` or `level`, which stands before the calls."""
        with (self.folder / CALLS).open(encoding="latin-1") as file:
            found = re.search(rf'"{key}":\s*"(\w+)"', file.read(READ_CHARACTERS))
        return found and found[1]

    def modules(self) -> dict[str, str]:
        """The path of the module that made each call, as far as the dump says. At level L1 it does not."""
        paths: dict[str, str] = {}
        modules = {}
        with suppress(InputError, OSError):  # No verdict depends on this file.
            for name, module, _ in _members(self.folder / MODULES):
                parent = module[0] if isinstance(module, list) and module else module
                if isinstance(parent, str):
                    modules[name] = paths.setdefault(parent, CallName.of(parent).function.rpartition(".")[0])
        return modules

    def source_line(self, name: str) -> str | None:
        """Where the model's code made the call."""
        with suppress(InputError, OSError, ValueError, TypeError):  # No verdict depends on this file either.
            for _, (calls, frames), _ in _members(self.folder / STACKS):
                for found in map(FRAME.fullmatch, frames if name in calls else []):
                    if found and "torch" not in Path(found[1]).parts:
                        return f"{found[1]}, {found[2]}"
        return None

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decoded(item) for item in value]
        if not isinstance(value, dict):
            return value
        kind = value.get("type")
        if not isinstance(kind, str):
            return {key: self._decoded(item) for key, item in value.items()} if value else Unspecified()
        if "shape" in value:
            return RecordedTensor(
                dtype=value["dtype"].removeprefix("torch."),
                shape=tuple(value["shape"]),
                file=self.folder / TENSORS / Path(value["data_name"]).name if value.get("data_name") else None,
                requires_grad=bool(value.get("requires_grad")),
            )
        if kind == "torch.device":
            return "cpu"
        if kind == "torch.memory_format":
            return f"torch.{value['format']}"
        if kind == "torch.dtype" and not value["value"].startswith("torch."):
            return Unspecified()
        if kind == "slice":
            return slice(*value["value"])
        return ... if kind == "ellipsis" else value.get("value")


def is_dump(path: Path) -> bool:
    return any((folder / CALLS).is_file() and Process(folder, "").setting("task") for folder in _folders_under(path))


def processes_in(path: Path) -> list[Process]:
    """`path` is the whole dump, a step, a rank, or the dump.json of one."""
    folders = _folders_under(path)
    if not folders:
        problem = f"holds no {CALLS}" if path.exists() else "no such folder"
        raise InputError(f"{path}: {problem}. Accepted: the dump_path of msprobe, or a step or a rank in it, unpacked")
    if len(folders) == 1:
        return [Process(folders[0].absolute(), "")]
    return [Process(folder.absolute(), f"{folder.relative_to(path).as_posix()}/") for folder in folders]


def _folders_under(path: Path) -> list[Path]:
    if path.is_file():
        return [path.parent] if path.name == CALLS else []
    if (path / CALLS).is_file():
        return [path]
    # A rank that was killed before it wrote its list must not be passed over in silence.
    inner = [folder for pattern in ("rank*", "proc*", "step*/rank*", "step*/proc*") for folder in path.glob(pattern)]
    folders = {folder for folder in inner if (folder / TENSORS).is_dir()}
    folders |= {file.parent for pattern in ("*", "step*/*") for file in path.glob(f"{pattern}/{CALLS}")}
    return sorted(folders, key=lambda folder: natural_order(str(folder)))


def _members(path: Path, inside: str | None = None) -> Iterator[tuple[str, Any, Span]]:
    """The members of the file's JSON object, or of the object under its key `inside`, one at a time."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. msprobe writes it when the debugger stops: let the step finish")
    with path.open(encoding="latin-1", newline="") as file:  # A character is then a byte.
        stream = _JsonStream(file)
        try:
            for key in stream.names():
                if inside is None:
                    yield key, *stream.value()
                elif key == inside:
                    yield from ((name, *stream.value()) for name in stream.names())
                else:
                    stream.value()
        except (ValueError, RecursionError):
            raise InputError(
                f"{path}: is cut short or damaged after byte {stream.position:,}. "
                "Copy it again, or dump again and let the debugger stop before the program ends"
            ) from None


class _JsonStream:
    """Python's own parser over a window of the file. Faster ones refuse the `-Infinity` that msprobe writes."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.text = ""
        self.position = 0  # of `text` in the file

    def names(self) -> Iterator[str]:
        """The keys of an object. The caller reads the value of each."""
        self._take("{")
        is_last = self._peek() == "}" and self._take("}") == "}"
        while not is_last:
            key, _ = self.value()
            self._take(":")
            yield str(key)
            is_last = self._take(",}") == "}"

    def value(self) -> tuple[Any, Span]:
        self._peek()
        self._fill(READ_CHARACTERS)  # A number that the window cut short would parse too.
        while True:
            try:
                value, length = json.JSONDecoder().raw_decode(self.text)
            except json.JSONDecodeError:
                if not self._fill(2 * len(self.text)):
                    raise
            else:
                text = self._skip(length)
                value = value if text.isascii() else json.loads(text.encode("latin-1"))
                return value, Span(self.position - length, self.position)

    def _peek(self) -> str:
        while not (found := TOKEN.match(self.text)):
            if not self._fill(len(self.text) + READ_CHARACTERS):
                raise ValueError("the file ends")
        self._skip(found.start(1))
        return found[1]

    def _take(self, accepted: str) -> str:
        if self._peek() not in accepted:
            raise ValueError(f"one of {accepted} is missing")
        return self._skip(1)

    def _skip(self, count: int) -> str:
        skipped, self.text = self.text[:count], self.text[count:]
        self.position += count
        return skipped

    def _fill(self, length: int) -> bool:
        more = self.file.read(max(0, length - len(self.text)))
        self.text += more
        return bool(more)
