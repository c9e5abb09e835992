"""Judging the calls in a dump of msprobe, one at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path

from npuverify.core import progress, words
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.dumps import pt
from npuverify.dumps.msprobe import (
    DUMP_AGAIN,
    CallName,
    CallRecord,
    DamagedDump,
    Process,
    Span,
    processes_in,
    recorded_tensors,
)
from npuverify.models.calls import judged, why_not_judged, with_note, write_case
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import anchored
from npuverify.report.calls import CallVerdict, ModelVerdict
from npuverify.run.suite.workers import Workers, shard_of

BYTES_PER_ELEMENT = 64  # A call's tensors are held in float64 several times, with their bounds.
UNSEEN = (
    "A dump cannot show every call. msprobe leaves out indexing, functions that were bound before it started, and "
    'writes that return nothing; and most views and casts unless "risk_level" is "ALL". nv.watch sees all of these.'
)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    references: Mapping[str, str] = field(default_factory=dict)  # FILE.py:function for each name
    skip: Sequence[str] = ()
    only: Sequence[str] = ()
    shard: str | None = None
    cases: Path | None = None
    stops_early: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class DumpedCall:
    """The task of judging one call. It holds no tensor and no record, so it is cheap to keep and to send."""

    process: Process
    own_name: str
    span: Span
    forward: Span | None  # the record of a backward call's forward call
    module: str
    options: ReplayOptions

    @property
    def name(self) -> str:
        return self.process.prefix + self.own_name

    def is_named_by(self, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (self.own_name, self.name))

    def takes_reference(self, key: str) -> bool:
        """The key is a pattern, a function with or without its family, or a module's class or path."""
        family, function, stage = CallName.of(self.own_name)
        names = (function, f"{family}.{function}", *(function.rpartition(".")[::2] if family == "Module" else ()))
        return stage == "forward" and (key in names or self.is_named_by(key))

    def footprint(self) -> int:
        try:
            record = self.process.record(self.forward or self.span)
        except InputError:  # `run` reports it.
            return 0
        return BYTES_PER_ELEMENT * sum(prod(tensor.shape) for tensor in record.tensors())

    def reload(self) -> None:
        """Nothing is to be done here, since `function_in_file` loads a changed file again."""

    def error_result(self, message: str) -> CallVerdict:
        return self._skipped(message, is_lacking=True)

    def run(self) -> CallVerdict:
        family, _, stage = CallName.of(self.own_name)
        if pattern := next(filter(self.is_named_by, self.options.skip), None):
            return self._skipped(f"--skip {pattern}")
        key = next(filter(self.takes_reference, self.options.references), None)
        if key is None and family == "Module":
            return self._skipped("a dump holds no module's formula. --reference gives one")
        if not stage:
            return self._skipped("its name is not one that msprobe gives a call", is_lacking=True)
        is_needed = stage == "forward"
        try:
            record = self.process.record(self.span)
            is_needed &= (
                record.output is None or any(one.is_float for one in recorded_tensors(record.output)) or bool(key)
            )
            return self._judged(record, key and self.options.references[key])
        except Exception as error:
            is_needed |= not isinstance(error, InputError) or isinstance(error, DamagedDump)
            return self._skipped(why_not_judged(error), is_lacking=is_needed)

    def _skipped(self, reason: str, *, is_lacking: bool = False) -> CallVerdict:
        family, function, stage = CallName.of(self.own_name)
        return CallVerdict(
            name=self.name,
            verdict="skipped",
            reason=reason,
            function=f"{family}.{function.rpartition('.')[2]}" + " backward" * (stage == "backward"),
            module=function.rpartition(".")[0] if family == "Module" else self.module,
            is_lacking=is_lacking,
        )

    def _judged(self, record: CallRecord, reference: str | None) -> CallVerdict:
        if record.args is None or record.output is None:
            raise InputError(f"the record lacks its inputs or its outputs. {DUMP_AGAIN}")
        if not any(prod(tensor.shape) for tensor in recorded_tensors(record.output)):
            raise InputError("it returns no tensor that has elements, and a dump lacks what a call writes in place")
        pt.torch_for(self.process.folder)  # The import below would load torch_npu too, which needs CANN.
        from npuverify.models.formulas import backward_golden, forward_golden

        name = CallName.of(self.own_name)
        if name.stage == "backward":
            formula, golden, results = backward_golden(name, record, self.forward and self.process.record(self.forward))
        else:
            formula, golden, results = forward_golden(name, record, reference)
        loaded = {output: tensor.load() for output, tensor in results.items() if prod(tensor.shape)}
        call = judged(self._skipped(""), golden, loaded)
        if call.verdict == "fail" and self.options.cases:
            try:
                case = write_case(golden, self.name, self.options.cases, op=formula.op, source=formula.source)
            except (*EXPECTED, RuntimeError) as error:  # torch raises the latter for a full disk.
                return with_note(call, f"Its case could not be written: {describe(error)}")
            return with_note(replace(call, case_file=str(case)), f"Its case is {case}.")
        return call


