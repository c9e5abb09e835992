"""Hunting for the input that breaks a kernel."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npuverify.api.goldens import generate
from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.cases.staging import TRIGGERS
from npuverify.core.errors import InputError, choices
from npuverify.hunting.example import example_of
from npuverify.hunting.launches import Launches
from npuverify.hunting.search import Search
from npuverify.report.wording.hunt import Hunt, hunt_of
from npuverify.run.launchers.function import InProcessLauncher
from npuverify.run.launchers.interface import Launcher

Example = Bundle | Case | Mapping[str, Any] | str | PathLike[str]


def hunt(
    example: Example,
    kernel: Callable[..., Any],
    *,
    budget: int = 200,
    seed: int = 0,
    device: str | None = None,
    fixed: Iterable[str] = (),
    skip: Iterable[str] = (),
) -> Hunt:
    """Derive other calls from one example, launch the kernel on each, and shrink and group those that fail.

    `example` is what `expect` or `generate` returns, or a case. `kernel` takes what the reference takes, and is called
    in this process. If it raises an exception it has refused that call, which is no finding. Raises InputError if it
    refuses the example itself. After Ctrl-C it returns what it has found, and `passed` is false.

    budget: the most launches, apart from those that look into a failure.
    device: where the inputs are placed, such as "npu", so that views and guard bands reach the kernel.
    fixed: inputs, attributes or axes that stay as they are. An axis is "x.1", or a name under the case's `shape`.
    skip: triggers to leave out, of shape, values, arguments, layout, memory and state.
    """
    if not callable(kernel):
        raise InputError(f"kernel is a {type(kernel).__name__}. Accepted: a function")
    return hunt_with(
        example, InProcessLauncher(kernel), budget=budget, seed=seed, device=device, fixed=fixed, skip=skip
    )


def hunt_with(
    example: Example,
    launcher: Launcher,
    *,
    budget: int,
    seed: int,
    device: str | None,
    fixed: Iterable[str],
    skip: Iterable[str],
) -> Hunt:
    """The same for any launcher."""
    for name, number, least in (("budget", budget, 1), ("seed", seed, 0)):
        if type(number) is not int or number < least:
            raise InputError(f"{name} is {number!r}. Accepted: a whole number from {least}")
    bundle = example if isinstance(example, Bundle) else generate(example)
    case = bundle.case
    skipped = [*_names("skip", skip), *case.hunt.get("skip", ())]
    for trigger in skipped:
        if trigger not in TRIGGERS:
            raise InputError(f"skip: {trigger!r} is no trigger. {choices(trigger, TRIGGERS)}")
    if any(bundle.tolerance_of(name).third for name in bundle.outputs):
        raise InputError(f"case {case.name}: its third dump holds for one input only. Accepted: any other rule")
    if case.staging.after:
        raise InputError(
            f"case {case.name}: a hunt chooses the order of its launches. Accepted: a case without `after`"
        )
    if device is not None:
        case = replace(case, staging=replace(case.staging, device=str(device)))
    launcher.check(case)
    learnt = example_of(
        replace(bundle, case=case), fixed=[*_names("fixed", fixed), *case.hunt.get("fixed", ())], seed=seed
    )
    with TemporaryDirectory(prefix="npuverify-hunt-") as work:
        search = Search(Launches(learnt, launcher, Path(work)), budget=budget, seed=seed, skip=skipped)
        search.run()
        return hunt_of(search)


def _names(key: str, given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{key} is {given!r}. Accepted: a name, or a list of names")
    return names
