"""Looks for the alteration of the reference that gives the wrong values.

Each is tried on a few wrong elements, and on all of them only if it fits those. The likelier ones come first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npuverify.core.arrays import finite_or_zero
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause
from npuverify.diagnose.formula import numerics, operations, reads, terms, tiles
from npuverify.diagnose.formula.replay import REFUSALS, Ranges
from npuverify.diagnose.formula.sites import Alteration, Formula, Parametrised
from npuverify.diagnose.samples import MIN_PART, Sample
from npuverify.recording.steps import Graph

Alterations = Callable[[Formula], Iterable[Alteration | Parametrised]]

BUDGET = 1_000_000_000  # The work is that of `replay.py`, and this much takes a few seconds.
MAX_ELEMENTS = 1 << 22  # The inputs and the output of a larger case are not even loaded.
MAX_KEPT = 1 << 26  # The results of all steps are kept in float64.
PROBED = 24  # So many wrong elements are tried first.
USUAL_TRIES = 100  # The test of significance allows for so many. A later alteration has to be less likely.
FITTING_STEPS = 5
MAX_DIGITS = 6  # Nobody types a constant with more.
MAX_REFUTED = 0.25  # A prediction of few values may get so many right elements wrong, for each that it explains.
EXACT = 0.03  # The search ends at an alteration that typically leaves no more of an error.
DOUBT = 2 * EXACT
BETTER = 0.8  # A later alteration must leave this much less of the errors than an earlier one.

CHANGED = (
    "No alteration of the reference was tried, since it no longer gives the golden on the same inputs. "
    "If it has been edited, generate the case again."
)
TOO_LARGE = "Not every alteration of the reference was tried. A smaller shape may get a closer diagnosis."


def _in_order(*, is_small: bool) -> Iterator[Alterations]:
    roundings = (numerics.rounded, numerics.approximated)
    yield from (reads.strides_ignored, numerics.other_flag, operations.left_out, operations.last_activation_left_out)
    yield from (numerics.other_constant, *roundings * is_small)
    yield from (operations.other_operation, operations.repeated, tiles.from_other_tile, tiles.no_halo)
    yield from (terms.ends_missing, terms.padding_included, reads.other_neighbours)
    yield from (reads.other_index, reads.misread, tiles.operand_pitch, tiles.earlier_tiles_summed)
    yield from (operations.other_function, operations.reordered, terms.blocks_miscounted, numerics.other_argument)
    yield from (numerics.fitted_constant, operations.other_operand, operations.swapped, operations.passes_left_out)
    yield from (terms.not_cleared, terms.not_carried, terms.not_atomic, reads.updated_early)
    yield from (*roundings * (not is_small), reads.misread_by_blocks, terms.odd_ends_missing)


def search(evidence: Evidence, only: Sequence[Alterations] = ()) -> tuple[Cause | None, str]:
    """Returns the cause, and a remark if not everything could be tried."""
    recorder, name = evidence.context.recorder, evidence.target.name
    if recorder is None or evidence.is_region or evidence.dtype.is_complex:
        return None, ""
    if evidence.cost > MAX_ELEMENTS:
        return None, TOO_LARGE
    try:
        if sum(step.size for step in Graph([recorder.record()[name]]).steps if step.kind != "view") > MAX_KEPT:
            return None, TOO_LARGE
        formula = Formula(recorder, name, evidence)
    except (*REFUSALS, KeyError):
        return None, CHANGED
    # If the reference has been edited since, the edit would be taken for the effect of an alteration.
    if not _is_golden(evidence, formula.values[formula.output.step]):
        return None, CHANGED
    return _Attempts(formula, evidence).best_of(only or _in_order(is_small=evidence.small_error is not None))


def _is_golden(evidence: Evidence, output: np.ndarray) -> bool:
    target, own = evidence.target, evidence.dtype.format
    if output.size != evidence.size:
        return False
    # Where indices tie, the right ones have been replaced by those of the dump.
    sample = evidence.wrong if evidence.dtype.is_whole else Sample.joined([evidence.wrong, evidence.background])
    if target.defined is not None:
        sample = sample[target.defined.take(sample.index)]
    largest = own.largest if own else np.inf  # The golden may be stored saturated.
    golden = evidence.expected_at(sample.index).clip(-largest, largest)
    values = output.reshape(-1)[sample.index].astype(np.float64).clip(-largest, largest)
    differs = np.abs(values - golden) > sample.limit + sample.typical.spacing(golden)
    return not (differs | (np.isnan(values) != np.isnan(golden))).any()


class _BoxedSample(NamedTuple):
    """Some elements, and a box of the output that holds them."""

    sample: Sample
    box: Ranges | None
    within: np.ndarray  # These are flat positions in the box.


def _neighbours(wrong: Sample, shape: tuple[int, ...]) -> _BoxedSample:
    """Takes a few elements from the middle of these, in as few rows as hold enough of them."""
    if not shape:
        return _BoxedSample(wrong, None, wrong.index)
    for axis in range(len(shape)):
        along = np.unravel_index(wrong.index, shape)[axis]
        is_beside = along == along[len(along) // 2]
        if is_beside.sum() < PROBED // 3:
            break
        wrong = wrong[is_beside]
    wrong = wrong[max(0, len(wrong) - PROBED) // 2 :][:PROBED]
    coordinates = np.unravel_index(wrong.index, shape)
    box = tuple(range(at.min(), at.max() + 1) for at in coordinates)
    within = np.ravel_multi_index(tuple(at - at.min() for at in coordinates), [len(at) for at in box])
    return _BoxedSample(wrong, box, np.asarray(within))


class _Attempts:
    def __init__(self, formula: Formula, evidence: Evidence) -> None:
        self.formula = formula
        self.evidence = evidence
        self.tried = 0
        wrong = evidence.wrong
        self.few = _neighbours(wrong.finite() or wrong, formula.output.step.shape)
        self.all = _BoxedSample(wrong, None, wrong.index)
        self.right = evidence.background[~evidence.background.wrong]
        both = Sample.joined([wrong, self.right])
        self.both = _BoxedSample(both, None, both.index)

    def best_of(self, kinds: Iterable[Alterations]) -> tuple[Cause | None, str]:
        best, least_left = None, np.inf
        for candidate in (one for kind in kinds for one in kind(self.formula)):
            self.tried += 1
            if self.formula.replayer.work > BUDGET:
                return best, "" if best else TOO_LARGE
            alteration = self._fitted(candidate) if isinstance(candidate, Parametrised) else candidate
            found = alteration and self._cause(alteration, fitted=isinstance(candidate, Parametrised))
            if found and found[1] < BETTER * least_left:
                best, least_left = found
                if best.is_complete and least_left <= EXACT:
                    break
        return best, ""

    def _predicted(self, alteration: Alteration, probe: _BoxedSample) -> np.ndarray:
        """The values are NaN if a step refuses the alteration."""
        output = self.formula.replayer.altered(alteration.changes, probe.box)
        values = np.full(len(probe.within), np.nan) if output is None else output.reshape(-1)[probe.within]
        if alteration.alternative is None:
            return values.astype(np.float64)
        others = self._predicted(replace(alteration, changes=alteration.alternative, alternative=None), probe)
        return np.where(probe.sample.fits(others), others, values)

    def _share(self, alteration: Alteration, probe: _BoxedSample) -> float:
        return float(probe.sample.fits(self._predicted(alteration, probe)).mean())

    def _fitted(self, family: Parametrised) -> Alteration | None:
        """Finds the member that fits best by the secant method, with no more digits than the dump can tell apart."""
        value = family.start
        for probe in (self.few, self.all):
            weights = 1 / probe.sample.slack
            before = value * 1.01 or 0.01
            earlier = self._predicted(family.member(before), probe)
            for _ in range(FITTING_STEPS):
                predicted = self._predicted(family.member(value), probe)
                slope = finite_or_zero((predicted - earlier) * weights / (value - before))
                left = finite_or_zero((probe.sample.actual - predicted) * weights)
                step = float(slope @ left / (slope @ slope))
                if not np.isfinite(step) or abs(step) * np.abs(slope).max() < 0.1:
                    break
                before, earlier, value = value, predicted, value + step
            share = self._share(family.member(value), probe)
            if share < NEARLY_ALL:
                return None
        shortened = (family.member(float(f"{value:.{digits}g}")) for digits in range(1, MAX_DIGITS + 1))
        return next((one for one in shortened if self._share(one, self.all) >= share - 0.01), family.member(value))

    def _cause(self, alteration: Alteration, *, fitted: bool) -> tuple[Cause, float] | None:
        """If the alteration gives the wrong values, returns the cause and the mean share of an error that it leaves."""
        evidence, tested = self.evidence, alteration.tested
        is_partial = tested is not None or alteration.has_unknowns
        if not is_partial and not self.formula.is_opaque and self._share(alteration, self.few) < MIN_PART:
            return None
        wrong, right = evidence.wrong, self.right
        predicted, of_right = np.split(self._predicted(alteration, self.both), [len(wrong)])
        if is_partial:
            tested = ~np.isnan(predicted) if tested is None else tested
            wrong, predicted = wrong[tested], predicted[tested]
        # Only a race spoils a part of each tile, so only what a race may leave can explain a part.
        best_of = max(1, self.tried / USUAL_TRIES)
        if not wrong.is_explained_by(predicted, in_part=is_partial, fitted=fitted, best_of=best_of):
            return None

        fits = wrong.fits(predicted)
        refuted = right[~right.fits(of_right) & right.is_finite & ~np.isnan(of_right)]
        refuted_share = len(refuted) * evidence.size / len(evidence.background) / evidence.total
        is_everywhere = not is_partial and refuted_share <= 1 - NEARLY_ALL
        # A bug may strike only some tiles, so right elements do not count against an exact and varied prediction.
        is_weak = fits.mean() < NEARLY_ALL or len(np.unique(predicted[fits])) < 3
        if is_weak and refuted_share > MAX_REFUTED * fits.sum() / len(evidence.wrong):
            return None
        is_in_places = not is_partial and not is_everywhere
        changed = evidence.background.wrong | np.isin(evidence.background.index, refuted.index)
        if is_in_places and evidence.background[changed].is_scattered(evidence.shape):
            return None

        cause = Cause(
            alteration.kind,
            f"what the reference gives with {alteration.says}",
            alteration.advice,
            explains=alteration.reach * float(fits.mean()),
            shown_by=None if is_partial else fits,
            line=alteration.line,
            declarations=alteration.declarations,
            is_everywhere=is_everywhere,
        )
        beyond_store = (np.abs(wrong.actual - predicted) - wrong.spacing / 2).clip(0)
        left = np.where(fits, beyond_store / np.abs(wrong.residual), 1)
        # If right elements among the wrong ones speak against it, another alteration may give those too.
        doubt = DOUBT if is_in_places and refuted.around(wrong) else 0
        return cause, float(np.nan_to_num(left).mean()) + 1 - alteration.reach + doubt
