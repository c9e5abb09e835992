"""What a suite for a function would notice: each alteration of its steps is judged as if a kernel had it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

import numpy as np

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core import progress
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.errors import InputError
from npuverify.core.random import Stream
from npuverify.diagnose.formula import operations, reads, terms
from npuverify.diagnose.formula.replay import Replayer
from npuverify.diagnose.formula.sites import Formula
from npuverify.recording.steps import Line
from npuverify.run.generate.build import build
from npuverify.run.judge.arrays import dump_of
from npuverify.run.judge.case import judge_case
from npuverify.run.judge.formula import Recorder
from npuverify.run.judge.options import JudgeOptions

# Those whose sentences name no extent, so that one alteration is the same in cases of any shape.
ALTERATIONS = (
    operations.left_out,
    operations.repeated,
    operations.other_operation,
    operations.reordered,
    operations.rounded,
    reads.misread,
    reads.other_index,
    terms.not_atomic,
)
CLEARLY = 2  # times the bound. An input that takes an error just beyond it does so by luck.
# Each makes values for a float input from standard normal ones.
OTHER_FLOATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "varied values of both signs": lambda x: x,
    "varied positive values": np.abs,
    "negative values only": lambda x: -np.abs(x),
    "values around 10": lambda x: 10 * x,
    "values around 0.001": lambda x: x / 1000,
    "values around 1,000": lambda x: 1000 * x,
    "small whole numbers, with zeros and ties": np.rint,
}


class Bug(NamedTuple):
    """An alteration, as it is known again in another case."""

    kind: str
    says: str
    line: Line | None
    number: int  # One line may have several steps that read alike.


@dataclass(frozen=True, kw_only=True)
class BugResult:
    bug: Bug
    result: Literal["caught", "hidden", "unexercised"]
    case: str  # This case caught it, or hid it, or would catch it with other inputs.
    revealed_by: str = ""


class WhyNotCounted(Enum):
    KNOWN_FAILURE = auto()
    HAZARD = auto()
    FAILS_ANYWAY = auto()


@dataclass(frozen=True, kw_only=True)
class FunctionAudit:
    operator: str
    findings: tuple[BugResult, ...]
    not_counted: Mapping[str, WhyNotCounted]  # by case

    @property
    def caught(self) -> int:
        return sum(finding.result == "caught" for finding in self.findings)

    @property
    def possible(self) -> int:
        return len(self.findings)


def audit_function(cases: Sequence[Case], options: JudgeOptions) -> FunctionAudit:
    """An alteration that no input reveals is left out."""
    results: dict[Bug, BugResult] = {}
    missed: dict[Bug, Case] = {}
    not_counted = {}
    for case in progress.track(sorted(cases, key=lambda case: case.tensor_bytes), len(cases), "cases"):
        if case.known_failure:
            not_counted[case.name] = WhyNotCounted.KNOWN_FAILURE
            continue
        bundle = build(case)
        if _excess(bundle, bundle.expected_arrays(), options):
            not_counted[case.name] = WhyNotCounted.FAILS_ANYWAY
            continue
        for bug, excess in _tried(bundle, options, lambda bug: bug not in results).items():
            if excess:
                results[bug] = BugResult(bug=bug, result="caught", case=case.name)
            else:
                missed.setdefault(bug, case)
    for case in {case.name: case for case in missed.values()}.values():
        left = {bug for bug, first in missed.items() if first is case and bug not in results}
        results |= {found.bug: found for found in _revealed(case, left)}
    findings = sorted(results.values(), key=lambda found: found.bug.line or Line("", 0))
    return FunctionAudit(operator=cases[0].operator.name, findings=tuple(findings), not_counted=not_counted)


def _revealed(case: Case, bugs: Collection[Bug]) -> Iterator[BugResult]:
    """First the case's own inputs are judged by the bound, and then others."""
    left = set(bugs)
    for change, bundle in _variants(case) if left else ():
        strictly = JudgeOptions(settings={"rule": "bound"}, explain=False, needs_work=False)
        for bug, excess in _tried(bundle, strictly, left.__contains__).items():
            if excess >= CLEARLY:
                left.remove(bug)
                yield BugResult(
                    bug=bug, result="unexercised" if change else "hidden", case=case.name, revealed_by=change
                )
        if not left:
            return


def _variants(case: Case) -> Iterator[tuple[str, Bundle]]:
    """The case itself, then with other values in one input, and then in all floats."""
    bundle = build(case)
    yield "", bundle
    own = {name: bundle.inputs[name].load() for name in case.input_specs}
    floats = [name for name, values in own.items() if dtype_of(values.dtype).is_float]
    noise = {
        name: Stream(case.seed, f"audit {name}").normal(x.size).reshape(x.shape).astype(np.float64)
        for name, x in own.items()
    }
    changes = [("varied values", {name: _varied(own[name], noise[name])}) for name in own if name not in floats]
    for what, make in OTHER_FLOATS.items():
        for names in [[name] for name in floats] + [floats] * (len(floats) > 1):
            changes.append((what, {name: round_to(make(noise[name]), own[name].dtype.name) for name in names}))
    for what, changed in changes:
        try:
            variant = build(case, own | changed)
        except InputError:  # These values lie outside the function's domain.
            continue
        if all(np.isfinite(widened(values)).all() for values in variant.expected_arrays().values()):
            yield f"{what} in {', '.join(changed)}", variant


def _varied(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """An integer may be an index, so it stays within the range that the case has, or else from 0 to 1."""
    least, most = min(0, int(values.min(initial=0))), int(values.max(initial=1))
    return np.asarray(least + np.floor(noise % 0.1 * 10 * (most - least + 1))).astype(values.dtype)


@np.errstate(all="ignore")
def _tried(bundle: Bundle, options: JudgeOptions, is_wanted: Callable[[Bug], bool]) -> dict[Bug, float]:
    """How far beyond its limits the case is with each alteration. One output that shows it is enough."""
    inputs = bundle.input_arrays()
    right = bundle.expected_arrays()
    found: dict[Bug, float] = {}
    for name, output in Recorder(bundle.case).record(inputs, bundle.case.attrs).items():
        formula = Formula(Replayer(output, inputs))
        counts: Counter[Bug] = Counter()
        for alteration in (one for kind in ALTERATIONS for one in kind(formula)):
            first = Bug(alteration.kind.value, alteration.says, alteration.line, 0)
            bug = first._replace(number=counts[first])
            counts[first] += 1
            is_open = is_wanted(bug) and found.get(bug, 0) < CLEARLY
            if is_open and (values := formula.replayer.altered(alteration.changes)) is not None:
                stored = bundle.as_written(name, widened(values).reshape(right[name].shape))
                found[bug] = max(found.get(bug, 0), _excess(bundle, right | {name: stored}, options))
    return found


def _excess(bundle: Bundle, outputs: dict[str, np.ndarray], options: JudgeOptions) -> float:
    """It is 0 if these outputs pass, and else the largest error over its limit. A NaN counts as infinite."""
    excess = 0.0
    for tensor in judge_case(bundle, [dump_of(bundle, outputs)], options).failed:
        used = tensor.result.statistics.limit_used
        excess = max(excess, used if used and used > 1 else np.inf)
    return excess
