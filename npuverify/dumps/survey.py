"""Everything in a dump folder or file that could be one of the kernel's arguments, and which argument that is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.dumps import formats, names
from npuverify.dumps.entry import FileEntry, Role

SINGLE_OUTPUT = ("output", "output_z")
SIDES: dict[str, Role] = {"output": "output", "outputs": "output", "input": "input", "inputs": "input"}
WORKSPACE_NAME = re.compile(r"workspace(\..+)?")
CONTAINERS = (formats.NPZ, formats.HDF5, formats.TORCH, formats.CANN)
UNNAMED = re.compile(r"(?:arr_)?(\d{1,6})", re.ASCII)  # np.savez without keywords, or a saved list
MAX_SHOWN_ENTRIES = 8  # of one container, in a list of what was found


class ArgumentSlot(NamedTuple):
    """An argument. A number stands for an input by position, which may not be our input at that position."""

    role: Role
    key: str | int

    def __str__(self) -> str:
        return f"{self.role} {self.key!r}" if self.role in SIDES else str(self.key)


WORKSPACE = ArgumentSlot("workspace", "workspace")
TILING = ArgumentSlot("tiling", "tiling")


class KernelArguments(Struct, frozen=True):
    """A kernel's tensors, and the names by which a file or an entry may stand for each.

    An in-place tensor is both an output and an input. Its name means the output, unless `side` says input. `side` is
    what the folder or the group around a name says.
    """

    case: str
    outputs: dict[str, Spec]
    inputs: dict[str, Spec]

    def slot(self, name: str, side: Role | None) -> ArgumentSlot | None:
        """The argument that a file's stem or an entry's name stands for."""
        spellings = self._spellings(name)
        for spelling in spellings:
            if slot := self.exactly(spelling, side):
                return slot
        if self.is_golden(name):
            return None
        for spelling in spellings:
            if slot := self._by_convention(spelling):
                is_result = slot.role in ("output", "workspace")
                return None if is_result and side == "input" else slot
        return None

    def exactly(self, name: str, side: Role | None = None) -> ArgumentSlot | None:
        """The argument of this very name."""
        if name in self.outputs and side != "input":
            return ArgumentSlot("output", name)
        if name in self.inputs:
            return ArgumentSlot("input", name)
        if name == "tiling":
            return TILING
        if WORKSPACE_NAME.fullmatch(name) and side != "input":  # There, it is the state before the run.
            return ArgumentSlot("workspace", name)
        return None

    def at(self, role: Role, index: int) -> ArgumentSlot | None:
        """The argument at this position among those of its role."""
        if role == "input":
            return ArgumentSlot("input", index)
        if role == "workspace":
            return WORKSPACE if index == 0 else None
        if index < len(self.outputs):
            return ArgumentSlot("output", list(self.outputs)[index])
        return None

    def by_map_key(self, key: str) -> ArgumentSlot | None:
        """The argument that `--map KEY=FILE` means. `input.x` is the input, even if x is an output too."""
        if slot := self.exactly(key):
            return slot
        name = key.removeprefix("input.")
        return ArgumentSlot("input", name) if name in self.inputs else None

    def map_key(self, slot: ArgumentSlot) -> str:
        if slot.role == "input" and slot.key in self.outputs:
            return f"input.{slot.key}"
        return str(slot.key)

    def is_golden(self, name: str) -> bool:
        """Whether the name marks expected values, other than by holding the case's name or a tensor's."""
        if any(self.names_tensor(spelling) for spelling in self._spellings(name)):
            return False
        return names.GOLDEN.search(self._without_case(name)) is not None

    def names_tensor(self, name: str) -> bool:
        """Whether it is a tensor's name, with nothing added but the case's name or a side."""
        short = self._without_case(name)
        spellings = (name, short, short.removeprefix("output_"), short.removeprefix("input_"))
        return any(spelling in self.outputs or spelling in self.inputs for spelling in spellings)

    def usual_names(self, output: str) -> list[str]:
        index = list(self.outputs).index(output)
        single = SINGLE_OUTPUT if len(self.outputs) == 1 else ()
        usual = [output, *single, f"output_{index}", f"{self.case}_output_{index}", f"*.output.{index}"]
        return list(dict.fromkeys(usual))

    def _spellings(self, name: str) -> list[str]:
        """The name as it is comes before the name without a dtype, as a tensor may be called `weight_int8`."""
        bare = names.describe(name).name
        return [name, self._without_case(name), bare, self._without_case(bare)]

    def _without_case(self, name: str) -> str:
        return name.removeprefix(f"{self.case}_")

    def _by_convention(self, name: str) -> ArgumentSlot | None:
        if place := names.position(name):
            return self.at(*place)
        if names.TILING.fullmatch(name):
            return TILING
        if name in SINGLE_OUTPUT and len(self.outputs) == 1:
            return self.at("output", 0)
        prefix, _, rest = name.partition("_")  # input_x, output_y
        if prefix not in ("input", "output"):
            return None
        slot = self.exactly(rest, SIDES[prefix])
        return slot if slot and slot.role in (prefix, "tiling") else None


class Candidate(Struct, frozen=True):
    """A file named for an argument is opened only once it is chosen; until then it has no `entry`."""

    slot: ArgumentSlot
    file: Path
    entry: FileEntry | None = None

    @property
    def label(self) -> str:
        return self.entry.label if self.entry else str(self.file)


class Survey(Struct):
    arguments: KernelArguments
    candidates: list[Candidate] = field(default_factory=list)
    files: list[tuple[Path, Role | None]] = field(default_factory=list)  # of a folder, each with its side
    seen: list[str] = field(default_factory=list)  # for a message
    unreadable: dict[Path, str] = field(default_factory=dict)  # containers that were skipped, and why

    def add_folder(self, folder: Path) -> None:
        for path, side in _files_in(folder):
            entries = self._add_from_folder(path, side)
            shown = str(path.relative_to(folder))
            inside = [f"{shown}:{entry.name}" for entry in entries[:MAX_SHOWN_ENTRIES] if entry.contained]
            self.seen.append(", ".join(inside) or shown)
            self.files.append((path, side))

    def add_file(self, path: Path) -> None:
        """The file stands in for the folder. It is a container, or the only output."""
        entries = formats.read_entries(path, bin_is_raw=True)
        self.seen += [entry.name if entry.contained else path.name for entry in entries]
        self.candidates += contained_candidates(self.arguments, entries, self._side_of(path), unnamed_side="output")
        if self.candidates or len(entries) != 1:
            return
        slot = self.arguments.slot(names.stem_of(path), None)
        if not slot and len(self.arguments.outputs) == 1 and entries[0].role in ("output", "tensor"):
            slot = self.arguments.at("output", 0)
        if slot:
            self.candidates.append(Candidate(slot, path, entries[0]))

    def _add_from_folder(self, path: Path, side: Role | None) -> list[FileEntry]:
        """The result is the file's entries, if it had to be opened."""
        form = formats.by_name(path)
        if form is None:
            return []
        stem = names.stem_of(path)
        slot = None if form is formats.CANN else self.arguments.slot(stem, side)
        entries = []
        # `output.npz` may be the output itself or hold everything, so its entries decide.
        if form in CONTAINERS and (not slot or stem in SIDES) and not self.arguments.is_golden(stem):
            entries = self._open(path)
        inside = contained_candidates(self.arguments, entries, side or self._side_of(path))
        self.candidates += inside
        if slot and not inside:
            self.candidates.append(Candidate(slot, path))
        return entries

    def _open(self, path: Path) -> list[FileEntry]:
        try:
            return formats.read_entries(path)
        except InputError as error:
            is_surely_a_dump = names.is_cann_dump(path) and names.has_timestamp(path)
            if is_surely_a_dump or path.stem in SIDES:  # A stale file beside it must not stand in for it.
                raise
            self.unreadable[path] = str(error)
            return []

    def _side_of(self, container: Path) -> Role | None:
        """Its name tells. An in-place tensor may be called `input`, as torch calls its first argument."""
        if container.stem in self.arguments.outputs:
            return "output"
        return SIDES.get(container.stem)


