"""The public names, which are what `import npuverify` offers. A released name keeps working."""

from npuverify.api import assert_matches, compare, diff, generate
from npuverify.authoring.conformance import check_operator
from npuverify.base.errors import InputError
from npuverify.base.random import Stream
from npuverify.base.tensor import Spec
from npuverify.bundle.emulate import Emulation, emulate
from npuverify.bundle.model import Bundle
from npuverify.bundle.read import open_bundle
from npuverify.case.model import Case
from npuverify.case.suite import load_case, load_cases
from npuverify.device.facts import Access, Agreement, Hazard, Limit, TileSize, Width
from npuverify.device.loops import Loop, align, ceil_div, ceiling, even, round_robin, tiles
from npuverify.device.memory import Core
from npuverify.device.plan import Buffer, Plan, Region, Stage, Tile, Write
from npuverify.device.platforms import Device
from npuverify.device.struct import Struct, fields
from npuverify.operators.distributions import Constant, Normal, Ramp, Uniform
from npuverify.operators.interface import Operator, Tensor, Written
from npuverify.operators.keys import Flag, Int, Ints, Pairs
from npuverify.verify.bounds import Expected, blockwise, looks_random, random_sum, rounding, worst_case_sum
from npuverify.verify.verdict import CaseVerdict, Diagnosis, Suspect, TensorVerdict

__all__ = [
    "Access",
    "Agreement",
    "Buffer",
    "Bundle",
    "Case",
    "CaseVerdict",
    "Constant",
    "Core",
    "Device",
    "Diagnosis",
    "Emulation",
    "Expected",
    "Flag",
    "Hazard",
    "InputError",
    "Int",
    "Ints",
    "Limit",
    "Loop",
    "Normal",
    "Operator",
    "Pairs",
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
    "fields",
    "generate",
    "load_case",
    "load_cases",
    "looks_random",
    "open_bundle",
    "random_sum",
    "round_robin",
    "rounding",
    "tiles",
    "worst_case_sum",
]
