"""What the name of a file or entry says about its contents."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct

from npuverify.core.dtypes import DTYPES, canonical
from npuverify.core.errors import InputError
from npuverify.core.source import ByteSource
from npuverify.dumps import layouts
from npuverify.dumps.entry import FileEntry, Refused, Role

ML_DTYPES_NAMES = [dtype.held_as for dtype in DTYPES.values() if dtype.held_as]
DTYPE = "|".join([*DTYPES, *ML_DTYPES_NAMES])
LAYOUT = "|".join(layouts.BY_NUMBER.values())
# TTK: golden_0_float16__shape_2x8x128
TTK_DESCRIPTION = re.compile(rf"(?P<name>.+)_(?P<dtype>{DTYPE})(?:__shape_(?P<shape>\d+(?:x\d+)*))?", re.ASCII)
# msaccucmp -t bin: <dump>.input.0.18_20.float16.ND
BIN_DESCRIPTION = re.compile(rf"(?P<name>.+\.\d+)\.(?P<shape>[\d_x]*)\.(?P<dtype>{DTYPE})\.(?P<layout>\w+)", re.ASCII)
# msaccucmp -t msnpy: <dump>.input.0.ND
MSNPY_DESCRIPTION = re.compile(rf"(?P<name>.+\.(?:input|output)\.\d+)\.(?P<layout>{LAYOUT})", re.ASCII)
# msaccucmp and msprobe, with any prefix: <dump>.output.0, <dump>.input.0.18x20. A scalar's shape is no text at all
DOTTED_POSITION = re.compile(r"(?:.*\.)?(input|output|space)\.(\d{1,6})(?:\.(?:\d+(?:x\d+)*)?)?", re.ASCII)
# msopst and TTK, after the case's name: output_0, dyn_output_0
PLAIN_POSITION = re.compile(r"(?:(?:dyn|geir|fail)_)*(input|output)_?(\d{1,6})", re.ASCII)
# ATB: intensor0, outtensor0
ATB_POSITION = re.compile(r"(in|out)tensor(\d{1,6})", re.ASCII)
TILING = re.compile(r"(?:(?:dyn|geir|fail)_)*tiling(?:_data)?")
GOLDEN = re.compile(r"golden|expect|(?<![a-z])ref(erence)?s?(?![a-z])", re.IGNORECASE)
TIMESTAMP = re.compile(r"\.\d{10,}")
# <op_type>.<op_name>.<task>.<stream>.<time>, the same without <stream>, or exception_info.<n>.<n>.<time>
CANN_DUMP = re.compile(rf".+\.\d+(?:\.\d+\.\d+|{TIMESTAMP.pattern})")
CONVERTED_CANN_DUMP = re.compile(rf"({CANN_DUMP.pattern})\.(?:input|output|space)\.\d+.*")
# CANN and msaccucmp put a hash in the place of a name that is too long, and list `hash,name` in this file.
HASHED_NAME = re.compile(r"[0-9]+|[0-9a-f]{32}")
HASHED_NAMES_FILE = "mapping.csv"
ROLES: dict[str, Role] = {"input": "input", "output": "output", "space": "workspace"}


class Description(Struct, frozen=True):
    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    layout: str = "ND"


def describe(stem: str) -> Description:
    """A file's stem, split into the tensor's name and what its producer appended."""
    if match := TTK_DESCRIPTION.fullmatch(stem):
        return Description(match["name"], canonical(match["dtype"]), _extents(match["shape"] or "") or None)
    if match := BIN_DESCRIPTION.fullmatch(stem):
        extents = _extents(match["shape"])
        shape = extents if len(extents) > 1 else None  # A single number only counts the elements.
        return Description(match["name"], canonical(match["dtype"]), shape, match["layout"])
    if match := MSNPY_DESCRIPTION.fullmatch(stem):
        return Description(match["name"], layout=match["layout"])
    return Description(stem)


def natural_order(name: str) -> list[str | int]:
    """With this key for sorting, step2 comes before step10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def stem_of(path: Path) -> str:
    return Path(_full_name(path)).stem


def lone_entry(path: Path, data: ByteSource, *, is_raw: bool = False) -> FileEntry:
    """The entry of a file that holds one tensor. The file's name says what its contents do not."""
    description = describe(stem_of(path))
    typed = not is_raw and _is_typed(data)
    return FileEntry(
        name=description.name,
        role=_role_of(description.name),
        file=path,
        data=data,
        typed=typed,
        layout=description.layout,
        stated_dtype=None if typed else description.dtype,
        stated_shape=description.shape,
        is_blocked=description.layout not in layouts.PLAIN,
    )


def contained_entry(path: Path, name: str, open_source: Callable[[str], ByteSource]) -> FileEntry:
    """The entry for a named tensor in a container. `open_source` gets its label, and may refuse this one tensor."""
    try:
        data = open_source(f"{path}:{name}")
    except InputError as error:
        data = Refused(str(error))
    typed = _is_typed(data)
    stated_dtype = None if typed else describe(name).dtype
    return FileEntry(name, _role_of(name), path, data, typed=typed, contained=True, stated_dtype=stated_dtype)


def position(name: str) -> tuple[Role, int] | None:
    if match := ATB_POSITION.fullmatch(name):
        return ROLES[f"{match[1]}put"], int(match[2])
    match = DOTTED_POSITION.fullmatch(name) or PLAIN_POSITION.fullmatch(name)
    return (ROLES[match[1]], int(match[2])) if match else None


def is_cann_dump(path: Path) -> bool:
    return CANN_DUMP.fullmatch(_full_name(path)) is not None


def has_timestamp(path: Path) -> bool:
    """A timestamp tells a CANN dump's name from one like lib.so.1.2.3."""
    return TIMESTAMP.search(_full_name(path)) is not None


def launch_of(path: Path) -> str | None:
    """The name of the CANN dump that this file is, or was converted from. Each launch has a dump of its own."""
    if is_cann_dump(path):
        return _full_name(path)
    match = CONVERTED_CANN_DUMP.fullmatch(stem_of(path))
    return match[1] if match else None


def _extents(text: str) -> tuple[int, ...]:
    return tuple(int(extent) for extent in re.findall(r"[0-9]+", text))


def _is_typed(data: ByteSource) -> bool:
    return data.dtype.type is not np.void


def _full_name(path: Path) -> str:
    """The file's name, or the one that it would have if its producer had not shortened it."""
    table = path.parent / HASHED_NAMES_FILE
    if HASHED_NAME.fullmatch(path.stem) and table.is_file():
        for line in table.read_text(encoding="utf-8", errors="replace").splitlines():
            hashed, _, original = line.partition(",")
            if hashed == path.name:
                return original
    return path.name


def _role_of(name: str) -> Role:
    """The role that a name suggests, with no operator to hold it against."""
    if GOLDEN.search(name):
        return "tensor"
    if place := position(name):
        return place[0]
    if TILING.fullmatch(name):
        return "tiling"
    first_word = re.split(r"[./]", name)[0].removesuffix("s")
    return "workspace" if first_word == "workspace" else ROLES.get(first_word, "tensor")
