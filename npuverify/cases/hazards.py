"""A case's hazards, each with the size from which it appears."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from npuverify.cases.model import Case, remembered, run_tiler
from npuverify.cases.shape_numbers import ShapeKeyPath, numbers_in, with_number
from npuverify.core.errors import InputError
from npuverify.tiling.facts import Hazard
from npuverify.tiling.hazards import find_hazards, hazards_of_split, stated_hazards

MAX_NUMBERS_TRIED = 12  # of the shape, largest first. Each may cost some dozens of plans


def hazards_of(case: Case, *, warning_onsets: bool = False) -> list[Hazard]:
    """An error says from which size it appears. A warning does so only on request, since the search is slow."""
    if case.split is not None:
        return hazards_of_split(case.plan())
    if warning_onsets:
        return [hazard if hazard.is_error else _with_onset(case, hazard) for hazard in tiler_hazards(case)]
    return list(tiler_hazards(case))


@remembered
def tiler_hazards(case: Case) -> list[Hazard]:
    """These come from the operator's own plan, whatever the case's `split` says."""
    found = find_hazards(case.tiler_plan(), case.declared_output_specs, in_place=case.input_specs)
    return [_with_onset(case, hazard) if hazard.is_error else hazard for hazard in found]


def _with_onset(case: Case, hazard: Hazard) -> Hazard:
    """Try one number of the shape at a time, until one clears the hazard when it is made smaller."""
    is_stated = hazard in stated_hazards(case.tiler_plan())  # If so, no walk over the loops is needed.

    def is_present(path: ShapeKeyPath, number: int) -> bool:
        smaller = replace(case, shape=with_number(case.shape, path, number))
        try:
            with smaller.wrap_user_errors():
                smaller.operator.inputs(smaller.call)  # This refuses a shape that does not hang together.
            plan = run_tiler(smaller)
        except InputError:
            return True
        found = (
            stated_hazards(plan)
            if is_stated
            else find_hazards(plan, case.declared_output_specs, in_place=case.input_specs)
        )
        return any(replace(other, message=hazard.message) == hazard for other in found)

    largest_first = sorted(numbers_in(dict(case.shape)), key=lambda found: -found[1])
    for path, number in largest_first[:MAX_NUMBERS_TRIED]:
        if number > 1 and not is_present(path, 1):
            onset = _bisect(partial(is_present, path), clear=1, present=number)
            name = path[0] + "".join(f"[{position}]" for position in path[1:])
            return replace(hazard, message=f"{hazard.message}. It appears at {name} = {onset}; {onset - 1} is clear")
    return hazard


def _bisect(is_present: Callable[[int], bool], *, clear: int, present: int) -> int:
    """Find a number that has the hazard, while the one before it does not."""
    while present - clear > 1:
        middle = (clear + present) // 2
        if is_present(middle):
            present = middle
        else:
            clear = middle
    return present
