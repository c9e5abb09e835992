"""What upstream's host code does around a kernel: casts to float32, and a batch axis that is added."""

import numpy as np
import pytest
from support import golden, instance, need, small, undiagnosed

import npuverify as nv
from npuverify.emulator.machine import launch
from npuverify.emulator.memory import MemoryFault

ATTENTIONS = ["msda", "msda_grad"]
WITH_THE_CUBE = {"heads": 8, "queries": 150, "levels": [[8, 10], [5, 6], [4, 5], [3, 4]]}


def own_inputs(bundle, dtype):
    return {name: bundle.inputs[name].load().astype(dtype) for name in bundle.case.input_specs}


@pytest.mark.parametrize("op", ATTENTIONS)
@pytest.mark.parametrize("shape", [{}, WITH_THE_CUBE])
def test_float16_is_the_float32_launch_rounded_once(op, shape):
    half = golden(op, shape, dtype="float16")
    single = nv.generate(small(op, shape), inputs=own_inputs(half, np.float32))
    assert half.case.plan() == single.case.plan()
    emulated = nv.emulate(half)
    wanted = nv.emulate(single)
    for name, output in emulated.outputs.items():
        assert output.tobytes() == wanted.outputs[name].astype(np.float16).tobytes()
    for name, region in emulated.regions.items():
        assert region.tobytes() == wanted.regions[name].tobytes()
    nv.assert_matches(half, emulated)


@pytest.mark.parametrize("op", ATTENTIONS)
@pytest.mark.parametrize(
    "inputs",
    [
        {"sampling_locations": "pixel_centres"},
        {"sampling_locations": "pixel_centres", "value": "nonfinite"},
        {"attention_weights": "nonfinite"},
        {"attention_weights": {"dist": "normal", "std": 3e-5}},  # most results are subnormal
        {"attention_weights": {"dist": "normal", "std": 1e4}, "value": {"dist": "normal", "std": 9}},  # some overflow
    ],
)
def test_float16_edges_raise_no_false_alarm(op, inputs):
    bundle = golden(op, dtype="float16", inputs=inputs)
    nv.assert_matches(bundle, nv.emulate(bundle))


@pytest.mark.parametrize("op", ATTENTIONS)
@pytest.mark.parametrize("locations", ["default", "pixel_centres"])
def test_pytorch_passes_in_float16_when_it_casts_as_the_wrapper_does(op, locations):
    torch = need("torch")
    bundle = golden(op, dtype="float16", inputs={"sampling_locations": locations})
    inputs = {name: torch.from_numpy(array) for name, array in own_inputs(bundle, np.float32).items()}
    results = getattr(need("operators.pytorch"), op)(instance(bundle.case), **inputs)
    nv.assert_matches(bundle, {name: result.half() for name, result in results.items()})


@pytest.mark.parametrize("op", ATTENTIONS)
def test_float16_results_that_are_one_step_off_fail(op):
    bundle = golden(op, dtype="float16")
    outputs = nv.emulate(bundle).outputs
    for name, output in outputs.items():
        assert undiagnosed(bundle, outputs | {name: np.nextafter(output, 2 * output)}).verdict == "fail", name


def test_a_value_gradient_from_float16_terms_fails():
    bundle = golden("msda_grad", dtype="float16")
    verdict = undiagnosed(bundle, nv.emulate(bundle, fault="half_precision").outputs)
    assert [tensor.name for tensor in verdict.tensors if tensor.verdict != "pass"] == ["grad_value"]


def test_the_larger_one_sided_gradient_may_be_rounded_too():
    shape = {"batch": 1, "queries": 1, "heads": 1, "embed_dims": 1, "points": 1, "levels": [[1, 4]]}
    inputs = {
        "value": [1001.0, 1.25, 1.5, 0],
        "sampling_locations": [0.375, 0.5],
        "attention_weights": [1.0],
        "grad_output": [1.0],
    }
    bundle = nv.generate({"op": "msda_grad", "dtype": "float16", "shape": shape}, inputs=inputs)
    outputs = bundle.expected_arrays()
    for gradient, verdict in ((1, "pass"), (-4000, "pass"), (-3996, "fail")):  # the other side gives -3999
        outputs["grad_sampling_locations"][..., 0] = gradient
        assert undiagnosed(bundle, outputs).verdict == verdict


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda core, tile: core.gm("x", cast="float32").add(0, 1), "which is an input"),
        (lambda core, tile: core.gm("partial", cast="float32"), "casts partial"),
    ],
)
def test_a_cast_input_stays_read_only_and_a_region_cannot_be_cast(step, message):
    plan = nv.Plan([nv.Stage("only", nv.even(1, 1))], regions=[nv.Region("partial", "float16", 8)])
    with pytest.raises(MemoryFault, match=message):
        launch(plan, step, {"x": np.ones(4, np.float16)}, {})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_pad_without_a_batch_axis_is_a_batch_of_one(dtype):
    without = golden("reflection_pad3d_grad", {"input": [5, 4, 13, 21]}, dtype=dtype)
    batched = golden("reflection_pad3d_grad", {"input": [1, 5, 4, 13, 21]}, dtype=dtype)
    assert without.output_specs["grad_input"].shape == (5, 4, 13, 21)
    assert without.input_specs["grad_output"].axes == ("channel", "depth", "row", "column")
    assert without.case.plan() == batched.case.plan()
    for name, array in without.input_arrays().items():
        assert array.tobytes() == batched.input_arrays()[name].tobytes()
    emulated = nv.emulate(without)
    assert emulated.outputs["grad_input"].tobytes() == nv.emulate(batched).outputs["grad_input"].tobytes()
    nv.assert_matches(without, emulated)


@pytest.mark.parametrize("shape", [[4, 13, 21], [1, 1, 5, 4, 13, 21]])
def test_other_ranks_of_a_pad_are_refused(shape):
    with pytest.raises(nv.InputError, match="a list of 4 or 5 whole numbers"):
        nv.load_case(small("reflection_pad3d_grad", {"input": shape}))
