"""A case: one operator at one shape, with its tiling, inputs and tolerances, all resolved."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from npuverify.cases import as_data
from npuverify.cases.remembered import remembered
from npuverify.cases.staging import Staging
from npuverify.core.errors import InputError
from npuverify.core.precision import Precision
from npuverify.core.tensor import Spec
from npuverify.core.tolerance import Tolerance
from npuverify.operators.call import Argument, Arrays, Call, OutputForm
from npuverify.operators.function.results import declared_as
from npuverify.tiling.plan import Plan
from npuverify.tiling.platforms import DEFAULT_PLATFORM, Device
from npuverify.tiling.split import UserSplit, parse_splits, plan_of_splits, splits_as_data

if TYPE_CHECKING:
    from npuverify.operators.record import OperatorRecord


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

    # Only for an operator that is a function:
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, OutputForm] = field(default_factory=dict)
    arrays: Arrays | None = None
    default_tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def operator(self) -> "OperatorRecord":
        from npuverify.operators.registry import find_operator  # judging a right dump needs no operator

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
        """For a function this makes the inputs and runs it."""
        return dict(_learnt_specs(self)) if self.operator.is_function else self.declared_output_specs

    @property
    def declared_output_specs(self) -> dict[str, Spec]:
        """Those that are known before the reference runs. A function has none."""
        return dict(_declared_specs(self))

    @property
    def tensor_bytes(self) -> int:
        """Of the inputs and the declared outputs."""
        specs = [*self.input_specs.values(), *self.declared_output_specs.values()]
        return sum(spec.nbytes for spec in specs)

    @property
    def follows_tiler(self) -> bool:
        """Whether the kernel is said to cut its work as the operator's `plan` does."""
        return self.operator.tiler is not None and self.split is None

    @property
    def has_plan(self) -> bool:
        return self.follows_tiler or bool(self.split)

    def plan(self) -> Plan:
        """What the case's `split` stands for, or else what the operator's host tiler decides."""
        return _tiler_plan(self) if self.split is None else _split_plan(self)

    def tiler_plan(self) -> Plan:
        """The operator's own, whatever the case's `split` says. The emulator follows this one."""
        return _tiler_plan(self)

    def tolerance_of(self, output: str) -> Tolerance:
        name = declared_as(output, self.tolerance) if self.arguments else output
        return self.tolerance.get(name or output, self.default_tolerance)

    @property
    def tolerances_in_use(self) -> list[Tolerance]:
        if not self.operator.is_function:
            return [self.tolerance_of(name) for name in self.declared_output_specs]
        if self.outputs:
            return [self.tolerance_of(name) for name in self.outputs]
        return list(self.tolerance.values()) or [self.default_tolerance]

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
        """The same around the operator's own code, whose exceptions then name its line."""
        from npuverify.operators.user_code import wrap_user_errors

        with self.with_error_location(), wrap_user_errors(self.operator.file), _imports_of(self):
            yield

    def as_dict(self) -> dict[str, Any]:
        """In the form of a case file, which `load_case` reads back."""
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
            "inputs": as_data.store_inputs(self.arguments, self.inputs, self.scratch),
            "attrs": self.attrs,
            "outputs": {name: as_data.store_output(form) for name, form in self.outputs.items()},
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
        """The inverse of `as_dict`. Unlike `load_case` it checks nothing, and so does not load the operator."""
        arguments, fills, scratch = as_data.restore_inputs(data.get("inputs", {}))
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
            outputs={name: as_data.restore_output(form) for name, form in data.get("outputs", {}).items()},
            arrays=data.get("arrays"),
            default_tolerance=Tolerance(**{key: value for key, value in tolerance.items() if key not in by_output}),
        )


def _imports_of(case: Case) -> AbstractContextManager[None]:
    from npuverify.operators.user_code import imports_of

    return imports_of(case.operator.file)


def run_tiler(case: Case) -> Plan:
    """A new plan each time, for a search that tries many shapes and keeps none."""
    with case.with_error_location():
        tiler = case.operator.require_tiler("a plan")
    with case.wrap_user_errors():
        device = Device.of(case.platform, case.tiling)
        plan = tiler(case.call, device).completed(device, case.output_specs)
        ignored = sorted(device.tile_sizes.keys() - device.asked)
        if ignored:
            accepted = ", ".join(["cores", "ub_bytes", *sorted(device.asked)])
            raise InputError(
                f"tiling.{ignored[0]} is not used at tiling key {plan.tiling_key} in this mode. "
                f"Accepted here: {accepted}"
            )
    return plan


_tiler_plan = remembered(run_tiler)


@remembered
def _split_plan(case: Case) -> Plan:
    outputs = case.output_specs
    with case.with_error_location():
        plan = plan_of_splits(case.split or (), outputs, case.shape)
        if plan is None:
            raise InputError("there is no plan: the case has `split: none`, or its outputs are empty")
    return plan


@remembered
def _input_specs(case: Case) -> dict[str, Spec]:
    with _imports_of(case):
        return {name: tensor.spec(case.dtype) for name, tensor in case.operator.inputs(case.call).items()}


@remembered
def _declared_specs(case: Case) -> dict[str, Spec]:
    with _imports_of(case):
        return {name: tensor.spec(case.dtype) for name, tensor in case.operator.outputs(case.call).items()}


@remembered
def _learnt_specs(case: Case) -> dict[str, Spec]:
    from npuverify.cases.inputs import make_inputs
    from npuverify.operators.function.outputs import recorded_function

    inputs = make_inputs(case, {})
    with case.wrap_user_errors():
        return dict(recorded_function(case.operator, case.call, inputs, scratch=case.scratch).specs)
