"""`diff` of two folders, and of two files of named tensors."""

import json
from pathlib import Path

import h5py
import numpy as np
from support import cli

X = np.arange(1, 13, dtype=np.float32)


def verdicts(*arguments):
    ran = cli("diff", *arguments, "--json", "r.json")
    return ran, {case["name"]: case["verdict"] for case in json.loads(Path("r.json").read_text())["cases"]}


def test_files_are_paired_by_name_in_the_order_of_the_expected():
    np.savez("device.npz", a=X + 1, z=X, m=X + 1, empty=X[:0], more=X)
    np.savez("host.npz", z=X, m=X, empty=X[:0], a=X)
    ran, found = verdicts("device.npz", "host.npz")
    assert ran.status == 1 and list(found.items()) == [("z", "pass"), ("m", "fail"), ("a", "fail")]
    assert "The first to differ is m." in ran.text and "Only the actual side has more." in ran.text
    assert cli("diff", "device.npz", "host.npz", "--atol", 1, "--rtol", 0).status == 0
    assert cli("diff", "device.npz", "host.npz", "--rule", "cann-dual", "--third", "host.npz:a").status == 2


def test_folders_are_paired_whatever_the_format_and_nothing_missing_passes():
    for side in ("device", "host"):
        Path(side, "step").mkdir(parents=True)
        np.savez(f"{side}/step/cache.npz", k=X, v=X)
    for layer in (2, 10):
        np.save(f"host/layer{layer}.npy", X)
        X.tofile(f"device/layer{layer}.bin")
    ran, found = verdicts("device", "host")
    assert ran.status == 0 and list(found) == ["layer2", "layer10", "step/cache:k", "step/cache:v"]
    Path("device/layer2.bin").unlink()
    ran, found = verdicts("device", "host")
    assert ran.status == 2 and list(found.values()) == ["error", "pass", "pass", "pass"]
    for sides in (("host", "host"), ("host/step", "host"), ("host", "r.json")):
        assert cli("diff", *sides).status == 2


def test_a_tensor_that_neither_side_can_give_is_not_taken_for_an_empty_one():
    for side in ("device.h5", "host.h5"):
        with h5py.File(side, "w") as file:
            file["a"] = X
            file.create_dataset("b", X.shape, X.dtype)
    ran, found = verdicts("device.h5", "host.h5")
    assert (ran.status, found) == (2, {"a": "pass", "b": "error"}) and "never written" in ran.text


def test_links_in_a_folder_are_followed_and_a_broken_one_is_no_pass():
    for side, shift in (("device", 1), ("host", 0)):
        Path(side).mkdir()
        Path(f"{side}_layers").mkdir()
        np.save(f"{side}/first.npy", X)
        np.save(f"{side}_layers/second.npy", X + shift)
        Path(side, "layers").symlink_to(f"../{side}_layers")
        Path(side, "again").symlink_to(".")
        Path(side, "third.npy").symlink_to("gone")
    assert verdicts("device", "host")[1] == {"first": "pass", "layers/second": "fail", "third": "error"}
