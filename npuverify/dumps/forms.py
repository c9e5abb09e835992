"""The shape and layout in which an entry holds the tensor that is expected of it."""

from dataclasses import replace
from math import prod

from npuverify.core.errors import InputError
from npuverify.core.layouts import BLOCKED, check_layout, stored_shape
from npuverify.core.tensor import Spec, same_order
from npuverify.dumps import layouts, padding
from npuverify.dumps.entry import FileEntry


def check_same_order(label: str, stored: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    """Accept `stored` if merging adjacent axes turns one shape into the other."""
    shapes = f"{label}: has shape {list(stored)}, but {list(wanted)} is expected"
    if prod(stored) != prod(wanted):
        raise InputError(f"{shapes}: {prod(stored):,} elements instead of {prod(wanted):,}")
    if not same_order(stored, wanted):
        is_permuted = sorted(_squeezed(stored)) == sorted(_squeezed(wanted))
        cause = "the axes are permuted" if is_permuted else "that is no merge or split of adjacent axes"
        raise InputError(f"{shapes}: {cause}. Save it in the expected layout")


def possible_sizes(spec: Spec) -> set[int]:
    """The numbers of elements that a dump of this tensor may have."""
    return {spec.size, prod(stored_shape(spec)), _at_capacity(spec).size}


def blocked_layout(entry: FileEntry, spec: Spec) -> str | None:
    """The layout that must be undone, if any. What the file says comes before what the case says."""
    if entry.shape == spec.shape:
        return None
    if entry.is_blocked:
        layouts.check_supported(entry.label, entry.layout)
        return entry.layout
    if spec.layout == "ND" or entry.layout in BLOCKED:  # the reader has undone it
        return None
    if entry.shape is None or _is_flat(entry.shape):
        return spec.layout
    if layouts.is_blocking(entry.shape, spec.layout, spec.shape):
        return spec.layout
    if same_order(entry.shape, spec.shape):
        return None
    raise InputError(
        f"{entry.label}: has shape {list(entry.shape)}. Accepted: {list(spec.shape)}, "
        f"or {list(stored_shape(spec))} in layout {spec.layout}"
    )


def block_shape(entry: FileEntry, spec: Spec, layout: str) -> tuple[int, ...]:
    """The shape of an entry that is in `layout`, with its blocks as axes. A flat one has blocks of the usual size."""
    if entry.shape is not None and not _is_flat(entry.shape):
        shape = entry.shape
    else:
        blocked = replace(spec, layout=layout, capacity=None)
        try:
            check_layout(blocked)
        except InputError as error:
            raise InputError(f"{entry.label}: needs its logical shape, as {error}. In diff, pass --shape") from None
        shape = stored_shape(blocked)
    description = f"{spec} in layout {layout}"
    if entry.is_raw:
        _check_bytes(entry, Spec(spec.dtype, shape), description)
    elif entry.data.size != prod(shape):
        raise InputError(
            f"{entry.label}: is flat with {entry.data.size:,} elements, but {description} has {prod(shape):,}"
        )
    return shape


def check_plain(entry: FileEntry, spec: Spec) -> None:
    """That the entry starts with the tensor's elements in C order, and has only padding or spare rows behind them."""
    held = spec if spec.capacity is None else _rows_held(entry, spec)
    if entry.shape is not None:
        check_same_order(entry.label, entry.shape, held.shape)
    if entry.is_raw:
        _check_bytes(entry, held, str(held))


def _rows_held(entry: FileEntry, spec: Spec) -> Spec:
    """The rows that were written, or all that there is room for.

    Only the whole allocation may be padded. Behind the written rows alone, extra bytes are rows too many.
    """
    full = _at_capacity(spec)
    if entry.shape is not None:
        if prod(entry.shape) == spec.size:
            return spec
        if prod(entry.shape) == full.size:
            return full
        raise InputError(
            f"{entry.label}: has shape {list(entry.shape)}. Accepted: {list(spec.shape)}, which is the rows expected, "
            f"or {list(full.shape)}, which is the capacity. Did the kernel return another number of rows?"
        )
    if entry.data.size == spec.nbytes:
        return spec
    if entry.data.size in padding.allocations(full.nbytes):
        return full
    raise InputError(
        f"{entry.label}: has {entry.data.size:,} bytes. Accepted: {spec.nbytes:,} for {spec}, which is the rows "
        f"expected, or {full.nbytes:,} for the capacity of {spec.capacity:,}. "
        "Did the kernel return another number of rows?"
    )


def _check_bytes(entry: FileEntry, held: Spec, description: str) -> None:
    nbytes = entry.data.size
    is_file_in_a_tensor = nbytes == held.nbytes and held.dtype in ("uint8", "int8")
    if entry.not_raw and not is_file_in_a_tensor:
        raise InputError(f"{entry.label}: is not raw data. {entry.not_raw}")
    if nbytes == held.nbytes:
        return
    sizes = f"{entry.label}: has {nbytes:,} bytes, but {description} takes {held.nbytes:,}"
    if held.size == 0 or nbytes not in padding.allocations(held.nbytes):
        raise InputError(f"{sizes}. That is {padding.size_hint(nbytes, held)}")


def _at_capacity(spec: Spec) -> Spec:
    if spec.capacity is None:
        return spec
    return Spec(spec.dtype, (spec.capacity, *spec.shape[1:]))


def _is_flat(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 1


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]
