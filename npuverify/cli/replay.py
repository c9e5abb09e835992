from pathlib import Path

import click

from npuverify.cli import options


def _parse_references(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    references = dict(pair.partition("=")[::2] for pair in pairs)
    if len(references) < len(pairs) or not all([*references, *references.values()]):
        raise click.BadParameter(f"cannot use {', '.join(pairs)}. Accepted: NAME=FILE.py:function, once for each name")
    return references


@click.command()
@click.argument("dump", type=options.PATH)
@click.option(
    "--reference",
    "references",
    multiple=True,
    metavar="NAME=FILE.py:FUNCTION",
    callback=_parse_references,
    help="Your own reference for a function or a module's class, such as npu_swiglu or LlamaRMSNorm.",
)
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave out calls with this name; * is a wildcard.")
@click.option("-k", "--name", "names", multiple=True, metavar="PATTERN", help="Only calls with this name.")
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first call that fails.")
@click.option("-o", "--output", type=options.FOLDER, help="Write each failing call here, as a case with its inputs.")
@click.option("-j", "--jobs", type=options.COUNT, default=1, metavar="N", help="Work on N calls at once.")
@click.option("--memory", metavar="SIZE", help="For the calls of -j together, such as 16G. Default: half of all.")
@click.option("--shard", metavar="I/N", help="Only part I of N, counted from 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Judge the calls on this Dask cluster, which must see the dump.")
@options.reports
def replay(
    *,
    dump: Path,
    references: dict[str, str],
    skip: tuple[str, ...],
    names: tuple[str, ...],
    exitfirst: bool,
    output: Path | None,
    jobs: int,
    memory: str | None,
    shard: str | None,
    scheduler: str | None,
    reports: dict[str, Path],
) -> None:
    """Find the wrong call in a model's msprobe dump. Each call is judged on its own dumped inputs.

    DUMP is the dump_path of msprobe, or a step or a rank in it.
    """
    from npuverify.cli.reporting import STATUS, write_rendered
    from npuverify.core.errors import EXPECTED, describe
    from npuverify.models import replay as replaying
    from npuverify.report.calls import CallVerdict, ModelVerdict
    from npuverify.report.terminal import complain, show
    from npuverify.report.text import case_lines
    from npuverify.run.folders import make_folder
    from npuverify.run.suite.runner import Workers
    from npuverify.run.suite.tasks import parse_size

    def show_failure(call: CallVerdict) -> None:
        if call.verdict == "fail":
            show(case_lines(call.as_case(), brief=True))

    workers = Workers(jobs=jobs, memory=None if memory is None else parse_size(memory), scheduler=scheduler)
    chosen = replaying.Options(
        references=references,
        skip=skip,
        only=names,
        shard=shard,
        cases=output and make_folder(output),
        stops_early=exitfirst,
    )
    try:
        model = replaying.replay(dump, chosen, workers, show_failure)
        show(model.summary_lines())
    except EXPECTED as error:  # The reports then still have the keys that a script reads.
        complain(f"error: {describe(error)}")
        model = ModelVerdict(notes=[describe(error)])
    status = STATUS[model.verdict]
    for kind, path in reports.items():
        try:
            write_rendered(path, kind, model.report(kind))
        except EXPECTED as error:
            complain(f"error: {describe(error)}")
            status = STATUS["error"]
    raise click.exceptions.Exit(status)
