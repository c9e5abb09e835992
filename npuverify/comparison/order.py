"""Outputs whose order along an axis is free. They are put into the golden's order before they are compared."""

from collections.abc import Mapping

import numpy as np

from npuverify.core.arrays import widened
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target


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
