import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pytest
from dumps import builders
from dumps.builders import block, block_tensor, cann_dump, cann_tensor, npy_bytes, ramp, write
from hypothesis import given
from hypothesis import strategies as st
from support import need

from npuverify.core.errors import InputError
from npuverify.core.source import FileSource
from npuverify.dumps import format_of, loose_tensor, read_entries

CANN = cann_dump(cann_tensor("output", ramp(4)))
BLOCK = block(0, block_tensor(ramp(4), 1))
CONTENTS = {"cann": CANN, "block": BLOCK, "npy": npy_bytes(ramp(4)), "magic": BLOCK[:20] + b"\xff" * 80}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.bin", "cann", "raw bytes"),
        ("a.bin", "npy", "raw bytes"),
        ("a.bin", "magic", "raw bytes"),
        ("a.bin", "block", "DumpTensor"),
        ("asc_kernel_data_aiv_3_index_5_loop_0.bin", "magic", "raw bytes"),
        ("a.NPY", "npy", "NumPy .npy"),
        ("renamed", "npy", "NumPy .npy"),
        ("renamed", "cann", "CANN dump"),
        ("exception_info.2.5.176", "cann", "CANN dump"),
        ("a.dat", "magic", "raw bytes"),
    ],
)
def test_format(tmp_path, name, content, expected):
    assert format_of(write(tmp_path / name, CONTENTS[content])) == expected


@given(st.binary())
def test_raw_round_trip(tmp_path, content):
    (entry,) = read_entries(write(tmp_path / "a.bin", content))
    assert not entry.typed and isinstance(entry.data, FileSource) and entry.data.load().tobytes() == content


@given(st.one_of(*map(builders.damaged, CONTENTS.values())))
def test_fuzz_unnamed_file(tmp_path, content):
    builders.check_reads_or_refuses(write(tmp_path / "dump", content))


def save_with_torch(file, values, **options):
    torch = need("torch")
    torch.save(torch.from_numpy(values), file, **options)


def save_with_h5py(file, values):
    with h5py.File(file, "w") as opened:
        opened["y"] = values


@pytest.mark.parametrize(
    "save",
    [
        np.save,
        np.savez,
        np.savetxt,
        save_with_h5py,
        save_with_torch,
        partial(save_with_torch, _use_new_zipfile_serialization=False),
        lambda file, values: file.write(b"version https://git-lfs.github.com/spec/v1\n"),
        lambda file, values: file.write(bytes([64, *[0] * 7]) + b'{"y":{"dtype":"F32","data_offsets":[0,32]}}'),
    ],
)
def test_another_kind_of_file_is_not_judged_as_elements(tmp_path, save):
    path = tmp_path / "a.bin"
    with path.open("w+b") as file:
        save(file, ramp(8))
    content = path.read_bytes()
    write(path, content + bytes(len(content) % 2))
    with pytest.raises(InputError, match="is not raw data"):
        loose_tensor(str(path), "float16", None)
    assert loose_tensor(str(path), "uint8", None).data.load().tobytes() == path.read_bytes()


def test_what_is_no_dump(tmp_path):
    for path, message in [
        (tmp_path / "absent.bin", "no such file"),
        (tmp_path, "not a regular file"),
        (write(tmp_path / "a.txt", b"1.0, 2.0"), "text is not read"),
        (tmp_path / ("a" * 300), "too long|no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_entries(path)


def test_import_is_cheap():
    code = "import sys, npuverify.dumps; print(sorted({'h5py', 'torch', 'ml_dtypes'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
