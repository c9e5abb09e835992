"""What a user may say about how dumps are judged, besides what the case says."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from npuverify.bundle.model import Bundle
from npuverify.core.tolerance import Tolerance
from npuverify.tiling.headers.layout import HeaderStruct
from npuverify.tiling.split import UserSplit


class JudgeOptions(Struct, frozen=True, kw_only=True):
    settings: Mapping[str, Any] = {}  # override the case's tolerances
    mapping: Mapping[str, Path] = {}  # the file of a tensor, where its name does not tell
    split: tuple[UserSplit, ...] | None = None
    header: HeaderStruct | None = None
    deterministic: bool = False  # repeats must be bit-identical
    may_run_reference: bool = False  # although it is the user's code, and the bundle came from a file
    explain: bool = True
    grades: bool = True  # A grade takes a second replay of the reference.
    needs_work: bool = True  # Without it, a case that an idle kernel would pass is judged like any other.


def tolerances_of(bundle: Bundle, settings: Mapping[str, Any]) -> dict[str, Tolerance]:
    """An `rtol` that an integer output shares with a float output is meant for the float: it would excuse an index."""
    tolerances = {name: bundle.tolerance_of(name).overridden(**settings) for name in bundle.outputs}
    whole = [name for name, spec in bundle.output_specs.items() if spec.type.is_whole]
    float_rtols = {tolerance.rtol for name, tolerance in tolerances.items() if name not in whole}
    for name in whole:
        if tolerances[name].rtol in float_rtols:
            tolerances[name] = replace(tolerances[name], rtol=None)
    return tolerances
