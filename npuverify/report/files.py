"""Report files. One replaces only an earlier report of its kind, and no earlier report outlives a run."""

import re
from contextlib import suppress
from pathlib import Path

from npuverify.core.files import is_stream

HEAD_BYTES = 1024
SIGNATURES = {
    "json": rb"\A\s*\{",
    "junit": rb'<testsuites name="npuverify"',
    "markdown": rb"(?m)\A## \S+ npuverify: (pass|fail|error)\s*$",
    "html": rb"<title>npuverify: ",
}
JSON_KEYS = {"verdict", "cases", "operators", "tensors", "launches", "imported"}  # each report has one of these


def is_replaceable(path: Path, kind: str) -> bool:
    """This is also true of what is absent or empty, and of a stream."""
    return not _holds_something(path) or _is_report(path, kind)


def remove_earlier_report(path: Path, kind: str) -> None:
    with suppress(OSError):  # then it cannot be written either, and that is reported
        if _holds_something(path) and _is_report(path, kind):
            path.write_bytes(b"")  # in case its folder is read-only
            path.resolve().unlink()


def _is_report(path: Path, kind: str) -> bool:
    return bool(re.search(SIGNATURES[kind], _head(path))) and (kind != "json" or _has_report_keys(path))


def _has_report_keys(path: Path) -> bool:
    import json  # Every command loads this module, and most runs have no earlier report.

    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    is_baseline = isinstance(data.get("cases"), dict)
    has_verdict = data.get("verdict") in ("pass", "fail", "error")
    return has_verdict or (data.get("format") == 1 and not is_baseline and bool(JSON_KEYS & data.keys()))


def _holds_something(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and bool(_head(path))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
