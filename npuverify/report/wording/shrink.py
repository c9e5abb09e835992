"""What `shrink` says of each launch, and of its result."""

from typing import Any

from npuverify.cases.names import default_name
from npuverify.core import words
from npuverify.explore.shrink import Attempt, Shrunk, Symptom, inputs_from_files

ENDINGS = {"minimal": "no smaller case was found", "budget": "the budget ran out", "interrupted": "interrupted"}


def attempt_text(attempt: Attempt) -> str:
    return f"launch {attempt.number}: {default_name(attempt.case)}, {words.size(attempt.nbytes)}, {_outcome(attempt)}"


def shrunk_lines(shrunk: Shrunk) -> list[str]:
    files = inputs_from_files(shrunk.case)
    replaced = [name for name in inputs_from_files(shrunk.original) if name not in files]
    launches = "1 launch" if shrunk.launches == 1 else f"{shrunk.launches} launches"
    sizes = f"{words.size(shrunk.original_bytes)} of tensors became {words.size(shrunk.nbytes)}"
    return [
        f"{shrunk.original.name} fails with {_failure_text(shrunk.failure)}, and so does {shrunk.case.name}",
        f"{sizes} in {launches}; {ENDINGS[shrunk.ending]}",
        *(f"{name} is now generated: the failure does not need its file" for name in replaced),
        *(f"{name} still comes from its file, which fixes its shape" for name in files),
    ]


def shrunk_json(shrunk: Shrunk) -> dict[str, Any]:
    return {
        "original": shrunk.original.as_dict(),
        "case": shrunk.case.as_dict(),
        "failure": {"kind": shrunk.failure.kind, "where": shrunk.failure.where},
        "launches": shrunk.launches,
        "original_bytes": shrunk.original_bytes,
        "bytes": shrunk.nbytes,
        "ending": shrunk.ending,
    }


def _outcome(attempt: Attempt) -> str:
    error = attempt.run.error
    if attempt.failure is None:
        return f"cannot be judged: {error.message}" if error else "passes"
    if attempt.number > 1:
        return (
            "fails the same way"
            if attempt.fails_the_same_way
            else f"fails another way: {_failure_text(attempt.failure)}"
        )
    outcome = f"fails with {_failure_text(attempt.failure)}"
    # So that a launcher which is merely set up wrongly is noticed before its crash is shrunk.
    if error and error.launch_failure == "crash" and attempt.run.last_words:
        outcome += f". Its output ends: {attempt.run.last_words[-1]}"
    return outcome


def _failure_text(failure: Symptom) -> str:
    return f"{failure.kind} ({failure.where})"
