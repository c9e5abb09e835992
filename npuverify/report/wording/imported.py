"""What `import` says of the cases that it wrote, and of those that it left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from npuverify.core import words
from npuverify.importers.importing import Imported
from npuverify.report.terminal import Line


def source_lines(result: Imported) -> Iterator[Line]:
    files = f" to {', '.join(map(str, result.files))}" if result.files else ""
    yield [(f"{result.source}: imported {words.count(result.count, 'case')}{files}", "")]
    by_reason: dict[str, list[str | None]] = {}
    for skipped in result.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.case)
    for reason, cases in by_reason.items():
        yield [(f"  skipped {_ids(cases)}: {reason}", "yellow")]


def total_lines(results: Sequence[Imported]) -> Iterator[Line]:
    imported = sum(result.count for result in results)
    skipped = sum(len(result.skipped) for result in results)
    yield [(f"imported {words.count(imported, 'case')}, skipped {skipped:,}", "bold")]
    remarks: Counter[str] = sum((result.remarks for result in results), Counter())
    for remark, count in remarks.most_common():
        yield [(f"  note on {words.count(count, 'case')}: {remark}", "dim")]


def imported_json(results: Sequence[Imported]) -> dict[str, Any]:
    skipped = [each for result in results for each in result.skipped]
    return {
        "imported": sum(result.count for result in results),
        "skipped": [{"source": str(each.source), "case": each.case, "reason": each.reason} for each in skipped],
    }


def _ids(cases: list[str | None]) -> str:
    ids = [case for case in cases if case is not None]
    if not ids:
        return "the file"
    are_numbers = all(case.isascii() and case.isdecimal() and len(case) < 20 for case in ids)
    listed = words.spans(map(int, ids), most=len(ids)) if are_numbers else ", ".join(ids)
    return f"case {listed}" if len(ids) == 1 else f"{len(ids):,} cases ({listed})"
