"""The command `gate`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from npuverify.cli import options
from npuverify.cli.reporting import finish
from npuverify.core.errors import InputError
from npuverify.report.terminal import show


@click.command()
@options.cases
@options.launcher
@click.option("--repeat", type=options.COUNT, default=1, metavar="N", help="Launch each case N times, to find races.")
@options.deterministic
@click.option("--last-failed", is_flag=True, help="Only the cases that failed when they last ran in this work folder.")
@options.mapping
@options.tolerance
@options.split
@options.tiling_header
@click.option(
    "--baseline",
    "baseline_file",
    type=options.FILE,
    help="Fail a case whose error has grown beyond the level in this file.",
)
@click.option("--update-baseline", is_flag=True, help="Record the passing cases in that file instead.")
@options.workers
@click.option(
    "--device-runs", type=options.COUNT, metavar="N", help="Let N launches overlap, each with its {slot}. Default: 1."
)
@click.option(
    "--cache", type=options.FOLDER, help="Where built-in operators' bundles are kept. Default: .npuverify/cache."
)
@click.option("--no-cache", is_flag=True, help="Generate every bundle afresh, and keep none.")
@options.dense_maps
@click.option(
    "-o", "--output", type=options.FOLDER, help="The work folder, for dumps and logs. Default: .npuverify/gate."
)
@click.option("--keep", is_flag=True, help="Keep the bundles and dumps of passing cases too.")
@options.reports
def gate(
    *,
    paths: tuple[Path, ...],
    names: tuple[str, ...],
    tags: tuple[str, ...],
    launching: dict[str, Any],
    repeat: int,
    last_failed: bool,
    settings: dict[str, Any],
    baseline_file: Path | None,
    update_baseline: bool,
    workers: dict[str, Any],
    device_runs: int | None,
    shard: str | None,
    cache: Path | None,
    no_cache: bool,
    dense_maps: bool,
    output: Path | None,
    keep: bool,
    reports: dict[str, Path],
    **judging: Any,
) -> None:
    """Generate, launch and judge a suite. CASES are YAML files, or folders of them.

    CMD runs without a shell. It reads the bundle in the folder {golden} and writes <tensor>.bin to the folder {out}.
    With neither --run nor --call, the built-in CPU emulator stands in for the device.
    """
    from npuverify.cases.suite import load_suite
    from npuverify.explore.coverage import coverage
    from npuverify.report.text import case_lines
    from npuverify.report.wording.gate import run_verdict, suite_verdict
    from npuverify.run.case import RunOptions
    from npuverify.run.folders import HOME, make_folder
    from npuverify.run.judge.judgement import JudgeOptions
    from npuverify.run.launchers.choice import chosen_launcher
    from npuverify.run.suite.baseline import Baseline, read_baseline
    from npuverify.run.suite.runner import failed_last_time, run_suite
    from npuverify.run.suite.workers import Workers, shard_of

    if baseline_file and baseline_file.resolve() in map(Path.resolve, reports.values()):
        raise click.UsageError(f"{baseline_file} is the baseline. Write the report to another file")
    if "third" in settings:
        settings["third"] = str(Path(settings["third"]).absolute())
    judge = JudgeOptions(settings=settings, **judging)
    is_emulated = "run" not in launching and "call" not in launching
    clashes = {
        "--update-baseline needs --baseline FILE": update_baseline and not baseline_file,
        "--device-runs needs --run CMD or --call": device_runs and is_emulated,
        "--cache and --no-cache exclude each other": cache and no_cache,
        "--map needs --run CMD": judge.mapping and "call" in launching,
    }
    for problem, applies in clashes.items():
        if applies:
            raise InputError(problem)
    sharing = Workers(**workers)
    work = output or HOME / "gate"

    with _interrupted_by_sigterm(), chosen_launcher(**launching) as launcher:
        suite = load_suite(paths, names, tags)
        cases = suite.chosen if shard is None else shard_of(suite.chosen, shard)
        if last_failed:
            cases = failed_last_time(cases, work)
        baseline = None
        if baseline_file:
            entries = read_baseline(baseline_file, missing_ok=update_baseline)
            baseline = Baseline(path=baseline_file, entries=entries, suite=suite, is_update=update_baseline)
        running = RunOptions(
            work=make_folder(work),
            cache=None if no_cache else make_folder(cache or HOME / "cache"),
            repeat=max(repeat, 2) if judge.deterministic else repeat,
            device_runs=device_runs or 1,
            dense_maps=dense_maps,
            keep=keep,
            judge=judge,
        )
        runs = run_suite(
            cases,
            launcher,
            running,
            workers=sharing,
            baseline=baseline,
            on_result=lambda run: show(case_lines(run_verdict(run), brief=True)),
        )
        judged = [case for case, run in zip(cases, runs) if run.judgement and case.follows_tiler]
        covered = coverage(judged if judge.split is None and judge.header is None else [])
    finish(suite_verdict(runs, launcher, baseline, covered), reports)


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """CI cancels a job with it."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
