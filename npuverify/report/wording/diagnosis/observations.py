"""What each detector saw, as a clause that follows a place and a colon."""

from functools import singledispatch
from math import isnan

from npuverify.core import words
from npuverify.core.precision import Precision
from npuverify.diagnose import observations as saw
from npuverify.diagnose.findings import Kind
from npuverify.report.wording.diagnosis.places import core_list

REFERENCE_GIVES = "what the reference gives with"
FAULTY_TERMS = {
    Kind.TERM_MISSING: "terms are missing from the sum",
    Kind.TERM_DOUBLED: "terms are added twice",
    Kind.OVERWRITTEN: "a store replaces the sum so far instead of adding to it",
    Kind.DISPLACED: "terms are taken from one element too far",
    Kind.STALE_TILE: "the terms of the tile before are added",
    Kind.ROUNDED: "terms are rounded through float16 before they are added",
}
ONE_FAULTY_TERM = {Kind.TERM_MISSING: "one term is missing from each sum", Kind.TERM_DOUBLED: "one term is added twice"}


@singledispatch
def describe(seen: saw.Observation) -> str:
    raise TypeError(f"no wording for {type(seen).__name__}")


@describe.register
def _every_second_wrong(seen: saw.EverySecondWrong) -> str:
    return "only every second element is wrong, as when float32 is read as 16 bits"


@describe.register
def _other_byte_order(seen: saw.OtherByteOrder) -> str:
    return "the whole file is right if read as big-endian"


@describe.register
def _other_dtype(seen: saw.OtherDtype) -> str:
    part = ", from its first half" if seen.first_half else ""
    return f"the whole file is right if read as {seen.dtype}{part}"


@describe.register
def _other_axis_order(seen: saw.OtherAxisOrder) -> str:
    return f"the whole file is right, but its axes are stored in the order {list(seen.order)}"


@describe.register
def _blocked_layout(seen: saw.BlockedLayout) -> str:
    return f"the whole file is right, but stored as {seen.layout}"


@describe.register
def _other_ties(seen: saw.OtherTies) -> str:
    return f"other indices than the golden's, which select the same values along axis {seen.axis} of {seen.input}"


@describe.register
def _zeros(seen: saw.Zeros) -> str:
    return "never written (the whole dump is zero)" if seen.whole_dump else "never written (still zero)"


@describe.register
def _fill(seen: saw.Fill) -> str:
    doubt = "" if seen.as_integer is None else f", unless {seen.as_integer} was written"
    return f"never written (still the 0x{seen.byte:02X} fill{doubt})"


@describe.register
def _constant(seen: saw.Constant) -> str:
    return f"all hold {seen.value:.6g}, as if never written"


@describe.register
def _nonfinite(seen: saw.NonFinite) -> str:
    names = [name for name, is_seen in (("NaN", seen.nan), ("Inf", seen.inf)) if is_seen]
    expected = "a finite value" if seen.finite_expected else "another value"
    return f"{' and '.join(names)}, computed rather than left over, where {expected} is expected"


@describe.register
def _overflow_in_row(seen: saw.OverflowInRow) -> str:
    return "NaN or Inf with zeros in the rest of their rows, as when a row is divided by a sum that has overflowed"


@describe.register
def _finite_instead(seen: saw.FiniteInstead) -> str:
    return "finite where NaN or Inf should have come through, as if saturated or masked"


@describe.register
def _clamped(seen: saw.Clamped) -> str:
    cause = "as when a cast saturates" if seen.is_dtype_limit else "as if clamped"
    return f"values beyond {_numbers(seen.limits)} hold that limit, {cause}"


@describe.register
def _saturated_integers(seen: saw.SaturatedIntegers) -> str:
    limits = " or ".join(map(str, seen.limits))
    return f"{limits} here and there among right values, as if the kernel saturated where the reference wraps around"


@describe.register
def _other_limit(seen: saw.OtherLimit) -> str:
    return f"values stop at {_numbers(seen.found)} instead of {_numbers(seen.expected)}, as if clamped to another limit"


@describe.register
def _wrong_at_limit(seen: saw.WrongAtLimit) -> str:
    return f"wrong only where the reference stops at {_numbers(seen.limits)}, as if by another clamp or activation"


def _numbers(values: tuple[float, ...]) -> str:
    return " and ".join(f"{value:.6g}" for value in values)


@describe.register
def _truncated(seen: saw.Truncated) -> str:
    right_way = "as in the reference" if seen.to_whole else "to nearest"
    return f"right values, cut {'downwards' if seen.downwards else 'towards zero'} instead of rounded {right_way}"


@describe.register
def _row_factors(seen: saw.RowFactors) -> str:
    what = "one factor and one offset" if seen.with_offset else "one factor"
    factors = " to ".join(dict.fromkeys([f"{seen.least:.6g}", f"{seen.most:.6g}"]))
    return f"right values but for {what} in each row (times {factors})"


