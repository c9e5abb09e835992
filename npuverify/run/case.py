"""One case from start to result: generate, launch, judge. `gate`, `shrink` and pytest all go through here."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.core.files import checksum
from npuverify.dumps.loose import locate
from npuverify.run import folders
from npuverify.run.cache import load_or_generate, write_and_reopen
from npuverify.run.digests import definition
from npuverify.run.emulation import HazardError
from npuverify.run.judge.files import judge_files
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.interface import Launch, Launcher, LaunchError
from npuverify.run.launchers.log import last_words
from npuverify.run.levels import BaselineEntry, drifts
from npuverify.run.result import CaseRun, RunError


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """All cases of a run share these. The paths are absolute."""

    work: Path
    cache: Path | None = None
    repeat: int = 1
    device_runs: int = 1
    dense_maps: bool = False
    keep: bool = False  # whether the tensors of a passing case stay on disk
    judge: JudgeOptions = field(default_factory=JudgeOptions)

    def __post_init__(self) -> None:
        for name, file in self.judge.mapping.items():
            if file.is_absolute() or ".." in file.parts:
                raise InputError(
                    f"--map {name}={file}: could be left from another run. Accepted: a path inside {{out}}"
                )


def run_case(
    case: Case,
    launcher: Launcher,
    options: RunOptions,
    *,
    recorded: BaselineEntry | None = None,
    built: Bundle | None = None,
    folder: Path | None = None,
) -> CaseRun:
    """Whatever is wrong with the case or its launch becomes its result.

    `built` is its bundle, if that is at hand. `folder` replaces the one that has its name in the work folder.
    """
    started = time.monotonic()
    run = CaseRun(name=case.name, operator=case.operator.name, known_failure=case.known_failure)
    try:
        launcher.check(case)
        run = replace(run, definition=definition(case, options.judge.settings))
        folder = folder or options.work / case.name
        with folders.case_folder(folder):
            if built:
                bundle = write_and_reopen(built, folder / "golden", options.dense_maps)
            else:
                bundle, cached = load_or_generate(case, folder / "golden", options.cache, options.dense_maps)
                run = replace(run, cached=cached)
            run = _launch_and_judge(run, bundle, launcher, options, folder / "golden")
            if recorded and recorded.definition == run.definition and run.judgement and run.outcome == "pass":
                is_other = recorded.emulated != launcher.is_emulator
                run = replace(run, drifts=drifts(run.judgement, recorded), baseline_is_of_other_kind=is_other)
            if run.outcome == "pass" and not options.keep:
                folders.remove(folder, folders.TENSORS)
    except HazardError as error:
        run = replace(run, hazards=error.hazards, stopped_by_hazards=True)
    except EXPECTED as error:
        run = replace(run, error=RunError(message=describe(error)))
    return replace(run, seconds=time.monotonic() - started)


def _launch_and_judge(run: CaseRun, bundle: Bundle, launcher: Launcher, options: RunOptions, golden: Path) -> CaseRun:
    """A repeat that ends badly is the last. Those before it are judged all the same."""
    sums = {} if launcher.is_emulator else {file: checksum(file) for file in golden.rglob("*") if file.is_file()}
    places = []
    logs = []
    error = None
    for repeat in range(options.repeat):
        folder = golden.with_name(f"dump{repeat + 1}")
        launch = Launch(golden=golden, folder=folder, log=folder.with_suffix(".log"), repeat=repeat)
        logs.append(launch.log)
        try:
            places.append(_launch_once(bundle, launcher, launch, options, sums))
        except HazardError:
            raise
        except EXPECTED as problem:
            error = _run_error(problem, repeat + 1)
            break

    judgement = None
    try:
        judging = structs.replace(options.judge, may_run_reference=True)
        judgement = judge_files(bundle, places, judging) if places else None
    except EXPECTED as problem:
        error = error or _run_error(problem, None)
    failing = judgement.repeats.failing if judgement and judgement.repeats else ()
    log = logs[failing[0] - 1] if failing and not error else logs[-1]
    hazards = [hazard for hazard in bundle.hazards if hazard.is_error and options.judge.split is None]
    if judgement and launcher.passes_inputs:
        run = replace(run, changed_inputs=[tensor.name for tensor in judgement.failed if tensor.role == "input"])
    run = replace(run, judgement=judgement, error=error, hazards=hazards)
    return replace(run, log=log, last_words=last_words(log)) if log.exists() else run


def _launch_once(
    bundle: Bundle, launcher: Launcher, launch: Launch, options: RunOptions, sums: dict[Path, str]
) -> Path:
    launch.folder.mkdir()
    with nullcontext(0) if launcher.is_emulator else folders.device_slot(options.work, options.device_runs) as slot:
        place = launcher.launch(bundle, replace(launch, slot=slot))
    for file, digest in sums.items():
        if not file.is_file() or checksum(file) != digest:
            raise InputError(f"the launcher changed {file}. It may only read {{golden}}, and write to {{out}}")
    for file in options.judge.mapping.values():
        locate(str(file), [place])  # judging would also look in the current folder, where it may be stale
    return place


def _run_error(problem: BaseException, repeat: int | None) -> RunError:
    launch_failure = problem.kind if isinstance(problem, LaunchError) else None
    return RunError(message=describe(problem), launch_failure=launch_failure, repeat=repeat)
