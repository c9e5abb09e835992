"""Outputs with more than one right answer: indices of values that tie, and elements in any order along an axis."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target


def with_ties_as_in(actual: Source, target: Target) -> Target:
    """The target, with the dump's own index wherever that is as right as the golden's.

    It is, if it lies on the axis, selects the same value, and stands only once along the axis.
    """
    selection = target.selects_from
    assert selection is not None
    axis = selection.axis
    shape = list(selection.values.shape)
    extent = shape[axis]
    shape[axis] = -1
    golden = target.value.load().reshape(shape)
    dumped = actual.load().reshape(shape)

    may_tie = (dumped != golden) & (dumped >= 0) & (dumped < extent) & ~_is_repeated(dumped, axis)
    places = np.nonzero(may_tie)

    def selected_by(indices: np.ndarray) -> np.ndarray:
        coordinates = list(places)
        coordinates[axis] = indices[places].astype(np.intp).clip(0, extent - 1)
        return selection.values.take(np.asarray(np.ravel_multi_index(coordinates, selection.values.shape)))

    by_dump = selected_by(dumped)
    by_golden = selected_by(golden)
    is_tie = np.zeros_like(may_tie)
    is_tie[places] = (by_dump == by_golden) | ((by_dump != by_dump) & (by_golden != by_golden))
    expected = np.where(is_tie, dumped, golden).reshape(target.spec.shape)
    return replace(target, value=ArraySource(expected), selects_from=None)


def _is_repeated(indices: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(indices, axis, -1)
    order = np.argsort(rows, axis=-1, kind="stable")
    ascending = np.take_along_axis(rows, order, -1)
    equals_next = ascending[..., :-1] == ascending[..., 1:]
    in_order = np.zeros(rows.shape, bool)
    in_order[..., :-1] |= equals_next
    in_order[..., 1:] |= equals_next
    repeated = np.empty_like(in_order)
    np.put_along_axis(repeated, order, in_order, -1)
    return np.moveaxis(repeated, -1, axis)


def in_goldens_order(dumped: Mapping[str, Source], targets: Mapping[str, Target]) -> dict[str, Source]:
    """Outputs of one shape with the same free axis, such as ids and their weights, move together."""
    groups: dict[tuple[tuple[int, ...], int], list[str]] = {}
    for name, target in targets.items():
        if target.unordered is not None and target.spec.size:
            groups.setdefault((target.spec.shape, target.unordered), []).append(name)
    ordered = dict(dumped)
    for (shape, axis), names in groups.items():
        names.sort(key=lambda name: not targets[name].spec.type.is_whole)  # Integers say best which element is which.
        actual, golden = (
            [widened(np.moveaxis(source.load(), axis, -1).reshape(-1, shape[axis])) for source in sources]
            for sources in ([dumped[name] for name in names], [targets[name].value for name in names])
        )
        order = np.moveaxis(_matching(actual, golden).reshape(*np.delete(shape, axis), -1), -1, axis)
        ordered |= {name: ArraySource(np.take_along_axis(dumped[name].load(), order, axis)) for name in names}
    return ordered


def _matching(actual: list[np.ndarray], golden: list[np.ndarray]) -> np.ndarray:
    """For each place in the golden's rows, the place of its counterpart in the dump's."""
    order = np.empty(golden[0].shape, np.intp)
    np.put_along_axis(order, np.lexsort(golden[::-1]), np.lexsort(actual[::-1]), -1)
    if golden[0].dtype.kind not in "iu":
        return order
    # Where a row has picked another id, as it may at a tie, the ids that both have still belong together.
    for row in np.flatnonzero((np.take_along_axis(actual[0], order, -1) != golden[0]).any(-1)):
        _, in_golden, in_dump = np.intersect1d(golden[0][row], actual[0][row], return_indices=True)
        order[row, in_golden] = in_dump
        rests = [np.setdiff1d(np.arange(len(order[row])), found) for found in (in_golden, in_dump)]
        places, others = (rest[np.argsort(side[-1][row, rest])] for rest, side in zip(rests, (golden, actual)))
        order[row, places] = others
    return order
