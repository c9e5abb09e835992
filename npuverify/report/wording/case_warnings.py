"""What `gen` and a verdict say of a case that proves less than it seems to."""

from npuverify.bundle.model import CaseWarning, UndeclaredUpdate, UntakenBranch, UnusedInput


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
