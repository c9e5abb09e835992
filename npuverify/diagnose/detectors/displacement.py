"""Right values in the wrong place: a shift, a wrong row pitch, or an earlier tile."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import comb, prod

import numpy as np

from npuverify.comparison.elements import Examined
from npuverify.core import words
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.sample import spread
from npuverify.tiling.loops import align

PROBES = 12  # wrong elements whose values are searched for
MIN_FOUND = 0.6  # of the probes
MIN_VOTES = 3  # probes that must share a shift, before a short match counts
REACH = 1 << 18  # elements searched on either side of a probe, at least
RUN = 4  # neighbours that must match too; one 16-bit value is found almost anywhere
MAX_SHIFTS = 4096  # kept for one probe, the nearest first
MAX_TILES_BACK = 8  # no queue is deeper
MIN_STALE = 0.75  # of the probes that were found
MAX_CHANCE_MATCHES = 0.1  # that one probe's values would find in any tensor with such values
MAX_CHANCE_SHIFTS = 1e-3  # that as many probes would share by chance
VALUES_COUNTED = 1 << 13  # to learn how common a value is
MIN_PREDICTED = 0.5  # of the elements that a copy at another pitch would fill with right values
SHIFTS_TESTED = 32  # on all wrong elements, where the probes cannot tell


@dataclass(frozen=True)
class _Match:
    shifts: np.ndarray  # how far from the probe its value is expected, the nearest first
    run: int  # how many values from the probe on match there
    chance: float  # that they match at any one position
    searched: int  # positions

    @property
    def is_telling(self) -> bool:
        """Whether it counts on its own. In a mask, any few values are found all over."""
        return self.run >= RUN - 1 and self.chance * self.searched <= MAX_CHANCE_MATCHES


def displaced(evidence: Evidence) -> Cause | None:
    if evidence.is_junk:
        return None
    wrong = evidence.wrong
    probes = wrong[np.isfinite(wrong.actual)].thinned(PROBES).index.tolist()
    shift_of = _choose_shifts(evidence, _search(evidence, probes), len(probes))
    if not shift_of or len(shift_of) < MIN_FOUND * len(probes):
        return None
    explains = len(shift_of) / len(probes) * float(np.isfinite(wrong.actual).mean())
    found = np.array(list(shift_of))
    shifts = np.array(list(shift_of.values()))
    if stale := _earlier_tile(evidence, found, shifts):
        return Cause(Kind.STALE_TILE, stale, explains=explains)
    # With no one shift, it may as well be a wrong index in the formula as a wrong address of the store.
    return Cause(Kind.DISPLACED, _movement(evidence, found, shifts), explains=explains, is_symptom=bool(np.ptp(shifts)))


def _search(evidence: Evidence, probes: list[int]) -> dict[int, _Match]:
    """The probes whose values are expected elsewhere. It gives up once too many are not."""
    size = evidence.target.spec.size

    @lru_cache(maxsize=1)
    def window_around(block: int) -> tuple[int, Examined]:
        start = max(0, (block - 1) * REACH)
        return start, evidence.comparison.examine(slice(start, min(size, (block + 2) * REACH)))

    matches = {}
    for tried, probe in enumerate(probes, start=1):
        start, window = window_around(probe // REACH)
        match = _match(window, probe - start)
        if len(match.shifts):
            matches[probe] = match
        if tried - len(matches) > (1 - MIN_FOUND) * len(probes):
            break
    return matches


def _match(window: Examined, probe: int) -> _Match:
    run = 1
    while run < RUN and probe + run < len(window.wrong) and window.wrong[probe + run]:
        run += 1
    sources = np.flatnonzero(np.abs(window.expected - window.actual[probe]) <= window.limit)
    for step in range(1, run):
        sources = sources[sources + step < len(window.expected)]
        error = np.abs(window.expected[sources + step] - window.actual[probe + step])
        sources = sources[error <= window.limit[sources + step]]
    shifts = sources[sources != probe] - probe
    nearest_first = np.argsort(np.abs(shifts), kind="stable")
    chance = _chance_of(window.actual[probe : probe + run], window) if len(shifts) else 1
    return _Match(shifts[nearest_first][:MAX_SHIFTS], run, chance, len(window.expected))


def _chance_of(values: np.ndarray, window: Examined) -> float:
    """A value that repeats counts once, since equal values often stand together."""
    counted = spread(len(window.expected), VALUES_COUNTED)
    expected = window.expected[counted]
    limit = window.limit[counted]
    counts = [int(np.count_nonzero(np.abs(expected - value) <= limit)) for value in np.unique(values)]
    return prod(max(1, count) / len(counted) for count in counts)


def _choose_shifts(evidence: Evidence, matches: dict[int, _Match], probe_count: int) -> dict[int, int]:
    """One shift that most probes share, or else the nearest long match of each."""
    votes = Counter(shift for match in matches.values() for shift in match.shifts.tolist())
    shared = [shift for shift, count in votes.items() if count >= max(MIN_VOTES, MIN_FOUND * probe_count)]
    shared.sort(key=lambda shift: (-votes[shift], abs(shift)))
    if shared and not _is_beyond_chance(shared[0], matches, probe_count):
        fitting = [shift for shift in shared[:SHIFTS_TESTED] if _gives_the_wrong_values(evidence, shift)]
        shared = fitting if len(fitting) == 1 else []  # where several fit, the values only come in long stretches
    if shared:
        return {probe: shared[0] for probe, match in matches.items() if shared[0] in match.shifts}
    return {probe: int(match.shifts[0]) for probe, match in matches.items() if match.is_telling}


def _is_beyond_chance(shift: int, matches: dict[int, _Match], probe_count: int) -> bool:
    voters = [match for match in matches.values() if shift in match.shifts]
    ways = voters[0].searched * comb(probe_count, len(voters))
    return ways * prod(match.chance for match in voters) <= MAX_CHANCE_SHIFTS


def _gives_the_wrong_values(evidence: Evidence, shift: int) -> bool:
    """Those near the first, so that little of a large tensor is read."""
    size = evidence.target.spec.size
    index = evidence.wrong.index
    source = index + shift
    tested = (index < index[0] + REACH) & (source >= 0) & (source < size)
    predicted = np.full(len(index), np.nan)
    predicted[tested] = evidence.target.value.take(source[tested]).astype(np.float64)
    return evidence.matcher.is_significant(evidence.matcher.fits(predicted), tested, best_of=min(size, REACH))


def _earlier_tile(evidence: Evidence, found: np.ndarray, shifts: np.ndarray) -> str | None:
    here = evidence.owners_of(found)
    there = evidence.owners_of(found + shifts)
    if here is None or there is None:
        return None
    back = here.tile - there.tile
    is_stale = (here.core == there.core) & (back > 0) & (back <= MAX_TILES_BACK)
    if is_stale.mean() < MIN_STALE:
        return None
    return f"stale, with the values that the same core produced {words.count(int(np.median(back)), 'tile')} earlier"


def _movement(evidence: Evidence, found: np.ndarray, shifts: np.ndarray) -> str:
    width = evidence.target.spec.shape[-1]
    if (shifts == shifts[0]).all():
        distance = abs(int(shifts[0]))
        rows = f", {words.count(distance // width, 'row')}" if width > 1 and distance % width == 0 else ""
        away = f"{words.count(distance, 'element')} {'later' if shifts[0] > 0 else 'earlier'}"
        return f"right values from {away} ({evidence.stored_dtype.nbytes(distance):,} bytes{rows})"

    rows_apart = np.diff(found // width)
    other_row = rows_apart > 0
    growth_per_row = Counter((np.diff(shifts)[other_row] / rows_apart[other_row]).tolist())
    for extra, count in growth_per_row.most_common(1):
        if extra and extra.is_integer() and count >= max(2, MIN_FOUND * growth_per_row.total()):
            return _read_at(width + int(extra), width)
    return f"right values from other positions, {shifts.min():+,} to {shifts.max():+,} elements away"


def _read_at(pitch: int, width: int) -> str:
    return f"right values, read with a row pitch of {pitch:,} elements instead of {width:,}"


def block_pitch(evidence: Evidence) -> Cause | None:
    """Rows lie on 32-byte boundaries on one side of a copy, and end to end on the other."""
    shape = evidence.target.spec.shape
    if evidence.is_region or evidence.dtype.is_complex:
        return None
    width = shape[-1] if len(shape) > 1 else 1
    pitch = align(width, evidence.block)
    if pitch == width:
        return None
    for offset, length in _copies(evidence):
        read_too_far = offset // width * pitch + offset % width
        if _reproduces(evidence, read_too_far - offset, read_too_far < length, share=width / pitch):
            return Cause(Kind.DISPLACED, _read_at(pitch, width))
        with_padding = offset // pitch * width + offset % pitch
        if _reproduces(evidence, with_padding - offset, offset % pitch < width, share=width / pitch):
            says = f"right values, stored with their padding: a row pitch of {pitch:,} elements instead of {width:,}"
            return Cause(Kind.DISPLACED, says)
    return None


def _copies(evidence: Evidence) -> Iterator[tuple[np.ndarray, np.ndarray | int]]:
    """Each wrong element's offset in its copy, and that copy's length: for the whole tensor, then for each tile."""
    yield evidence.wrong.index, evidence.target.spec.size
    if tiles := evidence.hit_tiles:
        yield tiles.offset, tiles.size[tiles.of_element]


def _reproduces(evidence: Evidence, shift: np.ndarray, has_source: np.ndarray, *, share: float) -> bool:
    index = evidence.wrong.index
    nearby = index < index[0] + REACH
    source = index + shift
    tested = nearby & has_source & (source >= 0) & (source < evidence.target.spec.size)
    if tested.sum() < MIN_PREDICTED * share * nearby.sum():
        return False
    predicted = np.full(len(index), np.nan)
    predicted[tested] = evidence.target.value.take(source[tested]).astype(np.float64)
    fits = evidence.matcher.fits(predicted)
    return evidence.matcher.is_significant(fits, tested) and fits[tested].mean() >= NEARLY_ALL
