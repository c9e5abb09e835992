"""Judging a case: every tensor of a dump, and several dumps as repeats of one launch."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from npuverify.bundle.model import Bundle
from npuverify.comparison.elements import Comparison
from npuverify.comparison.ties import in_goldens_order
from npuverify.core.source import Source, chunks_of
from npuverify.core.target import Target
from npuverify.core.tolerance import Tolerance
from npuverify.dumps import Dump, DumpedTensor
from npuverify.run.judge.arrays import stored_as_in
from npuverify.run.judge.judgement import Judgement, JudgeOptions, Repeats, TensorJudgement, tolerances_of
from npuverify.run.judge.plan import dumped_workspace, kernel_tiling
from npuverify.run.judge.tensor import MakeContext, check_in_domain, check_shows_work, judge_tensor, plain_context
from npuverify.tiling.plan import Plan

if TYPE_CHECKING:
    from npuverify.diagnose.evidence import Context

Thirds = Mapping[str, Source]  # another implementation's outputs, for rule cann-dual


def judge_case(bundle: Bundle, dumps: Sequence[Dump], options: JudgeOptions, thirds: Thirds | None = None) -> Judgement:
    """Several dumps are repeats. Only the first that fails is diagnosed on its own."""
    judgements: list[Judgement] = []
    for dump in dumps:
        explain = options.explain and all(judgement.passed for judgement in judgements)
        judgements.append(_judge_dump(bundle, dump, replace(options, explain=explain), thirds or {}))
    failing = tuple(number for number, judgement in enumerate(judgements, start=1) if not judgement.passed)
    judgement = judgements[failing[0] - 1 if failing else 0]
    if len(dumps) == 1:
        return judgement
    return replace(judgement, repeats=_repeats(bundle, dumps, options, judgement.plan, failing))


def _judge_dump(bundle: Bundle, dump: Dump, options: JudgeOptions, thirds: Thirds) -> Judgement:
    tolerances = tolerances_of(bundle, options.settings)
    tiling = kernel_tiling(bundle, dump.tiling, options)
    workspace = dumped_workspace(bundle, dump, has_own_split=tiling.is_own_split)
    context = cache(partial(_context, bundle, tiling.plan, options, dump)) if options.explain else None

    tensors = []
    outputs = []
    for name, actual in _in_order(bundle, dump).items():
        dumped = dump.outputs[name]
        comparison = Comparison(actual, stored_as_in(dumped, bundle.outputs[name]), tolerances[name], thirds.get(name))
        check_in_domain(bundle, comparison.target)
        tensors.append(judge_tensor(comparison, dumped, context, grades=options.grades))
        outputs.append((comparison, tensors[-1].result))
    first_tolerance = next(iter(tolerances.values()))
    for name, dumped in workspace.regions.items():
        tensors.append(_judge_region(dumped, bundle.regions[name], first_tolerance, context))
    for name, dumped in dump.inputs.items():
        if dumped.data.size and name not in bundle.scratch:
            target = Target(name, bundle.input_specs[name], bundle.inputs[name])
            comparison = Comparison(dumped.data, target, Tolerance("exact"))
            tensors.append(judge_tensor(comparison, dumped, plain_context if options.explain else None, role="input"))
    if options.needs_work and all(tensor.passed for tensor in tensors):
        check_shows_work(outputs)

    return Judgement(
        name=bundle.name,
        operator=bundle.operator,
        tensors=tensors,
        tiling=tiling.judgement,
        own_tiling=tiling.own_fields,
        not_compared=[*workspace.not_compared, *tiling.not_compared],
        plan=tiling.plan,
        split_lacks_tiling=tiling.split_lacks_tiling,
        split_refusal=tiling.split_refusal,
        hazards=[hazard for hazard in bundle.hazards if hazard.is_error and options.split is None],
        warnings=bundle.warnings,
    )


def _in_order(bundle: Bundle, dump: Dump) -> dict[str, Source]:
    return in_goldens_order({name: dump.outputs[name].data for name in bundle.outputs}, bundle.outputs)


def _judge_region(
    dumped: DumpedTensor, target: Target, tolerance: Tolerance, context: MakeContext | None
) -> TensorJudgement:
    """Within its bound. A kernel that needs a looser rule for its outputs needs it for the sums on the way too."""
    may_loosen = target.bound is not None and tolerance.rule not in ("bound", "cann-dual")
    within_bound = Comparison(dumped.data, target, Tolerance(saturate=tolerance.saturate))
    judged = judge_tensor(within_bound, dumped, None if may_loosen else context, role="workspace")
    if judged.passed or not may_loosen:
        return judged
    return judge_tensor(Comparison(dumped.data, target, tolerance), dumped, context, role="workspace")


def _repeats(
    bundle: Bundle, dumps: Sequence[Dump], options: JudgeOptions, plan: Plan | None, failing: tuple[int, ...]
) -> Repeats:
    from npuverify.diagnose.analysis import diagnose_repeats

    tolerances = tolerances_of(bundle, options.settings)
    races = {}
    identical = True
    in_order = [_in_order(bundle, dump) for dump in dumps]
    for name, target in bundle.outputs.items():
        first, *others = (dump.outputs[name].data for dump in dumps)
        if all(_same_bits(first, other, target.defined) for other in others):
            continue
        identical = False
        within_bound = Tolerance(saturate=tolerances[name].saturate)
        comparisons = [
            Comparison(ordered[name], stored_as_in(dump.outputs[name], target), within_bound)
            for dump, ordered in zip(dumps, in_order)
        ]
        if race := diagnose_repeats(comparisons, _context(bundle, plan, options, dumps[0])):
            races[name] = race
    return Repeats(
        count=len(dumps), failing=failing, races=races, identical=identical, must_be_identical=options.deterministic
    )


def _same_bits(first: Source, second: Source, defined: Source | None) -> bool:
    if defined is not None:
        mask = defined.load()
        return first.load()[mask].tobytes() == second.load()[mask].tobytes()
    return all(one.tobytes() == other.tobytes() for one, other in zip(chunks_of(first), chunks_of(second)))


def _context(bundle: Bundle, plan: Plan | None, options: JudgeOptions, dump: Dump) -> "Context":
    from npuverify.run.judge.context import context_of  # A dump that passes never pays for this import.

    def judged(other: Bundle) -> Judgement:
        return _judge_dump(other, dump, replace(options, explain=False), {})

    return context_of(bundle, plan, judged, may_run_reference=options.may_run_reference)
