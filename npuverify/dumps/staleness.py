"""Signs that the files found for the outputs are not from the last run on a device."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from npuverify.core.errors import InputError
from npuverify.core.files import checksum
from npuverify.dumps import formats, hdf5, names, npy
from npuverify.dumps.entry import FileEntry, Role
from npuverify.dumps.survey import ArgumentSlot, Survey

# What follows a tensor's name in a file that the search does not take, but that may well be its dump: another
# extension for binary data, a copy that is packed or not finished, or a browser's second download.
LOOKALIKE = re.compile(
    r"(?P<name>.+?)(?: ?\(\d+\))?(?:\.(?:bin|npy|npz|pt|pth|h5|hdf5))?"
    r"(?:\.(?:dat|data|raw|safetensors|gz|xz|zst|new|tmp|part|partial|\d+))?",
    re.IGNORECASE,
)
EMULATED = "emulated.json"  # It lists the files that the emulator wrote to its folder, with their checksums.


def check_fresh(survey: Survey, outputs: dict[ArgumentSlot, FileEntry], *, mapped: Iterable[FileEntry]) -> None:
    """`outputs` are those that the search chose. A file that the user mapped is not in doubt.

    File times are no evidence: a copy sets them in any order, and the clock of a board may be wrong.
    """
    _check_one_launch(outputs)
    mapped_files = {entry.file for entry in mapped}
    in_doubt = {slot: entry for slot, entry in outputs.items() if entry.file not in mapped_files}
    used = mapped_files | {entry.file for entry in outputs.values()}
    for path, side in survey.files:
        if side == "input" or path in used:
            continue
        for slot, entry in in_doubt.items():
            if doubt := _doubt(survey, path, side, slot):
                raise InputError(
                    f"{entry.label} may be left from an earlier run: {path} {doubt}. "
                    f"Remove one of them, or choose with --map {slot.key}=FILE"
                )


def mark_as_emulated(folder: Path, files: Iterable[Path]) -> None:
    (folder / EMULATED).write_text(json.dumps({file.name: checksum(file) for file in files}))


def is_emulated(file: Path) -> bool:
    """Whether the file still holds what the emulator wrote to it."""
    try:
        file = file.resolve()
        return json.loads(file.with_name(EMULATED).read_bytes())[file.name] == checksum(file)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _check_one_launch(outputs: dict[ArgumentSlot, FileEntry]) -> None:
    by_launch = {}
    for entry in outputs.values():
        if launch := names.launch_of(entry.file):
            by_launch[launch] = entry.label
    if len(by_launch) > 1:
        raise InputError(
            f"{' and '.join(by_launch.values())} are from different launches. "
            "Keep the files of one, or choose with --map OUTPUT=FILE"
        )


def _doubt(survey: Survey, path: Path, side: Role | None, slot: ArgumentSlot) -> str | None:
    """Why this file, which was not taken for the output, may be what the last run left in its place."""
    if path in survey.unreadable:
        is_container = not path.exists() or formats.first_bytes(path).startswith((npy.ZIP_MAGIC, hdf5.MAGIC))
        return f"could not be read ({survey.unreadable[path]})" if is_container else None
    slots = [candidate.slot for candidate in survey.candidates if candidate.file == path]
    if names.is_cann_dump(path) and slot not in slots and not survey.arguments.is_golden(path.stem):
        return f"is a CANN dump without {slot}"
    if slots:
        return None
    match = LOOKALIKE.fullmatch(path.name)
    if match and survey.arguments.slot(match["name"], side) == slot:
        return f"is named like a dump of {slot}"
    return None
