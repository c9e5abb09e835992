"""Causes that show in where the wrong elements lie within their tiles, whatever their values."""

import numpy as np

from npuverify.diagnose.blame.places import tile_counts
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.hit_tiles import HitTiles

VECTOR_BYTES = 256  # one repeat of a vector instruction
MAX_REPEATS = 256  # the repeat count has 8 bits
FLOAT32_LANES = 64
MIN_DENSITY = 0.35  # wrong elements in the affected part of a tile. After a ReLU half of them are right by chance
EDGE_GAPS = 6  # times the usual gap between wrong elements, by which they may stop short of an edge
MIN_RAGGED = 0.8  # of the wrong tiles
MIN_STOPPING = 0.5  # of the wrong tiles, in which the errors stop at the edge


def ragged(evidence: Evidence) -> Cause | None:
    """A buffer that is used while it is being filled is wrong from some point on, or up to it. The point varies."""
    tiles = evidence.hit_tiles
    if tiles is None or len(tiles) < 2 or not evidence.is_sporadic:
        return None
    span = tiles.last - tiles.first + 1
    is_dense = tiles.wrong >= MIN_DENSITY * span
    margin = _margin(tiles)
    reaches_end = is_dense & (tiles.last + margin >= tiles.size - 1)
    reaches_start = is_dense & (tiles.first <= margin)
    # One wrong range that spans several tiles is ragged at its ends too.
    runs_on = tiles.has_wrong_successor & reaches_end & np.roll(reaches_start, -1)
    sides = (
        (True, reaches_end, ~runs_on, tiles.first),
        (False, reaches_start, ~np.roll(runs_on, 1), tiles.last),
    )
    for to_end, reaches_edge, stops_there, cut in sides:
        telling = reaches_edge & stops_there
        are_enough = reaches_edge.mean() >= MIN_RAGGED and telling.mean() > MIN_STOPPING
        if are_enough and _varies(cut[telling], tiles, telling):
            among = int(tile_counts(tiles.stage).sum())
            part = "to their end" if to_end else "from their start"
            says = f"{len(tiles):,} of {among:,} tiles are wrong {part}, at differing lengths. That looks like a race"
            return Cause(Kind.RACE, says)
    return None


def _margin(tiles: HitTiles) -> np.ndarray:
    """How far from the edge of each affected part its nearest wrong element may be, given how dense they are."""
    gap = (tiles.last - tiles.first + 1) / tiles.wrong - 1 + (tiles.scale - 1)
    return np.ceil(EDGE_GAPS * gap)


def _varies(cut: np.ndarray, tiles: HitTiles, chosen: np.ndarray) -> bool:
    """Whether the point differs between tiles, from their start and from their end. A tail alone does not count."""
    margin = _margin(tiles)[chosen].max()
    return bool(np.ptp(cut) > margin and np.ptp(tiles.size[chosen] - cut) > margin)


def lanes_skipped(evidence: Evidence) -> Cause | None:
    """The wrong elements are just those that a vector instruction misses with a wrong repeat count or mask."""
    tiles = evidence.hit_tiles
    if tiles is None or (tiles.of_element < 0).any():
        return None
    if len(tiles) > 1 and tiles.are_sporadic:
        return None
    own_lanes = evidence.stored_dtype.count_in(VECTOR_BYTES)
    for per_repeat in dict.fromkeys((own_lanes, FLOAT32_LANES)):  # most kernels compute in float32
        whole_repeats = tiles.size // per_repeat
        if _wrong_from(tiles, whole_repeats * per_repeat) and not tiles.are_sporadic:
            return _lanes(
                f"after each tile's last whole repeat of {per_repeat} lanes, as if a repeat count were rounded down"
            )
        repeats = np.ceil(tiles.size / per_repeat).astype(int)
        if (repeats >= MAX_REPEATS).all() and _wrong_from(tiles, repeats % MAX_REPEATS * per_repeat):
            return _lanes(f"from where an 8-bit repeat count would wrap, with a repeat of {per_repeat} lanes")
    if own_lanes > FLOAT32_LANES and _wrong_in_upper_lanes(tiles, own_lanes):
        return _lanes(f"from lane 64 on in each repeat of {own_lanes} lanes, as with a mask that is meant for float32")
    return None


def _lanes(where: str) -> Cause:
    advice = "Check the repeat count and the mask of each vector instruction, or use the forms with a count."
    return Cause(Kind.STEP_MISSING, f"wrong {where}", advice)


def _wrong_from(tiles: HitTiles, cut: np.ndarray) -> bool:
    """Whether each tile is right up to its cut, and wrong from there to its end."""
    if not (cut > 0).any() or (tiles.first < cut).any():
        return False
    margin = _margin(tiles)
    fills_the_rest = (tiles.first <= cut + margin) & (tiles.last + margin >= tiles.size - 1)
    is_dense = tiles.wrong.sum() >= MIN_DENSITY * (tiles.size - cut).sum()
    return bool(is_dense and fills_the_rest.mean() >= MIN_RAGGED)


def _wrong_in_upper_lanes(tiles: HitTiles, per_repeat: int) -> bool:
    lane = tiles.offset % per_repeat
    if (lane < FLOAT32_LANES).any() or not (tiles.offset >= per_repeat).any():
        return False
    lanes_hit = len(np.unique(lane)) / (per_repeat - FLOAT32_LANES)
    upper_elements = tiles.size.sum() * (1 - FLOAT32_LANES / per_repeat)
    return bool(lanes_hit >= NEARLY_ALL and tiles.wrong.sum() >= MIN_DENSITY * upper_elements)
