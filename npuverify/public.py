"""The public names, which are what `import npuverify` offers. A released name keeps working."""

from npuverify.api.goldens import expect, generate
from npuverify.api.hunts import hunt
from npuverify.api.operators import check_operator, emulate
from npuverify.api.verdicts import assert_matches, compare, diff
from npuverify.bounds.declared import blockwise, looks_random, random_sum, rounding, worst_case_sum
from npuverify.bundle.model import Bundle
from npuverify.bundle.read import open_bundle
from npuverify.cases.model import Case
from npuverify.cases.suite import load_case, load_cases
from npuverify.core.errors import InputError
from npuverify.core.expected import Expected
from npuverify.core.random import Stream
from npuverify.core.tensor import Spec
from npuverify.diagnose.findings import Diagnosis, Suspect
from npuverify.emulator.memory import Core
from npuverify.models.watch import watch
from npuverify.operators.distributions import Constant, Normal, Permutation, Ramp, Uniform
from npuverify.operators.function.wrappers import gradients, reference
from npuverify.operators.interface import Operator, Tensor, Written
from npuverify.operators.keys import Choice, Flag, Float, Int, Ints, Pairs
from npuverify.recording.tape import rounded
from npuverify.report.verdict import CaseVerdict, TensorVerdict
from npuverify.run.emulation import Emulation
from npuverify.tiling.facts import Access, Agreement, Hazard, Limit, TileSize, Width
from npuverify.tiling.loops import Loop, align, ceil_div, ceiling, even, round_robin, tiles
from npuverify.tiling.plan import Buffer, Plan, Region, Stage, Tile, Write
from npuverify.tiling.platforms import Device
from npuverify.tiling.struct import Struct, fields

__all__ = [
    "Access",
    "Agreement",
    "Buffer",
    "Bundle",
    "Case",
    "CaseVerdict",
    "Choice",
    "Constant",
    "Core",
    "Device",
    "Diagnosis",
    "Emulation",
    "Expected",
    "Flag",
    "Float",
    "Hazard",
    "InputError",
    "Int",
    "Ints",
    "Limit",
    "Loop",
    "Normal",
    "Operator",
    "Pairs",
    "Permutation",
    "Plan",
    "Ramp",
    "Region",
    "Spec",
    "Stage",
    "Stream",
    "Struct",
    "Suspect",
    "Tensor",
    "TensorVerdict",
    "Tile",
    "TileSize",
    "Uniform",
    "Width",
    "Write",
    "Written",
    "align",
    "assert_matches",
    "blockwise",
    "ceil_div",
    "ceiling",
    "check_operator",
    "compare",
    "diff",
    "emulate",
    "even",
    "expect",
    "fields",
    "generate",
    "gradients",
    "hunt",
    "load_case",
    "load_cases",
    "looks_random",
    "open_bundle",
    "random_sum",
    "reference",
    "round_robin",
    "rounded",
    "rounding",
    "tiles",
    "watch",
    "worst_case_sum",
]
