"""A case: one operator at one shape, with its tiling, inputs and tolerances, all resolved."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from npuverify.cases.staging import Staging
from npuverify.core.errors import InputError
from npuverify.core.precision import Precision
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.operators.call import Argument, Arrays, Call, Indices, OutputForm, TensorForm
from npuverify.operators.function.calling import member_names
from npuverify.operators.function.results import declared_as
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import DEFAULT_PLATFORM, DEVICE_RANGES, Device
from npuverify.tiling.split import UserSplit, parse_splits, plan_of_splits, splits_as_data

if TYPE_CHECKING:
    from npuverify.operators.record import OperatorRecord
    from npuverify.tiling.headers.layout import HeaderStruct

Result = TypeVar("Result")

# A plan takes tens of kilobytes, and a suite holds up to 10,000 cases a file. Commands finish one case before they
# start the next, so only the recent ones are asked again.
MAX_REMEMBERED = 256

Fills = Mapping[str, Mapping[str, Any]]

FORM_KEYS = ("shape", "dtype", "layout")


@dataclass(frozen=True)
class Case:
    """Plain data, so that it can be stored and sent to another process. `load_case` makes and checks one.

    Its specs and its plan are worked out once. A copy, such as `dataclasses.replace` makes, works them out again.
    """

    name: str
    op: str  # a name, or the absolute path of a Python file
    dtype: str
    shape: Mapping[str, Any]
    platform: str = DEFAULT_PLATFORM
    seed: int = 0
    tiling: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # how each tensor is filled
    tolerance: Mapping[str, Tolerance] = field(default_factory=dict)  # for the outputs that do not use the default
    tags: tuple[str, ...] = ()
    known_failure: str | None = None
    origin: str = field(default="", compare=False)  # file:line
    note: str | None = None
    prepare: str | None = None  # FILE.py:function
    precision: Precision = field(default_factory=Precision)
    split: tuple[UserSplit, ...] | None = None  # None for the operator's own plan; empty to name no core
    tiling_header: str | None = None
    scratch: tuple[str, ...] = ()  # the inputs that the kernel may overwrite
    staging: Staging = field(default_factory=Staging)
    hunt: Mapping[str, list[str]] = field(default_factory=dict)  # what a hunt leaves `fixed`, and what it must `skip`

    # Only an operator that is a function has these.
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, OutputForm] = field(default_factory=dict)
    arrays: Arrays | None = None
    default_tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def operator(self) -> "OperatorRecord":
        from npuverify.operators.registry import find_operator  # Judging a right dump needs no operator.

        return find_operator(self.op)

    @property
    def call(self) -> Call:
        return Call(
            dtype=self.dtype,
            shape=self.shape,
            arguments=self.arguments,
            attrs=self.attrs,
            outputs=self.outputs,
            arrays=self.arrays,
        )

    @property
    def input_specs(self) -> dict[str, Spec]:
        return dict(_input_specs(self))

    @property
    def output_specs(self) -> dict[str, Spec]:
        """A function declares no outputs, so it is run once, on the case's inputs. A bundle has them at no cost."""
        return dict(_recorded_output_specs(self)) if self.operator.is_function else self.declared_output_specs

    @property
    def declared_output_specs(self) -> dict[str, Spec]:
        """These are known before the reference runs. A function has none."""
        return dict(_declared_output_specs(self))

    @property
    def tensor_bytes(self) -> int:
        """A function's outputs are not counted, since they are not declared."""
        specs = [*self.input_specs.values(), *self.declared_output_specs.values()]
        return sum(spec.nbytes for spec in specs)

    @property
    def follows_tiler(self) -> bool:
        """The kernel cuts its work as the operator's `plan` does, unless the case has a `split`."""
        return self.operator.tiler is not None and self.split is None

    def plan(self) -> Plan:
        """The case's `split` decides it, or else the operator's host tiler."""
        return _tiler_plan(self) if self.split is None else _split_plan(self)

    def tiler_plan(self) -> Plan:
        """The emulator follows the operator's own plan, whatever the case's `split` says."""
        return _tiler_plan(self)

    def tolerance_of(self, output: str) -> Tolerance:
        name = declared_as(output, self.tolerance) if self.arguments else output
        return self.tolerance.get(name or output, self.default_tolerance)

    @property
    def tolerances_in_use(self) -> list[Tolerance]:
        named = self.declared_output_specs or self.outputs or self.tolerance
        return [self.tolerance_of(name) for name in named] or [self.default_tolerance]

    @contextmanager
    def with_error_location(self) -> Iterator[None]:
        """Put this case's file, line and name in front of any complaint."""
        try:
            yield
        except InputError as error:
            place = f"{self.origin}: " if self.origin else ""
            prefix = f"{place}case {self.name}: "
            error.args = (prefix + str(error).removeprefix(prefix),)
            raise

    @contextmanager
    def wrap_user_errors(self) -> Iterator[None]:
        """This goes around the operator's own code. An exception then names the case, and the line of that code."""
        with self.with_error_location(), self.operator.running():
            yield

    def as_dict(self) -> dict[str, Any]:
        """The result has the form of a case file, and `load_case` reads it back."""
        tolerances = {name: tolerance.settings() for name, tolerance in self.tolerance.items()}
        if self.default_tolerance != Tolerance():
            tolerances = self.default_tolerance.settings() | tolerances
        data = {
            "name": self.name,
            "op": self.op,
            "dtype": self.dtype,
            "shape": self.shape,
            "platform": self.platform,
            "seed": self.seed,
            "tiling": self.tiling,
            "inputs": _store_inputs(self.arguments, self.inputs, self.scratch),
            "attrs": self.attrs,
            "outputs": {name: _store_output(form) for name, form in self.outputs.items()},
            "arrays": self.arrays,
            "prepare": self.prepare,
            "precision": self.precision.declared(),
            "split": None if self.split is None else splits_as_data(self.split),
            "tiling_header": self.tiling_header,
            "tolerance": tolerances,
            "tags": list(self.tags),
            "known_failure": self.known_failure,
            "note": self.note,
            "hunt": self.hunt,
            **self.staging.as_dict(),
        }
        return {key: value for key, value in data.items() if value not in (None, {}, [])}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        """This undoes `as_dict`. Unlike `load_case` it checks nothing, and so does not load the operator."""
        arguments, fills, scratch = _restore_inputs(data.get("inputs", {}))
        tolerance = data.get("tolerance", {})
        by_output = {name: settings for name, settings in tolerance.items() if isinstance(settings, Mapping)}
        return cls(
            name=data["name"],
            op=data["op"],
            dtype=data["dtype"],
            shape=data.get("shape", {}),
            platform=data["platform"],
            seed=data["seed"],
            tiling=data.get("tiling", {}),
            inputs=fills,
            tolerance={name: Tolerance(**settings) for name, settings in by_output.items()},
            tags=tuple(data.get("tags", ())),
            known_failure=data.get("known_failure"),
            note=data.get("note"),
            prepare=data.get("prepare"),
            precision=Precision(**data.get("precision", {})),
            split=parse_splits(data["split"]) if "split" in data else None,
            tiling_header=data.get("tiling_header"),
            scratch=scratch,
            staging=Staging.from_dict(data),
            hunt=data.get("hunt", {}),
            arguments=arguments,
            attrs=data.get("attrs", {}),
            outputs={name: _restore_output(form) for name, form in data.get("outputs", {}).items()},
            arrays=data.get("arrays"),
            default_tolerance=Tolerance(**{key: value for key, value in tolerance.items() if key not in by_output}),
        )


