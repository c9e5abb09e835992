"""One file or entry for each of a kernel's arguments, or the reason why not."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npuverify.core.errors import InputError, choices
from npuverify.core.tensor import Spec
from npuverify.dumps import formats, names
from npuverify.dumps.convert import as_tensor, found_bytes, found_tensor, is_in_numpy
from npuverify.dumps.entry import DumpedTensor, FileEntry, Role, listing
from npuverify.dumps.loose import locate, named_entry, sole_entry
from npuverify.dumps.staleness import check_fresh
from npuverify.dumps.survey import (
    TILING,
    WORKSPACE,
    ArgumentSlot,
    Candidate,
    KernelArguments,
    Survey,
    contained_candidates,
)

MAX_SKIPPED_SHOWN = 5


class Dump(Struct, frozen=True):
    """What one run left behind. The workspace, its regions and the tiling are flat bytes."""

    outputs: dict[str, DumpedTensor]
    inputs: dict[str, DumpedTensor]
    workspace: DumpedTensor | None
    regions: dict[str, DumpedTensor]
    tiling: DumpedTensor | None


def find_dump(
    place: Path, case: str, outputs: dict[str, Spec], inputs: dict[str, Spec], mapping: dict[str, Path]
) -> Dump:
    """`place` is a folder or a file. `outputs` and `inputs` are in the kernel's argument order."""
    arguments = KernelArguments(case, outputs, inputs)
    with formats.system_errors(place):
        if not place.exists():
            raise InputError(f"{place}: no such file or folder")
        survey = Survey(arguments)
        if place.is_dir():
            survey.add_folder(place)
        else:
            survey.add_file(place)
        mapped = _mapped(arguments, mapping, place)
        discovered = _discovered(survey, mapped)
        entries = mapped | discovered
        for name in outputs:
            if ArgumentSlot("output", name) not in entries:
                raise _missing(place, name, survey)
            _check_not_golden(arguments, entries[ArgumentSlot("output", name)])
        unmapped_outputs = {slot: entry for slot, entry in discovered.items() if slot.role == "output"}
        check_fresh(survey, unmapped_outputs, mapped=mapped.values())
    return _dump(arguments, entries)


def _mapped(arguments: KernelArguments, mapping: dict[str, Path], place: Path) -> dict[ArgumentSlot, FileEntry]:
    folders = [place if place.is_dir() else place.parent, Path()]
    entries = {}
    for key, target in mapping.items():
        slot = arguments.by_map_key(key)
        if not slot:
            input_keys = [arguments.map_key(ArgumentSlot("input", name)) for name in arguments.inputs]
            accepted = [*arguments.outputs, *input_keys, "workspace", "workspace.<region>", "tiling"]
            raise InputError(f"--map {key}={target}: {arguments.case} has no tensor {key!r}. {choices(key, accepted)}")
        if slot in entries:
            raise InputError(f"--map {key}={target}: {slot} is mapped twice")
        path, name = locate(str(target), folders)
        entries[slot] = named_entry(path, name) if name else _entry_for(arguments, slot, path)
    return entries


def _entry_for(arguments: KernelArguments, slot: ArgumentSlot, path: Path) -> FileEntry:
    """The entry that is meant when the whole file stands for `slot`."""
    entries = formats.read_entries(path, bin_is_raw=True)
    side = slot.role if slot.role == "input" else None
    candidates = contained_candidates(arguments, entries, side, unnamed_side="output")
    matches = [candidate.entry for candidate in candidates if candidate.slot == slot and candidate.entry]
    if matches:
        return sole_entry(path, matches)
    if len(entries) > 1:
        listed = listing(entry.name for entry in entries)
        raise InputError(
            f"{path}: which of {listed} is {slot}? Say so with --map {arguments.map_key(slot)}={path}:ENTRY"
        )
    return sole_entry(path, entries)


def _discovered(survey: Survey, mapped: dict[ArgumentSlot, FileEntry]) -> dict[ArgumentSlot, FileEntry]:
    """Entries for the arguments that the mapping leaves open, from the files that it leaves unused."""
    arguments = survey.arguments
    candidates = _with_inputs_named(arguments, _of_the_mapped_launch(survey.candidates, mapped))
    rivals: dict[ArgumentSlot, list[Candidate]] = {}
    for candidate in candidates:
        if candidate.slot not in mapped and not _is_mapped(candidate, mapped):
            rivals.setdefault(candidate.slot, []).append(candidate)
    entries = {}
    for slot, (first, *others) in rivals.items():
        if others:
            labels = listing(candidate.label for candidate in (first, *others))
            raise InputError(
                f"{slot} could be any of {labels}. Keep one, or choose with --map {arguments.map_key(slot)}=FILE"
            )
        entries[slot] = first.entry or _entry_for(arguments, slot, first.file)
    return entries


