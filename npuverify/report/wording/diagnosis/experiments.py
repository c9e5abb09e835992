"""The one thing to try next."""

import json

from npuverify.core.precision import Precision
from npuverify.diagnose import observations as saw
from npuverify.diagnose.advice import Advice
from npuverify.diagnose.blame.records import Blame, Scope
from npuverify.diagnose.findings import Findings, Kind
from npuverify.report.wording.diagnosis.observations import declaration_line

BARRIERS = "Put PipeBarrier<PIPE_ALL> after each copy. If that cures it, a wait is missing."
CLEAR_ACCUMULATOR = "Run a shape with one tile for each core. If that passes, clear the accumulator for each tile."
HALO = "Print the elements that a tile loads on either side of its own, and compare them with the input."
ROW_STATISTICS = "Print what one row is scaled by, and check the length, mask and padding of the reduction behind it."

BY_ADVICE = {
    Advice.LAUNCH: "Check that the kernel was launched, and that the stream was synchronised before the copy back.",
    Advice.TAIL: "Run a shape that fills every tile. If that passes, check the tail's length and its 32-byte rounding.",
    Advice.SEAM: "Run a shape that fits one tile. If that passes, look at what a tile takes over from the one before.",
    Advice.BARRIERS: f"{BARRIERS} If not, check which buffer each tile uses.",
    Advice.REPEAT: f"Only some tiles are wrong, so this may be a race. {BARRIERS}",
}

BY_OBSERVATION: dict[type[saw.Observation], str] = {
    saw.Truncated: "Give the last Cast the mode that rounds to nearest, CAST_RINT.",
    saw.OwnRounding: "Judge it by a rule that allows for rounding, such as bound.",
    saw.LanesSkipped: "Check the repeat count and the mask of each vector instruction, or use the forms with a count.",
    saw.EarlierResultAdded: CLEAR_ACCUMULATOR,
    saw.EarlierTilesSummed: CLEAR_ACCUMULATOR,
    saw.SaturatedIntegers: "Decide whether an overflow should wrap or saturate, and make the reference do the same.",
    saw.Inverted: "Check the mode of each Compare, and the order of its operands.",
    saw.WrongAtLimit: "Compare the kernel's last clamp, cast or activation with that of the reference.",
    saw.OperandDoubled: "Look for a step that adds that input twice, or for a factor of 2 on it.",
    saw.NoHalo: HALO,
    saw.HaloFromOtherRow: HALO,
    saw.TermsLeftOut: "Check the bounds of the loop along that axis, and the length and mask of its last step.",
}

BY_KIND = {
    Kind.DISPLACED: "Run with inputs that are a ramp, so that each value tells which position it came from.",
    Kind.STALE_TILE: BARRIERS,
    Kind.RACE: BARRIERS,
    Kind.WRONG_INPUT: "Print the offset and the strides with which each tile reads that input.",
    Kind.STEP_MISSING: "Print a tile's buffer after each step, and check that the store reads the last of them.",
    Kind.TERM_MISSING: "Run with constant inputs, so that each output counts its terms.",
    Kind.TERM_EXTRA: "Give the reduction the true length of a row, or fill the padding with a harmless value.",
    Kind.OVERWRITTEN: "Check that SetAtomicAdd is in force for every store to this tensor.",
    Kind.SCALED: "Run with constant inputs, and look for this factor among the kernel's constants.",
    Kind.ACCUMULATED: "Zero the output on the host before the launch. If that passes, a clear is missing.",
    Kind.CLAMPED: "Look for this limit in the kernel: in a Mins or Maxs, or in a Cast to a narrower type.",
    Kind.ROUNDED: "Keep every intermediate in float32, with HF32 off, and cast once at the store.",
    Kind.NONFINITE: "Scale the inputs down tenfold. If it stays, junk is being read; if not, it overflows.",
    Kind.WRONG_DTYPE: "Check the dtype with which the harness launches the kernel and saves this file.",
    Kind.WRONG_LAYOUT: "Convert to contiguous ND, in the declared axis order, before saving.",
    Kind.LONG_STORE: "Store the tail with DataCopyPad and its exact length.",
}


def experiment(findings: Findings) -> str:
    if findings.advice is not Advice.OF_CAUSE:
        return BY_ADVICE[findings.advice]
    seen = findings.cause.observation
    return _by_observation(seen, findings.kind) or _by_cores(findings.kind, findings.blame) or BY_KIND[findings.kind]


def _by_observation(seen: saw.Observation, kind: Kind) -> str | None:
    match seen:
        case saw.WithinPrecision(declarations=[precision, *_]):
            return _how_to_declare(precision)
        case saw.SmallErrors(formats=("float64",) | ("float32",) as formats):
            return f"Check that the tolerance allows for {formats[0]} arithmetic, with sums taken in any order."
        case saw.Truncated(to_whole=True):
            return "Give the last Cast the mode with which the reference rounds. CAST_RINT rounds to nearest."
        case saw.OtherTies():
            line = f"indices: {{into: {seen.input}, axis: {seen.axis}}}"
            return f"If ties may be broken either way, add `{line}` to output {seen.output} in the case."
        case saw.Clamped(is_dtype_limit=True):
            return "If the launch is meant to saturate, add `tolerance: {saturate: true}` to the case."
        case saw.RowFactors() if kind is Kind.SCALED:
            return ROW_STATISTICS
    return BY_OBSERVATION.get(type(seen))


def _how_to_declare(precision: Precision) -> str:
    in_python = f"nv.reference(function, precision={json.dumps(precision.declared())})"
    advice = (
        f"If the kernel is meant to work that way, add `{declaration_line(precision)}` to the case, or use "
        f"`{in_python}`. If not, use full precision there."
    )
    if precision.matmul == "hf32":
        advice += " torch_npu has HF32 on for convolutions, unless `torch.npu.conv.allow_hf32` is False."
    return advice


def _by_cores(kind: Kind, blame: Blame) -> str | None:
    """For the kinds whose advice speaks of cores."""
    is_on_one_core = blame.busy == 1
    if kind is Kind.NEVER_WRITTEN:
        if blame.scope is Scope.HOST:
            return BY_KIND[Kind.ACCUMULATED]
        whose = "this core's" if len(blame.cores) == 1 else "each core's"
        return f"Print {whose} start, length and loop count, and compare them with the tiling."
    if kind is Kind.TERM_DOUBLED:
        if is_on_one_core:
            return "Print each tile's start and length, and look for two that overlap."
        return "Run on one core. If that passes, two cores' shares overlap."
    if kind is Kind.UNKNOWN:
        if is_on_one_core:
            return "Run the smallest shape that still fails, and print a tile's buffer after each step."
        return "Run on one core, then on the smallest shape that still fails."
    return None
