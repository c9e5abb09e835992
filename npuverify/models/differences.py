"""Comparing what two runs of a model have saved, pair by pair. Errors pile up here, so the first difference counts."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from npuverify.core.errors import EXPECTED, describe
from npuverify.dumps import FileEntry, loose_tensor
from npuverify.dumps.entry import listing
from npuverify.dumps.loose import Pair, Side
from npuverify.report.verdict import CaseVerdict


def judge_pairs(
    pairs: Iterable[Pair], judge: Callable[[Side, Side], CaseVerdict], on_result: Callable[[CaseVerdict], None]
) -> tuple[list[CaseVerdict], list[str]]:
    """The verdicts, and notes on them as a whole. A pair that cannot be compared does not stop the others."""
    verdicts = []
    unexpected = []
    for name, actual, expected in pairs:
        if expected is None:
            unexpected.append(name)
            continue
        verdict = CaseVerdict(name, "error", summary=("only the expected side has it",))
        try:
            if actual is not None:
                verdict = replace(judge(actual, expected), name=name)
        except EXPECTED as error:
            if _is_empty(actual) and _is_empty(expected):
                continue
            verdict = CaseVerdict(name, "error", summary=(describe(error),))
        verdicts.append(verdict)
        on_result(verdict)
    notes = [f"Only the actual side has {listing(unexpected)}."] if unexpected else []
    differing = [verdict.name for verdict in verdicts if verdict.verdict == "fail"]
    return verdicts, notes + [f"The first to differ is {name}." for name in differing[:1]]


def _is_empty(side: Side) -> bool:
    try:
        return not (side if isinstance(side, FileEntry) else loose_tensor(str(side), None, None)).data.size
    except EXPECTED:
        return False
