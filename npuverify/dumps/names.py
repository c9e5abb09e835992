"""What the name of a file or entry says about its contents."""

import re
from pathlib import Path
from typing import NamedTuple

from npuverify.dumps.entry import Role
from npuverify.dumps.guards import DTYPES

DTYPE = "|".join(DTYPES)
# TTK: golden_0_float16__shape_2x8x128
TTK_DESCRIPTION = re.compile(rf"(?P<name>.+)_(?P<dtype>{DTYPE})(?:__shape_(?P<shape>\d+(?:x\d+)*))?", re.ASCII)
# msaccucmp: <dump>.input.0.360.float16.ND
MSACCUCMP_DESCRIPTION = re.compile(rf"(?P<name>.+\.\d+)\.[\d_x]+\.(?P<dtype>{DTYPE})\.(?P<layout>\w+)", re.ASCII)
# msaccucmp and msprobe, with any prefix: <dump>.output.0, <dump>.input.0.18x20
DOTTED_POSITION = re.compile(r"(?:.*\.)?(input|output|space)\.(\d{1,6})(?:\.\d+(?:x\d+)*)?", re.ASCII)
# msopst and TTK, after the case's name: output_0, dyn_output_0
PLAIN_POSITION = re.compile(r"(?:(?:dyn|geir|fail)_)*(input|output)_?(\d{1,6})", re.ASCII)
TILING = re.compile(r"(?:(?:dyn|geir|fail)_)*tiling(?:_data)?")
GOLDEN = re.compile(r"golden|expect|(?<![a-z])ref(erence)?s?(?![a-z])", re.IGNORECASE)
ROLES: dict[str, Role] = {"input": "input", "output": "output", "space": "workspace"}


class Description(NamedTuple):
    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    layout: str = "ND"


def describe(stem: str) -> Description:
    """A file's stem, split into the tensor's name and what its producer appended."""
    if match := TTK_DESCRIPTION.fullmatch(stem):
        shape = tuple(map(int, match["shape"].split("x"))) if match["shape"] else None
        return Description(match["name"], match["dtype"], shape)
    if match := MSACCUCMP_DESCRIPTION.fullmatch(stem):
        return Description(match["name"], match["dtype"], layout=match["layout"])
    return Description(stem)


def position(name: str) -> tuple[Role, int] | None:
    match = DOTTED_POSITION.fullmatch(name) or PLAIN_POSITION.fullmatch(name)
    return (ROLES[match[1]], int(match[2])) if match else None


def role_of(name: str) -> Role:
    """The role that a name suggests, with no operator to hold it against."""
    if GOLDEN.search(name):
        return "tensor"
    if place := position(name):
        return place[0]
    if TILING.fullmatch(name):
        return "tiling"
    first = re.split(r"[./]", name)[0].removesuffix("s")
    return "workspace" if first == "workspace" else ROLES.get(first, "tensor")


def is_cann_dump(path: Path) -> bool:
    """`<op_type>.<op_name>.<task>.<stream>.<time>` or `exception_info.<n>.<n>.<time>`."""
    return re.fullmatch(r".+(\.\d+){3}", path.name) is not None
