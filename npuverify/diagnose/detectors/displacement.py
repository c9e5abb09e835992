"""Right values in the wrong place: after a shift, at a wrong row pitch, or from an earlier tile."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npuverify.core import words
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import CLEAR_ACCUMULATOR, Cause, Kind
from npuverify.diagnose.samples import Sample, spread
from npuverify.tiling.loops import align

PROBES = 12  # The values of so many wrong elements are searched for.
MIN_FOUND = 0.6  # This share of them must be found.
REACH = 1 << 18  # At least so many elements are searched on either side of a probe.
RUN = 8  # Up to so many neighbours are matched together, since one 16-bit value is found almost anywhere.
MAX_SHIFTS = 4096  # The nearest are kept for each probe.
SHIFTS_TESTED = 32  # So many are tried on all wrong elements, where the probes cannot tell.
MAX_TILES_BACK = 8  # No queue is deeper.
MOST = 0.75  # This share of the probes that are found must agree on a shift, or on an earlier tile.
MIN_PREDICTED = 0.5  # A copy at another pitch must predict this share of the elements that it would fill.
TILES_TRIED = 8
MAX_TILES = 1 << 16  # More tiles on one core take too long to list.


class _Match(NamedTuple):
    shifts: list[int]  # The probe's values are expected so far away. The nearest comes first.
    is_significant: bool  # In a mask, any few values are found all over.


def displaced(evidence: Evidence) -> Cause | None:
    is_finite = np.isfinite(evidence.wrong.actual)
    probes = evidence.wrong[is_finite].thinned(PROBES).index.tolist()
    matches = {} if evidence.is_junk else _search(evidence, probes)
    needed = max(1, MIN_FOUND * len(probes))
    votes = Counter(shift for match in matches.values() for shift in match.shifts)
    shift_of = {probe: max(one.shifts, key=votes.__getitem__) for probe, one in matches.items() if one.is_significant}
    if len(shift_of) < needed:
        index = evidence.wrong.index
        shared = [shift for shift, count in votes.most_common(SHIFTS_TESTED) if count >= needed]
        fitting = [one for one in shared if _come_from(evidence, index + one, best_of=min(evidence.size, REACH))]
        if len(fitting) != 1:  # Where several fit, the values only come in long stretches.
            return None
        shift_of = {probe: fitting[0] for probe, match in matches.items() if fitting[0] in match.shifts}
    ((commonest, count),) = Counter(shift_of.values()).most_common(1)
    if count > MOST * len(shift_of):  # The others lie at an edge, where the values may have wrapped around.
        shift_of = {probe: shift for probe, shift in shift_of.items() if shift == commonest}
    explains = len(shift_of) / len(probes) * float(is_finite.mean())
    found, shifts = np.array(list(shift_of.items())).T
    here, there = evidence.owners_of(found), evidence.owners_of(found + shifts)
    if here and there:
        back = here.tile - there.tile
        if np.mean((here.core == there.core) & (back > 0) & (back <= MAX_TILES_BACK)) >= MOST:
            says = f"stale, with the values that the same core produced {words.count(int(np.median(back)), 'tile')}"
            return Cause(Kind.STALE_TILE, f"{says} earlier", explains=explains)
    # With no one shift, it may as well be a wrong index in the formula as a wrong address of the store.
    return Cause(Kind.DISPLACED, _movement(evidence, found, shifts), explains=explains, is_symptom=bool(np.ptp(shifts)))


def _search(evidence: Evidence, probes: list[int]) -> dict[int, _Match]:
    """Finds the probes whose values are expected elsewhere. It gives up once too many are not."""

    @lru_cache(maxsize=1)
    def window_around(block: int) -> tuple[int, np.ndarray]:
        start = max(0, (block - 1) * REACH)
        return start, evidence.comparison.examine(slice(start, min(evidence.size, (block + 2) * REACH))).expected

    matches = {}
    for tried, probe in enumerate(probes, start=1):
        if match := _match(evidence.span(probe, probe + RUN), *window_around(probe // REACH)):
            matches[probe] = match
        if tried - len(matches) > (1 - MIN_FOUND) * len(probes):
            break
    return matches


def _match(run: Sample, start: int, expected: np.ndarray) -> _Match | None:
    """Finds where the longest beginning of a run of wrong values is expected, in a window from `start` on."""
    sources = np.flatnonzero(run[:1].fits(expected))
    length = 1
    while length < len(run) and run.wrong[length]:
        inside = sources[sources + length < len(expected)]
        going_on = inside[run[length : length + 1].fits(expected[inside + length])]
        if not len(going_on):
            break
        sources, length = going_on, length + 1
    if not len(sources):
        return None
    shifts = start + sources - run.index[0]
    is_significant = run[:length].is_explained_by(expected[sources[0] :][:length], best_of=len(expected))
    return _Match(shifts[np.argsort(np.abs(shifts), kind="stable")][:MAX_SHIFTS].tolist(), is_significant)


def _come_from(evidence: Evidence, source: np.ndarray, *, least: float = 0, best_of: int = 1) -> bool:
    """Whether the wrong elements hold what is expected at these positions, of which a share `least` must exist.

    Only those near the first are tested, so that little of a large tensor is read.
    """
    is_near = evidence.wrong.index < evidence.wrong.index[0] + REACH
    tested = is_near & (source >= 0) & (source < evidence.size)
    if evidence.dtype.is_complex or tested.sum() < least * is_near.sum():
        return False
    return evidence.wrong[tested].is_explained_by(evidence.expected_at(source[tested]), best_of=best_of)


def _movement(evidence: Evidence, found: np.ndarray, shifts: np.ndarray) -> str:
    width = evidence.shape[-1]
    if (shifts == shifts[0]).all():
        distance = abs(int(shifts[0]))
        rows = f", {words.count(distance // width, 'row')}" if width > 1 and distance % width == 0 else ""
        away = f"{words.count(distance, 'element')} {'later' if shifts[0] > 0 else 'earlier'}"
        return f"right values from {away} ({evidence.stored_dtype.nbytes(distance):,} bytes{rows})"
    rows_apart = np.diff(found // width)
    growth_per_row = Counter((np.diff(shifts)[rows_apart > 0] / rows_apart[rows_apart > 0]).tolist())
    for extra, count in growth_per_row.most_common(1):
        if extra and extra.is_integer() and count >= max(2, MIN_FOUND * growth_per_row.total()):
            return f"right values, read with {_pitch(width + int(extra), width)}"
    return f"right values from other positions, {shifts.min():+,} to {shifts.max():+,} elements away"


def _pitch(pitch: int, width: int) -> str:
    return f"a row pitch of {pitch:,} elements instead of {width:,}"


def block_pitch(evidence: Evidence) -> Cause | None:
    """Rows lie on 32-byte boundaries on one side of a copy, and end to end on the other."""
    index, tiles = evidence.wrong.index, evidence.tiles
    width = evidence.shape[-1] if len(evidence.shape) > 1 else 1
    pitch = align(width, evidence.block)
    copies = [(index, evidence.size), *([(tiles.offset, tiles.size[tiles.entry_of])] if tiles else [])]
    for offset, length in copies if pitch > width and not evidence.is_region else ():
        too_far = offset // width * pitch + offset % width
        with_padding = offset // pitch * width + offset % pitch
        for how, source, exists in (
            ("read with", too_far, too_far < length),
            ("stored with their padding:", with_padding, offset % pitch < width),
        ):
            if _come_from(evidence, np.where(exists, index - offset + source, -1), least=MIN_PREDICTED * width / pitch):
                return Cause(Kind.DISPLACED, f"right values, {how} {_pitch(pitch, width)}")
    return None


def earlier_result_added(evidence: Evidence) -> Cause | None:
    """A core's first tiles are not tested, since what they hold beyond their result is unknown."""
    tiles = evidence.tiles
    if tiles is None or evidence.dtype.is_complex or tiles.number.max() > MAX_TILES:
        return None
    for back in (1, 2):  # A kernel has one buffer, or two in turn.
        has_earlier = np.flatnonzero(tiles.number >= back)
        source = np.full(len(evidence.wrong), -1)
        for entry in has_earlier[spread(len(has_earlier), TILES_TRIED)].tolist():
            if box := tiles.box(int(tiles.core[entry]), int(tiles.number[entry]) - back):
                earlier = evidence.positions_in(box)
                members = (tiles.entry_of == entry) & (tiles.offset < len(earlier))
                source[members] = earlier[tiles.offset[members]]
        tested = evidence.wrong[source >= 0]
        addends = evidence.comparison.actual.take(source[source >= 0]).astype(np.float64)
        # If they also fit in another order, the dump is only much the same all over.
        as_they_lie, reversed_order = (tested.expected + one for one in (addends, addends[::-1]))
        if tested.is_explained_by(as_they_lie) and not tested.is_explained_by(reversed_order, in_part=True):
            distance = words.count(back, "tile")
            says = f"the expected value plus the result from {distance} earlier, as if an accumulator were not cleared"
            return Cause(Kind.ACCUMULATED, says, CLEAR_ACCUMULATOR)
    return None