def run_tiler(case: Case) -> Plan:
    """The plan is not remembered, which suits a search that tries many shapes and keeps none."""
    with case.with_error_location():
        tiler = case.operator.require_tiler("a plan")
    with case.wrap_user_errors():
        device = Device.of(case.platform, case.tiling)
        plan = tiler(case.call, device).completed(device, case.declared_output_specs)
        ignored = sorted(device.tile_sizes.keys() - device.asked)
        if ignored:
            accepted = ", ".join([*DEVICE_RANGES, *sorted(device.asked)])
            raise InputError(
                f"tiling.{ignored[0]} is not used at tiling key {plan.tiling_key} in this mode. "
                f"Accepted here: {accepted}"
            )
    return plan


def read_tiling_header(case: Case) -> "HeaderStruct | None":
    if case.tiling_header is None:
        return None
    from npuverify.tiling.headers.parse import read_header  # This loads libclang.

    with case.with_error_location():
        return read_header(case.tiling_header)


def remembered(work_out: Callable[[Case], Result]) -> Callable[[Case], Result]:
    """The result belongs to that very object, and is kept outside it. A copy or an unpickled case starts afresh."""
    recall = lru_cache(maxsize=MAX_REMEMBERED)(lambda identity: work_out(identity.case))
    return lambda case: recall(_Identity(case))


