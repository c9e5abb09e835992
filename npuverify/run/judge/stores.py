"""A result in memory may have another float type than the reference's own, unless the case states one."""

from dataclasses import replace

from npuverify.bundle.model import Bundle
from npuverify.core.arrays import widened
from npuverify.core.dtypes import dtype_of, round_to
from npuverify.core.source import ArraySource, Source
from npuverify.core.target import Target
from npuverify.dumps import DumpedTensor
from npuverify.operators.function.results import declared_as

ORDINARY_FLOATS = ("float16", "bfloat16", "float32", "float64")


def may_store_as(dtype: str, name: str, bundle: Bundle) -> bool:
    """Whether output `name` may arrive in this dtype: a wider one, or that of the case's inputs."""
    case, target = bundle.case, bundle.outputs[name]
    declared = declared_as(name, case.outputs)
    is_stated = not case.arguments or target.before is not None or bool(declared and case.outputs[declared].dtype)
    if is_stated or dtype not in ORDINARY_FLOATS or target.spec.dtype not in ORDINARY_FLOATS:
        return False
    is_wider = dtype_of(dtype).bits > target.spec.type.bits
    return is_wider or any(spec.dtype == dtype for spec in bundle.input_specs.values())


def stored_as_in(dumped: DumpedTensor, target: Target) -> Target:
    """The target for a kernel that stores what the dump holds. The reference's own last rounding stays allowed."""
    dtype = dumped.dtype
    if dtype not in ORDINARY_FLOATS or dtype == target.spec.dtype or dtype_of(dtype).bits > target.spec.type.bits:
        return target
    from npuverify.bounds.store import stored_as

    value = widened(target.value.load())

    def with_store(bound: Source | None) -> Target:
        expected = stored_as(dtype, value, None if bound is None else bound.load())
        return Target.of(target.name, replace(target.spec, dtype=dtype), expected)

    stored = with_store(target.bound)
    return replace(
        target,
        spec=stored.spec,
        value=stored.value,
        bound=stored.bound,
        strict_bound=target.strict_bound and with_store(target.strict_bound).bound,
        own=target.own and ArraySource(round_to(target.own.load(), dtype)),
    )
