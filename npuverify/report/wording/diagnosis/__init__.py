"""Findings as the diagnosis that a user reads."""

import linecache
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from npuverify.core import words
from npuverify.diagnose.findings import Cause, Findings, Kind
from npuverify.recording.steps import Line
from npuverify.report.verdict import Diagnosis
from npuverify.report.wording.diagnosis import cores, places


def diagnosis_of(findings: Findings) -> Diagnosis:
    return Diagnosis(
        kind=findings.kind.value,
        nature=_nature(findings.cause),
        line=findings.cause.line.number if findings.cause.line else None,
        headline=_headline(findings),
        details=tuple(_details(findings)),
        experiment=findings.advice,
        suspects=tuple(map(cores.suspect, findings.blame.suspects)),
        stage=findings.stage,
        tiles=findings.blame.tiles,
        byte_offset=findings.byte_offset,
        worst=findings.worst,
        pictures=findings.pictures,
    )


def _nature(cause: Cause) -> Literal["logic", "rounding", "unknown"]:
    if cause.kind is Kind.ROUNDED:
        return "rounding"
    return "unknown" if cause.kind is Kind.UNKNOWN or cause.may_be_rounding else "logic"


def quoted(line: Line) -> str:
    """Such as ``line 4 of golden.py: `y = x * x` ``. Code that was typed at a prompt may have no text."""
    linecache.checkcache(line.file)
    text = linecache.getline(line.file, line.number).strip()
    return f"line {line.number} of {Path(line.file).name}" + (f": `{text}`" if text else "")


def _headline(findings: Findings) -> str:
    cause = findings.cause
    where = cores.where(findings.blame)
    if not where:
        where = f"{_count(findings, cause)} of {words.count(findings.size, 'element')}"
    sentences = [f"{where}: {cause.says}."]
    if findings.remainder and not cause.is_complete:
        sentences.append(_remainder(findings, findings.remainder))
    elif not cause.is_complete and not findings.blame.terms_fit:
        sentences.append(f"That explains about {cause.explains:.0%} of the wrong elements.")
    if findings.blame.unowned:
        sentences.append(_unowned(findings))
    sentences.append(cores.others(findings.blame))
    return " ".join(filter(None, sentences))


def _count(findings: Findings, cause: Cause) -> str:
    """Of the elements that it claims."""
    count = round(cause.explains * findings.wrong)
    each_was_tested = cause.shown_by is not None and findings.examined == findings.wrong
    return f"{count:,}" if each_was_tested or count == findings.wrong else f"about {count:,}"


def _remainder(findings: Findings, remainder: Cause) -> str:
    count = _count(findings, remainder)
    return f"Of the {findings.wrong:,} wrong elements, that leaves {count}: {remainder.says}."


def _unowned(findings: Findings) -> str:
    about = "about " if findings.examined < findings.wrong else ""
    return f"No tile of the plan writes {about}{findings.blame.unowned:,} of the {findings.wrong:,} wrong elements."


def _first_byte(findings: Findings) -> str:
    at = f"at byte {findings.byte_offset:,} ({findings.byte_offset:#x})"
    if findings.layout == "ND":
        return f"The first wrong element is {at}."
    which = " of the sample" if findings.examined < findings.wrong else ""
    plain = f"In a file that is not blocked, the first is at byte {findings.plain_byte_offset:,}."
    return f"The first wrong element{which} is {at} in layout {findings.layout}. {plain}"


def _details(findings: Findings) -> Iterator[str]:
    if line := findings.cause.line:
        yield f"That is at {quoted(line)}."
    if findings.axes:
        yield f"Along the axes: {'; '.join(map(places.axis_pattern, findings.axes))}."
    yield from findings.remarks
    if values := findings.values:
        which = "The wrong values are" if values.is_complete else f"About {values.explains:.0%} of the wrong values are"
        yield f"{which} explained so: {values.says}."
    for rival in findings.rivals:
        yield f"This fits as well (kind {rival.kind}): {rival.says}."
    if findings.remainder and findings.cause.is_complete:
        yield _remainder(findings, findings.remainder)
    yield from cores.details(findings.blame)
    yield _first_byte(findings)
    if findings.examined < findings.wrong:
        yield f"Cores, tiles and axes are from a sample of {findings.examined:,} wrong elements."
