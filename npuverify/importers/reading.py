"""The text of another tool's file, as it is really saved."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.core.files import naming_os_errors

MAX_BYTES = 64 << 20
CHINESE_WINDOWS = "gb18030"  # what Excel saves a CSV file in there


def read_source(path: Path) -> str:
    with naming_os_errors(path), path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError(f"larger than the {MAX_BYTES >> 20} MiB accepted. Split it")
    return decoded(raw)


def decoded(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF8).decode(CHINESE_WINDOWS, errors="replace")


def csv_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line. A quote that is not closed, or a cell that is too long, costs only its own row."""
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text.replace("\0", ""), newline="").readlines()
    start = 0
    while start < len(lines):
        reader = csv.reader((lines[at] for at in range(start, len(lines))), delimiter=separator, strict=True)
        try:
            cells = next(reader)
            length = reader.line_num
        except csv.Error:
            cells = next(csv.reader([lines[start]], delimiter=separator))
            length = 1
        yield start + 1, cells
        start += length
