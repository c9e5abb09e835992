"""From the files of other tools to case files. Every case is imported, or listed with its reason."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npuverify.cases.document import MAX_BYTES
from npuverify.cases.importers.adapters.code import members_of
from npuverify.core import words
from npuverify.core.errors import InputError
from npuverify.importers import kernelbench
from npuverify.importers.model import TOO_LARGE, TOO_MANY_VALUES, Adapter, Draft, SourceCase, SourceFile, largest_of
from npuverify.importers.trial import FAILS_ITSELF, Result, Tried, check_draft, confined, outputs_entry, try_draft
from npuverify.importers.writing import Destination, adapter_code, entry_of, object_name, plain
from npuverify.run.worker import Worker

# These count the elements of a case's largest tensor.
ALWAYS_TRIED = 1 << 18  # A trial then takes a fraction of a second.
MOST_TRIED = 1 << 24  # This holds for a case that is like no smaller one, and cannot be written without a trial.
TIMEOUT_SECONDS = 120
MAX_ID = 100
MAX_NOTE = 500
NOT_TRIED = "too large to be tried at import"
NEEDS_CODE = "its reference is code, which is used only with --run-code"


@dataclass(frozen=True, kw_only=True)
class Skipped:
    source: Path
    case: str | None  # None where the file as a whole cannot be read
    reason: str


@dataclass(kw_only=True)
class Imported:
    """What became of one source."""

    source: Path
    count: int = 0
    files: list[Path] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)  # what is not carried over, and in how many cases
    refusal: str = ""  # why its files were not written

    @property
    def was_read(self) -> bool:
        return all(skipped.case is not None for skipped in self.skipped)

    def skip(self, case: str | None, reason: object) -> None:
        self.skipped.append(Skipped(source=self.source, case=case, reason=" ".join(str(reason).split())))


@contextmanager
def importer(folder: Path, *, run_code: bool, max_elements: int | None) -> Iterator["Importer"]:
    """The references run in a scratch folder, and leave there whatever they write or print."""
    with (
        TemporaryDirectory() as scratch,
        closing(Worker("the reference", cwd=Path(scratch), log=Path(scratch, "log"))) as worker,
    ):
        yield Importer(folder=folder, run_code=run_code, max_elements=max_elements, worker=worker)


@dataclass(frozen=True, kw_only=True)
class Importer:
    folder: Path
    run_code: bool
    max_elements: int | None
    worker: Worker

    def import_source(self, source: SourceFile) -> Imported:
        result = Imported(source=source.path)
        try:
            cases = list(source.cases())
        except InputError as error:
            result.skip(None, error)
            return result
        destination = Destination(source, self.folder)
        try:
            destination.check_unedited()
        except InputError as error:
            result.refusal = str(error)
            for case in cases:
                result.skip(case.id, error)
            return result
        accepted = []
        for case, outcome in zip(cases, self._outcomes(cases)):
            if isinstance(outcome, str):
                result.skip(case.id, outcome)
            else:
                accepted.append((case.id, outcome))
                result.remarks.update(_remarks(outcome))
        if accepted:
            names = _case_names(destination.stem, [case_id for case_id, _ in accepted])
            entries = [_entry(name, *each, destination) for name, each in zip(names, accepted)]
            code = adapter_code([tried.draft for _, tried in accepted], self.folder)
            result.files = destination.write(entries, code)
            result.count = len(entries)
        return result

    def _outcomes(self, cases: Sequence[SourceCase]) -> list[Tried | str]:
        """Each case, or the reason against it. Small ones are tried first, since they can stand for large ones."""
        drafts = [self._draft(case) for case in cases]
        outcomes: dict[int, Tried | str] = {at: draft for at, draft in enumerate(drafts) if isinstance(draft, str)}
        waiting = {at: draft for at, draft in enumerate(drafts) if isinstance(draft, Draft)}
        by_kind: dict[str, Tried | None] = {}
        for at in sorted(waiting, key=lambda at: waiting[at].largest):
            try:
                outcomes[at] = self._tried(waiting[at], by_kind)
            except InputError as error:
                outcomes[at] = str(error)
        return [outcomes[at] for at in range(len(cases))]

    def _draft(self, case: SourceCase) -> Draft | str:
        try:
            if self.max_elements is not None and largest_of(case.shapes()) > self.max_elements:
                return TOO_LARGE
            draft = case.draft()
        except InputError as error:
            return str(error)
        except KeyError as error:
            return f"{error} is missing"
        except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError, RecursionError) as error:
            return f"is not in the form that its format has: {error}"  # Any value in the file may have any type.
        if draft.code_file and not self.run_code:
            return NEEDS_CODE
        if len(repr((draft.inputs, draft.attrs))) > MAX_BYTES // 2:
            return TOO_MANY_VALUES
        return draft

    def _tried(self, draft: Draft, by_kind: dict[str, Tried | None]) -> Tried:
        """`by_kind` has a case of each kind that has passed its trial, or None once one of that kind has not."""
        if draft.tool == "kernelbench":
            draft = self._in_worker(kernelbench.described, draft)
        kind = _kind_of(draft)
        if draft.largest > ALWAYS_TRIED:
            like = by_kind.get(kind)
            needs_trial = draft.tool in ("atk", "ttk")
            if like or (not needs_trial and kind not in by_kind):
                return _untried(draft, like)
            if draft.largest > MOST_TRIED:
                raise InputError("is too large to be tried, and no smaller case of the same dtypes vouches for it")
        is_trusted = by_kind.get(kind, True) is not None
        by_kind[kind] = None
        tried = self._in_worker(try_draft, draft)
        is_rewritten = repr((tried.draft.inputs, tried.draft.attrs)) != repr((draft.inputs, draft.attrs))
        if is_trusted and not is_rewritten:
            by_kind[kind] = tried
        return tried

    def _in_worker(self, function: Callable[[Draft, int | None], Result], draft: Draft) -> Result:
        return self.worker.call(confined, function, draft, self.max_elements, timeout=TIMEOUT_SECONDS)


def _kind_of(draft: Draft) -> str:
    """Cases of one kind differ only in their shapes and numbers."""
    op = object_name(draft.op) if isinstance(draft.op, Adapter) else draft.op
    dtypes = {name: [each["dtype"] for each in members_of(argument)] for name, argument in draft.inputs.items()}
    switches = {name: value for name, value in draft.attrs.items() if isinstance(value, bool | str | None)}
    switches.pop("testcase_name", None)
    outputs = [replace(output, size=None) for output in draft.outputs]
    return repr((op, dtypes, switches, outputs, draft.rule, draft.remarks))


def _untried(draft: Draft, like: Tried | None) -> Tried:
    """A large case takes what the trial has shown of a smaller one `like` it, if there is one."""
    check_draft(draft)
    remarks = [remark for remark in (like.draft if like else draft).remarks if remark != FAILS_ITSELF]
    draft = replace(draft, remarks=[*remarks, NOT_TRIED])
    if like:  # `prepare` stays, since an executor may rewrite these inputs though it left the smaller ones alone.
        learnt = {key: getattr(like.draft, key) for key in ("outputs", "scratch", "rule", "rule_name")}
        return replace(like, draft=replace(draft, **learnt))
    is_named = len(draft.outputs) == 1 or any(output.dtype or output.indices for output in draft.outputs)
    return Tried(draft=draft, outputs=outputs_entry(draft.outputs) if is_named else {}, keeps_rule=False)


def _remarks(tried: Tried) -> list[str]:
    rule = [] if tried.keeps_rule else [f"judged by the bound, not by {tried.draft.rule_name} rule"]
    return [*rule, *tried.draft.remarks]


def _case_names(stem: str, ids: Sequence[str]) -> list[str]:
    """Ids need not be unique, nor fit for a folder. No stem has a dot, so no other file has these names."""
    names = []
    seen: Counter[str] = Counter()
    for case_id in ids:
        name = f"{stem}.{plain(case_id, MAX_ID) or 'case'}"
        seen[name.casefold()] += 1
        names.append(name if seen[name.casefold()] == 1 else f"{name}.{seen[name.casefold()]}")
    return names


def _entry(name: str, case_id: str, tried: Tried, destination: Destination) -> dict[str, Any]:
    draft = tried.draft
    parts = [f"{destination.source_name}, case {case_id}", draft.note[:MAX_NOTE], *_remarks(tried)]
    note = words.printable("; ".join(" ".join(part.split()) for part in parts if part))
    entry = {"name": name, "note": note, **entry_of(draft, destination.adapter_file, destination.folder)}
    if tried.outputs:
        entry["outputs"] = tried.outputs
    if tried.keeps_rule:
        entry["tolerance"] = draft.rule
    elif exact := [name for name, output in zip(tried.outputs, draft.outputs) if output.is_exact]:
        entry["tolerance"] = dict.fromkeys(exact, "exact")
    return entry