@describe.register
def _part_of_row_scaled(seen: saw.PartOfRowScaled) -> str:
    return "a part of a row is off by one factor and the rest is right, as if a last scaling had missed that part"


@describe.register
def _raw_input(seen: saw.RawInput) -> str:
    return f"the values of input {seen.input}, unchanged"


@describe.register
def _before_activation(seen: saw.BeforeActivation) -> str:
    return f"values that {seen.activation} would make right, as if from before a final {seen.activation}"


@describe.register
def _reciprocals(seen: saw.Reciprocals) -> str:
    return "the reciprocals of the right values, as if from before a final Reciprocal, or divided the other way round"


@describe.register
def _inverted(seen: saw.Inverted) -> str:
    return "the opposite of every right value, as if a comparison were the other way round"


@describe.register
def _factor(seen: saw.Factor) -> str:
    if seen.factor == -1:
        return "right values with the sign flipped"
    return f"right values, scaled by {seen.factor:.6g}"


@describe.register
def _twice(seen: saw.Twice) -> str:
    return "twice the expected value, as if added twice"


@describe.register
def _offset(seen: saw.Offset) -> str:
    return f"the expected value plus {seen.offset:.6g}, as if added onto old contents"


@describe.register
def _unrelated_addend(seen: saw.UnrelatedAddend) -> str:
    return "the expected value plus something unrelated, as if added onto old contents"


@describe.register
def _rounded_through(seen: saw.RoundedThrough) -> str:
    return f"right values, rounded through {seen.format}"


@describe.register
def _own_rounding(seen: saw.OwnRounding) -> str:
    return f"errors at the rounding level of {seen.dtype}, which this rule does not allow"


@describe.register
def _small_errors(seen: saw.SmallErrors) -> str:
    formats = " or ".join(seen.formats)
    return f"small errors (about {seen.relative:.1e} of the values), the size of an intermediate in {formats}"


@describe.register
def _shift(seen: saw.Shift) -> str:
    direction = "later" if seen.elements > 0 else "earlier"
    rows = f", {words.count(seen.rows, 'row')}" if seen.rows else ""
    return f"right values from {words.count(abs(seen.elements), 'element')} {direction} ({seen.nbytes:,} bytes{rows})"


@describe.register
def _pitch(seen: saw.Pitch) -> str:
    return f"right values, read with a row pitch of {seen.found:,} elements instead of {seen.expected:,}"


@describe.register
def _padding_stored(seen: saw.PaddingStored) -> str:
    return f"right values, stored with their padding: a row pitch of {seen.pitch:,} elements instead of {seen.width:,}"


@describe.register
def _earlier_result_added(seen: saw.EarlierResultAdded) -> str:
    earlier = words.count(seen.tiles_back, "tile")
    return f"the expected value plus the result from {earlier} earlier, as if an accumulator were not cleared"


@describe.register
def _scattered(seen: saw.Scattered) -> str:
    return f"right values from other positions, {seen.least:+,} to {seen.most:+,} elements away"


@describe.register
def _earlier_tile(seen: saw.EarlierTile) -> str:
    return f"stale, with the values that the same core produced {words.count(seen.tiles_back, 'tile')} earlier"


@describe.register
def _overrun(seen: saw.Overrun) -> str:
    return f"a store that is rounded up runs over {words.first(seen.elements, 'element')} of {core_list(seen.victims)}"


@describe.register
def _faulty_terms(seen: saw.FaultyTerms) -> str:
    if seen.scope is saw.TermScope.TERM and seen.fault in ONE_FAULTY_TERM:
        return ONE_FAULTY_TERM[seen.fault]
    return FAULTY_TERMS[seen.fault]


@describe.register
def _share_out_of_place(seen: saw.ShareOutOfPlace) -> str:
    return "its share is out of place: its own terms are missing, and others are added twice"


@describe.register
def _repeats_disagree(seen: saw.RepeatsDisagree) -> str:
    return (
        f"the {seen.repeats} repeats disagree by more than rounding in {words.count(seen.elements, 'element')} "
        f"(first at {list(seen.first)}). That is the sign of a race, or of memory that was never initialised"
    )


@describe.register
def _ragged_tiles(seen: saw.RaggedTiles) -> str:
    part = "to their end" if seen.to_end else "from their start"
    return f"{seen.tiles:,} of {seen.among:,} tiles are wrong {part}, at differing lengths. That looks like a race"


