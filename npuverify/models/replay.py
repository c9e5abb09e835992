"""Judging the calls in a dump of msprobe, one at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuverify.api.goldens import expect
from npuverify.bundle.model import Bundle
from npuverify.core import progress, words
from npuverify.core.errors import EXPECTED, InputError, describe
from npuverify.dumps import pt
from npuverify.dumps.msprobe import (
    DUMP_AGAIN,
    Damaged,
    Described,
    Name,
    Process,
    Record,
    Span,
    Unnamed,
    described,
    processes_in,
)
from npuverify.models.calls import judged, why_not_judged, with_note, write_case
from npuverify.operators.registry import function_in_file
from npuverify.operators.user_code import anchored
from npuverify.recording.tape import mapped
from npuverify.report.calls import CallVerdict, ModelVerdict
from npuverify.run.suite.workers import Workers, shard_of

if TYPE_CHECKING:
    from npuverify.models.formulas import Formula

BYTES_PER_ELEMENT = 64  # A call's tensors are held in float64 several times, with their bounds.
UNSEEN = (
    "A dump cannot show every call. msprobe leaves out indexing, functions that were bound before it started, and "
    'writes that return nothing; and most views and casts unless "risk_level" is "ALL". nv.watch sees all of these.'
)


@dataclass(frozen=True, kw_only=True)
class Options:
    references: Mapping[str, str] = field(default_factory=dict)  # FILE.py:function for each name
    skip: Sequence[str] = ()
    only: Sequence[str] = ()
    shard: str | None = None
    cases: Path | None = None
    stops_early: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class DumpedCall:
    """It holds no tensor and no record, so it is cheap to keep and to send to a worker."""

    process: Process
    own_name: str
    span: Span
    forward: Span | None  # of a backward call
    module: str
    options: Options
    number: int

    @property
    def name(self) -> str:
        return self.process.prefix + self.own_name

    def is_named_by(self, pattern: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in (self.own_name, self.name))

    def takes_reference(self, key: str) -> bool:
        """The key is a pattern, a function with or without its family, or a module's class or path."""
        family, function, stage = Name.of(self.own_name)
        names = (function, f"{family}.{function}", *(function.rpartition(".")[::2] if family == "Module" else ()))
        return stage == "forward" and (key in names or self.is_named_by(key))

    def footprint(self) -> int:
        try:
            record = self.process.record(self.forward or self.span)
        except InputError:  # `run` reports it.
            return 0
        return BYTES_PER_ELEMENT * sum(prod(tensor.shape) for tensor in record.tensors())

    def reload(self) -> None:
        """`function_in_file` does that."""

    def error_result(self, message: str) -> tuple[int, CallVerdict]:
        return self.number, self._skipped(message, is_lacking=True)

    def run(self) -> tuple[int, CallVerdict]:
        family, _, stage = Name.of(self.own_name)
        if pattern := next(filter(self.is_named_by, self.options.skip), None):
            return self.number, self._skipped(f"--skip {pattern}")
        key = next(filter(self.takes_reference, self.options.references), None)
        if key is None and family == "Module":
            return self.number, self._skipped("a dump holds no module's formula. --reference gives one")
        if not stage:
            return self.number, self._skipped("its name is not one that msprobe gives a call", is_lacking=True)
        is_needed = stage == "forward"
        try:
            record = self.process.record(self.span)
            is_needed &= record.output is None or any(one.is_float for one in described(record.output)) or bool(key)
            return self.number, self._judged(record, key and self.options.references[key])
        except Exception as error:
            is_needed |= not isinstance(error, InputError) or isinstance(error, Damaged)
            return self.number, self._skipped(why_not_judged(error), is_lacking=is_needed)

    def _skipped(self, reason: str, *, is_lacking: bool = False) -> CallVerdict:
        family, function, stage = Name.of(self.own_name)
        return CallVerdict(
            name=self.name,
            verdict="skipped",
            reason=reason,
            function=f"{family}.{function.rpartition('.')[2]}" + " backward" * (stage == "backward"),
            module=function.rpartition(".")[0] if family == "Module" else self.module,
            is_lacking=is_lacking,
        )

    def _judged(self, record: Record, reference: str | None) -> CallVerdict:
        if record.args is None or record.output is None:
            raise InputError(f"the record lacks its inputs or its outputs. {DUMP_AGAIN}")
        if not any(prod(tensor.shape) for tensor in described(record.output)):
            raise InputError("it returns no tensor that has elements, and a dump lacks what a call writes in place")
        torch = pt.torch_for(self.process.folder)
        from npuverify.models.formulas import Formula, formula_of

        name = Name.of(self.own_name)
        if name.stage == "backward":
            formula, args, kwargs = self._backward_call(record)
        else:
            formula = Formula(function_in_file(reference)[0], reference) if reference else formula_of(name)
            args, kwargs = _arguments(record, formula)
        state = torch.get_rng_state()
        golden = expect(formula.function, *args, **kwargs)
        if not torch.equal(state, torch.get_rng_state()):
            raise InputError("it draws random numbers, and the dump does not hold them")
        results = _gradients(record, golden) if name.stage == "backward" else _results(record, golden, formula)
        call = judged(self._skipped(""), golden, {name: tensor.load() for name, tensor in results.items()})
        if call.verdict == "fail" and self.options.cases:
            try:
                case = write_case(golden, self.name, self.options.cases, op=formula.op, source=formula.source)
            except (*EXPECTED, RuntimeError) as error:  # torch raises the latter for a full disk.
                return with_note(call, f"Its case could not be written: {describe(error)}")
            return with_note(replace(call, case_file=str(case)), f"Its case is {case}.")
        return call

    def _backward_call(self, record: Record) -> tuple["Formula", list[Any], dict[str, Any]]:
        from npuverify.models.formulas import FAMILIES, backward_of, formula_of

        name = Name.of(self.own_name)
        if name.family not in FAMILIES:
            raise InputError("the dump does not say what the gradients of a call outside torch belong to")
        forward = self.forward and self.process.record(self.forward)
        if forward is None or forward.args is None:
            raise InputError("the dump lacks the inputs of its forward call")
        formula = formula_of(name)
        args, kwargs = _arguments(forward, formula)
        needed = [tensor.requires_grad for tensor in described([forward.args, forward.kwargs])]
        upstream = [tensor.load() for tensor in described(record.args)]
        return backward_of(formula, needed), args, kwargs | {"upstream": upstream}


