"""The one thing to try next, given the cause and the place."""

from npuverify.diagnose.blame.records import Blame, Scope, TilePart, TilePattern
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import BARRIERS, NEARLY_ALL, Cause, Kind

# What a tile may hold after it has lost a race. Any other cause strikes every time.
LEFT_BY_RACES = (Kind.UNKNOWN, Kind.WRONG_INPUT, Kind.STEP_MISSING, Kind.DISPLACED, Kind.SCALED, Kind.ACCUMULATED)
BY_KIND = {
    Kind.DISPLACED: "Run with inputs that are a ramp, so that each value tells which position it came from.",
    Kind.STALE_TILE: BARRIERS,
    Kind.RACE: BARRIERS,
    Kind.WRONG_INPUT: "Print the offset and the strides with which each tile reads that input.",
    Kind.STEP_MISSING: "Print a tile's buffer after each step, and check that the store reads the last of them.",
    Kind.WRONG_STEP: "Compare that step of the kernel with the reference: its instruction, operands and constants.",
    Kind.TERM_MISSING: "Run with constant inputs, so that each output counts its terms.",
    Kind.TERM_EXTRA: "Give the reduction the true length of a row, or fill the padding with a harmless value.",
    Kind.OVERWRITTEN: "Check that SetAtomicAdd is in force for every store to this tensor.",
    Kind.SCALED: "Run with constant inputs, and look for this factor among the kernel's constants.",
    Kind.ACCUMULATED: "Zero the output on the host before the launch. If that passes, a clear is missing.",
    Kind.CLAMPED: "Look for this limit in the kernel: in a Mins or Maxs, or in a Cast to a narrower type.",
    Kind.ROUNDED: "Keep every intermediate in float32, with HF32 off, and cast once at the store.",
    Kind.NONFINITE: "Scale the inputs down tenfold. If that passes, it overflows. If not, look for unset memory.",
    Kind.WRONG_DTYPE: "Check the dtype with which the harness launches the kernel and saves this file.",
    Kind.WRONG_LAYOUT: "Convert to contiguous ND, in the declared axis order, before saving.",
    Kind.LONG_STORE: "Store the tail with DataCopyPad and its exact length.",
}


def advise(evidence: Evidence, cause: Cause, blame: Blame, *, follows_data: bool) -> str:
    """`follows_data` says that the values of an input choose the wrong elements, and so no race does."""
    nothing_written = cause.kind is Kind.NEVER_WRITTEN and evidence.share * cause.explains > NEARLY_ALL
    if nothing_written and len(blame.suspects) != 1:
        return "Check that the kernel was launched, and that the stream was synchronised before the copy back."
    strikes_every_time = follows_data or cause.is_everywhere or cause.old_contents or cause.kind not in LEFT_BY_RACES
    if not strikes_every_time and "PipeBarrier" not in cause.advice and evidence.is_sporadic:
        return f"Only some tiles are wrong, so this may be a race. {BARRIERS}"
    if cause.kind in (Kind.NEVER_WRITTEN, Kind.UNKNOWN):  # These two say little, so the place decides.
        if follows_data:
            return "Run without that value in the input. If that passes, look at how the kernel treats it."
        if blame.part is TilePart.END or (blame.in_tails and blame.part is TilePart.ANYWHERE):
            return (
                "Run a shape that fills every tile. If that passes, check the tail's length and its 32-byte rounding."
            )
        after_first_tile = blame.tile_set is not None and blame.tile_set.pattern is TilePattern.ALL_BUT_FIRST
        if blame.part is TilePart.AFTER_SEAM or after_first_tile:
            return "Run a shape that fits one tile. If that passes, look at what a tile takes over from the one before."
    return cause.advice or _by_cores(cause.kind, blame) or BY_KIND[cause.kind]


def _by_cores(kind: Kind, blame: Blame) -> str | None:
    """For the kinds whose advice speaks of cores."""
    has_cores = blame.busy > 1
    if kind is Kind.NEVER_WRITTEN:
        if blame.scope is Scope.HOST:
            return BY_KIND[Kind.ACCUMULATED]
        whose = "this core's" if len(blame.cores) == 1 else "each core's"
        return f"Print {whose} start, length and loop count, and compare them with the tiling."
    if kind is Kind.TERM_DOUBLED:
        if not has_cores:
            return "Print each tile's start and length, and look for two that overlap."
        return "Run on one core. If that passes, two cores' shares overlap."
    if kind is Kind.UNKNOWN:
        if not has_cores:
            return "Run the smallest shape that still fails, and print a tile's buffer after each step."
        return "Run on one core, then on the smallest shape that still fails."
    return None