@describe.register
def _lanes_skipped(seen: saw.LanesSkipped) -> str:
    repeat = f"repeat of {seen.per_repeat} lanes"
    match seen.lanes:
        case saw.Lanes.PARTIAL_REPEAT:
            return f"wrong after each tile's last whole {repeat}, as if a repeat count were rounded down"
        case saw.Lanes.AFTER_WRAP:
            return f"wrong from where an 8-bit repeat count would wrap, with a {repeat}"
        case saw.Lanes.UPPER_HALF:
            return f"wrong from lane 64 on in each {repeat}, as with a mask that is meant for float32"


@describe.register
def _from_other_tile(seen: saw.FromOtherTile) -> str:
    distance = words.count(seen.distance, "tile")
    sources = {
        saw.TileSource.EARLIER: f"from {distance} earlier on the same core",
        saw.TileSource.LATER: f"from {distance} later on the same core",
        saw.TileSource.FIRST_OF_CORE: "from where the core starts, for every tile",
        saw.TileSource.FIRST_OF_UNIT: "from where the row starts, for every tile",
        saw.TileSource.NO_CORE_OFFSET: "without the core's offset",
    }
    return f"{REFERENCE_GIVES} {seen.input} read {sources[seen.source]}"


@describe.register
def _earlier_tiles_summed(seen: saw.EarlierTilesSummed) -> str:
    return f"{REFERENCE_GIVES} the earlier tiles of {seen.input} added in, as if an accumulator were not cleared"


@describe.register
def _no_halo(seen: saw.NoHalo) -> str:
    return f"{REFERENCE_GIVES} zeros for the part of {seen.input} outside each tile, as if its halo were not loaded"


@describe.register
def _halo_from_other_row(seen: saw.HaloFromOtherRow) -> str:
    neighbour = "the end of the row before" if seen.before else "the start of the next row"
    return f"{REFERENCE_GIVES} {neighbour} in the padding of {seen.input}"


@describe.register
def _operand_pitch(seen: saw.OperandPitch) -> str:
    return f"{REFERENCE_GIVES} rows of {seen.input} that lie {seen.stored:,} elements apart read {seen.read:,} apart"


@describe.register
def _left_out(seen: saw.LeftOut) -> str:
    changes = [f"{name} as 0" for name in seen.zeros] + [f"{name} as 1" for name in seen.ones]
    if seen.activation:
        changes.append(f"no final {seen.activation}")
    return f"{REFERENCE_GIVES} {' and '.join(changes)}, as if left out"


@describe.register
def _terms_left_out(seen: saw.TermsLeftOut) -> str:
    positions = words.spans(range(seen.start, seen.stop))
    noun = "position" if seen.stop - seen.start == 1 else "positions"
    return f"{REFERENCE_GIVES} {noun} {positions} of {seen.extent:,} left out along axis {seen.axis} of {seen.input}"


@describe.register
def _padding_included(seen: saw.PaddingIncluded) -> str:
    padding = "the start of the next row" if seen.from_next_row else "zeros"
    inputs = ", ".join(seen.inputs)
    return f"{REFERENCE_GIVES} {inputs} padded from {seen.extent:,} to {seen.padded:,} elements, with {padding}"


@describe.register
def _axis_misread(seen: saw.AxisMisread) -> str:
    ways = {
        saw.Misreading.REVERSED: f"in reverse along axis {seen.axis}",
        saw.Misreading.ALWAYS_FIRST: f"always at position 0 of axis {seen.axis}",
        saw.Misreading.ONE_LATE: f"one position too far along axis {seen.axis}",
        saw.Misreading.ONE_EARLY: f"one position too early along axis {seen.axis}",
        saw.Misreading.TRANSPOSED: "as if its last two axes were stored the other way round",
    }
    return f"{REFERENCE_GIVES} {seen.input} read {ways[seen.how]}"


@describe.register
def _swapped(seen: saw.Swapped) -> str:
    return f"{REFERENCE_GIVES} {' and '.join(seen.inputs)} swapped"


@describe.register
def _operand_doubled(seen: saw.OperandDoubled) -> str:
    return f"{REFERENCE_GIVES} {seen.input} doubled, as if added twice"


@describe.register
def _within_precision(seen: saw.WithinPrecision) -> str:
    lines = " or ".join(f"`{declaration_line(precision)}`" for precision in seen.declarations)
    return f"small errors, all of which are allowed once the case declares {lines}"


def declaration_line(precision: Precision) -> str:
    """As a case file has it."""
    return f"precision: {precision.declared()}".replace("'", "")


@describe.register
def _few_bits_differ(seen: saw.FewBitsDiffer) -> str:
    return "values that are nearly the expected ones, but must be the same bit for bit"


@describe.register
def _unexplained(seen: saw.Unexplained) -> str:
    if isnan(seen.typical_error):
        return "wrong values, of no known pattern"
    return f"wrong values, typically off by {seen.typical_error:.3g}: too much for rounding, and of no known pattern"