def replay(path: Path, options: Options, workers: Workers, on_result: Callable[[CallVerdict], None]) -> ModelVerdict:
    """`on_result` sees the calls in their order."""
    options = replace(
        options,
        references={key: anchored(reference, Path.cwd()) for key, reference in options.references.items()},
        cases=options.cases and options.cases.absolute(),
    )
    calls = [call for process in processes_in(path) for call in _calls_of(process, options)]
    unused = [pattern for pattern in options.skip if not any(call.is_named_by(pattern) for call in calls)]
    calls = [replace(call, number=number) for number, call in enumerate(_chosen(calls, options, path))]
    model = ModelVerdict()
    waiting: dict[int, CallVerdict] = {}
    with closing(workers.run(calls)) as coming:
        for number, verdict in progress.track(coming, len(calls), "calls", at_once=True):
            waiting[number] = verdict
            while len(model.calls) in waiting:
                call = calls[len(model.calls)]
                verdict = waiting.pop(len(model.calls))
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


def _calls_of(process: Process, options: Options) -> Iterator[DumpedCall]:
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
            number=0,
        )


def _chosen(calls: list[DumpedCall], options: Options, path: Path) -> list[DumpedCall]:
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


def _arguments(record: Record, formula: "Formula") -> tuple[list[Any], dict[str, Any]]:
    """With their tensors loaded. Only the result tells which dtype a call has asked for."""
    dtype = next((f"torch.{tensor.dtype}" for tensor in described(record.output)), None)
    args, kwargs = record.args or [], record.kwargs | record.parameters
    if formula.is_torchs:
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if formula.op == "torch.Tensor.to":  # Its other arguments may name a device.
        args, kwargs = args[:1], {"dtype": dtype}
    args, kwargs = mapped((args, kwargs), lambda item: isinstance(item, Unnamed), lambda _: dtype)
    args, kwargs = mapped((args, kwargs), lambda item: isinstance(item, Described), Described.load)
    if formula.is_torchs and dtype:
        from npuverify.models.formulas import as_under_autocast

        return as_under_autocast(formula, args, kwargs, dtype)
    return args, kwargs


def _results(record: Record, golden: Bundle, formula: "Formula") -> dict[str, Described]:
    """By the reference's names. An input that the reference updates is not in the dump, unless the call returns it."""
    names = [name for name in golden.outputs if name not in golden.inputs] or list(golden.outputs)
    tensors = described(record.output)
    if len(names) > len(tensors) or (len(names) < len(tensors) and not formula.has_side_results):
        raise InputError(f"it has {words.count(len(tensors), 'result')}, and the reference gives {len(names)}")
    return {name: tensor for name, tensor in zip(names, tensors) if prod(tensor.shape)}


def _gradients(record: Record, golden: Bundle) -> dict[str, Described]:
    found = {f"gradient_{place}": one for place, one in enumerate(record.output or []) if isinstance(one, Described)}
    forms = {name: (spec.shape, spec.dtype) for name, spec in golden.output_specs.items()}
    if not all(forms.get(name) == (tensor.shape, tensor.dtype) for name, tensor in found.items()):
        raise InputError("the record holds the last step of the gradient, and on a CPU that is another step")
    return {name: tensor for name, tensor in found.items() if prod(tensor.shape)}
