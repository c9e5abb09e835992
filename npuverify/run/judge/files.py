"""Judging dumps on disk: which folder belongs to which bundle, and that no dump is the golden itself."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npuverify.bundle.model import GOLDEN, MANIFEST, Bundle
from npuverify.bundle.read import find_bundles, open_bundle
from npuverify.core import progress
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.core.source import Source, chunks_of
from npuverify.dumps import Dump, DumpedTensor, find_dump
from npuverify.dumps.formats import by_name
from npuverify.run.judge.arrays import specs_in
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.judgement import Judgement, JudgeOptions, tolerances_of


class Unjudged(Struct, frozen=True, kw_only=True):
    name: str
    message: str


def judge_folders(golden: Path, dumps: Sequence[Path], options: JudgeOptions) -> Iterator[Judgement | Unjudged]:
    """`golden` is a bundle, or a folder of them. Each of `dumps` is from one launch."""
    paths = find_bundles(golden)
    is_suite = paths != [golden]
    for path in progress.track(paths, len(paths), "cases"):
        name = path.resolve().parent.name if path.name == GOLDEN else path.resolve().name
        try:
            bundle = open_bundle(path)
            name = bundle.name
            if options.may_run_reference:
                from npuverify.operators.registry import find_current_operator

                find_current_operator(bundle.case.op)  # or a diagnosis would quietly do without it
            if is_suite:
                places = [_place_in_suite(path.name, dump) for dump in dumps]
            else:
                places = [_place_of_one(bundle, dump, options) for dump in dumps]
            yield judge_files(bundle, places, options)
        except EXPECTED as error:
            yield Unjudged(name=name, message=describe(error))
    for dump in dumps if is_suite else ():
        for folder in _dumps_without_bundle(dump, {path.name for path in paths}, golden):
            message = f"{folder}: holds dumps, and {golden} has no bundle of that name. Generate it, or move them away"
            yield Unjudged(name=folder.name, message=message)


def _place_of_one(bundle: Bundle, dump: Path, options: JudgeOptions) -> Path:
    """One bundle may be given the dump folder of a whole suite."""
    own_folder = dump / bundle.name
    if not own_folder.is_dir() or (bundle.path and bundle.path.parent.samefile(own_folder)):
        return dump
    try:
        files = [dumped.file for dumped in read_dump(bundle, dump, options).outputs.values()]
    except InputError:
        return own_folder
    if all(own_folder in file.parents for file in files):
        return dump
    raise InputError(
        f"{dump}: holds {files[0].name}, and also a folder for case {bundle.name}. One may be from an earlier run. "
        f"Give {own_folder}, or remove it"
    )


def _place_in_suite(name: str, dump: Path) -> Path:
    """A folder of bundles may be given the dump folder of its one case."""
    return dump if dump.name == name and not (dump / name).is_dir() else dump / name


def _dumps_without_bundle(dump: Path, names: Collection[str], golden: Path) -> list[Path]:
    if not dump.is_dir() or any(_place_in_suite(name, dump) == dump for name in names):
        return []
    folders = [path for path in sorted(dump.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    others = [folder for folder in folders if folder.name not in names]
    return [folder for folder in others if not golden.resolve().is_relative_to(folder.resolve()) and _has_dumps(folder)]


def _has_dumps(folder: Path) -> bool:
    return any(file.is_file() and by_name(file) for file in folder.rglob("*"))


def judge_files(bundle: Bundle, places: Sequence[Path], options: JudgeOptions | None = None) -> Judgement:
    """`places` holds a folder or file for each repeat. One that cannot be read does not hide a mismatch in another."""
    options = options or JudgeOptions()
    dumps = []
    errors: dict[int, BaseException] = {}
    for number, place in enumerate(places, start=1):
        try:
            dumps.append(read_dump(bundle, place, options))
        except EXPECTED as error:
            errors[number] = error
    for (first, second), name in product(combinations(dumps, 2), bundle.outputs):
        check_distinct(second.outputs[name].file, first.outputs[name].file, "another repeat's")
    judgement = judge_case(bundle, dumps, options, thirds_on_disk(bundle, dumps, options)) if dumps else None
    if judgement is None or (errors and judgement.passed):
        raise next(iter(errors.values()))
    if not errors:
        return judgement
    repeats = judgement.repeats
    if repeats:
        numbers = [number for number in range(1, len(places) + 1) if number not in errors]
        repeats = replace(repeats, failing=tuple(numbers[judged - 1] for judged in repeats.failing))
    lost = {number: describe(error) for number, error in errors.items()}
    return replace(judgement, repeats=repeats, lost_repeats=lost)


def read_dump(bundle: Bundle, place: Path, options: JudgeOptions) -> Dump:
    inputs = {name: spec for name, spec in bundle.input_specs.items() if name in bundle.inputs}
    dump = find_dump(place, bundle.name, specs_in(place, bundle), inputs, dict(options.mapping))
    for name, dumped in dump.outputs.items():
        for golden in _golden_files(bundle):
            check_distinct(dumped.file, golden)
        _check_not_from_a_copy(bundle, name, dumped)
    return dump


def thirds_on_disk(bundle: Bundle, dumps: Sequence[Dump], options: JudgeOptions) -> dict[str, Source]:
    """The outputs of the implementation that a tolerance names as its `third`."""
    thirds = {}
    for name, tolerance in tolerances_of(bundle, options.settings).items():
        spec = bundle.outputs[name].spec
        if tolerance.third is None or spec.type.is_whole:
            continue
        place = Path(tolerance.third)
        if (place / bundle.name).is_dir():
            place /= bundle.name
        specs = bundle.output_specs if place.is_dir() else {name: spec}
        third = find_dump(place, bundle.name, specs, {}, {}).outputs[name]
        for dump in dumps:
            check_distinct(dump.outputs[name].file, third.file, "the third implementation's")
        thirds[name] = third.data
    return thirds


def check_distinct(dump: Path, other: Path, whose: str = "the golden") -> None:
    if dump.is_file() and other.is_file() and dump.samefile(other):
        raise InputError(
            f"{dump}: is {whose} file itself ({other}), so comparing would prove nothing. Give the device's dump"
        )


def _golden_files(bundle: Bundle) -> Iterator[Path]:
    if bundle.path:
        yield bundle.path
        if (bundle.path.parent / MANIFEST).exists():
            yield from (bundle.path.parent / "output").glob("*.bin")


def _check_not_from_a_copy(bundle: Bundle, name: str, dumped: DumpedTensor) -> None:
    """A copy of a bundle has the goldens in its output folder already, whether or not a kernel ran there."""
    folder = dumped.file.resolve().parent
    if folder.name != "output" or not any((folder.parent / mark).exists() for mark in (GOLDEN, MANIFEST)):
        return
    pairs = zip(chunks_of(dumped.data), chunks_of(bundle.outputs[name].value))
    if dumped.data.size and all(
        found.tobytes() == bundle.as_written(name, golden).tobytes() for found, golden in pairs
    ):
        raise InputError(
            f"{dumped.file}: lies in a copy of a bundle, and still holds the golden, so nothing shows that a kernel "
            f"wrote it. Copy only the input folder and tiling.bin, and leave out output, {GOLDEN} and {MANIFEST}"
        )
