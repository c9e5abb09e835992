"""Markdown for a pull request comment or a job summary.

Users' text goes only into code, the one place where GitHub and GitLab make no link, mention or markup of it.
"""

import re
from collections.abc import Sequence

from npuverify.core import words
from npuverify.report.text import by_urgency, case_text, clipped, finding, status, tally
from npuverify.report.verdict import CaseVerdict, SuiteVerdict

# Each part has its share of the 65,536 characters that GitHub allows a comment.
NOTE_BYTES = 10_000
TABLE_BYTES = 15_000
DETAIL_BYTES = 35_000
LONGEST_CELL = 200
LONGEST_NOTE = 1000
LONGEST_DETAIL = 4000
MARKS = {"pass": "✅", "fail": "❌", "error": "⚠️", "known": "🟣"}


def render(suite: SuiteVerdict) -> str:
    cases = by_urgency(suite)
    notes = [f"> **Note:** {_code(note, LONGEST_NOTE)}\n\n" for note in suite.notes]
    details = [_details(case) for case in cases if _needs_reading(case)]
    return "".join(
        [
            f"## {MARKS[suite.verdict]} npuverify: {suite.verdict}\n\n**{tally(suite)}**\n\n",
            _within(NOTE_BYTES, notes, "note"),
            "| verdict | case | operator | finding |\n|---|---|---|---|\n" if cases else "",
            _within(TABLE_BYTES, list(map(_row, cases)), "case"),
            _within(DETAIL_BYTES, details, "case report"),
        ]
    )


def _needs_reading(case: CaseVerdict) -> bool:
    remarks = case.summary or case.notes or any(tensor.warnings for tensor in case.tensors)
    return not case.known_failure and (not case.passed or bool(remarks))


def _within(budget: int, pieces: Sequence[str], noun: str) -> str:
    for kept, piece in enumerate(pieces):
        budget -= len(piece.encode())
        if budget < 0:
            rest = words.count(len(pieces) - kept, f"more {noun}")
            return "".join(pieces[:kept]) + f"\n{rest} left out for size; the JSON and JUnit reports have all.\n\n"
    return "".join(pieces)


def _row(case: CaseVerdict) -> str:
    # A table is cut at its pipes before code is recognised.
    cells = [_code(text, LONGEST_CELL).replace("|", r"\|") for text in (case.name, case.operator, finding(case))]
    return f"| {MARKS[status(case)]} {status(case)} | {' | '.join(cells)} |\n"


def _details(case: CaseVerdict) -> str:
    text = clipped(case_text(case), LONGEST_DETAIL)
    fence = _backticks(text).ljust(3, "`")
    return f"\n### {MARKS[case.verdict]} {_code(case.name, LONGEST_CELL)}\n\n{fence}text\n{text}\n{fence}\n"


def _code(text: str, most: int) -> str:
    line = clipped(words.printable(text).replace("\n", " ").strip(), most)
    padded = f" {line} " if "`" in line else line
    return line and _backticks(line) + padded + _backticks(line)


def _backticks(text: str) -> str:
    """Return a longer run than any in `text`."""
    return max(re.findall("`+", text), key=len, default="") + "`"