def contained_candidates(
    arguments: KernelArguments, entries: list[FileEntry], side: Role | None, unnamed_side: Role | None = None
) -> list[Candidate]:
    """The entries of one container that stand for an argument. Unnamed ones need a side, and the right count."""
    unnamed_side = side or unnamed_side
    tensors = arguments.inputs if unnamed_side == "input" else arguments.outputs
    candidates = []
    for entry in entries:
        if not entry.contained:
            continue
        slot = None
        unnamed = UNNAMED.fullmatch(entry.name)
        if not unnamed:
            slot = _slot_of_named(arguments, entry, side)
        elif unnamed_side and len(entries) == len(tensors):
            slot = arguments.at(unnamed_side, int(unnamed[1]))
        if slot:
            candidates.append(Candidate(slot, entry.file, entry))
    return candidates


def _slot_of_named(arguments: KernelArguments, entry: FileEntry, side: Role | None) -> ArgumentSlot | None:
    *groups, name = entry.name.split("/")
    if any(arguments.is_golden(group) for group in groups):
        return None
    if entry.role == "tiling":
        return TILING
    if groups[-1:] == ["workspace"]:
        return arguments.exactly(f"workspace.{name}", side)
    group_sides = [SIDES[group] for group in groups if group in SIDES]
    return arguments.slot(name, group_sides[0] if group_sides else side)


def _files_in(folder: Path) -> Iterator[tuple[Path, Role | None]]:
    """The files of the folder and of its output/ and input/, each with its side."""
    places: dict[Path, Role | None] = {folder: None}
    for name, side in SIDES.items():
        subfolder = folder / name
        if subfolder.is_dir() and not any(subfolder.samefile(place) for place in places):
            places[subfolder] = side
    for place, place_side in places.items():
        for path in sorted(place.iterdir()):
            is_hidden = path.name.startswith(".")  # such as the `._output.bin` that macOS leaves beside a copy
            is_broken_link = not path.exists()  # It may have been the dump, so another file must not stand in for it.
            if not is_hidden and (path.is_file() or is_broken_link):
                yield path, place_side
