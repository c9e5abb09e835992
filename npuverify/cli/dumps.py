"""The commands that read a device's files: `compare`, `diff`, `replay` and `inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npuverify.cli import options
from npuverify.cli.reporting import finish, write_and_exit, write_json
from npuverify.core import words
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.report.terminal import complain, say, show

if TYPE_CHECKING:
    from npuverify.report.verdict import CaseVerdict, SuiteVerdict


@click.command()
@click.argument("golden", type=options.PATH)
@click.argument("dumps", nargs=-1, required=True, type=options.PATH)
@options.mapping
@options.tolerance
@options.split
@options.tiling_header
@options.deterministic
@click.option(
    "--run-reference",
    "may_run_reference",
    is_flag=True,
    help="Let the diagnosis run the function or the file that the bundle names.",
)
@options.reports
def compare(*, golden: Path, dumps: tuple[Path, ...], reports: dict[str, Path], **judging: Any) -> None:
    """Judge device dumps against goldens.

    GOLDEN is a bundle or its golden.h5, and each of DUMPS a folder or file from one launch; several are repeats.
    If GOLDEN is a folder of bundles, each of DUMPS holds a folder of the same name for every bundle.
    """
    from npuverify.report.text import case_lines
    from npuverify.report.verdict import CaseVerdict
    from npuverify.report.wording.judgement import verdict_of
    from npuverify.run.judge.files import Unjudged, judge_folders
    from npuverify.run.judge.judgement import JudgeOptions

    if judging["deterministic"] and len(dumps) < 2:
        raise InputError("--deterministic needs the dumps of two launches or more")
    verdicts = []
    for found in judge_folders(golden, dumps, JudgeOptions(**judging)):
        if isinstance(found, Unjudged):
            verdicts.append(CaseVerdict(found.name, "error", summary=(found.message,)))
        else:
            verdicts.append(verdict_of(found))
        show(case_lines(verdicts[-1]))
    finish(_suite_of(verdicts), reports)


@click.command()
@click.argument("actual")
@click.argument("expected")
@click.option("--dtype", help="Of raw files. For a widened .npy, the precision to judge at.")
@click.option("--expected-dtype", help="Of a raw EXPECTED, if it differs.")
@click.option("--shape", callback=options.parse_shape, help="Such as 2,8,128. Without it, raw files are flat.")
@options.tolerance
@options.split
@options.reports
def diff(
    *,
    actual: str,
    expected: str,
    dtype: str | None,
    expected_dtype: str | None,
    shape: tuple[int, ...] | None,
    settings: dict[str, Any],
    split: Any,
    reports: dict[str, Path],
) -> None:
    """Compare two loose files or two folders, with no case. The default rule is allclose.

    Each is a FILE, a FILE:ENTRY or a FOLDER. Several tensors on both sides are paired by name.
    """
    from npuverify.core.dtypes import canonical
    from npuverify.core.tolerance import Tolerance
    from npuverify.dumps.loose import loose_pair, loose_tensor
    from npuverify.models.differences import judge_pairs, pairs_of
    from npuverify.report.text import case_lines
    from npuverify.report.verdict import CaseVerdict
    from npuverify.report.wording.judgement import verdict_of
    from npuverify.run.judge.pair import judge_pair

    tolerance = Tolerance("allclose").overridden(**settings)
    dtype = canonical(dtype) if dtype else None

    def judge(actual: Any, expected: Any) -> CaseVerdict:
        dumped, golden = loose_pair(actual, expected, dtype, expected_dtype, shape)
        third = loose_tensor(tolerance.third, dtype, shape) if tolerance.third else None
        return verdict_of(judge_pair(dumped, golden, tolerance, dtype=dtype, third=third, split=split))

    pairs = pairs_of(actual, expected)
    if pairs is None:
        verdict = judge(actual, expected)
        show(case_lines(verdict))
        finish(_suite_of([verdict]), reports)
    if tolerance.third:
        raise InputError("--third is one tensor. Accepted with it: one FILE or FILE:ENTRY on each side")
    verdicts, notes = judge_pairs(pairs, judge, lambda verdict: show(case_lines(verdict, brief=True)))
    finish(_suite_of(verdicts, *notes), reports)


@click.command()
@click.argument("dump", type=options.PATH)
@click.option(
    "--reference",
    "references",
    multiple=True,
    metavar="NAME=FILE.py:FUNCTION",
    callback=options.parse_pairs,
    help="Your own reference for a function or a module's class, such as npu_swiglu or LlamaRMSNorm.",
)
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave out calls with this name; * is a wildcard.")
@click.option("-k", "--name", "only", multiple=True, metavar="PATTERN", help="Only calls with this name.")
@click.option("-x", "--exitfirst", "stops_early", is_flag=True, help="Stop at the first call that fails.")
@click.option("-o", "--output", type=options.FOLDER, help="Write each failing call here, as a case with its inputs.")
@options.workers
@options.reports
def replay(*, dump: Path, output: Path | None, workers: dict[str, Any], reports: dict[str, Path], **how: Any) -> None:
    """Find the wrong call in a model's msprobe dump. Each call is judged on its own dumped inputs.

    DUMP is the dump_path of msprobe, or a step or a rank in it.
    """
    from npuverify.models import replay as replaying
    from npuverify.report.calls import CallVerdict, ModelVerdict
    from npuverify.report.text import case_lines
    from npuverify.run.folders import make_folder
    from npuverify.run.suite.workers import Workers

    def show_failure(call: CallVerdict) -> None:
        if call.verdict == "fail":
            show(case_lines(call.as_case(), brief=True))

    sharing = Workers(**workers)
    chosen = replaying.ReplayOptions(cases=output and make_folder(output), **how)
    try:
        model = replaying.replay(dump, chosen, sharing, show_failure)
        show(model.summary_lines())
    except EXPECTED as error:  # The reports then still have the keys that a script reads.
        complain(f"error: {describe(error)}")
        model = ModelVerdict(notes=[describe(error)])
    write_and_exit(model.verdict, reports, model.report)


@click.command()
@click.argument("path", metavar="FILE", type=options.PATH)
@click.option("--dtype", help="Of a raw file.")
@click.option("--shape", callback=options.parse_shape, help="Of a raw file, such as 2,8,128.")
@options.tiling_header
@click.option(
    "--export", type=options.FOLDER, help="Save each tensor in this folder as .npy, widened if NumPy lacks its dtype."
)
@options.json_file
def inspect(
    *,
    path: Path,
    dtype: str | None,
    shape: tuple[int, ...] | None,
    header: Any,
    export: Path | None,
    json_file: Path | None,
) -> None:
    """List what a dump or a bundle holds. A bundle's checksums are verified. Of msprobe's, the calls are listed."""
    from npuverify.dumps import msprobe
    from npuverify.explore.contents import contents_of, export_tensors
    from npuverify.report.wording.contents import contents_json, contents_lines, listing_json, listing_lines

    if msprobe.is_dump(path):
        if dtype or shape or header or export:
            raise InputError(f"{path}: is a dump of msprobe. Accepted with these options: a file in {msprobe.TENSORS}")
        report = listing_json(path)
        show(listing_lines(report))
    else:
        contents = contents_of(path, dtype=dtype, shape=shape, header=header)
        report = contents_json(path, contents)
        show(contents_lines(report))
        if export:
            say(f"exported {words.count(export_tensors(contents, export), 'tensor')} to {export}")
    write_json(json_file, report)


def _suite_of(verdicts: Sequence["CaseVerdict"], *notes: str) -> "SuiteVerdict":
    """The suite says so if the emulator wrote any of the files that were judged."""
    from npuverify.dumps.entry import listing
    from npuverify.dumps.staleness import is_emulated
    from npuverify.report.verdict import SuiteVerdict

    emulated = [case.name for case in verdicts if any(is_emulated(Path(tensor.file)) for tensor in case.tensors)]
    if emulated:
        untested = f"No device was tested for {listing(emulated)}: the dump is as the built-in CPU emulator wrote it."
        notes = (untested, *notes)
    return SuiteVerdict(tuple(verdicts), notes, {"emulated": bool(emulated)})