def _is_mapped(candidate: Candidate, mapped: dict[ArgumentSlot, FileEntry]) -> bool:
    for entry in mapped.values():
        is_same_file = entry.file.resolve() == candidate.file.resolve()
        if is_same_file and (candidate.entry is None or candidate.entry.name == entry.name):
            return True
    return False


def _of_the_mapped_launch(candidates: list[Candidate], mapped: dict[ArgumentSlot, FileEntry]) -> list[Candidate]:
    """Mapping an output to one CANN dump rules out the others: their tiling and workspace are another launch's."""
    chosen = {names.launch_of(entry.file) for slot, entry in mapped.items() if slot.role == "output"} - {None}
    if not chosen:
        return candidates
    return [candidate for candidate in candidates if names.launch_of(candidate.file) in (None, *chosen)]


def _with_inputs_named(arguments: KernelArguments, candidates: list[Candidate]) -> list[Candidate]:
    """The candidates, with numbered inputs given our names if they all line up, and dropped otherwise."""
    named = [candidate for candidate in candidates if isinstance(candidate.slot.key, str)]
    numbered = [candidate for candidate in candidates if isinstance(candidate.slot.key, int)]
    numbered.sort(key=lambda candidate: candidate.slot)
    if [candidate.slot.key for candidate in numbered] != list(range(len(arguments.inputs))):
        return named
    lined_up = []
    for candidate, (name, spec) in zip(numbered, arguments.inputs.items()):
        try:
            entry = candidate.entry or _entry_for(arguments, candidate.slot, candidate.file)
            as_tensor(entry, spec)
        except InputError:
            return named
        if entry.typed and entry.dtype != spec.dtype and is_in_numpy(spec.type):
            return named
        lined_up.append(Candidate(ArgumentSlot("input", name), entry.file, entry))
    return named + lined_up


def _check_not_golden(arguments: KernelArguments, entry: FileEntry) -> None:
    """A golden would pass against itself. So this holds for mapped files and symbolic links too."""
    inside = entry.name.split("/") if entry.contained else []
    for name in (entry.file.stem, entry.file.resolve().stem, *inside):
        if arguments.is_golden(name):
            raise InputError(
                f"{entry.label}: the name {name!r} marks expected values, so it is not taken as the device's output. "
                "Rename it if it is one"
            )


def _missing(place: Path, output: str, survey: Survey) -> InputError:
    usual_names = ", ".join(survey.arguments.usual_names(output))
    lines = [
        f"{place}: no dump of output {output!r}",
        f"Looked for: {usual_names} ({', '.join(formats.BY_SUFFIX)}, or inside a container or CANN dump)",
        f"Found: {listing(survey.seen)}",
    ]
    for reason in list(survey.unreadable.values())[:MAX_SKIPPED_SHOWN]:
        lines.append(f"Skipped: {reason}")
    lines.append(f"Name the file with --map {output}=FILE")
    return InputError("\n".join(lines))


def _dump(arguments: KernelArguments, entries: dict[ArgumentSlot, FileEntry]) -> Dump:
    regions = {}
    for slot, entry in entries.items():
        if slot.role == "workspace" and slot != WORKSPACE:
            regions[str(slot.key).removeprefix("workspace.")] = found_bytes(entry)
    return Dump(
        outputs=_tensors(arguments, entries, "output"),
        inputs=_tensors(arguments, entries, "input"),
        workspace=found_bytes(entries[WORKSPACE]) if WORKSPACE in entries else None,
        regions=regions,
        tiling=found_bytes(entries[TILING]) if TILING in entries else None,
    )


def _tensors(arguments: KernelArguments, entries: dict[ArgumentSlot, FileEntry], role: Role) -> dict[str, DumpedTensor]:
    specs = arguments.outputs if role == "output" else arguments.inputs
    tensors = {}
    for name, spec in specs.items():
        entry = entries.get(ArgumentSlot(role, name))
        if entry is None:
            continue
        own_name = entry.name.split("/")[-1] if entry.contained else entry.file.stem
        if not entry.typed and arguments.names_tensor(own_name) and names.describe(own_name).dtype:
            entry = replace(entry, stated_dtype=None)  # The `int4` of a tensor called `weight_int4` states nothing.
        tensors[name] = found_tensor(entry, spec)
    return tensors
