"""Causes that show in where the wrong elements lie within their tiles, whatever their values are."""

from collections.abc import Iterator
from math import prod

import numpy as np

from npuverify.core import words
from npuverify.diagnose.blame import core_list
from npuverify.diagnose.detectors.values import unwritten
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.places import WrongTiles, runs_of
from npuverify.tiling.owners import find_owners

BLOCK_LANES = (64, 128, 256)  # A kernel with no mask stores so many at once.
VECTOR_BYTES = 256  # One repeat of a vector instruction takes so many.
MAX_REPEATS = 256  # The repeat count has 8 bits.
FLOAT32_LANES = 64
MIN_DENSITY = 0.35  # This share of the skipped lanes is wrong. After a ReLU, half is right by chance.
EDGE_GAPS = 6  # The errors may stop short of an edge by so many times the usual gap between them.
MOST = 0.75  # This share of the wrong tiles must show a pattern. Junk may be right by chance at its end.


def long_store(evidence: Evidence) -> Cause | None:
    """The errors start where another core's store ends, and stop where it would if it were rounded up."""
    plan, tiles = evidence.context.plan, evidence.tiles
    if plan is None or tiles is None or plan.is_shared(evidence.target.name) or evidence.is_sampled:
        return None
    stage, write = tiles.stage, tiles.owners.write
    firsts, lasts = runs_of(tiles.owners.position, gap=1)
    if firsts[0] == 0 or write.origin:
        return None
    overruns = lasts + 1 - firsts
    culprits, victims = find_owners(stage, write, firsts - 1), find_owners(stage, write, firsts)
    # The tile or its last row is rounded up to a whole block, or a tail to a full tile.
    trailing = prod(write.shape[write.axes[-1] + 1 :])
    stored = culprits.extent[-1] * trailing
    fits = np.isin(overruns, [-write.shape[-1] % lanes for lanes in (evidence.block, *BLOCK_LANES)])
    fits |= overruns == -stored % evidence.block
    if stage.inner:
        fits |= overruns == stage.inner[-1].size * trailing - stored
    fits &= (culprits.core != victims.core) & (overruns < tiles.size.min())  # A whole wrong tile is its owner's doing.
    if fits.mean() < MOST or (culprits.core < 0).any():
        return None
    if (fill := unwritten(evidence)) and fill.old_contents and not fill.is_symptom:
        return None  # Nothing was stored there.
    spoilt = f"{words.first(int(overruns[fits][0]), 'element')} of {core_list(np.unique(victims.core).tolist())}"
    return Cause(Kind.LONG_STORE, f"a store that is rounded up runs over {spoilt}")


def ragged(evidence: Evidence) -> Cause | None:
    """A buffer that is used while it is being filled is wrong from some point on, or up to it. The point varies."""
    tiles = evidence.tiles
    if tiles is None or len(tiles) < 2 or not evidence.may_be_race:
        return None
    margin = _margin(tiles)  # Sparse errors reach any edge, but then no point varies by more than this.
    reaches_end = tiles.last + margin >= tiles.size - 1
    reaches_start = tiles.first <= margin
    # One wrong range that spans several tiles is ragged at its ends too.
    runs_on = np.append(np.diff(tiles.overall) == 1, False) & reaches_end & np.roll(reaches_start, -1)
    for part, reaches_edge, stops_there, cut in (
        ("to their end", reaches_end, reaches_end & ~runs_on, tiles.first),
        ("from their start", reaches_start, reaches_start & ~np.roll(runs_on, 1), tiles.last),
    ):
        if reaches_edge.mean() > MOST and stops_there.mean() > 0.5:
            # A tail alone does not count, so the point must vary as seen from either end.
            variation = min(np.ptp(cut[stops_there]), np.ptp((tiles.size - cut)[stops_there]))
            if variation > margin[stops_there].max():
                count = f"{len(tiles):,} of {tiles.per_core.sum():,} tiles"
                return Cause(Kind.RACE, f"{count} are wrong {part}, at differing lengths. That looks like a race")
    return None


def _margin(tiles: WrongTiles) -> np.ndarray:
    """Says how far from the edge of each affected part its nearest wrong element may be, given how dense they are."""
    return np.ceil(EDGE_GAPS * ((tiles.last - tiles.first + 1) / tiles.wrong + tiles.scale - 2))


def lanes_skipped(evidence: Evidence) -> Cause | None:
    """The wrong elements are just those that a vector instruction misses with a wrong repeat count or mask."""
    tiles = evidence.tiles
    if tiles is None or not tiles.chosen.all() or (len(tiles) > 1 and tiles.are_sporadic):
        return None
    lanes = evidence.stored_dtype.count_in(VECTOR_BYTES)
    advice = "Check the repeat count and the mask of each vector instruction, or use the forms with a count."
    margin = _margin(tiles)
    for cut, where in _cuts(tiles, lanes):
        fills_the_rest = (tiles.first <= cut + margin) & (tiles.last + margin >= tiles.size - 1)
        is_dense = tiles.wrong.sum() >= MIN_DENSITY * (tiles.size - cut).sum()
        if cut.any() and (tiles.first >= cut).all() and is_dense and fills_the_rest.mean() > MOST:
            return Cause(Kind.STEP_MISSING, f"wrong {where}", advice)
    hit = np.unique(tiles.offset % lanes)
    is_upper = hit[0] >= FLOAT32_LANES and len(hit) >= NEARLY_ALL * (lanes - FLOAT32_LANES)
    is_dense = tiles.wrong.sum() >= MIN_DENSITY * tiles.size.sum() * (1 - FLOAT32_LANES / lanes)
    if is_upper and is_dense and tiles.last.max() >= lanes:
        says = f"wrong from lane 64 on in each repeat of {lanes} lanes, as with a mask that is meant for float32"
        return Cause(Kind.STEP_MISSING, says, advice)
    return None


def _cuts(tiles: WrongTiles, own_lanes: int) -> Iterator[tuple[np.ndarray, str]]:
    """Yields the offsets at which a wrong repeat count stops in each tile. Most kernels compute in float32."""
    for lanes in dict.fromkeys((own_lanes, FLOAT32_LANES)):
        if not tiles.are_sporadic:
            where = f"after each tile's last whole repeat of {lanes} lanes, as if a repeat count were rounded down"
            yield tiles.size // lanes * lanes, where
        repeats = -(-tiles.size // lanes)
        if (repeats >= MAX_REPEATS).all():
            where = f"from where an 8-bit repeat count would wrap, with a repeat of {lanes} lanes"
            yield repeats % MAX_REPEATS * lanes, where
