"""One case, as a test sees it."""

from __future__ import annotations  # pytest 6 lacks most of the names in them.

import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest
import xxhash

from npuverify.api.hunts import hunt_with
from npuverify.cases.model import Case
from npuverify.cases.suite import load_suite
from npuverify.core.errors import InputError
from npuverify.report.text import case_text, warnings_of
from npuverify.report.verdict import CaseVerdict
from npuverify.report.wording.gate import run_verdict
from npuverify.report.wording.hunt import Hunt
from npuverify.run.case import RunOptions, run_case
from npuverify.run.folders import HOME, make_folder
from npuverify.run.judge.judgement import JudgeOptions
from npuverify.run.launchers.choice import chosen_launcher
from npuverify.run.launchers.command import Layout
from npuverify.run.launchers.function import InProcessLauncher
from npuverify.run.launchers.interface import Launcher


class Mismatch(pytest.fail.Exception):  # type: ignore[name-defined]
    """This is the only failure that a `known_failure` excuses."""


def parameters_for(marker: pytest.Mark, folder: Path) -> list[Any]:
    """Paths are taken from `folder`, which is that of the test's file."""
    if not marker.args or marker.kwargs.keys() - {"names", "tags"}:
        pytest.fail("the npuverify marker takes one path or more, and may take `names` and `tags`", pytrace=False)
    names, tags = (_listed(marker.kwargs.get(key, ())) for key in ("names", "tags"))
    try:
        cases = load_suite([folder / path for path in marker.args], names, tags).chosen
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return [pytest.param(case, id=case.name, marks=_marks_of(case)) for case in cases]


def _listed(words: Any) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _marks_of(case: Case) -> list[pytest.MarkDecorator]:
    if case.known_failure is None:
        return []
    return [pytest.mark.xfail(reason=case.known_failure, strict=True, raises=Mismatch)]


@dataclass
class CaseTest:
    case: Case
    root: Path  # under which the cache and the work folder lie
    test_id: str
    verdicts: list[CaseVerdict] = field(default_factory=list)

    def check(
        self,
        kernel: Callable[..., Any] | None = None,
        *,
        run: str | None = None,
        layout: Layout | None = None,
        timeout: float | None = None,
        repeat: int = 1,
        deterministic: bool = False,
    ) -> CaseVerdict:
        """Launch the kernel on this case, and fail the test with the diagnosis unless it passes.

        `kernel` is called in this process, as `gate --call` calls a function. Or `run` is a command, as for
        `gate --run`, and `layout` and `timeout` go with it. The other keywords are those of `gate` too.
        """
        __tracebackhide__ = True
        launching = _launching("check", kernel, run, layout, timeout)
        if not isinstance(repeat, int) or repeat < 1:
            raise InputError(f"repeat is {repeat!r}. Accepted: a whole number from 1")
        options = RunOptions(
            work=make_folder(self.root / HOME / "pytest"),
            cache=make_folder(self.root / HOME / "cache"),
            repeat=max(repeat, 2) if deterministic else repeat,
            judge=JudgeOptions(deterministic=deterministic),
        )
        # Each check has a folder of its own, so that it never clears the dump which another one names.
        folder = f"{self.case.name}-{xxhash.xxh3_64_hexdigest(ascii((self.test_id, len(self.verdicts))).encode())}"
        with launching as launcher:
            ran = run_case(self.case, launcher, options, folder=options.work / folder)
        self.verdicts.append(run_verdict(ran))
        verdict = run_verdict(replace(ran, known_failure=None))  # pytest's own xfail does the excusing
        if verdict.passed:
            for warning in warnings_of(verdict):
                warnings.warn(f"case {verdict.name}: {warning}", stacklevel=2)
            return verdict
        failure = Mismatch if ran.mismatched and ran.is_whole else pytest.fail.Exception
        raise failure(case_text(verdict), pytrace=False)

    def hunt(
        self,
        kernel: Callable[..., Any] | None = None,
        *,
        run: str | None = None,
        layout: Layout | None = None,
        timeout: float | None = None,
        budget: int = 200,
        seed: int = 0,
        device: str | None = None,
        fixed: Iterable[str] = (),
        skip: Iterable[str] = (),
    ) -> Hunt:
        """Hunt with this case as the example, and fail the test if anything is found.

        The kernel is given as for `check`. The other keywords are those of `nv.hunt`.
        """
        __tracebackhide__ = True
        with _launching("hunt", kernel, run, layout, timeout) as launcher:
            found = hunt_with(self.case, launcher, budget=budget, seed=seed, device=device, fixed=fixed, skip=skip)
        self.verdicts += [replace(verdict, notes=(*verdict.notes, *found.notes)) for verdict in found.as_suite().cases]
        if found.is_interrupted:
            raise KeyboardInterrupt(repr(found))
        if found.findings:
            raise Mismatch(repr(found), pytrace=False)
        return found


def _launching(
    method: str, kernel: Callable[..., Any] | None, run: str | None, layout: Layout | None, timeout: float | None
) -> AbstractContextManager[Launcher]:
    if callable(kernel) and run is None and layout is None and timeout is None:
        return nullcontext(InProcessLauncher(kernel))
    if kernel is None and isinstance(run, str):
        return chosen_launcher(run=run, layout=layout, timeout=timeout)
    raise InputError(f"{method}() takes a function; or run=CMD, which may have a layout and a timeout")
