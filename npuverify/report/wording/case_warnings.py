"""What `gen` and a verdict say of a case that proves less than it seems to."""

from npuverify.bundle.model import CaseWarning, UndeclaredUpdate, UnusedInput


def case_warning_text(warning: CaseWarning) -> str:
    match warning:
        case UnusedInput():
            return (
                f"input {warning.cause} has one value throughout, and so no output depends on input {warning.name}. "
                f"A kernel that ignores {warning.name} would pass."
            )
        case UndeclaredUpdate():
            return (
                f"the function changes its argument {warning.name}, and that is not compared. "
                "Generate the bundle again, and it will be."
            )
