"""How a user says that their kernel shares an output among its cores, and the plan that this stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from npuverify.core.errors import InputError, choices
from npuverify.core.tensor import Spec
from npuverify.tiling.loops import Loop, Loops, ceil_div, even, round_robin, tiles
from npuverify.tiling.plan import Plan, Stage, Write

Number = int | str  # or the name of a key of `shape`, or of a field of the tiling struct

DEALS = ("ceiling", "even", "round_robin")
MAX_AXES = 32
MAX_CORES = 1024


@dataclass(frozen=True, kw_only=True)
class UserSplit:
    """One axis. Several that describe the same output make a grid of cores, of which the last varies fastest."""

    cores: Number
    view: tuple[Number, ...] | None = None  # the shape as which the kernel sees the output
    axis: Number = 0  # of the view: a number, the name of an output's axis, or "flat"
    deal: str = "ceiling"
    share: Number | None = None  # units for each core
    tile: Number | None = None  # units in a tile
    inner: Number | None = None  # elements in a tile, where each unit is cut further
    tensor: str | None = None

    def as_dict(self) -> dict[str, Any]:
        given = {key.name: getattr(self, key.name) for key in fields(self) if getattr(self, key.name) != key.default}
        return given | ({"view": list(self.view)} if self.view else {})


SPLIT_KEYS = tuple(key.name for key in fields(UserSplit))


def parse_splits(data: Any) -> tuple[UserSplit, ...]:
    """`data` is one mapping, a list of them, or the word `none`, which gives no split at all."""
    if isinstance(data, str) and data.lower() == "none":
        return ()
    entries = data if isinstance(data, list | tuple) else [data]
    if not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise InputError(f"cannot use {data!r}. Accepted: {{axis: 0, cores: 8, tile: 4}}, a list of such, or none")
    return tuple(_parse_one(entry) for entry in entries)


def splits_as_data(splits: Sequence[UserSplit]) -> Any:
    """This undoes `parse_splits`."""
    if len(splits) == 1:
        return splits[0].as_dict()
    return [split.as_dict() for split in splits] or "none"


def names_used(splits: Sequence[UserSplit]) -> list[str]:
    """Return the names that stand for numbers."""
    numbers = []
    for split in splits:
        numbers += [split.cores, split.share, split.tile, split.inner, *(split.view or ())]
    return list(dict.fromkeys(number for number in numbers if isinstance(number, str)))


def plan_of_splits(splits: Sequence[UserSplit], outputs: Mapping[str, Spec], numbers: Mapping[str, Any]) -> Plan | None:
    """`numbers` has what each name in a split stands for. With no split there is no plan."""
    grids: dict[str | None, list[UserSplit]] = {}
    for split in splits:
        if split.tensor is not None and split.tensor not in outputs:
            raise InputError(f"split: there is no output {split.tensor!r}. {choices(split.tensor, outputs)}")
        grids.setdefault(split.tensor, []).append(split)
    if not any(spec.size for spec in outputs.values()):
        return None
    stages: list[Stage] = []
    for tensor, grid in grids.items():
        described = {tensor: outputs[tensor]} if tensor else {n: s for n, s in outputs.items() if n not in grids}
        for name, fit in _fits(grid, described, numbers).items():
            _add_stage(stages, _stage(name, fit, grid, numbers))
    if not stages:
        return None
    return Plan(
        stages=stages, block_dim=max(len(stage.split) for stage in stages), workspace_bytes=0, is_from_split=True
    )


def _parse_one(data: Mapping[str, Any]) -> UserSplit:
    for key in data:
        if key not in SPLIT_KEYS:
            colon = ". Put a space after each colon" if ":" in str(key) else ""
            raise InputError(f"unknown key {key!r}{colon}. {choices(key, SPLIT_KEYS)}")
    if "cores" not in data:
        raise InputError("`cores` is missing. Accepted: how many cores share the output, as in {axis: 0, cores: 8}")
    deal = data.get("deal", "ceiling")
    if deal not in DEALS:
        raise InputError(f"unknown deal {deal!r}. {choices(deal, DEALS)}")
    if "share" in data and deal != "ceiling":
        raise InputError(f"deal {deal} does not use share ({data['share']}). Accepted with deal ceiling")
    if not isinstance(data.get("tensor", ""), str):
        raise InputError(f"tensor is {data['tensor']!r}. Accepted: the name of an output")
    return UserSplit(
        view=_view(data["view"]) if "view" in data else None,
        axis=_number("axis", data.get("axis", 0), least=-MAX_AXES),
        deal=deal,
        tensor=data.get("tensor"),
        **{key: _number(key, data[key], least=1) for key in ("cores", "share", "tile", "inner") if key in data},
    )


def _view(data: Any) -> tuple[Number, ...]:
    if not isinstance(data, list | tuple) or not 1 <= len(data) <= MAX_AXES or list(data).count(-1) > 1:
        raise InputError(f"view is {data!r}. Accepted: a list of 1 to {MAX_AXES} extents, of which one may be -1")
    return tuple(-1 if extent == -1 else _number("an extent of view", extent, least=1) for extent in data)


def _number(what: str, value: Any, *, least: int) -> Number:
    if isinstance(value, str) and value[:1].isidentifier():
        return value
    is_whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or not least <= value < 2**62:
        raise InputError(f"{what} is {value!r}. Accepted: a whole number from {least}, or a name")
    return int(value)


class _Fit(NamedTuple):
    """An output as a grid sees it."""

    view: tuple[int, ...]
    axes: tuple[int, ...]  # one for each split of the grid
    unit: str

    @property
    def units(self) -> list[int]:
        return [self.view[axis] for axis in self.axes]


def _fits(grid: Sequence[UserSplit], outputs: Mapping[str, Spec], numbers: Mapping[str, Any]) -> dict[str, _Fit]:
    """Return the largest output that the grid fits, and every other that has as many units."""
    fits = {name: fit for name, spec in outputs.items() if (fit := _fit(grid, spec, numbers))}
    if not fits:
        shapes = ", ".join(f"{name} is {list(spec.shape)}{_axis_names(spec)}" for name, spec in outputs.items())
        raise InputError(
            f"split {splits_as_data(grid)} fits no output: {shapes or 'each has a split of its own'}. Accepted: a "
            "view with as many elements as an output, and for each split another axis of that view, by its number "
            "or by a name that is shown here"
        )
    largest = max(fits, key=lambda name: outputs[name].size)
    return {name: fit for name, fit in fits.items() if fit.units == fits[largest].units}


def _axis_names(spec: Spec) -> str:
    return f" with axes {', '.join(spec.axes)}" if spec.axes else ""


def _fit(grid: Sequence[UserSplit], spec: Spec, numbers: Mapping[str, Any]) -> _Fit | None:
    views = {split.view for split in grid if split.view}
    if len(views) > 1:
        raise InputError(f"split: the splits of a grid have different views, {sorted(map(list, views), key=str)}")
    view = _resolved_view(views.pop(), spec.size, numbers) if views else spec.shape
    if not spec.size or prod(view) != spec.size:
        return None
    if len(grid) == 1 and grid[0].axis == "flat":
        return _Fit(view=(spec.size,), axes=(0,), unit="element")
    names = spec.axes if view == spec.shape else ()
    axes = []
    for split in grid:
        axis = names.index(split.axis) if split.axis in names else split.axis
        if isinstance(axis, str) or not -len(view) <= axis < len(view):
            return None
        axes.append(axis % len(view))
    if len(set(axes)) < len(axes):
        return None
    return _Fit(view=view, axes=tuple(axes), unit="element" if len(view) == 1 else "row" if axes[0] == 0 else "unit")


def _resolved_view(stated: Sequence[Number], size: int, numbers: Mapping[str, Any]) -> tuple[int, ...]:
    extents = [_value(extent, numbers) for extent in stated]
    rest = prod(extent for extent in extents if extent != -1)
    return tuple(size // rest if extent == -1 else extent for extent in extents)


def _value(number: Number, numbers: Mapping[str, Any]) -> int:
    if isinstance(number, int):
        return number
    if number not in numbers:
        raise InputError(
            f"split: {number!r} is no key of `shape`. A field of your tiling struct has a value only after a launch, "
            f"when its tiling.bin is read with `tiling_header`. {choices(number, ['a number', *list(numbers)[:50]])}"
        )
    value = numbers[number]
    if not isinstance(value, int) or not 1 <= value < 2**62:
        raise InputError(f"split: {number} is {value}. Accepted: a whole number from 1")
    return value


def _stage(name: str, fit: _Fit, grid: Sequence[UserSplit], numbers: Mapping[str, Any]) -> Stage:
    cores = prod(_value(split.cores, numbers) for split in grid)
    if cores > MAX_CORES:
        raise InputError(f"split: that makes {cores:,} cores. Accepted: up to {MAX_CORES}")
    shares = [_shares(split, units, numbers) for split, units in zip(grid, fit.units)]
    write = Write(name, shape=fit.view, axes=fit.axes)
    inner: Loops = ()
    inner_sizes = [_value(split.inner, numbers) for split in grid if split.inner is not None]
    if len(inner_sizes) > 1:
        raise InputError("split: several splits of a grid have `inner`. Accepted: one")
    if inner_sizes:
        write, inner = _cut_units(write, inner_sizes[0])
    split = tuple(_nested(cell) for cell in product(*shares))
    return Stage(name=name, split=split, inner=inner, writes=[write], unit=fit.unit)


def _shares(split: UserSplit, units: int, numbers: Mapping[str, Any]) -> list[Loop]:
    """Return each core's loop over one axis."""
    cores = _value(split.cores, numbers)
    share = ceil_div(units, cores) if split.share is None else _value(split.share, numbers)
    tile = share if split.tile is None else _value(split.tile, numbers)
    if split.deal == "ceiling":
        return [Loop(min(core * share, units), min((core + 1) * share, units), tile) for core in range(cores)]
    deal = even if split.deal == "even" else round_robin
    return [loop for (loop,) in deal(units, cores, tile)]


