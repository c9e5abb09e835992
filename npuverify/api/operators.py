"""Emulating and checking an operator."""

from os import PathLike

from npuverify.bundle.model import Bundle
from npuverify.cases.model import Case
from npuverify.core.errors import InputError
from npuverify.emulator.faults import Fault
from npuverify.explore.conformance import conformance, example_cases
from npuverify.operators.interface import Operator
from npuverify.report.wording.operators import check_message
from npuverify.run import emulation
from npuverify.run.emulation import Emulation


def emulate(bundle: Bundle, *, order: int | None = None, fault: Fault | str | None = None) -> Emulation:
    """Run the operator's `step` over its plan, on the CPU.

    `order` seeds a shuffle of the cores. `fault` injects a bug, and is text such as "dropped_tile:core=1".
    """
    if not isinstance(bundle, Bundle):
        raise InputError(f"bundle is a {type(bundle).__name__}. Accepted: what `generate` or `open_bundle` returns")
    if order is not None and not (hasattr(order, "__index__") and order >= 0):
        raise InputError(f"order is {order!r}. Accepted: a whole number from 0")
    if not isinstance(fault, Fault | str | None):
        raise InputError(f'fault is {fault!r}. Accepted: text such as "dropped_tile:core=1"')
    return emulation.emulate(bundle, order=order, fault=Fault.parse(fault) if isinstance(fault, str) else fault)


def check_operator(subject: type[Operator] | str | PathLike[str] | Case) -> None:
    """Raise AssertionError unless an operator conforms: on one case, or on its example shape in every dtype.

    An operator is given as its class, its name or the path of its file. Steps that it does not define are not checked.
    A function has no example shape, so it is given as a `Case`.
    """
    __tracebackhide__ = True
    failures = []
    for case in [subject] if isinstance(subject, Case) else example_cases(subject):
        failed = [check for check in conformance(case) if check.verdict == "fail"]
        failures += [f"{case.name}: {check.name}: {check_message(check)}" for check in failed]
    if failures:
        raise AssertionError("\n".join(failures))
