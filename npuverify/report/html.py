"""One self-contained page: no script, and nothing to fetch."""

from collections.abc import Sequence
from math import log10
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from npuverify.core import words
from npuverify.report import pictures, text
from npuverify.report.verdict import CaseVerdict, SuiteVerdict

# These hold the page to about 2 MB whatever the suite.
MAX_ROWS = 1000
MAX_DETAILED = 50
MAX_DRAWN = 8
MAX_NOTES = 100
LONGEST_TEXT = 4000


def render(suite: SuiteVerdict) -> str:
    return render_page("page.html", suite, verdict=suite.verdict, tally=text.tally(suite))


def render_page(template: str, suite: SuiteVerdict, **more: Any) -> str:
    environment = Environment(
        loader=PackageLoader("npuverify.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(words=words, text=text, layout=pictures, log10=log10)
    environment.filters["grouped"] = "{:,}".format
    cases = text.by_urgency(suite)
    detailed = cases[:MAX_DETAILED]
    return environment.get_template(template).render(
        suite=suite,
        notes=suite.notes[:MAX_NOTES],
        listed=cases[:MAX_ROWS],
        detailed=list(zip(detailed, _drawn(detailed))),
        most_drawn=MAX_DRAWN,
        **more,
    )


def _drawn(cases: Sequence[CaseVerdict]) -> list[list[str]]:
    """Name the tensors of each case that get pictures. Every case's first fault comes before any case's second."""
    faults = []
    for number, case in enumerate(cases):
        diagnosed = [tensor for tensor in case.tensors if tensor.diagnosis]
        diagnosed.sort(key=lambda tensor: tensor.diagnosis != case.diagnosis)
        faults += [(rank, number, tensor.name) for rank, tensor in enumerate(diagnosed)]
    chosen = sorted(faults)[:MAX_DRAWN]
    return [[name for _, owner, name in chosen if owner == number] for number in range(len(cases))]


def _shown(value: object) -> object:
    """Everything that a template prints passes through here."""
    if isinstance(value, float):
        return round(value, 2)  # a coordinate; figures come formatted
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.clipped(words.printable(value), LONGEST_TEXT)
    return value
