"""Answers straight from a recording, with no case. This needs no torch."""

from npuverify.bounds import answers
from npuverify.core.arrays import is_tensor, to_numpy
from npuverify.core.precision import Precision
from npuverify.recording.record import record
from npuverify.tiling.platforms import DEFAULT_PLATFORM, PLATFORMS


def recording_of(function, inputs):
    def on_named(tensors):
        result = function(*tensors.values())
        return {f"y{number}": one for number, one in enumerate(result if isinstance(result, tuple) else (result,))}

    arrays = {f"x{number}": to_numpy(tensor) for number, tensor in enumerate(inputs)}
    return record(on_named, arrays, "torch" if is_tensor(inputs[0]) else "numpy")


def answers_of(function, inputs, dtypes=("float32",), platform=DEFAULT_PLATFORM, **precision):
    recording = recording_of(function, inputs)
    found = answers.answers_of(recording, dict(zip(recording.own, dtypes)), Precision(**precision), PLATFORMS[platform])
    return list(found.values())


def propagated(function, inputs, dtype="float32", **keys):
    (answer,) = answers_of(function, inputs, [dtype], **keys)
    assert answer.method == "propagated", answer.fallback_reason
    return answer.expected
