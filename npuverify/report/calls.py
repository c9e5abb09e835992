"""The verdicts on the calls of a model, from `replay` or `watch`, and their reports."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal, NamedTuple

from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.report import as_json, text
from npuverify.report.terminal import STYLES, Line
from npuverify.report.verdict import CaseVerdict, Outcome, SuiteVerdict

MAX_DETAILED = 50  # Later failures keep only their first line, so that a long run takes no more memory.
MAX_ROWS = 2000
MAX_REASONS = 10
ROOT = "(the model itself)"


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class CallVerdict:
    name: str
    verdict: Literal["pass", "fail", "skipped"]
    reason: str = ""  # why it fails or was skipped, or what a pass leaves open
    function: str = ""  # or the class of a module
    module: str = ""
    limit_used: float | None = None  # the largest share of its bound that an element takes
    is_estimated: bool = False  # whether that bound is an estimate
    is_lacking: bool = False  # It was skipped, and the model cannot pass without it.
    detail: CaseVerdict | None = field(default=None, repr=False)  # the diagnosis of a failure
    case_file: str | None = None
    inputs: Mapping[str, Any] | None = field(default=None, repr=False)  # Only the first failure of `watch` has them.

    @property
    def label(self) -> str:
        return self.name or ROOT

    def __str__(self) -> str:
        return text.case_text(self.as_case())

    def as_case(self) -> CaseVerdict:
        if self.detail is not None:
            return replace(self.detail, name=self.label, operator=self.function)
        outcome: Outcome = "error" if self.verdict == "skipped" else self.verdict
        return CaseVerdict(self.label, outcome, self.function, summary=(self.reason,) if self.reason else ())


@dataclass(kw_only=True, repr=False)
class ModelVerdict:
    calls: list[CallVerdict] = field(default_factory=list)  # in the order in which they ended
    notes: list[str] = field(default_factory=list)
    _failures: int = 0

    def add(self, call: CallVerdict) -> None:
        self._failures += call.verdict == "fail"
        if call.verdict == "fail" and self._failures > 1:
            call = replace(call, inputs=None, detail=call.detail if self._failures <= MAX_DETAILED else None)
        self.calls.append(call)

    @property
    def first_failure(self) -> CallVerdict | None:
        return next((call for call in self.calls if call.verdict == "fail"), None)

    @property
    def verdict(self) -> Outcome:
        if self.first_failure:
            return "fail"
        is_whole = any(call.verdict == "pass" for call in self.calls)
        return "pass" if is_whole and not any(call.is_lacking for call in self.calls) else "error"

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """With this, `assert seen` cannot pass on a failure."""
        return self.passed

    def __repr__(self) -> str:
        lines = [words.printable("".join(piece for piece, _ in line)) for line in self.summary_lines()]
        return "\n".join([str(self.first_failure), *lines] if self.first_failure else lines)

    def summary_lines(self) -> Iterator[Line]:
        lacking: dict[str, list[CallVerdict]] = {}
        for call in self.calls:
            if call.is_lacking:
                lacking.setdefault(call.reason, []).append(call)
        for first, *others in list(lacking.values())[:MAX_REASONS]:
            more = f" and {len(others):,} more" if others else ""
            yield [("Not judged: ", STYLES["error"]), (f"{first.label}{more}: {first.reason}", "")]
        if len(lacking) > MAX_REASONS:
            yield [(f"The JSON report has {words.count(len(lacking) - MAX_REASONS, 'more reason')}.", "")]
        yield from ([(note, "yellow")] for note in self.notes)
        if self.first_failure:
            yield [(f"The first call to fail is {self.first_failure.label}.", "bold")]
        yield [(self._tally(), STYLES[self.verdict])]

    def report(self, kind: str = "html") -> str:
        """The text of a report: html, json, junit or markdown."""
        failures = tuple(call.as_case() for call in self.calls if call.detail is not None)
        if kind == "html":
            return self._html(SuiteVerdict(failures, tuple(self.notes)))
        if kind == "json":
            first = self.first_failure
            calls = [_call_json(call) for call in self.calls]
            more = {"verdict": self.verdict, "first_failure": first and first.name, "calls": calls}
            return as_json.render(SuiteVerdict(failures, tuple(self.notes), dict(more)))
        if kind not in ("junit", "markdown"):
            raise InputError(f"there is no report {kind!r}. Accepted: html, json, junit, markdown")
        cases = tuple(call.as_case() for call in self.calls if call.verdict != "skipped" or call.is_lacking)
        return import_module(f"npuverify.report.{kind}").render(SuiteVerdict(cases, tuple(self.notes)))

    def _tally(self) -> str:
        counts = Counter(call.verdict for call in self.calls)
        lacking = sum(call.is_lacking for call in self.calls)
        estimated = sum(call.is_estimated and call.verdict == "pass" for call in self.calls)
        parts = [
            f"{counts['pass']:,} passed" + f" ({estimated:,} estimated)" * bool(estimated),
            f"{counts['fail']:,} failed",
            f"{lacking:,} could not be judged" * bool(lacking),
            f"{counts['skipped'] - lacking:,} skipped" * (counts["skipped"] > lacking),
        ]
        nothing = ". Nothing was judged" * (counts["skipped"] == len(self.calls))
        return f"{words.count(len(self.calls), 'call')}: {', '.join(filter(None, parts))}{nothing}"

    def _html(self, failures: SuiteVerdict) -> str:
        from npuverify.report.html import render_page

        described = [call for call in self.calls if call.detail is not None]
        first = self.calls.index(described[0]) if described else 0
        start = max(0, min(first - MAX_ROWS // 2, len(self.calls) - MAX_ROWS))
        shown = {*self.calls[start : start + MAX_ROWS], *described}
        return render_page(
            "calls.html",
            failures,
            verdict=self.verdict,
            tally=self._tally(),
            model=self,
            shown=[call for call in self.calls if call in shown],
            described={call: number for number, call in enumerate(described, start=1)},
            groups=_groups(self.calls)[:MAX_ROWS],
            share_text=lambda used: f"{used:.0%}" if used < 10 else f"{used:.3g} times",
        )


class _Group(NamedTuple):
    name: str
    verdict: str
    counts: Counter[str]
    limit_used: float | None


def _groups(calls: Sequence[CallVerdict]) -> list[_Group]:
    """The calls by module, or else by function. The groups that fail come first."""
    by_module: dict[str, list[CallVerdict]] = {}
    for call in calls:
        by_module.setdefault(call.module or call.function, []).append(call)
    groups = []
    for name, members in by_module.items():
        counts: Counter[str] = Counter(call.verdict for call in members)
        verdict = next(verdict for verdict in ("fail", "pass", "skipped") if counts[verdict])
        used = max((call.limit_used for call in members if call.limit_used is not None), default=None)
        groups.append(_Group(name, verdict, counts, used))
    return sorted(groups, key=lambda group: group.verdict != "fail")


def _call_json(call: CallVerdict) -> dict[str, Any]:
    return {
        "name": call.name,
        "verdict": call.verdict,
        "reason": call.reason,
        "function": call.function,
        "module": call.module,
        "limit_used": call.limit_used,
        "estimated": call.is_estimated,
        "case": call.case_file,
    }
