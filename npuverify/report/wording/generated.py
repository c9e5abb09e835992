"""What `gen` says of a bundle that it wrote, and of a case that proves less than it seems to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from npuverify.bundle.model import CaseWarning, UndeclaredUpdate, UntakenBranch, UnusedInput
from npuverify.core import words
from npuverify.report.plans import hazard_json
from npuverify.report.terminal import Line

if TYPE_CHECKING:  # `compare` words these warnings too, and generates nothing.
    from npuverify.run.generate.build import Generated


def generated_lines(generated: "Generated") -> Iterator[Line]:
    yield [(f"wrote {generated.folder} ({words.size(generated.nbytes)})", "")]
    for name, nbytes in generated.unwritten_maps.items():
        yield [(f"  note: {name} would take {words.size(nbytes)}; --dense-maps writes it", "dim")]
    for hazard in generated.hazards:
        if hazard.is_error:
            warning = f"hazard {hazard.id}: {hazard.message}. The golden holds the right answer all the same."
            yield [(f"  warning: {warning}", "yellow")]
    for found in generated.warnings:
        yield [(f"  warning: {case_warning_text(found)}", "yellow")]


def generated_json(generated: "Generated") -> dict[str, Any]:
    return {
        "name": generated.name,
        "path": str(generated.folder),
        "bytes": generated.nbytes,
        "warnings": [case_warning_text(found) for found in generated.warnings],
        "hazards": [hazard_json(hazard) for hazard in generated.hazards],
    }


def case_warning_text(warning: CaseWarning) -> str:
    match warning:
        case UnusedInput():
            return (
                f"input {warning.cause} has one value throughout, and so no output depends on input {warning.name}. "
                f"A kernel that ignores {warning.name} would pass."
            )
        case UntakenBranch():
            return (
                f"every element takes the same side of a choice in {warning.place}. A kernel that lacks the other side "
                "would pass. `hunt` tries other values."
            )
        case UndeclaredUpdate():
            return (
                f"the function changes its argument {warning.name}, and that is not compared. "
                "Generate the bundle again, and it will be."
            )
