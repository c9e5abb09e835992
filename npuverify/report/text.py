"""A verdict as lines of text, each piece with a style. The terminal colours them; logs and assertions do not."""

from collections import Counter
from collections.abc import Iterator
from math import frexp

from npuverify.comparison.outcome import Element, Number
from npuverify.core import words
from npuverify.diagnose.findings import Diagnosis
from npuverify.report.terminal import STYLES, Line
from npuverify.report.verdict import CaseVerdict, SuiteVerdict, TensorVerdict

NATURES = {
    "logic": "This is logic, not rounding.",
    "rounding": "This is rounding, not logic.",
    "unknown": "This may be logic or rounding.",
}
URGENCY = ("fail", "error", "known", "pass")
MAX_SUSPECTS_SHOWN = 3
CORES_IN_A_GROUP = 8


def status(case: CaseVerdict) -> str:
    return "known" if case.known_failure else case.verdict


def case_text(case: CaseVerdict) -> str:
    return "\n".join(words.printable("".join(text for text, _ in line)) for line in case_lines(case))


def case_lines(case: CaseVerdict, brief: bool = False) -> Iterator[Line]:
    """`brief` leaves out the figures of tensors that pass, and all of a known failure."""
    seconds = f"  {case.seconds:.1f} s" if case.seconds else ""
    yield [
        (f"{status(case).upper():5} ", STYLES[status(case)]),
        (case.name, "bold"),
        (f"  {case.operator}{seconds}".rstrip(), "dim"),
        ("  estimated" * any(tensor.is_estimated for tensor in case.tensors), "yellow"),
    ]
    if case.known_failure:
        yield [(f"  Known to fail: {case.known_failure}", "")]
        if brief:
            return
    for number, line in enumerate(case.summary):
        yield [("  " + line.replace("\n", "\n  "), "" if number else "bold")]
    if case.diagnosis:
        yield from _diagnosis_lines(case.diagnosis)
    for tensor in case.tensors:
        if not brief or tensor.verdict != "pass":
            yield from _tensor_lines(tensor)
        yield from ([(f"    warning: {tensor.name}: {warning}", "yellow")] for warning in tensor.warnings)
    yield from ([(f"  note: {note}", "dim")] for note in case.notes)
    if case.log and not case.passed:
        yield [(f"  log: {case.log}", "dim")]


def suite_lines(suite: SuiteVerdict) -> Iterator[Line]:
    yield from ([(note, "yellow")] for note in suite.notes)
    yield [(tally(suite), STYLES[suite.verdict])]


def tally(suite: SuiteVerdict) -> str:
    counts = Counter(map(status, suite.cases))
    text = f"{words.count(len(suite.cases), 'case')}: {counts['pass']:,} passed, {counts['fail']:,} failed"
    if counts["error"]:
        text += f", {counts['error']:,} could not be judged"
    if counts["known"]:
        text += f", {counts['known']:,} known to fail"
    return text


def by_urgency(suite: SuiteVerdict) -> list[CaseVerdict]:
    return sorted(suite.cases, key=lambda case: URGENCY.index(status(case)))


def finding(case: CaseVerdict) -> str:
    """This one line stands for a case in a table."""
    return case.known_failure or (case.summary[0].partition("\n")[0] if case.summary else "")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def advice(diagnosis: Diagnosis) -> str:
    return f"{NATURES[diagnosis.nature]} Try next: {diagnosis.experiment}"


def number_text(number: Number) -> str:
    """It has enough digits that two different numbers never read alike."""
    if isinstance(number, int):
        return str(number)
    return f"{number:.9g}" if _fits_float32(number) else str(number).strip("()")


def element_text(element: Element) -> str:
    values = f"actual {number_text(element.actual)}, expected {number_text(element.expected)}"
    return f"{list(element.index)}: {values}, limit {element.limit:.3g}"


def figures(tensor: TensorVerdict) -> str:
    stats = tensor.statistics
    cosine = "undefined" if stats.cosine is None else f"{stats.cosine:.6f}"
    text = (
        f"max abs {stats.max_abs_error:.3g}, max rel {stats.max_rel_error:.3g}, max ULPs {stats.max_ulps:.3g}, "
        f"RMSE {stats.rmse:.3g}, cosine {cosine}, NaN {stats.nan:,}, Inf {stats.inf:,}"
    )
    if stats.expected_nan or stats.expected_inf:
        text += f" (expected {stats.expected_nan:,} and {stats.expected_inf:,})"
    return text


def warnings_of(verdict: CaseVerdict) -> list[str]:
    """A caller that prints no report of a pass must still show these."""
    of_tensors = [f"{tensor.name}: {warning}" for tensor in verdict.tensors for warning in tensor.warnings]
    return of_tensors + [note.removeprefix("warning: ") for note in verdict.notes if note.startswith("warning: ")]


def _diagnosis_lines(diagnosis: Diagnosis) -> Iterator[Line]:
    yield [(f"  {advice(diagnosis)}", "cyan")]
    if diagnosis.pictures.by_core:
        yield _core_strip(diagnosis)
    if len(diagnosis.suspects) > 1:
        suspects = [f"core {suspect.core} {suspect.reason}" for suspect in diagnosis.suspects[:MAX_SUSPECTS_SHOWN]]
        yield [(f"  Suspects: {'; '.join(suspects)}.", "")]
    yield from ([(f"  {detail}", "")] for detail in diagnosis.details)


def _core_strip(diagnosis: Diagnosis) -> Line:
    """Each core gets one mark."""
    by_core = diagnosis.pictures.by_core
    first_suspect = diagnosis.suspects[0].core if diagnosis.suspects else None
    line = [(f"  Cores 0-{len(by_core) - 1}:", "")]
    for core, wrong in enumerate(by_core):
        if core % CORES_IN_A_GROUP == 0:
            line.append((" ", ""))
        if wrong < 0:
            line.append(("_", "dim"))
        elif core == first_suspect:
            line.append(("X", "bold red"))
        else:
            line.append(("x", "red") if wrong else (".", "green"))
    return [*line, ("   (X first suspect, x wrong, . clean, _ idle)", "dim")]


def _tensor_lines(tensor: TensorVerdict) -> Iterator[Line]:
    unit = "fields" if tensor.role == "tiling" else "elements"
    counted = f"{tensor.mismatches:,} of {tensor.compared:,} {unit} mismatch under rule {tensor.rule}"
    counted += ", as written" if tensor.grade == "as_written" else ""
    yield [
        (f"  {tensor.verdict:4} ", STYLES[tensor.verdict]),
        (tensor.name, "bold"),
        (f" {tensor.spec}: {counted}", ""),
    ]
    if tensor.reason and not tensor.reason_is_count:
        yield [(f"    {tensor.reason}", "red")]
    if tensor.worst and (tensor.role == "output" or tensor.verdict != "pass"):
        if tensor.mismatches or tensor.statistics.max_abs_error:
            yield [(f"    worst {element_text(tensor.worst)}", "")]
        yield [(f"    {figures(tensor)}", "dim")]
    if tensor.file:
        yield [(f"    from {tensor.file}", "dim")]


def _fits_float32(number: float | complex) -> bool:
    return all(frexp(part)[0] * 2**24 % 1 == 0 for part in (number.real, number.imag))