def _nested(loops: Sequence[Loop]) -> Loops:
    """Put each loop inside the one before."""
    return (loops[0]._replace(body=_nested(loops[1:])),) if loops else ()


def _cut_units(write: Write, elements: int) -> tuple[Write, Loops]:
    """Cut each unit into tiles of `elements`. A tile never takes part of one contiguous piece and of another."""
    last = max(write.axes)
    piece = prod(write.shape[last + 1 :])
    view = (*write.shape[: last + 1], piece)
    leading = [axis for axis in range(last) if axis not in write.axes]
    if piece == 1 and not leading:
        raise InputError(f"split: a unit of {write.tensor} is one element, so `inner` has nothing to cut. Use `tile`")
    loops = tiles(piece, elements)
    for axis in reversed(leading):
        pieces_per_tile = max(1, elements // piece) if axis == leading[-1] else 1
        loops = tiles(view[axis], pieces_per_tile, loops)
    return replace(write, shape=view, axes=(*write.axes, *leading, last + 1)), loops


def _add_stage(stages: list[Stage], stage: Stage) -> None:
    """Outputs that have the same loops are written by the same tiles."""
    for position, earlier in enumerate(stages):
        if (earlier.split, earlier.inner) == (stage.split, stage.inner):
            stages[position] = replace(earlier, writes=[*earlier.writes, *stage.writes])
            return
    stages.append(stage)