def replay(
    path: Path, options: ReplayOptions, workers: Workers, on_result: Callable[[CallVerdict], None]
) -> ModelVerdict:
    """`on_result` sees the calls in their order."""
    options = replace(
        options,
        references={key: anchored(reference, Path.cwd()) for key, reference in options.references.items()},
        cases=options.cases and options.cases.absolute(),
    )
    calls = [call for process in processes_in(path) for call in _calls_of(process, options)]
    unused = [pattern for pattern in options.skip if not any(call.is_named_by(pattern) for call in calls)]
    calls = _chosen(calls, options, path)
    model = ModelVerdict()
    with closing(workers.run(calls)) as coming:
        for call, verdict in _in_order(calls, progress.track(coming, len(calls), "calls", at_once=True)):
            if verdict.verdict == "fail" and not model.first_failure:
                line = call.process.source_line(call.own_name)
                verdict = with_note(verdict, f"The call is made in {line}.") if line else verdict
            model.add(verdict)
            on_result(verdict)
            if options.stops_early and verdict.verdict == "fail":
                model.notes.append(f"Stopped with {words.count(len(calls) - len(model.calls), 'call')} left.")
                return model
    model.notes += [*(f"--skip {pattern} names no call." for pattern in unused), UNSEEN]
    return model


def _calls_of(process: Process, options: ReplayOptions) -> Iterator[DumpedCall]:
    spans = dict(process.index())
    process.check_has_tensors()
    modules = process.modules()
    for name, span in spans.items():
        forward = name.removesuffix(".backward") + ".forward"
        yield DumpedCall(
            process=process,
            own_name=name,
            span=span,
            forward=spans.get(forward),
            module=modules.get(forward, modules.get(name, "")),
            options=options,
        )


def _chosen(calls: list[DumpedCall], options: ReplayOptions, path: Path) -> list[DumpedCall]:
    if not calls:
        raise InputError(f"{path}: lists no call. Check `step`, `rank`, `scope` and `list` in the config of msprobe")
    for key, reference in options.references.items():
        if not any(call.takes_reference(key) for call in calls):
            raise InputError(f"--reference {key}: names no forward call. `npuverify inspect {path}` lists them")
        function_in_file(reference)
    for pattern in options.only:
        if not any(call.is_named_by(pattern) for call in calls):
            raise InputError(
                f"no call is named {pattern!r}. Accepted: a name such as {calls[0].name}, with * for any text"
            )
    calls = [call for call in calls if not options.only or any(map(call.is_named_by, options.only))]
    return calls if options.shard is None else shard_of(calls, options.shard, "call")


def _in_order(calls: list[DumpedCall], verdicts: Iterable[CallVerdict]) -> Iterator[tuple[DumpedCall, CallVerdict]]:
    """Workers finish in any order."""
    pending = deque(calls)
    finished = {}
    for verdict in verdicts:
        finished[verdict.name] = verdict
        while pending and pending[0].name in finished:
            call = pending.popleft()
            yield call, finished.pop(call.name)
