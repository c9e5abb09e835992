"""Looks for the alteration of the reference that gives the wrong values.

Each is tried on a few wrong elements, and on all of them only if it fits those. The likelier ones come first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from npuverify.diagnose.detectors.rounding import rounding_error
from npuverify.diagnose.evidence import Evidence
from npuverify.diagnose.findings import NEARLY_ALL, Cause
from npuverify.diagnose.formula import operations, reads, terms, tiles
from npuverify.diagnose.formula.arguments import Arguments
from npuverify.diagnose.formula.replay import REFUSALS, Box, Replayer
from npuverify.diagnose.formula.sites import Alteration, Family, Formula
from npuverify.diagnose.matching import MIN_PART, ROUNDINGS
from npuverify.diagnose.strewn import are_strewn
from npuverify.recording.steps import Graph

Alterations = Callable[[Formula], Iterable[Alteration | Family]]

BUDGET = 1_000_000_000  # The work is that of `replay`, and this much takes a few seconds.
MAX_ELEMENTS = 1 << 22  # The inputs and the output of a larger case are not even loaded.
MAX_KEPT = 1 << 26  # The results of all steps are kept in float64.
PROBED = 24  # So many wrong elements are tried first.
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


@dataclass(frozen=True)
class _Probe:
    """Some wrong elements, and a box of the output that holds them."""

    chosen: np.ndarray  # These are places in the sample.
    box: Box | None
    within: np.ndarray  # These are flat positions in the box.


class Search:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.remark = ""  # It says why not everything was tried.

    def find(self, only: Sequence[Alterations] = ()) -> Cause | None:
        loaded = self._loaded
        if loaded is None:
            return None
        formula, arguments = loaded
        best, least_left = None, np.inf
        for candidate in chain.from_iterable(kind(formula) for kind in only or self._in_order(arguments)):
            if formula.replayer.work > BUDGET:
                self.remark = "" if best else TOO_LARGE
                break
            alteration = self._fitted(candidate) if isinstance(candidate, Family) else candidate
            cause, left = self._tried(alteration) if alteration else (None, 0)
            if cause and left < BETTER * least_left:
                best, least_left = cause, left
                if cause.is_complete and left <= EXACT:
                    break
        return best

    def _in_order(self, arguments: Arguments) -> Iterator[Alterations]:
        is_small = rounding_error(self.evidence) is not None
        yield from (reads.strides_ignored, arguments.flags, operations.left_out, operations.other_constant)
        yield from [operations.rounded] * is_small
        yield from (operations.other_operation, operations.repeated, tiles.from_other_tile, tiles.no_halo)
        yield from (terms.ends_missing, terms.padding_included, reads.other_neighbours)
        yield from (reads.other_index, reads.misread, tiles.operand_pitch, tiles.earlier_tiles_summed)
        yield from (operations.other_function, operations.reordered, terms.blocks_miscounted, arguments.others)
        yield from (operations.fitted_constant, operations.other_operand, operations.passes_left_out, terms.not_cleared)
        yield from (terms.not_carried, terms.not_atomic, arguments.updated_early)
        yield from [operations.rounded] * (not is_small)
        yield from (reads.misread_by_blocks, terms.odd_ends_missing)

    @cached_property
    def _loaded(self) -> tuple[Formula, Arguments] | None:
        evidence = self.evidence
        context = evidence.context
        reference = context.reference
        if reference is None or evidence.is_region or evidence.dtype.is_complex:
            return None
        self.remark = TOO_LARGE
        if evidence.elements > MAX_ELEMENTS:
            return None
        inputs = {name: source.load() for name, source in context.inputs.items()}
        try:
            results = reference.record(inputs, reference.attrs)
            output = results[evidence.target.name]
            if sum(step.size for step in Graph([output]).steps if step.kind != "view") > MAX_KEPT:
                return None
            replayer = Replayer(output, inputs)
        except (*REFUSALS, KeyError):
            replayer = None
        # If the reference has been edited since, the edit would be taken for the effect of an alteration.
        if replayer is None or not evidence.is_golden(replayer.values[output]):
            self.remark = CHANGED
            return None
        self.remark = ""
        formula = Formula(replayer, reference.attrs, context.strides, evidence.tile_map)
        return formula, Arguments(reference, inputs, results, evidence.target.name)

    @property
    def _replayer(self) -> Replayer:
        assert self._loaded is not None
        return self._loaded[0].replayer

    @cached_property
    def _few(self) -> _Probe:
        is_finite = self.evidence.wrong.is_finite
        return self._probe(np.flatnonzero(is_finite if is_finite.any() else ~is_finite))

    @cached_property
    def _all(self) -> _Probe:
        index = self.evidence.wrong.index
        return _Probe(np.arange(len(index)), None, index)

    def _probe(self, places: np.ndarray) -> _Probe:
        """Neighbours from the middle of these, in as few rows as hold enough of them."""
        shape = self._replayer.output.shape
        if not shape:
            return self._all
        coordinates = np.array(np.unravel_index(self.evidence.wrong.index[places], shape))
        for axis in range(len(shape)):
            is_beside = coordinates[axis] == coordinates[axis, len(places) // 2]
            if is_beside.sum() < PROBED // 3:
                break
            places, coordinates = places[is_beside], coordinates[:, is_beside]
        middle = slice(max(0, len(places) - PROBED) // 2, (len(places) + PROBED) // 2)
        places, coordinates = places[middle], coordinates[:, middle]
        box = tuple(range(at.min(), at.max() + 1) for at in coordinates)
        within = np.ravel_multi_index(tuple(at - at.min() for at in coordinates), [len(at) for at in box])
        return _Probe(places, box, np.asarray(within))

    def _predicted(self, alteration: Alteration, probe: _Probe) -> np.ndarray:
        output = self._replayer.altered(alteration.changes, probe.box)
        if output is None:
            return np.full(len(probe.chosen), np.nan)
        return np.asarray(output.reshape(-1)[probe.within], np.float64)

    def _share(self, alteration: Alteration, probe: _Probe) -> float:
        return float(self.evidence.matcher.fits(self._predicted(alteration, probe), probe.chosen).mean())

    def _fitted(self, family: Family) -> Alteration | None:
        """The member that fits best, by the secant method, with no more digits than the dump can tell apart."""
        value = family.start
        for probe in (self._few, self._all):
            actual = self.evidence.wrong.actual[probe.chosen]
            weights = 1 / self.evidence.matcher.slack[probe.chosen]
            before = value * 1.01 or 0.01
            earlier = self._predicted(family.member(before), probe)
            for _ in range(FITTING_STEPS):
                predicted = self._predicted(family.member(value), probe)
                slope = np.nan_to_num((predicted - earlier) * weights / (value - before), posinf=0, neginf=0)
                left = np.nan_to_num((actual - predicted) * weights, posinf=0, neginf=0)
                step = float(slope @ left / (slope @ slope))
                if not np.isfinite(step) or abs(step) * np.abs(slope).max() < 0.1:
                    break
                before, earlier, value = value, predicted, value + step
            share = self._share(family.member(value), probe)
            if share < NEARLY_ALL:
                return None
        shortened = (family.member(float(f"{value:.{digits}g}")) for digits in range(1, MAX_DIGITS + 1))
        return next((one for one in shortened if self._share(one, self._all) >= share - 0.01), family.member(value))

    def _tried(self, alteration: Alteration) -> tuple[Cause | None, float]:
        """The cause, if the alteration gives the wrong values, and the mean share of an error that it leaves."""
        evidence = self.evidence
        matcher = evidence.matcher
        tested = alteration.tested
        if tested is not None and not tested.any():
            return None, 1
        is_screened = tested is None and not alteration.has_unknowns and self._replayer.output.name != "reference"
        if is_screened and self._share(alteration, self._few) < MIN_PART:
            return None, 1
        output = self._replayer.altered(alteration.changes)
        if output is None:
            return None, 1
        output = output.reshape(-1).astype(np.float64, copy=False)
        predicted = output[evidence.wrong.index]
        if alteration.has_unknowns:
            tested = ~np.isnan(predicted)
        fits = matcher.fits(predicted)
        chosen = slice(None) if tested is None else tested
        # Only a race spoils a part of each tile, so only what a race may leave can explain a part.
        if not matcher.is_significant(fits, tested) or (tested is None and fits.mean() < NEARLY_ALL):
            return None, 1

        background = evidence.background
        slack = ROUNDINGS * background.limit + evidence.spacing(background.actual)
        refuted = ~background.wrong & (np.abs(output[background.index] - background.actual) > slack)
        count = refuted.sum() * evidence.target.spec.size / len(background)
        is_everywhere = bool(count <= (1 - NEARLY_ALL) * evidence.total)
        # A bug may strike only some tiles, so right elements do not count against an exact and varied prediction.
        is_weak = fits[chosen].mean() < NEARLY_ALL or len(np.unique(predicted[fits])) < 3
        if is_weak and count > MAX_REFUTED * evidence.total * fits.mean():
            return None, 1
        if tested is None and not is_everywhere and are_strewn(evidence, background.wrong | refuted):
            return None, 1

        says = f"what the reference gives with {alteration.says}"
        cause = Cause.of(
            fits, alteration.kind, says, alteration.advice, line=alteration.line, declarations=alteration.declarations
        )
        if tested is None:
            cause = replace(cause, is_everywhere=is_everywhere)
        else:
            cause = replace(cause, explains=alteration.reach * float(fits[tested].mean()), shown_by=None)
        wrong = evidence.wrong
        beyond_store = np.abs(wrong.actual - predicted) - evidence.spacing(wrong.actual) / 2
        left = np.where(fits, beyond_store.clip(0) / np.abs(wrong.residual), 1)[chosen]
        # If right elements among the wrong ones speak against it, another alteration may give those too.
        is_among = (background.index > wrong.index[0]) & (background.index < wrong.index[-1])
        is_doubtful = tested is None and not is_everywhere and (refuted & is_among).any()
        return cause, float(np.nan_to_num(left).mean()) + 1 - alteration.reach + DOUBT * is_doubtful