class _Identity:
    """This is a case as the key of a cache. It holds the case, so that no other object can take its address."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def __hash__(self) -> int:
        return id(self.case)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.case is self.case


_tiler_plan = remembered(run_tiler)
_input_specs = remembered(lambda case: case.operator.input_specs(case.call))
_declared_output_specs = remembered(lambda case: case.operator.output_specs(case.call))


@remembered
def _recorded_output_specs(case: Case) -> dict[str, Spec]:
    from npuverify.cases.inputs import record_output_specs  # Opening a bundle loads no code that makes inputs.

    return record_output_specs(case)


@remembered
def _split_plan(case: Case) -> Plan:
    outputs = case.output_specs
    with case.with_error_location():
        plan = plan_of_splits(case.split or (), outputs, case.shape)
        if plan is None:
            raise InputError("there is no plan: the case has `split: none`, or its outputs are empty")
    return plan


def _store_inputs(arguments: Mapping[str, Argument], fills: Fills, scratch: Iterable[str]) -> dict[str, Any]:
    """An `Operator` subclass declares its own tensors, so its case holds the fills alone."""
    fills = {**fills, **{name: {**fills.get(name, {}), "scratch": True} for name in scratch}}
    if not arguments:
        return dict(fills)
    inputs: dict[str, Any] = {}
    for name, form in arguments.items():
        if isinstance(form, tuple):
            members = zip(member_names(name, len(form)), form)
            inputs[name] = [_store_tensor(member, fills.get(member_name, {})) for member_name, member in members]
        else:
            inputs[name] = None if form is None else _store_tensor(form, fills.get(name, {}))
    return inputs


def _restore_inputs(inputs: Mapping[str, Any]) -> tuple[dict[str, Argument], Fills, tuple[str, ...]]:
    arguments: dict[str, Argument] = {}
    entries: dict[str, Any] = {}
    for name, entry in inputs.items():
        if entry is None:
            arguments[name] = None
        elif isinstance(entry, list):
            arguments[name] = tuple(map(_restore_tensor, entry))
            entries |= dict(zip(member_names(name, len(entry)), entry))
        else:
            entries[name] = entry
            if "shape" in entry:
                arguments[name] = _restore_tensor(entry)
    fills = {name: {key: entry[key] for key in entry if key not in FORM_KEYS} for name, entry in entries.items()}
    scratch = tuple(name for name, fill in fills.items() if fill.pop("scratch", False))
    return arguments, {name: fill for name, fill in fills.items() if fill}, scratch


def _store_tensor(form: TensorForm, fill: Mapping[str, Any]) -> dict[str, Any]:
    entry = {"shape": list(form.shape), "dtype": form.dtype, "layout": None if form.layout == "ND" else form.layout}
    return {key: value for key, value in entry.items() if value is not None} | dict(fill)


def _restore_tensor(entry: Mapping[str, Any]) -> TensorForm:
    return TensorForm(shape=tuple(entry["shape"]), dtype=entry.get("dtype"), layout=entry.get("layout", "ND"))


def _store_output(form: OutputForm) -> dict[str, Any]:
    entry = form._asdict() | {"indices": form.indices and form.indices._asdict()}
    return {key: value for key, value in entry.items() if value != OutputForm._field_defaults[key]}


def _restore_output(entry: Mapping[str, Any]) -> OutputForm:
    return OutputForm(**{**entry, "indices": Indices(**entry["indices"]) if "indices" in entry else None})
