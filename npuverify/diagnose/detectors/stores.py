"""Stores that disturb others: one that runs on into the next core's elements, atomic adds, and an uncleared sum."""

from math import prod

import numpy as np

from npuverify.core import words
from npuverify.diagnose.blame.places import runs_of, tile_sizes
from npuverify.diagnose.detectors.fills import unwritten
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause, Kind
from npuverify.diagnose.formula.terms import CLEAR_ACCUMULATOR
from npuverify.diagnose.sample import spread
from npuverify.tiling.owners import Owners, find_owners

BLOCK_LANES = (64, 128, 256)  # that a kernel stores at once, if it has no mask
TILES_TRIED = 8
MIN_FIT = 0.75  # Junk may be right by chance at the end of an overrun, and a sum's rounding grows from tile to tile.
MAX_TILES = 1 << 16  # on one core. More take too long to list


def long_store(evidence: Evidence) -> Cause | None:
    """Wrong elements that start where another core's store ends, and stop where it would if it were rounded up."""
    plan = evidence.context.plan
    owners = evidence.owners
    if plan is None or owners is None or plan.is_shared(evidence.target.name):
        return None
    starts, lengths = runs_of(owners.position)
    if not evidence.complete or starts[0] == 0 or owners.write.origin:
        return None
    culprits = find_owners(owners.stage, owners.write, starts - 1)
    victims = find_owners(owners.stage, owners.write, starts)
    fits = _is_rounded_up(culprits, lengths, evidence.block)
    fits &= lengths < tile_sizes(owners).min()  # a tile that is wrong all through is its owner's doing
    fits &= (culprits.core != victims.core) & (culprits.core >= 0)
    if fits.mean() < MIN_FIT or (culprits.core < 0).any():
        return None
    fill = unwritten(evidence)
    if fill and fill.old_contents and not fill.is_symptom:
        return None  # nothing was stored there
    cores = np.unique(victims.core).tolist()
    whose = f"core{'s' * (len(cores) > 1)} {words.spans(cores)}"
    says = f"a store that is rounded up runs over {words.first(int(lengths[fits][0]), 'element')} of {whose}"
    return Cause(Kind.LONG_STORE, says)


def _is_rounded_up(tiles: Owners, overruns: np.ndarray, block: int) -> np.ndarray:
    """Whether each overrun takes its tile, or the tile's last row, to a whole block, or a tail to a full tile."""
    write = tiles.write
    trailing = prod(write.shape[write.axes[-1] + 1 :])
    stored = tiles.extent[-1] * trailing
    fits = (overruns == -stored % block) | (overruns == -write.shape[-1] % block)
    for lanes in BLOCK_LANES:
        fits |= overruns == -write.shape[-1] % lanes
    if tiles.stage.inner:
        fits |= overruns == tiles.stage.inner[-1].size * trailing - stored
    return fits


def faulty_terms(evidence: Evidence) -> Cause | None:
    theory = evidence.theory
    if theory is None:
        return None
    if theory.kind is Kind.TERM_MISSING:
        plainer = unwritten(evidence)  # with all of its terms missing, an element was simply never written
        if plainer and plainer.explains >= NEARLY_ALL * theory.share:
            return None
    return Cause(theory.kind, theory.says, explains=theory.share, is_from_terms=True)


def earlier_result_added(evidence: Evidence) -> Cause | None:
    tiles = evidence.tile_map
    if tiles is None or evidence.dtype.is_complex or tiles.hit.number.max() > MAX_TILES:
        return None
    hit = tiles.hit
    for back in (1, 2):  # with one buffer, or with two in turn
        has_earlier = np.flatnonzero(hit.number >= back)
        source = np.full(len(evidence.wrong), -1)
        for entry in has_earlier[spread(len(has_earlier), TILES_TRIED)].tolist():
            if box := tiles.box(int(hit.core[entry]), int(hit.number[entry]) - back):
                earlier = tiles.positions(box)
                members = np.flatnonzero((hit.of_element == entry) & (hit.offset < len(earlier)))
                source[members] = earlier[hit.offset[members]]
        tested = source >= 0
        addends = evidence.comparison.actual.take(source[tested]).astype(np.float64)
        fits = _fits_with(evidence, addends, tested)
        if not evidence.matcher.is_significant(fits, tested) or fits[tested].mean() < MIN_FIT:
            continue
        in_another_order = _fits_with(evidence, addends[::-1], tested)
        if in_another_order[tested].mean() < MIN_FIT:  # or else the dump is much the same all over
            # What a core's first tiles hold beyond their result is unknown, but it is there for the same reason.
            distance = words.count(back, "tile")
            says = f"the expected value plus the result from {distance} earlier, as if an accumulator were not cleared"
            return Cause(Kind.ACCUMULATED, says, CLEAR_ACCUMULATOR)
    return None


def _fits_with(evidence: Evidence, addends: np.ndarray, tested: np.ndarray) -> np.ndarray:
    predicted = evidence.wrong.expected.copy()
    predicted[tested] += addends
    return evidence.matcher.fits(predicted)
