import numpy as np
import pytest
from dumps import builders
from dumps.builders import ramp, write
from hypothesis import given
from support import cli

import npuverify as nv
from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.dumps import format_of, loose_tensor, tensor_in_file

VALUES = ramp(6).astype(np.float16).reshape(2, 3)
PAYLOAD = VALUES.tobytes()


def atb_file(payload=PAYLOAD, dims="2,3", dtype=1, layout=2):
    lines = ["$Version=1.0", "$Object.Count=1", f"$Object.Length={len(payload)}", f"format={layout}", f"dtype={dtype}"]
    lines += [f"dims={dims}", f"$Object.data=0,{len(payload)}", "$End=1", ""]
    return "\n".join(lines).encode() + payload


@pytest.mark.parametrize(("name", "dtype"), [("a.bin", None), ("a.bin", "float16"), ("a", None)])
def test_the_header_gives_dtype_and_shape(tmp_path, name, dtype):
    path = write(tmp_path / name, atb_file())
    assert format_of(path) == "ATB tensor"
    np.testing.assert_array_equal(loose_tensor(str(path), dtype, None).data.load(), VALUES, strict=True)


def test_blocks_are_undone(tmp_path):
    matrix = np.arange(16 * 32, dtype=np.float16).reshape(16, 32)
    blocks = matrix.reshape(16, 2, 16).transpose(1, 0, 2)
    path = write(tmp_path / "a.bin", atb_file(blocks.tobytes(), dims="1,2,16,16", layout=29))
    np.testing.assert_array_equal(tensor_in_file(str(path), Spec("float16", (16, 32))).load(), matrix)


def test_a_folder_of_atb_is_judged_by_its_own_names(tmp_path):
    case = {"op": "numpy.negative", "dtype": "float16", "inputs": {"arg0": {"values": VALUES.tolist()}}}
    nv.generate(case, folder=tmp_path / "golden")
    (tmp_path / "after").mkdir()
    write(tmp_path / "after/intensor0.bin", atb_file())
    for result, status in [(-VALUES, 0), (VALUES, 1)]:
        write(tmp_path / "after/outtensor0.bin", atb_file(result.tobytes()))
        assert cli("compare", tmp_path / "golden", tmp_path / "after").status == status


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (atb_file()[:40], "has no line"),
        (atb_file()[:-1], "cut short"),
        (atb_file() * 2, "appended"),
        (atb_file(b"").replace(b"$Object.data=0,0\n", b""), "no data"),
        (atb_file().replace(b"data=0,", b"data=4,"), "outside the file"),
        (atb_file(dims="2,4"), "do not hold float16"),
        (atb_file(dims="2,x"), "dims is 2,x"),
        (atb_file(dtype=13), "number 13 is not supported"),
        (atb_file(layout=4), "FRACTAL_Z is not supported"),
    ],
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        loose_tensor(str(write(tmp_path / "a.bin", content)), "float16", None)


@given(builders.damaged(atb_file()))
def test_fuzz(tmp_path, content):
    builders.check_reads_or_refuses(write(tmp_path / "a.bin", content))
