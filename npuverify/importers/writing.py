"""The files that one source becomes: the entries of a case file, and its adapter as Python."""

import keyword
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from npuverify.cases.document import MAX_BYTES
from npuverify.cases.write import check_stamp, entries_as_yaml, write_stamped_text
from npuverify.core import words
from npuverify.core.dtypes import dtype_of
from npuverify.importers.model import Adapter, Argument, Draft, SourceFile
from npuverify.operators.function.calling import member_names
from npuverify.operators.function.record import DEFAULT_DTYPE
from npuverify.operators.user_code import relative_to

COMMAND = "import"
CASES_PER_FILE = 1000
MAX_STEM = 60
SHARED_KEYS = ("op", "prepare", "arrays", "platform")
UNFIT_FOR_A_NAME = re.compile(r"[^A-Za-z0-9_+-]+")
ADAPTERS = "npuverify.cases.importers.adapters"


class Destination:
    """A source becomes STEM.yaml, then STEM.2.yaml and so on if it has many cases, and perhaps STEM.adapter.py."""

    def __init__(self, source: SourceFile, folder: Path) -> None:
        self.folder = folder
        self.origin = os.path.relpath(source.path.resolve(), folder.resolve())
        self.source_name = "/".join(source.path.resolve().parts[1:][-2:])
        self.comment = f"From {self.origin!r}"
        self.stem = plain(source.stem, MAX_STEM) or "cases"
        if self._belongs_to_another_source():
            self.stem += f"_{xxhash.xxh32_hexdigest(os.fsencode(self.origin))}"
        self.adapter_file = folder.resolve() / f"{self.stem}.adapter.py"

    def check_unedited(self) -> None:
        for file in [*self._existing(), self.adapter_file]:
            check_stamp(file, COMMAND)

    def write(self, entries: Sequence[dict[str, Any]], adapter_code: str) -> list[Path]:
        self.check_unedited()
        stale = {*self._existing(), self.adapter_file}
        starts = range(0, len(entries), CASES_PER_FILE)
        texts = [text for start in starts for text in self._texts(entries[start : start + CASES_PER_FILE])]
        files = [self._case_file(number + 1) for number in range(len(texts))]
        self.folder.mkdir(parents=True, exist_ok=True)
        if adapter_code:
            write_stamped_text(self.adapter_file, COMMAND, f"# {self.comment}\n{adapter_code}")
            stale.remove(self.adapter_file)
        for file, text in zip(files, texts):
            write_stamped_text(file, COMMAND, text)
        for file in stale - set(files):
            file.unlink(missing_ok=True)
        return files

    def _texts(self, entries: Sequence[dict[str, Any]]) -> Iterator[str]:
        first = entries[0]
        shared = {
            key: first[key] for key in SHARED_KEYS if all(key in each and each[key] == first[key] for each in entries)
        }
        text = entries_as_yaml(entries, shared, words.printable(self.comment))
        if len(text.encode()) < MAX_BYTES // 2 or len(entries) == 1:
            yield text
        else:
            yield from self._texts(entries[: len(entries) // 2])
            yield from self._texts(entries[len(entries) // 2 :])

    def _case_file(self, number: int) -> Path:
        return self.folder / (f"{self.stem}.yaml" if number == 1 else f"{self.stem}.{number}.yaml")

    def _existing(self) -> list[Path]:
        later = re.compile(rf"{re.escape(self.stem)}\.\d+\.yaml")
        return [self._case_file(1), *(file for file in self.folder.glob("*.yaml") if later.fullmatch(file.name))]

    def _belongs_to_another_source(self) -> bool:
        """Names of cases must also differ by more than upper and lower case."""
        for file in self.folder.glob("*.yaml"):
            if file.stem.casefold() == self.stem.casefold():
                with file.open(encoding="utf-8", errors="replace") as opened:
                    origins = [line.rstrip("\n") for line in opened if line.startswith("# From ")]
                return file.stem != self.stem or (bool(origins) and origins[0] != f"# {self.comment}")
        return False


def entry_of(draft: Draft, adapter_file: Path, folder: Path) -> dict[str, Any]:
    """The draft as an entry of a case file in `folder`."""
    dtypes = [tensor["dtype"] for tensor in draft.tensors]
    floats = [dtype for dtype in dtypes if dtype_of(dtype).is_float]
    dtype = [*floats, *dtypes, DEFAULT_DTYPE][0]
    op = f"{adapter_file}:{object_name(draft.op)}" if isinstance(draft.op, Adapter) else draft.op
    op = relative_to(op, folder)
    entry = {
        "op": op,
        "prepare": draft.prepare and f"{op}_prepare",
        "arrays": draft.arrays,
        "platform": draft.platform,
        "dtype": dtype,
        "inputs": {name: _input(name, argument, dtype, draft.scratch) for name, argument in draft.inputs.items()},
        "attrs": draft.attrs,
        "tags": draft.tags,
    }
    return {key: value for key, value in entry.items() if value}


def adapter_code(drafts: Sequence[Draft], folder: Path) -> str:
    """The text of a Python file in `folder` that makes the adapters. It is empty if no draft needs one."""
    definitions: dict[str, str] = {}
    imports = set()
    for draft in drafts:
        if not isinstance(draft.op, Adapter):
            continue
        name = object_name(draft.op)
        imports.add(f"from {ADAPTERS}.{draft.op.module} import {draft.op.class_name}")
        arguments = [_as_code(draft.op.file, folder)]
        arguments += [f"{key}={_as_code(value, folder)}" for key, value in draft.op.settings.items()]
        definitions[name] = f"{name} = {draft.op.class_name}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
        if draft.prepare:
            definitions[f"{name}_prepare"] = f"{name}_prepare = {name}.prepare"
    if not definitions:
        return ""
    head = ["from pathlib import Path", "", *sorted(imports), "", "HERE = Path(__file__).parent", ""]
    return "\n".join([*head, *definitions.values(), ""])


def object_name(adapter: Adapter) -> str:
    """The name has a hash, since adapters of one name may differ in their settings."""
    name = re.sub(r"\W", "_", adapter.name, flags=re.ASCII)
    settings = [value for value in adapter.settings.values() if not isinstance(value, Path)]
    name = f"{name}_{xxhash.xxh32_hexdigest(repr(settings).encode())[:4]}"
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"op_{name}"


def plain(text: str, length: int) -> str:
    """The text, made fit for the name of a file or a case."""
    return UNFIT_FOR_A_NAME.sub("_", text)[:length].strip("_-")


def _input(name: str, argument: Argument, dtype: str, scratch: Sequence[str]) -> Any:
    if isinstance(argument, list):
        return [_input(*member, dtype, scratch) for member in zip(member_names(name, len(argument)), argument)]
    if argument is None:
        return None
    entry = {key: value for key, value in argument.items() if (key, value) != ("dtype", dtype)}
    return entry | {"scratch": True} if name in scratch else entry


def _as_code(value: Any, folder: Path) -> str:
    return f"HERE / {os.path.relpath(value, folder.resolve())!r}" if isinstance(value, Path) else repr(value)
