"""An old dump beside a new one."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from dumps.builders import CANN_NAME, cann_dump, cann_tensor, npy_bytes, ramp, same, write

from npuverify.core.errors import InputError
from npuverify.core.tensor import Spec
from npuverify.dumps import find_dump, read_entries

Y = ramp(6)
SPEC = Spec("float32", (6,))
RIVALS = {
    "y.dat": Y.tobytes(),
    "y": Y.tobytes(),
    "output/y.raw": Y.tobytes(),
    "y (1).bin": Y.tobytes(),
    "y.bin.1": Y.tobytes(),
    "y.bin.part": b"",
    "results.npz": b"PK\3\4 and no more",
    "results.h5": b"\x89HDF\r\n\x1a\n",
    "exception_info.2.5.1766660000000": cann_dump(cann_tensor("input", Y, code=0)),
}


def put(path, content, time):
    os.utime(write(path, content), (time, time))


def find(folder, **mapping):
    return find_dump(folder, "case", {"y": SPEC}, {}, {key: Path(file) for key, file in mapping.items()}).outputs["y"]


@pytest.mark.parametrize("name", RIVALS)
@pytest.mark.parametrize("time", [1000, 2000, 3000])
def test_another_file_that_may_be_the_dump_whatever_its_time(tmp_path, name, time):
    put(tmp_path / "y.bin", Y, time=2000)
    put(tmp_path / name, RIVALS[name], time=time)
    with pytest.raises(InputError, match=r"y\.bin may be left from an earlier run"):
        find(tmp_path)
    assert same(find(tmp_path, y="y.bin").data, Y)


@pytest.mark.parametrize("name", ["y.txt", "y.png", "y.bin.old", "z.dat", "input/y.dat", "golden.dat"])
def test_a_newer_file_that_is_something_else(tmp_path, name):
    put(tmp_path / "y.bin", Y, time=2000)
    put(tmp_path / name, Y, time=3000)
    assert same(find(tmp_path).data, Y)


def test_outputs_folder_is_searched_too(tmp_path):
    write(tmp_path / "y.bin", Y)
    write(tmp_path / "outputs/y.bin", Y)
    with pytest.raises(InputError, match="could be any of"):
        find(tmp_path)


def test_a_broken_link_is_a_rival(tmp_path):
    write(tmp_path / "y.bin", Y)
    (tmp_path / "y.npy").symlink_to(tmp_path / "unmounted/y.npy")
    with pytest.raises(InputError, match="could be any of"):
        find(tmp_path)


def test_outputs_of_two_launches(tmp_path):
    write(tmp_path / f"{CANN_NAME}.output.0.npy", npy_bytes(Y))
    write(tmp_path / "Op.op_0.3.2.1766660000000999.output.1.npy", npy_bytes(Y))
    with pytest.raises(InputError, match="different launches"):
        find_dump(tmp_path, "case", {"y": SPEC, "z": SPEC}, {}, {})


def save_chunked(path, y):
    with h5py.File(path, "w") as file:
        file.create_dataset("y", data=y, chunks=(2,))


@pytest.mark.parametrize(("name", "save"), [("a.npz", np.savez), ("a.h5", save_chunked)])
def test_a_container_that_is_replaced_after_it_was_listed(tmp_path, name, save):
    save(tmp_path / name, y=Y)
    (entry,) = read_entries(tmp_path / name)
    save(tmp_path / f"new_{name}", y=Y + 1)
    (tmp_path / f"new_{name}").replace(tmp_path / name)
    with pytest.raises(InputError, match="changed or replaced"):
        entry.data.load()
